"""Amplitude encoding: a normalized real vector as the initial state of a group of qubits.

A Program represents it by uniformly controlled RY rotations, that is, RY and CX gates before all
others (Möttönen et al. 2004, quant-ph/0407010), which any backend can run. Their angles are not
differentiable where two adjacent amplitudes are both zero, so the exact engine starts from the
amplitudes themselves.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from qiskit.circuit import Instruction, ParameterExpression, QuantumCircuit
from qiskit.circuit.library import CXGate, StatePreparation

from qhybrid.program.angles import PREPARATION_ANGLES, UNIT_VECTOR
from qhybrid.program.caching import cache_weakly
from qhybrid.program.limits import check_gates
from qhybrid.program.table import Gate, Program

NAME = "amplitude_encoding"
_QISKIT_ML_CLASS_NAME = "ParameterizedInitialize"
# Below this squared norm, a pair of normalized amplitudes has no defined angle.
_MIN_SQUARED_NORM = 1e-24


class AmplitudeEncoding(Instruction):
    """Initializes its qubits to the state whose amplitudes are its normalized parameters.

    Args:
        amplitudes: `2**n` real numbers or expressions, in Qiskit's order. All zeros give `|0...0>`.
    """

    def __init__(self, amplitudes: Sequence[ParameterExpression | float]) -> None:
        count = len(amplitudes)
        if count < 2 or count & (count - 1):
            raise ValueError(f"an amplitude encoding takes 2, 4, 8, ... amplitudes, got {count}")
        check_gates(2 * count)
        super().__init__(NAME, count.bit_length() - 1, 0, list(amplitudes))

    def _define(self) -> None:
        """Define the instruction for Qiskit's tools, once all parameters are bound."""
        if not self.is_parameterized():
            values = list(map(complex, self.params))
            circuit = QuantumCircuit(self.num_qubits)
            if any(values):
                circuit.append(StatePreparation(values, normalize=True), circuit.qubits)
            self.definition = circuit


def is_encoding(operation: Any) -> bool:
    """Return whether `operation` is a real `AmplitudeEncoding` or `raw_feature_vector`."""
    operation_type = type(operation)
    is_from_qiskit_ml = str(operation_type.__module__).startswith("qiskit_machine_learning.")
    # QPY deserializes it as a plain Instruction.
    is_from_qpy = (
        operation_type is Instruction and operation.name == NAME and operation.definition is None
    )
    if (
        operation_type is AmplitudeEncoding
        or is_from_qpy
        or (is_from_qiskit_ml and operation_type.__name__ == _QISKIT_ML_CLASS_NAME)
    ):
        return operation.is_parameterized() or not any(complex(p).imag for p in operation.params)
    return False


def generate_preparation_gates(groups: Sequence[Sequence[int]]) -> Iterator[Gate]:
    """Yield the encoding gates of each qubit group. Slots follow `compute_preparation_angles`."""
    slot, cx = 0, CXGate()
    for qubits in groups:
        for target in reversed(range(len(qubits))):
            controls = qubits[target + 1 :]
            for step in range(2 ** len(controls)):
                if step:
                    control = controls[(step & -step).bit_length() - 1]
                    yield Gate("cx", (control, qubits[target]), operation=cx)
                yield Gate("ry", (qubits[target],), slot)
                slot += 1


def use_initial_state(program: Program) -> Program:
    """Return `program` for the exact engine, with initial amplitudes replacing encoding gates."""
    if program.start or not program.angles.encodings:
        return program
    return _replace_encoding_gates(program)


@cache_weakly
def _replace_encoding_gates(program: Program) -> Program:
    encodings = program.angles.encodings
    start = tuple(encoding.qubits for encoding in encodings)
    # Each encoding has one amplitude more than it has angles.
    gates = tuple(
        gate if gate.slot is None else gate._replace(slot=gate.slot + len(start))
        for gate in program.gates[len(list(generate_preparation_gates(start))) :]
    )
    angles = program.angles.with_encodings(encodings, UNIT_VECTOR)
    return replace(program, gates=gates, angles=angles, markers=(), start=start)


def compute_encoding_columns(kind: str, amplitudes: Any, library: Any) -> Any:
    """Compute the angle columns of an encoding from its unnormalized amplitudes.

    Args:
        kind: `PREPARATION_ANGLES` or `UNIT_VECTOR`.
        amplitudes: `(..., 2**n)`, of any norm.
        library: NumPy or torch.
    """
    # Dividing by the largest magnitude prevents overflow of the squares, and changes no derivative.
    detached = amplitudes.detach() if hasattr(amplitudes, "detach") else amplitudes
    largest = library.amax(abs(detached), -1)[..., None]
    is_zero = largest < library.finfo(detached.dtype).tiny
    scaled = amplitudes / library.where(is_zero, math.inf, largest)
    scaled = library.concatenate([scaled[..., :1] + is_zero, scaled[..., 1:]], -1)
    unit_vectors = scaled * (scaled * scaled).sum(-1)[..., None] ** -0.5
    return (
        compute_preparation_angles(unit_vectors, library)
        if kind == PREPARATION_ANGLES
        else unit_vectors
    )


def compute_preparation_angles(amplitudes: Any, library: Any) -> Any:
    """Compute the `2**n - 1` RY angles that prepare the real unit vectors `(..., 2**n)`."""
    levels = []
    while (half := amplitudes.shape[-1] // 2) > 0:
        zero, one = amplitudes[..., 0::2], amplitudes[..., 1::2]
        is_zero = zero * zero + one * one < _MIN_SQUARED_NORM
        zero, one = library.where(is_zero, 1, zero), library.where(is_zero, 0, one)
        angles = 2 * library.arctan2(one, zero)
        amplitudes = library.where(is_zero, 0, library.hypot(zero, one))
        if half > 1:
            # The last CX of a level is omitted, so the highest control leaves the target flipped.
            lower, upper = angles[..., : half // 2], angles[..., half // 2 :]
            angles = library.concatenate([lower, math.pi - upper], -1)
        for _ in range(half.bit_length() - 1):
            even, odd = angles[..., 0::2], angles[..., 1::2]
            angles = library.concatenate([even + odd, even - odd], -1) / 2
        levels.append(angles[..., [step ^ step >> 1 for step in range(half)]])
    return library.concatenate(levels[::-1], -1)
