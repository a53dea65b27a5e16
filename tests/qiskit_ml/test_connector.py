import copy

import numpy as np
import pytest
import torch
from qiskit.primitives import StatevectorEstimator
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_machine_learning import QiskitMachineLearningError, connectors
from qiskit_machine_learning.neural_networks import SamplerQNN
from torch.nn.utils import prune

import qhybrid as qh
from tests.gradients.oracle import StatevectorBackend
from tests.qiskit_ml.networks import INPUTS, WEIGHTS, build_arguments, build_stock_network


class CustomNetwork(SamplerQNN):
    """A subclass may compute anything, so the connector must not replace it."""


NETWORKS = {
    "ours": lambda: qh.EstimatorQNN(**build_arguments()),
    "stock": build_stock_network,
    "stock on Statevector": lambda: build_stock_network(estimator=StatevectorEstimator()),
    "ours on qh.Aer": lambda: qh.EstimatorQNN(**build_arguments(estimator=qh.Aer())),
    "stock on Aer": lambda: build_stock_network(estimator=AerEstimator()),
}


def run_forward_and_backward(layer, inputs=INPUTS, dtype=torch.float32):
    inputs = torch.tensor(inputs, dtype=dtype, requires_grad=True)
    outputs = layer(inputs)
    (outputs**2).sum().backward()
    return outputs.detach(), inputs.grad, layer.weight.grad


@pytest.fixture(scope="module")
def expected():
    return run_forward_and_backward(
        connectors.TorchConnector(build_stock_network(input_gradients=True), WEIGHTS)
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_connector_matches_stock_without_input_gradients_flag(name, expected):
    torch.testing.assert_close(
        run_forward_and_backward(qh.TorchConnector(NETWORKS[name](), WEIGHTS)), expected
    )


def test_stock_connector_gets_input_gradients_without_flag(expected):
    layer = connectors.TorchConnector(NETWORKS["ours"](), WEIGHTS)
    torch.testing.assert_close(run_forward_and_backward(layer), expected)
    with pytest.raises(ValueError, match="more than one batch dimension"):
        run_forward_and_backward(layer, np.zeros((2, 2, 2)))


@pytest.mark.parametrize("name", ["ours", "stock on Aer"])
def test_batch_dimensions_and_dtype_follow_the_input(name):
    inputs = np.linspace(-0.9, 0.9, 8).reshape(2, 2, 2)
    layer = qh.TorchConnector(NETWORKS[name](), WEIGHTS).double()
    outputs, input_gradient, _ = run_forward_and_backward(layer, inputs, torch.float64)
    reference, weights = build_stock_network(input_gradients=True), layer.weight.detach().numpy()
    values = reference.forward(inputs, weights)
    expected_gradient = np.einsum(
        "abk,abki->abi", 2 * values, reference.backward(inputs, weights)[0]
    )
    np.testing.assert_allclose(outputs.numpy(), values, atol=1e-10, strict=True)
    np.testing.assert_allclose(input_gradient.numpy(), expected_gradient, atol=1e-10, strict=True)
    assert layer(torch.zeros(2)).shape == (2,)


@pytest.mark.parametrize("name", ["ours", "stock", "stock on Statevector"])
def test_engine_computes_no_jacobian(name, monkeypatch, expected):
    monkeypatch.delattr(qh.Engine, "jacobian")
    monkeypatch.delattr(StatevectorEstimator, "_run_pub")
    monkeypatch.setattr(qh.EstimatorQNN, "_backward", None)
    torch.testing.assert_close(
        run_forward_and_backward(qh.TorchConnector(NETWORKS[name](), WEIGHTS)), expected
    )


@pytest.mark.parametrize("connector", [qh.TorchConnector, connectors.TorchConnector])
def test_frozen_weights_are_not_shifted(connector):
    backend = StatevectorBackend()
    layer = connector(
        qh.EstimatorQNN(**build_arguments(estimator=backend)), WEIGHTS
    ).requires_grad_(False)
    run_forward_and_backward(layer)
    # Two rotations read inputs, and each takes two shifts.
    assert [len(rows) for rows, _ in backend.calls] == [3, 3 * 4]


def test_use_backend_redirects_and_restores(expected):
    estimator, backend = AerEstimator(), StatevectorBackend()
    layer = qh.TorchConnector(build_stock_network(estimator=estimator), WEIGHTS)
    with qh.use_backend(layer, backend):
        torch.testing.assert_close(run_forward_and_backward(layer), expected)
    assert len(backend.calls) == 2
    assert layer.backend is estimator


def test_state_dict_and_seeding_match_stock_connector():
    layers = []
    for connector in (qh.TorchConnector, connectors.TorchConnector):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers.append(connector(build_stock_network()))
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())
    layers[0].load_state_dict(
        connectors.TorchConnector(build_stock_network(), WEIGHTS).state_dict()
    )
    outputs = copy.deepcopy(layers[0])(torch.tensor(INPUTS)).detach()
    np.testing.assert_allclose(outputs, build_stock_network().forward(INPUTS, WEIGHTS), atol=1e-6)


