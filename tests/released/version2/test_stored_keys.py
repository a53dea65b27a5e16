"""Names and keys in stored files equal those of release 0.2.0, and survive a rename."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

from qhybrid.files import version2
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import stored_as
from qhybrid.models import Rescale
from qhybrid.models.fingerprinting import serialize_model_identity
from qhybrid.runtime.mitigation.options import Mitigation
from qhybrid.storage import objects
from qhybrid.studies import Trial, named
from tests.released.version2.stored_keys import COMPUTE

EXPECTED = json.loads(Path(__file__).with_name("keys.json").read_text())
TABLES = {
    "DataSpec": "data",
    "ModelSpec": "model",
    "TrainingSpec": "training",
    "CompareSpec": "compare",
}


def select_keys(actual, expected):
    """`actual` without the dictionary keys that later releases added."""
    if isinstance(actual, dict):
        return {key: select_keys(actual[key], expected[key]) for key in expected}
    if isinstance(actual, list | tuple) and actual and isinstance(actual[0], dict):
        return list(map(select_keys, actual, expected))
    return actual


@pytest.mark.parametrize("name", ["requests", "backends", "layers", "checkpoint", "specs"])
def test_keys_equal_those_of_the_release(name):
    assert COMPUTE[name]() == EXPECTED[name]


def test_layouts_and_trials_keep_their_keys_in_order():
    actual = COMPUTE["trials"]() | {"layout": COMPUTE["layout"]()}
    for name, expected in (EXPECTED["trials"] | {"layout": EXPECTED["layout"]}).items():
        assert [key for key in actual[name] if key in expected] == expected


def test_every_field_of_a_spec_keeps_its_default_or_has_a_version2_setting():
    actual = {
        name: defaults | version2.SETTINGS.get(TABLES.get(name), {})
        for name, defaults in COMPUTE["defaults"]().items()
    }
    assert select_keys(actual, EXPECTED["defaults"]) == EXPECTED["defaults"]


def test_a_renamed_record_with_a_new_field_keeps_its_key_until_that_is_set():
    @stored_as("Mitigation", "calibrated gate_twirling dynamical_decoupling")
    class Options(NamedTuple):
        regression: bool = False
        twirling: bool = False
        decoupling: str | None = None
        extrapolation: int = 0

    assert compute_fingerprint(Options(True)) == compute_fingerprint(Mitigation(True))
    assert compute_fingerprint(Options(True, extrapolation=3)) != compute_fingerprint(
        Mitigation(True)
    )


def test_a_renamed_layer_keeps_its_fingerprint_and_opens_old_files(monkeypatch):
    @stored_as("Rescale", "scale shift limits")
    class Affine(torch.nn.Module):
        def __init__(self, factor, offset=0.0, bounds=None):
            super().__init__()
            self.register_buffer("factor", torch.as_tensor(factor))
            self.register_buffer("offset", torch.as_tensor(offset))
            self.bounds = bounds

    stored = objects.encode_value(Rescale(2.0, 0.5, (0.0, 1.0)))
    digest = compute_fingerprint(stored)
    monkeypatch.setitem(objects._MODULE_TYPES, "Rescale", Affine)
    layer = objects.decode_value(stored, lambda name: None)
    assert (layer.factor, layer.offset, layer.bounds) == (2.0, 0.5, (0.0, 1.0))
    assert compute_fingerprint(objects.encode_value(layer)) == digest
    assert (
        compute_fingerprint(serialize_model_identity(layer))
        == EXPECTED["layers"]["Rescale"]["fingerprint"]
    )


@named("sum")
def compute_sum(values, start):
    return {"sum": values.sum() + start}


@named("sum", "values start")
def compute_total(array, offset):
    return {"sum": array.sum() + offset}


def test_a_trial_with_renamed_parameters_keeps_its_keys():
    old = Trial(compute_sum, {"values": np.ones(2), "start": 1})
    new = Trial(compute_total, {"array": np.ones(2), "offset": 1})
    assert (new.key, new.released_key, new.record) == (old.key, old.released_key, old.record)


def test_a_parameter_inserted_among_the_stored_ones_is_refused():
    with pytest.raises(TypeError, match="do not match parameters"):
        named("sum", "values start")(lambda values, axis, start: {})
