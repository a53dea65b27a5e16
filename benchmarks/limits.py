"""Start-up times, memory, and the largest jobs. Each figure comes from a fresh process."""

import gc
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np
import torch

import qhybrid as qh
from benchmarks.timing import create_process_pool, measure_median_seconds
from qhybrid.cli.output import format_option, get_stderr_console, print_records
from qhybrid.training import TrainingSpec, fit


def time_call(function):
    # A full collection of torch's and Qiskit's objects takes 0.15 s, wherever it happens to fall.
    gc.collect()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def run_first_step(qnn):
    layer = qh.QuantumLayer(qnn, seed=0)
    layer(torch.rand(32, qnn.num_inputs)).sum().backward()


def time_new_circuits():
    run_first_step(qh.circuits.sel())
    qnns = [qh.circuits.random_pqc(8, seed) for seed in range(30)]
    qnns += [qh.circuits.alam_classifier(8, 3, ansatz=number) for number in range(1, 20)]
    qnns += [qh.circuits.sel(width, 4) for width in range(2, 15)]
    times = [time_call(lambda qnn=qnn: run_first_step(qnn)) for qnn in qnns if qnn.num_weights]
    return {
        "first step of a new circuit, median (s)": statistics.median(times),
        f"the same, worst of {len(times)} (s)": max(times),
    }


def time_help_command():
    command = [Path(sys.executable).with_name("qhybrid"), "--help"]
    return {"qhybrid --help (s)": measure_median_seconds(lambda: subprocess.check_output(command))}


def measure_image_batch(count):
    initial_gigabytes = get_peak_gigabytes()
    conv = qh.Quanv2d(qh.circuits.basilewitsch_filter(4, 3), 2, stride=2, seed=0)
    conv(torch.rand(1, 1, 28, 28))
    images = torch.rand(count, 1, 28, 28)
    seconds = time_call(lambda: conv(images).square().sum().backward())
    name = f"{count:,} images of 28x28 through a 2x2 filter and back"
    return {
        f"{name} (s)": seconds,
        f"{name} (GB beyond torch)": get_peak_gigabytes() - initial_gigabytes,
    }


def measure_wide_state(layers):
    layer = qh.QuantumLayer(qh.circuits.sel(24, layers), seed=0)
    seconds = time_call(lambda: layer(torch.rand(4, 24)).square().sum().backward())
    name = f"24-qubit SEL, {layers} layers, batch 4"
    return {f"{name} (s)": seconds, f"{name} (GB in all)": get_peak_gigabytes()}


def time_largest_qccnn(epochs):
    """Time Basilewitsch et al.'s five-day run, on random images so that no patch repeats."""
    rng = np.random.default_rng(0)
    images, labels = rng.random((400, 1, 200, 80), dtype=np.float32), rng.integers(2, size=400)
    model = qh.models.qccnn((1, 200, 80), kernel_size=3, layers=3, entanglement="all", seed=0)
    model(torch.from_numpy(images[:1]))
    seconds = time_call(
        lambda: fit(model, images, labels, TrainingSpec(epochs=epochs, batch_size=32))
    )
    return {f"3x3 all-to-all QCCNN, 400 images of 200x80, {epochs} epochs (s)": seconds}


@click.command(help=__doc__)
@click.option("--epochs", default=2, help="Of the largest QCCNN. The paper's run has 100.")
@format_option
def main(epochs, output_format):
    jobs = [
        (time_new_circuits,),
        (time_help_command,),
        (measure_image_batch, 6000),
        (measure_image_batch, 60_000),
    ]
    jobs += [(measure_wide_state, 2), (measure_wide_state, 6), (time_largest_qccnn, epochs)]
    records = []
    for job in jobs:
        with create_process_pool() as process:
            figures = process.submit(*job).result()
        get_stderr_console().print(figures, soft_wrap=True)
        records += [{"figure": name, "value": value} for name, value in figures.items()]
    print_records(records, output_format)


if __name__ == "__main__":
    main()
