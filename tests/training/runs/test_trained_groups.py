"""No sample of a group that trained a saved model is scored as held out."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import qhybrid as qh
from qhybrid.data import Dataset, DataSpec
from qhybrid.data.dataset import GroupKey
from qhybrid.data.schema import create_numbered_schema
from qhybrid.estimators import QuantumClassifier, supervised
from qhybrid.models import ModelSpec
from qhybrid.models.sample_hashes import SampleHashes
from qhybrid.training import RunSpec, prepare
from qhybrid.training.loop.validation import select_validation_mask


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_measurements(source, column, parts, seed, file=None, **settings):
    """Prepare a run on new measurements of `parts`, whose first feature is the part's number."""
    generator = np.random.default_rng(seed)
    parts = generator.permutation(np.repeat(parts, 3))
    inputs = np.c_[parts + generator.random(len(parts)) / 2, generator.normal(size=len(parts))]
    if source.endswith(".npz"):
        np.savez(source, x=inputs, y=parts % 2, **{column: parts})
    else:
        header = f"x0,x1,{column},label"
        np.savetxt(source, np.c_[inputs, parts, parts % 2], "%g", ",", header=header, comments="")
        settings["target"] = "label"
    model = ModelSpec(file=file) if file else ModelSpec(kind="linear")
    return prepare(RunSpec(data=DataSpec(source=source, seed=seed, **settings), model=model))


def get_parts(data):
    return set(data.inputs[:, 0].astype(int))


@pytest.mark.parametrize("suffixes", [("npz", "npz"), ("csv", "csv"), ("npz", "csv")])
@pytest.mark.parametrize(("column", "group"), [("piece", "piece"), ("part_id", None)])
def test_trained_groups_persist_over_generations(suffixes, column, group):
    run = prepare_measurements(f"0.{suffixes[0]}", column, np.arange(30), 0, group=group)
    trained = get_parts(run.train)
    for generation in (1, 2):
        qh.save(run.model, "model.qh")
        parts = np.arange(30 + 10 * generation)
        run = prepare_measurements(f"new.{suffixes[1]}", column, parts, generation, "model.qh")
        trained |= get_parts(run.train)
        assert not trained & get_parts(run.test)
        assert column in run.settings_used()["grouped_by"][0]


def test_only_trained_groups_raises_unless_grouping_is_disabled():
    run = prepare_measurements("old.npz", "part_id", np.arange(30), 0)
    qh.save(run.model, "model.qh")
    parts = sorted(get_parts(run.train))
    with pytest.raises(ValueError, match=r"trained on all.*--group none"):
        prepare_measurements("new.npz", "part_id", parts, 1, "model.qh")
    assert prepare_measurements("new.npz", "part_id", parts, 1, "model.qh", group="none").test


def test_renamed_group_column_must_be_named():
    first = prepare_measurements("old.npz", "piece", np.arange(30), 0, group="piece")
    qh.save(first.model, "model.qh")
    arguments = "new.npz", "item", np.arange(30), 1, "model.qh"
    with pytest.raises(ValueError, match=r"grouped by 'piece', which .* lacks.*--group"):
        prepare_measurements(*arguments)
    assert get_parts(prepare_measurements(*arguments, group="item").test) == get_parts(first.test)


def test_trained_groups_persist_after_column_rename():
    first = prepare_measurements("0.npz", "piece", np.arange(30), 0, group="piece")
    qh.save(first.model, "model.qh")
    second = prepare_measurements("1.npz", "item", np.arange(30, 40), 1, "model.qh", group="item")
    qh.save(second.model, "model.qh")
    third = prepare_measurements("2.npz", "item", np.arange(40), 2, "model.qh", group="item")
    assert not get_parts(third.test) & (get_parts(first.train) | get_parts(second.train))


def test_version2_groups_are_recovered_from_settings():
    first = prepare_measurements("old.npz", "piece", np.arange(30), 0, group="piece")
    first.model.memory = replace(first.model.memory, groups=())
    qh.save(first.model, "model.qh")
    data = {"source": str(Path("old.npz").resolve()), "group": "piece"}
    Path("settings.json").write_text(json.dumps({"version": 2, "data": data}))
    arguments = "new.npz", "piece", np.arange(30), 1, "model.qh"
    assert get_parts(prepare_measurements(*arguments).test) == get_parts(first.test)
    Path("old.npz").unlink()
    run = prepare_measurements(*arguments)
    assert not get_parts(run.train) & get_parts(run.test)


def test_serialized_sample_hashes_have_literal_keys_and_values():
    key = GroupKey.from_values("part", "named", ["p1"])
    data = Dataset(np.array([[1.0]]), np.zeros(1), create_numbered_schema(1), group_keys=(key,))
    saved = SampleHashes().add_split(data, data.take(slice(0))).to_saved()
    assert list(saved) == ["trained", "twins", "trained_twins", "latest", "looks", "groups"]
    assert saved["trained"].tobytes() == hashlib.sha256(b"\x00\x00\x80\x3f").digest()[:8]
    (groups,) = SampleHashes.from_saved(saved).to_saved()["groups"]
    assert groups | {"hashes": groups["hashes"].tobytes()} == {
        "name": "part",
        "kind": "named",
        "hashes": hashlib.sha256(b"p1").digest()[:8],
    }
    del saved["groups"]
    assert SampleHashes.from_saved(saved).groups == ()


def test_estimator_validation_set_has_no_training_duplicates(monkeypatch):
    masks, fit = [], supervised.fit

    def record_validation_mask(model, inputs, targets, spec, *, groups, **options):
        masks.append(select_validation_mask(targets, spec, groups))
        return fit(model, inputs, targets, spec, groups=groups, **options)

    monkeypatch.setattr(supervised, "fit", record_validation_mask)
    rows = np.tile(np.random.default_rng(0).normal(size=(40, 4)), (3, 1))
    classifier = QuantumClassifier(num_qubits=2, max_iter=1, early_stopping=True, random_state=0)
    classifier.fit(rows, np.arange(120) % 2)
    copies = masks[-1].reshape(3, 40)
    assert copies.any()
    assert (copies == copies[0]).all()
