"""Random flips and shifts of training images."""

import numpy as np
import torch

from qhybrid.models.pretrained import Pretrained
from qhybrid.training.spec import TrainingSpec

# Makes the augmentation independent of the batch order, which has the same seed.
_RANDOM_STREAM = 1


def check_augmentation(spec: TrainingSpec, model: torch.nn.Module, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` if `model` or samples of `shape` do not support the flips and shifts."""
    if spec.augments and any(isinstance(layer, Pretrained) for layer in model.modules()):
        raise ValueError(
            f"flip={spec.flip!r} and shift={spec.shift} must be off with a pretrained reducer, "
            "which would run in every step"
        )
    if spec.augments and len(shape) != 3:
        raise ValueError(
            f"flip and shift need images (channels, height, width), but a sample has shape {shape}"
        )
    if spec.shift and spec.shift >= min(shape[1:]):
        raise ValueError(
            f"shift must be smaller than the {shape[1]}x{shape[2]} images, got {spec.shift}"
        )


def augment_images(images: torch.Tensor, spec: TrainingSpec, seed: int, step: int) -> torch.Tensor:
    """Flip and shift each image at random, with edge padding.

    Args:
        images: `(n, channels, height, width)`.
        spec: Has `flip` and `shift`.
        seed: With `step`, determines the random numbers.
        step: The number of completed steps.
    """
    if not spec.augments:
        return images
    generator, pixels = (
        np.random.default_rng([seed, step, _RANDOM_STREAM]),
        images.numpy(force=True),
    )
    for axis, direction in ((2, "vertical"), (3, "horizontal")):
        size = pixels.shape[axis]
        offsets = generator.integers(-spec.shift, spec.shift + 1, (len(pixels), 1))
        source_indices = (np.arange(size) + offsets).clip(0, size - 1)
        if spec.flip in (direction, "both"):
            is_flipped = generator.random((len(pixels), 1)) < 0.5
            source_indices = np.where(is_flipped, source_indices[:, ::-1], source_indices)
        pixels = np.take_along_axis(pixels, np.expand_dims(source_indices, (1, 5 - axis)), axis)
    return torch.from_numpy(np.ascontiguousarray(pixels)).to(images.device)
