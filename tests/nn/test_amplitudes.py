import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Statevector
from qiskit_aer.noise import NoiseModel
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qhybrid as qh
from qhybrid.circuits import amplitude_encoding, assemble, bel, rotations, sel
from qhybrid.circuits.analysis.statevectors import compute_statevectors
from qhybrid.nn import expectation, statevectors
from qhybrid.program import lower

EXECUTIONS = {
    "engine": {},
    "rotations": {"gradient": qh.ParameterShift()},
    "noisy": {"backend": qh.Engine(NoiseModel())},
    "aer": {"backend": qh.Aer()},
}


def sample_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def compute_qiskit_values(qnn, row, weights):
    values = dict(zip(qnn.inputs + qnn.weights, [*row.tolist(), *weights.tolist()], strict=True))
    state = Statevector(qnn.circuit.assign_parameters(values))
    return [state.expectation_value(observable).real for observable in qnn.observables]


def create_expectation_function(qnn, **execution):
    return lambda rows, weights: expectation(lower(qnn), rows, weights, **execution)


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_single_qubit_matches_closed_form(execution):
    x = ParameterVector("x", 2)
    qnn = assemble(x, [amplitude_encoding(1, x), rotations(1, "ry")])
    layer = qh.QuantumLayer(qnn, [0.4], **EXECUTIONS[execution])
    row = torch.tensor([0.6, 0.8], requires_grad=True)
    value = layer(row)
    value.backward()
    assert [value.item(), layer.weight.grad.item()] == pytest.approx([-0.6317, -0.7752], abs=1e-4)
    assert row.grad.tolist() == pytest.approx([1.6 * 0.7752, -1.2 * 0.7752], abs=1e-3)


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_signs_zeros_and_padding_on_every_backend(execution):
    qnn = sel(3, 1, embedding="amplitude", num_inputs=7, measurement="pauli")
    rows, weights = sample_normal(4, 7), sample_normal(qnn.num_weights)
    rows[1, :4], rows[2, 2:], rows[3] = 0, -0.0, 0
    expected = [compute_qiskit_values(qnn, row, weights) for row in rows]
    values = create_expectation_function(qnn, **EXECUTIONS[execution])(
        rows.requires_grad_(), weights
    )
    np.testing.assert_allclose(values.detach(), expected, atol=1e-9)
    (gradients,) = torch.autograd.grad(values.sum(), rows)
    assert gradients.isfinite().all()
    assert not gradients[3].any()
    exact = torch.autograd.grad(create_expectation_function(qnn)(rows, weights).sum(), rows)[0]
    torch.testing.assert_close(gradients[0], exact[0])


@pytest.mark.parametrize("width", [2, 5, 8, 12])
def test_engine_gradients_match_quadratic_form_at_zeros(width):
    x = ParameterVector("x", 2**width)
    entangler = QuantumCircuit(width)
    entangler.cx(width - 1, 0)
    qnn = assemble(x, [amplitude_encoding(width, x), entangler, rotations(width, "ry", qubits=[0])])
    rows, weight = (
        sample_normal(19, 2**width).relu().requires_grad_(),
        sample_normal(1).requires_grad_(),
    )
    rows.data[:, -1] += 0.5

    unit = (rows / rows.norm(dim=1, keepdim=True)).view(19, 2, -1, 2)
    zero, one = torch.stack([unit[:, 0], unit[:, 1].flip(-1)], 1).flatten(1, 2).unbind(-1)
    expected = ((zero**2 - one**2) * weight.cos() - 2 * zero * one * weight.sin()).sum(1)
    results = [
        (values, *torch.autograd.grad(values @ sample_normal(19), (rows, weight)))
        for values in (create_expectation_function(qnn)(rows, weight)[:, 0], expected)
    ]
    torch.testing.assert_close(*results)


def test_higher_derivatives_and_transforms_hold_at_zeros():
    run = create_expectation_function(sel(2, 1, embedding="amplitude", measurement="probabilities"))
    rows, weights = torch.tensor([[0, 0, -1, 2], [1, 0, 0, 0]]).double(), sample_normal(6)
    leaves = rows.clone().requires_grad_(), weights.clone().requires_grad_()
    assert torch.autograd.gradcheck(run, leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, leaves)
    per_row_jacobians = torch.func.vmap(torch.func.jacrev(run), (0, None))(rows, weights)
    expected = torch.autograd.functional.jacobian(lambda inputs: run(inputs, weights), rows).sum(2)
    torch.testing.assert_close(per_row_jacobians, expected)


