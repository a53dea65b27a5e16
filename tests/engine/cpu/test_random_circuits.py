"""The engine against Statevector, in each layout of the state."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit

import qhybrid as qh
from qhybrid.engine.compiler import pauli_propagation
from qhybrid.engine.cpu import job, statevector_plan, work_partition
from qhybrid.program.amplitudes import AmplitudeEncoding
from tests.support.random_circuits import (
    COMMON_GATES,
    STANDARD_GATES,
    compute_reference_derivative,
    compute_reference_values,
    generate_random_qnn,
)

pytestmark = pytest.mark.slow

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4}


@pytest.fixture(autouse=True)
def disable_propagation(monkeypatch):
    monkeypatch.setattr(pauli_propagation, "MAX_NODES", 0)


def assert_matches_statevector(qnn, seed, rows=19):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-0.9, 0.9, (rows, qnn.num_inputs))
    weights = rng.uniform(-3, 3, qnn.num_weights)
    checked_rows = sorted({0, rows - 1})
    expected = compute_reference_values(qnn, inputs[checked_rows], weights)
    input_direction, weight_direction = (
        rng.normal(size=inputs.shape),
        rng.normal(size=weights.shape),
    )
    grad_output = np.zeros((rows, qnn.num_observables))
    grad_output[checked_rows] = rng.normal(size=expected.shape)
    expected_derivatives = compute_reference_derivative(
        qnn, inputs[checked_rows], weights, input_direction[checked_rows], weight_direction, 1e-4
    )

    for dtype, tolerance in TOLERANCE.items():
        layer = qh.QuantumLayer(qnn, weights).to(dtype)
        x = torch.tensor(inputs, dtype=dtype, requires_grad=True)
        values = layer(x)
        np.testing.assert_allclose(values.detach()[checked_rows], expected, atol=tolerance, rtol=0)
        values.backward(torch.tensor(grad_output, dtype=dtype))
        derivative = (
            np.vdot(x.grad.numpy(), input_direction) + layer.weight.grad.numpy() @ weight_direction
        )
        assert derivative == pytest.approx(
            np.vdot(grad_output[checked_rows], expected_derivatives), abs=max(10 * tolerance, 1e-7)
        )

        # Without input gradients, the backward pass stops early.
        (weight_gradient,) = torch.autograd.grad(
            layer(x.detach()), layer.weight, torch.tensor(grad_output).to(dtype)
        )
        torch.testing.assert_close(weight_gradient, layer.weight.grad)


@pytest.mark.parametrize("name", [*STANDARD_GATES, "unitary"])
def test_each_gate(name):
    assert_matches_statevector(generate_random_qnn(len(name), 5, 4, [name]), seed=0)


@pytest.mark.parametrize("seed", range(20))
def test_random_standard_gates(seed):
    assert_matches_statevector(generate_random_qnn(seed, 1 + seed % 10, 25), seed)


@pytest.mark.parametrize("seed", range(20))
def test_fusable_gates(seed):
    rng = np.random.default_rng(seed)
    assert_matches_statevector(
        generate_random_qnn(seed, 2 + seed % 9, 50, list(rng.choice(COMMON_GATES, 4))), seed
    )


@pytest.mark.parametrize("seed", range(12))
def test_small_blocks_and_tables_without_saved_states(seed, monkeypatch):
    monkeypatch.setattr(statevector_plan, "_BLOCK_BITS", 2 + seed % 2)
    monkeypatch.setattr(statevector_plan, "_CONTIGUOUS_BITS", 1)
    monkeypatch.setattr(statevector_plan, "_MAX_UNBLOCKED_BYTES", 0)
    monkeypatch.setattr(statevector_plan, "_MAX_TABLE_BITS", 2)
    monkeypatch.setattr(job, "_MAX_SAVED_STATE_BYTES", 0)
    assert_matches_statevector(
        generate_random_qnn(seed, 5 + seed % 6, 50, [*COMMON_GATES, "ryy", "swap"]), seed
    )


def test_state_wider_than_a_block():
    assert_matches_statevector(generate_random_qnn(0, 16, 40, COMMON_GATES), seed=0, rows=1)


@pytest.mark.parametrize("num_qubits", [3, 9])
def test_gradcheck_with_groups_of_weights(num_qubits):
    program = qh.QuantumLayer(generate_random_qnn(1, num_qubits, 20)).program
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(2, 5, dtype=torch.float64, generator=generator, requires_grad=True)
    for groups in (1, 2):
        inputs = 0.9 * torch.rand(groups, 3, 3, dtype=torch.float64, generator=generator)
        assert torch.autograd.gradcheck(
            lambda x, w: qh.nn.expectation(program, x, w), (inputs.requires_grad_(), weights)
        )


@pytest.mark.parametrize("readout", ["paulis", "probabilities", "amplitudes"])
def test_sliced_state_matches_unsliced(readout, monkeypatch):
    monkeypatch.setattr(statevector_plan, "_BLOCK_BITS", 3)
    monkeypatch.setattr(statevector_plan, "_CONTIGUOUS_BITS", 1)
    monkeypatch.setattr(statevector_plan, "_MAX_UNBLOCKED_BYTES", 0)
    monkeypatch.setattr(work_partition, "_MIN_WORK_ITEM_CYCLES", 1)
    qnn = generate_random_qnn(0, 10, 80, COMMON_GATES)
    circuit = QuantumCircuit(10)
    if readout == "amplitudes":
        circuit.append(AmplitudeEncoding([1.0, *qnn.inputs]), [4, 7])
    observables = qh.Probabilities([5, 0, 8]) if readout == "probabilities" else qnn.observables
    qnn = qh.QNN(circuit.compose(qnn.circuit), qnn.inputs, qnn.weights, observables)
    layer = qh.QuantumLayer(qnn, seed=0).double()
    all_rows = 0.9 * torch.rand(
        20, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )

    def compute_results(count):
        rows = all_rows[:count].clone().requires_grad_()
        values = layer(rows)[:2]
        grad_rows, grad_weights = torch.autograd.grad(values.sin().sum(), [rows, layer.weight])
        return values, grad_rows[:2], grad_weights

    calls = []
    run = job.run_on_threads
    monkeypatch.setattr(job, "run_on_threads", lambda *arguments: calls.append(run(*arguments)))
    unsliced = compute_results(20)
    assert len(calls) == 2
    torch.testing.assert_close(compute_results(2), unsliced)
    assert len(calls) > 20
