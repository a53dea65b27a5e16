"""Image datasets with one subdirectory for each class."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from qhybrid.data.dataset import GroupKey, Samples
from qhybrid.data.errors import ErrorCollector, format_items
from qhybrid.data.images.decoding import is_image_name, read_images
from qhybrid.data.images.group_keys import build_directory_keys
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec

_UNSUPPORTED_SUFFIXES = {
    ".avif",
    ".cr2",
    ".dcm",
    ".dng",
    ".heic",
    ".heif",
    ".jp2",
    ".nef",
    ".psd",
    ".svg",
}
_SYSTEM_FILE_NAMES = {"__macosx", "desktop.ini", "thumbs.db"}
_TRAIN_NAMES = {"train", "training"}
_TEST_NAMES = {"test", "testing"}
_VALIDATION_NAMES = {"val", "valid", "validation"}
_MASK_PATTERN = r"(masks?|gt|ground[_ -]?truth|seg|annotations?)"


def walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files below `directory`, sorted. `ancestors` detects symbolic link cycles."""
    if (resolved := directory.resolve()) in ancestors:
        raise ValueError(f"{directory} is a symbolic link to one of its parent directories")
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if _is_system_file(entry.name):
            continue
        if entry.is_dir():
            yield from walk_files(Path(entry), ancestors | {resolved})
        else:
            yield Path(entry)


def _is_system_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES


def matches_glob(path: Path, directory: Path, glob: str | None) -> bool:
    """Return whether the end of `path`, relative to `directory`, matches `glob`, ignoring case."""
    if glob is None:
        return True
    pattern = glob.lower().removeprefix("!").removeprefix("./").replace("**/", "*")
    name = "/" + Path(os.path.relpath(path, directory)).as_posix().lower()
    return fnmatchcase(name, "*/" + pattern) != glob.startswith("!")


def find_images(directory: Path, glob: str | None = None) -> tuple[list[Path], tuple[str, ...]]:
    """Return the sorted images below `directory` that match `glob`, and notes on other files."""
    files = list(walk_files(directory))
    matched = [path for path in files if matches_glob(path, directory, glob)]
    if unsupported := [path for path in matched if path.suffix.lower() in _UNSUPPORTED_SUFFIXES]:
        raise ValueError(
            f"{format_items(unsupported)}: {unsupported[0].suffix} images cannot be read; convert "
            "them to PNG, or choose the others with --files"
        )
    if not (images := [path for path in matched if is_image_name(path.name)]):
        qualifier = f" that match {glob!r}" if glob else ""
        raise ValueError(f"{directory} holds no PNG, JPEG, TIFF or BMP images{qualifier}")
    notes = []
    if len(matched) < len(files):
        notes.append(f"Left out {len(files) - len(matched)} file(s) by the pattern {glob!r}")
    if non_images := [path for path in matched if not is_image_name(path.name)]:
        notes.append(
            f"Left out {len(non_images)} file(s) that are not images, such as {non_images[0]}"
        )
    return images, tuple(notes)


def detect_predefined_split(
    top_directories: Sequence[str],
) -> tuple[bool, np.ndarray | None, tuple[str, ...]]:
    """Return whether each image's top directory names a split, the test mask, and notes."""
    names = {name.lower() for name in top_directories}
    is_split = (
        bool(names & _TRAIN_NAMES) and names <= _TRAIN_NAMES | _TEST_NAMES | _VALIDATION_NAMES
    )
    if not is_split or names <= _TRAIN_NAMES:
        return is_split, None, ()
    test_names = _TEST_NAMES if names & _TEST_NAMES else _VALIDATION_NAMES
    note = "The validation folder joins the training images; the test folder is held out"
    notes = (note,) if names & _TEST_NAMES and names & _VALIDATION_NAMES else ()
    return True, np.array([name.lower() in test_names for name in top_directories]), notes


