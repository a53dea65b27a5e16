"""The thread function: it claims work items, and runs their cones on one row block at a time.

The job's tensors are contiguous: rows `(groups or 1, rows, row columns)`, shared columns
`(groups, shared columns)`, outputs and row gradients `(bands, groups, rows, width)`, and shared
gradients `(groups, chunks, bands, shared columns)`. A row block is transposed into `plan.columns`
in scratch, one real vector per column. The outputs are staged there too.

Threads that share one state need barriers, so such a job is called once per step: load,
initialize, each stage, outcomes, each inverse stage, and store. Each slice has separate tables.
"""

from functools import cache
from typing import Any

import numpy as np

from qhybrid.engine.cpu.coefficients import (
    backpropagate_angles,
    backpropagate_table,
    compute_angles,
    fill_table,
)
from qhybrid.engine.cpu.memory import (
    advance_pointer,
    fetch_and_increment,
    get_float_pointer,
    inlined,
    load_integer,
    make_null_pointer,
)
from qhybrid.engine.cpu.records import ROWS, JobRecord, get_cone, get_gate, get_job, get_plan
from qhybrid.engine.cpu.row_blocks import (
    check_finite,
    clear_vectors,
    copy_vectors,
    get_tensor_column,
    read_rows,
    write_rows,
)
from qhybrid.engine.cpu.simd import clamp_lanes, get_lane_count, load, splat, store, sum_lanes
from qhybrid.engine.cpu.stages import get_slice_range, is_step_active, run_stages
from qhybrid.engine.cpu.state_io import (
    backpropagate_initial_state,
    load_initial_state,
    read_outcomes,
    seed_adjoint,
)
from qhybrid.engine.cpu.threads import compile_for_threads, compute_source_version

_FALSE = np.bool_(False)
_TRUE = np.bool_(True)
_ZERO = np.int64(0)
_LOAD_STEP, _INITIALIZE_STEP, _FIRST_STAGE = np.arange(3)
_NEXT_WORKER = 8 * JobRecord._fields.index("next_worker")
_NEXT_WORK_ITEM = 8 * JobRecord._fields.index("next_work_item")


def count_steps(num_stages: int) -> int:
    """Return the number of steps that a state of `num_stages` stages takes."""
    return 2 * num_stages + 4


@inlined
def _is_final_step(job: Any, plan: Any) -> bool:
    return is_step_active(job, _FIRST_STAGE + 2 * plan.num_stages + 1)


@inlined
def _get_first_differentiated_gate(job: Any, plan: Any) -> int:
    return load_integer(plan.first_gates_address, job.gradient_mask)


@inlined
def _prepare_group(job: Any, cone: Any, plan: Any, scratch: Any, group: int) -> None:
    """Evaluate the angles and tables that the rows of `group` share."""
    clear_vectors(scratch, plan.small_size)
    store(scratch, plan.columns, splat(scratch, 1.0))
    columns = advance_pointer(scratch, plan.columns + 1 + plan.num_row_columns + plan.num_outputs)
    shared = get_float_pointer(scratch, job.shared_address, group * job.shared_width)
    for column in range(plan.num_shared_columns):
        store(
            columns,
            column,
            splat(scratch, shared[get_tensor_column(cone.shared_columns_address, column)]),
        )
    check_finite(plan, scratch, columns, plan.num_shared_columns)
    for index in range(plan.num_gates):
        gate = get_gate(plan.gates_address, index)
        compute_angles(plan, gate, scratch, _FALSE, _FALSE)
        if not gate.column_mask & ROWS:
            fill_table(plan, gate, scratch, _ZERO - 1, _FALSE)


