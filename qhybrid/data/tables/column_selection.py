"""Selection of a table's input columns, and inference of their types."""

import re
from collections.abc import Callable

import pyarrow.compute as pc

from qhybrid.data.dataset import MIN_GROUP_COUNT
from qhybrid.data.images.decoding import is_image_name
from qhybrid.data.limits import MAX_CATEGORIES
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.parsing.text_arrays import PROBE_ROWS, match_texts
from qhybrid.data.schema import Column
from qhybrid.data.tables.identifier_names import ID_PATTERN, is_identifier_name
from qhybrid.data.tables.row_counters import is_counter, is_swept_parameter
from qhybrid.data.tables.target_leakage import (
    MIN_ROWS_FOR_INFERENCE,
    duplicates_target,
    find_target_indicators,
    identifies_entities,
    leaks_target,
)

_DATE_NAME_PATTERN = r"(?i:(.*[ _-])?(date|date_?time|time[ _]?stamp))"
_COMMENT_NAME_PATTERN = r"(?i:(.*[ _-])?(comments?|notes|remarks?))"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = re.compile(
    rf"([a-z]+,? )?(\d{{4}}([-/.])\d\d?\3\d\d?|\d\d?([-/.]) ?\d\d?\4 ?(\d\d){{1,2}}|\d\d?:\d\d|"
    rf"(\d\d?\.?[- ]?)?{_MONTH}[- ]?(\d\d?,? )?(\d\d){{1,2}}|(19|20)\d\d-[01]\d)([T ,:].*)?",
    re.IGNORECASE,
)
_SYMBOLS = r"[^\p{L}\p{N}_]{0,3}"
_QUANTITY_PATTERN = (
    rf"({_SYMBOLS}|[A-Z]{{3}} )(\d[\d.,'\s\p{{Z}}]*([eE][-+]?\d+)?[^\d]{{0,12}}\d?|inf)"
)
_NUMERIC_PREFIX_PATTERN = rf"({_SYMBOLS}|[A-Z]{{3}} )\d(?s:.*)|[-+]?inf"
_COUNTER_REASON = "only counts the rows"
_TARGET_COPY_REASON = "only restates the target"
_INDICATOR_REASON = "encodes the target together with other indicator columns"
_WAIVABLE_REASONS = _COUNTER_REASON, _TARGET_COPY_REASON, _INDICATOR_REASON


def choose_columns(table: Table, target: ColumnCells) -> list[Column]:
    """Select the input columns other than `target`, adding a note to `table` for each decision."""
    spec = table.spec
    ignored = {target, *table.find_columns([*spec.ignore, spec.named_group])}
    categorical = set(table.find_columns(spec.categorical))
    kept = set(table.find_columns(spec.keep)) | (categorical if spec.tidy else set())
    is_text = {
        cells: cells in categorical or not _is_mostly_numeric(cells, spec.tidy)
        for cells in table.columns
        if cells not in ignored
    }
    exclusions = {
        cells: reason
        for cells in is_text
        if cells not in kept
        and (reason := _find_exclusion_reason(cells, target, is_text[cells], spec.tidy))
    }
    if spec.tidy and not table.is_legacy:
        indicators = find_target_indicators([c for c in is_text if c not in exclusions], target)
        exclusions |= {cells: _INDICATOR_REASON for cells in indicators if cells not in kept}
    if len(exclusions) == len(is_text):  # The only input of a parameter sweep resembles a counter.
        exclusions = {
            cells: reason for cells, reason in exclusions.items() if reason not in _WAIVABLE_REASONS
        }
    notes = [
        f"Left out the column {cells.name!r}, which {reason}"
        for cells, reason in exclusions.items()
    ]
    if len(exclusions) == len(is_text):
        message = f"{table.path} has no column to learn from besides {target.name!r}"
        table.errors.add(". ".join([message, *notes]) + ". See --keep" * bool(notes))
        table.errors.raise_if_any()
    table.notes += notes
    columns = []
    for cells in (column for column in is_text if column not in exclusions):
        with table.errors.collect():
            columns.append(_build_column(table, cells, target, is_text[cells]))
    return columns


def is_identifier(cells: ColumnCells, target: ColumnCells) -> bool:
    """Return whether the column's name or values indicate an identifier, and a value repeats."""
    if not _has_identifier_name(cells, is_legacy=False):
        is_code = not _is_mostly_numeric(cells, tidy=True) and _has_high_cardinality(cells)
        is_code = is_code or identifies_entities(cells, target)
        if not is_code or _has_dates(cells) or _is_free_text(cells):
            return False
    return len(cells.non_missing_texts) < int((~cells.missing_mask).sum()) or is_block_label(cells)


def is_block_label(cells: ColumnCells) -> bool:
    """Return whether each value is only in its block's first row, as in exported merged cells."""
    is_filled = ~cells.select_texts([""])
    return bool(
        is_filled[0] and 1 < len(cells.non_missing_texts) == is_filled.sum() <= len(cells) / 2
    )


def _has_identifier_name(cells: ColumnCells, *, is_legacy: bool) -> bool:
    return is_identifier_name(cells.name, is_legacy=is_legacy) and not cells.has_fractions()


