import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

import qhybrid as qh
from qhybrid.engine.cpu import threads
from qhybrid.engine.cpu.contention import TeamLimit
from qhybrid.engine.thread_limits import limit_blas_threads, limit_torch_threads
from qhybrid.models import infer
from qhybrid.training import TrainingSpec, fit, fit_restarts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs torch's GNU OpenMP")


@pytest.fixture(autouse=True)
def _use_four_threads():
    previous = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    count = torch.get_num_threads()
    torch.set_num_threads(previous)
    assert count == 4


class ThreadRecorder(nn.Module):
    """Records torch's and the engine's thread counts."""

    def __init__(self):
        super().__init__()
        self.counts = set()

    def forward(self, inputs):
        self.counts.add((torch.get_num_threads(), threads.get_available_thread_count()))
        return inputs


def train_once(model, inputs):
    fit(model, inputs, torch.arange(len(inputs)) % 2, TrainingSpec(epochs=1))


def train_restarts(model, inputs):
    fit_restarts([model], inputs, torch.arange(len(inputs)) % 2, TrainingSpec(epochs=1))


@pytest.mark.parametrize("run", [infer, train_once, train_restarts])
@pytest.mark.parametrize(("width", "expected"), [(10, 1), (6000, 4)])
def test_only_small_model_limits_torch_to_one_thread(run, width, expected):
    model = nn.Sequential(ThreadRecorder(), nn.Linear(width, 2))
    run(model, torch.zeros(50, width))
    assert (expected, 4) in model[0].counts
    assert {engine_count for _, engine_count in model[0].counts} == {4}


def test_convolution_workload_scales_with_pixel_count():
    model = nn.Sequential(ThreadRecorder(), nn.Conv2d(1, 64, 5))
    infer(model, torch.zeros(1, 1, 8, 8))
    infer(model, torch.zeros(1, 1, 110, 110))
    assert model[0].counts == {(1, 4), (4, 4)}


def test_model_on_aer_keeps_thread_count():
    layer = qh.QuantumLayer(qh.circuits.sel(2, 1), backend=qh.Aer())
    model = nn.Sequential(ThreadRecorder(), layer)
    infer(model, torch.zeros(1, 2))
    assert model[0].counts == {(4, 4)}


def test_limit_is_thread_local_nestable_and_restored_on_error():
    with pytest.raises(KeyError), limit_torch_threads(is_small=True):  # noqa: PT012
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.get_num_threads).result() == 4
        with limit_torch_threads(is_small=False):
            assert torch.get_num_threads() == 4
        assert torch.get_num_threads() == 1
        raise KeyError


def test_blas_is_limited_only_for_small_work():
    blas = ThreadpoolController().select(prefix="libscipy_openblas")
    with blas.limit(limits=2):
        for is_small, expected in [(True, 1), (False, 2)]:
            with limit_blas_threads(is_small=is_small):
                assert {library["num_threads"] for library in blas.info()} == {expected}


def simulate_calls(limit, start, end, wait_seconds):
    """Return the team sizes of 0.1 ms calls, which are 0.5 ms apart and ask for 8 threads."""
    now, counts = start, []
    while now < end:
        counts.append(count := limit.limit_count(8, now))
        now += 0.0006 + wait_seconds * (count > 1)
        if count > 1:
            limit.record_region(count, 0.0001, wait_seconds, now)
    return np.array(counts)


def test_the_team_shrinks_under_contention_and_recovers():
    limit = TeamLimit()
    assert set(simulate_calls(limit, 0, 2, 0.00012)) == {8}
    assert np.mean(simulate_calls(limit, 2, 7, 0.004) > 1) < 0.01
    assert simulate_calls(limit, 7, 9, 0.00012)[-1] == 8


def test_a_stalled_barrier_shrinks_the_team_of_short_calls_only(monkeypatch):
    counts, clock = [], [0.0]

    def stall():
        clock[0] += 0.01

    entries = lambda address, argument, count: counts.append(count), stall
    monkeypatch.setattr(threads, "_find_openmp_functions", lambda: entries)
    monkeypatch.setattr(threads, "_team_limit", TeamLimit())
    monkeypatch.setattr(threads, "perf_counter", lambda: clock[0])
    function = SimpleNamespace(address=0, ctypes=lambda _: None)
    for cycles in (10**5, 10**5, 10**5, 10**10):
        threads.run_on_threads(function, 0, 4, cycles)
    assert counts == [4, 2, 4]
