"""The figures of the Alam study's report."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import nn

from qhybrid.experiments.report_layout import create_subplots
from qhybrid.experiments.trial import Result
from qhybrid.report import plain
from qhybrid.studies.alam.rows import ResultTable

_LAYER_COLORS = {
    **dict.fromkeys(("Quanv2d", "QuantumLayer"), "#d9c8f0"),
    **dict.fromkeys(("Conv2d", "ConvTranspose2d"), "#cfe3f5"),
    "Linear": "#d5ecd4",
}


def plot_accuracies(tables: Mapping[int, ResultTable]) -> Figure:
    """Plot each table's validation accuracies: every seed, their mean, and the published value."""
    set_names = [list(dict.fromkeys(row.set for row in table.rows)) for table in tables.values()]
    heights = [0.9 + 0.11 * len(table.rows) for table in tables.values()]
    size = 8.5, 0.4 + sum(heights) / len(tables)
    figure, grid = create_subplots(len(tables), 1, size, height_ratios=heights)
    for axes, sets, (number, table) in zip(grid.flat, set_names, tables.items(), strict=True):
        for row in table.rows:
            index = table.models.index(row.model)
            position = sets.index(row.set) + 0.8 * ((index + 0.5) / len(table.models) - 0.5)
            values, color = row.get_final_values(), f"C{index}"
            label = row.model if row.set == sets[0] else None
            axes.plot(values, np.full(len(values), position), "|", color=color, alpha=0.7)
            axes.plot(values.mean(), position, "o", color=color, label=label, markersize=5)
            if row.published:
                axes.plot(row.published["validation_accuracy"], position, "kx", markersize=5)
        if any(row.published for row in table.rows):
            axes.plot([], [], "kx", label="published")
        for set_index in range(0, len(sets), 2):
            axes.axhspan(set_index - 0.5, set_index + 0.5, color="0.95", zorder=0)
        axes.set_yticks(range(len(sets)), [plain(name[:30]) for name in sets])
        axes.set(ylim=(len(sets) - 0.5, -0.5), title=f"Table {'I' * number}")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        axes.grid(axis="x", alpha=0.3)
    grid[-1, 0].set_xlabel("validation accuracy")
    return figure


def plot_learning_curves(tables: Mapping[int, ResultTable]) -> Figure:
    """Plot the training loss and the validation accuracy of each of `tables` against the epoch."""
    figure, grid = create_subplots(2, len(tables), (3.1, 2.25), sharex="col")
    for axes_pair, (number, table) in zip(grid.T, tables.items(), strict=True):
        for axes, metric in zip(axes_pair, ("training_loss", "validation_accuracy"), strict=True):
            for model in table.models:
                values = table.get_row(model).history[metric]
                epochs = np.arange(1, len(values) + 1)
                axes.plot(epochs, values.mean(1), ".-", label=model)
                axes.fill_between(epochs, values.min(1), values.max(1), alpha=0.2)
            axes.set_ylabel(metric.replace("_", " "))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
        axes_pair[0].set_title(f"Table {'I' * number}")
        axes_pair[0].legend(fontsize="small")
        axes_pair[1].set_xlabel("epoch")
    return figure


def plot_reconstructions(reductions: Mapping[str, Result]) -> Figure:
    """Plot example images of one source, and their reconstruction by each reducer."""
    image_rows = {"original": next(iter(reductions.values()))["originals"]} | {
        f"{name}\nerror {result['squared_error']:.4f}": result["restored"]
        for name, result in reductions.items()
    }
    figure, grid = create_subplots(len(image_rows), 1, (7.5, 0.6))
    for axes, (name, images) in zip(grid.flat, image_rows.items(), strict=True):
        axes.imshow(np.hstack(images), cmap="gray_r", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    return figure


def plot_architectures(networks: Mapping[str, tuple[nn.Module, tuple[int, ...]]]) -> Figure:
    """Draw the layers with weights of each network, and their output shapes for its input shape."""
    figure, grid = create_subplots(len(networks), 1, (9.5, 0.85))
    for axes, (title, (network, shape)) in zip(grid.flat, networks.items(), strict=True):
        boxes, values = [("input", shape)], torch.zeros(1, *shape)
        for layer in network.eval().modules():
            if not list(layer.children()):
                values = layer(values)
                if (kind := type(layer).__name__) in _LAYER_COLORS:
                    boxes.append((kind, tuple(values.shape[1:])))
        axes.plot([0, len(boxes) - 1], [0, 0], color="0.4")
        for position, (kind, size) in enumerate(boxes):
            box = {"boxstyle": "round", "fc": _LAYER_COLORS.get(kind, "white"), "ec": "0.4"}
            text = f"{kind.replace('Transpose', 'T')}\n{'x'.join(map(str, size))}"
            axes.text(position, 0, text, bbox=box, ha="center", va="center", fontsize=9)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xlim(-0.6, max(len(boxes), 8) - 0.4)
        axes.set_axis_off()
    return figure
