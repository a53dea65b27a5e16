"""Confidence intervals that include the variance of both the seeds and the test samples.

A `scores` argument is an array `(seeds, samples)` whose mean is the accuracy or R².
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

SIGNIFICANCE_LEVEL = 0.05


class Interval(NamedTuple):
    """A point estimate and its confidence limits."""

    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 if the interval is above zero, -1 if it is below zero, and 0 if it contains zero."""
        return (self.low > 0) - (self.high < 0)


@dataclass(frozen=True)
class SamplingDesign:
    """The strata and clusters of the test samples. By default they are independent and unweighted.

    Attributes:
        classes: The class of each sample, `(samples,)`. Classes have equal weight, so the mean
            score is the balanced accuracy.
        groups: The group of each sample, `(samples,)`. A group is one sampling unit (cluster).
        is_cross_validated: Whether each sample also trained the models that scored the others.
            A random similarity of two samples then affects both scores, which can double the
            variance.
    """

    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    is_cross_validated: bool = False

    def compute_seed_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the weighted mean `(seeds,)` of `scores` over the samples."""
        return _Clusters.from_scores(scores, self).compute_seed_scores()


_SIMPLE_RANDOM_SAMPLING = SamplingDesign()


def compute_sample_scores(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the score of each of `predictions`, `(seeds, samples)`, against `targets`.

    For class indices, a score is a boolean. For floats, it is the sample's contribution to R²,
    linearized by the delta method.
    """
    if targets.dtype.kind != "f":
        return predictions == targets
    squared_errors = (predictions - targets) ** 2
    squared_deviations = (targets - targets.mean()) ** 2
    if not np.ptp(targets):
        raise ValueError(
            "R² requires at least two distinct targets, but all "
            f"{len(targets)} held-out samples have the same target, {targets[0]}"
        )
    unexplained_fraction = squared_errors.mean() / squared_deviations.mean()
    linear_terms = squared_errors - unexplained_fraction * squared_deviations
    return 1 - unexplained_fraction - linear_terms / squared_deviations.mean()


def compute_score_interval(
    scores: np.ndarray, sampling: SamplingDesign = _SIMPLE_RANDOM_SAMPLING
) -> Interval:
    """Return the mean of `scores` under the `sampling` design, with its 95% confidence interval.

    Boolean scores get the Korn-Graubard interval, which has a nonzero width even at an accuracy of
    100%. Other scores get a t interval.
    """
    clusters = _Clusters.from_scores(scores, sampling)
    mean = min(
        float(clusters.compute_seed_scores().mean()), 1.0
    )  # Rounding can exceed a score of 1.
    variance, degrees_of_freedom = clusters.estimate_variance()
    quantile = stats.t.isf(SIGNIFICANCE_LEVEL / 2, degrees_of_freedom)
    if scores.dtype != bool:
        margin = float(quantile * math.sqrt(variance))
        return Interval(mean, mean - margin, min(mean + margin, 1.0))
    effective_size = clusters.compute_effective_size()
    if variance:
        freedom_correction = (
            stats.t.isf(SIGNIFICANCE_LEVEL / 2, max(effective_size - 1, 1)) / quantile
        ) ** 2
        effective_size = min(
            effective_size, (mean * (1 - mean) or 1) / variance * freedom_correction
        )
    successes, failures = mean * effective_size, (1 - mean) * effective_size
    low = stats.beta.ppf(SIGNIFICANCE_LEVEL / 2, successes, failures + 1) if scores.any() else 0.0
    high = 1.0 if scores.all() else stats.beta.isf(SIGNIFICANCE_LEVEL / 2, successes + 1, failures)
    return Interval(mean, float(low), float(high))


def compute_difference_interval(
    first: np.ndarray,
    second: np.ndarray,
    comparison_count: int = 1,
    sampling: SamplingDesign = _SIMPLE_RANDOM_SAMPLING,
) -> Interval:
    """Return the paired difference of two models' scores, with its t interval.

    Args:
        first: The scores `(seeds, samples)` of one model.
        second: The scores to subtract, of the same shape or `(1, samples)`.
        comparison_count: The number of intervals that have a simultaneous confidence of 95%
            (Bonferroni correction).
        sampling: The sampling design of the test samples.
    """
    clusters = _Clusters.from_scores(first.astype(float) - second, sampling)
    value = float(clusters.compute_seed_scores().mean())
    if first.dtype == bool:
        clusters = clusters.add_pseudo_observations()
    variance, degrees_of_freedom = clusters.estimate_variance()
    margin = float(
        stats.t.isf(SIGNIFICANCE_LEVEL / 2 / comparison_count, degrees_of_freedom)
        * math.sqrt(variance)
    )
    center = float(clusters.compute_seed_scores().mean())
    limit = 1.0 if first.dtype == bool else math.inf
    return Interval(value, max(center - margin, -limit), min(center + margin, limit))


