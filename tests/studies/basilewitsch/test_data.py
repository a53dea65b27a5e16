import sys
import types

import numpy as np
import pytest
from PIL import Image

from qhybrid.studies.basilewitsch import Settings
from qhybrid.studies.basilewitsch.data import (
    get_alternating_labels,
    load_images,
    reduce_images,
    sample_hypercube,
)
from qhybrid.studies.basilewitsch.elpv import split_elpv


def write_class_directories(directory, counts):
    """Write `counts` images by class. The pixels of class k are uniform around 60 + 60 k."""
    generator = np.random.default_rng(0)
    for index, (name, count) in enumerate(counts.items()):
        (directory / name).mkdir(parents=True)
        for number in range(count):
            pixels = generator.integers(40, 80, (6, 8, 3), dtype=np.uint8) + 60 * index
            Image.fromarray(pixels).save(directory / name / f"{number}.png")
    return str(directory)


def test_hypercube_is_uniform_and_split_by_central_plane():
    sample = sample_hypercube(4, 5000)
    assert [part.shape for part in sample] == [(4000, 4), (1000, 4)]
    for points in sample:
        np.testing.assert_array_equal((points - 0.5).sum(1) > 0, get_alternating_labels(points))
    np.testing.assert_allclose(np.cov(sample.train.T), np.eye(4) / 12, atol=0.005)
    np.testing.assert_array_equal(sample_hypercube(4, 200).train, sample.take_first(200).train)


def test_images_are_balanced_grayscale_and_pool_excludes_validation(tmp_path):
    images = load_images(
        write_class_directories(tmp_path / "welds", {"bad": 16, "good": 40}), Settings()
    )
    assert images.name == "welds"
    assert [part.shape for part in images.split] == [(24, 1, 6, 8), (6, 1, 6, 8)]
    for part in images.split:
        np.testing.assert_array_equal(part.mean((1, 2, 3)) > 0.5, get_alternating_labels(part))
    pool = {image.tobytes() for image in images.pool}
    assert all(image.tobytes() in pool for image in images.split.train)
    assert not any(image.tobytes() in pool for image in images.split.validation)
    assert images.clip_sizes([10, 200, 500]) == [10, 30]


def test_images_require_two_classes_with_enough_samples(tmp_path):
    directory = write_class_directories(tmp_path, {"a": 5, "b": 5, "c": 3})
    with pytest.raises(ValueError, match="has 3; choose two"):
        load_images(directory, Settings())
    with pytest.raises(ValueError, match="needs 4 training images"):
        load_images(directory, Settings(classes=("a", "c")))
    assert load_images(directory, Settings(classes=("a", "b"))).split.size == 10


def test_elpv_nonzero_defect_probability_is_class_1(monkeypatch):
    defect_probabilities = np.repeat([0, 0, 0, 1 / 3, 2 / 3, 1], 10)
    cells = np.broadcast_to(np.uint8(255 * defect_probabilities)[:, None, None], (60, 75, 75))
    fake_module = types.SimpleNamespace(load_dataset=lambda: (cells, defect_probabilities, None))
    monkeypatch.setitem(sys.modules, "elpv_dataset.utils", fake_module)
    train = load_images("elpv", Settings()).split.train
    assert train.shape == (48, 1, 60, 60)
    np.testing.assert_array_equal(train.mean((1, 2, 3)) > 0, get_alternating_labels(train))


@pytest.mark.parametrize("small_module_index", [0, 3, 7])
def test_elpv_clear_splits_by_module_for_any_small_module_position(monkeypatch, small_module_index):
    sizes = [60, 60, 72, *(50 if index == small_module_index else 60 for index in range(8)), 48]
    modules = np.repeat(np.arange(12, dtype=np.uint8), sizes)
    wafers = np.array(["poly", "poly", "mono", *["poly"] * 8, "mono"])[modules]
    grades = np.arange(len(modules), dtype=np.uint8) % 4
    cells = np.column_stack([modules, grades])[:, None]
    fake_module = types.SimpleNamespace(load_dataset=lambda: (cells, grades / 3, wafers))
    monkeypatch.setitem(sys.modules, "elpv_dataset.utils", fake_module)

    train, validation, labels, _ = split_elpv("elpv-clear", (1, 2), seed=0)
    assert set(validation[:, 0, 0, 0]) == {0, 5, 10}
    assert set(train[:, 0, 0, 0]) == set(range(12)) - {0, 5, 10}
    np.testing.assert_array_equal(train[:, 0, 0, 1], 3 * labels)


def test_missing_elpv_package_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "elpv_dataset.utils", None)
    with pytest.raises(RuntimeError, match="pip install elpv-dataset"):
        load_images("elpv", Settings())


def test_pca_features_are_leading_components_in_unit_interval():
    pool = load_images("digits", Settings()).pool
    parts = reduce_images(pool, pool, 3 * pool, reducer="pca", dimension=2, steps=0, seed=0)
    rows = pool.reshape(len(pool), -1)
    components = np.linalg.svd(rows - rows.mean(0), full_matrices=False).U[:, :2]
    for feature, component in zip(parts["train"].T, components.T, strict=True):
        assert abs(np.corrcoef(feature, component)[0, 1]) == pytest.approx(1, abs=1e-4)
        assert (feature.min(), feature.max()) == pytest.approx((0, 1), abs=1e-6)
    assert np.abs(parts["validation"] - 0.5).max() == 0.5


def test_autoencoder_codes_sum_to_one():
    images = load_images("digits", Settings())
    parts = reduce_images(images.pool, *images.split, reducer="cae", dimension=4, steps=5, seed=0)
    np.testing.assert_allclose(parts["validation"].sum(1), 1, atol=1e-6)
