import json
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from qhybrid.cli.main import main
from qhybrid.studies import Runner
from qhybrid.studies.basilewitsch import Settings
from qhybrid.studies.basilewitsch.random_search import compare_random_networks
from tests.studies.basilewitsch.test_data import write_class_directories


def invoke_study(output_directory, *options):
    return CliRunner().invoke(
        main, ["study", "basilewitsch", "--out", str(output_directory), *options]
    )


@pytest.mark.slow
def test_quick_study_writes_all_figures_and_subset_run_reuses_trials(tmp_path):
    options = "--quick", "--dimensions=2", "--layers=1", "--format=json"
    result = invoke_study(tmp_path, *options)
    assert result.exit_code == 0, result.output
    table = json.loads(result.stdout)
    assert Counter(row["method"] for row in table) == {1: 3, 2: 2}
    assert all(row["best_quantum"] > 0.9 for row in table if row["data"].startswith("digits"))
    numbers = {path.name.split("-")[0] for path in (tmp_path / "figures").iterdir()}
    assert numbers == {f"fig{number}" for number in (1, *range(4, 13))}

    details = json.loads((tmp_path / "results.json").read_text())["details"]
    native_accuracies = {
        (record["data"], record.get("seed")): record["accuracy"] for record in details["networks"]
    }
    assert len(details["transfers"]) == 3 * 3 * 3
    for record in details["transfers"]:
        assert (record["origin_data"], record["seed"]) in native_accuracies

    stored = set((tmp_path / "trials").rglob("*"))
    again = invoke_study(tmp_path, *options, "--methods=2")
    accuracies = [row["mean_quantum"] for row in json.loads(again.stdout)]
    assert accuracies == [row["mean_quantum"] for row in table[-2:]]
    assert set((tmp_path / "trials").rglob("*")) == stored


@pytest.mark.slow
def test_study_clips_sizes_to_small_image_directory(tmp_path):
    image_directory = write_class_directories(tmp_path / "a $\\x$ &", {"bad": 15, "good": 15})
    options = ["--data", image_directory, "--methods", "2", "--image-size", "4x6", "--layers", "1"]
    result = invoke_study(tmp_path / "out", "--quick", *options, "--format", "json")
    assert result.exit_code == 0, result.output
    assert [row["N"] for row in json.loads(result.stdout)] == [30]
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&amp;: grey images of 4x6" in page
    assert "lowered to N = 30" in page


def test_version1_directory_keeps_its_preset(tmp_path, monkeypatch):
    received_settings = []

    def record_settings(settings, runner):
        received_settings.append((settings.data[-1], settings.convolution_sizes))
        raise ValueError("enough")

    monkeypatch.setattr("qhybrid.studies.basilewitsch.run", record_settings)
    with zipfile.ZipFile(Path(__file__).parents[2] / "released" / "trials.zip") as archive:
        archive.extractall(tmp_path)
    for name in ("study-basilewitsch-quick", "new"):
        invoke_study(tmp_path / "runs" / name, "--laptop")
    assert received_settings == [("elpv", (200,)), ("elpv-clear", (100, 200, 500))]


@pytest.mark.parametrize(
    ("max_qubits", "families"),
    [(None, {"classical"}), (4, {"classical", "quantum", "hubregtsen"})],
)
def test_circuits_above_eight_features_require_max_qubits(max_qubits, families):
    small = {"sizes": [20], "models": 2, "starts": 1, "epochs": 1, "literature_layers": [1]}
    with Runner() as runner:
        settings = Settings(dimensions=[16], max_qubits=max_qubits, **small)
        networks = compare_random_networks([], settings, runner).networks
    assert {record["family"] for record in networks} == families
    assert all(record.get("num_qubits", 0) <= 4 for record in networks)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sizes", "55"], "multiple of 10"),
        (["--kernels", "5"], "kernels"),
        (["--data", "hypercube", "--methods", "2"], "needs images"),
        (["--data", "mnsit"], "did you mean 'mnist'"),
        (["--data", "iris"], "iris"),
        (["--classes", "3,8"], "your own images"),
        (["--dimensions", "128"], "at most 64 principal components"),
        (["--laptop"], "not both"),
    ],
)
def test_invalid_option_error_names_cause(tmp_path, options, cause):
    result = invoke_study(tmp_path, "--quick", *options)
    assert result.exit_code != 0
    assert cause in result.stderr
