"""Storage of completed trials: one JSON file each, and an NPZ file if the result has arrays."""

import io
import json
import logging
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.experiments.trial import Trial, TrialOutcome
from qhybrid.files.archive import MALFORMED_FILE_ERRORS
from qhybrid.files.atomic import write_atomically
from qhybrid.files.documents import join_arrays, split_arrays
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import read_json
from qhybrid.files.version1 import trials as version1
from qhybrid.version import __version__

FORMAT_VERSION = 2  # Format 1 has the same structure, but predates version 3 of the data rules.

_log = logging.getLogger("qhybrid.studies")


class ResultStore:
    """The trial results in `directory`. Writes are atomic, so concurrent runs may share it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self._versions = {"qhybrid": __version__} | {
            package: version(package) for package in ("torch", "numpy")
        }

    def read(self, trial: Trial) -> TrialOutcome | None:
        """Return the stored outcome of `trial`, or None if it is missing, corrupt or outdated."""
        path = self.directory / f"{trial.key}.json"
        if not path.exists():
            path = self.directory / f"{trial.released_key}.json"
            if not path.exists():
                return None
        try:
            entry = join_arrays(path.read_bytes(), lambda name: _read_array(path, name))
            if entry["format"] in (1, FORMAT_VERSION):
                return _verify_outcome(entry, path.stem, trial)
        except (*MALFORMED_FILE_ERRORS, EOFError, OSError, zipfile.BadZipFile, zlib.error):
            _log.warning("%s is damaged, so its trial runs again", path)
            return None
        raise ValueError(
            f"{path} has format {entry['format']}, but this qhybrid reads up to {FORMAT_VERSION}. "
            "Upgrade qhybrid, or use another output directory"
        )

    def write(self, trial: Trial, outcome: TrialOutcome) -> None:
        """Store the `outcome` of `trial`."""
        entry = {"format": FORMAT_VERSION, "trial": trial.record, "versions": self._versions}
        try:
            text, arrays = split_arrays(entry | outcome._asdict(), "array_{}")
        except TypeError as error:
            raise ValueError(f"the result of {trial.name}: {error}") from error
        checksum = compute_fingerprint(trial.key, join_arrays(text.encode(), arrays.__getitem__))
        # The JSON file is written last, because it marks the trial as complete.
        if arrays:
            with write_atomically(self.directory / f"{trial.key}.npz") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
        with write_atomically(self.directory / f"{trial.key}.json") as file:
            file.write(json.dumps(json.loads(text) | {"checksum": checksum}).encode())


def read_version2_records(directory: Path) -> list[dict[str, Any]]:
    """Return the trial records that release 0.2.0 stored in the run's `directory`."""
    entries = map(read_json, directory.glob("trials/*.json"))
    # Release 0.1.0 wrote the same format number, but no checksum.
    return [
        entry["trial"]
        for entry in entries
        if entry.get("format") == 1 and {"trial", "checksum"} <= entry.keys()
    ]


def _read_array(path: Path, name: str) -> np.ndarray:
    # `zipfile` verifies a member's CRC only at its end, which `np.load` may not reach if the
    # array's header is corrupt.
    with zipfile.ZipFile(path.with_suffix(".npz")) as archive:
        return np.load(io.BytesIO(archive.read(f"{name}.npy")))


def _verify_outcome(entry: dict[str, Any], key: str, trial: Trial) -> TrialOutcome | None:
    """Return the outcome in `entry`, or None if a default changed. Raise if `entry` is corrupt."""
    if key == trial.key:
        if entry.pop("checksum") != compute_fingerprint(key, entry):
            raise ValueError(f"the checksum of trial {key} does not match its content")
        if not _is_extension_of(trial.record, entry["trial"]):
            return None
    elif version1.compute_digest(entry["trial"]) != key:
        raise ValueError(f"the key {key} does not match the digest of the trial's record")
    return TrialOutcome(entry["result"], entry["cpu_seconds"])


def _is_extension_of(current: Any, stored: Any) -> bool:
    """Return whether the record `current` equals `stored`, apart from added settings.

    A trial's key omits defaults, so only the record reveals a changed default.
    """
    if isinstance(current, dict) and isinstance(stored, dict):
        return all(
            name in current and _is_extension_of(current[name], value)
            for name, value in stored.items()
        )
    if isinstance(current, list) and isinstance(stored, list):
        return len(current) == len(stored) and all(map(_is_extension_of, current, stored))
    return repr(current) == repr(stored)
