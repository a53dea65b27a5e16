"""Cost estimates, and the service's limits on a job."""

from dataclasses import dataclass
from typing import Any

# IBM's guide "Estimate job run time" gives 2 s per job, and 0.35 ms per execution at a repetition
# delay of 0.25 ms. That implies 0.1 ms for even the shortest circuit.
JOB_OVERHEAD_SECONDS = 2.0
MIN_CIRCUIT_SECONDS = 100e-6


@dataclass(frozen=True)
class Cost:
    """The resources that a workload uses. Supports addition, and multiplication by a count.

    Attributes:
        executions: The number of bound circuits times the shots of each.
        jobs: The number of jobs.
        qpu_seconds: The total QPU time of those jobs.
    """

    executions: int = 0
    jobs: int = 0
    qpu_seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.executions + other.executions,
            self.jobs + other.jobs,
            self.qpu_seconds + other.qpu_seconds,
        )

    def __mul__(self, count: int) -> "Cost":
        return Cost(self.executions * count, self.jobs * count, self.qpu_seconds * count)

    def __str__(self) -> str:
        return (
            f"{self.executions:,} executions in {self.jobs:,} job{'s' * (self.jobs != 1)}, "
            f"{self.qpu_seconds:,.1f} QPU seconds"
        )

    def _repr_html_(self) -> str:
        return f"<p>{self}</p>"


@dataclass(frozen=True)
class Limits:
    """The maximum size of a job, and the rate limits. The defaults are IBM's.

    Attributes:
        executions: The maximum of bound circuits times shots in a job.
        payload_bytes: The maximum size of a job's request.
        instructions_per_qubit: The maximum number of control instructions per qubit in a job.
        job_seconds: The maximum QPU time of a job.
        result_bits: The maximum number of bits in a job's result. The client uses a byte per bit.
        jobs_per_window: The maximum number of jobs that are submitted within `window_seconds`.
        window_seconds: The length of the rate limit's window.
        pause_seconds: The initial polling interval, and the initial backoff delay after a
            transient error. Both grow exponentially.
    """

    executions: int = 10_000_000
    payload_bytes: int = 50_000_000
    instructions_per_qubit: int = 26_800_000
    job_seconds: int = 3 * 3600
    result_bits: int = 2**27
    jobs_per_window: int = 5
    window_seconds: float = 60.0
    pause_seconds: float = 0.5


def parse_usage_seconds(
    reported_seconds: float | None, usage: dict[str, Any] | None
) -> float | None:
    """Return `reported_seconds`, from a field that IBM is retiring, or else sum `usage` details."""
    if reported_seconds is not None:
        return reported_seconds
    details = (usage or {}).get("details") or []
    return sum_if_complete([(detail.get("metric") or {}).get("value") for detail in details])


def sum_if_complete(amounts: list) -> float | None:
    """Return the sum of `amounts`, or None if the list is empty or contains None."""
    return sum(amounts) if amounts and None not in amounts else None


class BudgetError(RuntimeError):
    """Jobs were not submitted, since they would exceed `budget_seconds` or the instance's quota."""
