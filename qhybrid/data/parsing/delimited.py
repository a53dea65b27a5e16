"""Parsing of delimited text files, such as CSV and TSV, with Arrow."""

import csv
import io
import math
import re
from collections.abc import Callable
from itertools import islice, takewhile
from operator import not_
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_path
from pyarrow import csv as arrow_csv

from qhybrid.data.limits import MAX_CELLS, MAX_COLUMNS, MAX_SAMPLES, check_byte_count, check_count
from qhybrid.data.parsing.cell_values import clean_cell
from qhybrid.data.parsing.grid import Grid, RawColumn
from qhybrid.data.parsing.text_arrays import clean_texts, get_text_bytes

DELIMITERS = ",;\t|"
PREVIEW_ROWS = 100

type Previews = dict[str, list[list[str]]]
"""For each delimiter, the first non-empty rows as it would divide them."""


def read_delimited(
    path: Path,
    encoding: str | None,
    legacy_encoding: str,
    choose_delimiter: Callable[[Previews], str],
) -> Grid:
    """Parse a text file, unless it exceeds a limit.

    Args:
        path: The file.
        encoding: The value of `DataSpec.encoding`.
        legacy_encoding: Without an `encoding`, the codec for a file that is not Unicode.
        choose_delimiter: Selects a key of the previews.
    """
    line_count = _check_limits(path)
    content, codec = _decode_file(path, encoding, legacy_encoding)
    head = list(islice(filter(str.strip, io.StringIO(content[: 2**22], newline="")), PREVIEW_ROWS))
    rows = {candidate: _split_lines(head, candidate) for candidate in DELIMITERS + " "}
    delimiter = choose_delimiter(
        {candidate: list(map(_clean_row, rows[candidate])) for candidate in rows}
    )
    if not head:
        return Grid([], np.arange(0), 0, delimiter)
    source: Path | pa.Buffer = path  # streamed, so that the text is in memory only once
    has_quotes = '"' in content
    if delimiter == " " or (
        has_quotes and re.search(f'"(?<= ")(?<![^{delimiter}\r\n ] ")', content)
    ):
        source, codec = pa.py_buffer(_remove_padding(content, delimiter).encode()), "utf8"
    del content

    block_size = min(max(2**20, 256 * max(map(len, head))), 2**26)
    options = arrow_csv.ReadOptions(use_threads=False, block_size=block_size, encoding=codec)
    width, columns = max(map(len, rows[delimiter]), default=1), None
    while columns is None:  # twice, if a later row is wider than the first ones
        check_count(path, width, MAX_COLUMNS, "columns")
        check_count(path, width * line_count, MAX_CELLS, "cells")
        columns, line_numbers, width = _parse_columns(
            path, source, options, delimiter, width, has_quotes
        )
    return Grid(columns, line_numbers, 0 if delimiter == " " else width, delimiter)


def _decode_file(path: Path, encoding: str | None, legacy_encoding: str) -> tuple[str, str]:
    """Return the file's text and the name of its codec."""
    is_named = encoding not in (None, "likeliest")
    allowed = [str(encoding)] if is_named else ["utf_8", "utf_16", legacy_encoding]
    threshold = 1 if encoding == "likeliest" else math.inf
    matches = list(from_path(path, cp_isolation=allowed, threshold=threshold))
    if encoding is None:  # Matches are sorted by likelihood, but valid UTF-8 takes precedence.
        matches.sort(key=lambda match: "utf_8" not in match.could_be_from_charset)
    if not matches or "\0" in str(matches[0]):
        raise ValueError(
            f"{path} is not text in a known encoding; save it as CSV UTF-8, or give --encoding"
        )
    return str(matches[0]), matches[0].encoding


def _check_limits(path: Path) -> int:
    """Raise `MemoryError` if the file has too many bytes or lines, and return its line count."""
    check_byte_count(path, path.stat().st_size)
    counts = np.zeros(2, int)
    with path.open("rb") as file:
        while len(block := np.frombuffer(file.read(2**20), np.uint8)):
            counts += [np.count_nonzero(block == byte) for byte in b"\r\n"]
    check_count(path, counts.max(), MAX_SAMPLES, "rows")
    return int(counts.max())


def _split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # with this delimiter, a line is one huge field
        return []


def _clean_row(row: list[str]) -> list[str]:
    """Clean the cells, and drop the trailing empty ones."""
    cells = list(map(clean_cell, row))
    return cells[: len(cells) - len(list(takewhile(not_, reversed(cells))))]


def _remove_padding(content: str, delimiter: str) -> str:
    """Delete the spaces before each field, as `skipinitialspace` does. Arrow cannot."""
    if '"' in content:
        return re.sub(f'(?<![^{delimiter}\r\n])(?: *("[^"]*(?:""[^"]*)*")| +)', r"\1", content)
    while "  " in content:  # many times faster than a regular expression
        content = content.replace("  ", " ")
    return content.replace("\n ", "\n").replace("\r ", "\r").removeprefix(" ")


def _parse_columns(
    path: Path,
    source: Path | pa.Buffer,
    options: arrow_csv.ReadOptions,
    delimiter: str,
    width: int,
    has_quotes: bool,
) -> tuple[list[RawColumn] | None, np.ndarray, int]:
    """Return the columns, line numbers and greatest width; no columns if it exceeds `width`."""
    widths, line_spans = {width}, [np.ones(1, int)]
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]

    def record_width(row: arrow_csv.InvalidRow) -> str:
        widths.add(row.actual_columns)
        return "skip"

    options.column_names = list(map(str, range(width)))
    parse_options = arrow_csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=has_quotes,
        ignore_empty_lines=False,
        pad_short_rows=True,
        invalid_row_handler=record_width,
    )
    convert_options = arrow_csv.ConvertOptions(default_column_type=pa.string())
    is_unclosed = False
    try:
        with arrow_csv.open_csv(source, options, parse_options, convert_options) as batches:
            for batch in batches:
                spans = _count_lines(batch, delimiter) if has_quotes else np.ones(len(batch), int)
                line_spans.append(spans)
                if is_unclosed := len(spans) < len(batch):
                    break
                for column_chunks, texts in zip(chunks, batch.columns, strict=True):
                    column_chunks.append(clean_texts(texts))
    except pa.ArrowInvalid as error:
        if not (is_unclosed := has_quotes and "straddl" in str(error)):
            raise ValueError(f"{path} cannot be parsed as a table: {error}") from error
    pa.default_memory_pool().release_unused()  # the parser's buffers
    line_numbers = np.concatenate(line_spans).cumsum()
    if len(widths) > 1:
        return None, line_numbers, max(widths)
    if is_unclosed:
        raise ValueError(f"{path}, row {line_numbers[-1]}: a quotation mark is not closed")
    return [RawColumn(pa.chunked_array(c, pa.string())) for c in chunks], line_numbers[:-1], width


def _count_lines(batch: pa.RecordBatch, delimiter: str) -> np.ndarray:
    """Count the lines of each row, up to the first row whose unclosed quote spans other rows."""
    spans = np.ones(len(batch), int)
    for texts in batch.columns:
        if get_text_bytes(texts).min(initial=127) <= ord("\r"):
            spans += np.asarray(pc.count_substring_regex(texts, "\r\n?|\n").fill_null(0))
    for index in np.flatnonzero(spans > 1):
        cells = [cell for texts in batch.columns if (cell := texts[index].as_py()) is not None]
        if "".join(cells).count(delimiter) >= len(cells) - 1:
            return spans[:index]
    return spans
