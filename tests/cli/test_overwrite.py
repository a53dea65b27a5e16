"""`--overwrite` keeps the old results until the new run has ended."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from qhybrid.cli import train
from qhybrid.cli.main import main
from qhybrid.files import run_directory as folder
from qhybrid.runtime.execution.job_management import list_jobs
from qhybrid.training.evaluation import plots

pytestmark = pytest.mark.slow

TRAIN = "train --data iris --samples 12 --epochs 1 --out run"
ON_DEVICE = f"{TRAIN} --model qnn --components 2 --frozen --backend fake_manila --shots 8"


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "save_figure", lambda figure, path: path.touch())


def invoke_command(line):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stderr


def interrupt_command(line, owner, name):
    """Run the command until it calls `owner.name`."""

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, raise_interrupt)
        assert "Aborted" in CliRunner().invoke(main, line).stderr


def read_files():
    return {path.name: path.read_bytes() for path in Path("run").glob("[!.]*.*")}


@pytest.mark.parametrize(
    ("step", "note"), [("_fit_and_evaluate", "Writing to"), ("_build_metrics", "Resuming")]
)
def test_old_results_stay_until_the_interrupted_overwrite_has_resumed(step, note):
    invoke_command(TRAIN)
    old = read_files()
    line = f"{TRAIN} --seed 1 --overwrite"
    interrupt_command(line, train, step)
    assert read_files() == old
    assert note in invoke_command(line)
    assert json.loads(read_files()["settings.json"])["training"]["seed"] == 1
    assert read_files()["model.qh"] != old["model.qh"]
    assert not {"checkpoint.qh", folder.STAGING_DIRECTORY} & {
        path.name for path in Path("run").iterdir()
    }


def test_a_crash_while_the_results_are_replaced_loses_no_step():
    invoke_command(TRAIN)
    line = f"{TRAIN} --seed 1 --overwrite"
    interrupt_command(line, folder.shutil, "copyfileobj")
    assert "metrics.json" not in read_files()
    assert "Resuming" in invoke_command(line.removesuffix("--overwrite"))
    assert "metrics.json" in read_files()


def test_a_failed_overwrite_leaves_an_unfinished_run_and_its_jobs():
    interrupt_command(ON_DEVICE, train, "_build_metrics")
    jobs = list_jobs(Path("run"))
    interrupt_command(f"{ON_DEVICE} --seed 1 --overwrite", train, "_fit_and_evaluate")
    assert "Resuming" in invoke_command(ON_DEVICE)
    assert list_jobs(Path("run")) == jobs


def test_the_old_run_is_refused_once_an_overwrite_has_submitted_jobs():
    interrupt_command(ON_DEVICE, train, "_build_metrics")
    overwrite = f"{ON_DEVICE} --seed 1 --overwrite"
    interrupt_command(overwrite, train, "_build_metrics")
    jobs = list_jobs(Path("run"))
    assert "interrupted --overwrite" in CliRunner().invoke(main, ON_DEVICE).stderr
    assert "Resuming" in invoke_command(overwrite)
    assert list_jobs(Path("run")) == jobs


def test_an_overwrite_interrupted_after_its_last_job_repeats_none_and_keeps_journals():
    invoke_command(ON_DEVICE)
    old = list_jobs(Path("run"))
    interrupt_command(f"{ON_DEVICE} --overwrite", train, "_build_metrics")
    new = list_jobs(Path("run"))
    invoke_command(f"{ON_DEVICE} --overwrite")
    assert list_jobs(Path("run")) == new != old

    invoke_command(f"{TRAIN} --overwrite")
    assert [name for name in sorted(read_files()) if "journal" in name] == [
        "journal-earlier-2.sqlite",
        "journal-earlier.sqlite",
    ]


def test_compare_refuses_the_directory_of_an_interrupted_training():
    interrupt_command(TRAIN, train, "_build_metrics")
    result = CliRunner().invoke(main, "compare --data iris --device none --out run")
    assert "checkpoint.qh of another run" in result.stderr
    assert "Resuming" in invoke_command(TRAIN)
