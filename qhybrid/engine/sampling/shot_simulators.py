"""Simulators that estimate their values from shots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from qhybrid.engine.sampling.marginals import sample_counts
from qhybrid.engine.sampling.sampler import ShotSampler
from qhybrid.engine.simulator import Simulator, get_batch_shape, iterate_groups


@dataclass
class _ShotSimulator:
    """A `Simulator` with sampled values and the gradients of the exact values."""

    exact: Simulator
    shots: int
    generator: np.random.Generator

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_row_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        """See `Simulator`."""
        return self.exact.backward(
            rows, shared, None, grad_output, needs_row_grad, needs_shared_grad
        )


@dataclass
class ProbabilityShotSimulator(_ShotSimulator):
    """Estimates probabilities. Unless `is_complete`, unlisted outcomes receive some shots."""

    is_complete: bool

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """See `Simulator`."""
        probabilities = self.exact.forward(rows, shared, False)[0].double().numpy()
        width = probabilities.shape[-1]
        if not self.is_complete:
            probabilities = np.concatenate(
                [probabilities, (1 - probabilities.sum(-1, keepdims=True)).clip(0)], -1
            )
        counts = sample_counts(probabilities, self.shots, self.generator)
        return torch.from_numpy(counts[..., :width] / self.shots).to(rows.dtype), None


@dataclass
class ExpectationShotSimulator(_ShotSimulator):
    """Estimates expectation values from shots."""

    samplers: Sequence[ShotSampler]
    num_outputs: int

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        """See `Simulator`. Every basis of every row is sampled independently."""
        groups, count, _, leading = get_batch_shape(rows, shared)
        values = np.zeros((*leading, self.num_outputs))
        totals = values.reshape(groups, count, self.num_outputs)
        for total, columns in zip(totals, iterate_groups(rows, shared), strict=True):
            for sampler in self.samplers if count else ():
                total += sampler.sample_outputs(*columns, self.shots, self.generator)
        return torch.from_numpy(values).to(rows.dtype), None
