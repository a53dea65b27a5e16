"""Derivatives of any order in angle space, by nested parameter shifts.

A derivative has the same frequencies in every angle as the value itself, so the shift rule is
exact for it too, at every order.
"""

import itertools
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from qhybrid.gradients import Gradient
from qhybrid.gradients.base import Pullback
from qhybrid.gradients.shift import compute_shift_derivative, get_shift_rule
from qhybrid.program import Program
from qhybrid.program.backend import Backend, validate_angles

Axes = tuple[np.ndarray, ...]
"""For each differentiation, the slots that it covers. The last is `Derivatives.slots`."""

# Up to this many outputs, the full Jacobian is cheap.
_MAX_OUTPUTS_FOR_FULL_JACOBIAN = 16


@dataclass(eq=False)
class Derivatives:
    """The derivatives of one call of a layer, cached so that no circuit runs twice.

    Attributes:
        program: The gates and observables.
        backend: Where they run.
        gradient: The method for first derivatives.
        slots: The slots whose angles are differentiated.
    """

    program: Program
    backend: Backend
    gradient: Gradient
    slots: np.ndarray
    _jacobian_cache: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)
    _pullback: Pullback | None = None

    def get_pullback(self, angles: np.ndarray) -> Pullback | None:
        """Return a vector-Jacobian product at `angles` that avoids the full Jacobian, or None."""
        has_many_outputs = (
            self.program.num_observables > _MAX_OUTPUTS_FOR_FULL_JACOBIAN
            and len(angles)
            and len(self.slots)
        )
        is_uncached = type(self) is Derivatives and not (
            self._pullback or () in self._jacobian_cache
        )
        # Different rounding would change the request keys of an older journal's next step.
        if (
            has_many_outputs
            and is_uncached
            and self.backend.get_capabilities().request_policy.allows_grouped_shifts()
        ):
            self._pullback = self.gradient.pullback(self.backend, self.program, angles, self.slots)
        return self._pullback

    def evaluate(self, axes: Axes, angles: np.ndarray) -> np.ndarray:
        """Differentiate the values once along each of `axes`.

        Args:
            axes: The slots of each differentiation.
            angles: `(rows, num_slots)`, the same in each call. A subclass may take more columns.

        Returns:
            `(rows, num_observables, *map(len, axes))`.
        """
        validate_angles(self.program, angles[:, : self.program.num_slots])
        angles = np.ascontiguousarray(angles)
        result = np.zeros((len(angles), self.program.num_observables, *map(len, axes)))
        if not result.size:
            return result
        if not axes:
            return self.backend.run(self.program, angles)
        if self._pullback and () not in self._jacobian_cache:
            outputs = np.arange(self.program.num_observables)
            one_hot_masks = (np.tile(outputs == output, (len(angles), 1)) for output in outputs)
            self._jacobian_cache[()] = np.stack(list(map(self._pullback, one_hot_masks)), 1)
        for index in itertools.product(*(range(len(axis)) for axis in axes[:-1])):
            # The order of differentiation does not matter.
            shifted = tuple(sorted(axis[k] for axis, k in zip(axes, index, strict=False)))
            if shifted not in self._jacobian_cache:
                self._jacobian_cache[shifted] = self._compute_jacobian(angles, shifted)
            np.moveaxis(result, (0, 1), (-3, -2))[index] = self._jacobian_cache[shifted]
        return result

    def _compute_jacobian(self, angles: np.ndarray, shifted: tuple[int, ...]) -> np.ndarray:
        """Differentiate the Jacobian `(rows, num_observables, slots)` by each slot in `shifted`."""
        if not shifted:
            return self.gradient.jacobian(self.backend, self.program, angles, self.slots)
        shape = len(angles), self.program.num_observables, len(self.slots)
        if not (shifts := get_shift_rule(self.backend, self.program, shifted[0])):
            return np.zeros(shape)
        lower_order = partial(self._compute_jacobian, shifted=shifted[1:])
        return compute_shift_derivative(lower_order, angles, shifted[0], shifts)
