import copy

import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from torch import nn

import qhybrid as qh
from qhybrid.runtime import BudgetError
from qhybrid.runtime import backend as runtime

pytestmark = pytest.mark.slow


def build_stacked_model():
    quanv = qh.Quanv2d(qh.circuits.alam_filter(2, 1, num_inputs=4), stride=2, filters=2, seed=0)
    head = qh.QuantumLayer(qh.circuits.sel(2, 1), seed=1)
    return nn.Sequential(quanv, nn.Flatten(), nn.Linear(16, 2), nn.BatchNorm1d(2), head)


def generate_images():
    pixels = torch.rand(6, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    pixels[:, :, :2] = 0
    return pixels


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("gradient", [None, qh.SPSA(2, seed=0), qh.SimulatorBackward()])
def test_usage_equals_estimate(gradient, training):
    model, qpu = build_stacked_model(), qh.Runtime("fake_guadalupe", shots=64, seed=0)
    cost = qh.estimate_cost(model, generate_images(), qpu, training, gradient=gradient)
    assert qpu.usage.jobs == 0
    with qpu, qh.use_backend(model, qpu, gradient), torch.set_grad_enabled(training):
        outputs = model(generate_images())
        if training:
            outputs.square().sum().backward()
    assert (qpu.usage.executions, qpu.usage.jobs) == (cost.executions, cost.jobs)
    assert qpu.usage.qpu_seconds == pytest.approx(cost.qpu_seconds)


def test_estimate_does_not_modify_model_batch_or_generator():
    model, batch = (
        nn.Sequential(nn.Dropout(inplace=True), build_stacked_model()),
        generate_images().requires_grad_(),
    )
    state, rng_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    qh.estimate_cost(model, batch, qh.Runtime("fake_manila"))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(tensor.grad is None for tensor in [batch, *model.parameters()])
    assert model[1][0].backend is None
    assert torch.equal(batch, generate_images())
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_parameter_shift_of_24_weights_costs_564_seconds_and_exceeds_budget():
    circuit, x, w = QuantumCircuit(4), ParameterVector("x", 4), ParameterVector("w", 24)
    for index, angle in enumerate([*x, *w]):
        (circuit.ry if index // 4 % 2 else circuit.rx)(angle, index % 4)
    layer = qh.QuantumLayer(qh.QNN(circuit, x, w, "ZZZZ"), seed=0)
    batch = torch.linspace(0, 1, 128).view(32, 4)
    qpu = qh.Runtime("fake_fez", pack=False, budget_seconds=300, mitigation="none")
    cost = qh.estimate_cost(layer, batch, qpu)
    assert (cost.executions, cost.jobs) == (32 * 49 * 1024, 2)
    assert cost.qpu_seconds == pytest.approx(564, abs=2.1)
    with qh.use_backend(layer, qpu), pytest.raises(BudgetError, match="budget of 300"):
        layer(batch).sum().backward()
    assert qpu.usage.executions == 32 * 1024


def test_ten_steps_transpile_once_and_submit_20_jobs(monkeypatch):
    lay_out, calls = runtime.build_layout, []
    monkeypatch.setattr(
        runtime, "build_layout", lambda *a, **k: calls.append(a) or lay_out(*a, **k)
    )
    qpu = qh.Runtime("fake_guadalupe", shots=32, seed=0)
    layer = qh.QuantumLayer(qh.circuits.sel(2, 1), seed=0, backend=qpu)
    for step in range(10):
        layer(torch.linspace(0, 1 + step, 64).view(32, 2)).sum().backward()
    assert (len(calls), qpu.usage.jobs) == (1, 20)


def test_estimate_supports_circuit_too_wide_to_simulate():
    layer = qh.QuantumLayer(qh.circuits.bel(60, 1, entangle=False), seed=0)
    cost = qh.estimate_cost(layer, torch.zeros(1, 60), qh.Runtime("fake_fez", pack=False))
    # All qubits shift together, and one circuit calibrates each of the two jobs.
    assert cost.executions == (1 + 2 + 2) * 1024


def test_estimate_supports_connector_with_stock_gradient():
    qnn = qh.circuits.bel(2, 1)
    network = qh.SamplerQNN(circuit=qnn.circuit, input_params=qnn.inputs, weight_params=qnn.weights)
    layer = qh.QuantumLayer(qh.circuits.bel(2, 1, measurement="probabilities"))
    rows, qpu = torch.tensor([[0.1, 0.2]]), qh.Runtime("fake_manila")
    costs = [qh.estimate_cost(module, rows, qpu) for module in (qh.TorchConnector(network), layer)]
    assert costs[0].executions == costs[1].executions > 0


def build_later_layer(name):
    if name == "kernel":
        return qh.FidelityKernel(qh.circuits.bel(2, 1), seed=0)
    return qh.QuantumLayer(qh.circuits.sel(1 + (name == "amplitude"), 1, embedding=name), seed=0)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["amplitude", "y", "kernel"])
def test_estimate_bounds_a_layer_after_a_relu(name, training):
    later_layer = build_later_layer(name)
    width = later_layer.qnn.num_inputs
    linear = nn.Linear(2, width).requires_grad_(False)
    # The ReLU passes only negative measurements: some rows of the batch, and half of their columns.
    linear.weight.copy_(-torch.eye(2).repeat_interleave(2, 0)[:width])
    linear.bias.zero_()
    first_layer = qh.QuantumLayer(qh.circuits.bel(2, 1, entangle=False), [0.0, 0.0])
    model = nn.Sequential(first_layer, linear, nn.ReLU(), later_layer)
    batch = torch.tensor([[3, 0.2], [2, 2.5], [2.3, 2], [1.9, 3]])
    qpu = qh.Runtime("fake_manila", shots=32, seed=0, pack=False, mitigation="none")
    cost = qh.estimate_cost(model, batch, qpu, training)
    with qpu, qh.use_backend(model, qpu), torch.set_grad_enabled(training):
        outputs = model(batch)
        if training:
            outputs.sum().backward()
    assert qpu.usage.executions <= cost.executions <= 2 * qpu.usage.executions
    assert qpu.usage.jobs <= cost.jobs


def test_estimate_bounds_any_dropout_mask():
    layer, qpu = qh.QuantumLayer(qh.circuits.bel(2, 1)), qh.Runtime("fake_manila", pack=False)
    batch = torch.linspace(1, 2, 32).view(16, 2)
    with_dropout = qh.estimate_cost(nn.Sequential(nn.Dropout(0.9), layer), batch, qpu)
    assert with_dropout.executions == qh.estimate_cost(layer, batch, qpu).executions


def test_parallel_layers_on_the_batch_merge_equal_rows():
    class Parallel(nn.ModuleList):
        def forward(self, rows):
            return self[0](rows[:, :2]) + self[1](rows[:, 2:])

    layer, qpu = qh.QuantumLayer(qh.circuits.bel(2, 1)), qh.Runtime("fake_manila", pack=False)
    single = qh.estimate_cost(layer, torch.ones(16, 2), qpu)
    double = qh.estimate_cost(Parallel([layer, layer]), torch.ones(16, 4), qpu)
    assert double.executions == 2 * single.executions
