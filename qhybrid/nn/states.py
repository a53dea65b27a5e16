"""Statevectors as a differentiable function of inputs and weights."""

from dataclasses import replace

import torch
from torch import Tensor

from qhybrid.nn.functional import expectation
from qhybrid.nn.torch_internals import run_eagerly
from qhybrid.program import QNN, Probabilities, Program, lower
from qhybrid.program.caching import cache_weakly


@run_eagerly
def statevectors(qnn: QNN, inputs: Tensor, weights: Tensor | None = None) -> Tensor:
    """Compute the final states on the exact engine, in Qiskit's little-endian qubit order.

    Each state is correct up to a global phase. Derivatives come from the adjoint method, and are
    exact for any loss that is invariant to that phase, such as a fidelity.

    Args:
        qnn: The circuit. Its observables are ignored.
        inputs: `(..., num_inputs)`; with groups of weights, `(groups or 1, ..., num_inputs)`.
        weights: `(num_weights,)`, or `(groups, num_weights)`. A QNN without weights needs none.

    Returns:
        `(..., 2**num_qubits)` on the device of `inputs`: complex128 for float64, or else complex64.
        For a transpiled circuit, the qubits are those of the original.
    """
    inputs = torch.as_tensor(inputs)
    if inputs.is_floating_point() and inputs.dtype is not torch.float64:
        inputs = inputs.float()
    weights = inputs.new_empty(0) if weights is None else torch.as_tensor(weights)
    components = expectation(_build_state_program(qnn), inputs, weights)
    return torch.view_as_complex(components.unflatten(-1, (-1, 2)))


def require_pure_state(qnn: QNN) -> None:
    """Raise if `qnn` has gates conditioned on measurements, which produce a mixed state."""
    if qnn.circuit.has_control_flow_op():
        raise ValueError(
            "qnn must prepare a pure state, but it has gates conditioned on measurements"
        )


@cache_weakly
def _build_state_program(qnn: QNN) -> Program:
    program = lower(QNN(qnn.circuit, qnn.inputs, qnn.weights, Probabilities()))
    require_pure_state(qnn)
    if program.projectors and len(program.projectors.qubits) < program.num_qubits:
        raise ValueError(
            f"qnn is transpiled onto {program.num_qubits} active qubits, expected its "
            f"{len(program.projectors.qubits)} virtual ones; pass the original circuit"
        )
    return replace(program, reads_state=True)
