"""Cell text: its normalized form, the syntax of numbers, and the markers of a missing value."""

import re
import unicodedata

DASHES = "-\u2013\u2014"
MISSING_PATTERN = rf"(?i:|n/?a|nan|null|<na>|[{DASHES}?]|#\S+[!?]|#n/a|#+)"

_SPACES = " '\u2019\u00a0\u202f\u2009"
THOUSANDS_PATTERNS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
NUMBER_PATTERNS = {
    mark: rf"[-+{'\u2212'}]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, thousands in THOUSANDS_PATTERNS.items()
}
_NUMBER_PATTERN = re.compile("|".join(NUMBER_PATTERNS.values()))


def clean_cell(cell: str) -> str:
    """Strip the whitespace around `cell`, and normalize it to Unicode form NFC."""
    return unicodedata.normalize("NFC", cell.strip())


def normalize_name(name: str) -> str:
    """Normalize the case, spacing and Unicode form of `name`, for comparing names."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_number(cell: str) -> bool:
    """Return whether the cell is a number with either decimal mark."""
    return bool(_NUMBER_PATTERN.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Return whether the cell is empty, or holds a marker such as `N/A`."""
    return bool(re.fullmatch(MISSING_PATTERN, cell))
