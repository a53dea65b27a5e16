"""The inner loops: one fused gate on one block of the state, forward or backward.

`memory` is the worker's scratch, the block of the state and the block of the adjoint; `stages`
documents their layout. A gate's `table` has one entry for each sign pattern that its Z masks can
give an amplitude; `records` lists the contents of an entry. The outer loop visits the entries, and
the inner loop all amplitude pairs of one entry, so that coefficients and sums stay in registers.

The gradient of a rotation exp(-i phi P) is Im <adjoint| P |state> just after it, where the adjoint
starts as twice the weighted observables applied to the final state.
"""

from typing import Any

from qhybrid.engine.cpu.memory import (
    advance_pointer,
    compute_bit_parity,
    count_trailing_zeros,
    get_integer_address,
    inlined,
    kernel,
    load_integer,
)
from qhybrid.engine.cpu.records import (
    ACROSS_VECTORS,
    ACROSS_VECTORS_AND_LANES,
    ENTRY_GRADIENT,
    ENTRY_SHIFT,
    ENTRY_SIZE,
    GRADIENT_X,
    GRADIENT_Y,
    GRADIENT_Z,
    IN_LANES,
    INTO_ZEROS,
    UNITARY,
    UNITARY_ENTRY_SIZE,
    X,
    Y,
    Z,
)
from qhybrid.engine.cpu.simd import (
    load,
    load_complex,
    multiply_by_i,
    splat,
    split_complex,
    store,
    swap_lanes,
)


@inlined
def _get_table_entry(position: int) -> int:
    return position >> ENTRY_SHIFT


@inlined
def _get_vector_index(position: int) -> int:
    return position & ((1 << ENTRY_SHIFT) - 1)


@inlined
def _add_dot(total: Any, a: Any, b: Any) -> Any:
    """Return total + Re(conj(a) b)."""
    (a_real, a_imaginary), (b_real, b_imaginary) = split_complex(a), split_complex(b)
    return total + a_real * b_real + a_imaginary * b_imaginary


@inlined
def add_to_vector(pointer: Any, index: int, value: Any) -> None:
    """Add `value` to the real vector at `index`."""
    store(pointer, index, load(pointer, index) + value)


@inlined
def _rotate_pair(axes: int, w: Any, x: Any, y: Any, z: Any, amplitude: Any, other: Any) -> Any:
    """Apply the first row of w - i (x X + y Y + z Z) to a pair of amplitudes."""
    result = w * amplitude
    if axes & X:
        result -= x * multiply_by_i(other)
    if axes & Y:
        result -= y * other
    if axes & Z:
        result -= z * multiply_by_i(amplitude)
    return result


@inlined
def _load_pair(axes: int, pairing: int, state: Any, i: int, j: int, lane_swap: int) -> Any:
    amplitude = load_complex(state, i)
    other = amplitude if pairing == IN_LANES else load_complex(state, j)
    if pairing != ACROSS_VECTORS and axes != Z:
        other = swap_lanes(other, lane_swap)
    return amplitude, other


@inlined
def _store_partner(pairing: int, state: Any, j: int, lane_swap: int, value: Any) -> None:
    if pairing == ACROSS_VECTORS:
        store(state, j, value)
    elif pairing == ACROSS_VECTORS_AND_LANES:
        store(state, j, swap_lanes(value, lane_swap))


@inlined
def _get_first_position(plan: Any, gate: Any, block: int) -> int:
    """Return the position of vector 0, with the table entry that the bits of `block` select."""
    entry = 0
    if block:
        masks = gate.steps + gate.inner_bits + gate.outer_bits
        for bit in range(gate.table_bits):
            entry |= (
                compute_bit_parity(block & load_integer(plan.integers_address, masks + bit)) << bit
            )
    return entry << ENTRY_SHIFT


