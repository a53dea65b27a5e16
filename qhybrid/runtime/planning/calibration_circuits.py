"""The Clifford calibration circuits of a job, and the attenuation predicted for its data rows."""

import numpy as np

from qhybrid.program.measurement import Readout
from qhybrid.runtime.layout import Layout
from qhybrid.runtime.mitigation.clifford_regression import CalibrationCircuits
from qhybrid.runtime.planning.tile_assignment import IDLE, TileAssignment

# Per request. A step propagates one Pauli through one gate.
_MAX_PROPAGATION_STEPS = 5e7
_MIN_PAULI_PATHS = 64
_MAX_PAULI_PATHS = 1024
# A Pauli path that ends with X or Y factors contributes nothing to a value. It keeps a small
# weight, in case every sampled path has such factors.
_WEIGHT_PER_X_FACTOR = 0.02


class CliffordCalibrator:
    """The inputs of Clifford data regression for the terms of `readout` on `layout`.

    Attributes:
        rows: The layout's Clifford rows `(rows, columns)`, as multiples of π/2.
        signs: The exact value of each term in each row, or 0 if it has no signal.
    """

    def __init__(self, layout: Layout, readout: Readout) -> None:
        self._layout, self._readout = layout, readout
        self.rows = np.array(layout.clifford_rows)
        signs, _, self._exponents = layout.propagator.propagate(self.rows, readout.supports)
        # A constant term is 1 under any noise.
        self.signs = signs * readout.supports.any(1)

    def select_circuits(self, data_circuit_count: int, tile_count: int) -> CalibrationCircuits:
        """Select the calibration circuits of a job on the first `tile_count` tiles."""
        circuit_count = self._layout.mitigation.count_calibrations(data_circuit_count)
        usable_row_count = max(1, int(self.signs.any(1).sum()))
        row_indices = (
            np.arange(circuit_count)[:, None] + circuit_count * np.arange(tile_count)
        ) % usable_row_count
        exponents = self._exponents[row_indices, :, np.arange(tile_count)].astype(float)
        return CalibrationCircuits(row_indices, self.signs[row_indices], exponents)

    def sample_rows(self, assignment: TileAssignment) -> np.ndarray:
        """Return evenly spaced row indices of `assignment`, as the input of `predict_exponents`."""
        active_rows = assignment.rows[assignment.rows != IDLE]
        path_count = _MAX_PROPAGATION_STEPS / (
            len(self._readout.supports) * self._layout.propagator.num_gates
        )
        path_count = int(np.clip(path_count, _MIN_PAULI_PATHS, _MAX_PAULI_PATHS))
        return active_rows[np.arange(path_count) * len(active_rows) // path_count]

    def predict_exponents(self, angles: np.ndarray, tile_count: int) -> np.ndarray:
        """Predict the attenuation exponents `(tiles, terms)` for `angles` `(rows, slots)`.

        A rotation splits a Pauli into two branches with weights cos² and sin². One Pauli path per
        row is sampled by those weights. It identifies the noise locations of a term, not its value.
        """
        readout, rng, basis_exponents = self._readout, np.random.default_rng(0), []
        for basis_angles, span in zip(readout.angles, readout.spans, strict=True):
            columns = self._layout.compute_columns(
                np.hstack([angles, np.tile(basis_angles, (len(angles), 1))])
            )
            is_rotated = rng.random(columns.shape) < np.sin(columns % np.pi, dtype=np.float32) ** 2
            _, x_weights, exponents = self._layout.propagator.propagate(
                is_rotated, readout.supports[span]
            )
            weights = _WEIGHT_PER_X_FACTOR ** (x_weights - x_weights.min(0))
            basis_exponents.append(np.einsum("pj,pjt->tj", weights / weights.sum(0), exponents))
        return np.hstack(basis_exponents)[:tile_count]
