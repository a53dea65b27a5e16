"""Reproductions of the paper's figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from qhybrid.data import Split
from qhybrid.experiments.records import Record, get_column
from qhybrid.experiments.report_layout import add_legend, create_subplots
from qhybrid.studies.kashif.results import FAMILY_NAMES, METRIC_NAMES, PUBLISHED, SearchResults

_FAMILY_COLORS = {"classical": "C0", "bel": "C1", "sel": "C2"}
_REFERENCE_LABELS = {"ceiling": "best possible", "svm": "RBF SVM", "linear": "linear (LDA)"}


def plot_data(data: Split, difficulty: Sequence[Record], threshold: float) -> Figure:
    """Plot Fig. 4: the first two features, and the difficulty of each level."""
    figure, ((left, right),) = create_subplots(1, 2, (4.5, 3.1))
    points, levels = data.train.inputs, get_column(difficulty, "features")
    left.scatter(points[:, 0], points[:, min(1, levels[0] - 1)], 6, data.train.targets, cmap="brg")
    left.set(xlabel="feature 0", ylabel="feature 1", title=f"Training data, {levels[0]} features")
    for key, label in _REFERENCE_LABELS.items():
        if key in difficulty[0]:
            right.plot(levels, get_column(difficulty, key), "o-", label=label)
    right.axhline(threshold, color="grey", linestyle=":", label="threshold")
    right.set(xlabel="features", ylabel="validation accuracy", title="Difficulty", xticks=levels)
    right.legend()
    return figure


def plot_winners(results: SearchResults, metric: str) -> Figure:
    """Plot Figs. 6 to 9: the cost `metric` of each repetition's winner."""
    figure, grid = create_subplots(len(results.families), 1, (9, 2), sharex=True, sharey=True)
    width = 0.8 / results.repetitions
    for axes, family in zip(grid.flat, results.families, strict=True):
        for position, features in enumerate(results.levels):
            winners = results.get_winners(family, features)
            positions = [
                position - 0.4 + (winner["repetition"] + 0.5) * width for winner in winners
            ]
            axes.bar(
                positions, get_column(winners, metric), 0.85 * width, color=_FAMILY_COLORS[family]
            )
            if not winners:
                axes.text(position, 0.05, "none", ha="center", transform=axes.get_xaxis_transform())
        axes.set(title=FAMILY_NAMES[family], ylabel=METRIC_NAMES[metric])
    grid[-1, 0].set_xticks(range(len(results.levels)), list(map(str, results.levels)))
    grid[-1, 0].set(xlabel="features", xlim=(-0.5, len(results.levels) - 0.5))
    return figure


def plot_growth(results: SearchResults, *, with_published: bool) -> Figure:
    """Plot Fig. 10: the winners' mean cost, in a band from the minimum to the maximum."""
    figure, grid = create_subplots(1, 2, (4.5, 3.5))
    for axes, (metric, name) in zip(grid.flat, METRIC_NAMES.items(), strict=True):
        for family in results.families:
            color, label = _FAMILY_COLORS[family], FAMILY_NAMES[family]
            winners = [results.get_winners(family, level) for level in results.levels]
            costs = [
                get_column(level_winners, metric).tolist() or [np.nan] for level_winners in winners
            ]
            axes.plot(results.levels, list(map(np.mean, costs)), "o-", c=color, label=label)
            bounds = list(map(min, costs)), list(map(max, costs))
            axes.fill_between(results.levels, *bounds, color=color, alpha=0.15)
            if with_published:
                published = PUBLISHED[family, metric]
                axes.plot((10, 110), published, "x:", c=color, label=f"{label}, paper")
        axes.set(xlabel="features", ylabel=name, ylim=(0, None))
    return add_legend(figure)
