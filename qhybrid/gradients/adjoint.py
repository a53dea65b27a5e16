"""Derivatives by the adjoint method of the built-in engine."""

from functools import partial

import numpy as np

from qhybrid.engine import Engine
from qhybrid.engine.backend import compute_noiseless_pullback
from qhybrid.files.stored_names import stored_as
from qhybrid.gradients.base import Gradient, Pullback
from qhybrid.gradients.shift import compute_shift_derivative, get_shift_rule
from qhybrid.program import Program
from qhybrid.program.backend import Backend


@stored_as("Adjoint")
class Adjoint(Gradient):
    """The backend's `jacobian`. On the engine it is exact, by the adjoint method."""

    def jacobian(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        has_many_outputs = program.projectors and program.num_observables > 2 * len(slots)
        if not (has_many_outputs and backend.get_capabilities().has_exact_states):
            return backend.jacobian(program, angles)[:, :, slots]
        # A few forward runs per angle are then cheaper than one backward run per output.
        result = np.zeros((len(angles), program.num_observables, len(slots)))
        run_exact = partial(Engine().run, program)
        for position, slot in enumerate(slots):
            if shifts := get_shift_rule(backend, program, slot):
                result[:, :, position] = compute_shift_derivative(run_exact, angles, slot, shifts)
        return result

    def suits(self, backend: Backend) -> bool:
        return backend.get_capabilities().has_jacobian

    def circuits_per_row(self, program: Program, slots: np.ndarray) -> int:
        return 0


@stored_as("SimulatorBackward")
class SimulatorBackward(Gradient):
    """Values from the backend, derivatives from the noiseless built-in engine.

    The loss includes the device's errors, so training adapts to them, and the backward pass costs
    no QPU time. Each light cone must be small enough to simulate.
    """

    def jacobian(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        return Adjoint().jacobian(self.source(backend), program, angles, slots)

    def pullback(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> Pullback | None:
        if type(self).source is not SimulatorBackward.source:
            return None
        return lambda grad_output: compute_noiseless_pullback(program, angles, grad_output)[
            :, slots
        ]

    def source(self, backend: Backend) -> Backend:
        return Engine()

    def circuits_per_row(self, program: Program, slots: np.ndarray) -> int:
        return 0
