"""Management of the jobs in a run directory, without the model that submitted them."""

import time
from collections.abc import Sequence
from pathlib import Path

from qhybrid.devices.catalog import connect_service, is_real_device
from qhybrid.files.run_directory import JOURNAL_FILE
from qhybrid.runtime.cost import Limits
from qhybrid.runtime.execution.ibm_transport import IBMTransport
from qhybrid.runtime.execution.job_tracker import JobTracker
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import IN_FLIGHT_STATES, JobRecord
from qhybrid.runtime.journal.run_directory import JournalDirectory

_POLL_SECONDS = 5


def list_jobs(directory: Path) -> list[JobRecord]:
    """List the jobs in `directory` as last polled. Works offline, and during a run."""
    return Journal(directory, create=False).list_jobs()


def collect_jobs(directory: Path, *, wait: bool = False, instance: str | None = None) -> None:
    """Store the results and the usage of the jobs that have ended.

    Args:
        directory: The run directory.
        wait: Whether to block until every job has ended.
        instance: The instance to sign in to. Each job is searched under its recorded instance.
    """
    journal = Journal(directory, create=False)
    with journal.lock():
        pending = [
            record for record in journal.list_in_flight_jobs() if is_real_device(record.device)
        ]
        if not pending and not journal.list_unbilled_jobs():
            return
        tracker = _create_tracker(journal, instance)
        while True:
            for record in pending:
                tracker.refresh(record)
            if not wait or not any(record.state in IN_FLIGHT_STATES for record in pending):
                break
            time.sleep(_POLL_SECONDS)
        tracker.update_usage()


def cancel_jobs(
    directory: Path, job_ids: Sequence[str] = (), *, instance: str | None = None
) -> None:
    """Cancel jobs. The result of a job that has already finished is stored instead.

    Args:
        directory: The run directory.
        job_ids: The jobs to cancel. Default: all that are in flight.
        instance: The instance to sign in to. Each job is searched under its recorded instance.
    """
    journal = Journal(directory, create=False)
    with journal.lock():
        if unknown_ids := set(job_ids).difference(record.job_id for record in journal.list_jobs()):
            raise ValueError(f"{directory} has no job {', '.join(sorted(unknown_ids))}")
        selected = [
            record
            for record in journal.list_in_flight_jobs()
            if is_real_device(record.device) and (not job_ids or record.job_id in job_ids)
        ]
        if selected:
            tracker = _create_tracker(journal, instance)
            # Cancel in reverse order, so that no job starts when its predecessor is cancelled.
            for record in reversed(selected):
                tracker.cancel(record)
            tracker.update_usage()


def archive_journal(directory: Path) -> None:
    """Rename the journal in `directory`, if any, so that the next run there starts a new one.

    Raises:
        RuntimeError: If the journal has jobs in flight, or a run is using it.
    """
    if (directory / JOURNAL_FILE).exists():
        journal = Journal(directory)
        with journal.lock():
            journal.archive()


def check_no_jobs_in_flight(directory: Path) -> None:
    """Raise `RuntimeError` if jobs in flight would make `archive_journal` reject `directory`."""
    if (directory / JOURNAL_FILE).exists():
        Journal(directory).check_no_jobs_in_flight()


def has_interrupted_fresh_run(directory: Path) -> bool:
    """Return whether a run with `fresh=True` submitted jobs in `directory` and did not finish."""
    return JournalDirectory(directory, None, fresh=True).peek_journal().get_usage().jobs > 0


def _create_tracker(journal: Journal, instance: str | None) -> JobTracker:
    limits = Limits()
    return JobTracker(journal, IBMTransport(connect_service(instance), journal, limits), limits)
