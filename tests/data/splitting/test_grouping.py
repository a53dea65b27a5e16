from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from qhybrid.data import DataSpec, load_split

INDICES = np.arange(240)
PARTS = INDICES // 6
CLASSES = PARTS % 2


@pytest.fixture
def split_arrays(tmp_path):
    def split(arrays, **settings):
        inputs = np.c_[INDICES, np.random.default_rng(0).normal(size=(240, 5))]
        np.savez(tmp_path / "data.npz", **{"x": inputs, "y": CLASSES} | arrays)
        return load_split(DataSpec(source=tmp_path / "data.npz", **settings))

    return split


@pytest.fixture
def split_images(tmp_path):
    def split(files, **settings):
        generator = np.random.default_rng(0)
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(generator.integers(0, 256, (16, 16), np.uint8)).save(tmp_path / file)
        return load_split(DataSpec(source=tmp_path, **settings))

    return split


def find_shared_values(split, values):
    train, test = (
        {values[int(name.rpartition("[")[2][:-1])] for name in dataset.names}
        for dataset in split[:2]
    )
    return train & test


def find_shared_directories(split):
    train, test = (
        {name for path in dataset.names for name in Path(path).parts if name.startswith("part-")}
        for dataset in split[:2]
    )
    assert test
    return train & test


@pytest.mark.parametrize(
    "arrays", [{"part_id": PARTS}, {"groups": PARTS * 1.0}, {"coil": PARTS.astype(str)}]
)
def test_repeated_identifier_groups_samples_unless_overruled(split_arrays, arrays):
    split = split_arrays(arrays)
    assert not find_shared_values(split, PARTS)
    assert split.train.grouped_by == (f"the identifier {next(iter(arrays))!r}",)
    assert "240 samples form 40 groups" in split.notes[0]
    for settings in ({"group": "none"}, {"rules_version": 2}):
        assert split_arrays(arrays, **settings).train.groups is None


def test_named_group_identifier_and_copies_form_connected_components(split_arrays):
    inputs = np.random.default_rng(1).normal(size=(240, 6))
    inputs[6::12] = inputs[5::12]  # links each even part to the next
    serials = np.where(INDICES % 24 == 12, INDICES - 1, INDICES)  # links each pair to the next
    split = split_arrays({"x": inputs, "piece": PARTS, "serial": serials}, group="piece")
    assert split.train.num_groups + split.test.num_groups == 10
    assert not find_shared_values(split, INDICES // 24)
    assert set(split.train.grouped_by) == {"'piece'", "copied rows", "the identifier 'serial'"}
    without_copies = split_arrays({"x": inputs}, join_duplicates=False)
    assert without_copies.train.groups is None


@pytest.mark.parametrize(
    ("values", "reason"),
    [(INDICES % 2, "fewer than 5 groups"), (CLASSES, "a whole class")],
    ids=["two sites", "one value per class"],
)
def test_identifier_that_prevents_a_split_is_reported_and_skipped(split_arrays, values, reason):
    split = split_arrays({"site_id": values})
    assert split.test.names.tolist() == split_arrays({}).test.names.tolist()
    assert split.notes[0].startswith("Not grouped by the identifier 'site_id'")
    assert reason in split.notes[0]


@pytest.mark.parametrize("other_count", [7, 80])
def test_leaking_identifier_has_priority_when_two_would_join_all_samples(split_arrays, other_count):
    others = np.random.default_rng(0).permutation(240) % other_count
    split = split_arrays({"other_id": others, "part_id": PARTS})
    assert split.train.grouped_by == ("the identifier 'part_id'",)
    assert not find_shared_values(split, PARTS)
    assert len(split.test) == 48


def test_conflict_between_copies_and_identifier_is_resolved(split_arrays):
    rows = np.random.default_rng(1).normal(size=(240, 6))
    pasted = split_arrays({"x": np.tile(rows[:48], (5, 1)), "batch_id": INDICES // 48})
    assert not find_shared_values(pasted, INDICES % 48)
    rows[::6] = -999  # a failed reading in every part
    assert not find_shared_values(split_arrays({"x": rows, "part_id": PARTS}), PARTS)


def test_placeholder_on_most_samples_leaves_other_values_grouped(split_arrays):
    split = split_arrays({"part_id": np.where(PARTS < 24, 0, PARTS)})
    assert max(find_shared_values(split, PARTS)) < 24
    assert split.notes[0].startswith("144 samples are not grouped")


def test_rare_class_in_one_part_stays_grouped(split_arrays):
    split = split_arrays({"part_id": PARTS, "y": np.where(PARTS == 0, 2, CLASSES)})
    assert not find_shared_values(split, PARTS)
    assert "No sample of the class 2 could be held out" in split.notes


def test_named_group_applies_with_two_values(split_arrays):
    split = split_arrays({"site_id": INDICES % 2}, group="site_id")
    assert not find_shared_values(split, INDICES % 2)


def test_subset_smaller_than_a_group_is_split_by_group(split_arrays):
    split = split_arrays({"lot": INDICES // 24, "y": INDICES // 24 % 2}, samples=40)
    assert len(split.train) + len(split.test) == 40
    assert not find_shared_values(split, INDICES // 24)


def test_all_untrained_groups_are_held_out_if_that_is_nearest_the_fraction(split_arrays, tmp_path):
    parts = np.r_[PARTS[:191], np.repeat([40, 41, 42, 43], [13, 12, 12, 12])]
    split_arrays({"part_id": parts, "y": parts % 2})
    spec = DataSpec(source=tmp_path / "data.npz", test_fraction=0.18)
    assert len(load_split(spec, trained=lambda data, held_out: parts < 40).test) == 49


def test_predefined_test_set_loses_groups_shared_with_training(tmp_path):
    arrays = {"x": np.random.default_rng(0).normal(size=(240, 3)), "y": CLASSES, "part_id": PARTS}
    slices = {"train": slice(183), "test": slice(183, None)}
    parts = {
        f"{name}_{split_name}": arrays[name][slices[split_name]]
        for name in arrays
        for split_name in slices
    }
    np.savez(tmp_path / "data.npz", **parts)
    test = load_split(DataSpec(source=tmp_path / "data.npz")).test
    np.testing.assert_array_equal(test.inputs, arrays["x"][186:])


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/part-{part}/{view}.png",
        "{label}/images/part-{part}/{view}.png",
        "{label}/part-{part}/camera-{view}/0.png",
        "{label}/camera-{view}/part-{part}/0.png",
        "train/{label}/part-{part}/{view}.png",
    ],
)
@pytest.mark.parametrize("part_count", [4, 10])
def test_sub_directory_at_any_level_groups_images(split_images, pattern, part_count):
    files = [
        pattern.format(label="ab"[part % 2], part=part, view=view)
        for part in range(part_count)
        for view in range(3)
    ]
    split = split_images(files)
    assert not find_shared_directories(split)
    assert split.train.grouped_by == ("sub-directory",)


def test_one_sub_directory_per_class_is_no_group(split_images):
    split = split_images([f"{'ab'[index % 2]}/images/{index}.png" for index in range(20)])
    assert split.train.groups is None
    assert [note.partition(",")[0] for note in split.notes] == ["Not grouped by sub-directory"]


def test_sub_directories_group_the_images_of_a_label_table(split_images, tmp_path):
    files = [f"part-{index // 3}/{index}.png" for index in range(30)]
    rows = [f"{file},{'ab'[index // 3 % 2]}" for index, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,grade", *rows]))
    assert not find_shared_directories(split_images(files, labels=tmp_path / "labels.csv"))
