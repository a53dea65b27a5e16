import numpy as np
import pytest
import torch
from torch import nn

from qhybrid import QuantumLayer, circuits, models
from qhybrid.training import TrainingSpec, fit, fit_restarts
from qhybrid.training.loop.model_stack import ModelStack
from qhybrid.training.steps import numba_step


class Residual(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.inner, self.norm = models.dense(5, 5, [3], seed=seed), nn.BatchNorm1d(5)

    def forward(self, rows):
        return self.norm(rows + self.inner(rows))


def build_frozen_head_model(seed):
    model = models.dense(5, 3, [4], seed=seed)
    model[-1].requires_grad_(False)
    return model


ROW_SHAPE = (5,)
IMAGE_SHAPE = (1, 4, 4)
MODELS = {
    "linear": (ROW_SHAPE, lambda seed: models.dense(5, 3, seed=seed)),
    "dense": (ROW_SHAPE, lambda seed: models.dense(5, 3, [4, 6], seed=seed)),
    "leaky": (ROW_SHAPE, lambda seed: models.dense(5, 3, [4], negative_slope=0.1, seed=seed)),
    "flattened": (IMAGE_SHAPE, lambda seed: models.dense(16, 3, [4], seed=seed)),
    "frozen": (ROW_SHAPE, build_frozen_head_model),
    "hybrid": (ROW_SHAPE, lambda seed: models.hybrid_dense(5, 3, circuits.sel(), seed=seed)),
    "qnn": (ROW_SHAPE, lambda seed: models.qnn_classifier(circuits.bel(5), seed=seed)),
    "circuit": (ROW_SHAPE, lambda seed: QuantumLayer(circuits.bel(5), seed=seed)),
    "cnn": (IMAGE_SHAPE, lambda seed: models.matched_cnn(IMAGE_SHAPE, 3, layers=2, seed=seed)),
    "qccnn": (IMAGE_SHAPE, lambda seed: models.qccnn(IMAGE_SHAPE, 3, seed=seed)),
    "quanv": (IMAGE_SHAPE, lambda seed: models.quanv_mlp(IMAGE_SHAPE, 3, filters=2, seed=seed)),
    "inplace": (ROW_SHAPE, lambda seed: models.dense(5, 3, seed=seed).append(nn.ELU(inplace=True))),
    "custom": (ROW_SHAPE, Residual),
}


def generate_data(shape):
    generator = np.random.default_rng(0)
    return generator.random((22, *shape)), generator.integers(3, size=22)


def assert_matches_sequential_fit(name, spec, seeds=(7, 8, 9), targets=None, loss=None):
    shape, build = MODELS[name]
    inputs, classes = generate_data(shape)
    targets = classes if targets is None else targets
    stacked_models = [build(seed).double() for seed in range(len(seeds))]
    history = fit_restarts(
        stacked_models,
        inputs,
        targets,
        spec,
        seeds=seeds,
        loss=loss,
        validate=lambda stack: {"accuracy": stack.accuracy(inputs, classes)},
    )
    for index, seed in enumerate(seeds):
        single_model = build(index).double()
        records = fit(
            single_model, inputs, targets, spec.model_copy(update={"seed": seed}), loss=loss
        )
        assert history["loss"][:, index] == pytest.approx([r["loss"] for r in records], abs=1e-7)
        torch.testing.assert_close(
            stacked_models[index].state_dict(), single_model.state_dict(), atol=1e-6, rtol=0
        )
        is_correct = models.infer(single_model, inputs).argmax(1) == classes
        assert history["accuracy"][-1, index] == is_correct.mean()


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [8, 100])
@pytest.mark.parametrize("name", MODELS)
def test_restarts_match_sequential_fit(name, batch_size):
    assert_matches_sequential_fit(name, TrainingSpec(epochs=3, batch_size=batch_size))


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "sgd"])
@pytest.mark.parametrize("seeds", [(1,), (1, 1), (1, 2)])
def test_restarts_match_fit_for_each_optimizer_and_seed(optimizer, seeds):
    spec = TrainingSpec(
        epochs=2, batch_size=8, optimizer=optimizer, schedule="constant", weight_decay=0.1
    )
    assert_matches_sequential_fit("hybrid", spec, seeds)


@pytest.mark.parametrize("loss", [None, nn.functional.l1_loss])
def test_restarts_match_fit_for_regression_losses(loss):
    targets = np.random.default_rng(1).random((22, 3))
    spec = TrainingSpec(epochs=2, batch_size=8)
    assert_matches_sequential_fit("hybrid", spec, targets=targets, loss=loss)


def test_stop_callback_ends_training():
    restarts = [models.dense(5, 3, seed=seed).double() for seed in range(2)]
    history = fit_restarts(
        restarts,
        *generate_data(ROW_SHAPE),
        stop=lambda partial_history: len(partial_history["loss"]) == 4,
    )
    assert history["loss"].shape == (4, 2)


def test_restarts_reject_different_circuits():
    restarts = [QuantumLayer(circuits.bel(5, axis=axis)) for axis in "xy"]
    with pytest.raises(ValueError, match="model 1 has other layers or circuits"):
        fit_restarts(restarts, *generate_data(ROW_SHAPE))


def test_restarts_reject_shared_weights():
    layer = models.dense(5, 3, seed=0)
    with pytest.raises(ValueError, match="share trainable weights"):
        fit_restarts([nn.Sequential(layer), nn.Sequential(layer)], *generate_data(ROW_SHAPE))


def test_restarts_raise_on_divergence():
    inputs, classes = generate_data(ROW_SHAPE)
    inputs[3, 1] = np.nan
    with pytest.raises(RuntimeError, match="diverged"):
        fit_restarts([models.dense(5, 3, [2], seed=0).double()], inputs, classes)


def test_numba_step_supports_small_classifiers():
    def is_supported(name):
        shape, build = MODELS[name]
        rows, classes = map(torch.tensor, generate_data(shape))
        return numba_step.is_supported(
            ModelStack([build(0).double()]), rows, classes, TrainingSpec()
        )

    assert set(filter(is_supported, MODELS)) == {
        "linear",
        "dense",
        "leaky",
        "hybrid",
        "qnn",
        "circuit",
    }


def test_restarts_reject_target_out_of_bounds():
    with pytest.raises(IndexError, match="out of bounds"):
        fit_restarts([models.dense(5, 2, seed=0).double()], *generate_data(ROW_SHAPE))
