"""Backends as torch autograd functions that can be differentiated to any order.

`SimulatorFunction` is the fast path for first derivatives. `BackendFunction` handles everything
else in angle space, and autograd adds the derivatives of the map from parameters to angles.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhybrid.engine.simulator import Simulator
from qhybrid.gradients import Adjoint
from qhybrid.nn.angles import compute_slot_angles
from qhybrid.nn.derivatives import Axes, Derivatives
from qhybrid.nn.torch_internals import (
    enable_outer_tangents,
    get_direct_apply,
    is_batched_gradient,
    is_in_forward_mode,
    is_in_transform,
    require_eager_tensors,
    to_plain_tensor,
)
from qhybrid.program import AngleMap, Program
from qhybrid.program.angles import Formula
from qhybrid.program.backend import Backend


class SimulatorFunction(torch.autograd.Function):
    """Maps columns to expectation values on a simulator, with gradients by the adjoint method."""

    @staticmethod
    def forward(
        ctx: Any, source: tuple[Simulator, Program, Backend], rows: Tensor, shared: Tensor
    ) -> Tensor:
        """Run the simulator. `rows`, `shared` and the result are as in `Simulator.forward`."""
        outputs, states = source[0].forward(rows, shared, True)
        ctx.source = source
        ctx.save_for_backward(rows, shared, states)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        """Compute the gradients of the row columns and the shared columns."""
        require_eager_tensors()
        simulator, program, backend = ctx.source
        rows, shared, states = ctx.saved_tensors
        needs_input_grad = ctx.needs_input_grad[1:]
        if not _is_final_backward(grad_output):
            return None, *_backpropagate_through_angles(
                program, backend, rows, shared, grad_output, needs_input_grad
            )
        return None, *simulator.backward(
            rows.contiguous(),
            shared.contiguous(),
            states,
            to_plain_tensor(grad_output),
            *needs_input_grad,
        )


apply_simulator = get_direct_apply(SimulatorFunction)


class BackendFunction(torch.autograd.Function):
    """Maps angles `(rows, num_slots)` to values or derivatives `(rows, num_observables, *axes)`.

    The derivative of each order is the same function with one more axis.
    """

    @staticmethod
    def forward(angles: Tensor, derivatives: Derivatives, axes: Axes) -> Tensor:
        """Differentiate once along each of `axes`. With no axes, return the values."""
        return torch.tensor(
            derivatives.evaluate(axes, angles.numpy(force=True)), dtype=angles.dtype
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        """Save the arguments for reverse-mode and forward-mode differentiation."""
        angles, ctx.derivatives, ctx.axes = inputs
        ctx.save_for_backward(angles)
        ctx.save_for_forward(angles)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        """Compute the gradient of the angles."""
        require_eager_tensors()
        (angles,) = ctx.saved_tensors
        return _compute_vjp(angles, ctx.derivatives, ctx.axes, grad_output), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        """Compute the Jacobian-vector product with `tangent`."""
        slots = ctx.derivatives.slots
        with enable_outer_tangents(*ctx.saved_tensors) as angles:
            jacobian = BackendFunction.apply(angles, ctx.derivatives, (*ctx.axes, slots))
            return torch.einsum("r...s,rs->r...", jacobian, tangent[:, slots])

    @staticmethod
    def vmap(info: Any, dims: tuple, angles: Tensor, *request: Any) -> tuple[Tensor, int]:
        """Fold the mapped axis into the rows."""
        angles = angles.movedim(dims[0], 0)
        return BackendFunction.apply(angles.flatten(0, 1), *request).unflatten(
            0, angles.shape[:2]
        ), 0


def _is_final_backward(grad_output: Tensor) -> bool:
    """Return whether this backward pass has plain tensors and will not be differentiated itself."""
    is_traced = torch.is_grad_enabled() or is_in_forward_mode() or is_in_transform()
    return not (is_traced or is_batched_gradient(grad_output))


def _compute_vjp(
    angles: Tensor, derivatives: Derivatives, axes: Axes, grad_output: Tensor
) -> Tensor:
    evaluate: Any = BackendFunction.apply
    if _is_final_backward(grad_output):
        if not axes and (pullback := derivatives.get_pullback(angles.numpy(force=True))):
            slot_gradients = torch.from_numpy(pullback(grad_output.numpy(force=True))).to(angles)
            return _scatter_to_slots(angles, derivatives.slots, slot_gradients)
        evaluate = BackendFunction.forward
        # This pass is not differentiated, so slots whose `grad_output` is zero need no shifts. That
        # makes the weight gradient of a derivative by a few inputs cheap.
        for axis in range(len(axes)):
            nonzero_indices = np.flatnonzero(grad_output.movedim(2 + axis, 0).flatten(1).any(1))
            grad_output = grad_output.index_select(2 + axis, torch.from_numpy(nonzero_indices))
            axes = (*axes[:axis], axes[axis][nonzero_indices], *axes[axis + 1 :])
    slots, row_count, term_count = derivatives.slots, len(angles), grad_output.shape[1:].numel()
    jacobian = evaluate(angles, derivatives, (*axes, slots)).reshape(
        row_count, term_count, len(slots)
    )
    slot_gradients = grad_output.reshape(row_count, 1, term_count).bmm(jacobian).squeeze(1)
    return _scatter_to_slots(angles, slots, slot_gradients)


def _scatter_to_slots(angles: Tensor, slots: np.ndarray, slot_gradients: Tensor) -> Tensor:
    return torch.zeros_like(angles).index_add(1, torch.from_numpy(slots), slot_gradients)


def _backpropagate_through_angles(
    program: Program,
    backend: Backend,
    rows: Tensor,
    shared: Tensor,
    grad_output: Tensor,
    needs_input_grad: tuple[bool, bool],
) -> list[Tensor | None]:
    """Compute the gradients of `SimulatorFunction` by batchable, differentiable operations."""
    slots = program.angles.slots_reading(inputs=needs_input_grad[0], weights=needs_input_grad[1])
    angles, column_vjp, *_ = torch.func.vjp(
        lambda *columns: compute_slot_angles(_create_column_angle_map(program.angles), *columns),
        rows.cpu().double(),
        shared.cpu().double(),
    )
    row_count = angles.shape[:-1].numel()
    angle_gradients = _compute_vjp(
        angles.reshape(row_count, program.num_slots),
        Derivatives(program, backend, Adjoint(), slots),
        (),
        grad_output.cpu().double().reshape(row_count, program.num_observables),
    )
    gradients = column_vjp(angle_gradients.reshape(angles.shape))
    return [
        gradient.to(rows) if is_needed else None
        for gradient, is_needed in zip(gradients, needs_input_grad, strict=True)
    ]


def _create_column_angle_map(angles: AngleMap) -> AngleMap:
    """Create the angle map whose inputs and weights are the row and shared columns of `angles`."""

    def create_identity_formula(role: str, count: int) -> tuple[Formula]:
        return (Formula((role, tuple(range(count))), tuple((role, k) for k in range(count))),)

    return replace(
        angles,
        row_formulas=create_identity_formula("input", angles.num_row_columns),
        shared_formulas=create_identity_formula("weight", angles.num_shared_columns),
    )
