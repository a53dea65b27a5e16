"""Named measurements of a QNN, as lists of observables."""

from collections.abc import Sequence
from typing import Literal, get_args

from qiskit.quantum_info import SparsePauliOp

from qhybrid.circuits.pairs import all_pairs
from qhybrid.program import Projectors

Measurement = Literal["x", "y", "z", "first", "probabilities", "parity", "ones", "pauli", "ising"]


def observables(measurement: Measurement, num_qubits: int) -> Sequence[SparsePauliOp]:
    """Build the observables of a named measurement, one for each output.

    - `x`, `y`, `z`: that Pauli on each qubit, qubit 0 first.
    - `first`: Z on qubit 0.
    - `probabilities`: that of each basis state, in Qiskit's order, as `qh.Probabilities()`.
    - `parity`: Z on all qubits at once, which is P(even) - P(odd).
    - `ones`: the number of qubits that read 1.
    - `build_pauli`: each X, each Y, each Z, the terms of Basilewitsch et al.'s Eq. 8a.
    - `ising`: each Z, each X, each ZZ pair, the terms of their Eq. 8b.

    A linear layer on the last two makes the trainable observable. Its bias is the identity's
    coefficient, so the observable has one parameter more than there are outputs.

    Args:
        measurement: One of the names above.
        num_qubits: The number of qubits.
    """
    qubits = range(num_qubits)

    def build_pauli(label: str, *targets: int) -> SparsePauliOp:
        return SparsePauliOp.from_sparse_list([(label, targets, 1)], num_qubits)

    def build_per_qubit(labels: str) -> list[SparsePauliOp]:
        return [build_pauli(label, qubit) for label in labels for qubit in qubits]

    match measurement:
        case "x" | "y" | "z":
            return build_per_qubit(measurement.upper())
        case "first":
            return [build_pauli("Z", 0)]
        case "probabilities":
            return Projectors(num_qubits, tuple(qubits))
        case "parity":
            return [build_pauli("Z" * num_qubits, *qubits)]
        case "ones":
            return [(num_qubits * build_pauli("") - SparsePauliOp.sum(build_per_qubit("Z"))) / 2]
        case "pauli":
            return build_per_qubit("XYZ")
        case "ising":
            return build_per_qubit("ZX") + [
                build_pauli("ZZ", *pair) for pair in all_pairs(num_qubits)
            ]
    raise ValueError(f"measurement must be one of {get_args(Measurement)}, got {measurement!r}")