@inlined
def _run_state(
    job: Any,
    plan: Any,
    scratch: Any,
    slice_index: int,
    row: int,
    saved_state: Any,
    output_row: int,
    count: int,
) -> None:
    """Run one state, or one slice of it: a row block if `row` is negative, else that lane's row.

    Its `count` rows begin at `output_row` of the outputs.
    """
    backward = job.gradient_mask != 0
    is_restored = backward and job.states_address != 0
    first = _get_first_differentiated_gate(job, plan)
    # Only the scratch of the last slice includes the states, which all slices use.
    state_scratch = advance_pointer(
        scratch, ((1 << job.slice_bits) - 1 - slice_index) * job.scratch_size
    )
    state = (
        saved_state
        if job.states_address and not backward
        else advance_pointer(state_scratch, plan.state)
    )
    adjoint = advance_pointer(state_scratch, plan.adjoint)
    memory = scratch, state, adjoint

    if is_step_active(job, _LOAD_STEP):
        end = plan.num_operations if backward else plan.num_gates
        for index in range(first if is_restored else 0, end):
            gate = get_gate(plan.gates_address, index)
            if gate.column_mask & ROWS:
                fill_table(plan, gate, scratch, row, index >= plan.num_gates)
        low, high = get_slice_range(plan.state_size, job.slice_bits, slice_index)
        if is_restored:
            copy_vectors(advance_pointer(saved_state, low), advance_pointer(state, low), high - low)
        else:
            clear_vectors(advance_pointer(state, low), high - low)
        if backward:
            clear_vectors(advance_pointer(adjoint, low), high - low)
    if not is_restored:
        if is_step_active(job, _INITIALIZE_STEP) and not slice_index:
            if plan.num_factors:
                load_initial_state(plan, scratch, state, row)
            elif row < 0:
                store(state, 0, splat(state, 1.0))
            else:
                state[0] = 1.0
        gate_range = _ZERO, plan.num_gates if backward else plan.num_operations
        run_stages(_FALSE, job, plan, memory, gate_range, _FIRST_STAGE, slice_index)
    outcome_step = _FIRST_STAGE + plan.num_stages
    for lane in range(count if plan.num_outcomes and is_step_active(job, outcome_step) else 0):
        outputs = get_float_pointer(
            scratch, job.outputs_address, (output_row + lane) * job.output_width
        )
        outcomes = get_slice_range(plan.num_outcomes, job.slice_bits, slice_index)
        if backward:
            seed_adjoint(plan, state, adjoint, lane, outputs, outcomes)
        else:
            read_outcomes(plan, state, lane, outputs, outcomes)
    if backward:
        run_stages(
            _TRUE, job, plan, memory, (first, plan.num_operations), outcome_step + 1, slice_index
        )

    if _is_final_step(job, plan):
        if plan.start_column_mask & job.gradient_mask and not slice_index:
            backpropagate_initial_state(plan, scratch, adjoint, row)
        for index in range(first, plan.num_gates if backward else plan.num_operations):
            gate = get_gate(plan.gates_address, index)
            if _has_row_dependent_gradients(job, gate):
                backpropagate_table(plan, gate, scratch, row)


@inlined
def _has_row_dependent_gradients(job: Any, gate: Any) -> bool:
    return gate.column_mask & ROWS != 0 and (
        job.gradient_mask == 0 or gate.column_mask & job.gradient_mask != 0
    )


@inlined
def _load_row_block(
    job: Any, cone: Any, plan: Any, scratch: Any, group: int, start: int, count: int
) -> bool:
    """Load rows and output gradients, and evaluate the angles. Return False to skip the block."""
    backward = job.gradient_mask != 0
    width, columns = plan.num_row_columns, advance_pointer(scratch, plan.columns + 1)
    output_row = group * job.rows + start
    offset = (output_row if job.rows_differ_by_group else start) * job.row_width
    rows = get_float_pointer(scratch, job.rows_address, offset)
    read_rows(columns, width, rows, count, job.row_width, cone.row_columns_address)
    if backward:
        grad_output = get_float_pointer(scratch, job.outputs_address, output_row * job.output_width)
        output_gradients = advance_pointer(columns, width)
        read_rows(
            output_gradients,
            plan.num_outputs,
            grad_output,
            count,
            job.output_width,
            cone.outputs_address,
        )
        magnitude = splat(output_gradients, 0.0)
        for column in range(plan.num_outputs):
            gradient = load(output_gradients, column)
            store(output_gradients, column, 2.0 * gradient)
            magnitude += clamp_lanes(gradient, 0.0, 1.0) - clamp_lanes(gradient, -1.0, 0.0)
        # A loss, or a row of a Jacobian, may read only a few of many cones.
        if cone.outputs_address and sum_lanes(magnitude) == 0.0:
            return False
    else:
        check_finite(plan, scratch, columns, width)
    first = _get_first_differentiated_gate(job, plan) if backward and job.states_address else 0
    for index in range(first, plan.num_operations if backward else plan.num_gates):
        gate = get_gate(plan.gates_address, index)
        if gate.column_mask & ROWS:
            compute_angles(plan, gate, scratch, _TRUE, index >= plan.num_gates)
    return True


@inlined
def _store_row_block(
    job: Any, cone: Any, plan: Any, scratch: Any, output_row: int, count: int
) -> None:
    """Write the outputs or the row gradients from `output_row`, counted over bands and groups."""
    backward, needs_row_grad = job.gradient_mask != 0, job.gradient_mask & ROWS != 0
    for index in range(
        _get_first_differentiated_gate(job, plan),
        plan.num_gates if backward else plan.num_operations,
    ):
        gate = get_gate(plan.gates_address, index)
        if _has_row_dependent_gradients(job, gate):
            backpropagate_angles(plan, gate, scratch, needs_row_grad or not backward)
    width, gradients = plan.num_row_columns, advance_pointer(scratch, plan.column_gradients + 1)
    if not backward:
        outputs = get_float_pointer(scratch, job.outputs_address, output_row * job.output_width)
        values = advance_pointer(gradients, width)
        write_rows(values, plan.num_outputs, outputs, count, job.output_width, cone.outputs_address)
    elif needs_row_grad:
        rows = get_float_pointer(scratch, job.row_gradients_address, output_row * job.row_width)
        write_rows(gradients, width, rows, count, job.row_width, cone.row_columns_address)


