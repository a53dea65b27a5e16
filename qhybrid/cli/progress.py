"""Progress bars."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from qhybrid.cli.output import get_stderr_console

if TYPE_CHECKING:
    from qhybrid.training import Step


def create_transient_bar(*columns: ProgressColumn) -> Progress:
    """Create a bar with `columns` on stderr. Only a terminal shows it, and clears it at the end."""
    console, title = get_stderr_console(), TextColumn("{task.description}", markup=False)
    return Progress(
        title,
        BarColumn(),
        *columns,
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


@contextmanager
def show_training_progress() -> Iterator[Callable[["Step"], None]]:
    """Show a bar on stderr, and yield the `on_step` callback that advances it."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(
        *columns, console=get_stderr_console(), refresh_per_second=5, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting (the first run compiles the kernels)", total=None)
        latest_steps: deque[Step] = deque(maxlen=1)
        next_update_time = 0.0

        def update_bar() -> None:
            for step in list(latest_steps):
                text = f"Epoch {step.epoch}, loss {step.loss:.3f}"
                bar.update(task, description=text, completed=step.done, total=step.total)

        def on_step(step: "Step") -> None:
            nonlocal next_update_time
            latest_steps.append(step)
            # An update would take a tenth of a small model's step.
            if (now := time.monotonic()) >= next_update_time:
                next_update_time = now + 0.05
                update_bar()

        yield on_step
        update_bar()
        bar.update(task, visible=bar.tasks[0].total is not None)  # A finished run takes no step.


@contextmanager
def show_inference_progress(title: str) -> Iterator[None]:
    """Show `title`, with a bar that advances as a model or a reducer processes batches."""
    from qhybrid.models.predictor import batch_progress_callback

    with create_transient_bar(TimeRemainingColumn()) as bar:
        task = bar.add_task(title, total=None)
        token = batch_progress_callback.set(
            lambda done, total: bar.update(task, completed=done, total=total)
        )
        try:
            yield
        finally:
            batch_progress_callback.reset(token)
