"""Bounding the memory that calamine takes for a workbook, before it is parsed.

Calamine allocates the whole rectangle around a worksheet's values, and copies a shared string into
each cell that uses it. A failed allocation aborts the process.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qhybrid.data.limits import MAX_CELLS, MAX_SAMPLES, check_byte_count, check_count

_MAX_UNPACKED_BYTES = 2**30
_MAX_ROW_BYTES = 16 * 2**20
_MAX_UNCOMPACTED_CELLS = 2**20
# These parts are held in memory whole, at many times their size.
_PART_LIMITS = {
    r".*sharedStrings[^/]*": 64 * 2**20,
    r"(.*/)?(styles|workbook|theme\d*|\[Content_Types\])\.xml|.*\.rels|docProps/.*xml": 16 * 2**20,
}
_CELL_PATTERN = rb"<(?:\w+:)?c\b"
_HAS_VALUE = rb"[^>]*(?<!/)>\s*<(?!/)"
_REFERENCE = re.compile(
    rb"""(%s[^>]*?\sr=["'])([A-Za-z]+)(\d+)(?=%s)""" % (_CELL_PATTERN, _HAS_VALUE)
)
_NO_REFERENCE = re.compile(_CELL_PATTERN + rb"(?![^>]*\sr=)" + _HAS_VALUE)
_ROW_NUMBER = re.compile(rb"""(<(?:\w+:)?row\b[^>]*?\sr=["'])(\d+)""")
_SHARED_INDEX = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""")


class BoundedWorkbook(NamedTuple):
    """A workbook that is safe to parse.

    Attributes:
        source: The file, or a copy without the rows and columns that are empty in all worksheets.
        line_numbers: For a copy, the original number of each row.
        column_indices: For a copy, the original index of each column.
    """

    source: Path | io.BytesIO
    line_numbers: np.ndarray | None = None
    column_indices: np.ndarray | None = None


def bound_workbook(path: Path) -> BoundedWorkbook:
    """Raise `MemoryError` if a workbook exceeds a limit, and compact a sparse one."""
    with zipfile.ZipFile(path) as archive:
        members, string_sizes = archive.infolist(), np.zeros(1, int)
        unpacked_bytes = sum(member.file_size for member in members)
        check_byte_count(f"{path}, unpacked,", unpacked_bytes, _MAX_UNPACKED_BYTES)
        for member in members:
            for pattern, limit in _PART_LIMITS.items():
                if re.fullmatch(pattern, member.filename):
                    check_byte_count(f"{member.filename} in {path}", member.file_size, limit)
            if "sharedStrings" in member.filename:
                strings = re.split(rb"<(?:\w+:)?si\b", archive.read(member))[1:]
                string_sizes = np.array([len(re.sub(rb"<[^>]*>", b"", s)) for s in strings] + [0])
        names = [name for name in archive.namelist() if "worksheets/" in name]
        used = [_scan_worksheet(path, archive, name, string_sizes) for name in names]
        extents = [(max(rows), max(columns)) for rows, columns in used if rows]
        if all(line * (index + 1) <= _MAX_UNCOMPACTED_CELLS for line, index in extents):
            return BoundedWorkbook(path)
        line_numbers, indices = (
            np.array(sorted(set().union(*sets))) for sets in zip(*used, strict=True)
        )
        size = max(line * (index + 1) for line, index in extents)
        compact_size = max(
            np.count_nonzero(line_numbers <= line) * np.count_nonzero(indices <= index)
            for line, index in extents
        )
        check_count(path, int(compact_size), MAX_CELLS, "cells")
        if size <= 2 * compact_size:
            return BoundedWorkbook(path)
        return BoundedWorkbook(
            _compact_workbook(path, archive, line_numbers, indices), line_numbers, indices
        )


def _read_blocks(path: Path, archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Yield a worksheet's XML in blocks of whole rows."""
    remainder = b""
    with archive.open(name) as source:
        while block := source.read(2**18):
            rows, separator, remainder = (remainder + block).rpartition(b"row>")
            check_byte_count(f"a row of {path}", len(remainder), _MAX_ROW_BYTES)
            yield rows + separator
    yield remainder


def _scan_worksheet(
    path: Path, archive: zipfile.ZipFile, name: str, string_sizes: np.ndarray
) -> tuple[set[int], set[int]]:
    """Check the limits, and return the line numbers and column indices that may hold values."""
    line_numbers: set[int] = set()
    indices: set[int] = set()
    row_count = text_bytes = 0
    for block in _read_blocks(path, archive, name):
        row_count += block.count(b"</row>") + block.count(b":row>")
        check_count(path, row_count, MAX_SAMPLES, "rows")
        if b"c>" not in block:  # no cell has content
            continue
        shared = np.array(list(map(int, _SHARED_INDEX.findall(block))), int)
        text_bytes += int(string_sizes.take(shared, mode="clip").sum())
        check_byte_count(f"the text in {path}", text_bytes)
        if references := _REFERENCE.findall(block):
            _, letters, numbers = zip(*references, strict=True)
            line_numbers.update(map(int, set(numbers)))
            indices.update(map(_parse_column_letters, set(letters)))
        if _NO_REFERENCE.search(block):  # such a cell follows its predecessor, so it cannot move
            last_line = max([row_count, *(int(line) for _, line in _ROW_NUMBER.findall(block))])
            check_count(path, last_line, MAX_SAMPLES, "rows")
            width = max(len(re.findall(_CELL_PATTERN, row)) for row in block.split(b"row>"))
            line_numbers.update(range(1, last_line + 1))
            indices.update(range(width))
    return line_numbers, indices


def _compact_workbook(
    path: Path, archive: zipfile.ZipFile, line_numbers: np.ndarray, indices: np.ndarray
) -> io.BytesIO:
    """Copy the workbook, renumbering `line_numbers` and column `indices` consecutively."""

    def renumber_cell(match: re.Match[bytes]) -> bytes:
        number, letters = int(indices.searchsorted(_parse_column_letters(match[2]))) + 1, b""
        while number:
            number, digit = divmod(number - 1, 26)
            letters = bytes([ord("A") + digit]) + letters
        return b"%s%s%d" % (match[1], letters, line_numbers.searchsorted(int(match[3])) + 1)

    def renumber_row(match: re.Match[bytes]) -> bytes:
        return b"%s%d" % (match[1], line_numbers.searchsorted(int(match[2])) + 1)

    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as output:
        for name in archive.namelist():
            with output.open(name, "w") as member:
                if "worksheets/" not in name:
                    member.write(archive.read(name))
                    continue
                for block in _read_blocks(path, archive, name):
                    member.write(
                        _ROW_NUMBER.sub(renumber_row, _REFERENCE.sub(renumber_cell, block))
                    )
    copy.seek(0)
    return copy


def _parse_column_letters(letters: bytes) -> int:
    """Convert `A` to 0, and `AA` to 26."""
    digits = [letter - ord("A") + 1 for letter in reversed(letters.upper())]
    return sum(digit * 26**power for power, digit in enumerate(digits)) - 1
