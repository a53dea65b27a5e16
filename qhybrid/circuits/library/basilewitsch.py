"""The fixed circuits of Basilewitsch et al. (arXiv:2411.19276): a filter and three baselines.

The baselines follow their definitions in sQUlearn, which the paper used.
"""

from math import ceil, pi
from typing import Literal

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import XXPlusYYGate

from qhybrid.circuits.building_blocks import MAX_GATES, assemble, encoding, entanglers, rotations
from qhybrid.circuits.measurements import Measurement, observables
from qhybrid.circuits.pairs import all_pairs, bricks, chain, loop, ring
from qhybrid.circuits.registry import Inputs, Layers, Qubits, builder
from qhybrid.program.limits import check_gates
from qhybrid.program.qnn import QNN

_EULER_GATES = ["rz", "ry", "rz"]


@builder
def basilewitsch_filter(
    num_qubits: Qubits = 4,
    layers: Layers = 3,
    entanglement: Literal["all", "circular", "none"] = "all",
    *,
    measurement: Measurement = "z",
    entangle: bool = True,
) -> QNN:
    """Basilewitsch et al.'s QCCNN filter: trainable arccos encodings and CRX gates.

    Qubit i takes input i, which lies in [-1, 1]. A layer is RZ RY RZ on each qubit, each by
    `arccos(x) * weight`, then the CRX gates (Eqs. 15 and 16).

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the layer, each with its own weights.
        entanglement: Which pairs get a CRX gate: all, a ring, or none.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    x = ParameterVector("x", n)
    pairs = {"all": all_pairs(n), "circular": ring(n), "none": []}[entanglement]
    repeated_features = [feature for feature in x for _ in _EULER_GATES]
    layer = [
        encoding(n, _EULER_GATES, repeated_features, "arccos(x)*phi"),
        entanglers(n, "crx", pairs),
    ]
    return assemble(x, layer * layers, observables(measurement, n), entangle=entangle)


@builder
def chebyshev(
    num_qubits: Qubits = 4,
    layers: Layers = 1,
    *,
    num_inputs: Inputs | None = None,
    measurement: Measurement = "pauli",
    entangle: bool = True,
) -> QNN:
    """The Chebyshev circuit: RX(weight * arccos x) and CRZ rings between two rounds of RY.

    Inputs lie in [-1, 1]. Qubit i of layer l takes input (l n + i) mod `num_inputs`.

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the layer, each with its own weights.
        num_inputs: Default: one per qubit.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    x = ParameterVector("x", num_inputs or n)
    ry_layer, entangling_layer = rotations(n, "ry"), entanglers(n, "crz", bricks(loop(n)))
    parts = [ry_layer]
    for features in _split_features(x, n, layers):
        parts += [encoding(n, ["rx"], features, "arccos(x)*phi"), entangling_layer]
    return assemble(x, [*parts, ry_layer], observables(measurement, n), entangle=entangle)


@builder
def hubregtsen(
    num_qubits: Qubits = 4,
    layers: Layers = 1,
    *,
    num_inputs: Inputs | None = None,
    measurement: Measurement = "pauli",
    entangle: bool = True,
) -> QNN:
    """Hubregtsen's circuit: H, then layers of all inputs, RY and a CRZ ring.

    Inputs are angles, in alternating rounds of RZ and RX. Two qubits get no CRZ gates.

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the layer, each with its own weights.
        num_inputs: Default: one per qubit.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    x = ParameterVector("x", num_inputs or n)
    rounds = _split_features(x, n, ceil(len(x) / n))
    layer = [encoding(n, ["rx" if i % 2 else "rz"], inputs) for i, inputs in enumerate(rounds)]
    layer += [rotations(n, "ry"), entanglers(n, "crz", ring(n) if n > 2 else [])]
    parts = [rotations(n, "h"), *layer * layers]
    return assemble(x, parts, observables(measurement, n), entangle=entangle)


@builder
def highdim(
    num_qubits: Qubits = 4,
    layers: Layers | None = None,
    *,
    num_inputs: Inputs | None = None,
    measurement: Measurement = "pauli",
    entangle: bool = True,
) -> QNN:
    """The HighDim circuit: inputs as RZ RY RZ, with sqrt(iSWAP) between layers. No weights.

    By default there are enough layers to hold every input, and at least two.

    Args:
        num_qubits: The number of qubits.
        layers: The number of rounds of three inputs per qubit.
        num_inputs: Default: one per qubit.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    x = ParameterVector("x", num_inputs or n)
    entangling_layer = entanglers(n, XXPlusYYGate(-pi / 2), bricks(chain(n)))
    parts: list[QuantumCircuit] = []
    for features in _split_features(x, 3 * n, layers or max(ceil(len(x) / (3 * n)), 2)):
        parts += [
            entangling_layer if parts else rotations(n, "h"),
            encoding(n, _EULER_GATES, features),
        ]
    return assemble(x, parts, observables(measurement, n), entangle=entangle)


def literature_weights(qnn: QNN, seed: int | np.random.Generator | None = None) -> np.ndarray:
    """Sample the published initial weights of a `chebyshev`, `hubregtsen` or `highdim` QNN.

    RY angles are uniform in +-pi and CRZ angles in +-2 pi. The factors of arccos(x) are not
    random: with m = ceil(qubits / inputs), qubit i takes entry i mod m of m values from 0.01 to 4.

    Args:
        qnn: The QNN.
        seed: The seed of the random generator.

    Returns:
        Shape `(num_weights,)`.
    """
    circuit, generator = qnn.circuit, np.random.default_rng(seed)
    degrees = np.linspace(0.01, 4, ceil(qnn.num_qubits / max(qnn.num_inputs, 1)))
    position = {weight: index for index, weight in enumerate(qnn.weights)}
    values = generator.uniform(-pi, pi, qnn.num_weights)
    for gate in filter(lambda gate: gate.is_parameterized(), circuit.data):
        parameters = gate.params[0].parameters
        for index in (position[p] for p in parameters if p in position):
            if len(parameters) > 1:
                values[index] = degrees[circuit.find_bit(gate.qubits[0]).index % len(degrees)]
            elif len(gate.qubits) == 2:
                values[index] *= 2
    return values


def _split_features(x: ParameterVector, group_size: int, group_count: int) -> list[list]:
    """Split `x` into `group_count` groups of `group_size`, cycling through it as needed."""
    check_gates(group_size * group_count, MAX_GATES)
    if group_size * group_count < len(x):
        raise ValueError(
            f"{group_count} layer(s) hold {group_size * group_count} inputs, got {len(x)}. "
            f"Use more qubits, or at least {ceil(len(x) / group_size)} layers"
        )
    return [
        [x[(group * group_size + i) % len(x)] for i in range(group_size)]
        for group in range(group_count)
    ]
