import csv

import numpy as np
import pytest

from qhybrid.data import DataSpec, Schema, load_split, read_unlabelled

ROW_COUNT = 60
SIZE = np.random.default_rng(0).normal(size=ROW_COUNT).round(4)
GRADE = np.repeat(["good", "bad"], ROW_COUNT // 2)


@pytest.fixture
def split(tmp_path):
    def write_and_split(columns, **settings):
        columns = {"size": SIZE, "grade": GRADE} | columns
        with open(tmp_path / "parts.csv", "w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return load_split(DataSpec(source=tmp_path / "parts.csv", target="grade", **settings))

    return write_and_split


def get_input_names(data):
    return [column.name for column in data.schema.columns]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("cycle", range(1001, 1001 + ROW_COUNT), "counts the rows"),
        ("cycle", np.random.default_rng(0).permutation(ROW_COUNT), "counts the rows"),
        ("Sample Number", [*range(30), *range(30)], "names or codes"),
        ("UDI", range(0, 7 * ROW_COUNT, 7), "names or codes"),
        ("code", [f"{n}-AB-{n * 7}" for n in range(ROW_COUNT)], "names or codes"),
        ("day", [f"2024-03-{n % 9 + 1:02} 10:00" for n in range(ROW_COUNT)], "dates"),
        ("day", [f"{n % 9 + 1}.3.2024" for n in range(ROW_COUNT)], "dates"),
        ("day", [f"Mar {n % 9 + 1}, 2024" for n in range(ROW_COUNT)], "dates"),
        ("Build date", [20240301 + n % 9 for n in range(ROW_COUNT)], "dates"),
        ("line", ["north"] * ROW_COUNT, "one value"),
        ("volts", [230, ""] * (ROW_COUNT // 2), "one value"),
        ("unused", ["NA"] * ROW_COUNT, "empty"),
        ("seen", ["a dent on top", "left for a day", *[""] * (ROW_COUNT - 2)], "free text"),
        ("photo", [f"{n}.png" for n in range(ROW_COUNT)], "--labels"),
        ("passed", np.repeat([1, 0], ROW_COUNT // 2), "restates the target"),
    ],
)
def test_misleading_columns_are_excluded_with_note(split, name, values, reason):
    train, _, notes = split({name: values})
    assert get_input_names(train) == ["size"]
    assert any(repr(name) in note and reason in note for note in notes)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("speed", np.random.default_rng(0).choice(5000, ROW_COUNT, replace=False)),
        ("step", [*range(20)] * 3),
        ("Reynolds number", np.arange(ROW_COUNT) % 29 * 100),
        ("age", ["10-19", "20-29", "30-39"] * 20),
        ("month", ["may", "june", "march"] * 20),
        ("flag", ["x", "", ""] * 20),
    ],
)
def test_measurements_and_categories_are_kept(split, name, values):
    assert get_input_names(split({name: values}).train) == ["size", name]


def test_keep_overrides_exclusion(split):
    assert get_input_names(split({"cycle": range(ROW_COUNT)}, keep=["cycle"]).train) == [
        "size",
        "cycle",
    ]
    assert get_input_names(split({"size": range(ROW_COUNT)}).train) == ["size"]
    with pytest.raises(ValueError, match=r"no column to learn from.*one value.*--keep"):
        split({"size": [1] * ROW_COUNT})


def test_column_that_leaks_target_is_reported(split):
    notes = split({"cause": np.repeat(["none", "heat", "wear"], [30, 15, 15])}).notes
    assert any("'cause' gives 'grade' away" in note for note in notes)


def test_imputation_uses_training_rows_and_is_stored(split, tmp_path):
    sizes = ["" if n % 10 == 0 else "NA" if n % 10 == 5 else s for n, s in enumerate(SIZE)]
    train, test, notes = split({"size": sizes, "maker": ["b", "a", "b"] * 20})
    rows = [np.array([int(n.rpartition(":")[2]) - 2 for n in part.names]) for part in (train, test)]
    median = np.median(SIZE[rows[0][rows[0] % 5 > 0]])
    assert median != np.median(SIZE[np.arange(ROW_COUNT) % 5 > 0])
    for part, indices in zip((train, test), rows, strict=True):
        assert part.inputs[:, 0].tolist() == np.where(indices % 5, SIZE[indices], median).tolist()
    assert any("12 in 'size'" in note for note in notes)

    (tmp_path / "new.csv").write_text("maker,size\na,?\n,2\n")
    stored = Schema.model_validate_json(train.schema.model_dump_json())
    (samples,) = read_unlabelled([tmp_path / "new.csv"], stored)
    assert samples.inputs.tolist() == [[median, 1, 0], [2, 0, 1]]
    assert "1 in 'size', 1 in 'maker'" in samples.notes[0]


def test_missing_category_values_form_a_category(split):
    column = split({"maker": ["a", "", "N/A", "b"] * 15}).train.schema.columns[1]
    assert column.categories == ("", "a", "b")


def test_rows_without_target_are_dropped_and_counted(split):
    train, test, notes = split({"grade": ["", "n/a", *["+", "-"] * 29]})
    assert (len(train) + len(test), train.schema.labels) == (58, ("+", "-"))
    assert "Left out 2 row(s) without a target: row 2, 3" in notes


def test_missing_value_is_error_without_tidy(split):
    with pytest.raises(ValueError, match="row 2, column 'size': the value is missing"):
        split({"size": ["", *SIZE[1:]]}, tidy=False)


def test_group_column_forms_groups_and_is_not_an_input(split):
    train, test, _ = split({"lot": [f"L{n % 10}" for n in range(ROW_COUNT)]}, group="lot")
    lots = [{int(name.rpartition(":")[2]) % 10 for name in part.names} for part in (train, test)]
    assert (get_input_names(train), len(lots[0]), len(lots[1])) == (["size"], 8, 2)
