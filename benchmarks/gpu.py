"""Run every GPU test and benchmark, and print the tables of the manual as Markdown.

Tests, compilation and checks run in parallel. The timings then run one at a time.
"""

import subprocess
import sys
import time
import traceback
from concurrent.futures import wait
from contextlib import ExitStack
from importlib.metadata import version
from os import environ
from pathlib import Path

import click
import torch

from benchmarks import gpu_jobs
from benchmarks.aer import compare_steps
from benchmarks.gpu_jobs import CPU, EAGER, FIT, GRAPH, PEER
from benchmarks.timing import create_process_pool
from qhybrid.aer.backend import has_gpu

PEER_WORKLOADS = ["quanv4", "qccnn4", "qccnn9", "qnn10", "sel3", "sel16", "crz10"]
TOOLS_BY_PROCESS = {name: [[EAGER, GRAPH, FIT], [PEER]] for name in PEER_WORKLOADS} | {
    "deep20": [[EAGER]],
    "kernel14": [[EAGER, CPU]],
    "probabilities14": [[EAGER, CPU]],
}


def start_tests():
    tests = Path(__file__).parents[1] / "tests"
    # Each worker would import all other test modules too.
    paths = [path for path in tests.rglob("test_*.py") if "mark.gpu" in path.read_text()]
    return subprocess.Popen([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "8", *paths])


def measure_workloads(names, tests):
    """Return the milliseconds by workload and tool, omitting workloads that fail."""
    with ExitStack() as stack:
        workers = [
            (name, tools, stack.enter_context(create_process_pool()))
            for name in names
            for tools in TOOLS_BY_PROCESS[name]
        ]
        prepared = [
            pool.submit(gpu_jobs.prepare_jobs, name, tools) for name, tools, pool in workers
        ]
        if tests:
            tests.wait()
        # The tests have compiled the CPU kernels by now.
        checks = [pool.submit(gpu_jobs.check_against_cpu, name) for name, _, pool in workers]
        wait(checks)
        milliseconds = {name: {} for name in names}
        for (name, _, pool), *futures in zip(workers, prepared, checks, strict=True):
            try:
                for future in futures:
                    future.result()
                times = pool.submit(gpu_jobs.time_jobs).result()
            except Exception:  # The other workloads still run, and the exit status reports it.
                traceback.print_exc()
                milliseconds.pop(name, None)
            else:
                print(name, times, file=sys.stderr)
                milliseconds.get(name, {}).update(times)
        return milliseconds


def print_row(*cells):
    texts = (f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else cell for cell in cells)
    print("|", " | ".join(texts), "|")


def print_tables(milliseconds):
    columns = {name: times for name, times in milliseconds.items() if PEER in times}
    print_row("Milliseconds a step", *columns)
    print("|---" * (1 + len(columns)) + "|")
    for tool in (EAGER, GRAPH, FIT, PEER):
        print_row(tool, *(times[tool] for times in columns.values()))
    for tool in (EAGER, GRAPH, FIT):
        print_row(f"Ratio, {tool}", *(times[PEER] / times[tool] for times in columns.values()))
    print("\n| Workload | Milliseconds a step | Result |\n|---|---|---|")
    for name, times in milliseconds.items():
        if CPU in times:
            print_row(name, times[EAGER], f"{times[CPU] / times[EAGER]:.0f} times two cores")
        elif name == "deep20":
            per_layer = times[EAGER] / gpu_jobs.DEEP_ROWS / gpu_jobs.DEEP_LAYERS
            print_row(name, times[EAGER], f"{per_layer:.3f} ms for each row and layer")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*TOOLS_BY_PROCESS, "aer"]))
def main(names):
    if not torch.cuda.is_available():
        raise click.ClickException(f"torch {torch.__version__} finds no CUDA device")
    # JAX would take three quarters of the GPU's memory in each process.
    environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    start_time, tests = time.monotonic(), None if names else start_tests()
    selected = [name for name in TOOLS_BY_PROCESS if name in names or not names]
    milliseconds = measure_workloads(selected, tests)
    versions = (f"{package} {version(package)}" for package in ("torch", "triton", "jax"))
    print(f"\n{torch.cuda.get_device_name()}, {', '.join(versions)}\n")
    print_tables(milliseconds)
    if "aer" in names or not names:
        if has_gpu():
            record = compare_steps(rows=245, stock_rows=4, device="GPU")
            result = f"{record['speedup']:.0f} times the stock stack"
            print_row("aer", 1000 * record["qhybrid_s"], result)
        else:
            print_row("aer", "", "Not run: qiskit-aer-gpu is not installed")
    print(f"\nFinished in {time.monotonic() - start_time:.0f} s")
    has_failed = len(milliseconds) < len(selected) or (tests and tests.returncode)
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
