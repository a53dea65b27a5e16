"""Exact Pauli propagation, for cones whose statevector would be far more expensive.

Propagated backward through a rotation by `a`, an anticommuting Pauli becomes `cos a` times itself
plus `sin a` times another. Before its first rotation a bit is zero, where Z has the mean 1 and X
and Y the mean 0. In a chain or a shallow circuit the branches therefore merge, and the graph stays
small at any width. Nothing is truncated.
"""

import math
from typing import NamedTuple

from qhybrid.engine.compiler.fusion import FusedCircuit
from qhybrid.engine.compiler.gf2 import Span, compute_parity
from qhybrid.engine.compiler.synthesis import Rotation
from qhybrid.program.angles import ONE
from qhybrid.program.caching import cache_weakly

ONE_NODE = 0
ZERO_NODE = 1
"""The nodes with the constant values 1 and 0. The nodes of the steps follow in order."""

MAX_NODES = 2**21
# In the cycles of `FusedCircuit.cost`. Constructing a node costs 1,000 evaluations of it.
_NODE_COST = 24
_STEP_COST = 200
# The numbers of nodes that take a negligible and a short time to construct.
_SMALL_NODE_BUDGET = 3000
_LARGE_NODE_BUDGET = 100_000
# Up to this width a state fits in memory, so a search that is projected to fail is aborted.
MAX_IN_MEMORY_BITS = 26
# The bound on the node count seldom overestimates by more than this factor.
_BOUND_SLACK = 12

# A sign, a step and an index among its Paulis; or a sign, -1 and a constant node.
_Edge = tuple[int, int, int]


class PropagationStep(NamedTuple):
    """A rotation and its nodes `(cosine_node, sine_node, sign)`.

    A node's value is `cos * cosine_node + sign * sin * sine_node`.
    """

    rotation: Rotation
    nodes: list[tuple[int, int, int]]


class PropagationGraph(NamedTuple):
    """The means of Paulis in time order, and the sign and node of each measured Pauli."""

    steps: list[PropagationStep]
    readouts: list[tuple[Rotation, int, int]]
    num_nodes: int


