"""Kernel launches for one light cone, or for several of the same shape."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qhybrid.engine.compiler.fusion import ROWS, SHARED
from qhybrid.engine.compiler.partitioning import LightCone
from qhybrid.engine.cuda.plan import CudaPlan
from qhybrid.engine.cuda.stage_kernels import LaunchSizes, backward_stage, forward_stage
from qhybrid.engine.error_flag import get_error_flag
from qhybrid.engine.simulator import get_batch_shape

# Rows run in chunks whose states and sums stay below this size, unless one row exceeds it.
MAX_CHUNK_BYTES = 2**29
# Each warp evaluates its rows' angles for itself, so it should hold many amplitudes.
_BITS_PER_WARP = 8


def get_tile_options(block_bits: int) -> dict[str, int]:
    """Return the compile-time arguments of both kernels."""
    tile = 1 << max(block_bits, _BITS_PER_WARP)
    return {"BITS": block_bits, "ROWS": tile >> block_bits, "num_warps": tile >> _BITS_PER_WARP}


class KernelLauncher:
    """Launches the kernels for the shape of `cone`, on the current device and stream."""

    def __init__(self, cone: LightCone, dtype: torch.dtype, device: torch.device) -> None:
        self.plan = plan = CudaPlan(cone.fused, dtype, device)
        self._tables = plan.integers, plan.factors, plan.bases
        self._options = get_tile_options(plan.block_bits)
        self._num_outputs = len(cone.outputs)
        self._block_count = 2 ** (plan.num_bits - plan.block_bits)
        columns = len(cone.row_columns) + len(cone.shared_columns)
        floats = (4 << plan.num_bits) + self._block_count * max(columns, self._num_outputs)
        self._chunk_size = max(1, MAX_CHUNK_BYTES // (floats * dtype.itemsize))

    def forward(
        self, rows: Tensor, shared: Tensor, flag: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """See `Simulator.forward`. An invalid angle only sets `flag`."""
        groups, count, _, leading = get_batch_shape(rows, shared)
        keep_states = keep_states and groups * count <= self._chunk_size
        parts, states = [], None
        for sizes in self._iterate_chunks(rows, shared, self._num_outputs):
            sums = rows.new_zeros((self._block_count, sizes.count, sizes.sums_width))
            states = self._launch_forward(
                rows, shared, sums, flag, sizes, self.plan.num_operations, keep_states
            )
            parts.append(sums if self._block_count == 1 else sums.sum(0, keepdim=True))
        return concatenate_chunks(
            parts, (*leading, self._num_outputs), rows
        ), states if keep_states else None

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """As `Simulator.backward`."""
        _, count, _, leading = get_batch_shape(rows, shared)
        row_width, shared_width = rows.shape[-1], shared.shape[-1]
        gradient_mask = needs_row_grad * ROWS + needs_shared_grad * SHARED
        width = row_width * needs_row_grad + shared_width * needs_shared_grad
        ignored_flag, _ = get_error_flag(0, rows.is_cuda)
        parts = []
        for sizes in self._iterate_chunks(rows, shared, width):
            sums = rows.new_zeros((self._block_count, sizes.count, width))
            if states is None:
                final_states = self._launch_forward(
                    rows, shared, sums, ignored_flag, sizes, self.plan.num_gates, True
                )
            else:
                final_states = states if self._block_count == 1 else states.clone()
            self._launch_backward(
                rows, shared, sums, final_states, grad_output, sizes, gradient_mask
            )
            parts.append(sums if self._block_count == 1 else sums.sum(0, keepdim=True))
        sums = concatenate_chunks(parts, (*leading, width), rows)
        group_sums = sums.view(*shared.shape[:-1], count, width)
        return (
            sums[..., :row_width] if needs_row_grad else None,
            group_sums[..., width - shared_width :].sum(-2) if needs_shared_grad else None,
        )

    def _iterate_chunks(
        self, rows: Tensor, shared: Tensor, sums_width: int
    ) -> Iterator[LaunchSizes]:
        groups, count, rows_differ, _ = get_batch_shape(rows, shared)
        period = groups * count if rows_differ else count
        for first in range(0, groups * count, self._chunk_size):
            size = min(self._chunk_size, groups * count - first)
            widths = rows.shape[-1], shared.shape[-1], sums_width
            yield LaunchSizes(first, size, count, period, *widths, self.plan.num_bits)

    def _iterate_stage_launches(
        self, count: int, first: int, end: int
    ) -> Iterator[tuple[tuple[int], tuple]]:
        """Yield the grid and the arguments of each stage with gates in `range(first, end)`."""
        tiles = -(-count // self._options["ROWS"])
        for stage in self.plan.stages:
            low, high = max(first, stage.first_gate), min(end, stage.end_gate)
            if low < high or not stage.first_gate + first:
                gates_end = min(max(low, self.plan.num_gates), high)
                span = low, gates_end, high, stage.basis, stage.outer_bits
                yield (tiles << stage.outer_bits,), span

    def _launch_forward(
        self,
        rows: Tensor,
        shared: Tensor,
        sums: Tensor,
        flag: Tensor,
        sizes: LaunchSizes,
        end: int,
        keep_states: bool,
    ) -> Tensor:
        shape = sizes.count, 2, 1 << self.plan.num_bits
        is_blocked = self._block_count > 1
        states = (
            rows.new_zeros(shape) if is_blocked else rows.new_empty(shape if keep_states else 0)
        )
        tensors = *self._tables, rows, shared, sums, states, flag
        for grid, span in self._iterate_stage_launches(sizes.count, 0, end):
            loads, stores = int(span[0] > 0), int(is_blocked or keep_states)
            forward_stage[grid](*tensors, *sizes, *span, loads, stores, **self._options)
        return states

    def _launch_backward(
        self,
        rows: Tensor,
        shared: Tensor,
        sums: Tensor,
        states: Tensor,
        grad_output: Tensor,
        sizes: LaunchSizes,
        gradient_mask: int,
    ) -> None:
        stores = int(self._block_count > 1)
        adjoints = torch.zeros_like(states) if stores else states
        tensors = *self._tables, rows, shared, sums, states, adjoints, grad_output
        first = self.plan.first_dependent_gates[gradient_mask]
        for grid, span in reversed(
            list(self._iterate_stage_launches(sizes.count, first, self.plan.num_operations))
        ):
            backward_stage[grid](
                *tensors, *sizes, *span, self._num_outputs, gradient_mask, stores, **self._options
            )


def concatenate_chunks(parts: list[Tensor], shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Concatenate `parts` along axis 1 into `shape`. Without parts, allocate it as `like`."""
    if not parts:
        return like.new_empty(shape)
    result = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    # Autograd forbids changing in place a view made inside a Function, so this must not be one.
    return result.resize_(shape)
