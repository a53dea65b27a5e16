"""The convolutional autoencoder that reduces images to a few features."""

import math
from collections import OrderedDict
from typing import Literal, NamedTuple, get_args

import numpy as np
from torch import nn

from qhybrid.models.layers import ImageShape, Seed, create_seeded_layer

Code = Literal["normalised", "sum-to-one", "plain"]

_MAX_POSITIONS = 64


class _ConvolutionShapes(NamedTuple):
    """The input shape, output shape and padding of a 3x3 convolution with stride 2."""

    input_shape: ImageShape
    output_shape: ImageShape
    padding: int


def autoencoder(
    image_shape: ImageShape = (1, 28, 28),
    code_size: int = 10,
    *,
    code: Code = "normalised",
    seed: Seed = None,
) -> nn.Sequential:
    """Build a convolutional autoencoder with the submodules `encoder` and `decoder`.

    It takes pixel intensities in [0, 1]. At 28x28 this is Alam et al.'s Fig. 4. Larger images get
    further convolutions, until a feature map has at most 64 positions.

    Args:
        image_shape: `(channels, height, width)`.
        code_size: The dimension of the latent code.
        code: "normalised" gives each code mean 0 and variance 1, as Alam et al. do. It does not
            apply to a `code_size` of 1 or 2, where it would remove all information. "sum-to-one"
            is a softmax, after Basilewitsch et al. "plain" applies neither.
        seed: Seeds the initial weights.
    """
    if code not in get_args(Code):
        raise ValueError(f"code must be one of {', '.join(get_args(Code))}; got {code!r}")
    if code_size < (min_code_size := 2 if code == "sum-to-one" else 1):
        raise ValueError(
            f"code_size must be at least {min_code_size} for code={code!r}, got {code_size}"
        )
    generator, stages = np.random.default_rng(seed), _plan_convolutions(image_shape)

    def create_linear(in_features: int, out_features: int) -> nn.Module:
        return create_seeded_layer(nn.Linear, in_features, out_features, seed=generator)

    encoder, bottleneck_shape = nn.Sequential(), stages[-1].output_shape
    for index, (input_shape, output_shape, padding) in enumerate(stages):
        encoder.append(
            create_seeded_layer(
                nn.Conv2d, input_shape[0], output_shape[0], 3, 2, padding, seed=generator
            )
        )
        encoder.extend([nn.BatchNorm2d(output_shape[0]), nn.ReLU()] if index == 1 else [nn.ReLU()])
    flat_size = math.prod(bottleneck_shape)
    encoder.extend(
        [nn.Flatten(), create_linear(flat_size, 128), nn.ReLU(), create_linear(128, code_size)]
    )
    if code == "sum-to-one":
        encoder.append(nn.Softmax(dim=-1))
    elif code == "normalised" and code_size > 2:
        encoder.append(nn.LayerNorm(code_size, elementwise_affine=False))

    decoder = nn.Sequential(
        create_linear(code_size, 128), nn.ReLU(), create_linear(128, flat_size), nn.ReLU()
    )
    decoder.append(nn.Unflatten(1, bottleneck_shape))
    for stage in reversed(stages):
        input_shape, output_shape, padding = stage
        output_padding = tuple(
            input_shape[axis] - (2 * output_shape[axis] + 1 - 2 * padding) for axis in (1, 2)
        )
        arguments = output_shape[0], input_shape[0], 3, 2, padding, output_padding
        decoder.append(create_seeded_layer(nn.ConvTranspose2d, *arguments, seed=generator))
        is_last = stage is stages[0]
        decoder.extend([nn.Sigmoid()] if is_last else [nn.BatchNorm2d(input_shape[0]), nn.ReLU()])
    return nn.Sequential(OrderedDict(encoder=encoder, decoder=decoder))


def _plan_convolutions(shape: ImageShape) -> list[_ConvolutionShapes]:
    stages: list[_ConvolutionShapes] = []
    while len(stages) < 3 or shape[1] * shape[2] > _MAX_POSITIONS:
        padding = 0 if len(stages) == 2 and min(shape[1:]) >= 3 else 1
        height, width = ((size + 2 * padding - 3) // 2 + 1 for size in shape[1:])
        stages.append(
            _ConvolutionShapes(shape, (min(8 << len(stages), 32), height, width), padding)
        )
        shape = stages[-1].output_shape
    return stages
