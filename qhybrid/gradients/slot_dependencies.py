"""Commutation-aware light cones: which observables depend on which angles.

An observable is propagated backward through the gates, and the initial state forward. For each
qubit the traversal keeps the set of Paulis that the operator may contain. A rotation that commutes
with either operator has a zero derivative, and does not widen that operator's light cone.

Journals before version 3 contain the circuits that this analysis selected, so it must not change.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple
from weakref import ref

import numpy as np

from qhybrid.engine.compiler.light_cone import find_light_cone_slots
from qhybrid.program import ROTATIONS, Gate, Program
from qhybrid.program.backend import Backend
from qhybrid.program.caching import cache_weakly
from qhybrid.program.pauli import MASK_ALL, MASK_X, MASK_Y, MASK_Z
from qhybrid.program.rotations import get_rotation_generator

if TYPE_CHECKING:
    from qhybrid.devices.model_state import ModelState

type NoiseKey = ref[ModelState] | None
"""A cache key for a simulator's current noise, which does not keep it alive. None is no noise."""

_MASKS = {"X": MASK_X, "Y": MASK_Y, "Z": MASK_Z}

# The one Pauli that a fixed gate commutes with on each of its qubits.
_COMMUTING_AXES = dict.fromkeys(["z", "s", "sdg", "t", "tdg", "p"], "Z")
_COMMUTING_AXES |= dict.fromkeys(["x", "sx", "sxdg"], "X")
_COMMUTING_AXES |= {"y": "Y", "cx": "ZX", "cy": "ZY", "cz": "ZZ"}


class SlotDependencies(NamedTuple):
    """How the observables of a Program depend on its slots."""

    sparsity: np.ndarray
    """`(num_observables, num_slots)`: false where the derivative is zero at all angles.

    Probabilities share one row.
    """

    half_frequency: np.ndarray
    """`(num_slots,)`: true where a value may have period 4 pi in the angle, not 2 pi."""

    harmonics: dict[int, tuple[float, int]] | None = None
    """Under noise, the `Backend.harmonics` of each active slot. They replace `half_frequency`."""

    def find_active_positions(self, slots: np.ndarray) -> np.ndarray:
        """Return the positions in `slots` of the slots that some observable depends on."""
        return np.flatnonzero(self.sparsity[:, slots].any(0))


@cache_weakly
def get_slot_dependencies(program: Program) -> SlotDependencies:
    """Return the dependence of the observables of `program` on its slots."""
    backward, backward_control = _propagate_supports(
        program, reversed(program.gates), _compute_measured_supports(program)
    )
    initial_support = np.full((1, program.num_qubits), MASK_Z, np.uint8)
    initial_support[0, [qubit for group in program.start for qubit in group]] = MASK_ALL
    forward, forward_control = _propagate_supports(program, program.gates, initial_support)
    return SlotDependencies(backward & forward, (backward_control & forward_control).any(0))


@cache_weakly
def get_tight_dependencies(program: Program) -> SlotDependencies:
    """Narrow `get_slot_dependencies` by the engine's light cones, which track each CX exactly."""
    dependencies = get_slot_dependencies(program)
    in_light_cone = np.zeros_like(dependencies.sparsity)
    for row, slots in zip(in_light_cone, find_light_cone_slots(program), strict=True):
        row[list(slots)] = True
    return dependencies._replace(sparsity=dependencies.sparsity & in_light_cone)


def get_noise_key(backend: Backend) -> NoiseKey:
    """Return the key of the noise that `backend` simulates."""
    state = backend.get_capabilities().request_policy.get_noise_state()
    return None if state is None else ref(state)


@cache_weakly
def get_dependencies_under_noise(program: Program, noise_key: NoiseKey) -> SlotDependencies:
    """Return the dependencies of `program` with the noise of `noise_key`, or the tight ones."""
    if noise_key is None:
        return get_tight_dependencies(program)
    # These load Aer and torch, which noiseless gradients do not need.
    from qhybrid.devices.noise_resolution import resolve_noise
    from qhybrid.gradients.noisy_dependencies import analyze_noisy_circuit

    state = noise_key()
    assert state is not None
    sparsity, harmonics = analyze_noisy_circuit(program, resolve_noise(state.source))
    return SlotDependencies(sparsity, np.zeros(program.num_slots, bool), harmonics)


def get_backend_dependencies(backend: Backend, program: Program) -> SlotDependencies:
    """Return the dependencies of `program` that determine the circuits for `backend`."""
    if not backend.get_capabilities().request_policy.allows_grouped_shifts():
        return get_slot_dependencies(program)
    return get_dependencies_under_noise(program, get_noise_key(backend))


def _compute_measured_supports(program: Program) -> np.ndarray:
    if program.projectors:
        is_measured = np.isin(np.arange(program.num_qubits), program.projectors.qubits)
        return is_measured[None] * np.uint8(MASK_Z)
    supports = np.zeros((program.num_observables, program.num_qubits), np.uint8)
    for row, observable in zip(supports, program.observables, strict=True):
        x, z = observable.paulis.x, observable.paulis.z
        row[:] = (x & ~z).any(0) * MASK_X + (x & z).any(0) * MASK_Y
        row[(z & ~x).any(0)] += MASK_Z
    return supports


def _propagate_supports(
    program: Program, gates: Iterable[Gate], supports: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find, for each operator and slot, whether it may not commute with the gate and its control.

    The half frequency of a controlled rotation comes from interference between the two values of
    its control, so it is absent when the operator is diagonal on that qubit.
    """
    gate_noncommuting = np.zeros((len(supports), program.num_slots), bool)
    control_noncommuting = np.zeros_like(gate_noncommuting)
    for gate in gates:
        qubits = list(gate.qubits)
        axis_labels = (
            get_rotation_generator(gate.name).axes
            if gate.name in ROTATIONS
            else _COMMUTING_AXES.get(gate.name, "")
        )
        axes = np.array([_MASKS[pauli] for pauli in axis_labels] or [0], np.uint8)
        noncommuting = (supports[:, qubits] & ~axes) != 0
        changed = noncommuting.any(1)
        if gate.slot is not None:
            gate_noncommuting[:, gate.slot] = changed
            control_noncommuting[:, gate.slot] = (
                noncommuting[:, 0] & get_rotation_generator(gate.name).half_frequency
            )
        supports[np.ix_(changed, qubits)] |= axes if axes.any() else MASK_ALL
    return gate_noncommuting, control_noncommuting
