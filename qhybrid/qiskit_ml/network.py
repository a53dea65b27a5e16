"""The drop-in EstimatorQNN."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import BaseEstimatorV2
from qiskit.transpiler.passmanager import BasePassManager
from qiskit_machine_learning import neural_networks
from qiskit_machine_learning.gradients import BaseEstimatorGradient, ParamShiftEstimatorGradient

from qhybrid.engine import Engine
from qhybrid.gradients import Gradient
from qhybrid.program import QNN, Backend
from qhybrid.qiskit_ml.base import RoutedNetwork
from qhybrid.qiskit_ml.jacobians import Jacobians
from qhybrid.qiskit_ml.primitives import (
    FixedPrecision,
    decompose_for_aer,
    is_exact_estimator,
    to_pauli_observables,
)

_ENGINE = Engine()


class EstimatorQNN(RoutedNetwork, neural_networks.EstimatorQNN):  # type: ignore[misc]
    """Qiskit Machine Learning's `EstimatorQNN`, with the same arguments, shapes and Jacobians.

    Args:
        circuit: The circuit, transpiled or not.
        estimator: A qhybrid backend or any V2 estimator. The built-in engine runs in place of the
            default and of an exact `StatevectorEstimator`.
        observables: One for each output. The default is Z on all qubits at once. They follow the
            layout that `pass_manager` chooses.
        input_params: The parameters that take features, in column order.
        weight_params: The parameters that are trained, in order.
        gradient: A qhybrid gradient for the engine and backends, a stock one for V2 estimators.
        input_gradients: Whether a direct call of `backward` returns the input Jacobian. Inside
            either `TorchConnector`, inputs get gradients whenever they require them.
        default_precision: The precision requested from a V2 estimator, in both passes. The default
            is the estimator's, so an exact estimator stays exact.
        pass_manager: Transpiles the circuit once for a V2 estimator. Backends need none.
    """

    primitive_name = "estimator"
    _credential_attributes = ("estimator", "gradient")
    estimator: Any

    def __init__(
        self,
        *,
        circuit: QuantumCircuit,
        estimator: Backend | BaseEstimatorV2 | None = None,
        observables: Any = None,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        gradient: Gradient | BaseEstimatorGradient | None = None,
        input_gradients: bool = False,
        default_precision: float | None = None,
        pass_manager: BasePassManager | None = None,
    ) -> None:
        qnn = QNN(circuit, input_params, weight_params, to_pauli_observables(circuit, observables))
        self._track_modifications(circuit=circuit, observables=observables)
        container = list if isinstance(observables, list) else tuple
        observables = qnn.observables
        if pass_manager is not None and circuit.layout is None:
            circuit = pass_manager.run(circuit)
            observables = [observable.apply_layout(circuit.layout) for observable in observables]
        super().__init__(
            circuit=circuit,
            estimator=estimator,
            observables=container(observables),
            input_params=qnn.inputs,
            weight_params=qnn.weights,
            gradient=gradient,  # type: ignore[arg-type]
            input_gradients=input_gradients,
            default_precision=default_precision,  # type: ignore[arg-type]
        )
        self.qnn = qnn
        if gradient is None:
            self.gradient = _OnCurrentEstimator(self.estimator)
        self._track_modifications(observables=self._observables)
        self.resolve_route()

    def _find_equivalent_backend(self) -> Backend | None:
        return _ENGINE if is_exact_estimator(self.estimator, self._default_precision) else None

    def _has_default_gradient(self) -> bool:
        gradient = self.gradient
        return type(gradient) is _OnCurrentEstimator or (
            type(gradient) is ParamShiftEstimatorGradient
            and (
                is_exact_estimator(gradient._estimator) or isinstance(gradient._estimator, Backend)
            )
        )

    def _get_primitive_gradient(self) -> BaseEstimatorGradient:
        if self.gradient is not None and type(self.gradient) is not _OnCurrentEstimator:
            return self.gradient
        estimator, precision = self.estimator, self._default_precision
        if precision is not None and not is_exact_estimator(estimator, precision):
            estimator = FixedPrecision(estimator, precision)
        return ParamShiftEstimatorGradient(estimator)

    @cached_property
    def _decomposed_circuit(self) -> QuantumCircuit:
        return decompose_for_aer(self._circuit)

    def _forward_on_primitive(self, values: np.ndarray) -> np.ndarray:
        # In one PUB, commuting observables share their shots.
        pub = self._decomposed_circuit, [[observable] for observable in self._observables], values
        (result,) = self.estimator.run([pub], precision=self._default_precision).result()
        return self._forward_postprocess(len(values), result.data.evs)

    def _backward_on_primitive(
        self, values: np.ndarray, needs_jacobian: tuple[bool, bool]
    ) -> Jacobians:
        is_differentiated = np.repeat(needs_jacobian, [self.num_inputs, self.num_weights])
        row_count, observable_count = len(values), len(self._observables)
        result = np.zeros((row_count, observable_count, len(is_differentiated)))
        if is_differentiated.any():
            parameters = [
                parameter
                for parameter, is_selected in zip(
                    self._circuit.parameters, is_differentiated, strict=True
                )
                if is_selected
            ]
            job = self._get_primitive_gradient().run(
                [self._decomposed_circuit] * (row_count * observable_count),
                list(self._observables) * row_count,
                np.repeat(values, observable_count, axis=0),
                parameters=[parameters] * (row_count * observable_count),
            )
            result[..., is_differentiated] = np.reshape(
                job.result().gradients, (row_count, observable_count, -1)
            )
        input_jacobian, weight_jacobian = np.split(result, [self.num_inputs], axis=2)
        return input_jacobian if needs_jacobian[0] else None, weight_jacobian if needs_jacobian[
            1
        ] else None


class _OnCurrentEstimator(ParamShiftEstimatorGradient):
    """The default gradient. Unlike the stock one, it follows an estimator assigned later.

    Pickled networks refer to this class by name.
    """
