"""The journal's records of requests, jobs and sessions."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class JobState(StrEnum):
    """The state of a job."""

    POSTING = "posting"  # The submission may or may not have reached the service.
    UNSENT = "unsent"  # The submission did not reach the service.
    SUBMITTED = "submitted"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"  # By the user.
    DROPPED = "dropped"  # Ended together with its batch or session.


IN_FLIGHT_STATES = (JobState.POSTING, JobState.SUBMITTED)


class RequestKey(NamedTuple):
    """The key of one call of `Runtime.run`, and the key of that call in a journal of version 1."""

    name: str
    name_in_version1: str


@dataclass
class JobRecord:
    """One attempt to run a chunk. The fields are the columns of the table `jobs`.

    Attributes:
        tag: The unique job tag, by which the job is found at the service.
        chunk: The key of the chunk.
        cap_seconds: The job's `max_execution_time`.
        withdrawn: Whether qhybrid requested its cancellation.
        billed: Whether the service has reported its final usage.
        instance: The instance that holds it and is charged. Version 1 did not record it.
        bound_seconds: An upper bound on its usage, if the service reports none in seconds.
    """

    tag: str
    chunk: str
    device: str
    executions: int
    estimated_seconds: float
    cap_seconds: int
    posted_at: float
    state: str = JobState.POSTING
    job_id: str | None = None
    session_id: str | None = None
    reason: str | None = None
    withdrawn: bool = False
    billed: bool = False
    charged_seconds: float | None = None
    charged_units: float | None = None
    instance: str | None = None
    bound_seconds: float | None = None


@dataclass
class SessionRecord:
    """The usage of a session, including idle time. The fields are the columns of `sessions`.

    Attributes:
        since: Its start time by the local clock, if the service reports no seconds.
        job_seconds: The usage of its jobs. A trigger in the journal maintains this sum.
    """

    id: str
    seconds: float = 0
    closed: bool = False
    instance: str | None = None
    since: float | None = None
    job_seconds: float = 0
