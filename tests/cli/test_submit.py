"""The commands estimate, submit and jobs."""

import csv
import json
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.models import circuits_of
from qhybrid.runtime.emulation.emulator import DeviceEmulator
from qhybrid.runtime.execution import job_management as manage
from qhybrid.spec import read_spec
from qhybrid.training import fitting as loop
from qhybrid.training.runs.job_file import JobSpec, PreparedJob
from tests.runtime import client
from tests.runtime.fixtures import FAST_LIMITS, ibm  # noqa: F401

pytestmark = pytest.mark.slow

JOB_DIRECTORY = Path(__file__).parents[2] / "runtime_jobs"
MNIST, WIDE = JOB_DIRECTORY / "mnist.toml", JOB_DIRECTORY / "digits_wide.toml"
SMALL = """
task = "{task}"
[data]
source = "iris"
samples = 30
[model]
{model}
[training]
epochs = 2
batch_size = 12
[device]
backend = "{backend}"
shots = 64
budget_seconds = 100
"""
FRESH = 'kind = "hybrid"\nqubits = 2\nlayers = 1'


@pytest.fixture(autouse=True)
def fake_service(ibm, monkeypatch):  # noqa: F811
    monkeypatch.setitem(qh.Runtime.__init__.__kwdefaults__, "limits", FAST_LIMITS)
    monkeypatch.setattr(manage, "_POLL_SECONDS", 0)
    return ibm


def write_job(task="train", backend="fake_manila", model=FRESH, name="job.toml"):
    Path(name).write_text(SMALL.format(task=task, backend=backend, model=model))
    return name


def invoke_command(*arguments, answer=None):
    return CliRunner().invoke(main, [*map(str, arguments), "--format", "json"], input=answer)


def read_records(*arguments, answer=None):
    result = invoke_command(*arguments, answer=answer)
    assert result.exit_code == 0, (result.output, result.exception)
    return json.loads(result.stdout)


def read_error(*arguments, answer=None):
    result = invoke_command(*arguments, answer=answer)
    assert result.exit_code != 0
    assert isinstance(result.exception, SystemExit), result.exception
    return result.stderr


def load_weights(record):
    return qh.load(Path(record["run_dir"], "model.qh")).state_dict()


@pytest.mark.parametrize(
    "path", sorted({*JOB_DIRECTORY.glob("*.toml")} - {MNIST, WIDE}), ids=lambda path: path.stem
)
def test_example_job_learns_and_matches_estimate(path):
    total = read_records("estimate", path)[-1]
    assert not list(Path().iterdir())
    (result,) = read_records("submit", path)
    assert (result["executions"], result["jobs"]) == (total["executions"], total["jobs"])
    assert result["accuracy"] > 0.7
    with Path(result["run_dir"], "predictions.csv").open() as file:
        hits = [row["target"] == row["prediction"] for row in csv.DictReader(file)]
    assert sum(hits) / len(hits) == result["accuracy"]


def test_the_mnist_job_is_valid_and_takes_every_test_image():
    spec = read_spec(MNIST, JobSpec)
    assert (spec.test_samples, spec.data.samples, spec.data.test_fraction) == (None, None, None)
    assert (spec.device.budget_seconds, spec.device.mitigation) == (180, "auto")


def test_the_wide_job_has_a_qubit_for_each_pixel():
    run = PreparedJob.prepare(read_spec(WIDE, JobSpec)).run
    (qnn,) = circuits_of(run.model)
    assert (qnn.num_qubits, qnn.num_inputs, len(run.test)) == (64, 64, 359)


def test_training_on_emulator_spends_nothing_and_resumes(fake_service, monkeypatch):
    job = Path(write_job("infer", "ibm_beta"))
    (exact,) = read_records("submit", job, "--yes")
    job.write_text('train_on = "twin"' + job.read_text())
    assert "choose another --run-dir" in read_error("submit", job, "--run-dir", exact["run_dir"])
    (unbroken,) = read_records("submit", job, "--yes")
    assert (unbroken["jobs"], unbroken["executions"]) == (1, exact["executions"])
    assert any(
        not torch.equal(expected_value, load_weights(exact)[key])
        for key, expected_value in load_weights(unbroken).items()
    )

    stages, begin_stage = [], DeviceEmulator.begin_stage

    def cut_off_once(emulator, name):
        stages.append(name)
        if len(stages) == 3:
            raise KeyboardInterrupt
        begin_stage(emulator, name)

    monkeypatch.setattr(DeviceEmulator, "begin_stage", cut_off_once)
    # With this clock, a checkpoint is due after every step.
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=count(step=60).__next__))
    command = ("submit", job, "--yes", "--run-dir", "broken")
    read_error(*command)
    assert len(fake_service.jobs) == 2
    (resumed,) = read_records(*command)
    torch.testing.assert_close(load_weights(resumed), load_weights(unbroken), rtol=0, atol=0)
    assert read_records(*command) == [resumed]
    assert stages == ["step 0", "step 1", "step 2", "step 2", "step 3"]
    assert len(fake_service.jobs) == 3


