"""Pauli propagation against statevectors and closed forms."""

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit, library

import qhybrid as qh
from qhybrid.engine.compiler import pauli_propagation
from qhybrid.engine.compiler.partitioning import get_light_cones
from qhybrid.program import lower
from tests.engine.compiler.test_partitioning import build_brickwork
from tests.engine.cpu.test_random_circuits import assert_matches_statevector
from tests.support.random_circuits import (
    COMMON_GATES,
    STANDARD_GATES,
    compute_reference_values,
    generate_random_qnn,
)


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits(seed, monkeypatch):
    monkeypatch.setattr(pauli_propagation, "_STEP_COST", -(10**8))
    qnn = generate_random_qnn(
        seed, 1 + seed % 5, 16, [*STANDARD_GATES] if seed % 2 else COMMON_GATES
    )
    assert all(
        pauli_propagation.get_propagation_graph(cone.fused) for cone in get_light_cones(lower(qnn))
    )
    assert_matches_statevector(qnn, seed)


def test_controlled_rotation_chain_matches_markov_chain():
    inputs, weights = ParameterVector("x", 150), ParameterVector("w", 149)
    circuit = QuantumCircuit(150)
    for qubit, angle in enumerate(inputs):
        circuit.ry(angle, qubit)
    for qubit, angle in enumerate(weights):
        circuit.cry(angle, qubit, qubit + 1)
    layer = qh.QuantumLayer(qh.QNN(circuit, inputs, weights), seed=0).double()
    rows = torch.rand(5, 150, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    means = [rows[:, 0].cos()]
    for x, w in zip(rows.T[1:], layer.weight, strict=True):
        means.append(torch.lerp(x.cos(), (x + w).cos(), (1 - means[-1]) / 2))
    results = [
        (values, *torch.autograd.grad(values.square().sum(), [rows, layer.weight]))
        for values in (layer(rows), torch.stack(means, 1))
    ]
    torch.testing.assert_close(*results)


def test_global_parity_of_real_amplitudes_circuit():
    def build_qnn(width):
        encoding, ansatz = library.z_feature_map(width, 1), library.real_amplitudes(width, reps=2)
        return qh.QNN(encoding.compose(ansatz), encoding.parameters, ansatz.parameters, "Z" * width)

    rng, qnn = np.random.default_rng(0), build_qnn(14)
    inputs, weights = rng.random((1, 14)), rng.normal(0, 0.3, 42)
    assert pauli_propagation.get_propagation_graph(get_light_cones(lower(qnn))[0].fused)
    values = qh.QuantumLayer(qnn, weights)(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(values, compute_reference_values(qnn, inputs, weights), atol=1e-13)

    # These weights undo the encoding's H gates, and the CX gates then act on the zero state.
    weights = np.repeat([-np.pi / 2, 0, 0.1], 100)
    value = qh.QuantumLayer(build_qnn(100), weights)(torch.zeros(100).double())
    assert value.item() == pytest.approx(np.cos(0.1) ** 100)


def test_long_chain_and_deep_block_in_one_circuit():
    block, inputs = generate_random_qnn(0, 9, 300, COMMON_GATES), ParameterVector("y", 250)
    circuit = QuantumCircuit(259).compose(block.circuit)
    for qubit, angle in enumerate(inputs, 9):
        circuit.ry(angle, qubit)
    circuit.cx(range(9, 258), range(10, 259))
    observables = ["Z" + "I" * 258, "I" * 258 + "Z"]
    qnn = qh.QNN(circuit, [*block.inputs, *inputs], block.weights, observables)
    row, weights = np.linspace(0, 0.1, 253), np.arange(5.0)
    block = qh.QNN(block.circuit, block.inputs, block.weights)
    expected = [np.cos(row[3:]).prod(), compute_reference_values(block, [row[:3]], weights)[0, 0]]
    np.testing.assert_allclose(qh.QuantumLayer(qnn, weights)(torch.tensor(row)).detach(), expected)


def test_interrupted_graph_search_is_not_cached(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    circuit = library.real_amplitudes(60, reps=1, entanglement="linear")
    layer = qh.QuantumLayer(qh.QNN(circuit, [], circuit.parameters), np.zeros(120))
    monkeypatch.setattr(pauli_propagation._GraphBuilder, "build_graph", interrupt)
    with pytest.raises(KeyboardInterrupt):
        layer()
    monkeypatch.undo()
    torch.testing.assert_close(layer(), torch.ones(60).double())


def test_graph_search_aborts_when_projected_to_fail(monkeypatch):
    calls, multiply = [], pauli_propagation._multiply_paulis
    monkeypatch.setattr(pauli_propagation, "_LARGE_NODE_BUDGET", 1000)
    monkeypatch.setattr(
        pauli_propagation,
        "_multiply_paulis",
        lambda *arguments: calls.append(1) or multiply(*arguments),
    )
    strings = ["".join(row) for row in np.random.default_rng(0).choice(list("IXYZ"), (40, 18))]
    (cone,) = get_light_cones(lower(build_brickwork(18, 3, observables=strings)))
    assert pauli_propagation.get_propagation_graph(cone.fused) is None
    assert 0 < len(calls) < 10_000
