"""The spiral data set. The paper does not publish its generator; the manual explains this one."""

import math

import numpy as np

from qhybrid.data import Dataset, Split
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import infer
from qhybrid.training.preparation.preprocessing import fit_standard_scaler

_CLASS_COUNT = 3
_POINT_COUNT = 1500
_TRAINING_COUNT = 1200
_ARM_ANGLE = 4.0  # Radians from the inner to the outer end of an arm.
_INNER_RADIUS = 0.25
_AMPLITUDE = 2.0


def compute_noise_std(feature_count: int) -> float:
    """Return the paper's standard deviation of the noise for `feature_count` features."""
    return 0.1 + 0.003 * feature_count


def compute_bayes_accuracy(feature_count: int) -> float:
    """Return the Bayes accuracy: the probability that a noisy point stays nearest to its arm."""
    return math.erf(math.pi / _CLASS_COUNT / compute_noise_std(feature_count) / math.sqrt(2))


def spiral(features: int, seed: int = 0, *, standardize: bool = True) -> Split:
    """Generate three spiral arms of 500 points each, of which 400 are for training.

    Features 0 and 1 are the position, with noise on its angle. Each additional feature is a random
    sinusoid of the position, plus noise.

    Args:
        features: The number of features, at least 2.
        seed: The random seed. It gives the same random numbers for any number of features.
        standardize: Whether to scale each feature to mean 0 and variance 1 on the training points.
    """
    if features < 2:
        raise ValueError(f"features must be at least 2, got {features}")
    generator, sigma = np.random.default_rng(seed), compute_noise_std(features)
    classes, progress = np.arange(_POINT_COUNT) % _CLASS_COUNT, generator.random(_POINT_COUNT)
    angles = (
        _ARM_ANGLE * progress
        + math.tau * classes / _CLASS_COUNT
        + generator.normal(0, sigma, _POINT_COUNT)
    )
    radii = _INNER_RADIUS + (1 - _INNER_RADIUS) * progress
    columns = [x := radii * np.cos(angles), y := radii * np.sin(angles)]
    for _ in range(features - 2):
        phases = generator.normal() * x + generator.normal() * y + generator.uniform(0, math.tau)
        columns.append(_AMPLITUDE * np.sin(phases) + generator.normal(0, sigma, _POINT_COUNT))
    rows = np.stack(columns, axis=1)
    if standardize:
        rows = infer(fit_standard_scaler(rows[:_TRAINING_COUNT]), rows)
    schema = create_numbered_schema(features).model_copy(
        update={"labels": tuple(range(_CLASS_COUNT))}
    )
    data = Dataset(rows.astype(np.float32), classes, schema)
    return Split(data.take(slice(_TRAINING_COUNT)), data.take(slice(_TRAINING_COUNT, None)))
