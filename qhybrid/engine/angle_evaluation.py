"""Evaluation of slot angles from row and shared columns in torch, and its backward pass."""

from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qhybrid.engine.simulator import InvalidAngleError
from qhybrid.program import AngleMap


class AngleEvaluator:
    """The terms of an `AngleMap` as index tensors on `device`."""

    def __init__(self, angles: AngleMap, device: torch.device | str = "cpu") -> None:
        terms = [(slot, *term) for slot, terms in enumerate(angles.terms) for term in terms]
        table = np.fromiter(chain.from_iterable(terms), float).reshape(-1, 4).T.copy()
        slots, _, row_columns, shared_columns = torch.from_numpy(table.astype(int)).to(device)
        # The column of ones, whose index is -1, is prepended.
        self._row_columns, self._shared_columns = row_columns + 1, shared_columns + 1
        self._slots, self._slot_count = slots, len(angles.terms)
        self._factors = torch.from_numpy(table[1])

    def __call__(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Return `compute_angles(rows, shared)`, after checking that all columns are finite."""
        if not (rows.isfinite().all() and shared.isfinite().all()):
            raise InvalidAngleError
        return self.compute_angles(rows, shared)

    def compute_angles(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Return the differentiable angles `(..., slots)`, broadcasting the leading axes.

        Journal keys depend on the rounding, so the order of the operations must not change.
        """
        row_values, shared_values = self._gather_columns(rows, shared)
        terms = row_values * (shared_values * self._factors.to(rows))
        angles = terms.new_zeros(*terms.shape[:-1], self._slot_count)
        return angles.index_add_(terms.dim() - 1, self._slots, terms)

    def add_gradients(
        self,
        rows: Tensor,
        shared: Tensor,
        grad_angles: Tensor,
        grad_rows: Tensor | None,
        grad_shared: Tensor | None,
    ) -> None:
        """Backpropagate `grad_angles` into `grad_rows` and `grad_shared`, for a single group."""
        row_values, shared_values = self._gather_columns(rows, shared)
        grad_terms = grad_angles.index_select(1, self._slots) * self._factors.to(rows)
        if grad_rows is not None:
            sums = rows.new_zeros(len(rows), rows.shape[1] + 1)
            grad_rows += sums.index_add_(1, self._row_columns, grad_terms * shared_values)[:, 1:]
        if grad_shared is not None:
            sums, totals = shared.new_zeros(len(shared) + 1), (grad_terms * row_values).sum(0)
            grad_shared += sums.index_add_(0, self._shared_columns, totals)[1:]

    def _gather_columns(self, rows: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values of the row column and of the shared column of every term."""
        rows, shared = pad(rows, (1, 0), value=1.0), pad(shared, (1, 0), value=1.0)
        # On a GPU, only indexing has a deterministic backward pass; `index_select` is faster.
        if rows.dim() == 2:
            return rows.index_select(1, self._row_columns), shared[..., self._shared_columns]
        return rows[..., self._row_columns], shared[..., self._shared_columns]
