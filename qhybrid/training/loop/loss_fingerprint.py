"""Identifies a custom loss by its values on fixed inputs, which no Python version changes."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qhybrid.engine import Engine
from qhybrid.nn import QuantumModule
from qhybrid.program.backend import Backend
from qhybrid.storage.objects import convert_to_array
from qhybrid.training.loop.function_copy import copy_with_state

# The first range is valid for probabilities. The others cover the branches of a piecewise loss.
_OUTPUT_RANGES = ((0.05, 0.95), (-3.0, 3.0), (-100.0, 100.0))
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_RELATIVE_TOLERANCE = 1e-5


class LossFingerprint:
    """Evaluates a copy of `loss` made before training, which leaves the caller's state unchanged.

    Args:
        loss: Maps outputs and targets to the mean loss of a batch.
        model: In the copy its weights are fixed values, and its circuits run on the exact engine.
        targets: The targets of all training samples.
    """

    def __init__(self, loss: Callable[[Any, Tensor], Tensor], model: nn.Module, targets: Tensor):
        self._loss, self._targets = loss, targets
        self._device = next(model.parameters()).device
        self._copy = copy_with_state(loss, _build_substitutes(model, loss))
        self._signature: dict[str, Any] | None = None
        self._record: dict[str, Any] | None = None

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        """Call the original loss. The first call records the shapes of its arguments."""
        if self._signature is None:
            self._signature = {"outputs": _describe_outputs(outputs), "rows": len(targets)}
        return self._loss(outputs, targets)

    def get_record(self) -> dict[str, Any]:
        """Return what a checkpoint stores: the shapes of the fixed inputs, and their losses."""
        if self._record is None:
            assert self._signature is not None
            self._record = self._signature | {"values": self._compute_values(self._signature)}
        return self._record

    def accept_record(self, record: dict[str, Any]) -> bool:
        """Keep the stored `record`, and return whether the loss reproduces its values."""
        self._record = record
        dtype = getattr(torch, record["outputs"].get("dtype", "float32"))
        tolerance = max(_RELATIVE_TOLERANCE, 4 * torch.finfo(dtype).eps)
        return all(
            value is stored
            if value is None or stored is None
            else math.isclose(value, stored, rel_tol=tolerance)
            for value, stored in zip(self._compute_values(record), record["values"], strict=False)
        )

    def _compute_values(self, signature: dict[str, Any]) -> list[float | None]:
        """Return the loss on each fixed input, or None where it raises or is not finite."""
        batches = _select_target_batches(self._targets, signature["rows"])
        evaluate = partial(self._evaluate, signature["outputs"])
        # On CUDA, an input outside the domain of a loss ends the process.
        ranges = _OUTPUT_RANGES if self._device.type == "cpu" else _OUTPUT_RANGES[:1]
        return [evaluate(targets, *bounds) for bounds in ranges for targets in batches]

    def _evaluate(self, outputs: Any, targets: Tensor, low: float, high: float) -> float | None:
        fill = partial(_build_fixed_tensor, device=self._device, low=low, high=high)
        with _seed_global_generators(self._device), suppress(Exception):
            value = self._copy(_build_outputs(outputs, fill), targets.to(self._device, copy=True))
            return value.item() if value.isfinite() else None
        return None


def _select_target_batches(targets: Tensor, row_count: int) -> list[Tensor]:
    """Return batches that span the distinct `targets`, to detect a setting for a rare class.

    Class indices get as many batches as it takes to include each class. Other targets get one.
    """
    _, distinct_rows = np.unique(convert_to_array(targets), axis=0, return_index=True)
    has_classes = targets.ndim == 1 and not targets.is_floating_point()
    batch_count = math.ceil(len(distinct_rows) / row_count) if has_classes else 1
    positions = np.linspace(0, len(distinct_rows) - 1, batch_count * row_count)
    rows = distinct_rows[positions.round().astype(np.int64)]
    return [targets[rows[start::batch_count]] for start in range(batch_count)]


def _describe_outputs(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Tensor) and outputs.is_floating_point():
        return {"shape": list(outputs.shape), "dtype": str(outputs.dtype).removeprefix("torch.")}
    if isinstance(outputs, dict):
        return {"dict": {str(key): _describe_outputs(item) for key, item in outputs.items()}}
    if isinstance(outputs, list | tuple):
        return {"tuple": list(map(_describe_outputs, outputs))}
    return {}


def _build_outputs(description: dict[str, Any], fill: Callable[..., Tensor]) -> Any:
    if "shape" in description:
        return fill(description["shape"], getattr(torch, description["dtype"]))
    if "dict" in description:
        return {key: _build_outputs(item, fill) for key, item in description["dict"].items()}
    return tuple(_build_outputs(item, fill) for item in description.get("tuple", ()))


def _build_fixed_tensor(
    shape: Any, dtype: torch.dtype, device: torch.device, low: float = -1.0, high: float = 1.0
) -> Tensor:
    """Return a golden-ratio low-discrepancy sequence, which depends on no random generator."""
    fractions = np.arange(1, math.prod(shape) + 1) * _GOLDEN_RATIO % 1
    return torch.from_numpy(low + (high - low) * fractions).reshape(shape).to(device, dtype)


def _build_substitutes(model: nn.Module, loss: Any) -> dict[int, Any]:
    """Return a `deepcopy` memo with fixed weights, since unseeded ones differ between processes."""
    weights = list(model.parameters())
    if isinstance(loss, nn.Module):
        weights += [weight for weight in loss.parameters() if weight.requires_grad]
    memo: dict[int, Any] = {
        id(w): nn.Parameter(_build_fixed_tensor(w.shape, w.dtype, w.device), w.requires_grad)
        for w in weights
    }
    # A loss that calls the model must spend no quota and draw no shots.
    backends = (layer.backend for layer in model.modules() if isinstance(layer, QuantumModule))
    return memo | {id(backend): Engine() for backend in backends if isinstance(backend, Backend)}


@contextmanager
def _seed_global_generators(device: torch.device) -> Iterator[None]:
    """Seed the generators of torch, NumPy and Python for the block, then restore their states."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(0)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(0)
            np.random.seed(0)  # noqa: NPY002
            random.seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
