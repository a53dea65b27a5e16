"""The quantum layers of Kashif et al. (arXiv:2412.04991), which are PennyLane's templates."""

from typing import Literal

from qiskit.circuit import ParameterVector, QuantumCircuit

from qhybrid.circuits.building_blocks import (
    MAX_GATES,
    amplitude_encoding,
    assemble,
    encoding,
    entanglers,
    rotations,
)
from qhybrid.circuits.measurements import Measurement, observables
from qhybrid.circuits.pairs import loop, ring
from qhybrid.circuits.registry import Inputs, Layers, Qubits, builder
from qhybrid.program.limits import check_gates
from qhybrid.program.qnn import QNN

Axis = Literal["x", "y", "z"]
Embedding = Literal["x", "y", "z", "amplitude"]


@builder
def sel(
    num_qubits: Qubits = 3,
    layers: Layers = 2,
    *,
    num_inputs: Inputs | None = None,
    embedding: Embedding = "x",
    measurement: Measurement = "z",
    entangle: bool = True,
) -> QNN:
    """Kashif et al.'s angle embedding and strongly entangling layers.

    Input i rotates qubit i about the `embedding` axis. Layer l is RZ RY RZ on each qubit, then
    CX i -> i + 1 + l mod (n - 1). The weights are PennyLane's `(layers, qubits, 3)`, flattened.

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the layer, each with its own weights.
        num_inputs: Default: one per qubit, or one per amplitude.
        embedding: The axis about which the inputs rotate their qubits, or `"amplitude"`.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    check_gates(4 * n * layers, MAX_GATES)
    x, embedded = _build_embedding(embedding, n, num_inputs)
    euler = rotations(n, "rz", "ry", "rz")
    parts = [embedded]
    for layer in range(layers):
        parts += [euler, entanglers(n, "cx", ring(n, 1 + layer % max(n - 1, 1)))]
    return assemble(x, parts, observables(measurement, n), entangle=entangle)


@builder
def bel(
    num_qubits: Qubits = 3,
    layers: Layers = 2,
    axis: Axis = "y",
    *,
    num_inputs: Inputs | None = None,
    embedding: Embedding = "x",
    measurement: Measurement = "z",
    entangle: bool = True,
) -> QNN:
    """Kashif et al.'s angle embedding and basic entangling layers.

    A layer rotates each qubit about `axis`, then applies a ring of CX. The paper shows RY;
    PennyLane's default is `axis="x"`. The weights are `(layers, qubits)`, flattened.

    Args:
        num_qubits: The number of qubits.
        layers: The repetitions of the layer, each with its own weights.
        axis: The axis of the trained rotations.
        num_inputs: Default: one per qubit, or one per amplitude.
        embedding: The axis about which the inputs rotate their qubits, or `"amplitude"`.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    x, embedded = _build_embedding(embedding, n, num_inputs)
    layer = [rotations(n, f"r{axis}"), entanglers(n, "cx", loop(n))]
    parts = [embedded, *layer * layers]
    return assemble(x, parts, observables(measurement, n), entangle=entangle)


def _build_embedding(
    kind: Embedding, num_qubits: int, num_inputs: int | None
) -> tuple[ParameterVector, QuantumCircuit]:
    if kind == "amplitude":
        check_gates(2 * 2**num_qubits, MAX_GATES)
        x = ParameterVector("x", num_inputs or 2**num_qubits)
        return x, amplitude_encoding(num_qubits, x[:])
    x = ParameterVector("x", num_inputs or num_qubits)
    return x, encoding(num_qubits, [f"r{kind}"], x[:])
