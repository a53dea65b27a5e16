import json

import numpy as np
import pytest
from click.testing import CliRunner

from qhybrid.cli.study import command
from qhybrid.data import DataSpec, load_split
from qhybrid.experiments.verdicts import to_claims
from qhybrid.studies import Runner, derive_seed, kashif
from qhybrid.studies.kashif import Candidate, Protocol, Settings, spiral, threshold_search
from qhybrid.studies.kashif.claims import judge_claims
from qhybrid.studies.kashif.levels import compute_reference_accuracies
from qhybrid.studies.kashif.results import PUBLISHED, SearchResults
from qhybrid.studies.kashif.spiral import compute_bayes_accuracy
from qhybrid.training import TrainingSpec, evaluate, fit

TRAINING = TrainingSpec(epochs=8, batch_size=30, learning_rate=0.02, schedule="constant")


def invoke_study(*arguments):
    return CliRunner().invoke(command, ["kashif", *map(str, arguments)], catch_exceptions=False)


def test_spiral_is_balanced_and_seeded():
    train, test, _ = spiral(30, seed=1)
    assert train.inputs.shape == (1200, 30)
    assert np.bincount(train.targets).tolist() == [400] * 3
    assert np.bincount(test.targets).tolist() == [100] * 3
    assert np.array_equal(train.inputs, spiral(30, seed=1).train.inputs)
    assert not np.array_equal(train.inputs, spiral(30, seed=2).train.inputs)


@pytest.mark.parametrize("features", [110, 300])
def test_nearest_arm_classifier_reaches_bayes_accuracy(features):
    is_correct = []
    for seed in range(10):
        data = spiral(features, seed, standardize=False).train
        position = data.inputs[:, 0] + 1j * data.inputs[:, 1]
        progress = (abs(position) - 0.25) / 0.75
        arms = np.round((np.angle(position) - 4 * progress) / (2 * np.pi / 3)) % 3
        is_correct.append(arms == data.targets)
    bayes_accuracy = compute_bayes_accuracy(features)
    assert np.mean(is_correct) == pytest.approx(
        bayes_accuracy, abs=4 * (bayes_accuracy * (1 - bayes_accuracy) / 12e3) ** 0.5
    )


def test_difficulty_rises_and_threshold_stays_reachable():
    with Runner() as runner:
        easy, hard = compute_reference_accuracies([spiral(10), spiral(110)], runner)
    assert easy["svm"] > hard["svm"] > 0.9
    assert max(easy["linear"], hard["linear"]) < 0.9


def test_default_candidate_counts_match_paper():
    assert len(set(kashif.classical_candidates())) == 155
    assert len(set(kashif.hybrid_candidates("bel"))) == 30


@pytest.mark.parametrize(
    "candidate", [Candidate(family="classical", shape=(6,)), Candidate(family="sel", shape=(3, 1))]
)
def test_score_is_mean_of_best_epochs_of_separate_runs(candidate):
    data, training = spiral(4), TRAINING.model_copy(update={"epochs": 3})
    protocol = Protocol(threshold=1, runs=2, repetitions=2, training=training)
    attempt = threshold_search(data, [candidate], protocol)[1]

    def compute_best_accuracies(run):
        seed = derive_seed(0, 4, candidate, 1, run)
        model = candidate.build(4, 3, derive_seed(seed, "weights"))
        history = fit(
            model,
            data.train.inputs,
            data.train.targets,
            training.model_copy(update={"seed": seed}),
            validate=lambda: {part: evaluate(model, data[part]).score for part in (0, 1)},
        )
        return [max(record[part] for record in history) for part in (0, 1)]

    assert attempt[:4] == (1, candidate, False, 3)
    assert attempt[4:] == pytest.approx(
        np.mean([compute_best_accuracies(0), compute_best_accuracies(1)], 0), abs=0.002
    )


@pytest.mark.slow
def test_winner_is_cheapest_candidate_that_passes_separately():
    data, protocol = spiral(4), Protocol(runs=2, repetitions=3, training=TRAINING)
    candidates = kashif.classical_candidates((12, 1, 2, 5), 2)
    attempts = threshold_search(data, candidates, protocol)
    ordered = sorted(candidates, key=lambda candidate: candidate.count(4, 3).total.flops)
    separate_attempts = {
        candidate: threshold_search(data, [candidate], protocol) for candidate in ordered
    }
    for repetition in range(3):
        expected = [separate_attempts[candidate][repetition] for candidate in ordered]
        winner_index = [attempt.passed for attempt in expected].index(True)
        assert winner_index > 6
        assert [attempt for attempt in attempts if attempt.repetition == repetition] == expected[
            : winner_index + 1
        ]
        assert min(expected[winner_index][4:]) > 0.8999


