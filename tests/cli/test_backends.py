import click
import pytest
from click.testing import CliRunner

import qhybrid as qh
from qhybrid.cli.backends import add_backend_options, create_backend_spec
from qhybrid.files.fingerprint import compute_fingerprint


def parse_backend_options(arguments):
    @click.command()
    @add_backend_options
    def command(backend):
        spec = create_backend_spec(backend)
        return spec.build_backend(3), spec.build_gradient(3)

    runner = CliRunner()
    return runner.invoke(
        command, arguments, standalone_mode=False, catch_exceptions=False
    ).return_value


def test_default_backend_is_engine():
    assert parse_backend_options("") == (None, None)


def test_aer_takes_shots_noise_and_a_gradient():
    aer, spsa = parse_backend_options(
        "--backend AER --shots 64 --noise fake_manila --gradient spsa --spsa-directions 4"
    )
    assert (aer.device, aer.shots, aer.noise_model.name) == ("CPU", 64, "fake_manila")
    assert (spsa.directions, spsa.seed) == (4, 3)


def test_a_device_model_runs_on_the_runtime(tmp_path):
    arguments = ["--backend", "fake_manila", "--shots", "64", "--gradient", "simulator"]
    device, gradient = parse_backend_options([*arguments, "--run-dir", str(tmp_path)])
    assert isinstance(device, qh.Runtime)
    assert (device.name, device.shots) == ("fake_manila", 64)
    assert isinstance(gradient, qh.SimulatorBackward)


def test_engine_accepts_shots_and_emulates_device():
    engine, _ = parse_backend_options("--shots 16")
    assert (type(engine), engine.shots, engine.noise_model) == (qh.Engine, 16, None)
    emulator, _ = parse_backend_options(
        "--noise fake_manila --shots 16 --mitigation none --gate-twirling"
    )
    qpu = qh.Runtime("fake_manila", shots=16, seed=3, mitigation="none", gate_twirling=True)
    assert compute_fingerprint(emulator) == compute_fingerprint(qpu.twin())
    assert compute_fingerprint(emulator) != compute_fingerprint(
        parse_backend_options("--noise fake_manila --shots 16")[0]
    )


def test_device_accepts_mitigation_options():
    qpu, _ = parse_backend_options(
        "--backend fake_manila --gate-twirling --dynamical-decoupling xy4"
    )
    assert (qpu.mitigation, qpu.gate_twirling, qpu.dynamical_decoupling) == ("auto", True, "XY4")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--backend gpu", "unknown backend 'gpu'"),
        ("--backend fake_fezz", "fake_fez"),
        ("--mitigation none", "engine does not take mitigation without noise"),
        ("--noise fake_manila --budget-seconds 5", "engine does not take budget_seconds$"),
        ("--backend aer --gate-twirling", "aer does not take gate_twirling"),
        ("--backend aer --budget-seconds 5", "aer does not take budget_seconds"),
        ("--backend aer --gradient adjoint", "needs the backend engine"),
        ("--spsa-directions 2", 'needs gradient = "spsa"'),
        ("--backend ibm_fez", "needs --budget-seconds"),
    ],
)
def test_invalid_backend_options_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        parse_backend_options(arguments)
