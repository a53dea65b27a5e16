import inspect

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, Pauli, SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_machine_learning import QiskitMachineLearningError, neural_networks
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier, NeuralNetworkRegressor
from qiskit_machine_learning.gradients import LinCombEstimatorGradient, SPSAEstimatorGradient
from qiskit_machine_learning.optimizers import SLSQP

import qhybrid as qh
from tests.qiskit_ml.networks import (
    INPUTS,
    WEIGHTS,
    assert_networks_match,
    build_arguments,
    build_stock_network,
)


class RecordingEstimator(StatevectorEstimator):
    """An exact estimator that records the PUB count and precision of each call."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def run(self, pubs, *, precision=None):
        self.calls.append((len(pubs), precision))
        return super().run(pubs)


def build_network(**changes):
    return qh.EstimatorQNN(**build_arguments(**changes))


def create_permuting_pass_manager(width=4):
    chip = GenericBackendV2(width, seed=0)
    return generate_preset_pass_manager(1, chip, initial_layout=[width - 1, 0])


def test_drop_in_subclasses_stock_with_same_signature():
    assert isinstance(build_network(), neural_networks.EstimatorQNN)
    names = [
        inspect.signature(type(net)).parameters for net in (build_network(), build_stock_network())
    ]
    assert list(names[0]) == list(names[1])


@pytest.mark.parametrize("input_gradients", [False, True])
@pytest.mark.parametrize("inputs", [INPUTS[0], INPUTS, INPUTS[:2, None]], ids=["1d", "2d", "3d"])
def test_values_and_jacobians_match_stock(inputs, input_gradients):
    assert_networks_match(
        build_network(input_gradients=input_gradients),
        build_stock_network(input_gradients=input_gradients),
        inputs,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"estimator": qh.Aer()},
        {"estimator": qh.Aer(), "gradient": qh.SimulatorBackward()},
        {"gradient": qh.ParameterShift()},
        {"estimator": AerEstimator()},
        {"estimator": StatevectorEstimator()},
        {"estimator": RecordingEstimator()},
        {"gradient": LinCombEstimatorGradient(StatevectorEstimator())},
    ],
    ids=lambda changes: "-".join(type(value).__name__ for value in changes.values()),
)
def test_every_estimator_and_gradient_gives_the_exact_result(changes):
    assert_networks_match(
        build_network(input_gradients=True, **changes), build_stock_network(input_gradients=True)
    )


@pytest.mark.parametrize("estimator", [None, RecordingEstimator()])
@pytest.mark.parametrize("role", ["input_params", "weight_params", None])
def test_networks_without_inputs_or_weights(role, estimator):
    circuit, angle = QuantumCircuit(1), Parameter("a")
    circuit.ry(angle if role else 0.4, 0)
    options = {"circuit": circuit, "input_gradients": True} | ({role: [angle]} if role else {})
    values = [0.4 if role == name else None for name in ("input_params", "weight_params")]
    network = qh.EstimatorQNN(estimator=estimator, **options)
    assert_networks_match(network, neural_networks.EstimatorQNN(**options), *values)


@pytest.mark.parametrize("observable", [Pauli("XZ"), Operator(Pauli("XZ")), "XZ", ["XZ"]])
def test_observable_types_are_accepted(observable):
    assert_networks_match(
        build_network(observables=observable), build_stock_network(observables=SparsePauliOp("XZ"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("observables", [None, [SparsePauliOp("IZ")]])
def test_observables_follow_pass_manager_layout(width, observables):
    options = {"estimator": AerEstimator(), "pass_manager": create_permuting_pass_manager(width)}
    assert_networks_match(
        build_network(observables=observables, **options),
        build_stock_network(observables=observables),
    )


@pytest.mark.parametrize("estimator", [None, AerEstimator()])
def test_default_observable_follows_transpiled_layout(estimator):
    options = build_arguments(observables=None, estimator=estimator)
    options["circuit"] = create_permuting_pass_manager().run(options["circuit"])
    assert_networks_match(qh.EstimatorQNN(**options), build_stock_network(observables=None))


@pytest.mark.parametrize("precision", [None, 0.1])
def test_both_passes_get_one_precision_and_observables_share_a_pub(precision):
    network = build_network(estimator=RecordingEstimator(), default_precision=precision)
    network.forward(INPUTS, WEIGHTS)
    network.backward(INPUTS, WEIGHTS)
    forward, backward = network.estimator.calls
    assert forward == (1, precision)
    assert backward[1] == precision


def test_engine_replaces_only_exact_reference_estimators():
    assert isinstance(build_network(estimator=StatevectorEstimator()).resolve_route()[1], qh.Engine)
    noisy = build_network(estimator=StatevectorEstimator(seed=0), default_precision=0.5)
    assert (
        np.abs(
            noisy.forward(INPUTS, WEIGHTS) - build_stock_network().forward(INPUTS, WEIGHTS)
        ).max()
        > 0.1
    )


def test_unsupported_circuit_falls_back_to_estimator():
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.reset(0)
    circuit.ry(Parameter("x"), 0)
    with pytest.warns(UserWarning, match="slower estimator"):
        network = qh.EstimatorQNN(circuit=circuit, input_params=circuit.parameters)
    assert network.forward([0.6], None).item() == pytest.approx(np.cos(0.6))


def test_incompatible_arguments_raise():
    with pytest.raises(TypeError, match="needs a V2 estimator"):
        build_network(estimator=qh.Aer(), gradient=SPSAEstimatorGradient(AerEstimator(), 0.1))
    with pytest.raises(TypeError, match="needs a qhybrid backend"):
        build_network(estimator=AerEstimator(), gradient=qh.SPSA())
    with pytest.raises(QiskitMachineLearningError, match="3 weights"):
        build_network().forward(INPUTS, None)


@pytest.mark.parametrize("model", [NeuralNetworkClassifier, NeuralNetworkRegressor])
def test_stock_models_train_to_the_same_weights_and_reload(model, tmp_path):
    feature_map, ansatz = z_feature_map(1), real_amplitudes(1)
    circuit, x, w = feature_map.compose(ansatz), feature_map.parameters, ansatz.parameters
    inputs, targets = np.array([[0.1], [0.3], [1.2], [1.4]]), np.array([1, 1, -1, -1])
    fitted = [
        model(
            network_class(circuit=circuit, input_params=x, weight_params=w),
            optimizer=SLSQP(maxiter=3),
            initial_point=np.full(len(w), 0.3),
        ).fit(inputs, targets)
        for network_class in (qh.EstimatorQNN, neural_networks.EstimatorQNN)
    ]
    np.testing.assert_allclose(fitted[0].weights, fitted[1].weights, atol=1e-6)
    fitted[0].to_dill(tmp_path / "model")
    loaded = model.from_dill(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(inputs), fitted[1].predict(inputs), atol=1e-6)


def test_effective_dimension():
    samples = {"weight_samples": np.array([WEIGHTS, WEIGHTS / 2]), "input_samples": INPUTS}
    actual, expected = (
        neural_networks.EffectiveDimension(
            build(observables=None), **samples
        ).get_effective_dimension(5000)
        for build in (build_network, build_stock_network)
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "x is NaN"), (1.5, "x is 1.5.*arccos")])
def test_backward_error_names_invalid_input(value, message):
    circuit, x, w = QuantumCircuit(1), Parameter("x"), Parameter("w")
    circuit.ry(x.arccos() + w, 0)
    network = qh.EstimatorQNN(circuit=circuit, input_params=[x], weight_params=[w])
    with pytest.raises(ValueError, match=message):
        network.backward([[value]], [0.2])
