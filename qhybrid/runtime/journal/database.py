"""The SQLite journal of a run: every job, written before its submission, and every result."""

import io
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import astuple, fields
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from qhybrid.devices.catalog import is_real_device
from qhybrid.files.archive import MALFORMED_FILE_ERRORS
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import JOURNAL_FILE, iterate_numbered_paths, lock_directory
from qhybrid.runtime.cost import Cost
from qhybrid.runtime.journal.records import (
    IN_FLIGHT_STATES,
    JobRecord,
    JobState,
    RequestKey,
    SessionRecord,
)
from qhybrid.runtime.journal.schema import VERSION, migrate_database
from qhybrid.runtime.layout import Layout

# A chunk's key starts with its request's key. As a range, this prefix test uses the index.
_REQUEST_FILTER_SQL = "chunk > {0} AND chunk < {0} || '~'"
# The note with the row id of the last request that a release up to 0.2.0 made.
_LAST_WITHOUT_DELAYS_NOTE = "last_request_without_delays"
_DECODING_ERRORS = (*MALFORMED_FILE_ERRORS, EOFError, MemoryError, SyntaxError, TokenError)


class Journal:
    """A journal in `directory`, or in memory if that is None. Writers must hold `lock()`.

    The queries for a new job take constant time, however large the journal is.
    """

    def __init__(self, directory: Path | None, *, create: bool = True) -> None:
        self.directory = directory
        self._path = directory / JOURNAL_FILE if directory else ":memory:"
        if directory and create:
            directory.mkdir(parents=True, exist_ok=True)
        elif directory and not (directory / JOURNAL_FILE).is_file():
            raise FileNotFoundError(f"{directory} is not a run directory: it has no {JOURNAL_FILE}")
        self._connect()
        if self._version == 0:
            with self.lock():
                pass

    def _connect(self) -> None:
        with self._translate_errors():
            self._db = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
        self._version = self._query_value("PRAGMA user_version")
        is_new = self._version == 0 and not self._execute("SELECT name FROM sqlite_master")
        if not is_new and not 1 <= self._version <= VERSION:
            raise ValueError(
                f"{self._path} has format version {self._version}, "
                f"but this qhybrid reads 1 to {VERSION}"
            )

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers, and migrate the file to the current format."""
        with lock_directory(self.directory, "lock") if self.directory else nullcontext():
            self._reconnect_and_migrate()
            yield

    def _reconnect_and_migrate(self) -> None:
        if self.directory:
            # The file may have been archived or migrated since it was opened.
            self._db.close()
            self._connect()
        if self._version < VERSION:
            with self._translate_errors():
                migrate_database(self._db, self._version)
            self._version = VERSION

    def check_no_jobs_in_flight(self) -> None:
        """Raise `RuntimeError` if `archive` would lose track of a job on a real device."""
        if pending := [
            job.job_id or job.tag
            for job in self.list_in_flight_jobs()
            if is_real_device(job.device)
        ]:
            raise RuntimeError(
                f"job {', '.join(pending)} is still in flight, so its journal cannot be "
                f"archived. First run {self.format_cleanup_commands()}"
            )

    def archive(self) -> None:
        """Rename the file, and continue with an empty journal."""
        self.check_no_jobs_in_flight()
        if self.directory and self._execute("SELECT 1 FROM jobs LIMIT 1"):
            paths = (
                numbered.with_suffix(".sqlite")
                for numbered in iterate_numbered_paths(self.directory / "journal-earlier")
            )
            self._db.close()
            (self.directory / JOURNAL_FILE).rename(
                next(path for path in paths if not path.exists())
            )
            self._reconnect_and_migrate()

    def format_cleanup_commands(self) -> str:
        """Return the commands that leave this journal with no job in flight."""
        directory = shlex.quote(str(self.directory))
        return f"`qhybrid jobs cancel {directory}` or `qhybrid jobs collect {directory} --wait`"

    def get_note(self, name: str) -> Any:
        """Return the metadata value `name` from the table `notes`, or None."""
        if self._version == 1:
            return None
        return self._query_value("SELECT value FROM notes WHERE name = ?", name)

    def get_initial_version(self) -> int:
        """Return the format version under which the first job was, or will be, submitted."""
        return (
            (self.get_note("began") or 1)
            if self._execute("SELECT 1 FROM jobs LIMIT 1")
            else VERSION
        )

    def save_note(self, name: str, value: str | int | None) -> None:
        """Set the metadata value `name` in the table `notes`."""
        if self.get_note(name) != value:
            self._execute("REPLACE INTO notes VALUES (?, ?)", name, value)

    def has_request(self, request: RequestKey) -> bool:
        """Return whether `request` is recorded, even without a job."""
        return bool(self._execute("SELECT 1 FROM requests WHERE hash IN (?, ?)", *request))

    def predates_delays(self, request: RequestKey) -> bool:
        """Return whether a release that omitted delays has submitted a job for `request`."""
        row_id = self._query_value("SELECT min(rowid) FROM requests WHERE hash IN (?, ?)", *request)
        last_row_id = self.get_note(_LAST_WITHOUT_DELAYS_NOTE)
        is_old = row_id is not None and (last_row_id is None or row_id <= last_row_id)
        return is_old and any(map(self.list_request_jobs, request))

    def get_last_request_name(self) -> str | None:
        """Return the key of the latest request that has a job."""
        return self._query_value(
            "SELECT hash FROM requests WHERE EXISTS (SELECT 1 FROM jobs WHERE "
            f"{_REQUEST_FILTER_SQL.format('hash')}) ORDER BY rowid DESC LIMIT 1"
        )

    def record_request(self, request: RequestKey, current_layout: Layout) -> Layout:
        """Record `request`, and return the layout of its first job, or else `current_layout`."""
        name, version1_name = request
        if not self.list_request_jobs(name):
            # A request of version 1 gets the current key, so that no other call can match it.
            layout = (
                self._load_layout(version1_name)
                if self.list_request_jobs(version1_name)
                else current_layout
            )
            with self._translate_errors(), self._db as db:
                db.execute(
                    "INSERT OR IGNORE INTO notes SELECT ?, coalesce(max(rowid), 0) FROM requests",
                    (_LAST_WITHOUT_DELAYS_NOTE,),
                )
                db.execute("INSERT OR IGNORE INTO layouts (json) VALUES (?)", (layout.text,))
                db.execute("UPDATE OR REPLACE requests SET hash = ? WHERE hash = ?", request)
                db.execute(
                    "INSERT INTO requests SELECT ?, id FROM layouts WHERE json = ? "
                    "ON CONFLICT DO UPDATE SET layout = excluded.layout",
                    (name, layout.text),
                )
                db.execute(
                    "UPDATE jobs SET chunk = replace(chunk, :old, :new) "
                    f"WHERE {_REQUEST_FILTER_SQL.format(':old')}",
                    {"old": version1_name, "new": name},
                )
                self._save_checksum(name, compute_fingerprint(layout.text.encode()))
            return layout
        return self._load_layout(name)

    def _load_layout(self, name: str) -> Layout:
        text = self._query_value(
            "SELECT CAST(json AS BLOB) FROM requests JOIN layouts ON layout = id WHERE hash = ?",
            name,
        )
        with self._verify_checksum("the layout of a request", name, compute_fingerprint(text)):
            return Layout.from_text(text.decode())

    def save_job(self, record: JobRecord) -> None:
        """Insert or update `record`."""
        self._upsert("jobs", [field.name for field in fields(JobRecord)], astuple(record))

    def list_jobs(self) -> list[JobRecord]:
        """List every job, oldest first."""
        return self._select_jobs("ORDER BY rowid")

    def list_request_jobs(self, request_name: str) -> list[JobRecord]:
        """List the jobs of the chunks of the request `request_name`."""
        return self._select_jobs(
            f"WHERE {_REQUEST_FILTER_SQL.format('?')}", request_name, request_name
        )

    def get_latest_job(self, chunk_key: str) -> JobRecord | None:
        """Return the last attempt at the chunk `chunk_key`, if any."""
        return next(iter(self._select_jobs("WHERE chunk = ? ORDER BY rowid DESC", chunk_key)), None)

    def get_last_billed_job(self) -> JobRecord | None:
        """Return the latest job whose final usage is reported, if any."""
        return next(iter(self._select_jobs("WHERE billed = 1 ORDER BY rowid DESC LIMIT 1")), None)

    def list_in_flight_jobs(self) -> list[JobRecord]:
        """List the jobs that had not ended when last polled, oldest first."""
        return self._select_jobs("WHERE state IN (?, ?) ORDER BY +rowid", *IN_FLIGHT_STATES)

    def list_unbilled_jobs(self) -> list[JobRecord]:
        """List the ended jobs whose usage is not reported yet."""
        return self._select_jobs(
            "WHERE billed = 0 AND state NOT IN (?, ?, ?)", JobState.UNSENT, *IN_FLIGHT_STATES
        )

    def list_submission_times(self, count: int) -> list[float]:
        """List the submission times of the last `count` jobs, newest first."""
        query = "SELECT posted_at FROM jobs WHERE state != ? ORDER BY posted_at DESC LIMIT ?"
        return [row[0] for row in self._execute(query, JobState.UNSENT, count)]

    def get_real_device_name(self) -> str | None:
        """Return the name of the first real device that received a job, if any."""
        return self._query_value(
            "SELECT device FROM jobs WHERE device GLOB 'ibm_*' ORDER BY rowid LIMIT 1"
        )

    def save_bits(self, tag: str, bits: np.ndarray) -> None:
        """Store the result of the job `tag`: booleans, with the classical bits on the last axis."""
        buffer = io.BytesIO()
        np.save(buffer, np.packbits(bits, axis=-1, bitorder="little"))
        row = (tag, bits.shape[-1], buffer.getvalue())
        with self._translate_errors(), self._db:
            self._db.execute("REPLACE INTO results VALUES (?, ?, ?)", row)
            self._save_checksum(*row)

    def load_bits(self, record: JobRecord) -> np.ndarray:
        """Load and verify the result of the finished job `record`."""
        rows = self._execute("SELECT width, bits FROM results WHERE tag = ?", record.tag)
        width, blob = rows[0] if rows else (None, None)
        with self._verify_checksum(f"the result of job {record.job_id}", record.tag, width, blob):
            packed = np.load(io.BytesIO(blob))
            # Version 1 had no checksums, so a result may have been damaged before it got one.
            if packed.size != record.executions * -(-width // 8) or np.isfortran(packed):
                raise ValueError(f"unexpected result shape {packed.shape} or memory order")
            return np.unpackbits(packed, axis=-1, count=width, bitorder="little").view(bool)

    def delete_results(self) -> None:
        """Delete all results, to free their memory."""
        self._execute("DELETE FROM results")

    def save_session(self, session: SessionRecord) -> None:
        """Insert or update `session`."""
        names = ["id", "seconds", "closed", "instance", "since"]
        self._upsert("sessions", names, astuple(session)[: len(names)])

    def list_open_sessions(self) -> list[SessionRecord]:
        """List the sessions whose usage may still grow."""
        return [
            SessionRecord(*row) for row in self._execute("SELECT * FROM sessions WHERE closed = 0")
        ]

    def get_usage(self) -> Cost:
        """Return the total of all submitted jobs, by reported usage or else by estimate."""
        executions, jobs, seconds = self._sum_totals("executions", "jobs", "seconds")
        return Cost(int(executions), int(jobs), seconds)

    def estimate_remaining_seconds(self, cost: Cost, device: str) -> float:
        """Return the QPU seconds of `cost` that no finished or in-flight job on `device` covers."""
        jobs, seconds = self._sum_totals("kept_jobs", "kept_seconds", device=device)
        return max(0, cost.qpu_seconds - seconds) if jobs < cost.jobs else 0

    def _sum_totals(self, *names: str, device: str | None = None) -> tuple:
        if self._version < VERSION:
            with self.lock():
                pass
        # Rounding removes the floating-point error of the running sums.
        sums = ", ".join(f"round(total({name}), 9)" for name in names)
        return self._execute(f"SELECT {sums} FROM totals WHERE coalesce(device = ?, 1)", device)[0]

    def _save_checksum(self, name: str, *content: Any) -> None:
        self._db.execute(
            "REPLACE INTO checksums VALUES (?, ?)", (name, compute_fingerprint(name, *content))
        )

    @contextmanager
    def _verify_checksum(self, description: str, name: str, *content: Any) -> Iterator[None]:
        """Verify the checksum of `content`, and report a decoding error in the block as damage."""
        damage_error = OSError(f"cannot use the journal {self._path}: {description} is damaged")
        checksum = self._query_value("SELECT checksum FROM checksums WHERE name = ?", name)
        if checksum != compute_fingerprint(name, *content):
            raise damage_error
        try:
            yield
        except _DECODING_ERRORS:
            raise damage_error from None

    def _upsert(self, table: str, names: list[str], values: tuple) -> None:
        self._execute(
            f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}) "
            f"ON CONFLICT DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in names[1:])}",
            *values,
        )

    def _select_jobs(self, clause: str, *values: Any) -> list[JobRecord]:
        return [JobRecord(*row) for row in self._execute(f"SELECT * FROM jobs {clause}", *values)]

    def _query_value(self, query: str, *values: Any) -> Any:
        return next((row[0] for row in self._execute(query, *values)), None)

    def _execute(self, query: str, *values: Any) -> list[tuple]:
        with self._translate_errors(), self._db:
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            prefix = "it is damaged: " * (type(error) is sqlite3.DatabaseError)
            raise OSError(f"cannot use the journal {self._path}: {prefix}{error}") from error
