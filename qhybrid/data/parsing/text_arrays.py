"""Cleaning, matching and parsing whole columns of text with Arrow."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qhybrid.data.parsing.cell_values import DASHES, NUMBER_PATTERNS, THOUSANDS_PATTERNS

type Texts = pa.Array | pa.ChunkedArray

PROBE_ROWS = 200
"""The length of the prefix on which a property of a column is tested first."""


def get_text_bytes(texts: pa.Array) -> np.ndarray:
    """Return a view of the UTF-8 buffer of `texts`. For a slice, that is its parent's buffer."""
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)


def clean_texts(texts: pa.Array) -> pa.Array:
    """Apply `clean_cell` to each of the `texts`. A null becomes the empty string."""
    texts = texts.fill_null("") if texts.null_count else texts
    if get_text_bytes(texts).view(np.int8).min(initial=127) > ord(" "):  # ASCII without spaces
        return texts
    texts = pc.utf8_trim_whitespace(texts)
    return texts if _is_ascii(texts) else pc.utf8_normalize(texts, "NFC")


def select_literal_labels(markers: Iterable[str], labels: Texts) -> list[str]:
    """Select the `markers` that are names, not missing values, among the text `labels`.

    Those are a dash, and words such as `Na` or `null`. `NaN` is never a name, and `NA` only
    beside another two-letter code such as `EU`, since pandas and R write them for no value.
    """
    has_codes = match_texts(labels, "[A-MO-Z][A-Z]|N[B-Z]").any()
    reserved = {"NaN", "nan", "NAN"} | (set() if has_codes else {"NA"})
    return [
        text for text in markers if text in set(DASHES) or (text.isalpha() and text not in reserved)
    ]


def match_texts(texts: Texts, pattern: str) -> np.ndarray:
    """Return a boolean mask of the `texts` that match the whole regular expression."""
    if len(texts) <= PROBE_ROWS and r"\p" not in pattern:  # Arrow compiles the pattern in each call
        return np.array([bool(re.fullmatch(pattern, text)) for text in texts.to_pylist()], bool)
    pattern = pattern.replace(r"\d", r"\p{Nd}")  # RE2's \d is ASCII only
    return np.array(pc.match_substring_regex(texts, f"^(?:{pattern})$"), bool)


def parse_numbers(texts: Texts, mark: str) -> np.ndarray:
    """Parse `texts` with the decimal `mark` and any thousands marks. A non-number is NaN."""
    with suppress(pa.ArrowInvalid):
        return _cast_plain_numbers(texts, mark)
    with suppress(pa.ArrowInvalid):
        # Missing values are short, so the long cells may still be plain.
        is_long, values = np.asarray(pc.binary_length(texts)) > 4, np.empty(len(texts))
        values[is_long] = _cast_plain_numbers(texts.filter(is_long), mark)
        values[~is_long] = _parse_formatted_numbers(texts.filter(~is_long), mark)
        return values
    return _parse_formatted_numbers(texts, mark)


def _parse_formatted_numbers(texts: Texts, mark: str) -> np.ndarray:
    """Parse as `parse_numbers` does, by regular expression, which is several times slower."""
    is_valid, values = match_texts(texts, NUMBER_PATTERNS[mark]), np.full(len(texts), np.nan)
    if not is_valid.any():
        return values
    plain = texts.filter(is_valid)
    if pc.any(pc.match_substring_regex(plain, f"{THOUSANDS_PATTERNS[mark]}|\u2212")).as_py():
        plain = pc.replace_substring_regex(plain, THOUSANDS_PATTERNS[mark], "")
        plain = pc.replace_substring(plain, "\u2212", "-")
    if not _is_ascii(plain):  # digits of other scripts, which Arrow does not convert
        plain = pa.array([repr(float(cell.replace(",", "."))) for cell in plain.to_pylist()])
        mark = "."
    values[is_valid] = _cast_plain_numbers(plain, mark)
    return values


def _cast_plain_numbers(texts: Texts, mark: str) -> np.ndarray:
    """Convert numbers that have no thousands marks, or raise `ArrowInvalid`."""
    if len(texts) > PROBE_ROWS:
        _cast_plain_numbers(texts[:PROBE_ROWS], mark)  # a failing cast is slow, so fail early
    if mark == ",":
        if contains_character(texts, "."):
            raise pa.ArrowInvalid("a thousands mark")
        texts = pc.replace_substring(texts, ",", ".")
    values = np.asarray(texts.cast(pa.float64()))
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, np.nan)


def contains_character(texts: Texts, character: str) -> bool:
    """Return whether any of the `texts` contains the ASCII `character`."""
    return any(
        (get_text_bytes(chunk) == ord(character)).any()  # a quick test that is mostly conclusive
        and pc.any(pc.match_substring(chunk, character)).as_py()
        for chunk in getattr(texts, "chunks", [texts])
    )


def _is_ascii(texts: Texts) -> bool:
    return pc.all(pc.string_is_ascii(texts), min_count=0).as_py()
