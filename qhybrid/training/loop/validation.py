"""The validation set, which selects the epoch and the decision threshold."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhybrid.data import hold_out
from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.loop.decision_threshold import DecisionThreshold
from qhybrid.training.loop.early_stopping import EarlyStopping
from qhybrid.training.loop.epochs import Samples
from qhybrid.training.spec import TrainingSpec

_EARLY_STOPPING_FRACTION = 0.1
_MAX_EARLY_STOPPING_SAMPLES = 2000
_RECALL_FRACTION = 0.2
# Makes this split independent of the train/test split, which may have the same seed.
_RANDOM_STREAM = 2


def select_validation_mask(
    targets: np.ndarray, spec: TrainingSpec, groups: Any = None
) -> np.ndarray:
    """Return a boolean mask of the validation samples.

    Args:
        targets: Class indices `(samples,)`, or floats `(samples, ...)`.
        spec: The mask is all False unless it sets `early_stopping` or `recall`.
        groups: The group of each sample, `(samples,)`. No group is split.
    """
    if groups is not None and np.shape(groups) != (len(targets),):
        raise ValueError(f"groups must have shape ({len(targets)},), got {np.shape(groups)}")
    if not (spec.early_stopping or spec.recall):
        return np.zeros(len(targets), bool)
    fraction = min(_EARLY_STOPPING_FRACTION, _MAX_EARLY_STOPPING_SAMPLES / len(targets))
    is_classification = targets.ndim == 1 and targets.dtype.kind != "f"
    strata = targets if is_classification else np.zeros(len(targets))
    generator = np.random.default_rng([spec.seed, 0, _RANDOM_STREAM])
    return hold_out(strata, _RECALL_FRACTION if spec.recall else fraction, generator, groups)


class ValidationSplit:
    """The partition of `samples` into a training and a validation set, which may be empty."""

    def __init__(self, samples: Samples, spec: TrainingSpec, groups: Any) -> None:
        self.samples, self.spec, self.groups = samples, spec, groups
        self.targets = samples.targets.numpy(force=True)
        self.is_validation = select_validation_mask(self.targets, spec, groups)
        self.validation_indices = np.flatnonzero(self.is_validation)
        self.training_indices = np.flatnonzero(~self.is_validation)
        self.epoch_count = spec.num_epochs(len(self.training_indices))

    def get_fingerprint_tensors(self) -> list[Tensor]:
        """Return the tensors by which a checkpoint identifies the data."""
        mask = [torch.from_numpy(self.is_validation)] if self.is_validation.any() else []
        return self.samples.get_tensors() + mask


class Validator:
    """Applies early stopping and the decision threshold, for `fit` and `fit_restarts`.

    Args:
        split: The samples and their partition.
        models: The restarts.
        tensors: As for `EarlyStopping`.
        evaluate: As for `EarlyStopping`. It is not called if the validation set is empty.
        progress: Holds the history and the state of early stopping.
    """

    def __init__(
        self,
        split: ValidationSplit,
        models: Sequence[torch.nn.Module],
        tensors: Sequence[Tensor],
        evaluate: Callable[[], tuple[Tensor, Tensor]],
        progress: Progress,
    ) -> None:
        spec, weights = split.spec, split.samples.weights
        self._has_samples, self._progress = split.is_validation.any(), progress
        self._threshold = DecisionThreshold(
            models, split.targets, split.is_validation, spec, weights, split.groups
        )
        self._early_stopping = EarlyStopping(
            spec, split.epoch_count, tensors, evaluate, progress.validation
        )

    def validate_epoch(self) -> dict[str, np.ndarray]:
        """Return the validation metrics `(restarts,)` of the epoch that has just ended."""
        epoch = len(self._progress.history) + 1
        return self._early_stopping.record_epoch(epoch) if self._has_samples else {}

    def should_stop(self) -> bool:
        """Return whether early stopping ends the training."""
        return self._early_stopping.should_stop()

    def finalize_models(self) -> None:
        """Restore the kept weights, and tune the decision threshold on their outputs."""
        if self._has_samples:
            self._threshold.meet_recall(self._early_stopping.restore_kept_weights())
