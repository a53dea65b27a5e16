"""Wide, shallow and tiny circuits against their targets: milliseconds for each training step.

Seed 0 has RY inputs, RY and RZ weights and CX bricks. Other seeds sample a case's free choices.
No peer runs the wide cases, so their baseline is the circuit split by hand into a layer for each
output. The baseline of the tiny ones is a no-op layer: a Module around an autograd Function
with the same inputs, weight and output shapes and no arithmetic.
"""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import click
import numpy as np
import torch

from benchmarks import peers
from benchmarks.limits import get_peak_gigabytes, run_first_step, time_call
from benchmarks.shallow import NoOpLayer, build_layered_circuit, list_brickwork_pairs
from benchmarks.timing import (
    ToolWorkers,
    create_process_pool,
    measure_median_seconds,
    print_progress,
)
from benchmarks.workloads import Workload
from qhybrid.circuits.pairs import chain
from qhybrid.cli.output import format_option, get_stderr_console, print_records

MANUAL_SPLIT = "split by hand"
JAX = "TensorCircuit-NG JAX"
NO_OP = "a layer that does nothing"
ONE_THREAD = "one thread"


class ShapeCase(NamedTuple):
    qubits: int
    layers: int
    rows: int
    baseline: str | None
    target: str
    pairs: Callable = list_brickwork_pairs
    gate: str | None = None
    axes: tuple | None = None


CASES = {
    "wide100x1": ShapeCase(100, 1, 32, MANUAL_SPLIT, "ms < 2"),
    "wide100x2": ShapeCase(100, 2, 32, MANUAL_SPLIT, "ms < 2"),
    "wide156x4": ShapeCase(156, 4, 32, MANUAL_SPLIT, "ms < 500"),
    "cz8": ShapeCase(8, 2, 1024, JAX, "speedup > 10", chain, "cz", ("rx", "rz")),
    "cry14": ShapeCase(14, 1, 16, JAX, "speedup > 10", chain, "cry"),
    "cz20": ShapeCase(20, 1, 1, JAX, "speedup > 10", chain, "cz"),
    "cry7": ShapeCase(7, 3, 500, JAX, "speedup > 15", chain, "cry"),
    "tiny2": ShapeCase(2, 1, 1, NO_OP, "slowdown < 1.3"),
    "tiny4": ShapeCase(4, 2, 32, NO_OP, "slowdown < 1.3"),
    "tiny7": ShapeCase(7, 2, 1, NO_OP, "slowdown < 1.3"),
    "deep20": ShapeCase(20, 12, 1, ONE_THREAD, "speedup > 1.5"),
    "width100": ShapeCase(100, 2, 32, None, ""),
    "width1000": ShapeCase(1000, 2, 32, None, ""),
}


def sample_workload(name, seed):
    case = CASES[name]
    # The cases that only vary the width share their gates.
    rng = np.random.default_rng([seed, *(name.encode() if case.baseline else [])]) if seed else None
    pairs = case.pairs(case.qubits)
    description, qnn = build_layered_circuit(
        rng, case.qubits, case.layers, pairs, case.gate, case.axes
    )
    return description, Workload(qnn, case.rows)


def time_against_no_op(workload):
    """Time the layer and a no-op layer, interleaved, since drift exceeds their difference."""
    no_op = NoOpLayer(workload)
    steps = [
        peers.build_layer_step(workload),
        peers.build_torch_step(workload, lambda inputs, _: no_op(inputs), no_op.weight),
    ]
    rounds = [[measure_median_seconds(step, 0.02) for step in steps] for _ in range(25)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def time_against_one_thread(workload):
    step, threads = peers.build_layer_step(workload), torch.get_num_threads()
    multithreaded_seconds = measure_median_seconds(step)
    torch.set_num_threads(1)
    single_thread_seconds = measure_median_seconds(step)
    torch.set_num_threads(threads)
    return multithreaded_seconds, single_thread_seconds


def measure_scaling(name, seed):
    """Measure the first step with construction, a later step, and memory. Needs a new process."""
    run_first_step(build_layered_circuit(None, 4, 1, list_brickwork_pairs(4))[1])
    _, workload = sample_workload(name, seed)
    initial_gigabytes = get_peak_gigabytes()
    first_seconds = time_call(lambda: run_first_step(workload.qnn))
    milliseconds = 1000 * measure_median_seconds(peers.build_layer_step(workload))
    return {
        "ms": milliseconds,
        "first_step_s": first_seconds,
        "peak_MB": 1e3 * (get_peak_gigabytes() - initial_gigabytes),
    }


def compare_with_baseline(name, seed, workload, workers, alone):
    baseline = CASES[name].baseline
    if baseline is None:
        with create_process_pool() as process:
            return process.submit(measure_scaling, name, seed).result()
    if timer := {NO_OP: time_against_no_op, ONE_THREAD: time_against_one_thread}.get(baseline):
        qhybrid_result, baseline_seconds = workers.call("qhybrid", timer, workload)
        return {"ms": 1000 * qhybrid_result, "against": baseline, "its_ms": 1000 * baseline_seconds}
    record = {}
    if not alone:
        baseline_result = workers.call(
            JAX if baseline == JAX else "qhybrid", peers.measure_step, baseline, workload
        )
        record = {"against": baseline, "its_ms": 1000 * baseline_result.seconds}
        get_stderr_console().print(f"{name}, {baseline}: {record['its_ms']:.4g} ms")
    qhybrid_result = workers.call("qhybrid", peers.measure_step, "qhybrid", workload)
    if not alone:
        peers.assert_equal_results(baseline, baseline_result.results, qhybrid_result.results)
    return {
        "ms": 1000 * qhybrid_result.seconds,
        **record,
        "first_step_s": qhybrid_result.first_step_seconds,
    }


def evaluate_target(record, target):
    if "its_ms" in record:
        speedup = record["its_ms"] / record["ms"]
        record |= {"slowdown": 1 / speedup} if record["against"] == NO_OP else {"speedup": speedup}
    if target:
        figure, relation, bound = target.split()
        record["target"] = target
        if figure in record:
            record["met"] = (record[figure] < float(bound)) == (relation == "<")
    return record


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seed", default=0)
@click.option("--alone", is_flag=True, help="Time no peer, and split nothing by hand.")
@format_option
def main(names, seed, alone, output_format):
    records = []
    with ToolWorkers() as workers:
        for name in names or CASES:
            description, workload = sample_workload(name, seed)
            record = {"case": name, "circuit": description, "rows": workload.rows}
            record |= dict.fromkeys(["ms", "against", "its_ms", "speedup", "slowdown", "target"])
            try:
                record |= evaluate_target(
                    compare_with_baseline(name, seed, workload, workers, alone), CASES[name].target
                )
            except MemoryError:
                record["met"] = "MemoryError"
            print_progress(record)
            records.append(record)
    print_records(records, output_format, title=f"Threads: {torch.get_num_threads()}")


if __name__ == "__main__":
    main()
