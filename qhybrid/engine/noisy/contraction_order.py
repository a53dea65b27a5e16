"""Greedy contraction orders that keep few qubits live at a time.

Each function takes the qubits of the passes in time order, and the logarithm of the factor by which
each pass grows the state. It returns their indices in an order that preserves each qubit's order.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

import numpy as np


def order_by_min_growth(qubits: Sequence[tuple[int, ...]], growth: np.ndarray) -> list[int]:
    """Repeatedly select, among the ready passes, the one that grows the state least."""
    pending: dict[int, deque[int]] = defaultdict(deque)
    for index, pass_qubits in enumerate(qubits):
        for qubit in pass_qubits:
            pending[qubit].append(index)
    ready: list[tuple[float, int]] = []
    order: list[int] = []
    changed: Collection[int] = list(pending)
    while len(order) < len(qubits):
        for index in {pending[qubit][0] for qubit in changed if pending[qubit]}:
            if all(pending[qubit][0] == index for qubit in qubits[index]):
                heapq.heappush(ready, (growth[index], index))
        order.append(heapq.heappop(ready)[1])
        changed = qubits[order[-1]]
        for qubit in changed:
            pending[qubit].popleft()
    return order


def order_by_earliest_reduction(qubits: Sequence[tuple[int, ...]], growth: np.ndarray) -> list[int]:
    """Repeatedly schedule the state-shrinking pass whose dependencies grow the state least."""
    dependencies = np.eye(len(qubits), dtype=bool)
    last: dict[int, int] = {}
    for index, pass_qubits in enumerate(qubits):
        for qubit in pass_qubits:
            dependencies[index] |= dependencies[last.get(qubit, index)]
            last[qubit] = index
    # Reductions are discounted, or the entire circuit would be the cheapest dependency set.
    weights = np.maximum(growth, growth / 4)
    remaining, is_pending = dependencies @ weights, np.ones(len(qubits), bool)
    is_started = np.zeros(len(qubits), bool)
    order: list[int] = []

    def append_passes(indices: np.ndarray) -> None:
        order.extend(
            indices[
                order_by_min_growth([qubits[k] for k in indices.tolist()], growth[indices])
            ].tolist()
        )

    while (targets := np.flatnonzero(is_pending & (growth < 0))).size:
        # Prefer a target connected to the live qubits, since others leave more qubits live.
        target = targets[np.lexsort((~is_started[targets], remaining[targets].round(9)))[0]]
        append_passes(indices := np.flatnonzero(dependencies[target] & is_pending))
        is_pending[indices] = False
        is_started |= dependencies[:, indices].any(1)
        remaining -= dependencies[:, indices] @ weights[indices]
    append_passes(np.flatnonzero(is_pending))
    return order


def order_by_latest_growth(qubits: Sequence[tuple[int, ...]], growth: np.ndarray) -> list[int]:
    """Apply `order_by_earliest_reduction` to the time-reversed circuit."""
    return [
        len(qubits) - 1 - index
        for index in order_by_earliest_reduction(qubits[::-1], -growth[::-1])
    ][::-1]
