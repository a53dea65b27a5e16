"""Benchmark workloads: a circuit, its input rows and its weights."""

from dataclasses import dataclass

import numpy as np
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qhybrid as qh
from qhybrid.program import lower

# Under noise, the probability that a qubit gets X, Y or Z after a two-qubit gate.
ERROR_PROBABILITY = 0.01


@dataclass(frozen=True)
class Workload:
    """A step is forward, `(outputs ** 2).sum()` and backward; or forward alone.

    A kernel's outputs are the fidelities of all pairs of rows.
    """

    qnn: qh.QNN
    rows: int
    input_gradients: bool = False
    training: bool = True
    dtype: str = "float32"
    device: str = "cpu"
    noisy: bool = False
    kernel: bool = False

    def generate_inputs(self):
        """Generate seeded inputs. Fewer rows give a prefix of the same numbers."""
        return np.random.default_rng(0).random((self.rows, self.qnn.num_inputs)).astype(self.dtype)

    def generate_weights(self):
        return (
            np.random.default_rng(1).uniform(0, 2 * np.pi, self.qnn.num_weights).astype(self.dtype)
        )

    def has_vector_outputs(self):
        """Return whether a row gives a state or a distribution, and not expectation values."""
        return self.kernel or lower(self.qnn).projectors is not None

    def create_backend(self):
        return qh.Engine(build_depolarizing_model(self.qnn)) if self.noisy else None


def build_depolarizing_model(qnn):
    gates = {gate.name: len(gate.qubits) for gate in lower(qnn).gates}
    model, error = NoiseModel(list(gates)), depolarizing_error(4 * ERROR_PROBABILITY / 3, 1)
    model.add_all_qubit_quantum_error(error.tensor(error), [g for g in gates if gates[g] == 2])
    return model


def build_standard_workloads():
    circuits = qh.circuits
    return {
        "quanv4": Workload(circuits.alam_filter(4, 3), 2450),
        "qccnn4": Workload(circuits.basilewitsch_filter(4, 3, entanglement="all"), 6272),
        "qccnn9": Workload(circuits.basilewitsch_filter(9, 3, entanglement="all"), 1809),
        "qnn10": Workload(circuits.alam_classifier(10, 3), 50),
        "sel3": Workload(circuits.sel(3, 2), 8, input_gradients=True),
        "sel16": Workload(circuits.sel(16, 2), 8, input_gradients=True),
    }
