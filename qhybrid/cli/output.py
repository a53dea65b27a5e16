"""Results go to stdout as a table, JSON or CSV; progress goes to stderr."""

import json
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from qhybrid.cli.tables import build_tables
from qhybrid.cli.terminal import LiteralConsole, escape_controls
from qhybrid.files.csv_export import format_csv, to_csv_rows

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the results.",
)


def get_stderr_console() -> LiteralConsole:
    """Return a console for progress and notes."""
    return LiteralConsole(stderr=True)


def print_notes(notes: Iterable[str]) -> None:
    """Print each distinct note on stderr, wrapped between words so that paths stay whole."""
    console = get_stderr_console()
    wrapper = textwrap.TextWrapper(
        console.width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    for note in dict.fromkeys(notes):
        for line in wrapper.wrap(escape_controls(note)):
            console.print(line, soft_wrap=True)


def print_text(text: str) -> None:
    """Print the lines of `text` on stdout, without wrapping them."""
    click.echo(escape_controls(text.removesuffix("\n"), keep="\n\t"))


def prefix_keys(prefix: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """Return `record` with `prefix` and an underscore before each key."""
    return {f"{prefix}_{name}": value for name, value in record.items()}


def print_records(
    records: Sequence[Mapping[str, Any]],
    output_format: str,
    *,
    title: str | None = None,
    transpose: bool = False,
) -> None:
    """Print `records` on stdout. With `transpose`, a table has one column for each record."""
    rows = to_csv_rows(records)
    if output_format == "json":
        click.echo(json.dumps(list(records), indent=2))
    elif output_format == "csv":
        text = format_csv(map(_flatten_mapping, row) for row in rows)
        sys.stdout.write(escape_controls(text, keep="\n\t"))
    elif records:
        console = LiteralConsole()
        for table in build_tables(rows, console.width, title=title, transpose=transpose):
            console.print(table)


def _flatten_mapping(cell: Any) -> Any:
    """Convert a mapping to one CSV cell. Programs parse this form, so it is not the tables'."""
    if not isinstance(cell, Mapping):
        return cell
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in cell.items()
    )
