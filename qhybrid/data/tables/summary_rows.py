"""Rows that summarize other rows, such as totals, subtotals and means, found by their values."""

import re
from collections.abc import Sequence

import numpy as np

from qhybrid.data.parsing.cell_values import normalize_name
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.parsing.text_arrays import match_texts
from qhybrid.data.tables.aggregates import NumericColumn, get_resolution, match_statistic

_TOTAL_PATTERN = re.compile(r"((grand )?totals?|sum):?")
_MAX_CLOSING_ROWS = 10
_MAX_BLOCK_ROWS = 20_000  # above a subtotal
_MAX_SUBTOTALS = 50  # enough for an error message
_MAX_COLUMNS = 30  # Further columns add no significant evidence.
_REFERENCE_ROWS = 2000
_SPREAD_STATISTICS = "minimum", "maximum", "median", "standard deviation"


def check_total_label(table: Table) -> None:
    """Record an error for a last row that is labeled as a total, and drop it."""
    for column in table.columns:
        last = column.get_text(-1)
        if _TOTAL_PATTERN.fullmatch(normalize_name(last)) and len(column) > 1:
            mask = column.select_texts([last])
            if mask.sum() == 1:
                cause = f"{last!r} marks a summary, not a sample. Delete the row"
                table.errors.add(column.build_error(mask, cause))
                table.keep_rows(~mask)
                return


def check_summary_values(table: Table, target: ColumnCells) -> None:
    """Record an error for each row that holds statistics of other rows, and drop it."""
    with np.errstate(over="ignore", invalid="ignore"):  # an infinite sum matches no cell
        statistics = _SummaryFinder(table.columns, target).find_summaries()
    has_target = ~table.select_unlabeled_rows(target)  # Other rows are dropped in any case.
    mask = np.ones(len(target), bool)
    for index, description in sorted(statistics.items()):
        if has_target[index]:
            mask[index] = False
            table.errors.add(
                f"{table.path}, row {table.line_numbers[index]} holds {description}, so it is a "
                "summary, not a sample. Delete the row"
            )
    if not mask.all():
        table.keep_rows(mask)


