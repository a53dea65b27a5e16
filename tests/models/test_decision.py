import numpy as np
import pytest

from qhybrid.models.decision import compute_balanced_offsets, compute_recall_offsets


def sample_gaussian_classes(generator, count):
    """Sample two unit Gaussians, 2 apart, with a prior of 0.1 for the second, and exact logits."""
    targets = (generator.random(count) < 0.1).astype(int)
    values = generator.normal(2 * targets)
    return np.column_stack([0 * values, 2 * values - 2 + np.log(1 / 9)]), targets, values


def test_balanced_offsets_put_threshold_at_midpoint():
    logits, _, values = sample_gaussian_classes(np.random.default_rng(0), 1000)
    offsets = compute_balanced_offsets(np.repeat([0, 1], [9, 1]), 2)
    np.testing.assert_array_equal((logits + offsets).argmax(1), values > 1)


def test_recall_offsets_reach_target_in_expectation():
    generator, recalls = np.random.default_rng(0), []
    test_logits, test_targets, _ = sample_gaussian_classes(generator, 20_000)
    for _ in range(200):
        logits, targets, _ = sample_gaussian_classes(generator, 300)
        offsets = compute_recall_offsets(logits, targets, np.zeros(2), 1, 0.9)
        recalls.append((test_logits + offsets).argmax(1)[test_targets == 1].mean())
    assert np.mean(recalls) == pytest.approx(0.915, abs=0.015)


def test_too_few_groups_never_lower_the_offset():
    logits, targets = np.column_stack([np.zeros(21), np.linspace(3, 5, 21)]), np.ones(21, int)
    initial, groups = np.array([0, 1.0]), np.arange(21) // 3
    assert compute_recall_offsets(logits, targets, initial, 1, 0.95)[1] == pytest.approx(
        -3, abs=1e-3
    )
    assert compute_recall_offsets(logits, targets, initial, 1, 0.95, groups)[1] == 1
    assert compute_recall_offsets(-logits, targets, initial, 1, 0.95, groups)[1] > 5
