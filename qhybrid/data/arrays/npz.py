"""NPZ and NPY files."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from qhybrid.data.arrays.group_keys import build_array_key, is_identifier_array
from qhybrid.data.arrays.numpy_files import LazyArray, estimate_loaded_bytes, load_samples
from qhybrid.data.dataset import GroupKey, Samples
from qhybrid.data.errors import ZIP_ERRORS
from qhybrid.data.limits import check_memory_size
from qhybrid.data.schema import Schema
from qhybrid.data.spec import DataSpec
from qhybrid.data.tables.entity_codes import is_entity_code
from qhybrid.spec import suggest

_INPUT_NAMES = ("x", "images", "inputs", "data", "features", "arr_0")
_TARGET_NAMES = ("y", "labels", "label", "targets", "target", "arr_1")


def read_numpy(
    path: Path,
    spec: DataSpec,
    schema: Schema | None,
    *,
    is_labeled: bool,
    group_columns: Sequence[str] = (),
) -> Samples:
    """Read `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`."""
    if path.suffix.lower() == ".npy":
        array = _open_lazy_array(path, lambda: path.open("rb"), path.stat().st_size)
        return _read_arrays(path, {"x": array}, spec, schema, is_labeled)
    with _translate_read_errors(path):
        archive = zipfile.ZipFile(path)
    with archive:
        arrays = {
            member.filename.removesuffix(".npy"): _open_lazy_array(
                path, partial(archive.open, member), member.file_size
            )
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        return _read_arrays(path, arrays, spec, schema, is_labeled, group_columns)


def _read_arrays(
    path: Path,
    arrays: dict[str, LazyArray],
    spec: DataSpec,
    schema: Schema | None,
    is_labeled: bool,
    group_columns: Sequence[str] = (),
) -> Samples:
    if not is_labeled:
        inputs = next(iter(arrays.values())) if len(arrays) == 1 else None
        return load_samples(
            path, [[inputs or _select_array(path, arrays, _INPUT_NAMES)]], spec, schema
        )
    name_candidates = [_INPUT_NAMES, (spec.target,) if spec.target else _TARGET_NAMES]
    if spec.named_group:
        name_candidates.append((spec.named_group,))
    parts = ["train", "test"] if any("train" in name.lower() for name in arrays) else [""]
    selected_arrays = [
        [_select_array(path, arrays, names, part) for names in name_candidates] for part in parts
    ]
    samples = load_samples(path, selected_arrays, spec, schema)
    group_names = {name.lower() for name in (spec.named_group, *group_columns) if name}
    assert samples.targets is not None
    keys = _read_group_keys(path, arrays, parts, selected_arrays, group_names, samples.targets)
    return replace(samples, group_keys=tuple(keys))


def _read_group_keys(
    path: Path,
    arrays: dict[str, LazyArray],
    parts: list[str],
    selected_arrays: list[list[LazyArray]],
    group_names: set[str],
    targets: np.ndarray,
) -> Iterator[GroupKey]:
    """Yield a key for each array that is in `group_names`, or that holds repeated identifiers."""
    affix = re.compile(f"^{parts[0]}_|_{parts[0]}$", re.IGNORECASE)
    for name in dict.fromkeys(affix.sub("", name) for name in arrays):
        try:
            part_arrays = [_select_array(path, arrays, (name,), part) for part in parts]
        except ValueError:  # not an array of every part
            continue
        if any(
            array.shape not in (part[0].shape[:1], (*part[0].shape[:1], 1))
            for array, part in zip(part_arrays, selected_arrays, strict=True)
        ):
            continue
        is_named, dtype = name.lower() in group_names, part_arrays[0].dtype
        is_identifier = is_named or is_identifier_array(name, dtype)
        if not is_named and (
            part_arrays[0] in selected_arrays[0] or not (is_identifier or dtype.kind in "iu")
        ):
            continue
        check_memory_size(path, sum(map(estimate_loaded_bytes, part_arrays)))
        values = np.concatenate([array.load().ravel() for array in part_arrays])
        # This array is never an input, so ordered values cannot make it a feature.
        if is_identifier or is_entity_code(values, targets, has_order=False):
            key = build_array_key(name, "named" if is_named else "identifier", values)
            if is_named or len(key.values) < np.count_nonzero(key.codes >= 0):
                yield key


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*ZIP_ERRORS, TokenError, ValueError) as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{path} holds Python objects, which could run code when loaded. "
                "Save text with astype(str) and numbers with astype(float)"
            ) from error
        raise ValueError(f"{path} is damaged, or is not a NumPy file: {error}") from error


def _open_lazy_array(path: Path, open_file: Callable[[], IO[bytes]], file_size: int) -> LazyArray:
    npy = np.lib.format
    with _translate_read_errors(path), open_file() as file:
        is_version1 = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_version1 else npy.read_array_header_2_0)(
            file
        )

    def load_array() -> np.ndarray:
        with _translate_read_errors(path), open_file() as file:
            if math.prod(shape) * dtype.itemsize > file_size and not dtype.hasobject:
                raise ValueError(f"it is too short for the shape {shape} in its header")
            return npy.read_array(file, allow_pickle=False)

    return LazyArray(shape, dtype, load_array)


def _select_array(
    path: Path, arrays: dict[str, LazyArray], names: tuple[str, ...], part: str = ""
) -> LazyArray:
    by_name = {name.lower(): array for name, array in arrays.items()}
    candidates = [f"{n}_{part}".strip("_") for n in names] + [f"{part}_{n}" for n in names]
    for name in candidates:
        if name.lower() in by_name:
            return by_name[name.lower()]
    if len(names) == 1:
        raise ValueError(f"{path} has no array {candidates[0]!r}: {suggest(candidates[0], arrays)}")
    raise ValueError(f"{path} needs an array named {candidates[0]!r}, but has {', '.join(arrays)}")
