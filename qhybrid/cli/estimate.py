"""`qhybrid estimate`, and the reading of a job file, which it shares with `submit`."""

import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qhybrid.cli.backends import add_backend_options
from qhybrid.cli.output import format_option, get_stderr_console, print_notes, print_records
from qhybrid.cli.spec_options import CommaList

if TYPE_CHECKING:
    from qhybrid.training.advice.recommendation import Advice
    from qhybrid.training.runs.job_file import JobSpec, PreparedJob

job_argument = click.argument(
    "job_file", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)


def read_job(path: Path, device_options: dict[str, Any], **runtime_options: Any) -> "PreparedJob":
    """Read the job file at `path`. `device_options` override its `[device]` table."""
    from qhybrid.spec import read_spec
    from qhybrid.training.runs.job_file import JobSpec

    return _prepare_job(read_spec(path, JobSpec), path.stem, device_options, **runtime_options)


def _prepare_job(
    spec: "JobSpec", name: str, device_options: dict[str, Any], **runtime_options: Any
) -> "PreparedJob":
    from qhybrid.spec import make_spec
    from qhybrid.training.runs.job_file import DeviceSpec, PreparedJob

    excluded_keys = (
        {"spsa_directions"} if device_options.get("gradient", "spsa") != "spsa" else None
    )
    settings = spec.device.model_dump(exclude_unset=True, exclude=excluded_keys) | device_options
    spec = spec.model_copy(update={"device": make_spec(settings, DeviceSpec)})
    job = PreparedJob.prepare(spec, name, **runtime_options)
    print_notes(job.run.notes)
    return job


@click.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@add_backend_options
@click.option(
    "--advice/--no-advice",
    default=None,
    help="Print only the advice on shots and devices, or only the price. Default: both.",
)
@click.option(
    "--devices",
    type=CommaList(),
    help="Further device models for the advice. Default: fake_fez,fake_marrakesh,fake_kingston.",
)
@click.option(
    "--advice-samples",
    type=click.IntRange(min=2),
    help="Samples to simulate for the advice. Default: as many as are quick, up to 1,000.",
)
@format_option
def command(
    source: Path,
    backend: dict[str, Any],
    advice: bool | None,
    devices: list[str] | None,
    advice_samples: int | None,
    output_format: str,
) -> None:
    """Price SOURCE in executions, jobs and QPU seconds. Submits nothing.

    SOURCE is a job file, or the directory or model of a training run, whose test samples are then
    priced. A trained model also gets its score and price for several devices and numbers of shots.
    Options override the settings in a job file's [device] table.
    """
    from qhybrid.cli.train import check_device_model
    from qhybrid.runtime import Cost

    for name in devices or ():
        check_device_model(name, "--devices")
    # A real device requires a budget, although none is spent here.
    if source.is_dir() or source.suffix == ".qh":
        job = _prepare_job(_build_inference_spec(source), "job", backend, budget_seconds=1)
    else:
        job = read_job(source, backend, budget_seconds=1)
    if job.has_training and (advice or devices is not None or advice_samples):
        raise ValueError('advice needs a trained model: a job with task = "infer" and a model file')
    if not advice:
        costs = job.estimate_costs()
        costs["total"] = sum(costs.values(), Cost())
        records = [{"stage": stage} | asdict(cost) for stage, cost in costs.items()]
        title = f"{job.runtime.name}, {job.runtime.shots} shots"
        print_records(records, output_format, title=title)
    if advice is False or job.has_training:
        return
    recommendation = _compute_advice(job, devices, advice_samples)
    if advice and output_format != "table":
        print_records(recommendation.table, output_format)
    else:
        # With JSON or CSV, stdout holds only the estimate.
        with nullcontext() if output_format == "table" else redirect_stdout(sys.stderr):
            print_records(recommendation.shown, "table", title="Shots and devices")
    print_notes([str(recommendation)])


def _build_inference_spec(source: Path) -> "JobSpec":
    """Build the job that runs a training run's model on its held-out samples."""
    from qhybrid.files import version2
    from qhybrid.files.run_directory import read_json
    from qhybrid.files.version1.runs import migrate_settings
    from qhybrid.spec import make_spec
    from qhybrid.training.runs.job_file import JobSpec
    from qhybrid.training.runs.run_directory import MODEL_FILE, SETTINGS_FILE

    model_path = (source / MODEL_FILE if source.is_dir() else source).absolute()
    settings = read_json(model_path.with_name(SETTINGS_FILE))
    if not model_path.exists() or not {"data", "model", "training"} <= settings.keys():
        raise ValueError(
            f"{model_path.parent} lacks the {SETTINGS_FILE if model_path.exists() else MODEL_FILE} "
            "of qhybrid train. "
            'Name the model and its data in a job file, with task = "infer"'
        )
    data = (migrate_settings(settings) if settings.get("version") == 1 else settings)["data"]
    if settings.get("version") == 2:
        data = version2.SETTINGS["data"] | data
    return make_spec({"task": "infer", "data": data, "model": {"file": str(model_path)}}, JobSpec)


def _compute_advice(job: "PreparedJob", devices: list[str] | None, samples: int | None) -> "Advice":
    from qhybrid.training.advice.recommendation import DEVICES, advise

    run, seed = job.run, job.run.training.seed
    runtimes: list[Any] = [job.runtime]
    with get_stderr_console().status("Trying shots and devices"):
        for name in dict.fromkeys(DEVICES if devices is None else devices):
            if name != job.runtime.name:
                device_spec = job.spec.device.model_copy(update={"backend": name, "instance": None})
                runtimes.append(device_spec.build_backend(seed, run_dir=None))
        return advise(run.model, run.train, run.test, runtimes, samples=samples, seed=seed)
