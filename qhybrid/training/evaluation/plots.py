"""Figures of a training run. User labels are rendered as plain text, not as math."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from qhybrid.data.schema import Label
from qhybrid.files.atomic import write_atomically

_MAX_CLASSES_WITH_COUNTS = 25
_MAX_CLASSES_WITH_LABELS = 60
_MAX_CHANNELS = 12


def save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=120)


def plot_learning_curves(history: Sequence[dict[str, float]]) -> Figure:
    scores = [name for name in ("test_accuracy", "test_r2") if name in history[0]]
    figure = Figure(figsize=(4.5 * (1 + len(scores)), 3.4), layout="constrained")
    panels = figure.subplots(1, 1 + len(scores), squeeze=False)[0]
    epochs = [record["epoch"] for record in history]
    marker = "o" if len(history) <= 20 else ""

    def plot_curve(panel_index: int, name: str, label: str, color: str) -> None:
        values = [record[name] for record in history]
        panels[panel_index].plot(
            epochs, values, color=color, marker=marker, markersize=4, label=label
        )

    plot_curve(0, "loss", "training (mean over the epoch)", "C0")
    if scores:
        plot_curve(0, "test_loss", "held out", "C1")
        plot_curve(1, scores[0], "held out", "C1")
        panels[1].set_ylabel("held-out " + ("R²" if scores[0] == "test_r2" else "accuracy"))
    panels[0].set_ylabel("loss")
    panels[0].legend()
    for panel in panels:
        panel.set_xlabel("epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.grid(alpha=0.3)
    return figure


def plot_confusion_matrix(counts: np.ndarray, labels: Sequence[Label]) -> Figure:
    """Plot `counts[true, predicted]`, colored by the fraction of each true class."""
    side = min(3.5 + 0.3 * len(labels), 14)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    if len(labels) <= _MAX_CLASSES_WITH_LABELS:
        names, ticks = list(map(_truncate_label, labels)), range(len(labels))
        angle, anchor = (45, "right") if max(map(len, names)) > 3 else (0, "center")
        axes.set_xticks(ticks, names, parse_math=False, rotation=angle, ha=anchor)
        axes.set_yticks(ticks, names, parse_math=False)
    if len(labels) <= _MAX_CLASSES_WITH_COUNTS:
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color)
    axes.set(xlabel="predicted", ylabel="true", title="Held-out samples")
    return figure


def plot_predictions(targets: np.ndarray, predicted: np.ndarray, name: str) -> Figure:
    figure = Figure(figsize=(4.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(targets, predicted, s=12, alpha=0.6)
    axes.axline((targets.mean(), targets.mean()), slope=1, color="grey", linewidth=1)
    axes.set_xlabel(f"true {name}", parse_math=False)
    axes.set_ylabel(f"predicted {name}", parse_math=False)
    axes.set_title("Held-out samples")
    return figure


def plot_feature_maps(images: np.ndarray, maps: np.ndarray, labels: Sequence[Label]) -> Figure:
    """Plot each image, in [0, 1], beside its output channels of the quanvolution."""
    maps = maps[:, :_MAX_CHANNELS]
    columns, aspect = 1 + maps.shape[1], np.clip(images.shape[2] / images.shape[3], 0.4, 2)
    figure = Figure(figsize=(1.3 * columns + 1, 1.3 * aspect * len(images) + 0.5))
    figure.set_layout_engine("constrained")
    grid = figure.subplots(len(images), columns, squeeze=False, subplot_kw={"xticks": []})
    for panels, image, channels, label in zip(grid, images, maps, labels, strict=True):
        panels[0].imshow(_to_display_image(image), cmap="gray", vmin=0, vmax=1)
        panels[0].set_ylabel(_truncate_label(label, 14), parse_math=False)
        for index, channel in enumerate(channels):
            # One scale down each column, so that the images can be compared.
            panels[1 + index].imshow(channel, vmin=maps[:, index].min(), vmax=maps[:, index].max())
    for panel in grid.flat:
        panel.set_yticks([])
    for index, panel in enumerate(grid[0]):
        panel.set_title(f"channel {index - 1}" if index else "input", fontsize=10)
    return figure


def plot_worst_errors(images: np.ndarray, records: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot `images (n, channels, H, W)` with each record's sample, target and prediction."""
    columns = min(len(images), 4)
    rows = math.ceil(len(images) / columns)
    figure = Figure(figsize=(2.6 * columns, 2.9 * rows), layout="constrained")
    intensities = (images.astype(float) - images.min()) / (float(images.max()) - images.min() or 1)
    for index, (image, record) in enumerate(zip(intensities, records, strict=True)):
        panel = figure.add_subplot(rows, columns, index + 1, xticks=[], yticks=[])
        panel.imshow(_to_display_image(image), cmap="gray", vmin=0, vmax=1)
        target, prediction = (_truncate_label(record[key], 14) for key in ("target", "prediction"))
        title = f"{target}, taken for {prediction}"
        panel.set_title(title, fontsize=9, parse_math=False)
        panel.set_xlabel(Path(str(record["sample"])).name[-36:], fontsize=8, parse_math=False)
    return figure


def _to_display_image(image: np.ndarray) -> np.ndarray:
    return image.transpose(1, 2, 0) if len(image) == 3 else image.mean(0)


def _truncate_label(label: Label, max_length: int = 24) -> str:
    text = f"{label:.4g}" if isinstance(label, float) else str(label)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
