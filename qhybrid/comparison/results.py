"""The predictions of a comparison, and the scores and intervals computed from them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from torch import nn

from qhybrid.comparison.networks import HYBRID
from qhybrid.comparison.splits import Fold
from qhybrid.data import Dataset
from qhybrid.experiments.confidence_intervals import (
    Interval,
    SamplingDesign,
    compute_difference_interval,
    compute_sample_scores,
    compute_score_interval,
)
from qhybrid.experiments.records import Record
from qhybrid.experiments.trial import Result
from qhybrid.models import Predictor
from qhybrid.training import TrainingSpec
from qhybrid.training.advice.recommendation import Advice
from qhybrid.training.evaluation import metrics as evaluation
from qhybrid.training.evaluation.predictions import (
    build_error_records,
    build_scored_predictions,
    select_worst_errors,
)

CONSTANT_BASELINE = "constant guess"


@dataclass(frozen=True)
class ModelResult:
    """One model's predictions on the test samples of all folds.

    Attributes:
        setting: The hyperparameter that tuning selected, as text.
        predictions: Class indices or regression values, `(seeds, samples)`.
        outputs: Logits or regression values, `(seeds, samples, n)`. Version 1 stored none.
        offsets: The logit offsets of the decision rule, in the shape of `outputs`.
        seconds: The median training time of one model.
        size: The parameter and FLOP counts.
    """

    setting: str
    predictions: np.ndarray
    outputs: np.ndarray
    offsets: np.ndarray
    seconds: float | None = None
    size: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_trials(cls, setting: str, results: list[list[Result]], folds: list[Fold]) -> Self:
        """Concatenate the trial `results` of all `folds`, which were trained with `setting`."""
        parts = []
        for fold_results, fold in zip(results, folds, strict=True):
            predictions = fold.unscale_predictions(
                np.vstack([result["predictions"] for result in fold_results])
            )
            outputs = offsets = np.empty((*predictions.shape, 0))
            if all("outputs" in result for result in fold_results):
                outputs = fold.unscale_predictions(
                    np.vstack([result["outputs"] for result in fold_results])
                )
                seed_offsets = np.vstack([result["offsets"] for result in fold_results])
                offsets = np.broadcast_to(seed_offsets[:, None], outputs.shape)
            parts.append((predictions, outputs, offsets))
        predictions, outputs, offsets = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        seconds = float(
            np.median([result["seconds"] for fold_results in results for result in fold_results])
        )
        return cls(setting, predictions, outputs, offsets, seconds, results[0][0].get("size", {}))

    @classmethod
    def from_constant_baseline(cls, folds: list[Fold]) -> Self:
        """Predict the most frequent training class, or the mean target, of each of `folds`."""
        predictions = np.concatenate(
            [np.full(len(fold.test), fold.constant_prediction) for fold in folds]
        )[None]
        labels = folds[0].test.schema.labels
        outputs = np.eye(len(labels))[predictions] if labels else predictions[..., None]
        return cls("", predictions, outputs, np.zeros_like(outputs))


@dataclass(frozen=True)
class DeviceResult:
    """The evaluation of the first seed's hybrid model on a device model.

    Attributes:
        exact: The sample scores on a subset of the test set, without noise.
        noisy: The scores of the same samples under the device's noise.
        sampling: The sampling design of that subset.
        costs: The estimated costs of inference and training.
        advice: The recommended device and shot count.
    """

    exact: np.ndarray
    noisy: np.ndarray
    sampling: SamplingDesign
    costs: list[Record]
    advice: Advice


@dataclass(frozen=True)
class ComparisonResults:
    """The predictions of all models, including the constant baseline.

    Attributes:
        entries: The result of each model by name, with the hybrid model first.
        test: The test samples of all folds.
        sampling: Their sampling design.
        fold_indices: The fold of each test sample, from 0.
        tuning: A record for each hyperparameter that was tried.
        training: The training settings of the first fold's hybrid model.
        device: The evaluation under noise, unless no device was requested.
    """

    entries: dict[str, ModelResult]
    test: Dataset
    sampling: SamplingDesign
    fold_indices: np.ndarray
    tuning: list[Record]
    training: TrainingSpec
    device: DeviceResult | None = None

    @property
    def metric(self) -> str:
        """The name of the metric on which the verdict is based."""
        if self.test.schema.labels is None:
            return "r2"
        return "accuracy" if self.sampling.classes is None else "balanced_accuracy"

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Each model's scores `(seeds, samples)`; see `compute_sample_scores`."""
        entries = self.entries.items()
        return {
            name: compute_sample_scores(entry.predictions, self.test.targets)
            for name, entry in entries
        }

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """Each model's mean score, with its confidence interval."""
        return {
            name: compute_score_interval(scores, self.sampling)
            for name, scores in self.scores.items()
        }

    @cached_property
    def differences(self) -> dict[str, Interval]:
        """The hybrid model's score minus each baseline's, with simultaneous intervals."""
        baseline_scores = {name: scores for name, scores in self.scores.items() if name != HYBRID}
        count = self._comparison_count
        return {
            name: compute_difference_interval(self.scores[HYBRID], scores, count, self.sampling)
            for name, scores in baseline_scores.items()
        }

    def compute_additional_metrics(self, name: str) -> Record:
        """Return the metrics of `qhybrid train` for the model `name`, averaged over the seeds."""
        entry = self.entries[name]
        seed_metrics = [
            evaluation.compute_scores(self._create_predictor(), self.test, outputs)
            for outputs in entry.outputs + entry.offsets
        ]
        return _average_records(seed_metrics)

    @cached_property
    def predictions(self) -> list[Record]:
        """A record for each test sample, with the first seed's prediction of each trained model."""
        hybrid, labels = self.entries[HYBRID], self.test.schema.labels
        records = build_scored_predictions(
            self._create_predictor(hybrid.offsets[0]), self.test, hybrid.outputs[0]
        )
        columns = {"fold": (self.fold_indices + 1).tolist()} if self.fold_indices.any() else {}
        for name, entry in self.entries.items():
            if name not in (HYBRID, CONSTANT_BASELINE):
                predicted = entry.predictions[0].tolist()
                columns[name] = [labels[index] for index in predicted] if labels else predicted
        for name, values in columns.items():
            for record, value in zip(records, values, strict=True):
                record[name] = value
        return records

    def find_worst_errors(self) -> tuple[np.ndarray, list[Record]]:
        """Return the indices and records of the worst errors of the first seed's hybrid model."""
        hybrid = self.entries[HYBRID]
        arguments = self._create_predictor(), self.test, hybrid.outputs[0] + hybrid.offsets[0]
        indices, records = select_worst_errors(*arguments), build_error_records(*arguments)
        for index, record in zip(indices, records, strict=True):
            # The logits above include the offsets, but the probabilities must not.
            record.update(
                {
                    key: value
                    for key, value in self.predictions[index].items()
                    if key in _COLUMNS_FROM_PREDICTIONS
                }
            )
        return indices, records

    @property
    def _comparison_count(self) -> int:
        """The number of comparisons in the Bonferroni correction."""
        return len(self.entries) - 1

    def _create_predictor(self, offsets: np.ndarray | None = None) -> Predictor:
        """Return a predictor without a network, which converts stored outputs to predictions."""
        return Predictor(nn.Identity(), self.test.schema, offsets=offsets)


_COLUMNS_FROM_PREDICTIONS = ("probability", "sample")


def _average_records(records: list[Record]) -> Record:
    columns = {key: [record[key] for record in records] for key in records[0]}
    return {
        key: _average_records(values) if isinstance(values[0], dict) else float(np.mean(values))
        for key, values in columns.items()
    }
