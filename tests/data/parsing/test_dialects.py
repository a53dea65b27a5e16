"""Prediction reads a table as training did, in any dialect, or refuses it."""

import csv

import numpy as np
import pytest
from openpyxl import Workbook

from qhybrid.data import DataSpec, Schema, load_split, read_unlabelled

ROW_COUNT = 30
MAKERS = ["Müller & Söhne", "Na", 'a "b", c']  # sorted, as categories are


def write_table(path, rows, *, delimiter, decimal, encoding, newline, quoting, padding):
    if path.suffix == ".xlsx":
        workbook = Workbook()
        for row in rows:
            workbook.active.append(row)
        return workbook.save(path)
    rows = [[f"{c:.3f}".replace(".", decimal) if type(c) is float else c for c in r] for r in rows]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(
            rows
        )
    if padding and delimiter != ",":
        text = path.read_bytes().decode(encoding)
        path.write_bytes(text.replace(f'"{delimiter}', f'"{delimiter}  ').encode(encoding))
    return None


def load_schema(path, **settings):
    schema = load_split(DataSpec(source=path, **settings)).train.schema
    return Schema.model_validate_json(schema.model_dump_json())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_prediction_features_equal_training_features(tmp_path, seed):
    generator = np.random.default_rng(seed)

    def choose_option(*options):
        return options[generator.integers(len(options))]

    dialect = {
        "delimiter": choose_option(*",;\t| "),
        "decimal": choose_option(*".,"),
        "encoding": choose_option("utf-8", "utf-8-sig", "utf-16", "cp1252"),
        "newline": choose_option("\n", "\r\n", "\r"),
        "quoting": choose_option(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        "padding": choose_option(False, True),
    }
    suffix, has_header = choose_option(".csv", ".csv", ".txt", ".xlsx"), choose_option(True, False)
    makers = generator.permutation(ROW_COUNT) % 3
    columns = {
        # Three decimals, so that a single row such as "1,234" does not show its decimal mark.
        "mass": generator.uniform(1, 9, ROW_COUNT).round(3).tolist(),
        "offset": [0.125, *generator.uniform(1, 9, ROW_COUNT - 1).round(3).tolist()],
        "maker": [MAKERS[index] for index in makers],
        "volts": [230] * ROW_COUNT,
        "cycle": list(range(1, ROW_COUNT + 1)),
        "grade": [choose_option("good", "bad") for _ in range(ROW_COUNT - 4)] + ["good", "bad"] * 2,
    }
    names = generator.permutation(list(columns)).tolist()
    features = {name: columns[name] for name in ("mass", "offset")} | {"maker": np.eye(3)[makers]}
    expected = np.column_stack([features[name] for name in names if name in features])

    def write_rows(file_name, column_names, rows, with_header):
        cells = [[columns[name][row] for name in column_names] for row in rows]
        path = tmp_path / f"{file_name}{suffix}"
        write_table(path, [column_names] * with_header + cells, **dialect)
        return path

    path = write_rows("train", names, range(ROW_COUNT), has_header)
    target = "grade" if has_header else names.index("grade") + 1
    train = load_split(DataSpec(source=path, target=target)).train
    indices = [int(name.rpartition(":")[2]) - 1 - has_header for name in train.names]
    np.testing.assert_array_equal(train.inputs, expected[indices])

    schema = Schema.model_validate_json(train.schema.model_dump_json())
    for omitted in ([], ["grade"], ["grade", "volts", "cycle"]):
        rows = choose_option(range(ROW_COUNT), range(5, 6), range(5, 15))
        new_names = [name for name in names if name not in omitted]
        path = write_rows("new", new_names, rows, has_header and choose_option(True, True, False))
        np.testing.assert_array_equal(read_unlabelled([path], schema)[0].inputs, expected[rows])


@pytest.mark.parametrize(
    ("text", "message"),
    [("1.5,2.5,7,8,9\n", "5 columns; expected 2 or 3 or 4"), ("1,2.5,3.5,\n", "ambiguous")],
)
def test_headerless_rows_of_another_width_are_rejected(tmp_path, text, message):
    rows = (f"{n % 2},{n / 7},{n * n % 11 / 3},7\n" for n in range(ROW_COUNT))
    (path := tmp_path / "rows.csv").write_text("".join(rows))
    schema = load_schema(path, target=1)
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        read_unlabelled([path], schema)


def test_schema_stores_decimal_mark_and_encoding(tmp_path):
    rows = (f"{n % 7 + 1},{n + 100};{n % 2}\n" for n in range(ROW_COUNT))
    (path := tmp_path / "rows.csv").write_text("масса;y\n" + "".join(rows), encoding="cp1251")
    schema = load_schema(path, target="y", decimal=",", encoding="cp1251")
    for text in ("масса;y\n1,234;0\n", "масса\n1,234\n", "1,234\n"):
        path.write_text(text, encoding="cp1251")
        assert read_unlabelled([path], schema)[0].inputs.tolist() == [[1.234]]


@pytest.mark.parametrize("row_count", [3, 200_000])
def test_line_numbers_count_blank_lines_and_quoted_line_breaks(tmp_path, row_count):
    text = 'x,notes,y\n\n1.5,"two\nlines",a\n' + "2.5,some text,b\n" * 150 + "3.5,,a,,,\n"
    (path := tmp_path / "rows.csv").write_text(text + "oops,,b\n")
    with pytest.raises(ValueError, match="row 156, column 'x': 'oops'"):
        load_schema(path, target="y")
    path.write_text(text + '1,"open,b\n' + "2.5,some text,b\n" * row_count)
    with pytest.raises(ValueError, match="row 156: a quotation mark is not closed"):
        load_schema(path, target="y")
