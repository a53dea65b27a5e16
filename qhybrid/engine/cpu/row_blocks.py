"""Transposition of a row block (one SIMD vector of rows) between a tensor and scratch.

`rows` points into a tensor `(count, stride)`. `columns` is `width` real vectors, with one row per
lane. `indices_address` points to their column indices in the tensor, or is 0 for the identity.
"""

from typing import Any

from qhybrid.engine.cpu.gate_kernels import add_to_vector
from qhybrid.engine.cpu.memory import advance_pointer, inlined, load_integer
from qhybrid.engine.cpu.simd import get_lane_count, load, splat, store


@inlined
def clear_vectors(pointer: Any, vectors: int) -> None:
    """Set a number of real `vectors` to zero."""
    for index in range(vectors):
        store(pointer, index, splat(pointer, 0.0))


@inlined
def copy_vectors(source: Any, target: Any, vectors: int) -> None:
    """Copy a number of real `vectors` from `source` to `target`."""
    for index in range(vectors):
        store(target, index, load(source, index))


@inlined
def get_tensor_column(indices_address: int, column: int) -> int:
    """Return the index in the tensor of a `column` in scratch."""
    return load_integer(indices_address, column) if indices_address else column


@inlined
def read_rows(
    columns: Any, width: int, rows: Any, count: int, stride: int, indices_address: int
) -> None:
    """Transpose rows into the lanes. Unused lanes are zeroed, and so contribute no gradient."""
    if count < get_lane_count(columns):
        clear_vectors(columns, width)
    for column in range(width):
        lanes, tensor_column = (
            advance_pointer(columns, column),
            get_tensor_column(indices_address, column),
        )
        for row in range(count):
            lanes[row] = rows[row * stride + tensor_column]


@inlined
def write_rows(
    columns: Any, width: int, rows: Any, count: int, stride: int, indices_address: int
) -> None:
    """Transpose the lanes into rows, and clear the columns. Indexed columns are accumulated."""
    for column in range(width):
        lanes, tensor_column = (
            advance_pointer(columns, column),
            get_tensor_column(indices_address, column),
        )
        for row in range(count):
            if indices_address:
                lanes[row] += rows[row * stride + tensor_column]
            rows[row * stride + tensor_column] = lanes[row]
    clear_vectors(columns, width)


@inlined
def check_finite(plan: Any, scratch: Any, columns: Any, width: int) -> None:
    """Make `plan.excess` nonzero if a column holds NaN or infinity."""
    zeros = splat(columns, 0.0)
    for column in range(width):
        zeros += load(columns, column) * 0.0
    add_to_vector(scratch, plan.excess, zeros)
