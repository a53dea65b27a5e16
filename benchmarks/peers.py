"""qhybrid and its peers. Each builder returns a step, which gives (outputs, *gradients)."""

import time
import warnings
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import qhybrid as qh
from benchmarks import translate
from benchmarks.shallow import build_light_cone_forward
from benchmarks.timing import measure_median_seconds
from qhybrid.program import lower

PENNYLANE_NAMES = {
    "rot": "Rot",
    "h": "Hadamard",
    "cx": "CNOT",
    "cp": "CPhase",
    "rzz": "IsingZZ",
    "matrix": "QubitUnitary",
}


def build_torch_step(workload, forward, weights=None, synchronize=True):
    """Wrap `forward(inputs, weights)` in a step, as a torch training loop would run it."""
    inputs = torch.tensor(workload.generate_inputs(), device=workload.device)
    if weights is None:
        weights = torch.tensor(
            workload.generate_weights(), device=workload.device, requires_grad=True
        )
    leaves = [weights, inputs.requires_grad_()] if workload.input_gradients else [weights]

    def run_step():
        if not workload.training:
            with torch.no_grad():
                return [forward(inputs, weights)]
        for tensor in leaves:
            tensor.grad = None
        outputs = forward(inputs, weights)
        (outputs**2).sum().backward()
        return [outputs, *(tensor.grad for tensor in leaves)]

    if workload.device == "cpu" or not synchronize:
        return run_step
    return lambda: (run_step(), torch.cuda.synchronize())[0]


def build_jax_step(workload, forward_one_row):
    import jax

    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    forward = jax.vmap(forward_one_row, in_axes=(0, None))

    def compute_loss(weights, inputs):
        outputs = forward(inputs, weights)
        return (outputs**2).sum(), outputs

    @jax.jit
    def run_step(weights, inputs):
        argnums = (0, 1) if workload.input_gradients else (0,)
        gradients, outputs = jax.grad(compute_loss, argnums, has_aux=True)(weights, inputs)
        return outputs, *gradients

    arguments = (
        jax.numpy.asarray(workload.generate_weights()),
        jax.numpy.asarray(workload.generate_inputs()),
    )
    return lambda: jax.block_until_ready(run_step(*arguments))


def build_layer_step(workload):
    layer_class = qh.FidelityKernel if workload.kernel else qh.QuantumLayer
    layer = layer_class(
        workload.qnn, workload.generate_weights(), backend=workload.create_backend()
    ).to(workload.device)
    return build_torch_step(workload, lambda inputs, _: layer(inputs), layer.weight)


def build_cuda_graph_step(workload):
    """Build a step that replays a CUDA graph, which is torch's counterpart of JAX's jit."""
    layer = qh.QuantumLayer(workload.qnn, workload.generate_weights()).cuda()
    step = build_torch_step(
        workload, lambda inputs, _: layer(inputs), layer.weight, synchronize=False
    )
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    return lambda: (graph.replay(), torch.cuda.synchronize(), results)[2]


def _build_pennylane_measurements(qml, workload):
    """Return a function that creates the measurements of a QNode."""
    if workload.kernel:
        return lambda: [qml.state()]
    if qubits := translate.get_probability_qubits(workload.qnn):
        return lambda: [qml.probs(qubits)]
    outputs = []
    for terms in translate.list_observable_terms(workload.qnn):
        words = [
            (c, qml.pauli.PauliWord(dict(zip(qubits, paulis, strict=True))).operation())
            for paulis, qubits, c in terms
        ]
        outputs.append(
            words[0][1] if [c for c, _ in words] == [1] else qml.dot(*zip(*words, strict=True))
        )
    return lambda: [qml.expval(output) for output in outputs]


