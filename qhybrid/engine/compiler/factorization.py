"""Splitting Pauli terms into factors whose light cones are disjoint.

In the Heisenberg picture, a factor flips only the bits of the X masks in its light cone. If no two
factors share such a bit, none can undo another's flips of the initial state, and the expectation
value of the term is the product of those of its factors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from qiskit.quantum_info import SparsePauliOp

from qhybrid.engine.compiler.light_cone import LightConeIndex
from qhybrid.engine.compiler.partitioning import (
    MAX_PARITY_QUBITS,
    get_light_cones,
    select_cheapest_form,
)
from qhybrid.engine.compiler.pauli_propagation import get_propagation_graph
from qhybrid.program import Program
from qhybrid.program.caching import cache_weakly

# Up to this width, a state costs less than the additional tensor operations.
_MAX_UNFACTORED_BITS = 14
# The backward pass repeats the forward pass, so a small saving is a loss.
_MIN_SPEEDUP = 4

type _PauliString = tuple[tuple[str, int], ...]


class Product(NamedTuple):
    """A term of `output`: `coefficient` times the outputs `factors` of the factored Program."""

    output: int
    coefficient: float
    factors: list[int]


class Factorization(NamedTuple):
    """`program` outputs each observable without its `products`, and then their distinct factors."""

    program: Program
    products: list[Product]


@cache_weakly
def get_factorization(program: Program) -> Factorization | None:
    """Return the cached factorization of `program`, or None unless it saves much time."""
    if program.num_qubits <= _MAX_UNFACTORED_BITS or program.reads_state:
        return None
    if program.projectors and len(program.projectors.qubits) > MAX_PARITY_QUBITS:
        return None
    unfactored = select_cheapest_form(program)
    if all(
        cone.fused.num_bits <= _MAX_UNFACTORED_BITS or get_propagation_graph(cone.fused)
        for cone in get_light_cones(unfactored)
    ):
        return None
    observables = [observable.to_sparse_list() for observable in program.observables]
    strings = {
        tuple(zip(labels, qubits, strict=True))
        for terms in observables
        for labels, qubits, _ in terms
        if len(qubits) > 1
    }
    factors_by_string = dict(_split_strings(program, sorted(strings)))
    if not factors_by_string:
        return None

    width, products, remainders = program.num_qubits, [], []
    indices: dict[_PauliString, int] = {}
    for output, terms in enumerate(observables):
        unfactored_terms = []
        for labels, qubits, coefficient in terms:
            if factors := factors_by_string.get(tuple(zip(labels, qubits, strict=True))):
                columns = [
                    indices.setdefault(factor, len(observables) + len(indices))
                    for factor in factors
                ]
                products.append(Product(output, coefficient.real, columns))
            else:
                unfactored_terms.append((labels, qubits, coefficient))
        remainders.append(SparsePauliOp.from_sparse_list(unfactored_terms, width))
    factored = replace(
        program, observables=(*remainders, *(_build_operator(factor, width) for factor in indices))
    )
    is_faster = _MIN_SPEEDUP * _estimate_cost(factored) < _estimate_cost(unfactored)
    return Factorization(factored, products) if is_faster else None


def _split_strings(
    program: Program, strings: Sequence[_PauliString]
) -> Iterator[tuple[_PauliString, list[_PauliString]]]:
    """Yield each string that has more than one factor, with its factors."""
    singles = sorted({single for string in strings for single in string})
    if not singles:
        return
    operators = tuple(_build_operator((single,), program.num_qubits) for single in singles)
    cone_index = LightConeIndex(replace(program, observables=operators))
    paulis = dict(zip(singles, cone_index.paulis, strict=True))
    start_masks = [sum(1 << qubit for qubit in group) for group in program.start]

    @cache
    def get_flip_mask(single: tuple[str, int]) -> int:
        pauli, flipped, touched = paulis[single], 0, 0
        for x, z, _ in (
            pauli,
            *(cone_index.rotations[index] for index in cone_index.iterate_cone([pauli])),
        ):
            flipped, touched = flipped | x, touched | x | z
        # An amplitude encoding entangles its qubits.
        return flipped | sum(mask for mask in start_masks if mask & touched)

    for string in strings:
        components: list[tuple[int, _PauliString]] = []
        for single in string:
            mask, members, disjoint = get_flip_mask(single), [single], []
            for other_mask, other_members in components:
                if other_mask & mask:
                    mask |= other_mask
                    members += other_members
                else:
                    disjoint.append((other_mask, other_members))
            components = [*disjoint, (mask, tuple(sorted(members)))]
        if len(components) > 1:
            yield string, [members for _, members in components]


def _build_operator(string: _PauliString, width: int) -> SparsePauliOp:
    labels, qubits = zip(*string, strict=True)
    return SparsePauliOp.from_sparse_list([("".join(labels), qubits, 1)], width)


def _estimate_cost(program: Program) -> int:
    """Estimate the statevector cost of `program`. Pauli propagation is used only where cheap."""
    return sum(
        cone.fused.cost
        for cone in get_light_cones(program)
        if not get_propagation_graph(cone.fused)
    )
