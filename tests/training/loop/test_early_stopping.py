"""Early stopping, the penalty, decision thresholds and augmentation."""

import copy

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

import qhybrid as qh
from qhybrid.data import Dataset
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import ModelSpec, dense, infer
from qhybrid.spec import make_spec
from qhybrid.training import Run, RunSpec, TrainingSpec, build_model, fit, fit_restarts, prepare
from qhybrid.training.loop.augmentation import augment_images
from qhybrid.training.loop.validation import select_validation_mask
from qhybrid.training.runs.hardware import estimate_training_cost, fit_on_backend

GENERATOR = np.random.default_rng(0)
NOISE = GENERATOR.normal(size=(120, 30)).astype(np.float32)
TARGETS = np.arange(120) % 2
OVERFITTING_SPEC = TrainingSpec(
    epochs=30, early_stopping=True, learning_rate=0.03, schedule="constant"
)
IMAGES = GENERATOR.integers(0, 4096, (40, 1, 5, 7)).astype(np.uint16)


def build_labeled_dataset(rows, targets, groups=None):
    schema = create_numbered_schema(rows.shape[1]).model_copy(update={"labels": ("good", "bad")})
    return Dataset(rows, targets, schema, groups)


def generate_imbalanced_dataset(sample_count, seed):
    """Sample 10% "bad" rows, shifted by 2 deviations. The best balanced accuracy is 0.841."""
    generator = np.random.default_rng(seed)
    targets = (generator.random(sample_count) < 0.1).astype(int)
    return build_labeled_dataset(generator.normal(2.0 * targets)[:, None], targets)


def create_interrupt_callback(step_count):
    def on_step(step):
        if step.done == step_count:
            raise KeyboardInterrupt

    return on_step


def test_early_stopping_restores_weights_before_overfitting():
    model, is_validation = (
        dense(30, 2, [16], seed=0),
        select_validation_mask(TARGETS, OVERFITTING_SPEC),
    )
    losses = [record["validation_loss"] for record in fit(model, NOISE, TARGETS, OVERFITTING_SPEC)]
    kept_loss = -np.log(
        softmax(infer(model, NOISE), 1)[np.arange(120), TARGETS][is_validation]
    ).mean()
    assert len(losses) < 30
    assert kept_loss <= 1.05 * min(losses) < losses[-1] / 1.5


def test_validation_groups_are_excluded_from_training():
    groups, seen = np.arange(120) // 4, set()
    model = dense(1, 2, seed=0)
    model.register_forward_pre_hook(
        lambda layer, rows: seen.update(rows[0].ravel().tolist()) if layer.training else None
    )
    fit(model, groups[:, None].astype(np.float32), TARGETS, OVERFITTING_SPEC, groups=groups)
    assert len(seen) == 27


@pytest.mark.slow
@pytest.mark.parametrize("position", ["early", "after the kept epoch", "at the end"])
def test_resume_reproduces_early_stopping_and_threshold(tmp_path, position):
    data, spec = (
        build_labeled_dataset(NOISE, TARGETS),
        OVERFITTING_SPEC.model_copy(update={"recall": 0.8}),
    )
    uninterrupted, interrupted, resumed = (
        build_model(ModelSpec(kind="mlp"), data) for _ in range(3)
    )
    history = fit(uninterrupted, NOISE, TARGETS, spec)
    done = {"early": 1, "after the kept epoch": 15, "at the end": 2 * len(history)}[position]
    options = {"checkpoint": tmp_path / "checkpoint.qh", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        fit(interrupted, NOISE, TARGETS, spec, on_step=create_interrupt_callback(done), **options)
    assert fit(resumed, NOISE, TARGETS, spec, **options) == history
    np.testing.assert_array_equal(infer(resumed, NOISE), infer(uninterrupted, NOISE))
    np.testing.assert_array_equal(resumed.offsets, uninterrupted.offsets)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "adagrad"], ids=["compiled", "autograd"])
def test_restarts_match_fit_with_early_stopping_and_penalty(optimizer):
    spec = OVERFITTING_SPEC.model_copy(update={"optimizer": optimizer, "penalty": 0.05})
    stacked_models = [dense(30, 2, [4], seed=seed).double() for seed in range(3)]
    single_models, rows = copy.deepcopy(stacked_models), NOISE.astype(float)
    fit_restarts(stacked_models, rows, TARGETS, spec)
    for stacked_model, single_model in zip(stacked_models, single_models, strict=True):
        fit(single_model, rows, TARGETS, spec)
        np.testing.assert_allclose(infer(stacked_model, rows), infer(single_model, rows), atol=1e-6)


