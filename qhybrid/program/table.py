"""The gate table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Instruction, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.program.angles import AngleMap
from qhybrid.program.markers import Marker
from qhybrid.program.probabilities import Projectors

# Up to a global phase, each rotation is exp(-i angle / 2 * sum(factor * Pauli)). The Paulis of one
# gate commute, and their labels follow the gate's qubits, control first.
ROTATIONS: dict[str, dict[str, float]] = {
    "rx": {"X": 1},
    "ry": {"Y": 1},
    "rz": {"Z": 1},
    "rxx": {"XX": 1},
    "ryy": {"YY": 1},
    "rzz": {"ZZ": 1},
    "rzx": {"ZX": 1},
    "crx": {"IX": 0.5, "ZX": -0.5},
    "cry": {"IY": 0.5, "ZY": -0.5},
    "crz": {"IZ": 0.5, "ZZ": -0.5},
    "cp": {"IZ": 0.5, "ZI": 0.5, "ZZ": -0.5},
}


class Gate(NamedTuple):
    """One row of the gate table.

    Attributes:
        name: Qiskit's name. With a slot, it is a key of `ROTATIONS`.
        qubits: In the order of Qiskit's arguments, controls first.
        slot: The index of a rotation's angle, or None for a fixed gate.
        operation: The fixed gate.
    """

    name: str
    qubits: tuple[int, ...]
    slot: int | None = None
    operation: Instruction | None = None


class Barrier(NamedTuple):
    """A barrier on `qubits`, before the gate with the index `position`, if any."""

    position: int
    qubits: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Gates and observables on the qubits in use. Each rotation has one slot, in gate order.

    Programs compare by identity, so backends can cache on them with weak keys.

    Attributes:
        qubits: The index of each of its qubits in the QNN's circuit.
        gates: In time order.
        observables: One for each output, in Qiskit's order, with qubit 0 on the right.
        angles: The map from inputs and weights to the angles of the slots.
        markers: In time order. They change no exact value; see `program.markers`.
        reads_state: For the exact engine: each outcome gives its amplitude's real and imaginary
            part.
        start: For the exact engine: groups of qubits whose initial amplitudes are the first slots.
    """

    qubits: tuple[int, ...]
    gates: tuple[Gate, ...]
    observables: Sequence[SparsePauliOp]
    angles: AngleMap
    markers: tuple[Marker, ...] = ()
    reads_state: bool = False
    start: tuple[tuple[int, ...], ...] = ()

    @property
    def num_qubits(self) -> int:
        """The number of qubits in use."""
        return len(self.qubits)

    @property
    def num_slots(self) -> int:
        """The number of angles in a row."""
        return len(self.angles.terms)

    @property
    def num_observables(self) -> int:
        """The number of values in a row."""
        return len(self.observables) * (2 if self.reads_state else 1)

    @property
    def barriers(self) -> tuple[Barrier, ...]:
        """The barriers, across which a device's gates are not optimized."""
        return tuple(
            Barrier(position, qubits)
            for position, qubits, operation in self.markers
            if operation.name == "barrier"
        )

    @cached_property
    def delays(self) -> tuple[tuple[int, tuple[int, ...], float, str], ...]:
        """The position, qubits, duration and unit of each delay."""
        return tuple(
            (position, qubits, operation.duration, operation.unit)
            for position, qubits, operation in self.markers
            if operation.name == "delay"
        )

    @cached_property
    def labels(self) -> tuple[tuple[int, tuple[int, ...], str], ...]:
        """The position, qubits and label of each labeled gate and marker."""
        gates = ((index, gate.qubits, gate.operation) for index, gate in enumerate(self.gates))
        return tuple(
            (position, qubits, operation.label)
            for position, qubits, operation in (*gates, *self.markers)
            if operation is not None and operation.label
        )

    @cached_property
    def projectors(self) -> Projectors | None:
        """The observables if they are projectors onto outcomes, otherwise None."""
        return self.observables if isinstance(self.observables, Projectors) else None

    @cached_property
    def bare(self) -> "Program":
        """The same gates and observables, with the slots' angles themselves as row columns."""
        return replace(self, angles=AngleMap.identity(self.num_slots))

    def to_circuit(self, marker_names: Collection[str] = ("barrier",)) -> QuantumCircuit:
        """Build a circuit with one Parameter per slot, so `circuit.parameters` is in slot order.

        Args:
            marker_names: The markers to include, out of `MARKER_NAMES`.
        """
        angles = ParameterVector("angle", self.num_slots)
        circuit = QuantumCircuit(self.num_qubits)
        markers = [marker for marker in self.markers[::-1] if marker.operation.name in marker_names]
        for position, gate in enumerate(self.gates):
            while markers and markers[-1].position == position:
                _, qubits, operation = markers.pop()
                circuit.append(operation, qubits)
            if gate.slot is None:
                circuit.append(gate.operation, gate.qubits)
            else:
                getattr(circuit, gate.name)(angles[gate.slot], *gate.qubits)
        for _, qubits, operation in reversed(markers):
            circuit.append(operation, qubits)
        return circuit

    def identity(self) -> str:
        """Return the fingerprint of the computation, without parameter names, labels and delays.

        Results that release 0.2.0 stored have it as their key. Where `labels` or `delays` matter,
        compare them separately.
        """
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        gates = [
            (name, qubits, slot, operation and np.array(operation.params, complex))
            for name, qubits, slot, operation in self.gates
        ]
        observables: Any = self.projectors or [
            (o.paulis.to_labels(), o.coeffs) for o in self.observables
        ]
        angles = self.angles
        formulas = (angles.terms, angles.row_formulas, angles.shared_formulas)
        sizes = (len(angles.input_names), len(angles.weight_names))
        return compute_fingerprint(self.qubits, gates, self.barriers, observables, formulas, sizes)

    def __deepcopy__(self, memo: dict) -> "Program":
        return self
