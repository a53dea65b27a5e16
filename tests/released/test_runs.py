"""Model files, checkpoints and run folders of release 0.1.0 open whole, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.data import DataSpec, load_split
from qhybrid.models import ModelSpec, circuits_of
from qhybrid.runtime.execution.job_management import list_jobs
from qhybrid.training import RunSpec, evaluate, prepare
from qhybrid.training.loop.checkpoint import Checkpoint
from qhybrid.training.runs.job_file import JobSpec, PreparedJob
from tests.released.write_runs import HERE, RUNS, answer, fit_network, write_inputs

COMMANDS = HERE / "commands"
UNBROKEN = json.loads((COMMANDS / "unbroken.json").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    for stored in (COMMANDS / "project").iterdir():
        shutil.copytree(stored, stored.name.removeprefix("_"))
    for path in Path().rglob("settings.json"):
        path.write_text(path.read_text().replace("PROJECT", str(tmp_path)))


@pytest.fixture
def steps(monkeypatch):
    """The numbers of the steps that get a checkpoint."""
    done, write = [], Checkpoint.write
    monkeypatch.setattr(
        Checkpoint, "write", lambda self, state: (done.append(state.done), write(self, state))
    )
    return done


def read_record(line):
    result = CliRunner().invoke(main, f"{line} --format json", catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)[0], result.stderr


@pytest.mark.parametrize("path", sorted(HERE.glob("models/*.qh")), ids=lambda path: path.stem)
def test_model_gives_stored_outputs(path, tmp_path):
    expected = np.load(HERE / "models/answers.npz")[path.stem]
    qh.save(model := qh.load(path), tmp_path / "again.qh")
    for item in (model, qh.load(tmp_path / "again.qh")):
        np.testing.assert_allclose(answer(path.stem, item), expected, rtol=1e-4, atol=1e-5)


def test_a_checkpoint_of_fit_resumes(tmp_path, steps):
    path = shutil.copy(COMMANDS / "checkpoint.qh", tmp_path)
    history = fit_network(checkpoint=path, checkpoint_seconds=0)
    assert steps == [3, 4, 5, 6]
    assert [item["loss"] for item in history] == pytest.approx(
        [item["loss"] for item in UNBROKEN["fit"]], rel=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["table", "images"])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_run_resumes_with_its_own_columns_split_and_model(project, name, is_named):
    expected = UNBROKEN[name]
    out = f" --out {Path(expected['model']).parent}" if is_named else ""
    actual, notes = read_record(RUNS[name] + out)
    assert "Resuming" in notes
    assert actual["model"] == expected["model"]
    for key in ("training_samples", "parameters", "test_loss", "test_accuracy"):
        assert actual[key] == pytest.approx(expected[key], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["device", "job"])
def test_a_run_on_a_device_resumes_and_repeats_no_job(project, steps, name):
    (folder,) = Path().glob("runs/iris" if name == "device" else "qhybrid-runs/*")
    before = list_jobs(folder)
    read_record(RUNS[name])
    assert steps == [3, 4]
    # One job for each step and one for the scores. The third step had run, but was not saved.
    assert len(before) == 3
    assert [job.tag for job in list_jobs(folder)][:-2] == [job.tag for job in before]
    assert (folder / "model.qh").exists()


@pytest.mark.parametrize(
    ("model", "marker", "sizes"),
    [
        (
            {"qubits": 36},
            "cc177e9344d3c28d2a87e9fd7c7b69b566ad43a626858c090f7dd088f8aec921",
            (4, 216),
        ),
        (
            {"kind": "qnn", "circuit": "alam_classifier:num_qubits=32"},
            "acd8b972ebc54a56392a9365608637901face2d82ef7225e7553ca07c28d15a5",
            (8, 192),
        ),
    ],
)
def test_wide_job_keeps_directory_and_defaults(project, model, marker, sizes):
    (folder := Path("qhybrid-runs/wide-fake_fez-old").absolute()).mkdir()
    (folder / "job.json").write_text(json.dumps({"version": 1, "fingerprint": marker}))
    job = PreparedJob.prepare(JobSpec(task="train", data={"samples": 100}, model=model), "wide")
    (qnn,) = circuits_of(job.run.model)
    assert (job.directory, (qnn.num_inputs, qnn.num_weights)) == (folder, sizes)


def test_a_prepared_run_takes_on_the_model_of_its_checkpoint(project, steps):
    data = DataSpec(source="parts.csv", target="grade", seed=3)
    training = {"epochs": 2, "batch_size": 8, "seed": 3}
    with pytest.raises(ValueError, match="other settings"):
        prepare(RunSpec(data=data)).fit(checkpoint="runs/parts/checkpoint.qh")
    spec, path = RunSpec(data=data, training=training), Path("runs/parts/checkpoint.qh")
    content = path.read_bytes()
    with pytest.raises(ValueError, match=r"prepare\(spec, checkpoint='runs.+checkpoint\.qh'\)"):
        prepare(spec).fit(checkpoint=path)
    assert path.read_bytes() == content
    run = prepare(spec, checkpoint=path)
    model = run.model
    run.fit(checkpoint_seconds=0)
    assert steps == [3, 4, 5, 6]
    assert evaluate(model, run.test).loss == pytest.approx(UNBROKEN["table"]["test_loss"], rel=1e-4)


def test_other_settings_do_not_reuse_version1_directory(project):
    assert "Resuming" not in read_record(f"{RUNS['table']} --layers 1")[1]
    result = CliRunner().invoke(main, f"{RUNS['table']} --layers 1 --out runs/parts")
    assert "of another run" in result.stderr


def score_saved_model(path):
    return prepare(RunSpec(data=DataSpec(source="iris"), model=ModelSpec(file=path)))


def test_a_model_takes_its_split_from_the_settings_beside_it(tmp_path):
    run = score_saved_model(COMMANDS / "finished/model.qh")
    held_out = load_split(DataSpec(source="iris", seed=7)).test
    assert run.is_held_out
    assert sorted(run.test.inputs.tolist()) == sorted(held_out.inputs.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("sibling_file", ["nothing", "another model's settings"])
def test_score_without_matching_settings_is_not_held_out(tmp_path, sibling_file):
    if sibling_file != "nothing":
        shutil.copytree(COMMANDS / "finished", tmp_path, dirs_exist_ok=True)
    run = score_saved_model(shutil.copy(HERE / "models/hybrid.qh", tmp_path / "model.qh"))
    assert not run.is_held_out
    assert "not a held-out one" in run.notes[-1]


@pytest.mark.slow
def test_rows_that_have_moved_are_noticed_without_the_metrics(tmp_path):
    for name in ("model.qh", "settings.json"):
        shutil.copy(COMMANDS / "finished" / name, tmp_path)
    assert score_saved_model(tmp_path / "model.qh").is_held_out
    # Another seed picks other rows, just as the same seed does from a table that was sorted.
    settings = json.loads((tmp_path / "settings.json").read_text())
    settings["data"]["seed"] += 1
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    assert not score_saved_model(tmp_path / "model.qh").is_held_out
