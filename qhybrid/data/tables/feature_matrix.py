"""Conversion of a table to a feature matrix."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from qhybrid.data.dataset import Samples
from qhybrid.data.limits import check_memory_size
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.sample_names import NumberedNames
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec
from qhybrid.data.tables.column_selection import choose_columns
from qhybrid.data.tables.group_keys import list_group_keys, number_named_groups
from qhybrid.data.tables.schema_matching import align_columns, find_input_columns, index_categories
from qhybrid.data.tables.summary_rows import check_summary_values, check_total_label
from qhybrid.data.tables.targets import read_targets

_NON_NUMERIC_HINT = ". Correct it, or name the column in --categorical or --ignore"


def read_table(
    path: Path,
    spec: DataSpec,
    schema: Schema | None,
    *,
    is_labeled: bool,
    group_columns: Sequence[str] = (),
) -> Samples:
    """Read a table for training or, with a schema, the columns that a model needs."""
    if schema is not None and schema.image_shape is not None:
        raise ValueError(f"{path} is a table, but the model was trained on images")
    samples, vectors = _read_columns(path, spec, schema, is_labeled, group_columns)
    pa.default_memory_pool().release_unused()  # the file's text, before the matrix is allocated
    inputs = np.zeros((len(vectors[0]), *samples.schema.input_shape))
    for (column, block), vector in zip(samples.schema.blocks(inputs), vectors, strict=True):
        if column.categories:
            block[np.arange(len(block)), vector] = 1
            block[vector < 0] = np.nan
        else:
            block[:, 0] = vector
    return replace(samples, inputs=inputs)


def _read_columns(
    path: Path,
    spec: DataSpec,
    schema: Schema | None,
    is_labeled: bool,
    group_columns: Sequence[str],
) -> tuple[Samples, list[np.ndarray]]:
    """Return the samples without inputs, and each input column's numbers or category indices."""
    table, target = _open_table(path, spec, schema, is_labeled)
    infers_schema = schema is None
    if schema is None:
        assert target is not None
        schema = Schema(columns=tuple(choose_columns(table, target)), target=target.name)
    check_memory_size(
        f"{path}, with an input for each category,",
        8 * len(table.line_numbers) * schema.input_shape[0],
    )
    cells_by_name = find_input_columns(table, schema, target)
    numeric = [
        cells_by_name[c.name]
        for c in schema.columns
        if c.name in cells_by_name and not c.categories
    ]
    marks = table.choose_decimal_marks(numeric if target is None else [*numeric, target])

    vectors = []
    for column in schema.columns:
        if (cells := cells_by_name.get(column.name)) is None:
            continue
        with table.errors.collect():
            if column.categories:
                vectors.append(index_categories(cells, column))
            else:
                vectors.append(cells.to_numbers(marks[cells], _NON_NUMERIC_HINT * infers_schema))
        if not column.categories and column.fill is None and not (infers_schema and spec.tidy):
            with table.errors.collect():
                cells.check_complete(include_markers=True)
    names = NumberedNames(f"{path}:", table.line_numbers)  # prediction prints all of them anyway
    samples = Samples(np.empty(0), schema, names=names if is_labeled else names.tolist())
    if target is not None:
        groups = number_named_groups(table)
        group_keys = list_group_keys(table, target, group_columns)
        with table.errors.collect():
            targets, spellings = read_targets(table, target, marks[target])
            if infers_schema:
                schema = schema.model_copy(
                    update={"layout": table.describe_layout(marks, spellings)}
                )
            samples = replace(
                samples, schema=schema, targets=targets, groups=groups, group_keys=group_keys
            )
    table.errors.raise_if_any()
    return samples.with_notes(tuple(table.notes)), vectors


def _open_table(
    path: Path, spec: DataSpec, schema: Schema | None, is_labeled: bool
) -> tuple[Table, ColumnCells | None]:
    """Return the table without its non-sample rows, and its target column if `is_labeled`."""
    target_name = (spec.target or (schema and schema.target)) if is_labeled else None
    names = [column.name for column in schema.columns] if schema else []
    table = Table(path, [*names, target_name] if target_name else names, spec, schema)
    align_columns(table, is_labeled=is_labeled)
    target = (
        table.find_target(target_name or _get_default_target_name(table)) if is_labeled else None
    )
    if target is not None:
        if spec.tidy and spec.rules_version > 2:
            check_summary_values(table, target)
        table.drop_unlabeled_rows(target)
    check_total_label(table)
    return table, target


def _get_default_target_name(table: Table) -> str:
    """Return the last column's name. Raise `ValueError` if a header requires an explicit target."""
    if table.has_header:
        choices = ", ".join(column.name for column in table.columns[-30:])
        raise ValueError(f"{table.path}: --target must name the column to predict: {choices}")
    table.notes.append("The last column is the target; --target takes another position")
    return table.columns[-1].name
