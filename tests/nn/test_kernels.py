import numpy as np
import pytest
import torch
from qiskit import transpile
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import z_feature_map
from qiskit.quantum_info import Statevector
from qiskit.transpiler import CouplingMap
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qhybrid as qh
from qhybrid.nn import kernels
from tests.gradients.oracle import StatevectorBackend

ROWS = torch.tensor([[0.3, -0.7], [0.9, 0.1], [0.3, -0.7], [-0.2, 0.5], [0.6, 0.6]]).double()
OTHER_ROWS = torch.tensor([[0.9, 0.1], [-0.8, 0.4], [0.0, 0.2]]).double()
WEIGHTS = np.array([1.1, -0.4])


def build_feature_map():
    x, w, circuit = ParameterVector("x", 2), ParameterVector("a", 2), QuantumCircuit(3)
    circuit.ry(x[0].arccos() * w[0], 0)
    circuit.sx(2)
    circuit.crx(w[1] + x[1], 0, 2)
    circuit.t(0)
    circuit.rzz((x[0] * w[1]).sin() + 0.3, 0, 2)
    return qh.QNN(circuit, x, w)


def compute_expected_matrix(left, right):
    qnn = build_feature_map()

    def compute_states(rows):
        parameters = qnn.inputs + qnn.weights
        bindings = (dict(zip(parameters, [*row, *WEIGHTS], strict=True)) for row in rows.tolist())
        return np.array([Statevector(qnn.circuit.assign_parameters(b)).data for b in bindings])

    return np.abs(compute_states(left) @ compute_states(right).conj().T) ** 2


@pytest.fixture(params=["engine", "blocks", "pairs"])
def kernel(request, monkeypatch):
    if request.param == "blocks":
        monkeypatch.setattr(kernels, "_MAX_BLOCK_ROWS", 2)
    rule = qh.ParameterShift() if request.param == "pairs" else None
    return qh.FidelityKernel(build_feature_map(), WEIGHTS, gradient=rule)


def test_matrices_match_qiskit_overlaps(kernel):
    matrix = kernel(ROWS).detach()
    np.testing.assert_allclose(matrix, compute_expected_matrix(ROWS, ROWS), atol=1e-12)
    assert torch.equal(matrix, matrix.T)
    assert (matrix.diagonal() == 1).all()
    np.testing.assert_allclose(
        kernel(ROWS, OTHER_ROWS).detach(), compute_expected_matrix(ROWS, OTHER_ROWS), atol=1e-12
    )
    assert kernel(ROWS.float()).dtype == torch.float32
    assert kernel(ROWS[:0], OTHER_ROWS).shape == (0, 3)
    assert kernel(ROWS[:1]).tolist() == [[1]]


def test_gradients_of_weights_and_both_inputs(kernel):
    def compute_matrices(weight, left, right):
        run = torch.func.functional_call
        return [run(kernel, {"weight": weight}, rows) for rows in [(left,), (left, right)]]

    leaves = [
        tensor.detach().clone().requires_grad_() for tensor in (kernel.weight, ROWS, OTHER_ROWS)
    ]
    assert torch.autograd.gradcheck(
        lambda *xs: tuple(compute_matrices(*xs)), leaves, fast_mode=True
    )


def test_blocks_save_no_states_for_backward(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_BLOCK_BYTES", 4 * 16 << 10)
    circuit, saved_tensors = z_feature_map(10, reps=1), []
    kernel = qh.FidelityKernel(qh.QNN(circuit, circuit.parameters))
    rows = torch.linspace(0, 1, 120, dtype=torch.float64).view(12, 10).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved_tensors.append(x) or x, lambda x: x
    ):
        matrix = kernel(rows)
    assert max(tensor.numel() for tensor in saved_tensors) < 2**10
    torch.testing.assert_close(matrix, (rows[:, None] - rows).cos().square().prod(-1))


def test_backend_runs_each_distinct_pair_once():
    backend = StatevectorBackend()
    kernel = qh.FidelityKernel(build_feature_map(), WEIGHTS, backend=backend, trainable=False)
    np.testing.assert_allclose(kernel(ROWS), compute_expected_matrix(ROWS, ROWS), atol=1e-12)
    np.testing.assert_allclose(
        kernel(ROWS, ROWS[:2]), compute_expected_matrix(ROWS, ROWS[:2]), atol=1e-12
    )
    # Four distinct rows make six pairs, of which five hold one of the first two.
    assert [len(angles) for angles, _ in backend.calls] == [6, 5]


