"""Job files: a model, its data and a device in one TOML file, estimated and run as a whole."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.run_directory import (
    DEFAULT_RUNS_DIRECTORY,
    JOURNAL_FILE,
    RunIdentity,
    find_version2_run,
    list_sibling_directories,
    read_json,
)
from qhybrid.files.version1.runs import compute_job_hash
from qhybrid.models.default_architecture import resolve_wide_circuit
from qhybrid.runtime import Cost, Runtime
from qhybrid.storage import save
from qhybrid.training.evaluation.metrics import Evaluation, evaluate
from qhybrid.training.evaluation.predictions import (
    build_prediction_records,
    build_scored_predictions,
    write_records,
)
from qhybrid.training.fitting import Step
from qhybrid.training.runs.backend_spec import BackendSpec
from qhybrid.training.runs.hardware import (
    estimate_inference_cost,
    estimate_training_cost,
    evaluate_on_backend,
    fit_on_backend,
)
from qhybrid.training.runs.run import Run, prepare, prepare_version
from qhybrid.training.runs.run_directory import CHECKPOINT_FILE, MODEL_FILE, PREDICTIONS_FILE
from qhybrid.training.spec import RunSpec, to_version1_tables

_RESULT_FILES = (MODEL_FILE, CHECKPOINT_FILE, PREDICTIONS_FILE, JOURNAL_FILE)


class DeviceSpec(BackendSpec):
    """The `[device]` table. docs/reference/cli.md explains each key."""

    backend: str = Field(default="fake_fez", pattern="^(fake_|ibm_|least_busy$)")


class JobSpec(RunSpec):
    """The settings of a job. Both tasks end by evaluating the test set on the device.

    "train" first trains there. "infer" takes a saved model, or first trains on what `train_on`
    names: the exact engine, or the device's emulator.
    """

    task: Literal["infer", "train"]
    train_on: Literal["engine", "twin"] = "engine"
    test_samples: int | None = Field(default=None, ge=1)
    device: DeviceSpec = DeviceSpec()

    @model_validator(mode="after")
    def _check_train_on(self) -> Self:
        if "train_on" in self.model_fields_set and (self.task == "train" or self.model.file):
            raise ValueError(
                'train_on needs task = "infer", and a model that is not from a file, '
                f"got task={self.task!r} and model.file={self.model.file}"
            )
        if self.training.gpu and (self.task == "train" or self.train_on == "twin"):
            raise ValueError(
                'gpu is for training on the exact engine, with task = "infer", '
                f"got task={self.task!r} and train_on={self.train_on!r}"
            )
        return self


class JobResult(NamedTuple):
    """The evaluation of the test set on the device and, if the circuits fit, on the engine."""

    device: Evaluation
    exact: Evaluation | None


@dataclass
class PreparedJob:
    """A job that is ready to be estimated and run in its run directory."""

    spec: JobSpec
    runtime: Runtime
    run: Run
    run_identity: RunIdentity
    directory: Path

    @classmethod
    def prepare(cls, spec: JobSpec, name: str = "job", **runtime_options: Any) -> Self:
        """Read the data, build the model and resolve the device, without submitting or writing."""
        stem = Path(DEFAULT_RUNS_DIRECTORY, f"{name}-{spec.device.backend}-")
        run_directory = spec.device.run_dir
        candidates = [run_directory] if run_directory else list_sibling_directories(stem)
        original_spec = spec
        spec = spec.model_copy(
            update={"model": resolve_wide_circuit(spec.model, spec.device.backend)}
        )
        task = spec.task if spec.train_on == "engine" else (spec.task, spec.train_on)

        def compute_job_fingerprint(run: Run) -> str:
            return compute_fingerprint(run, task, spec.device)

        run, legacy_directory = (
            _find_version1_job(original_spec, candidates)
            or find_version2_run(
                candidates, lambda: prepare_version(spec, 2), compute_job_fingerprint
            )
            or (prepare(spec), None)
        )
        fingerprint = compute_job_fingerprint(run)
        remedy = "Restore its data, model and settings, or choose another --run-dir"
        run_identity = RunIdentity(
            fingerprint, _RESULT_FILES, remedy, legacy_directory=legacy_directory
        )
        directory = (
            run_directory or legacy_directory or stem.with_name(stem.name + fingerprint[:6])
        ).absolute()
        runtime = spec.device.build_backend(
            spec.training.seed, run_dir=directory, **runtime_options
        )
        assert isinstance(runtime, Runtime)
        sample_count = min(spec.test_samples or len(run.test), len(run.test))
        indices = np.arange(sample_count) * len(run.test) // sample_count
        return cls(
            spec, runtime, replace(run, test=run.test.take(indices)), run_identity, directory
        )

    @property
    def has_training(self) -> bool:
        """Whether the job trains the model, on the device, its emulator or the engine."""
        return self.spec.task == "train" or self.spec.model.file is None

    def estimate_costs(self) -> dict[str, Cost]:
        """Estimate the cost of each stage that runs on the device."""
        run, costs = self.run, {}
        if self.spec.task == "train":
            gradient = self.spec.device.build_gradient(run.training.seed)
            costs["training"] = estimate_training_cost(run, self.runtime, gradient)
        costs["inference"] = estimate_inference_cost(
            run.model, run.test.inputs, self.runtime, len(run.test)
        )
        return costs

    def execute(self, on_step: Callable[[Step], None] | None = None) -> JobResult:
        """Run or resume the job, in the directory that `run_identity` has claimed."""
        run, checkpoint = self.run, self.directory / CHECKPOINT_FILE
        with self.runtime:
            if self.spec.task == "train":
                gradient = self.spec.device.build_gradient(run.training.seed)
                fit_on_backend(self.runtime, gradient, run, checkpoint, on_step)
            elif self.spec.train_on == "twin":
                fit_on_backend(self.runtime.twin(), None, run, checkpoint, on_step)
            elif self.has_training:
                run.fit(checkpoint=checkpoint, on_step=on_step)
            if self.has_training:
                save(run.model, self.directory / MODEL_FILE)
            on_device = evaluate_on_backend(self.runtime, run, len(run.test))
        records, exact = build_scored_predictions(run.model, run.test, on_device.outputs), None
        with suppress(MemoryError):
            exact = evaluate(run.model, run.test)
            for record, prediction in zip(
                records, build_prediction_records(run.model, exact.outputs), strict=True
            ):
                record.update({f"exact_{key}": value for key, value in prediction.items()})
        write_records(self.directory / PREDICTIONS_FILE, records)
        return JobResult(on_device, exact)


def _find_version1_job(spec: JobSpec, directories: list[Path]) -> tuple[Run, Path] | None:
    """Return the job as version 1 prepared it and its directory, if it is among `directories`."""
    by_fingerprint = {
        read_json(directory / "job.json").get("fingerprint"): directory for directory in directories
    }
    by_fingerprint.pop(None, None)
    if (
        not by_fingerprint
        or spec.train_on == "twin"
        or (tables := to_version1_tables(spec)) is None
    ):
        return None
    run = prepare_version(spec, 1)
    data = (run.train.inputs, run.train.targets, run.test.inputs, run.test.targets)
    device = spec.device.model_dump(mode="json", exclude_unset=True)
    directory = by_fingerprint.get(compute_job_hash(tables, spec.task, device, data))
    return (run, directory) if directory else None
