"""Conjugation of a tile's circuit into a Pauli frame that is Y on idle qubits.

The conjugated circuit has the same gates at other angles. Its frame is Y on both qubits after every
two-qubit gate, which is where qubits idle. Relaxation and static ZZ do not depend on the frame, so
their first-order bias has opposite signs in the original and in the conjugated circuit.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qhybrid.program.pauli import SYMPLECTIC_X, SYMPLECTIC_Y, SYMPLECTIC_Z
from qhybrid.runtime.mitigation.clifford_propagation import HALF_PI, NativeGate

_ROTATION_NAMES = {SYMPLECTIC_X: "rx", SYMPLECTIC_Y: "ry", SYMPLECTIC_Z: "rz"}
# The frame that each gate maps to Y on both qubits. A CZ is too short for relaxation to matter.
_INPUT_FRAMES = {"cx": (SYMPLECTIC_X, SYMPLECTIC_Z), "ecr": (SYMPLECTIC_Y, SYMPLECTIC_Y)}
_SUPPORTED_GATES = {"rz", "sx", "x", "id", "barrier", *_INPUT_FRAMES}


class FrameRotation(NamedTuple):
    """A `rotation` of `qubit` by 0 in the original circuit, and by π in the conjugated circuit."""

    rotation: str
    qubit: int


class OriginalGate(NamedTuple):
    """A `gate` of the original circuit, and whether the conjugated circuit negates its column."""

    gate: NativeGate
    is_negated: bool = False


def add_pauli_frame(
    gates: Sequence[NativeGate], measured: Sequence[int]
) -> tuple[list[FrameRotation | OriginalGate], list[bool]] | None:
    """Return `gates` with frame rotations, and whether each `measured` qubit ends in the Y frame.

    Every non-Clifford angle must be a column. Return None unless `gates` are native to a
    cross-resonance chip and include a two-qubit gate.
    """
    names = {name for name, _, _ in gates}
    if not names <= _SUPPORTED_GATES or names.isdisjoint(_INPUT_FRAMES):
        return None
    frames = dict.fromkeys((*measured, *(q for _, qubits, _ in gates for q in qubits)), 0)
    steps: list[FrameRotation | OriginalGate] = []

    def multiply_frame(qubit: int, pauli: int) -> None:
        if pauli:
            steps.append(FrameRotation(_ROTATION_NAMES[pauli], qubit))
            frames[qubit] ^= pauli

    target_frames = dict(_iterate_target_frames(gates))
    for index, (name, qubits, values) in enumerate(gates):
        qubit = qubits[0]
        if name in _INPUT_FRAMES:
            for gate_qubit, target_frame in zip(qubits, _INPUT_FRAMES[name], strict=True):
                multiply_frame(gate_qubit, frames[gate_qubit] ^ target_frame)
                frames[gate_qubit] = SYMPLECTIC_Y
        elif name == "sx":
            # A virtual Z is free, and the sx adds the X that would take two more pulses.
            if (
                index in target_frames
                and (_conjugate_by_sx(frames[qubit]) ^ target_frames[index]) & SYMPLECTIC_X
            ):
                multiply_frame(qubit, SYMPLECTIC_Z)
            frames[qubit] = _conjugate_by_sx(frames[qubit])
        is_reversed = name == "rz" and bool(frames[qubit] & SYMPLECTIC_X)
        if is_reversed and values[0] is not None and round(values[0] / HALF_PI) % 2:
            frames[qubit] ^= SYMPLECTIC_Z
        steps.append(OriginalGate((name, qubits, values), is_reversed and values[0] is None))
    # Only I and Y commute with the ry that precedes a measurement.
    for qubit in measured:
        multiply_frame(qubit, SYMPLECTIC_Z * (frames[qubit] in (SYMPLECTIC_X, SYMPLECTIC_Z)))
    return steps, [frames[qubit] == SYMPLECTIC_Y for qubit in measured]


def _conjugate_by_sx(pauli: int) -> int:
    return pauli ^ SYMPLECTIC_X if pauli & SYMPLECTIC_Z else pauli


def _iterate_target_frames(gates: Sequence[NativeGate]) -> Iterator[tuple[int, int]]:
    """Yield the index of a qubit's last sx before a two-qubit gate, and that gate's input frame."""
    last_sx_indices: dict[int, int] = {}
    for index, (name, qubits, _) in enumerate(gates):
        if name == "sx":
            last_sx_indices[qubits[0]] = index
        elif name in _INPUT_FRAMES:
            for qubit, target_frame in zip(qubits, _INPUT_FRAMES[name], strict=True):
                if qubit in last_sx_indices:
                    yield last_sx_indices.pop(qubit), target_frame