@inlined
def _apply_gate(
    backward: bool, axes: int, pairing: int, plan: Any, gate: Any, memory: Any, block: int
) -> None:
    """Apply `gate`; if `backward`, accumulate its gradients and invert it on state and adjoint."""
    scratch, state, adjoint = memory
    table = advance_pointer(scratch, gate.table)
    steps, inner_bits = get_integer_address(plan.integers_address, gate.steps), gate.inner_bits
    partner, swap = gate.partner, gate.lane_swap
    position = _get_first_position(plan, gate, block)
    inner_count, outer_count = 1 << inner_bits, 1 << gate.outer_bits
    for outer in range(outer_count):
        entry = advance_pointer(
            table,
            _get_table_entry(position) * (UNITARY_ENTRY_SIZE if axes == UNITARY else ENTRY_SIZE),
        )
        w = load(entry, 0)
        x = y = z = load(entry, 1)
        if axes == UNITARY:
            y, z = load(entry, 2), load(entry, 3)
        if backward:
            x, y, z = x * -1.0, y * -1.0, z * -1.0
        gradient_x = gradient_y = gradient_z = other_x = other_y = other_z = splat(table, 0.0)
        i = _get_vector_index(position)
        for inner in range(1, inner_count + 1):
            j = i ^ partner
            a, b = _load_pair(axes, pairing, state, i, j, swap)
            store(state, i, _rotate_pair(axes, w, x, y, z, a, b))
            _store_partner(
                pairing, state, j, swap, _rotate_pair(axes, w, x, y * -1.0, z * -1.0, b, a)
            )
            if backward:
                p, q = _load_pair(axes, pairing, adjoint, i, j, swap)
                store(adjoint, i, _rotate_pair(axes, w, x, y, z, p, q))
                partner_adjoint = _rotate_pair(axes, w, x, y * -1.0, z * -1.0, q, p)
                _store_partner(pairing, adjoint, j, swap, partner_adjoint)
                gradient_x = _add_dot(gradient_x, multiply_by_i(p), b)
                gradient_y = _add_dot(gradient_y, p * -1.0, b)
                gradient_z = _add_dot(gradient_z, multiply_by_i(p), a)
                if pairing != IN_LANES:
                    other_x = _add_dot(other_x, multiply_by_i(q), a)
                    other_y = _add_dot(other_y, q, a)
                    other_z = _add_dot(other_z, q, multiply_by_i(b))
            # The step after the last pair is read but never used.
            i ^= load_integer(steps, count_trailing_zeros(inner))
        if backward:
            gradient_x, gradient_y, gradient_z = (
                gradient_x + other_x,
                gradient_y + other_y,
                gradient_z + other_z,
            )
            if axes == UNITARY:
                add_to_vector(entry, GRADIENT_X, gradient_x)
                add_to_vector(entry, GRADIENT_Y, gradient_y)
                add_to_vector(entry, GRADIENT_Z, gradient_z)
            else:
                gradient = gradient_x if axes == X else gradient_y if axes == Y else gradient_z
                add_to_vector(entry, ENTRY_GRADIENT, gradient)
        position ^= load_integer(steps, inner_bits + count_trailing_zeros(outer + 1))


@inlined
def _apply_expanding_unitary(backward: bool, plan: Any, gate: Any, memory: Any, block: int) -> None:
    """Apply a unitary whose partner amplitudes are still zero, with half the arithmetic."""
    scratch, state, adjoint = memory
    table = advance_pointer(scratch, gate.table)
    steps, inner_bits = get_integer_address(plan.integers_address, gate.steps), gate.inner_bits
    position, partner = _get_first_position(plan, gate, block), gate.partner
    for outer in range(1 << gate.outer_bits):
        entry = advance_pointer(table, _get_table_entry(position) * UNITARY_ENTRY_SIZE)
        w, x, y, z = load(entry, 0), load(entry, 1), load(entry, 2), load(entry, 3)
        # The real and imaginary parts of both adjoints' products with the input amplitude.
        overlap = overlap_i = other = other_i = splat(table, 0.0)
        i = _get_vector_index(position)
        for inner in range(1, (1 << inner_bits) + 1):
            j, a = i ^ partner, load_complex(state, i)
            if backward:
                a = _rotate_pair(
                    UNITARY, w, x * -1.0, y * -1.0, z * -1.0, a, load_complex(state, j)
                )
                p, q = load_complex(adjoint, i), load_complex(adjoint, j)
                store(state, i, a)
                store(adjoint, i, _rotate_pair(UNITARY, w, x * -1.0, y * -1.0, z * -1.0, p, q))
                overlap, overlap_i = (
                    _add_dot(overlap, p, a),
                    _add_dot(overlap_i, multiply_by_i(p), a),
                )
                other, other_i = _add_dot(other, q, a), _add_dot(other_i, multiply_by_i(q), a)
            else:
                store(state, i, w * a - z * multiply_by_i(a))
                store(state, j, y * a - x * multiply_by_i(a))
            i ^= load_integer(steps, count_trailing_zeros(inner))
        if backward:
            add_to_vector(entry, GRADIENT_X, y * overlap_i - x * overlap + w * other_i - z * other)
            add_to_vector(entry, GRADIENT_Y, w * other + z * other_i - y * overlap - x * overlap_i)
            add_to_vector(entry, GRADIENT_Z, w * overlap_i - z * overlap - y * other_i + x * other)
        position ^= load_integer(steps, inner_bits + count_trailing_zeros(outer + 1))


