"""Full Jacobians with respect to inputs and weights, as the stock classes require."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qhybrid.gradients import Gradient, ParameterShift, select_default_gradient
from qhybrid.nn import expectation
from qhybrid.nn.amplitudes import append_amplitudes, find_differentiated_encodings
from qhybrid.nn.angles import compute_slot_angles, create_invalid_angle_error
from qhybrid.nn.derivatives import Derivatives
from qhybrid.nn.functional import select_program_form
from qhybrid.nn.kernels import is_exact_engine
from qhybrid.program import QNN, Backend, Program, lower
from qhybrid.program.caching import cache_weakly

Jacobians = tuple[np.ndarray | None, np.ndarray | None]

_MAX_REPLICATED_AMPLITUDES = 2**14


@torch.inference_mode(False)
@torch.enable_grad()
def compute_jacobians(
    qnn: QNN,
    inputs: np.ndarray,
    weights: np.ndarray,
    backend: Backend,
    gradient: Gradient | None,
    needs_jacobian: tuple[bool, bool],
    aggregate: Callable[[Tensor], Tensor] = lambda values: values,
) -> Jacobians:
    """Compute the Jacobians `(rows, outputs, inputs)` and `(rows, outputs, weights)`.

    Args:
        qnn: The circuit and its observables.
        inputs: `(rows, inputs)`.
        weights: `(weights,)`.
        backend: Where the circuit runs.
        gradient: The gradient method. None is the backend's default.
        needs_jacobian: One flag for each Jacobian. One that is not needed is returned as None.
        aggregate: A linear map along the last axis, from the QNN's values to the outputs.
    """
    program = select_program_form(lower(qnn), backend, gradient)
    output_count = aggregate(torch.zeros(program.num_observables)).shape[-1]
    # With a copy of the weights in each row, autograd yields per-row derivatives.
    values = torch.from_numpy(append_weights(inputs, weights)).requires_grad_()
    slots = program.angles.slots_reading(inputs=needs_jacobian[0], weights=needs_jacobian[1])
    can_use_adjoint = gradient is None and backend.get_capabilities().has_tensor_simulator
    if not (len(slots) and len(inputs)):
        result = np.zeros((len(inputs), output_count, values.shape[1]))
    elif can_use_adjoint and output_count <= len(slots):
        result = _compute_adjoint_jacobian(
            lower(_convert_weights_to_inputs(qnn)), values, backend, aggregate, output_count
        ).numpy()
    else:
        method = select_default_gradient(backend) if gradient is None else gradient
        uses_exact_engine = gradient is None and is_exact_engine(backend) and not program.start
        if uses_exact_engine and program.projectors:
            # Equally exact, with two runs per angle instead of one adjoint pass per outcome.
            method = ParameterShift()
        inputs_and_weights = values.split([qnn.num_inputs, qnn.num_weights], 1)
        angles = compute_slot_angles(program.angles, *inputs_and_weights)
        if not angles.isfinite().all():
            raise create_invalid_angle_error(program.angles, *map(torch.tensor, (inputs, weights)))
        encoded = find_differentiated_encodings(
            program, inputs_and_weights[0], inputs_and_weights[1], slots
        )
        angles, derivatives = append_amplitudes(
            angles, Derivatives(program, backend, method, slots), encoded
        )
        angle_jacobian = torch.from_numpy(
            derivatives.evaluate((derivatives.slots,), angles.detach().numpy())
        )
        result = _apply_chain_rule(
            aggregate(angle_jacobian.mT).mT, angles[:, derivatives.slots], values
        ).numpy()
    input_jacobian, weight_jacobian = result[..., : qnn.num_inputs], result[..., qnn.num_inputs :]
    return input_jacobian if needs_jacobian[0] else None, weight_jacobian if needs_jacobian[
        1
    ] else None


def append_weights(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Append `weights` to each row of `inputs`."""
    return np.hstack([inputs, np.tile(weights, (len(inputs), 1))])


def _compute_adjoint_jacobian(
    program: Program, values: Tensor, backend: Backend, aggregate: Callable, output_count: int
) -> Tensor:
    """Compute the Jacobian with one adjoint pass per output, after aggregation."""
    # A small batch is replicated for each output, since the call overhead exceeds its simulation
    # time.
    copy_count = (
        output_count
        if output_count * len(values) << program.num_qubits <= _MAX_REPLICATED_AMPLITUDES
        else 1
    )
    values = values.expand(copy_count, -1, -1)
    outputs = aggregate(expectation(program, values, values.new_empty(0), backend))
    gradients = [
        torch.autograd.grad(outputs, values, one_hot[:, None].expand_as(outputs), True)[0]
        for one_hot in torch.eye(output_count, dtype=values.dtype).split(copy_count)
    ]
    return torch.cat(gradients).transpose(0, 1)


def _apply_chain_rule(angle_jacobian: Tensor, angles: Tensor, values: Tensor) -> Tensor:
    """Map `(rows, outputs, angles)` to `(rows, outputs, values)` in the fewest backward passes."""
    row_count, output_count, angle_count = angle_jacobian.shape
    if output_count > angle_count:
        identity = torch.eye(angle_count, dtype=angles.dtype).expand(row_count, -1, -1)
        return angle_jacobian @ _apply_chain_rule(identity, angles, values)
    grad_outputs = angle_jacobian.transpose(0, 1)
    return torch.autograd.grad(angles, values, grad_outputs, is_grads_batched=True)[0].transpose(
        0, 1
    )


@cache_weakly
def _convert_weights_to_inputs(qnn: QNN) -> QNN:
    """Return `qnn` with its weights as additional inputs."""
    return QNN(qnn.circuit, qnn.inputs + qnn.weights, (), qnn.observables)
