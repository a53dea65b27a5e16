"""Imputation of missing values with the median or mode of the training rows."""

import numpy as np

from qhybrid.data.errors import format_items
from qhybrid.data.schema import Schema


def fit_imputation_values(schema: Schema, rows: np.ndarray) -> Schema:
    """Return `schema` with each column's `fill` set to its median or mode in `rows`."""
    columns = []
    for column, block in schema.blocks(rows):
        if column.categories:
            fill: float | str = column.categories[(block == 1).sum(0).argmax()]
        else:
            values = block[:, 0].copy()
            observed = values[~np.isnan(values)]
            fill = float(np.median(observed, overwrite_input=True)) if len(observed) else 0.0
        columns.append(column.model_copy(update={"fill": fill}))
    return schema.model_copy(update={"columns": tuple(columns)})


def impute_missing_values(schema: Schema, *matrices: np.ndarray) -> tuple[str, ...]:
    """Replace NaN in `matrices` in place with each column's `fill`, and return any notes."""
    counts: dict[str, int] = {}
    incomplete = (rows for rows in matrices if schema.columns and np.isnan(rows).any())
    for column, block in (pair for rows in incomplete for pair in schema.blocks(rows)):
        if (missing_mask := np.isnan(block[:, 0])).any():
            categories = column.categories
            block[missing_mask] = (
                [category == column.fill for category in categories] if categories else column.fill
            )
            counts[column.name] = counts.get(column.name, 0) + int(missing_mask.sum())
    if not counts:
        return ()
    summary = format_items([f"{count} in {name!r}" for name, count in counts.items()], 10)
    return (f"Filled missing values with what is usual in the training rows: {summary}",)
