"""Seeded random noise models."""

import itertools

import numpy as np
from qiskit.quantum_info import Kraus, random_quantum_channel
from qiskit_aer import noise


def generate_random_error(rng, num_qubits):
    """Generate a weak channel. The random and the amplitude-damping ones are not unital."""
    kind = rng.integers(3)
    if kind == 0:
        return noise.depolarizing_error(rng.uniform(0.01, 0.1), num_qubits)
    if kind == 1 and num_qubits == 1:
        return noise.amplitude_damping_error(rng.uniform(0.01, 0.1), rng.uniform(0, 0.3))
    probability, channel = (
        rng.uniform(0.01, 0.1),
        random_quantum_channel(2**num_qubits, rank=2, seed=rng),
    )
    operators = [np.sqrt(probability) * operator for operator in Kraus(channel).data]
    return noise.kraus_error([np.sqrt(1 - probability) * np.eye(2**num_qubits), *operators])


def generate_readout_error(rng):
    p1_given_0, p0_given_1 = rng.uniform(0, 0.1, 2)
    return noise.ReadoutError([[1 - p1_given_0, p1_given_0], [p0_given_1, 1 - p0_given_1]])


def generate_random_noise(seed, num_qubits):
    """Generate a noise model with all-qubit and local errors on a random subset of gates."""
    rng = np.random.default_rng(seed)
    model = noise.NoiseModel()
    widths = dict.fromkeys(["sx", "rz", "h", "ry", "u", "p", "sdg", "measure"], 1)
    widths |= dict.fromkeys(["cx", "cz", "cry", "crz", "cp", "rzz", "swap"], 2) | {"ccx": 3}
    for name, width in widths.items():
        if rng.random() < 0.5:
            model.add_all_qubit_quantum_error(generate_random_error(rng, width), name)
        for qubits in itertools.permutations(range(num_qubits), width):
            if rng.random() < 0.3 / width**2:
                model.add_quantum_error(
                    generate_random_error(rng, width), name, qubits, warnings=False
                )
    model.add_all_qubit_readout_error(generate_readout_error(rng))
    model.add_readout_error(generate_readout_error(rng), [0], warnings=False)
    return model
