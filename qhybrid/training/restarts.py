"""Training many restarts of one model as one batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from qhybrid.models.workload import limit_model_threads
from qhybrid.training.fitting import Loss, create_cross_entropy, create_default_loss
from qhybrid.training.loop.augmentation import check_augmentation
from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.loop.device_placement import use_gpu
from qhybrid.training.loop.epochs import Samples, Stepper, run_epochs
from qhybrid.training.loop.model_stack import ModelStack
from qhybrid.training.loop.validation import ValidationSplit, Validator
from qhybrid.training.spec import TrainingSpec
from qhybrid.training.steps.cuda_graph import create_stepper
from qhybrid.training.steps.optimizers import FunctionalOptimizer, compute_penalties

History = dict[str, np.ndarray]
"""For each metric, its values `(epochs, restarts)`."""


@torch.enable_grad()
def fit_restarts(
    models: Sequence[nn.Module],
    inputs: ArrayLike,
    targets: ArrayLike,
    spec: TrainingSpec | None = None,
    *,
    seeds: Sequence[int] | None = None,
    groups: ArrayLike | None = None,
    loss: Loss | None = None,
    validate: Callable[[ModelStack], Mapping[str, ArrayLike]] | None = None,
    stop: Callable[[History], bool] | None = None,
) -> History:
    """Train models that differ only in their weights, in place, as `fit` would one by one.

    The results agree with those of `fit` up to rounding, unless the models use random numbers.

    Args:
        models: The restarts. They are left in evaluation mode.
        inputs: `(samples, ...)`.
        targets: Class indices `(samples,)`, or floats `(samples, ...)`.
        spec: The optimizer, the epochs and the batches. Default: `TrainingSpec()`.
        seeds: For each model, the seed that replaces `spec.seed`. Default: `spec.seed` for all.
            All restarts share one validation set, which `spec.seed` selects.
        groups: The group of each sample, `(samples,)`. The validation split keeps groups whole.
        loss: The mean loss of one model's batch, as in `fit`.
        validate: Called after each epoch. It returns metrics with one value for each restart, such
            as `{"accuracy": stack.accuracy(inputs, targets)}`. See also `stack.infer`.
        stop: Called after each epoch with the history so far. True ends the training.

    Returns:
        The mean `loss` of each epoch's batches and the metrics, each `(epochs, restarts)`.
        With early stopping, each restart gets the weights of its own best epoch.
    """
    # Importing it loads Numba.
    from qhybrid.training.steps import numba_step

    spec, samples = spec or TrainingSpec(), Samples.from_arrays(inputs, targets)
    seeds = [spec.seed] * len(models) if seeds is None else list(seeds)
    if len(seeds) != len(models):
        raise ValueError(
            f"seeds must have one entry for each of {len(models)} models, got {len(seeds)}"
        )
    split = ValidationSplit(samples, spec, groups)
    validation_samples = samples.take(split.validation_indices)
    compute_restart_losses, progress = _create_restart_loss(samples.targets, loss), Progress()
    metric_arrays: History = defaultdict(lambda: np.empty((split.epoch_count, len(models))))
    history: History = {}

    def compute_losses(outputs: Tensor, targets: Tensor) -> Tensor:
        return compute_restart_losses(
            outputs, targets.expand(len(stack), *targets.shape[1:]).contiguous()
        )

    def evaluate_validation_set() -> tuple[Tensor, Tensor]:
        outputs = stack.infer(validation_samples.inputs)
        return outputs, compute_losses(outputs, validation_samples.targets[None].to(outputs.device))

    def validate_epoch() -> dict[str, Any]:
        metrics = validator.validate_epoch()
        return {**metrics, **validate(stack)} if validate else metrics

    def record_and_check_stop(records: list[dict[str, Any]]) -> bool:
        for name, values in records[-1].items():
            if name != "epoch":
                values = values.numpy(force=True) if isinstance(values, Tensor) else values
                metric_arrays[name][len(records) - 1] = values
                history[name] = metric_arrays[name][: len(records)]
        return bool(stop and stop(dict(history))) or validator.should_stop()

    with use_gpu(spec.gpu, *models, loss), ExitStack() as exit_stack:
        stack = ModelStack(models)
        batch_shape = samples.get_batch_shape(spec.batch_size)
        exit_stack.enter_context(limit_model_threads(models[0], batch_shape, len(models)))
        check_augmentation(spec, models[0], tuple(samples.inputs.shape[1:]))
        buffers = list(map(stack.get_stacked, models[0].buffers()))
        models[0].train()
        if loss is None and numba_step.is_supported(stack, samples.inputs, samples.targets, spec):
            stepper: Stepper = numba_step.NumbaStepper(stack, spec, progress)
            samples = Samples(samples.inputs.numpy(force=True), samples.targets.long().numpy())
        else:
            stacked_penalties = {
                stack.get_stacked(matrix): penalty
                for matrix, penalty in compute_penalties(models[0], spec).items()
            }
            stepper = create_stepper(
                lambda batch: compute_losses(stack(batch.inputs), batch.targets),
                FunctionalOptimizer(stack.weights, spec, stacked_penalties),
                progress,
                (models[0], loss),
                buffers,
            )
            exit_stack.callback(stepper.close)
            # Restarts with the same batches share them, which saves copies and work.
            is_full_batch = spec.steps_per_epoch(len(split.training_indices)) == 1
            if (is_full_batch and not spec.augments) or len(set(seeds)) == 1:
                seeds = seeds[:1]
        validator = Validator(
            split, models, [*stack.weights, *buffers], evaluate_validation_set, progress
        )
        run_epochs(
            stepper,
            samples,
            spec,
            progress,
            seeds=seeds,
            sample_indices=split.training_indices,
            validate=validate_epoch,
            stop=record_and_check_stop,
        )
        validator.finalize_models()
        stack.unstack_weights()
    for model in models:
        model.eval()
    return history


def _create_restart_loss(targets: Tensor, loss: Loss | None) -> Loss:
    """Return the loss function, vectorized over a first axis for the restarts."""
    if loss is None and targets.dim() == 1 and not targets.is_floating_point():
        compute_sample_losses = create_cross_entropy(targets, "none")
        return lambda logits, classes: compute_sample_losses(logits.mT, classes).mean(1)
    return torch.func.vmap(loss or create_default_loss(targets))
