"""Seeded random QNNs, and their values from Qiskit's Statevector."""

import numpy as np
from qiskit.circuit import Gate, ParameterVector, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SparsePauliOp, Statevector, random_unitary

import qhybrid as qh

STANDARD_GATES = {
    name: gate
    for name, gate in sorted(get_standard_gate_name_mapping().items())
    if isinstance(gate, Gate) and gate.num_qubits
}
COMMON_GATES = ["rx", "ry", "rz", "h", "cx", "cz", "crx", "cry", "crz", "rzz"]

EXPRESSIONS = [
    lambda x, w: x,
    lambda x, w: w,
    lambda x, w: w,
    lambda x, w: 0.7,
    lambda x, w: x + w,
    lambda x, w: 2 * x * w - 0.3,
    lambda x, w: x.arccos() * w,
    lambda x, w: (x * w).sin() + w / 3,
    lambda x, w: (1 - x) * (2 - x) * w.cos(),
]


def generate_random_qnn(seed, num_qubits, num_gates, names=None, expressions=EXPRESSIONS):
    rng = np.random.default_rng(seed)
    x, w = ParameterVector("x", 3), ParameterVector("w", 5)
    names = names or [*STANDARD_GATES, "unitary"]
    circuit = QuantumCircuit(num_qubits)
    for qubit in rng.permutation(num_qubits).tolist():
        circuit.ry(x[qubit % 3] + w[qubit % 5], qubit)
    for name in rng.choice(names, num_gates):
        qubits = rng.permutation(num_qubits).tolist()
        if name == "unitary":
            qubits = qubits[: rng.integers(1, 4)]
            circuit.unitary(random_unitary(2 ** len(qubits), seed=rng), qubits)
        elif (gate := STANDARD_GATES[name]).num_qubits <= num_qubits:
            angles = [
                expressions[rng.integers(len(expressions))](x[rng.integers(3)], w[rng.integers(5)])
                for _ in gate.params
            ]
            circuit.append(gate.base_class(*angles), qubits[: gate.num_qubits])
    return qh.QNN(circuit, x, w, generate_random_observables(rng, num_qubits))


def generate_random_observables(rng, num_qubits):
    def sample_pauli(alphabet):
        return "".join(rng.choice(list(alphabet), num_qubits))

    return [
        sample_pauli("IZ"),
        SparsePauliOp([sample_pauli("IIIXYZ") for _ in range(4)], rng.normal(size=4)),
        SparsePauliOp([sample_pauli("IIZ") for _ in range(12)], rng.normal(size=12) / 3),
    ]


def compute_reference_values(qnn, inputs, weights):
    """Compute the expectation values `(rows, observables)` with Qiskit's `Statevector`."""
    circuit, observables = qnn.circuit, qnn.observables
    values = []
    for row in np.asarray(inputs, dtype=float):
        numbers = dict(zip(qnn.inputs + qnn.weights, [*row, *map(float, weights)], strict=True))
        state = Statevector(circuit.assign_parameters(numbers, strict=False))
        values.append([state.expectation_value(observable).real for observable in observables])
    return np.array(values)


def compute_reference_derivative(
    qnn, inputs, weights, input_direction, weight_direction, step=1e-3
):
    """Compute the directional derivative of the reference values by a fourth-order difference."""

    def evaluate_at(t):
        return compute_reference_values(
            qnn, inputs + t * input_direction, weights + t * weight_direction
        )

    return (
        8 * (evaluate_at(step) - evaluate_at(-step))
        - (evaluate_at(2 * step) - evaluate_at(-2 * step))
    ) / (12 * step)
