"""The scores and predictions of the commands, compared with scikit-learn's."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from qhybrid.cli.main import main

pytestmark = pytest.mark.slow


def run_command(command):
    result = CliRunner().invoke(main, f"{command} --format json", catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def read_columns(path):
    with open(path) as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("scores"), np.random.default_rng(0)
    is_broken = np.arange(300) % 10 == 0
    lines = [
        f"{generator.normal(50 + 2 * broken):.3f},{generator.choice(['A', 'B'])},"
        f"{['ok', 'worn'][broken]}"
        for broken in is_broken.tolist()
    ]
    (directory / "parts.csv").write_text("\n".join(["torque,maker,state", *lines]))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        yield run_command("train --data parts.csv --target state --epochs 20 --qubits 2 --out run")[
            0
        ]


def test_scores_match_written_predictions(run):
    table = read_columns("run/predictions.csv")
    targets, predictions, worn = (
        table["target"],
        table["prediction"],
        table["p(worn)"].astype(float),
    )
    assert run["test_accuracy"] == metrics.accuracy_score(targets, predictions)
    assert run["test_balanced_accuracy"] == metrics.balanced_accuracy_score(targets, predictions)
    assert run["test_recall"]["worn"] == metrics.recall_score(
        targets, predictions, pos_label="worn"
    )
    assert run["test_auc"] == pytest.approx(metrics.roc_auc_score(targets == "worn", worn))
    assert (run["guess_accuracy"], run["guess_balanced_accuracy"]) == (0.9, 0.5)
    np.testing.assert_allclose(
        table["probability"].astype(float), np.where(predictions == "worn", worn, 1 - worn)
    )


def test_worst_errors_are_misclassified_and_list_their_inputs(run):
    table, lines = (
        read_columns("run/worst-mistakes.csv"),
        Path("parts.csv").read_text().splitlines(),
    )
    assert (table["target"] != table["prediction"]).all()
    for index, name in enumerate(table["sample"]):
        torque, maker, state = lines[int(name.rpartition(":")[2]) - 1].split(",")
        assert float(table["torque"][index]) == float(torque)
        assert (table["maker"][index], table["target"][index]) == (maker, state)


def test_submit_writes_exact_and_device_predictions(run):
    job = '[data]\nsource = "parts.csv"\ntarget = "state"\n[model]\nfile = "run/model.qh"'
    Path("job.toml").write_text(f'task = "infer"\n{job}\n[device]\nbackend = "fake_manila"')
    (result,) = run_command("submit job.toml --shots 2")
    table, expected = (
        read_columns(f"{result['run_dir']}/predictions.csv"),
        read_columns("run/predictions.csv"),
    )
    np.testing.assert_array_equal(table["exact_prediction"], expected["prediction"])
    assert result["exact_balanced_accuracy"] == run["test_balanced_accuracy"]
    assert result["accuracy"] == np.mean(table["prediction"] == table["target"])


def test_predict_flags_row_outside_training_range(run):
    Path("new.csv").write_text("torque,maker\n51,A\n0.051,B\n")
    predictions = run_command("predict run new.csv")
    assert [record["outside_training_range"] for record in predictions] == ["", "torque"]
