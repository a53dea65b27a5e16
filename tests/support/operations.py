"""Operations from Qiskit's library, each with an independently computed matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from qiskit.circuit import (
    AnnotatedOperation,
    ControlModifier,
    Gate,
    InverseModifier,
    Parameter,
    PowerModifier,
    QuantumCircuit,
    library,
)
from qiskit.quantum_info import (
    Operator,
    SparseObservable,
    SparsePauliOp,
    random_clifford,
    random_unitary,
)
from qiskit.synthesis import LieTrotter, MatrixExponential, QDrift, SuzukiTrotter

X, W = Parameter("x"), Parameter("w")
VALUES = {X: 0.3, W: 1.1}
ODD_NAMES = ["measure", "reset", "barrier", "delay", "unitary", "rx", "x", "cx", "h", "u", "swap"]
ODD_NAMES += ["mcx", "qft", "clifford", "PauliEvolution", "global_phase", "if_else", "my gate"]
SYNTHESES = {
    "Lie": LieTrotter,
    "Lie wrapped": partial(LieTrotter, reps=2, wrap=True, insert_barriers=True),
    "Suzuki": partial(SuzukiTrotter, order=4),
    "QDrift": partial(QDrift, seed=1),
    "matrix": MatrixExponential,
}
HAMILTONIANS = {
    "commuting": SparsePauliOp(["XX", "YY", "II"], [0.7, -0.4, 0.5]),
    "not commuting": SparsePauliOp(["X", "Z", "I"], [0.7, -0.4, 0.5]),
    "list": [SparsePauliOp("XI"), SparsePauliOp("ZZ")],
    "projectors": SparseObservable.from_list([("1X", 0.7), ("Z+", 0.4)]),
}


class OperationCase(NamedTuple):
    """An operation, and its matrix at `VALUES`."""

    operation: Any
    matrix: np.ndarray


def bind_angle(angle):
    return float(angle.bind(VALUES, True)) if hasattr(angle, "bind") else angle


def embed_matrix(matrix, qubits, width):
    return Operator(np.eye(2**width)).compose(Operator(matrix), list(qubits)).data


def build_standard_case(name, is_parameterized):
    gate = library.get_standard_gate_name_mapping()[name]
    angles = ([X, 2 * W - X, 0.4, W] if is_parameterized else [2.1, -0.8, 0.4, 1.3])[
        : len(gate.params)
    ]
    return OperationCase(
        gate.base_class(*angles), gate.base_class(*map(bind_angle, angles)).to_matrix()
    )


def build_evolution_case(hamiltonian, synthesis, time):
    parts = hamiltonian if isinstance(hamiltonian, list) else [hamiltonian]
    if isinstance(hamiltonian, SparseObservable):
        parts = [SparsePauliOp.from_sparse_observable(hamiltonian)]
    exact = scipy.linalg.expm(-1j * bind_angle(time) * sum(part.to_matrix() for part in parts))
    return OperationCase(
        library.PauliEvolutionGate(hamiltonian, time, synthesis=synthesis()), exact
    )


def build_unitary_case(matrix):
    return OperationCase(library.UnitaryGate(matrix), matrix)


def build_operator_case(create_operation):
    operation = create_operation()
    return OperationCase(operation, Operator(operation).data)


def build_matrix_only_case():
    matrix = random_unitary(2, seed=5).data
    gate_class = type("Mine", (Gate,), {"__array__": lambda self, dtype=None, copy=None: matrix})
    return OperationCase(gate_class("h", 1, []), matrix)


def _build_leaf_cases() -> dict[str, Callable[[], OperationCase]]:
    leaves = {}
    for name, gate in library.get_standard_gate_name_mapping().items():
        if isinstance(gate, Gate):
            leaves[name] = partial(build_standard_case, name, False)
            if gate.params:
                leaves[f"{name}(x)"] = partial(build_standard_case, name, True)
    for terms, hamiltonian in HAMILTONIANS.items():
        for method, synthesis in SYNTHESES.items():
            for time in 0.9, X:
                leaves[f"{terms}, {method}, {time}"] = partial(
                    build_evolution_case, hamiltonian, synthesis, time
                )
    for width in 1, 2, 3:
        leaves[f"unitary {width}"] = partial(
            build_unitary_case, random_unitary(2**width, seed=width).data
        )
    perturbation = library.RYYGate(1e-5).to_matrix()
    leaves["almost cx"] = partial(build_unitary_case, perturbation @ library.CXGate().to_matrix())
    leaves["almost cx, wider"] = lambda: build_unitary_case(
        np.kron(np.eye(2), leaves["almost cx"]().matrix)
    )
    leaves["matrix only"] = build_matrix_only_case
    others = {
        "hamiltonian": lambda: library.HamiltonianGate(np.array([[1, 2j], [-2j, 0.3]]), 0.7),
        "qft": lambda: library.QFTGate(2),
        "mcx": lambda: library.MCXGate(3, ctrl_state=5),
        "mcphase": lambda: library.MCPhaseGate(0.7, 2),
        "mcmt": lambda: library.MCMTGate(library.HGate(), 1, 2),
        "permutation": lambda: library.PermutationGate([2, 0, 1]),
        "linear": lambda: library.LinearFunction([[1, 1], [0, 1]]),
        "clifford": lambda: random_clifford(2, seed=0),
        "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(1, 5) ** 2)),
        "preparation": lambda: library.StatePreparation([0.6j, 0, 0, -0.8]),
        "ucry": lambda: library.UCRYGate([0.3, 1.4]),
        "uc": lambda: library.UCGate([random_unitary(2, seed=s).data for s in (1, 2)]),
        "pauli": lambda: library.PauliGate("XY"),
        "rv": lambda: library.RVGate(0.1, 0.5, 0.9),
        "and": lambda: library.AndGate(2),
        "adder": lambda: library.ModularAdderGate(1),
        "graph": lambda: library.GraphStateGate([[0, 1], [1, 0]]),
        "oracle": lambda: library.PhaseOracleGate("a & ~b"),
    }
    return leaves | {
        name: partial(build_operator_case, create_operation)
        for name, create_operation in others.items()
    }


LEAVES = _build_leaf_cases()


def add_controls(case, annotated, controls=1, state=1):
    projector = np.diag(np.arange(2**controls) == state).astype(float)
    identity = np.eye(len(case.matrix))
    matrix = np.kron(case.matrix, projector) + np.kron(identity, np.eye(len(projector)) - projector)
    if annotated:
        return OperationCase(
            AnnotatedOperation(case.operation, ControlModifier(controls, state)), matrix
        )
    return OperationCase(
        case.operation.control(controls, ctrl_state=state, annotated=False), matrix
    )


def invert_case(case, annotated):
    if annotated:
        return OperationCase(
            AnnotatedOperation(case.operation, InverseModifier()), case.matrix.conj().T
        )
    return OperationCase(case.operation.inverse(), case.matrix.conj().T)


def raise_to_power(case, power):
    """Take the principal power, in which an eigenvalue of -1 has the phase +pi."""
    triangle, basis = scipy.linalg.schur(case.matrix, output="complex")
    phases = np.angle(triangle.diagonal() * np.exp(-1e-9j)) + 1e-9
    matrix = basis * np.exp(1j * power * phases) @ basis.conj().T
    return OperationCase(AnnotatedOperation(case.operation, PowerModifier(power)), matrix)


def nest_in_gate(case, name):
    """Wrap `case` in a gate called `name`, with a global phase and a further rotation."""
    width = max(case.operation.num_qubits, 1)
    qubits = list(reversed(range(case.operation.num_qubits)))
    circuit = QuantumCircuit(width, global_phase=0.45)
    circuit.append(case.operation, qubits)
    circuit.ry(0.8, 0)
    gate = Gate(name, width, list(circuit.parameters))
    gate.definition = circuit
    inner = embed_matrix(case.matrix, qubits, width) if qubits else case.matrix[0, 0] * np.eye(2)
    rotation = embed_matrix(library.RYGate(0.8).to_matrix(), [0], width)
    return OperationCase(gate, np.exp(0.45j) * rotation @ inner)


WRAPPERS = {
    "control": partial(add_controls, annotated=False),
    "open control": partial(add_controls, annotated=False, state=0),
    "annotated control": partial(add_controls, annotated=True),
    "two annotated controls": partial(add_controls, annotated=True, controls=2, state=2),
    "inverse": partial(invert_case, annotated=False),
    "annotated inverse": partial(invert_case, annotated=True),
    "square": partial(raise_to_power, power=2),
    "power -3": partial(raise_to_power, power=-3),
    "root": partial(raise_to_power, power=0.5),
}
