"""The value ranges of the training samples, and detection of new samples far outside them."""

import numpy as np
import torch

from qhybrid.data import Schema
from qhybrid.models.layers import UnitPixels

_RELATIVE_MARGIN = 0.5  # As a fraction of the range's width.
_MAX_IMAGES = 5000


def compute_input_ranges(inputs: np.ndarray) -> np.ndarray:
    """Compute the minima and maxima `(2, n)` of features, or of image brightness and contrast."""
    values = _summarize_samples(
        inputs[:: 1 + len(inputs) // _MAX_IMAGES] if inputs.ndim == 4 else inputs
    )
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)]).astype(np.float64)


def find_out_of_range_features(
    inputs: np.ndarray, ranges: np.ndarray, schema: Schema
) -> list[list[str]]:
    """List, for each sample, the features that exceed their range by more than half its width."""
    minima, maxima = ranges
    excess = np.abs(_summarize_samples(inputs) - (maxima + minima) / 2) - (maxima - minima) / 2
    is_out_of_range = (excess > _RELATIVE_MARGIN * (maxima - minima)) & (maxima > minima)
    names = [column.name for column in schema.columns for _ in column.categories or [0]]
    features = np.array(["brightness", "contrast"] if schema.image_shape else names)
    return [features[row].tolist() for row in is_out_of_range]


def _summarize_samples(inputs: np.ndarray) -> np.ndarray:
    """Return table rows unchanged, and the mean and standard deviation of each image."""
    if inputs.ndim != 4:
        return inputs
    blocks = np.array_split(inputs, min(1 + inputs.size // 2**22, len(inputs)))
    intensities = (UnitPixels()(torch.tensor(block)).flatten(1).numpy() for block in blocks)
    return np.concatenate(
        [np.column_stack([pixels.mean(1), pixels.std(1)]) for pixels in intensities]
    )
