"""Executions saved by the runtime on fake_fez, and the error of emulated devices.

Run: python -m benchmarks.hardware [FIGURE ...], with names from FIGURES.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from qiskit.primitives import BaseEstimatorV2, DataBin, PrimitiveJob, PrimitiveResult, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

import qhybrid as qh
from qhybrid.cli.output import print_records
from qhybrid.devices.calibration import Chip, drifted
from qhybrid.devices.catalog import get_device
from qhybrid.program import lower
from qhybrid.spec import override, read_spec
from qhybrid.training.runs.job_file import JobSpec, PreparedJob

DEVICE = "fake_fez"
SHOTS = 1024
CLASSIFIER_JOB_PATH = Path(__file__).parents[1] / "runtime_jobs" / "alam_classifier.toml"
MITIGATION_CASES = [
    ("fake_fez", "alam_filter", (), (0, np.pi)),
    ("fake_fez", "basilewitsch_filter", (4, 3), (-1, 1)),
    ("fake_torino", "sel", (6, 3), (0, np.pi)),
    ("fake_brisbane", "alam_filter", (), (0, np.pi)),
    ("fake_boston", "alam_classifier", (5, 2), (0, np.pi)),
    ("fake_guadalupe", "bel", (4, 2), (0, np.pi)),
]


class CountingEstimator(BaseEstimatorV2):
    """Counts the bound circuits that it receives, and returns zeros."""

    circuit_count = 0

    def run(self, pubs, *, precision=None):
        pubs = [EstimatorPub.coerce(pub) for pub in pubs]
        # IBM's Estimator shares shots within a PUB, and never between PUBs.
        self.circuit_count += sum(pub.parameter_values.size for pub in pubs)
        data = [DataBin(evs=np.zeros(pub.shape), shape=pub.shape) for pub in pubs]
        job = PrimitiveJob(lambda: PrimitiveResult([PubResult(data_bin) for data_bin in data]))
        job._submit()
        return job


def build_quanv4(rows):
    """Return a layer with the Alam filter, and distinct rows of pixel angles."""
    inputs = np.pi * torch.rand(rows, 16, generator=torch.Generator().manual_seed(0))
    return qh.QuantumLayer(qh.circuits.alam_filter(), seed=0), inputs


def count_stock_executions(qnn, inputs):
    from qiskit_machine_learning.connectors import TorchConnector
    from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    estimator = CountingEstimator()
    network = EstimatorQNN(
        circuit=qnn.circuit,
        estimator=estimator,
        observables=qnn.observables,
        input_params=qnn.inputs,
        weight_params=qnn.weights,
        gradient=ParamShiftEstimatorGradient(estimator),
    )
    TorchConnector(network, np.zeros(qnn.num_weights))(inputs).square().sum().backward()
    return estimator.circuit_count * SHOTS


def count_executions(rows=49):
    """Count the executions of one training step, including calibration."""
    layer, inputs = build_quanv4(rows)
    counts = {
        "EstimatorQNN + ParamShiftEstimatorGradient": count_stock_executions(layer.qnn, inputs)
    }
    for gradient in (qh.ParameterShift(), qh.SimulatorBackward()):
        qpu = qh.Runtime(DEVICE, shots=SHOTS, seed=0)
        with qh.use_backend(layer, qpu, gradient):
            layer(inputs).square().sum().backward()
        counts[f"qhybrid, {type(gradient).__name__}"] = qpu.usage.executions
    stock = next(iter(counts.values()))
    return [{"stack": k, "executions": n, "times_fewer": stock / n} for k, n in counts.items()]


def measure_packing_error(rows=1000, shot_counts=(256, SHOTS, 4096)):
    """Measure the RMS error of the outputs, on all tiles and on the single best layout."""
    layer, inputs = build_quanv4(rows)

    def compute_rms_error(shots, pack):
        exact = layer(inputs)
        with qh.use_backend(layer, qh.Runtime(DEVICE, shots=shots, pack=pack, seed=0)):
            return (layer(inputs) - exact).square().mean().sqrt().item()

    errors = {
        shots: (compute_rms_error(shots, True), compute_rms_error(shots, False))
        for shots in shot_counts
    }
    return [
        {"shots": shots, "packed": packed, "best_placement": best, "ratio": packed / best}
        for shots, (packed, best) in errors.items()
    ]


def measure_mitigation_errors(qnn, input_range, device, rows=1000, shots=4096):
    """Measure RMS errors without mitigation, with a fitted factor per output, and by default.

    Inputs are uniform over the given range. The factors are fitted to the exact values, so they
    give a reference and are no usable method.
    """
    layer = qh.QuantumLayer(qnn, seed=0).requires_grad_(False)
    inputs = torch.tensor(
        np.random.default_rng(0).uniform(*input_range, (rows, qnn.num_inputs))
    ).float()
    exact = layer(inputs)

    def run_with_mitigation(mitigation):
        with qh.use_backend(layer, qh.Runtime(device, shots=shots, seed=0, mitigation=mitigation)):
            return layer(inputs)

    raw = run_with_mitigation("none")
    fitted = raw * (raw * exact).sum(0) / raw.square().sum(0)
    values = {"none": raw, "fitted": fitted, "default": run_with_mitigation("auto")}
    errors = {
        name: (outputs - exact).square().mean().sqrt().item() for name, outputs in values.items()
    }
    return errors | {"ratio": errors["default"] / errors["fitted"]}


def measure_mitigation(factors=(1, 2)):
    """Measure mitigation with the published error rates multiplied by each of the `factors`."""
    records = []
    for name, circuit, arguments, span in MITIGATION_CASES:
        device, qnn = get_device(name), getattr(qh.circuits, circuit)(*arguments)
        for factor in factors:
            actual = drifted(device, Chip.of(device).scaled(factor))
            errors = measure_mitigation_errors(qnn, span, actual)
            records.append({"device": name, "circuit": circuit, "errors": factor} | errors)
    return records


def measure_wide_circuit(qubits=100, rows=32, shots=4096):
    """Measure the errors of a two-layer brickwork circuit's values and parameter-shift gradient."""
    qnn, records = qh.circuits.brickwork(qubits, 2), []
    layer = qh.QuantumLayer(qnn, seed=0)
    row = np.pi * torch.rand(1, qubits, generator=torch.Generator().manual_seed(0))

    def compute_gradient():
        return torch.autograd.grad(layer(row).sum(), layer.weight)[0]

    exact = compute_gradient()
    for name in (DEVICE, "fake_brisbane"):
        qpu = qh.Runtime(name, shots=shots, seed=0)
        with qh.use_backend(layer, qpu):
            relative_error = ((compute_gradient() - exact).norm() / exact.norm()).item()
        errors = measure_mitigation_errors(qnn, (0, np.pi), name, rows, shots)
        step = {"step_circuits": qpu.usage.executions // shots, "gradient_error": relative_error}
        records.append({"device": name} | errors | step)
    return records


def measure_few_shots(rows=20_000, shots=16):
    """Measure the usage and error that default mitigation adds for many rows at few shots."""
    program = lower(qh.circuits.basilewitsch_filter(4, 1))
    angles = np.random.default_rng(0).uniform(0, np.pi, (rows, program.num_slots))
    exact, records = qh.Engine().run(program, angles), []
    for kind in ("none", "auto"):
        qpu = qh.Runtime(DEVICE, shots=shots, seed=0, mitigation=kind)
        values = qpu.run(program, angles)
        slope, rms = np.sum(values * exact) / np.sum(exact**2), np.std(values - exact)
        records.append({"mitigation": kind, "slope": slope, "error": rms} | asdict(qpu.usage))
    return records


def measure_speed():
    """Run `_time_runtime` in a new process, so that the peak memory includes no earlier work."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_time_runtime).result()


def _time_runtime(rows_run=1000, rows_planned=100_000):
    records = []
    for method, rows in (("run", rows_run), ("estimate", rows_planned)):
        # A Program caches its layout, so each measurement needs a new one.
        program = lower(qh.circuits.alam_filter())
        angles = np.random.default_rng(0).uniform(0, np.pi, (rows, program.num_slots))
        start = time.perf_counter()
        getattr(qh.Runtime(DEVICE, shots=256, seed=0), method)(program, angles)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
        work = f"transpile and {method} {rows:,} rows at 256 shots"
        records.append({"work": work, "seconds": seconds, "peak_MB": megabytes})
    return records


def compare_gradient_methods():
    """Run the job alam_classifier.toml with each gradient method."""
    records = []
    for gradient in ("parameter-shift", "spsa", "simulator"):
        overrides = {"device.gradient": gradient, "device.budget_seconds": 1000}
        spec = override(read_spec(CLASSIFIER_JOB_PATH, JobSpec), overrides)
        spec = override(spec, {"data.samples": 300, "training.seed": 0})
        with tempfile.TemporaryDirectory() as run_directory:
            job = PreparedJob.prepare(override(spec, {"device.run_dir": run_directory}))
            accuracy = job.execute().device.score
            records.append({"gradient": gradient, "accuracy": accuracy} | asdict(job.runtime.usage))
    return records


FIGURES = {
    "executions": count_executions,
    "error": measure_packing_error,
    "mitigation": measure_mitigation,
    "wide": measure_wide_circuit,
    "few_shots": measure_few_shots,
    "speed": measure_speed,
    "gradients": compare_gradient_methods,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FIGURES:
        print_records(FIGURES[name](), "table", title=name)
