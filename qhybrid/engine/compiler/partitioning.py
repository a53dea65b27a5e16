"""Partitioning of a Program into light cones, where they cost less than the full state."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from qhybrid.engine.compiler.cx_elimination import RotationRun
from qhybrid.engine.compiler.fusion import FusedCircuit, StateFactor, fuse_gates
from qhybrid.engine.compiler.gf2 import Span, compute_parities
from qhybrid.engine.compiler.light_cone import LightConeIndex
from qhybrid.engine.compiler.pauli_propagation import MAX_IN_MEMORY_BITS, get_propagation_graph
from qhybrid.engine.compiler.synthesis import Rotation
from qhybrid.program import Program
from qhybrid.program.angles import ONE, Term
from qhybrid.program.caching import cache_weakly

# No machine has enough memory for a state of more bits.
_MAX_FEASIBLE_BITS = 48
# Up to this many unmeasured bits a state is preferred, since small probabilities are more accurate.
_MAX_CHEAP_UNMEASURED_BITS = 18
# Each measured qubit doubles the number of parities to plan.
MAX_PARITY_QUBITS = 8


class LightCone(NamedTuple):
    """An independently simulated part of a Program. An output is the sum over its cones.

    Attributes:
        fused: The fused gates. Cones of the same shape share the object.
        row_columns: The Program's index of each row column of the cone, ascending.
        shared_columns: Likewise. Every column is in some cone, even if no output depends on it.
        outputs: Likewise. Probabilities are never split, and list none.
        widest: For error messages, the index of the widest output and its qubit count.
    """

    fused: FusedCircuit
    row_columns: list[int]
    shared_columns: list[int]
    outputs: list[int]
    widest: tuple[int, int]


class _Group(NamedTuple):
    """Paulis measured on one state, the rotations in their light cone, and the span of X masks."""

    paulis: list[Rotation]
    rotation_indices: set[int]
    span: Span

    def merge_with(self, *others: "_Group") -> "_Group":
        return _Group(
            [pauli for group in (self, *others) for pauli in group.paulis],
            self.rotation_indices.union(*(other.rotation_indices for other in others)),
            Span(mask for group in (self, *others) for mask in group.span.basis),
        )

    def get_widest_output(self) -> tuple[int, int]:
        return self.paulis[0].terms[0].row_column, len(self.span)

    def estimate_cost(self) -> int:
        """Estimate the cost of one row block, in units of about ten cycles."""
        bits, count = len(self.span), len(self.rotation_indices)
        # Most gates act before the state has its full size; those at the end scale with the depth.
        passes = 6 + 2 * count // max(bits, 1)
        return 20 + 4 * count + (passes << bits + 4 * max(bits - MAX_IN_MEMORY_BITS, 0))


class _Subcircuit(NamedTuple):
    """The arguments of `fuse_gates` for one cone."""

    runs: Sequence[RotationRun]
    paulis: Sequence[Rotation]
    start: Sequence[StateFactor]

    @classmethod
    def from_group(
        cls,
        group: _Group,
        cone_index: LightConeIndex,
        factors: dict[int, StateFactor],
        keeps_all_factors: bool,
    ) -> "_Subcircuit":
        touched = 0
        for x, z, _ in [
            *group.paulis,
            *(cone_index.rotations[index] for index in group.rotation_indices),
        ]:
            touched |= x | z
        start = [
            factor for qubits, factor in factors.items() if keeps_all_factors or qubits & touched
        ]
        return cls(cone_index.group_into_runs(group.rotation_indices), group.paulis, start)

    def collect_columns(self) -> tuple[set[int], set[int], set[int]]:
        """Return the row columns, the shared columns and the outputs in use."""
        terms = [term for run in self.runs for rotation in run.rotations for term in rotation.terms]
        terms += [term for factor in self.start for term in factor.amplitudes]
        return (
            {term.row_column for term in terms} - {ONE},
            {term.shared_column for term in terms} - {ONE},
            {term.row_column for pauli in self.paulis for term in pauli.terms},
        )

    def to_canonical(self, *columns: list[int]) -> "_Subcircuit":
        """Renumber the bits and `columns` from 0, so that subcircuits of one shape are equal."""
        rows, shared, outputs = (
            {old: new for new, old in enumerate(indices)} for indices in columns
        )
        rotations = [rotation for run in self.runs for rotation in run.rotations]
        span = Span(mask for factor in self.start for mask in factor.masks)
        new_x = {x: span.add(x) for x, _, _ in [*rotations, *self.paulis]}
        map_z = cache(partial(compute_parities, vectors=span.basis))

        def renumber_terms(
            terms: Iterable[Term], row_map: dict[int, int] = rows
        ) -> tuple[Term, ...]:
            return tuple(Term(f, row_map.get(r, ONE), shared.get(s, ONE)) for f, r, s in terms)

        return _Subcircuit(
            tuple(
                RotationRun(
                    tuple(
                        Rotation(new_x[x], map_z(z), renumber_terms(terms))
                        for x, z, terms in rotations
                    ),
                    qubit and (new_x.get(qubit[0], 0), map_z(qubit[1])),
                )
                for rotations, qubit in self.runs
            ),
            tuple(
                Rotation(new_x[x], map_z(z), renumber_terms(t, outputs)) for x, z, t in self.paulis
            ),
            tuple(
                StateFactor(tuple(map(span.add, masks)), renumber_terms(t))
                for masks, t in self.start
            ),
        )


@cache_weakly
def get_light_cones(program: Program) -> list[LightCone]:
    """Return the cached cones of `program`, the widest first. There is at least one."""
    return _partition_program(program, LightConeIndex(program), _collect_state_factors(program))


def select_cheapest_form(program: Program) -> Program:
    """Return `program`, or its probabilities as sums of Paulis if that avoids a wide state."""
    projectors = program.projectors
    if not projectors or program.reads_state or len(projectors.qubits) > MAX_PARITY_QUBITS:
        return program
    full_circuit = get_light_cones(program)[0].fused
    if full_circuit.num_bits - len(projectors.qubits) <= _MAX_CHEAP_UNMEASURED_BITS:
        return program
    summed = replace(program, observables=tuple(projectors))
    cost = sum(
        cone.fused.cost for cone in get_light_cones(summed) if not get_propagation_graph(cone.fused)
    )
    return summed if 4 * cost < full_circuit.cost else program


def _partition_program(
    program: Program, cone_index: LightConeIndex, factors: dict[int, StateFactor]
) -> list[LightCone]:
    def build_cones(groups: list[_Group]) -> list[LightCone]:
        parts = [
            _Subcircuit.from_group(group, cone_index, factors, program.reads_state)
            for group in groups
        ]
        return _build_cones(program, parts, [group.get_widest_output() for group in groups])

    def is_too_wide(cone: LightCone) -> bool:
        return cone.fused.num_bits > MAX_IN_MEMORY_BITS and not get_propagation_graph(cone.fused)

    if program.projectors:
        rotation_indices = (
            range(len(cone_index.rotations))
            if program.reads_state
            else cone_index.iterate_cone(cone_index.paulis)
        )
        return build_cones([_Group(cone_index.paulis, set(rotation_indices), Span())])
    max_bits = len(_extend_span(Span(), cone_index.rotations + cone_index.paulis, factors))
    singles: list[_Group] = []
    full_cone = None
    for pauli in cone_index.paulis:
        singles.append(single := _build_pauli_group(pauli, cone_index, factors, max_bits))
        if len(single.span) < min(max_bits, _MAX_FEASIBLE_BITS):
            continue
        # No partition avoids this cone. If it is infeasible, only Pauli propagation can run it.
        if full_cone is None:
            (full_cone,) = build_cones(
                [_Group(cone_index.paulis, set(cone_index.iterate_cone(cone_index.paulis)), Span())]
            )
        if not is_too_wide(full_cone) or len(cone_index.paulis) == 1:
            return [full_cone._replace(widest=single.get_widest_output())]
        # The other outputs may be the reason why the propagation graph is too large.
        single.rotation_indices.update(cone_index.iterate_cone([pauli]))
        if is_too_wide(*build_cones([single])):
            return [full_cone._replace(widest=single.get_widest_output())]
    return build_cones(_select_groups(singles))


def _build_cones(
    program: Program, parts: list[_Subcircuit], widest: list[tuple[int, int]]
) -> list[LightCone]:
    angles, reads_outcomes = program.angles, program.projectors is not None
    counts = (
        angles.num_row_columns,
        angles.num_shared_columns,
        0 if reads_outcomes else program.num_observables,
    )
    if len(parts) == 1:
        rows, shared, outputs = (list(range(count)) for count in counts)
        return [LightCone(fuse_gates(*parts[0], reads_outcomes), rows, shared, outputs, widest[0])]
    used = [part.collect_columns() for part in parts]
    # The kernels validate only the columns that they are given.
    for count, by_part in zip(counts, zip(*used, strict=True), strict=True):
        by_part[-1].update(set(range(count)).difference(*by_part))
    cones, shapes = [], {}
    for part, columns, width in zip(parts, used, widest, strict=True):
        rows, shared, outputs = map(sorted, columns)
        shape = part.to_canonical(rows, shared, outputs)
        key = shape, len(rows), len(shared), len(outputs)
        if key not in shapes:
            shapes[key] = fuse_gates(*shape, False)
        cones.append(LightCone(shapes[key], rows, shared, outputs, width))
    return cones


def _collect_state_factors(program: Program) -> dict[int, StateFactor]:
    """Return the factors of the initial state, keyed by the mask of their qubits."""
    factors, slot = {}, 0
    for qubits in program.start:
        terms = program.angles.terms[slot : (slot := slot + 2 ** len(qubits))]
        masks = tuple(1 << qubit for qubit in qubits)
        factors[sum(masks)] = StateFactor(masks, tuple(term for (term,) in terms))
    return factors


def _extend_span(
    span: Span, rotations: Iterable[Rotation], factors: dict[int, StateFactor]
) -> Span:
    for x, z, _ in rotations:
        for qubits, factor in factors.items():
            for mask in factor.masks if qubits & (x | z) else ():
                span.add(mask)
        span.add(x)
    return span


def _build_pauli_group(
    pauli: Rotation, cone_index: LightConeIndex, factors: dict[int, StateFactor], max_bits: int
) -> _Group:
    """Return the group of one `pauli`. The search stops when its span reaches `max_bits`."""
    single = _Group([pauli], set(), _extend_span(Span(), [pauli], factors))
    for index in cone_index.iterate_cone([pauli]):
        single.rotation_indices.add(index)
        if len(_extend_span(single.span, [cone_index.rotations[index]], factors)) == max_bits:
            break
    return single


def _select_groups(singles: Sequence[_Group]) -> list[_Group]:
    groups = _merge_groups(sorted(singles, key=lambda single: -len(single.span)))
    if len(groups) > 1:
        joint = groups[0].merge_with(*groups[1:])
        if len(joint.span) <= _MAX_FEASIBLE_BITS and joint.estimate_cost() <= sum(
            map(_Group.estimate_cost, groups)
        ):
            return [joint]
    return sorted(groups, key=lambda group: -len(group.span))


def _merge_groups(singles: Sequence[_Group]) -> list[_Group]:
    """Merge greedily into the overlapping or latest group that gives the largest cost saving."""
    groups: list[_Group] = []
    group_by_rotation: dict[int, int] = {}
    for single in singles:
        overlapping = {
            group_by_rotation[index]
            for index in single.rotation_indices
            if index in group_by_rotation
        }
        best_index, best, max_saving = len(groups), single, 0
        for group_index in sorted(overlapping.union(range(len(groups))[-1:])):
            joint = groups[group_index].merge_with(single)
            if (
                saving := groups[group_index].estimate_cost()
                + single.estimate_cost()
                - joint.estimate_cost()
            ) > max_saving:
                best_index, best, max_saving = group_index, joint, saving
        groups[best_index : best_index + 1] = [best]
        group_by_rotation.update(dict.fromkeys(single.rotation_indices, best_index))
    return groups
