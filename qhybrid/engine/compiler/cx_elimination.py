"""CX elimination by tracking a Pauli frame.

A CX only permutes basis states. Instead of moving amplitudes, the engine tracks the masks to which
the X and Z of each qubit are mapped, and rewrites the later rotations and the observables.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qhybrid.engine.compiler.gf2 import build_unit_vectors, iterate_set_bits
from qhybrid.engine.compiler.synthesis import (
    ControlledX,
    Rotation,
    get_pauli_sign,
    synthesize_gates,
)
from qhybrid.program import Program
from qhybrid.program.angles import ONE, Term
from qhybrid.program.probabilities import build_local_observables


class RotationRun(NamedTuple):
    """Rotations in time order: all on one qubit, or one gate's, which share their X mask."""

    rotations: Sequence[Rotation]
    qubit: tuple[int, int] | None = None
    """The X and Z masks of the qubit, if the run acts on a single qubit."""


class _PauliFrame:
    """The masks to which the CX gates so far map the X and the Z of each qubit."""

    def __init__(self, num_qubits: int) -> None:
        self.x_masks = build_unit_vectors(num_qubits)
        self.z_masks = list(self.x_masks)

    def map_masks(self, x: int, z: int, qubits: Sequence[int]) -> tuple[int, int]:
        new_x = new_z = 0
        for k in iterate_set_bits(x):
            new_x ^= self.x_masks[qubits[k]]
        for k in iterate_set_bits(z):
            new_z ^= self.z_masks[qubits[k]]
        return new_x, new_z


def remove_cx(program: Program) -> tuple[list[RotationRun], list[Rotation]]:
    """Return the gates as runs of rotations, and the distinct Paulis of the observables.

    The terms of such a Pauli hold its coefficients, with the output index as the row column.
    """
    frame = _PauliFrame(program.num_qubits)
    runs: list[RotationRun] = []
    open_runs: dict[int, list[Rotation]] = {}
    for step in synthesize_gates(program):
        if isinstance(step, ControlledX):
            open_runs.pop(step.control, None)
            open_runs.pop(step.target, None)
            frame.x_masks[step.control] ^= frame.x_masks[step.target]
            frame.z_masks[step.target] ^= frame.z_masks[step.control]
            continue
        rotations = [
            Rotation(*frame.map_masks(x, z, step.qubits), terms) for x, z, terms in step.rotations
        ]
        if len(step.qubits) > 1:
            for qubit in step.qubits:
                open_runs.pop(qubit, None)
            runs.append(RotationRun(rotations))
        elif (qubit := step.qubits[0]) in open_runs:
            open_runs[qubit].extend(rotations)
        else:
            open_runs[qubit] = rotations
            runs.append(RotationRun(rotations, (frame.x_masks[qubit], frame.z_masks[qubit])))
    return runs, _collect_paulis(program, frame)


def _collect_paulis(program: Program, frame: _PauliFrame) -> list[Rotation]:
    terms: dict[tuple[int, int], list[Term]] = defaultdict(list)
    for output, observable in enumerate(build_local_observables(program.observables)):
        x_masks, z_masks = _pack_masks(observable.paulis.x), _pack_masks(observable.paulis.z)
        for x, z, factor in zip(x_masks, z_masks, observable.coeffs.real.tolist(), strict=True):
            terms[x, z].append(Term(get_pauli_sign(x, z) * factor, output, ONE))
    qubits = range(program.num_qubits)
    return [
        Rotation(*frame.map_masks(x, z, qubits), tuple(pauli_terms))
        for (x, z), pauli_terms in terms.items()
    ]


def _pack_masks(bits: np.ndarray) -> list[int]:
    return [int.from_bytes(row, "little") for row in np.packbits(bits, 1, bitorder="little")]
