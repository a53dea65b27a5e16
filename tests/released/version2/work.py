"""The inputs and programs behind fixtures.zip. Release 0.2.0 and later ones both run them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from qiskit.circuit import ParameterVector, QuantumCircuit
from torch import nn

import qhybrid as qh
from qhybrid.program import lower
from qhybrid.runtime import Limits
from qhybrid.training import TrainingSpec, fit
from tests.released.write_runs import IMAGES, LABELS, ROWS, answer

# Later releases read and split each of these data sets differently.
PARTS = "--data parts.csv --target ion"
COPIES = "--data copies.csv --target strength --task regression"
SHORT = "--epochs 2 --batch-size 16"
DEVICE = "--model qnn --components 2 --layers 1 --frozen --epochs 4 --backend fake_manila --shots 8"
RUNS = {
    "parts": f"train {PARTS} {SHORT}",
    "copies": f"train {COPIES} {SHORT}",
    "plates": f"train --data plates.csv --target stain {SHORT}",
    "photos": f"train --data photos {SHORT} --layers 1",
    "further": f"train {PARTS} {SHORT} --from finished/model.qh --out further",
    "shots": f"train {PARTS} {SHORT} --shots 16 --gradient spsa --out shots",
    "device": f"train {PARTS} {DEVICE} --out device",
    "overwrite": f"train {PARTS} {DEVICE} --out overwrite --overwrite",
    "job": "submit job.toml",
}
STUDIES = {
    "compare-parts": f"compare {PARTS} --seeds 2 --epochs 1 --qubits 2 --device fake_manila "
    "--devices fake_manila --device-samples 2 --advice-samples 4 --shots 16",
    "compare-copies": f"compare {COPIES} --seeds 2 --epochs 1 --qubits 2 --device none",
    "study-kashif": f"study kashif --quick {PARTS} --features 2 --families classical,sel "
    "--widths 4 --qubits 2 --layers 1 --epochs 2",
    "study-alam": "study alam --quick --data photos --seeds 1 --epochs 1 --dimensions 2 "
    "--autoencoder-epochs 1 --filters trainable",
    "study-basilewitsch": "study basilewitsch --quick --data photos --models 1 --dimensions 2 "
    "--sizes 20 --starts 1 --epochs 1 --layers 1 --reducers pca",
}
JOB = """task = "train"
[data]
source = "parts.csv"
target = "ion"
[model]
kind = "qnn"
components = 2
layers = 1
frozen = true
[training]
epochs = 4
[device]
backend = "fake_manila"
shots = 8
"""


def write_table(name, header, rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def write_inputs():
    """Write the files that the commands read to the working directory."""
    generator = np.random.RandomState(0)
    values = (generator.randint(0, 8000, (72, 21)) / 1000).tolist()
    ions = ["Na", "K", "Ca"]
    parts = [[100 + n // 2 * 7, 20 + n, *values[n][:2], ions[n // 2 % 3]] for n in range(72)]
    write_table("parts.csv", "part_id,temperature,mass,charge,ion", parts)
    header = ",".join([*(f"x{n}" for n in range(20)), "strength"])
    write_table("copies.csv", header, values[:16] * 3)
    plates = [[*values[n][:3], *(int(n % 3 == k) for k in range(3))] for n in range(48)]
    write_table("plates.csv", "width,height,depth,stain,scratch,bump", plates)
    for n in range(48):
        path = Path("photos", ["good", "bad"][n // 3 % 2], f"part-{n // 3}", f"view{n}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.randint(0, 256, (8, 8)).astype(np.uint8)).save(path)
    Path("job.toml").write_text(JOB)


def build_annotated_qnn():
    """A circuit with a gate label and a delay."""
    circuit, x, w = QuantumCircuit(2), ParameterVector("x", 1), ParameterVector("w", 1)
    circuit.rx(x[0], 0, label="encoding")
    circuit.cx(0, 1, label="coupling")
    circuit.delay(160, 1)
    circuit.ry(w[0], 1)
    return qh.QNN(circuit, list(x), list(w), ["ZI", "IZ"])


def build_penalized_loss(model, strength=0.125):
    def compute_loss(outputs, targets):
        penalty = sum([weight.abs().sum() * 3 for weight in model.parameters()])
        return nn.functional.cross_entropy(outputs[:, :2], targets) + strength * penalty

    return compute_loss


def fit_network(name, **options):
    """A plain `fit`. Its checkpoint is cut off after two steps, or two epochs for "stopping"."""
    torch.manual_seed(0)
    inputs, targets = np.linspace(0, 3, 25, dtype=np.float32)[:, None], np.arange(25) % 2
    model = nn.Sequential(qh.QuantumLayer(build_annotated_qnn(), seed=0), nn.Linear(2, 2))
    spec = TrainingSpec(epochs=2, batch_size=10)
    if name == "stopping":
        spec = TrainingSpec(epochs=6, early_stopping=True)
    if name == "images":
        model, inputs, targets = qh.models.quanv_mlp((1, 8, 8), 2, seed=0), IMAGES, LABELS
        spec = TrainingSpec(epochs=2, batch_size=2)
    losses = {
        "function": lambda outputs, batch: (0.5 * (outputs[:, 0] - batch) ** 2).mean(),
        "closure": build_penalized_loss(model),
        "module": nn.CrossEntropyLoss(label_smoothing=0.25),
    }
    return fit(model, inputs, targets, spec, **{"loss": losses.get(name)} | options)


FITS = ["default", "stopping", "images", "function", "closure", "module"]


def compute_answer(name, model):
    """The outputs of a stored object for fixed inputs."""
    rows = torch.tensor(ROWS, dtype=torch.float32)
    if name == "FidelityKernel":
        return model(rows, rows).detach().numpy()
    if name.startswith("TorchConnector"):
        return model(rows[:, :1]).detach().numpy()
    return answer(name, model)


def run_on_model(run_dir):
    """Requests to a device model, with each kind of mitigation."""
    program = lower(build_annotated_qnn())
    angles, values = np.arange(8.0).reshape(4, 2) * 0.625, []
    for settings in (
        {},
        {"mitigation": "none"},
        {"gate_twirling": True, "dynamical_decoupling": "XX"},
    ):
        runtime = qh.Runtime("fake_manila", shots=16, seed=5, run_dir=run_dir, **settings)
        values.append(runtime.run(program, angles, bundles=np.arange(4) // 2).tolist())
    return runtime, values


def build_device_runtime(**options):
    """A Runtime on the stand-in service. Each job holds two rows and a calibration circuit."""
    limits = Limits(window_seconds=0, pause_seconds=0.001, executions=600)
    settings = {"shots": 200, "mode": "job", "budget_seconds": 100, "pack": False}
    return qh.Runtime("ibm_alpha", run_dir="journals/device", limits=limits, **settings | options)
