"""Validated access to the table of rotations. An entry that would give wrong values is rejected."""

from functools import cache
from typing import NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, SparsePauliOp

from qhybrid.program.table import ROTATIONS

_TEST_ANGLE = 0.7


class RotationGenerator(NamedTuple):
    """The generator of a rotation, as the engine and the shift rules need it.

    Attributes:
        terms: Its entry in `ROTATIONS`.
        axes: The Pauli that it commutes with on each of its qubits.
        half_frequency: Whether it is a controlled rotation, whose values can have period 4 pi.
    """

    terms: dict[str, float]
    axes: str
    half_frequency: bool


@cache
def get_rotation_generator(name: str) -> RotationGenerator:
    """Validate and return the entry of `ROTATIONS` for the gate `name`."""
    terms = ROTATIONS[name]

    def check_rule(condition: bool, rule: str) -> None:
        if not condition:
            raise ValueError(f"ROTATIONS[{name!r}] is refused: {rule}")

    by_qubit = [set(paulis) for paulis in zip(*terms, strict=True)]
    check_rule(
        all(paulis in ({"X"}, {"Y"}, {"Z"}, {"I", "Z"}) for paulis in by_qubit),
        "on each qubit, all its terms must have X, or all Y, or each I or Z",
    )
    gate = get_standard_gate_name_mapping().get(name)
    check_rule(
        hasattr(QuantumCircuit, name) and gate is not None and len(gate.params) == 1,
        "it must be a standard gate with one angle, and a method of QuantumCircuit",
    )
    matrix = SparsePauliOp([paulis[::-1] for paulis in terms], list(terms.values())).to_matrix()
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    unitary = eigenvectors * np.exp(-0.5j * _TEST_ANGLE * eigenvalues) @ eigenvectors.conj().T
    check_rule(Operator(gate.base_class(_TEST_ANGLE)).equiv(unitary), "its terms make another gate")

    frequencies = set(np.abs(eigenvalues[:, None] - eigenvalues).round(9).ravel() / 2)
    is_controlled = not matrix[::2, ::2].any()
    check_rule(
        frequencies == {0, 1} or (frequencies == {0, 0.5, 1} and is_controlled),
        "parameter shift has rules only for a Pauli rotation and for one controlled by qubit 0",
    )
    return RotationGenerator(terms, "".join(map(max, by_qubit)), 0.5 in frequencies)
