"""Each kind of quantum module works with torch's utilities. All compute cos(x + w)."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from torch.nn.utils import parametrize, prune

import qhybrid as qh
from qhybrid.flops import count_flops
from qhybrid.qiskit_ml import to_estimator_qnn
from qhybrid.training import TrainingSpec, fit, fit_restarts

x, w = Parameter("x"), Parameter("w")
circuit = QuantumCircuit(1)
circuit.ry(x, 0)
circuit.ry(w, 0)
QNN = qh.QNN(circuit, [x], [w])
INPUTS = torch.full((1, 1, 1), 0.2)

MODULES = {
    "layer": lambda: qh.QuantumLayer(QNN, [0.3]),
    "quanv": lambda: qh.Quanv2d(QNN, 1, initial_weights=[0.3]),
    "connector": lambda: qh.TorchConnector(to_estimator_qnn(QNN), [0.3]),
    "primitive": lambda: qh.TorchConnector(to_estimator_qnn(QNN, estimator=AerEstimator()), [0.3]),
}


@pytest.fixture(params=MODULES)
def module(request):
    return MODULES[request.param]()


def assert_value_and_gradient(outputs, leaf, weight, derivative=1):
    assert outputs.item() == pytest.approx(np.cos(0.2 + weight), abs=1e-6)
    (gradient,) = torch.autograd.grad(outputs.sum(), leaf)
    assert gradient.item() == pytest.approx(-derivative * np.sin(0.2 + weight), abs=1e-6)


def test_assigned_weight_replaces_parameter(module):
    module.weight = weight = torch.nn.Parameter(torch.ones_like(module.weight))
    assert list(module.named_parameters(remove_duplicate=False)) == [("weight", weight)]
    assert_value_and_gradient(module(INPUTS), weight, 1.0)


@pytest.mark.parametrize("tie_weights", [True, False])
def test_functional_call(module, tie_weights):
    weight = torch.ones_like(module.weight, requires_grad=True)
    for state in ({"weight": weight}, dict.fromkeys(module.state_dict(), weight)):
        outputs = torch.func.functional_call(module, state, INPUTS, tie_weights=tie_weights)
        assert_value_and_gradient(outputs, weight, 1.0)
        assert_value_and_gradient(module(INPUTS), module.weight, 0.3)


def test_parametrize(module):
    parametrize.register_parametrization(module, "weight", torch.nn.Tanh())
    module.load_state_dict(module.state_dict())
    (original,) = module.parameters()
    assert_value_and_gradient(module(INPUTS), original, np.tanh(0.3), np.cosh(0.3) ** -2)
    parametrize.remove_parametrizations(module, "weight")
    assert_value_and_gradient(module(INPUTS), module.weight, np.tanh(0.3))


def test_prune(module):
    flops = count_flops(module, INPUTS).quantum
    prune.l1_unstructured(module, "weight", 1)
    module.load_state_dict(module.state_dict())
    assert count_flops(module, INPUTS).quantum == flops
    assert_value_and_gradient(module(INPUTS), module.weight_orig, 0, derivative=0)
    prune.remove(module, "weight")
    assert_value_and_gradient(module(INPUTS), module.weight, 0)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
@pytest.mark.parametrize("assign", [True, False])
def test_copies_load_state_independently(module, clone, assign):
    duplicate, state = clone(module), module.state_dict()
    state["weight"] = torch.ones_like(module.weight)
    duplicate.load_state_dict(state, assign=assign)
    assert_value_and_gradient(duplicate(INPUTS), duplicate.weight, 1.0)
    assert_value_and_gradient(module(INPUTS), module.weight, 0.3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_every_floating_dtype(module, dtype):
    inputs = INPUTS.to(dtype, copy=True).requires_grad_()
    outputs = module.to(dtype)(inputs)
    gradients = torch.autograd.grad(outputs.sum(), [inputs, module.weight])
    angle = inputs.item() + module.weight.item()
    expected = torch.tensor([np.cos(angle), -np.sin(angle), -np.sin(angle)]).to(dtype)
    torch.testing.assert_close(torch.cat([t.flatten() for t in (outputs, *gradients)]), expected)


def test_data_parallel_replica_uses_assigned_weight(module):
    # As torch.nn.parallel.replicate does, which itself needs a GPU.
    replica = module._replicate_for_data_parallel()
    replica.weight = module.weight + 0.7
    assert_value_and_gradient(replica(INPUTS), module.weight, 1.0)
    assert_value_and_gradient(module(INPUTS), module.weight, 0.3)


@pytest.mark.parametrize("name", MODULES)
def test_second_derivative_is_correct_or_raises(name):
    module = MODULES[name]()

    def compute_total(inputs):
        return (module(inputs) + inputs**2).sum()

    for hessian in (
        partial(torch.autograd.functional.hessian, compute_total),
        torch.func.hessian(compute_total),
    ):
        if name == "primitive":
            with pytest.raises(NotImplementedError, match="need an EstimatorQNN or a SamplerQNN"):
                hessian(INPUTS)
        else:
            assert hessian(INPUTS).item() == pytest.approx(2 - np.cos(0.5))


@pytest.mark.parametrize("name", ["layer", "quanv", "connector"])
def test_restarts_match_single_model_training(name):
    single, restarts = MODULES[name](), [MODULES[name]() for _ in range(2)]
    data = torch.linspace(0, 1, 4).view(4, 1, 1, 1), torch.zeros(4), TrainingSpec(epochs=2)
    fit(single, *data)
    fit_restarts(restarts, *data)
    assert single.weight.item() > 0.31
    torch.testing.assert_close(restarts[1].weight, single.weight)
