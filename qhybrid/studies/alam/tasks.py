"""The images that the reducers are fitted on, and those of each classification task."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from qhybrid.data import Dataset, DataSpec, load_split
from qhybrid.data.images.pixels import resize_images
from qhybrid.data.labels import find_label_indices
from qhybrid.experiments.trial import Shared, derive_seed
from qhybrid.experiments.version1_splits import load_split_for_run
from qhybrid.spec import suggest
from qhybrid.studies.alam.published import ALL_DIGITS, SET_NAMES
from qhybrid.studies.alam.spec import AlamSpec

_MAX_IMAGE_SIZE = 28


@dataclass(frozen=True, eq=False)
class ImageSource:
    """One data set. Tasks sample from `pool`, and `reducer_images` has no validation image."""

    name: str
    reducer_images: np.ndarray
    pool: Dataset
    validation_mask: np.ndarray
    notes: tuple[str, ...] = ()

    @cached_property
    def reducer_arrays(self) -> dict[str, Shared]:
        """The array arguments of a reducer's trial."""
        return {"images": Shared(self.reducer_images), "pool": Shared(self.pool.inputs)}


@dataclass(frozen=True, eq=False)
class ClassificationTask:
    """The images at `indices` of the source's pool. The first `num_training` are for training."""

    name: str
    source: ImageSource
    indices: np.ndarray
    targets: np.ndarray
    num_training: int

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return int(self.targets.max()) + 1


def load_tasks(
    spec: AlamSpec, run_directory: Path | None = None
) -> dict[int, list[ClassificationTask]]:
    """Load the tasks of each table in `spec`, keeping the split of a run in `run_directory`."""
    sources: dict[str, ImageSource] = {}

    def create_task(name: str, default_sample_count: int) -> ClassificationTask:
        origin, _, digits = name.partition("_")
        if spec.data is not None:
            origin, classes = "custom", None if name == "all" else name.split("+")
        else:
            classes = None if digits == "all" else list(digits)
        if origin not in sources:
            data = spec.data
            sources[origin] = (
                _load_custom_source(data, spec, run_directory)
                if data
                else _load_paper_source(origin, spec)
            )
        return _sample_task(
            name, sources[origin], classes, spec.samples or default_sample_count, spec.seed
        )

    names = spec.sets or (("all",) if spec.data else SET_NAMES)
    if spec.data is None:
        names = tuple(name.lower() for name in names)
        for name in set(names) - set(SET_NAMES):
            raise ValueError(f"the paper has no set {name!r}: {suggest(name, SET_NAMES)}")
    return {
        table: [create_task("all" if spec.data else ALL_DIGITS, 4000)]
        if table == 3
        else [create_task(name, 1200) for name in dict.fromkeys(names)]
        for table in sorted(set(spec.tables))
    }


def _load_paper_source(origin: str, spec: AlamSpec) -> ImageSource:
    """Load MNIST or Fashion-MNIST. As in the authors' code, tasks use only the test images."""
    name = "mnist" if origin == "mnist" else "fashion-mnist"
    directory = spec.mnist_dir if origin == "mnist" else spec.fashion_dir
    train, test, _ = load_split(DataSpec(source=name, directory=directory))
    generator = np.random.default_rng(derive_seed(spec.seed, name))
    validation_mask = generator.permutation(len(test)) < len(test) // 2
    return ImageSource(name, _subsample_reducer_images(train.inputs, spec), test, validation_mask)


def _load_custom_source(data: DataSpec, spec: AlamSpec, run_directory: Path | None) -> ImageSource:
    changes = {"test_fraction": data.test_fraction or 0.5, "seed": spec.seed}
    train, test, notes = load_split_for_run(data.model_copy(update=changes), run_directory)
    if train.schema.image_shape is None or train.schema.labels is None:
        raise ValueError(f"this study needs images with classes, which {data.source} does not hold")
    channels, height, width = train.schema.image_shape
    if channels not in (1, 3):
        raise ValueError(f"this study needs grey or RGB images, got {channels} channels")
    shape = (1, *(data.image_size or (min(height, _MAX_IMAGE_SIZE), min(width, _MAX_IMAGE_SIZE))))
    if shape != train.schema.image_shape:
        notes += (f"The images were brought to {shape[1]}x{shape[2]} grey pixels.",)
    images = np.concatenate([resize_images(part.inputs, shape) for part in (train, test)])
    pool = Dataset(images, np.concatenate([train.targets, test.targets]), train.schema)
    validation_mask = np.arange(len(pool)) >= len(train)
    return ImageSource(
        data.source,
        _subsample_reducer_images(images[: len(train)], spec),
        pool,
        validation_mask,
        notes,
    )


def _subsample_reducer_images(images: np.ndarray, spec: AlamSpec) -> np.ndarray:
    if spec.reducer_samples is None:
        return images
    return images[np.random.default_rng(spec.seed).permutation(len(images))[: spec.reducer_samples]]


def _sample_task(
    name: str, source: ImageSource, classes: list[str] | None, sample_count: int, seed: int
) -> ClassificationTask:
    """Sample equally many training and validation images of each class, as far as available."""
    labels = source.pool.schema.labels or ()
    class_indices = sorted(set(find_label_indices(classes or labels, labels, source.name)))
    if len(class_indices) < 2:
        raise ValueError(
            f"the set {name!r} needs at least two classes, joined by +, got {len(class_indices)}"
        )
    if not (count_per_class := sample_count // (2 * len(class_indices))):
        raise ValueError(
            f"{len(class_indices)} classes need {2 * len(class_indices)} samples, "
            f"got {sample_count}"
        )
    generator = np.random.default_rng(derive_seed(seed, "rows", class_indices))
    parts = [
        generator.permutation(np.flatnonzero(mask & (source.pool.targets == label)))[
            :count_per_class
        ]
        for mask in (~source.validation_mask, source.validation_mask)
        for label in class_indices
    ]
    indices, num_training = np.concatenate(parts), sum(map(len, parts[: len(class_indices)]))
    targets = np.searchsorted(class_indices, source.pool.targets[indices])
    return ClassificationTask(name, source, indices, targets, num_training)
