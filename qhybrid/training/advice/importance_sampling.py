"""Importance sampling of the score degradation that noise causes on a data set."""

import math

import numpy as np

from qhybrid.data import Dataset
from qhybrid.models import Predictor, infer
from qhybrid.nn import use_backend
from qhybrid.program.backend import Backend

# The fraction of samples nearest the decision boundary, which get about equal importance.
_BOUNDARY_FRACTION = 0.03


class ImportanceSample:
    """A weighted subsample that favors rare classes and samples near the decision boundary.

    Args:
        model: Is scored by balanced accuracy, or by R².
        data: The full set, which runs once on the exact engine.
        max_samples: The maximum number of samples to run on a noisy backend, repeats included.
        seed: Seeds the selection.
        max_repeats: The maximum number of runs of a set that is smaller than `max_samples`.

    Attributes:
        indices: The indices of the selected samples.
        exact_score: The noiseless score of the full set.
    """

    def __init__(
        self, model: Predictor, data: Dataset, max_samples: int, seed: int, max_repeats: int = 8
    ) -> None:
        self.model, self.data = model, data
        outputs, targets = infer(model, data.inputs), data.targets
        self._weights = np.full(len(data), 1 / len(data))
        order, importance = np.argsort(targets, kind="stable"), self._weights
        if data.schema.labels:
            counts = np.bincount(targets)
            self._weights = 1 / counts[targets] / np.count_nonzero(counts)
            top_logits = np.sort(outputs if model.offsets is None else outputs + model.offsets)[
                :, -2:
            ]
            order = np.argsort(top_logits[:, 1] - top_logits[:, 0], kind="stable")
            importance = self._weights[order] / (
                np.cumsum(self._weights[order]) + _BOUNDARY_FRACTION
            )
        probabilities = _compute_inclusion_probabilities(importance, max_samples)
        # Systematic sampling along `order` has less variance than independent sampling.
        start = np.random.default_rng(seed).random()
        is_selected = np.diff(np.floor(np.cumsum(probabilities) + start), prepend=0) > 0
        self.indices, self._probabilities = order[is_selected], probabilities[is_selected]
        self._repeat_count = min(max(max_samples // len(data), 1), max_repeats)
        contributions = self._compute_contributions(outputs, np.arange(len(data)))
        self.exact_score, self._exact_contributions = (
            float(contributions.sum()),
            contributions[self.indices],
        )

    def estimate_degradation(self, backend: Backend) -> tuple[float, float]:
        """Return the Horvitz-Thompson estimate of exact minus noisy score, with standard error."""
        with use_backend(self.model, backend):
            runs = [
                infer(self.model, self.data.inputs[self.indices]) for _ in range(self._repeat_count)
            ]
        noisy = np.mean(
            [self._compute_contributions(outputs, self.indices) for outputs in runs], axis=0
        )
        degradations = (self._exact_contributions - noisy) / self._probabilities
        return float(degradations.sum()), float(degradations.std() * math.sqrt(len(degradations)))

    def _compute_contributions(self, outputs: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the contribution of each sample in `indices` to the score of the full set."""
        targets, weights = self.data.targets[indices], self._weights[indices]
        if self.data.schema.labels:
            return weights * (self.model.choose(outputs) == targets)
        return weights * (1 - (outputs[:, 0] - targets) ** 2 / (self.data.targets.var() or 1))


def _compute_inclusion_probabilities(importance: np.ndarray, sample_count: int) -> np.ndarray:
    """Return probabilities proportional to `importance`, capped at 1, with sum `sample_count`."""
    probabilities, is_certain = (
        np.ones(len(importance)),
        np.full(len(importance), sample_count >= len(importance)),
    )
    while not is_certain.all():
        probabilities[~is_certain] = (
            importance[~is_certain]
            * (sample_count - is_certain.sum())
            / importance[~is_certain].sum()
        )
        if probabilities.max() <= 1:
            break
        is_certain |= probabilities > 1
        probabilities[is_certain] = 1
    return probabilities
