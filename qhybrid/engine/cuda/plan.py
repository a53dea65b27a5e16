"""The layout of a light cone's fused gates as tables for the CUDA kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from qhybrid.engine.compiler.cache_blocking import plan_stages
from qhybrid.engine.compiler.fusion import (
    FusedCircuit,
    compute_rotation_column_mask,
    find_first_dependent_gates,
    get_rotation_axis,
)

# A block lives in the registers of one thread block. Wider states go through global memory.
_MAX_UNBLOCKED_BITS = 12
_BLOCK_BITS = 10
_CONTIGUOUS_BITS = 3
# Narrower states are padded, which saves compiling kernels for them.
_MIN_BITS = 3

# The columns of the three tables. A Z mask takes two: within a block, and between blocks.
GATE_AXES, GATE_X, GATE_Z, _, FIRST_ROTATION, END_ROTATION, GATE_SIZE = range(7)
ROTATION_AXIS, ROTATION_Z, _, FIRST_TERM, END_TERM, ROTATION_SIZE = range(6)
ROW_COLUMN, SHARED_COLUMN, TERM_SIZE = range(3)


class StageSpan(NamedTuple):
    """The gates of one launch, which runs `2**outer_bits` blocks of each row."""

    first_gate: int
    end_gate: int
    outer_bits: int
    basis: int
    """The offset of its inner and then its outer vectors in `CudaPlan.bases`."""


class CudaPlan:
    """The tensors that describe one shape of cone at one precision, on one device.

    Attributes:
        integers: The concatenated tables of gates, rotations and terms. Their `FIRST_*` and
            `END_*` columns are offsets into it.
        factors: The factor of the term at offset `k` is at `k // TERM_SIZE`.
        bases: The inner and then the outer vectors of each stage.
    """

    def __init__(self, fused: FusedCircuit, dtype: torch.dtype, device: torch.device) -> None:
        self.num_bits = max(fused.num_bits, _MIN_BITS)
        self.block_bits = _BLOCK_BITS if self.num_bits > _MAX_UNBLOCKED_BITS else self.num_bits
        stages = plan_stages(fused.gates, block_bits=self.block_bits, low_bits=_CONTIGUOUS_BITS)
        gates = [gate for stage in stages for gate in stage.gates]
        rotations = [rotation for gate in gates for rotation in gate.rotations]
        terms = [term for rotation in rotations for term in rotation.terms]
        self.num_operations = len(gates)
        self.num_gates = sum(not gate.readout for gate in gates)
        unitary_gates = gates[: self.num_gates]
        self.first_dependent_gates = find_first_dependent_gates(
            [compute_rotation_column_mask(gate.rotations) for gate in unitary_gates]
        )

        self.stages: list[StageSpan] = []
        bases: list[int] = []
        for stage in stages:
            first = self.stages[-1].end_gate if self.stages else 0
            end = first + len(stage.gates)
            self.stages.append(StageSpan(first, end, len(stage.outer), len(bases)))
            bases += stage.inner + stage.outer

        integers: list[int] = []
        offset = GATE_SIZE * len(gates)
        for gate in gates:
            end = offset + ROTATION_SIZE * len(gate.rotations)
            integers += [gate.axes, gate.x, *self._split_mask(gate.z), offset, end]
            offset = end
        first_term = offset
        for rotation in rotations:
            end = offset + TERM_SIZE * len(rotation.terms)
            integers += [get_rotation_axis(rotation), *self._split_mask(rotation.z), offset, end]
            offset = end
        integers += [column for term in terms for column in term[1:]]
        factors = [0.0] * (first_term // TERM_SIZE) + [term.factor for term in terms]

        self.integers: Tensor = torch.tensor(integers, dtype=torch.int32, device=device)
        self.factors: Tensor = torch.tensor(factors, dtype=dtype, device=device)
        self.bases: Tensor = torch.tensor(bases, dtype=torch.int64, device=device)

    def _split_mask(self, mask: int) -> tuple[int, int]:
        return mask % (1 << self.block_bits), mask >> self.block_bits
