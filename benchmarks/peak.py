"""The machine's peak rate of vector multiply-adds, and how many of them a step needs."""

import numpy as np
import torch
from numba import cfunc, types

from benchmarks.timing import measure_median_seconds
from qhybrid.engine.compiler.fusion import ROWS, SHARED
from qhybrid.engine.cpu import get_cpu_simulator, records
from qhybrid.engine.cpu.memory import make_null_pointer
from qhybrid.engine.cpu.simd import splat, sum_lanes
from qhybrid.engine.cpu.threads import get_available_thread_count, run_on_threads
from qhybrid.program import lower

_ITERATION_COUNT = 2_000_000
_CHAIN_COUNT = 12


def measure_peak_rate():
    """Measure the vector multiply-adds per second on all of torch's threads."""

    @cfunc(types.float32(types.int64))
    def run_multiply_adds(iteration_count):
        x = splat(make_null_pointer(np.float32(0)), 1 / iteration_count)
        a, b, c, d, e, f = x, x + 1, x + 2, x + 3, x + 4, x + 5
        g, h, i, j, k, m = x + 6, x + 7, x + 8, x + 9, x + 10, x + 11
        for _ in range(iteration_count):
            a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
            g, h, i, j, k, m = g * x + x, h * x + x, i * x + x, j * x + x, k * x + x, m * x + x
        return sum_lanes(a + b + c + d + e + f + g + h + i + j + k + m)

    threads = get_available_thread_count()
    return (
        threads
        * _ITERATION_COUNT
        * _CHAIN_COUNT
        / measure_median_seconds(
            lambda: run_on_threads(run_multiply_adds, _ITERATION_COUNT, threads)
        )
    )


def count_multiply_adds(workload):
    """Count the fused gates' multiply-adds, forward and backward, without sines or readout."""
    plans = get_cpu_simulator(lower(workload.qnn), getattr(torch, workload.dtype)).get_plans(
        workload.rows
    )
    return sum(_count_plan_multiply_adds(plan, workload) for plan in plans)


def _count_plan_multiply_adds(plan, workload):
    first = plan.first_dependent_gates[SHARED | ROWS * workload.input_gradients]
    total = 0
    for stage in plan.stages:
        for index in range(stage.first_gate, min(stage.end_gate, plan.num_gates)):
            sweep = plan.gates[index]
            bits = sweep.inner_bits + sweep.outer_bits + stage.outer_bits
            vectors = 1 << bits + (sweep.pairing != records.IN_LANES)
            apply, gradient = (8, 6) if sweep.axes == records.UNITARY else (4, 2)
            total += vectors * (apply + (2 * apply + gradient) * (index >= first))
    return total * workload.rows / (plan.lanes if plan.rows_in_lanes else 1)
