"""Compiler passes that reduce a noisy circuit to few and small passes over the state.

A state is a tensor with an axis for each qubit. An axis holds only the *live* Paulis: those that
the gates so far can have produced there, and that the measurements can still depend on. A qubit
therefore takes no memory before its first gate or after it leaves the light cone.
"""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from qhybrid.engine.noisy.contraction_order import (
    order_by_earliest_reduction,
    order_by_latest_growth,
    order_by_min_growth,
)
from qhybrid.engine.noisy.transfer_matrices import (
    NEGLIGIBLE,
    ParameterizedTransferMatrix,
    get_pauli_labels,
    prune_fourier_components,
)
from qhybrid.program.pauli import INDEX_X

# The cost of visiting a value, in multiply-adds.
PASS_COST = 2.5
# Coefficients that all rows share are computed once for many row blocks.
_SHARED_DISCOUNT = 0.1
# The Fourier components of three angles. It bounds the compile time.
_MAX_COMPONENTS = 27
# From this cost on, a longer search for a contraction order is amortized.
_MIN_COST_TO_SEARCH = 1e4
# That search is quadratic in the number of passes.
_MAX_PASSES_TO_SEARCH = 4000
# The state width that the cost model assumes when gates are fused before light-cone extraction.
_CONE_WIDTH = 4
_LARGE_STATE = 4**9
_MAX_EXPONENT = 900

_PauliLabels = list[tuple[int, ...]]


class TransferPass(NamedTuple):
    """A transfer matrix restricted to the live Paulis, and the state shapes before and after it."""

    series: ParameterizedTransferMatrix
    before: tuple[int, ...]
    after: tuple[int, ...]

    def transpose(self) -> "TransferPass":
        """Return the pass that evolves an observable backward through this one."""
        components = {frequency: matrix.T for frequency, matrix in self.series.components.items()}
        return TransferPass(self.series._replace(components=components), self.after, self.before)

    def estimate_cost(self) -> float:
        """Estimate the multiply-adds for one row block."""
        pattern = self.series.compute_sparsity()
        repeats = math.prod(self.after, start=1.0) / len(pattern)
        return repeats * (np.count_nonzero(pattern) + PASS_COST * len(pattern))


def split_schrodinger_heisenberg(
    circuit: Sequence[ParameterizedTransferMatrix], num_measured: int, varying: Collection[int]
) -> tuple[list[TransferPass], list[TransferPass]]:
    """Split `circuit` into a Schrödinger segment and a row-independent Heisenberg segment.

    Args:
        circuit: The result of `build_transfer_matrices`.
        num_measured: The number of leading qubits that are measured.
        varying: The slots whose angles differ by row.
    """
    width = _count_qubits(circuit)
    schrodinger: list[ParameterizedTransferMatrix] = []
    heisenberg: list[ParameterizedTransferMatrix] = []
    reached: set[int] = set()
    for series in reversed(circuit):
        if reached.isdisjoint(series.qubits) and series.collect_slots().isdisjoint(varying):
            heisenberg.append(series)
        else:
            schrodinger.append(series)
            reached.update(series.qubits)
    schrodinger, heisenberg = (
        _fuse_matrices(segment[::-1], width, varying) for segment in (schrodinger, heisenberg)
    )
    steps = restrict_to_live_paulis(schrodinger + heisenberg, num_measured)
    first = select_contraction_order(steps[: len(schrodinger)], (1,) * width)
    second = select_contraction_order(
        steps[len(schrodinger) :], first[-1].after if first else (1,) * width
    )
    # The state at the split holds every started qubit, which a chain of gates never requires.
    if _get_peak_size(first + second) > _LARGE_STATE:
        unsplit = select_contraction_order(steps)
        if 4 * _get_peak_size(unsplit) < _get_peak_size(first + second):
            return unsplit, []
    return first, second


