"""Training, evaluation and cost estimation on backends where every request is expensive."""

import math
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from torch import nn

from qhybrid.gradients import Gradient
from qhybrid.models.predictor import as_tensor, split_inference_batches
from qhybrid.nn import use_backend
from qhybrid.nn.cost import estimate_cost
from qhybrid.program.backend import Backend
from qhybrid.runtime import Cost, Runtime
from qhybrid.training.evaluation.metrics import Evaluation, evaluate
from qhybrid.training.fitting import Step
from qhybrid.training.loop.augmentation import augment_images
from qhybrid.training.loop.epochs import batches
from qhybrid.training.loop.validation import select_validation_mask
from qhybrid.training.runs.run import Run

_MAX_ESTIMATED_STEPS = 100


def fit_on_backend(
    backend: Backend,
    gradient: Gradient | None,
    run: Run,
    checkpoint: Path,
    on_step: Callable[[Step], None] | None = None,
) -> list[dict[str, float]]:
    """Train on `backend`, so that a resume repeats no step, and without per-epoch test scores."""
    with use_backend(run.model, backend, gradient):
        return run.fit(
            checkpoint=checkpoint,
            # A step on the engine takes less time than writing a checkpoint.
            checkpoint_seconds=2 if backend.get_capabilities().has_tensor_simulator else 0,
            before_step=lambda done: backend.begin_stage(f"step {done}"),
            on_step=on_step,
        )


def evaluate_on_backend(backend: Backend, run: Run, batch_size: int | None = None) -> Evaluation:
    """Evaluate the model on the test set, on `backend`."""
    backend.begin_stage("inference")
    with use_backend(run.model, backend):
        return evaluate(run.model, run.test, batch_size)


def estimate_training_cost(run: Run, runtime: Runtime, gradient: Gradient | None) -> Cost:
    """Estimate the cost of `fit_on_backend` without an early stop.

    A long run's cost is extrapolated from its first steps.

    Args:
        run: The model, the data and the settings.
        runtime: The device.
        gradient: The gradient method. Default: parameter shift.
    """
    inputs, training = run.train.inputs, run.training
    is_validation = select_validation_mask(run.train.targets, training, run.train.groups)
    training_indices, costs = np.flatnonzero(~is_validation), []
    for step, batch in enumerate(
        islice(batches(len(training_indices), training), _MAX_ESTIMATED_STEPS)
    ):
        batch_inputs = augment_images(
            as_tensor(inputs[training_indices[batch]]), training, training.seed, step
        )
        costs.append(estimate_cost(run.model.train(), batch_inputs, runtime, gradient=gradient))
    epoch_count = training.num_epochs(len(training_indices))
    total = _scale_cost(
        sum(costs, Cost()),
        training.steps_per_epoch(len(training_indices)) * epoch_count / len(costs),
    )
    if not is_validation.any():
        return total
    validation_cost = estimate_inference_cost(run.model, inputs[is_validation], runtime)
    return total + _scale_cost(validation_cost, epoch_count if training.early_stopping else 1)


def _scale_cost(cost: Cost, factor: float) -> Cost:
    return Cost(
        math.ceil(cost.executions * factor), round(cost.jobs * factor), cost.qpu_seconds * factor
    )


def estimate_inference_cost(
    model: nn.Module, inputs: np.ndarray, runtime: Runtime, batch_size: int | None = None
) -> Cost:
    """Estimate the cost of `infer` on the device of `runtime`."""
    input_batches = split_inference_batches(inputs, batch_size)
    return sum(
        (estimate_cost(model.eval(), batch, runtime, False) for batch in input_batches), Cost()
    )
