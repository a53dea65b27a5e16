"""The container of models and checkpoints: a ZIP file of one JSON document and its arrays."""

import io
import json
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.files.atomic import write_atomically
from qhybrid.files.documents import join_arrays, split_arrays

VERSION = 3
MAX_BYTES = 8 * 2**30
MAX_MANIFEST_BYTES = 64 * 2**20

_MANIFEST_FILE = "manifest.json"


def write_archive(path: str | Path, kind: str, content: Any) -> None:
    """Atomically write `content`, which is JSON data that may hold NumPy arrays."""
    manifest = {"format": f"qhybrid-{kind}", "version": VERSION, "content": content}
    text, arrays = split_arrays(manifest, "arrays/{}.npy")
    array_bytes = sum(array.nbytes for array in arrays.values())
    if len(text) > MAX_MANIFEST_BYTES or array_bytes > MAX_BYTES:
        raise ValueError(
            f"the {kind} is too large for a file that qhybrid would read again: its manifest has "
            f"{len(text):,} bytes (limit {MAX_MANIFEST_BYTES:,}) and its arrays {array_bytes:,} "
            f"(limit {MAX_BYTES:,})"
        )
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST_FILE), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: str | Path, kind: str) -> Any:
    """Read the content that `write_archive` wrote. The ZIP checksums detect corruption."""
    with open(path, "rb") as file:
        try:
            return _read_content(zipfile.ZipFile(file), kind)
        except _UnsupportedArchiveError as error:
            raise ValueError(f"{path} {error}") from None
        except (zipfile.BadZipFile, zlib.error, *MALFORMED_FILE_ERRORS, EOFError, OSError) as error:
            raise create_corruption_error(path, kind, error) from error


MALFORMED_FILE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)
"""The exceptions that code raises when stored data lacks the expected structure."""


def create_corruption_error(path: str | Path, kind: str, cause: Exception) -> ValueError:
    """Return the error for a file that could not be read as a `kind` file."""
    return ValueError(f"{path} is damaged, or is not a qhybrid {kind} file: {cause}")


class _UnsupportedArchiveError(Exception):
    """The file is intact, but has the wrong kind or version, or exceeds a size limit."""


def _read_content(archive: zipfile.ZipFile, kind: str) -> Any:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise _UnsupportedArchiveError(
            f"unpacks to more than the limit of {MAX_BYTES // 2**30} GiB"
        )
    if archive.getinfo(_MANIFEST_FILE).file_size > MAX_MANIFEST_BYTES:
        raise _UnsupportedArchiveError(
            f"has a manifest above the limit of {MAX_MANIFEST_BYTES // 2**20} MiB"
        )
    text = archive.read(_MANIFEST_FILE)
    header = json.loads(text)
    if header["format"] != f"qhybrid-{kind}":
        raise _UnsupportedArchiveError(f"is a {header['format']} file, not a qhybrid-{kind} file")
    if header["version"] not in range(1, VERSION + 1):
        raise _UnsupportedArchiveError(
            f"has format version {header['version']}, but this qhybrid reads up to {VERSION}. "
            "It comes from a newer release: upgrade qhybrid"
        )

    @cache
    def load_array(name: str) -> np.ndarray:
        return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

    return join_arrays(text, load_array)["content"]
