"""The assignment of rows to the tiles of each circuit."""

from typing import NamedTuple

import numpy as np

IDLE = -1


class TileAssignment(NamedTuple):
    """The row and the measurement basis of each tile in each circuit.

    Attributes:
        rows: Row indices `(circuits, tiles)`, or `IDLE` for an unused tile.
        bases: Basis indices `(circuits, tiles)`, or `IDLE` for an unused tile.
        source_rows: For each row, the index of the equal row that runs on its behalf.
        repeat_counts: For each source row, the number of times that it runs in each basis.
    """

    rows: np.ndarray
    bases: np.ndarray
    source_rows: np.ndarray
    repeat_counts: np.ndarray

    def gather_values(self, contributions: np.ndarray) -> np.ndarray:
        """Reduce `contributions` `(circuits, tiles, observables)` to the values of each row."""
        totals = np.zeros((len(self.source_rows), contributions.shape[2]))
        np.add.at(totals, self.rows[self.rows != IDLE], contributions[self.rows != IDLE])
        return (totals / self.repeat_counts[:, None])[self.source_rows]


def assign_tiles(
    angles: np.ndarray, bundles: np.ndarray | None, num_bases: int, max_tiles: int
) -> TileAssignment:
    """Assign the distinct bundles to tiles round-robin. Without `bundles`, each row is a bundle.

    Equal bundles share one result and its shot noise, which in a sum of m values grows as m
    instead of sqrt(m). To reduce that, a bundle with multiplicity m runs floor(sqrt(m)) times.
    """
    # Adding zero converts -0.0 to 0.0.
    _, row_ids, _ = _find_unique_rows(angles + 0.0)
    labels = np.arange(len(angles)) if bundles is None else bundles
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)

    source_rows, repeat_counts = np.empty(len(angles), np.intp), np.ones(len(angles), np.intp)
    blocks = []
    for size in np.unique(sizes)[::-1]:
        members = order[starts[sizes == size, None] + np.arange(size)]
        first_indices, inverse, counts = _find_unique_rows(row_ids[members])
        unique_bundles, repeats = members[first_indices], np.sqrt(counts).astype(np.intp)
        source_rows[members] = unique_bundles[inverse]
        repeat_counts[unique_bundles] = repeats[:, None]
        blocks.append(np.repeat(unique_bundles, repeats * num_bases, axis=0))

    # A unit is one run of one bundle in one basis.
    unit_sizes = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
    num_tiles = _select_tile_count(unit_sizes, max_tiles)
    unit_ends = _compute_unit_ends(unit_sizes, num_tiles)
    unit_indices = np.repeat(np.arange(len(unit_sizes)), unit_sizes)
    circuit_indices = (
        unit_ends.ravel()[unit_indices]
        - np.cumsum(unit_sizes)[unit_indices]
        + np.arange(len(unit_indices))
    )
    rows, bases = np.full((2, unit_ends.max(), num_tiles), IDLE)
    rows[circuit_indices, unit_indices % num_tiles] = np.concatenate(
        [block.ravel() for block in blocks]
    )
    bases[circuit_indices, unit_indices % num_tiles] = unit_indices % num_bases
    return TileAssignment(rows, bases, source_rows, repeat_counts)


def _find_unique_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first indices, the inverse indices and the counts of the unique rows."""
    table = np.ascontiguousarray(table if table.shape[1] else np.zeros((len(table), 1)))
    keys = table.view(np.dtype((np.void, table.shape[1] * table.itemsize))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True, return_counts=True)[1:]


def _compute_unit_ends(unit_sizes: np.ndarray, num_tiles: int) -> np.ndarray:
    """Return the exclusive end circuit of each unit under a round-robin assignment to tiles."""
    return np.pad(unit_sizes, (0, -len(unit_sizes) % num_tiles)).reshape(-1, num_tiles).cumsum(0)


def _select_tile_count(unit_sizes: np.ndarray, max_tiles: int) -> int:
    """Return the minimum tile count with the fewest circuits, since later tiles are noisier."""
    rounds = -(-len(unit_sizes) // max_tiles)
    tile_counts = range(-(-len(unit_sizes) // rounds), max_tiles + 1)
    return min(tile_counts, key=lambda count: unit_sizes[::count].sum())
