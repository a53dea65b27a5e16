"""The instructions of a transpiled circuit, their qubits, and their ALAP schedule."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import rustworkx as rx
from qiskit.circuit import (
    BreakLoopOp,
    CircuitInstruction,
    ContinueLoopOp,
    Delay,
    ForLoopOp,
    QuantumCircuit,
)
from qiskit.utils import apply_prefix

from qhybrid.devices.calibration import Chip

_PICOSECOND = 1e-12


class ScheduledInstruction(NamedTuple):
    """An instruction on physical `qubits`. Times are in seconds, and the circuit ends at 0."""

    instruction: CircuitInstruction
    qubits: tuple[int, ...]
    start: float
    end: float


class IdlePeriod(NamedTuple):
    """A period of `seconds` in which one qubit is idle, or two qubits with static ZZ both are."""

    qubits: tuple[int, ...]
    seconds: float


def iterate_instructions(circuit: QuantumCircuit) -> Iterator[CircuitInstruction]:
    """Yield each instruction of `circuit`, with the body of control flow after its instruction.

    Every branch counts as taken. A `for` loop runs all its iterations, and a `while` loop one.
    """
    for instruction in circuit.data:
        yield instruction
        if instruction.is_control_flow():
            operation = instruction.operation
            iteration_count = len(operation.params[0]) if isinstance(operation, ForLoopOp) else 1
            for block in operation.blocks:
                outer = instruction.qubits + instruction.clbits
                wires = dict(zip(block.qubits + block.clbits, outer, strict=True))
                for _ in range(iteration_count):
                    yield from (_map_wires(inner, wires) for inner in iterate_instructions(block))


def is_active_instruction(instruction: CircuitInstruction) -> bool:
    """Return whether `instruction` acts on its qubits, unlike a barrier, delay or control flow."""
    if instruction.is_standard_gate():
        return bool(instruction.qubits)
    if instruction.is_directive() or instruction.is_control_flow():
        return False
    return not isinstance(instruction.operation, Delay | BreakLoopOp | ContinueLoopOp)


def iterate_operations(circuit: QuantumCircuit) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and the qubit indices of each gate, measurement and reset of `circuit`."""
    index = {qubit: position for position, qubit in enumerate(circuit.qubits)}
    for instruction in filter(is_active_instruction, iterate_instructions(circuit)):
        yield instruction.name, tuple(index[qubit] for qubit in instruction.qubits)


def find_active_qubits(circuit: QuantumCircuit) -> list[int]:
    """Return the sorted indices of the qubits of `circuit` that a gate or measurement acts on."""
    return sorted({qubit for _, qubits in iterate_operations(circuit) for qubit in qubits})


def find_connected_components(circuit: QuantumCircuit) -> list[list[int]]:
    """Return the connected components of the active qubits of `circuit`, the largest first."""
    graph: rx.PyGraph = rx.PyGraph()
    graph.add_nodes_from(range(circuit.num_qubits))
    graph.add_edges_from_no_data(
        [
            (qubits[0], qubit)
            for qubits in {q for _, q in iterate_operations(circuit)}
            for qubit in qubits
        ]
    )
    components = [sorted(component) for component in rx.connected_components(graph)]
    return sorted((p for p in components if graph.degree(p[0])), key=lambda p: (-len(p), p))


def schedule_alap(transpiled: QuantumCircuit, chip: Chip) -> list[ScheduledInstruction]:
    """Schedule the gates, measurements and resets of `transpiled` as late as possible.

    The result is sorted by start time. Barriers and delays appear only as idle time.
    """
    schedule = [
        scheduled
        for scheduled in _schedule_instructions(transpiled, chip)
        if is_active_instruction(scheduled.instruction)
    ]
    # Instructions that start together keep the circuit's order.
    schedule.reverse()
    return sorted(schedule, key=lambda scheduled: scheduled.start)


def _schedule_instructions(
    transpiled: QuantumCircuit, chip: Chip
) -> Iterator[ScheduledInstruction]:
    """Yield every instruction, the last one first, at the latest time that it can run."""
    index = {qubit: position for position, qubit in enumerate(transpiled.qubits)}
    # Whole picoseconds, so that paths of equal length leave no idle time from rounding.
    clocks: dict[Any, int] = defaultdict(int)
    for instruction in reversed(list(iterate_instructions(transpiled))):
        qubits = tuple(index[qubit] for qubit in instruction.qubits)
        wires = qubits + instruction.clbits
        end = min((clocks[wire] for wire in wires), default=0)
        start = end - round(_get_duration_seconds(instruction, qubits, chip) / _PICOSECOND)
        clocks.update(dict.fromkeys(wires, start))
        yield ScheduledInstruction(instruction, qubits, start * _PICOSECOND, end * _PICOSECOND)


def iterate_events(
    transpiled: QuantumCircuit, chip: Chip
) -> Iterator[ScheduledInstruction | IdlePeriod]:
    """Yield the schedule of `transpiled`, with each idle period before the gate that ends it.

    A qubit has no idle period before its first gate, since the state 0 does not relax.
    """
    idle_since: dict[int, float] = {}
    for scheduled in schedule_alap(transpiled, chip):
        for qubit in scheduled.qubits:
            idle_start = idle_since.pop(qubit, scheduled.start)
            if idle_start < scheduled.start:
                for neighbor in np.flatnonzero(chip.zz[qubit]).tolist():
                    joint_start = max(idle_start, idle_since.get(neighbor, scheduled.start))
                    if joint_start < scheduled.start:
                        yield IdlePeriod((qubit, neighbor), scheduled.start - joint_start)
                yield IdlePeriod((qubit,), scheduled.start - idle_start)
        idle_since.update(dict.fromkeys(scheduled.qubits, scheduled.end))
        yield scheduled


def compute_duration(transpiled: QuantumCircuit, chip: Chip) -> float:
    """Return the seconds from the first gate or delay of `transpiled` on `chip` to its end."""
    return max(
        (-scheduled.start for scheduled in _schedule_instructions(transpiled, chip)), default=0.0
    )


def _get_duration_seconds(
    instruction: CircuitInstruction, qubits: tuple[int, ...], chip: Chip
) -> float:
    if instruction.name != "delay":
        return chip.get_properties(instruction.name, qubits).seconds
    duration, unit = instruction.operation.duration, instruction.operation.unit
    if not isinstance(duration, int | float):
        # A stretch or a parameter, which has no duration yet.
        return 0.0
    return duration * (chip.dt or 0) if unit == "dt" else apply_prefix(duration, unit)


def _map_wires(instruction: CircuitInstruction, wires: Mapping) -> CircuitInstruction:
    return instruction.replace(
        qubits=[wires[qubit] for qubit in instruction.qubits],
        clbits=[wires[clbit] for clbit in instruction.clbits],
    )
