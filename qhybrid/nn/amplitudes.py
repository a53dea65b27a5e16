"""Derivatives with respect to encoded amplitudes, where the chain rule through angles is singular.

The rotation angle of a pair of amplitudes has a derivative of 1 / norm. That amplifies shot noise
for a small pair, and is undefined for a zero pair. Expectation values are quadratic in the
amplitudes, so such rows use central differences of the amplitudes, which are exact for any step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhybrid.gradients.base import split_row_chunks
from qhybrid.nn.angles import compute_unit_vectors
from qhybrid.nn.derivatives import Axes, Derivatives
from qhybrid.program import Program
from qhybrid.program.amplitudes import compute_encoding_columns
from qhybrid.program.angles import PREPARATION_ANGLES

# A pair is small if its squared norm is below this fraction of the mean over pairs.
_SMALL_PAIR_THRESHOLD = 1e-3


class EncodedAmplitudes(NamedTuple):
    """Unit vectors `(..., 2**n)` whose preparation angles, times `sign`, fill `slots`."""

    amplitudes: Tensor
    slots: np.ndarray
    sign: int = 1


def find_differentiated_encodings(
    program: Program, inputs: Tensor, weights: Tensor, slots: np.ndarray
) -> list[EncodedAmplitudes]:
    """Find the amplitude encodings that `program` prepares by rotations with angles in `slots`."""
    encodings, first_slot = [], 0
    for encoding in () if program.start else program.angles.encodings:
        encoding_slots = np.arange(first_slot, first_slot + len(encoding.column_indices) - 1)
        if first_slot in slots:
            encodings.append(
                EncodedAmplitudes(compute_unit_vectors(encoding, inputs, weights), encoding_slots)
            )
        first_slot += len(encoding_slots)
    return encodings


def has_small_pair(amplitudes: Any) -> Any:
    """Mark each unit vector with a near-zero pair, except zero rows, which have no gradient."""
    squared_norms = amplitudes[..., 0::2] ** 2 + amplitudes[..., 1::2] ** 2
    is_small = squared_norms < _SMALL_PAIR_THRESHOLD / squared_norms.shape[-1]
    return is_small.any(-1) & (squared_norms > 0).any(-1)


def append_amplitudes(
    angles: Tensor, derivatives: Derivatives, encoded: Sequence[EncodedAmplitudes]
) -> tuple[Tensor, Derivatives]:
    """Append the amplitudes to `angles`, `(..., num_slots)`, and return derivatives for both."""
    if not encoded:
        return angles, derivatives
    parts = [angles, *(encoding.amplitudes.expand(*angles.shape[:-1], -1) for encoding in encoded)]
    offsets = np.cumsum([part.shape[-1] for part in parts])
    encodings = [
        _EncodingColumns(np.arange(start, end), encoding.slots, encoding.sign)
        for start, end, encoding in zip(offsets, offsets[1:], encoded, strict=False)
    ]
    slots = np.concatenate([derivatives.slots, np.arange(offsets[0], offsets[-1])])
    execution = derivatives.program, derivatives.backend, derivatives.gradient
    return torch.cat(parts, -1), _PerRowDerivatives(*execution, slots, encodings=encodings)


class _EncodingColumns(NamedTuple):
    columns: np.ndarray
    slots: np.ndarray
    sign: int


@dataclass(eq=False)
class _PerRowDerivatives(Derivatives):
    """Differentiates each row by either its rotation angles or its amplitudes; the rest is zero."""

    encodings: list[_EncodingColumns] = field(default_factory=list)

    def __post_init__(self) -> None:
        execution, slots = (self.program, self.backend, self.gradient), self.slots
        encoding_slots = np.concatenate([encoding.slots for encoding in self.encodings])
        self._angle_derivatives = Derivatives(*execution, slots[slots < self.program.num_slots])
        self._amplitude_derivatives = _AmplitudeDerivatives(
            *execution, slots[~np.isin(slots, encoding_slots)], encodings=self.encodings
        )

    def evaluate(self, axes: Axes, angles: np.ndarray) -> np.ndarray:
        slot_angles = angles[:, : self.program.num_slots]
        if not axes:
            return self._angle_derivatives.evaluate(axes, slot_angles)
        uses_amplitudes = np.any(
            [has_small_pair(angles[:, encoding.columns]) for encoding in self.encodings], 0
        )
        angles = angles.copy()
        for encoding in self.encodings:
            angles[:, encoding.columns[0]] += ~angles[:, encoding.columns].any(1)
        outputs = np.arange(self.program.num_observables)
        result = np.zeros((len(angles), len(outputs), *map(len, axes)))
        runs_both_methods = self.backend.get_capabilities().request_policy.prices_upper_bound
        for derivatives, rows, points in (
            (self._angle_derivatives, ~uses_amplitudes | runs_both_methods, slot_angles),
            (self._amplitude_derivatives, uses_amplitudes | runs_both_methods, angles),
        ):
            masks = [np.isin(axis, derivatives.slots) for axis in axes]
            selected_axes = tuple(axis[mask] for axis, mask in zip(axes, masks, strict=True))
            result[np.ix_(rows, outputs, *masks)] = derivatives.evaluate(
                selected_axes, points[rows]
            )
        return result


@dataclass(eq=False)
class _AmplitudeDerivatives(Derivatives):
    """Differentiates the values times each encoding's squared norm, a quadratic form."""

    encodings: list[_EncodingColumns] = field(default_factory=list)

    def _compute_jacobian(self, angles: np.ndarray, shifted: tuple[int, ...]) -> np.ndarray:
        if shifted and shifted[0] >= self.program.num_slots:
            step = np.arange(angles.shape[1]) == shifted[0]
            shifted_jacobians = self._compute_jacobian(
                np.concatenate([angles + step, angles - step]), shifted[1:]
            )
            return np.subtract(*np.split(shifted_jacobians, 2)) / 2
        if shifted:
            return super()._compute_jacobian(angles, shifted)
        slot_angles, squared_norms = self._compute_preparation_angles(angles)
        slots = self.slots[self.slots < self.program.num_slots]
        jacobians = [
            self._compute_encoding_jacobian(angles, encoding) for encoding in self.encodings
        ]
        if len(slots):
            angle_jacobian = self.gradient.jacobian(self.backend, self.program, slot_angles, slots)
            jacobians.insert(0, angle_jacobian * squared_norms[:, None, None])
        return np.concatenate(jacobians, -1)

    def _compute_encoding_jacobian(
        self, points: np.ndarray, encoding: _EncodingColumns
    ) -> np.ndarray:
        width = len(encoding.columns)
        directions = self.gradient.directions_at(self.backend, points, width)
        backend, direction_count = self.gradient.source(self.backend), directions.shape[1]
        result = np.empty((len(points), self.program.num_observables, width))
        for chunk in split_row_chunks(self.program, len(points), 2 * direction_count):
            norms = np.linalg.norm(directions[chunk], axis=-1, keepdims=True)
            shifted_points = np.tile(points[chunk, None, None], (1, direction_count, 2, 1))
            unit_steps = (directions[chunk] / norms)[:, :, None]
            shifted_points[..., encoding.columns] += unit_steps * [[1], [-1]]
            slot_angles, squared_norms = self._compute_preparation_angles(
                shifted_points.reshape(-1, points.shape[1])
            )
            values = backend.run(
                self.program, slot_angles, bundles=np.arange(len(slot_angles)) // 2
            )
            values = (values * squared_norms[:, None]).reshape(
                len(shifted_points), direction_count, 2, -1
            )
            differences = (values[:, :, 0] - values[:, :, 1]) / 2 * norms
            result[chunk] = differences.swapaxes(1, 2) @ directions[chunk]
        return result

    def _compute_preparation_angles(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the angles that prepare the amplitudes, and the product of their squared norms."""
        angles, squared_norms = points[:, : self.program.num_slots].copy(), np.ones(len(points))
        for columns, slots, sign in self.encodings:
            angles[:, slots] = sign * compute_encoding_columns(
                PREPARATION_ANGLES, points[:, columns], np
            )
            squared_norms *= np.square(points[:, columns]).sum(1)
        return angles, squared_norms
