"""Layout of records as terminal tables of a given width."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from rich.cells import cell_len
from rich.table import Table

from qhybrid.cli.terminal import escape_controls

type Rows = Sequence[Sequence[Any]]

_MAX_UNWRAPPED_WIDTH = 30  # A longer cell may wrap, so that it does not split its table.
_COLUMN_PADDING = 3  # One border and two spaces.


def format_cell(value: Any) -> str:
    """Format `value`. A float has three decimals, or three significant digits if that is more."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {format_cell(item)}" for key, item in value.items())
    if not _is_number(value):
        return "" if value is None else str(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    return f"{value:#.3g}" if 0 < abs(value) < 0.1 else f"{value:,.3f}"


def build_tables(rows: Rows, width: int, *, title: str | None, transpose: bool) -> Iterator[Table]:
    """Build the tables that show `rows`, of which the first has the field names.

    Args:
        rows: A field that maps classes to scores goes to a separate table, with a row per class.
        width: Columns that exceed it continue in a further table, which repeats the first column.
        title: The title of the first table.
        transpose: Whether each record is a column.
    """
    header, *records = rows
    columns = list(zip([name.replace("_", " ") for name in header], *records, strict=True))
    score_columns = [column for column in columns if any(map(_is_class_scores, column))]
    columns = [column for column in columns if not any(map(_is_class_scores, column))]
    yield from _split_columns(
        list(zip(*columns, strict=True)) if transpose else columns, width, title
    )
    scores = {
        name if len(records) == 1 else f"{record[0]} {name}": cell
        for name, *cells in score_columns
        for record, cell in zip(records, cells, strict=True)
        if cell
    }
    if labels := list(dict.fromkeys(label for cell in scores.values() for label in cell)):
        class_columns = [[name, *map(cell.get, labels)] for name, cell in scores.items()]
        yield from _split_columns([["class", *map(str, labels)], *class_columns], width, None)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_class_scores(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(item, float) for item in value.values())


def _split_columns(columns: Rows, width: int, title: str | None) -> Iterator[Table]:
    """Pack `columns` greedily into tables of `width`, each beginning with the first column."""
    texts = [list(map(format_cell, column)) for column in columns]
    widths = [_measure_min_width(column) + _COLUMN_PADDING for column in texts]
    groups = [[0]]
    for index in range(1, len(columns)):
        if len(groups[-1]) > 1 and sum(widths[i] for i in groups[-1]) + widths[index] >= width:
            groups.append([0])
        groups[-1].append(index)
    for group in groups:
        table = Table(title=title if group is groups[0] else None)
        spare_width = max(0, width - 1 - sum(widths[index] for index in group))
        for index in group:
            # rich would shrink all columns evenly, and so break numbers across lines.
            full_width = max(cell_len(escape_controls(text)) for text in texts[index])
            min_width = widths[index] - _COLUMN_PADDING
            extra_width = min(spare_width, full_width - min_width)
            spare_width -= extra_width
            is_numeric = all(cell is None or _is_number(cell) for cell in columns[index][1:])
            table.add_column(
                texts[index][0],
                justify="right" if is_numeric else "left",
                overflow="fold",
                width=min_width + extra_width,
            )
        for row in zip(*(texts[index][1:] for index in group), strict=True):
            table.add_row(*row)
        yield table


def _measure_min_width(column: Sequence[str]) -> int:
    """Measure the width at which only the heading and long cells of `column` wrap."""
    heading, *cells = map(escape_controls, column)
    return min(max(map(cell_len, [*heading.split(), *cells, " "])), _MAX_UNWRAPPED_WIDTH)
