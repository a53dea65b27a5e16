"""The drop-in TorchConnector."""

from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
import torch
from qiskit.circuit import ClassicalRegister
from qiskit_machine_learning import QiskitMachineLearningError, connectors, neural_networks

from qhybrid.engine import Engine
from qhybrid.files.stored_names import stored_as
from qhybrid.gradients import Gradient
from qhybrid.nn import QuantumModule
from qhybrid.nn.module import create_weight
from qhybrid.nn.torch_internals import run_eagerly
from qhybrid.program import Program, lower
from qhybrid.qiskit_ml.autograd import run_with_jacobians
from qhybrid.qiskit_ml.base import RoutedNetwork
from qhybrid.qiskit_ml.conversion import convert_network
from qhybrid.qiskit_ml.network import EstimatorQNN
from qhybrid.qiskit_ml.primitives import include_parameters
from qhybrid.qiskit_ml.sampler_network import SamplerQNN

_DROP_IN_TYPES = (EstimatorQNN, SamplerQNN)
_ASSIGNABLE_ATTRIBUTES = ("estimator", "sampler", "gradient", "interpret", "output_shape")


class _HiddenProperty:
    """Hides an inherited property, so that torch finds and replaces a parameter of that name."""

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError


@stored_as("TorchConnector")
class TorchConnector(connectors.TorchConnector, QuantumModule):
    """Qiskit Machine Learning's `TorchConnector`, with the same arguments and `state_dict`.

    On the engine, the backward pass uses the adjoint method and forms no Jacobian. With any
    network, inputs may have several batch dimensions, get gradients whenever they require them,
    and determine the output's dtype.

    Args:
        neural_network: Any stock or qhybrid network. A stock `EstimatorQNN` or `SamplerQNN`
            runs as qhybrid's.
        initial_weights: The initial `weight`, `(num_weights,)`. Default: uniform in [-1, 1],
            from torch's generator.
        sparse: Whether outputs are sparse tensors. Default: the network's `sparse`.
    """

    weight: Any = _HiddenProperty()
    _neural_network: Any = None
    _adopted: RoutedNetwork | None = None
    _stock_settings: dict[str, Any] | None = None

    def __init__(
        self,
        neural_network: neural_networks.NeuralNetwork,
        initial_weights: np.ndarray | torch.Tensor | None = None,
        sparse: bool | None = None,
    ) -> None:
        # The stock constructor would register the one weight under two names.
        QuantumModule.__init__(self)
        if sparse and not neural_network.sparse:
            raise QiskitMachineLearningError(
                "TorchConnector configured as sparse, the network must be sparse as well"
            )
        self._neural_network = neural_network
        self._sparse = neural_network.sparse if sparse is None else sparse
        self._sync_network()

        values = torch.empty(neural_network.num_weights)
        if initial_weights is None:
            values.uniform_(-1, 1)
        else:
            initial_values, self.origin = create_weight(
                tuple(values.shape), initial_weights, None, False
            )
            values.copy_(initial_values)
        self.weight = torch.nn.Parameter(values)
        self.register_state_dict_post_hook(_write_stock_name)
        self.register_load_state_dict_pre_hook(_read_stock_name)

    def _sync_network(self) -> RoutedNetwork | None:
        """Return the drop-in network, updated with any attribute assigned to the stock network."""
        network = self._neural_network
        if network is None or isinstance(network, RoutedNetwork):
            return network
        settings = {name: getattr(network, name, None) for name in _ASSIGNABLE_ATTRIBUTES}
        if self._stock_settings is None or any(
            value is not self._stock_settings[name] for name, value in settings.items()
        ):
            previous, self._adopted = self._adopted, convert_network(network)
            if previous and self._adopted and self._stock_settings:
                # Keep the backend and the gradient that were assigned to this connector.
                if all(
                    settings[n] is self._stock_settings[n] for n in previous._credential_attributes
                ):
                    for name in previous._credential_attributes:
                        setattr(self._adopted, name, getattr(previous, name))
                self._adopted._snapshots = previous._snapshots
            self._stock_settings = settings
        return self._adopted

    _routed_network = property(_sync_network)

    @property
    def programs(self) -> tuple[Program, ...]:  # type: ignore[override]
        """The lowered circuit of an `EstimatorQNN` or a `SamplerQNN`; empty for others."""
        return (lower(self._routed_network.qnn),) if self._routed_network else ()

    # `backend` and `gradient` let `use_backend` and `estimate_cost` redirect and restore the
    # network.
    @property
    def backend(self) -> Any:
        """The network's `estimator` or `sampler`; None for other networks."""
        return self._routed_network and getattr(
            self._routed_network, self._routed_network.primitive_name
        )

    @backend.setter
    def backend(self, backend: Any) -> None:
        if self._routed_network:
            setattr(
                self._routed_network,
                self._routed_network.primitive_name,
                Engine() if backend is None else backend,
            )
        elif backend is not None:
            raise TypeError(f"{type(self.neural_network).__name__} cannot run on a qhybrid backend")

    @property
    def gradient(self) -> Any:
        """The `gradient` of an `EstimatorQNN` or a `SamplerQNN`; None for others."""
        return self._routed_network and self._routed_network.gradient

    @gradient.setter
    def gradient(self, gradient: Gradient | None) -> None:
        if self._routed_network:
            self._routed_network.gradient = gradient

    @run_eagerly
    def forward(self, input_data: torch.Tensor | None = None) -> torch.Tensor:
        """Compute the network's output for each row.

        Args:
            input_data: `(..., num_inputs)`. A network without inputs needs none.

        Returns:
            `(..., *output_shape)`.
        """
        weights = self.weight
        inputs = weights.new_empty(0) if input_data is None else input_data
        network: Any = self._routed_network or self._neural_network
        if inputs.shape[-1:] != (network.num_inputs,):
            raise QiskitMachineLearningError(
                f"input_data must have {network.num_inputs} inputs per row, "
                f"got shape {tuple(inputs.shape)}"
            )
        if inputs.is_complex():
            raise TypeError(f"inputs must be real, got {inputs.dtype}")
        if not inputs.is_floating_point():
            inputs = inputs.to(weights.dtype)
        # A subclass may have changed what the network computes.
        if (
            type(network) in _DROP_IN_TYPES
            and not self._sparse
            and (route := network.resolve_route())
        ):
            return network.run_on(route, inputs, weights)
        return run_with_jacobians(network, inputs, weights, sparse=bool(self._sparse))

    def to_saved(self) -> dict[str, Any]:
        """Serialize the circuit and the weights for `qh.save`, without the backend.

        Raises:
            ValueError: If the connector computes anything but a plain `EstimatorQNN` or
                `SamplerQNN`.
        """
        network = self._routed_network
        if network is None or type(network) not in _DROP_IN_TYPES:
            raise ValueError(
                f"cannot save a TorchConnector around a {type(self.neural_network).__name__}: a "
                "model file takes only a plain EstimatorQNN or SamplerQNN. Save its state_dict() "
                "with torch"
            )
        if [name for name, _ in (*self.named_parameters(), *self.named_buffers())] != ["weight"]:
            raise ValueError(
                "cannot save a TorchConnector that holds more than its weight; "
                "remove any pruning or parametrization first"
            )
        interpretation = {}
        if isinstance(network, SamplerQNN):
            # A model file holds no code, so it stores the result of `interpret` for each outcome.
            shape = tuple(map(int, network.output_shape))
            interpretation = {
                "cells": network.cells.table,
                "shape": shape,
                "sparse": bool(self._sparse),
            }
        return interpretation | {
            "qnn": network.qnn,
            "input_gradients": network.input_gradients,
            # Float64 holds each floating dtype exactly, and NumPy lacks some of them.
            "weight": self.weight.detach().to("cpu", torch.float64, copy=True),
            "dtype": str(self.weight.dtype).removeprefix("torch."),
            "trainable": self.weight.requires_grad,
            "training": self.training,
        }

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        """Rebuild a connector, on the engine.

        Args:
            saved: A result of `to_saved`.
        """
        dtype = vars(torch).get(saved["dtype"])
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise ValueError(f"a TorchConnector's weight cannot have the dtype {saved['dtype']!r}")
        connector = cls(_decode_network(saved), saved["weight"])
        weight = saved["weight"].to(dtype, copy=True)
        connector.weight = torch.nn.Parameter(weight, bool(saved["trainable"]))
        return connector.train(bool(saved["training"]))


