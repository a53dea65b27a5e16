import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, r2_score

from qhybrid.experiments.confidence_intervals import (
    SamplingDesign,
    compute_difference_interval,
    compute_sample_scores,
    compute_score_interval,
)


@pytest.mark.parametrize("correct_count", [0, 17, 30])
def test_identical_seeds_give_clopper_pearson_interval(correct_count):
    scores = np.tile(np.arange(30) < correct_count, (5, 1))
    exact = stats.binomtest(correct_count, 30).proportion_ci()
    assert compute_score_interval(scores) == pytest.approx((correct_count / 30, *exact), abs=0.01)


def test_identical_seeds_give_paired_t_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    interval = compute_difference_interval(
        np.tile(first, (3, 1)), np.tile(second, (3, 1)), comparison_count=5
    )
    assert interval[1:] == pytest.approx(stats.ttest_rel(first, second).confidence_interval(0.99))


def test_mean_regression_score_equals_r2():
    generator = np.random.default_rng(0)
    targets = generator.normal(7, 3, 50)
    predictions = targets + generator.normal(size=(3, 50))
    expected = [r2_score(targets, row) for row in predictions]
    assert compute_sample_scores(predictions, targets).mean(1) == pytest.approx(expected)
    with pytest.raises(ValueError, match="same target"):
        compute_sample_scores(predictions, np.ones(50))


@pytest.mark.slow
@pytest.mark.parametrize(("sample_count", "seed_std"), [(30, 0.0), (200, 0.05), (2000, 0.3)])
def test_coverage_when_seed_or_sample_variance_dominates(sample_count, seed_std):
    generator, covered, false_positives = np.random.default_rng(0), [], []
    true_accuracy = stats.norm.cdf(1.5 / np.sqrt(1 + 0.25 + seed_std**2 + 0.09))
    for _ in range(300):
        # The models share a sample effect. Each also has its own sample and seed effects.
        sample_effects = (
            1.5
            + generator.normal(size=sample_count)
            + generator.normal(0, 0.5, (2, 1, sample_count))
        )
        seed_effects = generator.normal(0, seed_std, (2, 5, 1))
        first, second = (
            sample_effects + seed_effects + generator.normal(0, 0.3, (2, 5, sample_count)) > 0
        )
        _, low, high = compute_score_interval(first)
        covered.append(low <= true_accuracy <= high)
        false_positives.append(compute_difference_interval(first, second).sign != 0)
    assert np.mean(covered) > 0.92
    assert np.mean(false_positives) < 0.08


def test_r2_interval_has_nominal_coverage():
    generator, covered = np.random.default_rng(0), []
    for signal, noise in generator.normal(size=(300, 2, 200)):
        _, low, high = compute_score_interval(
            compute_sample_scores(np.tile(signal, (2, 1)), signal + noise)
        )
        covered.append(low <= 0.5 <= high)
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("wins", "sign"), [(0, 0), (4, 0), (12, 1)])
def test_difference_significance_agrees_with_sign_test(wins, sign):
    perfect, other = np.ones((5, 30), bool), np.tile(np.arange(30) >= wins, (5, 1))
    assert (stats.binomtest(0, wins).pvalue < 0.05 if wins else 0) == sign
    assert compute_difference_interval(perfect, other).sign == sign
    assert compute_difference_interval(other, perfect).sign == -sign


def test_stratified_score_equals_balanced_accuracy():
    targets, predictions = np.random.default_rng(0).choice(3, (2, 90), p=[0.8, 0.15, 0.05])
    interval = compute_score_interval(
        (predictions == targets)[None], SamplingDesign(targets, np.arange(90) // 4)
    )
    assert interval.value == pytest.approx(balanced_accuracy_score(targets, predictions))


@pytest.mark.parametrize("counts", [(2, 10), (8, 6), (24, 6)])
def test_perfect_balanced_accuracy_gives_clopper_pearson_interval(counts):
    classes = np.repeat([0, 1], counts)
    interval = compute_score_interval(np.ones((2, len(classes)), bool), SamplingDesign(classes))
    effective = 4 / sum(1 / count for count in counts)
    assert interval == pytest.approx((1, 0.025 ** (1 / effective), 1))


def test_duplicates_within_group_do_not_narrow_interval():
    first, second = np.random.default_rng(0).random((2, 3, 40)) < 0.7
    copies, sampling = (
        np.repeat([first, second], 6, axis=2),
        SamplingDesign(groups=np.arange(240) // 6),
    )
    assert compute_score_interval(copies[0], sampling) == pytest.approx(
        compute_score_interval(first)
    )
    assert compute_difference_interval(*copies, 1, sampling) == pytest.approx(
        compute_difference_interval(first, second)
    )


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(60, 3), (40, 8, 2, 1), (6, 6), (5,) * 10])
def test_coverage_with_rare_classes_and_unequal_groups(counts):
    generator, covered, false_positives = np.random.default_rng(0), [], []
    for _ in range(200):
        groups = np.repeat(np.arange(sum(counts)), generator.integers(1, 9, sum(counts)))
        sampling = SamplingDesign(np.repeat(np.arange(len(counts)), counts)[groups], groups)
        sample_effects = generator.normal(size=(2, 1, sum(counts)))[..., groups]
        first, second = 0.5 + sample_effects + generator.normal(0, 0.3, (2, 3, len(groups))) > 0
        _, low, high = compute_score_interval(first, sampling)
        covered.append(low <= stats.norm.cdf(0.5 / np.sqrt(1.09)) <= high)
        false_positives.append(compute_difference_interval(first, second, 1, sampling).sign != 0)
    assert np.mean(covered) > 0.93
    assert np.mean(false_positives) < 0.07


@pytest.mark.slow
def test_cross_validation_requires_variance_inflation():
    """Duplicates in different folds predict each other's random label, so they score equally."""
    generator, misses = np.random.default_rng(0), {False: [], True: []}
    for labels in generator.integers(2, size=(300, 200)):
        scores = (labels == labels[::-1])[None]
        for is_cross_validated, design_misses in misses.items():
            _, low, high = compute_score_interval(
                scores, SamplingDesign(is_cross_validated=is_cross_validated)
            )
            design_misses.append(not low <= 0.5 <= high)
    assert np.mean(misses[True]) < 0.07 < 0.1 < np.mean(misses[False])
