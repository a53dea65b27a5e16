"""Labels, summary rows, sweeps, indicator columns and merged cells."""

import csv
import datetime

import numpy as np
import pytest
from openpyxl import Workbook

from qhybrid.data import DataSpec, load_split, read_labelled, read_unlabelled

ROW_COUNT = 60
X = np.random.default_rng(0).normal(5, 1, (ROW_COUNT, 3)).round(3)
NOISE = np.random.default_rng(1).normal(size=ROW_COUNT).round(3)
STEPS = np.arange(ROW_COUNT)


@pytest.fixture
def write_rows(tmp_path):
    def write(rows, **settings):
        with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return DataSpec(source=tmp_path / "rows.csv", target="y", **settings)

    return write


@pytest.fixture
def write_columns(write_rows):
    def write(columns, **settings):
        columns = {"x": X[:, 0]} | columns
        return write_rows([columns, *zip(*columns.values(), strict=True)], **settings)

    return write


def get_input_names(spec):
    return [column.name for column in read_labelled(spec).schema.columns]


@pytest.mark.parametrize(
    "labels",
    [
        ("Ca", "K", "Na"),
        ("None", "alt", "null"),
        ("AS", "EU", "NA"),
        ("007", "07", "7"),
        ("1", "1.0", "2"),
        ("1.1", "1.10", "1.2"),
        ("1.0", "2.50", "10.0"),
        ("FALSE", "TRUE", "maybe"),
    ],
)
def test_labels_and_categories_keep_their_spelling(write_columns, labels):
    columns = {"y": labels * 20, "kind": np.repeat(labels, 20)}
    train, test, _ = load_split(write_columns(columns, categorical=["kind"]))
    assert tuple(map(str, train.schema.labels)) == labels
    assert train.schema.columns[1].categories == tuple(sorted(labels))
    assert len(train) + len(test) == ROW_COUNT

    spec = write_columns({"y": labels[1:] * 30, "kind": [labels[1]] * ROW_COUNT})
    assert set(load_split(spec, train.schema).train.targets) == {1, 2}
    (inputs,) = np.unique(read_unlabelled([spec.source], train.schema)[0].inputs[:, 1:], axis=0)
    assert inputs.tolist() == [label == labels[1] for label in sorted(labels)]


def test_markers_that_programs_write_are_missing_labels(write_columns):
    spec = write_columns({"y": ["MALE", "FEMALE", "NA", "nan", "#N/A", ""] * 10})
    assert load_split(spec).train.schema.labels == ("FEMALE", "MALE")


def test_numeric_class_is_selected_by_value(write_columns):
    spec = write_columns({"y": ["1.0", "2.0", "3.0"] * 20}, classes=[1, 3])
    assert list(map(str, load_split(spec).train.schema.labels)) == ["1.0", "3.0"]


def test_version_2_keeps_its_labels(write_columns):
    spec = write_columns({"y": ["1", "1.0", "2", "Na"] * 15}, rules_version=2)
    assert load_split(spec).train.schema.labels == (1, 2)


@pytest.mark.parametrize(
    ("summaries", "message"),
    [
        ([["", *X.sum(0)]], "row 62 holds the sum of rows 2 to 61"),
        ([["p60", *X.sum(0).round(1)]], "row 62 holds the sum"),
        ([["合計", "", "", X[:, 2].sum()]], "row 62 holds the sum"),
        ([["Moyenne", *X.mean(0).round(2)]], "row 62 holds the mean"),
        ([["Итого", X[:, 0].mean(), *X.sum(0)[1:]]], "row 62 holds the sum or mean"),
        ([["kleinste", *X.min(0)], ["s", *X.std(0, ddof=1)]], "minimum.*row 63 holds the standard"),
    ],
)
def test_closing_summary_rows_are_refused(write_rows, summaries, message):
    rows = [["name", "a", "b", "y"], *([f"p{i}", *X[i]] for i in STEPS), *summaries]
    with pytest.raises(ValueError, match=f"(?s){message}"):
        read_labelled(write_rows(rows))
    assert len(read_labelled(write_rows(rows, rules_version=2)).inputs) == len(rows) - 1


def test_subtotals_are_refused(write_rows):
    rows = [["a", "b", "y"]]
    for block in np.split(X, [4, 30]):
        rows += [*block, block.sum(0)]
    with pytest.raises(ValueError, match=r"(?s)row 6 holds.*row 33 .*rows 7 to 32.*row 64 holds"):
        read_labelled(write_rows(rows))


@pytest.mark.parametrize(
    "values",
    [
        np.repeat(X[:20], 3, axis=0),
        np.sort(X, axis=0)[[*STEPS, -1]],
        np.random.default_rng(0).poisson(0.3, (ROW_COUNT, 3)),
        [[a, b, 3 * a + b] for a in (-1, 1) for b in (-1, 1)] * 5 + [[0, 0, 0]] * 3,
        np.sin(np.arange(2000) / 9)[:, None].round(2) * [1, 2, 3],
    ],
)
def test_samples_that_equal_a_statistic_are_kept(write_rows, values):
    assert len(read_labelled(write_rows([["a", "b", "y"], *values])).inputs) == len(values)


