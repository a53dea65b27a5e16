"""The identity of a torch model, excluding the weights that training changes."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import encode_keys, get_stored_name
from qhybrid.nn import QuantumModule

_SCALAR_TYPES = (bool, int, float, str)


def serialize_model_identity(model: nn.Module) -> list[Any]:
    """List each layer's type, settings, shapes, circuits and backend, for `compute_fingerprint`.

    A layer's `origin` attribute identifies its initial values if a seed, `initial_weights` or a
    file determined them. Without it, the trainable weights count as unseeded random values.
    """
    layers = model.named_modules()
    return [(name, get_stored_name(type(layer)), _serialize_layer(layer)) for name, layer in layers]


def set_origin(model: nn.Module, origin: str | None) -> None:
    """Set `origin`, the fingerprint of the initial values, on every layer of `model`."""
    for layer in model.modules():
        vars(layer)["origin"] = origin


def set_origin_from_generator(layer: nn.Module, generator: np.random.Generator) -> nn.Module:
    """Set the `origin` of `layer` from the state of `generator`, or to None if it is unseeded."""
    entropy = getattr(generator.bit_generator.seed_seq, "entropy", None)
    # Without a seed, NumPy generates 128 bits of entropy.
    is_unseeded = entropy is None or (isinstance(entropy, int) and entropy >= 2**64)
    set_origin(layer, None if is_unseeded else compute_fingerprint(generator.bit_generator.state))
    return layer


def _serialize_layer(layer: nn.Module) -> list[Any]:
    weights = layer.named_parameters(recurse=False)
    shapes = [(name, tuple(w.shape), str(w.dtype), w.requires_grad) for name, w in weights]
    arguments = inspect.signature(type(layer).__init__).parameters
    settings = {
        name: value
        for name, value in vars(layer).items()
        if name in arguments and _is_literal(value) and value != arguments[name].default
    }
    # A buffer that is a constructor parameter is a setting. Others, such as running means, are
    # learned.
    constants = {
        name: buffer.to(torch.float32).numpy(force=True)
        for name, buffer in layer.named_buffers(recurse=False)
        if name in arguments
    }
    if not hasattr(layer, "origin"):
        # Frozen weights that qhybrid did not initialize are most likely pretrained.
        frozen = ((n, w) for n, w in layer.named_parameters(recurse=False) if not w.requires_grad)
        constants |= {name: weight.double().numpy(force=True) for name, weight in frozen}
    initial_state = getattr(layer, "origin", None) or encode_keys(type(layer), constants)
    parts = [shapes, encode_keys(type(layer), settings), initial_state]
    if isinstance(layer, QuantumModule):
        # A connector's backend and gradient may be Qiskit objects, identified by class name only.
        execution_settings = (layer.backend, layer.gradient)
        parts += [
            layer.programs,
            [
                setting if hasattr(setting, "identity") else type(setting).__name__
                for setting in execution_settings
            ],
        ]
    return parts


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_literal, value))
    return value is None or isinstance(value, _SCALAR_TYPES)
