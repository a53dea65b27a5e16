import re

import pytest

from qhybrid.cli.output import print_notes, print_records
from qhybrid.cli.tables import format_cell


def read_rows(text):
    lines = (line for line in text.splitlines() if line.startswith(("│", "┃")))
    return [[cell.strip() for cell in re.split("[│┃]", line)[1:-1]] for line in lines]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1.0, "1.000"),
        (0.98611, "0.986"),
        (0.0, "0.000"),
        (-0.077, "-0.0770"),
        (1.234e-5, "1.23e-05"),
        (1234.5, "1,234.500"),
        (14651392, "14,651,392"),
        (True, "True"),
        (None, ""),
        ({"cx": 1200, "h": 4}, "cx: 1,200, h: 4"),
    ],
)
def test_cell_format(value, expected):
    assert format_cell(value) == expected


def test_class_scores_have_a_row_per_class(capsys):
    record = {"data": "a.csv", "recall": {2024: 1.0, 7: 0.5}, "noisy_recall": {7: 0.25}}
    print_records([record | {"epochs": 3}], "table", transpose=True)
    assert read_rows(capsys.readouterr().out) == [
        ["data", "a.csv"],
        ["epochs", "3"],
        ["class", "recall", "noisy recall"],
        ["2024", "1.000", ""],
        ["7", "0.500", "0.250"],
    ]


@pytest.mark.parametrize("transpose", [False, True])
def test_wide_table_is_split_without_breaking_a_number(transpose, capsys):
    records = [
        {"sample": "long/path/" * 12} | {f"p({n})": 1000.0 * row + n for n in range(30)}
        for row in range(1, 5)
    ]
    print_records(records, "table", transpose=transpose)
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 100
    expected = [f"{row},{n:03}.000" for row in range(1, 5) for n in range(30)]
    assert sorted(re.findall(r"\d,\d{3}\.000", output)) == expected


def test_csv_keeps_the_form_of_class_scores(capsys):
    print_records([{"recall": {"a": 1.0, "b": 2 / 3}, "rows": 1200}], "csv")
    assert capsys.readouterr().out == 'recall,rows\n"a 1, b 0.6667",1200\n'


def test_long_note_wraps_between_words(capsys):
    note = "Writing to " + " ".join(["runs/a-long-name"] * 20)
    print_notes([note])
    output = capsys.readouterr().err
    assert max(map(len, output.splitlines())) <= 100
    assert output.split() == note.split()
