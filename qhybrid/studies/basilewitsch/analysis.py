"""Statistics over the study's records."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import stats

from qhybrid.experiments.records import (
    Record,
    compute_mean,
    filter_records,
    get_column,
    group_records,
)

# The keys that identify a data set: its source, sample count N and feature count d.
DATASET_KEYS = ("data", "size", "dimension")
LITERATURE_CIRCUITS = {"chebyshev": "Chebyshev", "hubregtsen": "Hubregtsen", "highdim": "HighDim"}


@dataclass
class StudyResults:
    """One record for each model on each data set, with the mean and variance over its restarts.

    Attributes:
        networks: The records of method 1. `family` is "classical", "quantum" or a literature
            circuit.
        transfers: The best quantum networks of each origin, trained on the other data sets.
        boundaries: For d = 2, each data set's points and the outputs of its best networks.
        convolutions: The records of method 2. `family` is "qccnn", "cnn" or "dense".
        notes: What was omitted or changed.
    """

    networks: list[Record] = field(default_factory=list)
    transfers: list[Record] = field(default_factory=list)
    boundaries: list[Record] = field(default_factory=list)
    convolutions: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select_best(records: Iterable[Record], count: int = 1) -> list[Record]:
    """Return the `count` most accurate `records`, breaking ties by the lower validation loss."""
    return sorted(records, key=lambda record: (-round(record["accuracy"], 9), record["loss"]))[
        :count
    ]


def get_max_accuracy(records: Iterable[Record]) -> float:
    """Return the highest accuracy in `records`."""
    return float(get_column(records).max())


def select_random_circuits(networks: Iterable[Record]) -> list[Record]:
    """Return the records of the random circuits whose output can depend on the input."""
    return filter_records(networks, family="quantum", trainable=True)


def pair_by_dataset(
    first: Iterable[Record], second: Iterable[Record], summarize: Callable[[list[Record]], float]
) -> np.ndarray:
    """Return the summaries `(n, 2)` of `first` and `second` on each data set that both have."""
    left, right = group_records(first, *DATASET_KEYS), group_records(second, *DATASET_KEYS)
    pairs = [
        (summarize(left[dataset]), summarize(right[dataset]))
        for dataset in left
        if dataset in right
    ]
    return np.array(pairs).reshape(-1, 2)


def match_variances(networks: Sequence[Record], tolerance: float = 0.02) -> np.ndarray:
    """Return pairs `(n, 2)`: a circuit's variance, and that of equally accurate baselines."""
    classical = group_records(filter_records(networks, family="classical"), *DATASET_KEYS)
    pairs = []
    for dataset, circuits in group_records(select_random_circuits(networks), *DATASET_KEYS).items():
        baselines = classical.get(dataset, [])
        for circuit in circuits:
            is_near = abs(get_column(baselines) - circuit["accuracy"]) <= tolerance
            if is_near.any() and len(circuit["accuracies"]) > 1:
                pairs.append(
                    (circuit["variance"], get_column(baselines, "variance")[is_near].mean())
                )
    return np.array(pairs).reshape(-1, 2)


class Association(NamedTuple):
    """A rank correlation or, for a categorical variable, a correlation ratio from 0 to 1."""

    strength: float
    p_value: float
    model_count: int


def compute_association(records: Sequence[Record], key: str) -> Association | None:
    """Return the association of `key` with accuracy, or None if either is constant.

    It is also None for fewer than 10 models. Ranks are computed within each data set, N and d, so
    that the difficulty of a data set does not confound the effect of `key`.
    """
    datasets = [
        dataset
        for dataset in group_records(records, *DATASET_KEYS).values()
        if np.ptp(get_column(dataset)) > 0
    ]
    models = [record for dataset in datasets for record in dataset]
    if len(models) < 10:
        return None

    def compute_centered_ranks(name: str) -> np.ndarray:
        parts = [stats.rankdata(get_column(dataset, name).round(9)) for dataset in datasets]
        return np.concatenate([(part - part.mean()) / len(part) for part in parts])

    accuracy_ranks = compute_centered_ranks("accuracy")
    if isinstance(models[0][key], str):
        values = get_column(models, key)
        groups = [accuracy_ranks[values == value] for value in np.unique(values)]
        if not 1 < len(groups) < len(models) or not accuracy_ranks.any():
            return None
        explained = sum(len(group) * group.mean() ** 2 for group in groups) / (
            accuracy_ranks @ accuracy_ranks
        )
        return Association(explained**0.5, stats.f_oneway(*groups).pvalue, len(models))
    key_ranks = compute_centered_ranks(key)
    if not (key_ranks.any() and accuracy_ranks.any()):
        return None
    strength, p_value = stats.pearsonr(key_ranks, accuracy_ranks)
    return Association(strength, p_value, len(models))


def compute_transfer_score(accuracy: float, native_circuits: Sequence[Record]) -> float:
    """Rescale `accuracy` as in Fig. 8: -1, 0 and 1 are the worst, mean and best native circuit."""
    gain = accuracy - compute_mean(native_circuits)
    span = (
        get_max_accuracy(native_circuits) - compute_mean(native_circuits)
        if gain > 0
        else compute_mean(native_circuits) - get_column(native_circuits).min()
    )
    return float(np.clip(gain / max(span, 1e-9), -1, 1))


def compute_boundary_length(surface: np.ndarray) -> float:
    """Return the Manhattan length of the 0.5 contour of `surface` on the unit square."""
    classes = np.asarray(surface) > 0.5
    crossings = np.diff(classes, axis=0).sum() + np.diff(classes, axis=1).sum()
    return float(crossings / len(classes))


class InverseFit(NamedTuple):
    """The coefficients of Eq. 20, concurrence = a / gates + b, with their standard errors."""

    a: float
    b: float
    a_error: float
    b_error: float

    def __str__(self) -> str:
        return f"a = {self.a:.2f} ± {self.a_error:.2f} and b = {self.b:.2f} ± {self.b_error:.2f}"


PUBLISHED_FIT = InverseFit(1.47, 0.13, 0.10, 0.01)


def fit_inverse_law(records: Sequence[Record]) -> InverseFit | None:
    """Fit Eq. 20 to `records` with entangling gates. Return None for under three gate counts."""
    gates = get_column(records, "entangling_gates")
    if len(set(gates)) < 3:
        return None
    line = stats.linregress(1 / gates, get_column(records, "concurrence"))
    return InverseFit(line.slope, line.intercept, line.stderr, line.intercept_stderr)


def select_entangled(records: Iterable[Record]) -> list[Record]:
    """Return the `records` whose circuits have entangling gates."""
    return [record for record in records if record.get("entangling_gates")]
