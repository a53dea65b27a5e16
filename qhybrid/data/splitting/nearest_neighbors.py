"""Approximate nearest neighbors by random projection trees, in O(n log n) time."""

import numpy as np

_PROJECTION_DIMENSION = 128  # Large sets are projected to this many dimensions.
_MAX_LEAF_SIZE = 256
_TREE_COUNT = 6
_MAX_VECTORS_FOR_EXACT_SEARCH = 2048


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale the rows of `vectors` to length 1, in place. Zeros stay zeros."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-18)[:, None]
    return vectors


def find_nearest_neighbors(vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the `k` nearest neighbors of each vector by cosine similarity, deterministically.

    A large set is partitioned by random hyperplanes, which seldom separate close vectors. Each leaf
    of several such trees is searched exhaustively.

    Args:
        vectors: Unit vectors `(n, dimensions)` in float32.
        k: The number of neighbors, less than 128.

    Returns:
        The indices `(n, k)` of the neighbors, nearest first, and their inner products `(n, k)`.
    """
    if len(vectors) <= _MAX_VECTORS_FOR_EXACT_SEARCH:
        return _search_exhaustively(vectors, k)
    generator = np.random.default_rng(0)
    if vectors.shape[1] > _PROJECTION_DIMENSION:
        axes = np.linalg.qr(generator.normal(size=(vectors.shape[1], _PROJECTION_DIMENSION)))[0]
        vectors = normalize_rows(vectors @ axes.astype(np.float32))
    indices = np.empty((len(vectors), _TREE_COUNT * k), np.int32)
    products = np.empty(indices.shape, np.float32)
    for tree_columns in (slice(start, start + k) for start in range(0, _TREE_COUNT * k, k)):
        for leaf in _partition_into_leaves(vectors, generator):
            leaf_indices, products[leaf, tree_columns] = _search_exhaustively(vectors[leaf], k)
            indices[leaf, tree_columns] = leaf[leaf_indices]

    indices, products = _reorder_neighbors(indices, products, indices.argsort(1))
    products[:, 1:][indices[:, 1:] == indices[:, :-1]] = -1  # Duplicates from several trees.
    return _reorder_neighbors(indices, products, np.argsort(-products, 1)[:, :k])


def _partition_into_leaves(vectors: np.ndarray, generator: np.random.Generator) -> list[np.ndarray]:
    leaves = [np.arange(len(vectors))]
    while len(leaves[0]) > _MAX_LEAF_SIZE:
        projections = vectors @ generator.standard_normal(vectors.shape[1], np.float32)
        ordered = (leaf[np.argsort(projections[leaf], kind="stable")] for leaf in leaves)
        leaves = [half for leaf in ordered for half in np.array_split(leaf, 2)]
    return leaves


def _search_exhaustively(vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    products = vectors @ vectors.T
    np.fill_diagonal(products, -1)
    indices = np.argsort(-products, 1)[:, :k]
    return indices, np.take_along_axis(products, indices, 1)


def _reorder_neighbors(
    indices: np.ndarray, products: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return np.take_along_axis(indices, order, 1), np.take_along_axis(products, order, 1)
