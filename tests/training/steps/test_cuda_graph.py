"""Each test runs on a fake GPU, and on a real one if one is available."""

import copy
import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import qhybrid as qh
from qhybrid import models
from qhybrid.training import TrainingSpec, fit, fit_restarts
from qhybrid.training.steps.capture_check import CaptureChecker
from qhybrid.training.steps.cuda_graph import create_stepper
from qhybrid.training.steps.eager import EagerStepper
from qhybrid.training.steps.optimizers import FunctionalOptimizer

pytest.importorskip("triton")

from tests.support.fake_gpu import use_fake_gpu

ROWS = np.random.default_rng(0).normal(size=(23, 3))
CLASSES = (ROWS[:, 0] > 0).astype(np.int64)
SPEC = TrainingSpec(epochs=2, batch_size=6, learning_rate=0.1)
ON_GPU = {"gpu": True}
SCALE = 0.5


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    if request.param == "fake":
        with use_fake_gpu() as fake:
            yield fake
        return
    counts, replay = SimpleNamespace(replays=0), torch.cuda.CUDAGraph.replay

    def count_replay(graph):
        counts.replays += 1
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", count_replay)
    yield counts


def build_hybrid(*extra_layers, seed=0, outputs=2):
    return models.hybrid_dense(3, outputs, seed=seed).extend(extra_layers).double()


def assert_close(actual, expected):
    # A rate on the GPU is a float32.
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def assert_gpu_matches_cpu(model, spec=SPEC, inputs=ROWS, targets=CLASSES, **options):
    """Assert that training on the GPU matches the CPU, and that the model returns to the CPU."""
    reference = copy.deepcopy(model)
    expected = fit(reference, inputs, targets, spec, **options)
    assert_close(fit(model, inputs, targets, spec.model_copy(update=ON_GPU), **options), expected)
    assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "sgd"])
def test_steps_are_replayed_after_first_step_and_warm_up(gpu, optimizer):
    changes = {"optimizer": optimizer, "penalty": 0.1, "weight_decay": 0.01}
    assert_gpu_matches_cpu(
        build_hybrid(), SPEC.model_copy(update=changes), sample_weight=np.arange(23)
    )
    assert gpu.replays == 8 - 3 or (optimizer == "adagrad" and torch.__version__ < "2.13")


def test_replay_supports_batch_norm_class_weights_early_stopping_and_old_output(gpu):
    model, loss = (
        build_hybrid(nn.BatchNorm1d(2)),
        nn.CrossEntropyLoss(torch.tensor([1, 3.0]).double()),
    )
    assert_gpu_matches_cpu(model, SPEC.model_copy(update={"early_stopping": True}), loss=loss)
    old_output = model.cuda()(torch.tensor(ROWS).cuda())
    fit(model, torch.tensor(ROWS).cuda(), torch.tensor(CLASSES).cuda(), SPEC)
    assert gpu.replays >= 10
    assert old_output.grad_fn
    assert model[0].weight.is_cuda


def test_replay_supports_augmentation(gpu):
    images = np.random.default_rng(0).random((8, 1, 4, 4))
    spec = TrainingSpec(epochs=2, batch_size=4, shift=1)
    assert_gpu_matches_cpu(models.qccnn((1, 4, 4), seed=0).double(), spec, images, CLASSES[:8])
    assert gpu.replays == 2


def test_replayed_dropout_matches_eager(gpu):
    histories = []
    for is_eager in (False, True):
        model = build_hybrid(nn.Dropout())
        if is_eager:
            model.register_forward_hook(lambda *_: None)
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(0)
            histories.append(fit(model, ROWS, CLASSES, SPEC.model_copy(update=ON_GPU)))
    assert_close(*histories)
    assert gpu.replays == 5


def test_replayed_restarts_match_cpu(gpu):
    gpu_models, cpu_models = (
        [build_hybrid(seed=seed, outputs=1) for seed in range(2)] for _ in range(2)
    )
    spec = SPEC.model_copy(update={"early_stopping": True})
    expected = fit_restarts(cpu_models, ROWS, ROWS[:, 0], spec, seeds=[0, 1])
    actual = fit_restarts(
        gpu_models, ROWS, ROWS[:, 0], spec.model_copy(update=ON_GPU), seeds=[0, 1]
    )
    assert_close(actual, expected)
    assert_close(gpu_models[1].state_dict(), cpu_models[1].state_dict())
    assert gpu.replays >= 5


def test_stack_accuracy_accepts_cuda_targets(gpu):
    def compute_accuracies(stack):
        return {"here": stack.accuracy(ROWS, CLASSES), "there": stack.accuracy(ROWS, classes)}

    classes, spec = torch.tensor(CLASSES).cuda(), TrainingSpec(epochs=1, gpu=True)
    history = fit_restarts([build_hybrid()], ROWS, classes, spec, validate=compute_accuracies)
    assert history["here"] == history["there"]


def test_callback_reads_gradient_of_current_step(gpu):
    def collect_gradients(**options):
        model, seen = build_hybrid(), []
        spec = SPEC.model_copy(update={"epochs": 3, **options})
        fit(
            model, ROWS, CLASSES, spec, on_step=lambda _: seen.append(model[1].weight.grad.tolist())
        )
        return seen

    assert_close(collect_gradients(gpu=True), collect_gradients())
    assert gpu.replays == 12 - 3


