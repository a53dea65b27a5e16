"""Cost estimation for a model's pass on a device, without submitting anything."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qhybrid.gradients import Gradient
from qhybrid.nn.module import QuantumModule, copy_model
from qhybrid.nn.torch_internals import tree_leaves
from qhybrid.program import Program
from qhybrid.program.backend import Backend
from qhybrid.program.capabilities import Capabilities
from qhybrid.runtime import Cost, Runtime

# In radians. It makes equal rows distinct without otherwise changing their cost.
_ROW_OFFSET = 1e-9


class _CostMeter(Backend):
    """Accumulates the cost of a Runtime's requests. It simulates nothing, so any width works."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.total, self.has_run = runtime, Cost(), False

    def get_capabilities(self) -> Capabilities:
        """Declare the capabilities that determine which circuits the layers request."""
        if not isinstance(self.runtime, Backend):
            return Capabilities()
        declared = self.runtime.get_capabilities()
        return Capabilities(
            stores_results=declared.stores_results, request_policy=declared.request_policy
        )

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        self.has_run = True
        self.total += self.runtime.estimate(program, angles, bundles=bundles)
        # Placeholder values that are valid as probabilities and as arguments of any encoding.
        rows = np.ascontiguousarray(angles + 0.0)
        checksums = np.fromiter(map(zlib.crc32, rows), float, len(rows))
        return (
            np.sin(np.outer(checksums, np.sqrt(2 + np.arange(program.num_observables)))) / 4 + 0.5
        )


class _UpperBoundMeter(_CostMeter):
    """Estimates rows that depend on measurements or on random numbers, so none may be merged."""

    def get_capabilities(self) -> Capabilities:
        capabilities = super().get_capabilities()
        policy = replace(capabilities.request_policy, prices_upper_bound=True)
        return replace(capabilities, request_policy=policy)

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        offsets = _ROW_OFFSET * np.arange(len(angles))[:, None]
        return super().run(program, angles + offsets, bundles=bundles)


class _CostEstimator:
    """The meters of one pass over `batch`, and the selection of one for each layer call."""

    def __init__(self, runtime: Runtime, batch: torch.Tensor | None) -> None:
        self.exact, self.upper_bound = _CostMeter(runtime), _UpperBoundMeter(runtime)
        self._batch, self._initial_batch = batch, None if batch is None else batch.detach().clone()
        self._generator_state = torch.get_rng_state()

    def select_meter(self, layer: Any, arguments: tuple, options: dict[str, Any]) -> None:
        """Select the exact meter if the real pass has the same `arguments`. A forward pre-hook."""
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
        is_deterministic = not (self.exact.has_run or self.upper_bound.has_run) and torch.equal(
            torch.get_rng_state(), self._generator_state
        )
        is_reproducible = is_deterministic or all(map(self._is_batch_view, tensors))
        layer.backend = self.exact if is_reproducible else self.upper_bound

    def _is_batch_view(self, tensor: torch.Tensor) -> bool:
        batch = self._batch
        if batch is None or self._initial_batch is None:
            return False
        is_view = tensor is batch or tensor._base is batch
        return is_view and torch.equal(batch, self._initial_batch)


def estimate_cost(
    model: torch.nn.Module,
    batch: torch.Tensor | None,
    runtime: Runtime,
    training: bool = True,
    *,
    gradient: Gradient | None = None,
) -> Cost:
    """Estimate what one pass of `model` over `batch` would submit to `runtime`.

    A layer whose inputs may depend on an earlier quantum layer or on dropout gets an upper bound.
    The model, its gradients and torch's generator are left unchanged.

    Args:
        model: A module that contains quantum layers.
        batch: The argument of the model; None if it takes none.
        runtime: A `qh.Runtime`, or another backend with a compatible `estimator` method.
        training: Whether a backward pass follows the forward pass.
        gradient: As in `use_backend`. Default: each layer's method, or else parameter shift.
    """
    if not (
        runtime.get_capabilities().has_cost_estimate
        if isinstance(runtime, Backend)
        else hasattr(runtime, "estimate")
    ):
        raise TypeError(f"runtime must be such as qh.Runtime('fake_fez'), got {runtime!r}")
    batch = None if batch is None else _copy_batch(torch.as_tensor(batch))
    estimator = _CostEstimator(runtime, batch)
    metered_model: Callable[..., Any] = _create_metered_copy(model, estimator, gradient)
    arguments = [] if batch is None else [batch]
    with torch.random.fork_rng(), torch.inference_mode(False), torch.set_grad_enabled(training):
        outputs = [leaf for leaf in tree_leaves(metered_model(*arguments)) if torch.is_tensor(leaf)]
        if totals := [output.sum() for output in outputs if output.requires_grad]:
            torch.autograd.backward(totals)
    return estimator.exact.total + estimator.upper_bound.total


def _create_metered_copy(
    model: torch.nn.Module, estimator: _CostEstimator, gradient: Gradient | None
) -> torch.nn.Module:
    """Copy `model` so that all its quantum layers run on the meters of `estimator`."""
    if not any(isinstance(module, QuantumModule) for module in model.modules()):
        raise ValueError(f"{type(model).__name__} has no quantum layer to run on a device")
    metered_model, meter = copy_model(model), estimator.upper_bound
    for layer in metered_model.modules():
        if isinstance(layer, QuantumModule):
            # The gradient of a TorchConnector may be a Qiskit object.
            is_supported = isinstance(layer.gradient, Gradient) and layer.gradient.suits(meter)
            layer.backend, layer.gradient = (
                meter,
                gradient or (layer.gradient if is_supported else None),
            )
            layer.register_forward_pre_hook(estimator.select_meter, with_kwargs=True)
    return metered_model


def _copy_batch(batch: torch.Tensor) -> torch.Tensor:
    """Copy `batch` and its `requires_grad` to a non-leaf that in-place layers may modify."""
    return batch.detach().clone().requires_grad_(batch.requires_grad).clone()
