"""How release 0.1.0 read and split data."""

from collections.abc import Iterable
from contextlib import suppress

DATA_SETTINGS: dict[str, object] = {
    "tidy": False,
    "join_duplicates": False,
    "encoding": "likeliest",
    "rules_version": 2,
}
"""The keys of `DataSpec` that give a version-1 run its own columns, inputs and split."""


def has_mojibake(texts: Iterable[str]) -> bool:
    """Return whether any of a model's names is UTF-8 that was decoded as Windows-1252.

    Such a model finds its columns and classes only in files that are decoded in the same way.
    """
    for text in texts:
        with suppress(UnicodeError):
            if text.encode("cp1252").decode() != text:
                return True
    return False
