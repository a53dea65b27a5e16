import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit

import qhybrid as qh
from tests.support.random_circuits import compute_reference_values, generate_random_qnn

x, w = Parameter("x"), Parameter("w")


def build_single_qubit_layer(angle, weight=0.2, **options):
    circuit = QuantumCircuit(1)
    circuit.ry(angle, 0)
    return qh.QuantumLayer(qh.QNN(circuit, [x], [w]), [weight], **options)


def sample_uniform(*shape, dtype=torch.float64):
    return 0.9 * torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def test_inputs_get_gradients_without_a_flag():
    inputs = torch.tensor([[0.3]], requires_grad=True)
    build_single_qubit_layer(x + w)(inputs).backward()
    assert inputs.grad.item() == pytest.approx(-np.sin(0.5))


def test_controlled_rotation_gradient_without_inputs():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.crx(w, 0, 1)
    layer = qh.QuantumLayer(qh.QNN(circuit, weights=[w], observables="IX"), [np.pi / 4])
    layer().backward()
    assert layer.weight.grad.item() == pytest.approx(-np.sin(np.pi / 8) / 2)


@pytest.mark.parametrize("gradient", [None, qh.ParameterShift()])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_arccos_is_finite_on_the_whole_domain(dtype, gradient):
    layer = build_single_qubit_layer(x.arccos() * w, 0.7, gradient=gradient)
    inputs = torch.tensor([[-1.0], [0.0], [1.0], [1.0000001]], dtype=dtype, requires_grad=True)
    values = layer(inputs)
    values.sum().backward()
    angles = np.array([np.pi, np.pi / 2, 0, 0])
    np.testing.assert_allclose(values.detach()[:, 0], np.cos(0.7 * angles), atol=1e-6)
    np.testing.assert_allclose(inputs.grad[:, 0], [0, 0.7 * np.sin(0.35 * np.pi), 0, 0], atol=1e-6)
    assert layer.weight.grad.item() == pytest.approx(-angles @ np.sin(0.7 * angles), abs=1e-5)


@pytest.mark.parametrize("gradient", [None, qh.ParameterShift()])
@pytest.mark.parametrize(
    ("angle", "inputs", "message"),
    [
        (
            x.arccos() * w,
            [[0.5], [1.5]],
            r"input x is 1.5 in row 1, outside the domain of arccos\(x\)",
        ),
        (x + w, [[0.5], [np.nan]], "input x is NaN in row 1"),
        (x + w, [[np.inf]], "input x is inf"),
        (x + (w - 1).log(), [[0.5]], "weight w is 0.2.*outside the domain of log"),
        (x + w, [[0.5, 0.5, 0.5]], "takes 1 features.*has 3"),
    ],
)
def test_invalid_input_error_names_the_value(angle, inputs, message, gradient):
    with pytest.raises(ValueError, match=message):
        build_single_qubit_layer(angle, gradient=gradient)(torch.tensor(inputs))


def test_angle_beyond_dtype_precision_raises():
    with pytest.raises(ValueError, match=r"too large for torch\.float32"):
        build_single_qubit_layer(x + w)(torch.tensor([[0.0], [1e9]]))
    assert build_single_qubit_layer(x)(torch.tensor([1e9]).double()).item() == pytest.approx(
        np.cos(1e9)
    )


def test_root_has_finite_derivative_at_zero():
    inputs = torch.tensor([[0.0], [0.25]], requires_grad=True)
    build_single_qubit_layer(2 * (x**0.5).arcsin())(inputs).sum().backward()
    assert inputs.grad[:, 0].tolist() == pytest.approx([0, -2], abs=1e-5)


def test_oversized_state_raises_memory_error():
    with pytest.raises(MemoryError, match="45 qubits in the light cone"):
        qh.QuantumLayer(qh.circuits.sel(45, 8))(torch.zeros(1, 45))


@pytest.mark.parametrize("size", [1e3, 1e5])
def test_large_angles_stay_exact(size):
    inputs = (size * sample_uniform(100, 1)).float()
    for dtype, tolerance in ((torch.float32, 1e-5), (torch.float64, 1e-12)):
        values = build_single_qubit_layer(x)(inputs.to(dtype)).double()
        torch.testing.assert_close(values, inputs.double().cos(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("shape", [(), (0,), (3, 7), (2, 0, 2), (2, 1, 2)])
def test_layer_accepts_any_batch_shape(shape):
    layer = qh.QuantumLayer(generate_random_qnn(0, 3, 10), seed=0).double()
    inputs = sample_uniform(*shape, 6)[..., ::2].requires_grad_()
    values = layer(inputs)
    assert values.shape == (*shape, 3)
    flat = layer(inputs.reshape(-1, 3))
    torch.testing.assert_close(values.reshape(-1, 3), flat)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.square().sum(), [inputs, layer.weight]) for v in (values, flat))
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_dtype_follows_the_input(dtype):
    layer = build_single_qubit_layer(x + w, 0.25)
    values = layer(torch.tensor([[0.5], [0.5]], dtype=dtype))
    values.sum().backward()
    assert values.dtype == dtype
    assert values[0] == values[1]
    assert layer.weight.grad.item() == pytest.approx(-2 * np.sin(0.75), abs=1e-6)


def test_outputs_can_change_in_place_and_graphs_can_be_reused():
    layer = build_single_qubit_layer(x + w)
    total = layer(torch.tensor([[0.3]])).mul_(2).sum()
    total.backward(retain_graph=True)
    total.backward()
    assert layer.weight.grad.item() == pytest.approx(-4 * np.sin(0.5))


def test_state_dict_copies_and_pickles():
    qnn, inputs = generate_random_qnn(0, 3, 10), sample_uniform(4, 3)
    layer, other = qh.QuantumLayer(qnn, seed=0), qh.QuantumLayer(qnn, seed=1, trainable=False)
    assert not torch.equal(layer(inputs), other(inputs))
    assert not other(inputs).requires_grad
    assert list(layer.state_dict()) == ["weight"]
    other.load_state_dict(layer.state_dict())
    for duplicate in (other, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(duplicate(inputs), layer(inputs))


def test_seed_does_not_advance_global_generator():
    rng_state = torch.get_rng_state()
    first, second = (qh.QuantumLayer(qh.circuits.sel(), seed=3) for _ in range(2))
    assert torch.equal(first.weight, second.weight)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_vmap_runs_each_set_of_weights():
    qnn, inputs, weights = (
        generate_random_qnn(0, 3, 10),
        sample_uniform(4, 3),
        sample_uniform(2, 5) * 3,
    )
    layer = qh.QuantumLayer(qnn)
    values = torch.vmap(
        lambda weight_set: torch.func.functional_call(layer, {"weight": weight_set}, inputs)
    )(weights)
    np.testing.assert_allclose(
        values,
        [compute_reference_values(qnn, inputs, weight_set) for weight_set in weights],
        atol=1e-10,
    )


def test_use_backend_restores_the_layers_after_an_error():
    layer = build_single_qubit_layer(x)
    with pytest.raises(KeyError), qh.use_backend(layer, qh.Engine(), qh.ParameterShift()):
        raise KeyError
    assert (layer.backend, layer.gradient) == (None, None)


@pytest.mark.slow
def test_compiled_model_runs_layer_eagerly():
    model = torch.nn.Sequential(build_single_qubit_layer(x + w), torch.nn.Tanh())
    inputs = torch.tensor([[0.3]], requires_grad=True)
    torch.compile(model, backend="aot_eager")(inputs).backward()
    assert inputs.grad.item() == pytest.approx(-np.sin(0.5) / np.cosh(np.cos(0.5)) ** 2)
