"""The job transport for IBM's service: instances, batches, sessions and their usage."""

import logging
import time
from datetime import datetime
from functools import partial
from typing import Any

from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime import (
    Batch,
    Executor,
    IBMBackend,
    QiskitRuntimeService,
    QuantumProgram,
    Session,
)
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound

from qhybrid.devices.catalog import fetch_quota_seconds, get_instance_crn, use_instance
from qhybrid.runtime.cost import Limits, parse_usage_seconds
from qhybrid.runtime.execution.retry import call_with_retry
from qhybrid.runtime.execution.transport import ClientJob, JobTransport
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import JobRecord, SessionRecord

log = logging.getLogger(__name__)

_MAX_SESSION_SECONDS = 8 * 3600
# A session that gets no job for this long is no longer billed.
_IDLE_TIMEOUT_SECONDS = 60
# The service's timestamps need not agree to the second.
_TIMESTAMP_TOLERANCE_SECONDS = 2


class IBMTransport(JobTransport):
    """Finds jobs at IBM's service and, given `device`, submits them in the execution `mode`."""

    is_remote = True

    def __init__(
        self,
        service: QiskitRuntimeService,
        journal: Journal,
        limits: Limits,
        device: IBMBackend | None = None,
        mode: str = "job",
    ) -> None:
        self._service, self._journal, self._limits = service, journal, limits
        self._device, self._mode = device, mode
        self._session: Session | None = None
        self.instance = get_instance_crn(device) if device else service.active_instance()

    def submit_job(self, program: QuantumProgram, record: JobRecord, seed: int) -> ClientJob:
        options = {
            "environment": {"job_tags": ["qhybrid", record.tag]},
            "max_execution_time": record.cap_seconds,
        }
        return Executor(self._session or self._device, options).run(program)

    def find_jobs(self, record: JobRecord) -> list[ClientJob]:
        for instance in self._list_instances(record.instance):
            with use_instance(self._service, instance):
                jobs = self._service.jobs(job_tags=[record.tag], limit=None, descending=False)
                # Users can edit tags, and a search may lag behind a submission.
                if record.job_id and record.job_id not in [job.job_id() for job in jobs]:
                    try:
                        jobs.append(self._service.job(record.job_id))
                    except RuntimeJobNotFound:
                        continue
                if jobs:
                    record.instance = self._service.active_instance()
                    return jobs
        if record.job_id:
            raise RuntimeJobNotFound(f"Job not found: {record.job_id}")
        return []

    def _list_instances(self, recorded_instance: str | None) -> list[str]:
        """List the instances to search for a job or session. Journal version 1 recorded none."""
        instances = [instance["crn"] for instance in self._service.instances()]
        if recorded_instance and recorded_instance not in instances:
            raise RuntimeError(
                f"{self._journal.directory} has jobs under the instance {recorded_instance}, "
                "which this account cannot reach. Sign in to the account that submitted it"
            )
        return (
            [recorded_instance]
            if recorded_instance
            else sorted(instances, key=lambda crn: crn != self.instance)
        )

    def get_quota_seconds(self) -> float | None:
        return call_with_retry(
            partial(fetch_quota_seconds, self._device), self._limits, "cannot read the quota"
        )

    def open_session(self, remaining_seconds: float) -> str | None:
        if self._session is None and self._mode == "batch":
            self._session = call_with_retry(
                lambda: Batch(self._device), self._limits, "cannot open a batch"
            )
        elif self._session is None and self._mode == "session":
            seconds = max(1, int(min(remaining_seconds, _MAX_SESSION_SECONDS)))
            self._session = call_with_retry(
                lambda: Session(self._device, max_time=seconds),
                self._limits,
                'cannot open a session (the Open plan has none; use mode "batch" there)',
            )
            self._journal.save_session(
                SessionRecord(self._session.session_id, instance=self.instance)
            )
        if self._session is None:
            return None
        self._journal.save_note(f"left open {self._session.session_id}", True)
        return self._session.session_id

    def discard_expired_session(self) -> bool:
        if self._session is None:
            return False
        fetch_details = partial(
            self._fetch_session_details, self._session.session_id, self.instance
        )
        if not _has_ended(
            call_with_retry(fetch_details, self._limits, "cannot read the session's state")
        ):
            return False
        log.info("%s %s has ended; opening another", self._mode, self._session.session_id)
        self.update_session_usage()
        self._session = None
        return True

    def has_session_timed_out(self, record: JobRecord, job: ClientJob) -> bool:
        # The service gives no reason, so only timestamps tell a timeout from a user's cancellation.
        details = (
            self._fetch_session_details(record.session_id, record.instance)
            if record.session_id
            else {}
        )
        if not details or not _has_ended(details):
            return False
        start, end, max_seconds = map(details.get, ("started_at", "closed_at", "max_ttl"))
        if not max_seconds or not (start or end):
            return bool(self._journal.get_note(f"left open {record.session_id}"))
        end = (job.metrics().get("timestamps") or {}).get("finished") or end
        if not start or not end:
            return False
        duration = datetime.fromisoformat(end) - datetime.fromisoformat(start)
        return duration.total_seconds() >= max_seconds - _TIMESTAMP_TOLERANCE_SECONDS

    def _fetch_session_details(
        self, session_id: str, instance: str | None, *, close: bool = False
    ) -> dict[str, Any]:
        """Fetch the details of a batch or session. They are empty if the service has deleted it."""
        # Session.from_id would move to the account's default instance.
        for candidate in self._list_instances(instance):
            with use_instance(self._service, candidate) as client:
                try:
                    details = client.session_details(session_id)
                except RequestsApiError as error:
                    if error.status_code == 404:
                        continue
                    raise
                if close and not _has_ended(details):
                    client.close_session(session_id)
                    return client.session_details(session_id)
                return details
        return {}

    def update_session_usage(self) -> None:
        for session in self._journal.list_open_sessions():
            call_with_retry(
                partial(self._update_session, session),
                self._limits,
                "cannot read the session's time",
            )

    def _update_session(self, session: SessionRecord) -> None:
        is_current = self._session is not None and self._session.session_id == session.id
        # Any other session has ended, or a killed process left it. Closing lets its queued jobs
        # run.
        details = self._fetch_session_details(session.id, session.instance, close=not is_current)
        seconds = parse_usage_seconds(details.get("elapsed_time"), details.get("usage"))
        if seconds is None and details:
            seconds = self._estimate_session_seconds(session, details, is_current=is_current)
        session.seconds = max(session.seconds, seconds or 0)
        session.closed = not details or details["state"] == "closed"
        self._journal.save_session(session)

    def _estimate_session_seconds(
        self, session: SessionRecord, details: dict[str, Any], *, is_current: bool
    ) -> float:
        """Return an upper bound on the usage of `session`, by the local clock."""
        max_seconds = details.get("max_ttl") or _MAX_SESSION_SECONDS
        if is_current and _has_ended(details):
            return max_seconds
        if session.since is None:
            # The time before its first job is not charged.
            jobs = [
                job for job in self._journal.list_in_flight_jobs() if job.session_id == session.id
            ]
            used_seconds = session.job_seconds - sum(record.estimated_seconds for record in jobs)
            if used_seconds < 1e-6:
                return 0
            session.since = time.time() - used_seconds
        if not is_current:
            max_seconds = min(
                max_seconds, session.seconds + session.job_seconds + _IDLE_TIMEOUT_SECONDS
            )
        return min(max_seconds, time.time() - session.since)

    def close(self, *, cancel: bool = False) -> None:
        session, self._session = self._session, None
        if session is None:
            return
        cancel = cancel and self._mode == "session"
        for record in self._journal.list_in_flight_jobs() if cancel else []:
            if record.session_id == session.session_id:
                record.withdrawn = True
                self._journal.save_job(record)
        self._journal.save_note(f"left open {session.session_id}", None)
        try:
            session.cancel() if cancel else session.close()
            for open_session in self._journal.list_open_sessions():
                self._update_session(open_session)
        except QiskitError as error:
            # Raising would hide the run's own result or error, and an idle session soon ends.
            log.warning("cannot close %s %s: %s", self._mode, session.session_id, error.message)


def _has_ended(details: dict[str, Any]) -> bool:
    return not details or details.get("state") == "closed" or details.get("accepting_jobs") is False
