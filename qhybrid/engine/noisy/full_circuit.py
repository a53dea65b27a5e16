"""Simulation of an entire noisy circuit that is measured in one basis.

The rows evolve forward through the Schrödinger segment, which ends with the last row-dependent
gate. The observables evolve backward through the Heisenberg segment, once for all rows. A matrix
product then contracts the two.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from qhybrid.engine.compiler.fusion import ROWS, SHARED
from qhybrid.engine.cpu.simd import VECTOR_BYTES
from qhybrid.engine.noisy.fusion import split_schrodinger_heisenberg
from qhybrid.engine.noisy.kernel_launcher import (
    TransferSequence,
    count_row_blocks,
    pad_to_lanes,
    require_transfer_memory,
    round_up_to_lanes,
)
from qhybrid.engine.noisy.transfer_matrices import ParameterizedTransferMatrix
from qhybrid.program.angles import ONE, AngleMap

# Rows run in chunks whose final states stay below this size, unless two row blocks exceed it.
_MAX_CHUNK_BYTES = 2**26
_MAX_OBSERVABLE_BYTES = 2**28
# A matrix product's multiply-adds are cheaper than those of a pass.
_PRODUCT_COST = 0.4


class NoisyCircuit:
    """The outcome probabilities of a noisy circuit, and differentiable weighted sums of them.

    Tensors are contiguous, on the CPU, and all float32 or all float64: `rows` are row columns
    `(rows, columns)` and `shared` is one set of shared columns. A `table` holds the value of each
    output for each outcome, `(2**num_measured, outputs)`.

    Args:
        circuit: The result of `build_transfer_matrices`.
        num_measured: The number of leading qubits that form an outcome, least significant first.
        angles: Maps the columns to the slots of `circuit`.

    Raises:
        MemoryError: If differentiating one row block exceeds the free memory.
    """

    def __init__(
        self, circuit: Sequence[ParameterizedTransferMatrix], num_measured: int, angles: AngleMap
    ) -> None:
        self._angles, self.num_outcomes = angles, 2**num_measured
        varying = {
            slot
            for slot, terms in enumerate(angles.terms)
            if any(term.row_column != ONE for term in terms)
        }
        self._schrodinger, self._heisenberg = split_schrodinger_heisenberg(
            circuit, num_measured, varying
        )
        transfers = self._schrodinger + self._heisenberg
        width = max(sum(size > 1 for size in transfer.after) for transfer in transfers)
        require_transfer_memory(f"{width} qubits with noise", transfers)
        self._schrodinger_cost, self._heisenberg_cost = (
            sum(transfer.estimate_cost() for transfer in segment)
            for segment in (self._schrodinger, self._heisenberg)
        )
        self._boundary_size = math.prod(self._schrodinger[-1].after) if self._schrodinger else 1

    def compute_values(self, rows: Tensor, shared: Tensor, table: Tensor) -> Tensor:
        """Return the expectation of the rows of `table` over the outcomes, `(rows, outputs)`."""
        is_split = self._is_split_cheaper(rows, table.shape[1])
        sequence = self._schrodinger_sequence if is_split else self._full_sequence
        outputs = self._evolve_observables(shared, table) if is_split else table
        result = rows.new_empty(table.shape[1], round_up_to_lanes(rows.shape[0], rows)).T
        for row_chunk, result_chunk in _iterate_chunks(sequence, rows, result):
            # With `out`, autocast does not change the precision.
            torch.mm(outputs.T, sequence.forward(row_chunk, shared), out=result_chunk.T)
        return result[: rows.shape[0]]

    def compute_probabilities(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Return the probabilities `(rows, num_outcomes)`. Rounding can make one negative."""
        if self._is_split_cheaper(rows, self.num_outcomes):
            return self.compute_values(rows, shared, rows.new_ones(self.num_outcomes).diag())
        return self._full_sequence.forward(rows, shared).T[: rows.shape[0]]

    def add_gradients(
        self,
        rows: Tensor,
        shared: Tensor,
        table: Tensor,
        grad_output: Tensor,
        grad_rows: Tensor | None,
        grad_shared: Tensor | None,
    ) -> None:
        """Add the gradients of `(values * grad_output).sum()` to `grad_rows` and `grad_shared`."""
        gradient_mask = ROWS * (grad_rows is not None)
        gradient_mask += SHARED * (grad_shared is not None)
        count, is_split = table.shape[1], self._is_split_cheaper(rows, table.shape[1])
        sequence = self._schrodinger_sequence if is_split else self._full_sequence
        outputs = (
            self._evolve_observables(shared, table)
            if is_split and sequence.column_mask & gradient_mask
            else table
        )
        grad_observables = None
        if is_split and self._heisenberg_sequence.column_mask & gradient_mask:
            grad_observables = rows.new_zeros(sequence.size, round_up_to_lanes(count, rows))
        for row_chunk, grad_chunk, grad_row_chunk in _iterate_chunks(
            sequence, rows, grad_output, grad_rows
        ):
            weights = pad_to_lanes(grad_chunk.T)
            final_states = rows.new_empty(sequence.size, weights.shape[1])
            if sequence.column_mask & gradient_mask:
                torch.mm(outputs, weights, out=final_states)
            row_part, shared_part = sequence.backward(
                row_chunk, shared, None, final_states, gradient_mask
            )
            _add_optional(grad_row_chunk, row_part)
            _add_optional(grad_shared, shared_part)
            if grad_observables is not None:
                grad_observables[:, :count].addmm_(final_states, weights.T)
        if grad_observables is not None:
            empty_rows, initial_states = rows.new_empty(count, 0), pad_to_lanes(table)
            _, heisenberg_part = self._heisenberg_sequence.backward(
                empty_rows, shared, initial_states, grad_observables, gradient_mask
            )
            _add_optional(grad_shared, heisenberg_part)

    @property
    def circuit(self) -> list[ParameterizedTransferMatrix]:
        """The fused transfer matrices, in execution order."""
        return [transfer.series for transfer in self._schrodinger + self._heisenberg]

    def estimate_cost(self, block_count: int, outputs: int, output_block_count: int) -> float:
        """Estimate the multiply-adds for the given numbers of row blocks and outputs."""
        cost_per_block = self._heisenberg_cost + outputs * self.num_outcomes * _PRODUCT_COST
        saving = max(self._estimate_split_saving(block_count, outputs, output_block_count), 0)
        return block_count * (self._schrodinger_cost + cost_per_block) - saving

    def _is_split_cheaper(self, rows: Tensor, outputs: int) -> bool:
        """Return whether evolving the observables backward is cheaper than the rows forward."""
        return (
            self._estimate_split_saving(
                count_row_blocks(rows.shape[0], rows), outputs, count_row_blocks(outputs, rows)
            )
            > 0
        )

    def _estimate_split_saving(
        self, block_count: int, outputs: int, output_block_count: int
    ) -> float:
        if output_block_count * self._boundary_size * VECTOR_BYTES > _MAX_OBSERVABLE_BYTES:
            return 0
        product = block_count * outputs * self._boundary_size * _PRODUCT_COST
        return (block_count - output_block_count) * self._heisenberg_cost - product

    def _evolve_observables(self, shared: Tensor, table: Tensor) -> Tensor:
        count = table.shape[1]
        final_states = self._heisenberg_sequence.forward(
            table.new_empty(count, 0), shared, pad_to_lanes(table)
        )
        return final_states[:, :count]

    @cached_property
    def _full_sequence(self) -> TransferSequence:
        return TransferSequence(self._schrodinger + self._heisenberg, self._angles, takes_rows=True)

    @cached_property
    def _schrodinger_sequence(self) -> TransferSequence:
        return TransferSequence(self._schrodinger, self._angles, takes_rows=True)

    @cached_property
    def _heisenberg_sequence(self) -> TransferSequence:
        transposed = [transfer.transpose() for transfer in reversed(self._heisenberg)]
        return TransferSequence(transposed, self._angles, takes_rows=False)


def _add_optional(total: Tensor | None, part: Tensor | None) -> None:
    if total is not None and part is not None:
        total += part


def _iterate_chunks(
    sequence: TransferSequence, rows: Tensor, *others: Tensor | None
) -> Iterator[tuple[Any, ...]]:
    """Yield corresponding chunks of `rows` and of `others`."""
    chunk_size = max(2, _MAX_CHUNK_BYTES // (sequence.size * VECTOR_BYTES)) * round_up_to_lanes(
        1, rows
    )
    if 0 < rows.shape[0] <= chunk_size:
        yield rows, *others
        return
    for start in range(0, rows.shape[0], chunk_size):
        yield tuple(
            tensor if tensor is None else tensor[start : start + chunk_size]
            for tensor in (rows, *others)
        )
