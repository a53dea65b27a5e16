"""The remaining QPU budget of a run, and each job's time limit (`max_execution_time`)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qhybrid.runtime.cost import JOB_OVERHEAD_SECONDS, BudgetError
from qhybrid.runtime.journal.database import Journal
from qhybrid.runtime.journal.records import JobRecord, JobState

# The service terminates a job at its time limit, and still charges for it. So a time limit is
# always at least this factor above the estimate.
_MIN_TIME_LIMIT_FACTOR = 1.1


def add_safety_margin(seconds: float) -> float:
    """Return the budget needed for an estimate of `seconds`, given whole-second time limits."""
    return max(1.2 * seconds, _MIN_TIME_LIMIT_FACTOR * seconds + 1) if seconds else 0


def compute_min_time_limit(seconds: float) -> int:
    """Return the minimum time limit for a job with an estimate of `seconds`."""
    return math.ceil(_MIN_TIME_LIMIT_FACTOR * seconds)


def compute_safe_time_limit(seconds: float) -> int:
    """Return a time limit that also allows the service to split the job into three parts."""
    return math.ceil(1.5 * seconds + 2 * JOB_OVERHEAD_SECONDS)


@dataclass
class Budget:
    """The QPU `seconds` that all jobs of `journal` may use. None means unlimited."""

    seconds: float | None
    journal: Journal

    def get_remaining_seconds(self) -> float:
        """Return the remaining budget, counting each unbilled job at its estimate."""
        return (
            math.inf
            if self.seconds is None
            else self.seconds - self.journal.get_usage().qpu_seconds
        )

    def get_unreserved_seconds(self) -> float:
        """Return the remaining budget, counting each unbilled job at its full time limit."""
        return self.get_remaining_seconds() - sum(
            job.cap_seconds - job.estimated_seconds for job in self.list_outstanding_jobs()
        )

    def list_outstanding_jobs(self) -> list[JobRecord]:
        """List the jobs whose usage is not reported yet."""
        ended = [
            record
            for record in self.journal.list_unbilled_jobs()
            if record.state != JobState.DROPPED
        ]
        return self.journal.list_in_flight_jobs() + ended

    def require_seconds(
        self, estimated_seconds: float, required_seconds: float, quota: float | None = None
    ) -> None:
        """Raise `BudgetError` unless both the budget and `quota` cover `required_seconds`."""
        if required_seconds > self.get_remaining_seconds() + 1e-9:
            raise self.create_error(estimated_seconds, required_seconds)
        if quota is not None and required_seconds > quota:
            raise BudgetError(
                f"{_format_estimate(estimated_seconds, required_seconds)}, but the instance has "
                f"{max(quota, 0):,.1f} seconds of quota left. They were not submitted; "
                "use fewer rows or shots, or wait for quota"
            )

    def create_error(self, estimated_seconds: float, required_seconds: float) -> BudgetError:
        """Create the error for jobs that exceed the budget."""
        budget_status = f"the budget is {self.seconds:,g} seconds"
        if spent_seconds := self.journal.get_usage().qpu_seconds:
            location = f" in {self.journal.directory}" if self.journal.directory else ""
            budget_status = (
                f"{spent_seconds:,.1f} of the budget of {self.seconds:,g} are spent{location}"
            )
        if (reserved_seconds := self.get_remaining_seconds() - self.get_unreserved_seconds()) > 0:
            budget_status += f", and unbilled jobs may use {reserved_seconds:,.1f} more"
        return BudgetError(
            f"{_format_estimate(estimated_seconds, required_seconds)}, but {budget_status}. "
            "They were not submitted; raise budget_seconds or --budget-seconds, "
            "or use fewer rows or shots"
        )

    def predict_seconds(
        self, estimated_seconds: float, previous_attempt: JobRecord | None
    ) -> float:
        """Raise `estimated_seconds` by the overrun of `previous_attempt` or the last billed job."""
        if previous_attempt and previous_attempt.state == JobState.FAILED:
            used_seconds = previous_attempt.charged_seconds or previous_attempt.bound_seconds or 0
            if used_seconds >= previous_attempt.cap_seconds:
                return max(estimated_seconds, used_seconds)
        last_billed = self.journal.get_last_billed_job()
        if last_billed and last_billed.state == JobState.DONE and last_billed.charged_seconds:
            overrun = max(0, last_billed.charged_seconds - last_billed.estimated_seconds)
            return estimated_seconds + overrun * min(
                1, estimated_seconds / last_billed.estimated_seconds
            )
        return estimated_seconds

    def compute_time_limit(self, seconds: float, later_estimates: Sequence[float]) -> int:
        """Return the time limit for a job, or 0 if the budget does not cover it.

        Args:
            seconds: The job's predicted usage.
            later_estimates: The estimates of the request's other jobs, which must still fit.
        """
        unreserved_seconds = self.get_unreserved_seconds()
        last_billed = self.journal.get_last_billed_job()
        if compute_min_time_limit(seconds) > unreserved_seconds + 1e-9:
            return 0
        time_limit: float = compute_safe_time_limit(seconds)
        # If jobs are counted at their time limits, a generous limit would exhaust the budget.
        if not self.journal.list_unbilled_jobs() and not (
            last_billed and last_billed.bound_seconds
        ):
            proportional_seconds = unreserved_seconds * seconds / (seconds + sum(later_estimates))
            time_limit = max(time_limit, min(proportional_seconds, 2 * seconds + 30))
        available_seconds = unreserved_seconds - sum(map(compute_min_time_limit, later_estimates))
        return max(math.floor(min(time_limit, available_seconds)), compute_min_time_limit(seconds))


def _format_estimate(estimated_seconds: float, required_seconds: float) -> str:
    margin = (
        f", or {required_seconds:,.1f} with the margin for a slow device"
        if required_seconds > estimated_seconds
        else ""
    )
    return f"the remaining jobs need about {estimated_seconds:,.1f} QPU seconds{margin}"