def test_device_run_is_estimated_packed_and_journaled(tmp_path):
    circuit = z_feature_map(1, reps=1)
    kernel = qh.FidelityKernel(qh.QNN(circuit, circuit.parameters))
    rows = torch.tensor([[0.1], [0.5], [0.9], [1.4], [0.5]])
    matrices = []
    for _ in range(2):
        qpu = qh.Runtime("fake_manila", shots=2000, run_dir=tmp_path)
        cost = kernel.estimate_cost(qpu, rows)
        assert cost == qh.estimate_cost(kernel, rows, qpu, training=False)
        with qh.use_backend(kernel, qpu):
            matrices.append(kernel(rows))
        assert (qpu.usage.jobs, qpu.usage.executions) == (cost.jobs, cost.executions)
    assert 0 < cost.executions < 6 * 2000
    assert torch.equal(*matrices)
    torch.testing.assert_close(matrices[0], (rows - rows.T).cos() ** 2, atol=0.08, rtol=0)


@pytest.mark.parametrize("backend", [None, StatevectorBackend()])
def test_amplitude_kernel_is_squared_cosine_similarity(backend):
    circuit = raw_feature_vector(4)
    rows = torch.tensor([[1, 2, 0, -2], [0, 0, 3, 4], [-1, 0.5, 0.5, 0]]).double()
    kernel = qh.FidelityKernel(qh.QNN(circuit, circuit.parameters), backend=backend)
    torch.testing.assert_close(kernel(rows), torch.cosine_similarity(rows[:, None], rows, 2) ** 2)


def test_feature_map_may_be_routed_through_ancillas():
    qnn, chain = build_feature_map(), CouplingMap.from_line(40)
    routed = transpile(qnn.circuit, coupling_map=chain, initial_layout=[0, 9, 3], seed_transpiler=0)
    kernel = qh.FidelityKernel(qh.QNN(routed, qnn.inputs, qnn.weights), WEIGHTS, trainable=False)
    np.testing.assert_allclose(kernel(ROWS), compute_expected_matrix(ROWS, ROWS), atol=1e-12)


def test_wide_states_use_strips_or_raise_memory_error():
    wide, too_wide = (
        qh.FidelityKernel(qh.QNN(circuit, circuit.parameters))
        for circuit in (z_feature_map(width, reps=1) for width in (13, 50))
    )
    rows = torch.linspace(0, 1, 20 * 13, dtype=torch.float64).view(20, 13)
    torch.testing.assert_close(wide(rows), (rows[:, None] - rows).cos().square().prod(-1))
    with pytest.raises(MemoryError, match="50 qubits"):
        too_wide(torch.ones(2, 50))


def test_kernel_round_trips(tmp_path):
    qh.save(
        qh.FidelityKernel(build_feature_map(), WEIGHTS, backend=qh.Aer()), tmp_path / "kernel.qh"
    )
    loaded = qh.load(tmp_path / "kernel.qh")
    assert loaded.backend is None
    assert loaded.weight.requires_grad
    np.testing.assert_allclose(
        loaded(ROWS).detach(), compute_expected_matrix(ROWS, ROWS), atol=1e-12
    )


def test_invalid_rows_raise(kernel):
    with pytest.raises(ValueError, match=r"\(rows, 2\), got \(2,\)"):
        kernel(ROWS, ROWS[0])
    with pytest.raises(TypeError, match="floating-point"):
        kernel(ROWS.numpy())
    with pytest.raises(ValueError, match=r"x\[0\] is 1.5"):
        kernel(ROWS * 5)


def test_vmap_over_rows_of_measured_pairs():
    rows = torch.rand(2, 3, 3, generator=torch.Generator().manual_seed(0))
    exact, pairwise = (
        qh.FidelityKernel(qh.circuits.sel(3, 1), seed=0, gradient=gradient)
        for gradient in (None, qh.ParameterShift())
    )
    torch.testing.assert_close(torch.func.vmap(pairwise)(rows), torch.stack([*map(exact, rows)]))


def test_conditional_gates_are_rejected_on_other_backends():
    x, circuit = ParameterVector("x", 1), QuantumCircuit(2, 1)
    circuit.ry(x[0], 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    with pytest.raises(ValueError, match="must prepare a pure state"):
        qh.FidelityKernel(qh.QNN(circuit, x), backend=qh.Aer())
    with pytest.raises(ValueError, match="must prepare a pure state"):
        qh.FidelityQuantumKernel(feature_map=circuit, fidelity=qh.Aer()).evaluate([[0.1], [0.2]])
