"""The paper's claims on random networks (Section IV) and on convolutional ones (Section V)."""

from collections.abc import Callable, Iterator, Sequence
from operator import ge, gt, lt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qhybrid.experiments.records import (
    Record,
    compute_mean,
    filter_records,
    get_column,
    group_records,
)
from qhybrid.experiments.verdicts import JudgedStatement, Judgment, judge_by_cases
from qhybrid.report import Verdict
from qhybrid.studies.basilewitsch import analysis
from qhybrid.studies.basilewitsch.analysis import (
    DATASET_KEYS,
    get_max_accuracy,
    pair_by_dataset,
    select_entangled,
    select_random_circuits,
)
from qhybrid.studies.basilewitsch.data import DIGITS, HYPERCUBE, INDUSTRIAL

ACCURACY_TOLERANCE = 0.03
MIN_CORRELATION = 0.2
SIGNIFICANCE_LEVEL = 0.05
_CONCURRENCE_KEYS = ("concurrence", "concurrence_change")

DECISION_RULES = (
    f"Accuracies are alike if they differ by at most {ACCURACY_TOLERANCE}. A claim about several "
    "cases holds if it is true in three quarters of them, and partly if in half. A correlation is "
    "one of ranks within each data set, N and d. It counts from a magnitude of "
    f"{MIN_CORRELATION} at p < {SIGNIFICANCE_LEVEL}, and is unclear if it is that large but not "
    "significant."
)


def judge_by_majority(cases: ArrayLike, evidence: str = "") -> Judgment:
    """Judge a claim that holds if 75% of `cases` are true, and prefix `evidence` with the count."""
    cases = np.asarray(cases, dtype=bool)
    count = f"True in {cases.sum()} of {cases.size} cases. " if cases.size > 1 else ""
    return judge_by_cases(
        cases, f"{count}{evidence}".strip(), min_fraction_holds=0.75, min_fraction_partly=0.5
    )


def judge_by_pairs(
    pairs: np.ndarray, first_name: str, predicate: Callable[..., Any], second_name: str
) -> Judgment:
    """Judge a claim by applying `predicate` to the two named columns of `pairs`."""
    if not len(pairs):
        return None
    left, right = pairs.mean(0)
    return judge_by_majority(
        predicate(*pairs.T), f"On average: {first_name} {left:.3g}, {second_name} {right:.3g}."
    )


def judge_by_correlation(
    records: Sequence[Record], keys: Sequence[str], expected_sign: int
) -> Judgment:
    """Judge whether accuracy rises (1), falls (-1) or is uncorrelated (0) with each of `keys`."""
    associations = {
        key: result for key in keys if (result := analysis.compute_association(records, key))
    }
    if not associations:
        return None
    verdicts: set[Verdict] = set()
    for strength, p_value, _ in associations.values():
        observed_sign = np.sign(strength) if abs(strength) >= MIN_CORRELATION else 0
        if observed_sign and p_value >= SIGNIFICANCE_LEVEL:
            verdicts.add("unclear")
        else:
            verdicts.add("holds" if observed_sign == expected_sign else "fails")
    mixed: Verdict = "partly" if "holds" in verdicts else "fails"
    evidence = "; ".join(
        f"{key.replace('_', ' ')}: {strength:.2f} (p = {p_value:.1g}, {model_count} models)"
        for key, (strength, p_value, model_count) in associations.items()
    )
    return verdicts.pop() if len(verdicts) == 1 else mixed, f"With {evidence}."


