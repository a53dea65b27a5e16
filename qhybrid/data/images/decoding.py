"""Decoding of image files, and resizing to a common shape."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from qhybrid.data.dataset import Samples
from qhybrid.data.errors import ErrorCollector
from qhybrid.data.images.pixels import resize_image, to_intensities
from qhybrid.data.limits import MAX_PIXELS, check_memory_size
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec

IMAGE_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
_MAX_DEFAULT_PIXELS = 128 * 128

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")


def is_image_name(name: str) -> bool:
    """Return whether `name` has the suffix of a supported image format."""
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def read_images(
    paths: Sequence[Path],
    spec: DataSpec,
    schema: Schema | None,
    errors: ErrorCollector | None = None,
) -> Samples:
    """Read image files at one size: the schema's, the spec's, or else their most common one.

    One `ValueError` reports any earlier `errors` and every file that cannot be read.
    """
    if schema is not None and (schema.image_shape is None or schema.raw_pixels):
        trained_on = "arrays in arbitrary units" if schema.raw_pixels else "a table"
        raise ValueError(f"{paths[0]} is an image, but the model was trained on {trained_on}")
    errors, size_by_index = errors or ErrorCollector(), {}
    for index, path in enumerate(paths):
        with errors.collect():
            size_by_index[index] = _read_size(path)
    if not (size_counts := Counter(size_by_index.values())):
        errors.raise_if_any()
    if schema is not None and schema.image_shape is not None:
        channels, height, width = schema.image_shape
    else:
        channels = 1 if spec.grey else 0  # 0 keeps the channel count of the files.
        height, width = spec.image_size or _limit_size(*size_counts.most_common(1)[0][0])

    inputs = np.empty((len(paths), 0, 0, 0), np.uint8)
    for index in size_by_index:
        with errors.collect():
            pixels = _decode_image(paths[index])
            shape = (channels or max(len(pixels), inputs.shape[1]), height, width)
            if shape != inputs.shape[1:] or pixels.itemsize > inputs.itemsize:
                dtype = np.promote_types(pixels.dtype, inputs.dtype)
                inputs = _reallocate_images(inputs, index, shape, dtype)
            inputs[index] = _convert_bit_depth(resize_image(pixels, shape), inputs.dtype)
    errors.raise_if_any()

    resized_count = len(paths) - size_counts[height, width]
    notes = (
        (f"Resized {resized_count} image(s) to {height}x{width} (height x width)",)
        if resized_count
        else ()
    )
    schema = schema or Schema(image_shape=inputs.shape[1:])
    return Samples(inputs, schema, names=list(map(str, paths)), notes=notes)


def _limit_size(height: int, width: int) -> tuple[int, int]:
    factor = min(1.0, math.sqrt(_MAX_DEFAULT_PIXELS / (height * width)))
    return max(1, round(height * factor)), max(1, round(width * factor))


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    size_error = MemoryError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels")
    warning_filter = warnings.catch_warnings(
        action="ignore", category=Image.DecompressionBombWarning
    )
    with path.open("rb") as file, warning_filter:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                if math.prod(image.size) > MAX_PIXELS:
                    raise size_error
                yield image
        except Image.DecompressionBombError as error:
            raise size_error from error
        except Image.UnidentifiedImageError as error:
            raise ValueError(f"{path} is damaged, or is not an image") from error
        except (OSError, SyntaxError, TypeError, ValueError) as error:
            raise ValueError(f"{path} cannot be read: {error}") from error


def _read_size(path: Path) -> tuple[int, int]:
    with _open_image(path) as image:
        # Pillow rotates a TIFF itself, and decodes a whole PNG to find its EXIF orientation.
        is_transposed = image.format in ("JPEG", "MPO") and (
            image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        )
        return image.size if is_transposed else image.size[::-1]


def _decode_image(path: Path) -> np.ndarray:
    """Return pixels `(1 or 3, height, width)`, oriented by EXIF and composited on white."""
    with _open_image(path) as image:
        # A camera's JPEG carries previews as further frames.
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it has several pages or frames; save each as a separate file")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return _convert_to_uint16(np.asarray(image))[None]
        if image.mode == "L" and not image.has_transparency_data:
            return np.asarray(image)[None]
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        planes = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    return planes[:1].copy() if (planes[1:] == planes[0]).all() else planes


def _convert_to_uint16(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f" and values.min() >= 0 and values.max() < 2**16:
        return values.astype(np.uint16)
    intensities = to_intensities(values)
    if intensities is None or intensities.dtype != np.float32:
        raise ValueError(
            f"its pixels run from {values.min()} to {values.max()}, but need to be 8-bit, 16-bit "
            "or from 0 to 1. Put images in other units in an NPZ file"
        )
    return (intensities * 65535).round().astype(np.uint16)


def _reallocate_images(
    images: np.ndarray, filled_count: int, shape: tuple[int, int, int], dtype: np.dtype
) -> np.ndarray:
    """Copy the first `filled_count` images into a buffer with more channels or a wider `dtype`."""
    num_bytes = len(images) * math.prod(shape) * dtype.itemsize
    check_memory_size(
        f"{len(images)} images of {shape[1]}x{shape[2]}", num_bytes, "; lower image_size"
    )
    reallocated = np.empty((len(images), *shape), dtype)
    for index in range(filled_count if images.size else 0):
        reallocated[index] = _convert_bit_depth(images[index], dtype)
    return reallocated


def _convert_bit_depth(image: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return image if image.dtype == dtype else image.astype(dtype) * 257