@pytest.mark.parametrize(
    ("name", "values", "targets", "is_kept"),
    [
        ("setting", STEPS + 20, 1.5 * STEPS + NOISE, True),
        ("setting", STEPS, np.sin(STEPS / 5), True),
        ("setting", STEPS + 1, STEPS**2 / 7, True),
        ("setting", STEPS + 20, STEPS + 12 * NOISE > 30, True),
        ("T [K]", STEPS + 250, STEPS > 22, True),
        ("lfd", STEPS + 1, NOISE, False),
        ("lfd", STEPS + 500, np.sort(NOISE), False),
        ("lfd", STEPS + 500, STEPS // 20, False),
        ("lfd", STEPS + 500, STEPS // 15 % 2, False),
        ("lfd", STEPS + 1, (STEPS > 30) ^ (STEPS % 9 == 0), False),
    ],
)
def test_sweep_is_kept_and_row_counter_is_not(write_columns, name, values, targets, is_kept):
    assert (name in get_input_names(write_columns({name: values, "y": targets}))) == is_kept


@pytest.mark.parametrize("target", ["last indicator", "class", "any indicator"])
def test_indicator_columns_that_encode_the_target_are_excluded(write_columns, target):
    classes = np.random.default_rng(0).integers(4, size=ROW_COUNT)
    columns = {f"fault{i}": np.where(classes == i, "yes", "no") for i in range(3)}
    targets = {"last indicator": classes == 3, "class": classes, "any indicator": classes < 3}
    columns |= {"shift": STEPS % 2, "y": targets[target]}
    assert get_input_names(write_columns(columns)) == ["x", "shift"]
    assert len(get_input_names(write_columns(columns, rules_version=2))) == 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one-hot target", "one-hot feature", "independent flags"])
def test_exclusive_flags_are_excluded_only_as_siblings_of_the_target(write_columns, kind):
    generator = np.random.default_rng(0)
    classes, shift = generator.integers(5, size=400), generator.integers(2, size=400)
    flags = [classes == index for index in range(3)]
    targets = classes == 3  # Class 4 has no column.
    if kind == "one-hot feature":
        targets = (classes >= 2) & (generator.random(400) < 0.5)
    elif kind == "independent flags":
        flags = generator.random((3, 400)) < 0.04
        targets = ~flags.any(0) & (generator.random(400) < 0.5)
    columns = {"x": generator.normal(size=400), "shift": shift, "y": targets}
    columns |= {f"fault{index}": flag.astype(int) for index, flag in enumerate(flags)}
    all_names = [name for name in columns if name != "y"]
    expected = ["x", "shift"] if kind == "one-hot target" else all_names
    assert get_input_names(write_columns(columns)) == expected
    assert get_input_names(write_columns(columns, rules_version=2)) == all_names


def test_binary_inputs_of_a_parity_are_kept(write_columns):
    columns = {"a": STEPS % 2, "b": STEPS // 2 % 2, "y": (STEPS + STEPS // 2) % 2}
    assert get_input_names(write_columns(columns)) == ["x", "a", "b"]


def test_repeated_identifiers_give_group_keys(write_columns):
    columns = {"lot": ["7", "7.0", "8", "9", "10", "11"] * 10, "y": NOISE}
    samples = read_labelled(write_columns(columns))
    (key,) = samples.group_keys
    assert (key.name, key.kind, key.values) == ("lot", "identifier", ["7", "8", "9", "10", "11"])
    assert key.codes.tolist() == [0, 0, 1, 2, 3, 4] * 10
    assert samples.inputs.shape == (ROW_COUNT, 1)


def test_merged_range_has_its_value_in_every_row(tmp_path):
    workbook, path = Workbook(), tmp_path / "rows.xlsx"
    workbook.active.append(["oven", "x", "day", "y"])
    for row in STEPS:
        day = datetime.date(2024, 3, 1 + row % 9)
        workbook.active.append([row // 4 * 2.5, NOISE[row], day, bool(row // 4 % 2)])
    for top in range(2, ROW_COUNT + 2, 4):
        workbook.active.merge_cells(f"A{top}:A{top + 3}")
        workbook.active.merge_cells(f"D{top}:D{top + 3}")
    workbook.save(path)
    samples = read_labelled(DataSpec(source=path, target="y"))
    np.testing.assert_array_equal(samples.inputs, np.column_stack([STEPS // 4 * 2.5, NOISE]))
    assert samples.targets.tolist() == np.where(STEPS // 4 % 2, "TRUE", "FALSE").tolist()
    assert [(k.name, k.codes.tolist()) for k in samples.group_keys] == [("oven", list(STEPS // 4))]
    assert len(read_labelled(DataSpec(source=path, target="y", rules_version=2)).inputs) == 15


def test_sparse_worksheet_keeps_values_and_row_numbers(tmp_path):
    workbook, path = Workbook(), tmp_path / "rows.xlsx"
    for line, (x, y) in {3: ("x", "y"), 4: (1.5, "a"), 1_000_000: (2.5, "b")}.items():
        workbook.active.cell(line, 2, x), workbook.active.cell(line, 16384, y)
    workbook.save(path)
    samples = read_labelled(DataSpec(source=path, target="y"))
    assert (samples.inputs.tolist(), samples.targets.tolist()) == ([[1.5], [2.5]], ["a", "b"])
    assert list(samples.names) == [f"{path}:4", f"{path}:1000000"]