class _SummaryFinder:
    """Compares rows with statistics of other rows, and estimates each match's p-value."""

    def __init__(self, columns: Sequence[ColumnCells], target: ColumnCells) -> None:
        self._columns, self._target, self._row_count = columns, target, len(target)
        self._numeric: list[NumericColumn] = []
        step = 1 + len(target) // _REFERENCE_ROWS
        for cells in sorted(columns, key=lambda cells: cells is not target):
            reference = cells.values[::step][~np.isnan(cells.values[::step])]
            if len(reference) > 2 and np.ptp(reference) > 0:
                resolution = float(np.quantile(get_resolution(reference), 0.25, method="lower"))
                self._numeric.append(NumericColumn(cells, cells.values, reference, resolution))
            if len(self._numeric) == _MAX_COLUMNS:
                break

    def find_summaries(self) -> dict[int, str]:
        """Map the index of each summary row to a description of its values."""
        count = self._row_count
        if not self._numeric or count < 4:
            return {}
        if description := self._describe_row(0, slice(1, count), 1e-4):
            return {0: description}
        subtotals = self._find_interior_totals() | self._find_subtotals()
        for stop in range(max(3, count - _MAX_CLOSING_ROWS), count):
            if description := self._describe_row(stop, slice(0, stop), 1e-4):
                rows = range(stop + 1, count)
                others = {row: self._describe_row(row, slice(0, stop), 1e-2) for row in rows}
                return subtotals | {stop: description} | {r: d for r, d in others.items() if d}
        return subtotals

    def _find_interior_totals(self) -> dict[int, str]:
        """Find a total that appending or shuffling has moved. It is the extreme of a column."""
        totals, count = {}, self._row_count
        for row in {int(np.nanargmax(abs(column.values))) for column in self._numeric}:
            for block in (slice(0, row), slice(0, count)):
                matches, p_value = self._match_row(row, block, ("sum",))
                if matches and block.stop >= 5 and p_value <= 1e-4 / count:
                    extent = "the rows above it" if block.stop == row else "all other rows"
                    totals[row] = f"the sum of {extent}"
        return totals

    def _find_subtotals(self) -> dict[int, str]:
        """Find consecutive blocks that each end in summaries. A single match may be chance."""
        subtotals: dict[int, str] = {}
        start = block_count = 0
        while block_count < _MAX_SUBTOTALS and (row := self._find_block_end(start)):
            block, block_count = slice(start, row), block_count + 1
            while row < self._row_count and (description := self._describe_row(row, block, 1e-2)):
                subtotals[row], row = description, row + 1
            start = row
        return subtotals if block_count > 1 else {}

    def _find_block_end(self, start: int) -> int | None:
        """Find the first row that holds sums or means of the rows from `start` up to it."""
        votes = np.zeros((), int)
        for column in self._numeric:
            values = column.values[start : start + _MAX_BLOCK_ROWS]
            sums, counts = np.nancumsum(values)[:-1], np.cumsum(~np.isnan(values))[:-1].clip(1)
            tolerance = get_resolution(values[1:]).clip(max=1) + column.resolution * np.sqrt(counts)
            errors = np.minimum(abs(values[1:] - sums), abs(values[1:] - sums / counts))
            votes = votes + np.where(errors <= tolerance, 1, np.where(np.isnan(errors), 0, -1))
        for offset in np.flatnonzero(votes[1:] > 0)[:200] + 2:
            row = start + int(offset)
            if self._describe_row(row, slice(start, row), 1e-2 / offset):
                return row
        return None

    def _describe_row(self, row: int, block: slice, max_p_value: float) -> str | None:
        """Describe the statistics of `block` that `row` holds, if the match is significant."""
        format_frequency = self._compute_format_frequency(row)
        # An ordinary sample may equal a mean or an extreme: a design's center point, or a copy.
        is_closing = block.start == 0 and block.stop >= max(5, self._row_count - _MAX_CLOSING_ROWS)
        name_sets: list[tuple[str, ...]] = [("sum",)]
        if format_frequency < 0.5:
            name_sets = [("sum", "mean", "count"), *((name,) for name in _SPREAD_STATISTICS)]
        elif is_closing and self._target.number_mask[row]:
            name_sets = [("sum", "mean")]
        for names in name_sets:
            matches, p_value = self._match_row(row, block, names)
            if matches and p_value * format_frequency <= max_p_value:
                line_numbers = self._target.line_numbers[block]
                return f"the {' or '.join(matches)} of rows {line_numbers[0]} to {line_numbers[-1]}"
        return None

    def _match_row(self, row: int, block: slice, names: Sequence[str]) -> tuple[list[str], float]:
        """Return the statistics that the target and most other cells equal, and the p-value."""
        filled = [column for column in self._numeric if not np.isnan(column.values[row])]
        matches, p_value, mismatch_count = [], 1.0, 0
        for column in filled:
            if match := match_statistic(column, row, block, names):
                matches.append(match[0])
                p_value *= match[1]
                continue
            mismatch_count += 1
            if column.cells is self._target or 2 * mismatch_count > len(filled):
                return [], 1.0
            p_value *= len(filled)  # any of the columns could have been the exception
        return list(dict.fromkeys(matches)), p_value

    def _compute_format_frequency(self, row: int) -> float:
        """Return the lowest fraction, over columns, of nearby cells formatted as in `row`."""
        start = max(0, row - 100)
        rows, frequency = slice(start, row + 100), 1.0
        for cells in self._columns[: 2 * _MAX_COLUMNS]:
            if cells.number_mask[rows].all():
                continue
            texts = cells.texts[rows]
            formats = cells.number_mask[rows] + 2 * cells.missing_mask[rows]
            formats += 4 * match_texts(texts, r".*\d") + 8 * match_texts(texts, r".* .*")
            frequency = min(frequency, float(np.mean(formats == formats[row - start])))
            if 5 * len(texts.unique()) <= len(texts):  # a new word among few categories
                frequency = min(
                    frequency, texts.to_pylist().count(cells.get_text(row)) / len(texts) * 4
                )
        return frequency
