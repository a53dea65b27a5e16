"""A checkpoint resumes only the training run that wrote it."""

import random

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from torch import nn

import qhybrid as qh
from qhybrid.models import Rescale
from qhybrid.training import TrainingSpec, fit

ROWS = np.linspace(0, 1, 6, dtype=np.float32)[:, None]


def create_layer(fixed_angle=0.3, factor=1, observable="Z", **options):
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    for angle in (factor * x, w, fixed_angle):
        circuit.ry(angle, 0)
    return qh.QuantumLayer(qh.QNN(circuit, x, w, observable), **options)


def create_delayed_layer(duration):
    qnn = create_layer().qnn
    circuit = qnn.circuit
    circuit.delay(duration, 0)
    return qh.QuantumLayer(qh.QNN(circuit, qnn.inputs, qnn.weights))


@pytest.fixture
def train(tmp_path):
    def run_fit(model=None, rows=ROWS, targets=ROWS, loss=None, **settings):
        spec, path = TrainingSpec(epochs=1, **settings), tmp_path / "checkpoint.qh"
        return fit(model or create_layer(), rows, targets, spec, loss=loss, checkpoint=path)

    return run_fit


def create_prefixed_options(first_layer):
    return {"model": nn.Sequential(first_layer, create_layer())}


def create_connector():
    qnn = create_layer().qnn
    parameters = {"input_params": qnn.inputs, "weight_params": qnn.weights}
    return qh.TorchConnector(qh.EstimatorQNN(circuit=qnn.circuit, **parameters))


def create_penalized_loss(strength):
    return lambda outputs, targets: (outputs - targets + strength * outputs).square().mean()


def create_frozen_linear(value):
    linear = nn.Linear(1, 1, bias=False).requires_grad_(False)
    linear.weight.fill_(value)
    return linear


