"""The amplitude indices of each measurement outcome in a fused state.

An outcome's bits are parities of the amplitude index. Its amplitudes therefore form a coset: one
representative plus the null space of the measured qubits' masks.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import xor

import numpy as np

from qhybrid.engine.compiler.gf2 import Span, build_unit_vectors, compute_parities


def compute_cosets(
    masks: Sequence[int],
    num_bits: int,
    outcomes: Sequence[int] | None,
    to_offset: Callable[[int], int],
) -> tuple[np.ndarray, list[int]]:
    """Return each outcome's representative, negative if it cannot occur, and the null-space basis.

    Args:
        masks: Bit `k` of an outcome is the parity of `index & masks[k]`.
        num_bits: The number of bits in an amplitude index.
        outcomes: The outcomes, or None for all.
        to_offset: Applied to every index in the result. It must only move bits.
    """
    image, null_basis = Span(), []
    preimages: list[int] = []

    def compute_preimage(coordinates: int) -> int:
        return reduce(xor, (value for k, value in enumerate(preimages) if coordinates >> k & 1), 0)

    for index in build_unit_vectors(num_bits):
        coordinates = image.add(compute_parities(index, masks))
        if len(image) > len(preimages):
            preimages.append(to_offset(index))
        else:
            null_basis.append(to_offset(index) ^ compute_preimage(coordinates))
    rank = len(preimages)
    if outcomes is not None:
        outcome_coordinates = map(image.add, outcomes)
        return np.array(
            [-1 if value >> rank else compute_preimage(value) for value in outcome_coordinates]
        ), null_basis

    # The map is linear if the directions outside the image occupy the bits above any offset.
    offset_bits = to_offset(1 << num_bits).bit_length()
    representatives = np.zeros(2 ** len(masks), np.int64)
    for size in build_unit_vectors(len(masks)):
        coordinates = image.add(size)
        displacement = compute_preimage(coordinates) | coordinates >> rank << offset_bits
        np.bitwise_xor(representatives[:size], displacement, out=representatives[size : 2 * size])
    if rank < len(masks):
        representatives[representatives >> offset_bits != 0] = -1
    return representatives, null_basis
