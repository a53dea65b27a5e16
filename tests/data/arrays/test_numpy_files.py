import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from qhybrid.data import DataSpec, Schema, load_split, read_labelled, read_unlabelled
from qhybrid.data.arrays import built_in

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 7), dtype=np.uint8)
LABELS = np.array([0, 1, 0, 1, 0, 1], np.uint8)
IDX_ARRAYS = {
    "train-images-idx3-ubyte": IMAGES[:4],
    "train-labels-idx1-ubyte": LABELS[:4],
    "t10k-images-idx3-ubyte": IMAGES[4:],
    "t10k-labels-idx1-ubyte": LABELS[4:],
}


def read_npz(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return read_labelled(DataSpec(source=tmp_path / "data.npz"))


def write_idx(directory, compress=gzip.compress, suffix=".gz"):
    directory.mkdir(exist_ok=True)
    for name, array in IDX_ARRAYS.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (directory / (name + suffix)).write_bytes(compress(header + array.tobytes()))
    return directory


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS},
        {"X": IMAGES[..., None].astype(float), "y": np.eye(2)[LABELS]},
        {"images": IMAGES[:, None].astype(int), "labels": LABELS[:, None]},
        dict(zip(["x_train", "y_train", "x_test", "y_test"], IDX_ARRAYS.values(), strict=True)),
    ],
)
def test_common_npz_layouts_are_read(tmp_path, arrays):
    samples = read_npz(tmp_path, **arrays)
    assert samples.inputs.dtype == np.uint8
    np.testing.assert_array_equal(samples.inputs[:, 0], IMAGES)
    np.testing.assert_array_equal(samples.targets, LABELS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS[1:]}, "shapes do not agree"),
        ({"x": IMAGES, "z": LABELS}, "needs an array named 'y'"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": [[0.0], [np.inf]], "y": [0, 1]}, "infinity at index 1"),
    ],
)
def test_invalid_npz_file_is_rejected(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=message):
        read_npz(tmp_path, **arrays)


def test_out_of_range_pixels_are_marked_raw(tmp_path):
    assert read_npz(tmp_path, x=IMAGES - 0.5, y=LABELS).schema.raw_pixels
    with pytest.raises(ValueError, match="trained on 8-bit"):
        read_unlabelled([tmp_path / "data.npz"], Schema(image_shape=(1, 5, 7)))


@pytest.mark.parametrize(
    ("compress", "suffix"), [(gzip.compress, ".gz"), (bytes, ""), (bytes, ".gz")]
)
def test_idx_files_keep_predefined_split(tmp_path, compress, suffix):
    train, test, _ = load_split(DataSpec(source=write_idx(tmp_path, compress, suffix)))
    np.testing.assert_array_equal(train.inputs[:, 0], IMAGES[:4])
    np.testing.assert_array_equal(test.inputs[:, 0], IMAGES[4:])
    one_file = read_labelled(DataSpec(source=tmp_path / f"t10k-images-idx3-ubyte{suffix}"))
    assert one_file.targets.tolist() == [0, 1]


@pytest.mark.parametrize("compress", [lambda raw: raw[:-1], lambda raw: gzip.compress(raw)[:-9]])
def test_truncated_idx_file_is_rejected(tmp_path, compress):
    with pytest.raises(ValueError, match=r"train-images.*damaged"):
        read_labelled(DataSpec(source=write_idx(tmp_path, compress)))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serve IDX files from a loopback server as the MNIST mirror, and yield their directory."""
    directory = write_idx(tmp_path / "mirror")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    digests = tuple(hashlib.sha256(array.tobytes()).hexdigest() for array in IDX_ARRAYS.values())
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setitem(built_in.DOWNLOADS, "mnist", built_in.DownloadSource(url, digests))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("QHYBRID_DATA", str(tmp_path / "cache"))
    yield directory
    server.shutdown()
    server.server_close()


def test_mnist_is_downloaded_once(mirror):
    first = read_labelled(DataSpec(source="mnist"))
    for path in mirror.iterdir():
        path.unlink()
    for samples in (first, read_labelled(DataSpec(source="MNIST"))):
        np.testing.assert_array_equal(samples.inputs[:, 0], IMAGES)


def test_download_with_wrong_checksum_is_discarded(mirror, tmp_path):
    (mirror / "t10k-images-idx3-ubyte.gz").replace(mirror / "train-images-idx3-ubyte.gz")
    with pytest.raises(OSError, match=r"--data-dir.*checksum"):
        read_labelled(DataSpec(source="mnist"))
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_checksum_detects_other_dataset_with_same_file_names(mirror):
    assert len(read_labelled(DataSpec(source="mnist", directory=mirror)).inputs) == 6
    with pytest.raises(ValueError, match="fails the checksum of fashion-mnist"):
        read_labelled(DataSpec(source="fashion-mnist", directory=mirror))
