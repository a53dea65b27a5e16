"""Computes the names and keys that reach stored files. Release 0.2.0 printed keys.json with it.

After a rename, update this file and leave keys.json as it is.
"""

import inspect
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import qhybrid as qh
from qhybrid.comparison import CompareSpec, baselines
from qhybrid.comparison import trials as comparison_trials
from qhybrid.comparison.networks import NetworkDesign
from qhybrid.data import DataSpec
from qhybrid.data.schema import Column, Schema
from qhybrid.files.archive import read_archive
from qhybrid.files.fingerprint import compute_fingerprint, to_fingerprint_json
from qhybrid.models import ModelSpec, Predictor, Rescale, UnitPixels
from qhybrid.models.fingerprinting import serialize_model_identity
from qhybrid.models.max_pool_head import Peaks
from qhybrid.program import lower
from qhybrid.runtime.journal.request_keys import RequestCounter, RunArguments, RunSettings
from qhybrid.runtime.mitigation.options import Mitigation
from qhybrid.storage.objects import encode_value
from qhybrid.studies import Trial, derive_seed
from qhybrid.studies.alam import trials as alam
from qhybrid.studies.basilewitsch import convolutions, data, network_trials
from qhybrid.studies.kashif import Candidate, Protocol, levels, search
from qhybrid.training import TrainingSpec, fit
from qhybrid.training.runs.backend_spec import BackendSpec

SCHEMA = Schema(columns=(Column(name="x"), Column(name="y")), target="label", labels=("a", "b"))
SPECS = {
    "TrainingSpec": TrainingSpec(),
    "ModelSpec": ModelSpec(),
    "DataSpec": DataSpec(),
    "CompareSpec": CompareSpec(),
    "BackendSpec": BackendSpec(),
    "Protocol": Protocol(),
    "Candidate": Candidate(family="sel", shape=(3, 1)),
    "Schema": SCHEMA,
    "Design": NetworkDesign(model=ModelSpec(qubits=2), kind="hybrid", source=SCHEMA),
}


def compute_request_keys():
    call = RunArguments.validate(lower(qh.circuits.bel(2, 1)), np.full((1, 4), 0.5), np.zeros(1))
    mitigations = [Mitigation(), Mitigation(True), Mitigation(False, True, "XX")]
    setups = [
        RunSettings("ibm_fez", 64, True, 1, 5, "step 1", "digest", item) for item in mitigations
    ]
    return [list(RequestCounter().compute_key(call, setup)) for setup in setups]


def compute_layout_keys():
    layout = qh.Runtime("fake_manila").layout(lower(qh.circuits.bel(2, 1)))
    return list(json.loads(layout.text))


def compute_backend_keys():
    runtime = qh.Runtime("fake_manila", shots=8, seed=1, gate_twirling=True)
    backends = {
        "engine": qh.Engine(),
        "shots": qh.Engine(shots=8, seed=1),
        "aer": qh.Aer(shots=8, seed=1),
        "runtime": runtime,
        "twin": runtime.twin(),
        "adjoint": qh.Adjoint(),
        "parameter shift": qh.ParameterShift(),
        "spsa": qh.SPSA(2, seed=1),
        "simulator backward": qh.SimulatorBackward(),
        "spec": BackendSpec(backend="fake_manila", gap=1, mitigation="none", budget_seconds=5),
    }
    return {name: to_fingerprint_json(backend) for name, backend in backends.items()}


def build_layers():
    qnn = qh.circuits.bel(4, 1)
    return {
        "Peaks": Peaks((2, 2), 0.5),
        "UnitPixels": UnitPixels(),
        "Rescale": Rescale(2.0, 0.5, (0.0, 1.0)),
        "QuantumLayer": qh.QuantumLayer(qnn, seed=1),
        "Quanv2d": qh.Quanv2d(qnn, stride=2, padding=1, filters=2, seed=1),
        "FidelityKernel": qh.FidelityKernel(qnn, np.zeros(4)),
        "Predictor": Predictor(nn.Linear(2, 2), SCHEMA),
    }


def compute_layer_keys():
    keys = {}
    for name, layer in build_layers().items():
        stored = encode_value(layer)
        arguments = dict(stored["arguments"]["items"]) if "arguments" in stored else stored
        keys[name] = {
            "fingerprint": compute_fingerprint(serialize_model_identity(layer)),
            "type": stored["type"],
            "arguments": list(arguments),
            "state": list(layer.state_dict()),
        }
    return keys


def compute_checkpoint_keys():
    inputs, spec = torch.arange(40.0).reshape(20, 2), TrainingSpec(epochs=1, early_stopping=True)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "checkpoint.qh")
        fit(nn.Linear(2, 2), inputs, np.arange(20) % 2, spec, checkpoint=path)
        content = read_archive(path, "checkpoint")
    return {
        "fingerprint": content["fingerprint"],
        "progress": list(content["progress"]),
        "history": list(content["progress"]["history"][0]),
        "validation": list(content["progress"]["validation"]),
        "optimizer": sorted(content["optimizer"]["0"]),
    }


def compute_trial_keys():
    """For each trial function, the stored names of its parameters."""
    modules = (
        comparison_trials,
        baselines,
        alam,
        convolutions,
        data,
        network_trials,
        levels,
        search,
    )
    keys = {}
    for function in (item for module in modules for item in vars(module).values()):
        if hasattr(function, "trial_name"):
            parameters = inspect.signature(function).parameters
            keys[function.trial_name] = list(
                Trial(function, dict.fromkeys(parameters, 1)).record["settings"]
            )
    return keys


def compute_spec_keys():
    return {
        name: {"fingerprint": compute_fingerprint(spec), "seed": derive_seed(spec)}
        for name, spec in SPECS.items()
        if name not in ("DataSpec", "BackendSpec", "Design")
    }


def compute_spec_defaults():
    return {name: spec.model_dump(mode="json", by_alias=True) for name, spec in SPECS.items()}


COMPUTE = {
    "requests": compute_request_keys,
    "layout": compute_layout_keys,
    "backends": compute_backend_keys,
    "layers": compute_layer_keys,
    "checkpoint": compute_checkpoint_keys,
    "trials": compute_trial_keys,
    "specs": compute_spec_keys,
    "defaults": compute_spec_defaults,
}

if __name__ == "__main__":
    keys = {name: compute() for name, compute in COMPUTE.items()}
    Path(__file__).with_name("keys.json").write_text(json.dumps(keys, indent=1) + "\n")