def _is_similar(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return abs(first - second) <= ACCURACY_TOLERANCE


def _is_not_worse(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first >= second - ACCURACY_TOLERANCE


def _compute_mean_variance(records: list[Record]) -> float:
    return compute_mean(records, "variance")


def judge_network_claims(results: analysis.StudyResults) -> Iterator[JudgedStatement]:
    """Yield each claim on method 1 with its judgment, from `results`."""
    yield from _judge_accuracy_claims(results.networks)
    yield from _judge_variance_and_boundary_claims(results)
    yield from _judge_literature_claims(results.networks)
    yield from _judge_structure_claims(select_random_circuits(results.networks))
    transfers = [record for record in results.transfers if record["origin_role"] != record["role"]]
    scores = get_column(transfers, "score")
    evidence = f"The mean score on Fig. 8's scale is {scores.sum() / max(len(scores), 1):.2f}."
    claim = "A best circuit of one data set beats the average circuit on the others."
    yield claim, judge_by_majority(scores > 0, evidence)
    yield "But it falls short of their own best circuit.", judge_by_majority(scores < 1)


def _judge_accuracy_claims(networks: list[Record]) -> Iterator[JudgedStatement]:
    classical = filter_records(networks, family="classical")

    def judge_role(
        role: str, predicate: Callable[..., Any], summarize: Callable = get_max_accuracy
    ) -> Judgment:
        pairs = pair_by_dataset(
            filter_records(classical, role=role), select_random_circuits(networks), summarize
        )
        return judge_by_pairs(pairs, "classical", predicate, "quantum")

    claim = "On industrial images, the best classical and quantum networks are alike."
    yield claim, judge_role(INDUSTRIAL, _is_similar)
    claim = "On industrial images, the average quantum network is worse than the classical one."
    yield claim, judge_role(INDUSTRIAL, gt, compute_mean)
    claim = "On the hypercube, the best quantum network is worse than the best classical one."
    yield claim, judge_role(HYPERCUBE, gt)
    claim = "On the hypercube, quantum networks reach about 90% at most."
    yield claim, judge_role(HYPERCUBE, lambda _, quantum: quantum <= 0.9 + ACCURACY_TOLERANCE)
    claim = "On digits, the best networks of both kinds pass 95%."
    yield claim, judge_role(DIGITS, lambda *both: np.minimum(*both) > 0.95)
    claim = "On digits, the best quantum network is slightly worse than the best classical one."
    yield claim, judge_role(DIGITS, gt)
    extremes = _summarize_extremes(
        filter_records(classical, role=INDUSTRIAL), "dimension", get_max_accuracy
    )
    claim = "On industrial images, the best classical accuracy rises with d."
    yield claim, judge_by_pairs(extremes, "minimum d", lt, "maximum d")


def _summarize_extremes(
    records: list[Record], key: str, summarize: Callable[..., float]
) -> np.ndarray:
    """Return the summaries `(n, 2)` at the minimum and maximum `key`, with all else equal."""
    groups = group_records(records, *(other for other in DATASET_KEYS if other != key))
    series = [group_records(group, key) for group in groups.values()]
    extremes = [
        (summarize(by_value[min(by_value)]), summarize(by_value[max(by_value)]))
        for by_value in series
        if len(by_value) > 1
    ]
    return np.array(extremes).reshape(-1, 2)


def _judge_variance_and_boundary_claims(
    results: analysis.StudyResults,
) -> Iterator[JudgedStatement]:
    claim = "At equal accuracy, quantum networks vary less across restarts than classical ones."
    pairs = analysis.match_variances(results.networks)
    yield claim, judge_by_pairs(pairs, "quantum", lt, "classical")
    extremes = _summarize_extremes(
        filter_records(results.networks, family="classical", role=INDUSTRIAL),
        "size",
        _compute_mean_variance,
    )
    claim = "On industrial images, the variance of classical networks grows with N."
    yield claim, judge_by_pairs(extremes, "minimum N", lt, "maximum N")
    lengths = [
        [
            analysis.compute_boundary_length(record[family]["surface"])
            for family in ("classical", "quantum")
        ]
        for record in results.boundaries
    ]
    claim = "At d = 2, quantum networks learn more complex functions (here: longer boundaries)."
    yield claim, judge_by_pairs(np.array(lengths), "classical", lt, "quantum")


def _judge_literature_claims(networks: list[Record]) -> Iterator[JudgedStatement]:
    quantum = select_random_circuits(networks)
    chebyshev, hubregtsen, highdim = (
        filter_records(networks, family=name) for name in analysis.LITERATURE_CIRCUITS
    )
    claim = "Hubregtsen's is the best of the three literature circuits."
    pairs = pair_by_dataset(hubregtsen, chebyshev + highdim, get_max_accuracy)
    yield claim, judge_by_pairs(pairs, "Hubregtsen", ge, "best other")
    pairs = np.concatenate(
        [pair_by_dataset(hubregtsen, other, _compute_depth_gain) for other in (chebyshev, highdim)]
    )
    claim = "Hubregtsen's circuit gains the most from more layers."
    pairs = pairs[np.isfinite(pairs).all(1)]
    yield claim, judge_by_pairs(pairs, "its gain", ge, "the others' gain")
    claim = "The Chebyshev circuit is at least on a par with the average random one."
    pairs = pair_by_dataset(chebyshev, quantum, compute_mean)
    yield claim, judge_by_pairs(pairs, "Chebyshev", _is_not_worse, "random")
    claim = "The HighDim circuit is worse than the average random one."
    pairs = pair_by_dataset(highdim, quantum, compute_mean)
    yield claim, judge_by_pairs(pairs, "HighDim", lt, "random")
    claim = "The best random circuit matches the best literature circuit."
    pairs = pair_by_dataset(quantum, chebyshev + highdim + hubregtsen, get_max_accuracy)
    yield claim, judge_by_pairs(pairs, "random", _is_not_worse, "literature")


def _compute_depth_gain(records: list[Record]) -> float:
    extremes = _summarize_extremes(records, "layers", compute_mean)
    return float(extremes[0, 1] - extremes[0, 0]) if len(extremes) else np.nan


def _judge_structure_claims(quantum: list[Record]) -> Iterator[JudgedStatement]:
    claim = "Circuits with more parameters are more accurate."
    yield claim, judge_by_correlation(quantum, ["parameters", "circuit_parameters"], 1)
    pairs = pair_by_dataset(
        filter_records(quantum, layers=1), filter_records(quantum, layers=2), compute_mean
    )
    yield "Two layers are better than one.", judge_by_pairs(pairs, "one", lt, "two")
    deeper = [record for record in quantum if record["layers"] > 1]
    yield "Beyond two, the layers matter little.", judge_by_correlation(deeper, ["layers"], 0)
    claim = "Circuits with more entangling gates are more accurate."
    yield claim, judge_by_correlation(quantum, ["entangling_gates"], 1)
    claim = "Accuracy correlates with neither the gates' concurrence nor its change in training."
    yield claim, judge_by_correlation(select_entangled(quantum), _CONCURRENCE_KEYS, 0)
    claim = "Accuracy is uncorrelated with the qubits, observable, entanglers and encoding."
    keys = ["num_qubits", "observable", "observable_parameters", "structure", "encoding"]
    yield claim, judge_by_correlation(quantum, keys, 0)
    claim = "The best three circuits have entangling gates (the paper: 85 of 90)."
    yield claim, _judge_best_circuits(quantum, lambda record: record["entangling_gates"] > 0)
    claim = "At d = 8, the best three circuits entangle all pairs (the paper: 27 of 30)."
    widest = filter_records(quantum, dimension=8)
    yield claim, _judge_best_circuits(widest, lambda record: record["structure"] == "all")


def _judge_best_circuits(circuits: list[Record], predicate: Callable[[Record], bool]) -> Judgment:
    cases = [
        predicate(record)
        for dataset in group_records(circuits, *DATASET_KEYS).values()
        for record in analysis.select_best(dataset, 3)
    ]
    fraction = sum(map(predicate, circuits)) / max(len(circuits), 1)
    return judge_by_majority(cases, f"So do {fraction:.0%} of all circuits.")


def judge_convolution_claims(models: list[Record]) -> Iterator[JudgedStatement]:
    """Yield each claim on method 2 with its judgment, from the records of its `models`."""
    cnns, hybrids = filter_records(models, family="cnn"), filter_records(models, family="qccnn")

    def judge_against(baselines: list[Record], predicate: Callable[..., Any]) -> Judgment:
        return judge_by_pairs(
            pair_by_dataset(baselines, hybrids, compute_mean), "CNN", predicate, "QCCNN"
        )

    claim = "On digits, QCCNNs come close to 100%, and CNNs are no better."
    yield (
        claim,
        judge_against(
            filter_records(cnns, role=DIGITS),
            lambda cnn, qccnn: qccnn >= np.maximum(cnn, 1 - ACCURACY_TOLERANCE),
        ),
    )
    pairs = pair_by_dataset(
        filter_records(hybrids, role=DIGITS, entanglement="none"),
        select_entangled(hybrids),
        compute_mean,
    )
    claim = "On digits, QCCNNs do best without entangling gates."
    yield claim, judge_by_pairs(pairs, "without", gt, "with")
    large = [record for record in filter_records(cnns, role=INDUSTRIAL) if record["size"] > 100]
    yield (
        "On industrial images from N = 200, CNNs and QCCNNs are alike.",
        judge_against(large, _is_similar),
    )
    claim = "On industrial images from N = 200, QCCNNs pass 95% (the paper: on its own images)."
    yield claim, judge_against(large, lambda _, qccnn: qccnn > 0.95)
    small = [record for record in cnns if record["size"] <= 100]
    yield "With 100 images or fewer, QCCNNs have no advantage.", judge_against(small, _is_not_worse)

    pairs = pair_by_dataset(cnns, hybrids, _compute_mean_variance)
    claim = "QCCNNs vary less across restarts than CNNs."
    yield claim, judge_by_pairs(pairs[pairs.any(1)], "CNN", gt, "QCCNN")
    yield "More accurate models vary less.", judge_by_correlation(models, ["variance"], -1)
    claim = "A QCCNN's accuracy correlates with neither its circuit's parameters nor its layers."
    yield claim, judge_by_correlation(hybrids, ["circuit_parameters", "layers"], 0)
    claim = "A QCCNN's accuracy correlates with neither the gates' concurrence nor its change."
    yield claim, judge_by_correlation(select_entangled(hybrids), _CONCURRENCE_KEYS, 0)
    claim = "Training raises a QCCNN's mean concurrence (the paper: in 139 of 144)."
    yield claim, judge_by_majority(get_column(select_entangled(hybrids), "concurrence_change") > 0)
    claim = "The mean concurrence falls with the number of gates n, as a / n + b (Eq. 20)."
    yield claim, _judge_inverse_law(select_entangled(hybrids))


def _judge_inverse_law(models: list[Record]) -> Judgment:
    if not (fit := analysis.fit_inverse_law(models)):
        return None
    evidence = f"{fit}; the paper has {analysis.PUBLISHED_FIT}."
    return judge_by_majority(
        [fit.a > 2 * fit.a_error], f"{evidence} It holds if a exceeds twice its error."
    )
