"""Reconstruction of the training samples and groups that an older model file omits."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from qhybrid.data import Dataset, DataSpec, load_split
from qhybrid.data.dataset import GroupKey
from qhybrid.data.imputation import impute_missing_values
from qhybrid.data.loading import is_benchmark
from qhybrid.data.splitting.grouping import group_samples
from qhybrid.data.splitting.train_test import read_dataset
from qhybrid.files.run_directory import read_json
from qhybrid.files.version1.runs import migrate_settings
from qhybrid.models import Predictor
from qhybrid.models.sample_hashes import SampleHashes
from qhybrid.spec import make_spec
from qhybrid.training.evaluation.metrics import evaluate

SETTINGS_FILE = "settings.json"
METRICS_FILE = "metrics.json"  # written last, so it marks a finished run


def recover_sample_hashes(model: Predictor, path: Path, spec: DataSpec) -> SampleHashes | None:
    """Return the hashes of the training data of the `model` in `path`, to split `spec` by."""
    hashes = model.memory or reconstruct_split(model, path, spec.source)
    if hashes is None or hashes.groups or spec.rules_version == 2:
        return hashes
    # The earlier data may be gone or changed. Its group column is then all that can be recovered.
    with suppress(LookupError, OSError, TypeError, ValueError):
        settings = read_json(path.with_name(SETTINGS_FILE))["data"]
        if settings.get("rules_version", 2) > 2:
            return hashes
        earlier_spec = make_spec(
            settings | {"join_duplicates": False, "rules_version": 3}, DataSpec
        )
        if earlier_spec.named_group:
            hashes = hashes.add_groups(
                [GroupKey.from_values(earlier_spec.named_group, "named", [])]
            )
        if not is_benchmark(earlier_spec):
            data, _ = group_samples(read_dataset(earlier_spec, model.schema)[0], earlier_spec)
            impute_missing_values(model.schema, data.inputs)
            is_trained = hashes.mark_trained_samples(data)
            keys = [replace(key, codes=key.codes[is_trained]) for key in data.group_keys]
            hashes = hashes.add_groups(keys if is_trained.any() else [])
    return hashes


def reconstruct_split(model: Predictor, path: Path, source: str) -> SampleHashes | None:
    """Repeat the split by the settings beside `path`. Return None if it cannot be verified.

    `source` replaces a data path in those settings that no longer exists.
    """
    settings, metrics = (read_json(path.with_name(name)) for name in (SETTINGS_FILE, METRICS_FILE))
    try:
        # A model that was trained further has also seen the samples of an earlier run.
        if settings["version"] != 1 or settings["model"]["file"]:
            return None
        data = migrate_settings(settings)["data"]
        if Path(data["source"]).is_absolute() and not Path(data["source"]).exists():
            data["source"] = source
        train, test, _ = load_split(make_spec(data, DataSpec), model.schema)
        if not _is_scaler_fitted_on(model, train):
            return None
        if metrics:
            # Rows that were added or moved since then give another split, and so another loss.
            is_exact = settings["backend"]["name"] == "engine"
            loss = evaluate(model, test).loss if is_exact else metrics["test_loss"]
            sizes = metrics["training_samples"], metrics["test_samples"]
            is_close = math.isclose(loss, metrics["test_loss"], rel_tol=1e-4, abs_tol=1e-6)
            if sizes != (len(train), len(test)) or not is_close:
                return None
    except (LookupError, OSError, TypeError, ValueError):
        return None
    return SampleHashes().add_split(train, test)


def _is_scaler_fitted_on(model: Predictor, train: Dataset) -> bool:
    """Return whether a table's scaler has the mean of `train`, which identifies the split."""
    if train.schema.image_shape:
        return True
    scaler = model.preprocess.state_dict()
    error = (train.inputs.mean(0) - scaler["0.shift"].numpy()) * scaler["0.scale"].numpy()
    return bool(np.abs(error).max() < 1e-6)