def read_class_directories(
    directory: Path, spec: DataSpec, schema: Schema | None, group_columns: Sequence[str] = ()
) -> Samples:
    """Read `directory/CLASS/...`, or `directory/train/CLASS/...` and `directory/test/CLASS/...`."""
    if spec.named_group not in (None, "folder"):
        raise ValueError(
            f"{directory} has no column {spec.group!r}. Give a table that has it as --labels, or "
            "put each group's images in a separate directory and pass --group folder"
        )
    paths, notes = find_images(directory, spec.files)
    parts = [path.relative_to(directory).parts for path in paths]
    is_split, held_out, split_notes = detect_predefined_split(
        [components[0] for components in parts]
    )
    errors = ErrorCollector()
    if unclassified := [
        path
        for path, components in zip(paths, parts, strict=True)
        if len(components) < 2 + is_split
    ]:
        errors.add(
            f"{format_items(unclassified, 3)} has no class: put each image in the directory of "
            "its class, or give a table of files and targets as --labels"
        )
    if spec.tidy:
        with errors.collect():
            _check_no_masks(paths, [components[1 + is_split : -1] for components in parts])
    top_directories = {components[0] for components in parts}
    subdirectories = (path.name for path in directory.iterdir() if path.is_dir())
    if empty := [
        name for name in subdirectories if not _is_system_file(name) and name not in top_directories
    ]:
        notes += (f"Left out folders without images: {', '.join(sorted(empty))}",)

    samples = read_images(paths, spec, schema, errors).with_notes(notes + split_notes)
    # macOS stores file names in Unicode form NFD.
    labels = np.array([unicodedata.normalize("NFC", components[is_split]) for components in parts])
    groups, keys = None, build_directory_keys([components[is_split:-1] for components in parts], 1)
    if spec.named_group or "folder" in group_columns:
        # One part may have images in several classes. An image outside any subdirectory is
        # ungrouped.
        group_names = [
            "/".join(components[1 + is_split : -1] or components) for components in parts
        ]
        groups = np.unique(group_names, return_inverse=True)[1]
        values = [
            unicodedata.normalize("NFC", "/".join(components[1 + is_split : -1]))
            for components in parts
        ]
        keys += (GroupKey.from_values("folder", "named", values),)
    return replace(samples, targets=labels, held_out=held_out, groups=groups, group_keys=keys)


def add_directory_keys(samples: Samples, root: Path) -> Samples:
    """Return the images that a table lists, with keys for their directories below `root`."""
    parts = [Path(os.path.relpath(name, root)).parts for name in samples.names or ()]
    is_split = detect_predefined_split([components[0] for components in parts])[0]
    keys = build_directory_keys([components[is_split:-1] for components in parts], 0)
    return replace(samples, group_keys=samples.group_keys + keys)


def _check_no_masks(paths: Sequence[Path], subdirectories: Sequence[tuple[str, ...]]) -> None:
    """Raise `ValueError` if two files share a stem, as an image and its segmentation mask do."""
    path_by_stem: dict[tuple[Path, str], Path] = {}
    pairs = []
    for path in paths:
        stem = re.sub(rf"[_. -]{_MASK_PATTERN}$", "", path.stem, flags=re.IGNORECASE)
        if (first := path_by_stem.setdefault((path.parent, stem), path)) != path:
            mask_suffix = max(first.stem, path.stem, key=len).removeprefix(stem)
            glob = f"!*{mask_suffix}.*" if mask_suffix else f"*{first.suffix}"
            pairs.append((first, path, glob))
    masks = {
        path: name
        for path, names in zip(paths, subdirectories, strict=True)
        for name in names
        if re.fullmatch(_MASK_PATTERN, name, re.IGNORECASE)
    }
    by_stem = {path.stem: path for path in paths if path not in masks}
    pairs += [(by_stem[p.stem], p, f"!{name}/*") for p, name in masks.items() if p.stem in by_stem]
    if pairs:
        first, second, glob = pairs[0]
        raise ValueError(
            f"{len(pairs)} image(s) have the stem of another, as a photograph and its mask do: "
            f"{first} and {second}. Choose the samples with --files, such as --files '{glob}', or "
            "list them in a table for --labels"
        )