def test_out_of_memory_in_warm_up_falls_back_to_eager(gpu, monkeypatch):
    def step_out_of_memory(self, loss, rate):
        step(self, loss, rate)
        if isinstance(rate, torch.Tensor) and gpu.replays:
            raise torch.OutOfMemoryError

    step = FunctionalOptimizer.step
    monkeypatch.setattr(FunctionalOptimizer, "step", step_out_of_memory)
    assert_gpu_matches_cpu(build_hybrid())
    assert gpu.replays == 1


def test_weights_on_two_devices_use_eager_stepper(gpu):
    model, spec = build_hybrid().cuda(), SPEC.model_copy(update={"epochs": 1})
    model[1].cpu()
    steps = create_stepper(
        None, FunctionalOptimizer(list(model.parameters()), spec), None, [model], []
    )
    assert type(steps) is EagerStepper


def test_host_synchronizes_once_per_epoch():
    with use_fake_gpu() as gpu:
        sync_counts, spec = [], TrainingSpec(epochs=2, batch_size=6, gpu=True)
        fit(
            build_hybrid(),
            ROWS,
            CLASSES,
            spec,
            validate=lambda: sync_counts.append(gpu.waits) or {},
        )
        assert gpu.replays == 5
    # The last, shorter batch is captured in the second epoch, which costs one more.
    assert sync_counts[1] - sync_counts[0] == 2


@pytest.mark.parametrize("gpu_first", [False, True])
def test_checkpoint_resumes_on_other_device(gpu, tmp_path, gpu_first):
    def interrupt_training(step):
        if step.done == 3:
            raise KeyboardInterrupt

    first, second = (
        SPEC.model_copy(update={"gpu": use_gpu}) for use_gpu in (gpu_first, not gpu_first)
    )
    options = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        fit(build_hybrid(), ROWS, CLASSES, first, on_step=interrupt_training, **options)
    steps, expected = [], []
    fit(build_hybrid(), ROWS, CLASSES, SPEC, on_step=expected.append)
    fit(build_hybrid(), ROWS, CLASSES, second, on_step=steps.append, **options)
    assert_close(steps, expected[3:])
    assert gpu.replays


@pytest.mark.parametrize(
    ("value", "has_circuit", "message"),
    [(np.nan, True, "is NaN in row"), (1e18, True, "too large"), (np.inf, False, "diverged")],
)
def test_invalid_input_gives_same_error_and_weights_as_cpu(gpu, value, has_circuit, message):
    spec, rows = TrainingSpec(epochs=1, batch_size=4), ROWS[:20].copy()
    rows[list(qh.training.batches(20, spec))[3][1]] = value
    errors, weights = [], []
    for device_spec in (spec, spec.model_copy(update=ON_GPU)):
        model = build_hybrid() if has_circuit else models.dense(3, 2, seed=0).double()
        with pytest.raises((ValueError, RuntimeError), match=message) as caught:
            fit(model, rows, CLASSES[:20], device_spec)
        errors.append(str(caught.value))
        weights.append(model.state_dict())
    assert errors[0] == errors[1]
    assert_close(*weights)
    assert gpu.replays == 3


def test_target_out_of_bounds_raises(gpu):
    with pytest.raises(IndexError, match="Target 2 is out of bounds"):
        fit(build_hybrid(), ROWS, 2 * CLASSES, SPEC.model_copy(update=ON_GPU))


class PureModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.calls, self.log = build_hybrid(), 0, []

    def forward(self, rows):
        for layer in self.layers:
            rows = layer(rows)
        return torch.tanh(rows.reshape(len(rows), -1)) * SCALE


class BranchingModel(PureModel):
    def forward(self, rows):
        return self.layers(rows if rows.sum() > 0 else -rows)


class CountingModel(PureModel):
    def forward(self, rows):
        self.calls += 1
        return self.layers(rows)


class LoggingModel(PureModel):
    def forward(self, rows):
        log = self.log
        log += [1]
        return self.layers(rows)


class RandomModel(PureModel):
    def forward(self, rows):
        return self.layers(rows * np.random.default_rng().random())


def test_pure_custom_module_and_loss_are_replayed(gpu):
    assert_gpu_matches_cpu(
        PureModel(), loss=lambda logits, classes: nn.functional.cross_entropy(2 * logits, classes)
    )
    assert gpu.replays == 5


@pytest.mark.parametrize("model_type", [CountingModel, LoggingModel, RandomModel])
def test_side_effects_block_capture(model_type):
    assert "may do more than compute" in CaptureChecker([model_type()]).find_capture_blocker(
        torch.zeros(1)
    )


@pytest.mark.parametrize("reason", ["needs the CPU", "a circuit runs on the CPU", "hooks"])
def test_capture_blocker_falls_back_to_eager(gpu, caplog, reason):
    model = BranchingModel() if reason == "needs the CPU" else build_hybrid()
    if reason == "hooks":
        model[0].weight.register_hook(lambda gradient: gradient)
    elif "circuit" in reason:
        model[1].gradient = qh.ParameterShift()
    with caplog.at_level(logging.INFO, "qhybrid.training"):
        assert_gpu_matches_cpu(model, SPEC.model_copy(update={"epochs": 1}))
    assert reason in caplog.text
    assert not gpu.replays


def test_model_change_in_callback_ends_replay(gpu):
    def train(spec):
        model = build_hybrid(nn.LeakyReLU())
        return fit(
            model, ROWS, CLASSES, spec, validate=lambda: vars(model[-1]).update(change) or {}
        )

    change = {"negative_slope": 0.9}
    assert_close(train(SPEC.model_copy(update=ON_GPU)), train(SPEC))
    assert gpu.replays == 1
