"""Conversion of pixel arrays to a common layout, size and range."""

import numpy as np
from PIL import Image

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], dtype=np.float32)  # ITU-R BT.601


def resize_image(image: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Resize an image `(channels, height, width)` to `shape` bilinearly, keeping its dtype."""
    if image.shape == shape:
        return image
    channels, height, width = shape
    if len(image) != channels and {len(image), channels} != {1, 3}:
        raise ValueError(f"the model takes images of {channels} channels, but got {len(image)}")
    values = image.astype(np.float32)
    if len(image) > channels:
        values = np.tensordot(_LUMA_WEIGHTS, values, axes=1)[None]
    if values.shape[1:] != (height, width):
        size, method = (width, height), Image.Resampling.BILINEAR
        values = np.stack([np.asarray(Image.fromarray(p).resize(size, method)) for p in values])
    if image.dtype.kind == "u":
        values = values.round()
    return np.broadcast_to(values, shape).astype(image.dtype)


def resize_images(images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Resize images `(n, channels, height, width)` to `shape`, keeping their dtype."""
    if images.shape[1:] == shape:
        return images
    resized = np.empty((len(images), *shape), images.dtype)
    for index, image in enumerate(images):
        resized[index] = resize_image(image, shape)
    return resized


def to_channels_first(images: np.ndarray) -> np.ndarray:
    """Convert `(n, H, W)`, `(n, C, H, W)` or `(n, H, W, C)` to `(n, C, H, W)`."""
    if images.ndim == 3:
        return images[:, None]
    if images.shape[3] <= 4 and images.shape[3] < images.shape[1]:
        return images.transpose(0, 3, 1, 2)
    return images


def to_intensities(images: np.ndarray) -> np.ndarray | None:
    """Return pixels as uint8, uint16 or floats from 0 to 1, or None if they have another range."""
    if images.dtype in (np.uint8, np.uint16):
        return images
    minimum, maximum = images.min(), images.max()
    if minimum >= 0 and maximum <= 1:
        return images.astype(np.float32, copy=False)
    if (
        minimum >= 0
        and maximum <= 255
        and np.array_equal(as_uint8 := images.astype(np.uint8), images)
    ):
        return as_uint8
    return None
