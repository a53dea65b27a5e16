"""The cells of one column, read as numbers or as categories."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qhybrid.data.errors import format_items
from qhybrid.data.parsing.cell_values import MISSING_PATTERN, normalize_name
from qhybrid.data.parsing.grid import select_rows
from qhybrid.data.parsing.text_arrays import (
    PROBE_ROWS,
    Texts,
    contains_character,
    match_texts,
    parse_numbers,
    select_literal_labels,
)


class ColumnCells:
    """A column of a table. Its errors name the file, the rows and the column.

    Hashing a million distinct texts costs ten times as much as parsing them, so `distinct_texts`,
    `non_missing_texts` and `codes` are computed on demand; `list_distinct` stops early.

    Attributes:
        texts: The text of each cell.
        line_numbers: The line number of each row in the file.
        typed_mask: Marks the cells that a workbook stores as numbers.
        merge_codes: For each row, the index of its vertically merged range, or -1.
        is_legacy: Every marker such as `null` is a missing value, even among text labels.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        texts: Texts,
        line_numbers: np.ndarray,
        typed_mask: np.ndarray | None = None,
        merge_codes: np.ndarray | None = None,
        is_legacy: bool = False,
    ) -> None:
        self.path, self.name, self.texts, self.line_numbers = path, name, texts, line_numbers
        self.typed_mask, self.merge_codes, self.is_legacy = typed_mask, merge_codes, is_legacy

    def __len__(self) -> int:
        return len(self.line_numbers)

    def keep_rows(self, mask: np.ndarray, line_numbers: np.ndarray) -> None:
        """Keep the rows in the boolean `mask`, whose numbers are `line_numbers`."""
        self.texts, self.line_numbers = select_rows(self.texts, mask), line_numbers
        self.typed_mask = None if self.typed_mask is None else self.typed_mask[mask]
        self.merge_codes = None if self.merge_codes is None else self.merge_codes[mask]
        for name, attribute in vars(ColumnCells).items():
            if isinstance(attribute, cached_property):
                vars(self).pop(name, None)

    def get_text(self, index: int | np.integer) -> str:
        """Return the text of the cell in the row at `index`."""
        return self.texts[int(index)].as_py()

    def select_texts(self, texts: Collection[str]) -> np.ndarray:
        """Return a boolean mask of the cells that equal one of the `texts`."""
        return np.array(pc.is_in(self.texts, pa.array(list(texts), pa.string())), bool)

    def list_distinct(self, limit: int, *, skip_missing: bool = False) -> list[str]:
        """List the first `limit` distinct texts, in row order."""
        row_count = max(2 * limit, PROBE_ROWS)
        while row_count < len(self) and "_dictionary" not in vars(self):
            texts = self.texts[:row_count]
            distinct = (
                texts.filter(~self.missing_mask[:row_count]) if skip_missing else texts
            ).unique()
            if len(distinct) >= limit:
                return distinct[:limit].to_pylist()
            row_count *= 16
        return (self.non_missing_texts if skip_missing else self.distinct_texts)[:limit].to_pylist()

    @cached_property
    def _dictionary(self) -> pa.DictionaryArray:
        encoded = self.texts.dictionary_encode()
        return encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded

    @property
    def distinct_texts(self) -> pa.Array:
        """The distinct texts, in the order of their first rows."""
        return self._dictionary.dictionary

    @property
    def codes(self) -> np.ndarray:
        """For each row, the index of its text in `distinct_texts`."""
        return np.asarray(self._dictionary.indices)

    @cached_property
    def non_missing_texts(self) -> pa.Array:
        """The distinct texts that are not missing values."""
        return self.distinct_texts.filter(self.select_distinct(~self.missing_mask))

    def select_distinct(self, row_mask: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the distinct texts that occur in `row_mask`."""
        mask = np.zeros(len(self.distinct_texts), bool)
        mask[self.codes[row_mask]] = True
        return mask

    def _parse_rows(self, mark: str, row_count: int | None = None) -> np.ndarray:
        texts = self.texts[:row_count]
        values = parse_numbers(texts, mark)
        if mark == "," and self.typed_mask is not None:
            return np.where(self.typed_mask[:row_count], parse_numbers(texts, "."), values)
        return values

    @cached_property
    def _likely_mark(self) -> str:
        if not (failure_count := np.isnan(self._parse_rows(".", PROBE_ROWS)).sum()):
            return "."
        return "," if np.isnan(self._parse_rows(",", PROBE_ROWS)).sum() < failure_count else "."

    @cached_property
    def values(self) -> np.ndarray:
        """The numbers under the decimal mark that fits the first rows, and NaN for other cells."""
        return self._parse_rows(self._likely_mark)

    def parse_values(self, mark: str) -> np.ndarray:
        """Return the numbers under the decimal `mark`, and NaN for other cells."""
        is_same = mark == self._likely_mark or not self._has_marks
        return self.values if is_same else self._parse_rows(mark)

    @cached_property
    def _has_marks(self) -> bool:
        return any(contains_character(self.texts, mark) for mark in ".,")

    @cached_property
    def number_mask(self) -> np.ndarray:
        """Boolean mask of the cells that are numbers with either decimal mark."""
        mask = ~np.isnan(self.values)
        if not mask.all():
            other_mark = ",."[self._likely_mark == ","]
            mask[~mask] = ~np.isnan(parse_numbers(select_rows(self.texts, ~mask), other_mark))
        return mask

    @cached_property
    def missing_mask(self) -> np.ndarray:
        """Boolean mask of the cells that are empty or hold a marker such as `N/A`."""
        if not (mask := ~self.number_mask).any():
            return mask
        words = select_rows(self.texts, mask)
        mask[mask.copy()] = is_marker = match_texts(words, MISSING_PATTERN)
        if not self.is_legacy and is_marker.any() and not is_marker.all():
            markers = words.filter(is_marker).unique().to_pylist()
            mask &= ~self.select_texts(select_literal_labels(markers, words))
        return mask

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks with which every cell that is present is a number."""
        is_present = ~self.missing_mask
        return {
            mark
            for mark in ".,"
            if not any((np.isnan(v) & is_present[: len(v)]).any() for v in self._parse_lazily(mark))
        }

    def has_fractions(self) -> bool:
        """Return whether a value is a non-integer under every decimal mark that fits the column."""
        return all(
            any((values % 1 > 0).any() for values in self._parse_lazily(mark))
            for mark in self.decimal_marks or ".,"
        )

    def _parse_lazily(self, mark: str) -> Iterator[np.ndarray]:
        """Yield the values of a few rows, which mostly decide a test, and then of all rows."""
        yield self.values[:8] if mark == self._likely_mark else self._parse_rows(mark, 8)
        yield self.parse_values(mark)

    def build_error(self, row_mask: np.ndarray, cause: str) -> ValueError:
        """Build an error with the `cause` for the first row in `row_mask`, listing the others."""
        first_line, *other_lines = self.line_numbers[row_mask].tolist()
        suffix = f" (see also row {format_items(other_lines)})" if other_lines else ""
        return ValueError(f"{self.path}, row {first_line}, column {self.name!r}: {cause}{suffix}")

    def check_cells(self, invalid_mask: np.ndarray, cause: str) -> None:
        """Raise `ValueError` with the first text in `invalid_mask` and the `cause`, if any."""
        if invalid_mask.any():
            raise self.build_error(
                invalid_mask, f"{self.get_text(invalid_mask.argmax())!r} {cause}"
            )

    def check_complete(self, *, include_markers: bool) -> None:
        """Raise `ValueError` for an empty cell or, with `include_markers`, one such as `N/A`."""
        if (mask := self.missing_mask if include_markers else self.select_texts([""])).any():
            suffix = f" ({text!r})" if (text := self.get_text(mask.argmax())) else ""
            raise self.build_error(
                mask, f"the value is missing{suffix}. Fill it in or delete the row"
            )

    def to_numbers(self, marks: set[str], hint: str = "") -> np.ndarray:
        """Return the values `(rows,)`, with NaN where they are missing.

        Args:
            marks: The decimal marks that the rest of the table allows.
            hint: Appended to the error message for a non-numeric cell.
        """
        self.check_cells(~self.number_mask & ~self.missing_mask, f"is not a number{hint}")
        if not (column_marks := self.decimal_marks):
            masks = [np.isnan(self.parse_values(mark)) & self.number_mask for mark in ".,"]
            cause = "has another decimal mark than the other rows"
            self.check_cells(min(masks, key=np.count_nonzero), cause)
        values, *others = map(self.parse_values, sorted(column_marks & marks or column_marks))
        if others and (differs := (values != others[0]) & self.number_mask).any():
            index = differs.argmax()
            choices = f"{values[index]:g} or {others[0][index]:g}"
            self.check_cells(differs, f"may be {choices}. Give the mark with --decimal")
        return values

    def check_spelling(self, texts: Sequence[str]) -> None:
        """Raise `ValueError` if two `texts` differ only in case, spacing or final punctuation."""
        spellings: dict[str, str] = {}
        conflicts = {}
        for text in texts:
            first = spellings.setdefault(normalize_name(text).rstrip(".,;"), text)
            if first != text and len(first) > 1:  # "a" and "A" are two letters
                conflicts[text] = f"{text!r} is written {first!r}"
        if conflicts:
            cause = f"{format_items(list(conflicts.values()))} elsewhere. Use one spelling"
            raise self.build_error(self.select_texts(conflicts), cause)
