"""Compilation of a C function, and its execution on several threads."""

import ctypes
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

from numba import cfunc, types

from qhybrid.engine.cpu.contention import TeamLimit
from qhybrid.engine.thread_limits import find_torch_symbol, get_thread_count
from qhybrid.files.fingerprint import compute_fingerprint

_IMPORTING_PROCESS = os.getpid()
# A call of this length outlasts a stall at its barrier.
_MIN_CYCLES_FOR_FULL_TEAM = 100_000_000

_team_limit = TeamLimit()


def compute_source_version(*extra_files: Path) -> int:
    """Hash the source files in this directory and `extra_files`.

    Numba's cache tracks only a function's file and its closure, so each worker captures this hash.
    """
    files = [*sorted(Path(__file__).parent.glob("*.py")), *extra_files]
    return int(compute_fingerprint(*(path.read_bytes() for path in files))[:14], 16)


def compile_for_threads(worker: Callable[[int], int]) -> Any:
    """Compile `worker`, a function of one address, as a Numba cfunc, cached on disk if possible."""
    signature = types.int64(types.int64)
    try:
        return cfunc(signature, cache=True, error_model="numpy")(worker)
    except RuntimeError:
        # Neither the package directory nor the user's cache directory is writable.
        return cfunc(signature, error_model="numpy")(worker)


def get_available_thread_count() -> int:
    """Return torch's thread count, or 1 after a fork, which OpenMP's threads do not survive."""
    return get_thread_count() if os.getpid() == _IMPORTING_PROCESS else 1


def run_on_threads(function: Any, argument: int, threads: int, cycles: float = math.inf) -> None:
    """Call a Numba cfunc on up to `threads` threads, this one included, and wait for all.

    `cycles` estimates the work. Short calls get fewer threads while the cores are contended.
    """
    if threads > 1 and cycles < _MIN_CYCLES_FOR_FULL_TEAM:
        threads = _team_limit.limit_count(threads, perf_counter())
    if threads == 1:
        function.ctypes(argument)
    elif entries := _find_openmp_functions():
        _run_region(*entries, function, argument, threads)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(function.ctypes, argument)
            function.ctypes(argument)


def _run_region(start: Any, end: Any, function: Any, argument: int, threads: int) -> None:
    """Run an OpenMP region in its three parts, so that the waits can be timed."""
    entered_at = perf_counter()
    try:
        start(function.address, argument, threads)
        started_at = perf_counter()
        function.ctypes(argument)
        work_seconds = perf_counter() - started_at
    finally:
        end()
    now = perf_counter()
    _team_limit.record_region(threads, work_seconds, now - entered_at - work_seconds, now)


@cache
def _find_openmp_functions() -> tuple[Any, Any] | None:
    """Return the entry points of torch's OpenMP team. A second pool would contend with it."""
    start, end = map(find_torch_symbol, ("GOMP_parallel_start", "GOMP_parallel_end"))
    if not (start and end):
        return None
    start.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint]
    start.restype = end.restype = None
    return start, end
