"""Saving and loading models, in one versioned file that holds no code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qiskit.exceptions import QiskitError
from torch import nn

from qhybrid.files.archive import (
    MALFORMED_FILE_ERRORS,
    create_corruption_error,
    read_archive,
    write_archive,
)
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.models import Predictor
from qhybrid.models.fingerprinting import set_origin
from qhybrid.storage.objects import decode_value, encode_value

__all__ = ["load_predictor", "read_model", "save"]


def save(model: Any, path: str | Path) -> None:
    """Atomically write a model with its circuits, preprocessing and labels.

    Args:
        model: One of qhybrid's models, layers or estimators, a QNN, or a `Sequential` of qhybrid's
            and torch's common layers. Backends and gradient methods are never saved.
        path: The file to write, by convention with the suffix `.qh`.
    """
    write_archive(path, "model", encode_value(model))


def read_model(path: str | Path, find_class: Callable[[str], Any] = lambda name: None) -> Any:
    """Read a file written by `save`. `find_class` resolves class names of higher packages."""
    return _decode_model(read_archive(path, "model"), path, find_class)


def load_predictor(path: str | Path) -> Predictor:
    """Load the `Predictor` in `path`, as saved by `qhybrid train`. Raise for any other type."""
    content = read_archive(path, "model")
    type_name = content.get("type", "") if isinstance(content, dict) else type(content).__name__
    if type_name != "Predictor":
        raise ValueError(
            f"{path} holds a {type_name}, which does not say how to read data for it. "
            "Use it from Python with qhybrid.load, or wrap it in qhybrid.models.Predictor"
        )
    return _decode_model(content, path, lambda name: None)


def _decode_model(content: Any, path: str | Path, find_class: Callable[[str], Any]) -> Any:
    try:
        origin, model = compute_fingerprint(content), decode_value(content, find_class)
    except (*MALFORMED_FILE_ERRORS, QiskitError) as error:
        raise create_corruption_error(path, "model", error) from error
    if isinstance(model, nn.Module):
        set_origin(model, origin)
    return model
