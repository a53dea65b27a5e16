"""Serialization of models and estimators. Deserialization builds only the classes listed here."""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from qhybrid.data.schema import Schema
from qhybrid.files.stored_names import decode_keys, encode_keys, get_stored_name
from qhybrid.models import Predictor, Rescale, UnitPixels
from qhybrid.models.max_pool_head import Peaks
from qhybrid.models.pretrained import Pretrained
from qhybrid.models.sample_hashes import SampleHashes
from qhybrid.nn import QuantumLayer, Quanv2d
from qhybrid.nn.torch_internals import has_hooks
from qhybrid.program.qnn import QNN
from qhybrid.storage.circuits import decode_qnn, encode_qnn

_TORCH_LAYERS = """
    AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool1d AvgPool2d
    BatchNorm1d BatchNorm2d Conv1d Conv2d ConvTranspose2d Dropout Dropout2d ELU Flatten GELU
    GroupNorm Hardtanh Identity LayerNorm LeakyReLU Linear LogSoftmax MaxPool1d MaxPool2d PReLU
    ReLU ReLU6 SELU Sequential SiLU Sigmoid Softmax Softplus Tanh Unflatten Upsample ZeroPad2d
""".split()  # noqa: SIM905
_MODULE_TYPES: dict[str, type[nn.Module]] = {name: getattr(nn, name) for name in _TORCH_LAYERS} | {
    get_stored_name(module): module
    for module in (Peaks, Predictor, Pretrained, QuantumLayer, Quanv2d, Rescale, UnitPixels)
}

_CONTAINER_DECODERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "objects": partial(np.array, dtype=object),
    "tensor": torch.from_numpy,
    "bfloat16": lambda values: torch.from_numpy(values).bfloat16(),
}

# These configure execution or initialization, not the architecture. A backend may hold credentials.
_EXCLUDED_ARGUMENTS = {
    "backend",
    "gradient",
    "device",
    "dtype",
    "initial_weights",
    "seed",
    "trainable",
}


