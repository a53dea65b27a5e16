"""The logit offsets that balance the classes or reach a target recall."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.data.labels import find_label_indices
from qhybrid.models import Predictor
from qhybrid.models.decision import compute_balanced_offsets, compute_recall_offsets
from qhybrid.training.spec import TrainingSpec


def select_recall_class(
    model: Any, targets: np.ndarray, is_validation: np.ndarray, spec: TrainingSpec
) -> int:
    """Return the index of the class that `spec.recall` applies to.

    Args:
        model: A `Predictor` with class labels.
        targets: The class index of each training sample.
        is_validation: The mask of the validation samples.
        spec: Has `recall_class`. Default: the rarest class, and the last one of a tie.

    Raises:
        ValueError: If no decision threshold can be selected for that class.
    """
    if not isinstance(model, Predictor):
        raise ValueError(
            f"recall={spec.recall} requires a Predictor to store the decision threshold, "
            f"got {type(model).__name__}"
        )
    if (labels := model.schema.labels) is None:
        raise ValueError(
            f"recall={spec.recall} needs classes, but the target is numeric; --above binarizes it"
        )
    classes, counts = np.unique(targets, return_counts=True)
    index = int(classes[counts == counts.min()][-1])
    if spec.recall_class is not None:
        (index,) = find_label_indices([spec.recall_class], labels, "the data")
    if index not in targets[is_validation]:
        raise ValueError(
            f"recall={spec.recall} needs validation samples of the class {labels[index]!r}, "
            "but it has only one sample or group"
        )
    return index


class DecisionThreshold:
    """Sets the logit offsets of `Predictor` models.

    The constructor validates `spec.recall` and applies `spec.balanced`.

    Args:
        models: The restarts.
        targets: The targets of all training samples.
        is_validation: The mask of the validation samples.
        spec: Has `balanced`, `recall` and `recall_class`.
        weights: The sample weights.
        groups: The group of each sample.
    """

    def __init__(
        self,
        models: Sequence[Any],
        targets: np.ndarray,
        is_validation: np.ndarray,
        spec: TrainingSpec,
        weights: Tensor | None = None,
        groups: Any = None,
    ) -> None:
        self._groups = None if groups is None else np.asarray(groups)[is_validation]
        self._models, self._targets, self._recall = models, targets[is_validation], spec.recall
        self._class_index = (
            select_recall_class(models[0], targets, is_validation, spec) if spec.recall else 0
        )
        for model in models:
            labels = model.schema.labels if isinstance(model, Predictor) else None
            if labels and spec.balanced is not None:
                offsets = _compute_weighted_offsets(targets, len(labels), weights)
                model.offsets = offsets if spec.balanced else None

    def meet_recall(self, outputs: np.ndarray) -> None:
        """Tune each model's offsets on the validation `outputs (restarts, samples, classes)`."""
        if not self._recall:
            return
        for model, logits in zip(self._models, outputs, strict=True):
            initial = np.zeros(logits.shape[1]) if model.offsets is None else model.offsets
            model.offsets = compute_recall_offsets(
                logits, self._targets, initial, self._class_index, self._recall, self._groups
            )


def _compute_weighted_offsets(
    targets: np.ndarray, num_classes: int, weights: Tensor | None
) -> np.ndarray:
    """Return balanced offsets, with each class's prior taken from its samples' `weights`."""
    offsets = compute_balanced_offsets(targets, num_classes)
    if weights is not None:
        for index in np.unique(targets):
            offsets[index] -= np.log(weights.numpy(force=True)[targets == index].mean() or 1)
    return offsets
