"""A parsed table, with column lookup by name or position."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from qhybrid.data.errors import ErrorCollector, format_items
from qhybrid.data.parsing.cell_values import DASHES, normalize_name
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.grid import RawColumn, select_rows
from qhybrid.data.parsing.header_detection import detect_table, uses_legacy_rules
from qhybrid.data.schema import Label, Schema, TableLayout
from qhybrid.data.spec import DataSpec
from qhybrid.files.version1.splits import has_mojibake
from qhybrid.spec import suggest


class Table:
    """The columns of a file, with the errors and notes collected while reading it.

    Args:
        path: The file.
        expected_names: Names to look for in the header.
        spec: How to read it.
        schema: The schema of a saved model, if the rows are read for one.

    Attributes:
        columns: All that have a name or a value. Without a header they are `column 1` and so on.
        field_count: The number of columns in the file, including empty ones.
        line_numbers: The line number of each row in the file.
        is_legacy: Cells have the meaning that they had in release 0.2.0.
        errors: The errors so far, which the reader raises when it finishes.
        notes: Messages for the user about exclusions and assumptions.
    """

    def __init__(
        self, path: Path, expected_names: Sequence[str], spec: DataSpec, schema: Schema | None
    ) -> None:
        if (
            schema is not None
            and spec.encoding is None
            and has_mojibake(_list_schema_texts(schema))
        ):
            spec = spec.model_copy(update={"encoding": "likeliest"})
        self.path, self.spec, self.schema, self.errors = path, spec, schema, ErrorCollector()
        self.is_legacy = uses_legacy_rules(spec, schema)
        grid, header, width, mask = detect_table(path, expected_names, spec, schema, self.errors)
        self.has_header, self._delimiter = header is not None, grid.delimiter
        self.notes = [] if header else [f"{path} has no header, so its columns go by position"]
        self.line_numbers, self.field_count = grid.line_numbers[mask], max(grid.field_count, width)
        names = header or [f"column {number + 1}" for number in range(width)]
        # Popped, so that each column's text is freed once its rows are selected.
        grid.columns.reverse()
        columns = (self._build_cells(name, grid.columns.pop(), mask) for name in names)
        self.columns = [cells for cells in columns if cells.name or cells.list_distinct(2) != [""]]
        self.rename_columns([cells.name for cells in self.columns])

    def _build_cells(self, name: str, column: RawColumn, mask: np.ndarray) -> ColumnCells:
        """Select the rows in `mask`, and repeat the value of a merged range in its rows."""
        texts, merge_codes = select_rows(column.texts, mask), None
        typed_mask = None if column.typed_mask is None else column.typed_mask[mask]
        if column.merged_ranges and self._should_fill_merged_cells(name):
            assert typed_mask is not None
            sources, merge_codes = np.arange(len(texts)), np.full(len(texts), -1)
            for code, (first_line, last_line) in enumerate(column.merged_ranges):
                start, stop = self.line_numbers.searchsorted([first_line, last_line + 1])
                if (
                    start < stop and self.line_numbers[start] == first_line
                ):  # not a part of the header
                    sources[start:stop], merge_codes[start:stop] = start, code
            texts, typed_mask = texts.take(sources), typed_mask[sources]
        return ColumnCells(
            self.path, name, texts, self.line_numbers, typed_mask, merge_codes, self.is_legacy
        )

    def _should_fill_merged_cells(self, name: str) -> bool:
        """Return False under version 2 rules, and for inputs that a 0.2.0 model saw as missing."""
        inputs = self.schema.columns if self.schema and self.is_legacy else ()
        return self.spec.rules_version > 2 and all(
            normalize_name(c.name) != normalize_name(name) for c in inputs
        )

    def rename_columns(self, names: Sequence[str]) -> None:
        """Assign `names` to the columns, in order."""
        self._by_key: dict[str, list[ColumnCells]] = {}
        for column, name in zip(self.columns, names, strict=True):
            column.name = name
            self._by_key.setdefault(normalize_name(name), []).append(column)

    def has_column(self, name: str) -> bool:
        """Return whether a column has that `name`, in any case and spacing."""
        return normalize_name(name) in self._by_key

    def find_column(self, name: str) -> ColumnCells:
        """Find a column by `name` or, without a header, by position: from 1, or back from -1."""
        count = len(self.columns)
        if not self.has_header and re.fullmatch(r"-?\d+", name) and 0 < abs(int(name)) <= count:
            return self.columns[int(name) - (int(name) > 0)]
        normalized_matches = self._by_key.get(normalize_name(name), [])
        matches = [
            column for column in normalized_matches if column.name == name
        ] or normalized_matches
        if len(matches) > 1:
            raise ValueError(f"{self.path} has {len(matches)} columns named {name!r}; rename one")
        if not matches:
            hint = f"it has no header, so its columns go by position, from 1 to {count}"
            if self.has_header:
                hint = suggest(name, (column.name for column in self.columns))
            raise ValueError(f"{self.path} has no column {name!r}: {hint}")
        return matches[0]

    def find_columns(self, names: Iterable[str | None]) -> list[ColumnCells]:
        """Find the columns for `names`, skipping None and recording an error for unknown names."""
        columns = []
        for name in (name for name in names if name is not None):
            with self.errors.collect():
                columns.append(self.find_column(name))
        return columns

    def keep_rows(self, mask: np.ndarray) -> None:
        """Keep the rows in the boolean `mask`, in every column."""
        self.line_numbers = self.line_numbers[mask]
        for column in self.columns:
            column.keep_rows(mask, self.line_numbers)

    def find_target(self, name: str) -> ColumnCells:
        """Find the target column. If it is missing, the error also lists other unknown columns."""
        try:
            return self.find_column(name)
        except ValueError as error:
            self.errors.add(error)
            self.find_columns([self.spec.named_group, *self.spec.ignore, *self.spec.categorical])
            self.errors.raise_if_any()
            raise

    def select_unlabeled_rows(self, target: ColumnCells) -> np.ndarray:
        """Return a boolean mask of the rows whose `target` is missing."""
        labels = list(map(str, (self.schema and self.schema.labels) or ()))
        if not self.is_legacy:
            labels += map(str, self.spec.classes or ())
        if not target.number_mask.any():
            labels += DASHES  # beside "+" or "crack", a dash is a class
        mask = target.missing_mask
        return mask & ~target.select_texts(labels) if mask.any() else mask

    def drop_unlabeled_rows(self, target: ColumnCells) -> None:
        """Drop the rows whose `target` is missing, and add a note."""
        if not self.spec.tidy or not (mask := self.select_unlabeled_rows(target)).any():
            return
        if mask.all():
            raise ValueError(f"{self.path}: the column {target.name!r} is empty")
        line_numbers = self.line_numbers[mask].tolist()
        self.notes.append(
            f"Left out {len(line_numbers)} row(s) without a target: "
            f"row {format_items(line_numbers)}"
        )
        self.keep_rows(~mask)

    def choose_decimal_marks(self, columns: Sequence[ColumnCells]) -> dict[ColumnCells, set[str]]:
        """Return the possible decimal marks of a value such as "1,234" in each column."""
        if self.spec.decimal:
            return {column: {self.spec.decimal} for column in columns}
        unambiguous_marks = {
            mark for c in columns if len(c.decimal_marks) == 1 for mark in c.decimal_marks
        }
        marks = unambiguous_marks or ({"."} if self._delimiter == "," else {".", ","})
        layout, training_marks = self.schema and self.schema.layout, {}
        if layout and layout.delimiter == self._delimiter:
            training_marks = dict(layout.decimal_marks)
        if not unambiguous_marks <= set(
            training_marks.values()
        ):  # the file contradicts the training table
            training_marks = {}
        return {column: set(training_marks.get(column.name, marks)) for column in columns}

    def describe_layout(
        self, marks: dict[ColumnCells, set[str]], numeric_labels: tuple[tuple[float, Label], ...]
    ) -> TableLayout | None:
        """Record how the table was read, given the result of `choose_decimal_marks`."""
        if self.is_legacy:
            return None
        used = {c.name: c.decimal_marks & marks[c] or c.decimal_marks for c in marks}
        is_unicode = (self.spec.encoding or "utf").startswith(("utf", "likeliest"))
        return TableLayout(
            column_names=tuple(column.name for column in self.columns),
            delimiter=self._delimiter,
            decimal_marks=tuple((name, min(m)) for name, m in used.items() if len(m) == 1),
            encoding=None if is_unicode else self.spec.encoding,
            numeric_labels=numeric_labels,
        )


def _list_schema_texts(schema: Schema) -> list[str]:
    names = [
        name for column in schema.columns for name in (column.name, *(column.categories or ()))
    ]
    return [*names, schema.target, *map(str, schema.labels or ())]
