"""One fused gate on a tile `(rows, amplitudes of a block)`, forward or backward, in Triton.

A complex tile is a pair of real ones, `re` and `im`. `gate` and `rotation` point to rows of the
tables of `CudaPlan`. The formulas are those of the CPU kernels, but each amplitude computes its
coefficients instead of loading them from a table. Loops are `while` loops because Triton's
interpreter does not accept a loaded value as a range.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qhybrid.engine.compiler import fusion
from qhybrid.engine.cuda import plan
from qhybrid.program.pauli import MASK_X, MASK_Y, MASK_Z

X = tl.constexpr(MASK_X)
Y = tl.constexpr(MASK_Y)
Z = tl.constexpr(MASK_Z)
UNITARY = tl.constexpr(fusion.UNITARY)
GATE_SIZE = tl.constexpr(plan.GATE_SIZE)
_ROTATION_SIZE = tl.constexpr(plan.ROTATION_SIZE)
_TERM_SIZE = tl.constexpr(plan.TERM_SIZE)
_GATE_AXES = tl.constexpr(plan.GATE_AXES)
_GATE_X = tl.constexpr(plan.GATE_X)
_GATE_Z = tl.constexpr(plan.GATE_Z)
_FIRST_ROTATION = tl.constexpr(plan.FIRST_ROTATION)
_END_ROTATION = tl.constexpr(plan.END_ROTATION)
_ROTATION_AXIS = tl.constexpr(plan.ROTATION_AXIS)
_ROTATION_Z = tl.constexpr(plan.ROTATION_Z)
_FIRST_TERM = tl.constexpr(plan.FIRST_TERM)
_END_TERM = tl.constexpr(plan.END_TERM)
_ROW_COLUMN = tl.constexpr(plan.ROW_COLUMN)
_SHARED_COLUMN = tl.constexpr(plan.SHARED_COLUMN)
# Bit k is the parity of k, for the numbers of four bits.
_PARITIES = tl.constexpr(0x6996)


class TileContext(NamedTuple):
    """The tables and addresses of one tile. The per-row members have the shape `(rows, 1)`."""

    integers: tensor
    factors: tensor
    valid: tensor
    """For each row: false if it is padding."""
    block: tensor
    amplitudes: tensor
    """Their indices within the block, `(1, amplitudes)`."""
    rows: tensor
    """For each row, the address of its row columns."""
    shared: tensor
    row_sums: tensor
    """For each row, the address of its outputs, or of the gradients of its row columns."""
    shared_sums: tensor


@triton.jit
def _load_rotation_range(gate: tensor) -> tuple:
    return tl.load(gate + _FIRST_ROTATION), tl.load(gate + _END_ROTATION)


@triton.jit
def _load_term_range(rotation: tensor) -> tuple:
    return tl.load(rotation + _FIRST_TERM), tl.load(rotation + _END_TERM)


@triton.jit
def _compute_parity(bits: tensor) -> tensor:
    """Return the parity of the lowest 16 bits, by folding them onto four."""
    bits ^= bits >> 8
    bits ^= bits >> 4
    return (_PARITIES >> (bits & 15)) & 1


@triton.jit
def _apply_signs(values: tensor, job: TileContext, masks: tensor) -> tensor:
    """Negate the values where the Z mask at `masks` has odd parity."""
    outer = job.block & tl.load(masks + 1)
    odd = _compute_parity((job.amplitudes & tl.load(masks)) ^ outer ^ (outer >> 16))
    return tl.where(odd == 1, -values, values)


@triton.jit
def _gather_partners(tile: tensor, x: tensor) -> tensor:
    """Gather each amplitude's partner. A flat gather uses shared memory, at a fixed cost."""
    flat = tl.reshape(tile, (tile.numel,))
    return tl.reshape(tl.gather(flat, tl.arange(0, tile.numel) ^ x, 0), tile.shape)


@triton.jit
def _apply_pauli(real: tensor, imaginary: tensor, axes: tensor, x: tensor) -> tuple:
    """Apply the gate's Pauli to a tile, without the signs of its Z masks."""
    if axes != Z:
        real, imaginary = _gather_partners(real, x), _gather_partners(imaginary, x)
        if axes == Y:
            real, imaginary = imaginary, -real
    return real, imaginary


@triton.jit
def _load_column(pointers: tensor, index: tensor) -> tensor:
    return tl.load(pointers + index, mask=tl.broadcast_to(index, pointers.shape) >= 0, other=1.0)


