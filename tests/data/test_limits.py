"""Small files that would expand to much memory are rejected, or read within a memory bound."""

import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from openpyxl import Workbook
from openpyxl.styles import Font
from PIL import Image

from qhybrid.data import Column, DataSpec, Schema, limits, read_labelled


@pytest.fixture
def read():
    def read_within_limit(max_mebibytes, path, schema=None, **settings):
        tracemalloc.start()
        try:
            return read_labelled(DataSpec(source=path, **settings), schema)
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert peak < max_mebibytes * 2**20

    return read_within_limit


def write_workbook(path, rows, parts=()):
    """Write a workbook whose first sheet has the XML `rows` below the header x, y."""
    book, saved = Workbook(), io.BytesIO()
    book.active.append(["x", "y"])
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        contents = {name: old.read(name).decode() for name in old.namelist()} | dict(parts)
        for name, content in contents.items():
            content = content.replace("</sheetData>", rows + "</sheetData>")
            if "xl/sharedStrings.xml" in dict(parts):
                content = content.replace("</Types>", STRINGS_TYPE + "</Types>")
            new.writestr(name, content)
    return path


STRINGS_TYPE = (
    '<Override PartName="/xl/sharedStrings.xml" ContentType="application/'
    'vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/>'
)


def test_blank_formatted_cells_need_little_memory(read, tmp_path):
    book = Workbook()
    book.active.append(["x", "y"])
    for row in range(2, 502):
        book.active.cell(row, 1, row / 8), book.active.cell(row, 2, row % 2)
        book.active.cell(row, 16384).font = Font(bold=True)
    book.active.cell(1048576, 16384).font = Font(bold=True)
    book.save(tmp_path / "a.xlsx")
    samples = read(8, tmp_path / "a.xlsx", target="y")
    assert samples.inputs[:, 0].tolist() == [row / 8 for row in range(2, 502)]


def test_distant_cell_is_reported_by_row(read, tmp_path):
    rows = '<row r="2000000000"><c r="XFD2000000000"><v>1</v></c></row>'
    with pytest.raises(ValueError, match="row 2000000000 has 3 cells"):
        read(8, write_workbook(tmp_path / "a.xlsx", rows), target="y")


@pytest.mark.slow
def test_workbook_row_limit_is_checked_before_parsing(read, tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", "<row></row>" * (limits.MAX_SAMPLES + 1000))
    with pytest.raises(MemoryError, match="limit of 5,000,000 rows"):
        read(8, path, target="y")


def test_shared_string_counts_toward_limit_for_each_use(read, tmp_path):
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    texts = "".join(f"<si><t>{text}</t></si>" for text in ("x", "y", "a" * 2**20))
    parts = {"xl/sharedStrings.xml": f'<sst xmlns="{namespace}">{texts}</sst>'}
    path = write_workbook(tmp_path / "a.xlsx", '<row><c t="s"><v>2</v></c></row>' * 300, parts)
    with pytest.raises(MemoryError, match="limit of 250 MiB"):
        read(16, path, target="y")


@pytest.mark.parametrize(
    ("part", "size", "limit"),
    [("worksheets/sheet1", 2**31, 1024), ("sharedStrings", 2**27, 64), ("styles", 2**25, 16)],
)
def test_workbook_exceeding_uncompressed_size_limit_is_rejected(read, tmp_path, part, size, limit):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr(f"xl/{part}.xml", "")
        archive.infolist()[0].file_size = size
    with pytest.raises(MemoryError, match=f"limit of {limit} MiB"):
        read(8, tmp_path / "a.xlsx", target="y")


def test_oversized_table_is_rejected_before_reading(read, tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(MemoryError, match="limit of 250 MiB"):
        read(16, tmp_path / "big.csv", target="y")
    (tmp_path / "big.csv").write_text("y\n" * (limits.MAX_SAMPLES + 1))
    with pytest.raises(MemoryError, match="limit of 5,000,000 rows"):
        read(16, tmp_path / "big.csv", target="y")


def test_cell_limit_counts_short_rows_at_header_width(read, tmp_path):
    (tmp_path / "a.csv").write_text("y" + ",x" * 20_000 + "\n" + "1\n" * 4000)
    with pytest.raises(MemoryError, match="limit of 60,000,000 cells"):
        read(16, tmp_path / "a.csv", target="y")


@pytest.mark.slow
def test_memory_limit_counts_one_hot_columns(read, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "c1,a\n" * 11_000)
    column = Column(name="x", categories=("c1",) * 100_000)
    with pytest.raises(MemoryError, match=r"for each category.*limit of 8 GiB"):
        read(16, tmp_path / "a.csv", Schema(columns=(column,), target="y"))


@pytest.mark.parametrize(
    ("dtype", "shape", "error", "message"),
    [
        ("|u1", (2_000_000, 1000), MemoryError, "limit of 8 GiB"),
        ("|b1", (3000, 1000, 1000), MemoryError, "limit of 8 GiB"),
        ("|u1", (10**7, 1, 1), MemoryError, "5,000,000 samples"),
        ("|u1", (2, 10**7), MemoryError, "1,000,000 columns"),
        ("|u1", (2, 20_000, 20_000), MemoryError, "80,000,000 pixels"),
        ("|u1", (4000, 1000, 1000), ValueError, "too short for the shape"),
    ],
)
def test_array_limits_are_checked_from_headers(read, tmp_path, dtype, shape, error, message):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name, array_shape in (("x.npy", shape), ("y.npy", shape[:1])):
            with archive.open(name, "w") as file:
                header = {"descr": dtype, "fortran_order": False, "shape": array_shape}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(error, match=message):
        read(8, tmp_path / "a.npz")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(("count", "error"), [(4000, ValueError), (9000, MemoryError)])
def test_idx_header_shape_is_validated_before_allocation(read, tmp_path, compress, count, error):
    for name, shape in (("images-idx3", (count, 1000, 1000)), ("labels-idx1", (count,))):
        header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
        (tmp_path / f"train-{name}-ubyte").write_bytes(compress(header))
    with pytest.raises(error, match=r"damaged|limit of 8 GiB"):
        read(8, tmp_path)


@pytest.mark.parametrize("side", [9000, 12_000, 100_000])
def test_pixel_limit_is_checked_from_image_header(read, tmp_path, side, recwarn):
    (tmp_path / "a").mkdir()
    Image.new("L", (1, 1)).save(path := tmp_path / "a" / "1.png")
    raw = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + raw[24:29]
    path.write_bytes(raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:])
    with pytest.raises(MemoryError, match=r"1\.png has more than the limit of 80,000,000 pixels"):
        read(8, tmp_path)
    assert not recwarn
