"""The cells of a file by column, before a header is located."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qhybrid.data.parsing.text_arrays import Texts


class RawColumn(NamedTuple):
    """One column of a `Grid`.

    Attributes:
        texts: The cleaned text of each cell, `""` if it is empty.
        typed_mask: Marks the cells that a workbook stores as numbers. Their text has a point.
        merged_ranges: The first and last line number of each vertically merged range.
    """

    texts: Texts
    typed_mask: np.ndarray | None = None
    merged_ranges: tuple[tuple[int, int], ...] = ()


@dataclass
class Grid:
    """All cells of a text file or worksheet.

    Attributes:
        columns: The columns, of equal length.
        line_numbers: The number of each row, as an editor or Excel shows it.
        field_count: The number of columns in the file, including empty ones; 0 if none can be.
        delimiter: The field delimiter; None in a workbook.
        row_widths: The number of cells in each row, up to its last non-empty one.
    """

    columns: list[RawColumn]
    line_numbers: np.ndarray
    field_count: int
    delimiter: str | None = None
    row_widths: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.row_widths = np.zeros(len(self.line_numbers), np.int32)
        for number, column in enumerate(self.columns, 1):
            self.row_widths[np.asarray(pc.not_equal(column.texts, ""))] = number

    def get_first_rows(self, row_count: int) -> dict[int, list[str]]:
        """Map the indices of the first non-empty rows to their cells, without trailing blanks."""
        indices = np.flatnonzero(self.row_widths)[:row_count]
        if not len(indices):
            return {}
        columns = [c.texts[: indices[-1] + 1].take(indices).to_pylist() for c in self.columns]
        return {
            int(index): list(row[: self.row_widths[index]])
            for index, row in zip(indices, zip(*columns, strict=True), strict=True)
        }


def select_rows(texts: Texts, mask: np.ndarray) -> Texts:
    """Filter `texts` by a boolean `mask`, without a copy if the rows are contiguous."""
    start, count = int(mask.argmax()), int(np.count_nonzero(mask))
    is_contiguous = mask[start : start + count].all()
    return texts.slice(start, count) if is_contiguous else texts.filter(pa.array(mask))
