"""State initialization from columns, and readout of probabilities or amplitudes.

`state` and `adjoint` have the layout documented in `stages`. An `offset` locates an amplitude's
real part, in floats, for the row in lane 0; its imaginary part is one vector further. `row` is as
in `coefficients`, and `outcomes` are the start and the end of a range.
"""

from typing import Any

from qhybrid.engine.cpu.gate_kernels import add_to_vector
from qhybrid.engine.cpu.memory import (
    advance_pointer,
    count_trailing_zeros,
    inlined,
    kernel,
    load_integer,
)
from qhybrid.engine.cpu.simd import get_lane_count, load, splat, store


@kernel
def read_outcomes(plan: Any, state: Any, lane: int, outputs: Any, outcomes: Any) -> None:
    """Write one row's probabilities, or its amplitudes as pairs of floats."""
    lanes, steps_address = get_lane_count(state), plan.unmeasured_steps_address
    for outcome in range(outcomes[0], outcomes[1]):
        offset = load_integer(plan.offsets_address, outcome)
        if plan.reads_state:
            outputs[2 * outcome] = 0.0 if offset < 0 else state[offset + lane]
            outputs[2 * outcome + 1] = 0.0 if offset < 0 else state[offset + lane + lanes]
            continue
        total = 0.0
        if offset >= 0:
            for count in range(1, (1 << plan.unmeasured_bits) + 1):
                real, imaginary = state[offset + lane], state[offset + lane + lanes]
                total += real * real + imaginary * imaginary
                offset ^= load_integer(steps_address, count_trailing_zeros(count))
        outputs[outcome] = total


@kernel
def seed_adjoint(
    plan: Any, state: Any, adjoint: Any, lane: int, grad_output: Any, outcomes: Any
) -> None:
    """Initialize one row's adjoint from the gradients of the results of `read_outcomes`."""
    lanes, steps_address = get_lane_count(state), plan.unmeasured_steps_address
    for outcome in range(outcomes[0], outcomes[1]):
        offset = load_integer(plan.offsets_address, outcome)
        if offset < 0:
            continue
        if plan.reads_state:
            adjoint[offset + lane] = grad_output[2 * outcome]
            adjoint[offset + lane + lanes] = grad_output[2 * outcome + 1]
            continue
        weight = grad_output[outcome] + grad_output[outcome]
        for count in range(1, (1 << plan.unmeasured_bits) + 1):
            adjoint[offset + lane] = weight * state[offset + lane]
            adjoint[offset + lane + lanes] = weight * state[offset + lane + lanes]
            offset ^= load_integer(steps_address, count_trailing_zeros(count))


@inlined
def _get_amplitude_offset(index: int, lanes: int) -> int:
    """Return the offset in a wide state, where real and imaginary vectors are interleaved."""
    return index + (index & -lanes)


@inlined
def _get_factor_column(plan: Any, factor: int, index: int) -> int:
    """Return the column that holds one `factor` of the initial amplitude `index`."""
    first = load_integer(plan.factors_address, 3 * factor)
    shift = load_integer(plan.factors_address, 3 * factor + 1)
    return first + (index >> shift & load_integer(plan.factors_address, 3 * factor + 2))


@inlined
def _multiply_vector_factors(
    plan: Any, columns: Any, index: int, excluded_factor: int, value: Any
) -> Any:
    for factor in range(plan.num_factors):
        if factor != excluded_factor:
            value *= load(columns, _get_factor_column(plan, factor, index))
    return value


@inlined
def _multiply_row_factors(
    plan: Any, columns: Any, index: int, excluded_factor: int, row: int, value: Any
) -> Any:
    for factor in range(plan.num_factors):
        if factor != excluded_factor:
            value *= advance_pointer(columns, _get_factor_column(plan, factor, index))[row]
    return value


@kernel
def load_initial_state(plan: Any, scratch: Any, state: Any, row: int) -> None:
    """Write the initial amplitudes, which are real, into a zeroed state."""
    columns, lanes = advance_pointer(scratch, plan.columns), get_lane_count(scratch)
    for index in range(1 << plan.start_bits):
        if row < 0:
            store(
                state,
                2 * index,
                _multiply_vector_factors(plan, columns, index, -1, splat(state, 1.0)),
            )
        else:
            state[_get_amplitude_offset(index, lanes)] = _multiply_row_factors(
                plan, columns, index, -1, row, 1.0
            )


@kernel
def backpropagate_initial_state(plan: Any, scratch: Any, adjoint: Any, row: int) -> None:
    """Add the adjoint of the initial state to the gradients of its amplitude columns."""
    columns = advance_pointer(scratch, plan.columns)
    gradients, lanes = advance_pointer(scratch, plan.column_gradients), get_lane_count(scratch)
    for factor in range(plan.num_factors):
        for index in range(1 << plan.start_bits):
            column = _get_factor_column(plan, factor, index)
            if row < 0:
                amplitude_gradients = load(adjoint, 2 * index)
                add_to_vector(
                    gradients,
                    column,
                    _multiply_vector_factors(plan, columns, index, factor, amplitude_gradients),
                )
            else:
                amplitude_gradient = adjoint[_get_amplitude_offset(index, lanes)]
                column_gradient = advance_pointer(gradients, column)
                column_gradient[row] += _multiply_row_factors(
                    plan, columns, index, factor, row, amplitude_gradient
                )
