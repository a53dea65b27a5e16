"""The device emulator: an engine with the values of a Runtime, and adjoint gradients."""

from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit.providers import BackendV2
from qiskit_aer.noise import NoiseModel
from torch import Tensor

from qhybrid.devices.calibration import Chip, get_actual_chip, serialize_device_model
from qhybrid.devices.model_state import ModelState
from qhybrid.engine.backend import Engine, compute_adjoint_jacobian
from qhybrid.engine.noisy.basis_simulator import BasisSimulator
from qhybrid.engine.noisy.simulator import accumulate_group_gradients
from qhybrid.engine.simulator import InvalidAngleError, get_batch_shape, iterate_groups
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import stored_as
from qhybrid.program import Program
from qhybrid.program.capabilities import Capabilities
from qhybrid.runtime.emulation.tile_models import Snapshot, TileModels
from qhybrid.runtime.journal.request_keys import RunArguments, RunSettings
from qhybrid.runtime.layout import supports_tiling
from qhybrid.runtime.mitigation.clifford_regression import fit_attenuation_factors
from qhybrid.runtime.planning.tile_assignment import TileAssignment, assign_tiles

# Emulators that differ only in shots or seed share their tile models.
_get_tile_models = lru_cache(maxsize=8)(TileModels)


@stored_as("Twin")
class DeviceEmulator(Engine):
    """The result of `Runtime.twin`: its values without jobs, differentiated by the adjoint method.

    As in the Runtime, rows are assigned to tiles with their own noise, equal rows share shots, and
    outputs are readout-corrected and rescaled. Gradients are the limit of infinitely many shots.

    Args:
        device: The Runtime's device. Only its calibration data is kept.
        setup: The Runtime's shots, packing and mitigation.
        correct_readout: As in the Runtime.
        seed: Makes the sequence of results reproducible.
    """

    # Absent from the pickles of release 0.2.0.
    _device_state: ModelState | None = None

    def __init__(
        self, device: BackendV2, setup: RunSettings, correct_readout: bool, seed: int | None
    ) -> None:
        super().__init__(shots=setup.shots, seed=seed)
        self.name, is_chip = device.name, supports_tiling(device)
        self._device_state = ModelState(None if is_chip else device)
        self._snapshot = Snapshot(
            compute_fingerprint(device.name, serialize_device_model(device)),
            setup.pack and is_chip,
            setup.gap,
            setup.mitigation,
            bool(correct_readout),
            Chip.of(device),
            get_actual_chip(device)
            if is_chip
            else deepcopy(device.options.noise_model or NoiseModel()),
        )

    def get_capabilities(self) -> Capabilities:
        """Declare `jacobian` and `tensor_simulator`."""
        return Capabilities(has_jacobian=True, has_tensor_simulator=True)

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute values `(rows, num_observables)` of `program` for `angles` `(rows, num_slots)`.

        Rows with the same label in `bundles` run on the same tile.
        """
        _, angles, bundles = RunArguments.validate(program, angles, bundles)
        rows = torch.tensor(angles, device="cpu")
        simulator = self._create_simulator(program, takes_angles=True)
        return simulator.measure(rows, rows.new_empty(0), bundles)[0]

    def jacobian(self, program: Program, angles: np.ndarray) -> np.ndarray:
        """Compute derivatives `(rows, num_observables, num_slots)` of `program` at `angles`."""
        rows = torch.tensor(RunArguments.validate(program, angles, None).angles, device="cpu")
        return compute_adjoint_jacobian(self._create_simulator(program, takes_angles=True), rows)

    def tensor_simulator(
        self, program: Program, dtype: torch.dtype, device: torch.device
    ) -> "_MultiTileSimulator | None":
        """Return the simulator of `program` for any `dtype`, or None unless `device` is the CPU."""
        return self._create_simulator(program, takes_angles=False) if device.type == "cpu" else None

    def prepare(self, program: Program) -> None:
        """Transpile `program` and select its tiles."""
        _get_tile_models(program, self._snapshot)

    def identity(self) -> Any:
        """Return the settings that determine the values, for `compute_fingerprint`."""
        return super().identity(), self._snapshot

    def _create_simulator(self, program: Program, *, takes_angles: bool) -> "_MultiTileSimulator":
        assert self.shots is not None
        if self._device_state is not None and self._device_state.has_changed():
            raise ValueError(
                f"the noise_model of {self.name} has changed since this twin was created. "
                "Call Runtime.twin() again"
            )
        tile_models = _get_tile_models(program, self._snapshot)
        return _MultiTileSimulator(program, tile_models, takes_angles, self.shots, self._generator)

    def __repr__(self) -> str:
        return f"Twin({self.name!r}, shots={self.shots})"


class _MultiTileSimulator(NamedTuple):
    """The emulator's `Simulator`. Its states are each row's tiles and the attenuation factors."""

    program: Program
    tile_models: TileModels
    takes_angles: bool
    shots: int
    generator: np.random.Generator

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        values, states = zip(
            *(self.measure(*group) for group in iterate_groups(rows, shared)), strict=True
        )
        shape = (*get_batch_shape(rows, shared)[3], self.program.num_observables)
        outputs = torch.from_numpy(np.stack(values)).to(rows.dtype).reshape(shape)
        return outputs, torch.from_numpy(np.stack(states))

    def measure(
        self, rows: Tensor, shared: Tensor, bundles: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values `(rows, observables)` and the states of one parameter group."""
        tile_models, readout = self.tile_models, self.tile_models.readout
        if not len(rows):
            return np.empty((0, self.program.num_observables)), np.empty(0)
        if not (rows.isfinite().all() and shared.isfinite().all()):
            raise InvalidAngleError
        assignment = assign_tiles(
            rows.numpy(force=True), bundles, len(readout.bases), len(tile_models.layout.tiles)
        )
        cells = [
            np.nonzero(np.equal(assignment.bases.T, index)) for index in range(len(readout.bases))
        ]
        samples = [
            self._sample_basis(index, tiles, rows[assignment.rows[circuits, tiles]], shared)
            for index, (tiles, circuits) in enumerate(cells)
        ]
        data_means = [
            np.vstack([simulator.select_term_means(means) for _, simulator, means in basis_samples])
            for basis_samples in samples
        ]
        factors = self._fit_factors(assignment, rows, shared, data_means)
        contributions = np.zeros((*assignment.rows.shape, self.program.num_observables))
        tile_indices = np.empty((len(readout.bases), len(rows)))
        for index, ((tiles, circuits), span) in enumerate(zip(cells, readout.spans, strict=True)):
            tile_indices[index, assignment.rows[circuits, tiles]] = tiles
            contributions[circuits, tiles] = np.vstack(
                [
                    simulator.to_outputs(means, factors[tile, span])
                    for tile, simulator, means in samples[index]
                ]
            )
        unused_tile_count = len(tile_models.layout.tiles) - len(factors)
        states = np.append(
            tile_indices[:, assignment.source_rows],
            np.pad(factors, ((0, unused_tile_count), (0, 0)), "edge"),
        )
        return assignment.gather_values(contributions), states

    def _sample_basis(
        self, basis: int, tiles: np.ndarray, rows: Tensor, shared: Tensor
    ) -> list[tuple[int, BasisSimulator, np.ndarray]]:
        """Sample `basis` for `rows`, sorted by `tiles`. Return each tile, simulator and means."""
        samples = []
        for tile, tile_rows in enumerate(rows.split(np.bincount(tiles).tolist())):
            if len(tile_rows):
                simulator = self.tile_models.get_simulator(tile, basis, self.takes_angles)
                samples.append(
                    (
                        tile,
                        simulator,
                        simulator.sample_means(tile_rows, shared, self.shots, self.generator),
                    )
                )
        return samples

    def backward(
        self,
        rows: Tensor,
        shared: Tensor,
        states: Tensor | None,
        grad_output: Tensor,
        needs_rows_grad: bool,
        needs_shared_grad: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        saved_states = self.forward(rows, shared, True)[1] if states is None else states
        assert saved_states is not None
        readout, tile_count = self.tile_models.readout, len(self.tile_models.layout.tiles)

        def accumulate_group(
            group: int,
            group_rows: Tensor,
            weights: Tensor,
            grad_output: Tensor,
            grad_rows: Tensor | None,
            grad_shared: Tensor | None,
        ) -> None:
            tile_indices, factors = np.split(
                saved_states[group].numpy(), [len(readout.bases) * len(group_rows)]
            )
            tile_indices = tile_indices.reshape(-1, len(group_rows)).astype(int)
            for basis, row_tiles in enumerate(tile_indices):
                for tile in np.unique(row_tiles).tolist():
                    row_indices = torch.from_numpy(np.flatnonzero(row_tiles == tile))
                    tile_rows = group_rows[row_indices]
                    tile_grad_rows = (
                        None if grad_rows is None else tile_rows.new_zeros(tile_rows.shape)
                    )
                    self.tile_models.get_simulator(tile, basis, self.takes_angles).add_gradients(
                        tile_rows,
                        weights,
                        grad_output[row_indices],
                        tile_grad_rows,
                        grad_shared,
                        factors.reshape(tile_count, -1)[tile, readout.spans[basis]],
                    )
                    if grad_rows is not None and tile_grad_rows is not None:
                        grad_rows.index_add_(0, row_indices, tile_grad_rows)

        return accumulate_group_gradients(
            accumulate_group, rows, shared, grad_output, needs_rows_grad, needs_shared_grad
        )

    def _fit_factors(
        self, assignment: TileAssignment, rows: Tensor, shared: Tensor, data_means: list[np.ndarray]
    ) -> np.ndarray:
        """Fit attenuation factors `(used tiles, terms)` as a job would, with its shot noise."""
        tile_models, (circuit_count, tile_count) = self.tile_models, assignment.rows.shape
        if tile_models.calibrator is None:
            return np.ones((tile_count, len(tile_models.readout.supports)))
        sampled_rows = rows[tile_models.calibrator.sample_rows(assignment)]
        angles = (
            sampled_rows if self.takes_angles else tile_models.angle_evaluator(sampled_rows, shared)
        ).numpy(force=True)
        calibration = tile_models.calibrator.select_circuits(circuit_count, tile_count)
        means = tile_models.clifford_means[calibration.rows, np.arange(tile_count)]
        calibration_means = self.generator.normal(
            means, np.sqrt((1 - means**2).clip(0) / self.shots)
        )
        predicted_exponents = tile_models.calibrator.predict_exponents(
            angles.astype(float), tile_count
        )
        return fit_attenuation_factors(
            calibration, calibration_means, self.shots, predicted_exponents, data_means
        )
