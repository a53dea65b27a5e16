"""A table's target column, read as labels or as numbers."""

import re

import numpy as np

from qhybrid.data.errors import format_items
from qhybrid.data.labels import MAX_NUMERIC_CLASSES, normalize_label
from qhybrid.data.limits import MAX_CLASSES, check_memory_size
from qhybrid.data.parsing.cell_values import is_number
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.schema import Label

# As numpy.savetxt and printf pad an integer. That is a program's format, not a user's spelling.
_PADDED_INTEGER = re.compile(r"-?\d+\.0{3,}|-?\d\.\d+e\+\d\d")

type LabelSpellings = tuple[tuple[float, Label], ...]


def read_targets(
    table: Table, cells: ColumnCells, marks: set[str]
) -> tuple[np.ndarray, LabelSpellings]:
    """Read the labels or numbers `(rows,)` in a column, with one of the decimal `marks`.

    Returns:
        The targets and, if they are classes given as numbers, the spelling of each value.
    """
    spec, has_numbers = table.spec, bool(cells.number_mask.any())
    cells.check_complete(include_markers=has_numbers)
    if spec.task == "regression" or spec.above is not None:
        return cells.to_numbers(marks), ()
    texts = cells.list_distinct(MAX_CLASSES + 1)
    if spec.task is None and sum(map(is_number, texts)) > MAX_NUMERIC_CLASSES:
        return cells.to_numbers(
            marks, ". If the targets are classes, pass --task classification"
        ), ()
    texts = cells.distinct_texts.to_pylist()
    cells.check_spelling(texts)
    has_codes = any(re.match(r"0\d", text) for text in texts)  # such as "007"
    if has_numbers and cells.decimal_marks and not has_codes and not _has_text_labels(table, texts):
        numbers = cells.to_numbers(marks)
        if table.is_legacy:
            return numbers, ()
        values = np.empty(len(texts))
        values[cells.codes] = numbers
        if len(set(values)) == len(texts):
            return numbers, tuple(
                zip(values.tolist(), map(_parse_spelled_label, texts, values), strict=True)
            )
        equal_texts = [
            text for text, value in zip(texts, values, strict=True) if (values == value).sum() > 1
        ]
        table.notes.append(
            f"Read {format_items(equal_texts)} in {cells.name!r} as different classes, "
            "as they are spelled"
        )
    check_memory_size(table.path, 4 * len(cells) * max(map(len, texts)))  # each is as long as any
    return np.array(texts)[cells.codes], ()


def _has_text_labels(table: Table, texts: list[str]) -> bool:
    """Return whether the saved model has these `texts` as classes, so that "1.10" is not 1.1."""
    schema = table.schema
    if schema is None or schema.layout is None or schema.layout.numeric_labels:
        return False
    return set(texts) <= set(map(str, schema.labels or ()))


def _parse_spelled_label(text: str, value: float) -> Label:
    """Return a label that prints as `text`: a number if one does, else the text."""
    value = float(value)
    if value.is_integer() and _PADDED_INTEGER.fullmatch(text):
        return int(value)
    return value if repr(value) == text else normalize_label(text)
