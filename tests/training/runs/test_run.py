import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid.data import Dataset, Schema
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import ModelSpec, circuits_of, infer
from qhybrid.spec import make_spec, override, read_spec
from qhybrid.training import RunSpec, TrainingSpec, build_model, evaluate, fit, prepare

GENERATOR = np.random.default_rng(0)
IMAGES = Dataset(
    GENERATOR.integers(0, 4096, (12, 1, 5, 7), dtype=np.uint16),
    np.arange(12) % 2,
    Schema(image_shape=(1, 5, 7), labels=("a", "b")),
)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_defaults_reach_95_percent_on_digits(seed):
    run = prepare(override(RunSpec(), {"data.seed": seed, "training.seed": seed}))
    run.fit()
    assert evaluate(run.model, run.test).score >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"kind": kind} for kind in ("qccnn", "cnn", "mlp", "linear", "random-dense")]
    + [{"kind": k, "circuit": c} for k in ("quanv", "qnn", "hybrid") for c in qh.circuits.names()]
    + [
        {"reducer": "autoencoder", "components": 3, "code": "sum-to-one"},
        {"kind": "mlp", "components": 3},
        {"circuit": "alam_filter:encoding=2,ansatz=14", "kernel_size": 3, "filters": 2, "pool": 2},
        {"qubits": 2, "frozen": True, "circuit_options": {"measurement": "probabilities"}},
    ],
    ids=str,
)
def test_each_model_and_circuit_trains_and_round_trips(settings, tmp_path):
    model = build_model(ModelSpec(**settings), IMAGES)
    before = infer(model, IMAGES.inputs)
    frozen = {name: value.clone() for name, value in model.preprocess.state_dict().items()}
    fit(model, IMAGES.inputs, IMAGES.targets, TrainingSpec(epochs=2))
    after = infer(model, IMAGES.inputs)
    assert not np.array_equal(after, before)
    torch.testing.assert_close(dict(model.preprocess.state_dict()), frozen)
    qh.save(model, tmp_path / "model.qh")
    np.testing.assert_allclose(
        infer(qh.load(tmp_path / "model.qh"), IMAGES.inputs), after, atol=1e-5
    )


def test_color_images_use_four_qubits():
    images = np.zeros((2, 3, 20, 20), np.uint8)
    data = Dataset(images, np.arange(2), Schema(image_shape=(3, 20, 20), labels=(0, 1)))
    (qnn,) = circuits_of(build_model(ModelSpec(), data))
    assert (qnn.num_qubits, qnn.num_inputs) == (4, 12)


def test_scalers_are_fitted_on_training_rows_only():
    run = prepare(override(RunSpec(), {"data.source": "wine"}))
    expected = (run.test.inputs - run.train.inputs.mean(0)) / run.train.inputs.std(0)
    np.testing.assert_allclose(infer(run.model.preprocess, run.test.inputs), expected)


def test_regression_keeps_precision_with_large_offsets():
    generator = np.random.default_rng(0)
    rows = 1e9 + generator.uniform(0, 1, (60, 1))
    data = Dataset(rows, 5e8 - 2 * (rows[:, 0] - 1e9), create_numbered_schema(1))
    model = build_model(ModelSpec(kind="linear"), data)
    fit(model, data.inputs, data.targets, TrainingSpec(learning_rate=0.05))
    np.testing.assert_allclose(model.predict(rows), data.targets, atol=1e-3, rtol=0)
    with pytest.raises(ValueError, match="index 1 gives NaN"):
        model.predict([[1e9], [np.nan]])


def test_spec_paths_are_relative_to_spec_file(tmp_path):
    qh.circuits.write(qh.circuits.sel(4), tmp_path / "filter.qasm")
    text = '\ufeff[data]\nsamples = 50\n[model]\ncircuit = "filter.qasm"\n'
    (tmp_path / "run.toml").write_text(text, encoding="utf-8")
    (qnn,) = circuits_of(prepare(read_spec(tmp_path / "run.toml", RunSpec)).model)
    assert (qnn.num_inputs, qnn.num_weights) == (4, 24)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": {"epocs": 2}}, "'training.epocs': did you mean 'epochs'"),
        ({"trainig": {}}, "did you mean 'training'"),
        ({"model": {"epochs": 2}}, r"belongs under \[training\]"),
        ({"training": {"learning_rate": float("nan")}}, "learning_rate.*finite"),
        ({"model": {"kind": "mlp", "qubits": 3}}, "qubits does not apply"),
        ({"model": {"file": "model.qh", "layers": 3}}, "layers does not apply"),
        ({"data": {"source": "iris"}, "model": {"kind": "quanv"}}, "needs images"),
        ({"data": {"source": "iris"}, "model": {"filters": 2}}, "filters does not apply"),
        ({"data": {"source": "iris"}, "model": {"components": 9}}, "cannot find 9 components"),
    ],
)
def test_errors_name_invalid_setting(settings, message):
    with pytest.raises(ValueError, match=message):
        prepare(make_spec(settings, RunSpec))


def test_empty_spec_file_is_rejected(tmp_path):
    (tmp_path / "run.toml").touch()
    with pytest.raises(ValueError, match=r"run\.toml: the file holds no settings"):
        read_spec(tmp_path / "run.toml", RunSpec)
