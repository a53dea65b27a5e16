"""Early stopping on the validation loss."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhybrid.training.spec import TrainingSpec

# The lower bound of `max_epochs_without_improvement`.
_MIN_EPOCHS_WITHOUT_IMPROVEMENT = 5
# A relative difference in the loss below this is probably noise, so the later epoch is kept.
_RELATIVE_TOLERANCE = 0.05


class EarlyStopping:
    """Tracks the validation loss, and keeps each restart's last weights near its minimum.

    Args:
        spec: Without `early_stopping`, only the last epoch is evaluated and kept.
        epoch_count: The planned number of epochs.
        tensors: All tensors that training changes, each `(restarts, ...)`.
        evaluate: Returns the validation outputs `(restarts, samples, ...)` and the losses
            `(restarts,)`.
        state: Is updated in place, and stored in checkpoints. `kept` holds the losses, outputs and
            tensors of the kept epoch, `lowest` the minimum losses, and `waited` the number of
            epochs since the kept one.
    """

    def __init__(
        self,
        spec: TrainingSpec,
        epoch_count: int,
        tensors: Sequence[Tensor],
        evaluate: Callable[[], tuple[Tensor, Tensor]],
        state: dict[str, Any],
    ) -> None:
        self._is_enabled, self._epoch_count = spec.early_stopping, epoch_count
        # Learning rate decay improves the loss late, which a lower limit would miss.
        self._max_epochs_without_improvement = max(
            _MIN_EPOCHS_WITHOUT_IMPROVEMENT, epoch_count // 3
        )
        self._tensors, self._evaluate = [tensor.detach() for tensor in tensors], evaluate
        self._state = state

    def record_epoch(self, epoch: int) -> dict[str, np.ndarray]:
        """Evaluate after `epoch`, counted from 1, and return the metrics for its history record."""
        if not self._is_enabled and epoch < self._epoch_count:
            return {}
        outputs, losses = self._evaluate()
        current = [tensor.numpy(force=True).copy() for tensor in (losses, outputs, *self._tensors)]
        state = self._state or {"kept": current, "lowest": current[0], "waited": 0}
        min_losses = np.fmin(state["lowest"], current[0])
        is_kept = current[0] <= min_losses + _RELATIVE_TOLERANCE * abs(min_losses)
        is_kept &= state["waited"] < self._max_epochs_without_improvement
        pairs = zip(current, state["kept"], strict=True)
        self._state.update(
            kept=[np.where(is_kept, new.T, old.T).T for new, old in pairs],
            lowest=min_losses,
            waited=np.where(is_kept, 0, state["waited"] + 1),
        )
        return {"validation_loss": current[0]} if self._is_enabled else {}

    def should_stop(self) -> bool:
        """Return whether every restart has reached `max_epochs_without_improvement`."""
        limit = self._max_epochs_without_improvement
        return bool(self._state and (self._state["waited"] >= limit).all())

    def restore_kept_weights(self) -> np.ndarray:
        """Restore the kept weights, and return their outputs `(restarts, samples, ...)`."""
        if not self._state:  # The caller's `stop` ended the training before any evaluation.
            self.record_epoch(self._epoch_count)
        _, outputs, *weights = self._state["kept"]
        for tensor, kept in zip(self._tensors, weights, strict=True):
            tensor.copy_(torch.tensor(kept))
        return outputs
