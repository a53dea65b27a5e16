"""The rows of the three result tables, and their means over the data sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qhybrid.experiments.records import Record
from qhybrid.studies.alam.published import METRICS, PUBLISHED

MEAN_SET = "mean"


@dataclass(frozen=True, eq=False)
class ResultRow:
    """The results of one model on one data set.

    Attributes:
        history: The values `(epochs, seeds)` of each metric.
        published: The paper's metrics, if it has any for this set and model.
        chance_accuracy: The validation accuracy of always predicting the most frequent class.
        linear_accuracy: The validation accuracy of logistic regression on the same features.
    """

    table: int
    set: str
    model: str
    history: dict[str, np.ndarray]
    published: dict[str, float] | None = None
    chance_accuracy: float = 0.0
    linear_accuracy: float | None = None

    def get_final_values(self, metric: str = "validation_accuracy") -> np.ndarray:
        """Return each seed's value of `metric` after the last epoch."""
        return self.history[metric][-1]

    def compute_final_std(self, metric: str = "validation_accuracy") -> float | None:
        """Return the standard deviation of `metric` over the seeds, or None for a single seed."""
        values = self.get_final_values(metric)
        return float(values.std(ddof=1)) if len(values) > 1 else None

    def to_record(self) -> Record:
        """Return the row for printing, with each metric averaged over the seeds."""
        return {
            "table": self.table,
            "set": self.set,
            "model": self.model,
            **{metric: float(self.get_final_values(metric).mean()) for metric in METRICS},
            "spread": self.compute_final_std(),
            "linear_control": self.linear_accuracy,
            "published": self.published and self.published["validation_accuracy"],
        }


class ResultTable:
    """The rows of one table. The set `MEAN_SET` holds each seed's mean over the other sets."""

    def __init__(self, rows: Sequence[ResultRow] = ()) -> None:
        self.sets = list(dict.fromkeys(row.set for row in rows))
        self.models = list(dict.fromkeys(row.model for row in rows))
        means = [
            _average_rows([row for row in rows if row.model == model]) for model in self.models
        ]
        self.rows = [*rows, *(means if len(self.sets) > 1 else [])]
        self._by_name = {(row.set, row.model): row for row in [*rows, *means]}

    def get_row(self, model: str, set_name: str = MEAN_SET) -> ResultRow:
        """Return the row of `model` on the set `set_name`."""
        return self._by_name[set_name, model]

    def has_models(self, *models: str) -> bool:
        """Return whether all of `models` were run."""
        return set(models) <= set(self.models)


def compute_published_mean(table: int, model: str, metric: str) -> float:
    """Return the mean of the published `metric` of `model` over the sets of `table`."""
    values = [row[metric] for key, row in PUBLISHED.items() if key[::2] == (table, model)]
    return float(np.mean(values))


def _average_rows(rows: Sequence[ResultRow]) -> ResultRow:
    history = {name: np.mean([row.history[name] for row in rows], axis=0) for name in METRICS}
    published_rows = [row.published for row in rows if row.published]
    published = {
        name: float(np.mean([values[name] for values in published_rows]))
        for name in METRICS
        if published_rows
    }
    linear_accuracies = [row.linear_accuracy for row in rows if row.linear_accuracy is not None]
    linear_accuracy = float(np.mean(linear_accuracies)) if linear_accuracies else None
    return ResultRow(
        rows[0].table,
        MEAN_SET,
        rows[0].model,
        history,
        published or None,
        linear_accuracy=linear_accuracy,
    )
