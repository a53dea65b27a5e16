"""Patterns of (control, target) pairs, in time order."""

from itertools import combinations
from math import gcd

Pairs = list[tuple[int, int]]


def chain(num_qubits: int) -> Pairs:
    """Return the pairs i -> i + 1 along an open line.

    Args:
        num_qubits: The number of qubits.
    """
    return [(i, i + 1) for i in range(num_qubits - 1)]


def ring(num_qubits: int, reach: int = 1) -> Pairs:
    """Return the pairs i -> i + `reach` around a ring. Two qubits get a gate in each direction.

    Args:
        num_qubits: The number of qubits.
        reach: The distance from each control to its target.
    """
    if reach % num_qubits == 0:
        return []
    return [(i, (i + reach) % num_qubits) for i in range(num_qubits)]


def loop(num_qubits: int) -> Pairs:
    """Return a ring in which no pair occurs twice, so two qubits get one gate.

    Args:
        num_qubits: The number of qubits.
    """
    return ring(num_qubits) if num_qubits > 2 else chain(num_qubits)


def cycle(num_qubits: int, reach: int) -> Pairs:
    """Return a cycle of controls from qubit 0, each of which targets the previous control.

    Args:
        num_qubits: The number of qubits.
        reach: The distance between consecutive controls.
    """
    if reach % num_qubits == 0:
        return []
    controls = range(0, reach * num_qubits // gcd(num_qubits, reach), reach)
    return [(c % num_qubits, (c - reach) % num_qubits) for c in controls]


def bricks(pairs: Pairs) -> Pairs:
    """Reorder pairs into a brick pattern: the even ones, then the odd ones.

    Args:
        pairs: The pairs of a chain or a ring.
    """
    return pairs[::2] + pairs[1::2]


def all_pairs(num_qubits: int) -> Pairs:
    """Return the pairs i -> j for every i < j.

    Args:
        num_qubits: The number of qubits.
    """
    return list(combinations(range(num_qubits), 2))


def both_ways(num_qubits: int) -> Pairs:
    """Return all ordered pairs, grouped by control.

    Args:
        num_qubits: The number of qubits.
    """
    return [(i, (i + k) % num_qubits) for i in range(num_qubits) for k in range(1, num_qubits)]
