"""Clifford data regression: the attenuation factor of each Pauli term on each tile.

The published calibration data is the prior for how attenuation is distributed over tiles and
gates. Clifford circuits measure its magnitude and the residuals. With few shots, the estimate
shrinks toward the prior.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

MIN_ATTENUATION_FACTOR = 0.2
"""The signal threshold. Below this attenuation factor, relaxation bias dominates a term."""

# The typical relative error of the exponent that is predicted for one Pauli path.
_RELATIVE_EXPONENT_ERROR = 0.15
# Noise that removes the fraction x of a value adds a bias of about this times x, mostly by
# relaxation.
_BIAS_PER_ATTENUATION = 0.1
_MIN_SIGNAL_POWER = 0.05
_MAX_NOISE_RATIO = 1e11


class TooDeepWarning(UserWarning):
    """Noise attenuates a value below the signal threshold, so it is returned without rescaling."""


class CalibrationCircuits(NamedTuple):
    """The Clifford calibration circuits of one job.

    Attributes:
        rows: The index into the layout's `clifford_rows`, `(circuits, tiles)`.
        signs: The exact value of each term, or 0 if it has no signal: `(circuits, tiles, terms)`.
        exponents: The attenuation exponents that the published calibration data predicts for them.
    """

    rows: np.ndarray
    signs: np.ndarray
    exponents: np.ndarray


def fit_attenuation_factors(
    calibration: CalibrationCircuits,
    calibration_means: np.ndarray,
    shots: int,
    predicted_exponents: np.ndarray,
    data_means: list[np.ndarray],
) -> np.ndarray:
    """Fit the divisor `(tiles, terms)` of each term. Below the signal threshold, warn and use 1.

    Args:
        calibration: The calibration circuits.
        calibration_means: Their measured terms, `(circuits, tiles, terms)`.
        shots: The shots per circuit.
        predicted_exponents: The attenuation exponents `(tiles, terms)` of the data rows.
        data_means: For each basis, the measured terms of the data rows, `(rows, basis terms)`.
    """
    has_signal, observed = calibration.signs != 0, calibration_means * calibration.signs
    noise_ratio = _fit_noise_ratio(observed[has_signal], calibration.exponents[has_signal], shots)
    exponents = noise_ratio * calibration.exponents
    expected, factors = has_signal * np.exp(-exponents), np.exp(-noise_ratio * predicted_exponents)
    variances = (
        _compute_shot_variance(expected, shots)
        + (_RELATIVE_EXPONENT_ERROR * exponents * expected) ** 2
    )
    # Fit a correction per term, then per tile, then per tile and term.
    for axes in ((0, 1), (0, 2), (0,)):
        weight = (expected**2).sum(axes, keepdims=True).clip(1e-12)
        residual = (expected * (observed - expected)).sum(axes, keepdims=True) / weight
        variance = (expected**2 * variances).sum(axes, keepdims=True) / weight**2
        ratio = 1 + _shrink_residuals(residual, variance)
        expected, factors = expected * ratio, factors * ratio[0]
    factors = np.where(check_signal_threshold(factors), 1, factors)
    # Rescaling also amplifies the bias, so a weak signal is rescaled only partially.
    power = np.hstack([(terms**2).sum(0) / max(len(terms), 1) for terms in data_means])
    signal = (power / (factors**2).mean(0)).clip(_MIN_SIGNAL_POWER)
    bias_variance = (_BIAS_PER_ATTENUATION * (1 - factors)) ** 2
    return np.minimum(factors + bias_variance / (factors * signal), factors.clip(1))


def check_signal_threshold(factors: np.ndarray) -> np.ndarray:
    """Return the mask of `factors` below `MIN_ATTENUATION_FACTOR`, and warn if there is any."""
    if (is_below_threshold := factors < MIN_ATTENUATION_FACTOR).any():
        warnings.warn(
            "the circuit is too deep for this device: noise attenuates some outputs to below "
            f"{MIN_ATTENUATION_FACTOR:.0%}. Those are unreliable, and returned without rescaling. "
            "Use fewer layers or qubits, or a better device",
            TooDeepWarning,
            stacklevel=2,
        )
    return is_below_threshold


def _compute_shot_variance(means: np.ndarray, shots: int) -> np.ndarray:
    # The second term allows for one erroneous shot of a nearly deterministic outcome.
    return (1 - means**2) / shots + 4 / shots**2


def _fit_noise_ratio(observed: np.ndarray, exponents: np.ndarray, shots: int) -> float:
    """Fit the ratio of the actual attenuation exponents to the published `exponents`."""
    expected = np.exp(-exponents)
    residual, variance = (observed - expected).sum(), _compute_shot_variance(expected, shots).sum()
    if residual**2 <= 4 * variance:
        return 1.0
    target_sum = expected.sum() + residual - 4 * variance / residual

    def compute_difference(noise_ratio: float) -> float:
        return np.exp(-noise_ratio * exponents).sum() - target_sum

    if compute_difference(0) <= 0:
        return 0.0
    return (
        brentq(compute_difference, 0, _MAX_NOISE_RATIO)
        if compute_difference(_MAX_NOISE_RATIO) < 0
        else _MAX_NOISE_RATIO
    )


def _shrink_residuals(residuals: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Apply empirical Bayes shrinkage, with a pooled prior variance except for large residuals."""
    is_observed = variance > 0
    if not is_observed.any():
        return np.zeros_like(residuals)
    weights = 1 / variance[is_observed]
    excess_chi_square = (residuals[is_observed] ** 2 * weights - 1).sum() - 2 * np.sqrt(
        2 * len(weights)
    )
    prior_variance = np.maximum(
        residuals**2 - 9 * variance, excess_chi_square / weights.sum()
    ).clip(0)
    return residuals * prior_variance / np.where(is_observed, prior_variance + variance, np.inf)
