import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.primitives import StatevectorSampler
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_machine_learning import QiskitMachineLearningError, kernels
from qiskit_machine_learning.algorithms import QSVC, QSVR, PegasosQSVC
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import COBYLA
from qiskit_machine_learning.state_fidelities import ComputeUncompute

import qhybrid as qh
from tests.gradients.oracle import StatevectorBackend

ROWS = np.array([[0.3, -0.7], [1.9, 0.1], [0.3, -0.7], [-1.2, 2.5]])
OTHER_ROWS = np.array([[1.9, 0.1], [0.8, 0.4]])
LABELS = np.array([0, 1, 0, 1])
X, THETA = ParameterVector("x", 2), ParameterVector("a", 2)


def build_feature_map(first=0.4, second=1.3):
    circuit = QuantumCircuit(2)
    circuit.ry(X[0] * first, 0)
    circuit.crx(X[1] + second, 0, 1)
    return circuit


def build_kernel(**options):
    return qh.FidelityQuantumKernel(feature_map=build_feature_map(), **options)


EXACT_KERNEL = kernels.FidelityStatevectorKernel(feature_map=build_feature_map())


@pytest.mark.parametrize(
    "fidelity", [None, qh.Aer(), ComputeUncompute(qh.Aer())], ids=["default", "bare", "wrapped"]
)
def test_exact_matrices_match_stock(fidelity):
    kernel = build_kernel(fidelity=fidelity)
    for rows in [(ROWS,), (ROWS, OTHER_ROWS), (ROWS[1].tolist(), OTHER_ROWS)]:
        np.testing.assert_allclose(kernel.evaluate(*rows), EXACT_KERNEL.evaluate(*rows), atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"options": {"shots": 10}}, {"local": True}])
def test_seeded_reference_sampler_is_reproduced(settings):
    fidelity = ComputeUncompute(StatevectorSampler(default_shots=40, seed=3), **settings)
    stock = kernels.FidelityQuantumKernel(feature_map=build_feature_map(), fidelity=fidelity)
    for rows in [(ROWS[1:],), (ROWS, OTHER_ROWS)]:
        actual = build_kernel(fidelity=fidelity).evaluate(*rows)
        np.testing.assert_allclose(actual, stock.evaluate(*rows), atol=1e-12)


def test_noisy_matrices_are_symmetric_and_made_semidefinite():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    fidelity = ComputeUncompute(StatevectorSampler(default_shots=16, seed=np.random.default_rng(0)))
    raw = build_kernel(fidelity=fidelity, enforce_psd=False).evaluate(rows)
    np.testing.assert_array_equal(raw, raw.T)
    np.testing.assert_array_equal(raw * 16 % 1, 0)
    assert np.linalg.eigvalsh(raw)[0] < -0.1
    assert np.linalg.eigvalsh(build_kernel(fidelity=fidelity).evaluate(rows))[0] > -1e-12


def test_aer_sampler_is_used_and_binds_controlled_rotations():
    kernel = build_kernel(fidelity=ComputeUncompute(AerSampler(default_shots=4000, seed=0)))
    error = np.abs(
        kernel.evaluate(ROWS, OTHER_ROWS) - EXACT_KERNEL.evaluate(ROWS, OTHER_ROWS)
    ).max()
    assert 1e-4 < error < 0.03


@pytest.mark.parametrize(
    ("duplicates", "pair_count"), [("off_diagonal", 3), ("none", 3), ("all", 6)]
)
def test_backend_runs_and_estimates_each_distinct_pair_once(duplicates, pair_count):
    kernel = build_kernel(fidelity=StatevectorBackend(), evaluate_duplicates=duplicates)
    kernel.evaluate(ROWS, ROWS.copy())
    assert [len(angles) for angles, _ in kernel.fidelity.calls] == [pair_count]
    kernel.fidelity = qh.Runtime("fake_manila", shots=100, pack=False, correct_readout=False)
    assert kernel.estimate_cost(ROWS).executions == 100 * pair_count


def test_local_fidelity_on_backend_raises():
    with pytest.raises(ValueError, match="local=True"):
        build_kernel(fidelity=ComputeUncompute(qh.Aer(), local=True)).evaluate(ROWS)


@pytest.mark.parametrize("model", [QSVC, QSVR, PegasosQSVC])
def test_stock_models_match_and_round_trip(model, tmp_path):
    options = {"seed": 0, "num_steps": 10} if model is PegasosQSVC else {}
    actual, expected = (
        model(quantum_kernel=kernel, **options).fit(ROWS, LABELS)
        for kernel in (build_kernel(), EXACT_KERNEL)
    )
    actual.to_dill(tmp_path / "model")
    loaded = model.from_dill(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(OTHER_ROWS), expected.predict(OTHER_ROWS), atol=1e-6)


def test_kernel_trainer_matches_stock_optimum():
    options = {"feature_map": build_feature_map(*THETA), "training_parameters": THETA[::-1]}
    trainable = qh.TrainableFidelityQuantumKernel(**options)
    with pytest.raises(QiskitMachineLearningError, match="not been bound"):
        trainable.evaluate(ROWS)
    actual, expected = (
        QuantumKernelTrainer(kernel, optimizer=COBYLA(5), initial_point=[0.2, 0.7]).fit(
            ROWS, LABELS
        )
        for kernel in (trainable, kernels.TrainableFidelityStatevectorKernel(**options))
    )
    np.testing.assert_allclose(actual.optimal_point, expected.optimal_point, atol=1e-5)
    assert actual.optimal_value == pytest.approx(expected.optimal_value)
