"""Which device and how many shots a trained model needs, and what each setting would cost."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from qhybrid.data import Dataset, hold_out
from qhybrid.models import Predictor
from qhybrid.models.predictor import as_tensor
from qhybrid.nn.cost import estimate_cost
from qhybrid.runtime import Cost, Runtime, TooDeepWarning
from qhybrid.runtime.cost import JOB_OVERHEAD_SECONDS
from qhybrid.training.advice.importance_sampling import ImportanceSample
from qhybrid.training.advice.work_meter import WorkMeter
from qhybrid.training.evaluation.predictions import Record
from qhybrid.training.runs.hardware import estimate_inference_cost

DEVICES = ("fake_fez", "fake_marrakesh", "fake_kingston")
SHOTS = (4, 16, 64, 256, 1024, 4096)
FREE_PLAN_SECONDS = 600
PERCENTAGE_POINT = 0.01
SCORE_NAMES = {"balanced_accuracy": "balanced accuracy", "accuracy": "accuracy", "r2": "R²"}

_MIN_SAMPLES = 50
_MAX_SAMPLES = 1000
_MAX_COST_ROWS = 2**16
_MAX_WORK = 2**29  # in one pass over the samples: gates times the entries of a density matrix


@dataclass(frozen=True)
class Advice:
    """The evaluated settings, and the recommended one.

    Attributes:
        records: For each device and number of shots, the fields in docs/reference/cli.md.
        notes: Why a device has no records.
    """

    records: Sequence[Record]
    notes: Sequence[str] = ()

    def __add__(self, other: "Advice") -> "Advice":
        return Advice(
            [*self.records, *other.records], [*dict.fromkeys([*self.notes, *other.notes])]
        )

    @property
    def choice(self) -> Record | None:
        """The cheapest setting that loses under a point, as do all with more shots on its device.

        A point is 0.01 of the score. The degradations are the upper bounds on the validation and
        the training samples.
        """
        risky = [
            record
            for record in self.records
            if max(record["training_loss_high"], record.get("validation_loss_high", 0))
            >= PERCENTAGE_POINT
        ]
        safe = (
            record
            for record in self.records
            if not any(
                other["device"] == record["device"] and other["shots"] >= record["shots"]
                for other in risky
            )
        )
        return min(safe, key=lambda record: record["qpu_seconds"], default=None)

    @property
    def table(self) -> list[Record]:
        """The records, each with whether it is `chosen`."""
        choice = self.choice
        return [record | {"chosen": record is choice} for record in self.records]

    @property
    def shown(self) -> list[Record]:
        """A summary of each record, formatted for display."""
        return [
            {
                "device": record["device"],
                "shots": f"{record['shots']:,}",
                f"held-out {SCORE_NAMES[record['metric']]}": f"{record['score']:.3f}",
                "points lost, held out": _format_points(
                    record["exact_score"] - record["score"], record.get("score_error")
                ),
                "points lost, validation": _format_validation_degradation(record),
                "QPU seconds": f"{record['qpu_seconds']:,.1f}",
                "of the free plan": f"{record['share_of_free_plan']:.1%}",
                "advice": "chosen" * record["chosen"],
            }
            for record in self.table
        ]

    def __str__(self) -> str:
        if not self.records:
            return " ".join(self.notes)
        if (best := self.choice) is None:
            text = "No setting is sure to lose under a point. Training under noise may help."
            return " ".join([text, *self.notes])
        name = SCORE_NAMES[best["metric"]]
        basis, scored = "the training samples", best["samples"]
        if count := best.get("validation_samples"):  # Release 0.2.0 stored records without it.
            points = _format_validation_degradation(best)
            basis = f"{count:,} of the held-out samples ({points} points, with one standard error)"
            scored -= count
        text = (
            f"The cheapest setting that loses under a point on {basis} is "
            f"{best['shots']:,} shots on {best['device']}: {best['qpu_seconds']:,.1f} QPU seconds "
            f"for all {best['samples']:,} held-out samples, or {best['share_of_free_plan']:.1%} of "
            f"the free plan. On the {scored:,} that had no part in the choice, its "
            f"{name} is {best['score']:.3f}, against {best['exact_score']:.3f} exactly."
        )
        if best["exact_score"] - best["score"] >= PERCENTAGE_POINT:
            text += " That is a point or more, so the next step in shots is safer."
        return " ".join([text, *self.notes])


def advise(
    model: Predictor,
    train: Dataset,
    test: Dataset,
    runtimes: Sequence[Runtime],
    *,
    samples: int | None = None,
    seed: int = 0,
) -> Advice:
    """Score a trained model on each device's emulator and estimate its cost, for several shots.

    Nothing is submitted.

    Args:
        model: Has a quantum layer.
        train: The training samples. A setting must be safe on them too, but they alone would
            understate the degradation, since training moved them away from the decision boundary.
        test: The test samples, which all enter the cost. Half of them select the setting, and only
            the other half is scored.
        runtimes: One for each device. Its own `shots` are evaluated too.
        samples: The maximum number of samples of each set to simulate. Default: up to 1,000,
            depending on the simulation cost.
        seed: Seeds the selection of those samples.
    """
    meter: Any = WorkMeter()
    estimate_cost(model, as_tensor(train.inputs[:1]), meter, False)
    max_samples = samples or min(_MAX_WORK // meter.work, _MAX_SAMPLES)
    max_cost_samples = max(_MAX_COST_ROWS // meter.row_count, max_samples)
    if max_samples < _MIN_SAMPLES and not samples:
        reason = "This model is slow to simulate under noise, so there is no advice on shots"
        return Advice([], [f"{reason} unless --advice-samples asks for it."])
    strata = test.targets if test.schema.labels else np.zeros(len(test))
    is_validation = hold_out(strata, 0.5, np.random.default_rng(seed), test.groups)
    if not is_validation.any():
        reason = f"The {len(test)} held-out sample(s) cannot be split into two halves"
        return Advice([], [f"{reason}, so there is no advice on shots."])
    subsamples = [ImportanceSample(model, train, max_samples, seed, max_repeats=2)]
    subsamples += [
        ImportanceSample(model, test.take(half), max_samples, seed)
        for half in (is_validation, ~is_validation)
    ]
    advice = Advice([])
    for runtime in runtimes:
        original_shots, records = runtime.shots, []
        try:
            # The same Runtime serves each number of shots, since a new one would transpile again.
            for runtime.shots in sorted({*SHOTS, original_shots}):
                with warnings.catch_warnings(action="error", category=TooDeepWarning):
                    cost = _estimate_request_cost(model, test.inputs, runtime, max_cost_samples)
                    plan_fraction = {"share_of_free_plan": cost.qpu_seconds / FREE_PLAN_SECONDS}
                    records.append(
                        _measure_setting(runtime, *subsamples) | asdict(cost) | plan_fraction
                    )
            _add_upper_bounds(records)
            advice += Advice(records)
        except (ValueError, MemoryError, TooDeepWarning) as error:  # too wide or too deep
            advice += Advice([], [f"{runtime.name} is left out: {error}."])
        finally:
            runtime.shots = original_shots
    return advice


def _measure_setting(
    runtime: Runtime,
    training: ImportanceSample,
    validation: ImportanceSample,
    test: ImportanceSample,
) -> Record:
    training_degradation, training_error = training.estimate_degradation(runtime.twin())
    degradation, error = validation.estimate_degradation(runtime.twin())
    test_degradation, test_error = test.estimate_degradation(runtime.twin())
    return {
        "device": runtime.name,
        "shots": runtime.shots,
        "metric": "balanced_accuracy" if test.data.schema.labels else "r2",
        "score": min(test.exact_score - test_degradation, 1.0),
        "score_error": test_error,
        "exact_score": test.exact_score,
        "samples": len(validation.data) + len(test.data),
        "simulated_samples": len(validation.indices) + len(test.indices),
        "validation_samples": len(validation.data),
        "validation_loss": degradation,
        "validation_loss_error": error,
        "training_loss": training_degradation,
        "training_loss_high": training_degradation + training_error,
    }


def _add_upper_bounds(records: list[Record]) -> None:
    """Set `validation_loss_high` in one device's `records`, which are in order of shots.

    A small set often has no sample near the decision boundary, and then shows a degradation of
    0 with a standard error of 0. So the bound starts at one sample, and falls no faster than the
    variance of the shot noise.
    """
    bound_times_shots = records[0]["shots"] / records[0]["validation_samples"]
    for record in records:
        measured = record["validation_loss"] + record["validation_loss_error"]
        record["validation_loss_high"] = max(measured, bound_times_shots / record["shots"])
        bound_times_shots = record["validation_loss_high"] * record["shots"]


def _format_validation_degradation(record: Record) -> str:
    if "validation_loss" not in record:
        return ""
    return _format_points(record["validation_loss"], record["validation_loss_error"])


def _format_points(degradation: float, error: float | None) -> str:
    return f"{degradation / PERCENTAGE_POINT:.1f}" + (
        "" if error is None else f" ± {error / PERCENTAGE_POINT:.1f}"
    )


def _estimate_request_cost(
    model: Predictor, inputs: np.ndarray, runtime: Runtime, max_samples: int
) -> Cost:
    """Estimate the cost of `inputs` in one request, extrapolating from at most `max_samples`."""
    sample_count = min(max_samples, len(inputs))
    cost = estimate_inference_cost(
        model, inputs[np.arange(sample_count) * len(inputs) // sample_count], runtime, sample_count
    )
    if sample_count == len(inputs):
        return cost
    scale = len(inputs) / sample_count
    executions = math.ceil(cost.executions * scale)
    jobs = max(cost.jobs, math.ceil(executions / runtime.limits.executions))
    seconds = (cost.qpu_seconds - cost.jobs * JOB_OVERHEAD_SECONDS) * scale
    return Cost(executions, jobs, seconds + jobs * JOB_OVERHEAD_SECONDS)
