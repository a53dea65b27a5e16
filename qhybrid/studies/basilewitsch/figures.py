"""Reproductions of the paper's Figs. 1 and 4 to 12, from the records of `StudyResults`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from qhybrid.experiments.records import (
    Record,
    compute_mean,
    filter_records,
    get_column,
    group_records,
)
from qhybrid.experiments.report_layout import add_legend, create_subplots
from qhybrid.report import plain
from qhybrid.studies.basilewitsch import analysis
from qhybrid.studies.basilewitsch.analysis import (
    get_max_accuracy,
    select_best,
    select_random_circuits,
)
from qhybrid.studies.basilewitsch.data import get_alternating_labels
from qhybrid.studies.basilewitsch.tables import get_model_name

_MARKERS = "os^Dv<>P"
_FAMILY_COLORS = {"classical": "#d95f02", "quantum": "#1f6fb4"}
_CIRCUIT_COLORS = {"chebyshev": "#1b9e77", "hubregtsen": "#7570b3", "highdim": "#e7298a"}
_MODEL_COLORS = {
    "Dense layer": "#c9a100",
    "CNN": "#f28e2b",
    "CNN with biases": "#c9302c",
    "QCCNN, no entanglers": "#8e5bb5",
    "QCCNN, circular": "#3bb3b8",
    "QCCNN, all-to-all": "#1f4e9e",
}
_AXIS_LABELS = {"concurrence": "mean concurrence", "concurrence_change": "change of concurrence"}


def plot_boundaries(records: list[Record]) -> Figure:
    """Plot Fig. 1: the functions learned at d = 2."""
    figure, grid = create_subplots(2, len(records), (2.4, 2.3), sharex=True, sharey=True)
    for axes_pair, record in zip(grid.T, records, strict=True):
        for axes, family in zip(axes_pair, _FAMILY_COLORS, strict=True):
            surface = record[family]["surface"].astype(float)
            coordinates = np.linspace(0, 1, len(surface))
            mesh_style = {"cmap": "RdBu_r", "vmin": -0.4, "vmax": 1.4, "shading": "gouraud"}
            axes.pcolormesh(coordinates, coordinates, surface.clip(0, 1), **mesh_style)
            if surface.min() < 0.5 < surface.max():
                axes.contour(coordinates, coordinates, surface, [0.5], colors="black", linewidths=1)
            for points, marker, area in zip(record["sample"], "o*", (5, 30), strict=True):
                colors = np.where(get_alternating_labels(points), "#67001f", "#053061")
                axes.scatter(*points.T, s=area, c=colors, marker=marker, linewidths=0)
            axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xticks=[0, 1], yticks=[0, 1])
            axes.set_title(
                f"{plain(record['data'])}: {record[family]['accuracy']:.3f}", fontsize=10
            )
            axes.set_ylabel(family if axes.get_subplotspec().is_first_col() else "")
    return figure


def _iterate_series(networks: list[Record]) -> Iterator[tuple[list[Record], dict]]:
    """Yield the random networks of each family and N, with their plot style."""
    for index, (size, records) in enumerate(group_records(networks, "size").items()):
        families = filter_records(records, family="classical"), select_random_circuits(records)
        for (family, color), members in zip(_FAMILY_COLORS.items(), families, strict=True):
            if members:
                style = {"color": color, "marker": _MARKERS[index % len(_MARKERS)]}
                yield members, style | {"label": f"{family}, N = {size}"}


def _select_best_by_dimension(records: list[Record]) -> list[Record]:
    return [select_best(group)[0] for group in group_records(records, "dimension").values()]


def _format_dimension_axis(axes: Axes, records: list[Record]) -> None:
    ticks = sorted(group_records(records, "dimension"))
    axes.set(xscale="log", xlabel="d", xlim=(ticks[0] / 1.4, ticks[-1] * 1.4))
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def plot_distributions(networks: list[Record]) -> Figure:
    """Plot Fig. 4 (a, b): accuracy and parameter count against d."""
    by_source = group_records(networks, "data")
    figure, grid = create_subplots(2, len(by_source), (2.7, 2.6), sharey="row")
    for (upper, lower), (data, records) in zip(grid.T, by_source.items(), strict=True):
        series = list(_iterate_series(records))
        for index, (members, style) in enumerate(series):
            shift = 1.7 ** ((index + 0.5) / len(series) - 0.5)
            positions = get_column(members, "dimension") * shift
            best_records = _select_best_by_dimension(members)
            dot_style = {"color": style["color"], "linewidths": 0}
            restart_accuracies = get_column(members, "accuracies")
            upper.scatter(
                positions.repeat(restart_accuracies.shape[1]),
                restart_accuracies,
                s=2,
                alpha=0.2,
                **dot_style,
            )
            for axes, key in ((upper, "accuracy"), (lower, "parameters")):
                axes.scatter(positions, get_column(members, key), s=16, alpha=0.4, **dot_style)
                axes.plot(
                    get_column(best_records, "dimension") * shift,
                    get_column(best_records, key),
                    **style,
                )
                _format_dimension_axis(axes, records)
        upper.set_title(plain(data))
    grid[0, 0].set(ylabel="accuracy")
    grid[1, 0].set(ylabel="parameters", yscale="log")
    return add_legend(figure, 4)


def _plot_by_data_and_dimension(
    records: list[Record],
    draw_panel: Callable[[Axes, list[Record]], None],
    x_label: str,
    y_label: str,
) -> Figure:
    by_source = group_records(records, "data")
    dimensions = list(group_records(records, "dimension"))
    figure, grid = create_subplots(
        len(dimensions), len(by_source), (2.7, 1.9), sharex="col", sharey=True
    )
    for axes_column, (data, members) in zip(grid.T, by_source.items(), strict=True):
        for axes, left_axes, dimension in zip(axes_column, grid[:, 0], dimensions, strict=True):
            draw_panel(axes, filter_records(members, dimension=dimension))
            left_axes.set_ylabel(f"{y_label}, d = {dimension}")
        axes_column[0].set_title(plain(data))
        axes_column[-1].set_xlabel(x_label)
    return add_legend(figure)


def plot_network_variances(networks: list[Record]) -> Figure:
    """Plot Fig. 4 (c to h): variance against accuracy."""

    def draw_panel(axes: Axes, records: list[Record]) -> None:
        for members, style in _iterate_series(records):
            axes.scatter(
                get_column(members), get_column(members, "variance"), 14, alpha=0.6, **style
            )
        axes.set_yscale("symlog", linthresh=1e-4)
        axes.set_ylim(-2e-5, 0.3)

    return _plot_by_data_and_dimension(networks, draw_panel, "accuracy", "variance")


def plot_best_accuracies(networks: list[Record]) -> Figure:
    """Plot Fig. 5: the best accuracy against d."""
    by_source = group_records(networks, "data")
    figure, grid = create_subplots(1, len(by_source), sharey=True)
    for axes, (data, records) in zip(grid[0], by_source.items(), strict=True):
        for members, style in _iterate_series(records):
            best_records = _select_best_by_dimension(members)
            axes.plot(
                get_column(best_records, "dimension"), get_column(best_records), mfc="none", **style
            )
        axes.set_title(plain(data))
        _format_dimension_axis(axes, records)
    grid[0, 0].set_ylabel("best accuracy")
    return add_legend(figure, 4)


def plot_literature_circuits(networks: list[Record]) -> Figure:
    """Plot Fig. 6: the accuracy of the literature circuits against their depth, averaged over N."""

    def draw_panel(axes: Axes, records: list[Record]) -> None:
        for name, label in analysis.LITERATURE_CIRCUITS.items():
            if members := filter_records(records, family=name):
                _draw_trend(axes, members, "layers", "o-", c=_CIRCUIT_COLORS[name], label=label)
        if groups := group_records(select_random_circuits(records), "size").values():
            levels = np.mean(
                [
                    (get_max_accuracy(group), compute_mean(group), get_column(group).min())
                    for group in groups
                ],
                0,
            )
            lines = {"best": "-", "mean": ":", "worst": "--"}
            for level, (name, line) in zip(levels, lines.items(), strict=True):
                axes.axhline(level, color="grey", linestyle=line, label=f"{name} random", zorder=1)

    circuits = [record for record in networks if record["family"] != "classical"]
    return _plot_by_data_and_dimension(circuits, draw_panel, "layers", "accuracy")


def _draw_trend(
    axes: Axes, records: list[Record], key: str, line_format: str, **style: Any
) -> None:
    """Draw accuracy against `key`: the mean at each depth, or else a least-squares line."""
    groups = dict(sorted(group_records(records, key).items()))
    if key == "layers":
        axes.plot(
            list(groups), [compute_mean(group) for group in groups.values()], line_format, **style
        )
        axes.locator_params("x", integer=True)
    elif len(groups) > 1:
        limits = np.array([min(groups), max(groups)])
        line = np.polynomial.Polynomial.fit(get_column(records, key), get_column(records), 1)
        axes.plot(limits, line(limits), line_format, **style)


def _plot_against_properties(
    records: list[Record],
    keys: tuple[str, ...],
    draw_panel: Callable[[Axes, list[Record], str], None],
) -> Figure:
    by_source = group_records(records, "data")
    figure, grid = create_subplots(len(by_source), len(keys), (2.7, 2), sharex="col", sharey="row")
    for row, (data, members) in zip(grid, by_source.items(), strict=True):
        for axes, bottom_axes, key in zip(row, grid[-1], keys, strict=True):
            draw_panel(axes, [record for record in members if key in record], key)
            bottom_axes.set_xlabel(_AXIS_LABELS.get(key, key.replace("_", " ")))
        row[0].set_ylabel(f"{plain(data)}\naccuracy")
    return add_legend(figure)


def plot_network_correlations(networks: list[Record]) -> Figure:
    """Plot Fig. 7: the accuracy of the random circuits against their properties."""
    dimensions = list(group_records(networks, "dimension"))

    def draw_panel(axes: Axes, records: list[Record], key: str) -> None:
        for dimension, members in group_records(records, "dimension").items():
            color, label = f"C{dimensions.index(dimension)}", f"d = {dimension}"
            axes.scatter(
                get_column(members, key), get_column(members), 10, color, alpha=0.5, label=label
            )
            _draw_trend(axes, members, key, "-", c=color)

    keys = ("parameters", "layers", "entangling_gates", "concurrence")
    return _plot_against_properties(select_random_circuits(networks), keys, draw_panel)


def plot_transfer_scores(transfers: list[Record]) -> Figure:
    """Plot Fig. 8: the scores of the transferred circuits, by role and by data set."""
    figure, grid = create_subplots(1, 2, (5, 3.6))
    for axes, key in zip(grid[0], ("role", "data"), strict=True):
        names = list(group_records(transfers, key))
        groups = group_records(transfers, f"origin_{key}", key)
        scores = np.array(
            [[compute_mean(groups[row, column], "score") for column in names] for row in names]
        )
        image = axes.imshow(scores, cmap="PiYG", vmin=-1, vmax=1)
        for (row, column), score in np.ndenumerate(scores):
            color = "white" if abs(score) > 0.65 else "black"
            axes.text(column, row, f"{score:.2f}", ha="center", va="center", color=color)
        axes.set_xticks(range(len(names)), map(plain, names), rotation=30, ha="right")
        axes.set_yticks(range(len(names)), map(plain, names))
        axes.set(xlabel="trained on", ylabel="best three of")
    figure.colorbar(image).set_ticks([-1, 0, 1], labels=["worst", "mean", "best"])
    return figure


def plot_convolution_accuracies(models: list[Record]) -> Figure:
    """Plot Fig. 9: each model's accuracy against N."""
    views = group_records(filter_records(models, family="cnn"), "data", "kernel")
    column_count = min(len(views), 2 if len(views) == 4 else 3)
    figure, grid = create_subplots(-(-len(views) // column_count), column_count, (4, 2.8))
    for axes in grid.flat[len(views) :]:
        axes.remove()
    for axes, (data, kernel) in zip(grid.flat, views, strict=False):
        shown = [
            record
            for record in filter_records(models, data=data)
            if record.get("kernel", kernel) == kernel
        ]
        sizes = list(group_records(shown, "size"))
        lines = sorted(
            group_records(shown, "family", "bias", "entanglement", "layers").values(),
            key=lambda line: list(_MODEL_COLORS).index(get_model_name(line[0])),
        )
        for index, line in enumerate(lines):
            name, layers = get_model_name(line[0]), line[0].get("layers", 1)
            positions = np.arange(len(sizes)) + 0.6 * ((index + 0.5) / len(lines) - 0.5)
            style = {"marker": _MARKERS[(layers - 1) % len(_MARKERS)], "linewidth": 0.7}
            label = (
                name
                if line[0] is next(record for record in shown if get_model_name(record) == name)
                else None
            )
            axes.plot(positions, get_column(line), color=_MODEL_COLORS[name], label=label, **style)
        axes.set_xticks(range(len(sizes)), sizes)
        axes.set(title=f"{plain(data)}, {kernel}x{kernel}", xlabel="N", ylabel="accuracy")
    return add_legend(figure)


def _scatter_models(axes: Axes, models: list[Record], x_key: str, y_key: str) -> None:
    for name, color in _MODEL_COLORS.items():
        if members := [record for record in models if get_model_name(record) == name]:
            axes.scatter(
                get_column(members, x_key),
                get_column(members, y_key),
                22,
                color,
                alpha=0.7,
                label=name,
            )


def plot_convolution_variances(models: list[Record]) -> Figure:
    """Plot Fig. 10: accuracy and loss against the variance."""
    by_source = group_records(models, "data")
    figure, grid = create_subplots(len(by_source), 2, (4, 2.5))
    for row, (data, records) in zip(grid, by_source.items(), strict=True):
        for axes, key in zip(row, ("accuracy", "loss"), strict=True):
            _scatter_models(axes, records, "variance", key)
            axes.set(title=plain(data), xlabel="variance of accuracy", ylabel=f"validation {key}")
            axes.ticklabel_format(axis="x", scilimits=(-2, 2))
    return add_legend(figure)


def plot_convolution_correlations(models: list[Record]) -> Figure:
    """Plot Fig. 11: the accuracy of the QCCNNs against their properties."""

    def draw_panel(axes: Axes, records: list[Record], key: str) -> None:
        _scatter_models(axes, records, key, "accuracy")
        _draw_trend(axes, records, key, "k-")

    keys = ("circuit_parameters", "layers", "concurrence", "concurrence_change")
    return _plot_against_properties(filter_records(models, family="qccnn"), keys, draw_panel)


def plot_concurrence(models: list[Record]) -> Figure:
    """Plot Fig. 12: the mean concurrence against the number of entangling gates."""
    figure, ((axes,),) = create_subplots(1, 1, (6.5, 3.4))
    models, sources = analysis.select_entangled(models), list(group_records(models, "data"))
    for (data, kind), members in group_records(models, "data", "entanglement").items():
        points = get_column(members, "entangling_gates"), get_column(members, "concurrence")
        style = {"marker": "s" if kind == "all" else "o", "label": f"{plain(data)}, {kind}"}
        axes.scatter(*points, 22, f"C{sources.index(data)}", alpha=0.7, **style)
    counts, published = get_column(models, "entangling_gates"), analysis.PUBLISHED_FIT
    gates = np.geomspace(counts.min(), counts.max())
    axes.plot(gates, published.a / gates + published.b, "k--", label="the paper's fit")
    if fit := analysis.fit_inverse_law(models):
        axes.plot(gates, fit.a / gates + fit.b, "k-", label=f"{fit.a:.2f} / n + {fit.b:.2f}")
    axes.set(xlabel="entangling gates n", ylabel=_AXIS_LABELS["concurrence"], ylim=(0, None))
    return add_legend(figure)