def _build_pennylane_node(workload, xp, device, **options):
    """Build a function of inputs and weights, with the outputs or the state on its last axis."""
    import pennylane as qml

    width, measurements = (
        lower(workload.qnn).num_qubits,
        _build_pennylane_measurements(qml, workload),
    )

    @qml.qnode(device(qml, width), **options)
    def run_circuit(inputs, weights):
        if (initial_state := translate.compute_initial_state(workload.qnn, inputs)) is not None:
            qml.StatePrep(
                xp.moveaxis(initial_state, 0, -1), range(width)[::-1], validate_norm=False
            )
        for name, qubits, angles in translate.iterate_gates(workload.qnn, xp, inputs, weights):
            getattr(qml, PENNYLANE_NAMES.get(name, name.upper()))(*angles, wires=qubits)
        return measurements()

    if workload.has_vector_outputs():
        return lambda inputs, weights: run_circuit(inputs, weights)[0]
    return lambda inputs, weights: xp.stack(run_circuit(inputs, weights), -1)


def _match_precision(inputs, outputs):
    return outputs.to(inputs.dtype.to_complex() if outputs.is_complex() else inputs.dtype)


def _create_default_qubit(qml, width):
    return qml.device("default.qubit", wires=width)


def build_pennylane_jax_step(workload):
    import jax.numpy as jnp

    node = _build_pennylane_node(
        workload, jnp, _create_default_qubit, interface="jax", diff_method="backprop"
    )
    return build_jax_step(workload, node)


def build_pennylane_torch_forward(workload):
    # A default device slows every torch call, so the CPU sets none.
    torch.set_default_device(None if workload.device == "cpu" else workload.device)
    node = _build_pennylane_node(
        workload, torch, _create_default_qubit, interface="torch", diff_method="backprop"
    )
    return lambda inputs, weights: _match_precision(inputs, node(inputs.T, weights))


def build_lightning_forward(workload):
    def create_device(qml, width):
        precision = np.complex64 if workload.dtype == "float32" else np.complex128
        return qml.device("lightning.qubit", wires=width, c_dtype=precision)

    method = {"diff_method": "adjoint", "device_vjp": True}
    options = method if workload.training else {"diff_method": None}
    node = _build_pennylane_node(workload, torch, create_device, interface="torch", **options)
    return lambda rows, weights: _match_precision(
        rows, torch.stack([node(r, weights) for r in rows])
    )


def configure_tensorcircuit(dtype):
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64" if dtype == "float32" else "complex128")
    return tc


def append_tensorcircuit_gate(circuit, name, qubits, angles):
    if name == "rot":
        circuit.u(*qubits, lbd=angles[0], theta=angles[1], phi=angles[2])
    else:
        method = getattr(circuit, {"cp": "cphase"}.get(name, name))
        method(*qubits, **dict(zip(["theta"], angles, strict=False)))


def _build_tensorcircuit_readout(tc, jnp, workload, width):
    """Build a function that maps a state vector to the outputs."""
    if workload.kernel:
        return lambda state: state
    if measured_qubits := translate.get_probability_qubits(workload.qnn):
        return lambda state: jnp.einsum(
            (state.real**2 + state.imag**2).reshape([2] * width), range(width), measured_qubits
        ).ravel()
    diagonals = translate.build_diagonal_matrix(workload.qnn).astype(workload.dtype)

    def compute_expectations(state):
        outputs = jnp.zeros(diagonals.shape[1], workload.dtype)
        if diagonals.any():
            outputs = (state.real**2 + state.imag**2) @ diagonals
        final = tc.Circuit(width, inputs=state)
        for output, terms in enumerate(translate.list_observable_terms(workload.qnn)):
            for paulis, qubits, c in terms:
                if not translate.is_diagonal(paulis):
                    pairs = list(zip(paulis.lower(), qubits, strict=True))
                    word = {axis: [q for pauli, q in pairs if pauli == axis] for axis in "xyz"}
                    outputs = outputs.at[output].add(c * final.expectation_ps(**word).real)
        return outputs

    return compute_expectations


def _build_tensorcircuit_row_function(workload):
    import jax.numpy as jnp

    tc, width = configure_tensorcircuit(workload.dtype), lower(workload.qnn).num_qubits
    readout = _build_tensorcircuit_readout(tc, jnp, workload, width)

    def evaluate_row(inputs, weights):
        if (initial_state := translate.compute_initial_state(workload.qnn, inputs)) is not None:
            initial_state = initial_state.reshape([2] * width).T.ravel()
        circuit = tc.Circuit(width, inputs=initial_state)
        for gate in translate.iterate_gates(workload.qnn, jnp, inputs, weights):
            append_tensorcircuit_gate(circuit, *gate)
        return readout(circuit.state())

    return evaluate_row


