import pytest
from PIL import Image

from qhybrid.data import DataSpec, load_split, read_labelled


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(12):
        Image.new("L", (4, 4), number).save(tmp_path / "images" / f"c{number}.png")

    def write_and_read(text, reader=read_labelled, **settings):
        (tmp_path / "labels.csv").write_text(text)
        return reader(DataSpec(labels=tmp_path / "labels.csv", **settings))

    return write_and_read


@pytest.mark.parametrize(
    "path_template",
    ["images/c{}.png", "images\\c{}.png", "C{}.PNG", "c{}", "D:\\old\\images\\c{}.png"],
)
def test_listed_files_resolve_in_any_path_form(read, path_template):
    samples = read(f"state,file\nbad,{path_template.format(7)}\ngood,{path_template.format(2)}\n")
    assert samples.inputs[:, 0, 0, 0].tolist() == [7, 2]
    assert samples.targets.tolist() == ["bad", "good"]
    assert "10 image(s) that the table does not list" in samples.notes[0]


def test_headerless_space_delimited_labels_are_binarized(read):
    text = "".join(f"images/c{n}.png  {n % 4 / 3:<20}  lot{n // 4}\n" for n in range(12))
    train, test, _ = read(text, load_split, target="2", above=0.5, group="3")
    assert train.schema.labels == ("<=0.5", ">0.5")
    for part in (train, test):
        assert part.targets.tolist() == (part.inputs[:, 0, 0, 0] % 4 > 1).tolist()
    assert (len(train), len(set(test.inputs[:, 0, 0, 0] // 4))) == (8, 1)
    with pytest.raises(ValueError, match=r"--target.*column 2 \(such as '0.0'\)"):
        read(text)


def test_rows_are_filtered_by_glob_and_missing_target(read):
    samples = read("file,y\nc1.png,a\nc2.png,b\nc10.png,\nc11.png,b\n", files="c1*")
    assert samples.inputs[:, 0, 0, 0].tolist() == [1, 11]


def test_all_label_table_errors_are_reported_together(read, tmp_path):
    (tmp_path / "images" / "c3.png").write_text("x")
    with pytest.raises(ValueError, match="3 problems") as error:
        read("file,y\nc1.png,a\nc1.png,b\nlost.png,a\nc3.png,b\n")
    for part in ("'lost.png' is not an image", "listed more than once", "c3.png is damaged"):
        assert part in str(error.value)
