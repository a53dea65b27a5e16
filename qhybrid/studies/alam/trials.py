"""The trial functions of the Alam study."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from qhybrid.models import autoencoder, infer
from qhybrid.studies import Result, named
from qhybrid.studies.alam.networks import (
    build_classifier,
    build_filter_network,
    get_pooled_shape,
    max_pool_images,
)
from qhybrid.training import TrainingSpec, fit, fit_restarts
from qhybrid.training.loop.model_stack import ModelStack
from qhybrid.training.preparation.preprocessing import (
    create_autoencoder_spec,
    fit_intensity_scaler,
    fit_pca,
)

_EXAMPLE_COUNT = 8


@named(
    "qhybrid.studies.alam.trials.train_filter", "kind images targets num_training training seeds"
)
def train_filter(
    kind: str,
    images: np.ndarray,
    targets: np.ndarray,
    num_training: int,
    training: TrainingSpec,
    seeds: Sequence[int],
) -> Result:
    """Train one row of Table I, with one network for each of `seeds`."""
    intensities = max_pool_images(infer(fit_intensity_scaler(images[:num_training]), images))
    shape, class_count = get_pooled_shape(images), int(targets.max()) + 1
    models = [build_filter_network(kind, shape, class_count, seed) for seed in seeds]
    return _train_models(models, intensities, targets, num_training, training, seeds)


@named("qhybrid.studies.alam.trials.train_classifier", "codes targets num_training training seeds")
def train_classifier(
    codes: np.ndarray,
    targets: np.ndarray,
    num_training: int,
    training: TrainingSpec,
    seeds: Sequence[int],
) -> Result:
    """Train one row of Table II or III. Features are scaled by their maximum training magnitude."""
    max_magnitudes = np.abs(codes[:num_training]).max(0)
    angles = codes / np.where(max_magnitudes > 0, max_magnitudes, 1)
    models = [build_classifier(codes.shape[1], int(targets.max()) + 1, seed) for seed in seeds]
    # A linear baseline on the same features separates the reducer's effect from the QNN's.
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    linear.fit(angles[:num_training], targets[:num_training])
    baseline = {"linear_accuracy": linear.score(angles[num_training:], targets[num_training:])}
    return _train_models(models, angles, targets, num_training, training, seeds) | baseline


def _train_models(
    models: Sequence[nn.Module],
    inputs: np.ndarray,
    targets: np.ndarray,
    num_training: int,
    training: TrainingSpec,
    seeds: Sequence[int],
) -> Result:
    """Return each metric `(epochs, seeds)`, evaluated on all images after each epoch."""
    classes = torch.tensor(targets).expand(len(models), -1)
    subsets = {"training": slice(num_training), "validation": slice(num_training, None)}

    def compute_metrics(stack: ModelStack) -> dict[str, np.ndarray]:
        logits = stack.infer(inputs)
        image_metrics = {
            "loss": nn.functional.cross_entropy(logits.mT, classes, reduction="none"),
            "accuracy": logits.argmax(-1) == classes,
        }
        return {
            f"{subset}_{name}": values[:, rows].double().mean(1).numpy()
            for subset, rows in subsets.items()
            for name, values in image_metrics.items()
        }

    training_rows = subsets["training"]
    return fit_restarts(
        models,
        inputs[training_rows],
        targets[training_rows],
        training,
        seeds=seeds,
        validate=compute_metrics,
    )


@named("qhybrid.studies.alam.trials.reduce_by_autoencoder", "images pool dimension epochs seed")
def reduce_by_autoencoder(
    images: np.ndarray, pool: np.ndarray, dimension: int, epochs: int, seed: int
) -> Result:
    """Train the autoencoder of Fig. 4 on `images`, and encode `pool`."""
    scaler = fit_intensity_scaler(images)
    intensities = torch.from_numpy(infer(scaler, images))
    network = autoencoder(images.shape[1:], dimension, seed=seed)
    network.to(memory_format=torch.channels_last)
    training = create_autoencoder_spec(seed, epochs=epochs)
    with _flush_denormals():
        fit(network, intensities, intensities, training, loss=nn.functional.mse_loss)
    codes = infer(nn.Sequential(scaler, network[0]), pool)
    return _build_reduction_result(
        infer(scaler, pool), codes, infer(network[1], codes, batch_size=1000)
    )


@named("qhybrid.studies.alam.trials.reduce_by_pca", "images pool dimension seed")
def reduce_by_pca(images: np.ndarray, pool: np.ndarray, dimension: int, seed: int) -> Result:
    """Fit PCA on `images`, and encode `pool`."""
    scaler = nn.Sequential(fit_intensity_scaler(images), nn.Flatten())
    projection = fit_pca(scaler, images, dimension, seed)
    intensities = infer(scaler, pool)
    codes, mean = infer(projection, intensities), infer(scaler, images).mean(0)
    reconstructions = codes @ projection.get_parameter("weight").numpy(force=True) + mean
    return _build_reduction_result(
        intensities.reshape(pool.shape), codes, reconstructions.reshape(pool.shape)
    )


def _build_reduction_result(
    intensities: np.ndarray, codes: np.ndarray, reconstructions: np.ndarray
) -> Result:
    example_indices = np.linspace(0, len(intensities) - 1, _EXAMPLE_COUNT).astype(int)
    return {
        "codes": codes,
        "squared_error": np.square(reconstructions - intensities).mean(dtype=float),
        "originals": intensities[example_indices, 0],
        "restored": reconstructions[example_indices, 0],
    }


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Flush denormals to zero: weight decay produces them, and many CPUs process them slowly."""
    was_flushing = torch.tensor(1e-30, dtype=torch.float32).mul(1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
