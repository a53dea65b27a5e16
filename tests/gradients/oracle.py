"""Slow, independent references for the backends and gradient rules."""

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, Statevector

from qhybrid import QNN
from qhybrid.program import ROTATIONS, lower
from qhybrid.program.backend import Backend


class StatevectorBackend(Backend):
    """Qiskit's Statevector, row by row. Records its calls."""

    def __init__(self):
        self.calls = []

    def run(self, program, angles, *, bundles=None):
        self.calls.append((angles.copy(), bundles))
        circuit = program.to_circuit()
        states = (Statevector(circuit.assign_parameters(row)) for row in angles)
        return np.array(
            [[s.expectation_value(o).real for o in program.observables] for s in states]
        )


def compute_finite_differences(program, angles, step=1e-5):
    run = StatevectorBackend().run
    shifts = step * np.eye(program.num_slots)
    derivatives = [
        (run(program, angles + shift) - run(program, angles - shift)) / (2 * step)
        for shift in shifts
    ]
    return np.stack(derivatives, axis=-1)


def build_program(circuit, observables=None):
    return lower(QNN(circuit, weights=circuit.parameters, observables=observables))


def generate_random_program(seed, qubits=3, depth=10):
    """Generate every kind of rotation among fixed gates, measured by sparse observables."""
    rng = np.random.default_rng(seed)
    circuit = QuantumCircuit(qubits)
    for angle in ParameterVector("a", depth):
        fixed = rng.choice(["h", "s", "sx", "y", "t", "cx", "cy", "cz", "swap", "ch", "id", "id"])
        width = 2 if fixed in ("cx", "cy", "cz", "swap", "ch") else 1
        getattr(circuit, fixed)(*rng.permutation(qubits)[:width].tolist())
        name = rng.choice(list(ROTATIONS))
        width = len(next(iter(ROTATIONS[name])))
        getattr(circuit, name)(angle, *rng.permutation(qubits)[:width].tolist())
    labels = ["".join(rng.choice(list("IIIXYZ"), qubits)) for _ in range(4)]
    return build_program(circuit, [*labels[:2], SparsePauliOp(labels[2:], [0.7, -1.3])])


def sample_angles(program, row_count, seed=0):
    return np.random.default_rng(seed).uniform(-7, 7, (row_count, program.num_slots))
