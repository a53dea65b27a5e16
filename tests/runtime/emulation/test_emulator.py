"""The device emulator matches its Runtime, and is differentiated by the adjoint method."""

import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.devices.calibration import Chip, drifted
from qhybrid.devices.catalog import get_device
from qhybrid.training.loop.checkpoint import Checkpoint
from tests.runtime import client
from tests.runtime.fixtures import create_fake_service_runtime
from tests.runtime.programs import COSINE, MIXED, ROWS, compute_exact_values, sample_angles

DEVICE = get_device("fake_guadalupe")
DOUBLED_NOISE_DEVICE = drifted(DEVICE, Chip.of(DEVICE).scaled(2))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"mitigation": "none"}, {"correct_readout": False}])
def test_emulator_matches_runtime_bias_per_row(settings):
    qpu = qh.Runtime(DOUBLED_NOISE_DEVICE, shots=40_000, seed=0, **settings)
    angles = sample_angles(MIXED, 6)
    values = qpu.twin().run(MIXED, angles)
    assert qpu.usage.jobs == 0
    assert np.abs(values - compute_exact_values(MIXED, angles)).max() > 0.04
    assert_allclose(values, qpu.run(MIXED, angles), atol=0.03)


def test_emulator_matches_runtime_variance_and_shares_shots_of_equal_rows():
    qpu = qh.Runtime(DEVICE, shots=16, seed=0)
    angles = np.append(np.linspace(0, 3, 2000), np.ones(400))[:, None]
    emulator_errors, runtime_errors = (
        backend.run(COSINE, angles) - np.cos(angles) for backend in (qpu.twin(), qpu)
    )
    assert emulator_errors[:2000].std() == pytest.approx(runtime_errors[:2000].std(), rel=0.07)
    assert np.ptp(emulator_errors[2000:]) == np.ptp(runtime_errors[2000:]) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_adjoint_gradients_match_parameter_shift(dtype):
    emulator = qh.Runtime(
        DOUBLED_NOISE_DEVICE, shots=10_000_000, seed=0, mitigation="none", pack=False
    ).twin()
    layer = qh.QuantumLayer(qh.circuits.sel(2, 1), seed=0).to(dtype)
    inputs = torch.tensor([[0.3, 1], [2, 0.5], [0.3, 1]], dtype=dtype, requires_grad=True)

    def compute_gradients(backend, rule=None):
        with qh.use_backend(layer, backend, rule):
            loss = (layer(inputs) * torch.arange(6).view(3, 2)).sum()
            return torch.cat(
                [g.flatten() for g in torch.autograd.grad(loss, [inputs, layer.weight])]
            )

    assert_allclose(
        compute_gradients(emulator), compute_gradients(emulator, qh.ParameterShift()), atol=0.01
    )
    assert (compute_gradients(emulator) - compute_gradients(qh.Engine())).abs().max() > 0.05


def test_mitigated_jacobian_approximates_ideal_jacobian():
    angles = sample_angles(MIXED, 12)
    ideal = qh.Engine().jacobian(MIXED, angles)

    def fit_slope(mitigation):
        actual = (
            qh.Runtime(DOUBLED_NOISE_DEVICE, seed=0, mitigation=mitigation)
            .twin()
            .jacobian(MIXED, angles)
        )
        return np.sum(actual * ideal) / np.sum(ideal**2)

    assert fit_slope("none") < 0.9
    assert fit_slope("auto") == pytest.approx(1, abs=0.04)


def test_real_device_emulator_submits_nothing_and_holds_no_credentials(ibm):
    emulator = create_fake_service_runtime(
        mitigation="auto", shots=4096, seed=1, run_dir=None
    ).twin()
    stored = pickle.dumps(emulator)
    assert_allclose(values := emulator.run(COSINE, ROWS), np.cos(ROWS), atol=0.06)
    assert_array_equal(pickle.loads(stored).run(COSINE, ROWS), values)
    assert client.TOKEN.encode() not in stored
    assert not ibm.jobs
    assert not list(Path().iterdir())


def test_emulator_accepts_empty_batch_and_rejects_nan():
    layer = qh.QuantumLayer(qh.circuits.sel(2, 1), backend=qh.Runtime(DEVICE).twin())
    layer(torch.empty(0, 2)).sum().backward()
    assert not layer.weight.grad.any()
    with pytest.raises(ValueError, match=r"(?i)nan"):
        layer(torch.full((1, 2), torch.nan))


@pytest.mark.slow
def test_training_on_emulator_resumes_without_checkpointing_each_step(tmp_path, monkeypatch):
    command_line = (
        "train --data iris --qubits 2 --layers 1 --epochs 4 --noise fake_manila --shots 16"
    )
    written, write = [], Checkpoint.write

    def train(directory_name):
        return CliRunner().invoke(
            main, f"{command_line} --format json --out {tmp_path / directory_name}"
        )

    def write_and_record(self, progress):
        written.append(progress.done)
        write(self, progress)

    def write_and_interrupt(self, progress):
        write(self, progress)
        raise KeyboardInterrupt

    def set_clock_step(step):
        ticks = (step * tick for tick in range(10**6))
        monkeypatch.setattr(
            "qhybrid.training.fitting.time", SimpleNamespace(monotonic=ticks.__next__)
        )

    set_clock_step(0)
    monkeypatch.setattr(Checkpoint, "write", write_and_record)
    uninterrupted = json.loads(train("uninterrupted").stdout)[0]
    assert written == [12]
    set_clock_step(0.5)
    monkeypatch.setattr(Checkpoint, "write", write_and_interrupt)
    assert train("interrupted").exit_code
    monkeypatch.setattr(Checkpoint, "write", write)
    resumed = train("interrupted")
    assert "Resuming" in resumed.stderr
    assert json.loads(resumed.stdout)[0]["test_loss"] == uninterrupted["test_loss"]
