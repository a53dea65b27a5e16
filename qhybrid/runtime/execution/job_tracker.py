"""Synchronization of the journal's job records with the service."""

import logging
import re
from contextlib import suppress
from functools import partial

from qiskit_ibm_runtime.exceptions import RuntimeInvalidStateError, RuntimeJobNotFound

from qhybrid.program.measurement import REGISTER
from qhybrid.runtime.cost import Limits, parse_usage_seconds, sum_if_complete
from qhybrid.runtime.execution.retry import call_with_retry
from qhybrid.runtime.execution.transport import ClientJob, JobTransport
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import IN_FLIGHT_STATES, JobRecord, JobState

log = logging.getLogger(__name__)

_FINAL_STATUSES = ("DONE", "ERROR", "CANCELLED")
_STATUS_RANKS = {"RUNNING": 0, "ERROR": 2, "CANCELLED": 3}
_SESSION_CLOSED_PATTERN = re.compile(r"\bcode:? 1217\b", re.IGNORECASE)
_ERROR_CODE_PATTERN = re.compile(r"\bcode:? \d+", re.IGNORECASE)


class JobTracker:
    """Updates job records. Every method is idempotent, even after an interrupted call."""

    def __init__(self, journal: Journal, transport: JobTransport, limits: Limits) -> None:
        self._journal, self._transport, self._limits = journal, transport, limits
        self._jobs: dict[str, ClientJob] = {}

    def attach_job(self, record: JobRecord, submitted_job: ClientJob | None = None) -> None:
        """Find the job of `record` by its tag. Among duplicates, keep one and cancel the rest."""
        call_with_retry(
            lambda: self._attach_job(record, submitted_job),
            self._limits,
            self._format_error_context(record),
        )

    def refresh(self, record: JobRecord) -> None:
        """Poll the in-flight job of `record` once, and store its result if it has one."""
        if record.state in IN_FLIGHT_STATES:
            call_with_retry(
                lambda: self._refresh(record), self._limits, self._format_error_context(record)
            )

    def recheck_cancelled(self, record: JobRecord) -> None:
        """Query again a job that is recorded as cancelled, perhaps under the wrong account."""
        self.attach_job(record)
        self.refresh(record)

    def cancel(self, record: JobRecord) -> None:
        """Cancel the job of `record` for the user. If it has finished, store its result instead."""
        self.refresh(record)
        if record.state == JobState.SUBMITTED:
            job = self._jobs.pop(record.tag)
            call_with_retry(
                lambda: _cancel_job(job), self._limits, f"cannot cancel job {record.job_id}"
            )
            self.refresh(record)

    def update_usage(self) -> None:
        """Replace estimated usage with reported usage, where the service has computed it."""
        if not self._transport.is_remote:
            return
        self._transport.update_session_usage()
        for record in self._journal.list_unbilled_jobs():
            call_with_retry(
                partial(self._record_usage, record),
                self._limits,
                self._format_error_context(record),
            )

    def _format_error_context(self, record: JobRecord) -> str:
        return f"cannot reach job {record.job_id or record.tag}, which the journal keeps for later"

    def _attach_job(self, record: JobRecord, submitted_job: ClientJob | None) -> None:
        try:
            tagged_jobs = self._transport.find_jobs(record)
        except RuntimeJobNotFound:
            record.state, record.reason = JobState.CANCELLED, "deleted at the service"
            record.billed = True
            self._journal.save_job(record)
            return
        jobs_by_id = {
            job.job_id(): job for job in [*tagged_jobs, *([submitted_job] if submitted_job else [])]
        }
        if not jobs_by_id:
            record.state, record.job_id = JobState.UNSENT, None
            self._journal.save_job(record)
            return
        kept_id = next(iter(jobs_by_id))
        if len(jobs_by_id) > 1:
            statuses = {job_id: job.status() for job_id, job in jobs_by_id.items()}
            kept_id = min(
                jobs_by_id,
                key=lambda job_id: (
                    statuses[job_id] != "DONE",
                    job_id != record.job_id,
                    _STATUS_RANKS.get(statuses[job_id], 1),
                ),
            )
        # The choice is saved first, or a restart could mistake a cancelled duplicate for the job.
        record.state, record.job_id = JobState.SUBMITTED, kept_id
        record.reason, record.billed = None, False
        self._journal.save_job(record)
        self._jobs[record.tag] = jobs_by_id.pop(kept_id)
        for job in jobs_by_id.values():
            if job.status() not in _FINAL_STATUSES:
                log.info("cancelling job %s, a duplicate of %s", job.job_id(), kept_id)
                _cancel_job(job)

    def _refresh(self, record: JobRecord) -> None:
        if record.tag in self._jobs and self._jobs[record.tag].status() not in _FINAL_STATUSES:
            return
        # A duplicate may have appeared since the last search.
        self._attach_job(record, None)
        if record.state != JobState.SUBMITTED:
            return
        job = self._jobs[record.tag]
        status = job.status()
        if status not in _FINAL_STATUSES:
            return
        if status == "DONE":
            result = job.result()
            if result is None:
                record.state, record.reason = JobState.FAILED, "the service holds no result for it"
            else:
                self._journal.save_bits(record.tag, result[0][REGISTER])
                record.state = JobState.DONE
        else:
            record.state, record.reason = self._classify_failure(record, job)
        record.billed = not self._transport.is_remote
        self._journal.save_job(record)
        del self._jobs[record.tag]
        log.info("job %s: %s", record.job_id, record.state)

    def _classify_failure(self, record: JobRecord, job: ClientJob) -> tuple[JobState, str | None]:
        """Return the state and the reason of a job that ended without a result."""
        message = job.error_message() or ""
        has_failed = job.status() == "ERROR"
        # The client has no public accessor for the reason of a cancelled job.
        reported_reason = getattr(job, "_reason", None)
        reason = message.partition("\n")[2].strip() or message or reported_reason
        if record.withdrawn or _SESSION_CLOSED_PATTERN.search(f"{message} {reported_reason}"):
            return JobState.DROPPED, reason
        if has_failed and _ERROR_CODE_PATTERN.search(f"{message} {reported_reason}"):
            return JobState.FAILED, reason
        if self._transport.has_session_timed_out(record, job):
            return JobState.DROPPED, "its batch or session reached its time limit"
        return (
            (JobState.FAILED, reason)
            if has_failed
            else (JobState.CANCELLED, reason and f"cancelled ({reason})")
        )

    def _record_usage(self, record: JobRecord) -> None:
        with suppress(RuntimeJobNotFound):
            usages = [job.metrics().get("usage") or {} for job in self._transport.find_jobs(record)]
            if any(usage.get("status", "pending") == "pending" for usage in usages):
                return
            seconds = [_parse_job_seconds(usage) for usage in usages]
            record.charged_seconds = sum_if_complete(seconds)
            record.charged_units = sum_if_complete([usage.get("value") for usage in usages])
            if None in seconds:
                never_ran = record.state == JobState.DROPPED and not record.withdrawn
                max_seconds = 0 if never_ran else record.cap_seconds
                record.bound_seconds = sum(
                    max_seconds if value is None else value for value in seconds
                )
        record.billed = True
        self._journal.save_job(record)


def _parse_job_seconds(usage: dict) -> float | None:
    seconds = parse_usage_seconds(usage.get("qpu_charge_time_seconds"), usage)
    return 0 if seconds is None and usage.get("value") == 0 else seconds


def _cancel_job(job: ClientJob) -> None:
    # The service rejects the cancellation of a job that has just ended, which is harmless.
    with suppress(RuntimeInvalidStateError):
        job.cancel()
