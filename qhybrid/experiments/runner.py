"""The runner, which executes trials in rounds and reuses stored results."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from qhybrid.experiments.executors import DaskExecutor, ProcessExecutor, SerialExecutor
from qhybrid.experiments.result_store import ResultStore
from qhybrid.experiments.trial import Result, Trial
from qhybrid.files.fingerprint import compute_fingerprint


class Status(NamedTuple):
    """The progress of a round.

    Attributes:
        title: The title that was passed to `Runner.run`.
        done: The number of completed trials.
        total: The number of distinct trials in the round.
        reused: The number of completed trials whose results were already stored.
        seconds_left: The estimated remaining time of the round.
    """

    title: str
    done: int
    total: int
    reused: int
    seconds_left: float


class Runner:
    """Runs trials and stores each result on completion. Use it as a context manager.

    Args:
        folder: The run directory. Results are stored in its subdirectory `trials`. Default: a
            temporary directory.
        workers: The number of local processes. With 1, trials run in this process.
        scheduler: The address or the scheduler file (`.json`) of a Dask scheduler.
        on_progress: Called with a `Status` at the start of each round and after each trial.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        workers: int = 1,
        scheduler: str | None = None,
        on_progress: Callable[[Status], None] | None = None,
    ) -> None:
        if workers < 1:
            raise ValueError(f"workers must be at least 1, got {workers}")
        if scheduler and workers > 1:
            raise ValueError(
                f"expected either workers or a scheduler, got workers={workers} and "
                f"scheduler={scheduler!r}: a cluster has its own workers"
            )
        self._workers, self._scheduler, self._on_progress = workers, scheduler, on_progress
        self._temporary_directory: tempfile.TemporaryDirectory[str] | None = None
        if folder is None:
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="qhybrid-")
            folder = self._temporary_directory.name
        self.folder = Path(folder)
        self._store = ResultStore(self.folder / "trials")
        self._executor: SerialExecutor | None = None
        self._cpu_seconds: dict[str, float] = {}

    @property
    def cpu_seconds(self) -> float:
        """The total CPU time of the trials requested so far, including the reused ones."""
        return sum(self._cpu_seconds.values())

    def run(self, trials: Iterable[Trial], title: str = "Trials") -> list[Result]:
        """Run one round of independent trials. Call it again for trials that depend on these.

        Args:
            trials: The trials. Stored ones are skipped, and duplicates run once.
            title: The name of the round in progress reports.

        Returns:
            The results, in the order of `trials`. They are read back from JSON, so tuples become
            lists and keys become strings.
        """
        trials = list(trials)
        digests = {trial: compute_fingerprint(trial.record) for trial in trials}
        unique_trials = {digest: trial for trial, digest in digests.items()}.values()
        results: dict[str, Result] = {}

        def load_result(trial: Trial) -> bool:
            if stored := self._store.read(trial):
                results[digests[trial]], self._cpu_seconds[trial.key] = stored
            return stored is not None

        def report_progress(seconds_left: float) -> None:
            if self._on_progress:
                self._on_progress(
                    Status(title, len(results), len(unique_trials), reused, seconds_left)
                )

        pending = sorted(
            (trial for trial in unique_trials if not load_result(trial)),
            key=lambda trial: -trial.cost,
        )
        reused, total_cost = len(results), sum(trial.cost for trial in pending)
        if not pending:
            report_progress(0.0)
            return [results[digests[trial]] for trial in trials]
        self._executor = self._executor or self._create_executor()
        worker_count = min(self._executor.worker_count, len(pending))
        report_progress(total_cost / worker_count)
        start, completed_cost, cpu_seconds = time.monotonic(), 0.0, 0.0
        try:
            for trial, outcome in self._executor.run(pending):
                self._store.write(trial, outcome)
                load_result(trial)
                completed_cost = completed_cost + trial.cost
                cpu_seconds = cpu_seconds + outcome.cpu_seconds
                # Wall time includes the unfinished trials, so early in a round it overestimates the
                # time per unit of cost.
                is_early = len(results) - reused < 2 * worker_count
                elapsed = cpu_seconds / worker_count if is_early else time.monotonic() - start
                report_progress(
                    max(total_cost - completed_cost, 0.0) * elapsed / (completed_cost or 1.0)
                )
        except BaseException:
            self._close_executor()
            raise
        return [results[digests[trial]] for trial in trials]

    def run_keyed[K](self, trials: Mapping[K, Trial], title: str = "Trials") -> dict[K, Result]:
        """Run one round like `run`, and return each result under the key of its trial.

        Args:
            trials: The trials, by any hashable key.
            title: The name of the round in progress reports.
        """
        return dict(zip(trials, self.run(trials.values(), title), strict=True))

    def _create_executor(self) -> SerialExecutor:
        if self._scheduler:
            return DaskExecutor(self._scheduler)
        return ProcessExecutor(self._workers) if self._workers > 1 else SerialExecutor()

    def _close_executor(self) -> None:
        if self._executor:
            self._executor.close()
        self._executor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_executor()
        if self._temporary_directory:
            self._temporary_directory.cleanup()
