"""The thread function of the noisy engine: it claims chunks, and runs each of their row blocks.

The job's tensors are contiguous: `rows` and their gradients `(rows, row columns)`, and the shared
gradients `(chunks, shared columns)`. The initial and final states are `(state size, padded rows)`.
Without initial states, each state begins as the scalar 1. A backward pass reads the adjoints from
the tensor of final states, and overwrites them with the final states as a forward pass does.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.engine.cpu.memory import (
    advance_pointer,
    fetch_and_increment,
    get_float_pointer,
    inlined,
    make_null_pointer,
)
from qhybrid.engine.cpu.records import ROWS
from qhybrid.engine.cpu.row_blocks import check_finite, clear_vectors, read_rows, write_rows
from qhybrid.engine.cpu.simd import VECTOR_BYTES, get_lane_count, load, splat, store, sum_lanes
from qhybrid.engine.cpu.threads import compile_for_threads, compute_source_version
from qhybrid.engine.noisy.kernels import backpropagate_entries, fill_entries, run_operations
from qhybrid.engine.noisy.records import JobRecord, get_job, get_plan, get_span

_ZERO = np.int64(0)
_SHARED_SPAN, _ROW_SPAN = range(2)
_NEXT_WORKER = 8 * JobRecord._fields.index("next_worker")
_NEXT_CHUNK = 8 * JobRecord._fields.index("next_chunk")


@inlined
def _start_chunk(job: Any, plan: Any, scratch: Any) -> None:
    clear_vectors(scratch, plan.excess + 1)
    store(scratch, plan.columns, splat(scratch, 1.0))
    columns = advance_pointer(scratch, plan.columns + 1 + plan.num_row_columns)
    shared = get_float_pointer(scratch, job.shared_address, 0)
    for column in range(plan.num_shared_columns):
        store(columns, column, splat(scratch, shared[column]))
    check_finite(plan, scratch, columns, plan.num_shared_columns)
    fill_entries(plan, get_span(plan.spans_address, _SHARED_SPAN), scratch)


@inlined
def _run_row_block(
    job: Any, plan: Any, scratch: Any, scratch_address: int, row_block: int, block_count: int
) -> None:
    width, first = plan.num_row_columns, row_block * get_lane_count(scratch)
    count = min(get_lane_count(scratch), job.rows - first)
    columns, span = (
        advance_pointer(scratch, plan.columns + 1),
        get_span(plan.spans_address, _ROW_SPAN),
    )
    read_rows(
        columns,
        width,
        get_float_pointer(scratch, job.rows_address, first * width),
        count,
        width,
        _ZERO,
    )
    check_finite(plan, scratch, columns, width)
    fill_entries(plan, span, scratch)

    initial_states, final_states = (
        get_float_pointer(scratch, job.initial_states_address, first),
        get_float_pointer(scratch, job.final_states_address, first),
    )
    for k in range(plan.start_size):
        store(
            scratch,
            plan.start + k,
            load(initial_states, k * block_count)
            if job.initial_states_address
            else splat(final_states, 1.0),
        )
    run_operations(plan, scratch, scratch_address, _ZERO, plan.forward_count)
    for k in range(plan.final_size):
        if plan.gradient_mask:
            store(scratch, plan.adjoint + k, load(final_states, k * block_count))
        store(final_states, k * block_count, load(scratch, plan.final + k))
    run_operations(plan, scratch, scratch_address, plan.forward_count, plan.num_operations)

    backpropagate_entries(plan, span, scratch)
    if plan.gradient_mask & ROWS:
        gradients = get_float_pointer(scratch, job.row_gradients_address, first * width)
        write_rows(
            advance_pointer(scratch, plan.column_gradients + 1),
            width,
            gradients,
            count,
            width,
            _ZERO,
        )


@inlined
def _finish_chunk(job: Any, plan: Any, scratch: Any, chunk: int) -> None:
    """Write the chunk's partial sum of the shared gradients, which keeps results deterministic."""
    backpropagate_entries(plan, get_span(plan.spans_address, _SHARED_SPAN), scratch)
    gradients = advance_pointer(scratch, plan.column_gradients + 1 + plan.num_row_columns)
    sums = get_float_pointer(scratch, job.shared_gradients_address, chunk * plan.num_shared_columns)
    for column in range(plan.num_shared_columns):
        sums[column] = sum_lanes(load(gradients, column))


@inlined
def _process_chunks(address: int, like: Any) -> None:
    job = get_job(address, 0)
    plan = get_plan(job.plan_address, 0)
    worker_index = fetch_and_increment(address + _NEXT_WORKER)
    scratch_address = job.scratch_address + worker_index * plan.scratch_size * VECTOR_BYTES
    scratch = get_float_pointer(like, scratch_address, 0)
    block_count = (job.rows + get_lane_count(like) - 1) // get_lane_count(like)
    chunk = fetch_and_increment(address + _NEXT_CHUNK)
    while chunk < job.chunks:
        _start_chunk(job, plan, scratch)
        for row_block in range(
            chunk * block_count // job.chunks, (chunk + 1) * block_count // job.chunks
        ):
            _run_row_block(job, plan, scratch, scratch_address, row_block, block_count)
        if sum_lanes(load(scratch, plan.excess)) != 0.0:
            job.saw_bad_angle = 1
        if job.shared_gradients_address:
            _finish_chunk(job, plan, scratch, chunk)
        chunk = fetch_and_increment(address + _NEXT_CHUNK)


@cache
def compile_worker(dtype: np.dtype) -> Any:
    """Compile a C function that processes all chunks of the `JobRecord` at an address."""
    directory = Path(__file__).parent
    kernels = [directory / f"{name}.py" for name in ("simd_groups", "kernels", "records")]
    version, zero = compute_source_version(*kernels), dtype.type(0)

    def worker(address: int) -> int:
        _process_chunks(address, make_null_pointer(zero))
        return version

    return compile_for_threads(worker)