def fuse_for_light_cones(
    circuit: list[ParameterizedTransferMatrix],
) -> list[ParameterizedTransferMatrix]:
    """Fuse adjacent matrices of `circuit` in preparation for light-cone extraction.

    Gates on the same pair of qubits are fused first, so that Paulis that spread at one CX and
    cancel at the next do not enlarge a cone.
    """
    slots = {slot for series in circuit for slot in series.collect_slots()}
    return _fuse_matrices(
        circuit, _CONE_WIDTH, slots, ((1, False), (math.inf, False), (math.inf, True))
    )


def select_contraction_order(
    steps: list[TransferPass], shape: tuple[int, ...] | None = None
) -> list[TransferPass]:
    """Order the `steps` from `restrict_to_live_paulis`, and give them the full state's shapes.

    The initial state has `shape`, and is a scalar by default.
    """
    shape = shape or (1,) * _count_qubits([step.series for step in steps])
    steps = [step for step in steps if not _is_identity(step)]
    qubits = [step.series.qubits for step in steps]
    growth = np.log2([math.prod(step.after) / math.prod(step.before) for step in steps])
    # The cost per output value, so that only the sizes depend on the order.
    unit_costs = np.array([step.estimate_cost() / math.prod(step.after) for step in steps])

    def estimate_order_cost(order: list[int]) -> float:
        sizes = np.log2(shape).sum() + growth[order].cumsum()
        return unit_costs[order] @ 2 ** sizes.clip(max=_MAX_EXPONENT)

    best = min(
        list(range(len(steps))), order_by_min_growth(qubits, growth), key=estimate_order_cost
    )
    if estimate_order_cost(best) > _MIN_COST_TO_SEARCH and len(steps) <= _MAX_PASSES_TO_SEARCH:
        best = min(
            best,
            order_by_earliest_reduction(qubits, growth),
            order_by_latest_growth(qubits, growth),
            key=estimate_order_cost,
        )
    return _expand_shapes([steps[index] for index in best], shape)


def _count_qubits(circuit: Sequence[ParameterizedTransferMatrix]) -> int:
    return 1 + max((qubit for series in circuit for qubit in series.qubits), default=0)


def _get_peak_size(transfers: list[TransferPass]) -> int:
    return max((math.prod(transfer.after) for transfer in transfers), default=1)


def _fuse_matrices(
    circuit: list[ParameterizedTransferMatrix],
    width: int,
    varying: Collection[int],
    rounds: Sequence[tuple[float, bool]] = ((1, False), (math.inf, True)),
) -> list[ParameterizedTransferMatrix]:
    """Multiply adjacent matrices wherever the denser product costs less than two passes.

    Each of the `rounds` gives the maximum width of a product, and whether a matrix absorbs narrower
    predecessors. Single-qubit runs go first, or their first gates would make a wider matrix dense.
    """

    def estimate_matrix_cost(series: ParameterizedTransferMatrix) -> float:
        pattern = series.compute_sparsity()
        per_value = PASS_COST + np.count_nonzero(pattern) / len(pattern)
        discount = _SHARED_DISCOUNT if series.collect_slots().isdisjoint(varying) else 1
        return per_value * 4.0 ** min(width, 16) + series.estimate_evaluation_cost() * discount

    def multiply_if_cheaper(
        first: ParameterizedTransferMatrix, second: ParameterizedTransferMatrix
    ) -> ParameterizedTransferMatrix | None:
        if len(first.components) * len(second.components) > 3 * _MAX_COMPONENTS:
            return None
        product_matrix = first.compose(second)
        # Most pairs are fixed and on one qubit, where even a dense product is cheaper.
        if len(product_matrix.qubits) == len(first.components) == len(second.components) == 1:
            return product_matrix
        is_cheaper = len(product_matrix.components) <= _MAX_COMPONENTS and estimate_matrix_cost(
            product_matrix
        ) <= estimate_matrix_cost(first) + estimate_matrix_cost(second)
        return product_matrix if is_cheaper else None

    for max_width, absorbs in rounds:
        fused: dict[int, ParameterizedTransferMatrix] = {}
        last: dict[int, int] = {}
        for position, series in enumerate(circuit):
            earlier = sorted({last.get(qubit, -1) for qubit in series.qubits})
            predecessor = fused.get(earlier[0]) if len(earlier) == 1 else None
            if (
                predecessor
                and len(predecessor.qubits) <= max_width
                and (product_matrix := multiply_if_cheaper(predecessor, series))
            ):
                fused[earlier[0]] = product_matrix
                continue
            for index in earlier if absorbs and len(series.qubits) > 1 else ():
                inner = fused.get(index)
                # A predecessor can be absorbed if it is the last on all its qubits, and no wider.
                free = {qubit for qubit in series.qubits if last.get(qubit) == index}
                if (
                    inner
                    and free == set(inner.qubits)
                    and (product_matrix := multiply_if_cheaper(inner, series))
                ):
                    series = product_matrix
                    del fused[index]
            fused[position] = series
            last.update(dict.fromkeys(series.qubits, position))
        circuit = list(fused.values())
    return circuit


