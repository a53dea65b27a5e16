import numpy as np
import pytest

from qhybrid.data import folds, hold_out
from qhybrid.data.splitting.stratification import select_subset


def generate_groups(seed):
    """Generate groups of 1 to 6 samples, a tenth of which contain a rare class."""
    generator = np.random.default_rng(seed)
    groups = np.repeat(np.arange(200) * 3, generator.integers(1, 7, 200))
    return (groups % 10 == 0) * (generator.random(len(groups)) < 0.7), groups, generator


@pytest.mark.parametrize("seed", range(5))
def test_grouped_hold_out_keeps_groups_and_proportions(seed):
    strata, groups, generator = generate_groups(seed)
    test_mask = hold_out(strata, 0.25, generator, groups)
    assert not set(groups[test_mask]) & set(groups[~test_mask])
    assert [test_mask[strata == stratum].mean() for stratum in (0, 1)] == pytest.approx(
        [0.25] * 2, abs=0.04
    )
    assert (hold_out(strata, 0.25, generator, groups) != test_mask).any()


def test_class_is_held_out_only_with_two_groups():
    strata, groups = np.repeat([0, 0, 1], 10), np.repeat([0, 1, 2], 10)
    test_mask = hold_out(strata, 0.1, np.random.default_rng(0), groups)
    assert np.bincount(strata[test_mask], minlength=2).tolist() == [10, 0]


@pytest.mark.parametrize("is_grouped", [False, True])
def test_folds_partition_samples_with_equal_proportions(is_grouped):
    strata, groups, generator = generate_groups(0)
    masks = folds(strata, 5, generator, groups if is_grouped else None)
    assert (np.sum(masks, 0) == 1).all()
    for test_mask in masks:
        assert bool(set(groups[test_mask]) & set(groups[~test_mask])) != is_grouped
        assert [test_mask[strata == stratum].mean() for stratum in (0, 1)] == pytest.approx(
            [0.2] * 2, abs=0.04
        )


def test_folds_rejects_too_few_groups():
    with pytest.raises(ValueError, match="2 groups cannot be divided into 3 folds"):
        folds(np.zeros(6), 3, np.random.default_rng(0), np.arange(6) % 2)


def test_subset_selects_whole_groups():
    groups = np.arange(100) % 20
    indices = select_subset(groups % 2, 30, np.random.default_rng(0), groups)
    assert np.unique(groups[indices], return_counts=True)[1].tolist() == [5] * 6
