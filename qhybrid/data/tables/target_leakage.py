"""Input columns that determine the target, alone or together."""

from collections.abc import Sequence

import numpy as np

from qhybrid.data.labels import MAX_NUMERIC_CLASSES
from qhybrid.data.limits import MAX_CATEGORIES
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.tables.entity_codes import MIN_ENTITY_COUNT, is_entity_code

MIN_ROWS_FOR_INFERENCE = 20
"""In fewer rows, a pattern may be chance."""

_MAX_LOG_P_VALUE = np.log(1e-3)


def duplicates_target(cells: ColumnCells, target: ColumnCells) -> bool:
    """Return whether the column is a copy of `target`, or a one-to-one relabeling of it."""
    if len(cells) < MIN_ROWS_FOR_INFERENCE:
        return False
    if cells.texts.equals(target.texts):
        return True
    has_many_values = len(target.list_distinct(MAX_NUMERIC_CLASSES + 1)) > MAX_NUMERIC_CLASSES
    if not cells.is_legacy and has_many_values and target.has_fractions():
        return False  # a response to a repeated setting, since such a target has no classes
    limit = MAX_CATEGORIES  # raised stepwise, since most columns differ from the target early
    while (count := len(cells.list_distinct(limit))) == len(target.list_distinct(limit)):
        if count < limit:
            return _has_enough_repeats(cells, target) and _count_pairs(cells, target) == count
        values, targets = (c.texts[:limit].to_pylist() for c in (cells, target))
        if 5 * count > len(cells) or len(set(zip(values, targets, strict=True))) > len(set(values)):
            break
        limit *= 16
    return False


def leaks_target(cells: ColumnCells, target: ColumnCells) -> bool:
    """Return whether each value has one target, or a flag is set only in the minority class."""
    if len(cells.list_distinct(MAX_CATEGORIES + 1)) > MAX_CATEGORIES:
        return False
    if (
        not _has_enough_repeats(cells, target)
        or len(target.list_distinct(MAX_CATEGORIES + 1)) > MAX_CATEGORIES
    ):
        return False
    if len(cells.distinct_texts) != 2 or len(target.distinct_texts) != 2:
        return _count_pairs(cells, target) == len(cells.distinct_texts)
    is_flagged, is_rare = (c.codes == (2 * c.codes.sum() <= len(c)) for c in (cells, target))
    return bool(is_flagged.sum() >= 10 and is_rare[is_flagged].all())


def identifies_entities(cells: ColumnCells, target: ColumnCells) -> bool:
    """Return whether the column holds repeated texts or integers that each have one `target`."""
    if cells.has_fractions() or len(cells.list_distinct(MIN_ENTITY_COUNT)) < MIN_ENTITY_COUNT:
        return False
    mask = ~cells.missing_mask & ~target.missing_mask
    is_numeric = bool(cells.number_mask[mask].all())
    values = cells.values if is_numeric else cells.codes
    targets = target.values if target.number_mask[mask].all() else target.codes
    return is_entity_code(values[mask], targets[mask], has_order=is_numeric)


def find_target_indicators(
    columns: Sequence[ColumnCells], target: ColumnCells
) -> list[ColumnCells]:
    """Find two-valued `columns` that together encode the `target`, as one-hot columns do.

    Each flags rows of one class, they hardly overlap, and the unflagged rows have one class too.
    """
    binary = [cells for cells in columns if len(cells.list_distinct(3)) == 2]
    if len(binary) < 2 or not 2 <= len(target.list_distinct(MAX_CATEGORIES + 1)) <= MAX_CATEGORIES:
        return []
    classes, class_counts, flags = target.codes, np.bincount(target.codes), []
    for cells in binary:
        for mask in (cells.codes == 0, cells.codes == 1):
            counts = np.bincount(classes[mask])
            if counts.max() >= 0.98 * counts.sum():  # tolerates a few mislabeled rows
                flags.append((cells, mask, counts.argmax()))
    indicators, is_covered, log_p_value = [], np.zeros(len(target), bool), 0.0
    for cells, mask, class_index in sorted(flags, key=lambda flag: -flag[1].sum()):
        new_count = np.count_nonzero(mask & ~is_covered)
        if cells in indicators or 3 * new_count < 2 * mask.sum():
            continue
        indicators.append(cells)
        is_covered |= mask
        # Among many sparse columns, some flag a single class by chance.
        log_p_value += new_count * np.log(class_counts[class_index] / len(target))
        log_p_value += np.log(len(binary))
    remaining = np.bincount(classes[~is_covered], minlength=1)
    tolerance = 0.02 * min(is_covered.sum(), remaining.sum())
    is_determined = remaining.sum() - remaining.max() <= tolerance
    if is_determined and log_p_value < _MAX_LOG_P_VALUE:
        return indicators
    if len(class_counts) != 2:
        return []
    return _find_sibling_flags(binary, classes == 0) or _find_sibling_flags(binary, classes == 1)


def _find_sibling_flags(
    columns: Sequence[ColumnCells], target_mask: np.ndarray
) -> list[ColumnCells]:
    """Find binary `columns` whose flags exclude each other and the rows in `target_mask`.

    They are the other columns of a one-hot target, even if one class has no column. Both
    exclusions must be significant, since independent rare flags seldom overlap either.
    """
    flags = [(cells, cells.codes == code) for cells in columns for code in (0, 1)]
    siblings, is_covered, log_p_disjoint = [], np.zeros(len(target_mask), bool), 0.0
    for cells, mask in sorted(flags, key=lambda flag: -flag[1].sum()):
        if not (mask & (is_covered | target_mask)).any():
            log_p_disjoint += _compute_log_p_disjoint(mask, is_covered)
            siblings.append(cells)
            is_covered |= mask
    log_p_value = max(log_p_disjoint, _compute_log_p_disjoint(is_covered, target_mask))
    if log_p_value + len(siblings) * np.log(len(columns)) >= _MAX_LOG_P_VALUE:
        return []
    # A further exclusive flag that is set together with the target shows a one-hot feature.
    is_feature = any(
        not (mask & is_covered).any()
        and _compute_log_p_disjoint(mask, is_covered) < _MAX_LOG_P_VALUE
        for _, mask in flags
    )
    return [] if is_feature else siblings


def _compute_log_p_disjoint(mask: np.ndarray, other_mask: np.ndarray) -> float:
    """Return the log probability that independent masks of these sizes have no row in common."""
    return float(mask.sum() * np.log1p(-other_mask.mean()))


def _has_enough_repeats(cells: ColumnCells, target: ColumnCells) -> bool:
    """Return whether values repeat often enough for a pairing with `target` to be significant."""
    return (
        len(cells) >= max(MIN_ROWS_FOR_INFERENCE, 5 * len(cells.distinct_texts))
        and len(target.list_distinct(2)) > 1
    )


def _count_pairs(cells: ColumnCells, target: ColumnCells) -> int:
    """Count the distinct pairs of a value and a target."""
    codes = cells.codes.astype(np.int64)
    return len(np.unique(codes * len(target.distinct_texts) + target.codes))
