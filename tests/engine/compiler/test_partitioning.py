"""Light-cone partitioning gives the values and gradients of the full state, at any width."""

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

import qhybrid as qh
from qhybrid.engine.compiler import partitioning
from qhybrid.engine.compiler.partitioning import get_light_cones
from qhybrid.engine.cpu import job, work_partition
from qhybrid.program import lower
from qhybrid.program.amplitudes import AmplitudeEncoding
from tests.engine.cpu.test_random_circuits import assert_matches_statevector
from tests.support.random_circuits import (
    COMMON_GATES,
    compute_reference_values,
    generate_random_qnn,
)


def build_brickwork(width, layers, gate="cx", observables=None):
    """Build a brickwork QNN whose weights are ordered by qubit, so narrower ones use a prefix."""
    inputs, weights = ParameterVector("x", width), ParameterVector("w", 2 * width * layers)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.ry(inputs[qubit], qubit)
    for layer in range(layers):
        for qubit in range(width):
            circuit.rx(weights[2 * (qubit * layers + layer)], qubit)
            circuit.rz(weights[2 * (qubit * layers + layer) + 1], qubit)
        for qubit in [*range(0, width - 1, 2), *range(1, width - 1, 2)]:
            getattr(circuit, gate)(qubit, qubit + 1)
    return qh.QNN(circuit, inputs, weights, observables)


@pytest.fixture
def force_light_cones(monkeypatch):
    monkeypatch.setattr(partitioning._Group, "estimate_cost", lambda group: 8.0 ** len(group.span))


@pytest.mark.parametrize("seed", range(8))
def test_sparse_circuits_with_sums_of_paulis(seed, force_light_cones, monkeypatch):
    monkeypatch.setattr(work_partition, "_MIN_WORK_ITEM_CYCLES", [30_000, 100][seed % 2])
    monkeypatch.setattr(job, "_MAX_SAVED_STATE_BYTES", [2**25, 0][seed // 2 % 2])
    rng, width = np.random.default_rng(seed), 11
    qnn = generate_random_qnn(seed, width, 10 + seed // 2, COMMON_GATES)

    def sample_term():
        qubits = rng.permutation(width)[: rng.integers(3)]
        return "".join(rng.choice(list("XYZ"), len(qubits))), qubits, rng.normal()

    sums = [
        SparsePauliOp.from_sparse_list([sample_term() for _ in range(k)], width) for k in (1, 2, 6)
    ]
    qnn = qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, sums)
    assert len(get_light_cones(lower(qnn))) > 1
    assert_matches_statevector(qnn, seed)


@pytest.mark.parametrize("gate", ["cx", "cz"])
def test_100_qubits_match_12_qubit_windows(gate):
    rng, wide, narrow = (
        np.random.default_rng(0),
        build_brickwork(100, 2, gate),
        build_brickwork(12, 2, gate),
    )
    inputs, weights = rng.random((300, 100)), rng.uniform(-3, 3, 400)
    layer = qh.QuantumLayer(wide, weights)
    values = layer(torch.tensor(inputs))
    for first in (0, 46, 88):
        window = slice(4 * first, 4 * first + 48)
        expected = compute_reference_values(
            narrow, inputs[-1:, first : first + 12], weights[window]
        )
        np.testing.assert_allclose(values.detach()[-1:, first + 5], expected[:, 5], atol=1e-12)
    assert len({cone.fused for cone in get_light_cones(lower(wide))}) < 10


def test_energy_gradcheck_with_weight_groups():
    terms = [("ZZ", [k, k + 1], 1 + k / 9) for k in range(59)] + [("X", [k], 1) for k in range(60)]
    program = lower(build_brickwork(60, 2, observables=[SparsePauliOp.from_sparse_list(terms, 60)]))
    generator = torch.Generator().manual_seed(0)
    arguments = [
        torch.rand(shape, dtype=torch.float64, generator=generator, requires_grad=True)
        for shape in ((2, 9, 60), (2, 240))
    ]
    assert torch.autograd.gradcheck(
        lambda x, w: qh.nn.expectation(program, x, w), arguments, fast_mode=True
    )


def test_cones_load_only_their_amplitude_encodings():
    inputs, circuit = ParameterVector("x", 120), QuantumCircuit(60)
    for k in range(30):
        circuit.append(AmplitudeEncoding(inputs[4 * k : 4 * k + 4]), [2 * k, 2 * k + 1])
    circuit.cx(range(1, 59, 2), range(2, 60, 2))
    rows = torch.rand(3, 120, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    values = qh.QuantumLayer(qh.QNN(circuit, inputs, [])).double()(rows)[:, 2::2]
    probabilities = torch.nn.functional.normalize(rows.view(3, 30, 4) ** 2, 1, -1)
    low, high = (
        probabilities @ torch.tensor([[1.0, 1], [-1, 1], [1, -1], [-1, -1]]).double()
    ).unbind(-1)
    expected = low[:, 1:] * high[:, :-1]
    torch.testing.assert_close(values, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v.sum(), rows) for v in (values, expected)))


def test_nan_input_outside_all_cones_raises():
    layer = qh.QuantumLayer(build_brickwork(60, 1, observables=["Z" + "I" * 59, "I" * 59 + "Z"]))
    rows = torch.zeros(2, 60)
    rows[1, 30] = torch.nan
    with pytest.raises(ValueError, match=r"x\[30\]"):
        layer(rows)


@pytest.mark.slow
@pytest.mark.parametrize("width", [44, 120])
def test_memory_error_names_widest_output(width):
    observables = ["I" * (width - 1) + "Z", "Z" * (width - 2) + "II"]
    with pytest.raises(MemoryError, match=f"the {width} qubits in the light cone of output 1 "):
        qh.QuantumLayer(build_brickwork(width, 12, observables=observables))(torch.zeros(width))


def test_tiny_grad_output_does_not_skip_cone():
    layer, rows = (
        qh.QuantumLayer(build_brickwork(30, 1), seed=0),
        torch.ones(30).double().requires_grad_(),
    )
    (expected,) = torch.autograd.grad(layer(rows)[7], rows)
    (tiny_gradient,) = torch.autograd.grad(-1e-250 * layer(rows)[7], rows)
    torch.testing.assert_close(-1e250 * tiny_gradient, expected)


def test_probabilities_of_distant_qubits_are_products():
    qubits, rows = [50, 5, 35, 20], torch.linspace(0, 3, 60).double().requires_grad_()
    joint, single_qubit = (
        qh.QuantumLayer(build_brickwork(60, 2, observables=observables), seed=0)(rows)
        for observables in (qh.Probabilities(qubits), None)
    )
    probabilities = torch.stack([1 + single_qubit, 1 - single_qubit], 1) / 2
    expected = torch.einsum("a,b,c,d->dcba", *probabilities[qubits]).flatten()
    torch.testing.assert_close(joint, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(p.log().sum(), rows) for p in (joint, expected))
    )
