"""Metrics of a model on a data set, and those of the constant baseline."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from qhybrid.data import Dataset
from qhybrid.models import Predictor, infer
from qhybrid.models.workload import limit_model_threads
from qhybrid.training.fitting import create_default_loss


class Evaluation(NamedTuple):
    """A model's outputs and scores on a data set.

    Attributes:
        loss: Cross-entropy, or the mean squared error divided by the targets' variance.
        score: The accuracy or, for regression, R².
        metric: The name of `score`: "accuracy" or "r2".
        outputs: Logits `(samples, classes)`, or values `(samples, 1)`.
    """

    loss: float
    score: float
    metric: str
    outputs: np.ndarray


def evaluate(model: torch.nn.Module, data: Dataset, batch_size: int | None = None) -> Evaluation:
    """Score a model, with its decision threshold if it has one.

    Args:
        model: Returns logits or values.
        data: The samples and their targets.
        batch_size: The number of samples per call. Default: about 4 million input values.
    """
    outputs, targets = infer(model, data.inputs, batch_size), torch.tensor(data.targets)
    with limit_model_threads(model, outputs.shape):
        loss = create_default_loss(targets)(torch.from_numpy(outputs), targets).item()
    if data.schema.labels is None:
        return Evaluation(loss, 1 - loss, "r2", outputs)
    predictions = model.choose(outputs) if isinstance(model, Predictor) else outputs.argmax(1)
    return Evaluation(loss, float(np.mean(predictions == data.targets)), "accuracy", outputs)


def compute_scores(model: Predictor, data: Dataset, outputs: np.ndarray) -> dict[str, Any]:
    """Return every metric of a model's outputs, by name.

    Args:
        model: Has the labels and the decision threshold.
        data: The samples and their targets.
        outputs: The model's outputs for `data`.

    Returns:
        `accuracy`, `balanced_accuracy`, the `recall` of each class that is present and, for two
        classes, `auc`. For regression, `r2` and `mean_absolute_error`.
    """
    if (labels := data.schema.labels) is None:
        return _compute_regression_scores(data.targets, outputs[:, 0])
    metrics = _compute_classification_scores(data, model.choose(outputs))
    if len(labels) == len(metrics["recall"]) == 2:
        from sklearn.metrics import roc_auc_score

        metrics["auc"] = float(roc_auc_score(data.targets, outputs[:, 1] - outputs[:, 0]))
    return metrics


def compute_baseline_scores(train: Dataset, test: Dataset) -> dict[str, float]:
    """Return the scores on `test` of predicting the majority class of `train`, or its mean."""
    if train.schema.labels is None:
        return _compute_regression_scores(test.targets, np.full(len(test), train.targets.mean()))
    metrics = _compute_classification_scores(
        test, np.full(len(test), np.bincount(train.targets).argmax())
    )
    return {name: metrics[name] for name in ("accuracy", "balanced_accuracy")}


def compute_probabilities(outputs: np.ndarray) -> np.ndarray:
    """Return the class probabilities for the logits `outputs`."""
    return softmax(outputs.astype(float), axis=1)


def _compute_classification_scores(data: Dataset, predictions: np.ndarray) -> dict[str, Any]:
    labels, is_correct = data.schema.labels or (), predictions == data.targets
    recall = {
        str(labels[c]): float(is_correct[data.targets == c].mean()) for c in np.unique(data.targets)
    }
    balanced = float(np.mean(list(recall.values())))
    return {"accuracy": float(is_correct.mean()), "balanced_accuracy": balanced, "recall": recall}


def _compute_regression_scores(targets: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    errors = predictions - targets
    r2 = 1 - np.mean(errors**2) / (targets.var() or 1)
    return {"r2": float(r2), "mean_absolute_error": float(np.abs(errors).mean())}
