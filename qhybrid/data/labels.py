"""Conversion of raw targets to class indices or regression values."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from qhybrid.data.dataset import Dataset
from qhybrid.data.limits import MAX_CLASSES
from qhybrid.data.schema import Label, Schema
from qhybrid.spec import suggest

MAX_NUMERIC_CLASSES = 20
"""A target with more distinct numbers is a quantity, and not a set of classes."""


def normalize_label(value: Label) -> Label:
    """Map 3, 3.0 and "3", which different file formats give for one class, to the same label."""
    if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,14}", value):
        return int(value)
    if isinstance(value, bool):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def find_label_indices(
    requested_labels: Iterable[Label], labels: tuple[Label, ...], source_name: str
) -> list[int]:
    """Return the index in `labels` of each requested label. An error names `source_name`."""
    index_by_name = {str(label): label_index for label_index, label in enumerate(labels)}
    values, indices = list(map(_parse_label, labels)), []
    for label in requested_labels:
        name, value = str(normalize_label(label)), _parse_label(label)
        if name in index_by_name:
            indices.append(index_by_name[name])
        elif value is not None and values.count(value) == 1:  # 1 for the class spelled "1.0"
            indices.append(values.index(value))
        else:
            raise ValueError(f"{source_name} has no class {name!r}: {suggest(name, index_by_name)}")
    return indices


def _parse_label(label: Label) -> float | None:
    """Return the numeric value of a label. A code with leading zeros has none."""
    is_number = re.fullmatch(r"[-+]?(0|[1-9]\d*)([.,]\d*)?([eE][-+]?\d+)?", str(label))
    return float(str(label).replace(",", ".")) if is_number else None


def binarize_targets(targets: np.ndarray, threshold: float) -> np.ndarray:
    """Return labels such as `<=0.5` and `>0.5` for numeric `targets`, split at `threshold`."""
    try:
        is_above = targets.astype(np.float64) > threshold  # Class directory names are strings.
    except ValueError as error:
        raise ValueError(f"above={threshold:g} needs numbers as targets: {error}") from error
    if is_above.all() or not is_above.any():
        quantifier = "every" if is_above.all() else "no"
        raise ValueError(
            f"{quantifier} target is above {threshold:g}, which leaves one class; expected two"
        )
    return np.where(is_above, f">{threshold:g}", f"<={threshold:g}")


def encode_targets(data: Dataset, task: str | None) -> Dataset:
    """Encode the classes as indices in sorted order, or convert regression targets to floats."""
    values, indices = np.unique(data.targets, return_inverse=True)
    is_numeric = values.dtype.kind in "iuf"
    if task is None:
        # Integer targets of images are class indices, regardless of their count.
        has_class_indices = data.schema.image_shape is not None and values.dtype.kind in "iu"
        is_continuous = is_numeric and len(values) > MAX_NUMERIC_CLASSES and not has_class_indices
        task = "regression" if is_continuous else "classification"
    if task == "regression":
        if not is_numeric:
            raise ValueError(f"regression needs numbers as targets, but got {values[0].item()!r}")
        return replace(data, targets=data.targets.astype(np.float64))
    if len(values) > MAX_CLASSES:
        raise ValueError(f"the targets have {len(values)} classes; the limit is {MAX_CLASSES}")
    spellings = dict(data.schema.layout.numeric_labels) if data.schema.layout else {}
    labels = tuple(spellings.get(value, normalize_label(value)) for value in values.tolist())
    return replace(data, targets=indices, schema=data.schema.model_copy(update={"labels": labels}))


def reindex_classes(dataset: Dataset, schema: Schema) -> Dataset:
    """Return `dataset` with `schema`, and with its targets as indices into `schema.labels`."""
    if dataset.schema.labels is None or schema.labels is None:
        return replace(dataset, schema=schema)
    present_indices, indices = np.unique(dataset.targets, return_inverse=True)
    labels = [dataset.schema.labels[index] for index in present_indices]
    schema_indices = np.array(find_label_indices(labels, schema.labels, "the model"))
    return replace(dataset, targets=schema_indices[indices], schema=schema)
