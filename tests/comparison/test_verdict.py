import numpy as np
import pytest

from qhybrid.comparison.baselines import SKLEARN_BASELINE
from qhybrid.comparison.networks import CLASSICAL, FROZEN, HYBRID
from qhybrid.comparison.results import CONSTANT_BASELINE, ComparisonResults, ModelResult
from qhybrid.comparison.verdict import describe_finding, describe_verdict
from qhybrid.data import Dataset, Schema
from qhybrid.experiments.confidence_intervals import SamplingDesign

TARGETS = np.arange(400) % 2


def create_results(accuracy_percents, groups=None):
    entries = {CONSTANT_BASELINE: np.zeros(400, int)}
    for name, percent in zip(
        (HYBRID, CLASSICAL, SKLEARN_BASELINE, FROZEN), accuracy_percents, strict=False
    ):
        entries[name] = np.where(np.arange(400) < 4 * percent, TARGETS, 1 - TARGETS)
    entries = {
        name: ModelResult("", np.tile(row, (5, 1)), None, None) for name, row in entries.items()
    }
    test = Dataset(np.zeros((400, 1)), TARGETS, Schema(labels=(0, 1)), groups)
    return ComparisonResults(
        entries, test, SamplingDesign(TARGETS, groups), np.zeros(400, int), [], None
    )


@pytest.mark.parametrize(
    ("percents", "start", "end"),
    [
        ((90, 70, 70), "The hybrid model is better than a classical", "the scikit-learn baseline."),
        ((90, 70, 70, 90), "The hybrid model is better", "circuit brings no measurable gain."),
        ((90, 70, 99), "The quantum layer does not help: the scikit-learn", "of matched size."),
        ((90, 89, 91), "No measurable difference", "or the scikit-learn baseline."),
        (
            (51, 90, 90),
            "The hybrid model is not measurably better than the constant",
            "are better.",
        ),
    ],
)
def test_verdict_text_matches_scores(percents, start, end):
    text = describe_verdict(create_results(percents))
    assert text.startswith(start)
    assert text.endswith(end)


def test_verdict_reports_no_advantage_below_constant_baseline():
    results = create_results((50, 20, 20))
    assert results.differences[CLASSICAL].sign == 1
    assert (
        describe_verdict(results)
        == "The hybrid model is not measurably better than the constant baseline."
    )
    assert describe_finding(results, CLASSICAL) == "hybrid is no better than a guess"


def test_difference_confined_to_two_groups_is_not_significant():
    assert describe_finding(create_results((90, 80, 80)), CLASSICAL) == "hybrid is better"
    grouped = create_results((90, 80, 80), np.arange(400) // 20)
    assert describe_finding(grouped, CLASSICAL) == "no measurable difference"
