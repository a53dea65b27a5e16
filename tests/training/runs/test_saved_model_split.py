"""No sample that trained a saved model is scored as held out."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import qhybrid as qh
from qhybrid.cli.main import main
from qhybrid.data import DataSpec
from qhybrid.models import ModelSpec
from qhybrid.training import RunSpec, TrainingSpec, fit, prepare


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_arrays(inputs, seed, file=None, targets=None):
    np.savez("data.npz", x=inputs, y=np.arange(len(inputs)) % 2 if targets is None else targets)
    model = ModelSpec(file=file) if file else ModelSpec(kind="linear")
    return prepare(RunSpec(data=DataSpec(source="data.npz", seed=seed), model=model))


def to_row_set(data):
    return set(map(bytes, np.float32(data.inputs).reshape(len(data), -1)))


@pytest.mark.slow
def test_random_labels_score_at_chance_in_every_command():
    np.savez("noise.npz", x=np.random.default_rng(0).normal(size=(400, 250)), y=np.arange(400) % 2)
    job = '[data]\nsource = "noise.npz"\n[model]\nfile = "first/model.qh"\n'
    Path("job.toml").write_text(f'task = "infer"\n{job}[device]\nbackend = "fake_manila"')

    def run_command(command):
        return json.loads(CliRunner().invoke(main, f"{command} --format json").stdout)[0]

    first = run_command(
        "train --data noise.npz --seed 7 --epochs 10 --qubits 2 --layers 1 --out first"
    )
    submitted = run_command("submit job.toml")
    fine_tuned = run_command("train --data noise.npz --from first/model.qh --epochs 1")
    assert submitted["exact_accuracy"] == first["test_accuracy"] < 0.65
    assert fine_tuned["test_accuracy"] < 0.65
    assert submitted["held_out"] is fine_tuned["held_out"] is True


@pytest.mark.parametrize("seed", range(3))
def test_training_samples_are_recognized_after_append_copy_shuffle_and_rounding(seed):
    generator = np.random.default_rng(seed)
    rows, trained_rows, file = generator.normal(size=(40, 3)), set(), None
    for generation in range(3):
        run = prepare_arrays(rows, seed + generation, file)
        assert not trained_rows & to_row_set(run.test)
        trained_rows |= to_row_set(run.train)
        qh.save(run.model, file := f"{generation}.qh")
        row_blocks = [rows, generator.normal(size=(5, 3)), run.train.inputs[:9]]
        rows = generator.permutation(np.concatenate(row_blocks)).astype(np.float32)


def test_image_hash_ignores_bit_depth():
    images = np.random.default_rng(0).integers(0, 256, (30, 4, 4), dtype=np.uint8)
    run = prepare_arrays(images, 1)
    qh.save(run.model, "model.qh")
    second_run = prepare_arrays(images.astype(np.uint16) * 257, 2, "model.qh")
    np.testing.assert_array_equal(second_run.test.inputs, run.test.inputs.astype(np.uint16) * 257)


def test_low_cardinality_table_keeps_test_duplicates():
    rows = np.random.default_rng(0).integers(0, 2, (100, 2)).astype(float)
    targets = rows.sum(1).astype(int) % 2
    run = prepare_arrays(rows, 1, targets=targets)
    qh.save(run.model, "model.qh")
    second_run = prepare_arrays(rows[::-1], 2, "model.qh", targets[::-1])
    assert sorted(second_run.test.inputs.tolist()) == sorted(run.test.inputs.tolist())


def test_fit_records_samples_and_empty_test_set_raises():
    rows = np.random.default_rng(0).normal(size=(20, 3))
    run = prepare_arrays(rows, 0)
    fit(run.model, run.test.inputs, run.test.targets, TrainingSpec(epochs=1))
    qh.save(run.model, "model.qh")
    with pytest.raises(ValueError, match="trained on all"):
        prepare_arrays(rows, 0, "model.qh")


def test_photos_are_recognized_by_content_after_resizing_not_by_name():
    def write_photos(directory, seed, side, suffix):
        for index, pixels in enumerate(np.random.default_rng(seed).random((40, 8, 8, 3))):
            Path(directory, "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(np.uint8(255 * pixels)).resize((side, side))
            image.save(Path(directory, "ab"[index % 2], f"{index}.{suffix}"))
        return directory

    def prepare_test_names(source, seed, **model):
        run = prepare(RunSpec(data=DataSpec(source=source, seed=seed), model=model))
        return run.model, {Path(name).stem for name in run.test.names}

    model, first = prepare_test_names(write_photos("large", 0, 48, "png"), 1, kind="linear")
    qh.save(model, "model.qh")
    assert prepare_test_names(write_photos("small", 0, 30, "jpg"), 2, file="model.qh")[1] == first
    other_source = write_photos("others", 1, 48, "png")
    assert (
        prepare_test_names(other_source, 2, file="model.qh")[1]
        == prepare_test_names(other_source, 2, kind="linear")[1]
    )


def test_own_split_keeps_training_sample_hashes():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    first = prepare_arrays(rows, 1)
    qh.save(first.model, "first.qh")
    spec = RunSpec(data=DataSpec(source="data.npz", seed=2), model=ModelSpec(file="first.qh"))
    second = prepare(spec, own_split=True)
    assert not second.is_held_out
    qh.save(second.model, "second.qh")
    rows = np.concatenate([rows, rows[:10] + 1])
    assert not to_row_set(first.train) & to_row_set(prepare_arrays(rows, 2, "second.qh").test)
