import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid.data import Dataset, Schema
from qhybrid.models import ModelSpec, infer
from qhybrid.models.max_pool_head import Peaks, build_max_pool_head
from qhybrid.training import TrainingSpec, build_model, evaluate, fit, suit_model, suit_training


def generate_plate_images(plate_count, seed, defect_depth=60, side=8):
    """Generate two noisy images per plate. One plate in five has a row darker by `defect_depth`."""
    generator, is_defective = np.random.default_rng(seed), np.arange(plate_count) % 5 == 0
    scenes = generator.normal(150, 15, (plate_count, 1, side, side))
    scenes[is_defective, 0, generator.integers(side, size=is_defective.sum())] -= defect_depth
    plate_indices = np.repeat(np.arange(plate_count), 2)
    images = generator.normal(scenes[plate_indices], 3).clip(0, 255).astype(np.uint8)
    schema = Schema(image_shape=(1, side, side), labels=("good", "bad"))
    return Dataset(images, is_defective[plate_indices].astype(int), schema, plate_indices)


def train_default_model(train):
    model = build_model(ModelSpec(), train)
    fit(model, train.inputs, train.targets, suit_training(TrainingSpec(epochs=80), model, train))
    return model


def test_peaks_returns_global_and_regional_maxima():
    maps = torch.arange(8.0).reshape(1, 1, 2, 4)
    assert Peaks((1, 2), scale=0.5)(maps).tolist() == [[7, 2.5, 3.5]]


@pytest.mark.parametrize("shape", [(4, 1, 1), (4, 1, 30), (3, 2, 5)])
def test_head_pools_global_maxima_for_any_map_size(shape):
    head = build_max_pool_head(shape, 3, seed=0)
    maps = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    convolved, pooled = head[0](maps), head[:2](maps)
    channel_count = convolved.shape[1]
    regional = pooled[:, channel_count:].unflatten(1, (channel_count, -1))
    torch.testing.assert_close(pooled[:, :channel_count], convolved.amax((2, 3)))
    torch.testing.assert_close(regional.amax(2), head[1].scale * convolved.amax((2, 3)))
    assert head(maps).shape == (2, 3)


@pytest.mark.slow
def test_default_model_detects_defects_at_any_position(tmp_path):
    model, test = (
        train_default_model(generate_plate_images(75, seed=0)),
        generate_plate_images(200, seed=1),
    )
    predictions = model.choose(outputs := infer(model, test.inputs))
    assert min(np.mean(predictions[test.targets == label] == label) for label in (0, 1)) > 0.8
    qh.save(model, tmp_path / "model.qh")
    assert (infer(qh.load(tmp_path / "model.qh"), test.inputs) == outputs).all()


@pytest.mark.slow
def test_loss_stays_near_prior_entropy_without_signal():
    entropy = -(0.2 * np.log(0.2) + 0.8 * np.log(0.8))
    assert (
        evaluate(
            train_default_model(generate_plate_images(75, 0, defect_depth=0)),
            generate_plate_images(200, 1, defect_depth=0),
        ).loss
        < 1.1 * entropy
    )


@pytest.mark.parametrize(
    ("settings", "plate_count", "head"),
    [
        ({}, 10, "peaks"),
        ({}, 5000, "dense"),
        ({"hidden": []}, 10, "dense"),
        ({"pool": 2}, 10, "dense"),
    ],
)
def test_large_sets_and_dense_settings_select_dense_head(settings, plate_count, head):
    assert suit_model(ModelSpec(**settings), generate_plate_images(plate_count, 0)).head == head


@pytest.mark.parametrize("settings", [{"hidden": [4]}, {"pool": 2}, {"kind": "mlp"}])
def test_max_pool_head_rejects_incompatible_settings(settings):
    with pytest.raises(ValueError, match="head"):
        ModelSpec(head="peaks", **settings)