def build_tensorcircuit_jax_step(workload):
    return build_jax_step(workload, _build_tensorcircuit_row_function(workload))


def wrap_for_torch(row_function):
    """Wrap the JAX `row_function` with TensorCircuit's JIT-compiled torch interface."""
    import tensorcircuit as tc

    return tc.interfaces.torch_interface(
        tc.backend.vmap(row_function, vectorized_argnums=0), jit=True
    )


def build_estimator_qnn_step(workload):
    from qiskit import transpile
    from qiskit_aer.primitives import EstimatorV2
    from qiskit_machine_learning.connectors import TorchConnector
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    qnn = workload.qnn
    network = EstimatorQNN(
        # Aer would silently skip the controlled rotations.
        circuit=transpile(
            qnn.circuit, basis_gates=["rx", "ry", "rz", "cx", "h"], optimization_level=0
        ),
        observables=list(qnn.observables),
        input_params=qnn.inputs,
        weight_params=qnn.weights,
        estimator=EstimatorV2(),
        input_gradients=workload.input_gradients,
        default_precision=0,
    )
    connector = TorchConnector(network, workload.generate_weights())
    return build_torch_step(workload, lambda inputs, _: connector(inputs), connector.weight)


def _build_step_from_forward(build_forward, workload):
    return build_torch_step(workload, build_forward(workload))


TORCH_FORWARDS = {
    "TensorCircuit-NG torch": lambda workload: wrap_for_torch(
        _build_tensorcircuit_row_function(workload)
    ),
    "PennyLane torch": build_pennylane_torch_forward,
    "PennyLane Lightning": build_lightning_forward,
}
TOOLS = {
    "qhybrid": build_layer_step,
    "qhybrid as a CUDA graph": build_cuda_graph_step,
    "TensorCircuit-NG JAX": build_tensorcircuit_jax_step,
    "PennyLane JAX": build_pennylane_jax_step,
    "EstimatorQNN on Aer": build_estimator_qnn_step,
    "split by hand": partial(_build_step_from_forward, build_light_cone_forward),
} | {name: partial(_build_step_from_forward, build) for name, build in TORCH_FORWARDS.items()}

# These tools run row by row, so their time is extrapolated from this many rows.
MAX_TIMED_ROWS = {"PennyLane Lightning": 8, "EstimatorQNN on Aer": 1}


class Measurement(NamedTuple):
    seconds: float
    first_step_seconds: float
    rows: int
    results: list


def measure_step(tool, workload, seconds=1.0):
    """Time a tool's step. `seconds` is scaled to all of the workload's rows."""
    warnings.simplefilter("ignore")
    rows = min(workload.rows, MAX_TIMED_ROWS.get(tool, workload.rows))
    step = TOOLS[tool](replace(workload, rows=rows))
    start = time.perf_counter()
    results = to_arrays(step())
    first_seconds = time.perf_counter() - start
    # The stock stack compiles nothing, and a second step can take minutes.
    steady_seconds = (
        first_seconds
        if tool == "EstimatorQNN on Aer" and first_seconds > 2
        else measure_median_seconds(step, seconds)
    )
    return Measurement(steady_seconds * workload.rows / rows, first_seconds, rows, results)


def check_agreement(tool, workload, measurement):
    # On a GPU, TensorCircuit multiplies in TF32, which keeps three digits.
    tolerance = 3e-2 if workload.device == "cuda" and "TensorCircuit" in tool else 2e-3
    expected = build_layer_step(replace(workload, rows=measurement.rows, device="cpu"))()
    assert_equal_results(tool, measurement.results, to_arrays(expected), tolerance)


def assert_equal_results(tool, results, expected_results, tolerance=2e-3):
    for actual, expected in zip(results, expected_results, strict=True):
        scale = max(1.0, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, atol=tolerance * scale, rtol=0, err_msg=tool)


def to_arrays(results):
    return [np.array(r.detach().cpu() if torch.is_tensor(r) else r) for r in results]
