"""What release 0.2.0 stored opens whole, and resumes with its own split and nothing run again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import qhybrid as qh
from qhybrid.cli import train
from qhybrid.cli.main import main
from qhybrid.comparison import Comparison, ComparisonSpec
from qhybrid.data import DataSpec
from qhybrid.experiments import executors
from qhybrid.report import Report
from qhybrid.runtime.execution.job_management import list_jobs
from qhybrid.studies import Runner
from qhybrid.training import RunSpec, evaluate, prepare
from qhybrid.training.loop.checkpoint import Checkpoint
from tests.released.journals.work import ROWS
from tests.released.test_runs import read_record, steps  # noqa: F401
from tests.released.version2 import work
from tests.runtime import client
from tests.runtime.fixtures import ibm  # noqa: F401
from tests.runtime.programs import COSINE

pytestmark = pytest.mark.slow

ARCHIVE = zipfile.Path(Path(__file__).with_name("fixtures.zip"))
EXPECTED = json.loads((ARCHIVE / "expected.json").read_text())


@pytest.fixture
def extract(tmp_path, monkeypatch):
    """Extracts the fixtures with the given prefixes into the working directory."""
    monkeypatch.chdir(tmp_path)
    work.write_inputs()

    def extract_members(*prefixes):
        names = ARCHIVE.root.namelist()
        members = [name for name in names if name.startswith(prefixes) and name[-1] != "/"]
        ARCHIVE.root.extractall(members=members)

    return extract_members


def get_directory(name):
    return str(Path(EXPECTED[name]["model"]).parent)


def test_every_model_gives_its_stored_outputs(extract):
    extract("models")
    for name, expected in np.load("models/answers.npz").items():
        qh.save(model := qh.load(f"models/{name}.qh"), "again.qh")
        for item in (model, qh.load("again.qh")):
            actual = work.compute_answer(name, item)
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", work.FITS)
def test_a_checkpoint_of_fit_resumes(extract, steps, name):  # noqa: F811
    extract("checkpoints")
    history = work.fit_network(name, checkpoint=f"checkpoints/{name}.qh", checkpoint_seconds=0)
    assert steps == [3, 4, 5, 6]
    assert history == [pytest.approx(epoch, rel=1e-4) for epoch in EXPECTED[f"fit-{name}"]]


@pytest.mark.parametrize("name", ["parts", "copies", "plates", "photos", "further", "shots"])
def test_a_run_resumes_with_its_own_columns_split_and_penalty(extract, name):
    extract(get_directory(name), "finished")
    actual, notes = read_record(work.RUNS[name])
    assert f"Resuming {get_directory(name)}" in notes
    keys = ["training_samples", "test_samples", "parameters"] + ["test_loss"] * (name != "shots")
    for key in keys:
        assert actual[key] == pytest.approx(EXPECTED[name][key], rel=1e-4)


@pytest.mark.parametrize("name", ["device", "overwrite", "job"])
def test_a_run_on_a_device_resumes_and_repeats_no_job(extract, steps, name):  # noqa: F811
    extract("qhybrid-runs" if name == "job" else name)
    (journal,) = Path().rglob("journal.sqlite")
    tags = [job.tag for job in list_jobs(journal.parent)]
    read_record(work.RUNS[name])
    assert steps[0] == 3
    # One job for each step and one for the scores. The third step had run, but was not saved.
    assert [job.tag for job in list_jobs(journal.parent)][:-2] == tags
    assert len(tags) == 3


def test_a_resumed_run_resumes_a_second_time(extract, monkeypatch):
    extract("runs/parts")
    write = Checkpoint.write

    def write_and_interrupt(self, progress):
        write(self, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write", write_and_interrupt)
        assert CliRunner().invoke(main, work.RUNS["parts"]).exit_code == 1
    actual, notes = read_record(work.RUNS["parts"])
    assert "Resuming runs/parts" in notes
    assert actual["test_loss"] == pytest.approx(EXPECTED["parts"]["test_loss"], rel=1e-4)


def test_a_run_resumes_after_a_failed_overwrite_by_another_command(extract, monkeypatch):
    extract("runs/parts")

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(train, "_fit_and_evaluate", raise_interrupt)
        line = "train --data iris --epochs 1 --out runs/parts --overwrite"
        assert "Aborted" in CliRunner().invoke(main, line).stderr
    actual, notes = read_record(work.RUNS["parts"])
    assert "Resuming runs/parts" in notes
    assert actual["test_loss"] == pytest.approx(EXPECTED["parts"]["test_loss"], rel=1e-4)


def test_a_prepared_run_takes_on_the_split_of_its_checkpoint(extract):
    extract("runs/parts")
    data = DataSpec(source="parts.csv", target="ion")
    spec = RunSpec(data=data, training={"epochs": 2, "batch_size": 16})
    for _ in range(2):  # The second time, the file has the current format version.
        run = prepare(spec, checkpoint="runs/parts/checkpoint.qh")
        run.fit()
        loss = evaluate(run.model, run.test).loss
        assert loss == pytest.approx(EXPECTED["parts"]["test_loss"], rel=1e-4)


def test_prepare_resumes_a_checkpoint_of_another_backend(extract, steps):  # noqa: F811
    extract("shots")
    data = DataSpec(source="parts.csv", target="ion")
    spec = RunSpec(data=data, training={"epochs": 2, "batch_size": 16})
    options = {"backend": qh.Engine(shots=16, seed=0), "gradient": qh.SPSA(seed=0)}
    prepare(spec, checkpoint="shots/checkpoint.qh", **options).fit(checkpoint_seconds=0)
    assert steps[0] == 3


@pytest.fixture
def _no_trials(monkeypatch):
    def refuse_call(call, arrays):
        raise AssertionError(f"{call.function.__name__} ran again")

    monkeypatch.setattr(executors, "execute_call", refuse_call)


@pytest.mark.usefixtures("_no_trials")
@pytest.mark.parametrize("name", work.STUDIES)
def test_a_study_or_comparison_gives_its_table_and_runs_no_trial(extract, name, monkeypatch):
    for method in ("write", "write_figures"):  # Drawing would take most of the time.
        monkeypatch.setattr(Report, method, lambda *arguments: None)
    extract(f"runs/{name}")
    (directory,) = Path("runs").iterdir()
    (directory / "results.json").unlink()
    line = f"{work.STUDIES[name]} --workers 1 --format json"
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    for actual, expected in zip(json.loads(result.stdout), EXPECTED[name], strict=True):
        assert {key: actual[key] for key in expected} == {
            key: pytest.approx(value) for key, value in expected.items()
        }
    assert list(Path("runs").iterdir()) == [directory]


@pytest.mark.usefixtures("_no_trials")
def test_a_comparison_resumes_from_python_without_a_marker(extract):
    extract("runs/compare-copies")
    (directory,) = Path("runs").iterdir()
    for name in ("run.json", "results.json"):
        (directory / name).unlink()
    spec = ComparisonSpec(
        data={"source": "copies.csv", "target": "strength", "task": "regression"},
        model={"qubits": 2},
        training={"epochs": 1},
        compare={"seeds": 2, "device": "none"},
    )
    with Runner(directory) as runner:
        table = Comparison(spec).run(runner).table
    assert [row["model"] for row in table] == [row["model"] for row in EXPECTED["compare-copies"]]


@pytest.mark.usefixtures("_no_trials")
def test_overwriting_a_comparison_keeps_its_report_until_the_new_one_is_written(extract):
    extract("runs/compare-copies")
    (directory,) = Path("runs").iterdir()
    (report := directory / "report.html").write_text("old")
    line = f"{work.STUDIES['compare-copies']} --workers 1 --out {directory} --overwrite"
    assert "ran again" in str(CliRunner().invoke(main, f"{line} --epochs 2").exception)
    assert report.read_text() == "old"
    assert CliRunner().invoke(main, line, catch_exceptions=False).exit_code == 0
    assert "hybrid" in report.read_text()


def test_the_journal_of_a_device_model_replays_its_values(extract):
    extract("journals/model")
    runtime, values = work.run_on_model("journals/model")
    assert_allclose(values, EXPECTED["journals"]["on_model"], atol=1e-12)
    assert runtime.usage.jobs == 3


def test_the_journal_of_a_device_collects_its_unfinished_jobs(extract, ibm):  # noqa: F811
    extract("journals/device")
    ibm.caller = client.INSTANCE
    for job in EXPECTED["journals"]["jobs"]:
        ibm._handle_submit(json.dumps(job["post"]))
        if job["seconds"]:
            ibm.jobs[-1].status, ibm.jobs[-1].seconds = "Completed", job["seconds"]
    assert [job.is_pending for job in ibm.jobs] == [False] * 4 + [True] * 2
    with work.build_device_runtime() as runtime:
        assert_allclose(runtime.run(COSINE, ROWS), EXPECTED["journals"]["finished"], atol=1e-12)
        assert_allclose(runtime.run(COSINE, -ROWS), np.cos(ROWS), atol=0.25)
    assert len(ibm.jobs) == len(ibm.list_completed_jobs()) == 6