def test_penalty_is_weight_decay_times_sqrt_loss():
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 2.0)
    spec = TrainingSpec(epochs=1, optimizer="sgd", learning_rate=0.1, penalty=0.5)
    fit(model, torch.zeros(2, 1), torch.full((2,), 3.0), spec)
    assert model.weight.item() == pytest.approx(2 - 0.1 * 0.5 * 3 * 2)


@pytest.mark.slow
def test_balanced_threshold_detects_rare_class_and_keeps_calibration():
    train, test = generate_imbalanced_dataset(1500, 0), generate_imbalanced_dataset(20_000, 1)
    model = qh.QuantumClassifier(random_state=0).fit(train.inputs, train.targets)
    is_correct = model.predict(test.inputs) == test.targets
    assert np.mean([is_correct[test.targets == label].mean() for label in (0, 1)]) > 0.83
    expected = 1 / (1 + 9 * np.exp(2 - 2 * test.inputs[:, 0]))
    assert np.abs(model.predict_proba(test.inputs)[:, 1] - expected).mean() < 0.02


@pytest.mark.parametrize(("label", "index"), [(None, 1), ("good", 0)])
def test_target_recall_holds_on_test_set(label, index):
    train, test = generate_imbalanced_dataset(10_000, 0), generate_imbalanced_dataset(20_000, 1)
    model = build_model(ModelSpec(kind="linear"), train)
    spec = TrainingSpec(epochs=2, learning_rate=0.1, recall=0.95, recall_class=label)
    fit(model, train.inputs, train.targets, spec)
    predictions = model.choose(infer(model, test.inputs[test.targets == index]))
    assert np.mean(predictions == index) == pytest.approx(0.95, abs=0.03)


def test_default_fit_sets_no_offsets():
    train = generate_imbalanced_dataset(50, 0)
    model = build_model(ModelSpec(kind="linear"), train)
    fit(model, train.inputs, train.targets, TrainingSpec(epochs=1))
    assert model.offsets is None


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"early_stopping": True}, {"recall": 0.5}], ids=str)
def test_validation_cost_is_estimated_and_not_repeated_on_resume(tmp_path, settings):
    data = build_labeled_dataset(NOISE[:20, :2], TARGETS[:20])
    model = build_model(ModelSpec(kind="qnn", layers=1, frozen=True), data)
    run = Run(model, data, data, TrainingSpec(epochs=2, **settings))
    with qh.Runtime("fake_manila", shots=16, seed=0, run_dir=tmp_path) as device:
        estimate = estimate_training_cost(run, device, None)
        for _ in range(2):
            fit_on_backend(device, None, run, tmp_path / "checkpoint.qh")
            assert (device.usage.jobs, device.usage.executions) == (
                estimate.jobs,
                estimate.executions,
            )


def test_augmentation_stays_within_flip_and_shift_settings():
    images = torch.from_numpy(IMAGES)
    augmented = augment_images(images, TrainingSpec(flip="horizontal", shift=1), 0, 3).numpy()
    transforms = set()
    for before, after in zip(IMAGES[:, 0], augmented[:, 0], strict=True):
        padded = np.pad(before, 1, "edge")
        (transform,) = (
            (row, column, step)
            for row, column, step in np.ndindex(3, 3, 2)
            if np.array_equal(padded[row : row + 5, column : column + 7][:, :: 1 - 2 * step], after)
        )
        transforms.add(transform)
    assert len(transforms) > 12


def test_augmentation_is_reproducible_in_resume_and_restarts(tmp_path):
    spec = TrainingSpec(epochs=3, flip="both", shift=2)
    intensities, targets = (IMAGES / 4096).astype(np.float32), TARGETS[:40]
    uninterrupted, unaugmented, interrupted, resumed, *restarts = (
        dense(35, 2, seed=0) for _ in range(6)
    )
    fit(uninterrupted, intensities, targets, spec)
    fit(unaugmented, intensities, targets, TrainingSpec(epochs=3))
    options = {"checkpoint": tmp_path / "checkpoint.qh", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        fit(
            interrupted, intensities, targets, spec, on_step=create_interrupt_callback(1), **options
        )
    fit(resumed, intensities, targets, spec, **options)
    fit_restarts(restarts, intensities, targets, spec, seeds=[5, 0])
    expected = infer(uninterrupted, intensities)
    assert not np.allclose(infer(unaugmented, intensities), expected, atol=1e-4)
    np.testing.assert_array_equal(infer(resumed, intensities), expected)
    np.testing.assert_allclose(infer(restarts[1], intensities), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"flip": "both"}, "need images"),
        ({"recall": 0.9, "recall_class": "setsa"}, "did you mean 'setosa'"),
        ({"recall_class": "setosa"}, "needs a recall"),
    ],
)
def test_prepare_rejects_invalid_training_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        prepare(make_spec({"data": {"source": "iris"}, "training": settings}, RunSpec))
