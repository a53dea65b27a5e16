"""Expectation values as a differentiable function of inputs and weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qhybrid.engine import Engine
from qhybrid.engine.simulator import InvalidAngleError
from qhybrid.gradients import Adjoint, Gradient, select_default_gradient
from qhybrid.nn.amplitudes import (
    EncodedAmplitudes,
    append_amplitudes,
    find_differentiated_encodings,
    has_small_pair,
)
from qhybrid.nn.angles import compute_columns, compute_slot_angles, create_invalid_angle_error
from qhybrid.nn.autograd import BackendFunction, apply_simulator
from qhybrid.nn.derivatives import Derivatives
from qhybrid.nn.torch_internals import (
    is_in_forward_mode,
    is_in_transform,
    is_innermost_batched,
    may_require_grad,
    run_eagerly,
    to_plain_tensor,
)
from qhybrid.program import Program
from qhybrid.program.amplitudes import use_initial_state
from qhybrid.program.backend import Backend

_ENGINE = Engine()


def validate_execution(backend: Backend | None, gradient: Gradient | None) -> None:
    """Raise unless `backend` and `gradient` have valid types and are compatible."""
    if not isinstance(backend, Backend | None):
        raise TypeError(f"backend must be such as qh.Aer() or qh.Runtime(name), got {backend!r}")
    if not isinstance(gradient, Gradient | None):
        raise TypeError(f"gradient must be such as qh.ParameterShift(), got {gradient!r}")
    if gradient is not None and backend is not None and not gradient.suits(backend):
        raise ValueError(
            f"{type(gradient).__name__} needs the built-in engine or a backend that computes "
            f"derivatives, not {type(backend).__name__}; "
            "use ParameterShift, SPSA or SimulatorBackward"
        )


@run_eagerly
def expectation(
    program: Program,
    inputs: Tensor,
    weights: Tensor,
    backend: Backend | None = None,
    gradient: Gradient | None = None,
) -> Tensor:
    """Compute the expectation values of a Program, differentiably in its inputs and weights.

    Args:
        program: The result of `qhybrid.program.lower`.
        inputs: `(..., num_inputs)`; with groups of weights, `(groups or 1, ..., num_inputs)`.
        weights: `(num_weights,)`, or one set for each group, `(groups, num_weights)`.
        backend: Where the circuit runs. Default: the exact engine.
        gradient: The gradient method. Default: the backend's derivatives if it computes them, or
            else parameter shift.

    Returns:
        `(..., num_observables)` or `(groups, ..., num_observables)`, with the dtype and the device
        of `inputs`.
    """
    _check_arguments(program, inputs, weights)
    if is_in_transform() and (is_innermost_batched(inputs) or is_innermost_batched(weights)):
        return _VmapFunction.apply(program, inputs, weights, backend, gradient)
    backend = _ENGINE if backend is None else backend
    if program.angles.encodings:
        program = select_program_form(program, backend, gradient)
    return run_program(program, inputs, weights, backend, gradient)


def run_program(
    program: Program,
    inputs: Tensor,
    weights: Tensor,
    backend: Backend,
    gradient: Gradient | None,
    encoded: Sequence[EncodedAmplitudes] = (),
) -> Tensor:
    """Compute `expectation` without validation. `encoded` adds encodings that `program` lacks."""
    if program.angles.encodings and not program.start:
        slots = program.angles.slots_reading(
            inputs=may_require_grad(inputs), weights=may_require_grad(weights)
        )
        encoded = find_differentiated_encodings(
            program, inputs.cpu().double(), weights.cpu(), slots
        )
    is_adjoint = gradient is None or type(gradient) is Adjoint
    capabilities = backend.get_capabilities()
    can_simulate = (
        capabilities.has_tensor_simulator
        and is_adjoint
        and not (is_in_transform() or is_in_forward_mode())
    )
    if can_simulate and not (encoded and any(has_small_pair(e.amplitudes).any() for e in encoded)):
        values = _run_simulator(program, inputs, weights, backend)
    else:
        values = _run_backend(program, inputs, weights, backend, gradient, encoded).to(inputs)
    if program.projectors and not capabilities.has_exact_states:
        return project_to_probabilities(values, program.projectors.is_complete)
    return values


def project_to_probabilities(values: Tensor, is_complete: bool) -> Tensor:
    """Project mitigated estimates onto the probability simplex, with a straight-through gradient.

    Args:
        values: `(..., outcomes)`. Some may be negative.
        is_complete: Whether a row has all outcomes, and so must sum to 1. If not, it is clamped.
    """
    projected = values.detach()
    if is_complete:
        cumulative_excess = projected.sort(-1, descending=True).values.cumsum(-1) - 1
        ranks = torch.arange(1, values.shape[-1] + 1, device=values.device)
        threshold = (cumulative_excess / ranks).amax(-1, keepdim=True)
        # Ignore an excess from rounding alone, so that small probabilities keep their precision.
        surplus = projected.clamp(min=0).sum(-1, keepdim=True) - 1
        projected = projected - threshold * (surplus.abs() > 16 * torch.finfo(values.dtype).eps)
    return projected.clamp(0, 1) + (values - values.detach())


def select_program_form(program: Program, backend: Backend, gradient: Gradient | None) -> Program:
    """Select the form of `program` that `backend` and `gradient` differentiate most efficiently."""
    is_adjoint = gradient is None or type(gradient) is Adjoint
    if is_adjoint and backend.get_capabilities().has_exact_states:
        return use_initial_state(program)
    return program


def _check_arguments(program: Program, inputs: Tensor, weights: Tensor) -> None:
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        received = inputs.dtype if isinstance(inputs, Tensor) else type(inputs).__name__
        raise TypeError(f"inputs must be a floating-point tensor, got {received}")
    num_inputs, num_weights = len(program.angles.input_names), len(program.angles.weight_names)
    if not inputs.ndim or inputs.shape[-1] != num_inputs:
        raise ValueError(
            f"the circuit takes {num_inputs} features, but the last axis of the inputs has "
            f"{inputs.shape[-1] if inputs.dim() else 'none'}: their shape is {tuple(inputs.shape)}"
        )
    if weights.shape == (num_weights,):
        return
    if weights.shape[1:] != (num_weights,):
        raise ValueError(f"the circuit takes {num_weights} weights, got {tuple(weights.shape)}")
    if inputs.dim() < 2 or len(inputs) not in (1, len(weights)):
        raise ValueError(
            f"{len(weights)} sets of weights need inputs whose first axis has {len(weights)} "
            f"entries or 1, got the shape {tuple(inputs.shape)}"
        )


def _run_simulator(program: Program, inputs: Tensor, weights: Tensor, backend: Backend) -> Tensor:
    dtype, device = inputs.dtype, inputs.device
    if dtype not in (torch.float32, torch.float64):
        return _run_simulator(program, inputs.float(), weights, backend).to(dtype)
    simulator = backend.tensor_simulator(program, dtype, device)
    if simulator is None:
        return _run_simulator(program, inputs.cpu(), weights, backend).to(device)
    if weights.dtype is not dtype or not (inputs.is_cpu and weights.is_cpu):
        weights = weights.to(inputs)
    angles = program.angles
    rows, shared = (
        (inputs, weights) if angles.is_plain else compute_columns(angles, inputs, weights)
    )
    rows, shared = to_plain_tensor(rows), to_plain_tensor(shared)
    try:
        if torch.is_grad_enabled() and (rows.requires_grad or shared.requires_grad):
            return apply_simulator((simulator, program, backend), rows, shared)
        return simulator.forward(rows, shared, False)[0]
    except InvalidAngleError:
        raise create_invalid_angle_error(angles, inputs, weights) from None


def _run_backend(
    program: Program,
    inputs: Tensor,
    weights: Tensor,
    backend: Backend,
    gradient: Gradient | None,
    encoded: Sequence[EncodedAmplitudes],
) -> Tensor:
    slots = program.angles.slots_reading(
        inputs=may_require_grad(inputs), weights=may_require_grad(weights)
    )
    inputs, weights = inputs.cpu().double(), weights.cpu().double()
    angles = compute_slot_angles(program.angles, inputs, weights)
    # A transform forbids data-dependent branches, so there `BackendFunction` detects an invalid
    # angle.
    if not (is_in_transform() or (angles.isfinite().all() and inputs.isfinite().all())):
        raise create_invalid_angle_error(program.angles, inputs, weights)
    batch_shape = angles.shape[:-1]
    method = select_default_gradient(backend) if gradient is None else gradient
    angles, derivatives = append_amplitudes(
        angles, Derivatives(program, backend, method, slots), encoded
    )
    outputs = BackendFunction.apply(
        angles.reshape(batch_shape.numel(), angles.shape[-1]), derivatives, ()
    )
    return outputs.view(*batch_shape, program.num_observables)


class _VmapFunction(torch.autograd.Function):
    """The `torch.func.vmap` rule: it folds the mapped axis into the groups, for a single call."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        raise NotImplementedError("only the rule for vmap is ever called")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Save nothing: ordinary autograd records the call that `vmap` makes."""

    @staticmethod
    def vmap(
        info: Any, axes: tuple, program: Program, inputs: Tensor, weights: Tensor, *execution: Any
    ) -> tuple[Tensor, int]:
        inputs = inputs[None] if axes[1] is None else inputs.movedim(axes[1], 0)
        weights = weights[None] if axes[2] is None else weights.movedim(axes[2], 0)
        weights = weights.expand(info.batch_size, *weights.shape[1:])
        if weights.dim() == 2:
            return expectation(program, inputs, weights, *execution), 0
        group_shape = weights.shape[:2]
        if inputs.shape[:2] != (1, 1):
            inputs = inputs.expand(*group_shape, *inputs.shape[2:])
        outputs = expectation(program, inputs.flatten(0, 1), weights.flatten(0, 1), *execution)
        return outputs.unflatten(0, group_shape), 0
