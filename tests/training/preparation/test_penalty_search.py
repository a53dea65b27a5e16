import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.linear_model import RidgeCV

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.data import Dataset, DataSpec
from qhybrid.data.schema import create_numbered_schema
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.models import ModelSpec
from qhybrid.training import RunSpec, TrainingSpec, build_model, prepare, suit_training
from qhybrid.training.preparation import penalty_search
from qhybrid.training.runs.run import prepare_version


def generate_linear_table(row_count, seed=0):
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(row_count, 20))
    return rows, 50 + 10 * (rows[:, :5].sum(1) + generator.normal(0, 1.5, row_count))


@pytest.mark.slow
def test_regressor_on_few_noisy_rows_matches_ridge():
    differences = []
    for seed in range(3):
        rows, targets = generate_linear_table(1100, seed)
        quantum, ridge = (
            model.fit(rows[:100], targets[:100]).score(rows[100:], targets[100:])
            for model in (qh.QuantumRegressor(random_state=0), RidgeCV())
        )
        differences.append(ridge - quantum)
    assert np.mean(differences) < 0.03


def test_penalty_is_searched_on_fewer_than_twenty_rows():
    rows, targets = generate_linear_table(16)
    data = Dataset(rows[:, :5], targets, create_numbered_schema(5))
    model = build_model(ModelSpec(), data)
    searched, unsearched = (
        suit_training(TrainingSpec(penalty_search=search), model, data).penalty
        for search in (True, False)
    )
    assert searched > 4 * unsearched


def test_nonlinear_target_keeps_the_weak_penalty():
    rows = np.random.default_rng(0).normal(size=(150, 8))
    data = Dataset(rows, np.sin(2.5 * rows[:, 0]), create_numbered_schema(8))
    model = build_model(ModelSpec(), data)
    before = compute_fingerprint([weight.numpy(force=True) for weight in model.parameters()])
    searched, unsearched = (
        suit_training(TrainingSpec(penalty_search=search), model, data, 400).penalty
        for search in (True, False)
    )
    assert searched == unsearched
    assert (
        compute_fingerprint([weight.numpy(force=True) for weight in model.parameters()]) == before
    )


@pytest.mark.slow
def test_train_saves_selected_penalty_and_version2_skips_search(tmp_path):
    rows, targets = generate_linear_table(100)
    np.savez(path := tmp_path / "table.npz", x=rows, y=targets)
    arguments = f"train --data {path} --task regression --epochs 100 --out {tmp_path}/run"
    assert CliRunner().invoke(main, arguments.split(), catch_exceptions=False).exit_code == 0
    settings = json.loads((tmp_path / "run" / "settings.json").read_text())
    version2_run = prepare_version(RunSpec(data=DataSpec(source=str(path), task="regression")), 2)
    expected = 0.15 * 2 * 4 / np.sqrt(len(version2_run.train))
    assert version2_run.training.penalty == pytest.approx(expected, rel=0.01)
    assert settings["used"]["training"]["penalty"] > 4 * expected


@pytest.mark.parametrize(
    ("model", "training"),
    [({"qubits": 12}, {}), ({}, {"epochs": 5}), ({}, {"penalty": 0.2}), ({"kind": "mlp"}, {})],
)
def test_search_is_skipped_if_expensive_or_ineffective(model, training, monkeypatch):
    monkeypatch.setattr(penalty_search, "_cross_validate", lambda *_: pytest.fail("searched"))
    run = prepare(RunSpec(data=DataSpec(source="iris"), model=model, training=training))
    assert run.training.penalty is not None


def test_folds_keep_groups_whole(monkeypatch):
    rows, targets = generate_linear_table(60)
    data = Dataset(rows, targets, create_numbered_schema(20))
    data, masks = replace(data, groups=np.arange(60) // 3), []
    monkeypatch.setattr(
        penalty_search, "run_epochs", lambda _, samples, *__: masks.append(samples.weights)
    )
    suit_training(TrainingSpec(), build_model(ModelSpec(), data), data)
    is_validation = (masks[0] == 0).reshape(20, 3, -1)
    assert is_validation.any(2).all()
    assert (is_validation == is_validation[:, :1]).all()
