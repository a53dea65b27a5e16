import numpy as np
import pytest

from qhybrid.data import DataSpec, load_split


@pytest.fixture
def split(tmp_path):
    def write_and_split(targets, schema=None, trained=None, **settings):
        np.savez(
            tmp_path / "data.npz",
            x=np.arange(len(targets))[:, None],
            y=targets,
            lot=np.arange(len(targets)) // 2,
        )
        return load_split(
            DataSpec(source=tmp_path / "data.npz", **settings), schema, trained=trained
        )

    return write_and_split


LABELS = np.repeat(["b", "a", "c"], [60, 30, 10])


def test_split_is_stratified_seeded_and_complete(split):
    train, test, _ = split(LABELS)
    assert np.bincount(test.targets).tolist() == [6, 12, 2]
    assert sorted([*train.inputs.flat, *test.inputs.flat]) == list(range(100))
    assert [test.schema.labels[t] for t in test.targets] == list(
        LABELS[test.inputs[:, 0].astype(int)]
    )
    assert np.array_equal(
        np.array(["a", "b", "c"])[train.targets], LABELS[train.inputs[:, 0].astype(int)]
    )
    assert np.array_equal(split(LABELS).test.inputs, test.inputs)
    assert not np.array_equal(split(LABELS, seed=1).test.inputs, test.inputs)


def test_subset_keeps_class_proportions(split):
    train, test, _ = split(LABELS, classes=["c", "b"], samples=35)
    assert train.schema.labels == ("b", "c")
    assert np.bincount([*train.targets, *test.targets]).tolist() == [30, 5]


def test_new_data_uses_saved_class_indices(split):
    schema = split(LABELS).train.schema
    assert set(split(np.repeat(["b", "c"], 5), schema).train.targets) == {1, 2}
    with pytest.raises(ValueError, match="the model has no class 'd'"):
        split(np.repeat(["b", "d"], 5), schema)


def test_task_is_inferred_from_targets(split):
    assert split(np.linspace(0, 1, 50)).train.schema.labels is None
    assert split(np.repeat([0, 0.5, 1], 5)).train.schema.labels == (0, 0.5, 1)
    assert split(np.repeat([0, 0.5, 1], 5), task="regression").train.schema.labels is None


@pytest.mark.parametrize(
    ("targets", "settings", "message"),
    [
        (["a", "a"], {}, "only the class 'a'"),
        (["a", "a", "b"], {}, "class 'b' has 1 sample"),
        (LABELS, {"samples": 101}, "has only 100"),
        (LABELS, {"classes": ["a", "z"]}, "no class 'z'"),
        (LABELS, {"task": "regression"}, "needs numbers"),
        (LABELS, {"image_size": 8}, "image_size does not apply"),
    ],
)
def test_unsplittable_data_is_rejected(split, targets, settings, message):
    with pytest.raises(ValueError, match=message):
        split(targets, **settings)


def test_misspelled_source_gets_suggestion():
    with pytest.raises(FileNotFoundError, match="did you mean 'digits'"):
        load_split(DataSpec(source="digitz"))


def make_trained_predicate(rows):
    return lambda data, _: np.isin(data.inputs[:, 0], rows)


def test_trained_samples_are_never_held_out(split):
    first = split(LABELS, seed=7)
    repeated = split(LABELS, trained=make_trained_predicate(first.train.inputs))
    assert repeated.test.names.tolist() == first.test.names.tolist()
    extended = split(np.tile(LABELS, 2), trained=make_trained_predicate(first.train.inputs))
    assert len(extended.test) == 40
    assert not np.isin(extended.test.inputs, first.train.inputs).any()
    with pytest.raises(ValueError, match="trained on all 100 samples"):
        split(LABELS, trained=make_trained_predicate(range(100)))


def test_groups_of_trained_samples_are_never_held_out(split):
    test = split(LABELS, group="lot", trained=make_trained_predicate(range(0, 90, 2))).test
    assert test.inputs.min() >= 90


def test_nan_in_array_is_missing_value(tmp_path):
    x, y = np.array([[np.nan], *[[3.0]] * 9]), np.array([0, 1] * 4 + [0, np.nan])
    np.savez(tmp_path / "data.npz", x=x, y=y)
    train, test, _ = load_split(DataSpec(source=tmp_path / "data.npz"))
    assert [*train.inputs.flat, *test.inputs.flat] == [3] * 9
