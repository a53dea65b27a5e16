"""Detection of near-duplicate images by the correlation of their thumbnails."""

from typing import NamedTuple

import numpy as np

from qhybrid.data.splitting.nearest_neighbors import find_nearest_neighbors, normalize_rows

_THUMBNAIL_SIDE = 32
# In thumbnail pixels. Separates the low frequencies, which are robust to noise, from the high ones.
_BLUR_SIGMA = 1.0
_NEIGHBOR_COUNT = 16
_MIN_CORRELATION = 0.8
_MAX_IMAGES_FOR_LOOSE_THRESHOLDS = 2000


class _Thresholds(NamedTuple):
    distance_ratio: (
        float  # Required ratio of the last neighbor's distance, 1 - correlation, to the pair's.
    )
    sufficient_correlation: float  # Low-frequency correlation that suffices without the ratio test.


_LOOSE_THRESHOLDS = _Thresholds(4, 0.99)
_STRICT_THRESHOLDS = _Thresholds(15, 0.999)


def group_near_duplicates(
    images: np.ndarray, strata: np.ndarray
) -> tuple[np.ndarray | None, list[str]]:
    """Find images that differ in little but brightness, contrast and noise.

    Args:
        images: `(n, channels, height, width)`.
        strata: Each image's class `(n,)`; zeros for regression.

    Returns:
        A group `(n,)` for each image, or None if there are no duplicates; and notes for the user.
    """
    neighbors_by_band, image_count, notes = (
        _find_neighbors_by_band(_compute_thumbnails(images)),
        len(images),
        [],
    )
    isolated_pairs, correlated_pairs = _find_duplicate_pairs(neighbors_by_band, _LOOSE_THRESHOLDS)
    # In a large set of simple images, such as digits, a few are similar by chance.
    if (
        image_count > _MAX_IMAGES_FOR_LOOSE_THRESHOLDS
        and len(np.union1d(isolated_pairs, correlated_pairs)) < 0.15 * image_count
    ):
        isolated_pairs, correlated_pairs = _find_duplicate_pairs(
            neighbors_by_band, _STRICT_THRESHOLDS
        )
    groups = label_components(np.hstack([isolated_pairs, correlated_pairs]), image_count)
    if oversized_groups := _find_oversized_groups(
        groups, strata
    ):  # Parts in one fixture all have similar low frequencies.
        members = np.concatenate(oversized_groups)
        groups[members] = groups.max() + 1 + label_components(isolated_pairs, image_count)[members]
    if oversized_groups := _find_oversized_groups(groups, strata):
        members = np.concatenate(oversized_groups)
        groups[members] = groups.max() + 1 + np.arange(len(members))
        notes.append(
            f"{len(members)} images look like most others of their class, and are split freely. If "
            "they show only a few parts, the score is too high; name the parts with --group"
        )
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return groups if sizes.max() > 1 else None, notes


def _find_oversized_groups(groups: np.ndarray, strata: np.ndarray) -> list[np.ndarray]:
    """Return the members of each group that spans much of the dataset or most of a class."""
    sizes, size_threshold = np.bincount(groups), len(groups) / 10
    (group, stratum), counts = np.unique([groups, strata], axis=1, return_counts=True)
    whole_classes = np.unique(group[(counts > 0.8 * np.bincount(strata)[stratum]) & (counts > 1)])
    is_oversized = sizes > max(size_threshold, 50)
    is_oversized[whole_classes] |= sizes[whole_classes].sum() > size_threshold
    return [np.flatnonzero(groups == group_index) for group_index in np.flatnonzero(is_oversized)]


def _compute_thumbnails(images: np.ndarray) -> np.ndarray:
    """Return grayscale thumbnails `(n, height, width)`. A constant image maps to exactly zero."""
    row_matrix, column_matrix = map(_build_pooling_matrix, images.shape[2:])
    thumbnails = np.empty((len(images), len(row_matrix), len(column_matrix)), np.float32)
    chunk_size = max(1, 2**20 // images[0].size)
    for start in range(0, len(images), chunk_size):
        gray = images[start : start + chunk_size].mean(1, dtype=np.float32)
        thumbnails[start : start + chunk_size] = (
            row_matrix @ (gray - gray[:, :1, :1]) @ column_matrix.T
        )
    return thumbnails


def _build_pooling_matrix(side: int) -> np.ndarray:
    """Return the average-pooling matrix that reduces an axis of length `side` to thumbnail size."""
    size = min(side, _THUMBNAIL_SIDE)
    bin_mask = np.arange(side) * size // side == np.arange(size)[:, None]
    return (bin_mask / bin_mask.sum(1, keepdims=True)).astype(np.float32)


def _build_blur_matrix(side: int) -> np.ndarray:
    from scipy.ndimage import gaussian_filter1d

    return gaussian_filter1d(
        np.eye(side, dtype=np.float32), _BLUR_SIGMA * side / _THUMBNAIL_SIDE, axis=0
    )


def _find_neighbors_by_band(thumbnails: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Find the nearest neighbors in the low-pass and in the high-pass filtered `thumbnails`.

    Both are needed, since the high frequencies of a smooth image are only noise.
    """
    row_matrix, column_matrix = map(_build_blur_matrix, thumbnails.shape[1:])
    low_pass = row_matrix @ thumbnails @ column_matrix.T
    thumbnails -= low_pass
    low_pass -= low_pass.mean((1, 2), keepdims=True)
    k = min(_NEIGHBOR_COUNT, max(len(low_pass) // 2, 2))
    return [
        find_nearest_neighbors(normalize_rows(band.reshape(len(band), -1)), k)
        for band in (low_pass, thumbnails)
    ]


def _find_duplicate_pairs(
    neighbors_by_band: list[tuple[np.ndarray, np.ndarray]], thresholds: _Thresholds
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs `(2, m)` that pass the distance ratio test, and the correlation test."""

    def select_pairs(indices: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.stack([np.nonzero(mask)[0], indices[mask]])

    isolated_pairs = []
    for indices, correlations in neighbors_by_band:
        distances = np.maximum(1 - correlations, 1e-6)  # Smaller distances are rounding error.
        is_isolated = (correlations > _MIN_CORRELATION) & (
            thresholds.distance_ratio * distances < distances[:, -1:]
        )
        isolated_pairs.append(select_pairs(indices, is_isolated))
    indices, correlations = neighbors_by_band[0]
    return np.hstack(isolated_pairs), select_pairs(
        indices, correlations > thresholds.sufficient_correlation
    )


def label_components(pairs: np.ndarray, node_count: int) -> np.ndarray:
    """Return the connected component of each of `node_count` nodes, given edges `pairs (2, m)`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    adjacency = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(node_count, node_count))
    return connected_components(adjacency, directed=False)[1]
