"""The base class of quantum layers, weight initialization, and backend selection."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.gradients import Gradient
from qhybrid.nn.functional import validate_execution
from qhybrid.program import Program
from qhybrid.program.backend import Backend


class QuantumModule(torch.nn.Module):
    """A module with circuits, which `use_backend` can redirect.

    Args:
        backend: Where the circuits run. Default: the built-in exact engine.
        gradient: The gradient method. Default: adjoint where possible, else parameter shift.

    Attributes:
        programs: The lowered circuits.
        origin: The fingerprint of the `seed` or the `initial_weights` that the module was built
            with, by which a checkpoint identifies the initial state. None if neither was given.
    """

    programs: tuple[Program, ...] = ()
    origin: str | None = None

    def __init__(self, backend: Backend | None = None, gradient: Gradient | None = None) -> None:
        super().__init__()
        validate_execution(backend, gradient)
        self.backend = backend
        self.gradient = gradient


@contextmanager
def use_backend(
    model: torch.nn.Module, backend: Backend | None, gradient: Gradient | None = None
) -> Iterator[torch.nn.Module]:
    """Run every quantum layer of a model on one backend until the block ends.

    Args:
        model: A module with at least one quantum layer. The block receives it.
        backend: Where the circuits run. None is the built-in exact engine.
        gradient: The gradient method, as in `QuantumModule`.
    """
    validate_execution(backend, gradient)
    layers = [module for module in model.modules() if isinstance(module, QuantumModule)]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no quantum layer to run on a backend")
    if backend is not None:
        for program in (program for layer in layers for program in layer.programs):
            backend.prepare(program)
    previous_settings = [(layer.backend, layer.gradient) for layer in layers]
    try:
        for layer in layers:
            layer.backend, layer.gradient = backend, gradient
        yield model
    finally:
        for layer, settings in zip(layers, previous_settings, strict=True):
            layer.backend, layer.gradient = settings


def copy_model(model: torch.nn.Module) -> torch.nn.Module:
    """Deep-copy `model`, sharing its backends, which hold connections and locks."""
    layers = list(model.modules())
    backends = [layer.backend for layer in layers if isinstance(layer, QuantumModule)]
    memo: dict[int, object] = {id(backend): backend for backend in backends}
    # Pruning stores a non-leaf weight, which torch cannot deep-copy.
    for value in (value for layer in layers for value in vars(layer).values()):
        if isinstance(value, torch.Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach().clone()
    return copy.deepcopy(model, memo)


def create_weight(
    shape: tuple[int, ...], initial_weights: ArrayLike | None, seed: int | None, trainable: bool
) -> tuple[torch.nn.Parameter, str | None]:
    """Return a parameter of `initial_weights`, or uniform in [0, 2 pi), and the module's `origin`.

    Without a `seed`, the values follow `torch.manual_seed`, as those of `Linear` do. Weights given
    as a float64 array or tensor keep that precision.
    """
    if initial_weights is None:
        generator = None if seed is None else torch.Generator().manual_seed(int(seed))
        values = 2 * math.pi * torch.rand(shape, generator=generator)
        origin = None if seed is None else compute_fingerprint(int(seed))
    else:
        if isinstance(initial_weights, np.ndarray):
            initial_weights = initial_weights.copy()
        values = torch.as_tensor(initial_weights).detach().clone()
        if values.dtype != torch.float64:
            values = values.to(torch.get_default_dtype())
        if values.shape not in (shape, (math.prod(shape),)):
            raise ValueError(f"initial_weights must have shape {shape}, got {tuple(values.shape)}")
        if not values.isfinite().all():
            raise ValueError("initial_weights must be finite, got NaN or infinity")
        origin = compute_fingerprint(values.flatten().tolist())
    return torch.nn.Parameter(values.reshape(shape), requires_grad=trainable), origin
