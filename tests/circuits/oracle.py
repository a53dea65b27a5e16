"""Values of a QNN from Qiskit's own simulator."""

import numpy as np
from qiskit.quantum_info import Statevector


def bind_parameters(qnn, inputs, weights):
    values = dict(zip(qnn.inputs + qnn.weights, [*inputs, *weights], strict=True))
    return qnn.circuit.assign_parameters(values, strict=False)


def compute_state(qnn, inputs=(), weights=()):
    return Statevector(bind_parameters(qnn, inputs, weights))


def compute_outputs(qnn, inputs=(), weights=()):
    vector = compute_state(qnn, inputs, weights)
    return np.array([vector.expectation_value(o).real for o in qnn.observables])


def sample_parameters(qnn, seed=0):
    generator = np.random.default_rng(seed)
    return generator.uniform(-1, 1, qnn.num_inputs), generator.uniform(0, 6, qnn.num_weights)


def format_gates(qnn):
    """Format the gates as text, such as "h0 crz01"."""
    circuit = qnn.circuit
    return " ".join(
        gate.name + "".join(str(circuit.find_bit(qubit).index) for qubit in gate.qubits)
        for gate in circuit.data
    )


def format_angles(qnn):
    return [str(angle) for gate in qnn.circuit.data for angle in gate.params]
