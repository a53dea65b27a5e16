"""Clifford back-propagation of measured Paulis through a tile whose angles are multiples of π/2.

A Clifford circuit maps a Pauli to a single Pauli, at any width. If the Pauli at the start has only
I and Z factors, the term's exact value is +1 or -1; otherwise it is 0. Noise attenuates it by
`exp(-exponent)`, where the exponent sums over the noise locations at which the Pauli is not I.

Each two-qubit gate has three noise locations: each of its qubits since its previous two-qubit
gate, and the gate itself. Then follows one per qubit, from its last two-qubit gate to the end.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import PTM

from qhybrid.devices.noise import Channel, NoisyPart
from qhybrid.program.pauli import INDEX_Z

NativeGate = tuple[str, list[int], list[Any]]
"""The name, qubits and angles (None for a column). A delay has its duration and unit instead."""
HALF_PI = np.pi / 2

# A nonzero exponent lets a device that publishes no errors still be calibrated.
_MIN_EXPONENT = 1e-10
# A table entry holds one index in I, X, Y, Z per qubit. These flags mark a sign change, and a gate
# that maps the Pauli to a sum of Paulis.
_SIGN_FLAG = 16
_NON_CLIFFORD_FLAG = 32


class PropagationResult(NamedTuple):
    """The back-propagated Pauli of each row and term.

    Attributes:
        signs: The exact values `(rows, terms)`. An unknown value is also 0.
        x_weights: The number of X or Y factors at the start of the circuit, `(rows, terms)`.
        exponents: The attenuation exponents `(rows, terms, tiles)`.
    """

    signs: np.ndarray
    x_weights: np.ndarray
    exponents: np.ndarray


class CliffordPropagator:
    """Back-propagates Paulis through the gates of one tile.

    Args:
        gates: As in a `Layout`.
        measured: The qubit that each classical bit is measured from.
        exponents: The result of `compute_location_exponents`.
    """

    def __init__(
        self,
        gates: Sequence[NativeGate],
        measured: Sequence[int],
        exponents: Sequence[Sequence[float]],
    ) -> None:
        steps, tables, column, table_offset = [], [np.empty((0, 16), np.int8)], 0, 0
        for name, qubits, values in (gate for gate in gates if gate[0] not in ("barrier", "delay")):
            tables.append(_build_conjugation_table(name, tuple(values)))
            steps.append((qubits[0], qubits[-1], table_offset, column, column + values.count(None)))
            column, table_offset = column + values.count(None), table_offset + len(tables[-1])
        self._steps, self._tables = np.array(steps, np.int64).reshape(-1, 5), np.vstack(tables)
        self.num_gates = len(steps)
        self._measured = np.array(measured, np.int64)
        self._exponents = np.array(exponents, np.float32).T.copy()

    def propagate(self, multiples: np.ndarray, supports: np.ndarray) -> PropagationResult:
        """Back-propagate each term through the circuit of each row.

        Args:
            multiples: The angles `(rows, columns)`, as multiples of π/2.
            supports: The mask `(terms, bits)` of the bits whose parity is each term.
        """
        multiples = np.ascontiguousarray(multiples % 4, np.int8)
        supports = np.ascontiguousarray(supports)
        signs, x_weights = np.zeros((2, len(multiples), len(supports)), np.int64)
        total_exponents = np.zeros((*signs.shape, self._exponents.shape[1]), np.float32)
        tile_arrays = (self._steps, self._tables, self._measured, self._exponents)
        _propagate_kernel(*tile_arrays, multiples, supports, signs, x_weights, total_exponents)
        return PropagationResult(signs, x_weights, total_exponents)


def compute_location_exponents(
    gates: Sequence[NativeGate], tiles: Sequence[Sequence[int]], parts: Sequence[NoisyPart]
) -> list[list[float]]:
    """Compute the attenuation exponent of each noise location of `gates`, on each of `tiles`.

    The noise is that of `parts`, averaged over X, Y and Z. Readout errors are excluded.
    """
    # Keyed by a physical qubit and the number of its preceding two-qubit gates.
    qubit_exponents: dict[tuple[int, int], float] = defaultdict(float)
    gate_exponents: dict[tuple[int, int], float] = defaultdict(float)
    for part in parts:
        gate_counts: Counter[int] = Counter()
        follows_two_qubit_gate = False
        for step in part.sequence:
            qubits = [part.physical_qubits[qubit] for qubit in step.qubits]
            if not isinstance(step, Channel):
                gate_counts.update(qubits if len(qubits) == 2 else ())
            elif follows_two_qubit_gate and len(qubits) == 2:
                for qubit in qubits:
                    gate_exponents[qubit, gate_counts[qubit] - 1] += _compute_exponent(step.matrix)
            else:
                for position, qubit in enumerate(qubits):
                    block = slice(0, 4 * 4**position, 4**position)
                    qubit_exponents[qubit, gate_counts[qubit]] += _compute_exponent(
                        step.matrix[block, block]
                    )
            follows_two_qubit_gate = not isinstance(step, Channel) and len(qubits) == 2

    tile_exponents = []
    for tile in tiles:
        gate_counts, exponents = Counter(), []
        for name, qubits, _ in gates:
            if len(qubits) == 2 and name != "barrier":
                a, b = ((tile[qubit], gate_counts[qubit]) for qubit in qubits)
                exponents += [qubit_exponents[a], qubit_exponents[b], gate_exponents[a]]
                gate_counts.update(qubits)
        exponents += [
            qubit_exponents[physical_qubit, gate_counts[qubit]]
            for qubit, physical_qubit in enumerate(tile)
        ]
        tile_exponents.append(
            [float(f"{max(exponent, _MIN_EXPONENT):.4g}") for exponent in exponents]
        )
    return tile_exponents


def _compute_exponent(matrix: np.ndarray) -> float:
    return -math.log(max((matrix.trace() - 1) / (len(matrix) - 1), 1e-3))


@lru_cache(maxsize=1024)
def _build_conjugation_table(name: str, values: tuple[float | None, ...]) -> np.ndarray:
    """Tabulate the Pauli before the gate, by its multiples of π/2 and the Pauli after it."""
    gate_class, rows = get_standard_gate_name_mapping()[name].base_class, []
    for multiples in map(iter, product(range(4), repeat=values.count(None))):
        angles = [next(multiples) * HALF_PI if value is None else value for value in values]
        matrix = PTM(gate_class(*angles)).data.real
        sources = np.abs(matrix).argmax(1)
        factors = matrix[np.arange(len(matrix)), sources]
        rows.append(
            np.resize(
                sources
                + _SIGN_FLAG * (factors < 0)
                + _NON_CLIFFORD_FLAG * (abs(factors) < 1 - 1e-9),
                16,
            )
        )
    return np.array(rows, np.int8)


@njit(cache=True)
def _propagate_kernel(
    steps: np.ndarray,
    tables: np.ndarray,
    measured: np.ndarray,
    exponents: np.ndarray,
    multiples: np.ndarray,
    supports: np.ndarray,
    signs: np.ndarray,
    x_weights: np.ndarray,
    total_exponents: np.ndarray,
) -> None:
    term_count, final_location_offset = len(supports), 0
    for step in range(len(steps)):
        final_location_offset += 3 * (steps[step, 0] != steps[step, 1])
    width = len(exponents) - final_location_offset
    for row in range(len(multiples)):
        paulis, flags = np.zeros((width, term_count), np.int8), np.zeros((2, term_count), np.int8)
        is_non_identity = np.zeros((len(exponents), term_count), np.int8)
        location = final_location_offset
        for bit in range(len(measured)):
            for term in range(term_count):
                paulis[measured[bit], term] = INDEX_Z * supports[term, bit]
                is_non_identity[location + measured[bit], term] = supports[term, bit]
        for step in range(len(steps) - 1, -1, -1):
            a, b, table_row = steps[step, 0], steps[step, 1], 0
            for column in range(steps[step, 3], steps[step, 4]):
                table_row = 4 * table_row + multiples[row, column]
            table_row += steps[step, 2]
            location -= 3 * (a != b)
            for term in range(term_count):
                # A single-qubit table repeats four times, so the second Pauli is ignored.
                entry = tables[table_row, paulis[a, term] + 4 * paulis[b, term]]
                paulis[b, term] = entry >> 2 & 3
                paulis[a, term] = entry & 3
                flags[0, term] ^= entry & _SIGN_FLAG
                flags[1, term] |= entry & _NON_CLIFFORD_FLAG
                if a != b:
                    is_non_identity[location, term] = entry & 3
                    is_non_identity[location + 1, term] = entry & 12
                    is_non_identity[location + 2, term] = entry & 15
        for term in range(term_count):
            for qubit in range(width):
                x_weights[row, term] += 0 < paulis[qubit, term] < INDEX_Z
            if not x_weights[row, term] and not flags[1, term]:
                signs[row, term] = -1 if flags[0, term] else 1
            for location in range(len(exponents)):
                if is_non_identity[location, term]:
                    for tile in range(exponents.shape[1]):
                        total_exponents[row, term, tile] += exponents[location, tile]