def _decode_network(saved: dict[str, Any]) -> RoutedNetwork:
    qnn = saved["qnn"]
    common_options = {
        "input_params": qnn.inputs,
        "weight_params": qnn.weights,
        "input_gradients": bool(saved["input_gradients"]),
    }
    circuit = include_parameters(qnn.circuit, qnn.inputs + qnn.weights)
    if "cells" not in saved:
        return EstimatorQNN(circuit=circuit, observables=qnn.observables, **common_options)
    shape, qubits = saved["shape"], qnn.observables.qubits
    circuit.remove_final_measurements()
    circuit.add_register(register := ClassicalRegister(len(qubits), "meas"))
    circuit.measure(qubits, register)
    if saved["cells"].shape != (2 ** len(qubits),):
        raise ValueError(
            f"a saved SamplerQNN needs {2 ** len(qubits)} output indices, one for each outcome, "
            f"got shape {saved['cells'].shape}"
        )
    interpret = partial(_look_up, saved["cells"], shape)
    return SamplerQNN(
        circuit=circuit,
        interpret=interpret,
        output_shape=shape,
        sparse=saved["sparse"],
        **common_options,
    )


# Pickled connectors refer to the next three functions by module and name, so keep both.
def _look_up(flat_indices: np.ndarray, shape: tuple[int, ...], outcome: int) -> tuple:
    """Return the output index of `outcome`: the `interpret` function of a loaded `SamplerQNN`."""
    return np.unravel_index(flat_indices[outcome], shape)


def _write_stock_name(module: Any, state: dict, prefix: str, metadata: dict) -> None:
    """Add the weight to `state` a second time, as `_weights`, which the stock class requires."""
    metadata["one_weight"] = True
    if prefix + "weight" in state:
        state[prefix + "_weights"] = state[prefix + "weight"]


def _read_stock_name(module: Any, state: dict, prefix: str, metadata: dict, *_: Any) -> None:
    """Accept either key. In a `state` of the stock class, `_weights` is the one that was used."""
    stock_weight = state.pop(prefix + "_weights", None)
    is_stock = "version" in metadata and "one_weight" not in metadata
    if stock_weight is not None and (is_stock or prefix + "weight" not in state):
        state[prefix + "weight"] = stock_weight
