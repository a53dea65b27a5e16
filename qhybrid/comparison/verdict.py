"""The verdict as text. No advantage is reported unless the model beats the constant baseline."""

from collections.abc import Sequence

import numpy as np

from qhybrid.comparison.baselines import LINEAR, SKLEARN_BASELINE
from qhybrid.comparison.networks import CLASSICAL, CNN, FROZEN, HYBRID, UNENTANGLED
from qhybrid.comparison.results import CONSTANT_BASELINE, ComparisonResults
from qhybrid.training.advice.recommendation import SCORE_NAMES

NO_DIFFERENCE = "no measurable difference"
FINDING_BY_SIGN = {1: "hybrid is better", 0: NO_DIFFERENCE, -1: "hybrid is worse"}

# The verdict is based on the classical baselines. The ablations attribute a gain to a component.
_CLASSICAL_BASELINES = {
    CLASSICAL: "a classical network of matched size",
    CNN: "a small CNN",
    SKLEARN_BASELINE: "the scikit-learn baseline",
    LINEAR: "a linear model on the same features",
}
_ABLATED_COMPONENTS = {FROZEN: "Training the circuit", UNENTANGLED: "Entanglement"}
_MAX_RARE_CLASS_RATIO = 0.7  # Relative to the size of the most frequent class.
_MAX_HALF_WIDTH = 0.1  # For a wider interval, the report suggests cross-validation.


def get_advantage_sign(results: ComparisonResults, baseline: str) -> int:
    """Return 1 if the hybrid model beats `baseline` and the constant baseline, -1 if it loses.

    Return 0 in all other cases.
    """
    sign = results.differences[baseline].sign
    return sign if results.differences[CONSTANT_BASELINE].sign > 0 else min(sign, 0)


def describe_finding(results: ComparisonResults, baseline: str) -> str:
    """Return the table's text on how the hybrid model compares with `baseline`."""
    sign = get_advantage_sign(results, baseline)
    return (
        FINDING_BY_SIGN[sign]
        if sign == results.differences[baseline].sign
        else "hybrid is no better than a guess"
    )


def describe_verdict(results: ComparisonResults) -> str:
    """Return the overall verdict on `results`, in a few sentences."""
    better_baselines, tied_baselines, worse_baselines = (
        [
            text
            for name, text in _CLASSICAL_BASELINES.items()
            if name in results.entries and get_advantage_sign(results, name) == expected_sign
        ]
        for expected_sign in (-1, 0, 1)
    )
    beats_constant, sentences = get_advantage_sign(results, CONSTANT_BASELINE) > 0, []
    if not beats_constant:
        sentences.append("The hybrid model is not measurably better than the constant baseline.")
    if better_baselines:
        verb = "is" if len(better_baselines) == 1 else "are"
        sentences.append(
            f"The quantum layer does not help: {_join_names(better_baselines)} {verb} better."
        )
    if tied_baselines and beats_constant:
        sentences.append(
            f"{NO_DIFFERENCE.capitalize()} between the hybrid model and "
            f"{_join_names(tied_baselines, 'or')}."
        )
    if worse_baselines:
        sentences.append(f"The hybrid model is better than {_join_names(worse_baselines)}.")
    if worse_baselines and not better_baselines:
        for name, component in _ABLATED_COMPONENTS.items():
            if name in results.entries and get_advantage_sign(results, name) < 1:
                sentences.append(f"{component} brings no measurable gain.")
    return " ".join(sentences)


def describe_scores(results: ComparisonResults) -> str:
    """Return the main scores as text, and suggest cross-validation if they are too uncertain."""
    intervals, metric = results.intervals, results.metric
    best = max(
        _CLASSICAL_BASELINES.keys() & intervals.keys(),
        key=lambda name: (intervals[name].value, name),
    )
    text = (
        f"The hybrid's {SCORE_NAMES[metric]} is {format_score(intervals[HYBRID], metric)}. Of the "
        f"classical models, {_CLASSICAL_BASELINES[best]} scores highest, with "
        f"{format_score(intervals[best], metric)}. "
        f"The constant baseline has {format_score(intervals[CONSTANT_BASELINE][:1], metric)}."
        f"{_describe_rarest_class(results)}"
    )
    if (
        intervals[HYBRID].high - intervals[HYBRID].low > 2 * _MAX_HALF_WIDTH
        and not results.fold_indices.any()
    ):
        text += " One split is inconclusive here; --folds 5 tests on every sample."
    return text


def format_score(values: Sequence[float], metric: str, *, signed: bool = False) -> str:
    """Format `values` of `metric`: an estimate, optionally followed by its confidence limits."""
    format_spec = "+" * signed + (".3f" if metric == "r2" else ".1%")
    value, *limits = (format(number, format_spec) for number in values)
    return f"{value} ({' to '.join(limits)})" if limits else value


def _describe_rarest_class(results: ComparisonResults) -> str:
    targets, labels = results.test.targets, results.test.schema.labels
    classes, counts = np.unique(targets, return_counts=True)
    if not labels or counts.min() > _MAX_RARE_CLASS_RATIO * counts.max():
        return ""
    rarest = classes[counts.argmin()]
    is_rarest, is_predicted = targets == rarest, results.entries[HYBRID].predictions == rarest
    true_positives, false_positives = (
        is_predicted[:, mask].sum(1).mean() for mask in (is_rarest, ~is_rarest)
    )
    return (
        f" Of the {is_rarest.sum():,} samples of the rarest class, “{labels[rarest]}”, the hybrid "
        f"finds {true_positives:,.0f}, with {false_positives:,.0f} false positives among the "
        f"other {(~is_rarest).sum():,}."
    )


def _join_names(names: list[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
