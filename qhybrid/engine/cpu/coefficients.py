"""Evaluation of the gates' coefficient tables from the columns, and its backward pass.

All data lies in a worker's `scratch`, as real vectors. Forward, `compute_angles` maps the columns
to each rotation's angle, and `fill_table` maps the angles to the gate's table. Backward,
`backpropagate_table` and `backpropagate_angles` reverse these steps into `column_gradients`. An
entry of a fused unitary is the product of its signed rotations, as a quaternion (w, x, y, z).

Angles are computed with one row per lane. Tables have the layout of the state: `row` is the lane
that a wide state belongs to, and is negative if the state also has one row per lane.

A readout uses the same two steps in the opposite passes: its "angles" are the gradients of the
outputs, and its "gradients" are the expectation values.
"""

import math
from typing import Any

import numpy as np

from qhybrid.engine.cpu.gate_kernels import add_to_vector
from qhybrid.engine.cpu.memory import (
    advance_pointer,
    compute_bit_parity,
    get_float_pointer,
    inlined,
    kernel,
)
from qhybrid.engine.cpu.records import (
    ANGLE,
    ENTRY_GRADIENT,
    ENTRY_SIZE,
    GRADIENT,
    GRADIENT_X,
    GRADIENT_Y,
    GRADIENT_Z,
    SINE,
    UNITARY,
    UNITARY_ENTRY_SIZE,
    X,
    Y,
    get_rotation,
    get_term,
)
from qhybrid.engine.cpu.simd import (
    VECTOR_BYTES,
    clamp_lanes,
    get_lane_count,
    load,
    round_lanes,
    splat,
    store,
    sum_lanes,
)

