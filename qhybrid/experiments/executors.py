"""Executors that run trials in this process, in local worker processes, or on a Dask cluster."""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np

from qhybrid.experiments.trial import Shared, Trial, TrialCall, TrialOutcome, execute_call

CompletedTrials = Iterator[tuple[Trial, TrialOutcome]]

_RESUME_HINT = "Finished trials are stored: run the same command again to resume"

_log = logging.getLogger("qhybrid.studies")


class SerialExecutor:
    """Runs trials sequentially in this process."""

    worker_count = 1

    def run(self, trials: Sequence[Trial]) -> CompletedTrials:
        """Yield each of `trials` with its outcome, in order of completion."""
        for trial in trials:
            arrays = {name: shared.array for name, shared in trial.data.items()}
            yield trial, execute_call(trial.call, arrays)

    def close(self) -> None:
        """Cancel the running trials and release the executor's resources."""


class ProcessExecutor(SerialExecutor):
    """Runs trials in local worker processes, which memory-map one temporary copy of each array."""

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        context = multiprocessing.get_context("spawn")
        self._array_directory = tempfile.TemporaryDirectory(
            prefix="qhybrid-", ignore_cleanup_errors=True
        )
        self._worker_connection, self._parent_connection = context.Pipe(duplex=False)
        arguments = self._worker_connection, self._array_directory.name
        self._pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, arguments)

    def run(self, trials: Sequence[Trial]) -> CompletedTrials:
        """Yield each of `trials` with its outcome, in order of completion."""
        try:
            futures = {}
            for trial in trials:
                paths = {name: self._write_array(shared) for name, shared in trial.data.items()}
                futures[self._pool.submit(_execute_with_mapped_arrays, trial.call, paths)] = trial
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
        except BrokenProcessPool as error:
            raise RuntimeError(
                f"a worker process died, perhaps for lack of memory. {_RESUME_HINT}"
            ) from error

    def _write_array(self, shared: Shared) -> Path:
        path = Path(self._array_directory.name, f"{shared.digest}.npy")
        if not path.exists():
            np.save(path, shared.array)
        return path

    def close(self) -> None:
        """Terminate the workers, and delete the temporary arrays."""
        self._parent_connection.close()
        self._pool.shutdown()
        self._worker_connection.close()
        self._array_directory.cleanup()


def _initialize_worker(connection: Connection, array_directory: str) -> None:
    """Make this worker exit when the parent closes `connection` or is killed."""

    def exit_with_parent() -> None:
        wait([connection])
        shutil.rmtree(array_directory, ignore_errors=True)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _execute_with_mapped_arrays(call: TrialCall, paths: dict[str, Path]) -> TrialOutcome:
    return execute_call(call, {name: np.load(path, mmap_mode="r") for name, path in paths.items()})


class DaskExecutor(SerialExecutor):
    """Runs trials on a Dask cluster. Workers need no shared file system, and may join or leave."""

    def __init__(self, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise RuntimeError(
                f"scheduler={scheduler!r} requires Dask: install the extra [cluster]"
            ) from error
        is_file = scheduler.endswith(".json")
        if is_file and not Path(scheduler).is_file():
            raise FileNotFoundError(f"the scheduler file {scheduler} does not exist")
        location = {"scheduler_file" if is_file else "address": scheduler}
        try:
            self._client = Client(**location, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OSError(f"no Dask scheduler responds at {scheduler}: {error}") from error
        self._array_futures: dict[str, Any] = {}
        worker_count = len(self._client.nthreads())
        if not worker_count:
            _log.warning("the scheduler has no workers yet; trials start when one joins")
        self.worker_count = max(worker_count, 1)

    def run(self, trials: Sequence[Trial]) -> CompletedTrials:
        """Yield each of `trials` with its outcome, in order of completion."""
        import distributed
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            futures = {}
            for rank, trial in enumerate(trials):
                arrays = {name: self._upload_array(shared) for name, shared in trial.data.items()}
                task = _OpaqueCall(trial.call), arrays
                future = self._client.submit(
                    _execute_opaque_call, *task, pure=False, priority=-rank
                )
                futures[future] = trial
            for future in distributed.as_completed(list(futures), loop=self._client.loop):
                yield futures.pop(future), future.result()
        except distributed.KilledWorker as error:
            raise RuntimeError(
                f"several workers died on one trial, perhaps for lack of memory. {_RESUME_HINT}"
            ) from error
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise RuntimeError(
                f"the scheduler was lost, or cancelled a trial. {_RESUME_HINT}"
            ) from error

    def _upload_array(self, shared: Shared) -> Any:
        """Return a future of the array `shared`, uploading it on first use.

        It is submitted as a task, which the scheduler can recompute. Scattered data would be lost
        with its workers.
        """
        if shared.digest not in self._array_futures:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                key = f"shared-{shared.digest}"
                self._array_futures[shared.digest] = self._client.submit(
                    np.asarray, shared.array, key=key
                )
        return self._array_futures[shared.digest]

    def close(self) -> None:
        """Disconnect from the scheduler, which cancels this run's trials."""
        self._client.close()


class _OpaqueCall:
    """A wrapper that keeps Dask from traversing a call's settings for tasks and keys."""

    def __init__(self, call: TrialCall) -> None:
        self.call = call


def _execute_opaque_call(wrapped: _OpaqueCall, arrays: dict[str, np.ndarray]) -> TrialOutcome:
    return execute_call(wrapped.call, arrays)