@inlined
def _dispatch_pairing(
    backward: bool, axes: int, plan: Any, gate: Any, memory: Any, block: int
) -> None:
    if gate.pairing == ACROSS_VECTORS:
        _apply_gate(backward, axes, ACROSS_VECTORS, plan, gate, memory, block)
    elif gate.pairing == IN_LANES:
        _apply_gate(backward, axes, IN_LANES, plan, gate, memory, block)
    else:
        _apply_gate(backward, axes, ACROSS_VECTORS_AND_LANES, plan, gate, memory, block)


@inlined
def run_gate(backward: bool, plan: Any, gate: Any, memory: Any, block: int) -> None:
    """Dispatch `gate` with constant arguments, so that LLVM emits a specialized loop for each."""
    if gate.pairing == INTO_ZEROS:
        _apply_expanding_unitary(backward, plan, gate, memory, block)
    elif gate.axes == UNITARY:
        _dispatch_pairing(backward, UNITARY, plan, gate, memory, block)
    elif gate.axes == Y:
        _dispatch_pairing(backward, Y, plan, gate, memory, block)
    elif gate.axes == X:
        _dispatch_pairing(backward, X, plan, gate, memory, block)
    else:
        _apply_gate(backward, Z, IN_LANES, plan, gate, memory, block)


@inlined
def _apply_readout(
    backward: bool, axes: int, pairing: int, plan: Any, gate: Any, memory: Any, block: int
) -> None:
    """Sum conj(state) P state into the table; if `backward`, add table * P state to the adjoint."""
    scratch, state, adjoint = memory
    table = advance_pointer(scratch, gate.table)
    steps, inner_bits = get_integer_address(plan.integers_address, gate.steps), gate.inner_bits
    partner, swap = gate.partner, gate.lane_swap
    position = _get_first_position(plan, gate, block)
    for outer in range(1 << gate.outer_bits):
        entry = advance_pointer(table, _get_table_entry(position) * ENTRY_SIZE)
        weight, total = load(entry, 0), splat(table, 0.0)
        i = _get_vector_index(position)
        for inner in range(1, (1 << inner_bits) + 1):
            j = i ^ partner
            a, b = _load_pair(axes, pairing, state, i, j, swap)
            to_a, to_b = (multiply_by_i(b) * -1.0, multiply_by_i(a)) if axes == Y else (b, a)
            if backward:
                p, q = _load_pair(axes, pairing, adjoint, i, j, swap)
                store(adjoint, i, p + weight * to_a)
                _store_partner(pairing, adjoint, j, swap, q + weight * to_b)
            else:
                total += _add_dot(splat(table, 0.0), a, to_a)
            i ^= load_integer(steps, count_trailing_zeros(inner))
        if not backward:
            add_to_vector(entry, ENTRY_GRADIENT, total if pairing == IN_LANES else total + total)
        position ^= load_integer(steps, inner_bits + count_trailing_zeros(outer + 1))


@kernel
def run_readout(backward: bool, plan: Any, gate: Any, memory: Any, block: int) -> None:
    """Measure the Paulis of `gate`; if `backward`, initialize the adjoint from them."""
    if gate.axes == Z:
        _apply_readout(backward, Z, IN_LANES, plan, gate, memory, block)
    else:
        _apply_readout(backward, gate.axes, gate.pairing, plan, gate, memory, block)