def restrict_to_live_paulis(
    circuit: list[ParameterizedTransferMatrix], num_measured: int
) -> list[TransferPass]:
    """Restrict each matrix to its live Paulis. The shapes cover only the matrix's qubits."""
    patterns, width = [series.compute_sparsity() for series in circuit], _count_qubits(circuit)
    live: _PauliLabels = [(0,)] * width
    produced = []
    for series, pattern in zip(circuit, patterns, strict=True):
        produced.append(_get_live_indices(live, series.qubits))
        _set_live_labels(live, series.qubits, np.flatnonzero(pattern[:, produced[-1]].any(1)))

    live = [(0, INDEX_X) if qubit < num_measured else (0,) for qubit in range(width)]
    transfers = []
    for series, pattern, columns in reversed(list(zip(circuit, patterns, produced, strict=True))):
        rows, after = (
            _get_live_indices(live, series.qubits),
            tuple(len(live[q]) for q in series.qubits),
        )
        _set_live_labels(live, series.qubits, columns[pattern[np.ix_(rows, columns)].any(0)])
        part = np.ix_(rows, _get_live_indices(live, series.qubits))
        components = prune_fourier_components(
            {frequency: matrix[part] for frequency, matrix in series.components.items()}
        )
        before = tuple(len(live[qubit]) for qubit in series.qubits)
        transfers.append(
            TransferPass(ParameterizedTransferMatrix(series.qubits, components), before, after)
        )
    return transfers[::-1]


def _expand_shapes(steps: list[TransferPass], shape: tuple[int, ...]) -> list[TransferPass]:
    """Return the `steps` with the shapes of the full state, which initially has `shape`."""
    transfers = []
    for step in steps:
        sizes = dict(zip(step.series.qubits, step.after, strict=True))
        before, shape = shape, tuple(sizes.get(qubit, size) for qubit, size in enumerate(shape))
        transfers.append(TransferPass(step.series, before, shape))
    return transfers


def _get_live_indices(live: _PauliLabels, qubits: tuple[int, ...]) -> np.ndarray:
    return get_matrix_indices(tuple(live[qubit] for qubit in qubits))


@lru_cache(maxsize=4096)
def get_matrix_indices(labels: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """Return the ascending matrix indices that have one of the Pauli `labels` on every qubit."""
    steps = [np.array(qubit_labels) * 4**position for position, qubit_labels in enumerate(labels)]
    return reduce(np.add.outer, steps[::-1]).ravel()


def _set_live_labels(live: _PauliLabels, qubits: tuple[int, ...], indices: np.ndarray) -> None:
    for position, qubit in enumerate(qubits):
        live[qubit] = tuple(sorted({0, *get_pauli_labels(indices, position).tolist()}))


def _is_identity(transfer: TransferPass) -> bool:
    if transfer.before != transfer.after or transfer.series.collect_slots():
        return False
    matrix = transfer.series.components[()]
    return np.abs(matrix - np.eye(len(matrix))).max() <= NEGLIGIBLE
