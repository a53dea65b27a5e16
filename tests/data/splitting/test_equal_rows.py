import numpy as np
import pytest

from qhybrid.data.splitting.equal_rows import find_copied_rows


def generate_rows(kind, row_count, generator):
    levels = generator.integers(0, 4, (row_count, 4))
    bits = generator.integers(0, 2, (row_count, 24))
    return {
        "20 floats": generator.normal(size=(row_count, 20)).round(3),
        "2 floats": generator.normal(size=(row_count, 2)),
        "24 bits": bits,
        "8 ratings": generator.integers(0, 10, (row_count, 8)),
        "3 bits": bits[:, :3],
        "12 bits": bits[:, :12],
        "4 levels": levels,
        "1 rounded float": generator.normal(size=(row_count, 1)).round(1),
        "2 rounded floats": generator.normal(size=(row_count, 2)).round(1),
        "one-hot": np.eye(4)[generator.integers(0, 4, (row_count, 6))].reshape(row_count, -1),
        "derived columns": np.c_[levels, levels**2, levels @ generator.normal(size=(4, 5))],
        "correlated bits": bits[:, :1] ^ (generator.random((row_count, 8)) < 0.1),
    }[kind].astype(float)


@pytest.mark.parametrize("kind", ["20 floats", "2 floats", "24 bits", "8 ratings"])
@pytest.mark.parametrize(("row_count", "copy_count"), [(60, 3), (500, 2), (40, 30)])
def test_repeated_rows_are_copies(kind, row_count, copy_count):
    rows = generate_rows(kind, row_count, np.random.default_rng(0))
    codes = find_copied_rows(np.tile(rows, (copy_count, 1))).reshape(copy_count, -1)
    assert (codes == codes[0]).all()
    assert codes.min() >= 0
    assert len(set(codes[0])) == row_count


@pytest.mark.parametrize(
    "kind",
    [
        "20 floats",
        "3 bits",
        "12 bits",
        "4 levels",
        "1 rounded float",
        "2 rounded floats",
        "one-hot",
        "derived columns",
        "correlated bits",
    ],
)
@pytest.mark.parametrize("row_count", [300, 3000])
def test_independent_samples_are_not_copies(kind, row_count):
    assert find_copied_rows(generate_rows(kind, row_count, np.random.default_rng(0))) is None


def test_one_copy_is_found_despite_nan_and_signed_zero():
    rows = np.random.default_rng(0).normal(size=(200, 6))
    rows[3, :2] = np.nan, 0.0
    rows[150] = -np.nan, -0.0, *rows[3, 2:]
    assert np.flatnonzero(find_copied_rows(rows) >= 0).tolist() == [3, 150]
