"""Checks that Python code does the same in every step, so that a CUDA graph may replace it."""

import dis
import inspect
import math
from collections.abc import Sequence
from itertools import chain
from operator import is_
from typing import Any

import torch
from torch import Tensor, nn

from qhybrid.engine import Engine
from qhybrid.gradients import Adjoint
from qhybrid.models import Predictor, Rescale, UnitPixels
from qhybrid.models.max_pool_head import Peaks
from qhybrid.nn import QuantumLayer, Quanv2d
from qhybrid.nn.torch_internals import has_hooks, has_outer_hooks

_TORCH_MODULE_NAMES = (
    "activation batchnorm container conv dropout flatten linear normalization padding pooling"
)
_TORCH_LAYER_MODULES = {f"torch.nn.modules.{family}" for family in _TORCH_MODULE_NAMES.split()}
# BCELoss is excluded, since a NaN would cause a device-side assertion and not an exception.
_PURE_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss, nn.MSELoss, nn.L1Loss)
_PURE_LAYERS = (Predictor, Rescale, UnitPixels, Peaks, nn.HuberLoss, nn.SmoothL1Loss, *_PURE_LOSSES)

# The attributes of torch, its tensors and `math` that user code may use.
_ALLOWED_ATTRIBUTES_TEXT = """
    nn functional training shape size dim ndim dtype device T mT pi float double long to type_as
    view view_as reshape flatten unflatten squeeze unsqueeze permute transpose contiguous expand
    cat stack split chunk clone detach zeros_like ones_like sum mean amax amin abs square sqrt pow
    exp log sin cos tanh atan arctan acos arccos asin arcsin clamp clip where matmul linear
    relu leaky_relu gelu silu elu sigmoid softplus softmax log_softmax normalize dropout dropout2d
    max_pool2d avg_pool2d cross_entropy nll_loss binary_cross_entropy_with_logits mse_loss l1_loss
    huber_loss smooth_l1_loss
"""
_ALLOWED_ATTRIBUTES = set(_ALLOWED_ATTRIBUTES_TEXT.split())
_PURE_FUNCTIONS = [
    getattr(nn.functional, name) for name in _ALLOWED_ATTRIBUTES if hasattr(nn.functional, name)
]
_ALLOWED_LIBRARIES = (torch, nn, nn.functional, math)
_ALLOWED_BUILTINS = {"len", "range", "enumerate", "zip"}
_SIDE_EFFECT_OPCODES = ("STORE_", "DELETE_", "IMPORT_", "MAKE_FUNCTION")


class CaptureChecker:
    """The modules and functions of a step, with a snapshot of their settings.

    Args:
        callables: Modules, functions, or None.
    """

    def __init__(self, callables: Sequence[Any]) -> None:
        roots = [item for item in callables if isinstance(item, nn.Module)]
        self._modules = [module for root in roots for module in root.modules()]
        self._functions = [
            item for item in callables if item not in (None, *roots, *_PURE_FUNCTIONS)
        ]
        self._functions += [
            type(module).forward for module in self._modules if not _is_pure_layer(module)
        ]
        namespaces = [vars(module) for module in self._modules]
        self._dictionaries = namespaces + [
            value
            for namespace in namespaces
            for value in namespace.values()
            if isinstance(value, dict)
        ]
        self._settings = self._read_settings()
        self._tensors = [value for value in self._settings if isinstance(value, Tensor)]
        self._storage_states = self._read_storage_states()

    def find_capture_blocker(self, reference: Tensor) -> str | None:
        """Return the reason against a capture with the dtype and device of `reference`, or None."""
        for module in self._modules:
            is_patched = type(module).__call__ is not nn.Module.__call__
            if is_patched or has_hooks(module) or any(map(callable, vars(module).values())):
                return f"{type(module).__name__} has hooks or holds a function"
            if isinstance(module, QuantumLayer | Quanv2d) and not _runs_on_gpu(module, reference):
                return "a circuit runs on the CPU"
        for function in self._functions:
            if not (inspect.isfunction(function) and self._is_pure(function)):
                return f"{function} may do more than compute with tensors"
        return "there are hooks" if has_outer_hooks(self._tensors) else None

    def has_changed(self) -> bool:
        """Return whether a setting, a hook or a tensor was added or replaced since the snapshot."""
        settings = self._read_settings()
        is_same = len(settings) == len(self._settings) and all(map(is_, settings, self._settings))
        is_same = is_same and self._read_storage_states() == self._storage_states
        return not is_same or has_outer_hooks(self._tensors)

    def _read_settings(self) -> list[Any]:
        referenced_values = map(
            _list_referenced_values, filter(inspect.isfunction, self._functions)
        )
        return list(chain(*map(dict.values, self._dictionaries), *referenced_values))

    def _read_storage_states(self) -> list[tuple[int, bool]]:
        return [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._tensors]

    def _is_pure(self, function: Any) -> bool:
        """Return whether `function` writes only locals and reads only allowed names."""
        for instruction in dis.get_instructions(function):
            opcode, name = instruction.opname, instruction.argval
            if opcode.startswith(_SIDE_EFFECT_OPCODES) and not opcode.startswith("STORE_FAST"):
                return False
            if opcode in ("LOAD_ATTR", "LOAD_METHOD") and not self._is_allowed_attribute(name):
                return False
            if opcode == "LOAD_GLOBAL":
                is_global = name in function.__globals__
                if not (
                    _is_immutable(function.__globals__[name])
                    if is_global
                    else name in _ALLOWED_BUILTINS
                ):
                    return False
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return all(map(_is_immutable, cells + defaults))

    def _is_allowed_attribute(self, name: str) -> bool:
        # Layers, weights and buffers are not found this way, but methods and properties are.
        attributes = [inspect.getattr_static(module, name, None) for module in self._modules]
        is_constant = all(
            _is_immutable(attribute) or attribute is getattr(nn.Module, name, None)
            for attribute in attributes
        )
        is_user_defined = not hasattr(nn.Module, name) and any(
            hasattr(m, name) for m in self._modules
        )
        return is_constant and (is_user_defined or name in _ALLOWED_ATTRIBUTES)


def _is_pure_layer(module: nn.Module) -> bool:
    layer_type = type(module)
    is_torch = layer_type.__module__ in _TORCH_LAYER_MODULES and layer_type is not nn.SyncBatchNorm
    return is_torch or layer_type in (QuantumLayer, Quanv2d, *_PURE_LAYERS)


def _runs_on_gpu(layer: QuantumLayer | Quanv2d, reference: Tensor) -> bool:
    backend = layer.backend or Engine()
    is_exact = type(backend) is Engine and type(layer.gradient or Adjoint()) is Adjoint
    return is_exact and all(
        not program.angles.encodings
        and backend.tensor_simulator(program, reference.dtype, reference.device)
        for program in layer.programs
    )


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    is_constant = isinstance(value, int | float | str | Tensor | torch.dtype | None)
    return is_constant or any(value is library for library in _ALLOWED_LIBRARIES)


def _list_referenced_values(function: Any) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [*cells, *map(function.__globals__.get, function.__code__.co_names)]