def _build_column(table: Table, cells: ColumnCells, target: ColumnCells, is_text: bool) -> Column:
    if not cells.name:
        rows = cells.missing_mask if cells.missing_mask.all() else ~cells.missing_mask
        raise cells.build_error(rows, "the column has values, but no name in the header")
    categories = _list_categories(cells, table.spec.tidy) if is_text else None
    if categories:
        table.notes.append(f"Read the column {cells.name!r} as {len(categories)} categories")
    if leaks_target(cells, target):
        table.notes.append(
            f"The column {cells.name!r} gives {target.name!r} away. If it is not known "
            "beforehand, leave it out with --ignore"
        )
    return Column(name=cells.name, categories=categories)


def _is_mostly_numeric(cells: ColumnCells, tidy: bool) -> bool:
    """Return whether the column is numeric, even if some cells are invalid or have units."""
    if cells.number_mask.any() and (not tidy or (cells.number_mask | cells.missing_mask).all()):
        return True
    if not tidy:
        return 2 * match_texts(cells.distinct_texts, _NUMERIC_PREFIX_PATTERN).sum() > len(
            cells.distinct_texts
        )
    is_quantity = cells.select_distinct(cells.number_mask) | match_texts(
        cells.distinct_texts, _QUANTITY_PATTERN
    )
    is_quantity &= cells.select_distinct(~cells.missing_mask)
    return 2 * is_quantity.sum() >= len(cells.non_missing_texts) > 0


def _find_exclusion_reason(
    cells: ColumnCells, target: ColumnCells, is_text: bool, tidy: bool
) -> str | None:
    """Return why the column is misleading or uninformative, or None if it is a valid input."""
    is_serial = _has_identifier_name(cells, is_legacy=cells.is_legacy)
    is_unique = (is_serial or is_text) and len(cells.distinct_texts) == len(cells)
    # In a table sorted by class, row numbers would leak the target.
    if is_unique and is_serial and re.fullmatch(ID_PATTERN, cells.name):
        return "only names the rows"
    if cells.list_distinct(2) == [""] or (tidy and cells.missing_mask.all()):
        return "is empty"
    if not tidy:
        return None
    if len(cells.list_distinct(2, skip_missing=not is_text)) == 1:
        return "has only one value"
    if _has_dates(cells):
        return "holds dates or times"
    if _most_values_match(cells, is_image_name):
        return "names images. To learn from those, give the table as --labels"
    if is_counter(cells):
        if is_serial:
            return "only names the rows"
        if cells.is_legacy or not is_swept_parameter(cells, target):
            return _COUNTER_REASON
    if is_text and _is_free_text(cells):
        return "is free text"
    # An identifier that forms groups has values in the test set that training never saw.
    min_count = MIN_ROWS_FOR_INFERENCE + 1 if cells.is_legacy else MIN_GROUP_COUNT
    if (is_serial and (is_unique or len(cells.non_missing_texts) >= min_count)) or (
        is_text
        and (
            _has_high_cardinality(cells)
            or (not cells.is_legacy and identifies_entities(cells, target))
        )
    ):
        return f"holds {len(cells.non_missing_texts)} different names or codes"
    return _TARGET_COPY_REASON if duplicates_target(cells, target) else None


def _most_values_match(cells: ColumnCells, predicate: Callable[[str], object]) -> bool:
    sample = cells.list_distinct(PROBE_ROWS, skip_missing=True)
    return sum(map(bool, map(predicate, sample))) > 0.8 * len(sample)


def _has_dates(cells: ColumnCells) -> bool:
    return _most_values_match(cells, _DATE_PATTERN.fullmatch) or bool(
        re.fullmatch(_DATE_NAME_PATTERN, cells.name)
    )


def _is_free_text(cells: ColumnCells) -> bool:
    """Return whether the column holds sentences that seldom repeat, or that most rows lack."""
    if re.fullmatch(_COMMENT_NAME_PATTERN, cells.name):
        return True
    word_count = len(pc.utf8_split_whitespace(cells.non_missing_texts).flatten())
    is_sparse = 2 * int(cells.missing_mask.sum()) > len(cells)
    return word_count >= 3 * len(cells.non_missing_texts) and (
        is_sparse or _has_high_cardinality(cells)
    )


def _has_high_cardinality(cells: ColumnCells) -> bool:
    count = len(cells.non_missing_texts)
    has_missing = count < len(cells.distinct_texts)
    return count + has_missing > MAX_CATEGORIES or count > max(10, len(cells) / 2)


def _list_categories(cells: ColumnCells, tidy: bool) -> tuple[str, ...]:
    """Return the sorted categories. If `tidy`, all missing-value markers map to `""`."""
    if not tidy:
        cells.check_complete(include_markers=False)
    texts = (cells.non_missing_texts if tidy else cells.distinct_texts).to_pylist()
    categories = set(texts) | ({""} if len(texts) < len(cells.distinct_texts) else set())
    if len(categories) > MAX_CATEGORIES or len(categories) == len(cells) > 10:
        raise ValueError(
            f"{cells.path}, column {cells.name!r} has {len(categories)} different texts in "
            f"{len(cells)} rows, too many for categories. Leave it out with --ignore"
        )
    cells.check_spelling(texts)
    return tuple(sorted(categories))
