"""Selection of the reader for a built-in name, a directory or a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qhybrid.data.arrays import idx
from qhybrid.data.arrays.built_in import read_built_in
from qhybrid.data.arrays.npz import read_numpy
from qhybrid.data.dataset import Dataset, Samples
from qhybrid.data.images import class_directories, decoding
from qhybrid.data.imputation import impute_missing_values
from qhybrid.data.labels import binarize_targets, encode_targets
from qhybrid.data.parsing.file_types import is_table
from qhybrid.data.sample_names import NumberedNames
from qhybrid.data.schema import Schema
from qhybrid.data.spec import BUILT_IN, DataSpec
from qhybrid.spec import suggest

_TABLE_OPTIONS = {"ignore", "sheet", "decimal", "group"}
_IMAGE_OPTIONS = {"image_size", "grey"}
_FORMAT_OPTIONS = _TABLE_OPTIONS | _IMAGE_OPTIONS | {"categorical", "keep", "files", "labels"}


def read_labelled(
    spec: DataSpec, schema: Schema | None = None, group_columns: Sequence[str] = ()
) -> Samples:
    """Read a source with its targets.

    Args:
        spec: Where the data is, and how to read it.
        schema: The schema of a saved model, which the inputs are converted to match.
        group_columns: The columns or arrays that a saved model was grouped by.

    Returns:
        All samples, with NaN for missing values, which `load_split` fills.
    """
    path, supported = Path(spec.source), set()
    if spec.source in BUILT_IN:
        samples = read_built_in(spec, schema)
    elif not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist, and is no built-in data set: {suggest(path.name, BUILT_IN)}"
        )
    elif not path.is_dir():
        if spec.labels is not None:
            raise ValueError(f"labels needs a directory of images, but source={path} is a file")
        samples = _read_file(path, spec, schema, is_labeled=True, group_columns=group_columns)
        if not idx.is_idx_file(path):
            supported = _TABLE_OPTIONS | {"categorical", "keep"} if is_table(path) else {"group"}
    elif spec.labels is not None:
        from qhybrid.data.tables.image_labels import read_image_list  # imports pyarrow

        samples = class_directories.add_directory_keys(
            read_image_list(path, spec, schema, group_columns), path
        )
        supported = _TABLE_OPTIONS | {"files", "labels"}
    elif idx.find_idx_files(path):
        samples = idx.read_idx_files(path, spec, schema, is_labeled=True)
    else:
        samples = class_directories.read_class_directories(path, spec, schema, group_columns)
        supported = {"files", "group"}

    unsupported = (
        _FORMAT_OPTIONS - supported - (_IMAGE_OPTIONS if samples.schema.image_shape else set())
    )
    unsupported -= set() if spec.named_group else {"group"}
    if rejected := [option for option in sorted(unsupported) if getattr(spec, option)]:
        raise ValueError(f"{', '.join(rejected)} does not apply to data such as {spec.source}")
    return samples


def read_dataset(
    spec: DataSpec, schema: Schema | None, group_columns: Sequence[str] = ()
) -> tuple[Dataset, np.ndarray | None, tuple[str, ...]]:
    """Return the samples that have a target, the mask of a predefined test set, and notes."""
    is_regression = spec.task == "regression" if schema is None else schema.labels is None
    if spec.above is not None and is_regression:
        raise ValueError(
            f"above={spec.above:g} binarizes the target and requires classification, but the task "
            "is regression"
        )
    if schema is not None or spec.classes:
        task = "regression" if schema is not None and is_regression else "classification"
        spec = spec.model_copy(update={"task": task})
    samples = read_labelled(spec, schema, group_columns)
    assert samples.targets is not None
    sample_count, notes = len(samples.targets), samples.notes
    sample_names = samples.names or NumberedNames(f"{spec.source}[", np.arange(sample_count), "]")
    names = np.array(sample_names) if isinstance(sample_names, list) else sample_names
    data = Dataset(
        samples.inputs, samples.targets, samples.schema, samples.groups, names, samples.group_keys
    )
    predefined_test_mask = samples.held_out if spec.test_fraction is None else None
    if data.targets.dtype.kind == "f" and not (has_target := ~np.isnan(data.targets)).all():
        if not has_target.any():
            raise ValueError(f"{spec.source}: every target is NaN")
        notes += (f"Left out {sample_count - has_target.sum()} sample(s) without a target",)
        data, predefined_test_mask = (
            data.take(has_target),
            None if predefined_test_mask is None else predefined_test_mask[has_target],
        )
    if spec.above is not None:
        data = replace(data, targets=binarize_targets(data.targets, spec.above))
    return encode_targets(data, spec.task), predefined_test_mask, notes


def is_benchmark(spec: DataSpec) -> bool:
    """Return whether the source is a built-in dataset, or a directory of IDX files like MNIST."""
    path = Path(spec.source)
    return spec.source in BUILT_IN or (path.is_dir() and bool(idx.find_idx_files(path)))


def read_unlabelled(
    paths: Sequence[str | Path], schema: Schema, spec: DataSpec | None = None
) -> list[Samples]:
    """Read new samples for a model.

    Args:
        paths: Images, directories of images, tables, or NumPy or IDX files.
        schema: The model's schema, which gives the columns, imputation values and image size.
        spec: Its `files`, `sheet`, `decimal` and `encoding` apply.

    Returns:
        The samples of each path, in the order given.
    """
    spec, samples_by_path = spec or DataSpec(), []
    for path in map(Path, paths):
        if path.is_dir():
            files, notes = class_directories.find_images(path, spec.files)
            samples = decoding.read_images(files, spec, schema)
            samples_by_path.append(samples.with_notes(notes))
        elif path.suffix.lower() in decoding.IMAGE_SUFFIXES:
            samples_by_path.append(decoding.read_images([path], spec, schema))
        else:
            samples = _read_file(path, spec, schema, is_labeled=False)
            samples_by_path.append(
                samples.with_notes(impute_missing_values(schema, samples.inputs))
            )
    return samples_by_path


def _read_file(
    path: Path,
    spec: DataSpec,
    schema: Schema | None,
    *,
    is_labeled: bool,
    group_columns: Sequence[str] = (),
) -> Samples:
    if idx.is_idx_file(path):
        return idx.read_idx_files(path, spec, schema, is_labeled=is_labeled)
    if path.suffix.lower() in (".npz", ".npy"):
        return read_numpy(path, spec, schema, is_labeled=is_labeled, group_columns=group_columns)
    if is_table(path):
        from qhybrid.data.tables.feature_matrix import read_table  # imports pyarrow

        return read_table(path, spec, schema, is_labeled=is_labeled, group_columns=group_columns)
    raise ValueError(
        f"{path} is not a kind of data that can be read: give a directory of images, "
        "or a CSV, TSV, XLSX, NPZ or IDX file"
    )
