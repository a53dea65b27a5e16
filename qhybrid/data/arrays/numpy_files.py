"""Validation of arrays from any source, and their conversion to samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qhybrid.data.dataset import Samples
from qhybrid.data.errors import format_items
from qhybrid.data.images.pixels import resize_images, to_channels_first, to_intensities
from qhybrid.data.limits import MAX_COLUMNS, MAX_PIXELS, MAX_SAMPLES, check_count, check_memory_size
from qhybrid.data.schema import Schema, create_numbered_schema
from qhybrid.data.spec import DataSpec


class LazyArray(NamedTuple):
    """An array whose header has been read, so that its size can be checked before loading."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]


def load_samples(
    source: object, parts: Sequence[Sequence[LazyArray]], spec: DataSpec, schema: Schema | None
) -> Samples:
    """Load and join arrays, unless their headers disagree or exceed a limit.

    Args:
        source: Named in errors.
        parts: One or two parts, the second being the test set. Each holds the inputs, then perhaps
            the targets, then perhaps the groups.
        spec: The size of images, and whether missing values are allowed.
        schema: The schema of a saved model, which the inputs must match.
    """
    first_inputs = parts[0][0]
    for part in parts:
        if (
            len({array.shape[:1] for array in part}) > 1
            or part[0].shape[1:] != first_inputs.shape[1:]
        ):
            shapes = "; ".join(" and ".join(str(array.shape) for array in part) for part in parts)
            raise ValueError(f"{source}: the shapes do not agree: {shapes}")
    check_memory_size(source, sum(estimate_loaded_bytes(array) for part in parts for array in part))
    check_count(source, sum(sum(part[0].shape[:1]) for part in parts), MAX_SAMPLES, "samples")
    if len(first_inputs.shape) > 2:
        pixel_count = math.prod(sorted(first_inputs.shape[1:])[-2:])
        check_count(f"an image in {source}", pixel_count, MAX_PIXELS, "pixels")
    else:
        check_count(source, math.prod(first_inputs.shape[1:]), MAX_COLUMNS, "columns")

    inputs, *others = (
        np.concatenate([array.load() for array in arrays]) if len(arrays) > 1 else arrays[0].load()
        for arrays in zip(*parts, strict=True)
    )
    samples = build_samples(source, inputs, others[0] if others else None, spec, schema)
    if len(parts) > 1:
        samples = replace(samples, held_out=np.arange(len(inputs)) >= first_inputs.shape[0])
    if len(others) > 1:
        if others[1].size != len(inputs):
            raise ValueError(f"{source}: each sample needs one group, got {others[1].shape}")
        samples = replace(samples, groups=np.unique(others[1].ravel(), return_inverse=True)[1])
    return samples


def estimate_loaded_bytes(array: LazyArray) -> int:
    """Return the converted size: rows are float64, and images float32 unless 8 or 16 bits."""
    min_item_size = 8 if len(array.shape) < 3 else 1 if array.dtype.kind == "u" else 4
    return math.prod(array.shape) * max(array.dtype.itemsize, min_item_size)


def build_samples(
    source: object,
    inputs: np.ndarray,
    targets: np.ndarray | None,
    spec: DataSpec,
    schema: Schema | None,
) -> Samples:
    """Validate rows `(n, features)` or images, and convert them to match `schema`, if given."""
    if inputs.dtype.kind not in "biuf" or not 2 <= inputs.ndim <= 4 or not inputs.size:
        raise ValueError(
            f"{source}: the inputs must be numbers, as rows (n, features) or images "
            f"(n, height, width[, channels]); got {inputs.dtype} of shape {inputs.shape}"
        )
    can_impute = spec.tidy if schema is None else all(c.fill is not None for c in schema.columns)
    _check_finite(source, "inputs", inputs, allow_nan=can_impute and inputs.ndim == 2)
    if schema is not None and (inputs.ndim == 2) != (schema.image_shape is None):
        raise _build_shape_error(source, inputs, schema)
    if inputs.ndim > 2:
        inputs, schema = _convert_images(source, to_channels_first(inputs), spec, schema)
    else:
        inputs = inputs.astype(np.float64, copy=False)
        schema = schema or create_numbered_schema(inputs.shape[1])
        if inputs.shape[1:] != schema.input_shape:
            raise _build_shape_error(source, inputs, schema)
    if targets is not None:
        targets = _convert_targets(source, targets, spec.tidy)
    return Samples(inputs, schema, targets)


def _build_shape_error(source: object, inputs: np.ndarray, schema: Schema) -> ValueError:
    return ValueError(
        f"{source}: the model takes samples of shape {schema.input_shape}, "
        f"but got {len(inputs)} of shape {inputs.shape[1:]}"
    )


def _convert_images(
    source: object, images: np.ndarray, spec: DataSpec, schema: Schema | None
) -> tuple[np.ndarray, Schema]:
    intensities = None if schema is not None and schema.raw_pixels else to_intensities(images)
    if schema is None:
        height, width = spec.image_size or images.shape[2:]
        shape = (1 if spec.grey else images.shape[1], height, width)
        schema = Schema(image_shape=shape, raw_pixels=intensities is None)
    elif intensities is None and not schema.raw_pixels:
        raise ValueError(
            f"{source}: the pixels run from {images.min()} to {images.max()}, but the model was "
            "trained on 8-bit or 16-bit images, or intensities from 0 to 1"
        )
    images = images.astype(np.float32, copy=False) if intensities is None else intensities
    channels, height, width = schema.input_shape
    check_memory_size(source, len(images) * channels * height * width * images.itemsize)
    return np.ascontiguousarray(resize_images(images, (channels, height, width))), schema


def _convert_targets(source: object, targets: np.ndarray, allow_nan: bool) -> np.ndarray:
    if targets.ndim == 2 and targets.shape[1] == 1:
        targets = targets[:, 0]
    elif targets.ndim == 2 and np.isin(targets, (0, 1)).all() and (targets.sum(1) == 1).all():
        targets = targets.argmax(1)
    if targets.ndim != 1 or targets.dtype.kind not in "biufSU":
        raise ValueError(
            f"{source}: each sample needs one label or number as its target, "
            f"but got {targets.dtype} of shape {targets.shape}"
        )
    _check_finite(source, "targets", targets, allow_nan=allow_nan)
    return np.char.decode(targets) if targets.dtype.kind == "S" else targets


def _check_finite(source: object, array_name: str, array: np.ndarray, *, allow_nan: bool) -> None:
    if (
        array.dtype.kind == "f"
        and (invalid_mask := np.isinf(array) if allow_nan else ~np.isfinite(array)).any()
    ):
        indices = np.flatnonzero(invalid_mask.reshape(len(array), -1).any(1)).tolist()
        invalid_kind = "infinity" if allow_nan else "NaN or infinity"
        raise ValueError(
            f"{source}: the {array_name} hold {invalid_kind} at index {format_items(indices)}"
        )
