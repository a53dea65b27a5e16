import numpy as np
import pytest
from scipy import stats

from qhybrid.experiments.verdicts import to_claims
from qhybrid.studies.basilewitsch.analysis import (
    StudyResults,
    compute_association,
    compute_boundary_length,
    compute_transfer_score,
    fit_inverse_law,
    match_variances,
)
from qhybrid.studies.basilewitsch.claims import (
    judge_by_correlation,
    judge_by_majority,
    judge_convolution_claims,
    judge_network_claims,
)


def create_records(data="a", **columns):
    rows = zip(*columns.values(), strict=True)
    return [{"data": data, **dict(zip(columns, row, strict=True))} for row in rows]


def test_association_within_one_dataset_equals_spearman():
    x, noise = np.random.default_rng(0).random((2, 30))
    association = compute_association(create_records(x=x, accuracy=x + noise), "x")
    assert association == pytest.approx((*stats.spearmanr(x, x + noise), 30))


def test_dataset_difficulty_does_not_confound_association():
    x = np.arange(20)
    easy = create_records("easy", x=x, accuracy=0.9 + x / 1000)
    hard = create_records("hard", x=x + 100, accuracy=0.5 + x / 1000)
    assert compute_association(easy + hard, "x").strength == pytest.approx(1)


def test_binary_category_association_equals_that_of_indicator():
    generator = np.random.default_rng(1)
    flags = generator.integers(2, size=40)
    rows = create_records(
        flag=flags, name=map(str, flags), accuracy=flags + 2 * generator.random(40)
    )
    assert compute_association(rows, "name") == pytest.approx(compute_association(rows, "flag"))


def test_verdicts_match_decision_rules():
    cases = [[1, 1, 1, 0], [1, 0], [1, 0, 0], []]
    verdicts = [
        claim.verdict for claim in to_claims(("", judge_by_majority(case)) for case in cases)
    ]
    assert verdicts == ["holds", "partly", "fails", "untested"]
    rising = create_records(
        x=range(12), accuracy=range(12), weak=[5, 0, 9, 2, 11, 1, 7, 3, 10, 4, 6, 8]
    )
    verdicts = [judge_by_correlation(rising, ["x"], sign)[0] for sign in (1, 0, -1)]
    assert verdicts == ["holds", "fails", "fails"]
    assert judge_by_correlation(rising, ["weak"], 0)[0] == "unclear"
    assert judge_by_correlation(rising[:5], ["x"], 0) is None


def test_claims_are_untested_without_results():
    claims = to_claims([*judge_network_claims(StudyResults()), *judge_convolution_claims([])])
    assert {claim.verdict for claim in claims} == {"untested"}


def test_variances_are_matched_by_accuracy():
    classical = create_records(family=["classical"] * 2, accuracy=[0.6, 0.9], variance=[0.5, 0.2])
    circuit = {"family": "quantum", "trainable": True, "accuracies": [0, 1], "variance": 0.1}
    quantum = [row | circuit for row in create_records(accuracy=[0.75, 0.91])]
    assert match_variances(classical + quantum).tolist() == [[0.1, 0.2]]


def test_transfer_score_interpolates_worst_mean_and_best():
    native_circuits = create_records(accuracy=[0.5, 0.7, 0.9, 0.9, 1.0])
    scores = [
        compute_transfer_score(accuracy, native_circuits) for accuracy in (0.4, 0.65, 0.8, 0.9, 1.0)
    ]
    assert scores == pytest.approx([-1, -0.5, 0, 0.5, 1])


def test_manhattan_length_of_circle_is_eight_radii():
    x, y = np.meshgrid(*[np.linspace(-0.5, 0.5, 200)] * 2)
    assert compute_boundary_length(np.hypot(x, y) + 0.2) == pytest.approx(8 * 0.3, rel=0.02)


def test_inverse_fit_recovers_equation_20():
    gates = np.array([4, 6, 9, 36, 108])
    fit = fit_inverse_law(create_records(entangling_gates=gates, concurrence=1.47 / gates + 0.13))
    assert fit == pytest.approx((1.47, 0.13, 0, 0), abs=1e-6)
