import numpy as np
import pytest
import torch
from qiskit.circuit import ClassicalRegister, Parameter, QuantumCircuit
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_machine_learning import connectors, neural_networks
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qhybrid as qh
from tests.gradients.oracle import StatevectorBackend
from tests.qiskit_ml.networks import INPUTS, WEIGHTS, assert_networks_match, build_arguments

INTERPRETATIONS = {
    "plain": {},
    "parity": {"interpret": lambda x: x.bit_count() % 2, "output_shape": 2},
    "grid": {"interpret": lambda x: np.array([x % 2, x // 2 * 2]), "output_shape": (2, 3)},
}


def build_network(network_class=qh.SamplerQNN, **changes):
    options = build_arguments(input_gradients=True) | changes
    del options["observables"]
    return network_class(**options)


def build_stock_network(**changes):
    return build_network(neural_networks.SamplerQNN, **changes)


def build_measured_arguments(*qubits):
    options = build_arguments()
    options["circuit"].add_register(register := ClassicalRegister(len(qubits), "c"))
    options["circuit"].measure(qubits, register)
    return options


@pytest.mark.slow
@pytest.mark.parametrize("interpretation", INTERPRETATIONS.values(), ids=INTERPRETATIONS)
def test_values_and_jacobians_match_stock(interpretation):
    reference = build_stock_network(**interpretation)
    for sampler in (None, qh.Aer()):
        assert_networks_match(build_network(sampler=sampler, **interpretation), reference)
    assert_networks_match(build_network(**interpretation), reference, inputs=INPUTS[0])


def test_jacobians_do_not_depend_on_batch_size():
    small, large = (build_network().backward(np.tile(INPUTS, (n, 1)), WEIGHTS) for n in (1, 1000))
    for actual, expected in zip(large, small, strict=True):
        np.testing.assert_allclose(actual[-3:], expected, atol=1e-12)


def test_more_outputs_than_angles_and_no_inputs():
    circuit, angle = QuantumCircuit(3), Parameter("a")
    circuit.h(2)
    circuit.cry(2 * angle, 2, 0)
    network, reference = (
        network_class(circuit=circuit, weight_params=[angle])
        for network_class in (qh.SamplerQNN, neural_networks.SamplerQNN)
    )
    assert_networks_match(network, reference, inputs=None, weights=[0.4])


def test_seeded_reference_sampler_is_reproduced():
    sampler = StatevectorSampler(default_shots=50, seed=7)
    network = build_network(sampler=sampler)
    assert network.resolve_route() is not None
    np.testing.assert_array_equal(
        network.forward(INPUTS, WEIGHTS),
        build_stock_network(sampler=sampler).forward(INPUTS, WEIGHTS),
    )
    np.testing.assert_allclose(
        network.backward(INPUTS, WEIGHTS)[1], build_network().backward(INPUTS, WEIGHTS)[1]
    )


def test_shots_from_generator_have_binomial_variance():
    network = build_network(
        sampler=StatevectorSampler(default_shots=64, seed=np.random.default_rng(0))
    )
    values = qh.TorchConnector(network, WEIGHTS)(torch.tensor(INPUTS[[0] * 4000])).detach().numpy()
    exact = build_stock_network().forward(INPUTS[0], WEIGHTS.astype(np.float32))[0]
    np.testing.assert_array_equal(values * 64 % 1, 0)
    np.testing.assert_allclose(values.mean(0), exact, atol=0.004)
    np.testing.assert_allclose(values.var(0), exact * (1 - exact) / 64, rtol=0.2)


@pytest.mark.parametrize("sampler", [None, AerSampler(default_shots=4000, seed=0)])
def test_outcomes_follow_clbit_order(sampler):
    exact, atol = build_stock_network().forward(INPUTS, WEIGHTS), 0.04 if sampler else 1e-9
    swapped = build_network(**build_measured_arguments(1, 0), sampler=sampler).forward(
        INPUTS, WEIGHTS
    )
    np.testing.assert_allclose(swapped, exact[:, [0, 2, 1, 3]], atol=atol)
    single_qubit_network = build_network(
        **build_measured_arguments(1), sampler=sampler, interpret=lambda x: x, output_shape=2
    )
    np.testing.assert_allclose(
        single_qubit_network.forward(INPUTS, WEIGHTS), exact.reshape(3, 2, 2).sum(2), atol=atol
    )


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, AerSampler(default_shots=4000, seed=0)])
@pytest.mark.parametrize("when", ["never", "before", "after"])
def test_outcomes_follow_the_layout_whenever_the_circuit_was_measured(sampler, when):
    device, options = GenericBackendV2(4, noise_info=False, seed=0), build_arguments()
    if when == "before":
        options["circuit"].measure_all()
    manager = generate_preset_pass_manager(1, device, initial_layout=[3, 1], seed_transpiler=0)
    options["circuit"] = manager.run(options["circuit"])
    if when == "after":
        options["circuit"].measure_all()
    network = build_network(**options, sampler=sampler)
    assert_networks_match(
        network, build_stock_network(), inputs=INPUTS[:1], atol=0.08 if sampler else 1e-9
    )


def test_outcome_needs_output_index_only_if_it_occurs():
    circuit, angle = QuantumCircuit(2), Parameter("a")
    circuit.ry(angle, 0)
    circuit.cx(0, 1)
    network = qh.SamplerQNN(circuit=circuit, weight_params=[angle])
    network.set_interpret({0: 0, 3: 1}.__getitem__, 2)
    np.testing.assert_allclose(network.forward(None, [np.pi / 3]), [[0.75, 0.25]])
    network.set_interpret(lambda x: x, 2)
    with pytest.raises(IndexError, match="outcome 3"):
        network.forward(None, [1.0])


@pytest.mark.parametrize("interpretation", INTERPRETATIONS.values(), ids=INTERPRETATIONS)
def test_connector_gradients_match_stock_jacobians(interpretation):
    input_jacobian, weight_jacobian = build_stock_network(**interpretation).backward(
        INPUTS, WEIGHTS
    )
    grad_output = np.random.default_rng(0).normal(size=input_jacobian.shape[:-1])
    layers = [
        qh.TorchConnector(builder(**interpretation), WEIGHTS)
        for builder in (build_network, build_stock_network)
    ]
    if len(grad_output.shape) == 2:
        layers.append(
            connectors.TorchConnector(
                build_network(**interpretation, input_gradients=False), WEIGHTS
            )
        )
    for layer in layers:
        inputs = torch.tensor(INPUTS, dtype=torch.float32, requires_grad=True)
        layer(inputs).backward(torch.tensor(grad_output, dtype=torch.float32))
        expected = (
            np.einsum("r...,r...p->r...p", grad_output, input_jacobian).reshape(3, -1, 2).sum(1)
        )
        np.testing.assert_allclose(inputs.grad, expected, atol=1e-5)
        expected = np.tensordot(grad_output, weight_jacobian, grad_output.ndim)
        np.testing.assert_allclose(layer.weight.grad, expected, atol=1e-5)


def test_stock_connector_trains_weights_with_several_batch_dimensions():
    layer = connectors.TorchConnector(build_network(input_gradients=False), WEIGHTS)
    inputs = torch.tensor(INPUTS[None], dtype=torch.float32, requires_grad=True)
    with pytest.warns(UserWarning, match="more than one batch dimension"):
        layer(inputs)[..., 0].sum().backward()
    expected = build_stock_network().backward(INPUTS, WEIGHTS)[1][:, 0].sum(0)
    np.testing.assert_allclose(layer.weight.grad, expected, atol=1e-5)


@pytest.mark.parametrize("sampler", [None, StatevectorSampler()])
@pytest.mark.parametrize("count", [2, 8])
def test_amplitudes_have_jacobians_even_where_they_are_zero(sampler, count):
    circuit = QuantumCircuit(3).compose(raw_feature_vector(2), [0])
    interpretation = {"interpret": lambda x: x, "output_shape": count, "input_gradients": True}
    network = qh.SamplerQNN(
        circuit=circuit, input_params=circuit.parameters, sampler=sampler, **interpretation
    )
    input_jacobian, _ = network.backward([[0.6, 0.8], [0, 2]], None)
    # The first outcome has the probability a**2 / (a**2 + b**2).
    np.testing.assert_allclose(input_jacobian[:, 0], [[0.768, -0.576], [0, 0]], atol=1e-9)


def test_connector_is_redirected_and_saved(tmp_path):
    layer = qh.TorchConnector(
        build_network(**build_measured_arguments(1, 0), **INTERPRETATIONS["grid"]), WEIGHTS
    )
    inputs, backend = torch.tensor(INPUTS), StatevectorBackend()
    with qh.use_backend(layer, backend):
        outputs = layer(inputs)
    assert len(backend.calls) == 1
    torch.testing.assert_close(layer(inputs), outputs)
    qh.save(layer, tmp_path / "layer.qh")
    torch.testing.assert_close(qh.load(tmp_path / "layer.qh")(inputs), outputs)


def test_default_gradient_follows_assigned_sampler():
    network = build_network(sampler=StatevectorBackend())
    network.sampler = AerSampler(default_shots=2000, seed=0)
    assert_networks_match(network, build_stock_network(), inputs=INPUTS[:1], atol=0.1)


@pytest.mark.slow
def test_sparse_outputs_match_stock():
    pytest.importorskip("sparse")
    actual_results, expected_results = (
        (net.forward(INPUTS, WEIGHTS), *net.backward(INPUTS, WEIGHTS))
        for net in (
            builder(sparse=True, **INTERPRETATIONS["grid"])
            for builder in (build_network, build_stock_network)
        )
    )
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert type(actual) is type(expected)
        np.testing.assert_allclose(actual.todense(), expected.todense(), atol=1e-9)


def test_effective_dimension():
    samples = {"weight_samples": np.array([WEIGHTS, WEIGHTS / 2]), "input_samples": INPUTS}
    actual, expected = (
        neural_networks.EffectiveDimension(builder(), **samples).get_effective_dimension(5000)
        for builder in (build_network, build_stock_network)
    )
    assert actual == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:the engine cannot run")
def test_all_outcomes_of_wide_circuit_raise_memory_error():
    qnn = qh.circuits.brickwork(64)
    network = qh.SamplerQNN(circuit=qnn.circuit, input_params=qnn.inputs, weight_params=qnn.weights)
    with pytest.raises(MemoryError, match=r"all outcomes of 64 qubits.*Measure fewer"):
        network.forward(np.zeros(64), np.zeros(128))
