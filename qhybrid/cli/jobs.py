"""`qhybrid jobs`."""

from datetime import datetime
from pathlib import Path

import click

from qhybrid.cli.output import format_option, print_notes, print_records

_run_dir_argument = click.argument(
    "run_dir", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
_instance_option = click.option(
    "--instance", metavar="CRN", help="The instance to sign in to. Default: the account's."
)


@click.group()
def command() -> None:
    """List, collect and cancel the jobs of a run directory."""


@command.command("list")
@_run_dir_argument
@format_option
def print_stored_jobs(run_dir: Path, output_format: str) -> None:
    """Show the jobs as last seen. Needs no account."""
    _print_jobs(run_dir, output_format)


@command.command("collect")
@_run_dir_argument
@click.option("--wait", is_flag=True, help="Wait until every job has ended.")
@_instance_option
@format_option
def collect_and_print_jobs(
    run_dir: Path, wait: bool, instance: str | None, output_format: str
) -> None:
    """Fetch finished jobs into the journal, where the command that made them will find them."""
    from qhybrid.runtime.execution.job_management import collect_jobs

    collect_jobs(run_dir, wait=wait, instance=instance)
    _print_jobs(run_dir, output_format)


@command.command("cancel")
@_run_dir_argument
@click.argument("job_ids", nargs=-1)
@_instance_option
@format_option
def cancel_and_print_jobs(
    run_dir: Path, job_ids: tuple[str, ...], instance: str | None, output_format: str
) -> None:
    """Cancel the named jobs, or all that are still in flight."""
    from qhybrid.runtime.execution.job_management import cancel_jobs

    cancel_jobs(run_dir, job_ids, instance=instance)
    _print_jobs(run_dir, output_format)


def _print_jobs(run_dir: Path, output_format: str) -> None:
    from qhybrid.runtime.execution.job_management import list_jobs

    records = [
        {
            "job": entry.job_id,
            "device": entry.device,
            "state": entry.state,
            "posted": datetime.fromtimestamp(entry.posted_at)
            .astimezone()
            .isoformat(" ", "seconds"),
            "executions": entry.executions,
            "estimated_seconds": entry.estimated_seconds,
            "charged_seconds": entry.charged_seconds,
            "charged_units": entry.charged_units,
            "reason": entry.reason,
        }
        for entry in list_jobs(run_dir)
    ]
    if not records:
        print_notes([f"{run_dir} has no jobs yet."])
    print_records(records, output_format)
