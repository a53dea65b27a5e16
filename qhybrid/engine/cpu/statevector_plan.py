"""The layout of a cone's statevector simulation as records for the CPU kernels.

A narrow state has one row per SIMD lane. A wide state maps its lowest bits to the lanes and is
simulated row by row, so that it stays in the L1 cache.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from qhybrid.engine.compiler.cache_blocking import BlockStage, plan_stages
from qhybrid.engine.compiler.fusion import (
    UNITARY,
    FusedCircuit,
    FusedGate,
    compute_rotation_column_mask,
    fuse_controlled_rotations,
)
from qhybrid.engine.compiler.gf2 import (
    Span,
    build_unit_vectors,
    compute_parities,
    compute_parity,
    isolate_highest_bit,
    isolate_lowest_bit,
)
from qhybrid.engine.compiler.outcome_indexing import compute_cosets
from qhybrid.engine.compiler.partitioning import LightCone
from qhybrid.engine.compiler.synthesis import Rotation
from qhybrid.engine.cpu import records
from qhybrid.engine.cpu.base_plan import CpuPlan
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.program import Projectors
from qhybrid.program.angles import ONE

# These count bits of a vector's index, not of an amplitude's. A block of the state and one of
# the adjoint take 32 KiB together, which fits the L1 cache.
_BLOCK_BITS = 7
_CONTIGUOUS_BITS = 2
_MAX_TABLE_BITS = 6
# Up to this size, a state and its adjoint gain nothing from blocking. The limit is eight times
# larger if too few gates act on the full state to amortize copying the blocks.
_MAX_UNBLOCKED_BYTES = 2**17
_SHALLOW_COST = 150
_MAX_NARROW_BITS = 7


def has_rows_in_lanes(fused: FusedCircuit, fills_lanes: bool) -> bool:
    """Return whether a state should hold a row block, given whether the rows fill the lanes."""
    is_small = 4 * VECTOR_BYTES << fused.num_bits <= _MAX_UNBLOCKED_BYTES
    return fused.num_bits <= _MAX_NARROW_BITS or (fills_lanes and is_small)


class StatevectorPlan(CpuPlan):
    """The plan of a cone that is simulated as a statevector."""

    def __init__(
        self,
        cone: LightCone,
        projectors: Projectors | None,
        reads_state: bool,
        dtype: np.dtype,
        rows_in_lanes: bool,
    ) -> None:
        super().__init__(cone, dtype, rows_in_lanes)
        fused, lane_bits = cone.fused, self._lane_bits
        gates = [
            part
            for gate in fuse_controlled_rotations(fused, lane_bits)
            for part in self._split_gate(gate)
        ]
        is_blocked = fused.num_bits - lane_bits > _BLOCK_BITS
        if is_blocked:
            is_shallow = fused.cost < _SHALLOW_COST << fused.num_bits
            is_blocked = (
                4 * VECTOR_BYTES << fused.num_bits - lane_bits
                > _MAX_UNBLOCKED_BYTES << 3 * is_shallow
            )
        stages = plan_stages(
            gates,
            block_bits=lane_bits + _BLOCK_BITS if is_blocked else fused.num_bits,
            low_bits=lane_bits + _CONTIGUOUS_BITS * is_blocked,
            start_bits=fused.start_bits,
        )
        for stage in stages:
            self._add_stage(stage)
        self._pack_records(
            state_size=2 << fused.num_bits - lane_bits,
            num_gates=sum(not gate.readout for gate in gates),
            block_size=(2 << _BLOCK_BITS) * is_blocked,
            **self._lay_out_initial_state(fused),
            **self._lay_out_outcomes(projectors, fused),
            reads_state=reads_state,
        )

    @property
    def _lane_bits(self) -> int:
        return 0 if self.rows_in_lanes else self.lanes.bit_length() - 1

    def _split_gate(self, gate: FusedGate) -> Iterator[FusedGate]:
        """Split `gate` into parts whose tables have at most `_MAX_TABLE_BITS` bits."""
        pending, max_bits = gate.rotations, _MAX_TABLE_BITS
        if gate.axes == UNITARY or len(pending) <= _MAX_TABLE_BITS:
            yield gate
            return
        masks = {rotation.z >> self._lane_bits for rotation in pending} - {0}
        if len(Span(masks)) == len(masks):
            # Round-robin assignment gives each part long runs of amplitudes with one entry.
            part_count = -(-len(masks) // _MAX_TABLE_BITS) or 1
            part_by_mask = {mask: k % part_count for k, mask in enumerate(sorted(masks))}
            pending = sorted(
                pending, key=lambda rotation: part_by_mask.get(rotation.z >> self._lane_bits, 0)
            )
            max_bits = -(-len(masks) // part_count)
        while pending:
            span, selected, remaining = Span(), [], []
            for rotation in pending:
                mask = rotation.z >> self._lane_bits
                if len(span) < max_bits or mask in span:
                    span.add(mask)
                    selected.append(rotation)
                else:
                    remaining.append(rotation)
            yield FusedGate(gate.axes, gate.x, selected, readout=gate.readout)
            pending = remaining

    def _add_stage(self, stage: BlockStage) -> None:
        lane_bits = self._lane_bits
        inner = [vector >> lane_bits for vector in stage.inner[lane_bits:]]
        first, steps = len(self.gates), len(self._integers)
        self._integers += inner + [vector >> lane_bits for vector in stage.outer]
        for gate, (before, live_bits) in zip(stage.gates, pairwise(stage.live_bits), strict=True):
            self._add_gate(gate, live_bits - lane_bits, len(inner), live_bits > before)
            vectors = 2 ** (live_bits - lane_bits + len(stage.outer))
            self.work += 50 + (5 if gate.axes == UNITARY else 3) * vectors
        contiguous = inner == build_unit_vectors(len(inner))
        self.stages.append(
            records.StageRecord(
                first, len(self.gates), len(inner), len(stage.outer), steps, contiguous
            )
        )

    def _add_gate(self, gate: FusedGate, live_bits: int, block_bits: int, grows: bool) -> None:
        partner, lane_swap = divmod(gate.x, 1 << self._lane_bits)
        live, between_blocks = (1 << live_bits) - 1, -1 << block_bits
        masks = [(z >> self._lane_bits) & (live | between_blocks) for _, z, _ in gate.rotations]
        is_unitary = gate.axes == UNITARY
        pairing = records.ACROSS_VECTORS_AND_LANES if lane_swap else records.ACROSS_VECTORS
        directions = build_unit_vectors(live_bits)
        if partner:
            # Visit the vectors of even parity under this mask. A Z mask then has a fixed sign.
            parity_mask = next(
                (m & live for m in masks if compute_parity(m & partner)),
                isolate_lowest_bit(partner),
            )
            if grows and is_unitary and not lane_swap:
                parity_mask, pairing = isolate_highest_bit(partner), records.INTO_ZEROS
            pivot = isolate_lowest_bit(parity_mask)
            directions = [d ^ pivot if d & parity_mask else d for d in directions if d != pivot]
            masks = [mask ^ parity_mask if mask & pivot else mask for mask in masks]
        signs = Span()
        entries = [signs.add(mask) for mask in masks]
        inner, outer = _compute_gray_steps(tuple(directions), tuple(signs.basis))

        first_rotation, steps = len(self._rotations), len(self._integers)
        self._integers += inner + outer + [mask >> block_bits for mask in signs.basis]
        for rotation, entry in zip(gate.rotations, entries, strict=True):
            self._add_rotation(rotation, entry, rotation.z % (1 << self._lane_bits), gate.readout)
        entry_size = records.UNITARY_ENTRY_SIZE if is_unitary else records.ENTRY_SIZE
        self.gates.append(
            records.GateRecord(
                axes=gate.axes,
                pairing=int(pairing if partner else records.IN_LANES),
                partner=partner,
                lane_swap=lane_swap,
                inner_bits=len(inner),
                outer_bits=len(outer),
                steps=steps,
                table_bits=len(signs),
                table=self._allocate_scratch(entry_size << len(signs)),
                column_mask=compute_rotation_column_mask(gate.rotations),
                first_rotation=first_rotation,
                end_rotation=len(self._rotations),
            )
        )

    def _lay_out_initial_state(self, fused: FusedCircuit) -> dict[str, int]:
        """Return the fields of `PlanRecord` that describe the initial state."""
        factors, first_terms, shift = [], [], 0
        for _, (first, *others) in fused.start:
            column = 1 + first.row_column
            if first.row_column == ONE:
                column = 1 + self.num_row_columns + self.num_outputs + first.shared_column
            factors += [column, shift, len(others)]
            first_terms.append(first)
            shift += len(others).bit_length()
        self._arrays["factors_address"] = np.array(factors, np.int64)
        self.work += 2 * self.rows_per_state * bool(factors) << fused.start_bits
        start_column_mask = compute_rotation_column_mask([Rotation(0, 0, tuple(first_terms))])
        return {
            "start_bits": shift,
            "start_column_mask": start_column_mask,
            "num_factors": len(first_terms),
        }

    def _lay_out_outcomes(
        self, projectors: Projectors | None, fused: FusedCircuit
    ) -> dict[str, int]:
        """Return the fields of `PlanRecord` that describe probabilities or amplitudes."""

        def to_offset(index: int) -> int:
            return 2 * self.lanes * index if self.rows_in_lanes else index + (index & -self.lanes)

        offsets, steps = np.empty(0, np.int64), list[int]()
        if projectors:
            outcomes = projectors.outcomes
            offsets, steps = compute_cosets(
                fused.outcome_masks, fused.num_bits, outcomes, to_offset
            )
        self._arrays |= {
            "offsets_address": offsets,
            "unmeasured_steps_address": np.array([*steps, 0], np.int64),
        }
        self.work += 3 * self.rows_per_state * len(offsets) << len(steps)
        return {"num_outcomes": len(offsets), "unmeasured_bits": len(steps)}


@lru_cache(4096)
def _compute_gray_steps(
    directions: tuple[int, ...], sign_masks: tuple[int, ...]
) -> tuple[list[int], list[int]]:
    """Return a basis of `directions`: the steps that keep the table entry, and those changing it.

    A step is the XOR between two positions: of the vector index, and above it of the entry.
    """
    shift = records.ENTRY_SHIFT
    steps = Span(
        compute_parities(direction, sign_masks) << shift | direction for direction in directions
    )
    basis = steps.compute_echelon_basis()
    return [step for step in basis if not step >> shift], [step for step in basis if step >> shift]
