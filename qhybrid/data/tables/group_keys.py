"""Groups and group keys from the columns of a table."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from qhybrid.data.dataset import GroupKey
from qhybrid.data.errors import format_items
from qhybrid.data.parsing.cell_values import DASHES, normalize_name
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.tables.column_selection import is_block_label, is_identifier

_INTEGER_FLOAT_PATTERN = re.compile(r"(-?\d+)[.,]0")


def number_named_groups(table: Table) -> np.ndarray | None:
    """Return an integer `(rows,)` for each value in the spec's group column, if it names one."""
    if not (columns := table.find_columns([table.spec.named_group])):
        return None
    (column,) = columns
    codes, _ = _encode_values(column, is_version2=table.spec.rules_version == 2)
    if (is_ungrouped := codes < 0).all():
        table.errors.add(f"{table.path}: the column {column.name!r} is empty")
    if line_numbers := table.line_numbers[is_ungrouped].tolist():
        table.notes.append(
            f"{len(line_numbers)} row(s) have no group, and stand alone: "
            f"{format_items(line_numbers)}"
        )
    # Stored splits depend on numbering the groups in the order of their first rows.
    codes = np.where(is_ungrouped, -table.line_numbers, codes)
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[inverse]


def list_group_keys(
    table: Table,
    target: ColumnCells,
    group_columns: Sequence[str],
    excluded: Collection[ColumnCells] = (),
) -> tuple[GroupKey, ...]:
    """List the group keys of the named, identifier and merged columns.

    Args:
        table: The table.
        target: Its target, which gives no key unless it is named.
        group_columns: The columns that a saved model was grouped by.
        excluded: Other columns that give no key unless they are named.
    """
    spec = table.spec
    if spec.rules_version == 2:
        return ()
    named = table.find_columns([spec.named_group, *filter(table.has_column, group_columns)])
    inputs = table.find_columns([*spec.keep, *spec.categorical])
    keys = []
    for cells in table.columns:
        if cells in named:
            keys.append(GroupKey(cells.name, "named", *_encode_values(cells)))
        elif cells is target or cells in excluded:
            continue
        elif cells not in inputs and is_identifier(cells, target):
            keys.append(GroupKey(cells.name, "identifier", *_encode_values(cells)))
        if cells.merge_codes is not None and (cells.merge_codes >= 0).any():
            values = [""] * (cells.merge_codes.max() + 1)
            codes, first_rows = np.unique(cells.merge_codes, return_index=True)
            for code, row in zip(codes[codes >= 0], first_rows[codes >= 0], strict=True):
                values[code] = _normalize_value(cells.get_text(row))
            keys.append(GroupKey(cells.name, "merged", cells.merge_codes, values))
    return tuple(keys)


def _encode_values(
    cells: ColumnCells, *, is_version2: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the normalized values, or -1, and those values."""
    normalize = normalize_name if is_version2 else _normalize_value
    is_present = cells.select_distinct(~cells.missing_mask & ~cells.select_texts(DASHES))
    indices: dict[str, int] = {}
    codes = np.full(len(is_present), -1)
    codes[is_present] = [
        indices.setdefault(normalize(text), len(indices))
        for text in cells.distinct_texts.filter(is_present).to_pylist()
    ]
    codes = codes[cells.codes]
    if not is_version2 and is_block_label(cells):
        codes = codes[np.maximum.accumulate(np.where(codes >= 0, np.arange(len(codes)), 0))]
    return codes, list(indices)


def _normalize_value(text: str) -> str:
    """Return a form that is equal for 7 and 7.0, and in any case and spacing."""
    return match[1] if (match := _INTEGER_FLOAT_PATTERN.fullmatch(text)) else normalize_name(text)
