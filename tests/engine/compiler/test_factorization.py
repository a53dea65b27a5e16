"""Pauli terms whose factors have disjoint light cones."""

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

import qhybrid as qh
from qhybrid.engine.compiler import factorization
from qhybrid.program import lower
from qhybrid.program.amplitudes import AmplitudeEncoding
from tests.engine.compiler.test_partitioning import build_brickwork
from tests.engine.cpu.test_random_circuits import assert_matches_statevector
from tests.support.random_circuits import COMMON_GATES, generate_random_qnn

pytestmark = pytest.mark.slow

WIDTH = 60


@pytest.fixture
def always_factorize(monkeypatch):
    monkeypatch.setattr(factorization, "_MAX_UNFACTORED_BITS", -1)
    monkeypatch.setattr(factorization, "_MIN_SPEEDUP", -1)
    monkeypatch.setattr(factorization, "get_propagation_graph", lambda fused: None)


def build_operator(*terms, width=WIDTH):
    return SparsePauliOp.from_sparse_list(terms, width)


@pytest.mark.usefixtures("always_factorize")
@pytest.mark.parametrize("seed", range(6))
def test_random_terms_match_the_state_vector(seed):
    generator, width = np.random.default_rng(seed), 8
    qnn = generate_random_qnn(seed, width, 8 + seed, COMMON_GATES)

    def sample_term(size):
        labels = "".join(generator.choice(list("XYZZZ"), size))
        return labels, generator.permutation(width)[:size], generator.normal()

    sums = [build_operator(*map(sample_term, range(count)), width=width) for count in (2, 5, 7, 7)]
    qnn = qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, sums)
    assert factorization.get_factorization(lower(qnn))
    assert_matches_statevector(qnn, seed)


@pytest.mark.usefixtures("always_factorize")
def test_amplitude_encoded_qubits_stay_in_one_factor():
    inputs, circuit = ParameterVector("x", 4), QuantumCircuit(3)
    circuit.append(AmplitudeEncoding(inputs), [0, 1])
    circuit.ry(0.4, 2)
    qnn, row = qh.QNN(circuit, inputs, [], ["ZZZ", "XXZ"]), [0.8, 0.1, 0.2, 0.6]
    state = np.array(row) / np.linalg.norm(row)
    expected = [
        np.cos(0.4) * state**2 @ [1, -1, -1, 1],
        np.sin(0.4) * 2 * state[:2] @ (state[2:] * [1, -1]),
    ]
    assert qh.QuantumLayer(qnn)(torch.tensor(row)).tolist() == pytest.approx(expected, abs=1e-6)


def evaluate_brickwork(observables, backend=None):
    layer = qh.QuantumLayer(
        build_brickwork(WIDTH, 4, observables=observables), seed=0, backend=backend
    )
    with torch.no_grad():
        layer.double().weight *= 0.05
    rows = torch.linspace(0, 0.3, WIDTH, dtype=torch.float64).requires_grad_()
    return layer(rows), (rows, layer.weight)


def test_distant_factors_multiply_with_exact_gradients():
    singles, single_leaves = evaluate_brickwork(
        [build_operator(("Z", [q], 1)) for q in (9, 30, 51)]
    )
    left, middle, right = singles
    expected = 2 * left * middle * right - left * right + middle
    terms = ("ZZZ", [9, 30, 51], 2), ("ZZ", [9, 51], -1), ("Z", [30], 1)
    (actual,), leaves = evaluate_brickwork([build_operator(*terms)])
    torch.testing.assert_close(actual, expected)
    gradients = torch.autograd.grad(actual, leaves)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, single_leaves))

    (sampled,), _ = evaluate_brickwork([build_operator(terms[1])], qh.Engine(shots=10**5, seed=0))
    assert sampled.item() == pytest.approx(-(left * right).item(), abs=0.015)
    probabilities, _ = evaluate_brickwork(qh.Probabilities([9, 51], [0]))
    torch.testing.assert_close(probabilities[0], (1 + left) * (1 + right) / 4)


def test_narrow_circuits_are_not_factorized():
    assert (
        factorization.get_factorization(lower(build_brickwork(14, 1, observables="Z" * 14))) is None
    )
