"""Distinction between a row counter, which leaks the sort order, and a swept parameter."""

import re

import numpy as np

from qhybrid.data.labels import MAX_NUMERIC_CLASSES
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.tables.target_leakage import MIN_ROWS_FOR_INFERENCE

# A unit in brackets, or a physical quantity.
_MEASUREMENT_NAME_PATTERN = re.compile(
    r"\S\s*[(\[][^\d\s]\S{0,7}[)\]]$|°|(?<![a-z])(temp|temperatur[ea]?|pressure|voltage|current|"
    r"frequency|speed|angle|dose|age|load|force|wavelength|concentration|distance)(?![a-z])",
    re.IGNORECASE,
)
_BIN_COUNT = 4


def is_counter(cells: ColumnCells) -> bool:
    """Return whether the values are nearly unique, mostly consecutive integers, in any order."""
    if not cells.decimal_marks or cells.has_fractions():
        return False
    values = np.sort(cells.parse_values(max(cells.decimal_marks))[cells.number_mask])
    steps, min_count = np.diff(values), max(MIN_ROWS_FOR_INFERENCE, 0.95 * len(cells))
    if np.count_nonzero(steps) + 1 < min_count:
        return False
    return bool(np.median(steps[steps > 0]) == 1)


def is_swept_parameter(cells: ColumnCells, target: ColumnCells) -> bool:
    """Return whether a column of consecutive integers is a parameter that `target` depends on.

    Sorting by the target leaves it exactly ordered along a counter, whereas a response is smooth
    or noisy. A sharp threshold equals a table sorted by class, so there only the name can tell.
    """
    if _MEASUREMENT_NAME_PATTERN.search(cells.name):
        return True
    rows = np.flatnonzero(~np.isnan(cells.values))
    rows = rows[cells.values[rows].argsort(kind="stable")]
    counts_from_one = cells.values[rows[0]] in (0, 1)
    if (
        target.decimal_marks
        and len(target.list_distinct(MAX_NUMERIC_CLASSES + 1)) > MAX_NUMERIC_CLASSES
    ):
        values = target.values[rows]
        quantiles = np.quantile(values, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
        is_plausible = not counts_from_one or _depends_on_position(quantiles.searchsorted(values))
        return is_plausible and not _is_sorted_sample(values)
    classes = target.codes[rows]
    run_lengths = np.diff(np.flatnonzero(np.diff(classes, prepend=-1, append=-1)))
    is_in_blocks = len(run_lengths) <= len(target.distinct_texts) or np.median(run_lengths) > 4
    return not counts_from_one and not is_in_blocks and _depends_on_position(classes)


def _is_sorted_sample(values: np.ndarray) -> bool:
    """Return whether `values` are monotonic, with the irregular steps of a sorted random sample."""
    steps = np.diff(values)
    if min(np.mean(steps > 0), np.mean(steps < 0)) > 0.02:
        return False
    # The ratio of these medians is 1 for exponential spacings, and near 0 on a smooth curve.
    return bool(np.median(np.abs(np.diff(steps))) >= 0.6 * np.median(np.abs(steps)))


def _depends_on_position(classes: np.ndarray) -> bool:
    """Test by chi-squared, at four standard deviations, whether `classes` vary by quarter."""
    _, classes = np.unique(classes, return_inverse=True)
    counts = np.zeros((_BIN_COUNT, classes.max() + 1))
    np.add.at(counts, (np.arange(len(classes)) * _BIN_COUNT // len(classes), classes), 1)
    expected = np.outer(counts.sum(1), counts.sum(0)) / len(classes)
    degrees = (_BIN_COUNT - 1) * classes.max()
    return bool(((counts - expected) ** 2 / expected).sum() > degrees + 4 * np.sqrt(2 * degrees))
