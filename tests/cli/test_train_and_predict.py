import csv
import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from filelock import FileLock
from PIL import Image

from qhybrid.cli import progress
from qhybrid.cli.main import main
from qhybrid.training import load_predictor
from qhybrid.training.loop.checkpoint import Checkpoint

pytestmark = pytest.mark.slow

IRIS = "train --data iris --epochs 4"


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def read_records(line):
    result = invoke_command(f"{line} --format json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def read_error(line):
    result = invoke_command(line)
    assert result.exit_code == 1
    return result.stderr.splitlines()[-1]


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


def test_image_directory_trains_and_predicts_on_noisy_device():
    random = np.random.default_rng(0)
    for label, row in (("top", 0), ("=$bottom^$", 3)):
        Path("parts", label).mkdir(parents=True)
        for index in range(10):
            pixels = random.integers(0, 60, (4, 4), dtype=np.uint8)
            pixels[row] = 255
            Image.fromarray(pixels).save(f"parts/{label}/{index}.png")
    (summary,) = read_records("train --data parts --epochs 30 --layers 1 --check-on fake_manila")
    assert summary["test_accuracy"] == summary["checked_accuracy_on_fake_manila"] == 1
    assert read_metrics("runs/parts")["confusion_matrix"] == [[2, 0], [0, 2]]
    assert read_metrics("runs/parts")["transpile_report"][0]["qubits"] == 4
    assert {path.stem for path in Path("runs/parts").glob("*.png")} == {
        "learning-curves",
        "confusion-matrix",
        "feature-maps",
    }

    Image.open("parts/top/0.png").resize((8, 8)).convert("RGB").save("large.JPG")
    Image.fromarray(pixels.astype(np.uint16) * 257).save("deep.tiff")
    for backend in ("engine", "aer"):
        actual = read_records(
            f"predict runs/parts large.JPG deep.tiff parts/top --backend {backend}"
        )
        assert [record["prediction"] for record in actual] == ["top", "=$bottom^$"] + ["top"] * 10
    assert "'=$bottom^$" in invoke_command("predict runs/parts deep.tiff --format csv").stdout


def test_regression_predicts_with_reordered_columns():
    rows = [(x, maker, 10 * x + 50 * (maker == "B")) for x in range(30) for maker in "AB"]
    Path("parts.csv").write_text(
        "size;maker;price\n" + "".join(f"{x},5;{m};{y}\n" for x, m, y in rows)
    )
    Path("run.toml").write_text(
        '[data]\nsource = "parts.csv"\ntarget = "price"\n[training]\nepochs = 1'
    )
    (summary,) = read_records("train run.toml --epochs 150 --set training.learning_rate=0.03")
    assert summary["test_r2"] > 0.99
    Path("new.csv").write_text("maker,size\nB,10.5\nA,20.5\n")
    output = invoke_command("predict runs/parts/model.qh new.csv --format csv").stdout
    actual = [float(row["prediction"]) for row in csv.DictReader(io.StringIO(output))]
    assert actual == pytest.approx([150, 200], abs=10)


def test_finished_run_is_kept_without_overwrite():
    first, second = read_records(IRIS)[0], read_records(IRIS)[0]
    assert [Path(item["model"]).parent.name for item in (first, second)] == ["iris", "iris-2"]
    model = Path(first["model"]).read_bytes()
    assert "holds a finished run" in read_error(f"{IRIS} --seed 1 --out runs/iris")
    assert "no built-in" in read_error("train --data irs --out runs/iris --overwrite")
    assert Path(first["model"]).read_bytes() == model

    Path("runs/iris/notes.txt").write_text("mine")
    read_records(f"{IRIS} --seed 1 --out runs/iris --overwrite")
    assert Path(first["model"]).read_bytes() != model
    assert Path("runs/iris/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "options",
    [
        "--backend aer --gradient simulator",
        # Every epoch sends the same circuits, and each must get its own shots.
        "--backend fake_manila --shots 16 --model qnn --frozen --samples 6 --batch-size 1",
    ],
)
def test_resume_after_ctrl_c_equals_uninterrupted_run(monkeypatch, options):
    line, seen = f"{IRIS} --layers 1 {options}", []

    @contextmanager
    def interrupting():
        def on_step(step):
            seen.append(step.done)
            if step.done == 5:
                raise KeyboardInterrupt

        yield on_step

    read_records(f"{line} --out unbroken")
    monkeypatch.setattr(progress, "show_training_progress", interrupting)
    assert "Aborted" in read_error(line)
    assert "of another run" in read_error(f"{line} --seed 1 --out runs/iris")
    read_records(line)
    assert seen == list(range(1, 13))
    assert Path("runs/iris/model.qh").read_bytes() == Path("unbroken/model.qh").read_bytes()


def test_a_step_that_was_paid_for_but_not_checkpointed_is_not_paid_again(monkeypatch):
    line = f"{IRIS} --backend fake_manila --shots 16 --model qnn --layers 1 --samples 6"
    write = Checkpoint.write

    def failing(self, state):
        if state.done == 3:
            raise KeyboardInterrupt
        write(self, state)

    def spent(directory):
        with closing(sqlite3.connect(f"{directory}/journal.sqlite")) as journal:
            return journal.execute("select count(*), sum(executions) from jobs").fetchone()

    read_records(f"{line} --out unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "write", failing)
        assert "Aborted" in read_error(f"{line} --out broken")
    assert spent("broken")[0] == 6  # three steps, forward and backward
    read_records(f"{line} --out broken")
    assert spent("broken") == spent("unbroken")
    assert read_metrics("broken")["history"] == read_metrics("unbroken")["history"]
    assert read_metrics("broken")["test_loss"] == read_metrics("unbroken")["test_loss"]


def test_resume_after_kill_equals_uninterrupted_run():
    # A clock that gains a second a step brings on a checkpoint, after which the process dies.
    script = """
import itertools, os, sys, types
from qhybrid.cli.main import main
from qhybrid.training import fitting
fitting.time = types.SimpleNamespace(monotonic=itertools.count().__next__)
write = fitting.Checkpoint.write
fitting.Checkpoint.write = lambda *arguments: (write(*arguments), os._exit(9))
main(sys.argv[1:])
"""
    assert subprocess.run([sys.executable, "-c", script, *IRIS.split()]).returncode == 9
    assert "Resuming" in invoke_command(IRIS).stderr
    read_records(f"{IRIS} --out unbroken")
    assert read_metrics("runs/iris")["history"] == read_metrics("unbroken")["history"]


def test_early_failure_does_not_block_directory():
    assert "diverged" in read_error(f"{IRIS} --model mlp --learning-rate 1e30 --out here")
    read_records(f"{IRIS} --out here")
    Path("other").mkdir()
    Path("other/settings.json").write_text('{"theme": "dark"}')
    assert "settings.json" in read_error(f"{IRIS} --out other")


def test_settings_record_requested_and_resolved_values():
    read_records(f"{IRIS} --out here")
    settings = json.loads(Path("here/settings.json").read_text())
    used = settings["used"]
    assert (settings["model"]["qubits"], used["model"]["qubits"]) == (None, 4)
    assert (used["training"]["learning_rate"], used["training"]["epochs"]) == (0.03, 4)


def test_recall_on_few_samples_prints_note():
    assert (
        "8 sample(s) of its class, which can vouch for 0.89"
        in invoke_command(f"{IRIS} --recall 0.95").stderr
    )
    assert "vouch" not in invoke_command(f"{IRIS} --recall 0.8").stderr


def test_a_saved_model_is_trained_further():
    read_records(IRIS)
    read_records(f"{IRIS} --from runs/iris/model.qh --out further")
    assert (
        read_metrics("further")["history"][0]["loss"]
        < read_metrics("runs/iris")["history"][-1]["loss"]
    )


def test_run_directory_is_locked_to_one_process():
    Path("busy").mkdir()
    with FileLock("busy/.run.lock"):
        assert "in use by another run" in read_error(f"{IRIS} --out busy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set model.layer=2", "did you mean 'layers'"),
        ("--circuit sell", "Did you mean 'sel'"),
        ("--model mlp --backend aer", "classical"),
        ("--check-on ibm_fez", "takes a device model"),
        ("--batch-size 0", "training.batch_size"),
    ],
)
def test_invalid_options_give_one_line_error_and_write_nothing(options, message):
    assert message in read_error(f"{IRIS} {options}")
    assert not Path("runs").exists()


