"""The `[compare]` table of a settings file."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from qhybrid.files.stored_names import stored_as
from qhybrid.spec import Spec
from qhybrid.training import RunSpec
from qhybrid.training.advice.recommendation import DEVICES


@stored_as("CompareSpec")
class CompareSpec(Spec):
    """The settings of the comparison itself.

    Attributes:
        seeds: The number of training runs of each model.
        folds: The number of cross-validation folds. Default: one train/test split.
        validation_fraction: The fraction of the training samples that is held out for tuning.
        device: The device model for the noisy evaluation and the cost estimate, or "none".
        device_samples: The number of test samples to evaluate under its noise.
        shots: The number of shots on the device.
        devices: Additional device models for the shot recommendation.
        advice_samples: The number of samples to simulate for the recommendation. Default: chosen
            by `advise` from the simulation cost.
    """

    seeds: int = Field(default=5, ge=2, le=1000)
    folds: int | None = Field(default=None, ge=2, le=100)
    validation_fraction: float = Field(default=0.2, gt=0, lt=1)
    device: str = Field(default="fake_fez", pattern="^(fake_.*|none)$")
    device_samples: int = Field(default=100, ge=2)
    shots: int = Field(default=1024, ge=1)
    devices: tuple[Annotated[str, Field(pattern="^fake_")], ...] = DEVICES
    advice_samples: int | None = Field(default=None, ge=2)

    @property
    def all_devices(self) -> list[str]:
        """The distinct device models to evaluate on, with `device` first."""
        return [] if self.device == "none" else [*dict.fromkeys([self.device, *self.devices])]


@stored_as("ComparisonSpec")
class ComparisonSpec(RunSpec):
    """The settings of a training run, with the additional table `compare`."""

    compare: CompareSpec = CompareSpec()

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.model.file is not None:
            raise ValueError(
                "a comparison trains every model from scratch, so it takes no model file, "
                f"got model.file='{self.model.file}'"
            )
        return self