CHANGES = {
    "fixed angle": lambda: ({}, {"model": create_layer(fixed_angle=2.0)}),
    "delay": lambda: ({"model": create_delayed_layer(10)}, {"model": create_delayed_layer(20)}),
    "expression": lambda: ({}, {"model": create_layer(factor=2)}),
    "observable": lambda: ({}, {"model": create_layer(observable="X")}),
    "seed of a layer": lambda: ({"model": create_layer(seed=0)}, {"model": create_layer(seed=1)}),
    "initial weights": lambda: [{"model": create_layer(initial_weights=[w])} for w in (0.1, 0.2)],
    "seed of a network": lambda: [{"model": qh.models.dense(1, 1, seed=s)} for s in (0, 1)],
    "gradient": lambda: [{"model": create_layer(gradient=qh.SPSA(n, seed=0))} for n in (1, 2)],
    "shots": lambda: [{"model": create_layer(backend=qh.Aer(shots=n, seed=0))} for n in (8, 9)],
    "slope": lambda: [create_prefixed_options(nn.LeakyReLU(slope)) for slope in (0.01, 0.2)],
    "scale": lambda: [create_prefixed_options(Rescale(scale)) for scale in (2.0, 3.0)],
    "inputs": lambda: ({}, {"rows": ROWS + 1e-6}),
    "targets": lambda: ({}, {"targets": ROWS[::-1]}),
    "rate": lambda: ({}, {"learning_rate": 0.02}),
    "loss": lambda: [{"loss": nn.HuberLoss(delta=delta)} for delta in (1.0, 0.5)],
    "loss operator": lambda: (
        {"loss": lambda a, b: (a - b).sum()},
        {"loss": lambda a, b: (a + b).sum()},
    ),
    "loss closure": lambda: [{"loss": create_penalized_loss(strength)} for strength in (0.0, 9.0)],
    "loss exponent": lambda: (
        {"loss": lambda a, b: (0.5 * (a - b) ** 2).mean()},
        {"loss": lambda a, b: (0.5 * (a - b) ** 4).mean()},
    ),
    "loss operands": lambda: (
        {"loss": lambda a, b: (a - b).exp().mean()},
        {"loss": lambda a, b: (b - a).exp().mean()},
    ),
    "loss list": lambda: [{"loss": lambda a, b, k=[k]: k[0] * a.mean()} for k in (1, 2)],
    "loss method": lambda: [{"loss": nn.HuberLoss(delta=d).forward} for d in (2.0, 5.0)],
    "frozen weights": lambda: [
        create_prefixed_options(create_frozen_linear(value)) for value in (1.0, 5.0)
    ],
    "loss function": lambda: (
        {"loss": lambda a, b: (a - b).pow(2).mean()},
        {"loss": lambda a, b: (a - b).pow(4).mean()},
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_checkpoint_rejects_any_change(train, name):
    history = train(**CHANGES[name]()[0])
    same, other = CHANGES[name]()
    assert train(**same) == history
    with pytest.raises(ValueError, match="comes from a run with other data"):
        train(**other)


@pytest.mark.parametrize(
    "build",
    [
        lambda: qh.models.hybrid_dense(1, 1),
        lambda: nn.Sequential(nn.Linear(1, 1), create_layer(trainable=False)),
        create_connector,
    ],
)
def test_unseeded_model_resumes(train, build):
    first, second = build(), build()
    assert train(first) == train(second)
    torch.testing.assert_close(first.state_dict(), second.state_dict())


def test_checkpoint_rejects_replaced_initial_model_file(train, tmp_path):
    qh.save(nn.Linear(1, 1), start := tmp_path / "start.qh")
    model = qh.load(start)
    assert train(model) == train(model) == train(qh.load(start))
    qh.save(nn.Linear(1, 1), start)
    with pytest.raises(ValueError, match="another start"):
        train(qh.load(start))


def test_equivalent_loss_resumes(train):
    history = train(loss=lambda a, b: (a - b).square().mean())
    assert train(loss=nn.MSELoss()) == history


def test_loss_on_unseeded_weights_resumes_unless_changed(train):
    def train_with_penalty(strength):
        model = nn.Linear(1, 1)
        return train(model, loss=lambda a, b: a.mean() + strength * model.weight.square().sum())

    assert train_with_penalty(0.5) == train_with_penalty(0.5)
    with pytest.raises(ValueError, match="another loss"):
        train_with_penalty(2)


def test_stateful_random_loss_is_identified(train):
    def build_loss(scale):
        calls, generator = [], np.random.default_rng()

        def compute_loss(outputs, targets):
            calls.append(generator.random())
            return scale * sum(calls) * outputs.square().mean()

        return compute_loss

    assert train(loss=build_loss(1)) == train(loss=build_loss(1))
    with pytest.raises(ValueError, match="another loss"):
        train(loss=build_loss(2))


CALLS = []


def test_checkpoint_preserves_loss_state_and_generators(tmp_path):
    def train_with_noise(**options):
        torch.manual_seed(1)
        random.seed(1)
        CALLS.clear()
        count, generator = 0, np.random.default_rng(1)

        def compute_loss(outputs, targets):
            nonlocal count
            count += 1
            CALLS.append(random.random() + generator.random())
            return (outputs - targets + torch.rand(1)).square().mean()

        spec = TrainingSpec(epochs=3)
        history = fit(nn.Linear(1, 1), ROWS, ROWS, spec, loss=compute_loss, **options)
        return history, count, list(CALLS)

    options = {"checkpoint": tmp_path / "checkpoint.qh", "checkpoint_seconds": 0}
    expected = train_with_noise()
    assert train_with_noise(**options) == expected
    assert train_with_noise(**options) == (expected[0], 0, [])


def test_loss_fingerprint_submits_no_job(tmp_path):
    def count_jobs(**options):
        runtime = qh.Runtime("fake_manila", shots=8, seed=0, mitigation="none")
        model = nn.Sequential(create_layer(backend=runtime, trainable=False), nn.Linear(1, 1))
        spec = TrainingSpec(epochs=1)
        fit(model, ROWS, ROWS, spec, loss=lambda a, b: (a - model(b)).sum(), **options)
        return runtime.usage.jobs

    assert count_jobs(checkpoint=tmp_path / "checkpoint.qh") == count_jobs() == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_layers_are_saved_exactly(tmp_path, dtype):
    kernel = qh.FidelityKernel(create_layer().qnn)
    for model in (
        nn.Sequential(nn.Linear(1, 1), create_layer(), nn.BatchNorm1d(1)),
        kernel,
        create_connector(),
    ):
        qh.save(model.to(dtype), tmp_path / "model.qh")
        actual = qh.load(tmp_path / "model.qh").state_dict()
        torch.testing.assert_close(actual, model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_checkpoint_resumes(train, dtype):
    first, second = (nn.Sequential(nn.Linear(1, 1), create_layer()).to(dtype) for _ in range(2))
    rows = torch.tensor(ROWS).to(dtype)
    assert train(first, rows, optimizer="sgd") == train(second, rows, optimizer="sgd")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("batch_size", [2, 20])
@pytest.mark.parametrize("rare_class", [1, 2, 3])
def test_checkpoint_rejects_changed_rare_class_weight(tmp_path, batch_size, rare_class):
    targets = torch.zeros(40, dtype=torch.int64)
    targets[[1, 3, 5]] = torch.tensor([1, 2, 3])

    def fit_with_weight(weight):
        weights = torch.ones(4).index_fill(0, torch.tensor(rare_class), weight)
        spec = TrainingSpec(epochs=1, batch_size=batch_size)
        options = {"loss": nn.CrossEntropyLoss(weights), "checkpoint": tmp_path / "checkpoint.qh"}
        return fit(nn.Linear(1, 4), torch.ones(40, 1), targets, spec, **options)

    assert fit_with_weight(10) == fit_with_weight(10)
    with pytest.raises(ValueError, match="another loss"):
        fit_with_weight(50)
