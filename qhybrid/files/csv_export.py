"""CSV export that is safe from formula injection in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def to_csv_rows(records: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """Return a header row with all field names, then one row for each record."""
    fields = list(dict.fromkeys(field for record in records for field in record))
    return [fields, *([record.get(field) for field in fields] for record in records)]


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Format `rows` as CSV text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
