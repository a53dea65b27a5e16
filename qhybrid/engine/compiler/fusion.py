"""Gate fusion: compiler passes that reduce a Program to few passes over the statevector."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import NamedTuple

from qhybrid.engine.compiler.cx_elimination import RotationRun
from qhybrid.engine.compiler.gate_ordering import reorder_for_small_states
from qhybrid.engine.compiler.gf2 import Span, compute_parities, compute_parity
from qhybrid.engine.compiler.synthesis import Rotation
from qhybrid.program.angles import ONE, Term
from qhybrid.program.pauli import MASK_ALL, MASK_X, MASK_Y, MASK_Z

UNITARY = MASK_ALL
"""The `axes` of a fused single-qubit unitary."""
# The bits of a column mask, which states the kinds of column that angles depend on.
ROWS = 1
SHARED = 2

# The maximum distance between two gates that are merged. It keeps fusion linear in the depth.
_MAX_MERGE_DISTANCE = 128
_MAX_UNITARY_SIGN_BITS = 4
_MIN_BITS_TO_REORDER = 5


@dataclass(eq=False)
class FusedGate:
    """One pass over the state, which pairs amplitude `i` with `i ^ x`.

    With `axes == UNITARY` it is a fused single-qubit unitary: any run of rotations of the qubit
    whose X and Z have the masks `x` and `z`. After `fuse_controlled_rotations`, other qubits may
    control their signs. Otherwise it holds commuting rotations about one axis that differ only in
    their Z masks: a diagonal or a multiplexed rotation. A `readout` measures its Paulis instead.
    """

    axes: int
    x: int
    rotations: list[Rotation]
    z: int = 0
    readout: bool = False
    z_support: int = field(init=False, default=0)
    """The union of the Z masks."""

    def __post_init__(self) -> None:
        for rotation in self.rotations:
            self.z_support |= rotation.z

    def commutes_with(self, other: "FusedGate") -> bool:
        """Return whether all Paulis of both gates commute, by their symplectic products."""
        if not (self.x & other.z_support or other.x & self.z_support):
            return True
        overlaps = {(bool(x), compute_parity(z & other.x)) for x, z, _ in self.rotations}
        other_overlaps = {(bool(x), compute_parity(z & self.x)) for x, z, _ in other.rotations}
        return not any(
            (overlap & other_has_x) ^ (other_overlap & has_x)
            for has_x, overlap in overlaps
            for other_has_x, other_overlap in other_overlaps
        )

    def map_masks(self, map_x: Callable[[int], int], map_z: Callable[[int], int]) -> "FusedGate":
        """Return the gate with `map_x` applied to its X masks and `map_z` to its Z masks."""
        x = map_x(self.x)
        rotations = [Rotation(r.x and x, map_z(r.z), r.terms) for r in self.rotations]
        return FusedGate(self.axes, x, rotations, self.z and map_z(self.z), self.readout)


class StateFactor(NamedTuple):
    """A tensor factor of the initial state: its qubit masks and consecutive amplitude columns."""

    masks: tuple[int, ...]
    amplitudes: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class FusedCircuit:
    """Fused gates, readouts last, on `2**num_bits` amplitudes that are populated from bit 0 up.

    Attributes:
        start: The factors of the initial state, which occupy the lowest bits in order.
        outcome_masks: For probabilities, instead of readouts: the Z mask of each measured qubit.
    """

    num_bits: int
    gates: list[FusedGate]
    start: Sequence[StateFactor]
    outcome_masks: Sequence[int]

    @property
    def start_bits(self) -> int:
        """The number of bits that the initial state occupies."""
        return sum(len(factor.masks) for factor in self.start)

    @cached_property
    def cost(self) -> int:
        """The estimated cycles of a training step on one row block, without input gradients."""
        total, bits, passes = 0, self.start_bits, 2
        for gate in self.gates:
            bits, column_mask = (
                max(bits, gate.x.bit_length()),
                compute_rotation_column_mask(gate.rotations),
            )
            passes = 7 if column_mask & SHARED else passes
            sine_cost = 10 * len(gate.rotations) * bool(column_mask & ROWS)
            total += passes * (20 + sine_cost + ((5 if gate.axes == UNITARY else 3) << bits) // 2)
        return total


def fuse_gates(
    runs: Sequence[RotationRun],
    paulis: Sequence[Rotation],
    start: Sequence[StateFactor],
    reads_outcomes: bool,
) -> FusedCircuit:
    """Fuse `runs`, then append `paulis` as readouts or, if `reads_outcomes`, as outcome masks."""
    readouts = [] if reads_outcomes else _build_readouts(paulis)
    outcome_masks = [pauli.z for pauli in paulis] if reads_outcomes else []
    layered = _change_basis(_merge_runs(runs) + readouts, start, outcome_masks)
    if layered.num_bits < _MIN_BITS_TO_REORDER:
        return layered
    # Reordering gives smaller states, but can prevent gates from merging.
    ordered = reorder_for_small_states(runs, [mask for factor in start for mask in factor.masks])
    if ordered == list(runs):
        return layered
    return min(
        layered,
        _change_basis(_merge_runs(ordered) + readouts, start, outcome_masks),
        key=attrgetter("cost"),
    )


def fuse_controlled_rotations(fused: FusedCircuit, lane_bits: int) -> list[FusedGate]:
    """Return the gates, with controlled rotations merged into their target's unitary if faster."""
    gates: list[FusedGate] = []
    latest: dict[int, FusedGate] = {}
    bits = fused.start_bits
    for gate in (
        FusedGate(source.axes, source.x, [*source.rotations], source.z, source.readout)
        for source in fused.gates
    ):
        bits = max(bits, gate.x.bit_length())
        if gate.x in latest and not gate.readout:
            earlier = latest[gate.x]
            rotations = earlier.rotations + gate.rotations
            sign_bits = len(Span(rotation.z for rotation in rotations))
            # A row-dependent table is recomputed and differentiated for every state.
            table_cost = (len(rotations) << sign_bits + 1) * (
                compute_rotation_column_mask(rotations) & ROWS
            )
            is_faster = sign_bits <= _MAX_UNITARY_SIGN_BITS and table_cost << lane_bits <= 1 << bits
            if is_faster and _try_merge(gates, earlier, gate):
                earlier.axes = UNITARY
                continue
        gates.append(gate)
        if gate.x:
            latest[gate.x] = gate
    return gates


