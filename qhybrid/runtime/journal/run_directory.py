"""The selection of a run's journal: the one in `run_dir`, or the one that holds its requests.

A run on a real device without `run_dir` is identified by its requests. It uses the numbered
directory that holds its request, or else a new one. So a rerun finds its jobs however the last run
ended, and a different workload has its own budget.
"""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import DEFAULT_RUNS_DIRECTORY, JOURNAL_FILE, lock_directory
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import JobState, RequestKey
from qhybrid.runtime.layout import Layout

log = logging.getLogger(__name__)

_NUMBERED_NAME_PATTERN = re.compile(r"(least_busy|ibm_\w+)-([0-9]+)")
# This note is set while a run with `fresh=True` has not finished.
_UNFINISHED_NOTE = "unfinished fresh run"

# The object in this process that holds the lock on each numbered directory.
_lock_owners: WeakValueDictionary[Path, "JournalDirectory"] = WeakValueDictionary()


class JournalDirectory:
    """The journal of one Runtime, and the lock on it.

    Args:
        path: The `run_dir` that the user passed.
        prefix: The name prefix of numbered directories. With neither, the journal is in memory.
        fresh: Whether to ignore stored results, except those of an interrupted fresh run.
    """

    def __init__(self, path: Path | None, prefix: str | None, *, fresh: bool) -> None:
        self.path, self._prefix, self._fresh = path, prefix, fresh
        self.is_numbered = path is None and prefix is not None
        self.journal: Journal | None = None
        self.mutex = threading.RLock()
        self._lock: ExitStack | None = None
        self._last_request_name: str | None = None
        self._has_replayed = False
        self._root = Path(DEFAULT_RUNS_DIRECTORY).absolute()

    def peek_journal(self) -> Journal:
        """Return the journal that the run would use, without locking or creating a directory."""
        if self.journal:
            return self.journal
        if self.path and (self.path / JOURNAL_FILE).exists():
            journal = Journal(self.path)
            if not self._fresh or journal.get_note(_UNFINISHED_NOTE):
                return journal
        return Journal(None)

    def acquire_journal(self) -> Journal:
        """Return the journal, locked until `release`."""
        if self.journal and self._lock:
            return self.journal
        if self.is_numbered and self.path:
            if owner := _lock_owners.get(self.path):
                owner._release_if_idle()
            _lock_owners[self.path] = self
        journal = self.journal or Journal(self.path)
        with ExitStack() as lock:
            lock.enter_context(journal.lock())
            if self._fresh:
                if not self.journal and not journal.get_note(_UNFINISHED_NOTE):
                    journal.archive()
                journal.save_note(_UNFINISHED_NOTE, True)
            if self.is_numbered:
                journal.save_note("script", _fingerprint_command_line())
            self.journal, self._lock = journal, lock.pop_all()
        return journal

    def record_request(self, request: RequestKey, layout: Layout) -> Layout:
        """Call `Journal.record_request`, and warn once if stored shots are replayed."""
        journal = self.acquire_journal()
        layout = journal.record_request(request, layout)
        if jobs := journal.list_request_jobs(request.name):
            self._last_request_name = request.name
        if not self._has_replayed and any(job.state == JobState.DONE for job in jobs):
            self._has_replayed = True
            remedy = (
                "let this run finish and rerun it" if self._fresh else "in Python pass fresh=True"
            )
            log.warning(
                "replaying the shots stored in %s. For fresh shots, name another run_dir or "
                "--run-dir, or %s",
                self.path,
                remedy,
            )
        return layout

    def _is_fully_replayed(self) -> bool:
        """Return whether the last stored request is replayed, so a new one continues this run."""
        replayed_names = (None, self._last_request_name)
        return self.journal is not None and self.journal.get_last_request_name() in replayed_names

    def _release_if_idle(self) -> None:
        """Release the lock for another Runtime of this process, unless a request is running."""
        if self.mutex.acquire(blocking=False):
            self.release()
            self.mutex.release()

    def release(self, *, finished: bool = False) -> None:
        """Release the lock. `finished` means that the run raised no error."""
        if self.journal and self._lock:
            with self._lock:
                self._lock = None
                if finished and not self.journal.list_in_flight_jobs():
                    self.journal.save_note(_UNFINISHED_NOTE, None)

    def follow_request(
        self,
        name_request: Callable[[Journal], RequestKey],
        before_move: Callable[[Journal | None], None],
    ) -> bool:
        """Move to the numbered directory that holds a request, and return whether one does.

        Args:
            name_request: Returns the key that the request has in a given journal.
            before_move: Called with the new journal while the current one is still locked.
        """
        journal = self._find_journal(name_request)
        if journal and journal is not self.journal:
            before_move(journal)
            self._move_to(journal.directory)
        return journal is not None

    @contextmanager
    def select_numbered(
        self,
        name_request: Callable[[Journal], RequestKey],
        before_move: Callable[[Journal | None], None],
        check_abandoned: Callable[[Journal], None],
    ) -> Iterator[None]:
        """Select the numbered directory of a request, excluding other processes during the block.

        That is the directory that holds the request; else the current one, if its requests have
        all been replayed; else a new one.

        Args:
            name_request: As for `follow_request`.
            before_move: As for `follow_request`. Receives None for a new directory.
            check_abandoned: Called before a new directory is used, with each journal in which
                this script left jobs in flight.
        """
        with self._lock_selection():
            if not self.follow_request(name_request, before_move) and not self._is_fully_replayed():
                before_move(None)
                self._move_to(None)
                for journal in self._iterate_abandoned():
                    check_abandoned(journal)
                self._move_to(self._get_next_path())
            yield

    def _move_to(self, path: Path | None) -> None:
        """Switch to the numbered directory `path`."""
        self.release()
        self.path, self.journal = path, None

    def _find_journal(self, name_request: Callable[[Journal], RequestKey]) -> Journal | None:
        """Return the journal that holds a request: the current one, or else the newest."""
        if self.journal and self.journal.has_request(name_request(self.journal)):
            return self.journal
        for journal in self._iterate_journals():
            if journal.has_request(name_request(journal)) and (
                not self._fresh or (journal.get_note(_UNFINISHED_NOTE) and _is_unlocked(journal))
            ):
                return journal
        return None

    def _iterate_abandoned(self) -> Iterator[Journal]:
        """Yield each journal, locked, in which this command line has left jobs in flight."""
        for journal in self._iterate_journals():
            if journal.list_in_flight_jobs() and journal.get_note("script") in (
                _fingerprint_command_line(),
                None,
            ):
                with ExitStack() as lock:
                    if _try_lock(lock, journal):
                        yield journal

    def _get_next_path(self) -> Path:
        """Return the path of the next numbered directory."""
        numbers = [number for prefix, number, _ in self._list_numbered() if prefix == self._prefix]
        return self._root / f"{self._prefix}-{max(numbers, default=0) + 1}"

    @contextmanager
    def _lock_selection(self) -> Iterator[None]:
        """Serialize directory selection across processes, so that no two start the same run."""
        with ExitStack() as lock:
            while True:
                with suppress(RuntimeError):
                    lock.enter_context(lock_directory(self._root, ".lock"))
                    break
                time.sleep(0.05)
            yield

    def _iterate_journals(self) -> Iterator[Journal]:
        for prefix, _, path in sorted(
            self._list_numbered(), key=lambda item: (item[0] != self._prefix, -item[1])
        ):
            is_match = prefix == self._prefix or "least_busy" in (prefix, self._prefix)
            # An empty file is a journal that another process is still creating.
            file = path / JOURNAL_FILE
            if is_match and file.is_file() and file.stat().st_size:
                yield Journal(path, create=False)

    def _list_numbered(self) -> list[tuple[str, int, Path]]:
        matches = (
            (_NUMBERED_NAME_PATTERN.fullmatch(path.name), path) for path in self._root.glob("*-*")
        )
        return [(match[1], int(match[2]), path) for match, path in matches if match]


def _fingerprint_command_line() -> str:
    """Return a fingerprint of the command line, which itself may contain a secret."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return compute_fingerprint(file and [file, *sys.argv[1:]])


def _try_lock(lock: ExitStack, journal: Journal) -> bool:
    with suppress(RuntimeError):
        lock.enter_context(journal.lock())
        return True
    return False


def _is_unlocked(journal: Journal) -> bool:
    with ExitStack() as lock:
        return _try_lock(lock, journal)