def test_a_circuit_whose_inputs_have_other_names_is_refused_until_they_are_named():
    def write(gate):
        declared = "input float a; input float b; qubit q;"
        Path("own.qasm").write_text(f'include "stdgates.inc"; {declared} {gate}(a) q; ry(b) q;')

    write("ry")
    assert "it has: a, b. Rename some, or list them with --inputs" in read_error(
        f"{IRIS} --circuit own.qasm"
    )
    assert not Path("runs").exists()
    assert read_records(f"{IRIS} --circuit own.qasm --inputs a")[0]["parameters"] == 5 + 1 + 6
    write("rz")
    assert "no output of the circuit depends" in read_error(f"{IRIS} --circuit own.qasm --inputs a")


def test_the_gpu_is_refused_early_without_cuda_or_the_exact_engine(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    Path("run.toml").write_text("[training]\ngpu = true")
    for line in ("train --gpu", "train run.toml --epochs 1", "compare --gpu"):
        assert "finds no CUDA device" in read_error(f"{line} --data missing.csv")
    assert "for the exact engine" in read_error(f"{IRIS} --gpu --backend fake_manila")
    assert not Path("runs").exists()


def test_cpu_run_resumes_on_gpu_and_saves_cpu_model(monkeypatch):
    pytest.importorskip("triton")
    from tests.support.fake_gpu import use_fake_gpu

    def interrupted(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    line, write = "train --data iris --epochs 3 --layers 1 --out here", Checkpoint.write
    with monkeypatch.context() as patch:
        patch.setattr(
            "qhybrid.training.fitting.time", SimpleNamespace(monotonic=count(0, 2).__next__)
        )
        patch.setattr(Checkpoint, "write", interrupted)
        read_error(line)
    with use_fake_gpu() as gpu:
        (summary,) = read_records(f"{line} --gpu")
    assert gpu.replays == 9 - 3
    assert summary["epochs"] == 3
    assert load_predictor("here/model.qh").predict(np.ones((1, 4))).shape == (1,)
