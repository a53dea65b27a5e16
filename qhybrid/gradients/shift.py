"""The parameter-shift rule."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from qhybrid.files.stored_names import stored_as
from qhybrid.gradients.base import Gradient, Pullback, split_row_chunks
from qhybrid.gradients.grouped_shifts import (
    CentralDifference,
    get_shift_groups,
    plan_general_shift,
    plan_shift_differences,
)
from qhybrid.gradients.slot_dependencies import (
    get_backend_dependencies,
    get_dependencies_under_noise,
    get_noise_key,
    get_slot_dependencies,
    get_tight_dependencies,
)
from qhybrid.program import Program
from qhybrid.program.backend import Backend

# Each of a gate's at most three Pauli terms adds a quarter of the angle to an amplitude's phase.
_AMPLITUDE_HARMONICS = 0.25, 3


class _Shift(NamedTuple):
    position: int
    offset: float
    coefficient: float


@stored_as("ParameterShift")
class ParameterShift(Gradient):
    """Exact derivatives from circuits with shifted angles. The default off the engine.

    A rotation takes two circuits, and a controlled rotation at most four (Anselmetti et al. 2021,
    arXiv:2104.05695). An angle that no observable depends on takes none. Every observable is
    measured in the same circuits, and rotations that share no Pauli term's light cone are shifted
    together. Under a simulator's noise, the light cones and the shift rules are those of the noisy
    circuit, which can take more circuits than `circuits_per_row` counts.
    """

    def jacobian(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        slots = np.asarray(slots, np.intp)
        if backend.get_capabilities().request_policy.allows_grouped_shifts() and (
            groups := get_shift_groups(program, slots, get_noise_key(backend))
        ):
            return groups.compute_jacobian(backend, program, angles, len(slots)).to_dense()
        result = np.zeros((len(angles), program.num_observables, len(slots)))
        dependencies = get_backend_dependencies(backend, program)
        shifts = _expand_differences(plan_shift_differences(dependencies, slots))
        if not shifts:
            return result
        positions, offsets, coefficients = map(np.array, zip(*shifts, strict=True))
        circuits = np.arange(len(shifts))
        displacements = np.zeros((len(shifts), program.num_slots))
        displacements[circuits, slots[positions]] = offsets
        derivatives, starts = np.unique(positions, return_index=True)

        for chunk in split_row_chunks(program, len(angles), len(shifts)):
            shifted = angles[chunk, None] + displacements
            bundles = np.arange(len(shifted))[:, None] * len(slots) + positions
            values = backend.run(
                program, shifted.reshape(-1, program.num_slots), bundles=bundles.ravel()
            )
            terms = values.reshape(len(shifted), len(shifts), -1).swapaxes(1, 2) * coefficients
            result[chunk, :, derivatives] = np.add.reduceat(terms, starts, axis=2)
        # Outside an observable's light cone, the difference is only shot noise.
        result *= dependencies.sparsity[:, slots]
        return result

    def pullback(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> Pullback | None:
        if groups := get_shift_groups(program, slots, get_noise_key(backend)):
            return groups.compute_jacobian(backend, program, angles, len(slots)).pullback
        return None

    def circuits_per_row(self, program: Program, slots: np.ndarray) -> int:
        slots = np.asarray(slots, np.intp)
        groups = get_shift_groups(program, slots)
        return 2 * len(
            groups.offsets
            if groups
            else plan_shift_differences(get_tight_dependencies(program), slots)
        )


def compute_shift_derivative(
    function: Callable[[np.ndarray], np.ndarray],
    angles: np.ndarray,
    slot: int,
    shifts: list[_Shift],
) -> np.ndarray:
    """Differentiate `function` of the rows of `angles` by `slot`, in one call of `function`."""
    shifted = np.tile(angles, (len(shifts), 1, 1))
    shifted[:, :, slot] += [[shift.offset] for shift in shifts]
    values = function(np.concatenate(shifted))
    values = values.reshape(len(shifts), len(angles), *values.shape[1:])
    return np.tensordot([shift.coefficient for shift in shifts], values, 1)


def get_shift_rule(backend: Backend, program: Program, slot: int) -> list[_Shift]:
    """Return the shifts that differentiate the values of `program` on `backend` by `slot`.

    They follow `Backend.harmonics`, or else the frequencies of the gate under the backend's noise.
    """
    if slot < sum(2 ** len(group) for group in program.start):
        # Values are quadratic in an initial amplitude, so any central difference is exact.
        return _expand_differences([CentralDifference(0, 1.0, 0.5)])
    harmonics = _AMPLITUDE_HARMONICS if program.reads_state else backend.harmonics(program, slot)
    if harmonics is not None:
        return _expand_differences(plan_general_shift(0, *harmonics))
    if (noise_key := get_noise_key(backend)) is None:
        dependencies = get_slot_dependencies(program)
    else:
        dependencies = get_dependencies_under_noise(program, noise_key)
    return _expand_differences(plan_shift_differences(dependencies, np.array([slot])))


def _expand_differences(differences: Iterable[CentralDifference]) -> list[_Shift]:
    return [
        _Shift(position, sign * s, sign * c) for position, s, c in differences for sign in (1, -1)
    ]
