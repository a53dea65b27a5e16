import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from qhybrid.cli.main import main

pytestmark = pytest.mark.slow

JOB = """task = "infer"
data.source = "iris"
model.file = "run/model.qh"
device = { backend = "fake_manila", shots = 64 }
"""


def invoke_command(line):
    return CliRunner().invoke(main, line)


@pytest.fixture(scope="module", autouse=True)
def _trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("estimate"))
        assert invoke_command("train --data iris --qubits 2 --epochs 60 --out run").exit_code == 0
        Path("job.toml").write_text(JOB)
        Path("untrained.toml").write_text(JOB.replace('model.file = "run/model.qh"', ""))
        yield


def test_json_output_holds_either_estimate_or_advice():
    both = invoke_command("estimate job.toml --devices fake_lima --format json")
    inference, total = json.loads(both.stdout)
    assert list(total) == ["stage", "executions", "jobs", "qpu_seconds"]
    assert "of the free plan" in both.stderr
    assert invoke_command("estimate job.toml --no-advice --format json").stdout == both.stdout

    advice = invoke_command("estimate job.toml --devices fake_lima --advice --format json").stdout
    rows = {(row["device"], row["shots"]): row for row in json.loads(advice)}
    assert {device for device, _ in rows} == {"fake_manila", "fake_lima"}
    assert rows["fake_manila", 64]["qpu_seconds"] == inference["qpu_seconds"]
    assert not Path("qhybrid-runs").exists()


@pytest.mark.parametrize("source", ["run", "run/model.qh"])
def test_run_estimate_equals_job_file_estimate(source):
    options = "--backend fake_manila --shots 64 --no-advice --format json"
    actual, expected = (
        invoke_command(f"estimate {item} {options}") for item in (source, "job.toml")
    )
    assert json.loads(actual.stdout) == json.loads(expected.stdout)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("untrained.toml --advice", "needs a trained model"),
        (".", "lacks the model.qh"),
        ("run --devices fake_fz", "unknown device"),
    ],
)
def test_invalid_advice_request_is_rejected(line, cause):
    result = invoke_command(f"estimate {line}")
    assert result.exit_code == 1
    assert cause in result.stderr