def convert_to_array(tensor: torch.Tensor) -> np.ndarray:
    """Convert `tensor` to an array. NumPy has no bfloat16, which float32 represents exactly."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def encode_value(value: Any) -> Any:
    """Serialize `value` to JSON data and arrays, in which every dictionary has a `type` key."""
    if value is None or isinstance(value, bool | int | float | str | np.generic):
        return value
    if isinstance(value, list):
        return [encode_value(item) for item in value]
    if isinstance(value, tuple):
        return {"type": "tuple", "items": encode_value(list(value))}
    if isinstance(value, dict):
        return {"type": "dict", "items": [encode_value(list(item)) for item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"type": "objects", "items": value.tolist()} if value.dtype == object else value
    if isinstance(value, torch.Tensor):
        kind = "bfloat16" if value.dtype == torch.bfloat16 else "tensor"
        return {"type": kind, "values": convert_to_array(value)}
    if isinstance(value, QNN):
        return {"type": "QNN", **encode_qnn(value)}
    if isinstance(value, Schema):
        return {"type": "Schema", **value.model_dump(by_alias=True)}
    if _MODULE_TYPES.get(get_stored_name(type(value))) is type(value):
        return _encode_module(value)
    # A user's subclass would be loaded as its base class.
    if hasattr(value, "to_saved") and type(value).__module__.startswith("qhybrid."):
        if isinstance(value, nn.Module):
            _check_serializable(value)
        saved = {name: encode_value(item) for name, item in value.to_saved().items()}
        return {"type": get_stored_name(type(value)), **saved}
    raise ValueError(
        f"cannot save a {type(value).__name__}: a model file holds no code, so it takes only "
        "qhybrid's models, layers and estimators, and a Sequential of those and common torch "
        "layers. For a class of your own, save its state_dict() with torch"
    )


def decode_value(stored: Any, find_class: Callable[[str], Any]) -> Any:
    """Invert `encode_value`. `find_class` maps a name to a class with `from_saved`, or None."""
    if isinstance(stored, list):
        return [decode_value(item, find_class) for item in stored]
    if not isinstance(stored, dict):
        return stored
    name = stored.pop("type")
    if name == "QNN":
        return decode_qnn(stored)
    if name == "Schema":
        return Schema.model_validate(stored)
    saved = {key: decode_value(item, find_class) for key, item in stored.items()}
    if name in _CONTAINER_DECODERS:
        return _CONTAINER_DECODERS[name](*saved.values())
    if name in _MODULE_TYPES:
        return _build_module(_MODULE_TYPES[name], saved)
    saved_class = SampleHashes if name == "SampleMemory" else find_class(name)
    if not hasattr(saved_class, "from_saved"):
        raise ValueError(f"it holds an object of the unknown type {name!r}")
    return saved_class.from_saved(saved)


def _get_argument_names(module_type: type) -> list[str]:
    keyword_kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    parameters = inspect.signature(module_type).parameters.values()
    return [
        p.name for p in parameters if p.kind in keyword_kinds and p.name not in _EXCLUDED_ARGUMENTS
    ]


def _get_argument(module: nn.Module, name: str) -> Any:
    if isinstance(module, Quanv2d) and name == "qnn":
        return module.qnns
    return module.bias is not None if name == "bias" else getattr(module, name)


def _encode_module(module: nn.Module) -> dict[str, Any]:
    _check_serializable(module)
    if isinstance(module, nn.Sequential):
        # `named_children` would list a repeated layer only once.
        descendants = module.named_modules(remove_duplicate=False)
        arguments = {name: layer for name, layer in descendants if name and "." not in name}
    else:
        arguments = {
            name: _get_argument(module, name) for name in _get_argument_names(type(module))
        }
    parameters = dict(module.named_parameters(recurse=False))
    state = parameters | dict(module.named_buffers(recurse=False))
    return {
        "type": get_stored_name(type(module)),
        "arguments": encode_value(encode_keys(type(module), arguments)),
        "state": encode_value(encode_keys(type(module), state)),
        "frozen": [name for name, value in parameters.items() if not value.requires_grad],
        "training": module.training,
    }


def _check_serializable(module: nn.Module) -> None:
    """Raise `ValueError` if `module` would be loaded as a different model."""
    name = type(module).__name__
    if has_hooks(module):
        raise ValueError(f"cannot save a {name} with hooks, which are code; remove them first")
    if len(list(module.named_parameters(remove_duplicate=False))) > len(list(module.parameters())):
        raise ValueError(f"cannot save a {name} whose layers share a parameter")


def _build_module(module_type: type[nn.Module], stored: dict[str, Any]) -> nn.Module:
    arguments, state = (decode_keys(module_type, stored[key]) for key in ("arguments", "state"))
    if (
        issubclass(module_type, nn.BatchNorm1d | nn.BatchNorm2d | nn.GroupNorm)
        and arguments.get("bias") == arguments["affine"]
    ):
        del arguments["bias"]  # It is redundant, and only later versions of torch accept it.
    if module_type is nn.Sequential:
        module: nn.Module = nn.Sequential(OrderedDict(arguments))
    elif set(arguments) - set(_get_argument_names(module_type)):
        raise ValueError(f"{module_type.__name__} has unknown arguments: {', '.join(arguments)}")
    elif module_type in (QuantumLayer, Quanv2d):
        module = module_type(**arguments, initial_weights=state["weight"])
    elif "device" in inspect.signature(module_type).parameters:
        # On the meta device, initialization does not advance torch's global generator.
        module = module_type(**arguments, device="meta")
    else:
        module = module_type(**arguments)
    if not list(module.children()):
        module.load_state_dict(state, assign=True)
    for name in stored["frozen"]:
        module.get_parameter(name).requires_grad_(False)
    module.training = bool(stored["training"])
    return module
