from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from scipy import stats
from torch import nn

import qhybrid as qh
from qhybrid.data import Dataset
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import Predictor, Rescale
from qhybrid.nn import QuantumLayer
from qhybrid.training.advice.importance_sampling import ImportanceSample
from qhybrid.training.advice.recommendation import SHOTS, Advice, advise
from qhybrid.training.runs.hardware import estimate_inference_cost

pytestmark = pytest.mark.slow

SCHEMA = create_numbered_schema(1).model_copy(update={"labels": ("up", "down")})


def build_sign_classifier(qubits=1):
    """Build a model that predicts "up" if more shots of RY(x) give 0 than 1."""
    circuit, x = QuantumCircuit(qubits), Parameter("x")
    circuit.ry(x, range(qubits))
    for qubit in range(1, qubits):
        circuit.cx(qubit - 1, qubit)
    layer = QuantumLayer(qh.QNN(circuit, inputs=[x], observables=["Z" + "I" * (qubits - 1)]))
    return Predictor(nn.Sequential(layer, Rescale([1.0, -1.0])), SCHEMA)


def build_dataset(sample_count, margin):
    """Build 10% "down" samples with |Z| = `margin`. Rows are distinct, so none share shots."""
    targets = (np.arange(sample_count) % 10 == 0).astype(int)
    angles = np.arccos(np.where(targets, -margin, margin)) + np.linspace(0, 1e-3, sample_count)
    return Dataset(angles[:, None], targets, SCHEMA)


def create_noiseless_runtime(shots=1024):
    return qh.Runtime(GenericBackendV2(2, noise_info=False, seed=0), shots=shots, seed=0)


def test_scores_match_binomial_and_costs_match_runtime():
    model, runtime, test = (
        build_sign_classifier(),
        create_noiseless_runtime(shots=33),
        build_dataset(1000, 0.2),
    )
    advice = advise(model, build_dataset(1000, 0.2), test, [runtime])
    assert [record["shots"] for record in advice.records] == sorted([*SHOTS, 33])
    for record in advice.records:
        shots = record["shots"]
        expected_accuracy = stats.binom.sf(shots // 2, shots, 0.6)
        expected_accuracy += stats.binom.pmf(shots / 2, shots, 0.6) / 2
        assert (record["exact_score"], record["score"]) == pytest.approx(
            (1, expected_accuracy), abs=0.06
        )
    # 64 shots get 5% of the signs wrong, and 256 under 0.1%.
    # The bound falls by 4 in a step at most, so it is still above a point at 256.
    assert advice.choice["shots"] == 1024
    cost = estimate_inference_cost(model, test.inputs, create_noiseless_runtime(1024))
    assert advice.choice["qpu_seconds"] == cost.qpu_seconds
    assert advice.choice["share_of_free_plan"] == cost.qpu_seconds / 600
    assert (runtime.shots, runtime.usage.jobs) == (33, 0)


def test_choice_is_not_decided_by_easy_training_samples():
    choice = advise(
        build_sign_classifier(),
        build_dataset(200, 0.9),
        build_dataset(200, 0.1),
        [create_noiseless_runtime()],
    ).choice
    # The sign of Z = 0.1 is wrong in 5% of runs of 256 shots, and in 0.07% of 1,024.
    assert choice["shots"] >= 1024
    assert choice["validation_samples"] == 100


def test_choice_ignores_scored_samples(monkeypatch):
    is_validation = np.arange(200) < 100
    monkeypatch.setattr("qhybrid.training.advice.recommendation.hold_out", lambda *_: is_validation)
    easy, hard = build_dataset(200, 0.9), build_dataset(200, 0.02)
    mixed = replace(easy, inputs=np.where(is_validation[:, None], easy.inputs, hard.inputs))
    results = [
        advise(build_sign_classifier(), easy, test, [create_noiseless_runtime()])
        for test in (easy, mixed)
    ]
    assert results[0].choice["shots"] == results[1].choice["shots"] <= 64
    assert ["a point or more" in str(advice) for advice in results] == [False, True]
    assert "±" in str(results[0])


def test_small_set_without_degradation_does_not_select_min_shots():
    advice = advise(
        build_sign_classifier(),
        build_dataset(20, 0.9999),
        build_dataset(20, 0.9999),
        [create_noiseless_runtime()],
    )
    assert advice.records[0]["validation_loss"] == pytest.approx(0)
    assert advice.choice["shots"] == 64  # a tenth at 4 shots is under a hundredth from 40


def test_single_test_group_gives_no_advice():
    test = replace(build_dataset(20, 0.5), groups=np.zeros(20, int))
    assert "cannot be split" in str(
        advise(build_sign_classifier(), build_dataset(20, 0.5), test, [create_noiseless_runtime()])
    )


def test_extrapolated_cost_is_close_to_exact_cost(monkeypatch):
    monkeypatch.setattr("qhybrid.training.advice.recommendation._MAX_COST_ROWS", 500)
    model, test = build_sign_classifier(), build_dataset(5000, 0.5)
    for record in advise(model, test, test, [create_noiseless_runtime()], samples=50).records:
        exact = estimate_inference_cost(
            model, test.inputs, create_noiseless_runtime(record["shots"])
        )
        assert record["qpu_seconds"] == pytest.approx(exact.qpu_seconds, rel=0.1)


def test_importance_sample_estimates_full_degradation():
    generator, targets = np.random.default_rng(0), (np.arange(4000) % 10 == 0).astype(int)
    z = generator.uniform(0.01, 1, 4000) * np.where(targets, -1, 1)
    data, zero_probabilities = Dataset(np.arccos(z)[:, None], targets, SCHEMA), (1 + z) / 2
    up_probabilities = stats.binom.sf(31, 63, zero_probabilities)
    degradation = (
        1 - up_probabilities[targets == 0].mean() + up_probabilities[targets == 1].mean()
    ) / 2
    model = build_sign_classifier()
    estimates, errors = np.transpose(
        [
            ImportanceSample(model, data, 200, n).estimate_degradation(qh.Engine(shots=63, seed=n))
            for n in range(40)
        ]
    )
    assert estimates.mean() == pytest.approx(degradation, abs=0.004)
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.5)
    assert estimates.std() < 0.8 * np.sqrt(degradation / 200)  # as a plain draw would have


