from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from qiskit.transpiler import InstructionProperties
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qhybrid.comparison import Comparison, ComparisonSpec, experiment
from qhybrid.comparison.results import CONSTANT_BASELINE
from qhybrid.data import load_split
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.models import infer, pretrained
from qhybrid.spec import override
from qhybrid.studies import Runner
from qhybrid.training import prepare
from tests.models.test_pretrained import write_backbone

pytestmark = pytest.mark.slow

QUICK_SETTINGS = {"compare.seeds": 2, "compare.device": "none", "training.epochs": 3}


def run_comparison(spec, split=None):
    with Runner() as runner:
        return Comparison(spec, split).measure(runner)


def test_tuning_has_equal_budget_and_ignores_test_samples():
    spec = override(
        ComparisonSpec(), QUICK_SETTINGS | {"data.source": "wine", "model.components": 3}
    )
    split = load_split(spec.data)
    other = replace(split.test, inputs=split.test.inputs * 9, targets=2 - split.test.targets)
    first, second = run_comparison(spec, split), run_comparison(spec, split._replace(test=other))

    assert first.tuning == second.tuning
    tuned = {name: entry for name, entry in first.entries.items() if name != CONSTANT_BASELINE}
    assert Counter(row["model"] for row in first.tuning) == dict.fromkeys(tuned, 3)
    assert "linear on the same features" in tuned
    for name, entry in tuned.items():
        scores = {
            record["setting"]: record["validation_score"]
            for record in first.tuning
            if record["model"] == name
        }
        assert scores[entry.setting] == max(scores.values())
    assert first.scores["scikit-learn"].mean() > 0.9
    assert second.scores["scikit-learn"].mean() < 0.6


def test_image_models_learn_and_low_noise_device_matches_engine():
    changes = {"data.classes": [0, 1], "data.samples": 100, "model.kernel_size": 4}
    changes |= {
        "compare.device": "fake_manila",
        "compare.device_samples": 10,
        "training.epochs": 20,
    }
    changes |= {"compare.devices": []}
    results = run_comparison(override(ComparisonSpec(), QUICK_SETTINGS | changes))
    scores = {name: interval.value for name, interval in results.intervals.items()}
    assert scores.pop(CONSTANT_BASELINE) == pytest.approx(0.5)
    assert "small CNN" in scores
    assert min(scores.values()) > 0.85
    assert np.mean(results.device.noisy == results.device.exact) >= 0.9
    inference, shift, spsa, simulator = (cost["executions"] for cost in results.device.costs)
    assert shift > spsa > simulator > inference > 0
    exact = results.sampling.compute_seed_scores(results.scores["hybrid"])[0]
    # The advice scores half of the test samples, so its error rate is at most double.
    assert 2 * exact - 1.05 <= results.device.advice.records[0]["exact_score"] <= 1 + 1e-9


@pytest.mark.parametrize(
    "changes",
    [
        {"data.source": "breast-cancer", "training.recall": 0.99, "training.early_stopping": True},
        {"data.source": "wine", "model.components": 3},
        {"data.classes": [3, 8], "data.samples": 60, "model.kernel_size": 4, "training.shift": 1},
    ],
)
def test_first_hybrid_equals_model_from_train_command(changes):
    spec = override(ComparisonSpec(), QUICK_SETTINGS | changes)
    results = run_comparison(spec)
    settings = {"learning_rate": results.training.learning_rate, "penalty_search": False}
    run = prepare(override(spec, {f"training.{key}": value for key, value in settings.items()}))
    run.fit()
    hybrid = results.entries["hybrid"]
    assert results.training == run.training
    assert hybrid.outputs[0] == pytest.approx(infer(run.model, run.test.inputs), abs=1e-3)
    assert hybrid.offsets[0, 0] == pytest.approx(run.model.offsets, abs=1e-3)


def test_backbone_runs_once_per_image_and_adds_linear_baseline(tmp_path, monkeypatch):
    write_backbone(tmp_path / "net", 0)
    processed_images, compute = [], pretrained.Pretrained._compute_features
    monkeypatch.setattr(pretrained.pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr(
        pretrained.Pretrained,
        "_compute_features",
        lambda self, x: processed_images.extend(x) or compute(self, x),
    )
    changes = {"model.reducer": "pretrained", "model.backbone": str(tmp_path / "net")}
    changes |= {"data.classes": [0, 1], "data.samples": 60, "compare.folds": 2}
    spec = override(ComparisonSpec(), QUICK_SETTINGS | changes)
    results, before = run_comparison(spec), compute_fingerprint(Comparison(spec))
    assert len(processed_images) == 60
    assert results.intervals["linear on the same features"].value > 0.8
    write_backbone(tmp_path / "net", 1)
    assert compute_fingerprint(Comparison(spec)) != before


def test_settings_that_affect_scores_change_fingerprint():
    changes = [
        {},
        {"data.seed": 1},
        {"data.test_fraction": 0.3},
        {"data.samples": 100},
        {"model.layers": 3},
        {"training.seed": 1},
        {"training.epochs": 4},
        {"compare.validation_fraction": 0.3},
        {"compare.shots": 7},
        {"compare.folds": 2},
        {"training.learning_rate": 0.01},
    ]
    specs = [
        override(ComparisonSpec(), QUICK_SETTINGS | {"data.source": "wine"} | change)
        for change in changes
    ]
    assert len({compute_fingerprint(Comparison(spec)) for spec in specs}) == len(changes)


def test_changed_calibration_reruns_only_device_trials(tmp_path, monkeypatch):
    device = {"compare.device": "fake_manila", "compare.device_samples": 2, "compare.shots": 8}
    spec = override(
        ComparisonSpec(), QUICK_SETTINGS | device | {"data.source": "iris", "model.qubits": 2}
    )
    spec = override(spec, {"compare.devices": []})
    degraded_device, counts = FakeManilaV2(), []
    degraded_device.target.update_instruction_properties(
        "sx", (0,), InstructionProperties(4e-8, 0.25)
    )
    for model in (FakeManilaV2(), FakeManilaV2(), degraded_device):
        monkeypatch.setattr(experiment, "get_device", lambda name, model=model: model)
        with Runner(tmp_path) as runner:
            Comparison(spec).measure(runner)
        counts.append(len(list(tmp_path.glob("trials/*.json"))))
    assert np.diff(counts).tolist() == [0, 2]
