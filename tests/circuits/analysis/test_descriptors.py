import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import CRXGate, CRYGate, CRZGate, CXGate, SwapGate
from qiskit.quantum_info import Statevector, random_unitary
from scipy.optimize import minimize

from qhybrid import QNN, circuits
from qhybrid.circuits.analysis.statevectors import compute_statevectors
from qhybrid.program import ROTATIONS, lower
from tests.circuits.oracle import compute_state, sample_parameters

# Four qubits, with one layer and with three. The divergences are Sim et al.'s. Their entanglement
# figures do not follow from their formula, so those here come from an independent evaluation of it.
SIM_DESCRIPTORS = {
    1: (0.300, 0.208, 0, 0),
    2: (0.286, 0.008, 0.621, 0.788),
    3: (0.240, 0.040, 0.172, 0.444),
    4: (0.134, 0.011, 0.312, 0.560),
    5: (0.060, 0.003, 0.288, 0.708),
    6: (0.004, 0.004, 0.686, 0.820),
    7: (0.098, 0.016, 0.212, 0.507),
    8: (0.086, 0.012, 0.288, 0.564),
    9: (0.677, 0.032, 1, 1),
    10: (0.229, 0.130, 0.375, 0.655),
    11: (0.131, 0.004, 0.537, 0.744),
    12: (0.198, 0.009, 0.400, 0.666),
    13: (0.052, 0.005, 0.405, 0.725),
    14: (0.014, 0.004, 0.546, 0.793),
    15: (0.189, 0.115, 0.712, 0.774),
    16: (0.260, 0.038, 0.172, 0.443),
    17: (0.136, 0.018, 0.295, 0.556),
    18: (0.234, 0.022, 0.218, 0.552),
    19: (0.081, 0.004, 0.385, 0.706),
}


@pytest.mark.slow
@pytest.mark.parametrize("number", SIM_DESCRIPTORS)
def test_descriptors_match_sim_et_al(number):
    qnns = [circuits.sim_ansatz(number, 4, layers) for layers in (1, 3)]
    assert [circuits.expressibility(qnn) for qnn in qnns] == pytest.approx(
        SIM_DESCRIPTORS[number][:2], abs=0.05
    )
    assert [circuits.meyer_wallach(qnn) for qnn in qnns] == pytest.approx(
        SIM_DESCRIPTORS[number][2:], abs=0.015
    )


def test_deep_circuit_approaches_haar_entanglement():
    assert circuits.meyer_wallach(circuits.sim_ansatz(6, 4, 6)) == pytest.approx(14 / 17, abs=0.005)


@pytest.mark.parametrize("n", [1, 10])
def test_fixed_state_has_maximal_divergence(n):
    fixed = circuits.highdim(n)
    value = circuits.expressibility(fixed, np.ones(n), samples=4)
    assert value == pytest.approx((2**n - 1) * np.log(75))


def test_statevectors_match_qiskit():
    x, w = ParameterVector("x", 2), ParameterVector("w", len(ROTATIONS))
    circuit = QuantumCircuit(3)
    circuit.unitary(random_unitary(8, seed=0), [1, 2, 0])
    for index, (name, paulis) in enumerate(ROTATIONS.items()):
        qubits = [index % 3, (index + 1 + index % 2) % 3][: len(next(iter(paulis)))]
        getattr(circuit, name)(w[index] * x[0].arccos() - x[1] ** 2 / 3 + 1, *qubits)
    qnn = QNN(circuit, x, w)
    inputs, weights = sample_parameters(qnn)
    actual = Statevector(compute_statevectors(lower(qnn), inputs[None], weights[None]).T.ravel())
    assert actual.equiv(compute_state(qnn, inputs, weights), atol=1e-5)


@pytest.mark.parametrize(
    ("qnn", "inputs", "message"),
    [
        (circuits.sel(15), None, "limited to 14 qubits"),
        (circuits.sel(2), [1, 2, 3], "2 columns"),
        (circuits.chebyshev(1), [1.5], "outside the domain"),
    ],
)
def test_invalid_arguments_are_rejected(qnn, inputs, message):
    with pytest.raises(ValueError, match=message):
        circuits.meyer_wallach(qnn, inputs)


def test_concurrence_matches_closed_form():
    for gate in CRXGate, CRYGate, CRZGate:
        for angle in np.linspace(-7, 7, 9):
            assert circuits.gate_concurrence(gate(angle)) == pytest.approx(abs(np.sin(angle / 2)))
    assert circuits.gate_concurrence(CXGate()) == pytest.approx(1)
    assert circuits.gate_concurrence(SwapGate()) == pytest.approx(0)


@pytest.mark.parametrize("power", [0.1, 0.25, 1])
def test_concurrence_matches_maximum_over_product_states(power):
    unitary = random_unitary(4, seed=1).power(power).data

    def compute_negative_concurrence(p):
        a, b = (np.array([np.cos(t), np.sin(t) * np.exp(1j * f)]) for t, f in p.reshape(2, 2))
        return -2 * abs(np.linalg.det((unitary @ np.kron(a, b)).reshape(2, 2)))

    best = -min(
        minimize(compute_negative_concurrence, p).fun
        for p in np.random.default_rng(0).uniform(0, 3, (6, 4))
    )
    assert circuits.gate_concurrence(unitary) == pytest.approx(best, abs=1e-6)


def test_mean_concurrence_follows_equations_18_and_19():
    qnn = circuits.basilewitsch_filter(3, 1)
    before, after = (sample_parameters(qnn, seed)[1] for seed in (0, 1))
    initial, trained = (np.abs(np.sin(w[9:] / 2)).mean() for w in (before, after))
    assert circuits.mean_concurrence(qnn, after) == pytest.approx(trained)
    assert circuits.concurrence_change(qnn, before, after) == pytest.approx(trained - initial)
    assert circuits.mean_concurrence(circuits.without_entanglement(qnn), after[:9]) == 0
    with pytest.raises(ValueError, match="12 finite numbers"):
        circuits.mean_concurrence(qnn, after[:9])