@triton.jit
def _compute_angle(job: TileContext, rotation: tensor, row_columns: tensor) -> tensor:
    term, end = _load_term_range(rotation)
    angle = tl.zeros(job.valid.shape, job.factors.dtype.element_ty)
    while term < end:
        row = _load_column(row_columns, tl.load(job.integers + term + _ROW_COLUMN))
        shared = _load_column(job.shared, tl.load(job.integers + term + _SHARED_COLUMN))
        angle += tl.load(job.factors + term // _TERM_SIZE) * row * shared
        term += _TERM_SIZE
    return angle


@triton.jit
def _is_invalid(angle: tensor) -> tensor:
    """Return 1 for each row whose angle is NaN or exceeds the limit of the CPU kernels."""
    limit: tl.constexpr = 2.0**19 if angle.dtype == tl.float32 else 2.0**48
    return tl.where(tl.abs(angle) <= limit, 0, 1)


@triton.jit
def _backpropagate_angle(
    job: TileContext,
    rotation: tensor,
    gradient: tensor,
    needs_row_grad: tensor,
    needs_shared_grad: tensor,
) -> None:
    """Add a rotation's gradient to its columns. No other row or block writes to these sums."""
    term, end = _load_term_range(rotation)
    while term < end:
        row = tl.load(job.integers + term + _ROW_COLUMN)
        shared = tl.load(job.integers + term + _SHARED_COLUMN)
        scaled = gradient * tl.load(job.factors + term // _TERM_SIZE)
        if needs_row_grad & (row >= 0):
            part = scaled * _load_column(job.shared, shared)
            tl.atomic_add(job.row_sums + row, part, mask=job.valid, sem="relaxed")
        if needs_shared_grad & (shared >= 0):
            part = scaled * _load_column(job.rows, row)
            tl.atomic_add(job.shared_sums + shared, part, mask=job.valid, sem="relaxed")
        term += _TERM_SIZE


@triton.jit
def _compute_phases(job: TileContext, gate: tensor, like: tensor, row_columns: tensor) -> tuple:
    """Return each amplitude's signed sum of a multiplexed gate's angles, and the invalid rows."""
    offset, end = _load_rotation_range(gate)
    phases, invalid = tl.zeros_like(like), tl.zeros(job.valid.shape, tl.int32)
    while offset < end:
        rotation = job.integers + offset
        angle = _compute_angle(job, rotation, row_columns)
        phases += _apply_signs(angle, job, rotation + _ROTATION_Z)
        invalid |= _is_invalid(angle)
        offset += _ROTATION_SIZE
    return phases, invalid


@triton.jit
def _accumulate_signed_sums(
    job: TileContext,
    gate: tensor,
    products: tensor,
    needs_row_grad: tensor,
    needs_shared_grad: tensor,
) -> None:
    offset, end = _load_rotation_range(gate)
    while offset < end:
        rotation = job.integers + offset
        total = tl.sum(_apply_signs(products, job, rotation + _ROTATION_Z), 1, keep_dims=True)
        _backpropagate_angle(job, rotation, total, needs_row_grad, needs_shared_grad)
        offset += _ROTATION_SIZE


@triton.jit
def _compute_quaternion(job: TileContext, gate: tensor) -> tuple:
    offset, end = _load_rotation_range(gate)
    x = tl.zeros(job.valid.shape, job.factors.dtype.element_ty)
    w, y, z, invalid = x + 1, x, x, tl.zeros(job.valid.shape, tl.int32)
    while offset < end:
        rotation = job.integers + offset
        angle, axis = _compute_angle(job, rotation, job.rows), tl.load(rotation + _ROTATION_AXIS)
        c, s = tl.cos(angle), tl.sin(angle)
        invalid |= _is_invalid(angle)
        if axis == X:
            w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
        elif axis == Y:
            w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
        else:
            w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
        offset += _ROTATION_SIZE
    return (
        w,
        x,
        _apply_signs(y, job, gate + _GATE_Z),
        _apply_signs(z, job, gate + _GATE_Z),
        invalid,
    )


@triton.jit
def _backpropagate_unitary(
    job: TileContext,
    gate: tensor,
    x: tensor,
    y: tensor,
    z: tensor,
    needs_row_grad: tensor,
    needs_shared_grad: tensor,
) -> None:
    first, offset = _load_rotation_range(gate)
    while offset > first:
        offset -= _ROTATION_SIZE
        rotation = job.integers + offset
        angle, axis = (
            2 * _compute_angle(job, rotation, job.rows),
            tl.load(rotation + _ROTATION_AXIS),
        )
        c, s = tl.cos(angle), tl.sin(angle)
        if axis == X:
            gradient, y, z = x, c * y + s * z, c * z - s * y
        elif axis == Y:
            gradient, z, x = y, c * z + s * x, c * x - s * z
        else:
            gradient, x, y = z, c * x + s * y, c * y - s * x
        _backpropagate_angle(job, rotation, gradient, needs_row_grad, needs_shared_grad)


@triton.jit
def _apply_unitary(
    w: tensor,
    x: tensor,
    y: tensor,
    z: tensor,
    real: tensor,
    imaginary: tensor,
    other_real: tensor,
    other_imaginary: tensor,
) -> tuple:
    return (
        w * real + z * imaginary + x * other_imaginary - y * other_real,
        w * imaginary - z * real - x * other_real - y * other_imaginary,
    )


@triton.jit
def apply_gate(job: TileContext, gate: tensor, re: tensor, im: tensor) -> tuple:
    """Return the tile after `gate`, and 1 for each row with an invalid angle."""
    axes, partner = tl.load(gate + _GATE_AXES), tl.load(gate + _GATE_X)
    other_re, other_im = _apply_pauli(re, im, axes, partner)
    if axes == UNITARY:
        w, x, y, z, invalid = _compute_quaternion(job, gate)
        re, im = _apply_unitary(w, x, y, z, re, im, other_re, other_im)
    else:
        phases, invalid = _compute_phases(job, gate, re, job.rows)
        c, s = tl.cos(phases), tl.sin(phases)
        re, im = c * re + s * other_im, c * im - s * other_re
    return re, im, invalid


@triton.jit
def backpropagate_gate(
    job: TileContext,
    gate: tensor,
    re: tensor,
    im: tensor,
    adjoint_re: tensor,
    adjoint_im: tensor,
    needs_row_grad: tensor,
    needs_shared_grad: tensor,
) -> tuple:
    """Accumulate the gradients of `gate`, and return the state and the adjoint before it."""
    axes, partner = tl.load(gate + _GATE_AXES), tl.load(gate + _GATE_X)
    other_re, other_im = _apply_pauli(re, im, axes, partner)
    other_adjoint_re, other_adjoint_im = _apply_pauli(adjoint_re, adjoint_im, axes, partner)
    gradient_x = adjoint_re * other_im - adjoint_im * other_re
    if axes == UNITARY:
        gradient_y = _apply_signs(
            -adjoint_re * other_re - adjoint_im * other_im, job, gate + _GATE_Z
        )
        gradient_z = _apply_signs(adjoint_re * im - adjoint_im * re, job, gate + _GATE_Z)
        _backpropagate_unitary(
            job,
            gate,
            tl.sum(gradient_x, 1, keep_dims=True),
            tl.sum(gradient_y, 1, keep_dims=True),
            tl.sum(gradient_z, 1, keep_dims=True),
            needs_row_grad,
            needs_shared_grad,
        )
        w, x, y, z, _invalid = _compute_quaternion(job, gate)
        re, im = _apply_unitary(w, -x, -y, -z, re, im, other_re, other_im)
        adjoint_re, adjoint_im = _apply_unitary(
            w, -x, -y, -z, adjoint_re, adjoint_im, other_adjoint_re, other_adjoint_im
        )
    else:
        _accumulate_signed_sums(job, gate, gradient_x, needs_row_grad, needs_shared_grad)
        phases, _invalid = _compute_phases(job, gate, re, job.rows)
        c, s = tl.cos(phases), tl.sin(phases)
        re, im = c * re - s * other_im, c * im + s * other_re
        adjoint_re, adjoint_im = (
            c * adjoint_re - s * other_adjoint_im,
            c * adjoint_im + s * other_adjoint_re,
        )
    return re, im, adjoint_re, adjoint_im


@triton.jit
def measure_paulis(job: TileContext, gate: tensor, re: tensor, im: tensor) -> None:
    """Add a readout's expectation values to `job.row_sums`."""
    other_re, other_im = _apply_pauli(re, im, tl.load(gate + _GATE_AXES), tl.load(gate + _GATE_X))
    _accumulate_signed_sums(job, gate, re * other_re + im * other_im, True, False)


@triton.jit
def seed_adjoint(
    job: TileContext,
    gate: tensor,
    re: tensor,
    im: tensor,
    adjoint_re: tensor,
    adjoint_im: tensor,
    grad_output: tensor,
) -> tuple:
    """Return the adjoint plus twice the readout's weighted Paulis applied to the state."""
    other_re, other_im = _apply_pauli(re, im, tl.load(gate + _GATE_AXES), tl.load(gate + _GATE_X))
    weights = 2 * _compute_phases(job, gate, re, grad_output)[0]
    return adjoint_re + weights * other_re, adjoint_im + weights * other_im
