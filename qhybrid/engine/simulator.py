"""The interface, batch shapes and memory checks that the CPU and CUDA simulators share."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Protocol

import psutil
from torch import Tensor

from qhybrid.engine.compiler.partitioning import LightCone
from qhybrid.program import Program


class InvalidAngleError(ValueError):
    """An angle is NaN, infinite, or too large for its precision."""

    def __init__(self, message: str = "an angle is NaN, infinite or too large") -> None:
        super().__init__(message)


class Simulator(Protocol):
    """Runs one Program at one precision, on contiguous tensors of that precision.

    `rows` are the row columns (per-sample features) and `shared` the shared columns (shared
    parameters). Their shapes are those of the inputs and weights of `qhybrid.nn.expectation`,
    since reshaping would make a small batch 20% slower.
    """

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Return the outputs, and the final states if `keep_states` and saving them is faster."""

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the requested gradients. Those of `rows` are per group, even for shared rows."""


def get_batch_shape(rows: Tensor, shared: Tensor) -> tuple[int, int, bool, tuple[int, ...]]:
    """Return group count, rows per group, whether rows differ by group, and the leading shape."""
    *leading, _ = rows.shape
    if shared.dim() == 1:
        return 1, math.prod(leading), False, tuple(leading)
    groups = shared.shape[0]
    return groups, math.prod(leading[1:]), leading[0] > 1, (groups, *leading[1:])


def iterate_groups(rows: Tensor, shared: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return the row columns `(rows, columns)` and the shared columns of every group."""
    if (rows.dim(), shared.dim()) == (2, 1):
        return [(rows, shared)]
    groups, count, rows_differ, _ = get_batch_shape(rows, shared)
    if shared.dim() == 1:
        return [(rows.view(count, rows.shape[-1]), shared)]
    rows = rows.view(groups if rows_differ else 1, count, rows.shape[-1]).expand(groups, -1, -1)
    return list(zip(rows, shared, strict=True))


def count_fitting_states(
    program: Program, cones: Sequence[LightCone], itemsize: int, free_bytes: int
) -> int:
    """Return how many states of `cones` fit in memory with their adjoints; raise if none does."""
    output, width = max((cone.widest for cone in cones), key=itemgetter(1), default=(0, 0))
    if program.projectors:
        width = cones[0].fused.num_bits
    required_bytes = 4 * itemsize << width
    if not program.projectors:
        description = f"the {width} qubits in the light cone of output {output}"
        remedy = "Use fewer layers or entangling gates, or run on a device"
    else:
        if program.projectors.outcomes is None:
            # Each outcome has an entry in a table, an output and that output's gradient.
            required_bytes += (8 + 2 * itemsize) * program.num_observables
            width = max(width, len(program.projectors.qubits))
        description, remedy = f"{width} qubits", "Use or read fewer qubits, or run on a device"
    require_memory(description, required_bytes, remedy, free_bytes)
    return free_bytes // required_bytes


def require_memory(
    description: str, required_bytes: int, remedy: str, free_bytes: int | None = None
) -> None:
    """Raise a one-line `MemoryError` if `required_bytes` exceeds the free memory."""
    if free_bytes is None:
        free_bytes = psutil.virtual_memory().available
    if required_bytes > free_bytes:
        exponent = required_bytes.bit_length() - 1
        size = f"{required_bytes / 2**30:,.0f} GiB" if exponent < 54 else f"2^{exponent} bytes"
        raise MemoryError(
            f"simulating {description} needs {size} of memory, "
            f"but {free_bytes / 2**30:.1f} GiB are free. {remedy}"
        )
