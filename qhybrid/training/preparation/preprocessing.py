"""Scalers and reducers, fitted on training samples and frozen as torch layers."""

import numpy as np
import torch
from torch import nn

from qhybrid.models import Rescale, UnitPixels, autoencoder, infer
from qhybrid.models.autoencoder import Code
from qhybrid.models.layers import create_seeded_layer
from qhybrid.models.predictor import as_tensor
from qhybrid.spec import make_spec
from qhybrid.training.fitting import fit
from qhybrid.training.spec import TrainingSpec

_MAX_PCA_VALUES = 2**26
_MAX_QUANTILE_ROWS = 5000
_OUTLIER_DISTANCE = (
    10  # From a column's median, in multiples of the range between its 5% and 95% quantiles.
)


def fit_intensity_scaler(images: np.ndarray) -> nn.Sequential:
    """Map the darkest training pixel to 0 and the brightest to 1."""
    extremes = as_tensor(np.array([images.min(), images.max()], images.dtype))
    minimum, maximum = UnitPixels()(extremes).tolist()
    rescale = Rescale(1 / (maximum - minimum or 1), minimum, (0.0, 1.0))
    # Intensities outside [0, 1] keep their units, even if they later come as integers.
    is_normalized = minimum >= 0 and maximum <= 1
    return nn.Sequential(UnitPixels(), rescale) if is_normalized else nn.Sequential(rescale)


def fit_standard_scaler(rows: np.ndarray, weights: np.ndarray | None = None) -> Rescale:
    """Fit a scaler that gives each feature of `rows` a weighted mean of 0 and variance of 1."""
    rows = rows.astype(np.float64, copy=False)
    mean, deviation = _compute_mean_and_deviation(rows, weights)
    return Rescale(_invert_spread(deviation, rows), mean)


def fit_robust_scaler(rows: np.ndarray, weights: np.ndarray | None = None) -> Rescale:
    """Fit a standard scaler that ignores and clips outliers, such as a sensor's 9999.

    One outlier would otherwise scale all other values of its column to nearly 0.

    Args:
        rows: `(n, features)`.
        weights: The sample weights, `(n,)`.
    """
    subsample = rows[:: len(rows) // _MAX_QUANTILE_ROWS + 1].astype(np.float64)
    low, lower, median, upper, high = np.quantile(subsample, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    # In a nearly constant column, the rare other values are the signal.
    max_distance = np.where(upper > lower, _OUTLIER_DISTANCE * (high - low), np.inf)
    is_outlier = (rows < median - max_distance) | (rows > median + max_distance)
    if not is_outlier.any():
        return fit_standard_scaler(rows, weights)
    scaler = fit_standard_scaler(inliers := np.where(is_outlier, median, rows), weights)
    bound = float(np.ceil(np.abs(infer(scaler, inliers)).max()))
    scaler.limits = (-bound, bound)
    return scaler


def _compute_mean_and_deviation(
    values: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    mean = np.average(values, 0, weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, 0, weights))


def fit_min_max_scaler(rows: np.ndarray) -> Rescale:
    """Map each feature to [-1, 1], and clip what later falls outside."""
    minimum, maximum = rows.min(0).astype(np.float64), rows.max(0).astype(np.float64)
    return Rescale(
        _invert_spread((maximum - minimum) / 2, rows), (maximum + minimum) / 2, (-1.0, 1.0)
    )


def _invert_spread(spread: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `1 / spread`, or 1 for a constant feature, whose spread is only rounding error."""
    return 1 / np.where(np.ptp(rows, axis=0) > 0, spread, 1)


def fit_target_scaler(targets: np.ndarray, weights: np.ndarray | None = None) -> Rescale:
    """Fit a layer that maps standardized outputs to the weighted mean and variance of `targets`."""
    mean, deviation = _compute_mean_and_deviation(targets, weights)
    spread = np.float64(deviation or 1)
    return Rescale(spread, -mean / spread)


def fit_pca(scaler: nn.Module, inputs: np.ndarray, components: int, seed: int) -> nn.Module:
    """Fit a layer that projects the outputs of `scaler` on their principal components."""
    from sklearn.decomposition import PCA

    # A random subset finds the leading components, in bounded memory.
    row_count = max(_MAX_PCA_VALUES // inputs[0].size, 10 * components)
    rows = infer(scaler, inputs[np.random.default_rng(seed).permutation(len(inputs))[:row_count]])
    if components > min(rows.shape):
        raise ValueError(
            f"PCA cannot find {components} components in {len(rows)} sample(s) "
            f"of {rows.shape[1]} feature(s)"
        )
    pca = PCA(components, random_state=seed).fit(rows)
    return create_linear_layer(pca.components_, -pca.components_ @ pca.mean_)


def create_linear_layer(weight: np.ndarray, bias: np.ndarray) -> nn.Module:
    """Return a linear layer with `weight (outputs, inputs)` and `bias (outputs,)`."""
    layer = create_seeded_layer(nn.Linear, weight.shape[1], len(weight), seed=0)
    layer.load_state_dict({"weight": as_tensor(weight), "bias": as_tensor(bias)}, assign=True)
    return layer


def fit_autoencoder(
    scaler: nn.Module,
    images: np.ndarray,
    code_size: int,
    code: Code,
    spec: TrainingSpec,
) -> tuple[nn.Sequential, list[dict[str, float]]]:
    """Train an autoencoder on the intensities that `scaler` returns; return it and its history."""
    if min(len(images), spec.batch_size - 1) < 2:
        raise ValueError(
            f"batch normalisation needs 2 samples and a batch size of 3, "
            f"got {len(images)} sample(s) and {spec.batch_size}"
        )
    network = autoencoder(images.shape[1:], code_size, code=code, seed=spec.seed)

    def compute_reconstruction_loss(outputs: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(outputs, scaler(batch))

    model = nn.Sequential(scaler, network)
    return network, fit(model, images, images, spec, loss=compute_reconstruction_loss)


def create_autoencoder_spec(seed: int, **changes: float | None) -> TrainingSpec:
    """Return the optimizer settings of Alam et al., with `changes` applied."""
    settings = {"learning_rate": 1e-3, "weight_decay": 1e-5, "schedule": "constant", "seed": seed}
    return make_spec(settings | changes, TrainingSpec)
