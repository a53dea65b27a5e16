"""Launches for several light cones. Cones of the same shape are the groups of one launch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qhybrid.engine.compiler.fusion import FusedCircuit
from qhybrid.engine.compiler.partitioning import LightCone
from qhybrid.engine.cuda import launches
from qhybrid.engine.simulator import get_batch_shape


class ConeBatchLauncher:
    """The `KernelLauncher` of several cones. It saves no states, so memory does not grow."""

    def __init__(
        self, cones: Sequence[LightCone], dtype: torch.dtype, device: torch.device
    ) -> None:
        by_shape: dict[FusedCircuit, list[LightCone]] = {}
        for cone in cones:
            by_shape.setdefault(cone.fused, []).append(cone)
        shapes = by_shape.values()
        self._launchers = [
            launches.KernelLauncher(shape_cones[0], dtype, device) for shape_cones in shapes
        ]
        self._rows, self._shared, self._outputs = (
            _ColumnMap(
                [[getattr(cone, name) for cone in shape_cones] for shape_cones in shapes], device
            )
            for name in ("row_columns", "shared_columns", "outputs")
        )
        self._row_bytes = 3 * dtype.itemsize * (self._rows.size + self._outputs.size)

    def forward(
        self, rows: Tensor, shared: Tensor, flag: Tensor, keep_states: bool
    ) -> tuple[Tensor, None]:
        """See `KernelLauncher.forward`."""
        *_, leading = get_batch_shape(rows, shared)
        weights, parts = self._gather_shared(shared), []
        for chunk in self._split_into_chunks(rows, shared):
            shapes = zip(self._launchers, self._rows.gather_columns(chunk), weights, strict=True)
            values = [
                kernels.forward(cone_rows, cone_shared, flag, False)[0]
                for kernels, cone_rows, cone_shared in shapes
            ]
            parts.append(self._outputs.sum_columns(values, len(chunk)))
        return launches.concatenate_chunks(parts, (*leading, self._outputs.width), rows), None

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """See `KernelLauncher.backward`."""
        groups, *_, leading = get_batch_shape(rows, shared)
        weights, row_parts, shared_parts = self._gather_shared(shared), [], []
        pairs = zip(
            self._split_into_chunks(rows, shared),
            self._split_into_chunks(grad_output, shared),
            strict=True,
        )
        for chunk, chunk_grad_output in pairs:
            inputs = (
                self._rows.gather_columns(chunk),
                weights,
                self._outputs.gather_columns(chunk_grad_output),
            )
            gradients: list[Any] = [
                kernels.backward(
                    cone_rows,
                    cone_shared,
                    None,
                    cone_grad_output,
                    needs_row_grad,
                    needs_shared_grad,
                )
                for kernels, cone_rows, cone_shared, cone_grad_output in zip(
                    self._launchers, *inputs, strict=True
                )
            ]
            if needs_row_grad:
                row_parts.append(
                    self._rows.sum_columns([tensor for tensor, _ in gradients], groups)
                )
            if needs_shared_grad:
                shared_parts.append(
                    self._shared.sum_columns(
                        [gradient[:, None] for _, gradient in gradients], groups
                    )
                )
        return (
            launches.concatenate_chunks(row_parts, (*leading, rows.shape[-1]), rows)
            if needs_row_grad
            else None,
            sum(shared_parts[1:], shared_parts[0]).view(shared.shape)
            if needs_shared_grad
            else None,
        )

    def _gather_shared(self, shared: Tensor) -> list[Tensor]:
        return [
            tensor[:, 0]
            for tensor in self._shared.gather_columns(torch.atleast_2d(shared)[:, None])
        ]

    def _split_into_chunks(self, values: Tensor, shared: Tensor) -> Sequence[Tensor]:
        """Return views `(groups, chunk rows, columns)` whose copies for all cones fit a chunk."""
        groups, count, rows_differ, _ = get_batch_shape(values, shared)
        values = values.view(groups if rows_differ else 1, count, values.shape[-1])
        max_rows = launches.MAX_CHUNK_BYTES // max(1, groups * self._row_bytes)
        return values.expand(groups, -1, -1).split(max(1, max_rows), dim=1)


class _ColumnMap:
    """The map between one kind of the Program's columns and the columns of each cone.

    Args:
        cone_columns: The column indices of each cone, grouped by shape.
        device: The device of the index tensors.
    """

    def __init__(self, cone_columns: list[list[list[int]]], device: torch.device) -> None:
        columns = [
            column for shape_cones in cone_columns for cone in shape_cones for column in cone
        ]
        self.width = max(columns, default=-1) + 1
        positions: list[list[int]] = [[] for _ in range(self.width)]
        for position, column in enumerate(columns):
            positions[column].append(position)
        self._max_uses = max(map(len, positions), default=0)
        self.size = len(columns) + self.width * self._max_uses
        # `index_add` is nondeterministic, so sum over padded positions. The padding indexes a zero.
        padded = [uses + [len(columns)] * (self._max_uses - len(uses)) for uses in positions]
        self._positions = torch.tensor(padded, dtype=torch.long, device=device).flatten()
        self._indices = [
            torch.tensor(shape_cones, dtype=torch.long, device=device)
            for shape_cones in cone_columns
        ]

    def gather_columns(self, values: Tensor) -> list[Tensor]:
        """Gather `(groups, rows, columns)` into `(groups * cones, rows, cone columns)` by shape."""
        groups, count, _ = values.shape
        return [
            values[:, None]
            .expand(-1, len(indices), -1, -1)
            .gather(3, indices[:, None].expand(groups, -1, count, -1))
            .flatten(0, 1)
            .contiguous()
            for indices in self._indices
        ]

    def sum_columns(self, parts: list[Tensor], groups: int) -> Tensor:
        """Apply the transpose of `gather_columns`, summing over the cones that share a column."""
        pairs = zip(parts, self._indices, strict=True)
        flat = [
            part.unflatten(0, (groups, len(indices))).transpose(1, 2).flatten(2)
            for part, indices in pairs
        ]
        concatenated = torch.cat([*flat, flat[0].new_zeros(*flat[0].shape[:2], 1)], dim=2)
        return (
            concatenated.index_select(2, self._positions)
            .unflatten(2, (self.width, self._max_uses))
            .sum(3)
        )
