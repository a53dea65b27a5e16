"""Lowering of a QNN to its Program."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit import (
    Barrier,
    CircuitInstruction,
    Instruction,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.quantum_info import PauliList, SparsePauliOp

from qhybrid.program import amplitudes
from qhybrid.program.angles import PREPARATION_ANGLES, AngleMap, Encoding
from qhybrid.program.caching import cache_weakly
from qhybrid.program.dynamic import convert_to_unitary
from qhybrid.program.expressions import Tree, create_leaves, parse_expression
from qhybrid.program.inlining import inline_circuit
from qhybrid.program.markers import BOUNDARY, MARKER_NAMES, Marker, create_boundaries
from qhybrid.program.probabilities import Projectors, build_local_observables
from qhybrid.program.qnn import QNN
from qhybrid.program.rotations import get_rotation_generator
from qhybrid.program.table import ROTATIONS, Gate, Program


class _LoweredOperation(NamedTuple):
    """A rotation and its angle, or a fixed operation."""

    name: str
    qubits: tuple[int, ...]
    angle: ParameterExpression | None = None
    operation: Instruction | None = None


def lower(qnn: QNN) -> Program:
    """Lower a QNN to its Program. The result is cached for the lifetime of the QNN.

    Args:
        qnn: Its circuit must be unitary, except for initial resets, final measurements, and
            gates conditioned on those.

    Raises:
        ValueError: If the circuit has no exact decomposition. An approximation is never used.
    """
    if not isinstance(qnn, QNN):
        raise TypeError(f"qnn must be a qhybrid.QNN, got {type(qnn).__name__}")
    return _build_program(qnn)


def extract_unitary_operations(qnn: QNN) -> list[_LoweredOperation]:
    """Return the rotations, fixed gates, encodings and barriers of `qnn`, on its qubit indices."""
    return [
        lowered
        for lowered in _list_operations(qnn)
        if lowered.name == "barrier" or lowered.name not in MARKER_NAMES
    ]


def inline_qnn(qnn: QNN) -> QuantumCircuit:
    """Return the circuit of `qnn` in standard gates, matrices, encodings and markers."""
    return convert_to_unitary(qnn.circuit, build_local_observables(qnn._observables))


def _list_operations(qnn: QNN) -> list[_LoweredOperation]:
    operations = list(_lower_circuit(inline_qnn(qnn), range(qnn.num_qubits)))
    used_qubits: set[int] = set()
    for lowered in operations:
        if lowered.name == amplitudes.NAME and (
            conflicts := used_qubits.intersection(lowered.qubits)
        ):
            raise ValueError(
                f"an amplitude encoding must come first on its qubits, but qubit "
                f"{min(conflicts)} has a gate before it"
            )
        used_qubits.update(() if lowered.name in MARKER_NAMES else lowered.qubits)
    return operations


@cache_weakly
def _build_program(qnn: QNN) -> Program:
    operations = _list_operations(qnn)
    # They are not modified here, and copying would take a sixth of the first training step.
    observables = qnn._observables
    used_qubits = {
        qubit
        for lowered in operations
        if lowered.name not in MARKER_NAMES
        for qubit in lowered.qubits
    }
    for observable in build_local_observables(observables):
        used_qubits.update(
            np.flatnonzero((observable.paulis.x | observable.paulis.z).any(0)).tolist()
        )
    kept_qubits = sorted(used_qubits) or [0]
    qubit_indices = {qubit: index for index, qubit in enumerate(kept_qubits)}

    leaves = create_leaves(qnn.inputs, qnn.weights)
    encodings = [
        Encoding.from_trees(
            tuple(map(qubit_indices.__getitem__, lowered.qubits)),
            [parse_expression(value, leaves) for value in lowered.operation.params],
        )
        for lowered in operations
        if lowered.name == amplitudes.NAME and lowered.operation
    ]
    gates = list(amplitudes.generate_preparation_gates([encoding.qubits for encoding in encodings]))
    first_slot = sum(gate.slot is not None for gate in gates)
    trees: list[Tree] = []
    markers: list[Marker] = []
    unencoded = {qubit for encoding in encodings for qubit in encoding.qubits}
    for lowered in operations:
        qubits = tuple(qubit_indices[qubit] for qubit in lowered.qubits if qubit in qubit_indices)
        if lowered.name == amplitudes.NAME:
            unencoded.difference_update(qubits)
        elif lowered.name in MARKER_NAMES:
            # Encoding gates move to the front, so the markers before them must too.
            is_early = lowered.name in ("delay", "reset") and unencoded.intersection(qubits)
            markers += _create_marker(lowered, 0 if is_early else len(gates), qubits)
        elif lowered.angle is None:
            gates.append(Gate(lowered.name, qubits, operation=lowered.operation))
        else:
            gates.append(Gate(lowered.name, qubits, slot=first_slot + len(trees)))
            trees.append(parse_expression(lowered.angle, leaves))

    if isinstance(observables, Projectors):
        observables = observables.restricted(kept_qubits)
    elif len(kept_qubits) < qnn.num_qubits:
        observables = tuple(
            _restrict_observable(observable, kept_qubits) for observable in observables
        )
    names = [p.name for p in qnn.inputs], [p.name for p in qnn.weights]
    markers.sort(key=lambda marker: marker.position)
    angles = AngleMap.from_trees(trees, *names).with_encodings(encodings, PREPARATION_ANGLES)
    return Program(tuple(kept_qubits), tuple(gates), observables, angles, tuple(markers))


def _create_marker(
    lowered: _LoweredOperation, position: int, qubits: tuple[int, ...]
) -> list[Marker]:
    """Return the marker of `lowered` on the `qubits` in use, or `[]` if it has no effect."""
    if lowered.operation is None or not qubits or (lowered.name == "barrier" and not position):
        return []
    operation = Barrier(len(qubits)) if lowered.name == "barrier" else lowered.operation
    if operation.num_qubits != len(qubits):
        operation = operation.copy()
        operation.num_qubits = len(qubits)
    return [Marker(position, qubits, operation)]


def _restrict_observable(observable: SparsePauliOp, qubits: list[int]) -> SparsePauliOp:
    z, x = observable.paulis.z[:, qubits], observable.paulis.x[:, qubits]
    return SparsePauliOp(PauliList.from_symplectic(z, x), observable.coeffs)


def _lower_circuit(circuit: QuantumCircuit, wires: Sequence[int]) -> Iterator[_LoweredOperation]:
    wire_by_qubit = dict(zip(circuit.qubits, wires, strict=True))
    for item in circuit.data:
        qubits = tuple(wire_by_qubit[qubit] for qubit in item.qubits)
        boundaries = create_boundaries(item.operation) if _needs_boundaries(item) else ()
        yield from (
            _LoweredOperation(BOUNDARY, qubits, operation=start) for start in boundaries[:1]
        )
        if item.is_standard_gate():
            yield from _lower_standard_gate(item, qubits)
        else:
            yield _LoweredOperation(item.name, qubits, operation=item.operation)
        yield from (_LoweredOperation(BOUNDARY, qubits, operation=end) for end in boundaries[1:])


def _needs_boundaries(item: CircuitInstruction) -> bool:
    """Return whether the gates that a backend runs for `item` can lose its name or label."""
    if item.is_standard_gate():
        return item.is_parameterized() and bool(item.label or item.name not in ROTATIONS)
    return item.name not in MARKER_NAMES


def _lower_standard_gate(
    instruction: CircuitInstruction, qubits: tuple[int, ...]
) -> Iterator[_LoweredOperation]:
    name, parameters = instruction.name, instruction.params
    if not instruction.is_parameterized():
        if not np.isfinite([float(value) for value in parameters]).all():
            raise ValueError(f"{name} on qubits {qubits} has an angle that is NaN or infinite")
        yield _LoweredOperation(name, qubits, operation=instruction.operation)
    elif name in ROTATIONS:
        get_rotation_generator(name)  # Rejects an invalid entry before any backend uses it.
        yield _LoweredOperation(name, qubits, parameters[0])
    elif name == "p":
        yield _LoweredOperation("rz", qubits, parameters[0])
    elif name == "u":
        theta, phi, lam = parameters
        euler = QuantumCircuit(1)
        euler.rz(lam, 0)
        euler.ry(theta, 0)
        euler.rz(phi, 0)
        yield from _lower_circuit(euler, qubits)
    else:
        yield from _lower_circuit(inline_circuit(instruction.operation.definition), qubits)