@pytest.mark.parametrize(("task", "model"), [("train", FRESH), ("infer", 'file = "model.qh"')])
def test_train_on_is_refused_where_it_would_do_nothing(task, model):
    job = Path(write_job(task, model=model))
    job.write_text('train_on = "twin"' + job.read_text())
    assert 'train_on needs task = "infer"' in read_error("submit", job)


def test_a_real_device_is_used_only_with_consent(fake_service):
    job = write_job("infer", "ibm_alpha")
    assert read_records("estimate", job)[-1]["jobs"] == 1
    assert "Estimate on ibm_alpha" in read_error("submit", job, answer="n\n")
    assert "Aborted" in read_error("submit", job)
    assert not fake_service.jobs
    (result,) = read_records("submit", job, answer="y\n")
    assert len(fake_service.jobs) == 1
    files = Path(result["run_dir"]).iterdir()
    assert not any(client.TOKEN.encode() in file.read_bytes() for file in files)


def test_a_job_over_its_budget_submits_nothing(fake_service):
    job = write_job(backend="ibm_alpha")
    assert "budget is 10 seconds" in read_error("submit", job, "--yes", "--budget-seconds", 10)
    assert not fake_service.jobs


def test_interrupted_training_resumes_to_the_same_model(fake_service):
    job = write_job(backend="ibm_beta")
    (unbroken,) = read_records("submit", job, "--yes", "--run-dir", "unbroken")
    fake_service.jobs.clear()
    fake_service.inject(
        "after submit", *[None] * 5, lambda: fake_service.jobs[-1].end("Failed", 9, "heat")
    )
    assert "job-5 on ibm_beta failed: Error code 9; heat" in read_error("submit", job, "--yes")
    (resumed,) = read_records("submit", job, "--yes", "--budget-seconds", 200)
    torch.testing.assert_close(load_weights(resumed), load_weights(unbroken), rtol=0, atol=0)
    assert len(fake_service.list_completed_jobs()) == unbroken["jobs"] == 9
    assert read_records("submit", job, "--yes") == [resumed]


def test_detach_collect_and_finish(fake_service):
    fake_service.polls_to_finish = 5
    job = write_job("infer", "least_busy")
    (sent,) = read_records("submit", job, "--yes", "--detach")
    assert [item["state"] for item in read_records("jobs", "list", sent["run_dir"])] == [
        "submitted"
    ]
    (collected,) = read_records("jobs", "collect", sent["run_dir"], "--wait")
    assert (collected["state"], collected["charged_seconds"]) == (
        "done",
        fake_service.jobs[0].seconds,
    )
    assert "accuracy" in read_records("submit", job, "--yes")[0]
    assert len(fake_service.jobs) == 1


def test_a_cancelled_job_is_submitted_again_only_on_request(fake_service):
    fake_service.polls_to_finish = 100
    job = write_job("infer", "ibm_alpha")
    directory = read_records("submit", job, "--yes", "--detach")[0]["run_dir"]
    assert "has no job job-7" in read_error("jobs", "cancel", directory, "job-7")
    assert read_records("jobs", "cancel", directory)[0]["state"] == "cancelled"
    fake_service.polls_to_finish = 1
    assert "job-0 was cancelled" in read_error("submit", job, "--yes")
    read_records("submit", job, "--yes", "--resubmit-cancelled")
    assert [item.status for item in fake_service.jobs] == ["Cancelled", "Completed"]


def test_fine_tuning_moves_a_saved_model_and_never_overwrites_it():
    (first,) = read_records("submit", write_job("infer"), "--run-dir", "first")
    before = Path("first/model.qh").read_bytes()
    tuning = write_job(model='file = "first/model.qh"', name="tune.toml")
    assert "choose another --run-dir" in read_error("submit", tuning, "--run-dir", "first")
    (tuned,) = read_records("submit", tuning, "--gradient", "simulator")
    assert Path("first/model.qh").read_bytes() == before
    old, new = load_weights(first), load_weights(tuned)
    assert 0 < max((new[name] - old[name]).abs().max() for name in old) < 0.05


def test_run_directory_depends_on_settings_not_project_path():
    read_records("submit", write_job("infer"), "--run-dir", "project/first")
    job = write_job("infer", model='file = "first/model.qh"', name="project/job.toml")
    (result,) = read_records("submit", job)
    assert read_records("submit", job, "--shots", 65)[0]["run_dir"] != result["run_dir"]
    Path("project").rename("moved")
    assert read_records("submit", "moved/job.toml") == [result]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shots", "shot", "did you mean 'shots'"),
        ('task = "train"', "", "task is required"),
        ("fake_manila", "fake_manilla", "such as fake_manila"),
        ("shots = 64", "shots = 0", "device.shots"),
        ("shots = 64", "spsa_directions = 2", 'needs gradient = "spsa"'),
        ('"hybrid"\nqubits = 2\nlayers = 1', '"mlp"', "no quantum layer"),
    ],
)
def test_job_file_error_names_cause(old, new, message):
    path = Path(write_job())
    path.write_text(path.read_text().replace(old, new))
    assert message in read_error("submit", path)


def test_usage_error_names_cause():
    assert "--detach is for inference" in read_error("submit", write_job(), "--detach")
    assert "not a run directory" in read_error("jobs", "list", ".")
