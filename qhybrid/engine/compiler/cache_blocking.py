"""Cache blocking: stages of fused gates, so that a block of the state is loaded once per stage."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from qhybrid.engine.compiler.fusion import FusedGate
from qhybrid.engine.compiler.gf2 import (
    Span,
    build_unit_vectors,
    compute_parities,
    isolate_highest_bit,
)

# The maximum number of gates that a stage skips while searching for one that fits its block.
_MAX_LOOKAHEAD = 64


class BlockStage(NamedTuple):
    """Fused gates that never pair amplitudes of different blocks.

    Amplitude `i` of block `b` has the index XOR(`inner[k]` for bit k of i) ^ XOR(`outer[k]` for
    bit k of b). The gates' masks are in the coordinates `i | b << len(inner)`. Before gate `g`,
    and at the end for the last `g`, only amplitudes `i < 2**live_bits[g]` can be nonzero.
    """

    inner: list[int]
    outer: list[int]
    gates: list[FusedGate]
    live_bits: list[int]


def plan_stages(
    gates: Sequence[FusedGate], *, block_bits: int, low_bits: int, start_bits: int = 0
) -> list[BlockStage]:
    """Group `gates` for blocks of `2**block_bits` amplitudes, contiguous over `2**low_bits`."""
    stages = []
    filled_bits = max(low_bits, start_bits)
    pending = deque(gates)
    while pending:
        block = Span(build_unit_vectors(low_bits))
        selected = _pop_block_gates(pending, block, block_bits)
        bit_counts = [
            filled_bits,
            *(filled_bits := max(filled_bits, gate.x.bit_length()) for gate in selected),
        ]
        for bit in range(block_bits):
            if len(block) < block_bits:
                block.add(1 << bit)
        stages.append(_build_stage(block.compute_echelon_basis(), selected, bit_counts))
    return stages


def _pop_block_gates(pending: deque[FusedGate], block: Span, block_bits: int) -> list[FusedGate]:
    """Remove and return the gates that can run next within `block`, extending it to fit them."""
    selected: list[FusedGate] = []
    skipped: list[FusedGate] = []
    while pending and len(skipped) < _MAX_LOOKAHEAD:
        gate = pending.popleft()
        fits = len(block) < block_bits or gate.x in block
        if fits and all(_can_swap(other, gate) for other in reversed(skipped)):
            block.add(gate.x)
            selected.append(gate)
        else:
            skipped.append(gate)
    pending.extendleft(reversed(skipped))
    return selected


def _can_swap(first: FusedGate, second: FusedGate) -> bool:
    # The backward pass needs all readouts after all gates; among themselves they have no order.
    return first.readout if second.readout else first.commutes_with(second)


def _build_stage(inner: list[int], gates: list[FusedGate], bit_counts: list[int]) -> BlockStage:
    pivots = [isolate_highest_bit(vector) for vector in inner]
    outer = [vector for vector in build_unit_vectors(bit_counts[-1]) if vector not in pivots]
    basis = inner + outer
    if outer:
        gates = [
            gate.map_masks(
                lambda x: compute_parities(x, pivots), lambda z: compute_parities(z, basis)
            )
            for gate in gates
        ]
    return BlockStage(
        inner,
        outer,
        gates,
        [sum(pivot < 1 << bit_count for pivot in pivots) for bit_count in bit_counts],
    )
