"""Classical layers and initialization helpers that the models share."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from qhybrid.files.stored_names import stored_as
from qhybrid.models.fingerprinting import set_origin_from_generator

ImageShape = tuple[int, int, int]
"""`(channels, height, width)`."""

Seed = int | np.random.Generator | None


@stored_as("UnitPixels")
class UnitPixels(nn.Module):
    """Scales 8-bit and 16-bit pixels to intensities in [0, 1]. Floats are unchanged."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Normalize pixel values.

        Args:
            images: A tensor of any shape.
        """
        if images.is_floating_point():
            return images
        max_value = 65535 if images.dtype == torch.uint16 else 255
        # CUDA divides by a Python scalar by multiplying with its reciprocal. That rounds
        # differently from the CPU, and would miss the feature cache.
        return images.float() / torch.full((), max_value, device=images.device, dtype=torch.float32)


@stored_as("Rescale", "scale shift limits")
class Rescale(nn.Module):
    """The fixed affine map `(x - shift) * scale`, with optional clipping.

    Args:
        scale: The factor. Its dtype is that of the output.
        shift: The offset to subtract first.
        limits: The minimum and the maximum of the output. Default: no clipping.
    """

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self, scale: ArrayLike, shift: ArrayLike = 0.0, limits: tuple[float, float] | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("scale", torch.as_tensor(scale))
        self.register_buffer("shift", torch.as_tensor(shift, dtype=self.scale.dtype))
        self.limits = limits

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Apply the affine map.

        Args:
            values: A tensor that `scale` and `shift` broadcast against.
        """
        values = (values.to(self.scale.dtype) - self.shift) * self.scale
        return values if self.limits is None else values.clamp(*self.limits)


def create_seeded_layer(
    layer_type: type[nn.Module], *args: Any, seed: Seed, **kwargs: Any
) -> nn.Module:
    """Create a linear or convolutional layer with torch's default initialization, from `seed`."""
    generator = np.random.default_rng(seed)
    layer = layer_type(*args, **kwargs, device="meta")
    bound = math.prod(layer.get_parameter("weight").shape[1:]) ** -0.5
    for name, placeholder in list(layer.named_parameters()):
        values = torch.tensor(
            generator.uniform(-bound, bound, placeholder.shape), dtype=placeholder.dtype
        )
        setattr(layer, name, nn.Parameter(values))
    return set_origin_from_generator(layer, generator)


def pad_to_fit(
    image_shape: ImageShape, kernel_size: int, stride: int
) -> tuple[list[nn.Module], tuple[int, int]]:
    """Return the right and bottom padding that puts every pixel in a patch, and the grid size."""
    _, height, width = image_shape
    rows, columns = (max(math.ceil((n - kernel_size) / stride), 0) + 1 for n in (height, width))
    right = (columns - 1) * stride + kernel_size - width
    bottom = (rows - 1) * stride + kernel_size - height
    return [nn.ZeroPad2d((0, right, 0, bottom))] if right or bottom else [], (rows, columns)