@cache_weakly
def get_propagation_graph(fused: FusedCircuit) -> PropagationGraph | None:
    """Return the cached graph of `fused`, or None unless it costs much less than the state."""
    rotations = [
        rotation for gate in fused.gates if not gate.readout for rotation in gate.rotations
    ]
    paulis = [rotation for gate in fused.gates if gate.readout for rotation in gate.rotations]
    cost = fused.cost - _STEP_COST * len(rotations)
    node_budget = min(_SMALL_NODE_BUDGET + cost // 100, _LARGE_NODE_BUDGET + cost // 1000)
    max_nodes = min(cost // _NODE_COST, node_budget, MAX_NODES)
    if not paulis or fused.start or max_nodes <= len(rotations):
        return None
    builder = _GraphBuilder(rotations)
    node_limit = _LARGE_NODE_BUDGET if fused.num_bits <= MAX_IN_MEMORY_BITS else max_nodes
    return (
        builder.build_graph(paulis, max_nodes, node_limit)
        if builder.is_bound_within(_BOUND_SLACK * max_nodes)
        else None
    )


class _GraphBuilder:
    def __init__(self, rotations: list[Rotation]) -> None:
        self.rotations = rotations
        filled = 0
        self.live_masks = [filled := filled | (1 << x.bit_length()) - 1 for x, _, _ in rotations]
        self.clifford_multiples = list(map(_get_clifford_multiple, rotations))
        self.node_indices: list[dict[tuple[int, int], int]] = [{} for _ in rotations]
        self.bounds = [0] * len(rotations)
        """Set by `is_bound_within`: the bound on the nodes of each step and all later ones."""

    def is_bound_within(self, max_nodes: int) -> bool:
        """Return whether one Pauli's nodes, bounded by the later span, are within `max_nodes`."""
        width, total, span, live = (
            self.live_masks[-1].bit_length() if self.live_masks else 0,
            0,
            Span(),
            -1,
        )
        for step in reversed(range(len(self.rotations))):
            if self.live_masks[step] != live:
                live = self.live_masks[step]
                live_vectors = (
                    vector for vector in span.compute_echelon_basis() if vector >> width <= live
                )
                span = Span(vector & (live << width | live) for vector in live_vectors)
            x, z, _ = self.rotations[step]
            if self.clifford_multiples[step] is None:
                total += 1 << len(span)
            self.bounds[step] = total
            span.add(x << width | z & live)
            if total > max_nodes:
                return False
        return True

    def build_graph(
        self, paulis: list[Rotation], max_nodes: int, node_limit: int
    ) -> PropagationGraph | None:
        """Return the graph, or None if past `node_limit` it is projected to exceed `max_nodes`."""
        readout_edges = [self._find_edge(x, z, len(self.rotations)) for x, z, _ in paulis]
        edges: list[list[tuple[_Edge, _Edge]]] = [[] for _ in self.rotations]
        node_count = 0
        for step in reversed(range(len(self.rotations))):
            node_count += len(self.node_indices[step])
            if (
                node_count > min(node_limit, max_nodes)
                and node_count * self.bounds[0] > max_nodes * self.bounds[step]
            ):
                return None
            for x, z in self.node_indices[step]:
                product = _multiply_paulis(self.rotations[step], x, z)
                edges[step].append(
                    (self._find_edge(x, z, step), self._find_edge(*product[:2], step, product[2]))
                )
            self.node_indices[step] = {}

        # In time order, number the nodes that are not identically zero. The constants have step -1.
        numbered: list[list[tuple[int, int]]] = [[] for _ in edges] + [
            [(1, ONE_NODE), (1, ZERO_NODE)]
        ]

        def resolve_node(sign: int, step: int, index: int) -> tuple[int, int]:
            node_sign, node = numbered[step][index]
            return sign * node_sign, node

        steps, count = [], 2
        for rotation, pairs, numbers in zip(self.rotations, edges, numbered, strict=False):
            nodes: list[tuple[int, int, int]] = []
            for first, second in pairs:
                (sign, cosine_node), (sine_sign, sine_node) = (
                    resolve_node(*first),
                    resolve_node(*second),
                )
                if cosine_node == sine_node == ZERO_NODE:
                    numbers.append((1, ZERO_NODE))
                else:
                    numbers.append((sign, count + len(nodes)))
                    nodes.append((cosine_node, sine_node, sign * sine_sign))
            # A step without nodes is kept, so that its angle is still validated.
            steps.append(PropagationStep(rotation, nodes))
            count += len(nodes)
        readouts = [
            (pauli, *resolve_node(*edge)) for pauli, edge in zip(paulis, readout_edges, strict=True)
        ]
        return PropagationGraph(steps, readouts, count)

    def _find_edge(self, x: int, z: int, before: int, sign: int = 1) -> _Edge:
        """Propagate a Pauli backward from step `before`, and return the edge to its next node."""
        rotations, live_masks = self.rotations, self.live_masks
        for step in range(before - 1, -1, -1):
            z &= live_masks[step]
            if x > live_masks[step] or not x | z:
                break
            rotation = rotations[step]
            if (x & rotation.z ^ z & rotation.x).bit_count() & 1:
                if (multiple := self.clifford_multiples[step]) is None:
                    node_indices = self.node_indices[step]
                    return sign, step, node_indices.setdefault((x, z), len(node_indices))
                sign *= -1 if multiple & 2 else 1
                if multiple & 1:
                    x, z, factor = _multiply_paulis(rotation, x, z)
                    sign *= factor
        return sign, -1, ZERO_NODE if x else ONE_NODE


def _multiply_paulis(rotation: Rotation, x: int, z: int) -> tuple[int, int, int]:
    """Return the masks and sign of i times the generator times the anticommuting Pauli `(x, z)`."""
    new_x, new_z = x ^ rotation.x, z ^ rotation.z
    power = (
        1
        + compute_parity(rotation.x & rotation.z)
        + compute_parity(x & z)
        - compute_parity(new_x & new_z)
    )
    return new_x, new_z, -1 if (power // 2 + compute_parity(rotation.z & x)) & 1 else 1


def _get_clifford_multiple(rotation: Rotation) -> int | None:
    """Return the angle of a constant Clifford rotation in multiples of pi/2, or else None."""
    if any(term[1:] != (ONE, ONE) for term in rotation.terms):
        return None
    multiple = sum(term.factor for term in rotation.terms) * 4 / math.pi
    return (
        round(multiple) if abs(multiple - round(multiple)) < 1e-14 and abs(multiple) < 64 else None
    )
