"""Partitioning of a batch into work items for the threads; see `records.JobRecord`."""

from collections.abc import Sequence
from typing import NamedTuple

from qhybrid.engine.compiler.gf2 import isolate_highest_bit
from qhybrid.engine.cpu.base_plan import CpuPlan
from qhybrid.engine.cpu.worker import count_steps

# The forward-pass cycles that amortize a work item, or waking a thread.
_MIN_WORK_ITEM_CYCLES = 30_000
_MAX_WORK_ITEMS = 64
# Bounds the rounding error of the sums within a chunk.
_MAX_CHUNK_ROWS = 4096
# Keeps the rows of a chunk in cache across all cones.
_MAX_CHUNK_ROWS_FOR_CONES = 256
# From this many states on, it is faster to give each thread separate states.
_MIN_STATES_WITHOUT_SLICING = 16


class WorkPartition(NamedTuple):
    """The work items of a batch, which do not depend on the available threads.

    `work` is in cycles of a forward pass, and `threads` is the number of threads that it
    amortizes. The other fields are as in `JobRecord`.
    """

    work: int
    threads: int
    rows_per_unit: int
    chunks: int
    bands: int
    slice_bits: int


def partition_work(plans: Sequence[CpuPlan], groups: int, row_count: int) -> WorkPartition:
    """Partition `groups * row_count` rows of `plans`, in powers of two for even load balancing."""
    work = sum(-(-row_count // plan.rows_per_state) * plan.work for plan in plans)
    first, rows_per_unit = plans[0], max(plan.rows_per_state for plan in plans)
    item_count = min(work // _MIN_WORK_ITEM_CYCLES, _MAX_WORK_ITEMS) or 1
    units, bands, slice_bits = -(-row_count // rows_per_unit), 1, 0
    if len(plans) > 1:
        chunks = -(-row_count // _MAX_CHUNK_ROWS_FOR_CONES) or 1
        chunks = max(chunks, isolate_highest_bit(min(item_count, units // 8) or 1))
        bands = isolate_highest_bit(min(item_count // (chunks * groups or 1), len(plans)) or 1)
    elif slice_bits := _select_slice_bits(first, groups * row_count):
        chunks, bands = row_count, 1 << slice_bits
    else:
        # Each chunk ends by backpropagating its tables, which costs about one narrow state.
        max_chunks = (
            units if first.work >= _MIN_WORK_ITEM_CYCLES else min(units, max(units // 8, 4))
        )
        chunks = max(
            isolate_highest_bit(min(item_count, max_chunks) or 1), -(-row_count // _MAX_CHUNK_ROWS)
        )
    threads = min(groups * work // _MIN_WORK_ITEM_CYCLES, groups * chunks * bands) or 1
    return WorkPartition(groups * work, threads, rows_per_unit, chunks, bands, slice_bits)


def _select_slice_bits(plan: CpuPlan, state_count: int) -> int:
    """Return log2 of the slices per state, which is 0 unless threads should share each state."""
    if plan.rows_in_lanes or not 0 < state_count < _MIN_STATES_WITHOUT_SLICING:
        return 0
    # Each step must amortize its barrier, by a margin that grows with the state count.
    items_per_step = plan.work // (count_steps(len(plan.stages)) * _MIN_WORK_ITEM_CYCLES)
    if items_per_step < state_count**2:
        return 0
    blocks = 1 << max(stage.outer_bits for stage in plan.stages)
    return min(2 * items_per_step, blocks, _MAX_WORK_ITEMS).bit_length() - 1
