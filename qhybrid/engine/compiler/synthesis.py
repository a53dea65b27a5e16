"""Synthesis of every gate from Pauli rotations and CX, up to a global phase."""

import cmath
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
from qiskit.circuit import Instruction

from qhybrid.program import ROTATIONS, Program
from qhybrid.program.angles import ONE, Term
from qhybrid.program.rotations import get_rotation_generator

# Rounding leaves angles of this size where the exact value is zero.
_NEGLIGIBLE = 1e-15
MAX_UNITARY_QUBITS = 8


class Rotation(NamedTuple):
    """exp(-i P sum(terms)), with P = X^x Z^z, times i if x and z overlap in an odd count."""

    x: int
    z: int
    terms: tuple[Term, ...]


class LocalRotations(NamedTuple):
    """Rotations in time order. Bit k of their masks stands for `qubits[k]`."""

    qubits: tuple[int, ...]
    rotations: Sequence[Rotation]


class ControlledX(NamedTuple):
    """A CX, which `remove_cx` eliminates."""

    control: int
    target: int


def synthesize_gates(program: Program) -> Iterator[LocalRotations | ControlledX]:
    """Yield the gates of `program` as rotations and CX, in time order."""
    for gate in program.gates:
        if gate.slot is None:
            yield from _synthesize_fixed_gate(gate.operation, gate.qubits)
        else:
            yield _synthesize_rotation(gate.name, gate.qubits, program.angles.terms[gate.slot])


def get_pauli_sign(x: int, z: int) -> int:
    """Return the sign of the tensor product of X, Y and Z relative to the P of `Rotation`."""
    return -1 if (x & z).bit_count() & 2 else 1


@cache
def _get_generators(name: str) -> list[tuple[int, int, float]]:
    generators = []
    for labels, factor in get_rotation_generator(name).terms.items():
        x = sum(1 << k for k, label in enumerate(labels) if label in "XY")
        z = sum(1 << k for k, label in enumerate(labels) if label in "YZ")
        generators.append((x, z, get_pauli_sign(x, z) * factor / 2))
    return generators


def _synthesize_rotation(
    name: str, qubits: tuple[int, ...], angle: Sequence[Term]
) -> LocalRotations:
    rotations = [
        Rotation(x, z, tuple(Term(scale * factor, row, shared) for factor, row, shared in angle))
        for x, z, scale in _get_generators(name)
    ]
    return LocalRotations(qubits, rotations)


def _build_constant_rotations(
    qubits: Sequence[int], rotations: Sequence[tuple[int, int, float]]
) -> LocalRotations:
    nonzero = [(x, z, float(phase)) for x, z, phase in rotations if abs(phase) > _NEGLIGIBLE]
    return LocalRotations(
        tuple(qubits), [Rotation(x, z, (Term(c, ONE, ONE),)) for x, z, c in nonzero]
    )


def _synthesize_fixed_gate(
    operation: Instruction, qubits: tuple[int, ...]
) -> Iterator[LocalRotations | ControlledX]:
    name = operation.name
    if name == "cx":
        yield ControlledX(*qubits)
    elif name in ROTATIONS:
        yield _synthesize_rotation(name, qubits, [Term(float(operation.params[0]), ONE, ONE)])
    elif name in ("unitary", "cz", "ccz") or len(qubits) == 1:
        if len(qubits) > MAX_UNITARY_QUBITS:
            raise ValueError(
                f"a matrix gate may act on at most {MAX_UNITARY_QUBITS} qubits, "
                f"but {name!r} acts on {len(qubits)}; decompose it into gates"
            )
        yield from _decompose_unitary(operation.to_matrix(), qubits)
    else:
        definition = operation.definition
        for inner in definition.data:
            wires = tuple(qubits[definition.find_bit(qubit).index] for qubit in inner.qubits)
            yield from _synthesize_fixed_gate(inner.operation, wires)


def _decompose_unitary(matrix: np.ndarray, qubits: tuple[int, ...]) -> Iterator[LocalRotations]:
    """Apply the quantum Shannon decomposition to `matrix`.

    Qiskit's implementation rounds a matrix that is close to a special gate, with errors up to 1e-5.
    """
    if len(qubits) == 1:
        yield _build_constant_rotations(qubits, _decompose_single_qubit(matrix))
    elif np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        yield _build_multiplexed_rotation(-np.angle(matrix.diagonal()), qubits, x=0, z=0)
    else:
        half = len(matrix) // 2
        after, phases, before = scipy.linalg.cossin(matrix, p=half, q=half, separate=True)
        yield from _demultiplex_unitaries(before[0], before[1], qubits)
        yield _build_multiplexed_rotation(phases, qubits, x=half, z=half)
        yield from _demultiplex_unitaries(after[0], after[1], qubits)


def _demultiplex_unitaries(
    if_zero: np.ndarray, if_one: np.ndarray, qubits: tuple[int, ...]
) -> Iterator[LocalRotations]:
    """Decompose the multiplexer that applies `if_zero` or `if_one`, selected by the last qubit."""
    triangle, after = scipy.linalg.schur(if_zero @ if_one.conj().T, output="complex")
    phases = np.angle(triangle.diagonal()) / 2
    yield from _decompose_unitary(
        np.exp(1j * phases)[:, None] * (after.conj().T @ if_one), qubits[:-1]
    )
    yield _build_multiplexed_rotation(-phases, qubits, x=0, z=len(if_zero))
    yield from _decompose_unitary(after, qubits[:-1])


def _build_multiplexed_rotation(
    phases: np.ndarray, qubits: tuple[int, ...], *, x: int, z: int
) -> LocalRotations:
    """Synthesize exp(-i P phases[c]), where c is the value of the leading qubits."""
    spectrum = scipy.linalg.hadamard(len(phases)) @ phases / len(phases)
    return _build_constant_rotations(
        qubits, [(x, z | controls, c) for controls, c in enumerate(spectrum)]
    )


def _decompose_single_qubit(matrix: np.ndarray) -> list[tuple[int, int, float]]:
    (a, b), (c, d) = matrix.tolist()
    scale = cmath.sqrt(a * d - b * c)
    a, c = a / scale, c / scale
    parts = {(1, 0): -c.imag, (1, 1): c.real, (0, 1): -a.imag}
    axes = [axis for axis, part in parts.items() if abs(part) > _NEGLIGIBLE]
    if len(axes) <= 1:
        return [(*axis, math.atan2(parts[axis], a.real)) for axis in axes]
    total, difference = -cmath.phase(a), cmath.phase(c)
    polar_angle = math.atan2(abs(c), abs(a))
    return [(0, 1, (total - difference) / 2), (1, 1, polar_angle), (0, 1, (total + difference) / 2)]
