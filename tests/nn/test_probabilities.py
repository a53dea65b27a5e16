import numpy as np
import pytest
import torch
from qiskit import transpile
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Statevector
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qhybrid as qh
from qhybrid.nn import expectation, statevectors
from qhybrid.program import lower

X, W = ParameterVector("x", 2), ParameterVector("w", 4)
ROWS = torch.tensor([[0.3, -1.1], [2.0, 0.4], [0.9, 0.8]], dtype=torch.float64)
WEIGHTS = torch.tensor([0.5, -0.7, 1.3, 2.1], dtype=torch.float64)


def build_entangling_circuit(width):
    circuit = QuantumCircuit(width)
    circuit.rz(W[0], 0)
    for qubit in reversed(range(width)):
        circuit.ry(X[qubit % 2] * (qubit + 1) + W[qubit % 4], qubit)
        circuit.cx(qubit, (qubit + 2) % width)
    circuit.crx(W[1], 0, width - 1)
    circuit.cp(W[2] * X[0], 1, 0)
    circuit.h(1)
    circuit.rzz(W[3], 1, 2)
    return circuit


def build_sparse_circuit():
    """Build a circuit in which most outcomes have probability 0, and qubit 2 is idle."""
    circuit = QuantumCircuit(5)
    circuit.crz(W[1], 0, 1)
    circuit.ry(X[0] + W[0], 3)
    circuit.cx(3, 0)
    circuit.cp(X[1], 3, 1)
    circuit.x(4)
    return circuit


def compute_statevector(circuit, row, weights=WEIGHTS):
    values = dict(zip([*X, *W], [*row.tolist(), *weights.tolist()], strict=True))
    return Statevector(circuit.assign_parameters(values, strict=False))


def create_expectation_function(circuit, readout, *execution):
    program = lower(qh.QNN(circuit, X, W, readout))
    return lambda rows, weights: expectation(program, rows, weights, *execution)


def create_leaf_tensors():
    return ROWS.clone().requires_grad_(), WEIGHTS.clone().requires_grad_()


class ReferenceBackend(qh.Backend):
    def run(self, program, angles, *, bundles=None):
        states = [Statevector(program.to_circuit().assign_parameters(row)) for row in angles]
        return np.array(
            [[s.expectation_value(o).real for o in program.observables] for s in states]
        )


@pytest.mark.parametrize(
    "circuit",
    [
        build_entangling_circuit(3),
        build_sparse_circuit(),
        build_entangling_circuit(9),
        build_entangling_circuit(13),
        QuantumCircuit(3),
    ],
)
@pytest.mark.parametrize(("qubits", "outcomes"), [(None, None), ([2, 0], None), (None, [5, 0, 2])])
def test_probabilities_match_qiskit_and_pass_gradcheck(circuit, qubits, outcomes):
    run = create_expectation_function(circuit, qh.Probabilities(qubits, outcomes))
    expected = np.array([compute_statevector(circuit, row).probabilities(qubits) for row in ROWS])
    expected = expected[:, outcomes or slice(None)]
    np.testing.assert_allclose(run(ROWS, WEIGHTS), expected, atol=1e-13)
    np.testing.assert_allclose(run(ROWS.float(), WEIGHTS), expected, atol=1e-5)
    scores = torch.arange(expected.shape[1], dtype=torch.float64).cos()
    assert torch.autograd.gradcheck(
        lambda *arguments: run(*arguments) @ scores, create_leaf_tensors()
    )


@pytest.mark.parametrize(
    "circuit",
    [
        build_entangling_circuit(3),
        build_sparse_circuit(),
        build_entangling_circuit(9),
        build_entangling_circuit(13),
    ],
)
def test_statevectors_match_qiskit_up_to_global_phase(circuit):
    qnn = qh.QNN(circuit, X, W)
    expected = torch.tensor(np.array([compute_statevector(circuit, row).data for row in ROWS]))
    actual = statevectors(qnn, ROWS, WEIGHTS)
    phases = (expected.conj() * actual).sum(1, keepdim=True)
    torch.testing.assert_close(actual, expected * phases / phases.abs())

    def compute_fidelities(rows, weights):
        states = statevectors(qnn, rows, weights)
        return (states @ states.mH).abs().square()

    assert torch.autograd.gradcheck(compute_fidelities, create_leaf_tensors())
    if circuit.num_qubits < 9:
        assert torch.autograd.gradgradcheck(
            compute_fidelities, create_leaf_tensors(), fast_mode=True
        )


def test_groups_and_many_rows_equal_single_rows():
    run = create_expectation_function(build_entangling_circuit(3), qh.Probabilities())
    generator = torch.Generator().manual_seed(0)
    rows, weights = (torch.rand(n, generator=generator).double() for n in ((2, 37, 2), (2, 4)))
    single = [[run(row, w) for row in group] for group, w in zip(rows, weights, strict=True)]
    torch.testing.assert_close(run(rows, weights), torch.stack(list(map(torch.stack, single))))
    assert run(ROWS[:0], WEIGHTS).shape == (0, 8)


