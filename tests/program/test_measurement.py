import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import SparsePauliOp, Statevector

from qhybrid.program.measurement import group_measurement_bases


def group_bases(*labels):
    return group_measurement_bases([SparsePauliOp(label) for label in labels])


@pytest.mark.parametrize("seed", range(10))
def test_exact_probabilities_reproduce_expectation_values(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(3, 4, seed=seed)
    observables = [
        SparsePauliOp(["".join(rng.choice(list("IIXYZ"), 3)) for _ in range(3)], rng.normal(size=3))
        for _ in range(3)
    ]
    total = 0
    for basis in group_measurement_bases(observables):
        state = Statevector(
            basis.append_measurements(circuit).remove_final_measurements(inplace=False)
        )
        width = len(basis.qubits)
        outcomes = np.arange(2**width)[:, None, None] >> np.arange(width) & 1
        total += state.probabilities(list(basis.qubits)) @ basis.compute_values(outcomes)
    expected = [Statevector(circuit).expectation_value(o).real for o in observables]
    np.testing.assert_allclose(total, expected, atol=1e-12)


def test_commuting_terms_share_a_basis_and_idle_qubits_are_not_measured():
    (basis,) = group_bases("IIZ", "XII", "XIZ", "III")
    assert (basis.qubits, basis.paulis) == ((0, 2), "ZX")
    assert len(group_bases("IZ", "ZI", "IX", "XI", "YY")) == 3


def test_constant_observable_has_one_basis():
    (basis,) = group_measurement_bases([SparsePauliOp("II", 2.5)])
    assert basis.append_measurements(QuantumCircuit(2)).count_ops() == {"measure": 1}
    assert basis.compute_values(np.ones((4, 1), bool)).tolist() == [2.5]


def test_readout_correction_is_unbiased():
    (basis,) = group_bases("IZ", "ZI", "ZZ")
    # The state is qubit 0 in |0> and qubit 1 in |1>, misread 1 in 10 and 1 in 4 times.
    bits = np.array([[a == 0, b != 0] for a in range(10) for b in range(4)])
    np.testing.assert_allclose(basis.compute_values(bits), [0.8, -0.5, -0.4])
    np.testing.assert_allclose(
        basis.compute_values(bits, np.array([[0.1, 0.3], [0.05, 0.25]])), [1, -1, -1]
    )
    with pytest.raises(ValueError, match="chance"):
        basis.compute_values(bits, np.full((2, 2), 0.5))
