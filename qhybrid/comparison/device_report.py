"""The report's device section: the score under noise, the cost and the recommended shot count."""

from matplotlib.figure import Figure

from qhybrid.comparison.results import ComparisonResults
from qhybrid.comparison.verdict import NO_DIFFERENCE, format_score
from qhybrid.experiments.confidence_intervals import (
    compute_difference_interval,
    compute_score_interval,
)
from qhybrid.experiments.records import Record
from qhybrid.experiments.report_layout import create_subplots
from qhybrid.report import Report
from qhybrid.training.advice.recommendation import (
    FREE_PLAN_SECONDS,
    PERCENTAGE_POINT,
    SCORE_NAMES,
    Advice,
)


def add_device_section(report: Report, results: ComparisonResults, settings: Record) -> Record:
    """Append the device evaluation in `results` to `report`, and return its tables by name."""
    if (device_result := results.device) is None:
        return {}
    device, shots = settings["compare"]["device"], settings["compare"]["shots"]
    metric, label = results.metric, SCORE_NAMES[results.metric]
    change = compute_difference_interval(
        device_result.noisy, device_result.exact, sampling=device_result.sampling
    )
    runs = {"exact": device_result.exact, device: device_result.noisy}
    intervals = {
        name: compute_score_interval(scores, device_result.sampling)
        for name, scores in runs.items()
    }
    report.heading(f"On {device}")
    report.text(
        f"The first seed's hybrid model ran on {device_result.exact.size} of the test samples "
        f"under the noise of {device}, at {shots:,} shots. Its {label} changed by "
        f"{format_score(change, metric, signed=True)}"
        f"{'' if change.sign else f': {NO_DIFFERENCE}'}. "
        "A device model omits drift and some crosstalk, so expect a lower score on hardware."
    )
    report.table(
        [
            {"run": name, label: format_score(interval, metric)}
            for name, interval in intervals.items()
        ]
    )
    report.table(
        device_result.costs,
        "Estimated cost on the device, for one seed and no tuning. It is extrapolated from the "
        "first training step. Training on the engine costs no QPU time.",
        {"executions": ",d", "jobs": ",d", "qpu_seconds": ",.1f"},
    )
    noise = [{"run": name} | interval._asdict() for name, interval in intervals.items()]
    if str(device_result.advice):
        _add_advice(report, device_result.advice)
    return {"noise": noise, "costs": device_result.costs, "advice": device_result.advice.table}


def _add_advice(report: Report, advice: Advice) -> None:
    report.heading("Before you spend")
    report.text(str(advice))
    if advice.records:
        caption = "The dashed line is the exact score, and the band ends a point below it."
        report.figure(_plot_advice(advice), "advice", caption)
        report.table(
            advice.shown,
            f"The first seed's hybrid on each device's emulator. Costs are for inference on "
            f"{advice.records[0]['samples']:,} test samples. The free plan has "
            f"{FREE_PLAN_SECONDS} QPU seconds. The choice allows for sampling error.",
        )


def _plot_advice(advice: Advice) -> Figure:
    figure, (row,) = create_subplots(1, 2, (4.25, 2.8), sharey=True)
    first, choice = advice.records[0], advice.choice
    for axes, key, label in zip(
        row, ("shots", "qpu_seconds"), ("shots", "QPU seconds"), strict=True
    ):
        axes.axhspan(first["exact_score"] - PERCENTAGE_POINT, first["exact_score"], color="0.9")
        axes.axhline(first["exact_score"], color="black", linestyle="--", linewidth=0.8)
        for device in dict.fromkeys(record["device"] for record in advice.records):
            device_records = [record for record in advice.records if record["device"] == device]
            axes.plot(
                [record[key] for record in device_records],
                [record["score"] for record in device_records],
                ".-",
                label=device,
            )
        if choice:
            axes.plot(choice[key], choice["score"], "ko", fillstyle="none", ms=11, label="chosen")
        axes.set(xscale="log", xlabel=label)
    row[0].set_ylabel(f"test {SCORE_NAMES[first['metric']]}")
    row[0].legend()
    return figure
