"""Detection of duplicate rows that are too improbable to be independent samples."""

from collections.abc import Iterator

import numpy as np

_VALUES_PER_CHUNK = 2**15
_FALSE_DISCOVERY_RATE = 0.1
_MAX_EXPECTED_FOR_ONE_REPEAT = 0.01
_MIN_GRID_DENSITY = 0.25
_MAX_LEVELS = 10  # A column with at most this many values is discrete, regardless of the row count.


def find_copied_rows(rows: np.ndarray) -> np.ndarray | None:
    """Return a code `(n,)` that is equal for copies and -1 for other rows, or None without any.

    The distinct rows are ranked by their probability if the columns were independent. Repeats
    count as copies up to the last rank at which chance accounts for under a tenth of them.

    Args:
        rows: `(n, features)`. NaN equals NaN.
    """
    hashes = _hash_rows(rows)
    if np.diff(np.sort(hashes)).all():
        return None
    _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    distinct_indices = np.empty(len(counts), np.intp)
    distinct_indices[codes] = np.arange(len(codes))

    expected = np.full(len(distinct_indices), float(len(distinct_indices)))
    for variable in _encode_variables(rows, distinct_indices):
        expected *= (np.bincount(variable) / len(variable))[variable]
        if expected.sum() < _MAX_EXPECTED_FOR_ONE_REPEAT:  # further columns only lower it
            break
    order = np.argsort(expected)
    # Rows of equal probability share a rank, so that their order has no effect.
    rank = np.searchsorted(expected[order], expected[order], "right") - 1
    observed = np.cumsum(counts[order] > 1)[rank]
    expected_repeats = np.cumsum(-np.expm1(-expected[order]))[rank]
    limit = _FALSE_DISCOVERY_RATE * (observed - 1) + _MAX_EXPECTED_FOR_ONE_REPEAT
    significant = np.flatnonzero(expected_repeats <= limit)
    if not len(significant) or _is_dense_grid(rows, distinct_indices):
        return None
    is_copied = (counts > 1) & (expected <= expected[order[significant[-1]]])
    return np.where(is_copied[codes], codes, -1)


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row: the sum of SplitMix64 over its salted values."""
    salts = np.arange(1, rows.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes = np.empty(len(rows), np.uint64)
    chunk_size = max(1, _VALUES_PER_CHUNK // rows.shape[1])
    for start in range(0, len(rows), chunk_size):
        values = np.add(rows[start : start + chunk_size], 0.0, dtype=np.float64)  # -0.0 becomes 0.0
        values[np.isnan(values)] = np.nan
        bits = values.view(np.uint64) + salts
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
        hashes[start : start + chunk_size] = (bits ^ bits >> np.uint64(31)).sum(1)
    return hashes


def _encode_variables(rows: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the value codes of each column at `indices`. A one-hot block is one variable."""
    block = np.zeros(len(indices), np.intp)
    for column in rows.T:
        values, codes = np.unique(column[indices], return_inverse=True)
        if np.count_nonzero(~np.isnan(values)) != 2:
            yield codes
            continue
        if block[codes == 1].any():
            yield block
            block = np.zeros_like(block)
        block[codes == 1] = block.max() + 1
    yield block


def _is_dense_grid(rows: np.ndarray, distinct_indices: np.ndarray) -> bool:
    """Return whether a few discrete columns determine the rows and fill their value grid.

    The other columns are then derived from those, and are no evidence of copying.
    """
    max_levels = max(_MAX_LEVELS, len(distinct_indices) // 2)
    joint, joint_count, grid_size = np.zeros(len(distinct_indices), np.intp), 1, 1
    # A sample gives a lower bound on the level count, which avoids sorting continuous columns.
    sample = rows[distinct_indices[:2000]]
    levels = np.array([len(np.unique(column)) for column in sample.T])
    if levels.min() > max(_MAX_LEVELS, 0.9 * len(sample)):
        return False
    variables = [
        codes for codes in _encode_variables(rows, distinct_indices) if codes.max() < max_levels
    ]
    for variable in sorted(variables, key=np.max):
        level_count = np.count_nonzero(np.bincount(variable))
        cells, refined = np.unique(joint * (variable.max() + 1) + variable, return_inverse=True)
        if len(cells) > joint_count:
            joint, joint_count, grid_size = refined, len(cells), grid_size * int(level_count)
        if _MIN_GRID_DENSITY * grid_size > len(distinct_indices):
            return False
    return joint_count == len(distinct_indices)
