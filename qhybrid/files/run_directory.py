"""Run directories: locked by one process, and resumed only by a run with the same fingerprint."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from qhybrid.files.atomic import write_atomically

DEFAULT_RUNS_DIRECTORY = "qhybrid-runs"
VERSION = 3
MARKER_FILE = "run.json"
JOURNAL_FILE = "journal.sqlite"
CHECKPOINT_FILE = "checkpoint.qh"
STAGING_DIRECTORY = ".overwrite"


@contextmanager
def lock_directory(directory: Path, lock_name: str) -> Iterator[None]:
    """Lock out other writers. The operating system releases the lock when the process dies."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / lock_name, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise RuntimeError(
            f"the run directory {directory} is in use by another run. "
            "Wait for it, or choose another directory"
        ) from None
    try:
        yield
    finally:
        lock.release()


def iterate_numbered_paths(stem: Path) -> Iterator[Path]:
    """Yield `stem`, `stem-2`, `stem-3`, and so on."""
    return (stem.with_name(f"{stem.name}-{n}") if n > 1 else stem for n in count(1))


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Atomically write a JSON document of a run directory, with the format version."""
    with write_atomically(path) as file:
        file.write(json.dumps({"version": VERSION, **content}, indent=2).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON document of a run directory. Return `{}` if it is missing or invalid."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


@dataclass(frozen=True)
class RunIdentity:
    """The identity of the run that a command is about to write to a run directory.

    Attributes:
        fingerprint: The hash of everything that affects the results.
        result_files: The files that the run writes, which another run replaces only on request.
        remedy: Ends the error message for a directory of another run.
        completion_file: Marks the run as finished, if a finished run may not be repeated.
        legacy_directory: A directory in which an earlier release began this run.
    """

    fingerprint: str
    result_files: tuple[str, ...]
    remedy: str = "Choose another --out, or pass --overwrite"
    completion_file: str | None = None
    legacy_directory: Path | None = None

    def can_resume(self, directory: Path) -> bool:
        """Return whether `directory` holds this run, unfinished."""
        is_legacy = (
            self.legacy_directory is not None
            and directory.absolute() == self.legacy_directory.absolute()
        )
        is_open = (self._is_marked(directory) or is_legacy) and not self._is_finished(directory)
        return is_open or self.is_staged(directory)

    def is_staged(self, directory: Path) -> bool:
        """Return whether this run began to overwrite `directory`, and was interrupted."""
        return self._is_marked(directory / STAGING_DIRECTORY)

    def get_write_directory(self, directory: Path, *, overwrite: bool) -> Path:
        """Return the directory to write to while `claim_directory` holds `directory`."""
        return (
            directory / STAGING_DIRECTORY if overwrite or self.is_staged(directory) else directory
        )

    def select_directory(self, stem: Path) -> Path:
        """Return the one of `stem`, `stem-2`, ... to resume, or else the first unused one."""
        resumable = (
            directory for directory in list_sibling_directories(stem) if self.can_resume(directory)
        )
        return next(resumable, None) or next(
            path for path in iterate_numbered_paths(stem) if not path.exists()
        )

    def check_directory(self, directory: Path) -> None:
        """Raise `FileExistsError` if `directory` has results and this run cannot resume there."""
        parents = (directory, directory / STAGING_DIRECTORY)
        # A checkpoint or journal resumes only under the marker that `claim_directory` replaces.
        names = (*self.result_files, CHECKPOINT_FILE, JOURNAL_FILE)
        existing = [name for name in names for parent in parents if (parent / name).exists()]
        if existing and not self.can_resume(directory):
            content = (
                "a finished run"
                if self._is_finished(directory)
                else f"the {existing[0]} of another run"
            )
            raise FileExistsError(f"{directory} holds {content}. {self.remedy}")

    @contextmanager
    def claim_directory(
        self,
        directory: Path,
        *,
        overwrite: bool = False,
        before_overwrite: Callable[[], None] | None = None,
    ) -> Iterator[None]:
        """Lock `write_directory` for this process, and mark it with this run's fingerprint.

        With `overwrite`, the block writes to `get_write_directory`, and the old results stay until
        it ends without an error. `before_overwrite` is called first and may raise, unless an
        interrupted overwrite resumes.
        """
        with lock_directory(directory, ".run.lock"):
            write_directory = self.get_write_directory(directory, overwrite=overwrite)
            if not overwrite:
                self.check_directory(directory)
            if not self.is_staged(directory):
                if overwrite and before_overwrite:
                    before_overwrite()
                _remove_staging(directory)
            self._write_marker(write_directory)
            yield
            if write_directory != directory:
                self._replace_results(directory)

    def _replace_results(self, directory: Path) -> None:
        """Copy the staged files over the results. A crash while moving them could lose some."""
        staging = directory / STAGING_DIRECTORY
        staged = {path.relative_to(staging) for path in staging.rglob("*") if path.is_file()}
        # The directory must not look finished or resumable while it has files of two runs.
        for name in (self.completion_file, None if self._is_marked(directory) else MARKER_FILE):
            if name:
                (directory / name).unlink(missing_ok=True)
        for path in set(map(Path, self.result_files)) - staged - {Path(JOURNAL_FILE)}:
            (directory / path).unlink(missing_ok=True)
        for path in sorted(
            staged - {Path(MARKER_FILE)}, key=lambda path: path.name == self.completion_file
        ):
            with (
                (staging / path).open("rb") as source,
                write_atomically(directory / path) as target,
            ):
                shutil.copyfileobj(source, target)
        self._write_marker(directory)
        _remove_staging(directory)

    def _is_marked(self, directory: Path) -> bool:
        return read_json(directory / MARKER_FILE).get("fingerprint") == self.fingerprint

    def _write_marker(self, directory: Path) -> None:
        # An existing marker keeps its version, which selects the defaults of the next resume.
        if not self._is_marked(directory):
            write_json(directory / MARKER_FILE, {"fingerprint": self.fingerprint})

    def _is_finished(self, directory: Path) -> bool:
        return self.completion_file is not None and (directory / self.completion_file).exists()


def _remove_staging(directory: Path) -> None:
    if (staging := directory / STAGING_DIRECTORY).exists():
        (staging / MARKER_FILE).unlink(missing_ok=True)
        shutil.rmtree(staging)


def find_version2_run[T](
    directories: Iterable[Path],
    prepare_run: Callable[[], T],
    compute_run_fingerprint: Callable[[T], str],
) -> tuple[T, Path] | None:
    """Return the result of `prepare_run`, and the first directory that release 0.2.0 marked for it.

    Args:
        directories: The candidates.
        prepare_run: Prepares the run with that release's defaults. It is called only if that
            release marked one of `directories`.
        compute_run_fingerprint: Returns the run's fingerprint.
    """
    markers = {directory: read_json(directory / MARKER_FILE) for directory in directories}
    stored = {
        path: marker.get("fingerprint")
        for path, marker in markers.items()
        if marker.get("version") == 2
    }
    if not stored:
        return None
    try:
        run = prepare_run()
    except ValueError:  # That release rejected this input, so it stored nothing for it.
        return None
    expected = compute_run_fingerprint(run)
    return next(
        ((run, directory) for directory, actual in stored.items() if actual == expected), None
    )


def list_sibling_directories(stem: Path) -> list[Path]:
    """Return the directories beside `stem` whose names begin with its name."""
    return sorted(path for path in stem.parent.glob("*/") if path.name.startswith(stem.name))
