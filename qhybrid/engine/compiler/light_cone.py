"""Backward light cones: the rotations on which the expectation value of a Pauli depends.

In the Heisenberg picture, an observable remains a sum of products of its Paulis and of the
generators in its cone. A rotation that commutes with all of those has no effect at any angle.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from qhybrid.engine.compiler.cx_elimination import RotationRun, remove_cx
from qhybrid.engine.compiler.gf2 import Span, compute_parity, iterate_set_bits
from qhybrid.engine.compiler.synthesis import Rotation
from qhybrid.program import Program
from qhybrid.program.angles import ONE


class LightConeIndex:
    """A Program without CX gates, indexed so that finding a light cone is linear in its size.

    Attributes:
        rotations: The rotations that can change the state, in time order.
        paulis: The distinct Paulis of the observables, as `remove_cx` returns them.
    """

    def __init__(self, program: Program) -> None:
        runs, self.paulis = remove_cx(program)
        self._width = program.num_qubits
        self.rotations: list[Rotation] = []
        self._runs: list[RotationRun] = []
        flipped = sum(1 << qubit for group in program.start for qubit in group)
        for run in runs:
            for rotation in run.rotations:
                flipped |= rotation.x
                # A diagonal rotation of bits that are still zero is a global phase.
                if rotation.x or rotation.z & flipped:
                    self.rotations.append(rotation)
                    self._runs.append(run)
        self._rotations_by_bit: dict[int, list[int]] = defaultdict(list)
        for index, rotation in enumerate(self.rotations):
            for bit in iterate_set_bits(rotation.x << self._width | rotation.z):
                self._rotations_by_bit[bit].append(index)

    def iterate_cone(self, paulis: Iterable[Rotation]) -> Iterator[int]:
        """Yield the indices of the rotations in the light cone of `paulis`, latest first."""
        span, support = Span(), 0
        candidates = bytearray(len(self.rotations))

        def add_generator(pauli: Rotation) -> None:
            nonlocal support
            # With one Pauli as (z, x) and the other as (x, z), an odd overlap anticommutes.
            swapped = pauli.z << self._width | pauli.x
            span.add(swapped)
            for bit in iterate_set_bits(swapped & ~support):
                for index in self._rotations_by_bit.get(bit, ()):
                    candidates[index] = 1
            support |= swapped

        for pauli in paulis:
            add_generator(pauli)
        index = len(candidates)
        while (index := candidates.rfind(1, 0, index)) >= 0:
            rotation = self.rotations[index]
            masks = rotation.x << self._width | rotation.z
            if any(compute_parity(masks & pauli) for pauli in reversed(span.basis)):
                add_generator(rotation)
                yield index

    def group_into_runs(self, indices: Iterable[int]) -> list[RotationRun]:
        """Group the rotations at `indices` into their runs, in time order."""
        by_run = [list(run) for _, run in groupby(sorted(indices), lambda k: id(self._runs[k]))]
        return [
            RotationRun([self.rotations[k] for k in run], self._runs[run[0]].qubit)
            for run in by_run
        ]


def find_light_cone_slots(program: Program) -> Sequence[set[int]]:
    """Return the slots in the light cone of each observable. Probabilities share one set.

    No other slot affects the observable at any angles. For single terms, make them the observables.
    """
    cone_index = LightConeIndex(program.bare)
    by_output: list[list[Rotation]] = [cone_index.paulis]
    if not program.projectors:
        by_output = [[] for _ in program.observables]
        for pauli in cone_index.paulis:
            for term in pauli.terms:
                by_output[term.row_column].append(pauli)
    rotations = cone_index.rotations
    return [
        {
            term.row_column
            for index in cone_index.iterate_cone(paulis)
            for term in rotations[index].terms
        }
        - {ONE}
        for paulis in by_output
    ]
