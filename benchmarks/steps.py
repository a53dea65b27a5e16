"""The six standard workloads beside the peers: milliseconds for each training step."""

from dataclasses import replace

import click

from benchmarks.peers import TOOLS, check_agreement, measure_step
from benchmarks.timing import create_process_pool
from benchmarks.workloads import build_standard_workloads
from qhybrid.cli.output import format_option, get_stderr_console, print_records

PEERS = {
    "cpu": [
        "TensorCircuit-NG JAX",
        "PennyLane JAX",
        "PennyLane torch",
        "PennyLane Lightning",
        "EstimatorQNN on Aer",
    ],
    "cuda": ["TensorCircuit-NG JAX", "PennyLane torch"],
}
TARGETS = {"quanv4": 25, "qccnn4": 40, "qccnn9": 30, "qnn10": 12, "sel3": 50, "sel16": 10}
GPU_TARGET = 10
GRAPH = "qhybrid as a CUDA graph"


def compare_tools(name, workload, tools):
    record = {"workload": name, "rows": workload.rows}
    on_cpu = workload.device == "cpu"
    for tool in ["qhybrid", *([] if on_cpu else [GRAPH]), *tools]:
        with create_process_pool() as process:
            measurement = process.submit(measure_step, tool, workload).result()
        check_agreement(tool, workload, measurement)
        record[tool] = 1000 * measurement.seconds
        note = "" if measurement.rows == workload.rows else f", scaled from {measurement.rows} rows"
        first = f"first step {measurement.first_step_seconds:.2f} s"
        get_stderr_console().print(f"{name}, {tool}: {record[tool]:.4g} ms ({first}{note})")
    # Eight rows of three qubits time only the framework, so that target is set within torch.
    baselines = [
        tool for tool in tools if tool == "PennyLane torch" or not on_cpu or name != "sel3"
    ]
    if baselines:
        record["against"] = min(baselines, key=record.get)
        record["ratio"] = record[record["against"]] / record["qhybrid"]
        if not on_cpu:
            record["ratio_as_a_graph"] = record[record["against"]] / record[GRAPH]
        record["target"] = TARGETS[name] if on_cpu else GPU_TARGET
    return record


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--peer", "peers", multiple=True, type=click.Choice(list(TOOLS)), help="Only these.")
@click.option("--alone", is_flag=True, help="Time no peer.")
@click.option("--device", type=click.Choice(list(PEERS)), default="cpu")
@click.option("--scale", default=1, help="Multiplies the rows.")
@format_option
def main(names, peers, alone, device, scale, output_format):
    workloads = {
        name: replace(workload, device=device, rows=workload.rows * scale)
        for name, workload in build_standard_workloads().items()
        if name in names or not names
    }
    tools = [] if alone else peers or PEERS[device]
    records = [compare_tools(name, workload, tools) for name, workload in workloads.items()]
    if device == "cpu":
        from benchmarks.peak import count_multiply_adds, measure_peak_rate

        peak = measure_peak_rate()
        get_stderr_console().print(f"peak: {peak / 1e9:.1f} billion vector multiply-adds a second")
        for record, workload in zip(records, workloads.values(), strict=True):
            record["percent_of_peak"] = (
                1e5 * count_multiply_adds(workload) / peak / record["qhybrid"]
            )
    print_records(records, output_format, title="Milliseconds a step", transpose=True)


if __name__ == "__main__":
    main()