class _Clusters(NamedTuple):
    """The test samples aggregated into one cluster for each pair of class and group.

    Attributes:
        scores: The mean score of each cluster, `(seeds, clusters)`.
        sizes: The sample count of each cluster.
        classes: The class index of each cluster.
        groups: The group index of each cluster.
        variance_inflation: 2 under cross-validation, and otherwise 1.
    """

    scores: np.ndarray
    sizes: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    variance_inflation: int

    @classmethod
    def from_scores(cls, scores: np.ndarray, sampling: SamplingDesign) -> Self:
        sample_indices = np.arange(scores.shape[1])
        classes, groups = (
            default if labels is None else np.unique(labels, return_inverse=True)[1]
            for labels, default in (
                (sampling.classes, 0 * sample_indices),
                (sampling.groups, sample_indices),
            )
        )
        _, first_indices, cluster_indices = np.unique(
            classes * len(sample_indices) + groups, True, True
        )
        sizes = np.bincount(cluster_indices)
        means = np.stack([np.bincount(cluster_indices, row) for row in scores]) / sizes
        return cls(
            means,
            sizes,
            classes[first_indices],
            groups[first_indices],
            1 + sampling.is_cross_validated,
        )

    @property
    def class_fractions(self) -> np.ndarray:
        """The fraction of its class's samples that each cluster holds."""
        return self.sizes / np.bincount(self.classes, self.sizes)[self.classes]

    @property
    def weights(self) -> np.ndarray:
        return self.class_fractions / (self.classes.max() + 1)

    def compute_seed_scores(self) -> np.ndarray:
        return (self.scores * self.weights).sum(1)

    def compute_effective_size(self) -> float:
        """Return Kish's effective sample size: the equivalent number of equally weighted groups."""
        return float(
            1 / np.sum(np.bincount(self.groups, self.weights) ** 2) / self.variance_inflation
        )

    def add_pseudo_observations(self) -> Self:
        """Return a copy with groups of score 1 and -1 added to the rarest class (Bonett-Price).

        The adjustment keeps a few discordant samples from being significant.
        """
        rarest_class = np.bincount(self.classes, self.class_fractions**2).argmax()
        size = self.sizes[self.classes == rarest_class].mean()
        return self._replace(
            scores=np.hstack([self.scores, np.tile([1.0, -1.0], (len(self.scores), 1))]),
            sizes=np.append(self.sizes, [size, size]),
            classes=np.append(self.classes, [rarest_class, rarest_class]),
            groups=np.append(self.groups, self.groups.max() + np.array([1, 2])),
        )

    def estimate_variance(self) -> tuple[float, float]:
        """Return the variance of the mean score, and its degrees of freedom.

        Seeds and groups are crossed random effects. The sum counts their interaction twice, so the
        estimate is conservative.
        """
        components, seed_scores = [self._estimate_group_variance()], self.compute_seed_scores()
        if len(seed_scores) > 1:
            components.append((seed_scores.var(ddof=1) / len(seed_scores), len(seed_scores) - 1))
        variances, degrees_of_freedom = np.transpose(components)
        return float(variances.sum()), _estimate_degrees_of_freedom(variances, degrees_of_freedom)

    def _estimate_group_variance(self) -> tuple[float, float]:
        values, fractions = self.scores.mean(0), self.class_fractions
        if len(values) == 1:
            return 0.0, 1.0
        residuals = values - np.bincount(self.classes, fractions * values)[self.classes]
        # Correct the residuals for leverage (HC2). The only cluster of a class has no residual, so
        # it gets 0.5, the maximum standard deviation of a proportion.
        adjusted_residuals = np.full(len(values), 0.5)
        np.divide(residuals, np.sqrt(1 - fractions), out=adjusted_residuals, where=fractions < 1)
        errors = self.weights * adjusted_residuals
        variance = float(np.sum(np.bincount(self.groups, errors) ** 2))
        class_freedoms = np.maximum(1 / np.bincount(self.classes, fractions**2) - 1, 1)
        degrees_of_freedom = _estimate_degrees_of_freedom(
            np.bincount(self.classes, errors**2), class_freedoms
        )
        return float(variance * self.variance_inflation), min(
            degrees_of_freedom, max(self.groups.max(), 1)
        )


def _estimate_degrees_of_freedom(variances: np.ndarray, degrees_of_freedom: np.ndarray) -> float:
    """Return the Welch-Satterthwaite degrees of freedom of a sum of independent `variances`."""
    total = variances.sum()
    return float(1 / np.sum((variances / total) ** 2 / degrees_of_freedom)) if total else 1.0
