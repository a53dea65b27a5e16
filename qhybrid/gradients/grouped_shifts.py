"""Simultaneous parameter shifts of rotations that share no Pauli term's light cone."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from qhybrid.gradients.base import SparseJacobian, split_row_chunks
from qhybrid.gradients.graph_coloring import color_columns
from qhybrid.gradients.slot_dependencies import (
    NoiseKey,
    SlotDependencies,
    get_dependencies_under_noise,
)
from qhybrid.program import Program
from qhybrid.program.backend import Backend
from qhybrid.program.caching import cache_weakly
from qhybrid.program.terms import split_into_terms

# Each rule maps s to c in: derivative = sum of c * (f(angle + s) - f(angle - s)). These two are
# literal, since a different last digit would change the request keys of a resumed run.
_TWO_TERM_RULE = {np.pi / 2: 0.5}
_FOUR_TERM_RULE = {np.pi / 2: (2 + np.sqrt(2)) / 8, 3 * np.pi / 2: -(2 - np.sqrt(2)) / 8}
# With more terms, nearly all pairs of rotations conflict, and the light cones are slow to compute.
_MAX_TERMS_PER_QUBIT = 16


class CentralDifference(NamedTuple):
    """`coefficient * (f(angle + offset) - f(angle - offset))`, for the slot at `position`."""

    position: int
    offset: float
    coefficient: float


def plan_shift_differences(
    dependencies: SlotDependencies, slots: np.ndarray
) -> list[CentralDifference]:
    """Return the central differences whose sums are the derivatives with respect to `slots`."""
    if dependencies.harmonics is not None:
        return [
            difference
            for position in dependencies.find_active_positions(slots)
            for difference in plan_general_shift(position, *dependencies.harmonics[slots[position]])
        ]
    rules = (_TWO_TERM_RULE, _FOUR_TERM_RULE)
    return [
        CentralDifference(position, *term)
        for position in dependencies.find_active_positions(slots)
        for term in rules[int(dependencies.half_frequency[slots[position]])].items()
    ]


def plan_general_shift(
    position: int, fundamental: float, harmonic_count: int
) -> list[CentralDifference]:
    """Return the general parameter-shift rule (Wierichs et al. 2022, arXiv:2107.12390).

    It is exact for the first `harmonic_count` multiples of the frequency `fundamental`.
    """
    phases = [(k + 0.5) * np.pi / harmonic_count for k in range(harmonic_count)]
    return [
        CentralDifference(
            position,
            phase / fundamental,
            (-1) ** k * fundamental / (2 * harmonic_count * (1 - np.cos(phase))),
        )
        for k, phase in enumerate(phases)
    ]


class ShiftGroups(NamedTuple):
    """Pairs of circuits, each of which evaluates many central differences.

    Attributes:
        is_split: Whether each Pauli term is a separate output of the circuits.
        offsets: The shift of each angle in each pair, in both directions: `(pairs, num_slots)`.
        recovery_matrix: Maps the flattened differences of the pairs to the nonzero derivatives.
        outputs: The output of each nonzero derivative.
        positions: The index of its slot among the differentiated slots.
    """

    is_split: bool
    offsets: np.ndarray
    recovery_matrix: csr_array
    outputs: np.ndarray
    positions: np.ndarray

    def compute_jacobian(
        self, backend: Backend, program: Program, angles: np.ndarray, slot_count: int
    ) -> SparseJacobian:
        """Compute the Jacobian of `program` at `angles` for `slot_count` slots, on `backend`."""
        measured = split_into_terms(program).program if self.is_split else program
        shifts = np.stack([self.offsets, -self.offsets], 1)
        entries = np.empty((len(angles), len(self.outputs)))
        for chunk in split_row_chunks(measured, len(angles), 2 * len(shifts)):
            shifted = (angles[chunk, None, None] + shifts).reshape(-1, program.num_slots)
            values = backend.run(measured, shifted, bundles=np.arange(len(shifted)) // 2)
            differences = values[::2] - values[1::2]
            entries[chunk] = (
                differences.reshape(-1, self.recovery_matrix.shape[0]) @ self.recovery_matrix
            )
        shape = program.num_observables, slot_count
        return SparseJacobian(entries, self.outputs, self.positions, shape)


def get_shift_groups(
    program: Program, slots: np.ndarray, noise_key: NoiseKey = None
) -> ShiftGroups | None:
    """Return the cached groups for the derivatives by `slots`, or None if they save no circuit."""
    return _select_groups(program, np.asarray(slots, np.intp).tobytes(), noise_key)


@cache_weakly
def _select_groups(program: Program, slot_bytes: bytes, noise_key: NoiseKey) -> ShiftGroups | None:
    slots = np.frombuffer(slot_bytes, np.intp)
    dependencies = get_dependencies_under_noise(program, noise_key)
    ungrouped_count = len(plan_shift_differences(dependencies, slots))
    if program.projectors or ungrouped_count < 2:
        return None
    identity = eye_array(program.num_observables, format="csr")
    candidates = [_build_groups(dependencies, identity, slots, is_split=False)]
    if max(map(len, program.observables)) > 1:
        terms = split_into_terms(program)
        if terms.program.num_observables <= _MAX_TERMS_PER_QUBIT * program.num_qubits:
            by_term = get_dependencies_under_noise(terms.program, noise_key)
            candidates.append(_build_groups(by_term, terms.coefficients, slots, is_split=True))
    best = min(candidates, key=lambda groups: len(groups.offsets))
    return best if len(best.offsets) < ungrouped_count else None


def _build_groups(
    dependencies: SlotDependencies, term_weights: csr_array, slots: np.ndarray, *, is_split: bool
) -> ShiftGroups:
    """Group the shifts. `term_weights` is the weight of each measured value in each output."""
    table = np.reshape(plan_shift_differences(dependencies, slots), (-1, 3))
    positions, shifts, coefficients = table[:, 0].astype(int), table[:, 1], table[:, 2]
    sparsity = dependencies.sparsity[:, slots[positions]]
    pairs = color_columns(sparsity)
    offsets = np.zeros((pairs.max(initial=-1) + 1, dependencies.sparsity.shape[1]))
    offsets[pairs, slots[positions]] = shifts

    value, difference = np.nonzero(sparsity)
    contributions = term_weights[value].tocoo()
    value, difference = value[contributions.row], difference[contributions.row]
    entries, entry_indices = np.unique(
        [contributions.col, positions[difference]], axis=1, return_inverse=True
    )
    recovery_matrix = csr_array(
        (
            contributions.data * coefficients[difference],
            (pairs[difference] * len(sparsity) + value, entry_indices.ravel()),
        ),
        (len(offsets) * len(sparsity), entries.shape[1]),
    )
    return ShiftGroups(is_split, offsets, recovery_matrix, *entries)
