"""Copies of one network, each with its own weights, evaluated as one batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from qhybrid.models.layers import UnitPixels
from qhybrid.models.predictor import as_tensor, get_model_device, move_to_device
from qhybrid.models.workload import limit_model_threads
from qhybrid.nn import QuantumLayer, expectation
from qhybrid.nn.torch_internals import has_hooks

_MAX_VALUES_PER_CHUNK = 2**23
_ELEMENTWISE_LAYERS = (nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.Identity, UnitPixels)
_PER_SAMPLE_LAYERS = (nn.ZeroPad2d, nn.AvgPool2d, nn.MaxPool2d, nn.Flatten)


class ModelStack:
    """Maps `(copies or 1, rows, ...)` to `(copies, rows, ...)`.

    Common layers in a `Sequential` take one batched call each. All others use `torch.func.vmap`,
    which has more overhead per call. The constructor copies the weights in, and `unstack_weights`
    copies them back.

    Args:
        models: The copies, which differ only in their weights.
    """

    def __init__(self, models: Sequence[nn.Module]) -> None:
        _check_same_structure(models)
        self.models = models
        self.layers = list(_flatten_layers(models[0]))
        self._stacked = {
            tensors[0]: torch.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)
            for tensors in zip(*map(_list_tensors, models), strict=True)
        }
        self.weights = [t for t in self._stacked.values() if t.requires_grad and t.numel()]
        self._layer_functions = [self._build_layer_function(layer) for layer in self.layers]

    def __len__(self) -> int:
        return len(self.models)

    def __call__(self, values: Tensor) -> Tensor:
        for layer_function in self._layer_functions:
            values = layer_function(values)
        return values

    def get_stacked(self, tensor: Any) -> Any:
        """Return a parameter or buffer of the first model, stacked for all copies, or None."""
        return None if tensor is None else self._stacked[tensor]

    @torch.no_grad()
    def infer(self, inputs: ArrayLike) -> Tensor:
        """Map `inputs (rows, ...)` to `(copies, rows, ...)`, in evaluation mode."""
        rows, model = as_tensor(inputs), self.models[0]
        chunk_size = max(1, _MAX_VALUES_PER_CHUNK // (len(self) * math.prod(rows.shape[1:])))
        was_training, device = model.training, get_model_device(model)
        model.eval()
        try:
            chunks = (move_to_device(chunk, device)[None] for chunk in rows.split(chunk_size))
            with limit_model_threads(model, rows[:chunk_size].shape, len(self)):
                return torch.cat(list(map(self, chunks)), dim=1)
        finally:
            model.train(was_training)

    def accuracy(self, inputs: ArrayLike, targets: ArrayLike) -> np.ndarray:
        """Return each copy's fraction of rows whose largest output is at the target's index.

        Args:
            inputs: `(rows, ...)`.
            targets: Class indices, `(rows,)`.
        """
        predictions = self.infer(inputs).numpy(force=True).argmax(-1)
        return (predictions == as_tensor(targets).numpy(force=True)).mean(1)

    @torch.no_grad()
    def unstack_weights(self) -> None:
        """Copy each model's slice of the stacked weights back into that model."""
        for index, model in enumerate(self.models):
            for tensor, stacked in zip(_list_tensors(model), self._stacked.values(), strict=True):
                tensor.copy_(stacked[index])

    def _build_layer_function(self, layer: Any) -> Callable[[Tensor], Tensor]:
        layer_type = None if has_hooks(layer) or getattr(layer, "inplace", False) else type(layer)
        if layer_type in _ELEMENTWISE_LAYERS:
            return layer.forward
        if layer_type in _PER_SAMPLE_LAYERS and getattr(layer, "start_dim", 1) != 0:
            return lambda x: layer.forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        if layer_type is nn.Linear:
            return partial(
                _apply_linear, self.get_stacked(layer.weight), self.get_stacked(layer.bias)
            )
        if layer_type is nn.Conv2d and layer.padding_mode == "zeros":
            return partial(
                _apply_convolution,
                layer,
                self.get_stacked(layer.weight),
                self.get_stacked(layer.bias),
            )
        if layer_type is QuantumLayer:
            weight = self.get_stacked(layer.weight)
            return lambda x: expectation(layer.program, x, weight, layer.backend, layer.gradient)
        named_tensors = [*layer.named_parameters(), *layer.named_buffers()]
        return partial(
            _apply_vmap, layer, {name: self.get_stacked(tensor) for name, tensor in named_tensors}
        )


def _apply_linear(weight: Tensor, bias: Tensor | None, values: Tensor) -> Tensor:
    copy_count, width, _ = weight.shape
    if len(values) == 1:
        flat_bias = None if bias is None else bias.flatten()
        outputs = nn.functional.linear(values[0], weight.flatten(0, 1), flat_bias)
        return outputs.unflatten(-1, (copy_count, width)).movedim(-2, 0)
    if values.dim() != 3:
        outputs = _apply_linear(weight, bias, values.reshape(copy_count, -1, values.shape[-1]))
        return outputs.view(*values.shape[:-1], width)
    if bias is None:
        return values.bmm(weight.mT)
    return bias.unsqueeze(1).baddbmm(values, weight.mT)


def _apply_convolution(
    layer: nn.Conv2d, weight: Tensor, bias: Tensor | None, images: Tensor
) -> Tensor:
    if layer.groups > 1:
        images = images.expand(len(weight), *images.shape[1:])
    feature_maps = nn.functional.conv2d(
        images.transpose(0, 1).flatten(1, 2),
        weight.flatten(0, 1),
        None if bias is None else bias.flatten(),
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups * len(images),
    )
    return feature_maps.unflatten(1, weight.shape[:2]).transpose(0, 1)


def _apply_vmap(layer: nn.Module, state: dict[str, Tensor], values: Tensor) -> Tensor:
    is_input_shared = len(values) == 1 and bool(state)
    call = partial(torch.func.functional_call, layer)
    mapped = torch.func.vmap(
        call, in_dims=(0, None if is_input_shared else 0), randomness="different"
    )
    return mapped(state, values[0] if is_input_shared else values)


def _flatten_layers(model: nn.Module) -> Iterator[nn.Module]:
    if type(model) is nn.Sequential and not has_hooks(model):
        for layer in model:
            yield from _flatten_layers(layer)
    else:
        yield model


def _list_tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def _check_same_structure(models: Sequence[nn.Module]) -> None:
    if not models:
        raise ValueError("models must hold at least one model, got none")
    weights = [weight for model in models for weight in model.parameters() if weight.requires_grad]
    if len(set(weights)) < len(weights):
        raise ValueError("the models share trainable weights; build a new one for each restart")
    expected = _describe_structure(models[0])
    for index, model in enumerate(models[1:], 1):
        if _describe_structure(model) != expected:
            raise ValueError(
                f"restarts may differ only in their weights, but model {index} has other layers "
                "or circuits than model 0"
            )


def _describe_structure(model: nn.Module) -> list[Any]:
    programs = [program for layer in model.modules() for program in getattr(layer, "programs", ())]
    return [
        repr(model),
        [(tensor.shape, tensor.dtype, tensor.requires_grad) for tensor in _list_tensors(model)],
        [(program.gates, program.angles, program.observables) for program in programs],
    ]
