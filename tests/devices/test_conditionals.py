"""Pooling by measurement under a `NoiseModel`, against a sum over the classical outcomes."""

import itertools

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import library
from qiskit.quantum_info import DensityMatrix, Pauli
from qiskit_aer import noise

import qhybrid as qh
from tests.devices.test_noise_model import BACKENDS, X, evaluate

pytestmark = pytest.mark.slow

CONFUSION = np.array([[0.9, 0.1], [0.25, 0.75]])
ANGLE = 1.1
DAMPING = 0.2
ERRORS = {
    "sx": noise.amplitude_damping_error(0.15),
    "label": noise.reset_error(0.1, 0.3),
    "cx": noise.amplitude_damping_error(0.3).tensor(noise.reset_error(0, 0.2)),
}


def create_model():
    model = noise.NoiseModel(["rz", "sx", "cx"])
    for key, error in ERRORS.items():
        model.add_all_qubit_quantum_error(error, key)
    for qubit in 0, 1:
        model.add_readout_error(CONFUSION, [qubit])
        model.add_quantum_error(noise.amplitude_damping_error(DAMPING), "measure", [qubit])
    return model


def evolve_with_errors(state, gate):
    circuit = QuantumCircuit(2)
    circuit.append(gate, [1, 0][: gate.num_qubits])
    circuit.assign_parameters({X: ANGLE}, inplace=True, strict=False)
    if not gate.label:
        circuit = transpile(circuit, basis_gates=["rz", "sx", "cx"], optimization_level=0)
    for item in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in item.qubits]
        state = state.evolve(item.operation, qubits)
        if error := ERRORS.get(item.label or item.name):
            state = state.evolve(error.to_quantumchannel(), qubits)
    return state


def create_circuit(gate, bit_count, value):
    circuit = QuantumCircuit(4, bit_count)
    circuit.sx([0, 1, 2, 3])
    circuit.measure(range(bit_count), range(bit_count))
    for _ in range(2):
        with circuit.if_test((circuit.cregs[0], value)):
            circuit.append(gate, [3, 2][: gate.num_qubits])
    return circuit


@pytest.mark.parametrize(
    ("gate", "bit_count", "value"),
    [
        (library.RYGate(X), 1, 1),
        (library.RXGate(2 * X), 1, 0),
        (library.RYGate(0.4), 1, 0),
        (library.PhaseGate(X), 2, 1),
        (library.UGate(X, 0.3, 0.2, label="label"), 2, 2),
        (library.CXGate(), 1, 1),
        (library.CZGate(), 1, 0),
    ],
)
def test_branch_has_gate_errors_and_depends_on_readout_error(gate, bit_count, value, tmp_path):
    qubit = DensityMatrix.from_label("0").evolve(library.SXGate())
    qubit = qubit.evolve(ERRORS["sx"].to_quantumchannel())
    excited_population = qubit.probabilities()[1] * (1 - DAMPING)
    read_probabilities = np.array([1 - excited_population, excited_population]) @ CONFUSION
    probability = np.prod([read_probabilities[value >> bit & 1] for bit in range(bit_count)])
    skipped = qubit.tensor(qubit)
    taken = evolve_with_errors(evolve_with_errors(skipped, gate), gate)
    state, paulis = probability * taken + (1 - probability) * skipped, ["ZI", "IZ", "ZZ"]
    expected = [state.expectation_value(Pauli(pauli)).real for pauli in paulis]

    observables = [f"{pauli}II" for pauli in paulis]
    qnn = qh.QNN(create_circuit(gate, bit_count, value), [X], [], observables)
    qh.save(qh.QuantumLayer(qnn), tmp_path / "layer.qh")
    for variant, backend_class in zip(
        (qnn, qh.load(tmp_path / "layer.qh").qnn), BACKENDS, strict=True
    ):
        actual = evaluate(variant, backend_class(noise_model=create_model()), [ANGLE])
        np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_unsupported_conditional_errors_are_rejected():
    cases = [
        (library.RYGate(X), "ZIIZ", "error twice"),
        (library.RZZGate(X), "ZIII", "rzz is conditioned"),
    ]
    for (gate, observable, message), backend_class in itertools.product(cases, BACKENDS):
        qnn = qh.QNN(create_circuit(gate, 1, 1), [X], [], observable)
        with pytest.raises(ValueError, match=message):
            evaluate(qnn, backend_class(noise_model=create_model()))
