"""Conversion between `QNN`, the stock networks and the drop-ins."""

from typing import Any

from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import neural_networks
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient, ParamShiftSamplerGradient

from qhybrid.program.qnn import QNN
from qhybrid.qiskit_ml.base import RoutedNetwork
from qhybrid.qiskit_ml.network import EstimatorQNN
from qhybrid.qiskit_ml.primitives import (
    create_parity_observable,
    decompose_for_aer,
    include_parameters,
    to_pauli_observables,
)
from qhybrid.qiskit_ml.sampler_network import SamplerQNN

_STOCK_PRECISION = 1 / 64


def to_estimator_qnn(qnn: QNN, **options: Any) -> neural_networks.EstimatorQNN:
    """Convert to Qiskit Machine Learning's `EstimatorQNN`, with the same outputs and Jacobians.

    Args:
        qnn: The circuit and its observables.
        **options: Further arguments of the stock constructor. By default, input gradients are on
            and the estimator keeps its precision.
    """
    circuit = qnn.circuit
    circuit.remove_final_measurements()
    circuit = include_parameters(circuit, qnn.inputs + qnn.weights)
    observables = qnn.observables
    if (pass_manager := options.pop("pass_manager", None)) and circuit.layout is None:
        circuit = pass_manager.run(circuit)
        observables = tuple(observable.apply_layout(circuit.layout) for observable in observables)
    if options.get("estimator") is not None:
        circuit = decompose_for_aer(circuit)
    defaults: dict[str, Any] = {"input_gradients": True, "default_precision": None}
    return neural_networks.EstimatorQNN(
        circuit=circuit,
        observables=observables,
        input_params=qnn.inputs,
        weight_params=qnn.weights,
        **defaults | options,
    )


def from_estimator_qnn(network: neural_networks.EstimatorQNN) -> QNN:
    """Convert a stock or qhybrid `EstimatorQNN` to a `QNN`.

    Args:
        network: Its inputs, weights and observables keep their order.
    """
    if isinstance(network, EstimatorQNN):
        return network.qnn
    if not isinstance(network, neural_networks.EstimatorQNN):
        raise TypeError(f"network must be an EstimatorQNN, got {type(network).__name__}")
    return QNN(
        network.circuit,
        network.input_params,
        network.weight_params,
        _apply_observable_layout(network),
    )


def convert_network(network: neural_networks.NeuralNetwork) -> RoutedNetwork | None:
    """Convert `network` to its drop-in on the same primitive, or return None if it has none."""
    if type(network) is neural_networks.EstimatorQNN:
        return _convert_estimator_qnn(network)
    if type(network) is neural_networks.SamplerQNN:
        return _convert_sampler_qnn(network)
    return network if isinstance(network, RoutedNetwork) else None


def _convert_sampler_qnn(network: neural_networks.SamplerQNN) -> SamplerQNN:
    gradient = network.gradient
    is_default = (
        type(gradient) is ParamShiftSamplerGradient and gradient._sampler is network.sampler
    )
    return SamplerQNN(
        circuit=network.circuit,
        sampler=network.sampler,
        input_params=network.input_params,
        weight_params=network.weight_params,
        sparse=network.sparse,
        interpret=network.interpret,
        output_shape=network.output_shape,
        gradient=None if is_default else gradient,
    )


def _convert_estimator_qnn(network: neural_networks.EstimatorQNN) -> EstimatorQNN:
    gradient, precision = network.gradient, network.default_precision
    is_default = (
        type(gradient) is ParamShiftEstimatorGradient and gradient._estimator is network.estimator
    )
    converted = EstimatorQNN(
        circuit=network.circuit,
        estimator=network.estimator,
        observables=_apply_observable_layout(network),
        input_params=network.input_params,
        weight_params=network.weight_params,
        gradient=None if is_default else gradient,
        default_precision=None if precision == _STOCK_PRECISION else precision,
    )
    converted._track_modifications(circuit=network._org_circuit, observables=network._observables)
    return converted


def _apply_observable_layout(network: neural_networks.EstimatorQNN) -> list[SparsePauliOp]:
    """Return the observables in the circuit's layout, which the stock class never applies."""
    circuit, width = network.circuit, network.num_virtual_qubits
    observables = to_pauli_observables(circuit, network.observables)
    if circuit.layout is None:
        return observables
    if observables == [create_parity_observable(range(width), circuit.num_qubits)]:
        return to_pauli_observables(circuit, None)
    if getattr(network.gradient, "_pass_manager", None) is None:
        return observables
    return [
        observable.apply_layout(circuit.layout) if observable.num_qubits == width else observable
        for observable in observables
    ]
