"""A training step under noise beside the peers' density matrices: milliseconds for each step.

Run with `python -m benchmarks.noise`. After each two-qubit gate, both qubits get X, Y or Z with a
probability of 1%. The workload fez4 has the noise of fake_fez instead. The target is 50x.
"""

import multiprocessing
import warnings
from functools import reduce

import click
import numpy as np
import torch
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import PTM, Kraus

import qhybrid as qh
from benchmarks import translate
from benchmarks.peers import (
    PENNYLANE_NAMES,
    append_tensorcircuit_gate,
    assert_equal_results,
    build_jax_step,
    build_torch_step,
    configure_tensorcircuit,
    to_arrays,
    wrap_for_torch,
)
from benchmarks.timing import measure_median_seconds
from benchmarks.workloads import ERROR_PROBABILITY, Workload, build_depolarizing_model
from qhybrid.cli.output import format_option, get_stderr_console, print_records
from qhybrid.devices.noise import Channel
from qhybrid.devices.noise_resolution import apply_device_noise, resolve_noise
from qhybrid.program import lower
from qhybrid.program.affine import Affine
from qhybrid.program.angles import ONE

# For each name: the workload, and the device whose noise it has.
WORKLOADS = {
    "noisy4": (Workload(qh.circuits.alam_filter(4, 3), 2450), None),
    "noisy8": (Workload(qh.circuits.alam_classifier(8, 3), 50), None),
    "reupload4": (Workload(qh.circuits.basilewitsch_filter(4, 3), 2450), None),
    "reupload6": (Workload(qh.circuits.alam_filter(6, 3, reupload=True), 200), None),
    "sel6": (Workload(qh.circuits.sel(6, 4), 100, input_gradients=True), None),
    "fez4": (Workload(qh.circuits.alam_filter(4, 3), 2450), "fake_fez"),
}


def build_engine_step(workload, device):
    backend = qh.Engine(device or build_depolarizing_model(workload.qnn))
    layer = qh.QuantumLayer(workload.qnn, workload.generate_weights(), backend=backend)
    return build_torch_step(workload, lambda inputs, _: layer(inputs), layer.weight)


def translate_circuit(qnn, device):
    """Return a generator function of a row's operations, and the probability-to-output matrix."""
    if device:
        return _translate_for_device(lower(qnn), resolve_noise(device))

    def iterate_operations(xp, inputs, weights):
        for name, qubits, angles in translate.iterate_gates(qnn, xp, inputs, weights):
            yield name, qubits, angles
            yield from (("depolarize", [qubit], []) for qubit in qubits if len(qubits) == 2)

    return iterate_operations, translate.build_diagonal_matrix(qnn)


def _translate_for_device(program, device):
    """Translate a circuit whose angles are single inputs or weights, with Z on each qubit."""
    (part,), slots, _ = apply_device_noise(program, device)
    affine, standard = Affine.from_expressions(part.angles, slots), get_standard_gate_name_mapping()

    def iterate_operations(xp, inputs, weights):
        slot_values = [
            weights[w] if x == ONE else inputs[x] for ((_, x, w),) in program.angles.terms
        ]
        angles = list(affine.offsets)
        for column, slot, factor in affine.terms:
            angles[column] += factor * slot_values[slot]
        # The peers take a matrix's first qubit as its highest bit.
        for step in part.sequence:
            if isinstance(step, Channel):
                yield "kraus", step.qubits[::-1], Kraus(PTM(step.matrix)).data
            elif None in step.values:
                yield step.name, step.qubits, [angles.pop(0)]
            else:
                matrix = standard[step.name].base_class(*step.values).to_matrix()
                yield "matrix", step.qubits[::-1], [matrix]

    outputs = [
        reduce(
            np.kron,
            [
                [1 - 2 * zero, 2 * one - 1] if q == read else [1, 1]
                for q in range(len(part.physical_qubits))
            ],
        )
        for read, (zero, one) in zip(part.measured, part.readout_errors, strict=True)
    ]
    return iterate_operations, np.transpose(outputs)


