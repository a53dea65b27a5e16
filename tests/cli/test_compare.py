import csv
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from qhybrid.cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_compare(options):
    return CliRunner().invoke(main, f"compare --workers 1 --format json {options}")


def test_a_regression_is_reported_resumed_and_not_overwritten():
    inputs = np.random.default_rng(0).normal(size=(100, 2))
    table = np.column_stack([inputs, 5000 + inputs @ [30, -20]])
    np.savetxt("a&b.csv", table, delimiter=",", header="u,v,load", comments="")
    line = "--data a&b.csv --target load --seeds 2 --epochs 40 --device none --out here"
    first = invoke_compare(line)
    scores = {record["model"]: record["r2"] for record in json.loads(first.stdout)}
    assert scores["scikit-learn"] > 0.99
    assert scores["hybrid"] > 0.5
    assert scores["constant guess"] <= 0
    rows = list(csv.DictReader(Path("here/predictions.csv").read_text().splitlines()))
    assert len(rows) == 20
    assert all(abs(float(row["scikit-learn"]) - float(row["target"])) < 5 for row in rows)
    assert np.mean([float(row["prediction"]) for row in rows]) == pytest.approx(5000, abs=30)
    assert "help on a&amp;b.csv?" in Path("here/report.html").read_text()
    assert "Is the hybrid better than “constant guess”? " in first.stderr

    again = invoke_compare(line)
    assert again.stdout == first.stdout
    assert "18 stored earlier" in again.stderr
    np.savetxt("a&b.csv", table[::-1], delimiter=",", header="u,v,load", comments="")
    assert "--overwrite" in invoke_compare(line).stderr


def test_every_model_recalls_rare_class_and_predicts_each_row():
    generator = np.random.default_rng(0)
    is_rare = np.arange(600) % 20 == 0
    rows = generator.normal(size=(600, 2)) + 1.5 * is_rare[:, None]
    labels = np.where(is_rare, "<b>bad", "=good")
    lines = [f"{u},{v},{label}" for (u, v), label in zip(rows, labels, strict=True)]
    Path("t.csv").write_text("\n".join(["u,v,grade", *lines]))
    line = "--data t.csv --target grade --folds 3 --seeds 2 --epochs 30 --device none --out here"
    *models, constant_baseline = json.loads(invoke_compare(line).stdout)

    assert (constant_baseline["accuracy"], constant_baseline["balanced_accuracy"]) == pytest.approx(
        (0.95, 0.5)
    )
    # The best rule finds 86% of each class, and the plain argmax under half of the rare one.
    for record in models:
        assert min(record["recall"].values()) > 0.65
        assert record["balanced_accuracy"] == pytest.approx(np.mean([*record["recall"].values()]))
        # A kernel's margins fall again far from its samples, which costs it some of the ranking.
        assert record["auc"] > (0.8 if "kernel" in record["model"] else 0.85)
    predictions = list(csv.DictReader(Path("here/predictions.csv").read_text().splitlines()))
    assert len({row["sample"] for row in predictions}) == 600
    assert {row["target"] for row in predictions} == {"<b>bad", "'=good"}
    assert np.mean([float(row["p(<b>bad)"]) for row in predictions]) == pytest.approx(
        0.05, abs=0.03
    )
    page = Path("here/report.html").read_text()
    assert "worst mistakes" in page
    assert "&lt;b&gt;bad" in page
    assert "<b>" not in page


CIRCUIT = """OPENQASM 3; include "stdgates.inc"; input float x0; input float w0; qubit q;
ry(x0) q; ry(w0) q; ry(0.3) q;"""


def test_files_are_identified_by_content_not_path():
    def run(directory, circuit):
        Path(directory).mkdir()
        rows = [f"{index % 7},{index % 5},{'ab'[index % 2]}" for index in range(40)]
        Path(directory, "parts.csv").write_text("\n".join(["u,v,grade", *rows]))
        Path(directory, "c.qasm").write_text(circuit)
        files = f"--data {directory}/parts.csv --target grade --circuit {directory}/c.qasm"
        assert invoke_compare(f"{files} --seeds 2 --epochs 1 --device none").exit_code == 0
        return set(Path("runs").glob("*/trials/*.json"))

    first = run("here", CIRCUIT)
    assert run("there", f"// A comment.\n{CIRCUIT}") == first
    assert len(run("edited", CIRCUIT.replace("0.3", "2.0"))) == 2 * len(first)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model mlp", "no quantum layer"),
        ("--model quanv", "needs images"),
        ("--from model.qh", "no model file"),
        ("--device ibm_fez", "takes a device model"),
        ("--set compare.device=ibm_fez", "compare.device"),
        ("--seeds 1", "compare.seeds"),
        ("--folds 1", "compare.folds"),
        ("--samples 30 --folds 31", "31 folds"),
        ("--samples 9", "5 test samples"),
    ],
)
def test_invalid_comparison_is_rejected(options, cause):
    result = invoke_compare(f"--data iris {options}")
    assert result.exit_code == 1
    assert cause in result.stderr
