"""The threshold search: train candidates by ascending FLOPs until one reaches the threshold."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count
from typing import NamedTuple

import numpy as np

from qhybrid.data import Dataset, Split
from qhybrid.studies import Result, Runner, Shared, Trial, derive_seed, named
from qhybrid.studies.kashif.candidates import Candidate
from qhybrid.studies.kashif.settings import Protocol
from qhybrid.training import fit_restarts
from qhybrid.training.restarts import History

# A larger value needs fewer rounds, but an interruption loses more work.
_CANDIDATES_PER_TRIAL = 6
_SECONDS_PER_STEP = 4e-6
# A mean of exactly 90% may be rounded to just below it.
_ROUNDING_TOLERANCE = 1e-9


class Attempt(NamedTuple):
    """The result of one candidate in one repetition.

    Attributes:
        repetition: The index of the repetition, from 0.
        candidate: The network.
        passed: Whether both accuracies reached the threshold.
        epochs: The number of epochs until it passed, or else all. Later epochs cannot lower a best
            accuracy.
        training_accuracy: The mean over the runs of the best accuracy within those epochs.
        validation_accuracy: The same on the validation rows.
    """

    repetition: int
    candidate: Candidate
    passed: bool
    epochs: int
    training_accuracy: float
    validation_accuracy: float


def threshold_search(
    data: Split,
    candidates: Sequence[Candidate],
    protocol: Protocol | None = None,
    runner: Runner | None = None,
) -> list[Attempt]:
    """Find the passing candidate with the fewest FLOPs, once for each repetition.

    Args:
        data: Feature rows and their classes. The search does not scale them.
        candidates: The networks to try, in any order.
        protocol: The training settings and the pass criterion. Default: the paper's.
        runner: Executes and stores the trials. Default: this process, with temporary storage.

    Returns:
        All attempts, by ascending FLOPs. At most one of each repetition has `passed`.
    """
    search = ThresholdSearch(data, candidates, protocol or Protocol())
    with nullcontext(runner) if runner else Runner() as active_runner:
        run_searches([search], active_runner)
    return search.attempts


class ThresholdSearch:
    """The state of one threshold search. Several searches can share the rounds of a runner."""

    def __init__(self, data: Split, candidates: Sequence[Candidate], protocol: Protocol) -> None:
        labels, shape = data.train.schema.labels, data.train.inputs.shape
        if labels is None:
            raise ValueError("data must have class labels, got a continuous target")
        if len(shape) != 2:
            raise ValueError(f"data must hold rows of features, got inputs of shape {shape}")
        self.feature_count, self.class_count, self.protocol = shape[1], len(labels), protocol
        self.flop_counts = {
            candidate: candidate.count(self.feature_count, self.class_count)
            for candidate in candidates
        }
        self.attempts: list[Attempt] = []
        self._pending_candidates = sorted(
            self.flop_counts, key=lambda candidate: self.flop_counts[candidate].total.flops
        )
        self._unsolved_repetitions = list(range(protocol.repetitions))
        self._arrays = create_trial_arrays(data.train, data.test)
        row_count, training = shape[0], protocol.training
        self._step_count = (
            protocol.runs * training.num_epochs(row_count) * training.steps_per_epoch(row_count)
        )

    @property
    def is_finished(self) -> bool:
        """Whether every repetition has a winner, or no candidate is left."""
        return not (self._unsolved_repetitions and self._pending_candidates)

    def create_next_trial(self) -> Trial:
        """Return the trial of the next candidates, for the repetitions without a winner."""
        candidates = self._pending_candidates[:_CANDIDATES_PER_TRIAL]
        arguments = {
            "candidates": candidates,
            "repetitions": self._unsolved_repetitions,
            "protocol": self.protocol,
        }
        cost = (
            len(candidates) * len(self._unsolved_repetitions) * self._step_count * _SECONDS_PER_STEP
        )
        return Trial(
            _train_until_passed, {**arguments, "classes": self.class_count, **self._arrays}, cost
        )

    def record_result(self, result: Result) -> None:
        """Record the `result` of the trial from `create_next_trial`."""
        for candidate, outcomes in zip(self._pending_candidates, result["outcomes"], strict=False):
            self.attempts += [Attempt(candidate=candidate, **outcome) for outcome in outcomes]
            self._unsolved_repetitions = _get_unsolved_repetitions(outcomes)
        del self._pending_candidates[:_CANDIDATES_PER_TRIAL]


def run_searches(searches: Sequence[ThresholdSearch], runner: Runner) -> None:
    """Run all `searches` to completion, with one trial of each in a round."""
    for round_number in count(1):
        active = [search for search in searches if not search.is_finished]
        if not active:
            return
        results = runner.run(
            [search.create_next_trial() for search in active], f"Search, round {round_number}"
        )
        for search, result in zip(active, results, strict=True):
            search.record_result(result)


def create_trial_arrays(train: Dataset, test: Dataset) -> dict[str, Shared]:
    """Return `train` and `test` as the array arguments of a trial."""
    return {
        "inputs": Shared(train.inputs.astype(np.float32)),
        "targets": Shared(train.targets),
        "test_inputs": Shared(test.inputs.astype(np.float32)),
        "test_targets": Shared(test.targets),
    }


@named("qhybrid.studies.kashif.search._try_in_turn", "candidates repetitions protocol classes")
def _train_until_passed(
    candidates: list[Candidate],
    repetitions: list[int],
    protocol: Protocol,
    classes: int,
    **data: np.ndarray,
) -> Result:
    """Train `candidates` in order, until each of `repetitions` has a winner."""
    outcomes = []
    for candidate in candidates:
        outcomes.append(_train_candidate(candidate, repetitions, protocol, classes, **data))
        if not (repetitions := _get_unsolved_repetitions(outcomes[-1])):
            break
    return {"outcomes": outcomes}


def _get_unsolved_repetitions(outcomes: list[Result]) -> list[int]:
    return [outcome["repetition"] for outcome in outcomes if not outcome["passed"]]


def _train_candidate(
    candidate: Candidate,
    repetitions: list[int],
    protocol: Protocol,
    class_count: int,
    **data: np.ndarray,
) -> list[Result]:
    """Train all runs of all `repetitions` of `candidate` as one batch."""
    inputs, targets = data["inputs"], data["targets"]
    feature_count, min_accuracy = inputs.shape[1], protocol.threshold - _ROUNDING_TOLERANCE
    seeds = [
        derive_seed(protocol.training.seed, feature_count, candidate, repetition, run)
        for repetition in repetitions
        for run in range(protocol.runs)
    ]

    def compute_best_accuracies(history: History) -> np.ndarray:
        """Return the mean over the runs of the best accuracy so far, `(2, epochs, repetitions)`."""
        best = np.maximum.accumulate([history["training"], history["validation"]], axis=1)
        return best.reshape(2, -1, len(repetitions), protocol.runs).mean(-1)

    history = fit_restarts(
        [
            candidate.build(feature_count, class_count, derive_seed(seed, "weights"))
            for seed in seeds
        ],
        inputs,
        targets,
        protocol.training,
        seeds=seeds,
        validate=lambda stack: {
            "training": stack.accuracy(inputs, targets),
            "validation": stack.accuracy(data["test_inputs"], data["test_targets"]),
        },
        stop=lambda history_so_far: bool(
            compute_best_accuracies(history_so_far)[:, -1].min() >= min_accuracy
        ),
    )
    outcomes = []
    for repetition, curves in zip(repetitions, compute_best_accuracies(history).T, strict=True):
        passing = curves.min(1) >= min_accuracy
        epoch = int(passing.argmax()) if passing.any() else len(curves) - 1
        training, validation = curves[epoch].tolist()
        outcome = {"repetition": repetition, "passed": bool(passing.any()), "epochs": epoch + 1}
        outcome |= {"training_accuracy": training, "validation_accuracy": validation}
        outcomes.append(outcome)
    return outcomes
