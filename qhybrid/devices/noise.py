"""The noise model of a chip: a transpiled circuit as ideal gates and noise channels.

- A gate is followed by a depolarizing channel and by relaxation for its duration, which together
  have the gate's error, as in Aer's device models.
- Gates are scheduled as late as possible, and a qubit relaxes while it is idle between them.
- While both qubits of a coupler are idle, their state 11 gains the phase `-2 pi zz seconds`. A
  neighbor in another part is treated as maximally mixed, independently in each idle period.
- Each qubit has its own readout error probabilities P(1|0) and P(0|1).

A channel is a Pauli transfer matrix as in `qiskit.quantum_info.PTM`: the basis order is I, X, Y, Z,
and the index of its first qubit varies fastest.
"""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from qiskit.circuit import ParameterExpression, QuantumCircuit
from qiskit.quantum_info import PTM, Operator

from qhybrid.devices.calibration import Chip
from qhybrid.devices.scheduling import (
    IdlePeriod,
    ScheduledInstruction,
    find_connected_components,
    iterate_events,
)
from qhybrid.program.affine import extract_bound_values, is_unbound


class IdealGate(NamedTuple):
    """An ideal standard gate. None in `values` stands for the part's next angle."""

    name: str
    qubits: tuple[int, ...]
    values: tuple[float | None, ...]


class Channel(NamedTuple):
    """Noise on k ``qubits``, as its Pauli transfer ``matrix`` of shape ``(4**k, 4**k)``."""

    qubits: tuple[int, ...]
    matrix: np.ndarray


class NoisyPart(NamedTuple):
    """A connected component of a circuit, with its noise. Its qubits are numbered from 0.

    Attributes:
        physical_qubits: The physical qubit of each of its qubits, which all start in 0.
        sequence: The gates and channels, in order of application.
        angles: The circuit's parameter or expression for each None in the gates' values.
        measured: The qubits that are measured at the end, in the Z basis.
        bits: The circuit's classical bit index for each measurement.
        readout_errors: P(1|0) and P(0|1) for each measurement, `(measured, 2)`.
    """

    physical_qubits: list[int]
    sequence: list[IdealGate | Channel]
    angles: list[ParameterExpression]
    measured: list[int]
    bits: list[int]
    readout_errors: np.ndarray


def build_noisy_parts(transpiled: QuantumCircuit, chip: Chip) -> list[NoisyPart]:
    """Split a circuit into independent parts under a chip's noise, omitting unmeasured parts.

    Args:
        transpiled: Standard gates, barriers and delays on physical qubits, with measurements at
            the end.
        chip: The calibration data that determines the noise.
    """
    parts = find_connected_components(transpiled)
    part_indices = {qubit: index for index, part in enumerate(parts) for qubit in part}
    events: list[list[ScheduledInstruction | IdlePeriod]] = [[] for _ in parts]
    for event in iterate_events(transpiled, chip):
        for index in {part_indices[qubit] for qubit in event.qubits}:
            events[index].append(event)
    all_parts = [_build_noisy_part(transpiled, part_events, chip) for part_events in events]
    return [part for part in all_parts if part.measured]


def _build_noisy_part(
    circuit: QuantumCircuit, events: list[ScheduledInstruction | IdlePeriod], chip: Chip
) -> NoisyPart:
    # Numbering qubits as they first appear gives all copies of a circuit the same gates.
    gate_qubits = (event.qubits for event in events if isinstance(event, ScheduledInstruction))
    physical_qubits = list(dict.fromkeys(qubit for qubits in gate_qubits for qubit in qubits))
    sequence: list[IdealGate | Channel] = []
    angles: list[ParameterExpression] = []
    qubit_by_bit: dict[int, int] = {}

    def add_noise(qubits: tuple[int, ...], matrix: np.ndarray | None) -> None:
        if matrix is not None:
            sequence.append(Channel(tuple(map(physical_qubits.index, qubits)), matrix))

    for event in events:
        if isinstance(event, IdlePeriod):
            part_qubits = tuple(qubit for qubit in event.qubits if qubit in physical_qubits)
            add_noise(part_qubits, _compute_idle_noise(chip, event, len(part_qubits)))
            continue
        instruction, qubits = event.instruction, event.qubits
        if instruction.name == "measure":
            qubit_by_bit[circuit.find_bit(instruction.clbits[0]).index] = qubits[0]
            continue
        angles += filter(is_unbound, instruction.params)
        sequence.append(
            IdealGate(
                instruction.name,
                tuple(map(physical_qubits.index, qubits)),
                extract_bound_values(instruction.params),
            )
        )
        add_noise(qubits, _compute_gate_noise(chip, instruction.name, qubits))
    bits = sorted(qubit_by_bit)
    measured = [qubit_by_bit[bit] for bit in bits]
    return NoisyPart(
        physical_qubits,
        sequence,
        angles,
        list(map(physical_qubits.index, measured)),
        bits,
        chip.flips[measured],
    )


@lru_cache(maxsize=4096)
def _compute_gate_noise(chip: Chip, name: str, qubits: tuple[int, ...]) -> np.ndarray | None:
    if not chip.compute_error(name, qubits):
        return None
    dimension, seconds = 2 ** len(qubits), chip.get_properties(name, qubits).seconds
    matrix = reduce(
        np.kron, [_compute_relaxation_ptm(chip, qubit, seconds) for qubit in qubits[::-1]]
    )
    relaxation_error = chip.compute_relaxation_error(qubits, seconds)
    excess_error = (
        min(chip.compute_error(name, qubits), dimension / (dimension + 1)) - relaxation_error
    )
    if excess_error > 0:
        # Above the second bound, the depolarizing map is not completely positive.
        depolarizing_parameter = min(
            dimension * excess_error / (dimension * (1 - relaxation_error) - 1),
            dimension**2 / (dimension**2 - 1),
        )
        matrix[:, 1:] *= 1 - depolarizing_parameter
    return matrix


@lru_cache(maxsize=4096)
def _compute_idle_noise(chip: Chip, idle_period: IdlePeriod, width: int) -> np.ndarray | None:
    """Return the channel on the first `width` qubits of `idle_period`, which are in this part."""
    if len(idle_period.qubits) == 1:
        relaxation_error = chip.compute_relaxation_error(idle_period.qubits, idle_period.seconds)
        return (
            _compute_relaxation_ptm(chip, idle_period.qubits[0], idle_period.seconds)
            if relaxation_error
            else None
        )
    phase = np.exp(-2j * np.pi * chip.zz[idle_period.qubits] * idle_period.seconds)
    matrix = PTM(Operator(np.diag([1, 1, 1, phase]))).data.real
    # The first block has I on the other qubit, which is maximally mixed and then traced out.
    return matrix[: 4**width, : 4**width].copy()


def _compute_relaxation_ptm(chip: Chip, qubit: int, seconds: float) -> np.ndarray:
    population, coherence = chip.compute_decay_factors(qubit, seconds)
    matrix = np.diag([1, coherence, coherence, population])
    matrix[3, 0] = 1 - population
    return matrix
