import numpy as np
import pytest
from openpyxl import Workbook

from qhybrid.data import DataSpec, read_labelled, read_unlabelled

PLAIN_CSV = (
    "width,mass,maker,grade\n1.5,1200.25,Müller,good\n-2.25,980,Acme,bad\n3,7.5,Müller,good\n"
)
EXPECTED_INPUTS = [[1.5, 1200.25, 0, 1], [-2.25, 980, 1, 0], [3, 7.5, 0, 1]]
GERMAN_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")


def write_and_read(tmp_path, text, encoding="utf-8", **settings):
    path = tmp_path / "parts.CSV"
    path.write_bytes(text.encode(encoding))
    return read_labelled(DataSpec(source=path, **{"target": "grade"} | settings))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN_CSV, "utf-8"),
        (PLAIN_CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN_CSV.replace("\n", "\r"), "utf-8"),
        (PLAIN_CSV.replace(",", "\t"), "utf-16"),
        (GERMAN_CSV, "cp1252"),
        (GERMAN_CSV.replace("1200", "1.200"), "utf-8"),
        (GERMAN_CSV.replace("1200", "1\u202f200").replace("-", "\u2212"), "utf-8"),
        (PLAIN_CSV.replace("1200.25", '"1,200.25"'), "utf-8"),
        ("sep=;\nParts, line 3;;;\n;;;\n" + GERMAN_CSV.replace("\n", "\n\n"), "utf-8"),
        ("Target,grade\n" + PLAIN_CSV, "utf-8"),
        (PLAIN_CSV.replace(",", " , ").replace("grade", "GRADE"), "utf-8"),
        (PLAIN_CSV.replace("\n", ",,\n"), "utf-8"),
        (PLAIN_CSV.replace("ü", "u\u0308", 1), "utf-8"),
    ],
)
def test_csv_dialects_give_equal_samples(tmp_path, text, encoding):
    samples = write_and_read(tmp_path, text, encoding)
    assert samples.inputs.tolist() == EXPECTED_INPUTS
    assert samples.targets.tolist() == ["good", "bad", "good"]
    assert samples.schema.columns[2].categories == ("Acme", "Müller")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + PLAIN_CSV.replace("980", "x"), "row 5, column 'mass': 'x' is not a number"),
        (PLAIN_CSV.replace("980", "98O"), "row 3, column 'mass': '98O' is not a number"),
        (PLAIN_CSV.replace("980", "1e999"), "'1e999' is not a number"),
        (PLAIN_CSV.replace("980", "9,8"), "row 3 has 5 cells"),
        (GERMAN_CSV.replace("7,5", "7.5"), "another decimal mark"),
        (PLAIN_CSV.replace("bad", "Good"), "row 3, column 'grade': 'Good' is written 'good'"),
        (PLAIN_CSV.replace("Acme", '"Acme'), "row 3: a quotation mark is not closed"),
        (PLAIN_CSV.replace("grade", "grades"), "did you mean 'grades'"),
        (PLAIN_CSV.replace("mass", "width"), "2 columns named 'width'"),
        (PLAIN_CSV.replace("mass", "").replace("980", "7.5"), "no name in the header"),
        ("size,grade\n5 kg,a\n6 kg,b\n", "'5 kg' is not a number"),
        ("id,size,grade\n1,5,1\n2,6,0\nTotal,11,1\n", "row 4.*marks a summary"),
        ("size;grade\n1,234;a\n2,500;b\n", "may be 1.234 or 1234"),
        ("width,grade\n", "no rows below"),
        ("", "is empty"),
    ],
)
def test_errors_name_file_row_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"parts\.CSV.*{message}"):
        write_and_read(tmp_path, text)


def test_ambiguous_decimal_mark_follows_option_or_other_columns(tmp_path):
    text = "size;grade\n1,234;a\n2,500;b\n"
    assert write_and_read(tmp_path, text, decimal=",").inputs.tolist() == [[1.234], [2.5]]
    assert write_and_read(tmp_path, text, decimal=".").inputs.tolist() == [[1234], [2500]]
    other = write_and_read(tmp_path, "size;mass;grade\n1.234;0,5;a\n2.500;3;b\n")
    assert other.inputs.tolist() == [[1234, 0.5], [2500, 3]]


@pytest.mark.parametrize("name", ["", "Id", "Unnamed: 0", "part_id", "PartId"])
def test_row_numbers_are_excluded_with_note(tmp_path, name):
    samples = write_and_read(tmp_path, f"{name},size,grade\n0,5,a\n1,6,b\n")
    assert samples.inputs.tolist() == [[5], [6]]
    assert "only names the rows" in samples.notes[0]


def test_fractional_column_named_id_is_kept(tmp_path):
    assert write_and_read(tmp_path, "ID;grade\n1,5;a\n2,5;b\n").inputs.tolist() == [[1.5], [2.5]]


def test_columns_can_be_ignored_or_made_categorical(tmp_path):
    samples = write_and_read(tmp_path, PLAIN_CSV, ignore=["maker", "width"], categorical=["mass"])
    assert samples.inputs.tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_codes_keep_leading_zeros(tmp_path):
    assert write_and_read(tmp_path, "x,grade\n1,007\n2,7\n").targets.tolist() == ["007", "7"]


