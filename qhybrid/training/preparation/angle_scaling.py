"""Feature scaling for a dense layer whose outputs are rotation angles.

Adam changes every weight by about the learning rate, so one step changes an angle by that much
times the sum of all features. With hundreds of standardized features that is several multiples of
2π, and the network stays at chance level. So rows are scaled to one norm, whatever their width.
"""

import math

import numpy as np
from torch import nn

from qhybrid.models import Rescale
from qhybrid.training.preparation.preprocessing import create_linear_layer

_MAX_ROW_NORM = 4
_MAX_Z_SCORE = 4  # A pixel that is rarely nonzero would reach dozens.
_WHITENING_ROW_COUNTS = range(50, 1001)
_WHITENING_WIDTHS = range(_MAX_ROW_NORM**2 + 1, 2049)
_RIDGE_ALPHAS = np.logspace(-4, 2, 13)
_WHITENING_THRESHOLD_FACTOR = (
    300  # The multiple of the best ridge alpha below which whitening would amplify noise.
)


def compute_row_norm(width: int) -> float:
    """Return the approximate norm of rows with `width` features after `fit_angle_scaling`."""
    return min(_MAX_ROW_NORM, math.sqrt(width))


def fit_angle_scaling(standardized: np.ndarray, targets: np.ndarray) -> list[nn.Module]:
    """Return layers that clip outliers, scale the rows, and damp dominant principal components.

    Args:
        standardized: Rows `(n, features)` from `select_scaling_rows`, with mean 0 and variance 1.
        targets: Their class indices or values.
    """
    row_count, width = standardized.shape
    scale = compute_row_norm(width) / math.sqrt(width)
    bound = _MAX_Z_SCORE * scale
    layers: list[nn.Module] = [Rescale(np.float64(scale), limits=(-bound, bound))]
    if row_count in _WHITENING_ROW_COUNTS and width in _WHITENING_WIDTHS:
        matrix = _fit_partial_whitening(standardized.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE), targets)
        layers += [] if matrix is None else [create_linear_layer(matrix, np.zeros(width))]
    return layers


def select_scaling_rows(row_count: int, seed: int) -> np.ndarray:
    """Return the indices of a random subsample that is large enough for `fit_angle_scaling`."""
    return np.random.default_rng(seed).permutation(row_count)[: _WHITENING_ROW_COUNTS[-1]]


def _fit_partial_whitening(rows: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Return a regularized ZCA whitening matrix, if ridge regression needs low-variance components.

    Spectra are such data: gradient descent would converge very slowly to a signal under the peaks.
    """
    rows = rows - rows.mean(0)
    is_wide = rows.shape[1] > len(rows)
    variances, vectors = np.linalg.eigh((rows @ rows.T if is_wide else rows.T @ rows) / len(rows))
    if not (is_nonzero := variances > 1e-8).any():
        return None
    variances, vectors = variances[is_nonzero], vectors[:, is_nonzero]
    dual_vectors = (rows.T if is_wide else rows) @ vectors / np.sqrt(variances * len(rows))
    left_vectors, right_vectors = (vectors, dual_vectors) if is_wide else (dual_vectors, vectors)
    threshold = _WHITENING_THRESHOLD_FACTOR * _select_ridge_alpha(left_vectors, variances, targets)
    if variances.max() <= threshold:
        return None
    factors = np.sqrt(threshold / (variances + threshold))
    matrix = np.eye(rows.shape[1]) - (right_vectors * (1 - factors)) @ right_vectors.T
    return matrix * math.sqrt(variances.sum() / (variances * factors**2).sum())


def _select_ridge_alpha(
    left_vectors: np.ndarray, variances: np.ndarray, targets: np.ndarray
) -> float:
    """Return the largest ridge alpha whose leave-one-out error is within 2% of the minimum."""
    responses = (
        targets[:, None] if targets.dtype.kind == "f" else targets[:, None] == np.unique(targets)
    )
    responses = responses - responses.mean(0)
    projected, squares, errors = left_vectors.T @ responses, left_vectors**2, []
    for alpha in _RIDGE_ALPHAS:
        shrinkage = variances / (variances + alpha)
        residuals = responses - left_vectors @ (shrinkage[:, None] * projected)
        leverage = 1 / len(responses) + squares @ shrinkage
        errors.append(np.mean((residuals / (1 - leverage)[:, None]) ** 2))
    return _RIDGE_ALPHAS[np.array(errors) <= 1.02 * min(errors)][-1]
