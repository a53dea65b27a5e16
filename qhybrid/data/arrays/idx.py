"""IDX files, the format of MNIST."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qhybrid.data.arrays.numpy_files import LazyArray, load_samples
from qhybrid.data.dataset import Samples
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec

_DTYPE_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_COMPRESSION_RATIO = 1032  # The theoretical limit of DEFLATE.
_FILE_NAME_PATTERN = re.compile(
    r"(?:(.*)[-_.])?(images|labels)[-_.]idx\d?([-_.]ubyte)?(\.gz)?", re.IGNORECASE
)


def is_idx_file(path: Path) -> bool:
    """Return whether `path` is a file that follows MNIST's naming convention."""
    return (
        bool(_FILE_NAME_PATTERN.fullmatch(path.name))
        and not path.name.startswith(".")
        and path.is_file()
    )


def find_idx_files(directory: Path) -> dict[tuple[str, str], Path]:
    """Return the IDX files in `directory` by prefix and content, such as `("train", "images")`."""
    # An uncompressed copy takes precedence.
    paths = sorted(filter(is_idx_file, directory.iterdir()), reverse=True)
    return {_parse_file_name(path): path for path in paths}


def _parse_file_name(path: Path) -> tuple[str, str]:
    prefix, content = _FILE_NAME_PATTERN.findall(path.name.lower())[0][:2]
    return prefix, content


@contextmanager
def _open_decompressed(path: Path) -> Iterator[io.BufferedIOBase]:
    # Browsers decompress a download but keep its suffix, so check the magic number.
    with path.open("rb") as file:
        is_compressed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if is_compressed else path.open("rb") as content:
            yield content
    except (EOFError, ValueError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not an IDX file: {error}") from error


def open_idx(path: Path) -> LazyArray:
    """Read the header of an IDX file, which may be gzip-compressed, and return a lazy array."""
    with _open_decompressed(path) as file:
        header = file.read(4)
        if len(header) < 4 or header[:2] != b"\0\0" or header[2] not in _DTYPE_BY_CODE:
            raise ValueError(f"its first bytes, {header!r}, are not an IDX header")
        dtype = np.dtype(_DTYPE_BY_CODE[header[2]])
        shape = tuple(np.frombuffer(file.read(4 * header[3]), ">u4", header[3]).tolist())
        data_offset = file.tell()

    def load_array() -> np.ndarray:
        num_bytes = math.prod(shape) * dtype.itemsize
        with _open_decompressed(path) as file:
            max_bytes = path.stat().st_size * (
                _MAX_COMPRESSION_RATIO if isinstance(file, gzip.GzipFile) else 1
            )
            file.seek(data_offset)
            if num_bytes > max_bytes or len(content := file.read(num_bytes + 1)) != num_bytes:
                raise ValueError(f"its length does not fit the shape {shape} in its header")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))

    return LazyArray(shape, dtype, load_array)


def read_idx_files(
    path: Path, spec: DataSpec, schema: Schema | None, *, is_labeled: bool
) -> Samples:
    """Read one image file with its labels, or the training and test files in a directory."""
    if not is_labeled and path.is_file():
        return load_samples(path, [[open_idx(path)]], spec, schema)
    files = find_idx_files(path if path.is_dir() else path.parent)
    prefixes = (
        [_parse_file_name(path)[0]] if path.is_file() else sorted({prefix for prefix, _ in files})
    )
    prefixes.sort(key=lambda prefix: not prefix.endswith("train"))
    if [prefix.endswith("train") for prefix in prefixes] != [True, False] and len(prefixes) > 1:
        raise ValueError(f"{path} holds several sets ({', '.join(prefixes)}); name one images file")
    for prefix in prefixes:
        for content in ("images", "labels"):
            if (prefix, content) not in files:
                raise FileNotFoundError(f"{path}: the {prefix} {content} file is missing")
    pairs = [(open_idx(files[p, "images"]), open_idx(files[p, "labels"])) for p in prefixes]
    return load_samples(path, pairs, spec, schema)
