"""The loop over epochs and batches, shared by `fit` and `fit_restarts`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike

from qhybrid.models.predictor import as_tensor, move_to_device
from qhybrid.training.loop.augmentation import augment_images
from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.spec import TrainingSpec


@dataclass
class Samples:
    """Tensors with one row for each sample, or arrays for Numba steps. `weights` have mean 1."""

    inputs: Any
    targets: Any
    weights: Any = None

    @classmethod
    def from_arrays(cls, inputs: ArrayLike, targets: ArrayLike, weights: Any = None) -> "Samples":
        """Convert `inputs`, `targets` and `weights` to tensors, and validate their lengths."""
        samples = cls(as_tensor(inputs), as_tensor(targets))
        if not len(samples.inputs) or len(samples.inputs) != len(samples.targets):
            raise ValueError(
                "inputs and targets must have the same nonzero length, "
                f"got {len(samples.inputs)} and {len(samples.targets)}"
            )
        if weights is not None:
            weights = validate_sample_weights(weights, len(samples.inputs))
            samples.weights = torch.from_numpy(weights / weights.mean()).to(samples.targets.device)
        return samples

    def take(self, indices: np.ndarray) -> "Samples":
        """Return the samples at `indices`, whose axes replace the first axis."""
        weights = None if self.weights is None else _select_rows(self.weights, indices)
        return Samples(
            _select_rows(self.inputs, indices), _select_rows(self.targets, indices), weights
        )

    def get_batch_shape(self, batch_size: int) -> tuple[int, ...]:
        """Return the shape of the inputs in a batch of up to `batch_size` samples."""
        return min(batch_size, len(self.inputs)), *self.inputs.shape[1:]

    def get_tensors(self) -> list[Any]:
        """Return the inputs, the targets and any weights."""
        return [
            tensor for tensor in (self.inputs, self.targets, self.weights) if tensor is not None
        ]

    def to_device(self, device: torch.device) -> "Samples":
        """Return the samples for a model on `device`."""
        if device.type == "cpu":
            return self
        return Samples(*(move_to_device(tensor, device) for tensor in self.get_tensors()))


def validate_sample_weights(weights: ArrayLike, sample_count: int) -> np.ndarray:
    """Return `weights` as float64, after validating their shape and values."""
    values = np.asarray(weights, np.float64)
    if values.shape != (sample_count,):
        raise ValueError(f"sample_weight must have shape ({sample_count},), got {values.shape}")
    if len(invalid := values[~(np.isfinite(values) & (values >= 0))]):
        raise ValueError(f"sample_weight must be finite and not negative, got {invalid[0]}")
    if not values.any():
        raise ValueError("every sample_weight is zero; at least one must be positive")
    return values


class Stepper(Protocol):
    """Runs optimizer steps, and adds their losses to the run's `Progress`."""

    def run_step(self, batch: Samples, learning_rate: float) -> None:
        """Run one step on `batch` at `learning_rate`."""

    def synchronize(self) -> None:
        """Wait for all pending steps, and accumulate their losses or raise their error."""


def batches(
    num_samples: int, spec: TrainingSpec, start: int = 0, *, seeds: Sequence[int] | None = None
) -> Iterator[np.ndarray]:
    """Yield the sample indices of each step. They depend only on the seed and the step.

    The batches of an epoch differ in size by at most 1, so the last is not a noisy remainder.

    Args:
        num_samples: The number of samples.
        spec: Has the epochs, the batch size and the seed.
        start: The number of steps to skip.
        seeds: Several seeds that replace `spec.seed`. A batch is then `(len(seeds), rows)`.
    """
    batch_count = spec.steps_per_epoch(num_samples)
    first_epoch, skipped_count = divmod(start, batch_count)
    for epoch in range(first_epoch, spec.num_epochs(num_samples)):
        orders = [
            np.random.default_rng([seed, epoch]).permutation(num_samples)
            for seed in ([spec.seed] if seeds is None else seeds)
        ]
        order = orders[0] if seeds is None else np.stack(orders)
        yield from np.array_split(order, batch_count, axis=-1)[
            skipped_count if epoch == first_epoch else 0 :
        ]


def run_epochs(
    stepper: Stepper,
    samples: Samples,
    spec: TrainingSpec,
    progress: Progress,
    *,
    seeds: Sequence[int] | None = None,
    sample_indices: np.ndarray | None = None,
    validate: Callable[[], Mapping[str, Any]] | None = None,
    stop: Callable[[list[dict[str, Any]]], bool] | None = None,
    before_step: Callable[[int], None] | None = None,
    after_step: Callable[[int, int], None] | None = None,
) -> None:
    """Run all remaining steps.

    Args:
        stepper: Runs each step. A loss is a scalar, or an array with one for each restart.
        samples: The source of the batches.
        spec: Determines the batches and the learning rates.
        progress: The starting point. It is updated in place, and gets a record of each epoch.
        seeds: As in `batches`.
        sample_indices: The samples to train on. Default: all.
        validate: Called after each epoch; its result is added to that epoch's record.
        stop: Called after each epoch with the records so far. True ends the training.
        before_step: Called with the number of completed steps.
        after_step: Called last in each step, with its epoch (from 1) and the total step count.
    """
    sample_count = len(samples.inputs if sample_indices is None else sample_indices)
    steps_per_epoch = spec.steps_per_epoch(sample_count)
    step_count = steps_per_epoch * spec.num_epochs(sample_count)
    for batch_indices in batches(sample_count, spec, progress.done, seeds=seeds):
        epoch, learning_rate = (
            progress.done // steps_per_epoch + 1,
            spec.rate_at(progress.done / step_count),
        )
        batch = samples.take(
            batch_indices if sample_indices is None else sample_indices[batch_indices]
        )
        if spec.augments:
            batch.inputs = _augment_batch(batch.inputs, spec, seeds, progress.done)
        if before_step:
            stepper.synchronize()
            before_step(progress.done)
        stepper.run_step(batch, learning_rate)
        progress.done += 1
        if ends_epoch := progress.done % steps_per_epoch == 0:
            stepper.synchronize()
            if not np.isfinite(progress.loss_sum).all():
                raise create_divergence_error(epoch)
            record = {"epoch": epoch, "loss": progress.loss_sum / sample_count}
            progress.history.append({**record, **validate()} if validate else record)
            progress.loss_sum = 0.0
        if after_step:
            after_step(epoch, step_count)
        if ends_epoch and stop and stop(progress.history):
            break


def create_divergence_error(epoch: int) -> RuntimeError:
    """Return the error for a loss that is NaN or infinite in `epoch`."""
    return RuntimeError(f"training diverged in epoch {epoch}; lower the learning rate")


def _augment_batch(images: Any, spec: TrainingSpec, seeds: Sequence[int] | None, step: int) -> Any:
    if seeds is None:
        return augment_images(images, spec, spec.seed, step)
    pairs = zip(images, seeds, strict=True)
    return torch.stack(
        [augment_images(restart_images, spec, seed, step) for restart_images, seed in pairs]
    )


def _select_rows(values: Any, indices: np.ndarray) -> Any:
    if isinstance(values, np.ndarray):
        return values.take(indices, axis=0)
    flat_indices = torch.from_numpy(indices.ravel())
    if not values.is_cpu:
        flat_indices = flat_indices.to(values.device, non_blocking=values.is_cuda)
    selected = values.index_select(0, flat_indices)
    return selected if indices.ndim == 1 else selected.unflatten(0, indices.shape)