def get_rotation_axis(rotation: Rotation) -> int:
    """Return `MASK_X`, `MASK_Y` or `MASK_Z`: the action of `rotation` on a pair of amplitudes."""
    if not rotation.x:
        return MASK_Z
    return MASK_Y if compute_parity(rotation.x & rotation.z) else MASK_X


def compute_rotation_column_mask(rotations: Iterable[Rotation]) -> int:
    """Return the column mask of the angles of `rotations`."""
    return compute_column_mask(rotation.terms for rotation in rotations)


def compute_column_mask(angles: Iterable[Iterable[Term]]) -> int:
    """Return which of `ROWS` and `SHARED` the `angles`, each a sum of terms, depend on."""
    has_rows = has_shared = False
    for terms in angles:
        for _, row_column, shared_column in terms:
            has_rows, has_shared = has_rows or row_column != ONE, has_shared or shared_column != ONE
    return has_rows * ROWS + has_shared * SHARED


def find_first_dependent_gates(column_masks: Sequence[int]) -> list[int]:
    """Return, for every gradient mask, the index of the first gate whose column mask overlaps it.

    The index is `len(column_masks)` if no gate does.
    """
    return [
        next(
            (k for k, column_mask in enumerate(column_masks) if column_mask & gradient_mask),
            len(column_masks),
        )
        for gradient_mask in range((ROWS | SHARED) + 1)
    ]


def _merge_runs(runs: Sequence[RotationRun]) -> list[FusedGate]:
    gates: list[FusedGate] = []
    latest: dict[tuple[int, int, int], FusedGate] = {}
    for run in runs:
        axes = {get_rotation_axis(rotation) for rotation in run.rotations}
        if run.qubit and len(axes) > 1:
            gates.append(
                FusedGate(
                    UNITARY, run.qubit[0], _merge_adjacent_rotations(run.rotations), run.qubit[1]
                )
            )
            continue
        # Rotations that commute and share an X mask have one axis.
        gate = FusedGate(axes.pop(), run.rotations[0].x, list(run.rotations))
        # One angle that differs by row would cost the whole sweep a sine for each amplitude.
        merge_key = gate.axes, gate.x, compute_rotation_column_mask(gate.rotations) & ROWS
        if merge_key not in latest or not _try_merge(gates, latest[merge_key], gate):
            gates.append(gate)
            latest[merge_key] = gate
    for gate in gates:
        if gate.axes != UNITARY:
            gate.rotations = _merge_adjacent_rotations(sorted(gate.rotations))
    return gates


def _try_merge(gates: list[FusedGate], earlier: FusedGate, later: FusedGate) -> bool:
    """Merge `later` into `earlier` if either commutes with all gates between; return success."""
    recent = gates[-_MAX_MERGE_DISTANCE:]
    if earlier not in recent:
        return False
    between = recent[recent.index(earlier) + 1 :]
    if not all(map(later.commutes_with, between)):
        if not all(map(earlier.commutes_with, between)):
            return False
        gates.append(gates.pop(-len(between) - 1))
    earlier.rotations += later.rotations
    earlier.z_support |= later.z_support
    return True


def _merge_adjacent_rotations(rotations: Iterable[Rotation]) -> list[Rotation]:
    merged: list[Rotation] = []
    for rotation in rotations:
        if merged and merged[-1][:2] == rotation[:2]:
            merged[-1] = rotation._replace(terms=merged[-1].terms + rotation.terms)
        else:
            merged.append(rotation)
    return merged


def _build_readouts(paulis: Iterable[Rotation]) -> list[FusedGate]:
    groups: dict[tuple[int, int], list[Rotation]] = {}
    for pauli in sorted(paulis):
        groups.setdefault((get_rotation_axis(pauli), pauli.x), []).append(pauli)
    return [FusedGate(axes, x, group, readout=True) for (axes, x), group in groups.items()]


def _change_basis(
    gates: Sequence[FusedGate], start: Sequence[StateFactor], outcome_masks: list[int]
) -> FusedCircuit:
    """Assign the next bit to each X mask that is linearly independent of the earlier ones.

    The state then starts as one amplitude and doubles only when necessary, so a product state of
    any width costs two passes over the full state.
    """
    span = Span([mask for factor in start for mask in factor.masks] + [gate.x for gate in gates])
    map_z = cache(partial(compute_parities, vectors=span.basis))
    rebased = [gate.map_masks(span.add, map_z) for gate in gates]
    return FusedCircuit(len(span), rebased, start, list(map(map_z, outcome_masks)))
