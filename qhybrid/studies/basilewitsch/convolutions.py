"""Method 2: QCCNNs, their matched CNNs and the dense baseline, on unreduced images."""

from collections.abc import Iterator
from itertools import product
from math import pi

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid import circuits
from qhybrid.experiments.records import Record
from qhybrid.models import dense, matched_cnn
from qhybrid.models.layers import pad_to_fit
from qhybrid.nn import QuantumLayer
from qhybrid.program.qnn import QNN
from qhybrid.studies import Result, Runner, Trial, derive_seed, named
from qhybrid.studies.basilewitsch import fitting
from qhybrid.studies.basilewitsch.data import DIGITS, BalancedSplit, ImageSet
from qhybrid.studies.basilewitsch.settings import Settings

LEARNING_RATE = 0.01
ENTANGLEMENTS = ("none", "circular", "all")

# The paper's mean concurrence is as low as 0.14 after rising in training, so its initial CRX angles
# must be small.
_MAX_INITIAL_CRX_ANGLE = 0.3


def compare_convolutions(
    image_sets: list[ImageSet], settings: Settings, runner: Runner
) -> list[Record]:
    """Train the grid of models on each of `image_sets` at each size, and return their records."""
    labels, trials = [], []
    for images in image_sets:
        kernels = settings.kernels if images.role == DIGITS else settings.industrial_kernels
        for size in images.clip_sizes(settings.convolution_sizes):
            sample = images.split.take_first(size)
            common_arguments = sample.to_trial_arrays() | {
                "starts": settings.starts,
                "epochs": settings.epochs,
            }
            pixel_passes = sample.train.size * settings.starts * settings.epochs
            for model in _iterate_model_grid(kernels, settings.convolution_layers):
                seed = derive_seed(settings.seed, images.name, size, model)
                labels.append({"data": images.name, "role": images.role, "size": size} | model)
                cost = pixel_passes * _estimate_seconds_per_pixel(
                    model, blank_fraction=(sample.train == 0).mean()
                )
                trials.append(
                    Trial(train_on_images, common_arguments | model | {"seed": seed}, cost)
                )
    results = runner.run(trials, "Convolutional networks")
    return [label | result for label, result in zip(labels, results, strict=True)]


def _iterate_model_grid(kernels: tuple[int, ...], depths: tuple[int, ...]) -> Iterator[Record]:
    yield {"family": "dense"}
    for kernel, layers in product(kernels, depths):
        shape = {"kernel": kernel, "layers": layers}
        yield from ({"family": "cnn", **shape, "bias": bias} for bias in (False, True))
        yield from ({"family": "qccnn", **shape, "entanglement": kind} for kind in ENTANGLEMENTS)


def _estimate_seconds_per_pixel(model: Record, blank_fraction: float) -> float:
    if model["family"] != "qccnn":
        return 1e-9 + 1e-8 * model.get("layers", 0)
    depth = 0.5 if model["entanglement"] == "none" else model["layers"]
    return 1e-8 + depth * (1.1 - blank_fraction) * (1.2e-8 if model["kernel"] == 2 else 2.3e-7)


@named(
    "qhybrid.studies.basilewitsch.convolutions.train_on_images",
    "train validation family seed starts epochs kernel layers bias entanglement",
)
def train_on_images(
    train: np.ndarray,
    validation: np.ndarray,
    *,
    family: str,
    seed: int,
    starts: int,
    epochs: int,
    kernel: int = 1,
    layers: int = 0,
    bias: bool = True,
    entanglement: str = "none",
) -> Result:
    """Train all restarts of one "qccnn", "cnn" or "dense" model as one batch."""
    sample = BalancedSplit(train, validation)
    generators = fitting.create_restart_generators(seed, starts)
    if family == "qccnn":
        qnn = circuits.build(
            "basilewitsch_filter", num_qubits=kernel**2, layers=layers, entanglement=entanglement
        )
        sample = BalancedSplit(*(extract_patches(images, kernel) for images in sample))
        initial = np.array([_sample_filter_weights(qnn, generator) for generator in generators])
        filters = [QuantumLayer(qnn, weights) for weights in initial]
        models = [build_patch_network(layer, sample.train.shape[1]) for layer in filters]
    elif family == "cnn":
        shape: Record = {"kernel_size": kernel, "layers": layers, "bias": bias}
        models = [matched_cnn(train.shape[1:], **shape, seed=0) for _ in generators]
    else:
        models = [dense(train[0].size, 2, seed=0) for _ in generators]

    models = list(map(fitting.initialize_glorot, models, generators))
    metrics = fitting.train_and_validate(models, sample, epochs, LEARNING_RATE)
    record = fitting.summarize_restarts(*metrics) | {
        "parameters": fitting.count_parameters(models[0])
    }
    if family == "qccnn":
        trained = np.array([layer.weight.tolist() for layer in filters])
        record |= fitting.compute_concurrences(qnn, initial, trained) | {
            "circuit_parameters": qnn.num_weights
        }
    return record


def _sample_filter_weights(qnn: QNN, generator: np.random.Generator) -> np.ndarray:
    crx_parameters = {gate.params[0] for gate in qnn.circuit.data if len(gate.qubits) == 2}
    bounds = np.array(
        [_MAX_INITIAL_CRX_ANGLE if weight in crx_parameters else pi for weight in qnn.weights]
    )
    return generator.uniform(-bounds, bounds).astype(np.float32)


def extract_patches(images: np.ndarray, kernel_size: int) -> np.ndarray:
    """Return the patches `(images, patches, pixels)` that `qhybrid.models.qccnn` would extract."""
    padding, _ = pad_to_fit(images.shape[1:], kernel_size, kernel_size)
    padded = nn.Sequential(*padding)(torch.tensor(images))
    return nn.functional.unfold(padded, kernel_size, stride=kernel_size).mT.contiguous().numpy()


def build_patch_network(layer: QuantumLayer, patch_count: int) -> nn.Sequential:
    """Build `qhybrid.models.qccnn` for the output of `extract_patches`, which all epochs reuse."""
    head = dense(patch_count * layer.qnn.num_observables, 2, seed=0)
    return nn.Sequential(_BlankPatchDeduplicator(layer), *head)


class _BlankPatchDeduplicator(nn.Module):
    """Simulates the all-zero patches of a batch only once. In MNIST, they are 75% of all."""

    def __init__(self, layer: QuantumLayer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, patches: Tensor) -> Tensor:
        rows = patches.flatten(0, 1)
        is_nonzero = rows.any(1)
        if 2 * is_nonzero.sum() > len(rows):
            return self.layer(patches)
        outputs = self.layer(nn.functional.pad(rows[is_nonzero], (0, 0, 1, 0)))
        return outputs.index_select(0, is_nonzero.cumsum(0) * is_nonzero).unflatten(
            0, patches.shape[:2]
        )
