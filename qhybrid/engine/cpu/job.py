"""Kernel calls for tensors of fixed shapes.

Everything that the shapes determine is precomputed, because call overhead dominates small batches.
"""

from array import array
from collections.abc import Sequence
from itertools import product
from struct import Struct
from typing import Any

import numpy as np
from torch import Tensor

from qhybrid.engine.cpu.base_plan import CpuPlan
from qhybrid.engine.cpu.records import ConeRecord, JobRecord
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.engine.cpu.threads import get_available_thread_count, run_on_threads
from qhybrid.engine.cpu.work_partition import partition_work
from qhybrid.engine.cpu.worker import count_steps
from qhybrid.engine.simulator import InvalidAngleError, get_batch_shape

# Saving the final states is faster than recomputing them from this many cycles, up to this size.
_MIN_CYCLES_TO_SAVE_STATES = 8000
_MAX_SAVED_STATE_BYTES = 2**25
# Scratch up to this size is appended to the record, which avoids allocating a tensor.
_MAX_INLINE_SCRATCH_BYTES = 2**15

_NEXT_WORK_ITEM = JobRecord._fields.index("next_work_item")
_SAW_BAD_ANGLE = JobRecord._fields.index("saw_bad_angle")
_END_WORK_ITEM = JobRecord._fields.index("end_work_item")
_STEP = JobRecord._fields.index("step")
_GRADIENT_MASK = JobRecord._fields.index("gradient_mask")
_RECORD_BYTES = 8 * len(JobRecord._fields)
_set_call_fields = Struct(f"{len(JobRecord._fields) - _GRADIENT_MASK}q").pack_into


class KernelJob:
    """The `JobRecord` for one shape of row columns and one of shared columns.

    Args:
        worker: The compiled kernels.
        plans: The plan of each cone.
        column_addresses: The addresses of each cone's three arrays of column indices.
        rows: Row columns of the job's shape.
        shared: Shared columns of the job's shape.
        output_width: The number of floats in a row of outputs.
        max_states: The number of states that fit in memory together.

    Attributes:
        output_shape: Has a first axis of bands to sum over, if `sums_outputs`.
        row_shape: The shape of the row gradients, with such an axis if `sums_rows`.
        shared_shape: The shape of the shared gradients. Sum over axis -2 if `sums_shared`.
        saved_float_count: The size of the final states, or 0 if they are recomputed.
    """

    def __init__(
        self,
        worker: Any,
        plans: Sequence[CpuPlan],
        column_addresses: Sequence[Sequence[int]],
        rows: Tensor,
        shared: Tensor,
        output_width: int,
        max_states: int,
    ) -> None:
        groups, count, rows_differ, leading = get_batch_shape(rows, shared)
        self._worker, self._lanes, first = worker, plans[0].lanes, plans[0]
        cones, saved_sizes = [], [0, 0]
        for plan, addresses in zip(plans, column_addresses, strict=True):
            cones.append(ConeRecord._make((plan.address, *addresses, *saved_sizes)))
            saved_sizes[not plan.rows_in_lanes] += plan.state_size
        self._cones = np.array(cones, np.int64)
        work, threads, rows_per_unit, chunks, bands, slice_bits = partition_work(
            plans, groups, count
        )
        vectors = groups * (saved_sizes[0] * -(-count // self._lanes) + saved_sizes[1] * count)
        saves_states = (
            work >= _MIN_CYCLES_TO_SAVE_STATES and vectors * VECTOR_BYTES <= _MAX_SAVED_STATE_BYTES
        )
        self.saved_float_count = vectors * self._lanes * saves_states

        # An outcome is written once, by the slice that has it.
        self.sums_outputs = bands > 1 and first.num_outputs > 0
        self.sums_rows, self.sums_shared = bands > 1, chunks * bands > 1
        self.output_shape = (*[bands] * self.sums_outputs, *leading, output_width)
        self.row_shape = (*[bands] * self.sums_rows, *leading, rows.shape[-1])
        *group_shape, shared_width = shared.shape
        self.shared_shape = (*group_shape, *[chunks * bands] * self.sums_shared, shared_width)

        self._last_size = max(plan.scratch_size for plan in plans)
        self._slices, self._steps = bands * bool(slice_bits), count_steps(len(first.stages))
        self._threads = min(threads, self._slices or max_states)
        self._call_cycles = work // (groups * count * self._steps) if slice_bits else work
        self._record = record = JobRecord(
            end_work_item=groups * chunks * bands,
            slice_bits=slice_bits,
            cones_address=self._cones.ctypes.data,
            num_cones=len(plans),
            rows_per_unit=rows_per_unit,
            groups=groups,
            rows=count,
            rows_differ_by_group=rows_differ,
            chunks=chunks,
            bands=bands,
            row_width=rows.shape[-1],
            shared_width=shared_width,
            output_width=output_width,
            scratch_size=first.tables_size if slice_bits else self._last_size,
        )
        size = (self._last_size + 1) * VECTOR_BYTES
        self._is_small = self._threads == 1 and not slice_bits and size <= _MAX_INLINE_SCRATCH_BYTES
        self._blank = array(
            "q", np.array(record, np.int64).tobytes() + bytes(size * self._is_small)
        )

    def run(self, gradient_mask: int, rows: Tensor, *addresses: int) -> None:
        """Run the kernels. `addresses` are the fields of `JobRecord` from `shared_address` on."""
        job = self._blank[:]
        address = job.buffer_info()[0]
        if self._is_small:
            scratch_address = address + _RECORD_BYTES + VECTOR_BYTES & -VECTOR_BYTES
            _set_call_fields(
                job, 8 * _GRADIENT_MASK, gradient_mask, scratch_address, rows.data_ptr(), *addresses
            )
            self._worker.ctypes(address)
        else:
            threads = min(self._threads, get_available_thread_count())
            other_workers_size = ((self._slices or threads) - 1) * self._record.scratch_size
            scratch = rows.new_empty((other_workers_size + self._last_size) * self._lanes)
            scratch_address = scratch.data_ptr()
            _set_call_fields(
                job, 8 * _GRADIENT_MASK, gradient_mask, scratch_address, rows.data_ptr(), *addresses
            )
            if slices := self._slices:
                for first, step in product(
                    range(0, job[_END_WORK_ITEM], slices), range(self._steps)
                ):
                    job[_NEXT_WORK_ITEM], job[_END_WORK_ITEM], job[_STEP] = (
                        first,
                        first + slices,
                        step,
                    )
                    run_on_threads(self._worker, address, threads, self._call_cycles)
            else:
                run_on_threads(self._worker, address, threads, self._call_cycles)
        if job[_SAW_BAD_ANGLE] and not gradient_mask:
            raise InvalidAngleError
