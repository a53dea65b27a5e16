"""Comparison of a cell with statistics of its column, within rounding tolerance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qhybrid.data.parsing.column_parser import ColumnCells

# Among more rows, one of medians or standard deviations has a negligible effect.
_MAX_SORTED_ROWS = 20_000


class NumericColumn(NamedTuple):
    """A column's values, a sample of them, and the unit of their last decimal place."""

    cells: ColumnCells
    values: np.ndarray
    reference: np.ndarray
    resolution: float


def match_statistic(
    column: NumericColumn, row: int, block: slice, names: Sequence[str]
) -> tuple[str, float] | None:
    """Return the statistic of `block` that the cell equals, and the p-value of that match."""
    value, values = column.values[row], column.values[block]
    if block.start <= row < block.stop:
        values = np.delete(values, row - block.start)
    if (is_missing := np.isnan(values)).any():
        values = values[~is_missing]
    if len(values) < 2:
        return None
    # The cell is rounded, and so may be the values that it was computed from.
    unit = min(
        float(get_resolution(np.array([value]))[0]), max(column.resolution, abs(value) / 100)
    )
    noise = column.resolution * np.sqrt(len(values)) * (column.resolution < 1)
    for name in names:
        tolerance = unit / 2 + 1e-9 * abs(value) + (noise if name == "sum" else noise / len(values))
        if any(abs(value - expected) <= tolerance for expected in _compute_statistic(name, values)):
            if np.ptp(values) == 0 and name != "sum":
                return name, 1.0
            distances = np.sort(abs(column.reference - value))[1:]  # without the cell itself
            frequency = np.mean(distances <= tolerance)
            p_value = max(frequency, tolerance / max(np.median(distances), tolerance))
            is_outlier = name == "sum" and abs(value) > abs(values).max()
            return name, float(p_value) / (len(values) if is_outlier else 1)
    return None


def _compute_statistic(name: str, values: np.ndarray) -> list[float]:
    """Return the values that the statistic `name` has under its usual definitions."""
    if name in ("median", "standard deviation"):
        if len(values) > _MAX_SORTED_ROWS:
            return []
        return [np.median(values)] if name == "median" else [values.std(), values.std(ddof=1)]
    functions: dict[str, Callable] = {
        "sum": np.sum,
        "mean": np.mean,
        "minimum": np.min,
        "maximum": np.max,
        "count": len,
    }
    return [functions[name](values)]


def get_resolution(values: np.ndarray) -> np.ndarray:
    """Return the unit of each value's last decimal place, from 1 down to 1e-10."""
    resolution = np.full(len(values), 1e-10)
    for decimals in range(9, -1, -1):
        resolution[values.round(decimals) == values] = 10.0**-decimals
    return resolution
