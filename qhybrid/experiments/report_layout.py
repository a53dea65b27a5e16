"""The introduction and the figure layout that the reports share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qhybrid.report import Report


def create_study_report(
    title: str, introduction: str, notes: Iterable[str], *, follows_paper: bool
) -> Report:
    """Create a study's report with its title, introduction and notes.

    Args:
        title: The paper and its subject.
        introduction: A paragraph that describes the run.
        notes: Details of the data and the settings.
        follows_paper: Whether the settings are the paper's. If not, the report says so.
    """
    report = Report(title)
    report.text(introduction)
    if not follows_paper:
        report.text("These are not the paper's settings, so the verdicts apply to this run only.")
    report.bullets(notes)
    return report


def create_subplots(
    row_count: int, column_count: int, axes_size: tuple[float, float] = (2.7, 2.3), **options: Any
) -> tuple[Figure, np.ndarray]:
    """Create a figure and its axes `(row_count, column_count)`, each of `axes_size` inches.

    `options` are passed to `Figure.subplots`.
    """
    figure_size = max(column_count * axes_size[0] + 0.5, 6.5), row_count * axes_size[1] + 0.7
    figure = Figure(figsize=figure_size, layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def add_legend(figure: Figure, column_count: int = 3) -> Figure:
    """Add one legend of the distinct labels below `figure`, and return the figure."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        location: Any = "outside lower center"
        figure.legend(entries.values(), entries, loc=location, ncols=column_count, frameon=False)
    return figure
