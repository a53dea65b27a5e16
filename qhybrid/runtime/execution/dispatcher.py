"""Exactly-once execution of each chunk of a request, within the budget and the rate limit."""

import logging
import time
import uuid
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from qiskit.exceptions import QiskitError

from qhybrid.devices.catalog import is_real_device
from qhybrid.runtime.cost import Limits
from qhybrid.runtime.execution.budget import (
    Budget,
    add_safety_margin,
    compute_min_time_limit,
    compute_safe_time_limit,
)
from qhybrid.runtime.execution.job_tracker import JobTracker
from qhybrid.runtime.execution.retry import is_retryable, iterate_backoff_delays
from qhybrid.runtime.execution.transport import JobTransport
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import IN_FLIGHT_STATES, JobRecord, JobState
from qhybrid.runtime.journal.request_keys import JobChunk

log = logging.getLogger(__name__)

_MAX_DROPPED_JOB_RETRIES = 3
_MAX_POLL_INTERVAL_FACTOR = 20


class JobError(RuntimeError):
    """A job was rejected, failed or was cancelled."""


class Detached(Exception):
    """All jobs of a request are submitted, and the Runtime returns without waiting for them."""


@dataclass
class Dispatcher:
    """Submits and collects the jobs of one journal.

    `has_submitted` becomes True at the first submission attempt, even if that fails.
    """

    journal: Journal
    transport: JobTransport
    limits: Limits
    device_name: str
    resubmit_cancelled: bool
    detach: bool

    def __post_init__(self) -> None:
        self.tracker = JobTracker(self.journal, self.transport, self.limits)
        self.has_submitted = False
        self._detached_tags: set[str] = set()

    def run(self, chunks: Sequence[JobChunk], budget: Budget) -> None:
        """Pass each chunk its result: from the journal, from a job in flight, or from a new job."""
        if self.transport.is_remote and not any(
            self.journal.get_latest_job(chunk.key) for chunk in chunks
        ):
            check_orphaned_jobs(self.journal, self.tracker, self._detached_tags)
        unsent, submitted = self._recover_jobs(chunks)
        if unsent:
            self._check_budget(unsent, budget, has_submitted_jobs=bool(submitted))
        drop_counts: Counter[str] = Counter()
        poll_interval, must_wait = self.limits.pause_seconds, False
        while unsent or submitted:
            if unsent and not must_wait:
                if new_record := self._submit_chunk(
                    unsent, budget, can_defer=bool(submitted) and not self.detach
                ):
                    submitted.append((unsent.popleft(), new_record))
                must_wait = new_record is None
            while submitted:
                chunk, record = submitted[0]
                self.tracker.refresh(record)
                if record.state in IN_FLIGHT_STATES:
                    break
                submitted.popleft()
                poll_interval, must_wait = self.limits.pause_seconds, False
                if record.state == JobState.DONE:
                    chunk.process_result(self.journal.load_bits(record))
                    # The retry limit applies only between completed jobs.
                    drop_counts.clear()
                elif (
                    record.state == JobState.DROPPED
                    and drop_counts[chunk.key] < _MAX_DROPPED_JOB_RETRIES
                ):
                    drop_counts[chunk.key] += 1
                    self.transport.discard_expired_session()
                    unsent.append(chunk)
                else:
                    raise _create_job_error(record)
            if submitted and (must_wait or not unsent):
                if self.detach:
                    self._detached_tags.update(record.tag for _, record in submitted)
                    raise Detached(f"{len(submitted)} job(s) in flight")
                time.sleep(poll_interval)
                poll_interval = min(
                    1.5 * poll_interval, _MAX_POLL_INTERVAL_FACTOR * self.limits.pause_seconds
                )
        self.tracker.update_usage()

    def _recover_jobs(
        self, chunks: Sequence[JobChunk]
    ) -> tuple[deque[JobChunk], deque[tuple[JobChunk, JobRecord]]]:
        """Partition `chunks` into those that need a job and those that have one."""
        unsent: deque[JobChunk] = deque()
        submitted: deque[tuple[JobChunk, JobRecord]] = deque()
        failures = []
        for chunk in chunks:
            record = self.journal.get_latest_job(chunk.key)
            if record is None:
                unsent.append(chunk)
                continue
            # A failed job is retried only after its failure has been reported.
            was_reported = record.state == JobState.FAILED
            if record.state == JobState.UNSENT:
                # The submission may have arrived after the last search.
                self.tracker.attach_job(record)
            elif record.state == JobState.CANCELLED and self.transport.is_remote:
                self.tracker.recheck_cancelled(record)
            self.tracker.refresh(record)
            if (record.state == JobState.FAILED and not was_reported) or (
                record.state == JobState.CANCELLED and not self.resubmit_cancelled
            ):
                failures.append(record)
            elif record.state in (*IN_FLIGHT_STATES, JobState.DONE):
                submitted.append((chunk, record))
            else:
                unsent.append(chunk)
        if failures:
            raise _create_job_error(failures[0])
        return unsent, submitted

    def _check_budget(
        self, unsent: deque[JobChunk], budget: Budget, *, has_submitted_jobs: bool
    ) -> None:
        """Raise `BudgetError` if the budget or the quota may not cover all `unsent` chunks."""
        estimates = [chunk.cost.qpu_seconds for chunk in unsent]
        required_seconds = estimated_seconds = sum(estimates)
        self.tracker.update_usage()
        if self.transport.is_remote and not has_submitted_jobs:
            required_seconds = add_safety_margin(estimated_seconds)
        budget.require_seconds(
            estimated_seconds, required_seconds, self._get_available_quota(budget)
        )
        # A detached run cannot reassign the unused part of a job's time limit.
        total_time_limit = sum(map(compute_min_time_limit, estimates))
        if (
            self.transport.is_remote
            and self.detach
            and total_time_limit > budget.get_unreserved_seconds()
        ):
            raise budget.create_error(estimated_seconds, total_time_limit)

    def _get_available_quota(self, budget: Budget) -> float | None:
        """Return the instance's quota minus the estimates of this run's outstanding jobs."""
        quota = self.transport.get_quota_seconds()
        outstanding_jobs = [
            job
            for job in budget.list_outstanding_jobs()
            if job.instance in (self.transport.instance, None)
        ]
        return quota and quota - sum(record.estimated_seconds for record in outstanding_jobs)

    def _select_time_limit(
        self, unsent: deque[JobChunk], budget: Budget, *, can_defer: bool
    ) -> int | None:
        """Return the next job's time limit, or None to defer it until other jobs free budget."""
        estimated_seconds, *later_estimates = (chunk.cost.qpu_seconds for chunk in unsent)
        if not self.transport.is_remote:
            return compute_min_time_limit(estimated_seconds)
        for delay in iterate_backoff_delays(self.limits):
            self.tracker.update_usage()
            seconds = budget.predict_seconds(
                estimated_seconds, self.journal.get_latest_job(unsent[0].key)
            )
            time_limit = budget.compute_time_limit(seconds, later_estimates)
            if can_defer and time_limit < compute_safe_time_limit(seconds):
                return None
            if time_limit >= add_safety_margin(seconds) or not self.journal.list_unbilled_jobs():
                break
            # Usage is reported soon after a job ends, which frees the rest of its time limit.
            time.sleep(delay)
        total_seconds = estimated_seconds + sum(later_estimates)
        budget.require_seconds(total_seconds, total_seconds, self._get_available_quota(budget))
        if not time_limit:
            raise budget.create_error(
                total_seconds, compute_min_time_limit(seconds) + sum(later_estimates)
            )
        return min(time_limit, self.limits.job_seconds)

    def _submit_chunk(
        self, unsent: deque[JobChunk], budget: Budget, *, can_defer: bool
    ) -> JobRecord | None:
        """Submit the first `unsent` chunk. After an error, query by tag whether it was accepted."""
        chunk, error_message = unsent[0], ""
        previous_attempt = self.journal.get_latest_job(chunk.key)
        # Reusing the tag identifies a late earlier submission as a duplicate.
        tag = (
            previous_attempt.tag
            if previous_attempt and previous_attempt.state == JobState.UNSENT
            else f"qhybrid-{uuid.uuid4().hex}"
        )
        program = chunk.build_job()
        for delay in iterate_backoff_delays(self.limits):
            self._wait_for_rate_limit()
            if (time_limit := self._select_time_limit(unsent, budget, can_defer=can_defer)) is None:
                return None
            record = JobRecord(
                tag=tag,
                chunk=chunk.key,
                device=self.device_name,
                executions=chunk.cost.executions,
                estimated_seconds=chunk.cost.qpu_seconds,
                cap_seconds=time_limit,
                session_id=self.transport.open_session(budget.get_remaining_seconds()),
                instance=self.transport.instance,
                posted_at=time.time(),
            )
            self.journal.save_job(record)
            self.has_submitted = True
            try:
                job = self.transport.submit_job(program, record, chunk.seed)
            except MemoryError:
                self.tracker.attach_job(record)  # Exclude the rejected job from the recorded usage.
                raise
            except QiskitError as error:
                if not self.transport.is_remote:
                    raise JobError(f"the simulation failed: {error.message}") from error
                error_message = error.message
                time.sleep(delay)
                self.tracker.attach_job(record)
                if record.state == JobState.UNSENT and not (
                    self.transport.discard_expired_session() or is_retryable(error)
                ):
                    break
            else:
                record.posted_at = time.time()
                self.tracker.attach_job(record, job)
            if record.state != JobState.UNSENT:
                log.info("job %s submitted to %s: %s", record.job_id, record.device, chunk.cost)
                return record
        raise JobError(f"{self.device_name} did not accept the job: {error_message}")

    def _wait_for_rate_limit(self) -> None:
        submission_times = (
            self.journal.list_submission_times(self.limits.jobs_per_window)
            if self.transport.is_remote
            else []
        )
        if len(submission_times) == self.limits.jobs_per_window:
            delay = min(submission_times[-1] - time.time(), 0) + self.limits.window_seconds
            if delay > 0:
                log.info("waiting %.0f s for the service's submission rate limit", delay)
                time.sleep(delay)


