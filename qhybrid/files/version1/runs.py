"""The settings of version 1, by which `train` and `submit` identified their directories."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from qhybrid.files.version1.splits import DATA_SETTINGS

Settings = dict[str, Any]

# Every key, in its order, with its default.
_RUN_DEFAULTS: dict[str, Settings] = {
    "data": {
        "source": "digits",
        "directory": None,
        "target": None,
        "task": None,
        "ignore": [],
        "categorical": [],
        "sheet": None,
        "decimal": None,
        "image_size": None,
        "grey": False,
        "classes": None,
        "samples": None,
        "test_fraction": None,
        "seed": 0,
    },
    "model": {
        "kind": None,
        "file": None,
        "circuit": None,
        "circuit_options": {},
        "qubits": None,
        "layers": None,
        "frozen": False,
        "kernel_size": None,
        "stride": None,
        "filters": 1,
        "pool": None,
        "hidden": None,
        "bias": True,
        "reducer": None,
        "components": None,
        "code": "normalised",
    },
    "training": {
        "epochs": None,
        "batch_size": 50,
        "optimizer": "adam",
        "learning_rate": 0.01,
        "schedule": "cosine",
        "weight_decay": 0.0,
        "seed": 0,
    },
}
_DEVICE_DEFAULTS: Settings = {
    "backend": "fake_fez",
    "shots": 1024,
    "gradient": "parameter-shift",
    "spsa_directions": None,
    "budget_seconds": None,
    "mode": "batch",
    "instance": None,
    "run_dir": None,
    "pack": True,
    "gap": 0,
    "correct_readout": True,
}
_UNHASHED_KEYS = {"budget_seconds", "mode", "instance", "run_dir"}

# The values of later keys that give the behavior of version 1.
_LATER_KEYS: dict[str, Settings] = {
    "data": DATA_SETTINGS,
    "model": {"start": "random", "head": "dense"},
    "training": {"penalty": 0.0, "early_stopping": False, "balanced": False},
}


def resolve_run_settings(explicit_settings: Mapping[str, Any]) -> dict[str, Settings] | None:
    """Return the three tables with the defaults of version 1 for the keys that are not set.

    Return None if a later key is set to anything but the behavior of version 1.
    """
    tables = {}
    for name, defaults in _RUN_DEFAULTS.items():
        version1_items = _LATER_KEYS[name].items()
        tables[name] = defaults | dict(
            item for item in explicit_settings.get(name, {}).items() if item not in version1_items
        )
    return (
        tables
        if all(tables[name].keys() == _RUN_DEFAULTS[name].keys() for name in _RUN_DEFAULTS)
        else None
    )


def migrate_settings(tables: Mapping[str, Settings]) -> dict[str, Settings]:
    """Convert the `tables` of version 1 to current settings for the same run."""
    return {name: tables[name] | added_settings for name, added_settings in _LATER_KEYS.items()}


def build_train_settings(tables: Mapping[str, Settings], backend: Settings) -> Settings:
    """Return the `settings.json` for `tables` and the explicitly set keys of `backend`."""
    backend_settings = {
        key: backend.get(key) for key in ("gradient", "spsa_directions", "shots", "noise")
    }
    name = backend.get("backend", "engine")
    return {"version": 1, **tables, "backend": {"name": name, **backend_settings}}


def compute_job_hash(
    tables: Mapping[str, Settings], task: str, device: Settings, data: Iterable[np.ndarray]
) -> str | None:
    """Return the hash in a `job.json`. `data` is inputs and targets: training, then test."""
    if device.keys() - _DEVICE_DEFAULTS.keys():
        return None
    model = tables["model"]
    paths = {key: Path(model[key] or "") for key in ("file", "circuit")}
    paths = {key: path for key, path in paths.items() if path.is_absolute()}
    content = {
        **_select_changed_settings("model", model, _RUN_DEFAULTS["model"], paths),
        **_select_changed_settings("training", tables["training"], _RUN_DEFAULTS["training"], ()),
        "task": task,
        **_select_changed_settings(
            "device", _DEVICE_DEFAULTS | device, _DEVICE_DEFAULTS, _UNHASHED_KEYS
        ),
    }
    digest = hashlib.sha256(to_json(content))
    for path in paths.values():
        digest.update(path.read_bytes())
    for array in data:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _select_changed_settings(
    name: str, values: Settings, defaults: Settings, ignored: Iterable[str]
) -> Settings:
    """Return `{name: changed settings}` if any key, even an ignored one, is non-default."""
    changed = [key for key in defaults if values[key] != defaults[key]]
    return {name: {key: values[key] for key in changed if key not in ignored}} if changed else {}
