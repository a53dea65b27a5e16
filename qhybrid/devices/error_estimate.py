"""The error estimate by which transpiled circuits and tiles are ranked.

The log error of a circuit is its negative log fidelity.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from qiskit import QuantumCircuit

from qhybrid.devices.calibration import Chip
from qhybrid.devices.couplers import build_coupling_graph, build_usable_target, rewrite_entangler
from qhybrid.devices.scheduling import (
    IdlePeriod,
    ScheduledInstruction,
    find_active_qubits,
    iterate_events,
    iterate_operations,
)


class LogErrorEstimator:
    """Estimates the log error of a subset of a circuit's qubits, under any layout.

    It sums over the gates, measurements and idle periods of the noise model. Idle periods keep the
    durations of the circuit's current layout. ZZ coupling to other qubits is ignored.

    Args:
        transpiled: A circuit in the chip's native gates.
        chip: The calibration data.
        qubits: Qubits of the circuit that no gate connects to its other qubits.

    Attributes:
        pairs: The pairs that a gate connects, as indices into `qubits`.
    """

    def __init__(self, transpiled: QuantumCircuit, chip: Chip, qubits: Sequence[int]) -> None:
        self._chip = chip
        local_indices = {qubit: index for index, qubit in enumerate(qubits)}
        self._counts: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self._idle_seconds = np.zeros(len(qubits))
        self._joint_idle_periods: list[IdlePeriod] = []
        for event in iterate_events(transpiled, chip):
            local_qubits = tuple(
                local_indices[qubit] for qubit in event.qubits if qubit in local_indices
            )
            if len(local_qubits) < len(event.qubits):
                continue
            if isinstance(event, ScheduledInstruction):
                self._counts[event.instruction.name, local_qubits] += 1
            elif len(local_qubits) == 1:
                self._idle_seconds[local_qubits] += event.seconds
            else:
                self._joint_idle_periods.append(IdlePeriod(local_qubits, event.seconds))
        self.pairs = [local_qubits for _, local_qubits in self._counts if len(local_qubits) == 2]

    def compute_log_errors(self, layouts: np.ndarray) -> np.ndarray:
        """Return the log errors `(n,)` of `layouts` `(n, qubits)`; inf if a coupler is missing."""
        chip = self._chip
        # The average infidelity per second that relaxation causes, to first order.
        total = ((1 / chip.t1 + 2 / chip.t2) / 6)[layouts] @ self._idle_seconds
        for (name, local_qubits), count in self._counts.items():
            total += (
                count
                * _tabulate_log_errors(chip, name, len(local_qubits))[
                    tuple(layouts[:, local_qubits].T)
                ]
            )
        for pair, seconds in self._joint_idle_periods:
            phase = 2 * np.pi * chip.zz[tuple(layouts[:, pair].T)] * seconds
            # The average infidelity of a controlled phase.
            total -= np.log1p(-0.3 * (1 - np.cos(phase)))
        return total


def estimate_log_error(transpiled: QuantumCircuit, chip: Chip) -> float:
    """Estimate the negative log fidelity of `transpiled` in its current layout on `chip`."""
    qubits = find_active_qubits(transpiled)
    return float(
        LogErrorEstimator(transpiled, chip, qubits).compute_log_errors(np.array([qubits], int))[0]
    )


def estimate_cone_log_errors(transpiled: QuantumCircuit, chip: Chip) -> np.ndarray:
    """Estimate the log error of the backward light cone of each measurement of `transpiled`.

    For a wide circuit this is more informative than the total. Idle periods are ignored.
    """
    steps = list(iterate_operations(transpiled))
    log_errors = np.zeros(sum(name == "measure" for name, _ in steps))
    # For each qubit, the measurements that depend on it, and those that may depend on its X or Y.
    dependents: dict[int, set[int]] = defaultdict(set)
    off_diagonal_dependents: dict[int, set[int]] = defaultdict(set)
    measurement_indices = iter(reversed(range(len(log_errors))))
    for name, qubits in reversed(steps):
        if name == "measure":
            dependents[qubits[0]].add(next(measurement_indices))
        cones = set().union(*(dependents[qubit] for qubit in qubits))
        log_errors[list(cones)] += _compute_log_error(chip, name, qubits)
        for qubit, other in zip(qubits, qubits[::-1], strict=True):
            if name == "cz":
                dependents[qubit] |= off_diagonal_dependents[other]
            elif name not in ("measure", "rz", "x"):
                dependents[qubit], off_diagonal_dependents[qubit] = set(cones), set(cones)
    return log_errors


def _compute_log_error(chip: Chip, name: str, qubits: Sequence[int]) -> float:
    return -math.log(max(1 - chip.compute_error(name, tuple(qubits)), 1e-9))


@lru_cache(maxsize=64)
def _tabulate_log_errors(chip: Chip, name: str, width: int) -> np.ndarray:
    """Tabulate the log error of the instruction `name`, with one axis for each of its qubits."""
    usable_target = build_usable_target(chip)
    table = np.full((chip.num_qubits,) * width, np.inf)
    for qubits in usable_target[name]:
        table[qubits or ...] = _compute_log_error(chip, name, qubits) if qubits else 0
    for a, b in build_coupling_graph(usable_target).edge_list() if width == 2 else []:
        for pair in ((a, b), (b, a)):
            if gates := rewrite_entangler(usable_target, name, pair):
                table[pair] = sum(
                    _compute_log_error(chip, gate, qubits) for gate, qubits, _ in gates
                )
    return table
