"""Detection of entity identifiers, such as part or patient codes, from their values."""

import numpy as np

from qhybrid.data.labels import MAX_NUMERIC_CLASSES

MIN_ENTITY_COUNT = 10
_MIN_COUNT_WITH_TOLERANCE = 20  # fewer values may be a category with a strong effect
_MIN_EXPECTED_MISMATCHES = 10
_PROBE_SIZE = 5000


def is_entity_code(values: np.ndarray, targets: np.ndarray, *, has_order: bool) -> bool:
    """Return whether many repeated `values` each have one target, which invites memorization.

    Args:
        values: Integers `(n,)`.
        targets: `(n,)`, without missing values. Many distinct floats are a regression target.
        has_order: The `values` are numbers. They are then a feature, and no code, if adjacent
            ones have similar targets.
    """
    step = 1 + len(values) // _PROBE_SIZE  # most columns fail on a sample, which sorts faster
    if _compare_targets(values[::step], targets[::step])[0] > 0.5:
        return False
    # Few values with very many samples each are sub-classes, such as the kinds of a defect.
    if (value_count := len(np.unique(values))) < max(MIN_ENTITY_COUNT, np.sqrt(len(values)) / 2):
        return False
    if value_count == len(np.unique(targets)) and not _is_continuous(targets):
        return False  # the classes under other names
    within, between = _compare_targets(values, targets)
    tolerance = 0.01 if value_count >= _MIN_COUNT_WITH_TOLERANCE else 0.0
    return within <= tolerance and (between >= 0.5 or not has_order)


def _compare_targets(values: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Return the mean distance of the targets of equal `values`, and that of adjacent ones.

    Both are 1 for random targets, and NaN if too few values repeat to tell.
    """
    order = values.argsort(kind="stable")
    targets, is_repeat = targets[order], np.diff(values[order]) == 0
    mismatch_rate = 1 - np.sum((np.unique(targets, return_counts=True)[1] / len(targets)) ** 2)
    if mismatch_rate * is_repeat.sum() < _MIN_EXPECTED_MISMATCHES or is_repeat.all():
        return np.nan, np.nan
    if _is_continuous(targets):
        distances = np.diff(targets) ** 2 / (2 * targets.var())
    else:
        distances = (targets[1:] != targets[:-1]) / mismatch_rate
    return float(distances[is_repeat].mean()), float(distances[~is_repeat].mean())


def _is_continuous(targets: np.ndarray) -> bool:
    return targets.dtype.kind == "f" and len(np.unique(targets)) > MAX_NUMERIC_CLASSES
