"""The base class of the drop-in networks, which selects a qhybrid backend or a Qiskit primitive."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from qiskit.exceptions import QiskitError
from qiskit_machine_learning import QiskitMachineLearningError
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qhybrid.gradients import Gradient
from qhybrid.nn import expectation
from qhybrid.nn.functional import validate_execution
from qhybrid.nn.torch_internals import get_current_autograd_node, require_eager_tensors
from qhybrid.program import QNN, Backend, Program, lower
from qhybrid.qiskit_ml.autograd import raise_no_second_derivatives
from qhybrid.qiskit_ml.jacobians import Jacobians, append_weights, compute_jacobians
from qhybrid.qiskit_ml.pickling import CredentialStrippingMixin
from qhybrid.qiskit_ml.snapshots import Snapshot


class ExecutionRoute(NamedTuple):
    """The program, backend and gradient method that run a network in place of a primitive."""

    program: Program
    backend: Backend
    gradient: Gradient | None


class RoutedNetwork(CredentialStrippingMixin, NeuralNetwork):
    """A stock network that runs on a qhybrid backend wherever that gives the same result.

    Attributes:
        primitive_name: The attribute that holds the primitive: "estimator" or "sampler".
    """

    primitive_name: ClassVar[str]
    qnn: QNN
    gradient: Any
    _snapshots: tuple[tuple[str, Snapshot], ...] = ()

    def resolve_route(self) -> ExecutionRoute | None:
        """Return the route on a qhybrid backend, or None if the primitive runs the network."""
        for name, snapshot in self._snapshots:
            if snapshot.is_modified():
                raise ValueError(
                    f"the argument {name} was modified after this {type(self).__name__} was built "
                    "from it. Build the network or model again, or pass it a copy"
                )
        primitive = getattr(self, self.primitive_name)
        gradient = None if self._has_default_gradient() else self.gradient
        is_qhybrid_gradient = isinstance(gradient, Gradient)
        if isinstance(primitive, Backend):
            if not (is_qhybrid_gradient or gradient is None):
                raise TypeError(
                    f"{type(gradient).__name__} needs a V2 {self.primitive_name}. "
                    "With a qhybrid backend, "
                    "pass qhybrid's ParameterShift, SPSA or SimulatorBackward as the gradient"
                )
            validate_execution(primitive, gradient)
            return ExecutionRoute(lower(self.qnn), primitive, gradient)
        if engine := self._find_equivalent_backend():
            if is_qhybrid_gradient:
                return ExecutionRoute(lower(self.qnn), engine, gradient)
            if gradient is None and self._engine_program:
                return ExecutionRoute(self._engine_program, engine, None)
        elif is_qhybrid_gradient:
            raise TypeError(
                f"{type(gradient).__name__} needs a qhybrid backend such as Aer or Runtime as the "
                f"{self.primitive_name}, not {type(primitive).__name__}"
            )
        return None

    def run_on(self, route: ExecutionRoute, inputs: Tensor, weights: Tensor) -> Tensor:
        """Compute the differentiable outputs, `(..., *output_shape)`.

        Args:
            route: A result of `resolve_route`.
            inputs: `(..., num_inputs)`.
            weights: `(num_weights,)`.
        """
        return expectation(route.program, inputs, weights, route.backend, route.gradient)

    def _track_modifications(self, **sources: Any) -> None:
        """Make `resolve_route` raise once any of `sources` is modified in place."""
        self._snapshots += tuple((name, Snapshot(source)) for name, source in sources.items())

    @abstractmethod
    def _find_equivalent_backend(self) -> Backend | None:
        """Return the backend whose results equal those of the primitive, if there is one."""

    @abstractmethod
    def _has_default_gradient(self) -> bool:
        """Return whether a backend's default gradient method can replace `gradient`."""

    @abstractmethod
    def _forward_on_primitive(self, values: np.ndarray) -> Any:
        """Compute `forward` for `values`, whose rows hold the inputs and then the weights."""

    @abstractmethod
    def _backward_on_primitive(
        self, values: np.ndarray, needs_jacobian: tuple[bool, bool]
    ) -> Jacobians:
        """Compute `backward` for `values`, whose rows hold the inputs and then the weights."""

    def _compute_jacobians(
        self,
        route: ExecutionRoute,
        inputs: np.ndarray,
        weights: np.ndarray,
        needs_jacobian: tuple[bool, bool],
    ) -> Jacobians:
        return compute_jacobians(
            self.qnn, inputs, weights, route.backend, route.gradient, needs_jacobian
        )

    def _to_output_format(self, array: np.ndarray) -> Any:
        return array

    @cached_property
    def _engine_program(self) -> Program | None:
        return lower_or_warn(lambda: self.qnn, self.primitive_name)

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> Any:
        inputs, weights = self._validate_arrays(input_data, weights)
        if route := self.resolve_route():
            outputs = self.run_on(route, torch.from_numpy(inputs), torch.from_numpy(weights))
            return self._to_output_format(outputs.numpy())
        return self._forward_on_primitive(append_weights(inputs, weights))

    def _backward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> Jacobians:
        inputs, weights = self._validate_arrays(input_data, weights)
        needs_jacobian = self._get_needed_jacobians()
        if route := self.resolve_route():
            input_jacobian, weight_jacobian = (
                None if jacobian is None else self._to_output_format(jacobian)
                for jacobian in self._compute_jacobians(route, inputs, weights, needs_jacobian)
            )
            return input_jacobian, weight_jacobian
        return self._backward_on_primitive(append_weights(inputs, weights), needs_jacobian)

    def _get_needed_jacobians(self) -> tuple[bool, bool]:
        # The stock connector does not say which gradients it needs, but its autograd node does.
        node = get_current_autograd_node()
        if getattr(node, "neural_network", None) is not self:
            return self._input_gradients, True
        if torch.is_grad_enabled():
            # With create_graph=True, that connector would treat the gradient as a constant.
            raise_no_second_derivatives()
        needs_inputs, needs_weights = node.needs_input_grad[:2]
        if needs_inputs and node.saved_tensors[0].ndim > 2:
            message = (
                "Qiskit's TorchConnector cannot give input gradients for more than one batch "
                "dimension. Use qhybrid.TorchConnector, or flatten the input"
            )
            # Stock convolutions run a SamplerQNN this way, and never ask for those gradients.
            if self._input_gradients or self.primitive_name != "sampler":
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
            return False, needs_weights
        return needs_inputs, needs_weights

    def _validate_arrays(
        self, inputs: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Replace `inputs` or `weights` of None by an empty array, and check their sizes."""
        require_eager_tensors()
        inputs = np.empty((1, 0)) if inputs is None else inputs
        weights = np.empty(0) if weights is None else weights
        if (inputs.shape[1], len(weights)) != (self.num_inputs, self.num_weights):
            raise QiskitMachineLearningError(
                f"expected {self.num_inputs} inputs and {self.num_weights} weights, "
                f"got {inputs.shape[1]} and {len(weights)}"
            )
        return inputs, weights


def lower_or_warn(create_qnn: Callable[[], QNN], primitive_name: str) -> Program | None:
    """Lower the QNN, or warn and return None if it must run on Qiskit's primitive."""
    try:
        return lower(create_qnn())
    except (ValueError, QiskitError) as error:
        message = (
            f"the engine cannot run this circuit, so Qiskit's slower {primitive_name} does: {error}"
        )
        warnings.warn(message, stacklevel=6)
        return None
