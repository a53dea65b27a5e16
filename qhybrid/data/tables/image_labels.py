"""Image datasets whose targets and groups are listed in a table."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qhybrid.data.dataset import Samples
from qhybrid.data.images.class_directories import detect_predefined_split, matches_glob, walk_files
from qhybrid.data.images.decoding import is_image_name, read_images
from qhybrid.data.parsing.cell_values import clean_cell
from qhybrid.data.parsing.column_parser import ColumnCells
from qhybrid.data.parsing.table import Table
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec
from qhybrid.data.tables.group_keys import list_group_keys, number_named_groups
from qhybrid.data.tables.targets import read_targets


def read_image_list(
    directory: Path, spec: DataSpec, schema: Schema | None, group_columns: Sequence[str] = ()
) -> Samples:
    """Read the images in `directory` that the table `spec.labels` lists, in its order."""
    assert spec.labels is not None
    target_name = spec.target or (schema.target if schema and schema.target != "label" else None)
    table = Table(spec.labels, [target_name] if target_name else [], spec, schema)
    resolver = _ImageResolver(directory, spec.labels.parent)
    files = _find_file_column(table, resolver, target_name)
    target_name = target_name or _infer_target_name(table, files)

    listed = {
        path for cell in files.distinct_texts.to_pylist() for path in resolver.resolve_paths(cell)
    }
    if unlisted := [path for path in resolver.images if path not in listed]:
        table.notes.append(
            f"Left out {len(unlisted)} image(s) that the table does not list, such as {unlisted[0]}"
        )
    if spec.files:
        paths_by_row = map(resolver.resolve_paths, files.texts.to_pylist())
        is_selected = [
            not row_paths or any(matches_glob(p, directory, spec.files) for p in row_paths)
            for row_paths in paths_by_row
        ]
        if not any(is_selected):
            raise ValueError(f"{table.path} lists no file that matches {spec.files!r}")
        table.notes += [f"Left out {is_selected.count(False)} row(s) by --files"] * (
            not all(is_selected)
        )
        table.keep_rows(np.array(is_selected))
    target = table.find_target(target_name)
    table.drop_unlabeled_rows(target)
    targets, layout, groups = None, None, number_named_groups(table)
    group_keys = list_group_keys(table, target, group_columns, [files])
    with table.errors.collect():
        marks = table.choose_decimal_marks([target])
        targets, spellings = read_targets(table, target, marks[target])
        layout = table.describe_layout(marks, spellings)
    paths = _resolve_row_paths(table, files, resolver)

    _, held_out, notes = detect_predefined_split(
        [Path(os.path.relpath(p, directory)).parts[0] for p in paths]
    )
    samples = read_images(paths, spec, schema, table.errors).with_notes((*table.notes, *notes))
    schema = schema or samples.schema.model_copy(update={"target": target.name, "layout": layout})
    return replace(
        samples,
        schema=schema,
        targets=targets,
        groups=groups,
        group_keys=group_keys,
        held_out=held_out,
    )


class _ImageResolver:
    """Resolves a cell to image files by relative path, or else by file name or stem."""

    def __init__(self, directory: Path, table_directory: Path) -> None:
        self.directory, self._roots = directory, (directory, table_directory)
        self.images = [
            Path(os.path.normpath(path))
            for path in walk_files(directory)
            if is_image_name(path.name)
        ]
        self._by_name: dict[str, list[Path]] = {}
        for path in self.images:
            for name in (path.name, path.stem):
                self._by_name.setdefault(clean_cell(name).lower(), []).append(path)

    def resolve_paths(self, cell: str) -> list[Path]:
        name = cell.replace("\\", "/")
        for root in self._roots if is_image_name(name) else ():
            if os.path.isfile(path := os.path.normpath(root / name)):
                return [Path(path)]
        # A path from another machine must still match in the name of its parent directory.
        *parents, file_name = name.lower().split("/")
        candidates = self._by_name.get(file_name, [])
        return [
            path
            for path in candidates
            if not parents or clean_cell(path.parent.name).lower() == parents[-1]
        ]


def _find_file_column(
    table: Table, resolver: _ImageResolver, target_name: str | None
) -> ColumnCells:
    """Return the only column that names images, or raise `ValueError`."""
    excluded = table.find_columns([target_name, *table.spec.ignore])
    previews = {
        column: column.list_distinct(100, skip_missing=True)
        for column in table.columns
        if column not in excluded
    }
    for predicate in (is_image_name, resolver.resolve_paths):
        candidates = [
            c
            for c, preview in previews.items()
            if 2 * sum(map(bool, map(predicate, preview))) > len(preview)
        ]
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            names = ", ".join(repr(column.name) for column in candidates)
            raise ValueError(f"{table.path} names images in {names}; --ignore all but one of them")
    raise ValueError(f"{table.path} has no column that names the images in {resolver.directory}")


def _infer_target_name(table: Table, files: ColumnCells) -> str:
    excluded = [files, *table.find_columns([table.spec.named_group, *table.spec.ignore])]
    candidates = [column for column in table.columns if column not in excluded]
    if len(candidates) != 1:
        choices = ", ".join(f"{c.name} (such as {c.get_text(0)!r})" for c in candidates[:30])
        table.errors.add(f"{table.path}: --target must name the column to predict: {choices}")
        table.errors.raise_if_any()
    return candidates[0].name


def _resolve_row_paths(table: Table, files: ColumnCells, resolver: _ImageResolver) -> list[Path]:
    """Return each row's file, recording an error if it is missing, ambiguous or listed twice."""
    paths_by_text = {
        cell: [
            path
            for path in resolver.resolve_paths(cell)
            if matches_glob(path, resolver.directory, table.spec.files)
        ]
        for cell in files.distinct_texts.to_pylist()
    }
    texts = files.texts.to_pylist()
    counts = Counter(path for cell in texts for path in paths_by_text[cell][:1])
    texts_by_cause = {
        f"is not an image in {resolver.directory}": [
            c for c, paths in paths_by_text.items() if not paths
        ],
        "fits several files. Give its path, or choose with --files": [
            cell for cell, paths in paths_by_text.items() if len(paths) > 1
        ],
        "is listed more than once": [
            c for c, paths in paths_by_text.items() if paths and counts[paths[0]] > 1
        ],
    }
    for cause, cells in texts_by_cause.items():
        if cells:
            table.errors.add(files.build_error(files.select_texts(cells), f"{cells[0]!r} {cause}"))
    return [path for cell in texts for path in paths_by_text[cell][:1]]
