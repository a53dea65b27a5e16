"""The default size and initialization of a hybrid network.

A circuit with random weights and fixed entangling gates outputs products of many sines, which
carry little signal for a linear head. The default circuit initially outputs one sine per input, so
the network is nearly linear at initialization and becomes nonlinear as the data requires.
"""

import math

import numpy as np
import torch
from torch import nn

from qhybrid.circuits import default_options
from qhybrid.models.spec import ModelSpec
from qhybrid.nn import QuantumLayer

_MIN_QUBITS = 4
_MAX_QUBITS = 10
# Above this, a second measurement basis is cheaper than more qubits, for the same number of inputs.
_MAX_SINGLE_INPUT_QUBITS = 6
_MIN_SAMPLES_FOR_LARGE_CIRCUIT = 3000  # Smaller sets overfit 6 qubits with 2 layers.
_INITIAL_ANGLE_STD = 0.5  # Of the initial angles on one qubit, in radians.
_MAX_FEATURES_FOR_NONLINEAR_INIT = 6  # With more, a random direction is mostly noise.
_NONLINEAR_WEIGHT_NORM = 2.2
_GATES_WITHOUT_FIXED_ENTANGLEMENT = {"h", "rx", "ry", "rz", "crz"}


def resolve_wide_circuit(spec: ModelSpec, device: str | None = None) -> ModelSpec:
    """Select `brickwork` if `spec` is wide and names no circuit, since a ring needs SWAP gates.

    Args:
        spec: The user's settings.
        device: The target device. It is the default for the `device` option of `brickwork`.
    """
    accepts_brickwork = not spec.circuit and set(spec.circuit_options) <= set(
        default_options("brickwork")
    )
    if spec.wide_qubits and accepts_brickwork:
        spec = spec.model_copy(update={"circuit": "brickwork"})
    if not device or (spec.circuit or "").partition(":")[0].lower() != "brickwork":
        return spec
    from qhybrid.devices.coupling_subgraphs import (
        find_device_model_name,  # IBM's client takes seconds to import
    )

    options = {"device": find_device_model_name(device)} | spec.circuit_options
    return spec.model_copy(update={"circuit_options": options})


def resolve_default_circuit(
    spec: ModelSpec, num_rows: float, num_features: int, num_outputs: int
) -> ModelSpec:
    """Fill in the circuit of a hybrid network and its size, unless `spec` configures one.

    Args:
        spec: The user's settings.
        num_rows: The number of training samples.
        num_features: The width of the network's input.
        num_outputs: The number of classes, or 1 for regression.
    """
    if spec.circuit or spec.circuit_options:
        return spec
    # The dimension of the linear discriminant subspace, which the circuit must preserve.
    direction_count = min(num_outputs - 1, num_features)
    circuit, qubit_count, layer_count = (
        "alam_classifier:encoding=5",
        max(direction_count, _MIN_QUBITS),
        1,
    )
    if direction_count > _MAX_SINGLE_INPUT_QUBITS:
        measurement = "ising" if direction_count <= 2 * _MAX_SINGLE_INPUT_QUBITS else "pauli"
        circuit = f"alam_classifier:encoding=2,measurement={measurement}"
        qubit_count = min(math.ceil(direction_count / 2), _MAX_QUBITS)
    elif num_rows >= _MIN_SAMPLES_FOR_LARGE_CIRCUIT:
        qubit_count, layer_count = _MAX_SINGLE_INPUT_QUBITS, 2
    sizes = {"qubits": spec.qubits or qubit_count, "layers": spec.layers or layer_count}
    return spec.model_copy(update={"circuit": circuit, **sizes})


@torch.no_grad()
def initialize_nearly_linear(network: nn.Sequential, generator: np.random.Generator) -> None:
    """Initialize a `hybrid_dense` network with small angles, in the linear range of a sine.

    With few features, the qubits that a linear model does not need get large input weights, since
    gradient descent does not lead from a linear boundary to a nonlinear one, as for two moons.

    Args:
        network: Left unchanged if its circuit has fixed entangling gates, which no weights cancel.
        generator: The source of the random angles.
    """
    input_layer, quantum_layer = network[0], network[1]
    if not (isinstance(input_layer, nn.Linear) and isinstance(quantum_layer, QuantumLayer)):
        return
    qnn = quantum_layer.qnn
    if set(qnn.circuit.count_ops()) - _GATES_WITHOUT_FIXED_ENTANGLEMENT:
        return
    inputs_per_qubit = math.ceil(qnn.num_inputs / qnn.num_qubits)
    mean_angles, angle_std = np.zeros(qnn.num_inputs), _INITIAL_ANGLE_STD / inputs_per_qubit
    mean_angles[::inputs_per_qubit] = math.pi / 2
    input_layer.weight.mul_(angle_std)
    input_layer.bias.copy_(torch.from_numpy(generator.normal(mean_angles, angle_std)))
    quantum_layer.weight.copy_(torch.from_numpy(generator.normal(0, angle_std, qnn.num_weights)))
    direction_count = min(max(len(list(network.parameters())[-1]) - 1, 1), input_layer.in_features)
    spare_count = min(qnn.num_inputs - direction_count, qnn.num_inputs // 2)
    if (
        inputs_per_qubit == 1
        and input_layer.in_features <= _MAX_FEATURES_FOR_NONLINEAR_INIT
        and spare_count > 0
    ):
        nonlinear_weights = input_layer.weight[-spare_count:]
        nonlinear_weights.mul_(_NONLINEAR_WEIGHT_NORM / nonlinear_weights.norm(dim=1, keepdim=True))
