"""The search for calibration circuits: a tile's gates at angles that make them Clifford."""

import numpy as np

from qhybrid.runtime.mitigation.clifford_propagation import HALF_PI, CliffordPropagator

_CLIFFORD_ROW_COUNT = 16
_GENERATION_COUNT = 24
_MAX_MUTANTS = 32
# Per search. A step propagates one Pauli through one gate.
_MAX_PROPAGATION_STEPS = 2e8


def find_clifford_rows(
    propagator: CliffordPropagator,
    supports: np.ndarray,
    offsets: np.ndarray,
    fixed_columns: list[int],
) -> list[list[int]]:
    """Find rows of multiples of π/2 in which many terms are +1 or -1, by a (1+λ) evolution.

    The rows are sorted by descending number of such terms.

    Args:
        propagator: The back-propagator of the tile.
        supports: The bit mask of each term, `(terms, bits)`.
        offsets: The columns at zero angles, where most circuits already have values of +1 or -1.
        fixed_columns: The columns that may change only by π.
    """
    rng, shape = np.random.default_rng(0), (_CLIFFORD_ROW_COUNT, len(offsets))
    steps_per_mutant = (
        _CLIFFORD_ROW_COUNT * _GENERATION_COUNT * len(supports) * propagator.num_gates
    )
    mutant_count = int(np.clip(_MAX_PROPAGATION_STEPS / steps_per_mutant, 2, _MAX_MUTANTS))
    is_free = ~np.isin(np.arange(len(offsets)), fixed_columns)
    is_random = is_free & (
        rng.random(shape) < np.linspace(1, 0, _CLIFFORD_ROW_COUNT)[:, None] ** 0.5
    )
    rows = np.rint(offsets / HALF_PI).astype(int) + is_random * rng.integers(0, 2, shape)
    for _ in range(_GENERATION_COUNT):
        mutations = rng.random((mutant_count, *shape)) * is_free.sum() < rng.integers(
            1, 4, (mutant_count, 1, 1)
        )
        # The last candidate is the unmutated row, so that a mutant wins a tie.
        mutations[-1] = False
        candidates = rows ^ (mutations & is_free)
        x_weights = propagator.propagate(np.concatenate(candidates), supports).x_weights
        scores = (0.25**x_weights).sum(1).reshape(mutant_count, -1)
        rows = candidates[scores.argmax(0), np.arange(_CLIFFORD_ROW_COUNT)]
    # Adding π changes only signs. Mixed signs keep relaxation bias out of the attenuation factor.
    rows = (rows + 2 * rng.integers(0, 2, shape)) % 4
    nonzero_counts = np.count_nonzero(propagator.propagate(rows, supports).signs, axis=1)
    return rows[np.argsort(-nonzero_counts, kind="stable")].tolist()
