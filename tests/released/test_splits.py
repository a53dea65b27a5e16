"""Release 0.1.0 read these inputs, and wrote its schemas and splits to splits/expected.json."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from qhybrid.data import DataSpec, Schema, load_split, read_unlabelled
from qhybrid.files.version1.splits import DATA_SETTINGS

pytestmark = pytest.mark.slow

EXPECTED = Path(__file__).with_name("splits") / "expected.json"


def table(directory):
    rows = (
        f"{n},{n + 1},7,{['a', 'NA', 'b'][n % 3]},{n * n % 11},{n % 2},{['≥50K', '<50K'][n % 2]}\n"
        for n in range(24)
    )
    text = "id,UDI,volts,maker,size,copy,income\n" + "".join(rows)
    (directory / "table.csv").write_text(text, encoding="utf-8")
    return {"source": directory / "table.csv", "target": "income", "seed": 3}


def first_row_as_header(directory):
    (directory / "bare.csv").write_text("".join(f"{n}.5,{n % 2 + 1}\n" for n in range(12)))
    return {"source": directory / "bare.csv", "target": "1"}


def images_with_twins(directory):
    for n in range(20):
        (directory / f"class{n % 2}").mkdir(exist_ok=True)
        pixels = np.array([[n * n % 23, n], [30 - n, 7 * n % 13]], np.uint8)
        for suffix in ("png", "bmp"):
            Image.fromarray(pixels).save(directory / f"class{n % 2}" / f"{n}.{suffix}")
    return {"source": directory, "samples": 30, "seed": 5}


SOURCES = [table, first_row_as_header, images_with_twins]


def serialize_split(split):
    parts = [[part.inputs.tolist(), part.targets.tolist()] for part in split[:2]]
    return {"schema": split.train.schema.model_dump(mode="json"), "parts": parts}


@pytest.mark.parametrize("write", SOURCES)
def test_the_frozen_settings_give_the_released_columns_inputs_and_split(tmp_path, write):
    split = load_split(DataSpec(**write(tmp_path), **DATA_SETTINGS))
    assert serialize_split(split) == json.loads(EXPECTED.read_text())[write.__name__]


def test_a_released_schema_reads_files_as_before(tmp_path):
    expected, settings = json.loads(EXPECTED.read_text())["table"], table(tmp_path)
    schema = Schema.model_validate(expected["schema"])
    assert serialize_split(load_split(DataSpec(**settings), schema)) == expected
    (tmp_path / "new.csv").write_text("UDI,volts,maker,size,copy\n5,7,NA,2,0\n")
    assert read_unlabelled([tmp_path / "new.csv"], schema)[0].inputs.tolist() == [
        [5, 7, 1, 0, 0, 2, 0]
    ]
