"""The version-1 hashes of trials, seeds and comparison directories."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from qhybrid.files.run_directory import read_json
from qhybrid.files.stored_names import get_stored_name

# Version 1 dumped every field, so fields that were added later must be excluded.
_FIELDS = {
    "Candidate": "family shape",
    "Column": "name categories",
    "CompareSpec": "seeds validation_fraction device device_samples shots",
    "ComparisonSpec": "data model training compare",
    "DataSpec": "source directory target task ignore categorical sheet decimal image_size grey "
    "classes samples test_fraction seed",
    "ModelSpec": "kind file circuit circuit_options qubits layers frozen kernel_size stride "
    "filters pool hidden bias reducer components code",
    "Protocol": "threshold runs repetitions training",
    "RunSpec": "data model training",
    "Schema": "image_shape raw_pixels columns target labels",
    "TrainingSpec": "epochs batch_size optimizer learning_rate schedule weight_decay seed",
}

# For each current trial name of a comparison: its version-1 function and settings keys.
_COMPARISON_TRIALS = {
    "compare.features": ("trials.scale_and_reduce", "model kind schema seed"),
    "compare.networks": ("trials.train_networks", "design contender training seeds"),
    "compare.baseline": ("baselines.train_baseline", "family seed"),
    "compare.device": ("trials.run_on_device", "design training settings"),
}

BASILEWITSCH_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"data": ("hypercube", "mnist", "elpv")},
    "laptop": {
        "data": ("hypercube", "mnist", "elpv"),
        "dimensions": (2, 4, 8),
        "sizes": (500,),
        "convolution_sizes": (200,),
        "industrial_kernels": (2,),
    },
}


def compute_digest(value: Any) -> str:
    """Return the hash of JSON values and pydantic models. A trial's key is that of its record."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_to_json)
    return hashlib.sha256(text.encode()).hexdigest()


def compute_array_digest(array: np.ndarray) -> str:
    """Return the digest that represented a contiguous `array` in a trial's record."""
    hasher = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def compute_circuit_digest(circuit: str | None) -> str:
    """Return the digest of a model's `circuit` if it is a file, and otherwise an empty string."""
    path = Path(circuit or "")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_absolute() else ""


def collect_array_digests(directory: Path) -> set[str]:
    """Return the digests of all input arrays of the version-1 trials in `directory`."""
    return {value for record in _read_records(directory) for value in record["data"].values()}


def compute_comparison_key(name: str, settings: Mapping[str, Any], data: Mapping[str, Any]) -> str:
    """Return the key that version 1 gave a trial of a comparison.

    Args:
        name: The trial's current name.
        settings: Its current settings.
        data: Its arrays, each as a `Shared`.
    """
    (function, setting_names), design = _COMPARISON_TRIALS[name], settings["design"]
    shared = {"model": _dump_table(design.model), "kind": design.kind}
    all_settings = {key: _dump_table(value) for key, value in settings.items()} | shared
    all_settings["schema"] = design.source
    all_settings["design"] = shared | {
        "input_shape": data["inputs"].array.shape[1:],
        "num_outputs": design.source.num_outputs,
        "circuit_digest": compute_circuit_digest(design.model.circuit),
    }
    unused = () if "train" in function else ("targets",)
    return compute_digest(
        {
            "function": f"qhybrid.comparison.{function}",
            "version": 1,
            "settings": {key: all_settings[key] for key in setting_names.split()},
            "data": {
                key: shared_array.released_digest
                for key, shared_array in data.items()
                if key not in unused
            },
        }
    )


def has_trials(directory: Path, inputs: Sequence[str], model: Any, training: Any) -> bool:
    """Return whether `directory` has version-1 trials of a comparison, and of no other networks.

    Args:
        directory: The run directory.
        inputs: The digests of the inputs for tuning and for training.
        model: The `[model]` table.
        training: The `[training]` table, with `epochs` resolved.
    """
    settings = [record["settings"] for record in _read_records(directory)]
    networks = {
        compute_digest(
            [trial_settings["design"]["model"], trial_settings["training"] | {"learning_rate": 0}]
        )
        for trial_settings in settings
        if "contender" in trial_settings
    }
    expected = compute_digest([_dump_table(model), _dump_table(training) | {"learning_rate": 0}])
    return not collect_array_digests(directory).isdisjoint(inputs) and (
        expected in networks or not networks
    )


def has_comparison(
    directory: Path, settings: Mapping[str, Any], arrays: Sequence[str], circuit: str | None
) -> bool:
    """Return whether version 1 began `directory` for this comparison, by its name or its results.

    Args:
        directory: The run directory.
        settings: The tables of the spec, with `epochs` resolved, and the sample counts.
        arrays: The digests of the training inputs and targets, and of the test inputs and targets.
        circuit: The model's circuit.
    """
    content = hashlib.sha256(
        "".join([*arrays, compute_circuit_digest(circuit)]).encode()
    ).hexdigest()
    expected = {name: _dump_table(table) for name, table in settings.items()} | {"digest": content}
    stored = read_json(directory / "results.json").get("settings")
    return directory.name.endswith(f"-{compute_digest([expected])[:8]}") or compute_digest(
        stored
    ) == compute_digest(expected)


def _read_records(directory: Path) -> list[dict[str, Any]]:
    records = {path.stem: read_json(path).get("trial") for path in directory.glob("trials/*.json")}
    return [record for key, record in records.items() if record and compute_digest(record) == key]


def _dump_table(value: Any) -> Any:
    """Dump a settings table with only the keys of version 1. Return any other value unchanged."""
    fields = _FIELDS.get(get_stored_name(type(value)))
    return value.model_dump(mode="json", include=set(fields.split())) if fields else value


def _to_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude=_find_later_fields(value))
    raise ValueError(f"expected JSON values or pydantic models, got {type(value).__name__}")


def _find_later_fields(value: Any) -> dict[Any, Any]:
    """Return the fields, at any depth, added after version 1 and left at their defaults."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, BaseModel | Mapping):
        return {}
    later = {
        key: nested for key, part in dict(value).items() if (nested := _find_later_fields(part))
    }
    # A user's subclass keeps its own fields.
    for base_class in type(value).__mro__:
        if (
            base_class.__module__.startswith("qhybrid.")
            and (name := get_stored_name(base_class)) in _FIELDS
        ):
            added = base_class.model_fields.keys() - _FIELDS[name].split()  # type: ignore[attr-defined]
            changed = value.model_dump(exclude_defaults=True)  # type: ignore[union-attr]
            return later | dict.fromkeys(added - changed.keys(), True)
    return later
