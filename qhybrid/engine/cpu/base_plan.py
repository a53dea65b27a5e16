"""The base of all CPU plans: records of angles and columns, and their offsets in scratch."""

from functools import cache

import numpy as np

from qhybrid.engine.compiler.fusion import find_first_dependent_gates, get_rotation_axis
from qhybrid.engine.compiler.gf2 import compute_parity
from qhybrid.engine.compiler.partitioning import LightCone
from qhybrid.engine.compiler.synthesis import Rotation
from qhybrid.engine.cpu import records
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.program.angles import ONE

# Keeps a state and its adjoint from sharing cache sets.
_STATE_PADDING = 22
_DTYPES = {
    record: records.build_record_dtype(record)
    for record in (
        records.TermRecord,
        records.RotationRecord,
        records.GateRecord,
        records.StageRecord,
    )
}


class CpuPlan:
    """The kernel records of one cone shape at one precision.

    Attributes:
        address: The address of its `PlanRecord`.
        state_size: The size of a state, in real vectors.
        work: The estimated processor cycles of a forward pass over one state.
        scratch_size: The size of a worker's scratch memory, in real vectors.
        tables_size: The size of the part of scratch that precedes the state and its adjoint.
    """

    def __init__(self, cone: LightCone, dtype: np.dtype, rows_in_lanes: bool) -> None:
        self._dtype, self.lanes = dtype, VECTOR_BYTES // dtype.itemsize
        self.rows_in_lanes = rows_in_lanes
        self.rows_per_state = self.lanes if rows_in_lanes else 1
        self.num_row_columns = len(cone.row_columns)
        self.num_shared_columns = len(cone.shared_columns)
        self.num_outputs = len(cone.outputs)
        self.work = self.scratch_size = 0
        self.gates: list[records.GateRecord] = []
        self.stages: list[records.StageRecord] = []
        self._terms: list[records.TermRecord] = []
        self._rotations: list[records.RotationRecord] = []
        self._integers: list[int] = []
        self._arrays: dict[str, np.ndarray] = {}

    def _allocate_scratch(self, vectors: int) -> int:
        self.scratch_size += vectors
        return self.scratch_size - vectors

    def _add_rotation(self, rotation: Rotation, entry: int, lane_signs: int, readout: bool) -> None:
        row_start = 1 + self.num_row_columns * readout
        shared_start = 1 + self.num_row_columns + self.num_outputs
        first = len(self._terms)
        self._terms += [
            records.TermRecord(
                factor,
                0 if row == ONE else row_start + row,
                0 if shared == ONE else shared_start + shared,
            )
            for factor, row, shared in rotation.terms
        ]
        varies = any(term.row_column != ONE for term in rotation.terms)
        scratch = self._allocate_scratch(records.ROTATION_SIZE)
        self._rotations.append(
            records.RotationRecord(
                get_rotation_axis(rotation),
                entry,
                lane_signs,
                varies,
                first,
                len(self._terms),
                scratch,
            )
        )
        self.work += 20 * varies * self.rows_in_lanes

    def _pack_records(
        self, state_size: int, num_gates: int, block_size: int = 0, **io_fields: int
    ) -> None:
        """Build the `PlanRecord`. `io_fields` describe the initial state and the outcomes."""
        self.state_size, self.num_gates = state_size, num_gates
        column_masks = [gate.column_mask for gate in self.gates[:num_gates]]
        self.first_dependent_gates = [
            0 if gradient_mask & io_fields.get("start_column_mask", 0) else first
            for gradient_mask, first in enumerate(find_first_dependent_gates(column_masks))
        ]
        # The kernels hold only addresses, so the plan keeps the arrays alive.
        self._arrays |= {
            "terms_address": np.array(self._terms, _DTYPES[records.TermRecord]),
            "rotations_address": np.array(self._rotations, _DTYPES[records.RotationRecord]),
            "gates_address": np.array(self.gates, _DTYPES[records.GateRecord]),
            "stages_address": np.array(self.stages, _DTYPES[records.StageRecord]),
            # Loops read one step past their last.
            "integers_address": np.array([*self._integers, 0], np.int64),
            "signs_address": _get_lane_signs(self.lanes, self._dtype),
            "first_gates_address": np.array(self.first_dependent_gates, np.int64),
        }
        num_columns = 1 + self.num_row_columns + self.num_outputs + self.num_shared_columns
        self.work += 2 * self.lanes * self.rows_in_lanes * (self.num_row_columns + self.num_outputs)
        record = records.PlanRecord(
            **{field: array.ctypes.data for field, array in self._arrays.items()},
            **io_fields,
            num_gates=self.num_gates,
            num_operations=len(self.gates),
            num_stages=len(self.stages),
            num_row_columns=self.num_row_columns,
            num_shared_columns=self.num_shared_columns,
            num_outputs=self.num_outputs,
            rows_in_lanes=self.rows_in_lanes,
            state_size=self.state_size,
            columns=self._allocate_scratch(num_columns),
            column_gradients=self._allocate_scratch(num_columns),
            excess=self._allocate_scratch(1),
            small_size=self.scratch_size,
            state_block=self._allocate_scratch(block_size + _STATE_PADDING),
            adjoint_block=self._allocate_scratch(block_size + _STATE_PADDING),
            state=self._allocate_scratch(self.state_size + _STATE_PADDING),
            adjoint=self._allocate_scratch(self.state_size),
        )
        self.tables_size = record.state
        self._record = np.array(record, np.int64)
        self.address = self._record.ctypes.data


@cache
def _get_lane_signs(lanes: int, dtype: np.dtype) -> np.ndarray:
    """Return the lane signs: row `z` for the Z mask `z`, and row `z + lanes` for its negation."""
    rows = range(2 * lanes)
    return np.array(
        [[1 - 2 * compute_parity(z & (k | lanes)) for k in range(lanes)] for z in rows], dtype
    )
