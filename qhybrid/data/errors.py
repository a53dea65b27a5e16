"""Collection of input errors, so that one run reports all of them."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError)
"""The exceptions that reading a corrupt ZIP archive may raise."""

_MAX_REPORTED_ERRORS = 30


class ErrorCollector:
    """Accumulates error messages, to raise them as one `ValueError`."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: object) -> None:
        """Record a message or an error."""
        self.messages.append(str(message))

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record a `ValueError` raised in the `with` block, and suppress it."""
        try:
            yield
        except ValueError as error:
            self.add(error)

    def raise_if_any(self) -> None:
        """Raise one `ValueError` with a line for each distinct message, if any was recorded."""
        lines = list(dict.fromkeys(self.messages))
        if len(lines) > 1:
            overflow = [f"and {len(lines) - _MAX_REPORTED_ERRORS} more"] * (
                len(lines) > _MAX_REPORTED_ERRORS
            )
            # Numbered, since the command line prints all messages on one line.
            numbered = [
                f"({number}) {line}" for number, line in enumerate(lines[:_MAX_REPORTED_ERRORS], 1)
            ]
            raise ValueError("\n  ".join([f"{len(lines)} problems:", *numbered, *overflow]))
        if lines:
            raise ValueError(lines[0])


def format_items(items: Sequence[object], max_count: int = 5) -> str:
    """Join the first `max_count` of the `items` with commas, and append the count of the rest."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(str, items[:max_count])) + suffix