def build_pennylane_row_function(qnn, device, xp, **options):
    import pennylane as qml

    operations, readout_matrix = translate_circuit(qnn, device)
    wires = range(len(readout_matrix).bit_length() - 1)
    readout_matrix = xp.asarray(readout_matrix)

    @qml.qnode(qml.device("default.mixed", wires=wires), **options)
    def run_circuit(inputs, weights):
        for name, qubits, values in operations(xp, inputs, weights):
            if name == "depolarize":
                qml.DepolarizingChannel(ERROR_PROBABILITY, qubits)
            elif name == "kraus":
                qml.QubitChannel(values, qubits)
            else:
                getattr(qml, PENNYLANE_NAMES.get(name, name.upper()))(*values, wires=qubits)
        return qml.probs(wires)

    return lambda inputs, weights: run_circuit(inputs, weights) @ readout_matrix


def build_pennylane_jax_step(workload, device):
    import jax.numpy as jnp

    row = build_pennylane_row_function(
        workload.qnn, device, jnp, interface="jax", diff_method="backprop"
    )
    return build_jax_step(workload, row)


def build_pennylane_torch_forward(workload):
    row = build_pennylane_row_function(
        workload.qnn, None, torch, interface="torch", diff_method="backprop"
    )
    return lambda inputs, weights: row(inputs.T, weights).to(inputs.dtype)


def build_tensorcircuit_row_function(workload, device=None):
    import jax.numpy as jnp

    tc = configure_tensorcircuit(workload.dtype)
    operations, readout_matrix = translate_circuit(workload.qnn, device)

    def evaluate_row(inputs, weights):
        circuit = tc.DMCircuit(len(readout_matrix).bit_length() - 1)
        for name, qubits, values in operations(jnp, inputs, weights):
            if name == "depolarize":
                circuit.depolarizing(
                    *qubits,
                    px=ERROR_PROBABILITY / 3,
                    py=ERROR_PROBABILITY / 3,
                    pz=ERROR_PROBABILITY / 3,
                )
            elif name == "kraus":
                circuit.general_kraus([jnp.asarray(k, "complex64") for k in values], *qubits)
            elif name == "matrix":
                circuit.any(*qubits, unitary=values[0])
            else:
                append_tensorcircuit_gate(circuit, name, qubits, values)
        return jnp.diagonal(circuit.densitymatrix()).real @ readout_matrix.astype(workload.dtype)

    return evaluate_row


def build_tensorcircuit_jax_step(workload, device):
    return build_jax_step(workload, build_tensorcircuit_row_function(workload, device))


TORCH_FORWARDS = {
    "TensorCircuit-NG torch": lambda workload: wrap_for_torch(
        build_tensorcircuit_row_function(workload)
    ),
    "PennyLane torch": build_pennylane_torch_forward,
}
PEERS = {
    "TensorCircuit-NG JAX": build_tensorcircuit_jax_step,
    "PennyLane JAX": build_pennylane_jax_step,
}


def measure_step(tool, name):
    """Return the seconds of a step, and its outputs and gradients."""
    warnings.simplefilter("ignore")
    step = PEERS.get(tool, build_engine_step)(*WORKLOADS[name])
    results = to_arrays(step())
    return measure_median_seconds(step), results


def compare_tools(name, peers, timeout):
    record = {"workload": name, "rows": WORKLOADS[name][0].rows} | dict.fromkeys(
        ["qhybrid", *peers]
    )
    expected = None
    for tool in ["qhybrid", *peers]:
        # Unlike an executor, a pool ends its process when the block is left.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                seconds, results = pool.apply_async(measure_step, (tool, name)).get(
                    expected and timeout
                )
            except multiprocessing.TimeoutError:
                get_stderr_console().print(f"{name}, {tool}: no result in {timeout} s")
                continue
        expected = expected or results
        assert_equal_results(tool, results, expected)
        record[tool] = 1000 * seconds
        get_stderr_console().print(f"{name}, {tool}: {record[tool]:.4g} ms")
    if peer_times := [record[tool] for tool in peers if record[tool]]:
        record["ratio"] = min(peer_times) / record["qhybrid"]
    return record


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--peer", "peers", multiple=True, type=click.Choice(list(PEERS)), help="Only these.")
@click.option("--alone", is_flag=True, help="Time no peer.")
@click.option(
    "--patience", "timeout", default=300, show_default=True, help="Seconds to wait for a peer."
)
@format_option
def main(names, peers, alone, timeout, output_format):
    tools = [] if alone else list(peers or PEERS)
    records = [compare_tools(name, tools, timeout) for name in names or WORKLOADS]
    print_records(records, output_format, title="Milliseconds a noisy step", transpose=True)


if __name__ == "__main__":
    main()
