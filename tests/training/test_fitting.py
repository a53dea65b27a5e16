import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid import models
from qhybrid.training import TrainingSpec, batches, fit

ROWS = np.random.default_rng(0).normal(size=(22, 3)).astype(np.float32)
CLASSES = (ROWS[:, 0] > 0).astype(np.int64)


class RecordingBackend(qh.Backend):
    def __init__(self):
        self.requests = []

    def run(self, program, angles, *, bundles=None):
        self.requests.append(angles.tobytes())
        return qh.Engine().run(program, angles)


def create_interrupt_callback(step_count):
    def on_step(step):
        if step.done == step_count:
            raise KeyboardInterrupt

    return on_step


def test_batches_permute_all_rows_in_each_epoch():
    steps = list(batches(22, TrainingSpec(epochs=2, batch_size=10)))
    assert list(map(len, steps)) == [8, 7, 7] * 2
    first, second = np.concatenate(steps[:3]).tolist(), np.concatenate(steps[3:]).tolist()
    assert sorted(first) == sorted(second) == list(range(22))
    assert first != second


def test_linear_model_converges_to_least_squares():
    targets = ROWS @ [1.0, -2, 0.5] + np.sin(9 * ROWS[:, 0]) + 3
    model = models.dense(3, 1, seed=0)
    fit(model, ROWS, targets, TrainingSpec(epochs=400, learning_rate=0.1))
    expected = np.linalg.lstsq(np.column_stack([ROWS, np.ones(22)]), targets)[0]
    actual = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("optimizer", "interrupt_step"), [("adam", 4), ("adagrad", 3), ("sgd", 1)])
def test_resumed_run_sends_same_requests_as_uninterrupted_run(tmp_path, optimizer, interrupt_step):
    spec = TrainingSpec(epochs=3, batch_size=10, optimizer=optimizer)

    def train(backend, **options):
        model = models.hybrid_dense(3, 2, seed=0)
        with qh.use_backend(model, backend, qh.SPSA(seed=0)):
            return fit(model, ROWS, CLASSES, spec, **options), model.state_dict()

    uninterrupted, interrupted = RecordingBackend(), RecordingBackend()
    history, weights = train(uninterrupted)
    options = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        train(interrupted, on_step=create_interrupt_callback(interrupt_step), **options)
    for _ in range(2):  # the second time, nothing is left to do
        resumed_history, resumed_weights = train(interrupted, **options)
        assert interrupted.requests == uninterrupted.requests
        assert resumed_history == history
        torch.testing.assert_close(resumed_weights, weights, atol=0, rtol=0)


def test_checkpoint_rejects_other_run(tmp_path):
    def train(rows=ROWS, qnn=None, **settings):
        model, spec = (
            models.hybrid_dense(3, 2, qnn or qh.circuits.bel()),
            TrainingSpec(epochs=1, **settings),
        )
        fit(model, rows, CLASSES, spec, checkpoint=tmp_path / "checkpoint")

    train()
    edited = ROWS.copy()
    edited[11, 1] += 1e-6
    for change in ({"rows": edited}, {"qnn": qh.circuits.bel(axis="x")}, {"seed": 1}):
        with pytest.raises(ValueError, match="comes from a run with other data"):
            train(**change)


def test_fit_raises_on_divergence():
    spec = TrainingSpec(optimizer="sgd", learning_rate=1e6)
    with pytest.raises(RuntimeError, match="diverged"):
        fit(models.dense(3, 1, seed=0), ROWS, ROWS[:, 0], spec)
