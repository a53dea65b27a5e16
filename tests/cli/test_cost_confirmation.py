"""Every command reaches a real device the same way: priced, checked, and with consent."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.data import DataSpec
from qhybrid.runtime.execution.job_management import list_jobs
from qhybrid.runtime.execution.job_tracker import JobTracker
from qhybrid.training import RunSpec, prepare
from tests.runtime.fixtures import FAST_LIMITS, ibm  # noqa: F401

pytestmark = pytest.mark.slow

SMALL = "--data iris --samples 12 --qubits 2 --layers 1 --epochs 2"
DEVICE = "--backend ibm_beta --shots 16"
JOB = 'task = "infer"\n[data]\nsource = "iris"\n[model]\nfile = "model.qh"'
COMMANDS = {
    "train": f"train {SMALL} {DEVICE} --out run",
    "predict": f"predict model.qh rows.csv {DEVICE}",
    "submit": f"submit job.toml {DEVICE}",
}


@pytest.fixture(autouse=True)
def fake_service(ibm, monkeypatch):  # noqa: F811
    monkeypatch.setitem(qh.Runtime.__init__.__kwdefaults__, "limits", FAST_LIMITS)
    run = prepare(RunSpec(data=DataSpec(source="iris"), model={"qubits": 2, "layers": 1}))
    qh.save(run.model, "model.qh")
    names = ",".join(column.name for column in run.model.schema.columns)
    Path("rows.csv").write_text(f"{names}\n5.0,3.5,1.4,0.2\n")
    Path("job.toml").write_text(JOB)
    return ibm


def invoke_command(line, budget=100, answer=None):
    line = f"{line} --budget-seconds {budget}"
    return CliRunner().invoke(main, line, input=answer, catch_exceptions=False)


@pytest.mark.parametrize("name", COMMANDS)
def test_submission_requires_budget_and_confirmation_and_is_not_repeated(fake_service, name):
    line = COMMANDS[name]
    assert "budget" in invoke_command(f"{line} --yes", budget=5 if name == "train" else 1).stderr
    for answer in (None, "n\n"):
        refused = invoke_command(line, answer=answer)
        assert refused.exit_code == 1
        assert "Estimate on ibm_beta" in refused.stderr
    assert not fake_service.jobs
    assert not Path("run").exists()

    done = invoke_command(line, answer="y\n")
    assert done.exit_code == 0, done.stderr
    jobs = 5 if name == "train" else 1
    assert len(fake_service.jobs) == jobs
    assert re.search(f"Estimate on ibm_beta: .* in {jobs} job", done.stderr)
    assert re.search(f"Spent on ibm_beta: .* in {jobs} job", done.stderr)
    invoke_command(f"{line} --yes")
    assert len(fake_service.jobs) == jobs


def test_confirmed_overwrite_uses_fresh_shots_and_budget(fake_service):
    line = COMMANDS["train"]
    assert invoke_command(f"{line} --yes", budget=18).exit_code == 0
    assert invoke_command(f"{line} --overwrite", answer="n\n").exit_code == 1
    assert Path("run/model.qh").exists()
    assert invoke_command(f"{line} --overwrite --yes", budget=18).exit_code == 0
    assert (len(fake_service.jobs), len(list_jobs(Path("run")))) == (10, 5)


def test_a_run_with_jobs_in_flight_is_not_overwritten(fake_service):
    fake_service.polls_to_finish = 1000
    assert invoke_command(f"{COMMANDS['submit']} --yes --detach --run-dir run").exit_code == 0
    assert "in flight" in invoke_command(f"{COMMANDS['train']} --overwrite --yes").stderr
    assert len(fake_service.jobs) == len(list_jobs(Path("run"))) == 1


def interrupt_command(line, monkeypatch):
    """Stop a command with Ctrl-C while it waits for a job."""

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JobTracker, "refresh", interrupt)
        assert invoke_command(f"{line} --yes").exit_code == 1


def test_overwrite_resumes_and_keeps_initial_model(fake_service, monkeypatch):
    Path("run").mkdir()
    Path("model.qh").rename("run/model.qh")
    line = f"train --data iris --samples 12 --epochs 1 --from run/model.qh {DEVICE} --out run"
    interrupt_command(f"{line} --overwrite", monkeypatch)
    assert len(fake_service.jobs) == 1
    assert invoke_command(f"{line} --overwrite --yes").exit_code == 0
    assert len(fake_service.jobs) == len(list_jobs(Path("run"))) == 3


@pytest.mark.parametrize("name", ["train", "predict"])
def test_a_cancelled_job_is_submitted_again_as_the_error_advises(fake_service, monkeypatch, name):
    interrupt_command(COMMANDS[name], monkeypatch)
    fake_service.jobs[0].end("Cancelled")
    assert "--resubmit-cancelled" in invoke_command(f"{COMMANDS[name]} --yes").stderr
    assert invoke_command(f"{COMMANDS[name]} --yes --resubmit-cancelled").exit_code == 0


@pytest.mark.parametrize("name", ["train", "submit"])
def test_session_closes_before_local_postprocessing(fake_service, monkeypatch, name):
    is_open = []

    def note(*_):
        is_open.extend(session["accepting_jobs"] for session in fake_service.sessions.values())

    monkeypatch.setattr(
        f"qhybrid.training.runs.{'artifacts' if name == 'train' else 'job_file'}.write_records",
        note,
    )
    assert invoke_command(f"{COMMANDS[name]} --yes --mode session").exit_code == 0
    assert set(is_open) == {False}
