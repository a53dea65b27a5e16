"""Training one model, with checkpoints."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from qhybrid.models import Predictor, Rescale, infer
from qhybrid.models.predictor import get_model_device, move_to_device, split_inference_batches
from qhybrid.models.workload import limit_model_threads
from qhybrid.nn.torch_internals import has_hooks
from qhybrid.training.loop.augmentation import check_augmentation
from qhybrid.training.loop.checkpoint import Checkpoint, Progress
from qhybrid.training.loop.device_placement import use_gpu
from qhybrid.training.loop.epochs import Samples, run_epochs
from qhybrid.training.loop.validation import ValidationSplit, Validator
from qhybrid.training.spec import TrainingSpec
from qhybrid.training.steps.cuda_graph import create_stepper
from qhybrid.training.steps.optimizers import create_optimizer

_MAX_PRECOMPUTED_BYTES = 2**26
_IGNORE_INDEX = -100  # the class that torch's cross-entropy skips

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Step(NamedTuple):
    """The progress after a training step.

    Attributes:
        done: The number of completed steps.
        total: The planned number of steps.
        epoch: The epoch of the last step, counted from 1.
        loss: The loss of the last step.
    """

    done: int
    total: int
    epoch: int
    loss: float


def create_cross_entropy(targets: torch.Tensor, reduction: str) -> Loss:
    """Return torch's cross-entropy for batches of `targets`, with a bounds check for CUDA.

    On a GPU, a target without a logit would otherwise crash the process.
    """
    classes = np.unique(targets.numpy(force=True)).astype(int).tolist()
    classes = [index for index in classes if index != _IGNORE_INDEX] or [0]

    def compute_loss(logits: torch.Tensor, batch_targets: torch.Tensor) -> torch.Tensor:
        if logits.is_cuda and not 0 <= classes[0] <= classes[-1] < logits.shape[1]:
            raise IndexError(
                f"Target {classes[0] if classes[0] < 0 else classes[-1]} is out of bounds."
            )
        return torch.nn.functional.cross_entropy(logits, batch_targets.long(), reduction=reduction)

    return compute_loss


def create_default_loss(targets: torch.Tensor) -> Loss:
    """Return cross-entropy for class indices, or else the squared error over the variance."""
    if not targets.is_floating_point():
        return create_cross_entropy(targets, "mean")
    variance = targets.var(correction=0).item() or 1.0
    return lambda outputs, batch_targets: (
        (outputs.reshape(batch_targets.shape) - batch_targets).square().mean() / variance
    )


@torch.enable_grad()
def fit(
    model: torch.nn.Module,
    inputs: ArrayLike,
    targets: ArrayLike,
    spec: TrainingSpec | None = None,
    *,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    loss: Loss | None = None,
    validate: Callable[[], dict[str, float]] | None = None,
    before_step: Callable[[int], None] | None = None,
    on_step: Callable[[Step], None] | None = None,
    checkpoint: str | Path | None = None,
    checkpoint_seconds: float = 2.0,
) -> list[dict[str, float]]:
    """Train `model` in place, with one forward and one backward pass per step.

    Batches move to the model's device. On a GPU, steps are replayed as a CUDA graph if it is safe.

    Args:
        model: Maps a batch of inputs to outputs. It is left in evaluation mode.
        inputs: `(samples, ...)`.
        targets: Class indices `(samples,)`, or floats `(samples, ...)`.
        spec: The optimizer, the epochs and the batches. Default: `TrainingSpec()`.
        groups: The group of each sample, `(samples,)`. The validation split keeps groups whole.
        sample_weight: The weight of each sample in the default loss, `(samples,)`.
        loss: Maps outputs and targets to the mean loss of a batch. Default: cross-entropy for
            class indices, and otherwise the mean squared error over the variance of `targets`.
        validate: Called after each epoch; its result is added to that epoch's record.
        before_step: Called with the number of completed steps, also in the first step of a resume.
        on_step: Called after each step, and after that step's checkpoint.
        checkpoint: A file to resume from, if it exists, and to keep up to date. A resumed run
            reproduces the batches and results of an uninterrupted one, unless the model uses
            random numbers of its own, as dropout does.
        checkpoint_seconds: The interval between checkpoints; 0 writes one after every step.

    Returns:
        For each epoch, its number and the mean `loss` of its batches; with early stopping, also
        its `validation_loss`. The model then has the weights of the last epoch in which that was
        within 5% of its minimum.
    """
    spec, samples = spec or TrainingSpec(), Samples.from_arrays(inputs, targets, sample_weight)
    check_augmentation(spec, model, tuple(samples.inputs.shape[1:]))
    split = ValidationSplit(samples, spec, groups)
    saved_at = time.monotonic()

    def evaluate_validation_set() -> tuple[torch.Tensor, torch.Tensor]:
        outputs = torch.from_numpy(infer(trainable_part, validation_samples.inputs))
        batch = replace(validation_samples, inputs=outputs).to_device(device)
        outputs = batch.inputs.to(batch.targets.device)
        return outputs[None], compute_loss(outputs, batch)[None]

    def validate_epoch() -> dict[str, float]:
        metrics = {name: value.item() for name, value in validator.validate_epoch().items()}
        return metrics | (validate() if validate else {})

    def finish_step(epoch: int, step_count: int) -> None:
        nonlocal saved_at
        is_last = progress.done == step_count or validator.should_stop()
        if checkpoint_file and (is_last or time.monotonic() - saved_at >= checkpoint_seconds):
            stepper.synchronize()
            checkpoint_file.write(progress)
            saved_at = time.monotonic()
        if on_step:
            stepper.synchronize()
            on_step(Step(progress.done, step_count, epoch, stepper.last_loss))

    with use_gpu(spec.gpu, model, loss):
        optimizer = create_optimizer(model, spec)
        data = split.get_fingerprint_tensors()
        device = optimizer.weights[0].device
        checkpoint_file = checkpoint and Checkpoint(
            checkpoint, model, optimizer.state, spec, data, loss
        )
        compute_loss = _create_batch_loss(
            samples, checkpoint_file.loss if checkpoint_file else loss
        )
        progress = checkpoint_file.restore() if checkpoint_file else Progress()
        trainable_part, samples = _precompute_features(model, samples, spec)
        buffers = list(trainable_part.buffers())
        if trainable_part is not model:
            trainable_part, samples = _precompute_scaling(trainable_part, samples)
        validation_samples = samples.take(split.validation_indices)
        mutable_tensors = [tensor.detach()[None] for tensor in (*optimizer.weights, *buffers)]
        validator = Validator(split, [model], mutable_tensors, evaluate_validation_set, progress)
        if isinstance(model, Predictor) and model.memory:
            model.memory = model.memory.add_training_inputs(split.samples.inputs.numpy(force=True))
        model.train()
        trainable_part.train()
        stepper = create_stepper(
            lambda batch: compute_loss(trainable_part(batch.inputs), batch),
            optimizer,
            progress,
            (trainable_part, loss),
            buffers,
        )
        batch_shape = samples.get_batch_shape(spec.batch_size)
        with closing(stepper), limit_model_threads(trainable_part, batch_shape):
            if not validator.should_stop():
                run_epochs(
                    stepper,
                    samples,
                    spec,
                    progress,
                    sample_indices=split.training_indices,
                    validate=validate_epoch,
                    stop=lambda _: validator.should_stop(),
                    before_step=before_step,
                    after_step=finish_step if checkpoint or on_step else None,
                )
        validator.finalize_models()
    model.eval()
    return progress.history


def _create_batch_loss(
    samples: Samples, loss: Loss | None
) -> Callable[[torch.Tensor, Samples], torch.Tensor]:
    if loss is not None:
        if samples.weights is not None:
            raise ValueError(f"sample_weight requires the default loss, got loss={loss!r}")
        return lambda outputs, batch: _to_scalar(loss(outputs, batch.targets))
    if samples.weights is None:
        unweighted_loss = create_default_loss(samples.targets)
        return lambda outputs, batch: unweighted_loss(outputs, batch.targets)

    def compute_weighted_mean(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return (values.reshape(len(weights), -1).mean(1) * weights).mean()

    if not samples.targets.is_floating_point():
        compute_sample_losses = create_cross_entropy(samples.targets, "none")
        return lambda logits, batch: compute_weighted_mean(
            compute_sample_losses(logits, batch.targets), batch.weights
        )
    centered = samples.targets - compute_weighted_mean(samples.targets, samples.weights)
    variance = compute_weighted_mean(centered.square(), samples.weights).item() or 1.0
    return lambda outputs, batch: (
        compute_weighted_mean(
            (outputs.reshape(batch.targets.shape) - batch.targets).square(), batch.weights
        )
        / variance
    )


def _to_scalar(loss: torch.Tensor) -> torch.Tensor:
    if loss.numel() != 1:
        raise ValueError(f"loss must give one number for a batch, got shape {tuple(loss.shape)}")
    return loss.reshape(()) if loss.dim() else loss


def _precompute_features(
    model: torch.nn.Module, samples: Samples, spec: TrainingSpec
) -> tuple[torch.nn.Module, Samples]:
    """Return the part of `model` to train and its inputs, so that a frozen reducer runs once."""
    if type(model) is not Predictor or has_hooks(model) or spec.augments:
        return model, samples
    device = get_model_device(model)

    def compute_features(inputs: torch.Tensor) -> torch.Tensor:
        with limit_model_threads(model, inputs.shape):
            return model.features(move_to_device(inputs, device)).to(inputs.device)

    with torch.no_grad():
        is_frozen = not any(weight.requires_grad for weight in model.preprocess.parameters())
        # Normalized intensities would take four times the memory of uint8 pixels.
        bytes_per_sample = compute_features(samples.inputs[:1]).nbytes
        max_bytes = max(samples.inputs[0].nbytes, _MAX_PRECOMPUTED_BYTES // len(samples.inputs))
        if not is_frozen or bytes_per_sample > max_bytes:
            return model, samples
        features = torch.cat(list(map(compute_features, split_inference_batches(samples.inputs))))
    trainable_part = model.network
    if model.postprocess is not None:
        trainable_part = torch.nn.Sequential(trainable_part, model.postprocess)
    return trainable_part, replace(samples, inputs=features)


def _precompute_scaling(
    network: torch.nn.Module, samples: Samples
) -> tuple[torch.nn.Module, Samples]:
    """Apply once the leading `Rescale` that converts features to angles, and return the rest."""
    first_layer = next(network.children(), None)
    if type(network) is not torch.nn.Sequential or type(first_layer) is not Rescale:
        return network, samples
    is_large = samples.inputs.nbytes > _MAX_PRECOMPUTED_BYTES
    if has_hooks(network) or has_hooks(first_layer) or is_large:
        return network, samples
    angles = first_layer(move_to_device(samples.inputs, first_layer.scale.device))
    return network[1:], replace(samples, inputs=angles.to(samples.inputs.device))