# Cody-Waite reduction: pi in three parts, of which the first two have exact multiples.
_PI_HIGH = 3.140625
_PI_MIDDLE = float(np.float32(math.pi - _PI_HIGH))
_PI_LOW = math.pi - _PI_HIGH - _PI_MIDDLE + math.sin(math.pi)
_FIRST_ENTRY = np.int64(0)
_TAYLOR_COEFFICIENTS = np.array(
    [(-1) ** (power // 2) / math.factorial(power) for power in range(22)]
)


@inlined
def _is_float32(like: Any) -> bool:
    return get_lane_count(like) * 4 == VECTOR_BYTES


@inlined
def compute_cos_sin(angle: Any) -> Any:
    """Evaluate the Taylor series of cosine and sine around the nearest multiple of pi."""
    pi_multiples = round_lanes(angle * (1 / math.pi))
    remainder = angle - pi_multiples * _PI_HIGH - pi_multiples * _PI_MIDDLE - pi_multiples * _PI_LOW
    odd = pi_multiples - 2.0 * round_lanes(pi_multiples * 0.5)
    sign = 1.0 - 2.0 * odd * odd
    last = 6 if _is_float32(angle) else 10
    square = remainder * remainder
    cos, sin = (
        splat(angle, _TAYLOR_COEFFICIENTS[2 * last]),
        splat(angle, _TAYLOR_COEFFICIENTS[2 * last + 1]),
    )
    for k in range(last - 1, -1, -1):
        cos = cos * square + _TAYLOR_COEFFICIENTS[2 * k]
        sin = sin * square + _TAYLOR_COEFFICIENTS[2 * k + 1]
    return cos * sign, sin * (remainder * sign)


@inlined
def compute_angle_excess(half_angle: Any) -> Any:
    """Return nonzero if the angle is NaN, or so large that floats are 1/8 radian or more apart."""
    limit = 2.0**19 if _is_float32(half_angle) else 2.0**48
    excess = half_angle - clamp_lanes(half_angle, -limit, limit)
    return excess * excess


@inlined
def sum_terms(plan: Any, record: Any, scratch: Any) -> Any:
    """Evaluate the angle of a `record` that has a `first_term` and an `end_term`."""
    columns, angle = advance_pointer(scratch, plan.columns), splat(scratch, 0.0)
    for k in range(record.first_term, record.end_term):
        term = get_term(plan.terms_address, k)
        scale = load(columns, term.shared_column) * term.factor
        angle += scale * load(columns, term.row_column)
    return angle


@inlined
def backpropagate_terms(
    plan: Any, record: Any, scratch: Any, gradient: Any, needs_row_grad: bool
) -> None:
    """Add the `gradient` of the angle of `record` to the gradients of its columns."""
    columns, gradients = (
        advance_pointer(scratch, plan.columns),
        advance_pointer(scratch, plan.column_gradients),
    )
    for k in range(record.first_term, record.end_term):
        term = get_term(plan.terms_address, k)
        scaled = gradient * term.factor
        if term.shared_column:
            add_to_vector(gradients, term.shared_column, scaled * load(columns, term.row_column))
        if term.row_column and needs_row_grad:
            add_to_vector(gradients, term.row_column, scaled * load(columns, term.shared_column))


@inlined
def _load_for_row(pointer: Any, index: int, row: int) -> Any:
    if row < 0:
        return load(pointer, index)
    return splat(pointer, advance_pointer(pointer, index)[row])


@inlined
def _add_for_row(pointer: Any, index: int, row: int, value: Any) -> None:
    if row < 0:
        add_to_vector(pointer, index, value)
    else:
        advance_pointer(pointer, index)[row] += sum_lanes(value)


@inlined
def _insert_zero_bit(value: int, bit_mask: int) -> int:
    """Shift the bits from `bit_mask` upward left by one position."""
    return value + (value & -bit_mask)


@inlined
def _apply_walsh_transform(table: Any, bits: int) -> None:
    """Apply the unnormalized fast Walsh-Hadamard transform to `2**bits` entries, in place."""
    for bit in range(bits):
        distance = 1 << bit
        for pair in range(1 << (bits - 1)):
            low = _insert_zero_bit(pair, distance) * ENTRY_SIZE
            high = low + distance * ENTRY_SIZE
            a, b = load(table, low), load(table, high)
            store(table, low, a + b)
            store(table, high, a - b)


@kernel
def compute_angles(plan: Any, gate: Any, scratch: Any, varying: bool, readout: bool) -> None:
    """Evaluate the row-dependent angles of `gate` if `varying`, and otherwise the shared ones."""
    excess = splat(scratch, 0.0)
    for index in range(gate.first_rotation, gate.end_rotation):
        rotation = get_rotation(plan.rotations_address, index)
        rotation_scratch = advance_pointer(scratch, rotation.scratch)
        if rotation.varies == varying:
            angle = sum_terms(plan, rotation, scratch)
            excess += compute_angle_excess(angle)
            if gate.axes >= UNITARY and not readout:
                angle, sine = compute_cos_sin(angle)
                store(rotation_scratch, SINE, sine)
            store(rotation_scratch, ANGLE, angle)
    add_to_vector(scratch, plan.excess, excess)


@inlined
def _load_signs(plan: Any, scratch: Any, rotation: Any, entry: int) -> Any:
    """Return the sign of `rotation` in each lane of a table entry. Negated rows come second."""
    negated = compute_bit_parity(entry & rotation.entry) * get_lane_count(scratch)
    return load(get_float_pointer(scratch, plan.signs_address, 0), rotation.lane_signs + negated)


@inlined
def _fill_unitary_entry(plan: Any, gate: Any, scratch: Any, row: int, entry: int) -> None:
    w, x = splat(scratch, 1.0), splat(scratch, 0.0)
    y = z = x
    for index in range(gate.first_rotation, gate.end_rotation):
        rotation = get_rotation(plan.rotations_address, index)
        c = _load_for_row(scratch, rotation.scratch + ANGLE, row)
        s = _load_for_row(scratch, rotation.scratch + SINE, row) * _load_signs(
            plan, scratch, rotation, entry
        )
        if rotation.axis == X:
            w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
        elif rotation.axis == Y:
            w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
        else:
            w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
    quaternion = advance_pointer(scratch, gate.table + entry * UNITARY_ENTRY_SIZE)
    store(quaternion, 0, w)
    store(quaternion, 1, x)
    store(quaternion, 2, y)
    store(quaternion, 3, z)


@inlined
def _backpropagate_unitary_entry(plan: Any, gate: Any, scratch: Any, row: int, entry: int) -> None:
    """Rotate the entry's three gradients, a Bloch vector, backward through each rotation."""
    sums = advance_pointer(scratch, gate.table + entry * UNITARY_ENTRY_SIZE)
    x, y, z = load(sums, GRADIENT_X), load(sums, GRADIENT_Y), load(sums, GRADIENT_Z)
    for offset in range(GRADIENT_X, UNITARY_ENTRY_SIZE):
        store(sums, offset, splat(scratch, 0.0))
    for index in range(gate.end_rotation - 1, gate.first_rotation - 1, -1):
        rotation = get_rotation(plan.rotations_address, index)
        signs = _load_signs(plan, scratch, rotation, entry)
        c = _load_for_row(scratch, rotation.scratch + ANGLE, row)
        s = _load_for_row(scratch, rotation.scratch + SINE, row)
        c, s = c * c - s * s, 2.0 * c * s * signs
        if rotation.axis == X:
            gradient, y, z = x, c * y + s * z, c * z - s * y
        elif rotation.axis == Y:
            gradient, z, x = y, c * z + s * x, c * x - s * z
        else:
            gradient, x, y = z, c * x + s * y, c * y - s * x
        _add_for_row(scratch, rotation.scratch + GRADIENT, row, gradient * signs)


@kernel
def fill_table(plan: Any, gate: Any, scratch: Any, row: int, readout: bool) -> None:
    """Compute the coefficients of each table entry from the signed sum of the gate's angles."""
    table = advance_pointer(scratch, gate.table)
    entries = 1 << gate.table_bits
    if gate.axes >= UNITARY:
        for entry in range(entries if gate.axes == UNITARY else 0):
            _fill_unitary_entry(plan, gate, scratch, row, entry)
        return
    for index in range(entries):
        store(table, index * ENTRY_SIZE, splat(table, 0.0))
    for index in range(gate.first_rotation, gate.end_rotation):
        rotation = get_rotation(plan.rotations_address, index)
        angle = _load_for_row(scratch, rotation.scratch + ANGLE, row)
        add_to_vector(
            table,
            rotation.entry * ENTRY_SIZE,
            angle * _load_signs(plan, scratch, rotation, _FIRST_ENTRY),
        )
    _apply_walsh_transform(table, gate.table_bits)
    if not readout:
        for index in range(entries):
            cos, sin = compute_cos_sin(load(table, index * ENTRY_SIZE))
            store(table, index * ENTRY_SIZE, cos)
            store(table, index * ENTRY_SIZE + 1, sin)


@kernel
def backpropagate_table(plan: Any, gate: Any, scratch: Any, row: int) -> None:
    """Move the gradients accumulated in the table to the gate's angles, in the lane of `row`."""
    table = advance_pointer(scratch, gate.table)
    entries = 1 << gate.table_bits
    zero = splat(scratch, 0.0)
    if gate.axes >= UNITARY:
        for entry in range(entries if gate.axes == UNITARY else 0):
            _backpropagate_unitary_entry(plan, gate, scratch, row, entry)
        return
    gradients = advance_pointer(table, ENTRY_GRADIENT)
    _apply_walsh_transform(gradients, gate.table_bits)
    for index in range(gate.first_rotation, gate.end_rotation):
        rotation = get_rotation(plan.rotations_address, index)
        total = load(gradients, rotation.entry * ENTRY_SIZE) * _load_signs(
            plan, scratch, rotation, _FIRST_ENTRY
        )
        _add_for_row(scratch, rotation.scratch + GRADIENT, row, total)
    for index in range(entries):
        store(gradients, index * ENTRY_SIZE, zero)


@kernel
def backpropagate_angles(plan: Any, gate: Any, scratch: Any, needs_row_grad: bool) -> None:
    """Add the gradients of the gate's angles to those of the columns, and clear them."""
    for index in range(gate.first_rotation, gate.end_rotation):
        rotation = get_rotation(plan.rotations_address, index)
        rotation_scratch = advance_pointer(scratch, rotation.scratch)
        backpropagate_terms(
            plan, rotation, scratch, load(rotation_scratch, GRADIENT), needs_row_grad
        )
        store(rotation_scratch, GRADIENT, splat(scratch, 0.0))
