"""The table, the predictions and the HTML report of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure

from qhybrid.comparison.device_report import add_device_section
from qhybrid.comparison.networks import HYBRID
from qhybrid.comparison.results import CONSTANT_BASELINE, ComparisonResults
from qhybrid.comparison.verdict import (
    NO_DIFFERENCE,
    describe_finding,
    describe_scores,
    describe_verdict,
    format_score,
    get_advantage_sign,
)
from qhybrid.experiments.confidence_intervals import SamplingDesign, compute_score_interval
from qhybrid.experiments.findings import Findings
from qhybrid.experiments.records import Record
from qhybrid.experiments.report_layout import create_subplots
from qhybrid.experiments.verdicts import judge_by_signs, to_claims
from qhybrid.report import Report
from qhybrid.training.advice.recommendation import SCORE_NAMES
from qhybrid.training.evaluation import plots
from qhybrid.training.evaluation.predictions import write_records
from qhybrid.training.runs.run_directory import PREDICTIONS_FILE

_SIZE_COLUMNS = ("parameters", "flops")
_BRIEF_COLUMNS = ("accuracy", "recall", "auc", "mean_absolute_error", "finding")


@dataclass(frozen=True)
class ComparisonFindings(Findings):
    """Findings with a prediction record for each test sample.

    Attributes:
        predictions: The records of predictions.csv.
        brief: A summary of the table that fits a terminal.
        full_table: The complete table for results.json, if `table` was replaced by `brief`.
    """

    predictions: Sequence[Record] = field(default=(), repr=False)
    brief: Sequence[Record] = field(default=(), repr=False)
    full_table: Sequence[Mapping[str, Any]] = field(default=(), repr=False)

    def to_brief(self) -> Self:
        """Return a copy whose `table` is the brief one."""
        return replace(self, table=self.brief, full_table=self.table)

    def write(self, folder: str | Path) -> None:
        """Write predictions.csv and the files of `Findings.write` to the directory `folder`."""
        if self.predictions:
            write_records(Path(folder, PREDICTIONS_FILE), self.predictions)
        Findings.write(replace(self, table=self.full_table or self.table), folder)


def build_findings(
    results: ComparisonResults, settings: Record, notes: tuple[str, ...]
) -> ComparisonFindings:
    """Build the table and the report of `results`, documenting its `settings` and `notes`."""
    data, table = settings["data"], _build_table(results)
    report = Report(
        f"Does the quantum layer help on {Path(data['labels'] or data['source']).name}?"
    )
    summary = {"verdict": describe_verdict(results), "scores": describe_scores(results)}
    details: Record = {"verdict": [summary], "tuning": results.tuning}
    _add_verdict(report, results, summary)
    _add_scores(report, results, table, settings)
    if "recall" in table[0]:
        _add_class_recalls(report, results, table)
    if results.predictions:
        details["mistakes"] = _add_worst_errors(report, results)
    details |= add_device_section(report, results, settings)
    _add_method(report, results, settings, notes)
    details["seeds"] = [
        {"model": name, "seed": seed, results.metric: float(score)}
        for name, scores in results.scores.items()
        for seed, score in enumerate(results.sampling.compute_seed_scores(scores))
        if name != CONSTANT_BASELINE
    ]
    brief = _build_brief_table(results, table)
    return ComparisonFindings(settings, table, report, details, results.predictions, brief)


def _build_brief_table(results: ComparisonResults, table: list[Record]) -> list[Record]:
    records, metric = [], results.metric
    for row in table:
        score = format_score([row[key] for key in (metric, "low", "high") if key in row], metric)
        additional = {key: row[key] for key in _BRIEF_COLUMNS if key in row and key != metric}
        records.append({"model": row["model"], SCORE_NAMES[metric]: score} | additional)
    return records


def _build_table(results: ComparisonResults) -> list[Record]:
    records = []
    for name, entry in results.entries.items():
        record: Record = {"model": name, "setting": entry.setting}
        score, low, high = results.intervals[name]
        record |= {results.metric: score} | (
            {} if name == CONSTANT_BASELINE else {"low": low, "high": high}
        )
        record |= results.compute_additional_metrics(name)
        record |= {key: entry.size.get(key) for key in _SIZE_COLUMNS} | {"seconds": entry.seconds}
        if gain := results.differences.get(name):
            record |= zip(("gain", "gain_low", "gain_high"), gain, strict=True)
            record["finding"] = describe_finding(results, name)
        records.append(record)
    return records


def _add_verdict(report: Report, results: ComparisonResults, summary: Record) -> None:
    report.heading("Verdict")
    for text in summary.values():
        report.text(text)
    metric, judged = results.metric, []
    for name, gain in results.differences.items():
        evidence = f"Gain in {SCORE_NAMES[metric]}: {format_score(gain, metric, signed=True)}."
        # Use a question, since a statement is printed even if false and would mislead.
        question = (
            f"Is the hybrid better than “{name}”? {describe_finding(results, name).capitalize()}."
        )
        judged.append((question, judge_by_signs([get_advantage_sign(results, name)], evidence)))
    report.claims(to_claims(judged))
    report.text(
        f"A gain is hybrid minus baseline{', in percentage points' * (metric != 'r2')}, on "
        "the same seeds and test samples. The intervals have 95% simultaneous confidence. "
        f"“{NO_DIFFERENCE.capitalize()}” does not mean equal: the true gain may lie anywhere in "
        "its interval. More test samples and more seeds narrow it."
    )


def _add_scores(
    report: Report, results: ComparisonResults, table: list[Record], settings: Record
) -> None:
    metric, test = results.metric, results.test
    report.heading("Scores and sizes")
    report.figure(
        _plot_scores(results),
        "scores",
        "Left: means with 95% intervals, and a tick for each seed. Right: the paired gains. These "
        "can be significant even where the intervals on the left overlap.",
    )
    headings = {"accuracy": "accuracy", "auc": "AUC", "mean_absolute_error": "mean absolute error"}
    headings = {key: name for key, name in headings.items() if key in table[0] and key != metric}
    headings |= {"parameters": "parameters", "flops": "FLOPs", "seconds": "training seconds"}
    records = []
    for row in table:
        score = results.intervals[row["model"]][: 1 if row["model"] == CONSTANT_BASELINE else 3]
        record = {"model": row["model"], "setting": row["setting"]}
        record[f"{SCORE_NAMES[metric]} (95% interval)"] = format_score(score, metric)
        records.append(record | {name: row[key] for key, name in headings.items()})
    groups = "" if test.groups is None else f" in {test.num_groups:,} groups"
    has_large_flop_count = any((row["flops"] or 0) > 10**12 for row in table)
    report.table(
        records,
        f"{settings['compare']['seeds']} seeds and {len(test):,} test samples{groups}. "
        "Parameters are the trained ones. FLOPs are one sample's forward and backward pass, with "
        "circuits as full statevectors, which the engine often avoids, and without a reducer. "
        "Seconds are one model's, on one CPU core.",
        {
            "accuracy": ".1%",
            "AUC": ".3f",
            "parameters": ",d",
            "FLOPs": ".3g" if has_large_flop_count else ",d",
            "training seconds": ".3f",
        },
    )


def _plot_scores(results: ComparisonResults) -> Figure:
    names = [name for name in results.entries if name != CONSTANT_BASELINE]
    figure, ((score_axes, gain_axes),) = create_subplots(
        1, 2, (4.25, 0.6 + 0.3 * len(names)), sharey=True
    )
    for row, name in enumerate(names):
        color = "tab:purple" if name == HYBRID else "tab:blue"
        pairs = (score_axes, results.intervals[name]), (gain_axes, results.differences.get(name))
        for axes, interval in pairs:
            if interval:
                axes.hlines(row, interval.low, interval.high, color)
                axes.plot(interval.value, row, "o", color=color)
        seed_scores = results.sampling.compute_seed_scores(results.scores[name])
        score_axes.plot(seed_scores, [row + 0.22] * len(seed_scores), "|", color="grey")
    score_axes.set_yticks(range(len(names)), names)
    label = f"test {SCORE_NAMES[results.metric]}"
    constant_score = results.intervals[CONSTANT_BASELINE].value
    left, right = score_axes.get_xlim()
    if constant_score > 2 * left - right:  # A more distant line would compress the other scores.
        score_axes.axvline(constant_score, color="black", linestyle=":")
        label += "; dotted: constant baseline"
    score_axes.set(xlabel=label, ylim=(len(names) - 0.4, -0.5))
    gain_axes.axvline(0, color="black", linewidth=0.8)
    gain_axes.set_xlabel("hybrid minus baseline")
    return figure


def _add_class_recalls(report: Report, results: ComparisonResults, table: list[Record]) -> None:
    test, records = results.test, []
    for index, label in zip(np.unique(test.targets), table[0]["recall"], strict=True):
        is_in_class = test.targets == index
        class_samples = test.take(is_in_class)
        sampling = SamplingDesign(None, class_samples.groups, results.sampling.is_cross_validated)
        record: Record = {"class": label, "samples": len(class_samples)}
        record |= {} if class_samples.groups is None else {"groups": class_samples.num_groups}
        recall = compute_score_interval(results.scores[HYBRID][:, is_in_class], sampling)
        record[f"{HYBRID} (95% interval)"] = format_score(recall, "recall")
        records.append(
            record | {row["model"]: f"{row['recall'][label]:.1%}" for row in table[1:-1]}
        )
    report.heading("Recall by class")
    report.table(
        records,
        "Recall, as the mean over the seeds. Balanced accuracy is the mean of a column. For "
        "a defect-free class, 100% minus the recall is the false positive rate.",
        {"samples": ",d", "groups": ",d"},
    )


def _add_worst_errors(report: Report, results: ComparisonResults) -> list[Record]:
    indices, records = results.find_worst_errors()
    report.heading("The hybrid's worst mistakes")
    schema = results.test.schema
    description = (
        "most confident errors, interleaved by class" if schema.labels else "largest errors"
    )
    caption = (
        f"The first seed's {description}. "
        f"{PREDICTIONS_FILE} has its prediction for every test sample."
    )
    if not records:
        report.text("The first seed's model made none.")
        return records
    if schema.image_shape:
        report.figure(
            plots.plot_worst_errors(results.test.inputs[indices], records),
            "worst-mistakes",
            caption,
        )
    report.table(records, "" if schema.image_shape else caption, {"probability": ".3f"})
    return records


def _add_method(
    report: Report, results: ComparisonResults, settings: Record, notes: tuple[str, ...]
) -> None:
    sample_counts, fold_count = settings["samples"], results.fold_indices.max() + 1
    unit = "samples" if results.test.groups is None else "groups"
    cross_validation_note = (
        f"The {unit} were divided into {fold_count} folds, and each was tested by models that were "
        "tuned and trained on the others. The counts below are the first fold's."
    )
    report.heading("Method")
    report.bullets(
        [
            *notes,
            *[cross_validation_note] * int(fold_count > 1),
            "Each model had three settings tried once, and scored on "
            f"{sample_counts['validation']:,} of the {sample_counts['training']:,} training "
            "samples that it was not fitted on. The best setting was then retrained on all "
            "training samples, once for each seed.",
            f"Every network trained for up to {settings['training']['epochs']} epochs. Longer "
            "training may change the order.",
            "No choice was made on the test samples. Trying other settings until the verdict "
            "changes would be such a choice.",
            "The frozen circuit keeps its random weights, and the circuit without entanglement "
            "has no multi-qubit gates. An ablation that equals the hybrid model is omitted.",
            f"The intervals include the variance of the seeds and of the test {unit}, which are "
            "assumed to be independent. They omit the variance of the training set.",
        ]
    )
    report.table(results.tuning, "Tuning.", {"validation_score": ".3f"})
    report.settings(settings)
