"""Wrote the fixtures in models/ and commands/. Run it with release 0.1.0 first on PYTHONPATH."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, random_unitary
from torch import nn

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.data import DataSpec
from qhybrid.models import ModelSpec
from qhybrid.training import RunSpec, TrainingSpec, fit, prepare

HERE = Path(__file__).parent.absolute()
ROWS = np.arange(24.0).reshape(6, 4) % 7
IMAGES = (np.arange(6 * 64).reshape(6, 1, 8, 8) * 37 % 17).astype(np.float32)
LABELS = np.array([0, 1] * 3)
PREDICTORS = {
    "quanv": ("digits", {"hidden": (), "stride": 2}),
    "qccnn": ("digits", {"kind": "qccnn"}),
    "cnn": ("digits", {"kind": "cnn", "layers": 2}),
    "autoencoder": ("digits", {"reducer": "autoencoder", "components": 3}),
    "hybrid": ("iris", {}),
    "qnn": ("iris", {"kind": "qnn", "components": 2}),
    "mlp": ("iris", {"kind": "mlp", "hidden": (3,)}),
    "linear": ("iris", {"kind": "linear"}),
    "random-dense": ("iris", {"kind": "random-dense"}),
}
# Each is cut off after its second checkpoint. The table has columns that later releases leave out.
RUNS = {
    "table": "train --data parts.csv --target grade --epochs 2 --batch-size 8 --seed 3",
    "images": "train --data shots.npz --epochs 2 --batch-size 8 --layers 1 --hidden 2",
    "device": "train --data iris --samples 12 --model qnn --layers 1 --epochs 4 --frozen "
    "--backend fake_manila --shots 16",
    "job": "submit job.toml",
}
JOB = """task = "train"
[data]
source = "iris"
samples = 12
[model]
kind = "qnn"
layers = 1
frozen = true
[training]
epochs = 4
learning_rate = 0.1
[device]
backend = "fake_manila"
shots = 16
budget_seconds = 50
"""


def write_inputs():
    """The files that the runs read, in the working folder."""
    lines = [f"{n + 1},7,{n * 37 % 11},{'ABC'[n % 3]},{'xy'[n * n % 5 % 2]}" for n in range(30)]
    Path("parts.csv").write_text("\n".join(["UDI,plant,size,maker,grade", *lines]))
    scenes = np.random.RandomState(0).randint(0, 200, (10, 6, 6))
    images = np.concatenate([scenes, scenes + 20, scenes + 40]).astype(np.uint8)
    np.savez("shots.npz", x=images, y=np.arange(30) % 2)
    Path("job.toml").write_text(JOB)


def fit_network(**options):
    """A plain `fit` of an unseeded network."""
    model = nn.Sequential(
        qh.Quanv2d(qh.circuits.sel(4, 1), stride=2), nn.Flatten(), nn.Linear(64, 2)
    )
    return fit(model, IMAGES, LABELS, TrainingSpec(epochs=2, batch_size=2), **options)


def odd_qnn():
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(2)
    circuit.rx((x / 9).arccos() * w, 0)
    circuit.unitary(random_unitary(4, seed=1), [0, 1])
    circuit.cu(w, 0.2, x, 0, 0, 1)
    return qh.QNN(circuit, x, w, ["XZ", SparsePauliOp(["IZ", "II"], [0.5, -2])])


def answer(name, model):
    """What a stored object makes of fixed inputs."""
    if isinstance(model, qh.QNN):
        model = qh.QuantumLayer(model, [0.7])
    if not isinstance(model, nn.Module):
        if name.endswith("Transformer"):
            return model.transform(IMAGES)
        return getattr(model, "predict_proba", model.predict)(ROWS)
    is_rows = name in PREDICTORS and PREDICTORS[name][0] == "iris"
    inputs = ROWS if is_rows else ROWS[:, :1] if name in ("QNN", "QuantumLayer") else IMAGES
    return model.eval()(torch.tensor(inputs, dtype=torch.float32)).detach().numpy()


def write_models(folder):
    models = {}
    for name, (source, settings) in PREDICTORS.items():
        data = DataSpec(source=source, classes=(0, 1) if source == "digits" else None, samples=20)
        run = prepare(RunSpec(data=data, model=ModelSpec(**settings), training={"epochs": 1}))
        run.fit()
        models[name] = run.model
    quick = {"max_iter": 1, "random_state": 0}
    models |= {
        "QNN": odd_qnn(),
        "QuantumLayer": qh.QuantumLayer(odd_qnn(), seed=0),
        "Sequential": nn.Sequential(
            qh.Quanv2d(qh.circuits.bel(4), stride=2, filters=2), nn.BatchNorm2d(8), nn.MaxPool2d(2)
        ),
        "QuantumClassifier": qh.QuantumClassifier(**quick).fit(ROWS, list("ababab")),
        "QuantumRegressor": qh.QuantumRegressor("qnn", **quick).fit(ROWS, ROWS[:, 0] * 50),
        "QuanvolutionTransformer": qh.QuanvolutionTransformer(random_state=0).fit(IMAGES),
        "AutoencoderTransformer": qh.estimators.AutoencoderTransformer(3, **quick).fit(IMAGES),
    }
    for name, model in models.items():
        qh.save(model, folder / f"{name}.qh")
    answers = {name: answer(name, model) for name, model in models.items()}
    np.savez_compressed(folder / "answers.npz", **answers)


def write_runs(folder):
    def invoke(line):
        return CliRunner().invoke(main, [*line.split(), "--format", "json"])

    from qhybrid.training import checkpoint  # Later releases have moved this module.

    write, written = checkpoint.Checkpoint.write, []

    def write_twice(self, progress):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write(self, progress))

    def every_step(*arguments, **options):
        return fit(*arguments, **options | {"checkpoint_seconds": 0})

    write_inputs()
    sys.modules["qhybrid.training.run"].fit = every_step
    unbroken = {name: json.loads(invoke(line).stdout)[0] for name, line in RUNS.items()}
    invoke("train --data iris --epochs 3 --seed 7 --out finished")
    shutil.copytree("finished", folder / "finished", ignore=shutil.ignore_patterns("*.png", ".*"))
    shutil.rmtree("runs")
    shutil.rmtree("qhybrid-runs")
    torch.manual_seed(0)
    unbroken["fit"] = fit_network()

    checkpoint.Checkpoint.write = write_twice
    for line in RUNS.values():
        written.clear()
        assert invoke(line).exit_code == 1
    written.clear()
    torch.manual_seed(0)
    with suppress(KeyboardInterrupt):
        fit_network(checkpoint=folder / "checkpoint.qh", checkpoint_seconds=0)
    for root in ("runs", "qhybrid-runs"):
        shutil.copytree(
            root, folder / "project" / f"_{root}", ignore=shutil.ignore_patterns("*lock")
        )
    for path in folder.rglob("settings.json"):
        path.write_text(path.read_text().replace(os.getcwd(), "PROJECT"))
    text = json.dumps(unbroken, indent=2).replace(os.getcwd(), "PROJECT")
    (folder / "unbroken.json").write_text(text + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_models(HERE / "models")
        write_runs(HERE / "commands")
