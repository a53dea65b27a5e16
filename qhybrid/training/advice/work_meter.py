"""Estimation of the work needed to simulate a model under noise."""

from typing import Any

import numpy as np

from qhybrid.engine.compiler.light_cone import find_light_cone_slots
from qhybrid.program import Program
from qhybrid.runtime import Cost

_OVERHEAD_PER_ROW = 2**12


class WorkMeter:
    """A fake `Runtime` for `estimate_cost` that counts rows and their noisy simulation work."""

    row_count = 0
    work = 0

    def estimate(self, program: Program, angles: np.ndarray, **_: Any) -> Cost:
        self.row_count += len(angles)
        self.work += len(angles) * (_OVERHEAD_PER_ROW + _estimate_noisy_work(program))
        return Cost()


def _estimate_noisy_work(program: Program) -> int:
    """Return gates times density matrix entries, for the full circuit or, if less, its light cones.

    The engine reports a light cone as angle slots. Gates without angles count in proportion.
    """
    full_work = len(program.gates) * 4**program.num_qubits
    rotations = [gate for gate in program.gates if gate.slot is not None]
    if program.projectors or not rotations:
        return full_work
    cone_work = 0
    for slots in find_light_cone_slots(program):
        cone = [gate for gate in rotations if gate.slot in slots]
        cone_work += len(cone) * 4 ** len({qubit for gate in cone for qubit in gate.qubits})
    return min(full_work, cone_work * len(program.gates) // len(rotations))
