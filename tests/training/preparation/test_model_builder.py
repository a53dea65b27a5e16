"""The data-dependent defaults of a model."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge

import qhybrid as qh
from qhybrid.models import ModelSpec, circuits_of, infer, pretrained
from qhybrid.models.default_architecture import resolve_wide_circuit
from qhybrid.spec import make_spec
from qhybrid.training import RunSpec, evaluate, prepare
from tests.models.test_pretrained import write_backbone

pytestmark = pytest.mark.slow


def fit_and_score(model, rows, targets):
    return model.fit(rows[::2], targets[::2]).score(rows[1::2], targets[1::2])


@pytest.mark.parametrize(("features", "classes", "spread"), [(1000, 3, 30), (16, 16, 4)])
def test_wide_and_multiclass_tables_match_linear_model(features, classes, spread):
    data = datasets.make_blobs(1000, features, centers=classes, cluster_std=spread, random_state=0)
    linear_score = fit_and_score(LogisticRegression(alpha=100, max_iter=500), *data)
    assert fit_and_score(qh.QuantumClassifier(random_state=0), *data) > linear_score - 0.03 > 0.8


def test_regressor_learns_low_variance_component():
    generator = np.random.default_rng(0)
    sources = generator.normal(size=(400, 4))
    rows = sources * [30, 30, 30, 0.3] @ generator.normal(size=(4, 60))
    rows += generator.normal(0, 0.05, rows.shape)
    linear_score = fit_and_score(Ridge(), rows, sources[:, 3])
    assert (
        fit_and_score(qh.QuantumRegressor(random_state=0), rows, sources[:, 3])
        > linear_score - 0.03
        > 0.9
    )


def test_xor_is_learned_only_through_circuit():
    generator = np.random.default_rng(0)
    rows = generator.uniform(-1, 1, (600, 4))
    model = qh.QuantumClassifier(random_state=0)
    assert fit_and_score(model, rows, rows[:, 0] * rows[:, 1] > 0) > 0.9
    (layer,) = (module for module in model.model_.modules() if isinstance(module, qh.QuantumLayer))
    layer.register_forward_hook(lambda *call: torch.zeros_like(call[-1]))
    assert np.ptp(model.predict_proba(rows), axis=0).max() < 1e-12


@pytest.mark.parametrize("model", [{}, {"components": 3}, {"kind": "qnn", "qubits": 2}], ids=str)
def test_pretrained_reducer_runs_once_per_image(tmp_path, monkeypatch, model):
    generator = np.random.default_rng(0)
    monkeypatch.setattr(pretrained.pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    write_backbone(tmp_path / "net", 0)
    for index in range(30):
        (directory := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 100, (20, 30), np.uint8) + index % 2 * 150
        Image.fromarray(pixels).save(directory / f"{index}.png")
    calls, forward = [], pretrained.Pretrained.forward
    monkeypatch.setattr(
        pretrained.Pretrained, "forward", lambda *call: calls.append(1) or forward(*call)
    )
    settings = {
        "data": {"source": "photos"},
        "model": {"reducer": "pretrained", "backbone": "net", **model},
        "training": {"epochs": 40, "learning_rate": 0.05},
    }
    run = prepare(make_spec(settings, RunSpec))
    run.fit()
    assert len(calls) <= 3
    assert run.train.inputs.shape[2:] == (16, 16)
    assert evaluate(run.model, run.test).score == 1

    qh.save(run.model, "model.qh")
    monkeypatch.chdir(tmp_path / "photos")
    new_inputs = run.test.inputs // 2
    np.testing.assert_array_equal(
        infer(qh.load("../model.qh"), new_inputs), infer(run.model, new_inputs)
    )


def test_wide_model_learns_with_one_qubit_per_pixel():
    settings = {"data": {"samples": 400}, "model": {"qubits": 64}, "training": {"epochs": 15}}
    run = prepare(make_spec(settings, RunSpec))
    (qnn,) = circuits_of(run.model)
    assert (qnn.num_inputs, qnn.circuit.count_ops()["cz"]) == (64, 63)
    assert not any(isinstance(layer, torch.nn.Linear) for layer in run.model.preprocess)
    run.fit()
    assert evaluate(run.model, run.test).score > 0.8


@pytest.mark.parametrize(
    ("settings", "device", "circuit", "expected_device"),
    [
        ({"qubits": 30}, "fake_fez", None, None),
        ({"qubits": 64, "kernel_size": 8}, "fake_fez", None, None),
        ({"qubits": 64, "circuit_options": {"ansatz": 3}}, "fake_fez", None, None),
        ({"qubits": 156}, "ibm_fez", "brickwork", "fake_fez"),
        ({"circuit_options": {"num_qubits": "64"}}, "least_busy", "brickwork", None),
        ({"qubits": 99, "circuit_options": {"device": "own"}}, "fake_fez", "brickwork", "own"),
    ],
)
def test_wide_circuit_uses_target_device_topology(settings, device, circuit, expected_device):
    resolved = resolve_wide_circuit(ModelSpec(**settings), device)
    assert (resolved.circuit, resolved.circuit_options.get("device")) == (circuit, expected_device)