def test_prediction_columns_are_matched_by_name(tmp_path):
    schema, path = write_and_read(tmp_path, PLAIN_CSV).schema, tmp_path / "new.csv"
    path.write_text("note;MAKER;mass;width\nany text;acme;2,5;4\n")
    (samples,) = read_unlabelled([path], schema)
    assert samples.inputs.tolist() == [[4, 2.5, 1, 0]]
    assert samples.names == [f"{path}:2"]
    path.write_text("maker,mass,width\nOther,2,4\n")
    with pytest.raises(ValueError, match=r"row 2.*has not seen the category 'Other'"):
        read_unlabelled([path], schema)
    path.write_text("maker,width\nAcme,4\n")
    with pytest.raises(ValueError, match="no column 'mass'"):
        read_unlabelled([path], schema)


def test_worksheet_with_table_is_detected(tmp_path):
    book, path = Workbook(), tmp_path / "parts.xlsx"
    book.active.append(["About this file"])
    worksheet = book.create_sheet("March")
    for row in [["Parts"], [], [None, "width", "grade"], [None, 1.234, 1], [None, "2,5", 0]]:
        worksheet.append(row)
    book.save(path)
    samples = read_labelled(DataSpec(source=path, target="grade"))
    assert np.column_stack([samples.inputs, samples.targets]).tolist() == [[1.234, 1], [2.5, 0]]

    book.copy_worksheet(worksheet)
    book.save(path)
    with pytest.raises(ValueError, match="pick one with --sheet"):
        read_labelled(DataSpec(source=path, target="grade"))
    assert len(read_labelled(DataSpec(source=path, target="grade", sheet="March")).inputs) == 2


def test_missing_target_option_lists_columns(tmp_path):
    with pytest.raises(ValueError, match=r"--target.*width, mass, maker, grade"):
        write_and_read(tmp_path, PLAIN_CSV, target=None)


@pytest.mark.parametrize("labels", [("≥50K", "<50K"), ("Ü", "Ä"), ("良", "否"), ("±", "µ")])
def test_valid_utf8_is_decoded_as_utf8(tmp_path, labels):
    text = "x,grade\n" + "".join(f"{n / 7},{labels[n % 2]}\n" for n in range(30))
    assert tuple(write_and_read(tmp_path, text).targets[:2]) == labels


def test_encoding_option_selects_codec(tmp_path):
    path = tmp_path / "parts.csv"
    path.write_bytes("x,grade\n1,брак\n2,годен\n".encode("cp1251"))
    samples = read_labelled(DataSpec(source=path, target="grade", encoding="windows-1251"))
    assert samples.targets.tolist() == ["брак", "годен"]


@pytest.mark.parametrize("name", ["features.csv", "features_ext", "features_0.5", "features.data"])
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("target", [None, "3", "-1", "column 3"])
def test_headerless_columns_are_addressed_by_position(tmp_path, name, delimiter, target):
    table = np.column_stack([np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3])
    np.savetxt(tmp_path / name, table, delimiter=delimiter)
    samples = read_labelled(DataSpec(source=tmp_path / name, target=target))
    np.testing.assert_array_equal(np.column_stack([samples.inputs, samples.targets]), table)


@pytest.mark.parametrize(
    ("text", "target", "inputs"),
    [
        ("3,5,1\n4,6,0\n", "3", [[3, 5], [4, 6]]),
        ("1,5;2,5;a\n3,5;4,5;a\n", None, [[1.5, 2.5], [3.5, 4.5]]),
        ("a,1,2\nb,3,4\n", "1", [[1, 2], [3, 4]]),
        ("0,1,2\n5,6,1\n7,8,0\n", "2", [[5, 6], [7, 8]]),
        ("400,500,600\n5,6,1\n7,8,0\n", "600", [[5, 6], [7, 8]]),
    ],
)
def test_numeric_first_row_is_distinguished_from_header(tmp_path, text, target, inputs):
    assert write_and_read(tmp_path, text, target=target).inputs.tolist() == inputs


def test_headerless_prediction_rows_match_with_or_without_target(tmp_path):
    schema, path = (
        write_and_read(tmp_path, "a,1,2\nb,3,4\n", target="1").schema,
        tmp_path / "new.csv",
    )
    for text in ("a,7,8\n", "7,8\n"):
        path.write_text(text * 2)
        assert read_unlabelled([path], schema)[0].inputs.tolist() == [[7, 8]] * 2


def test_single_headerless_prediction_row_is_a_sample(tmp_path):
    schema, path = (
        write_and_read(tmp_path, "a,1,0\nb,3,1\n", target="3").schema,
        tmp_path / "new.csv",
    )
    path.write_text("b,7\n")
    assert read_unlabelled([path], schema)[0].inputs.tolist() == [[0, 1, 7]]


def test_all_errors_are_reported_together(tmp_path):
    text = "a,b,grade\n1,x,good\n2,2,Good\n3,3,bad,4\n4 kg,4,bad\n5,y,bad\n6,6,bad\n"
    with pytest.raises(ValueError, match="5 problems") as error:
        write_and_read(tmp_path, text, ignore=["c"])
    for part in (
        "row 4 has 4",
        "no column 'c'",
        "'4 kg' is not",
        "also row 6",
        "'Good' is written",
    ):
        assert part in str(error.value)


def test_numpy_header_comment_prefix_is_not_a_column(tmp_path):
    rows = np.array([[0.5, 0, 7.5], [1.5, 1, 2.5], [2.5, 0, 4.5]])
    np.savetxt(path := tmp_path / "rows.txt", rows, header="width grade mass")
    samples = read_labelled(DataSpec(source=path, target="grade"))
    np.testing.assert_array_equal(samples.targets, rows[:, 1])
    np.testing.assert_array_equal(samples.inputs, rows[:, ::2])
