"""The only path from a command to a device: estimate, confirm, and report the usage."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, cast

import click
from rich.logging import RichHandler

from qhybrid.cli.output import get_stderr_console, print_notes

if TYPE_CHECKING:
    from qhybrid.program.backend import Backend
    from qhybrid.runtime import Cost, Runtime

yes_option = click.option("--yes", "-y", is_flag=True, help="Use a real device without asking.")
resubmit_option = click.option(
    "--resubmit-cancelled", is_flag=True, help="Submit again the jobs that you cancelled."
)


@contextmanager
def confirm_cost(
    backend: "Backend | None",
    estimate_cost: Callable[["Runtime"], "Cost"],
    claim: AbstractContextManager[None] | None = None,
    *,
    yes: bool,
) -> Iterator[AbstractContextManager[object]]:
    """Confirm the cost of using `backend`, and only then enter `claim`.

    Yields the context of a device's batch or session. A session is billed by wall-clock time,
    so that context should enclose only the device's work.
    """
    if backend is not None and backend.get_capabilities().has_cost_estimate:
        # Of the backends that a command can create, only a Runtime has a cost.
        runtime = cast("Runtime", backend)
        _request_approval(runtime, estimate_cost(runtime), yes=yes)
        with claim or nullcontext(), _report_usage(runtime):
            yield runtime
    else:
        with claim or nullcontext():
            yield nullcontext()


def _request_approval(runtime: "Runtime", cost: "Cost", *, yes: bool) -> None:
    """Print `cost`, reject it if it exceeds the budget or quota, and prompt unless `yes`."""
    runtime.check(cost)
    quota_seconds = runtime.quota_seconds()
    quota_text = (
        "" if quota_seconds is None else f" The account has {quota_seconds:,.0f} seconds left."
    )
    print_notes([f"Estimate on {runtime.name}: {cost}.{quota_text}"])
    if runtime.usage.jobs:
        print_notes([f"The run directory already holds {runtime.usage}; those are not repeated."])
    if runtime.is_real and not yes:
        question = f"Spend up to {runtime.budget_seconds:,g} QPU seconds on {runtime.name}?"
        click.confirm(question, abort=True, err=True)


@contextmanager
def _report_usage(runtime: "Runtime") -> Iterator[None]:
    """Log each real job's id and state, and print the usage however the block ends."""
    logger = logging.getLogger("qhybrid.runtime")
    handler, level = (
        RichHandler(console=get_stderr_console(), show_level=False, show_path=False),
        logger.level,
    )
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if runtime.is_real else logging.WARNING)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        if runtime.is_real:
            print_notes([f"Spent on {runtime.name}: {runtime.usage}."])
