"""Classical baselines of the hybrid networks."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from torch import nn

from qhybrid.models.layers import ImageShape, Seed, create_seeded_layer, pad_to_fit


def dense(
    num_inputs: int,
    num_outputs: int,
    hidden: Sequence[int] = (),
    *,
    negative_slope: float = 0.0,
    seed: Seed = None,
) -> nn.Sequential:
    """Build a multilayer perceptron with ReLU activations that returns logits.

    With no `hidden` layers this is Basilewitsch et al.'s baseline. Images are flattened.

    Args:
        num_inputs: The number of features.
        num_outputs: The number of logits.
        hidden: The widths of the hidden layers.
        negative_slope: If nonzero, the activations are `LeakyReLU` with this slope.
        seed: Seeds the initial weights.
    """
    generator = np.random.default_rng(seed)
    layers: list[nn.Module] = []
    for width, next_width in pairwise([num_inputs, *hidden, num_outputs]):
        activation = nn.LeakyReLU(negative_slope) if negative_slope else nn.ReLU()
        layers += [create_seeded_layer(nn.Linear, width, next_width, seed=generator), activation]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def random_dense(num_inputs: int, num_outputs: int = 1, *, seed: Seed = None) -> nn.Sequential:
    """Build Basilewitsch et al.'s random network: 1 to 4 hidden layers of 2 to 4 neurons each.

    The paper's prediction is the sigmoid of the single output.

    Args:
        num_inputs: The number of features.
        num_outputs: The number of logits.
        seed: Seeds the initial weights.
    """
    generator = np.random.default_rng(seed)
    hidden = generator.integers(2, 5, size=generator.integers(1, 5)).tolist()
    return dense(num_inputs, num_outputs, hidden, seed=generator)


def matched_cnn(
    image_shape: ImageShape,
    num_outputs: int = 2,
    *,
    kernel_size: int = 2,
    layers: int = 1,
    bias: bool = True,
    seed: Seed = None,
) -> nn.Sequential:
    """Build the parameter-matched classical baseline of `qccnn` (Basilewitsch et al.'s Eq. 12).

    A convolution with one filter for each pixel of the kernel, at a stride of the kernel's size,
    is followed by `layers - 1` depthwise ones with same padding, and one dense layer. The
    paper names no activation; each convolution here has a ReLU.

    Args:
        image_shape: `(channels, height, width)`.
        num_outputs: The number of logits.
        kernel_size: The height and width of a patch.
        layers: The number of convolutions.
        bias: Whether the convolutions have a bias.
        seed: Seeds the initial weights.
    """
    generator = np.random.default_rng(seed)
    padding, grid = pad_to_fit(image_shape, kernel_size, kernel_size)
    channel_count = kernel_size**2
    options: dict[str, Any] = {"kernel_size": kernel_size, "bias": bias, "seed": generator}
    modules = [
        *padding,
        create_seeded_layer(
            nn.Conv2d, image_shape[0], channel_count, stride=kernel_size, **options
        ),
    ]
    for _ in range(layers - 1):
        same_padding = nn.ZeroPad2d(((kernel_size - 1) // 2, kernel_size // 2) * 2)
        modules += [
            nn.ReLU(),
            same_padding,
            create_seeded_layer(
                nn.Conv2d, channel_count, channel_count, groups=channel_count, **options
            ),
        ]
    head = dense(channel_count * math.prod(grid), num_outputs, seed=generator)
    return nn.Sequential(*modules, nn.ReLU(), *head)
