"""The layout of a sequence of transfer matrices as records for the kernels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from qhybrid.engine.compiler.fusion import ROWS, compute_column_mask
from qhybrid.engine.cpu.records import TermRecord, build_record_dtype
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.engine.noisy import records
from qhybrid.engine.noisy.fusion import TransferPass
from qhybrid.engine.noisy.recomputation import RecomputationSchedule, ScheduledOperation
from qhybrid.engine.noisy.transfer_matrices import Frequency
from qhybrid.program.angles import ONE, AngleMap

# The memory per thread for consecutive saved states. Above it, states are recomputed.
_MAX_SAVED_STATE_BYTES = 2**26
_MAX_INNER_POSITIONS = 256
# Long strides get one cache line more, or all the values of a matrix would share a cache set.
_MIN_PADDED_STRIDE = 64
_PADDING = 2


class _PassLayout(NamedTuple):
    """The integer arrays of the forward and backward `OperationRecord` of one pass."""

    forward_lines: np.ndarray
    backward_lines: np.ndarray
    before: np.ndarray
    after: np.ndarray
    shape: tuple[int, int]
    num_outer: int
    num_inner: int
    column_mask: int


def compute_state_sizes(transfers: Sequence[TransferPass]) -> list[int]:
    """Return the size in vectors of the state before each pass, and after the last."""
    return [strides[-1] for strides in _compute_strides(transfers)]


def build_schedule(sizes: Sequence[int], first: int | None) -> RecomputationSchedule:
    """Return the `RecomputationSchedule` that respects the memory limit for saved states."""
    return RecomputationSchedule(sizes, first, _MAX_SAVED_STATE_BYTES // VECTOR_BYTES)


class TransferPlan:
    """The kernel records of a sequence of passes, valid for both precisions.

    Args:
        transfers: The passes, in execution order.
        angles: The terms of the slots that the transfers depend on.
        takes_rows: Whether a lane holds a row instead of an observable.
    """

    def __init__(
        self, transfers: Sequence[TransferPass], angles: AngleMap, takes_rows: bool
    ) -> None:
        self.sizes = compute_state_sizes(transfers)
        self._angles = angles
        self._widths = angles.num_row_columns * takes_rows, angles.num_shared_columns
        self._num_columns = 1 + sum(self._widths)
        # The columns, their gradients and the excess come first.
        self._scratch_size = 2 * self._num_columns + 1
        self._terms: list[TermRecord] = []
        self._components: list[records.ComponentRecord] = []
        self._coefficients: list[records.CoefficientRecord] = []

        strides = _compute_strides(transfers)
        column_masks = [
            self._compute_column_mask(transfer.series.collect_slots()) for transfer in transfers
        ]
        steps, spans = {}, []
        for varies in (0, ROWS):
            first = len(self._components), self._scratch_size
            for k in (
                k for k, column_mask in enumerate(column_masks) if column_mask & ROWS == varies
            ):
                steps[k] = self._add_pass(transfers[k], strides[k], strides[k + 1], column_masks[k])
            spans.append(
                records.SpanRecord(first[0], len(self._components), first[1], self._scratch_size)
            )
        self._steps = [steps[k] for k in range(len(transfers))]
        self.column_mask = reduce(int.__or__, column_masks, 0)
        # The kernels hold only addresses, so the plan keeps the arrays alive.
        self._arrays = {
            "terms_address": _build_record_array(self._terms, TermRecord),
            "components_address": _build_record_array(self._components, records.ComponentRecord),
            "coefficients_address": _build_record_array(
                self._coefficients, records.CoefficientRecord
            ),
            "spans_address": _build_record_array(spans, records.SpanRecord),
        }
        self._packed: dict[int, tuple[tuple[int, int], np.ndarray, np.ndarray]] = {}

    def get_record(self, gradient_mask: int) -> tuple[int, int]:
        """Return the address of the `PlanRecord` for `gradient_mask`, and its `scratch_size`."""
        if gradient_mask not in self._packed:
            self._packed.setdefault(gradient_mask, self._pack_record(gradient_mask))
        return self._packed[gradient_mask][0]

    def _pack_record(self, gradient_mask: int) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
        first = next(
            (k for k, step in enumerate(self._steps) if step.column_mask & gradient_mask), None
        )
        pass_schedule = build_schedule(self.sizes, first)
        operations = _build_record_array(
            [
                self._build_operation_record(operation, gradient_mask)
                for operation in pass_schedule.operations
            ],
            records.OperationRecord,
        )
        record = records.PlanRecord(
            **{field: array.ctypes.data for field, array in self._arrays.items()},
            operations_address=operations.ctypes.data,
            num_operations=len(operations),
            forward_count=pass_schedule.forward_count,
            gradient_mask=gradient_mask * (first is not None),
            num_row_columns=self._widths[0],
            num_shared_columns=self._widths[1],
            columns=0,
            column_gradients=self._num_columns,
            excess=2 * self._num_columns,
            start=self._scratch_size + pass_schedule.start,
            start_size=self.sizes[0],
            final=self._scratch_size + pass_schedule.final,
            adjoint=self._scratch_size + pass_schedule.adjoint,
            final_size=self.sizes[-1],
            # Threads must not share a cache line.
            scratch_size=self._scratch_size + pass_schedule.size + _PADDING,
        )
        packed = np.array(record, np.int64)
        return (packed.ctypes.data, record.scratch_size), packed, operations

    def _build_operation_record(
        self, operation: ScheduledOperation, gradient_mask: int
    ) -> records.OperationRecord:
        step, state = self._steps[operation.step], records.NO_STATE
        if operation.state is None:
            lines, count, sources, targets = (
                step.forward_lines,
                step.shape[0],
                step.before,
                step.after,
            )
        else:
            lines, count, sources, targets = (
                step.backward_lines,
                step.shape[1],
                step.after,
                step.before,
            )
            if step.column_mask & gradient_mask:
                state = self._scratch_size + operation.state
        return records.OperationRecord(
            *(lines.ctypes.data, count, step.num_outer, step.num_inner),
            *(sources.ctypes.data, targets.ctypes.data),
            *(self._scratch_size + operation.source, self._scratch_size + operation.target, state),
        )

    def _compute_column_mask(self, slots: set[int]) -> int:
        return compute_column_mask(self._angles.terms[slot] for slot in slots)

    def _add_pass(
        self, transfer: TransferPass, before: list[int], after: list[int], column_mask: int
    ) -> _PassLayout:
        qubits, components = transfer.series
        pattern = transfer.series.compute_sparsity()
        entries = self._scratch_size + records.ENTRY_SIZE * (
            pattern.cumsum().reshape(pattern.shape) - 1
        )
        self._scratch_size += records.ENTRY_SIZE * int(pattern.sum())
        for frequency, matrix in components.items():
            # A component and its omitted conjugate sum to twice the real part.
            if not frequency or frequency[0][1] > 0:
                self._add_component(frequency, matrix * (2 if frequency else 1), entries)

        shape = transfer.after
        inner: list[int] = []
        outer: list[int] = []
        for qubit in (q for q, size in enumerate(shape) if size > 1 and q not in qubits):
            is_full = math.prod(shape[q] for q in inner) >= _MAX_INNER_POSITIONS
            (outer if is_full else inner).append(qubit)
        rows, columns = (
            _compute_offsets(qubits, shape, after),
            _compute_offsets(qubits, transfer.before, before),
        )
        return _PassLayout(
            forward_lines=_encode_sparse_rows(pattern, entries, rows, columns),
            backward_lines=_encode_sparse_rows(pattern.T, entries.T, columns, rows),
            before=_compute_positions(outer, inner, shape, before),
            after=_compute_positions(outer, inner, shape, after),
            shape=(len(rows), len(columns)),
            num_outer=math.prod(shape[qubit] for qubit in outer),
            num_inner=math.prod(shape[qubit] for qubit in inner),
            column_mask=column_mask,
        )

    def _add_component(self, frequency: Frequency, matrix: np.ndarray, entries: np.ndarray) -> None:
        factors: dict[tuple[int, int], float] = defaultdict(float)
        for slot, scale in frequency:
            for factor, row, shared in self._angles.terms[slot]:
                row_column = 0 if row == ONE else 1 + row
                shared_column = 0 if shared == ONE else 1 + self._widths[0] + shared
                factors[row_column, shared_column] += scale * factor
        first_term, first_coefficient = len(self._terms), len(self._coefficients)
        self._terms += [TermRecord(factor, *columns) for columns, factor in factors.items()]
        weights = matrix[matrix != 0]
        self._coefficients += map(
            records.CoefficientRecord, entries[matrix != 0], weights.real, -weights.imag
        )
        column_mask = self._compute_column_mask({slot for slot, _ in frequency})
        self._components.append(
            records.ComponentRecord(
                first_term,
                len(self._terms),
                first_coefficient,
                len(self._coefficients),
                column_mask,
                self._scratch_size,
            )
        )
        self._scratch_size += 2


def _build_record_array(items: Sequence[tuple], record: Any) -> np.ndarray:
    return np.array(items, build_record_dtype(record))


def _compute_strides(transfers: Sequence[TransferPass]) -> list[list[int]]:
    """Return each state's qubit strides, then its size. The first and last state are unpadded."""
    shapes = [transfer.before for transfer in transfers[:1]] + [
        transfer.after for transfer in transfers
    ]
    result = []
    for index, shape in enumerate(shapes or [()]):
        strides = [1]
        for size in shape:
            is_padded = (
                size > 1 and strides[-1] * size >= _MIN_PADDED_STRIDE and 0 < index < len(transfers)
            )
            strides.append(strides[-1] * size + _PADDING * is_padded)
        result.append(strides)
    return result


def _compute_offsets(
    qubits: Sequence[int], shape: tuple[int, ...], strides: list[int]
) -> np.ndarray:
    """Return the offset of each combination of live Paulis. The first qubit varies fastest."""
    steps = [np.arange(shape[qubit]) * strides[qubit] * VECTOR_BYTES for qubit in qubits]
    return reduce(np.add.outer, steps[::-1], np.zeros(1, np.int64)).ravel()


def _compute_positions(
    outer: list[int], inner: list[int], shape: tuple[int, ...], strides: list[int]
) -> np.ndarray:
    offsets = np.concatenate(
        [_compute_offsets(qubits, shape, strides) for qubits in (outer, inner)]
    )
    return np.append(offsets, [offsets[-1]] * (records.GROUP_SIZE - 1))


def _encode_sparse_rows(
    pattern: np.ndarray, entries: np.ndarray, targets: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    integers = []
    for is_nonzero, row_entries, target in zip(
        pattern, entries * VECTOR_BYTES, targets, strict=True
    ):
        integers += [
            ~target,
            *np.column_stack([sources[is_nonzero], row_entries[is_nonzero]]).ravel(),
        ]
    # A negative integer ends a line, the last one too.
    return np.array([*integers, -1], np.int64)
