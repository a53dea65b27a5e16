import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from qhybrid.data import DataSpec, load_split
from qhybrid.data.splitting.near_duplicates import group_near_duplicates


def generate_exposures(
    part_count=40, exposure_count=4, side=24, blur=1, noise=4, fixture_contrast=0
):
    """Return textures imaged repeatedly with random gain and noise, and their part indices."""
    generator = np.random.default_rng(0)
    textures = gaussian_filter(generator.normal(size=(part_count, side, side)), (0, blur, blur))
    scenes = (
        110
        + fixture_contrast * (np.arange(side) // 4 % 2 - 0.5)
        + (6 if fixture_contrast else 30) * textures / textures.std()
    )
    part = generator.permutation(np.repeat(np.arange(part_count), exposure_count))
    images = scenes[part] * generator.uniform(0.6, 1.3, (len(part), 1, 1))
    images += generator.normal(0, noise, images.shape)
    return images.clip(0, 255).astype(np.uint8)[:, None], part


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"blur": 0, "side": 8},
        {"blur": 3, "side": 48, "noise": 10},
        {"fixture_contrast": 120, "noise": 1},
        {"part_count": 12, "exposure_count": 30, "noise": 2},
        {"part_count": 1100, "exposure_count": 2, "side": 16, "noise": 2},
    ],
)
def test_groups_match_parts(settings):
    images, part = generate_exposures(**settings)
    groups, notes = group_near_duplicates(images, part % 2)
    assert len(set(groups)) == len(set(part)) == len(set(zip(groups, part, strict=True)))
    assert not notes


@pytest.mark.parametrize("settings", [{}, {"fixture_contrast": 120}])
def test_distinct_parts_are_not_grouped(settings):
    images, part = generate_exposures(part_count=160, exposure_count=1, **settings)
    assert group_near_duplicates(images, part % 2) == (None, [])


def test_few_duplicates_are_found_in_large_dataset():
    images, _ = generate_exposures(part_count=2100, exposure_count=1, side=16)
    images[:20] = 0.7 * images[-20:] + np.random.default_rng(0).normal(30, 2, images[:20].shape)
    groups, _ = group_near_duplicates(images, np.arange(2100) % 2)
    assert (groups[:20] == groups[-20:]).all()
    assert len(set(groups)) == 2080


def test_classes_of_near_identical_images_are_not_grouped():
    images, part = generate_exposures(part_count=12, exposure_count=6)
    groups, (note,) = group_near_duplicates(images, part)
    assert groups is None
    assert "72 images look like most others of their class" in note


def find_shared_parts(split, part):
    train, test = (
        [int(name.split("[")[-1][:-1]) for name in dataset.names] for dataset in split[:2]
    )
    return set(part[train]) & set(part[test])


def test_near_duplicates_are_grouped_by_default(tmp_path):
    images, part = generate_exposures()
    np.savez(path := tmp_path / "data.npz", x=images, y=part % 2)
    assert not find_shared_parts(load_split(DataSpec(source=path)), part)
    assert not find_shared_parts(load_split(DataSpec(source=path, samples=90)), part)
    assert find_shared_parts(load_split(DataSpec(source=path, join_duplicates=False)), part)


@pytest.mark.parametrize(
    ("copy_count", "test_count", "note_text"),
    [(3, 17, "moved to the training set"), (15, 20, "replaced by a random one")],
)
def test_duplicates_are_removed_from_predefined_test_set(
    tmp_path, copy_count, test_count, note_text
):
    images, _ = generate_exposures(part_count=100, exposure_count=1)
    part = np.r_[:80, :copy_count, 80 + copy_count : 100]
    x, y = images[part], part % 2
    np.savez(tmp_path / "data.npz", x_train=x[:80], y_train=y[:80], x_test=x[80:], y_test=y[80:])
    split = load_split(DataSpec(source=tmp_path / "data.npz"))
    assert not find_shared_parts(split, part)
    assert len(split.test) == test_count
    assert note_text in split.notes[-2]


def test_built_in_dataset_is_not_grouped():
    assert load_split(DataSpec(source="digits")).train.groups is None
