"""Per-sample predictions of a model, and its worst errors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.data import Dataset
from qhybrid.files.atomic import write_atomically
from qhybrid.files.csv_export import format_csv, to_csv_rows
from qhybrid.models import Predictor
from qhybrid.training.evaluation.metrics import compute_probabilities

Record = dict[str, Any]

_MAX_ERRORS = 12
_MAX_COLUMNS = 30


def build_prediction_records(
    model: Predictor, outputs: np.ndarray, *, every_class: bool = False
) -> list[Record]:
    """Return each sample's `prediction` and its `probability`, and optionally every class's."""
    records = [{"prediction": prediction} for prediction in model.decode(outputs).tolist()]
    if labels := model.schema.labels:
        names = [f"p({label})" for label in labels]
        rows = compute_probabilities(outputs).tolist()
        for record, probabilities, class_index in zip(
            records, rows, model.choose(outputs), strict=True
        ):
            record["probability"] = probabilities[class_index]
            record.update(zip(names, probabilities, strict=True) if every_class else ())
    return records


def build_scored_predictions(model: Predictor, data: Dataset, outputs: np.ndarray) -> list[Record]:
    """Return the prediction records, each with its sample's target and its file or row."""
    labels = data.schema.labels
    targets = [labels[index] for index in data.targets] if labels else data.targets.tolist()
    names = range(len(data)) if data.names is None else data.names.tolist()
    records = build_prediction_records(model, outputs, every_class=True)
    return [
        {"target": target, **record, "sample": name}
        for target, record, name in zip(targets, records, names, strict=True)
    ]


def select_worst_errors(model: Predictor, data: Dataset, outputs: np.ndarray) -> np.ndarray:
    """Return the indices of the most confident errors, interleaved by class, or largest errors."""
    if data.schema.labels is None:
        return np.argsort(-np.abs(outputs[:, 0] - data.targets))[:_MAX_ERRORS]
    error_indices = np.flatnonzero(model.choose(outputs) != data.targets)
    error_indices = error_indices[
        np.argsort(compute_probabilities(outputs)[error_indices, data.targets[error_indices]])
    ]
    return interleave_by_class(error_indices, data.targets)[:_MAX_ERRORS]


def interleave_by_class(sample_indices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Reorder `sample_indices` round-robin by class, keeping the order within each class."""
    ranks = np.empty(len(sample_indices), int)
    for target in np.unique(targets[sample_indices]):
        is_in_class = targets[sample_indices] == target
        ranks[is_in_class] = np.arange(is_in_class.sum())
    return sample_indices[np.argsort(ranks, kind="stable")]


def build_error_records(model: Predictor, data: Dataset, outputs: np.ndarray) -> list[Record]:
    """Return a record for each of `select_worst_errors`, with a table's first input columns."""
    indices = select_worst_errors(model, data, outputs)
    records = [
        {key: value for key, value in record.items() if not key.startswith("p(")}
        for record in build_scored_predictions(model, data.take(indices), outputs[indices])
    ]
    for column, block in list(data.schema.blocks(data.inputs[indices]))[:_MAX_COLUMNS]:
        categories = column.categories
        values = (
            [categories[index] for index in block.argmax(1)] if categories else block[:, 0].tolist()
        )
        for record, value in zip(records, values, strict=True):
            record[f"{column.name} (input)" if column.name in record else column.name] = value
    return records


def write_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Atomically write records as CSV."""
    with write_atomically(path) as file:
        file.write(format_csv(to_csv_rows(records)).encode())
