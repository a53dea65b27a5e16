"""Greedy column coloring of a sparse Jacobian: no row has two nonzeros in columns of one color.

Columns are colored in the order of a maximum cardinality search, with Kempe chain interchanges.
A resumed run must get the groups that it has paid for, so the result depends on no library's
algorithm and on no random generator.
"""

from itertools import islice, permutations

import numpy as np
from scipy.sparse import csr_array

_MAX_KEMPE_ATTEMPTS = 20_000
# The columns of one color, each with its nonzero rows as a bit mask.
_ColorClass = dict[int, int]


def color_columns(sparsity: np.ndarray) -> np.ndarray:
    """Return a color from 0 for each column of the boolean matrix `sparsity`."""
    masks = [int.from_bytes(packed) for packed in np.packbits(sparsity.T, axis=1).tolist()]
    color_classes: list[_ColorClass] = []
    row_masks: list[int] = []
    min_color_count = sparsity.sum(1).max()
    for column in _order_by_max_cardinality(sparsity):
        mask = masks[column]
        color = next(
            (index for index, row_mask in enumerate(row_masks) if not row_mask & mask), None
        )
        if color is None and len(color_classes) >= min_color_count:
            color = _free_color(color_classes, mask)
            row_masks = [sum(color_class.values()) for color_class in color_classes]
        if color is None:
            color = len(color_classes)
            color_classes.append({})
            row_masks.append(0)
        color_classes[color][column] = mask
        row_masks[color] |= mask
    result = np.empty(len(masks), int)
    for group_color, color_class in enumerate(color_classes):
        result[list(color_class)] = group_color
    return result


def _order_by_max_cardinality(sparsity: np.ndarray) -> list[int]:
    """Order the columns by maximum cardinality search, which is optimal for interval graphs."""
    patterns, pattern_indices = np.unique(sparsity.T, axis=0, return_inverse=True)
    table = csr_array(patterns)
    conflicts = table @ table.T
    neighbor_counts, ranks = np.zeros(len(patterns)), np.empty(len(patterns), int)
    for rank in range(len(patterns)):
        pattern = neighbor_counts.argmax()
        ranks[pattern], neighbor_counts[pattern] = rank, -np.inf
        neighbor_counts[
            conflicts.indices[conflicts.indptr[pattern] : conflicts.indptr[pattern + 1]]
        ] += 1
    return np.argsort(ranks[pattern_indices.ravel()], kind="stable").tolist()


def _free_color(color_classes: list[_ColorClass], mask: int) -> int | None:
    """Free a color for `mask` by a Kempe chain interchange, which a ring of qubits requires."""
    for (color, first), (_, second) in islice(
        permutations(enumerate(color_classes), 2), _MAX_KEMPE_ATTEMPTS
    ):
        outgoing = _select_overlapping(first, mask)
        incoming: _ColorClass = {}
        while not (row_mask := sum(incoming.values())) & mask:
            outgoing |= _select_overlapping(first, row_mask)
            if (extended := _select_overlapping(second, sum(outgoing.values()))) == incoming:
                for source, target, moved in (first, second, outgoing), (second, first, incoming):
                    target.update({column: source.pop(column) for column in moved})
                return color
            incoming = extended
    return None


def _select_overlapping(color_class: _ColorClass, mask: int) -> _ColorClass:
    return {
        column: column_mask for column, column_mask in color_class.items() if column_mask & mask
    }