def test_choice_skips_setting_below_degraded_shot_count():
    def build_record(device, shots, loss):
        return {"device": device, "shots": shots, "training_loss_high": loss, "qpu_seconds": shots}

    records = [
        build_record("a", 4, 0),
        build_record("a", 16, 0.02),
        build_record("a", 256, 0),
        build_record("b", 64, 0),
    ]
    assert Advice(records).choice is records[-1]
    assert Advice(records[:2]).choice is None


@pytest.mark.parametrize(("qubits", "reason"), [(3, "is left out"), (14, "slow to simulate")])
def test_infeasible_model_is_skipped_with_note(qubits, reason):
    advice = advise(
        build_sign_classifier(qubits),
        build_dataset(20, 0.5),
        build_dataset(20, 0.5),
        [create_noiseless_runtime()],
    )
    assert not advice.records
    assert reason in str(advice)


def test_wide_model_work_is_estimated_from_light_cones():
    def get_advice_text(layers):
        layer = QuantumLayer(qh.circuits.brickwork(64, layers, num_inputs=1))
        model = Predictor(nn.Sequential(layer, nn.Linear(64, 2)), SCHEMA)
        return str(
            advise(
                model, build_dataset(20, 0.5), build_dataset(20, 0.5), [create_noiseless_runtime()]
            )
        )

    assert "the device has 2" in get_advice_text(1)
    assert "slow to simulate" in get_advice_text(4)


def test_device_is_skipped_if_circuit_is_too_deep():
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(x, 0)
    for _ in range(401):
        circuit.cx(0, 1)
        circuit.barrier()
    layer = QuantumLayer(qh.QNN(circuit, inputs=[x], observables=["ZI"]))
    model = Predictor(nn.Sequential(layer, Rescale([1.0, -1.0])), SCHEMA)
    runtime = qh.Runtime("fake_manila", pack=False)
    advice = advise(model, build_dataset(20, 0.5), build_dataset(20, 0.5), [runtime])
    assert not advice.records
    assert "fake_manila is left out: the circuit is too deep" in str(advice)
