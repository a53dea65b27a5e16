"""Timing of a workload through each public interface, on the engine or on a substituted peer."""

import math
import statistics
import tempfile
import time
import timeit
import warnings
from contextlib import ExitStack, chdir, suppress
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import torch
from click.testing import CliRunner

import qhybrid as qh
from benchmarks import noise, peers
from benchmarks.shallow import NoOpFunction
from benchmarks.timing import measure_median_seconds
from qhybrid.cli.main import main
from qhybrid.training.steps.optimizers import FunctionalOptimizer

_TIMING_SECONDS = 0.2
_MAX_SLOWDOWN_TO_RETIME = 3
_ENGINE_CALLS = [
    "nn.layer.expectation",
    "nn.quanv.expectation",
    "qiskit_ml.base.expectation",
    "nn.kernels.statevectors",
]


def time_layer(workload):
    return measure_median_seconds(peers.build_layer_step(workload), _TIMING_SECONDS)


def time_quanv(workload):
    """Time a step in which each row of `workload` is one 1 x n patch of an image."""
    size = (1, workload.qnn.num_inputs)
    conv = qh.Quanv2d(
        workload.qnn,
        size,
        size,
        initial_weights=workload.generate_weights(),
        backend=workload.create_backend(),
    )
    step = peers.build_torch_step(workload, lambda rows, _: conv(rows[None, None]), conv.weight)
    return measure_median_seconds(step, _TIMING_SECONDS)


def time_estimator_qnn(workload):
    return _time_connector(workload, qh.EstimatorQNN, observables=workload.qnn.observables)


def time_sampler_qnn(workload):
    return _time_connector(workload, qh.SamplerQNN)


def _time_connector(workload, network_class, **options):
    qnn = workload.qnn
    network = network_class(
        circuit=qnn.circuit, input_params=qnn.inputs, weight_params=qnn.weights, **options
    )
    connector = qh.TorchConnector(network, workload.generate_weights())
    step = peers.build_torch_step(workload, lambda rows, _: connector(rows), connector.weight)
    return measure_median_seconds(step, _TIMING_SECONDS)


def time_classifier(workload):
    model = qh.QuantumClassifier("qnn", workload.qnn, max_iter=10_000, batch_size=workload.rows)
    return _time_training_step(lambda: model.fit(*_generate_table(workload)))


def time_train_command(workload):
    inputs, labels = _generate_table(workload)
    arguments = ["train", "--data", "table.npz", "--model", "qnn", "--circuit", "circuit.qpy"]
    arguments += ["--components", str(inputs.shape[1]), "--batch-size", str(workload.rows)]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        # The command holds a fifth of the rows out.
        extra = math.ceil(len(labels) / 4)
        np.savez("table.npz", x=np.vstack([inputs, inputs[:extra]]), y=[*labels, *labels[:extra]])
        qh.circuits.write(workload.qnn, "circuit.qpy")
        return _time_training_step(
            lambda: CliRunner().invoke(
                main, [*arguments, "--epochs", "1000"], catch_exceptions=False
            )
        )


def _generate_table(workload):
    """Generate eight batches, so that end-of-epoch work does not affect the median."""
    rows = 8 * workload.rows
    return np.random.default_rng(0).random((rows, workload.qnn.num_inputs)), np.arange(rows) % 2


class _EnoughStepsError(Exception):
    pass


def _time_training_step(train):
    """Return the median seconds between consecutive optimizer steps."""
    timestamps, step = [], FunctionalOptimizer.step

    def step_with_timestamp(*arguments):
        step(*arguments)
        timestamps.append(time.perf_counter())
        if len(timestamps) > 3 and timestamps[-1] - timestamps[1] > _TIMING_SECONDS:
            raise _EnoughStepsError

    with (
        mock.patch.object(FunctionalOptimizer, "step", step_with_timestamp),
        suppress(_EnoughStepsError),
    ):
        result = train()
    if len(timestamps) < 4:
        raise RuntimeError(f"training stopped early: {getattr(result, 'output', result)}")
    return statistics.median(np.diff(timestamps[1:]))


INTERFACES = {
    "QuantumLayer": time_layer,
    "Quanv2d": time_quanv,
    "EstimatorQNN": time_estimator_qnn,
    "SamplerQNN": time_sampler_qnn,
    "FidelityKernel": time_layer,
    "QuantumClassifier.fit": time_classifier,
    "qhybrid train": time_train_command,
}


def get_peer_forwards(workload):
    """Return the forward builders that support `workload`, in order of expected speed."""
    forwards = dict(noise.TORCH_FORWARDS if workload.noisy else peers.TORCH_FORWARDS)
    if workload.training and workload.has_vector_outputs():
        # Its adjoint method differentiates only expectation values.
        del forwards["PennyLane Lightning"]
    return forwards


def time_qhybrid(interface, workload):
    warnings.simplefilter("ignore")
    return INTERFACES[interface](workload)


def time_overhead(interface, workload):
    """Time a step with a no-op engine, which is a lower bound for any engine."""
    outputs = workload.qnn.num_observables
    return _time_with_forward(
        lambda *values: NoOpFunction.apply(*values, outputs), interface, workload
    )


def time_peer(interface, tool, workload, best_seconds=math.inf):
    """Time a step with the peer substituted for the engine, so that the overhead is equal.

    A peer that is much slower than `best_seconds` is timed once. One that runs row by row is
    extrapolated from a few rows. Both are timed without the interface's overhead.
    """
    warnings.simplefilter("ignore")
    sampled = replace(
        workload, rows=min(workload.rows, peers.MAX_TIMED_ROWS.get(tool, workload.rows))
    )
    forward, scale = get_peer_forwards(workload)[tool](sampled), workload.rows / sampled.rows
    step = peers.build_torch_step(
        sampled, partial(_compute_fidelities, forward) if workload.kernel else forward
    )
    start = time.perf_counter()
    results = peers.to_arrays(step())
    seconds = time.perf_counter() - start
    peers.check_agreement(tool, sampled, peers.Measurement(0, 0, sampled.rows, results))
    # Only TensorCircuit compiles; another's first step holds under a second of setting up.
    if "TensorCircuit" in tool or (seconds - 1) * scale < _MAX_SLOWDOWN_TO_RETIME * best_seconds:
        seconds = timeit.timeit(step, number=1)
    if seconds * scale > _MAX_SLOWDOWN_TO_RETIME * best_seconds:
        return seconds * scale
    if sampled.rows < workload.rows:
        return measure_median_seconds(step, _TIMING_SECONDS) * scale
    return _time_with_forward(forward, interface, workload)


def _compute_fidelities(compute_states, inputs, weights):
    states = compute_states(inputs, weights)
    products = states @ states.mH
    return products.real.square() + products.imag.square()


def _time_with_forward(forward, interface, workload):
    call_count = 0

    def fake_engine_call(program, inputs, weights, *execution):
        nonlocal call_count
        call_count += 1
        outputs = forward(
            inputs.reshape(-1, inputs.shape[-1]), weights.reshape(-1).to(inputs.dtype)
        )
        return torch.reshape(outputs, (*inputs.shape[:-1], -1))

    with ExitStack() as patches:
        for name in _ENGINE_CALLS:
            patches.enter_context(mock.patch(f"qhybrid.{name}", fake_engine_call))
        seconds = time_qhybrid(interface, workload)
    if call_count < 2:
        raise RuntimeError(f"{interface} reaches the engine by none of {_ENGINE_CALLS}")
    return seconds
