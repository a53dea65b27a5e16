"""The per-tile noise models of a Program, which the device emulator simulates."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce

import numpy as np
import torch
from qiskit.circuit import ParameterVector
from qiskit_aer.noise import NoiseModel

from qhybrid.devices.calibration import Chip
from qhybrid.devices.noise import Channel, NoisyPart, build_noisy_parts
from qhybrid.devices.noise_model import check_errors, expand_delays, insert_errors
from qhybrid.engine.angle_evaluation import AngleEvaluator
from qhybrid.engine.noisy.basis_simulator import BasisSimulator
from qhybrid.engine.noisy.transfer_matrices import build_transfer_matrices
from qhybrid.engine.sampling.marginals import compute_corrected_eigenvalues, unpack_outcome_bits
from qhybrid.program import AngleMap, Program
from qhybrid.program.measurement import Readout
from qhybrid.runtime.emulation.batched_tiles import (
    MAX_BATCHED_QUBITS,
    BatchedTileSimulator,
    group_by_structure,
)
from qhybrid.runtime.emulation.junction_tree import create_cone_extractor
from qhybrid.runtime.layout import Layout, build_job_circuit, build_layout
from qhybrid.runtime.mitigation.clifford_propagation import HALF_PI
from qhybrid.runtime.mitigation.options import Mitigation
from qhybrid.runtime.planning.calibration_circuits import CliffordCalibrator


@dataclass(frozen=True)
class Snapshot:
    """A device and a Runtime's settings, without credentials. `digest` identifies the noise."""

    digest: str
    pack: bool
    gap: int
    mitigation: Mitigation
    correct_readout: bool
    published: Chip = field(compare=False)
    actual: Chip | NoiseModel = field(compare=False)

    def identity(self) -> tuple:
        """Return the settings that determine the emulator's values, for `compute_fingerprint`."""
        return self.digest, self.pack, self.gap, self.mitigation, self.correct_readout


class TileModels:
    """The tiles of `program` on the device of `snapshot`, each with its own noise.

    Attributes:
        layout: The same layout as the Runtime's.
        readout: The measurement bases and their terms.
        calibrator: None without calibrated mitigation.
        angle_evaluator: Maps the Program's features and weights to its slots.
        get_simulator: The cached form of `_build_simulator`.
    """

    def __init__(self, program: Program, snapshot: Snapshot) -> None:
        chip, requested_mitigation = snapshot.published, snapshot.mitigation
        self.readout = Readout(program)
        self.layout = build_layout(
            program, chip, requested_mitigation, pack=snapshot.pack, gap=snapshot.gap
        )
        mitigation = self.layout.mitigation
        self.calibrator = (
            CliffordCalibrator(self.layout, self.readout) if mitigation.calibrated else None
        )
        # The angles of a gate-twirling template are not affine in the Program's angles.
        untwirled_layout = replace(self.layout, gate_twirling=False)
        circuit, _ = build_job_circuit(untwirled_layout, len(untwirled_layout.tiles), chip)
        if isinstance(snapshot.actual, Chip):
            parts = build_noisy_parts(circuit, snapshot.actual)
        else:
            check_errors(circuit, snapshot.actual)
            parts = [insert_errors(expand_delays(circuit, snapshot.actual), snapshot.actual)]
        self._parts = [_average_noise(part, self.layout) for part in parts]
        column_count = len(untwirled_layout.offsets)
        self._column_indices = {
            parameter: index % column_count for index, parameter in enumerate(circuit.parameters)
        }
        self._readout_errors = np.array(untwirled_layout.readout_errors) * snapshot.correct_readout
        if mitigation.calibrated:
            self._readout_errors[:] = self._readout_errors.mean(2, keepdims=True)
        self._slots = list(ParameterVector("angle", program.num_slots))
        self._angle_map, self.angle_evaluator = program.angles, AngleEvaluator(program.angles)
        self.get_simulator = cache(self._build_simulator)

    def _build_simulator(self, tile: int, basis: int, takes_angles: bool) -> BasisSimulator:
        """Build the simulator of `tile` in `basis`. Its inputs are slots if `takes_angles`."""
        first_bit, bit_count = tile * len(self.layout.measured), len(self.layout.measured)
        angle_values = [*self._slots, *self.readout.angles[basis].tolist()]
        columns = [*self.layout.offsets]
        for column, angle, factor in self.layout.terms:
            columns[column] += factor * angle_values[angle]
        parts = [
            part._replace(angles=[columns[self._column_indices[angle]] for angle in part.angles])
            for part in self._parts
            if first_bit <= part.bits[0] < first_bit + bit_count
        ]
        bits = self.readout.bits[basis]
        return BasisSimulator(
            build_transfer_matrices(parts, (first_bit + bits).tolist(), self._slots),
            self.readout.bases[basis],
            AngleMap.identity(len(self._slots)) if takes_angles else self._angle_map,
            self._readout_errors[tile, bits],
        )

    @cached_property
    def clifford_means(self) -> np.ndarray:
        """The terms of the Clifford rows, without shot noise: `(rows, tiles, terms)`."""
        rows, supports = HALF_PI * np.array(self.layout.clifford_rows), self.readout.supports
        means = np.ones((len(rows), len(self.layout.tiles), len(supports)))
        for parts in group_by_structure(self._parts):
            batched = (
                BatchedTileSimulator(parts)
                if len(parts[0].physical_qubits) <= MAX_BATCHED_QUBITS
                else None
            )
            for index, part in enumerate(parts):
                (tile, *_), bits = np.divmod(part.bits, supports.shape[1])
                angles = rows[:, [self._column_indices[angle] for angle in part.angles]]
                # Parts are independent, so a term is the product of its factor on each part.
                part_basis = replace(self.readout.bases[0], supports=supports[:, bits])
                readout_errors = self._readout_errors[tile, bits]
                if batched:
                    probabilities = np.vstack(
                        [*batched.iterate_probabilities(np.full(len(rows), index), angles)]
                    )
                    outcomes = unpack_outcome_bits(np.arange(probabilities.shape[1]), len(bits))
                    means[:, tile] *= probabilities @ part_basis.compute_term_means(
                        outcomes, readout_errors
                    )
                else:
                    eigenvalues = compute_corrected_eigenvalues(len(bits), readout_errors)
                    names = ["a calibration circuit's term"] * len(supports)
                    cones = create_cone_extractor(part).build_term_simulator(
                        part_basis.supports, eigenvalues, names
                    )
                    means[:, tile] *= cones.forward(torch.from_numpy(angles.copy())).numpy()
        return means


def _average_noise(part: NoisyPart, layout: Layout) -> NoisyPart:
    """Return `part` with its noise averaged over all twirls, and over both Pauli frames."""

    def average_channel(step: Channel) -> Channel:
        if layout.gate_twirling:
            return step._replace(matrix=np.diag(step.matrix.diagonal()))
        # Nearly all noise acts where the Pauli frame is Y, which negates X and Z.
        signs = reduce(np.kron, [np.array([1, -1, 1, -1])] * len(step.qubits))
        return step._replace(matrix=step.matrix * (signs[:, None] == signs))

    if layout.twirl_columns:
        part = part._replace(
            readout_errors=part.readout_errors.mean(1, keepdims=True).repeat(2, axis=1)
        )
    if layout.gate_twirling or layout.frame_shift_columns:
        sequence = [
            average_channel(step) if isinstance(step, Channel) else step for step in part.sequence
        ]
        part = part._replace(sequence=sequence)
    return part