def test_custom_network_runs_through_its_jacobians():
    options = build_arguments()
    del options["observables"]
    actual = run_forward_and_backward(qh.TorchConnector(CustomNetwork(**options), WEIGHTS))
    reference = connectors.TorchConnector(SamplerQNN(**options, input_gradients=True), WEIGHTS)
    torch.testing.assert_close(actual, run_forward_and_backward(reference))


def test_wrong_sizes_raise():
    with pytest.raises(ValueError, match=r"\(3,\)"):
        qh.TorchConnector(build_stock_network(), [1.0])
    with pytest.raises(QiskitMachineLearningError, match="2 inputs"):
        qh.TorchConnector(build_stock_network())(torch.zeros(4, 3))


def test_stock_connector_loads_drop_in_state():
    stock_layer = torch.nn.Sequential(connectors.TorchConnector(build_stock_network()))
    stock_layer.load_state_dict(
        torch.nn.Sequential(qh.TorchConnector(build_stock_network(), WEIGHTS)).state_dict()
    )
    np.testing.assert_allclose(stock_layer[0].weight.detach(), WEIGHTS, rtol=1e-6)


def test_stock_state_loads_effective_weights():
    stock_layer, layer = (
        connectors.TorchConnector(build_stock_network(), WEIGHTS),
        qh.TorchConnector(build_stock_network()),
    )
    stock_layer.weight = torch.nn.Parameter(torch.zeros(3))
    layer.load_state_dict(stock_layer.state_dict())
    inputs = torch.tensor(INPUTS, dtype=torch.float32)
    torch.testing.assert_close(layer(inputs), stock_layer(inputs))
    for name, value in [("weight", 1.0), ("_weights", 2.0)]:
        layer.load_state_dict({name: torch.full((3,), value)})
        assert layer.weight.tolist() == [value] * 3


def test_stock_connector_raises_for_second_derivative():
    layer = connectors.TorchConnector(NETWORKS["ours"](), WEIGHTS)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.hessian(lambda x: (layer(x) + x**2).sum(), torch.zeros(2))


def test_backward_uses_backend_of_forward_pass(expected):
    class Subclass(qh.EstimatorQNN):
        pass

    layer, backend = qh.TorchConnector(Subclass(**build_arguments()), WEIGHTS), StatevectorBackend()
    with qh.use_backend(layer, backend):
        outputs = layer(torch.tensor(INPUTS, dtype=torch.float32))
    outputs.square().sum().backward()
    assert len(backend.calls) == 2
    torch.testing.assert_close(layer.weight.grad, expected[2])


def test_integer_inputs_are_accepted():
    outputs = qh.TorchConnector(build_stock_network(), WEIGHTS)(torch.tensor([[0, 2]]))
    np.testing.assert_allclose(
        outputs.detach(), build_stock_network().forward([[0, 2]], WEIGHTS), atol=1e-6
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_from_saved_rebuilds_connector_on_engine(dtype):
    layer = qh.TorchConnector(NETWORKS["stock on Aer"](), WEIGHTS).to(dtype).eval()
    layer.requires_grad_(False).weight.div_(3)
    saved, rng_state = layer.to_saved(), torch.get_rng_state()
    assert all(isinstance(value, bool | str | torch.Tensor | qh.QNN) for value in saved.values())
    loaded = qh.TorchConnector.from_saved(saved)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (loaded.training, loaded.weight.requires_grad) == (False, False)
    torch.testing.assert_close(loaded.weight, layer.weight, atol=0, rtol=0)
    torch.testing.assert_close(loaded(torch.tensor(INPUTS)), layer(torch.tensor(INPUTS)))
    with pytest.raises(ValueError, match="dtype 'load'"):
        qh.TorchConnector.from_saved(saved | {"dtype": "load"})


def test_to_saved_rejects_custom_network_and_pruning():
    options = build_arguments()
    del options["observables"]
    with pytest.raises(ValueError, match="around a CustomNetwork"):
        qh.TorchConnector(CustomNetwork(**options)).to_saved()
    with pytest.raises(ValueError, match="pruning"):
        prune.identity(qh.TorchConnector(build_stock_network()), "weight").to_saved()
