"""Optimizer steps through torch's functional API, which has little Python overhead."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from qhybrid.models.workload import is_simulated
from qhybrid.nn import QuantumModule
from qhybrid.training.spec import TrainingSpec

_MAX_NUMBA_WEIGHTS = 50_000
_NUMBA_DTYPES = torch.float32, torch.float64

# Each optimizer with the defaults of torch's class, and the argument for each part of its state.
_OPTIMIZERS: dict[str, tuple[Any, dict[str, str]]] = {
    "adam": (
        partial(adam, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, max_exp_avg_sqs=[]),
        {"exp_avg": "exp_avgs", "exp_avg_sq": "exp_avg_sqs", "step": "state_steps"},
    ),
    "adagrad": (
        partial(adagrad, lr_decay=0.0, eps=1e-10),
        {"sum": "state_sums", "step": "state_steps"},
    ),
    "sgd": (partial(sgd, momentum=0.0, dampening=0.0, nesterov=False, momentum_buffer_list=[]), {}),
}


def compute_penalties(model: nn.Module, spec: TrainingSpec) -> dict[Tensor, float]:
    """Return the penalty coefficient of each matrix of `model` that `spec.penalty` applies to.

    The first dense matrix gets the largest, since small angles keep a circuit nearly linear.
    """
    if not spec.penalty:
        return {}

    def list_trainable_weights(layer_type: type[nn.Linear | nn.Conv2d]) -> list[Tensor]:
        weights = (layer.weight for layer in model.modules() if isinstance(layer, layer_type))
        return [weight for weight in weights if weight.is_leaf and weight.requires_grad]

    # An unpenalized convolution would grow by the factor by which the dense layer shrinks.
    ordered = enumerate(list_trainable_weights(nn.Linear) + list_trainable_weights(nn.Conv2d))
    return {matrix: spec.penalty / (10 if index else 1) for index, matrix in ordered}


class FunctionalOptimizer:
    """The optimizer of `spec`. The first use of torch's optimizer classes takes over a second.

    Args:
        weights: The trainable tensors.
        spec: The optimizer's settings.
        penalties_by_matrix: The result of `compute_penalties`.

    Attributes:
        state: For each weight, the tensors that torch's class would keep, by their names there.
        is_fused: Whether it uses the fused kernel, which can read the learning rate on a GPU.
    """

    def __init__(
        self,
        weights: Sequence[Tensor],
        spec: TrainingSpec,
        penalties_by_matrix: dict[Tensor, float] | None = None,
    ) -> None:
        if not weights:
            raise ValueError("the model has no weights to train")
        self.weights, self._penalties, self._spec = list(weights), penalties_by_matrix or {}, spec
        self._optimizer, self._state_arguments = _OPTIMIZERS[spec.optimizer]
        # Older torch does not support its fused Adagrad on CUDA.
        has_fused_adagrad = torch.__version__ >= "2.13"
        self.is_fused = spec.optimizer != "adagrad" or has_fused_adagrad or weights[0].is_cpu
        self.state = [
            {name: _create_state_tensor(name, weight) for name in self._state_arguments}
            for weight in weights
        ]

    def step(self, loss: Tensor, learning_rate: float | Tensor) -> None:
        """Backpropagate `loss`, and update the weights at `learning_rate`.

        If the weights have a first axis for restarts, `loss` has that axis too.
        """
        for weight in self.weights:
            weight.grad = None
        (loss.sum() if loss.dim() else loss).backward()
        self._update_weights(loss, learning_rate)

    @torch.no_grad()
    def _update_weights(self, loss: Tensor, learning_rate: Any) -> None:
        if self._penalties:
            self._add_penalty_gradients(loss)
        active_indices = [
            index for index, weight in enumerate(self.weights) if weight.grad is not None
        ]
        weights = [self.weights[index] for index in active_indices]
        state = {
            key: [self.state[k][name] for k in active_indices]
            for name, key in self._state_arguments.items()
        }
        self._optimizer(
            weights,
            [weight.grad for weight in weights],
            **state,
            fused=self.is_fused,
            lr=learning_rate,
            weight_decay=self._spec.weight_decay,
            maximize=False,
        )

    def _add_penalty_gradients(self, loss: Tensor) -> None:
        sqrt_loss = loss.abs().sqrt()
        for matrix, penalty in self._penalties.items():
            if matrix.grad is not None:
                factor = sqrt_loss.view(-1, *[1] * (matrix.dim() - 1)).to(matrix.dtype)
                matrix.grad.addcmul_(matrix, factor, value=penalty)


class NumbaAdam(FunctionalOptimizer):
    """Adam in Numba for one small CPU model. With torch's dispatch, a fit takes 20% longer."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        spec: TrainingSpec,
        penalties_by_matrix: dict[Tensor, float],
    ) -> None:
        from qhybrid.training.steps.numba_kernels import apply_adam

        super().__init__(weights, spec, penalties_by_matrix)
        self._kernel = apply_adam
        self._arrays = [[t.numpy().reshape(-1) for t in state.values()] for state in self.state]
        self._weight_penalties = [penalties_by_matrix.get(weight, 0.0) for weight in weights]

    def _update_weights(self, loss: Tensor, learning_rate: Any) -> None:
        sqrt_loss = math.sqrt(abs(loss.item()))
        per_weight = zip(self.weights, self._arrays, self._weight_penalties, strict=True)
        for weight, (means, squares, step_counts), penalty in per_weight:
            if (gradient := weight.grad) is not None:
                step_counts[0] = step = step_counts.item() + 1
                arrays = weight.detach().numpy().reshape(-1), gradient.numpy().reshape(-1)
                decay = self._spec.weight_decay + penalty * sqrt_loss
                self._kernel(*arrays, means, squares, int(step), learning_rate, decay)


def create_optimizer(model: nn.Module, spec: TrainingSpec) -> FunctionalOptimizer:
    """Create the fastest implementation of `spec.optimizer` for the weights of `model`."""
    weights = [weight for weight in model.parameters() if weight.requires_grad and weight.numel()]
    # A device's journal identifies a step by its exact angles, so there the rounding is fixed.
    uses_numba = (
        spec.optimizer == "adam"
        and any(isinstance(layer, QuantumModule) for layer in model.modules())
        and is_simulated(model)
        and sum(map(torch.numel, weights)) <= _MAX_NUMBA_WEIGHTS
        and all(w.is_cpu and w.is_contiguous() and w.dtype in _NUMBA_DTYPES for w in weights)
    )
    optimizer_type = NumbaAdam if uses_numba else FunctionalOptimizer
    return optimizer_type(weights, spec, compute_penalties(model, spec))


def _create_state_tensor(name: str, weight: Tensor) -> Tensor:
    return weight.new_zeros((), dtype=torch.float32) if name == "step" else torch.zeros_like(weight)
