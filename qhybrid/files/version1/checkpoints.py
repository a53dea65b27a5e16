"""The hash in a version-1 checkpoint. It covers `repr` of the settings and of the model."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from qhybrid.files.stored_names import get_stored_name

_TRAINING_KEYS = (
    "epochs",
    "batch_size",
    "optimizer",
    "learning_rate",
    "schedule",
    "weight_decay",
    "seed",
)
_PATCH_ATTRIBUTES = ("kernel_size", "stride", "padding", "dilation", "filters")


def compute_checkpoint_hash(
    spec: Any, model: Any, programs: Iterable[Any], data: Iterable[np.ndarray]
) -> str | None:
    """Return the hash of a `TrainingSpec`, a torch module, its programs, and the training data.

    Return None if `spec` enables a setting that version 1 did not have.
    """
    if any(spec.model_dump(exclude=set(_TRAINING_KEYS)).values()):
        return None
    settings = ", ".join(f"{name}={getattr(spec, name)!r}" for name in _TRAINING_KEYS)
    gates = [
        [(gate.name, gate.qubits, gate.slot) for gate in program.gates] for program in programs
    ]
    trainable_mask = [weight.requires_grad for weight in model.parameters()]
    digest = hashlib.sha256(
        f"TrainingSpec({settings}) {_format_model(model)} {gates} {trainable_mask}".encode()
    )
    for array in data:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _format_model(model: Any) -> str:
    """Return the `repr` of `model`, with qhybrid's layers formatted as in version 1."""
    text = repr(model)
    for layer in model.modules():
        name = get_stored_name(type(layer))
        if name == "QuantumLayer":
            arguments = _format_qnn(layer.qnn)
        elif name == "Quanv2d":
            patches = (f"{key}={getattr(layer, key)}" for key in _PATCH_ATTRIBUTES)
            arguments = ", ".join([*map(_format_qnn, layer.qnns), *patches])
        elif name in ("Rescale", "UnitPixels"):
            arguments = ""
        else:
            continue
        text = text.replace(repr(layer), f"{name}({arguments})")
    return text


def _format_qnn(qnn: Any) -> str:
    return (
        f"QNN(qubits={qnn.num_qubits}, inputs={qnn.num_inputs}, "
        f"weights={qnn.num_weights}, observables={qnn.num_observables})"
    )
