"""`qhybrid submit`."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qhybrid.cli.backends import add_backend_options
from qhybrid.cli.cost_confirmation import confirm_cost, resubmit_option, yes_option
from qhybrid.cli.estimate import job_argument, read_job
from qhybrid.cli.output import (
    format_option,
    prefix_keys,
    print_notes,
    print_records,
)
from qhybrid.cli.progress import show_training_progress

if TYPE_CHECKING:
    from qhybrid.training.runs.job_file import JobResult, PreparedJob


@click.command()
@job_argument
@add_backend_options
@yes_option
@click.option("--detach", is_flag=True, help="Submit an inference job and return at once.")
@resubmit_option
@format_option
def command(
    job_file: Path,
    output_format: str,
    yes: bool,
    detach: bool,
    resubmit_cancelled: bool,
    backend: dict[str, Any],
) -> None:
    """Run JOB_FILE on an IBM device or its model.

    The same command resumes an interrupted run, and pays for no job twice. For fresh shots,
    give another --run-dir. Options override the settings in the file's [device] table.
    """
    from qhybrid.runtime import Cost, Detached

    job = read_job(job_file, backend, detach=detach, resubmit_cancelled=resubmit_cancelled)
    if detach and job.spec.task == "train":
        raise ValueError("--detach is for inference: each step of training needs the one before")
    job.run_identity.check_directory(job.directory)
    cost, claim = (
        sum(job.estimate_costs().values(), Cost()),
        job.run_identity.claim_directory(job.directory),
    )
    try:
        with (
            confirm_cost(job.runtime, lambda _: cost, claim, yes=yes),
            show_training_progress() if job.has_training else nullcontext() as on_step,
        ):
            scores = _compute_scores(job, job.execute(on_step))
    except Detached as detached:
        print_notes([f"{detached}. For the results, run the same command without --detach."])
        scores = {}
    record = {"device": job.runtime.name, "samples": len(job.run.test)}
    record |= {"held_out": job.run.is_held_out, **scores, **asdict(job.runtime.usage)}
    print_records([record | {"run_dir": str(job.directory)}], output_format, transpose=True)


def _compute_scores(job: "PreparedJob", outcome: "JobResult") -> dict[str, Any]:
    """Compute the scores on the device, on the engine, and of the constant baseline."""
    from qhybrid.training.evaluation.metrics import compute_baseline_scores, compute_scores

    run = job.run
    device_scores = compute_scores(run.model, run.test, outcome.device.outputs)
    exact_scores = (
        compute_scores(run.model, run.test, outcome.exact.outputs) if outcome.exact else {}
    )
    exact_scores = prefix_keys("exact", dict.fromkeys(device_scores) | exact_scores)
    return (
        device_scores
        | exact_scores
        | prefix_keys("guess", compute_baseline_scores(run.train, run.test))
    )
