"""The light cones and frequencies of a Program under a simulator's noise.

An error need not commute with the gate before it, and one within a decomposed rotation adds
frequencies, so the analysis of the ideal gates does not apply. Here each Pauli term is propagated
backward through the sparsity patterns of the noisy circuit's Pauli transfer matrices. For each
qubit, the traversal keeps the set of Paulis that the term may contain.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from qhybrid.devices.noise_resolution import Noise
from qhybrid.engine.noisy.simulator import iterate_basis_circuits
from qhybrid.engine.noisy.transfer_matrices import (
    ParameterizedTransferMatrix,
    build_transfer_matrices,
)
from qhybrid.program import Program
from qhybrid.program.measurement import group_measurement_bases
from qhybrid.program.pauli import INDEX_Z

# For each slot, the positive frequencies of each matrix through which a term depends on it.
_Spectra = dict[int, list[set[Fraction]]]


def analyze_noisy_circuit(
    program: Program, noise: Noise
) -> tuple[np.ndarray, dict[int, tuple[float, int]]]:
    """Return the sparsity `(observables, slots)`, and the harmonics of each slot that has any.

    Probabilities share one row of the sparsity. The harmonics are as in `Backend.harmonics`.
    """
    assert noise is not None
    bases = group_measurement_bases(program.observables)
    row_count = 1 if program.projectors else program.num_observables
    sparsity = np.zeros((row_count, program.num_slots), bool)
    # The frequencies of a value are sums over the matrices of one basis.
    frequencies: dict[int, set[Fraction]] = defaultdict(set)
    circuits = iterate_basis_circuits(program, bases, noise)
    for basis, (parts, bits, parameters) in zip(bases, circuits, strict=True):
        if program.projectors:
            term_bits, term_outputs = np.ones((1, len(bits)), bool), np.ones((1, 1), bool)
        else:
            term_bits, term_outputs = basis.supports, basis.coefficients != 0
        spectra: _Spectra = defaultdict(list)
        term_sparsity = np.zeros((len(term_bits), program.num_slots), bool)
        for part in parts:
            # Without measured bits, the matrices keep the qubit indices of the part.
            matrices = build_transfer_matrices([part], [], parameters)
            qubit_count = 1 + max(max(matrix.qubits) for matrix in matrices)
            supports = np.zeros((len(term_bits), qubit_count, 4), bool)
            # An asymmetric readout error adds the identity to each Z.
            supports[:, :, 0] = True
            for qubit, bit in zip(part.measured, part.bits, strict=True):
                if bit in bits:
                    supports[:, qubit, INDEX_Z] = term_bits[:, bits.index(bit)]
            _propagate_backward(matrices, supports, term_sparsity, spectra)
        sparsity |= term_outputs.T @ term_sparsity
        for slot, by_matrix in spectra.items():
            frequencies[slot].update(*by_matrix, [sum(map(max, by_matrix), Fraction())])
    return sparsity, {slot: _fit_harmonics(values) for slot, values in frequencies.items()}


def _propagate_backward(
    matrices: Sequence[ParameterizedTransferMatrix],
    supports: np.ndarray,
    term_sparsity: np.ndarray,
    spectra: _Spectra,
) -> None:
    """Propagate `supports` `(terms, qubits, 4)`, and fill `term_sparsity` and `spectra`."""
    for qubits, components in reversed(matrices):
        # Every channel preserves the trace, so it maps the identity to itself.
        terms = np.flatnonzero(supports[:, qubits, 1:].any((1, 2)))
        if not len(terms):
            continue
        # The Pauli on each qubit for each index of the matrix, `(qubits, 4**qubits)`.
        paulis = np.indices((4,) * len(qubits)).reshape(len(qubits), -1)[::-1]
        after = supports[terms[:, None, None], np.array(qubits)[:, None], paulis].all(1)
        before = np.zeros_like(after)
        spectrum: dict[int, set[Fraction]] = defaultdict(set)
        for frequency, matrix in components.items():
            image = after @ (matrix != 0)
            before |= image
            if image.any():
                for slot, factor in frequency:
                    term_sparsity[terms, slot] |= image.any(1)
                    spectrum[slot].add(Fraction(abs(factor)).limit_denominator(1024))
        for slot, values in spectrum.items():
            spectra[slot].append(values)
        for qubit, qubit_paulis in zip(qubits, paulis, strict=True):
            supports[terms, qubit] = before @ np.eye(4, dtype=bool)[qubit_paulis]


def _fit_harmonics(frequencies: set[Fraction]) -> tuple[float, int]:
    """Return the greatest common divisor of `frequencies`, and the maximum as its multiple."""
    denominator = math.lcm(*(frequency.denominator for frequency in frequencies))
    multiples = [int(frequency * denominator) for frequency in frequencies]
    divisor = math.gcd(*multiples)
    return divisor / denominator, max(multiples) // divisor
