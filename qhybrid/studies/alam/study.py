"""The Alam study: one round of filters and reducers, then one of QNNs on the reduced features."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qhybrid.experiments.records import Record
from qhybrid.studies import Findings, Result, Runner, Trial, derive_seed
from qhybrid.studies.alam import networks, trials
from qhybrid.studies.alam.published import METRICS, PUBLISHED
from qhybrid.studies.alam.report import build_report
from qhybrid.studies.alam.rows import MEAN_SET, ResultRow, ResultTable
from qhybrid.studies.alam.spec import AlamSpec
from qhybrid.studies.alam.tasks import ClassificationTask, ImageSource, load_tasks

# Estimated seconds per image and epoch, for scheduling trials and estimating the remaining time.
_AUTOENCODER_COST = 8e-5
_FILTER_COST = 3e-5
_AMPLITUDE_COST = 4e-8


class _RowPlan(NamedTuple):
    """The table, task and model of a row that is to be trained."""

    table: int
    task: ClassificationTask
    model: str


def run(spec: AlamSpec, runner: Runner) -> Findings:
    """Run the study, and judge the paper's claims.

    Args:
        spec: The tables, data and models to run.
        runner: Executes the trials, and reuses those that it has stored.
    """
    tasks = load_tasks(spec, runner.folder)
    row_plans = [
        _RowPlan(table, task, model)
        for table in tasks
        for task in tasks[table]
        for model in _list_models(spec, table)
    ]
    classifiers = [row_plan for row_plan in row_plans if row_plan.table > 1]
    reducers = dict.fromkeys((row_plan.task.source, row_plan.model) for row_plan in classifiers)

    first_round: dict[Any, Trial] = {
        row_plan: _create_filter_trial(spec, row_plan)
        for row_plan in row_plans
        if row_plan.table == 1
    }
    first_round |= {reducer: _create_reducer_trial(spec, *reducer) for reducer in reducers}
    results = runner.run_keyed(first_round, "Round 1 of 2, filters and reducers")
    second_round = {
        row_plan: _create_classifier_trial(
            spec, row_plan, results[row_plan.task.source, row_plan.model]
        )
        for row_plan in classifiers
    }
    results |= runner.run_keyed(second_round, "Round 2 of 2, classifiers")

    reductions: dict[ImageSource, dict[str, Result]] = {}
    for source, model in reducers:
        reductions.setdefault(source, {})[model] = results[source, model]
    rows = [_create_row(row_plan, results[row_plan]) for row_plan in row_plans]
    tables = {number: ResultTable([row for row in rows if row.table == number]) for number in tasks}

    executions = _build_execution_records(spec, row_plans)
    return Findings(
        spec.model_dump(mode="json"),
        [row.to_record() for table in tables.values() for row in table.rows],
        build_report(spec, tasks, tables, reductions, executions),
        {"runs": list(_iterate_run_records(tables)), "executions": executions},
    )


def _list_models(spec: AlamSpec, table: int) -> Sequence[str]:
    if table == 1:
        return list(dict.fromkeys(spec.filters))
    if table == 2:
        return [f"autoencoder-{dimension}" for dimension in sorted(set(spec.dimensions))]
    return [f"{method}-{max(spec.dimensions)}" for method in ("pca", "autoencoder")]


def _parse_dimension(model: str) -> int:
    return int(model.partition("-")[2])


def _count_training_images(spec: AlamSpec, row_plan: _RowPlan) -> int:
    """Return the number of images that one training run processes, over all epochs."""
    return row_plan.task.num_training * spec.training(row_plan.table).num_epochs(
        row_plan.task.num_training
    )


def _get_common_arguments(spec: AlamSpec, row_plan: _RowPlan) -> Record:
    return {
        "targets": row_plan.task.targets,
        "num_training": row_plan.task.num_training,
        "training": spec.training(row_plan.table),
        "seeds": [derive_seed(spec.seed, row_plan.task.name, index) for index in range(spec.seeds)],
    }


def _create_filter_trial(spec: AlamSpec, row_plan: _RowPlan) -> Trial:
    arguments = {
        "kind": row_plan.model,
        "images": row_plan.task.source.pool.inputs[row_plan.task.indices],
    }
    cost = _FILTER_COST * spec.seeds * _count_training_images(spec, row_plan)
    return Trial(trials.train_filter, _get_common_arguments(spec, row_plan) | arguments, cost)


def _create_classifier_trial(spec: AlamSpec, row_plan: _RowPlan, reduction: Result) -> Trial:
    arguments = {"codes": reduction["codes"][row_plan.task.indices]}
    amplitudes = 100 + 2 ** _parse_dimension(row_plan.model)
    cost = _AMPLITUDE_COST * amplitudes * spec.seeds * _count_training_images(spec, row_plan)
    return Trial(trials.train_classifier, _get_common_arguments(spec, row_plan) | arguments, cost)


def _create_reducer_trial(spec: AlamSpec, source: ImageSource, model: str) -> Trial:
    arguments = source.reducer_arrays | {"dimension": _parse_dimension(model), "seed": spec.seed}
    epoch_cost = _AUTOENCODER_COST * len(source.reducer_images)
    if model.startswith("pca"):
        return Trial(trials.reduce_by_pca, arguments, epoch_cost)
    epochs = spec.autoencoder_epochs
    return Trial(trials.reduce_by_autoencoder, arguments | {"epochs": epochs}, epoch_cost * epochs)


def _create_row(row_plan: _RowPlan, history: Result) -> ResultRow:
    table, task, model = row_plan
    validation = task.targets[task.num_training :]
    chance = np.bincount(validation).max() / len(validation)
    published = PUBLISHED.get((table, task.name, model))
    return ResultRow(
        table, task.name, model, history, published, chance, history.get("linear_accuracy")
    )


def _build_execution_records(spec: AlamSpec, row_plans: Sequence[_RowPlan]) -> list[Record]:
    """Count the circuit executions of each quantum model, on the first set of its table."""
    records: dict[tuple[int, str], Record] = {}
    for row_plan in row_plans:
        table, task, model = row_plan
        if (table, model) in records or model in ("classical", "trainable-2pi"):
            continue
        qnn = networks.get_circuit(None if table == 1 else _parse_dimension(model))
        shape = networks.get_pooled_shape(task.source.pool.inputs)
        patch_count = networks.count_patches(shape) if table == 1 else 1
        image_count, trainable = _count_training_images(spec, row_plan), model != "frozen"
        counts = networks.count_executions(qnn, patch_count, image_count, trainable=trainable)
        records[table, model] = {"table": table, "model": model, **counts}
    return list(records.values())


def _iterate_run_records(tables: Mapping[int, ResultTable]) -> Iterator[Record]:
    for row in (row for table in tables.values() for row in table.rows if row.set != MEAN_SET):
        for index in range(len(row.get_final_values())):
            metrics = {name: float(row.get_final_values(name)[index]) for name in METRICS}
            yield {"table": row.table, "set": row.set, "model": row.model, "run": index, **metrics}
