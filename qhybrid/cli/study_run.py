"""The options, progress display and output that the study commands share."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.progress import MofNCompleteColumn, ProgressColumn, Task
from rich.text import Text

from qhybrid.cli.output import format_option, get_stderr_console, print_notes, print_records
from qhybrid.cli.progress import create_transient_bar
from qhybrid.cli.spec_options import OptionTable, add_options

if TYPE_CHECKING:
    from qhybrid.studies import Findings, Runner, Status

DIRECTORY_TYPE = click.Path(file_okay=False, path_type=Path)
WORKER_COUNT_TYPE = click.IntRange(1, 1024)

_LOG_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class StudyOptions:
    """The shared options of one run of a study."""

    out: Path
    output_format: str
    workers: int = 1
    scheduler: str | None = None
    quick: bool = False
    seed: int = 0

    def run(
        self, run_trials: Callable[["Runner"], "Findings"], write_directory: Path | None = None
    ) -> "Findings":
        """Call `run_trials` with its progress on stderr, and print its findings.

        Their files go to `write_directory`, by default `out`.
        """
        from qhybrid.studies import Runner

        executor_options: dict[str, Any] = {"workers": self.workers, "scheduler": self.scheduler}
        with (
            _show_trial_progress() as show_status,
            Runner(self.out, **executor_options, on_progress=show_status) as runner,
        ):
            findings = run_trials(runner)
        print_notes([f"The trials took {_format_duration(runner.cpu_seconds)} of CPU time in all."])
        findings.write(write_directory or self.out)
        print_records(findings.table, self.output_format, title=findings.report.title)
        for claim in findings.report.judged:
            print_notes([f"{claim.verdict:>8}: {claim.statement}"])
        print_notes([f"Report: {self.out / 'report.html'}"])
        return findings


_OPTIONS: OptionTable = {
    "--quick": ("quick", bool, "A small preset that runs in under a minute."),
    "--seed": ("seed", click.IntRange(0, 2**31), "Sets every random choice. Default: 0."),
    "--out": ("out", DIRECTORY_TYPE, "The output directory. Default: runs/study-NAME[-quick]."),
    "--workers": ("workers", WORKER_COUNT_TYPE, "Local processes, one core each. Default: 1."),
    "--scheduler": ("scheduler", str, "A Dask scheduler's address, or its .json file."),
}


def add_study_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options, and pass them as the one argument `study`."""

    @functools.wraps(function)
    def call_with_study_options(**options: Any) -> None:
        explicit_options = {
            field.name: value
            for field in fields(StudyOptions)
            if (value := options.pop(field.name))
        }
        suffix = "-quick" if "quick" in explicit_options else ""
        name = f"study-{click.get_current_context().info_name}{suffix}"
        explicit_options.setdefault("out", Path("runs", name))
        function(study=StudyOptions(**explicit_options), **options)

    return add_options(_OPTIONS, format_option(call_with_study_options))


class _TimeRemainingColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"about {_format_duration(task.fields['end'] - time.monotonic())} left")


@contextmanager
def _show_trial_progress() -> Iterator[Callable[["Status"], None]]:
    """Show a bar on a terminal, and otherwise a periodic line, as for a batch job's log."""
    console, last_log_time = get_stderr_console(), 0.0
    bar = create_transient_bar(MofNCompleteColumn(), _TimeRemainingColumn())
    task = bar.add_task("", visible=False, end=0.0)

    def show_status(status: "Status") -> None:
        nonlocal last_log_time
        now, is_finished = time.monotonic(), status.done == status.total
        counts: dict[str, Any] = {"completed": status.done, "total": status.total}
        end_time = now + status.seconds_left
        bar.update(task, description=status.title, visible=not is_finished, end=end_time, **counts)
        is_due = status.done == status.reused or now - last_log_time > _LOG_INTERVAL_SECONDS
        if status.total and (is_finished or (is_due and not console.is_terminal)):
            line = f"{status.title}: {status.done} of {status.total} trials"
            line += f" ({status.reused} stored earlier)" if status.reused else ""
            line += "" if is_finished else f", about {_format_duration(status.seconds_left)} left"
            print_notes([line])
            last_log_time = now

    with bar:
        yield show_status


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(max(seconds, 0))))
