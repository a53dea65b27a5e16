"""Decision rules: one offset for each class, added to the logits before the argmax.

Probabilities are computed from the logits alone, so the offsets do not affect their calibration.
"""

import math

import numpy as np


def compute_balanced_offsets(targets: np.ndarray, num_classes: int) -> np.ndarray:
    """Compute the offsets that maximize balanced accuracy (logit adjustment).

    With calibrated probabilities, the optimal rule divides each by the prior of its class.

    Args:
        targets: The class index of each training sample.
        num_classes: The number of outputs.
    """
    counts = np.maximum(np.bincount(targets, minlength=num_classes), 1)
    return np.log(counts.max() / counts)


def compute_recall_offsets(
    logits: np.ndarray,
    targets: np.ndarray,
    offsets: np.ndarray,
    label_index: int,
    recall: float,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Adjust the offset of one class so that its expected recall on new samples is `recall`.

    This is a split conformal quantile: the threshold that detects k of n validation groups detects
    k / (n + 1) of new ones on average. If there are too few groups to guarantee `recall`, the
    result detects all of them, and is at least as large as `offsets`.

    Args:
        logits: The validation samples' logits, `(samples, classes)`.
        targets: Their class indices.
        offsets: The initial offsets, which the other classes keep.
        label_index: The class to detect.
        recall: The target recall of that class.
        groups: The group of each sample, `(samples,)`. Default: one group per sample.
    """
    class_logits = logits[targets == label_index].astype(np.float64)
    if not len(class_logits):
        raise ValueError(
            f"recall={recall} requires validation samples of class {label_index}, got none"
        )
    competing_logits = np.delete(class_logits + offsets, label_index, axis=1).max(1)
    thresholds = np.sort(competing_logits - class_logits[:, label_index])
    group_count = (
        len(class_logits) if groups is None else len(np.unique(groups[targets == label_index]))
    )
    target_rank = math.ceil(recall * (group_count + 1))
    sample_rank = math.ceil(min(target_rank, group_count) * len(class_logits) / group_count)
    adjusted_offsets = offsets.astype(np.float64)
    # The margin keeps the last sample detected despite float32 rounding.
    adjusted_offsets[label_index] = thresholds[sample_rank - 1] + 1e-4
    return adjusted_offsets if target_rank <= group_count else np.maximum(adjusted_offsets, offsets)
