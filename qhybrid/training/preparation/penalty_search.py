"""Selection of a hybrid network's penalty by cross-validation on its training samples.

The network is nearly linear under a strong penalty. That is best for few noisy rows, but it would
suppress a nonlinear target, and the size of the data does not distinguish the two cases.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.data import Dataset, folds
from qhybrid.models import Predictor, circuits_of, infer
from qhybrid.models.workload import limit_model_threads
from qhybrid.nn.module import copy_model
from qhybrid.program import lower
from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.loop.epochs import Samples, run_epochs
from qhybrid.training.loop.model_stack import ModelStack
from qhybrid.training.preparation.preprocessing import fit_standard_scaler
from qhybrid.training.spec import TrainingSpec
from qhybrid.training.steps.eager import EagerStepper
from qhybrid.training.steps.optimizers import FunctionalOptimizer, compute_penalties

_PENALTY_FACTORS = (1.0, 5.0, 8.0)
_FOLD_COUNT = 8
# The search has fewer epochs than the fit, and a higher rate. At the fit's rate it would stop
# before the weak penalty has either learned a nonlinear target or overfitted a linear one.
_EPOCH_FRACTION = 0.4
_RATE_FACTOR = 4
_MAX_RAISED_RATE = 0.12
_MIN_GROUPS = _FOLD_COUNT
_MAX_ROWS = 2000
_MIN_STEPS = 100  # A shorter fit ends before the penalty matters.
# For each copy and row. Below it, Python's overhead dominates a step and the copies are cheap.
_MAX_OPERATIONS = 2**13


def select_penalty_factor(
    model: Predictor, train: Dataset, spec: TrainingSpec, weights: np.ndarray | None = None
) -> float:
    """Return the multiple of `spec.penalty` with the lowest cross-validated loss.

    All candidates and folds train as one batch on the exact engine. The result is 1 where that
    would take much longer than the fit itself.

    Args:
        model: Is not changed.
        train: The training samples.
        spec: Has `epochs` and `penalty` resolved.
        weights: The sample weights.
    """
    if not _is_search_cheap(model, train, spec):
        return 1.0
    try:
        losses = _cross_validate(model, train, spec, weights)
    except (ValueError, RuntimeError):
        # The circuit needs another backend, or the settings diverge, which `fit` reports.
        return 1.0
    return _PENALTY_FACTORS[losses.mean(1).argmin()]


def _is_search_cheap(model: Predictor, train: Dataset, spec: TrainingSpec) -> bool:
    operations = sum(map(torch.numel, model.network.parameters()))
    for program in map(lower, circuits_of(model)):
        operations += len(program.gates) * 2**program.num_qubits
    return (
        train.num_groups >= _MIN_GROUPS
        and len(train) < _MAX_ROWS
        and spec.num_epochs(len(train)) * spec.steps_per_epoch(len(train)) >= _MIN_STEPS
        and operations <= _MAX_OPERATIONS
        and not spec.augments
    )


@torch.enable_grad()
def _cross_validate(
    model: Predictor, train: Dataset, spec: TrainingSpec, weights: np.ndarray | None
) -> np.ndarray:
    """Return each sample's weighted loss in the fold that excludes it, `(factors, samples)`."""
    dtype = next(model.network.parameters()).dtype
    features = torch.from_numpy(infer(model.preprocess, train.inputs)).to(dtype)
    weights = np.ones(len(train)) if weights is None else weights
    targets = torch.tensor(train.targets)
    if train.schema.labels is None:
        scaler = fit_standard_scaler(train.targets[:, None], weights)
        targets = scaler(targets[:, None])[:, 0].to(dtype)
    strata = train.targets if train.schema.labels else np.zeros(len(train))
    is_validation = np.array(
        folds(strata, _FOLD_COUNT, np.random.default_rng(spec.seed), train.groups)
    )
    fold_weights = weights * ~is_validation
    fold_weights /= fold_weights.mean(1, keepdims=True)
    copy_weights = torch.from_numpy(np.tile(fold_weights.T, len(_PENALTY_FACTORS))).to(dtype)

    stack = ModelStack([copy_model(model.network) for _ in range(copy_weights.shape[1])])
    # The penalty falls with the square root of the number of rows, of which a fold has fewer.
    factors = torch.tensor(_PENALTY_FACTORS, dtype=dtype).repeat_interleave(_FOLD_COUNT)
    optimizer = _ScaledPenaltyOptimizer(
        stack, spec, factors * math.sqrt(_FOLD_COUNT / (_FOLD_COUNT - 1))
    )

    def compute_batch_losses(batch: Samples) -> Tensor:
        losses = _compute_sample_losses(stack(batch.inputs[None]), batch.targets)
        return (losses * batch.weights.T).mean(1)

    samples, progress = Samples(features, targets, copy_weights), Progress()
    epochs = math.ceil(_EPOCH_FRACTION * spec.num_epochs(len(train)))
    learning_rate = max(
        spec.learning_rate, min(_RATE_FACTOR * spec.learning_rate, _MAX_RAISED_RATE)
    )
    search_spec = spec.model_copy(update={"epochs": epochs, "learning_rate": learning_rate})
    with limit_model_threads(model.network, samples.get_batch_shape(spec.batch_size)):
        stepper = EagerStepper(compute_batch_losses, optimizer, progress)
        run_epochs(stepper, samples, search_spec, progress)
        losses = _compute_sample_losses(stack.infer(features), targets).numpy()
    if train.schema.labels:
        # One overconfident mistake would decide a comparison of cross-entropies.
        losses = np.expm1(-losses) ** 2
    return (losses.reshape(len(_PENALTY_FACTORS), *is_validation.shape) * is_validation).sum(
        1
    ) * weights


def _compute_sample_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Map `outputs (copies, rows, width)` to losses `(copies, rows)`."""
    if targets.is_floating_point():
        return (outputs.squeeze(2) - targets).square()
    classes = targets.long().expand(len(outputs), -1)
    return nn.functional.cross_entropy(outputs.mT, classes, reduction="none")


class _ScaledPenaltyOptimizer(FunctionalOptimizer):
    """Multiplies the penalty of each copy in `stack` by its entry in `factors`."""

    def __init__(self, stack: ModelStack, spec: TrainingSpec, factors: Tensor) -> None:
        coefficients = compute_penalties(stack.models[0], spec)
        super().__init__(
            stack.weights,
            spec,
            {stack.get_stacked(matrix): penalty for matrix, penalty in coefficients.items()},
        )
        self._squared_factors = factors.square()

    def _add_penalty_gradients(self, loss: Tensor) -> None:
        # The penalty is proportional to the square root of the loss.
        super()._add_penalty_gradients(loss * self._squared_factors)
