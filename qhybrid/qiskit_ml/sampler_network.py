"""The drop-in SamplerQNN."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.transpiler.passmanager import BasePassManager
from qiskit_machine_learning import QiskitMachineLearningError, neural_networks
from qiskit_machine_learning.gradients import BaseSamplerGradient, ParamShiftSamplerGradient
from torch import Tensor

from qhybrid.engine import Engine
from qhybrid.engine.simulator import require_memory
from qhybrid.gradients import Gradient
from qhybrid.program import QNN, Backend, Probabilities
from qhybrid.qiskit_ml.base import ExecutionRoute, RoutedNetwork
from qhybrid.qiskit_ml.jacobians import Jacobians, compute_jacobians
from qhybrid.qiskit_ml.outcomes import (
    OutcomeAggregator,
    ensure_measurements,
    get_measured_qubits,
    identity,
    to_index_tuple,
)
from qhybrid.qiskit_ml.primitives import decompose_for_aer
from qhybrid.qiskit_ml.shots import ReferenceSamplerBackend, find_equivalent_backend

Interpret = Callable[[int], int | tuple[int, ...]]


class SamplerQNN(RoutedNetwork, neural_networks.SamplerQNN):
    """Qiskit Machine Learning's `SamplerQNN`, with the same arguments, shapes and Jacobians.

    Args:
        circuit: The circuit, transpiled or not. An outcome is the integer in its register `meas`,
            or else in all its bits. Without measurements all qubits are read, qubit 0 lowest.
        sampler: A qhybrid backend or any V2 sampler. The default is the exact engine. The engine
            also replaces a `StatevectorSampler`, with that sampler's shot count and seed.
        input_params: The parameters that take features, in column order.
        weight_params: The parameters that are trained, in order.
        sparse: Whether outputs and Jacobians are arrays of the package `sparse`.
        interpret: Maps an outcome to an index of the output. It is called once for each outcome.
        output_shape: The shape that `interpret` indexes. Without one it is `2**num_qubits`.
        gradient: A qhybrid gradient for the engine and backends, a stock one for V2 samplers.
        input_gradients: Whether a direct call of `backward` returns the input Jacobian. Inside
            either `TorchConnector`, inputs get gradients whenever they require them.
        pass_manager: Transpiles the circuit once for a V2 sampler. Backends need none.
    """

    primitive_name = "sampler"
    _credential_attributes = ("sampler", "gradient")
    sampler: Any
    _interpret: Any

    def __init__(
        self,
        *,
        circuit: QuantumCircuit,
        sampler: Backend | BaseSamplerV2 | None = None,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        sparse: bool = False,
        interpret: Interpret | None = None,
        output_shape: int | tuple[int, ...] | None = None,
        gradient: Gradient | BaseSamplerGradient | None = None,
        input_gradients: bool = False,
        pass_manager: BasePassManager | None = None,
    ) -> None:
        super().__init__(
            circuit=circuit,
            sampler=sampler,
            input_params=input_params,
            weight_params=weight_params,
            sparse=sparse,
            interpret=interpret,
            output_shape=output_shape,
            gradient=gradient,  # type: ignore[arg-type]
            input_gradients=input_gradients,
            pass_manager=pass_manager,
        )
        if gradient is None:
            self.gradient = _OnCurrentSampler(self.sampler)
        self._track_modifications(circuit=circuit)
        self.resolve_route()

    @cached_property
    def qnn(self) -> QNN:  # type: ignore[override]
        """The circuit, with the probabilities of its measured qubits as outputs."""
        qubits, _ = get_measured_qubits(self._measured_circuit)
        return QNN(
            self._measured_circuit, self.input_params, self.weight_params, Probabilities(qubits)
        )

    @cached_property
    def cells(self) -> OutcomeAggregator:
        """The mapping from the outcomes of `qnn` to output indices."""
        return OutcomeAggregator(
            get_measured_qubits(self._measured_circuit)[1], self._interpret, self.output_shape
        )

    def set_interpret(
        self, interpret: Interpret | None = None, output_shape: int | tuple[int, ...] | None = None
    ) -> None:
        """Change the mapping from outcomes to output indices.

        Args:
            interpret: As in the constructor.
            output_shape: As in the constructor.
        """
        super().set_interpret(interpret, output_shape)
        self._interpret = identity if interpret is None else interpret
        vars(self).pop("cells", None)

    def run_on(self, route: ExecutionRoute, inputs: Tensor, weights: Tensor) -> Tensor:
        """Compute the differentiable outputs, `(..., *output_shape)`.

        Args:
            route: A result of `resolve_route`.
            inputs: `(..., num_inputs)`.
            weights: `(num_weights,)`.
        """
        return self.cells.compute_outputs(super().run_on(route, inputs, weights))

    def _find_equivalent_backend(self) -> Backend | None:
        return find_equivalent_backend(self.sampler)

    def _has_default_gradient(self) -> bool:
        gradient = self.gradient
        return type(gradient) is _OnCurrentSampler or (
            type(gradient) is ParamShiftSamplerGradient
            and (
                isinstance(gradient._sampler, Backend)
                or find_equivalent_backend(gradient._sampler) is not None
            )
        )

    def _compute_jacobians(
        self,
        route: ExecutionRoute,
        inputs: np.ndarray,
        weights: np.ndarray,
        needs_jacobian: tuple[bool, bool],
    ) -> Jacobians:
        is_sampled = isinstance(route.backend, ReferenceSamplerBackend) and route.gradient is None
        execution = Engine() if is_sampled else route.backend, route.gradient
        input_jacobian, weight_jacobian = (
            None if flat is None else flat.reshape(len(inputs), *self.output_shape, flat.shape[-1])
            for flat in compute_jacobians(
                self.qnn, inputs, weights, *execution, needs_jacobian, self.cells.aggregate
            )
        )
        return input_jacobian, weight_jacobian

    def _to_output_format(self, array: np.ndarray) -> Any:
        if not self.sparse:
            return array
        from sparse import COO

        return COO.from_numpy(array)

    @cached_property
    def _measured_circuit(self) -> QuantumCircuit:
        return ensure_measurements(self.circuit)

    @cached_property
    def _decomposed_circuit(self) -> QuantumCircuit:
        circuit = decompose_for_aer(self._measured_circuit)
        return self._reparameterize_circuit(circuit, self.input_params, self.weight_params)

    def _forward_on_primitive(self, values: np.ndarray) -> Any:
        # A reference sampler allocates the full statevector, and would fail with an unclear error.
        if self._find_equivalent_backend():
            qubit_count = self.circuit.num_qubits
            remedy = "Measure fewer, or read a parity as a Pauli string with EstimatorQNN"
            require_memory(f"all outcomes of {qubit_count} qubits", 16 << qubit_count, remedy)
        job = self.sampler.run([(self._decomposed_circuit, values)])
        try:
            (result,) = job.result()
        except Exception as error:
            raise QiskitMachineLearningError(f"Sampler job failed: {error}") from error
        bits = result.data.meas if "meas" in result.data else result.join_data()
        shape = len(values), *self.output_shape
        if self.sparse:
            from sparse import DOK
        outputs: Any = DOK(shape) if self.sparse else np.zeros(shape)
        for row in range(len(values)):
            counts = bits.get_counts(row)
            shots = sum(counts.values())
            for outcome, count in counts.items():
                outputs[row, *to_index_tuple(self._interpret(int(outcome, 2)))] += count / shots
        return outputs.to_coo() if self.sparse else outputs

    def _backward_on_primitive(
        self, values: np.ndarray, needs_jacobian: tuple[bool, bool]
    ) -> Jacobians:
        if not any(needs_jacobian):
            return None, None
        view = copy.copy(self)
        view._circuit, view._input_gradients = self._decomposed_circuit, needs_jacobian[0]
        if self.gradient is None or type(self.gradient) is _OnCurrentSampler:
            view.gradient = ParamShiftSamplerGradient(self.sampler)
        inputs, weights = values[:, : self.num_inputs], values[0, self.num_inputs :]
        return neural_networks.SamplerQNN._backward(view, inputs, weights)


class _OnCurrentSampler(ParamShiftSamplerGradient):
    """The default gradient. Unlike the stock one, it follows a sampler assigned later.

    Pickled networks refer to this class by name.
    """
