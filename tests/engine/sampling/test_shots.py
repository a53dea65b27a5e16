"""Shot sampling on the engine: the variance, the covariance and the gradients."""

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

import qhybrid as qh
from tests.support.random_circuits import COMMON_GATES, generate_random_qnn
from tests.support.random_noise import generate_random_noise


@pytest.mark.parametrize("model", [None, generate_random_noise(0, 2)])
def test_shots_have_the_covariance_of_joint_measurements(model):
    x, gates = Parameter("x"), QuantumCircuit(2)
    gates.ry(x, 0)
    gates.cry(2.0, 0, 1)
    qnn = qh.QNN(gates, x, [], ["IZ", "ZI", "ZZ", SparsePauliOp(["XX", "II"], [2, 1])])
    rows, shots = torch.full((20_000, 1), 1.1, dtype=torch.float64), 16
    a, b, parity, x_mean = means = qh.QuantumLayer(qnn, backend=qh.Engine(model))(rows[0]).tolist()
    values = qh.QuantumLayer(qnn, backend=qh.Engine(model, shots, seed=0))(rows).detach().numpy()

    expected = np.zeros((4, 4))
    expected[:3, :3] = [[1, parity, b], [parity, 1, a], [b, a, 1]] - np.outer(means[:3], means[:3])
    expected[3, 3] = 4 - (x_mean - 1) ** 2
    np.testing.assert_allclose(values.mean(0), means, atol=0.015)
    np.testing.assert_allclose(shots * np.cov(values.T), expected, atol=0.05, rtol=0.04)
    assert (values * shots / 2 % 1 == 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(("width", "noisy"), [(3, True), (3, False), (9, False), (13, False)])
def test_sampled_values_converge_and_gradients_are_exact(width, noisy):
    qnn, model = (
        generate_random_qnn(width, width, 25, COMMON_GATES),
        generate_random_noise(0, 3) if noisy else None,
    )
    results = []
    for shots in (None, 10**7):
        layer = qh.QuantumLayer(qnn, seed=0, backend=qh.Engine(model, shots, seed=0))
        rows = torch.linspace(-0.9, 0.9, 30).view(10, 3).requires_grad_()
        values = layer(rows)
        results.append([values, *torch.autograd.grad(values.sum(), (rows, layer.weight))])
    (exact, *expected), (sampled, *actual) = results
    assert 1e-5 < (sampled - exact).abs().max() < 5e-3
    torch.testing.assert_close(actual, expected)


def test_seed_and_stage_determine_samples():
    first, second = (
        qh.QuantumLayer(qh.circuits.sel(3, 1), seed=0, backend=qh.Engine(shots=64, seed=1))
        for _ in range(2)
    )
    rows = torch.ones(5, 3)
    assert torch.equal(values := first(rows), second(rows))
    assert not torch.equal(values, first(rows))
    for layer in (first, second):
        layer.backend.begin_stage("epoch 3")
    assert torch.equal(first(rows), second(rows))
    assert first(rows[:0]).shape == (0, 3)