def check_orphaned_jobs(
    journal: Journal, tracker: JobTracker, detached_tags: Collection[str] = ()
) -> None:
    """Before a new request, collect the jobs of an interrupted one, or raise if any is pending.

    Args:
        journal: The journal that may hold such jobs.
        tracker: The tracker of that journal.
        detached_tags: The tags of jobs that this run has deliberately left in flight.
    """
    orphans = [
        job
        for job in journal.list_in_flight_jobs()
        if is_real_device(job.device) and job.tag not in detached_tags
    ]
    for record in orphans:
        tracker.refresh(record)
    hint = "Resuming requires identical weights and batches, so seed them"
    if done_ids := [str(record.job_id) for record in orphans if record.state == JobState.DONE]:
        log.warning(
            "job %s ran for an earlier, different request; its result is kept in %s. %s",
            ", ".join(done_ids),
            journal.directory,
            hint,
        )
    if pending_ids := [
        str(record.job_id) for record in orphans if record.state in IN_FLIGHT_STATES
    ]:
        raise JobError(
            f"job {', '.join(pending_ids)} of an earlier request is still in flight, "
            f"so nothing was submitted. {hint}. To submit new requests, pass another run_dir, "
            f"or first run {journal.format_cleanup_commands()}"
        )


def _create_job_error(record: JobRecord) -> JobError:
    if record.state == JobState.CANCELLED:
        return JobError(
            f"job {record.job_id} was {record.reason or 'cancelled'}. It is resubmitted only "
            "with resubmit_cancelled=True or --resubmit-cancelled"
        )
    return JobError(
        f"job {record.job_id} on {record.device} failed: {record.reason}. "
        "Running again repeats only the jobs that did not finish"
    )
