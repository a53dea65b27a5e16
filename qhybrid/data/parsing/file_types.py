"""Recognizing a table by its file name, without importing the libraries that parse it."""

from pathlib import Path

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
_TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data"}


def is_table(path: Path) -> bool:
    """Return whether `path` has a table suffix, a numeric suffix or no suffix."""
    suffix = path.suffix.lower()
    return suffix in _TEXT_SUFFIXES | WORKBOOK_SUFFIXES or not suffix.strip(".0123456789")
