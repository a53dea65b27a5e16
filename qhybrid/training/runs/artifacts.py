"""The predictions, figures and metrics that a finished run writes to its directory."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from qhybrid.files.run_directory import write_json
from qhybrid.nn import Quanv2d
from qhybrid.training.evaluation import plots
from qhybrid.training.evaluation.metrics import Evaluation
from qhybrid.training.evaluation.predictions import (
    build_error_records,
    build_scored_predictions,
    select_worst_errors,
    write_records,
)
from qhybrid.training.runs import run_directory as names
from qhybrid.training.runs.run import Run

_MAX_FEATURE_MAP_IMAGES = 5


def write_results(
    directory: Path,
    run: Run,
    history: list[dict[str, float]],
    result: Evaluation,
    metrics: dict[str, Any],
) -> None:
    """Write the predictions and the figures, and last `metrics` with the history."""
    schema, targets = run.model.schema, run.test.targets
    metrics = metrics | {"history": history}
    figures = {names.LEARNING_CURVES_FILE: plots.plot_learning_curves(history)}
    if schema.labels is None:
        figures[names.SCATTER_PLOT_FILE] = plots.plot_predictions(
            targets, result.outputs[:, 0], schema.target
        )
    else:
        counts = np.zeros((schema.num_outputs, schema.num_outputs), int)
        np.add.at(counts, (targets, run.model.choose(result.outputs)), 1)
        metrics |= {"labels": schema.labels, "confusion_matrix": counts.tolist()}
        figures[names.CONFUSION_MATRIX_FILE] = plots.plot_confusion_matrix(counts, schema.labels)
    if (layers := _get_layers_through_quanvolution(run.model.network)) is not None:
        indices = np.unique(targets, return_index=True)[1][:_MAX_FEATURE_MAP_IMAGES]
        labels = [schema.labels[t] if schema.labels else float(t) for t in targets[indices]]
        with torch.no_grad():
            images = run.model.features(torch.from_numpy(run.test.inputs[indices]))
            figures[names.FEATURE_MAPS_FILE] = plots.plot_feature_maps(
                images.numpy(), layers(images).numpy(), labels
            )
    write_records(
        directory / names.PREDICTIONS_FILE,
        build_scored_predictions(run.model, run.test, result.outputs),
    )
    if error_records := build_error_records(run.model, run.test, result.outputs):
        write_records(directory / names.WORST_ERRORS_FILE, error_records)
    if error_records and schema.image_shape:
        images = run.test.inputs[select_worst_errors(run.model, run.test, result.outputs)]
        figures[names.WORST_ERRORS_FIGURE_FILE] = plots.plot_worst_errors(images, error_records)
    for name, figure in figures.items():
        plots.save_figure(figure, directory / name)
    write_json(directory / names.METRICS_FILE, metrics)


def _get_layers_through_quanvolution(network: nn.Module) -> nn.Module | None:
    layers = list(network.children())
    stop_indices = [index + 1 for index, layer in enumerate(layers) if isinstance(layer, Quanv2d)]
    return nn.Sequential(*layers[: stop_indices[0]]) if stop_indices else None
