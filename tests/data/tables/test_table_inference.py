"""Identifiers, totals and column positions that only the values reveal."""

import csv

import numpy as np
import pytest

from qhybrid.data import DataSpec, load_split, read_unlabelled

PARTS = np.repeat(np.arange(40), 5)
X = np.random.default_rng(0).normal(5, 1, (200, 3)).round(3)
PART_TARGETS = np.random.default_rng(1).normal(size=40).round(3)[PARTS]


@pytest.fixture
def write_table(tmp_path):
    def write(columns, header=None, **settings):
        with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header] * bool(header) + list(zip(*columns, strict=True)))
        return DataSpec(source=tmp_path / "rows.csv", **{"target": "y"} | settings)

    return write


@pytest.mark.parametrize("targets", [PART_TARGETS, PART_TARGETS > 0])
@pytest.mark.parametrize("codes", [PARTS * 7 + 100, [f"K-{part}" for part in PARTS]])
def test_identifier_with_an_unknown_name_forms_groups(write_table, codes, targets):
    train, test, _ = load_split(write_table([PARTS + X[:, 0] / 10, codes, targets], "xky"))
    assert not set(train.inputs[:, 0].astype(int)) & set(test.inputs[:, 0].astype(int))


def test_integer_array_with_an_unknown_name_forms_groups(tmp_path):
    np.savez(tmp_path / "rows.npz", x=X, y=PARTS % 2, k=PARTS, age=np.arange(200) % 31)
    train, _, _ = load_split(DataSpec(source=tmp_path / "rows.npz"))
    assert train.grouped_by == ("the identifier 'k'",)


@pytest.mark.parametrize(("name", "group"), [("part", None), ("k", "k")])
def test_group_written_only_in_its_first_row_is_not_split(write_table, name, group):
    codes = ["" if row % 5 else f"K-{part}" for row, part in enumerate(PARTS)]
    spec = write_table([PARTS + X[:, 0] / 10, codes, PARTS % 2], ["x", name, "y"], group=group)
    train, test, _ = load_split(spec)
    assert not set(train.inputs[:, 0].astype(int)) & set(test.inputs[:, 0].astype(int))


@pytest.mark.parametrize(
    ("values", "targets"),
    [
        (PARTS + 20, PARTS > 17),
        (PARTS + 20, np.sin(PARTS / 5)),
        ([f"alloy {part % 12}" for part in PARTS], PARTS % 12 + X[:, 1] / 10),
        ([f"alloy {part}" for part in PARTS], X[:, 1] > 5),
    ],
)
def test_repeated_feature_remains_an_ungrouped_input(write_table, values, targets):
    train, _, _ = load_split(write_table([X[:, 0], values, targets], "xky"))
    assert [column.name for column in train.schema.columns] == ["x", "k"]
    assert train.groups is None


def test_large_subclasses_form_no_groups(tmp_path):
    subclasses = np.arange(1200) % 12
    inputs = np.random.default_rng(0).normal(size=(1200, 2))
    np.savez(tmp_path / "rows.npz", x=inputs, y=subclasses % 2, kind=subclasses)
    assert load_split(DataSpec(source=tmp_path / "rows.npz")).train.groups is None


@pytest.mark.parametrize("summed_count", [80, 200])
def test_total_between_samples_is_refused(write_table, summed_count):
    rows = np.insert(X, 80, X[:summed_count].sum(0).round(3), axis=0)
    with pytest.raises(ValueError, match="row 82 holds the sum"):
        load_split(write_table(rows.T, "aby"))


@pytest.mark.parametrize("is_regression", [False, True])
def test_version_2_schema_never_reads_shifted_columns(write_table, is_regression):
    targets = PART_TARGETS if is_regression else PARTS % 2
    columns = [targets, *X.T, np.arange(200)]  # the counter is no input
    schema = load_split(write_table(columns, target="1", rules_version=2)).train.schema
    with pytest.raises(ValueError, match="only the 3 inputs"):
        read_unlabelled([write_table(columns[1:]).source], schema)
    header = [f"column {number}" for number in range(2, 6)]
    layouts = [(X.T, None), (columns[1:], header)] + [(columns, None)] * (not is_regression)
    for layout in layouts:
        (samples,) = read_unlabelled([write_table(*layout).source], schema)
        np.testing.assert_array_equal(samples.inputs, X)
