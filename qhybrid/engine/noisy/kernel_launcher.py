"""Calls of the noisy kernels on tensors."""

import threading
from array import array
from collections.abc import Sequence

import numpy as np
import psutil
import torch
from torch import Tensor

from qhybrid.engine.compiler.fusion import ROWS, SHARED
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.engine.cpu.threads import get_available_thread_count, run_on_threads
from qhybrid.engine.noisy.fusion import TransferPass
from qhybrid.engine.noisy.plan import TransferPlan, build_schedule, compute_state_sizes
from qhybrid.engine.noisy.records import JobRecord
from qhybrid.engine.noisy.worker import compile_worker
from qhybrid.engine.simulator import InvalidAngleError, require_memory
from qhybrid.program.angles import AngleMap

# The multiply-adds that amortize a chunk.
_MIN_CHUNK_WORK = 50_000
# The fixed overhead of a row block, in multiply-adds.
_ROW_BLOCK_OVERHEAD = 200
_MAX_CHUNKS = 32
# Bounds the rounding error of the sums within a chunk.
_MAX_ROW_BLOCKS_PER_CHUNK = 512
# Allocation costs as much as the passes, so scratch up to this size is reused by the next call.
_MAX_CACHED_SCRATCH_BYTES = 2**28
_CACHE_LINE = 64
# Outside scratch: two row blocks each of final states, observables and their gradients.
_STATES_OUTSIDE_SCRATCH = 6

_SAW_BAD_ANGLE = JobRecord._fields.index("saw_bad_angle")
_PRECISIONS = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}
_thread_cache = threading.local()


def count_row_blocks(count: int, like: Tensor) -> int:
    """Return the number of SIMD vectors that hold `count` lanes at the precision of `like`."""
    return -(-count * like.itemsize // VECTOR_BYTES)


def round_up_to_lanes(count: int, like: Tensor) -> int:
    """Round `count` up to a multiple of the SIMD width."""
    return count_row_blocks(count, like) * VECTOR_BYTES // like.itemsize


def pad_to_lanes(matrix: Tensor) -> Tensor:
    """Return `matrix`, contiguous, with zero columns up to a multiple of the SIMD width."""
    count = matrix.shape[1]
    return torch.constant_pad_nd(matrix, (0, round_up_to_lanes(count, matrix) - count)).contiguous()


def require_transfer_memory(description: str, transfers: Sequence[TransferPass]) -> None:
    """Raise `MemoryError` if differentiating one row block exceeds the free memory."""
    sizes = compute_state_sizes(transfers)
    require_memory(
        description,
        (build_schedule(sizes, 0).size + _STATES_OUTSIDE_SCRATCH * max(sizes)) * VECTOR_BYTES,
        "Use fewer qubits or layers, or qh.Aer with shots, which needs no density matrix",
    )


class TransferSequence:
    """Transfer matrices that are applied in sequence to a separate state in each lane.

    The arguments are those of `TransferPlan`.

    Attributes:
        size: The number of values in a final state.
        column_mask: The kinds of column that the final state depends on.
    """

    def __init__(
        self, transfers: Sequence[TransferPass], angles: AngleMap, takes_rows: bool
    ) -> None:
        self._plan = TransferPlan(transfers, angles, takes_rows)
        self.size, self.column_mask = self._plan.sizes[-1], self._plan.column_mask
        self._work = _ROW_BLOCK_OVERHEAD + int(
            sum(transfer.estimate_cost() for transfer in transfers)
        )
        self._free_bytes = psutil.virtual_memory().available

    def forward(self, rows: Tensor, shared: Tensor, initial_states: Tensor | None = None) -> Tensor:
        """Return the final states, with shape `(size, padded rows)`.

        Args:
            rows: The row columns, `(rows, columns)`.
            shared: The shared columns.
            initial_states: Shape `(initial size, padded rows)`. Default: the scalar 1.
        """
        final_states = rows.new_empty(self.size, round_up_to_lanes(rows.shape[0], rows))
        if self._run_job(
            0, self._count_chunks(rows), rows, shared, initial_states, final_states, None, None
        ):
            raise InvalidAngleError
        return final_states

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        initial_states: Tensor | None,
        final_states: Tensor,
        gradient_mask: int,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradients of the columns in both `gradient_mask` and `column_mask`.

        `final_states` holds the gradients of the final states, and is overwritten with the states.
        """
        chunks, gradient_mask = self._count_chunks(rows), gradient_mask & self.column_mask
        grad_rows = rows.new_empty(rows.shape) if gradient_mask & ROWS else None
        chunk_gradients = (
            rows.new_empty(chunks, shared.shape[0]) if gradient_mask & SHARED else None
        )
        self._run_job(
            gradient_mask,
            chunks,
            rows,
            shared,
            initial_states,
            final_states,
            grad_rows,
            chunk_gradients,
        )
        return grad_rows, None if chunk_gradients is None else chunk_gradients.sum(0)

    def _count_chunks(self, rows: Tensor) -> int:
        block_count = count_row_blocks(rows.shape[0], rows)
        amortized_count = min(block_count * self._work // _MIN_CHUNK_WORK, block_count, _MAX_CHUNKS)
        return max(amortized_count, -(-block_count // _MAX_ROW_BLOCKS_PER_CHUNK), 1)

    def _run_job(
        self, gradient_mask: int, chunks: int, rows: Tensor, *tensors: Tensor | None
    ) -> bool:
        """Run a job with `tensors` in the order of `JobRecord`. Return True on an invalid angle."""
        plan_address, vectors = self._plan.get_record(gradient_mask)
        fitting_count = self._free_bytes // (2 * vectors * VECTOR_BYTES)
        threads = (
            max(1, min(chunks, get_available_thread_count(), fitting_count)) if chunks > 1 else 1
        )
        scratch = _get_scratch(threads * vectors * VECTOR_BYTES + _CACHE_LINE)
        scratch_address = -(-scratch.data_ptr() // _CACHE_LINE) * _CACHE_LINE
        addresses = (0 if tensor is None else tensor.data_ptr() for tensor in (rows, *tensors))
        job = array(
            "q", (0, 0, 0, plan_address, rows.shape[0], chunks, scratch_address, *addresses)
        )
        worker = compile_worker(_PRECISIONS[rows.itemsize])
        cycles = count_row_blocks(rows.shape[0], rows) * self._work
        run_on_threads(worker, job.buffer_info()[0], threads, cycles)
        return bool(job[_SAW_BAD_ANGLE])


def _get_scratch(size: int) -> Tensor:
    cached = getattr(_thread_cache, "scratch", None)
    if cached is not None and cached.shape[0] >= size:
        return cached
    scratch = torch.empty(size, dtype=torch.uint8, device="cpu")
    if size <= _MAX_CACHED_SCRATCH_BYTES:
        _thread_cache.scratch = scratch
    return scratch
