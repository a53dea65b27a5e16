"""XLSX workbooks, parsed by calamine."""

import datetime
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CellError, SheetTypeEnum, load_workbook

from qhybrid.data.errors import ZIP_ERRORS
from qhybrid.data.parsing.grid import Grid, RawColumn
from qhybrid.data.parsing.text_arrays import clean_texts
from qhybrid.data.parsing.xlsx_limits import BoundedWorkbook, bound_workbook
from qhybrid.spec import suggest


def read_worksheets(path: Path, name: str | None, *, is_legacy: bool) -> Iterator[tuple[str, Grid]]:
    """Yield the title and cells of the worksheet `name`, or else of every worksheet.

    With `is_legacy`, booleans are spelled as in Python, not as Excel shows them.
    """
    try:
        bounded = bound_workbook(path)
        with load_workbook(bounded.source) as workbook:
            titles = [s.name for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            if name is not None and name not in titles:
                raise ValueError(f"{path} has no sheet {name!r}: {suggest(name, titles)}")
            for title in titles if name is None else [name]:
                worksheet = workbook.get_sheet_by_name(title, load_merged_cells=True)
                yield title, _build_grid(worksheet, bounded, is_legacy)
    except (*ZIP_ERRORS, CalamineError) as error:
        raise ValueError(f"{path} is damaged, or is not an XLSX workbook: {error}") from error


def _build_grid(worksheet: CalamineSheet, bounded: BoundedWorkbook, is_legacy: bool) -> Grid:
    """Convert the worksheet's non-empty columns."""
    rows = worksheet.to_python(preserve_errors=True)
    first_row, first_column = worksheet.start or (0, 0)
    line_numbers = np.arange(len(rows)) + first_row + 1
    if bounded.line_numbers is not None:
        line_numbers = bounded.line_numbers[line_numbers - 1]
    merged_ranges = defaultdict(list)
    for (top, left), (bottom, _) in sorted(worksheet.merged_cell_ranges):
        if bottom > top:
            merged_ranges[left].append((top + 1, bottom + 1))
    columns, indices = [], []
    for index, values in enumerate(zip(*rows, strict=True), first_column):
        texts = clean_texts(pa.array([_format_value(value, is_legacy) for value in values]))
        if pc.any(pc.not_equal(texts, "")).as_py():
            indices.append(
                index if bounded.column_indices is None else bounded.column_indices[index]
            )
            typed_mask = np.array([type(value) in (int, float) for value in values])
            columns.append(RawColumn(texts, typed_mask, tuple(merged_ranges[indices[-1]])))
    return Grid(columns, line_numbers, int(indices[-1] - indices[0]) + 1 if indices else 0)


def _format_value(value: Any, is_legacy: bool) -> str:
    """Return a cell's text. That of a number converts back to the same float."""
    match value:
        case bool():
            return str(value) if is_legacy else str(value).upper()
        case int() | float():
            return repr(float(value)).removesuffix(".0")
        case CellError():
            return value.value
    # Stored models have a date as a category with its time of day.
    return f"{value} 00:00:00" if type(value) is datetime.date else str(value)
