"""A translation-invariant classification head, by global and regional max pooling.

Dense layers must see a defect at every position to learn it, so they overfit a small data set.
"""

import numpy as np
import torch
from torch import nn

from qhybrid.files.stored_names import stored_as
from qhybrid.models.layers import ImageShape, Seed, create_seeded_layer

_CHANNEL_COUNT = 24


@stored_as("Peaks", "regions scale")
class Peaks(nn.Module):
    """Concatenates the global maximum of each feature map with its regional maxima.

    Args:
        regions: The number of regions along the height and along the width.
        scale: Multiplies the regional maxima. Below 1, weight decay in the next layer penalizes
            the use of a feature's position more than the use of its presence.
    """

    def __init__(self, regions: tuple[int, int], scale: float = 0.25) -> None:
        super().__init__()
        self.regions, self.scale = regions, scale

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Pool `maps` from `(n, channels, height, width)` to `(n, channels * (1 + regions))`."""
        # Pooling is faster in channels-last order, and `vmap` does not support `memory_format`.
        maps = maps.movedim(1, -1).contiguous().movedim(-1, 1)
        maxima = nn.functional.adaptive_max_pool2d(maps, self.regions).flatten(2)
        return torch.cat([maxima.amax(2), self.scale * maxima.flatten(1)], dim=1)

    def extra_repr(self) -> str:
        """Format `regions` and `scale` for `repr`."""
        return f"regions={self.regions}, scale={self.scale}"


def build_max_pool_head(shape: ImageShape, num_outputs: int, seed: Seed = None) -> nn.Sequential:
    """Build a head of a 2x2 convolution, `Peaks` and one dense layer.

    Args:
        shape: The shape of the feature maps, `(channels, height, width)`.
        num_outputs: The number of logits.
        seed: Seeds the initial weights.
    """
    generator, (channels, height, width) = np.random.default_rng(seed), shape
    rows, columns = (int(np.clip(side - 1, 1, 4)) for side in (height, width))
    return nn.Sequential(
        create_seeded_layer(
            nn.Conv2d, channels, _CHANNEL_COUNT, (min(height, 2), min(width, 2)), seed=generator
        ),
        Peaks((rows, columns)),
        nn.LeakyReLU(0.1),
        create_seeded_layer(
            nn.Linear, _CHANNEL_COUNT * (1 + rows * columns), num_outputs, seed=generator
        ),
    )
