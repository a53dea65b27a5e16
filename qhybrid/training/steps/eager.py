"""Eager autograd steps, for one model or a stack of restarts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.loop.epochs import Samples, create_divergence_error
from qhybrid.training.steps.optimizers import FunctionalOptimizer


class EagerStepper:
    """A `Stepper` that runs each step immediately.

    Args:
        compute_loss: Returns a batch's mean loss: a scalar, or one for each restart.
        optimizer: Updates the weights.
        progress: Accumulates the losses.

    Attributes:
        last_loss: The loss of the last synchronized step.
    """

    def __init__(
        self,
        compute_loss: Callable[[Samples], Tensor],
        optimizer: FunctionalOptimizer,
        progress: Progress,
    ) -> None:
        self._compute_loss, self._optimizer, self._progress = compute_loss, optimizer, progress
        self._device = optimizer.weights[0].device
        self.last_loss: Any = math.nan

    def run_step(self, batch: Samples, learning_rate: float) -> None:
        """Run one step on `batch` at `learning_rate`."""
        loss = self._compute_loss(batch.to_device(self._device))
        value: Any = loss.tolist()
        # Checked at once, so that no NaN reaches the weights, a checkpoint or a device.
        if not math.isfinite(sum(value) if loss.dim() else value):
            raise create_divergence_error(len(self._progress.history) + 1)
        self._optimizer.step(loss, learning_rate)
        self._accumulate_loss(value, batch)

    def synchronize(self) -> None:
        """Do nothing, since no eager step is ever pending."""

    def close(self) -> None:
        """Release the stepper's resources."""

    def _accumulate_loss(self, loss: float | list[float], batch: Samples) -> None:
        axis, self.last_loss = (1, np.array(loss)) if isinstance(loss, list) else (0, loss)
        self._progress.loss_sum += self.last_loss * batch.inputs.shape[axis]
