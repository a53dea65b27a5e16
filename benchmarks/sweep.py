"""Randomized benchmark suite: seeded circuits through every interface, against torch-capable peers.

The target is 10x wherever the fastest peer takes over 1 ms. The floor is a step's time with a no-op
engine. Each cell is appended to build/sweep/SEED.jsonl, and stored cells are skipped. JAX caches
its compilations, so running a seed again takes less time.
"""

import cProfile
import json
import math
import pstats
import statistics
import traceback
from pathlib import Path

import click

from benchmarks.cells import sample_cell
from benchmarks.interfaces import get_peer_forwards, time_overhead, time_peer, time_qhybrid
from benchmarks.timing import ToolWorkers, print_progress
from qhybrid.cli.output import format_option, print_records

TARGET_SPEEDUP = 10


def measure_qhybrid(workers, interface, workload):
    functions = {"ms": time_qhybrid} | ({} if workload.kernel else {"floor_ms": time_overhead})
    return {
        name: 1000 * workers.call("qhybrid", function, interface, workload)
        for name, function in functions.items()
    }


def measure_peers(workers, interface, workload, tools, timeout):
    """Return the milliseconds for each peer, or None for one that timed out."""
    times, best = {}, math.inf
    for tool in tools:
        arguments = interface, tool, workload, best
        seconds = workers.call(tool, time_peer, *arguments, timeout=timeout)
        times[tool], best = seconds and 1000 * seconds, min(best, seconds or best)
    return times


def evaluate_target(record):
    record = dict(record)
    times = record.pop("peers", {})
    if finished := {tool: ms for tool, ms in times.items() if ms}:
        fastest = min(finished, key=finished.get)
        record |= {"fastest_peer": fastest, "its_ms": finished[fastest]}
        record["ratio"] = record["its_ms"] / record["ms"]
        record["met"] = record["ratio"] >= TARGET_SPEEDUP if record["its_ms"] > 1 else None
    return record | {"out_of_time": ", ".join(times.keys() - finished.keys())}


def summarize_records(records, field):
    groups = {}
    for record in records:
        if record[field] and "ratio" in record:
            groups.setdefault(record[field], []).append(record)
    for name, cells in sorted(groups.items()):
        slow = [cell for cell in cells if cell["met"] is not None]
        yield {
            field: name,
            "cells": len(cells),
            "median_ratio": statistics.median(cell["ratio"] for cell in cells),
            "over_1_ms": len(slow),
            "their_worst_ratio": min((cell["ratio"] for cell in slow), default=None),
            "cells_that_miss": " ".join(str(cell["cell"]) for cell in slow if not cell["met"]),
            "with_a_peer_out_of_time": sum(bool(cell["out_of_time"]) for cell in cells),
        }


def profile_workload(description, workload):
    time_qhybrid(description["interface"], workload)
    with cProfile.Profile() as profiler:
        seconds = time_qhybrid(description["interface"], workload)
    print(*description.values(), f"{1000 * seconds:.4g} ms under the profiler")
    pstats.Stats(profiler).sort_stats("tottime").print_stats(20)


@click.command(help=__doc__)
@click.option("--seed", default=0)
@click.option("--cells", default=48)
@click.option("--cell", "indices", multiple=True, type=int, help="Only these, stored or not.")
@click.option(
    "--patience", "timeout", default=60, help="Seconds that a peer gets for a cell, with compiling."
)
@click.option("--alone", is_flag=True, help="Time no peer, but take stored times. Stores nothing.")
@click.option("--compile", "compiles", is_flag=True, help="Only fill JAX's cache, for a later run.")
@click.option("--profile", "profiles", is_flag=True, help="Only profile qhybrid.")
@format_option
def main(seed, cells, indices, timeout, alone, compiles, profiles, output_format):
    file = Path(f"build/sweep/{seed}.jsonl")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    stored = {record["cell"]: record for record in map(json.loads, file.read_text().splitlines())}
    records, failed = [], []

    def run_cell(workers, index):
        description, workload = sample_cell(seed, index)
        cell, tools = (workers, description["interface"], workload), [*get_peer_forwards(workload)]
        if profiles:
            return profile_workload(description, workload)
        if compiles:
            return print_progress({"cell": index} | measure_peers(*cell, tools[:1], timeout))
        record = {"cell": index, **description} | stored.get(index, {})
        if alone:
            record |= measure_qhybrid(*cell)
        elif indices or index not in stored:
            record |= measure_qhybrid(*cell) | {"peers": measure_peers(*cell, tools, timeout)}
            with file.open("a") as lines:
                print(json.dumps(record), file=lines)
        records.append(evaluate_target(record))
        print_progress(records[-1])

    with ToolWorkers() as workers:
        for index in indices or range(cells):
            try:
                run_cell(workers, index)
            except Exception:
                traceback.print_exc()
                failed.append(index)
    print_records(records, output_format)
    for field in ("interface", "family", "feature") if output_format == "table" else ():
        print_records(list(summarize_records(records, field)), output_format)
    if failed:
        raise click.ClickException(f"a tool failed, or disagreed with ours, in the cells {failed}")


if __name__ == "__main__":
    main()