def test_search_rejects_images():
    with pytest.raises(ValueError, match="rows of features"):
        threshold_search(load_split(DataSpec(source="digits")), kashif.classical_candidates())


def test_growth_rates_match_paper():
    growth = PUBLISHED["sel", "flops"]
    assert (growth.rate_over_high, growth.rate_over_low) == pytest.approx((0.531, 1.133), abs=1e-3)


def judge_winners(*winners):
    fields = ("family", "features", "shape", "flops", "quantum_flops", "parameters")
    attempts = [dict(zip(fields, winner, strict=True), passed=True, model="") for winner in winners]
    results = SearchResults(attempts, ("classical", "bel", "sel"), (10, 40, 110), 1)
    difficulty = [{"features": 10, "svm": 0.99}, {"features": 110, "svm": 0.95}]
    return [claim.verdict for claim in to_claims(judge_claims(results, difficulty))]


PUBLISHED_WINNERS = [
    ("classical", 10, [4], 427, 0, 68),
    ("classical", 40, [4], 1100, 0, 179),
    ("classical", 110, [6], 3712, 0, 588),
    ("bel", 10, [3, 2], 977, 228, 51),
    ("bel", 40, [3, 2], 1517, 228, 141),
    ("bel", 110, [4, 4], 4797, 896, 475),
    ("sel", 10, [3, 2], 1589, 700, 63),
    ("sel", 40, [3, 2], 2129, 700, 153),
    ("sel", 110, [3, 2], 3389, 700, 363),
]


def test_verdicts_on_published_and_modified_winners():
    assert set(judge_winners(*PUBLISHED_WINNERS)) == {"holds"}
    expensive_sel = judge_winners(
        *PUBLISHED_WINNERS[:-1], ("sel", 110, [5, 9], 90_000, 85_000, 708)
    )
    assert expensive_sel[3:] == [
        *("partly", "holds", "fails", "holds", "fails", "fails", "fails", "partly", "partly")
    ]
    no_sel = judge_winners(*PUBLISHED_WINNERS[:-1])
    assert (no_sel[1], no_sel[5], no_sel[8]) == ("partly", "partly", "unclear")


@pytest.mark.slow
def test_quick_study_writes_its_files_and_resumes(tmp_path):
    options = "--quick", "--features=10,20", "--qubits=3", "--out", tmp_path, "--format=json"
    first = invoke_study(*options)
    table = json.loads(first.stdout)
    assert len(table) == 6
    assert all(row["passed"] == 2 for row in table if row["features"] == 10)
    figures = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert figures == {"data", "growth", "flops", "parameters"}
    assert "not the paper&#x27;s settings" in (tmp_path / "report.html").read_text()
    again = invoke_study(*options)
    assert again.stdout == first.stdout
    assert "6 stored earlier" in again.stderr


@pytest.mark.slow
def test_custom_data_with_unreachable_threshold_has_no_winner(tmp_path):
    generator = np.random.default_rng(0)
    rows = [f"{a},{b},{c},{'xy'[i % 2]}" for i, (a, b, c) in enumerate(generator.random((60, 3)))]
    (tmp_path / "noise.csv").write_text("\n".join(["a,b,c,kind", *rows]))
    invoke_study(
        *("--quick", "--out", tmp_path, "--data", tmp_path / "noise.csv", "--target", "kind"),
        *("--features", "3,2", "--families", "classical", "--epochs", 2),
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(row["features"], row["winners"]) for row in results["table"]] == [
        (2, "none"),
        (3, "none"),
    ]
    assert results["settings"]["protocol"]["training"]["batch_size"] == 16
    assert [c["verdict"] for c in results["claims"]][1:4] == ["fails", "unclear", "untested"]


def test_options_inconsistent_with_data_are_rejected(tmp_path):
    assert "--target needs --data" in invoke_study("--target", "kind", "--out", tmp_path).stderr
    with Runner() as runner, pytest.raises(ValueError, match="iris has 4 features, not 5"):
        kashif.run(Settings(data=DataSpec(source="iris"), features=(5,)), runner)