@inlined
def _run_row_block(
    job: Any, cone: Any, plan: Any, scratch: Any, band: int, group: int, start: int, count: int
) -> None:
    if is_step_active(job, _LOAD_STEP) and not _load_row_block(
        job, cone, plan, scratch, group, start, count
    ):
        return
    lanes, slice_index = get_lane_count(scratch), band if job.slice_bits else 0
    output_row, block_count = group * job.rows + start, (job.rows + lanes - 1) // lanes
    cone_offset = job.groups * (
        block_count * cone.saved_size_per_block + job.rows * cone.saved_size_per_row
    )
    if plan.rows_in_lanes:
        state_index, first_row, end_row = group * block_count + start // lanes, -1, 0
    else:
        state_index, first_row, end_row = output_row, 0, count
    for row in range(first_row, end_row):
        offset = cone_offset + (state_index + max(row, 0)) * plan.state_size
        saved_state, rows = (
            get_float_pointer(scratch, job.states_address, offset * lanes),
            count if row < 0 else 1,
        )
        _run_state(
            job, plan, scratch, slice_index, row, saved_state, output_row + max(row, 0), rows
        )
    if _is_final_step(job, plan):
        _store_row_block(job, cone, plan, scratch, band * job.groups * job.rows + output_row, count)


@inlined
def _finish_work_item(job: Any, cone: Any, plan: Any, scratch: Any, work_item: int) -> None:
    """Write the item's partial sum of the shared gradients, which keeps results deterministic."""
    for index in range(_get_first_differentiated_gate(job, plan), plan.num_gates):
        gate = get_gate(plan.gates_address, index)
        if gate.column_mask and not gate.column_mask & ROWS:
            backpropagate_table(plan, gate, scratch, _ZERO - 1)
            backpropagate_angles(plan, gate, scratch, _FALSE)
    gradients = advance_pointer(
        scratch, plan.column_gradients + 1 + plan.num_row_columns + plan.num_outputs
    )
    sums = get_float_pointer(scratch, job.shared_gradients_address, work_item * job.shared_width)
    for column in range(plan.num_shared_columns):
        total = sum_lanes(load(gradients, column))
        if cone.shared_columns_address:
            sums[load_integer(cone.shared_columns_address, column)] += total
        else:
            sums[column] = total
    clear_vectors(gradients, plan.num_shared_columns)


@inlined
def _process_work_items(address: int, like: Any) -> None:
    job, lanes = get_job(address, 0), get_lane_count(like)
    worker_index = fetch_and_increment(address + _NEXT_WORKER)
    units = (job.rows + job.rows_per_unit - 1) // job.rows_per_unit
    prepared_index = -1
    work_item = fetch_and_increment(address + _NEXT_WORK_ITEM)
    while work_item < job.end_work_item:
        group, chunk = divmod(work_item // job.bands, job.chunks)
        band = work_item % job.bands
        scratch_index = band if job.slice_bits else worker_index
        scratch = get_float_pointer(
            like, job.scratch_address, scratch_index * job.scratch_size * lanes
        )
        first = chunk * units // job.chunks * job.rows_per_unit
        end = min((chunk + 1) * units // job.chunks * job.rows_per_unit, job.rows)
        for index in range(0 if job.slice_bits else band, job.num_cones, job.bands):
            cone = get_cone(job.cones_address, index)
            plan = get_plan(cone.plan_address, 0)
            if is_step_active(job, _LOAD_STEP) and (
                job.slice_bits or prepared_index != group * job.num_cones + index
            ):
                _prepare_group(job, cone, plan, scratch, group)
                prepared_index = group * job.num_cones + index
            for start in range(first, end, lanes):
                _run_row_block(
                    job, cone, plan, scratch, band, group, start, min(lanes, end - start)
                )
            if sum_lanes(load(scratch, plan.excess)) != 0.0:
                job.saw_bad_angle = 1
            if job.shared_gradients_address and _is_final_step(job, plan):
                _finish_work_item(job, cone, plan, scratch, work_item)
        work_item = fetch_and_increment(address + _NEXT_WORK_ITEM)


@cache
def compile_worker(dtype: np.dtype) -> Any:
    """Compile a C function that processes all work items of the `JobRecord` at an address."""
    version, zero = compute_source_version(), dtype.type(0)

    def worker(address: int) -> int:
        _process_work_items(address, make_null_pointer(zero))
        return version

    return compile_for_threads(worker)
