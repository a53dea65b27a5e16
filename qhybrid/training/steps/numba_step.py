"""Numba training steps without autograd, for classifiers so small that overhead dominates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.engine.cpu import get_cpu_simulator
from qhybrid.engine.product_simulator import get_simulator
from qhybrid.nn import QuantumLayer
from qhybrid.nn.torch_internals import has_hooks
from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.loop.epochs import Samples
from qhybrid.training.loop.model_stack import ModelStack
from qhybrid.training.spec import TrainingSpec
from qhybrid.training.steps import numba_kernels as kernels
from qhybrid.training.steps.optimizers import compute_penalties

# Weights times rows of a batch. Above it, torch's matrix products are faster.
_MAX_WORK = 30_000


def is_supported(stack: ModelStack, inputs: Tensor, targets: Tensor, spec: TrainingSpec) -> bool:
    """Return whether `NumbaStepper` can train `stack` with cross-entropy, and is faster."""
    model, layers = stack.models[0], _remove_flatten_layers(stack)
    weights, previous_types = list(model.parameters()), [None, *map(type, layers)]
    return (
        spec.optimizer == "adam"
        and bool(stack.weights)
        and min(spec.batch_size, len(inputs)) * sum(map(torch.numel, weights)) <= _MAX_WORK
        and (inputs.dim(), targets.dim(), targets.is_floating_point()) == (2, 1, False)
        and inputs.dtype in (torch.float32, torch.float64)
        and all(w.requires_grad and w.is_cpu and w.dtype == inputs.dtype for w in weights)
        and not any(map(has_hooks, stack.layers))
        and all(map(_has_kernel, layers, previous_types))
        # The kernels have no bounds checks, so torch must report wrong widths and classes.
        and 0 <= targets.min().item() <= targets.max().item() < stack.infer(inputs[:1]).shape[-1]
    )


class NumbaStepper:
    """Cross-entropy and Adam for a sequence of `Linear`, `ReLU`, `LeakyReLU` and `QuantumLayer`.

    It is a `Stepper` for `run_epochs`, on arrays with a first axis for the restarts.
    """

    def __init__(self, stack: ModelStack, spec: TrainingSpec, progress: Progress) -> None:
        self._weight_decay, self._progress = spec.weight_decay, progress
        # The stack's weights move into one array, so that one call updates them all.
        sizes = [weight.numel() for weight in stack.weights]
        state = stack.weights[0].new_zeros(4, sum(sizes))
        gradients = {}
        for weight, part in zip(stack.weights, state.split(sizes, dim=1), strict=True):
            weight.data = part[0].view_as(weight).copy_(weight.data)
            gradients[weight] = part[1].view_as(weight)
        self._state, self._layers = list(state.numpy()), list(_build_layers(stack, gradients))
        self._penalized = [
            (
                stack.get_stacked(matrix).data.numpy(),
                gradients[stack.get_stacked(matrix)].numpy(),
                penalty,
            )
            for matrix, penalty in compute_penalties(stack.models[0], spec).items()
        ]

    def run_step(self, batch: Samples, learning_rate: float) -> None:
        """Run one step on `batch` at `learning_rate`."""
        values, first_layer = batch.inputs, self._layers[0]
        loss_sums = np.zeros(len(values))
        for layer in self._layers:
            values = layer.forward(values)
        grad_output = np.empty_like(values)
        kernels.compute_cross_entropy(values, batch.targets, loss_sums, grad_output)
        for layer in reversed(self._layers):
            grad_output = layer.backward(grad_output, layer is not first_layer)
        for matrix, gradient, penalty in self._penalized:
            sqrt_loss = np.sqrt(abs(loss_sums) / batch.targets.shape[1])
            gradient += penalty * sqrt_loss[:, None, None] * matrix
        kernels.apply_adam(*self._state, self._progress.done + 1, learning_rate, self._weight_decay)
        self._state[1].fill(0)
        self._progress.loss_sum += loss_sums

    def synchronize(self) -> None:
        """Do nothing, since no step is ever pending."""


class _DenseLayer:
    def __init__(
        self, weight: Tensor, bias: Tensor, negative_slope: float, gradients: dict[Tensor, Tensor]
    ) -> None:
        self.weight, self.bias, self.negative_slope = (
            weight.data.numpy(),
            bias.data.numpy(),
            float(negative_slope),
        )
        self.gradients = gradients[weight].numpy(), gradients[bias].numpy()

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self.inputs = inputs
        self.outputs = np.empty((*inputs.shape[:2], self.bias.shape[1]), inputs.dtype)
        kernels.apply_linear(inputs, self.weight, self.bias, self.negative_slope, self.outputs)
        return self.outputs

    def backward(self, grad_output: np.ndarray, needs_input_grad: bool) -> Any:
        if self.negative_slope != 1:
            kernels.backpropagate_activation(
                self.outputs.ravel(), self.negative_slope, grad_output.ravel()
            )
        kernels.accumulate_weight_gradients(self.inputs, grad_output, *self.gradients)
        if not needs_input_grad:
            return None
        grad_input = np.zeros(self.inputs.shape, grad_output.dtype)
        kernels.accumulate_input_gradients(self.weight, grad_output, grad_input)
        return grad_input


class _CircuitLayer:
    def __init__(self, layer: Any, weight: Tensor, gradient: Tensor) -> None:
        self.simulator = get_simulator(get_cpu_simulator, layer.program, weight.dtype)
        self.weight, self.gradient = weight.data, gradient

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self.inputs = torch.from_numpy(inputs)
        outputs, self.states = self.simulator.forward(self.inputs, self.weight, True)
        return outputs.numpy()

    def backward(self, grad_output: np.ndarray, needs_input_grad: bool) -> Any:
        gradients: Any = self.simulator.backward(
            self.inputs,
            self.weight,
            self.states,
            torch.from_numpy(grad_output),
            needs_input_grad,
            True,
        )
        self.gradient.add_(gradients[1])
        return gradients[0].numpy() if needs_input_grad else None


def _build_layers(
    stack: ModelStack, gradients: dict[Tensor, Tensor]
) -> Iterator[_DenseLayer | _CircuitLayer]:
    layers = _remove_flatten_layers(stack)
    for layer, next_layer in zip(layers, [*layers[1:], None], strict=True):
        if type(layer) is nn.Linear:
            negative_slope = (
                0 if type(next_layer) is nn.ReLU else getattr(next_layer, "negative_slope", 1)
            )
            yield _DenseLayer(
                stack.get_stacked(layer.weight),
                stack.get_stacked(layer.bias),
                negative_slope,
                gradients,
            )
        elif type(layer) is QuantumLayer:
            weight = stack.get_stacked(layer.weight)
            yield _CircuitLayer(layer, weight, gradients[weight])


def _remove_flatten_layers(stack: ModelStack) -> list[Any]:
    """Return the layers of `stack`, without each `Flatten` that leaves 2D inputs unchanged."""
    return [
        layer for layer in stack.layers if type(layer) is not nn.Flatten or layer.start_dim != 1
    ]


def _has_kernel(layer: Any, previous_type: type | None) -> bool:
    if type(layer) in (nn.ReLU, nn.LeakyReLU):
        return previous_type is nn.Linear and getattr(layer, "negative_slope", 0) >= 0
    if type(layer) is QuantumLayer and layer.backend is None and layer.gradient is None:
        return layer.program.angles.is_plain
    return type(layer) is nn.Linear and layer.bias is not None
