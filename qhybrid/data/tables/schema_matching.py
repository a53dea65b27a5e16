"""Matching a table's columns and categories with those of a schema."""

import numpy as np
import pyarrow as pa

from qhybrid.data.errors import format_items
from qhybrid.data.parsing.cell_values import is_missing, is_number, normalize_name
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.parsing.text_arrays import select_literal_labels
from qhybrid.data.schema import Column, Schema
from qhybrid.spec import suggest


def align_columns(table: Table, *, is_labeled: bool) -> None:
    """Name the columns of a table without a header as in the training table, or raise.

    It must have all of that table's columns, or only the inputs, with or without the target.
    """
    schema = table.schema
    if table.has_header or schema is None or schema.layout is None:
        return
    all_names, inputs = schema.layout.column_names, [column.name for column in schema.columns]
    if is_labeled:
        required = {*inputs, schema.target}
        layouts = [list(all_names), [name for name in all_names if name in required]]
    else:
        layouts = [list(all_names), [name for name in all_names if name != schema.target], inputs]
    width = len(table.columns)
    # Empty columns at the end may be missing values or stray delimiters.
    candidates = [names for names in layouts if width <= len(names) <= table.field_count]
    positions = {tuple(map(names.index, inputs)) for names in candidates}
    if len(positions) != 1 or all(len(names) != width for names in candidates):
        expected = " or ".join(map(str, sorted({len(names) for names in layouts})))
        empty_count = table.field_count - width
        raise ValueError(
            f"{table.path} has no header and {width} columns"
            + (f" beside {empty_count} empty one(s), which is ambiguous" if empty_count else "")
            + f"; expected {expected}, in the order of the training table: "
            f"{format_items(all_names, 30)}"
        )
    table.rename_columns(next(names for names in candidates if len(names) == width))


def find_input_columns(
    table: Table, schema: Schema, target: ColumnCells | None
) -> dict[str, ColumnCells]:
    """Map each input name of `schema` to its cells, recording an error for a missing column."""
    names = [column.name for column in schema.columns]
    if table.schema is not None and table.schema.layout is None and not table.has_header:
        others = [column for column in table.columns if column is not target]
        if len(others) == len(names):
            return dict(zip(names, others, strict=True))
        if not names[0].startswith("column "):
            raise ValueError(
                f"{table.path} has no header and {len(others)} columns of inputs, but the model "
                f"takes {len(names)}: {format_items(names, 30)}"
            )
        if target is None:
            _check_target_position(table, schema)
    if table.schema is not None and table.schema.layout is not None and not table.has_header:
        return {column.name: column for column in table.columns}  # a name may look like a position
    return {name: cells for name in names for cells in table.find_columns([name])}


def _check_target_position(table: Table, schema: Schema) -> None:
    """Raise `ValueError` if a headerless file may lack the target, which would shift the inputs.

    A schema without a layout omits the training table's width, so only labels can show the target.
    """
    names = [cells.name for cells in table.columns]
    later_names = names[names.index(schema.target) + 1 :] if schema.target in names else []
    if not (shifted := [column for column in schema.columns if column.name in later_names]):
        return
    labels, cells = schema.labels or (), table.find_column(schema.target)
    numbers = [label for label in labels if not isinstance(label, str)]
    is_label = cells.select_texts(list(map(str, labels))) | np.isin(cells.values, numbers)
    # Without the target, this input would have its position.
    typical_values = shifted[0].categories or (shifted[0].fill,)
    is_ambiguous = any(value in (*labels, *map(str, labels)) for value in typical_values)
    if is_ambiguous or not (is_label | cells.missing_mask).all():
        inputs = [column.name for column in schema.columns]
        raise ValueError(
            f"{table.path} has no header and {len(names)} columns, and the model does not record "
            f"whether these include the target, {schema.target!r}. Expected only the "
            f"{len(inputs)} inputs, or a header that names them: {format_items(inputs, 30)}"
        )


def index_categories(cells: ColumnCells, column: Column) -> np.ndarray:
    """Return each row's index into the categories of `column`, or -1 for a value to impute."""
    categories, texts = column.categories or (), cells.distinct_texts.to_pylist()
    markers = {text for text in texts if is_missing(text) and text not in categories}
    index_by_category = {normalize_name(category): i for i, category in enumerate(categories)}
    index_by_category |= {category: i for i, category in enumerate(categories)}
    index_by_text = {
        text: index_by_category.get(text, index_by_category.get(normalize_name(text), -1))
        for text in texts
    }
    if not cells.is_legacy:
        # The training categories decide what a marker means, whichever rows this file has.
        if not all(is_number(category) or is_missing(category) for category in categories):
            markers -= set(select_literal_labels(markers, pa.array(categories)))
        index_by_text |= dict.fromkeys(markers, -1)
    markers = {text for text in markers if index_by_text[text] < 0}
    if "" in index_by_category or column.fill is not None:
        index_by_text |= dict.fromkeys(markers, index_by_category.get("", -1))
    else:
        cells.check_complete(include_markers=False)
        markers = set()
    if unseen := [text for text in texts if index_by_text[text] < 0 and text not in markers]:
        hint = suggest(unseen[0], filter(None, categories))
        cause = f"the model has not seen the category {unseen[0]!r}: {hint}"
        raise cells.build_error(cells.select_texts(unseen), cause)
    return np.array(list(index_by_text.values()), np.int32)[cells.codes]
