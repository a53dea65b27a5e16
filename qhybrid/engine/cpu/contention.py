"""Adaptive reduction of the OpenMP team size while other processes occupy the cores."""

import math

# Stalls up to this share of the elapsed time, plus one scheduler time slice, are tolerated.
_TOLERATED_STALL_SHARE = 0.1
_TOLERATED_STALL_SECONDS = 0.005
_RECOVERY_SECONDS = 0.5


class TeamLimit:
    """The largest useful team, halved after stalls and doubled again at regular intervals.

    Results do not depend on the team's size, so it can follow the load.
    """

    def __init__(self) -> None:
        self._max_threads, self._changed_at = math.inf, 0.0
        self._stall_seconds, self._recorded_at = 0.0, 0.0

    def limit_count(self, thread_count: int, now: float) -> int:
        """Return how many of `thread_count` threads to use at the time `now`, in seconds."""
        if thread_count > self._max_threads and now - self._changed_at >= _RECOVERY_SECONDS:
            intervals = min((now - self._changed_at) // _RECOVERY_SECONDS, 16)
            self._max_threads, self._changed_at = self._max_threads * 2**intervals, now
        return int(min(thread_count, self._max_threads))

    def record_region(
        self, thread_count: int, work_seconds: float, wait_seconds: float, now: float
    ) -> None:
        """Record a parallel region of `thread_count` threads that ended at the time `now`.

        The calling thread computed for `work_seconds` and spent `wait_seconds` at barriers. Uneven
        work items explain a wait as long as the work; the excess is a stall.
        """
        tolerated = _TOLERATED_STALL_SHARE * (now - self._recorded_at)
        self._stall_seconds = max(self._stall_seconds - tolerated, 0)
        self._stall_seconds += max(wait_seconds - work_seconds, 0)
        self._recorded_at = now
        if self._stall_seconds > _TOLERATED_STALL_SECONDS:
            self._max_threads, self._changed_at = max(thread_count // 2, 1), now
            self._stall_seconds = 0.0
