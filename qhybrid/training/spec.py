"""The `[training]` table, and the spec of a whole run."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from qhybrid.data.schema import Label
from qhybrid.data.spec import DataSpec
from qhybrid.files import version2
from qhybrid.files.stored_names import stored_as
from qhybrid.files.version1 import runs as version1
from qhybrid.models.spec import ModelSpec
from qhybrid.spec import Spec, make_spec

DEFAULT_STEP_COUNT = 1500


@stored_as("TrainingSpec")
class TrainingSpec(Spec):
    """Optimization settings. `prepare` derives a None from the data; in `fit`, None means off.

    Attributes:
        epochs: The maximum number of epochs. Default: enough for 1,500 steps, but 5 to 200.
        batch_size: The maximum number of samples in a step.
        optimizer: The algorithm. Its other settings are torch's defaults.
        learning_rate: The initial learning rate.
        schedule: "cosine" anneals the learning rate to zero.
        weight_decay: The L2 coefficient for all weights, as in torch's optimizers.
        penalty: A weight decay on the first dense layer's matrix, and a tenth of it on later ones
            and on convolutions. It is multiplied by the square root of the batch loss, so it
            vanishes on noise-free data.
        penalty_search: If `penalty` is None and a hybrid network is cheap to fit, select it by
            cross-validation. Otherwise it is derived from the size of the data.
        early_stopping: Validate on a tenth of the samples, and keep the best epoch's weights.
        balanced: Give a `Predictor` the decision threshold that weights all classes equally.
        recall: Validate on a fifth of the samples, and tune the decision threshold to this recall.
        recall_class: The class that `recall` applies to. Default: the rarest.
        flip: Flip each image along these axes with probability 0.5.
        shift: The maximum random translation of an image along each axis, in pixels.
        seed: Seeds the weights, the batches, the augmentation and the validation split.
        gpu: Move the model to a CUDA GPU for the training, and back afterward.
    """

    epochs: int | None = Field(default=None, ge=1, le=1_000_000)
    batch_size: int = Field(default=50, ge=1)
    optimizer: Literal["adam", "adagrad", "sgd"] = "adam"
    learning_rate: float = Field(default=0.01, gt=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = Field(default=0.0, ge=0)
    penalty: float | None = Field(default=None, ge=0)
    # The `penalty` that it resolves to is what enters fingerprints and files.
    penalty_search: bool = Field(default=True, exclude=True)
    early_stopping: bool | None = None
    balanced: bool | None = None
    recall: float | None = Field(default=None, gt=0, le=1)
    recall_class: Label | None = None
    flip: Literal["horizontal", "vertical", "both"] | None = None
    shift: int = Field(default=0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    # It changes results only by rounding, so it enters no fingerprint and no file.
    gpu: bool = Field(default=False, exclude=True)

    @model_validator(mode="after")
    def _check_recall(self) -> Self:
        if self.recall_class is not None and self.recall is None:
            raise ValueError(f"recall_class={self.recall_class!r} needs a recall, such as 0.95")
        return self

    @property
    def augments(self) -> bool:
        """Whether images are flipped or shifted."""
        return bool(self.flip or self.shift)

    def steps_per_epoch(self, num_samples: int) -> int:
        """Return the number of batches in an epoch.

        Args:
            num_samples: The number of training samples.
        """
        return math.ceil(num_samples / self.batch_size)

    def num_epochs(self, num_samples: int, steps: int = DEFAULT_STEP_COUNT) -> int:
        """Return `epochs` if it is set, or else enough epochs for `steps`, but 5 to 200.

        Args:
            num_samples: The number of training samples.
            steps: The target number of steps.
        """
        epoch_count = math.ceil(steps / self.steps_per_epoch(num_samples))
        return self.epochs or min(max(epoch_count, 5), 200)

    def rate_at(self, share_done: float) -> float:
        """Return the scheduled learning rate.

        Args:
            share_done: The completed fraction of all steps.
        """
        if self.schedule == "constant":
            return self.learning_rate
        return self.learning_rate * (1 + math.cos(math.pi * share_done)) / 2

    def resolved(self, num_samples: int, steps: int = DEFAULT_STEP_COUNT) -> Self:
        """Return a copy with `epochs` set to `num_epochs(num_samples, steps)`.

        Args:
            num_samples: The number of training samples.
            steps: The target number of steps.
        """
        return self.model_copy(update={"epochs": self.num_epochs(num_samples, steps)})


@stored_as("RunSpec")
class RunSpec(Spec):
    """Everything that determines a trained model."""

    data: DataSpec = DataSpec()
    model: ModelSpec = ModelSpec()
    training: TrainingSpec = TrainingSpec()


def to_version1_tables(spec: RunSpec) -> dict[str, version1.Settings] | None:
    """Return the settings as version 1 would have read them, or None if it would reject them."""
    return version1.resolve_run_settings(spec.model_dump(mode="json", exclude_unset=True))


def apply_version1_defaults[S: RunSpec](spec: S) -> S:
    """Return `spec` with the defaults of version 1, to resume a run that began with those."""
    tables = version1.migrate_settings(to_version1_tables(spec) or {})
    tables["training"] |= {"gpu": spec.training.gpu}
    return version2.apply_defaults(spec.model_copy(update=dict(make_spec(tables, RunSpec))))
