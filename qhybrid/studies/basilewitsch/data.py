"""The study's data: two balanced classes with values from 0 to 1, split 80/20."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import nn

from qhybrid.data import DataSpec
from qhybrid.experiments.version1_splits import load_split_for_run
from qhybrid.models import Rescale, infer
from qhybrid.studies import Result, Shared, named
from qhybrid.studies.basilewitsch.elpv import ALL_DEFECTS, CLEAR_DEFECTS, split_elpv
from qhybrid.studies.basilewitsch.settings import Settings
from qhybrid.training.preparation import preprocessing

HYPERCUBE = "hypercube"
DIGITS = "digits"
INDUSTRIAL = "industrial"

_BATCH_SIZE = 50


class BalancedSplit(NamedTuple):
    """Training and validation inputs. In both, the classes alternate: 0, 1, 0, 1, ..."""

    train: np.ndarray
    validation: np.ndarray

    def take_first(self, size: int) -> "BalancedSplit":
        """Return the balanced subset of `size` samples, which every larger subset contains."""
        return BalancedSplit(self.train[: size * 4 // 5], self.validation[: size // 5])

    def to_trial_arrays(self) -> dict[str, Shared]:
        """Return both sets as the array arguments of a trial."""
        return {"train": Shared(self.train), "validation": Shared(self.validation)}

    @property
    def size(self) -> int:
        """N, the total number of training and validation inputs."""
        return len(self.train) + len(self.validation)


def get_alternating_labels(inputs: np.ndarray) -> np.ndarray:
    """Return the classes of `inputs`, the training or validation set of a `BalancedSplit`."""
    return np.arange(len(inputs)) % 2


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A data set of grayscale images.

    Attributes:
        role: The paper's image set that it substitutes: `DIGITS` or `INDUSTRIAL`.
        split: The largest balanced split of the images.
        pool: All training images, on which the reducers are fitted.
    """

    name: str
    role: str
    split: BalancedSplit
    pool: np.ndarray
    notes: tuple[str, ...]

    def clip_sizes(self, sizes: Iterable[int]) -> list[int]:
        """Return the distinct `sizes` in ascending order, each limited to the available images."""
        return sorted({min(size, self.split.size) for size in sizes})


def sample_hypercube(dimension: int, size: int, seed: int = 0) -> BalancedSplit:
    """Sample uniform points of [0, 1]^d. Class 1 has a mean coordinate above 0.5."""

    def sample_points(index: int, count: int) -> np.ndarray:
        points = np.random.default_rng([seed, dimension, index]).random((count, dimension))
        # A reflection through the center swaps the classes and preserves the distribution.
        is_misplaced = (points.mean(1) > 0.5) != get_alternating_labels(points)
        return np.where(is_misplaced[:, None], 1 - points, points).astype(np.float32)

    return BalancedSplit(sample_points(0, size * 4 // 5), sample_points(1, size // 5))


def load_images(source: str, settings: Settings, run_directory: Path | None = None) -> ImageSet:
    """Load a data set of images.

    Args:
        source: "mnist" or "digits" (0 against 1), an ELPV task, or any labeled images.
        settings: Specifies the classes, the image size and the seed.
        run_directory: The directory of the run. If an earlier release created it, its split is
            kept.
    """
    is_digits = source in ("mnist", "digits")
    notes: tuple[str, ...] = ()
    if source in (CLEAR_DEFECTS, ALL_DEFECTS):
        arrays = split_elpv(source, settings.image_size, settings.seed)
        train, validation, train_labels, validation_labels = arrays
    else:
        spec = DataSpec(
            source=source,
            directory=settings.data_dir if source.endswith("mnist") else None,
            task="classification",
            classes=(0, 1) if is_digits else settings.classes,
            image_size=settings.image_size,
            grey=True,
            seed=settings.seed,
        )
        train_set, test_set, notes = load_split_for_run(spec, run_directory)
        if len(classes := train_set.schema.labels or ()) != 2:
            raise ValueError(
                f"the study requires two classes, but {source} has {len(classes)}; "
                f"choose two, as in --classes {classes[0]},{classes[1]}"
            )
        train, train_labels = train_set.inputs, train_set.targets
        validation, validation_labels = test_set.inputs, test_set.targets

    generator = np.random.default_rng(settings.seed)
    scaler = preprocessing.fit_intensity_scaler(train)
    pool = infer(scaler, train).astype(np.float32)
    balanced = BalancedSplit(
        _interleave_classes(pool, train_labels, generator),
        _interleave_classes(
            infer(scaler, validation).astype(np.float32), validation_labels, generator
        ),
    )
    size = 10 * min(len(balanced.train) // 8, len(balanced.validation) // 2)
    if not size:
        raise ValueError(
            f"{source}: each class needs 4 training images and 1 for validation, got "
            f"{len(balanced.train) // 2} and {len(balanced.validation) // 2} in the smaller class"
        )
    role = DIGITS if is_digits else INDUSTRIAL
    return ImageSet(
        Path(source).expanduser().resolve().name, role, balanced.take_first(size), pool, notes
    )


def _interleave_classes(
    inputs: np.ndarray, labels: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Shuffle and interleave the two classes, truncated to the size of the smaller one."""
    class_indices = [generator.permutation(np.flatnonzero(labels == label)) for label in (0, 1)]
    count = min(map(len, class_indices))
    return inputs[np.column_stack([indices[:count] for indices in class_indices]).ravel()]


@named(
    "qhybrid.studies.basilewitsch.data.reduce_images",
    "pool train validation reducer dimension steps seed",
)
def reduce_images(
    pool: np.ndarray,
    train: np.ndarray,
    validation: np.ndarray,
    *,
    reducer: str,
    dimension: int,
    steps: int,
    seed: int,
) -> Result:
    """Fit "pca" or "cae" on `pool`, and return the features of both sets, from 0 to 1.

    The autoencoder trains for the minimum number of whole epochs with at least `steps` steps.
    """
    if reducer == "pca":
        projection = preprocessing.fit_pca(nn.Flatten(), pool, dimension, seed)
        encoder = nn.Sequential(nn.Flatten(), projection)
        encoder.extend([preprocessing.fit_min_max_scaler(infer(encoder, pool)), Rescale(0.5, -1.0)])
    else:
        epochs = ceil(steps / ceil(len(pool) / _BATCH_SIZE))
        training = preprocessing.create_autoencoder_spec(
            seed, epochs=epochs, batch_size=_BATCH_SIZE
        )
        autoencoder, _ = preprocessing.fit_autoencoder(
            nn.Identity(), pool, dimension, "sum-to-one", training
        )
        encoder = nn.Sequential(autoencoder[0])
    return {"train": infer(encoder, train), "validation": infer(encoder, validation)}
