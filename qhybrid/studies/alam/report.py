"""The HTML report of the Alam study."""

from collections.abc import Mapping, Sequence

from torch import nn

from qhybrid.experiments.records import Record
from qhybrid.experiments.report_layout import create_study_report
from qhybrid.experiments.trial import Result
from qhybrid.experiments.verdicts import to_claims
from qhybrid.models import autoencoder
from qhybrid.report import Report
from qhybrid.studies.alam import claims, figures, networks
from qhybrid.studies.alam.published import METRICS
from qhybrid.studies.alam.rows import ResultRow, ResultTable
from qhybrid.studies.alam.spec import AlamSpec
from qhybrid.studies.alam.tasks import ClassificationTask, ImageSource

_TITLES = {
    1: "Table I: trainable against frozen filters",
    2: "Table II: autoencoder and QNN",
    3: "Table III: PCA against autoencoder, all classes",
}
_FILTER_DESCRIPTIONS = {
    "trainable": "the 4-qubit filter of 3 layers, trained with the dense layers",
    "frozen": "the same filter with the same initial weights, never trained",
    "classical": "a baseline: a random 4x4 convolution with 4 channels and tanh, never trained",
    "trainable-2pi": "a variant: pixels scaled to 2π as the paper writes, not to π as in its code",
}


def build_report(
    spec: AlamSpec,
    tasks: Mapping[int, Sequence[ClassificationTask]],
    tables: Mapping[int, ResultTable],
    reductions: Mapping[ImageSource, Mapping[str, Result]],
    executions: Sequence[Record],
) -> Report:
    """Build the report of a run of `spec`."""
    sources = list(
        dict.fromkeys(task.source for table_tasks in tasks.values() for task in table_tasks)
    )
    report = create_study_report(
        "Alam et al.: hybrid networks for image classification",
        'A rerun of Alam, Kundu, Topaloglu and Ghosh, "Quantum-Classical Hybrid Machine Learning '
        f'for Image Classification" (ICCAD 2021), '
        f"on {' and '.join(source.name for source in sources)}, "
        f"with {spec.seeds} seed(s) and exact simulation.",
        [note for source in sources for note in source.notes],
        follows_paper=all(map(spec.follows_paper, tables)),
    )
    report.heading("Claims")
    report.claims(to_claims(claims.judge_claims(spec, tables, executions)))
    report.text(claims.DECISION_RULES)

    report.heading("Results")
    caption = "Validation accuracy after the last epoch: a tick for each seed, and their mean."
    report.figure(figures.plot_accuracies(tables), "accuracy", caption)
    caption = "Means over the sets and seeds. A band spans the seeds."
    report.figure(figures.plot_learning_curves(tables), "learning-curves", caption)
    for number, table in tables.items():
        report.heading(_TITLES[number])
        report.text(_describe_training(spec, number, tasks[number]))
        report.bullets(
            f"{name}: {text}"
            for name, text in _FILTER_DESCRIPTIONS.items()
            if table.has_models(name)
        )
        caption = "Mean ± standard deviation over the seeds, and in brackets any published value."
        report.table([_format_row(row) for row in table.rows], caption)

    if reductions:
        report.heading("Reconstructions by the reducers")
    for index, (source, reduced) in enumerate(reductions.items(), 1):
        caption = (
            f"{source.name}, with mean squared errors. The reducers were fitted on "
            f"{len(source.reducer_images):,} images, none of them a validation image."
        )
        report.figure(figures.plot_reconstructions(reduced), f"reconstructions-{index}", caption)
    if executions:
        report.heading("Circuit executions")
        report.text(
            "What a device would run for one image and for one seed's training, without "
            "validation. The paper counts two shifted circuits for each weight; the exact rule "
            "needs more for CRZ. A frozen filter's outputs could also be computed once and kept."
        )
        report.table(executions)
    _add_networks(report, spec, next(iter(tasks.values()))[0])
    report.settings(spec.model_dump(mode="json"))
    return report


def _describe_training(spec: AlamSpec, number: int, tasks: Sequence[ClassificationTask]) -> str:
    training = spec.training(number)
    sizes = dict.fromkeys(
        f"{task.num_training:,} + {len(task.indices) - task.num_training:,}" for task in tasks
    )
    reducer_note = (
        f" Autoencoders: {spec.autoencoder_epochs} epochs of Adam. The linear baseline is the "
        "validation accuracy of logistic regression on the same features."
    ) * (number > 1)
    return (
        f"Training and validation images: {', '.join(sizes)}. {training.epochs} epochs of "
        f"{training.optimizer} at a rate of {training.learning_rate}, in batches of "
        f"{training.batch_size}.{reducer_note}"
    )


def _format_row(row: ResultRow) -> dict[str, str]:
    cells = {"set": row.set, "model": row.model}
    for metric in METRICS:
        deviation = "" if (value := row.compute_final_std(metric)) is None else f" ± {value:.3f}"
        paper = f" ({row.published[metric]:.3f})" if row.published else ""
        cells[metric] = f"{row.get_final_values(metric).mean():.3f}{deviation}{paper}"
    return (
        cells
        if row.linear_accuracy is None
        else cells | {"linear_control": f"{row.linear_accuracy:.3f}"}
    )


def _add_networks(report: Report, spec: AlamSpec, task: ClassificationTask) -> None:
    images, dimension = task.source.pool.inputs, max(spec.dimensions)
    pooled_shape, class_count = networks.get_pooled_shape(images), task.num_classes
    reducer = autoencoder(images.shape[1:], dimension, seed=0)
    hybrid = nn.Sequential(reducer[0], networks.build_classifier(dimension, class_count, 0))
    architectures = {
        "Fig. 3: quanvolution": (
            networks.build_filter_network("frozen", pooled_shape, class_count, 0),
            pooled_shape,
        ),
        "Fig. 4: autoencoder": (reducer, images.shape[1:]),
        "Fig. 5: encoder and QNN": (hybrid, images.shape[1:]),
    }
    report.heading("The networks")
    caption = "The paper's networks as built here: each layer with weights, and its output's shape."
    report.figure(figures.plot_architectures(architectures), "networks", caption)
    report.text("The filter: the encoding of Fig. 2c, and three layers of Fig. 2d.")
    report.code(str(networks.get_circuit().circuit.draw("text", fold=105)))
