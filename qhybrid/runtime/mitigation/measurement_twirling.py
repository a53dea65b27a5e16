"""The π rotations of measurement twirling and of the Pauli frame, each with its own column."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

from qiskit import transpile
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping

from qhybrid.program.affine import Affine, extract_bound_values, is_unbound
from qhybrid.runtime.mitigation.clifford_propagation import HALF_PI, NativeGate
from qhybrid.runtime.mitigation.pauli_frame import FrameRotation, OriginalGate, add_pauli_frame


class TwirledTile(NamedTuple):
    """The `Layout` fields that twirling changes, and `column_map` from old to new columns."""

    gates: list[NativeGate]
    offsets: list[float]
    twirl_columns: list[int]
    frame_shift_columns: list[int]
    frame_sign_columns: list[int]
    column_map: list[int]


def add_measurement_twirling(
    gates: Sequence[NativeGate],
    offsets: Sequence[float],
    measured: Sequence[int],
    native_gates: frozenset[str],
    *,
    allow_frame: bool,
) -> TwirledTile:
    """Add an ry before each measurement, the Pauli frame, and a column per non-Clifford angle.

    This follows transpilation, in which the added gates would block optimizations.

    Args:
        gates: As in a `Layout`.
        offsets: The constant of each of their columns.
        measured: The qubit that each classical bit is measured from.
        native_gates: The names of the device's gates.
        allow_frame: Whether to add the Pauli frame if `gates` support it.
    """
    result, old_offsets = TwirledTile([], [], [], [], [], []), iter(offsets)

    def add_rotation(rotation: str, qubit: int) -> int:
        steps, offset = _decompose_rotation(rotation, native_gates)
        result.gates.extend((name, [qubit], values) for name, values in steps)
        result.offsets.append(offset)
        return len(result.offsets) - 1

    parameterized_gates = [
        (name, qubits, values if name == "delay" else list(map(_keep_clifford_angle, values)))
        for name, qubits, values in gates
    ]
    angles = (value for name, _, values in gates if name != "delay" for value in values)
    non_clifford_angles = (angle for angle in angles if _keep_clifford_angle(angle) is None)
    unframed_steps: list[FrameRotation | OriginalGate] = [
        OriginalGate(gate) for gate in parameterized_gates
    ]
    steps, ends_in_y_frame = (allow_frame and add_pauli_frame(parameterized_gates, measured)) or (
        unframed_steps,
        [],
    )
    for step in steps:
        if isinstance(step, FrameRotation):
            result.frame_shift_columns.append(add_rotation(*step))
            continue
        result.gates.append(step.gate)
        for _ in range(step.gate[2].count(None)):
            if step.is_negated:
                result.frame_sign_columns.append(len(result.offsets))
            if (value := next(non_clifford_angles)) is None:
                result.column_map.append(len(result.offsets))
            result.offsets.append(next(old_offsets) if value is None else value)
    result.twirl_columns.extend(add_rotation("ry", qubit) for qubit in measured)
    result.frame_shift_columns.extend(compress(result.twirl_columns, ends_in_y_frame))
    return result


def _keep_clifford_angle(value: float | None) -> float | None:
    return None if value is None or abs(math.remainder(value, HALF_PI)) > 1e-9 else value


@cache
def _decompose_rotation(
    name: str, native_gates: frozenset[str]
) -> tuple[list[tuple[str, list[float | None]]], float]:
    """Return a rotation as `native_gates` with one unbound value, and that value at angle 0."""
    standard_gates, circuit = get_standard_gate_name_mapping(), QuantumCircuit(1)
    circuit.append(standard_gates[name].base_class(Parameter("angle")), [0])
    circuit = transpile(
        circuit, basis_gates=sorted(native_gates & set(standard_gates)), optimization_level=1
    )
    values = [value for item in circuit.data for value in item.params]
    (offset,) = Affine.from_expressions(filter(is_unbound, values), circuit.parameters).offsets
    return [(item.name, list(extract_bound_values(item.params))) for item in circuit.data], offset
