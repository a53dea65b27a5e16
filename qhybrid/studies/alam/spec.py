"""The settings of the Alam study. The defaults are the paper's."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PositiveInt

from qhybrid.data import DataSpec
from qhybrid.spec import Spec, SpecPath, make_spec
from qhybrid.training import TrainingSpec

FilterKind = Literal["trainable", "frozen", "classical", "trainable-2pi"]

MAX_DIMENSION = 16

# The optimizer, epochs and batch size of each table.
_TRAINING = {1: ("adagrad", 10, 30), 2: ("sgd", 20, 50), 3: ("adagrad", 20, 50)}


class AlamSpec(Spec):
    """The settings of the study. The manual explains each.

    Attributes:
        data: Other labeled images. Default: MNIST and Fashion-MNIST, from `mnist_dir` and
            `fashion_dir`.
        sets: The data sets of Tables I and II: the paper's names, such as "mnist_179", or with
            `data`, classes joined by "+". Default: the paper's six sets, or all classes of `data`.
        samples: The number of training and validation images of a set. Default: 1,200, and 4,000
            in Table III, or all if there are fewer.
        reducer_samples: The maximum number of images on which an autoencoder or PCA is fitted.
    """

    data: DataSpec | None = None
    mnist_dir: SpecPath | None = None
    fashion_dir: SpecPath | None = None
    tables: tuple[Literal[1, 2, 3], ...] = Field(default=(1, 2, 3), min_length=1)
    sets: tuple[str, ...] | None = Field(default=None, min_length=1)
    filters: tuple[FilterKind, ...] = Field(default=get_args(FilterKind), min_length=1)
    dimensions: tuple[Annotated[int, Field(ge=2, le=MAX_DIMENSION)], ...] = Field(
        default=(5, 10), min_length=1
    )
    seeds: int = Field(default=5, ge=1, le=1000)
    seed: int = Field(default=0, ge=0, lt=2**32)
    samples: int | None = Field(default=None, ge=4)
    epochs: PositiveInt | None = None
    autoencoder_epochs: PositiveInt = 30
    reducer_samples: int | None = Field(default=None, ge=MAX_DIMENSION)

    def training(self, table: int) -> TrainingSpec:
        """Return the training settings of one table's models.

        Args:
            table: The table number: 1, 2 or 3.
        """
        optimizer, epochs, batch_size = _TRAINING[table]
        settings = {"optimizer": optimizer, "batch_size": batch_size, "schedule": "constant"}
        settings |= {"epochs": self.epochs or epochs, "learning_rate": 0.5}
        return make_spec(settings, TrainingSpec)

    def follows_paper(self, table: int) -> bool:
        """Return whether one table uses the paper's data and training settings.

        Args:
            table: The table number: 1, 2 or 3.
        """
        has_default_reducer = self.autoencoder_epochs == 30 and self.reducer_samples is None
        has_default_training = self.data is None and self.samples is None and self.epochs is None
        return has_default_training and (table == 1 or has_default_reducer)


QUICK = make_spec(
    {"data": {"source": "digits"}, "sets": ["1+7+9", "3+5+8"], "seeds": 3, "samples": 600}, AlamSpec
)
"""Two sets from scikit-learn's 8x8 digits, which need no download."""
