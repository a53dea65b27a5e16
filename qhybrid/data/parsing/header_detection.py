"""Detection of a table's worksheet, delimiter and header row."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qhybrid.data.errors import ErrorCollector
from qhybrid.data.images.decoding import is_image_name
from qhybrid.data.limits import MAX_COLUMNS, check_count
from qhybrid.data.parsing.cell_values import is_missing, is_number, normalize_name
from qhybrid.data.parsing.delimited import DELIMITERS, PREVIEW_ROWS, Previews, read_delimited
from qhybrid.data.parsing.file_types import WORKBOOK_SUFFIXES
from qhybrid.data.parsing.grid import Grid
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec


class DetectedTable(NamedTuple):
    """A grid with the location of its header and data rows.

    Attributes:
        grid: All cells of the file.
        header: The columns' names, or None if the file has none.
        width: The number of columns.
        row_mask: Marks the non-empty rows below the header that are no wider than it.
    """

    grid: Grid
    header: list[str] | None
    width: int
    row_mask: np.ndarray


def detect_table(
    path: Path,
    expected_names: Collection[str],
    spec: DataSpec,
    schema: Schema | None,
    errors: ErrorCollector,
) -> DetectedTable:
    """Read a table. Its header is the row with most of the `expected_names`, then the widest.

    Rows that are too wide are excluded, and reported to `errors`.
    """
    is_legacy = uses_legacy_rules(spec, schema)
    name_keys, layout = set(map(normalize_name, expected_names)), schema and schema.layout
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        grid = _choose_worksheet(path, name_keys, spec, is_legacy)
    else:
        legacy_encoding = (layout and layout.encoding) or "cp1252"
        choose_delimiter = partial(
            _choose_delimiter, name_keys=name_keys, schema=schema, is_legacy=is_legacy
        )
        grid = read_delimited(path, spec.encoding, legacy_encoding, choose_delimiter)
    if not (first_rows := grid.get_first_rows(PREVIEW_ROWS)):
        raise ValueError(f"{path} is empty")

    indices, cells = list(first_rows), list(first_rows.values())
    check_count(path, max(map(len, cells)), MAX_COLUMNS, "columns")
    if grid.delimiter == " ":
        # NumPy and gnuplot put "# " before the header, which would shift each name by one column.
        cells = [row[1:] if row[0] == "#" and len(row) > len(cells[-1]) else row for row in cells]
    (_, width), row_index = _find_best_header(cells, name_keys)
    header: list[str] | None = [" ".join(cell.split()) for cell in cells[row_index]]
    header_line = grid.line_numbers[indices[row_index]]
    start, width_source = indices[row_index] + 1, f"the header in row {header_line} names"
    data_start = _find_headerless_start(cells, name_keys, spec)
    if data_start is None and schema and layout and _starts_with_sample(cells, name_keys, schema):
        data_start = 0
    if data_start is not None:
        header, width = None, max(map(len, cells))
        start, width_source = indices[data_start], "the first rows have"
    row_mask = grid.row_widths > 0
    row_mask[:start] = False
    for index in np.flatnonzero(row_mask & (grid.row_widths > width)):
        line, count, row_mask[index] = grid.line_numbers[index], grid.row_widths[index], False
        errors.add(f"{path}, row {line} has {count} cells, but {width_source} {width} columns")
    if not row_mask.any():
        errors.raise_if_any()
        raise ValueError(f"{path} has a header in row {header_line}, but no rows below it")
    return DetectedTable(grid, header, width, row_mask)


def uses_legacy_rules(spec: DataSpec, schema: Schema | None) -> bool:
    """Return whether to parse cells as release 0.2.0 did. A saved `schema` overrides `spec`."""
    if schema is None:
        return spec.rules_version == 2
    return schema.layout is None


def _choose_worksheet(path: Path, name_keys: set[str], spec: DataSpec, is_legacy: bool) -> Grid:
    from qhybrid.data.parsing.xlsx import read_worksheets

    scores: dict[str, tuple[int, int]] = {}
    best_grid, best_score = None, (-1, -1)
    for title, grid in read_worksheets(path, spec.sheet, is_legacy=is_legacy):
        scores[title] = _find_best_header(grid.get_first_rows(PREVIEW_ROWS).values(), name_keys)[0]
        if scores[title] > best_score:
            best_grid, best_score = grid, scores[title]
    if best_grid is None:
        raise ValueError(f"{path} has no sheet of cells")
    tied_titles = [title for title, score in scores.items() if score[0] == best_score[0] > 0]
    if len(tied_titles) > 1:
        raise ValueError(
            f"{path} has the table on sheets {', '.join(tied_titles)}; pick one with --sheet"
        )
    return best_grid


def _choose_delimiter(
    previews: Previews, name_keys: set[str], schema: Schema | None, is_legacy: bool
) -> str:
    """Return the delimiter that yields most expected names, or else one that splits most rows."""
    if schema and schema.layout and len(schema.columns) == 1:
        # A single column shows no delimiter, and the comma of "1,5" or "1,234" would pass for one.
        rows = previews.get(training_delimiter := schema.layout.delimiter or "", [])
        if rows and all(len(row) <= 1 for row in rows) and is_number("".join(rows[-1])):
            return training_delimiter
    names = {name for name in name_keys if not is_number(name)}
    scores = {delimiter: _find_best_header(rows, names)[0] for delimiter, rows in previews.items()}
    if scores[best := max(DELIMITERS, key=scores.__getitem__)][0]:
        return best
    # A comma may be a decimal mark, and a space a part of any text, so they come last.
    candidates = [
        delimiter
        for delimiter in "\t;|, "
        if 2 * sum(len(row) > 1 for row in previews[delimiter]) > len(previews[delimiter])
    ]
    if candidates == [",", " "] and not is_legacy:  # as in "1,5 2,5"
        return max(candidates, key=lambda delimiter: _compute_numeric_fraction(previews[delimiter]))
    return candidates[0] if candidates else best


def _compute_numeric_fraction(rows: list[list[str]]) -> float:
    """Return the fraction of numbers among the cells that are not missing."""
    cells = [cell for row in rows for cell in row if not is_missing(cell)]
    return sum(is_number(cell) and not cell.endswith(",") for cell in cells) / max(len(cells), 1)


def _find_best_header(
    rows: Iterable[list[str]], name_keys: set[str]
) -> tuple[tuple[int, int], int]:
    """Return the best row's score, as (expected name count, width), and its index."""
    scores = [
        (len(name_keys and name_keys.intersection(map(normalize_name, row))), len(row))
        for row in rows
    ] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _starts_with_sample(rows: Sequence[list[str]], name_keys: set[str], schema: Schema) -> bool:
    """Return whether the first row of a prediction file is a sample that resembles a header."""
    (name_count, width), row_index = _find_best_header(rows, name_keys)
    if len(rows[0]) < width or rows[0] == list(map(str, range(width))):
        return False
    if name_count:  # a later sample may happen to equal numeric column names
        return row_index > 0 and all(map(is_number, [*name_keys, *rows[0]]))
    categories = {category for column in schema.columns for category in column.categories or ()}
    return any(is_number(cell) or cell in categories for cell in rows[0])


def _find_headerless_start(
    rows: Sequence[list[str]], name_keys: set[str], spec: DataSpec
) -> int | None:
    """Return the index of the first data row, or None if the table has a header."""
    width = max(map(len, rows))
    start = next(row_index for row_index, row in enumerate(rows) if 2 * len(row) > width)
    first_row, later_rows = rows[start], rows[start + 1 :]
    # As a target, "3" is a position, even where the first row happens to hold a 3.
    by_position = spec.tidy and spec.target in [str(n) for n in range(-width, width + 1)]
    names = name_keys - {spec.target} if by_position else name_keys
    by_position |= any(re.fullmatch(r"column \d+", name) for name in name_keys)
    is_numbered = width > 1 and first_row == list(map(str, range(width)))  # by pandas
    if is_numbered or _find_best_header(rows, names)[0][0]:
        return None
    if any(map(is_image_name, first_row)):
        return start
    for column, cell in enumerate(first_row):
        if not is_number(cell) and not is_missing(cell):
            column_cells = [row[column] for row in later_rows if column < len(row)]
            if cell not in column_cells and (not by_position or any(map(is_number, column_cells))):
                return None
    return start if any(map(is_number, first_row)) else None
