"""The timed jobs of `benchmarks.gpu`. A worker process builds its jobs, and later times them."""

import time
import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from qiskit.circuit import ParameterVector

import qhybrid as qh
from benchmarks.peers import TOOLS, assert_equal_results, build_layer_step, to_arrays
from benchmarks.timing import measure_median_seconds
from benchmarks.workloads import Workload, build_standard_workloads
from qhybrid.circuits.building_blocks import assemble, encoding, entanglers, rotations
from qhybrid.circuits.pairs import ring
from qhybrid.training import TrainingSpec, fit

EAGER, GRAPH, FIT = "qhybrid", "qhybrid as a CUDA graph", "qhybrid through fit"
PEER, CPU = "TensorCircuit-NG JAX", "qhybrid on two cores"
DEEP_LAYERS, DEEP_ROWS = 1000, 8
_BATCHES_PER_EPOCH = 32

_timers = {}
_results = {}


def build_qnn(width, pieces):
    inputs = ParameterVector("x", width)
    return assemble(inputs, [encoding(width, ["ry"], inputs), *pieces])


@cache
def build_workload(name):
    def build_layers(width, count, gates, entangler):
        return count * [rotations(width, *gates), entanglers(width, entangler, ring(width))]

    if name == "crz10":
        directions = ring(10), [pair[::-1] for pair in ring(10)[::-1]]
        layer = [p for d in directions for p in (rotations(10, "ry"), entanglers(10, "crz", d))]
        workload = Workload(build_qnn(10, 10 * layer), 512)
    elif name == "deep20":
        layers = build_layers(20, DEEP_LAYERS, ["rx", "ry", "rz"], "cz")
        workload = Workload(build_qnn(20, layers), DEEP_ROWS)
    elif name == "kernel14":
        qnn = build_qnn(14, build_layers(14, 3, ["ry", "rz"], "cx"))
        workload = Workload(qnn, 2000, training=False, kernel=True)
    elif name == "probabilities14":
        qnn = build_qnn(14, build_layers(14, 3, ["ry", "rz"], "cx"))
        workload = Workload(qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, qh.Probabilities()), 2000)
    else:
        workload = build_standard_workloads()[name]
    return replace(workload, device="cuda")


def time_fit_step(workload, epochs=8):
    """Return the seconds of a step of `fit`, with its batching, dense layer, loss and Adam."""
    model, timestamps = qh.models.qnn_classifier(workload.qnn, 2, seed=0), []
    rows = np.tile(workload.generate_inputs(), (_BATCHES_PER_EPOCH, 1))
    spec = TrainingSpec(epochs=epochs, batch_size=workload.rows, gpu=True)

    def record_timestamp():
        timestamps.append(time.perf_counter())
        return {}

    fit(model, rows, np.arange(len(rows)) % 2, spec, validate=record_timestamp)
    return float(np.median(np.diff(timestamps))) / _BATCHES_PER_EPOCH


def prepare_jobs(name, tools):
    """Build and compile each tool's step, and store the results of its first call."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    workload = build_workload(name)
    for tool in tools:
        if tool == FIT:
            _timers[tool] = partial(time_fit_step, workload)
            continue
        is_cpu = tool == CPU
        step = (
            build_layer_step(replace(workload, device="cpu")) if is_cpu else TOOLS[tool](workload)
        )
        _results[tool] = to_arrays(step())
        _timers[tool] = partial(measure_median_seconds, step, 0.5)


def check_against_cpu(name):
    """Assert that each tool's outputs and gradients equal those of the CPU engine."""
    workload, results = build_workload(name), _results
    if name == "deep20":  # All its rows would take the CPU a minute.
        workload = replace(workload, rows=1)
        results = {EAGER: to_arrays(build_layer_step(workload)())}
    expected = to_arrays(build_layer_step(replace(workload, device="cpu"))())
    for tool, actual in results.items():
        # TensorCircuit multiplies in TF32, which keeps three digits.
        tolerance = 3e-2 if tool == PEER else 2e-3
        for array, reference in zip(actual, expected, strict=True):
            scale = np.abs(reference).max() if tool != PEER else 1
            assert_equal_results(f"{name}, {tool}", [array / scale], [reference / scale], tolerance)


def time_jobs():
    """Return the milliseconds a step for each prepared tool."""
    return {tool: 1000 * timer() for tool, timer in _timers.items()}
