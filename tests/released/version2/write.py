"""Wrote fixtures.zip. Run it at the commit that added it, with release 0.2.0 on Python 3.11."""

import json
import os
import shutil
import socket
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from click.testing import CliRunner
from qhybrid.training.checkpoint import Checkpoint
from tests.runtime.stand_in import StandIn
from work import (
    FITS,
    PARTS,
    RUNS,
    STUDIES,
    build_device_runtime,
    compute_answer,
    fit_network,
    run_on_model,
    write_inputs,
)

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.data import DataSpec
from qhybrid.runtime import Detached
from qhybrid.training import RunSpec, fit, prepare
from tests.released import write_runs
from tests.released.journals.work import ROWS
from tests.runtime import client
from tests.runtime.programs import COSINE

ARCHIVE = Path(__file__).absolute().with_name("fixtures.zip")
OMITTED = (".png", ".html", ".csv", ".lock", ".toml", ".svg")


def invoke(line):
    return CliRunner().invoke(main, f"{line} --format json", catch_exceptions=False)


def write_models(directory):
    directory.mkdir()
    write_runs.write_models(directory)
    run = prepare(RunSpec(data=DataSpec(classes=(0, 1), samples=20), training={"epochs": 1}))
    run.fit()
    qnn = write_runs.odd_qnn()
    roles = {"circuit": qnn.circuit, "input_params": qnn.inputs, "weight_params": qnn.weights}
    models = {
        "peaks": run.model,
        "FidelityKernel": qh.FidelityKernel(qh.circuits.sel(4, 1)),
        "TorchConnector-estimator": qh.TorchConnector(qh.EstimatorQNN(**roles)),
        "TorchConnector-sampler": qh.TorchConnector(qh.SamplerQNN(**roles)),
    }
    answers = dict(np.load(directory / "answers.npz"))
    for name, model in models.items():
        qh.save(model, directory / f"{name}.qh")
        answers[name] = compute_answer(name, qh.load(directory / f"{name}.qh"))
    np.savez(directory / "answers.npz", **answers)


def write_checkpoints():
    """Interrupt each run at its third checkpoint, and return the results of uninterrupted ones."""
    write, steps = Checkpoint.write, []

    def write_twice(self, progress):
        if len(steps) == 2:
            raise KeyboardInterrupt
        steps.append(write(self, progress))

    sys.modules["qhybrid.training.run"].fit = lambda *arguments, **options: fit(
        *arguments, **options | {"checkpoint_seconds": 0}
    )
    invoke(f"train {PARTS} --epochs 2 --seed 7 --out finished")
    expected = {name: json.loads(invoke(line).stdout)[0] for name, line in RUNS.items()}
    expected |= {f"fit-{name}": fit_network(name) for name in FITS}
    for name in ("runs", "qhybrid-runs", "further", "shots", "device"):
        shutil.rmtree(name)
    with patch.object(Checkpoint, "write", write_twice):
        for line in RUNS.values():
            steps.clear()
            assert invoke(line).exit_code == 1
        for name in FITS:
            steps.clear()
            with suppress(KeyboardInterrupt):
                fit_network(name, checkpoint=f"checkpoints/{name}.qh", checkpoint_seconds=0)
    return expected


def write_journals():
    """On the stand-in: a finished request, then one with two of its three jobs still queued."""
    posts = []

    class Recorder(StandIn):
        def _submit(self, body, **request):
            posts.append(json.loads(body))
            return super()._submit(body, **request)

    _, on_model = run_on_model("journals/model")
    with Recorder() as ibm:
        os.environ.update(client.environment(ibm.url))
        socket.getaddrinfo = client.only(ibm.url, [])
        finished = build_device_runtime(service=client.service()).run(COSINE, ROWS)
        ibm.polls_to_finish = 1
        ibm.inject("before submit", None, lambda: setattr(ibm, "polls_to_finish", 1000))
        with suppress(Detached):
            build_device_runtime(service=client.service(), detach=True).run(COSINE, -ROWS)
    jobs = [{"post": p, "seconds": job.seconds} for p, job in zip(posts, ibm.jobs, strict=True)]
    return {"on_model": on_model, "finished": finished.tolist(), "jobs": jobs}


def write_archive():
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted(Path().rglob("*")):
            if path.is_file() and path.suffix not in OMITTED:
                content = path.read_bytes()
                if path.suffix == ".json":
                    content = content.replace(os.getcwd().encode(), b"PROJECT")
                archive.writestr(str(path), content)


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    write_inputs()
    write_models(Path("models"))
    expected = write_checkpoints()
    for name, line in STUDIES.items():
        expected[name] = json.loads(invoke(f"{line} --workers 1").stdout)
    expected["journals"] = write_journals()
    Path("expected.json").write_text(json.dumps(expected))
    write_archive()
