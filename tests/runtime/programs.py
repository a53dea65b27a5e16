"""Small programs with known values."""

import numpy as np
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, Statevector

from qhybrid import QNN
from qhybrid.program import lower


def create_cosine_program():
    """Create a one-qubit Program whose output is the cosine of its angle."""
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x, 0)
    return lower(QNN(circuit, inputs=x))


COSINE = create_cosine_program()
ROWS = np.linspace(0, np.pi, 6)[:, None]


def sample_angles(program, row_count, seed=0):
    return np.random.default_rng(seed).uniform(0, np.pi, (row_count, program.num_slots))


def compute_exact_values(program, angles):
    circuit = program.to_circuit()
    states = [Statevector(circuit.assign_parameters(row)) for row in angles]
    return np.array([[s.expectation_value(o).real for o in program.observables] for s in states])


def compute_rms_error(values, program, angles):
    return np.sqrt(np.mean((values - compute_exact_values(program, angles)) ** 2))


def create_mixed_program():
    """Create a Program with fixed non-Clifford gates, a barrier, and Pauli sums in three bases."""
    circuit, x = QuantumCircuit(3), ParameterVector("x", 3)
    for qubit in range(3):
        circuit.ry(x[qubit], qubit)
    circuit.cx(0, 1)
    circuit.t(1)
    circuit.barrier()
    circuit.crx(0.7, 1, 2)
    circuit.cx(1, 0)
    observables = ["IZZ", SparsePauliOp(["IIX", "ZII", "III"], [0.5, -1, 0.25]), "XYI"]
    return lower(QNN(circuit, inputs=x, observables=observables))


MIXED = create_mixed_program()


def create_folded_program(gate_count):
    """Create a rotation and then `gate_count` CX gates, with barriers that prevent cancellation."""
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(x, 0)
    for _ in range(gate_count):
        circuit.cx(0, 1)
        circuit.barrier()
    return lower(QNN(circuit, inputs=x, observables="ZI"))