@pytest.mark.parametrize("qubits", [[1, 2], None])
def test_higher_derivatives_and_transforms(qubits):
    run = create_expectation_function(build_entangling_circuit(5), qh.Probabilities(qubits))
    assert torch.autograd.gradgradcheck(run, create_leaf_tensors(), fast_mode=True)
    expected = torch.autograd.functional.jacobian(lambda w: run(ROWS, w), WEIGHTS)
    per_row_jacobians = torch.func.vmap(torch.func.jacrev(run, 1), (0, None))(ROWS, WEIGHTS)
    torch.testing.assert_close(per_row_jacobians, expected)


@pytest.mark.parametrize("backend", [ReferenceBackend, qh.Aer])
@pytest.mark.parametrize("readout", [qh.Probabilities([2, 0]), qh.Probabilities(outcomes=[6, 1])])
def test_other_backends_agree_with_the_engine(backend, readout):
    results = []
    for instance in backend(), None:
        arguments = create_leaf_tensors()
        values = create_expectation_function(build_entangling_circuit(3), readout, instance)(
            *arguments
        )
        results.append((values, *torch.autograd.grad(values.square().sum(), arguments)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("device", [None, "fake_manila"])
def test_noise_agrees_with_aer(device):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.05, 2), "cx")
    noise.add_readout_error(ReadoutError([[0.9, 0.1], [0.2, 0.8]]), [0])
    readout = qh.Probabilities([2, 0, 1], [6, 1, 3])
    run = create_expectation_function(
        build_entangling_circuit(3), readout, qh.Engine(device or noise)
    )
    expected = create_expectation_function(
        build_entangling_circuit(3), readout, qh.Aer(noise_model=device or noise)
    )(ROWS, WEIGHTS)
    torch.testing.assert_close(run(ROWS, WEIGHTS), expected)
    assert torch.autograd.gradcheck(run, create_leaf_tensors())


@pytest.mark.parametrize("outcomes", [None, [3, 4]])
def test_shots_give_multinomial_counts(outcomes):
    readout = qh.Probabilities(outcomes=outcomes)
    rows = ROWS[:1].expand(4000, 2)
    counts = 10 * create_expectation_function(
        build_entangling_circuit(3), readout, qh.Engine(shots=10, seed=0)
    )(rows, WEIGHTS)
    probabilities = create_expectation_function(build_entangling_circuit(3), readout)(
        ROWS[0], WEIGHTS
    )
    torch.testing.assert_close(counts, counts.round())
    torch.testing.assert_close(counts.mean(0), 10 * probabilities, atol=0.1, rtol=0)
    torch.testing.assert_close(
        counts.var(0), 10 * probabilities * (1 - probabilities), atol=0.2, rtol=0
    )


@pytest.mark.parametrize(("outcomes", "expected"), [(None, [1, 0]), ([1], [0])])
def test_outputs_are_projected_and_shifts_are_not(outcomes, expected):
    class Overcorrected(ReferenceBackend):
        def run(self, program, angles, *, bundles=None):
            return 0.5 + 2 * (super().run(program, angles) - 0.5)

    circuit = QuantumCircuit(1)
    circuit.ry(W[0], 0)
    qnn = qh.QNN(circuit, [], W[:1], qh.Probabilities(outcomes=outcomes))
    layer = qh.QuantumLayer(qnn, [0.3], backend=Overcorrected())
    values = layer()
    assert values.tolist() == expected
    values[-1].backward()
    assert layer.weight.grad.item() == pytest.approx(np.sin(0.3))


def test_default_qubits_follow_layout():
    transpiled = transpile(
        build_entangling_circuit(3), coupling_map=[[0, 1], [1, 2], [2, 3]], initial_layout=[3, 1, 2]
    )
    actual = create_expectation_function(transpiled, qh.Probabilities())(ROWS[0], WEIGHTS)
    np.testing.assert_allclose(
        actual,
        compute_statevector(build_entangling_circuit(3), ROWS[0]).probabilities(),
        atol=1e-12,
    )


def test_saving_and_fingerprints_keep_the_readout(tmp_path):
    circuit = QuantumCircuit(80)
    circuit.ry(W[0], 0)
    circuit.cx(0, range(1, 80))
    readouts = [qh.Probabilities(outcomes=[2**80 - 1, 1]), *map(qh.Probabilities, ([0, 1], [1, 0]))]
    layers = [qh.QuantumLayer(qh.QNN(circuit, [], W[:1], readout), [1.0]) for readout in readouts]
    assert len({layer.program.identity() for layer in layers}) == 3
    qh.save(layers[0], tmp_path / "model")
    loaded = qh.load(tmp_path / "model")
    assert loaded.program.identity() == layers[0].program.identity()
    assert loaded().tolist() == pytest.approx([np.sin(0.5) ** 2, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"qubits": [0, 0]}, "none twice"),
        ({"qubits": []}, "at least one"),
        ({"qubits": [-1]}, "whole numbers"),
        ({"qubits": [40]}, "reads qubit 40"),
        ({"qubits": [0], "outcomes": [2]}, "no outcome 2"),
        ({"outcomes": ["01"]}, "whole numbers"),
        ({}, "too many outcomes"),
    ],
)
def test_invalid_readout_raises(options, message):
    with pytest.raises(ValueError, match=message):
        qh.QNN(QuantumCircuit(40), observables=qh.Probabilities(**options))


def test_too_many_pauli_terms_raise():
    with pytest.raises(ValueError, match="sums of Pauli terms"):
        create_expectation_function(
            build_entangling_circuit(11), qh.Probabilities(), ReferenceBackend()
        )(ROWS, WEIGHTS)
