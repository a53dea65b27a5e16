"""Timing of functions, and worker processes that isolate the tools."""

import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def measure_median_seconds(step, seconds=1.0):
    """Return the lowest median duration of `step` in five rounds that total about `seconds`."""
    step()
    medians = []
    start = time.perf_counter()
    while len(medians) < 5 and (not medians or time.perf_counter() < start + 3 * seconds):
        times = []
        end = time.perf_counter() + seconds / 5
        while (call_start := time.perf_counter()) < end or not times:
            step()
            times.append(time.perf_counter() - call_start)
        medians.append(statistics.median(times))
    return min(medians)


def print_progress(record):
    values = (value for value in record.values() if value is not None)
    print(*(f"{v:.4g}" if isinstance(v, float) else v for v in values), file=sys.stderr)


def create_process_pool():
    """Create a pool of one new process, so that tools share no threads or settings."""
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


class ToolWorkers(dict):
    """One process for each tool, replaced after a timeout. JAX's compilations are cached."""

    def __enter__(self):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.abspath("build/jax"))
        return self

    def __exit__(self, *error):
        for pool in self.values():
            pool.terminate()

    def call(self, tool, function, *arguments, timeout=None):
        """Call `function` in the process of `tool`, and return None after `timeout` seconds."""
        if tool not in self:
            self[tool] = multiprocessing.get_context("spawn").Pool(1)
            # Starting takes seconds, which should not count against the tool.
            self[tool].apply(os.getpid)
        try:
            return self[tool].apply_async(function, arguments).get(timeout)
        except multiprocessing.TimeoutError:
            self.pop(tool).terminate()
            return None
