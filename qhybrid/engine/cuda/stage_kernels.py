"""The two kernels: one stage of the circuit, forward or backward, on a tile that stays on chip.

`integers`, `factors` and `bases` are the tables of a `CudaPlan`. `rows` and `shared` hold the
columns, and `grad_output` the gradients of the outputs, in row-major order. `states` and `adjoints`
are `(rows, 2, amplitudes)`: real parts, then imaginary parts. `sums` is `(blocks, rows, columns)`,
so each tile accumulates into separate elements and results are deterministic. Its columns are the
outputs, or in a backward pass the gradients of the row columns and then of the shared columns.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from qhybrid.engine.compiler import fusion
from qhybrid.engine.cuda.gate_kernels import (
    GATE_SIZE,
    TileContext,
    apply_gate,
    backpropagate_gate,
    measure_paulis,
    seed_adjoint,
)

_READS_ROWS = tl.constexpr(fusion.ROWS)
_READS_SHARED = tl.constexpr(fusion.SHARED)


class LaunchSizes(NamedTuple):
    """The extent of one launch, of `count` rows, and the widths of its tensors."""

    first_row: Any
    """The index of the first row of this launch, among the rows of all groups."""
    count: Any
    group_rows: Any
    row_period: Any
    """The number of rows after which the row columns repeat."""
    row_width: Any
    shared_width: Any
    sums_width: Any
    num_bits: Any


@triton.jit
def _build_context(
    integers: tensor,
    factors: tensor,
    rows: tensor,
    shared: tensor,
    sums: tensor,
    sizes: LaunchSizes,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tuple:
    tiles = tl.cdiv(sizes.count, ROWS)
    block = tl.program_id(0) // tiles
    local_row = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)[:, None]
    valid = local_row < sizes.count
    # Padding rows repeat the last one, so that only writes need a mask.
    local_row = tl.minimum(local_row, sizes.count - 1).to(tl.int64)
    row = sizes.first_row + local_row
    sums += (block.to(tl.int64) * sizes.count + local_row) * sizes.sums_width
    job = TileContext(
        integers,
        factors,
        valid,
        block,
        tl.arange(0, 1 << BITS)[None, :],
        rows + row % sizes.row_period * sizes.row_width,
        shared + row // sizes.group_rows * sizes.shared_width,
        sums,
        sums + sizes.sums_width - sizes.shared_width,
    )
    return job, local_row


@triton.jit
def _get_bit(value: tensor, position: tensor) -> tensor:
    return (value >> position) & 1


@triton.jit
def _compute_offsets(
    job: TileContext,
    local_row: tensor,
    basis: tensor,
    outer_bits: tensor,
    num_bits: tensor,
    BITS: tl.constexpr,
) -> tensor:
    """Return the offsets of the tile's real parts in `states`."""
    start = tl.zeros((), tl.int64)
    bit = 0
    while bit < outer_bits:
        start ^= tl.load(basis + BITS + bit) * _get_bit(job.block, bit)
        bit += 1
    index = start + tl.zeros_like(job.amplitudes)
    for inner in tl.static_range(BITS):
        index ^= tl.load(basis + inner) * _get_bit(job.amplitudes, inner)
    return (2 * local_row << num_bits) + index


@triton.jit
def _has_non_finite(pointers: tensor, width: tensor) -> tensor:
    """Return 1 for each row with a column that is NaN or infinite."""
    column = 0
    zeros = tl.zeros(pointers.shape, pointers.dtype.element_ty)
    while column < width:
        zeros += tl.load(pointers + column) * 0
        column += 1
    return tl.where(zeros == 0, 0, 1)


# Triton would compile anew for an integer that is 1 or a multiple of 16, and for each alignment.
_SIZES = [*LaunchSizes._fields, "first", "gates_end", "end", "basis", "outer_bits", "stores"]
_POINTERS = ["rows", "shared", "sums", "states"]


