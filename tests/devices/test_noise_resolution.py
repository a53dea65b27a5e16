"""Noise models as a source of noise."""

from qiskit import QuantumCircuit
from qiskit.quantum_info import random_unitary
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qhybrid as qh
from qhybrid.devices.translation import translate_circuit
from qhybrid.program import lower


def test_unitary_synthesis_selects_entangler_deterministically():
    model, circuit = NoiseModel(), QuantumCircuit(2)
    model.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), ["cx", "cz", "rzz"])
    circuit.unitary(random_unitary(4, seed=1), [0, 1])
    program = lower(qh.QNN(circuit))
    first, *others = (translate_circuit(program, program.to_circuit(), model) for _ in range(12))
    assert first.count_ops()["cx"] == 3
    assert all(other == first for other in others)