def build_multi_encoding_qnn(width):
    """Build partly bound encodings, with expressions and weights, that follow other gates."""
    x, w = ParameterVector("in", 3), ParameterVector("w", 3)
    circuit = QuantumCircuit(width)
    for qubit in range(5, width):
        circuit.h(qubit)
    circuit.rx(x[0], 1)
    for amplitudes, qubits in [
        ([x[1], -0.5, x[0] * w[0], x[2].sin()], [3, 0]),
        ([w[1], w[2] + 1], [4]),
        ([3, -4], [2]),
    ]:
        stock = raw_feature_vector(len(amplitudes)).assign_parameters(amplitudes)
        circuit.append(stock.to_instruction(), qubits)
    for qubit in range(width):
        circuit.crx(w[qubit % 3], qubit, (qubit + 1) % width)
    return qh.QNN(circuit, x, w)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "execution"), [(5, "engine"), (9, "engine"), (5, "rotations")])
def test_raw_feature_vectors_on_arbitrary_qubits(width, execution):
    qnn, rows, weights = (
        build_multi_encoding_qnn(width),
        sample_normal(2, 3),
        sample_normal(2, 3).flip(1),
    )
    run = create_expectation_function(qnn, **EXECUTIONS[execution])
    expected = [
        [compute_qiskit_values(qnn, row, weight_set) for row in rows] for weight_set in weights
    ]
    np.testing.assert_allclose(run(rows[None], weights), expected, atol=1e-9)
    assert torch.autograd.gradcheck(run, (rows[None].requires_grad_(), weights.requires_grad_()))
    assert torch.autograd.gradcheck(lambda weight_set: run(rows, weight_set), weights[0])


def test_statevectors_equal_normalized_rows_at_any_scale():
    stock = raw_feature_vector(8)
    qnn, rows = qh.QNN(stock, stock.parameters), sample_normal(3, 8)
    unit = (rows / rows.norm(dim=1, keepdim=True)).float()
    scaled = (rows * torch.tensor([[1e-30], [1], [1e30]])).float()
    torch.testing.assert_close(statevectors(qnn, scaled).real, unit)
    gate_states = compute_statevectors(lower(qnn), rows.numpy(), np.empty((3, 0)))
    np.testing.assert_allclose(gate_states.T.reshape(3, 8), unit, atol=1e-6)


def test_quanv_accepts_zero_patches():
    qnn = bel(4, 1, embedding="amplitude", num_inputs=9)
    conv = qh.Quanv2d(qnn, 3, stride=3, filters=2, seed=0).double()
    image = torch.cat([sample_normal(1, 3, 3), torch.zeros(1, 3, 3)], 2).requires_grad_()
    maps = conv(image)
    for column, patch in enumerate(image.detach().split(3, 2)):
        expected = [compute_qiskit_values(qnn, patch.flatten(), weights) for weights in conv.weight]
        np.testing.assert_allclose(maps[:, 0, column].detach(), np.ravel(expected), atol=1e-9)
    maps.sum().backward()
    assert image.grad[..., :3].all()
    assert not image.grad[..., 3:].any()


def test_encoding_round_trips_through_model_file_and_qpy(tmp_path):
    layer = qh.QuantumLayer(build_multi_encoding_qnn(5), seed=0)
    qh.save(layer, tmp_path / "model")
    qh.circuits.write(layer.qnn, tmp_path / "circuit.qpy")
    (read,) = qh.circuits.read(tmp_path / "circuit.qpy", inputs="in")
    loaded = qh.load(tmp_path / "model")
    assert loaded.program.identity() == layer.program.identity()
    torch.testing.assert_close(
        qh.QuantumLayer(read, seed=0)(sample_normal(2, 3)), layer(sample_normal(2, 3))
    )
    torch.testing.assert_close(loaded(sample_normal(2, 3)), layer(sample_normal(2, 3)))
    with pytest.raises(ValueError, match="amplitude encoding"):
        qh.circuits.to_qasm(layer.qnn)


def test_encoding_gates_are_counted_with_entangle_off():
    qnn = bel(3, 1, embedding="amplitude", entangle=False)
    assert qh.circuits.gate_counts(qnn.circuit)["gates_by_type"] == {"ry": 7 + 3, "cx": 4}


def test_invalid_encodings_raise():
    x = ParameterVector("x", 3)
    with pytest.raises(ValueError, match="must come first"):
        lower(assemble(x, [rotations(2, "ry"), amplitude_encoding(2, x)]))
    with pytest.raises(ValueError, match="at most 2 amplitudes"):
        amplitude_encoding(1, x)
    with pytest.raises(ValueError, match="must be real"):
        lower(assemble(x, [amplitude_encoding(1, [x[0], 1j])]))
    qnn = assemble(x, [amplitude_encoding(2, [x[0].log(), *x])])
    for execution in EXECUTIONS["engine"], EXECUTIONS["rotations"]:
        layer = qh.QuantumLayer(qnn, **execution)
        with pytest.raises(ValueError, match=r"x\[1\] is inf"):
            layer(torch.tensor([1, torch.inf, 0]))
        with pytest.raises(ValueError, match="domain of log"):
            layer(torch.tensor([-1.0, 0, 0]))