@triton.jit(do_not_specialize=[*_SIZES, *_POINTERS, "loads"])
def forward_stage(
    integers: tensor,
    factors: tensor,
    bases: tensor,
    rows: tensor,
    shared: tensor,
    sums: tensor,
    states: tensor,
    saw_bad_angle: tensor,
    first_row: tensor,
    count: tensor,
    group_rows: tensor,
    row_period: tensor,
    row_width: tensor,
    shared_width: tensor,
    sums_width: tensor,
    num_bits: tensor,
    first: tensor,
    gates_end: tensor,
    end: tensor,
    basis: tensor,
    outer_bits: tensor,
    loads: tensor,
    stores: tensor,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Run the gates from `first` to `gates_end`, then the readouts up to `end`."""
    sizes = LaunchSizes(
        first_row, count, group_rows, row_period, row_width, shared_width, sums_width, num_bits
    )
    job, local_row = _build_context(integers, factors, rows, shared, sums, sizes, BITS, ROWS)
    states += _compute_offsets(job, local_row, bases + basis, outer_bits, num_bits, BITS)
    half = tl.full((), 1, tl.int64) << num_bits
    im = tl.zeros((ROWS, 1 << BITS), factors.dtype.element_ty)
    re = tl.where(job.amplitudes + job.block == 0, im + 1, im)
    invalid = tl.zeros((ROWS, 1), tl.int32)
    if loads:
        re, im = tl.load(states), tl.load(states + half)
    else:
        invalid = _has_non_finite(job.rows, row_width) | _has_non_finite(job.shared, shared_width)
    index = first
    while index < gates_end:
        re, im, gate_invalid = apply_gate(job, integers + index * GATE_SIZE, re, im)
        invalid |= gate_invalid
        index += 1
    if tl.sum(invalid) != 0:
        tl.store(saw_bad_angle, 1)
    if stores:
        tl.store(states, re, mask=job.valid)
        tl.store(states + half, im, mask=job.valid)
    while index < end:
        measure_paulis(job, integers + index * GATE_SIZE, re, im)
        index += 1


@triton.jit(
    do_not_specialize=[
        *_SIZES,
        *_POINTERS,
        "adjoints",
        "grad_output",
        "num_outputs",
        "gradient_mask",
    ]
)
def backward_stage(
    integers: tensor,
    factors: tensor,
    bases: tensor,
    rows: tensor,
    shared: tensor,
    sums: tensor,
    states: tensor,
    adjoints: tensor,
    grad_output: tensor,
    first_row: tensor,
    count: tensor,
    group_rows: tensor,
    row_period: tensor,
    row_width: tensor,
    shared_width: tensor,
    sums_width: tensor,
    num_bits: tensor,
    first: tensor,
    gates_end: tensor,
    end: tensor,
    basis: tensor,
    outer_bits: tensor,
    num_outputs: tensor,
    gradient_mask: tensor,
    stores: tensor,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Run the same gates in reverse. Unless `stores`, the adjoint never leaves the chip."""
    sizes = LaunchSizes(
        first_row, count, group_rows, row_period, row_width, shared_width, sums_width, num_bits
    )
    job, local_row = _build_context(integers, factors, rows, shared, sums, sizes, BITS, ROWS)
    offsets = _compute_offsets(job, local_row, bases + basis, outer_bits, num_bits, BITS)
    states, adjoints = states + offsets, adjoints + offsets
    grad_output += (first_row + local_row) * num_outputs
    half = tl.full((), 1, tl.int64) << num_bits
    re, im = tl.load(states), tl.load(states + half)
    adjoint_re, adjoint_im = tl.zeros_like(re), tl.zeros_like(re)
    if stores:
        adjoint_re, adjoint_im = tl.load(adjoints), tl.load(adjoints + half)
    index = end
    while index > gates_end:
        index -= 1
        gate = integers + index * GATE_SIZE
        adjoint_re, adjoint_im = seed_adjoint(
            job, gate, re, im, adjoint_re, adjoint_im, grad_output
        )
    needs_row_grad, needs_shared_grad = (
        (gradient_mask & _READS_ROWS) != 0,
        (gradient_mask & _READS_SHARED) != 0,
    )
    while index > first:
        index -= 1
        gate = integers + index * GATE_SIZE
        re, im, adjoint_re, adjoint_im = backpropagate_gate(
            job, gate, re, im, adjoint_re, adjoint_im, needs_row_grad, needs_shared_grad
        )
    if stores:
        tl.store(states, re, mask=job.valid)
        tl.store(states + half, im, mask=job.valid)
        tl.store(adjoints, adjoint_re, mask=job.valid)
        tl.store(adjoints + half, adjoint_im, mask=job.valid)
