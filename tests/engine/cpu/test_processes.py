"""The CPU kernels in threads, in other processes and on other instruction sets."""

import importlib
import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid.engine.cpu import threads, worker
from qhybrid.engine.cpu.memory import get_float_pointer, make_null_pointer
from qhybrid.engine.cpu.simd import VECTOR_BYTES, load, store, swap_lanes


def run_training_step(seed):
    layer = qh.QuantumLayer(qh.circuits.sel(8, 2), seed=seed)
    values = layer(torch.rand(300, 8, generator=torch.Generator().manual_seed(seed)))
    values.square().sum().backward()
    return values.tolist(), layer.weight.grad.tolist()


def get_cache_hits():
    return worker.compile_worker(np.dtype("float32")).cache_hits


@pytest.fixture
def three_threads():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(previous_count)


@pytest.fixture(scope="module")
def serial():
    return [run_training_step(seed) for seed in range(4)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds of torch use GNU OpenMP")
def test_torch_exports_openmp_entry_points():
    assert threads._find_openmp_functions(), "the kernels would fall back to slower Python threads"


@pytest.mark.usefixtures("three_threads")
class TestDeterminism:
    def test_from_python_threads(self, serial):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(run_training_step, range(4))) == serial

    def test_without_openmp(self, serial, monkeypatch):
        monkeypatch.setattr(threads, "_find_openmp_functions", lambda: None)
        assert run_training_step(0) == serial[0]

    @pytest.mark.slow
    @pytest.mark.parametrize("method", ["fork", "spawn"])
    def test_in_a_process_pool(self, serial, method):
        assert run_training_step(0) == serial[0]
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context(method)) as pool:
            assert pool.submit(run_training_step, 1).result(timeout=200) == serial[1]
            if method == "spawn":
                assert pool.submit(get_cache_hits).result(timeout=200) == 1

    @pytest.mark.slow
    def test_in_data_loader_workers(self, serial):
        assert run_training_step(0) == serial[0]
        loader = torch.utils.data.DataLoader(
            range(4), batch_size=None, collate_fn=run_training_step, num_workers=2, timeout=200
        )
        assert list(loader) == serial


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache directory differs by system")
@pytest.mark.parametrize("has_home", [True, False])
def test_read_only_install_uses_user_cache_directory(tmp_path, monkeypatch, has_home):
    (tmp_path / "installed.py").write_text("def worker(address):\n    return address + 1\n")
    # Permissions do not stop root, but a file at the directory's path does.
    (tmp_path / "__pycache__").touch()
    if not has_home:
        (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "installed", raising=False)
    source = importlib.import_module("installed").worker
    functions = [threads.compile_for_threads(source) for _ in range(2)]
    assert [function.ctypes(1) for function in functions] == [2, 2]
    assert [function.cache_hits for function in functions] == [0, has_home]
    assert bool(list(tmp_path.glob("cache/**/*.nbc"))) == has_home


@numba.njit
def swap_in_place(address, zero, mask):
    vector = get_float_pointer(make_null_pointer(zero), address, 0)
    store(vector, 0, swap_lanes(load(vector, 0), mask))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lanes_swap(dtype):
    lanes = np.arange(VECTOR_BYTES // dtype().itemsize)
    for mask in lanes:
        # Torch aligns its memory for the widest vectors.
        vector = torch.tensor(lanes.astype(dtype))
        swap_in_place(vector.data_ptr(), dtype(0), mask)
        assert vector.tolist() == list(lanes ^ mask)


SINGLE_DTYPE_SCRIPT = """
import sys, pytest, torch
from tests.engine.cpu.test_random_circuits import TOLERANCE
del TOLERANCE[getattr(torch, sys.argv[1])]
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("name", "features", "skipped_dtype"),
    [("haswell", "+avx,+avx2,+fma", "float64"), ("nehalem", "", "float32")],
)
def test_other_instruction_sets(name, features, skipped_dtype, pytestconfig, tmp_path):
    """The two builds differ only in how lanes swap, so each compiles one precision's kernels."""
    circuit_tests = Path(__file__).with_name("test_random_circuits.py")
    tests = [
        f"{__file__}::test_lanes_swap",
        f"{circuit_tests}::test_fusable_gates",
        f"{circuit_tests}::test_small_blocks_and_tables_without_saved_states",
    ]
    # Unoptimized builds compile faster, and must stay out of the package's cache. Pytest's cache
    # keeps them until the kernels change.
    cache = getattr(pytestconfig, "cache", None)
    cache_directory = cache.mkdir(f"numba-{name}") if cache else tmp_path
    numba_settings = {"NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(cache_directory)}
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            SINGLE_DTYPE_SCRIPT,
            skipped_dtype,
            "-q",
            "-p",
            "no:cacheprovider",
            *tests,
        ],
        env=os.environ | numba_settings | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
