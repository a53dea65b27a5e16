"""The study's networks, and the circuit executions that training them on a device requires."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn

from qhybrid import circuits
from qhybrid.gradients.grouped_shifts import plan_shift_differences
from qhybrid.gradients.slot_dependencies import get_slot_dependencies
from qhybrid.models import Rescale, dense, qnn_classifier, quanv_mlp
from qhybrid.models.layers import ImageShape, create_seeded_layer, pad_to_fit
from qhybrid.program import lower
from qhybrid.program.qnn import QNN

_KERNEL_SIZE = 4
_MAX_POOLED_SIZE = 14
_CLASSIFIER_WEIGHT_COUNT = 60


@cache
def get_circuit(dimension: int | None = None) -> QNN:
    """Return the filter, or the classifier for `dimension` features with about 60 weights."""
    if dimension is None:
        return circuits.alam_filter()
    return circuits.alam_classifier(dimension, round(_CLASSIFIER_WEIGHT_COUNT / (2 * dimension)))


def get_pooled_shape(images: np.ndarray) -> ImageShape:
    """Return the shape of one of `images` after `max_pool_images`."""
    return 1, min(images.shape[2], _MAX_POOLED_SIZE), min(images.shape[3], _MAX_POOLED_SIZE)


def max_pool_images(images: np.ndarray) -> np.ndarray:
    """Max-pool `images` to at most 14x14 pixels. From 28x28, this is the paper's 2x2 pooling."""
    return nn.functional.adaptive_max_pool2d(
        torch.tensor(images), get_pooled_shape(images)[1:]
    ).numpy()


def build_filter_network(
    kind: str, shape: ImageShape, class_count: int, seed: int
) -> nn.Sequential:
    """Build the network of Fig. 3. For one `seed`, all quantum kinds have equal initial weights."""
    if kind != "classical":
        network = quanv_mlp(
            shape, class_count, get_circuit(), trainable=kind != "frozen", seed=seed
        )
        return network.insert(0, Rescale(2.0)) if kind == "trainable-2pi" else network
    generator = np.random.default_rng(seed)
    padding, grid = pad_to_fit(shape, _KERNEL_SIZE, _KERNEL_SIZE)
    channels = get_circuit().num_observables
    convolution = create_seeded_layer(
        nn.Conv2d, 1, channels, _KERNEL_SIZE, _KERNEL_SIZE, seed=generator
    ).requires_grad_(False)
    head = dense(channels * math.prod(grid), class_count, (6,), negative_slope=0.1, seed=generator)
    return nn.Sequential(Rescale(math.pi), *padding, convolution, nn.Tanh(), *head)


def build_classifier(dimension: int, class_count: int, seed: int) -> nn.Sequential:
    """Build the QNN classifier of Fig. 5, for `dimension` latent features."""
    return qnn_classifier(get_circuit(dimension), class_count, seed=seed)


def count_patches(shape: ImageShape) -> int:
    """Return the number of filter applications on an image of the given `shape`."""
    return math.prod(pad_to_fit(shape, _KERNEL_SIZE, _KERNEL_SIZE)[1])


def count_executions(
    qnn: QNN, patch_count: int, image_count: int, *, trainable: bool
) -> dict[str, Any]:
    """Count the circuits for one image and for training on `image_count` images.

    The paper's rule has two shifts for each weight. The exact rule has four for a CRZ gate.
    """
    program = lower(qnn)
    slots = program.angles.slots_reading(inputs=False, weights=True)
    weight_count = qnn.num_weights * trainable
    # As in the paper, each circuit shifts one rotation.
    shift_count = 2 * len(plan_shift_differences(get_slot_dependencies(program), slots)) * trainable
    return {
        "trained_weights": weight_count,
        "per_image_inference": patch_count,
        "per_image_paper_rule": patch_count * (1 + 2 * weight_count),
        "per_image_exact_rule": patch_count * (1 + shift_count),
        "training_paper_rule": image_count * patch_count * (1 + 2 * weight_count),
        "training_exact_rule": image_count * patch_count * (1 + shift_count),
    }
