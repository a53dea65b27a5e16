"""Recursive-bisection recomputation: the order of the passes, and each state's scratch offset.

A channel cannot be inverted stably, so the backward pass needs the states of the forward pass. It
saves them all if they fit in the given capacity. Otherwise it saves the middle one, differentiates
the later half, and recomputes the earlier half. Each bisection costs one state beyond the capacity,
and half a forward pass.
"""

from collections.abc import Sequence
from typing import NamedTuple


class ScheduledOperation(NamedTuple):
    """Pass `step` from offset `source` to `target`: forward on states, or backward on adjoints."""

    step: int
    source: int
    target: int
    state: int | None = None
    """In a backward operation, the offset of the input state of the step."""


class RecomputationSchedule:
    """The operations for one row block. Offsets and sizes are in vectors.

    Args:
        sizes: The size of the state before each step, and after the last.
        first: The earliest step to differentiate, or None for a forward pass only.
        capacity: The memory for saved states.

    Attributes:
        start: The offset of the initial state.
        forward_count: After this many operations the final state is at offset `final`, and its
            adjoint must be written to offset `adjoint`.
        size: The required scratch size.
    """

    def __init__(self, sizes: Sequence[int], first: int | None, capacity: int) -> None:
        self.operations: list[ScheduledOperation] = []
        self._sizes, self._last, self._capacity = sizes, len(sizes) - 1, capacity
        # The unsaved states are double-buffered, and so is the adjoint.
        self._buffer_size = max(sizes)
        self._saved_offset = self.size = (2 if first is None else 4) * self._buffer_size
        self.adjoint = self._get_adjoint_offset(self._last)
        if first is None:
            self.start = self._get_temporary_offset(0)
            self._finish_forward(0, self.start)
            return
        self.start = self._get_temporary_offset(0) if first else self._saved_offset
        self._schedule_forward(0, first, self.start, self._saved_offset)
        self._schedule_backward(first, self._last, self._saved_offset)

    def _get_temporary_offset(self, step: int) -> int:
        return step % 2 * self._buffer_size

    def _get_adjoint_offset(self, step: int) -> int:
        return (2 + step % 2) * self._buffer_size

    def _schedule_forward(self, first: int, end: int, source: int, destination: int) -> None:
        for step in range(first, end):
            target = destination if step + 1 == end else self._get_temporary_offset(step + 1)
            self.operations.append(ScheduledOperation(step, source, target))
            source = target

    def _finish_forward(self, first: int, source: int) -> None:
        self.final = self._get_temporary_offset(self._last) if first < self._last else source
        self._schedule_forward(first, self._last, source, self.final)
        self.forward_count = len(self.operations)

    def _schedule_backward(self, first: int, end: int, offset: int) -> None:
        """Differentiate `range(first, end)`, given the input state of `first` at `offset`."""
        sizes = self._sizes
        if end - first > 1 and sum(sizes[first:end]) > self._capacity:
            middle, destination = (first + end) // 2, offset + sizes[first]
            self._schedule_forward(first, middle, offset, destination)
            self._schedule_backward(middle, end, destination)
            self._schedule_backward(first, middle, offset)
            return
        offsets = [offset]
        for step in range(first, end - 1):
            offsets.append(offsets[-1] + sizes[step])
            self.operations.append(ScheduledOperation(step, *offsets[-2:]))
        self.size = max(self.size, offsets[-1] + sizes[end - 1])
        if end == self._last:
            self._finish_forward(end - 1, offsets[-1])
        for step in reversed(range(first, end)):
            adjoints = self._get_adjoint_offset(step + 1), self._get_adjoint_offset(step)
            self.operations.append(ScheduledOperation(step, *adjoints, offsets[step - first]))
