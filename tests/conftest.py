import gc
import os

import pytest

# The suite runs one process for each core, so more threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Their tests are long, and one that started last would leave the other cores idle.
FIRST = {"test_docs.py", "test_processes.py", "test_executors.py", "test_inlining.py"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in FIRST)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    # No test starts before all workers have collected, so here they can share the compiling.
    if worker := getattr(session.config, "workerinput", None):
        index = int(worker["workerid"].removeprefix("gw"))
        for precision in ["float32", "float64"][index :: worker["workercount"]]:
            compile_kernels(precision)
    # The libraries' objects never become garbage, and the tests' can wait.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_unconfigure():
    # Triton reports a leak of whatever is still frozen at the exit.
    gc.unfreeze()


def compile_kernels(precision):
    import numpy as np

    from qhybrid.engine.cpu import worker as exact
    from qhybrid.engine.noisy import worker as noisy

    for engine in (exact, noisy):
        engine.compile_worker(np.dtype(precision))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
