"""Circuits whose parameters Aer binds correctly and quickly."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Instruction, Parameter, ParameterExpression, QuantumCircuit, Qubit
from qiskit.circuit.library import UnitaryGate

from qhybrid.devices.translation import NOISELESS
from qhybrid.program.affine import Affine, is_unbound

# Every simulation method that we use has these. Aer has crx, cry, crz and cp as well, but ignores
# the values bound to them.
_NATIVE_GATES = {
    *("id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg", "unitary", "measure"),
    *("barrier", "kraus"),
    *("rx", "ry", "rz", "p", "u", "rxx", "ryy", "rzz", "rzx", "cx", "cy", "cz", "ecr", "swap"),
}


class CircuitTemplate(NamedTuple):
    """A circuit with plain `parameters`, whose values `columns` computes from the angles."""

    circuit: QuantumCircuit
    parameters: list[Parameter]
    columns: Affine

    def compute_bindings(self, angles: np.ndarray) -> dict[Parameter, list[float]]:
        """Compute Aer's `parameter_binds` for `angles` of shape `(rows, slots)`."""
        return dict(zip(self.parameters, self.columns(angles).T.tolist(), strict=True))


def build_template(
    circuit: QuantumCircuit, slots: Sequence[Parameter], noisy_names: Collection[str] = ()
) -> CircuitTemplate:
    """Rewrite `circuit`, whose angles are affine in `slots`. The `noisy_names` keep their noise.

    Aer would evaluate an expression in Python for each row, so each becomes a Parameter.
    """
    result = circuit.copy_empty_like()
    result.global_phase = 0
    expressions: dict[ParameterExpression, Parameter] = {}
    for instruction in circuit.data:
        for operation, qubits in _decompose_to_native(
            instruction.operation, instruction.qubits, noisy_names
        ):
            if operation.is_parameterized():
                operation = operation.to_mutable()
                operation.params = [
                    expressions.setdefault(value, Parameter(f"p{len(expressions)}"))
                    if is_unbound(value)
                    else value
                    for value in operation.params
                ]
            result.append(operation, qubits, instruction.clbits)
    return CircuitTemplate(
        result, list(expressions.values()), Affine.from_expressions(expressions, slots)
    )


def create_noise_carrier(name: str, num_qubits: int) -> UnitaryGate:
    """Create an identity that receives the errors of `name`, which Aer matches by label."""
    return UnitaryGate(np.eye(2**num_qubits), label=name)


def _decompose_to_native(
    operation: Instruction, qubits: Sequence[Qubit], noisy_names: Collection[str]
) -> Iterator[tuple[Instruction, Sequence[Qubit]]]:
    if operation.name in _NATIVE_GATES:
        yield operation, qubits
        return
    definition = operation.definition
    outer_qubits = dict(zip(definition.qubits, qubits, strict=True))
    for inner in definition.data:
        for part, wires in _decompose_to_native(
            inner.operation, [outer_qubits[qubit] for qubit in inner.qubits], ()
        ):
            part = part.to_mutable()
            part.label = NOISELESS
            yield part, wires
    if (key := operation.label or operation.name) in noisy_names:
        yield create_noise_carrier(key, len(qubits)), qubits
