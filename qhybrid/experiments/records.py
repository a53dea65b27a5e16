"""Queries on records, the flat dictionaries in which studies hold their results."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Record = dict[str, Any]


def filter_records(records: Iterable[Record], **values: Any) -> list[Record]:
    """Return the `records` whose fields equal all of `values`."""
    return [
        record
        for record in records
        if all(record.get(key) == value for key, value in values.items())
    ]


def group_records(records: Iterable[Record], *keys: str) -> dict[Any, list[Record]]:
    """Group `records` in order of appearance, by the value of one key or the tuple of several."""
    groups: dict[Any, list[Record]] = {}
    for record in records:
        values = tuple(record.get(key) for key in keys)
        groups.setdefault(values if len(keys) > 1 else values[0], []).append(record)
    return groups


def get_column(records: Iterable[Record], key: str = "accuracy") -> np.ndarray:
    """Return the values of `key` as an array, with one row for each of `records`."""
    return np.array([record[key] for record in records])


def compute_mean(records: Iterable[Record], key: str = "accuracy") -> float:
    """Return the mean of `key` over `records`."""
    return float(get_column(records, key).mean())
