"""trials.zip holds the trials and results.json that release 0.1.0 wrote for these commands.

Each array in their keys is either exact on any CPU, or is read from an earlier stored trial.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from pydantic import create_model

from qhybrid.cli.main import main
from qhybrid.comparison import ComparisonSpec
from qhybrid.data.schema import create_numbered_schema
from qhybrid.experiments import executors
from qhybrid.experiments.trial import execute_call
from qhybrid.studies import Runner, Trial, derive_seed
from qhybrid.studies.kashif import Candidate, Protocol
from qhybrid.training import TrainingSpec
from tests.experiments.sample_trials import compute_sum

pytestmark = pytest.mark.slow

COMMANDS = {
    "study-alam": "study alam --quick --sets 1+7 --seeds 1 --samples 40 --epochs 1 --dimensions 2 "
    "--autoencoder-epochs 1 --reducer-samples 16 --filters trainable",
    "study-kashif": "study kashif --quick --data iris --features 2 --families classical,sel "
    "--widths 4 --qubits 2 --layers 1 --epochs 2",
    "study-basilewitsch": "study basilewitsch --quick --models 1 --dimensions 2 --sizes 20 "
    "--starts 1 --epochs 1 --layers 1 --reducers pca",
    "compare-iris": "compare --data iris --seeds 2 --epochs 1 --qubits 2 --device fake_manila "
    "--device-samples 2 --shots 16",
    "compare-digits": "compare --data digits --classes 3,8 --samples 60 --kernel-size 4 --seeds 2 "
    "--epochs 1 --device none",
}


@pytest.fixture(autouse=True)
def _version1_runs(tmp_path, monkeypatch):
    def refuse(call, arrays):
        raise AssertionError(f"{call.function.__name__} ran again")

    with zipfile.ZipFile(Path(__file__).with_name("trials.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(executors, "execute_call", refuse)


def invoke_command(name, options=""):
    line = f"{COMMANDS[name]} --workers 1 --format json {options}"
    return CliRunner().invoke(main, line, catch_exceptions=False)


def read_stored_table(name):
    (directory,) = Path("runs").glob(f"{name}-*")
    table = json.loads((directory / "results.json").read_text())["table"]
    return directory, [pytest.approx(row) for row in table]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_gives_the_same_table_and_runs_nothing(name):
    directory, table = read_stored_table(name)
    assert json.loads(invoke_command(name).stdout) == table
    assert (directory / "report.html").exists()


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize("out", ["", "--out mine"])
def test_comparison_resumes_repeatedly(out, is_finished):
    directory, table = read_stored_table("compare-digits")
    if not is_finished:
        (directory / "results.json").unlink()
    if out:
        directory.rename("mine")
    for _ in range(2):
        assert json.loads(invoke_command("compare-digits", out).stdout) == table


def test_other_comparison_does_not_reuse_directory():
    directory, _ = read_stored_table("compare-digits")
    assert "--overwrite" in invoke_command("compare-digits", f"--out {directory} --epochs 2").stderr


def test_a_users_own_trial_is_found():
    specs = [ComparisonSpec(training=TrainingSpec(epochs=3)), {"schema": create_numbered_schema(1)}]
    with Runner("runs/own") as runner:
        (result,) = runner.run([Trial(compute_sum, {"values": np.arange(4.0), "specs": specs})])
    assert (result["sum"], result["values"].tolist()) == (6, [0, 1, 2, 3])


def test_seeds_keep_their_released_values():
    assert derive_seed(0, "a", {"b": 1.5, "a": None}) == 1066351946
    assert derive_seed(TrainingSpec()) == 103378053
    assert derive_seed(ComparisonSpec(), create_numbered_schema(1)) == 1742072389
    assert derive_seed(Candidate(family="sel", shape=(3, 1)), Protocol()) == 3845001642


def test_a_later_field_counts_only_when_it_is_set():
    later = create_model(
        "TrainingSpec", __base__=TrainingSpec, __module__="qhybrid.x", patience=(int, 5)
    )

    def names(spec):
        trial = Trial(compute_sum, {"specs": [spec]})
        return trial.key, trial.released_key, derive_seed(spec)

    assert names(later()) == names(TrainingSpec())
    assert not set(names(later(patience=1))) & set(names(TrainingSpec()))


@pytest.mark.parametrize("name", ["compare-iris", "compare-digits"])
def test_comparison_runs_only_missing_trials_with_version1_rules(name, monkeypatch):
    directory, table = read_stored_table(name)
    lost = []
    for path in directory.glob("trials/*.json"):
        settings = json.loads(path.read_text())["trial"]["settings"]
        is_baseline = settings.get("contender") in ("no entanglement", "classical network")
        if is_baseline or settings.get("family") == "RBF SVM" or "settings" in settings:
            lost.append(path.unlink())
    calls = []
    monkeypatch.setattr(
        executors, "execute_call", lambda *given: calls.append(0) or execute_call(*given)
    )
    actual = json.loads(invoke_command(name).stdout)
    assert len(calls) == len(lost)
    for row, before in zip(actual, table, strict=True):
        assert row["setting"] == before.expected["setting"]
        assert row["accuracy"] == pytest.approx(before.expected["accuracy"])


def test_new_comparison_ignores_version1_trials():
    directory, _ = read_stored_table("compare-digits")
    for options in ("--epochs 2", "--folds 2"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(executors, "execute_call", execute_call)
            result = invoke_command("compare-digits", f"--out {directory} --overwrite {options}")
        assert "balanced_accuracy" in json.loads(result.stdout)[0]
        assert "stored earlier" not in result.stderr
