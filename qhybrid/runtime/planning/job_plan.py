"""Packing of angle rows into jobs, and reduction of the measured bits to expectation values."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import QuantumProgram
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qhybrid.devices.catalog import is_real_device
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.program.measurement import Readout
from qhybrid.runtime.cost import JOB_OVERHEAD_SECONDS, Cost, Limits
from qhybrid.runtime.journal.records import RequestKey
from qhybrid.runtime.journal.request_keys import JobChunk, RunArguments, format_chunk_key
from qhybrid.runtime.layout import Layout, build_job_circuit
from qhybrid.runtime.mitigation.clifford_propagation import HALF_PI
from qhybrid.runtime.mitigation.clifford_regression import (
    CalibrationCircuits,
    check_signal_threshold,
    fit_attenuation_factors,
)
from qhybrid.runtime.planning.calibration_circuits import CliffordCalibrator
from qhybrid.runtime.planning.tile_assignment import assign_tiles

# Upper bounds on the payload size. Base64 encodes eight bytes as eleven characters.
_BYTES_PER_ANGLE = 11
_BYTES_PER_GATE = 40
# Upper bounds on the growth by gate twirling and dynamical decoupling.
_SUPPRESSION_SIZE_FACTOR = 20
_SUPPRESSION_INSTRUCTION_FACTOR = 6


class JobPlan:
    """One request, split into `chunks`: one slice of its circuits per job.

    A job holds the circuits of its chunk and then their calibration circuits, once per twirl.

    Args:
        call: The arguments of the request.
        layout: The layout of its Program.
        shots: The shots per circuit.
        limits: The maximum size of a job.
        submitted_chunks: Chunks that already have jobs. They are kept even if `limits` changed.
        request_name: Seeds the measurement-twirling masks, so that a rerun can undo them.
    """

    def __init__(
        self,
        call: RunArguments,
        layout: Layout,
        shots: int,
        limits: Limits,
        submitted_chunks: Iterable[slice] = (),
        request_name: str = "",
    ) -> None:
        program, angles, bundles = call
        self._layout, self._angles, self._shots = layout, angles, shots
        self._readout = Readout(program)
        self._request_name = request_name
        self._mitigation = layout.mitigation
        self._mask_count, self._gate_twirl_count = self._mitigation.count_twirls(shots)
        self.assignment = assign_tiles(angles, bundles, len(self._readout.bases), len(layout.tiles))
        circuit_count, self.num_tiles = self.assignment.rows.shape
        chunk_size = self._compute_chunk_size(limits)
        self.chunks = list(_split_circuits(circuit_count, chunk_size, submitted_chunks))
        self._contributions = np.zeros((circuit_count, self.num_tiles, program.num_observables))

    def _compute_chunk_size(self, limits: Limits) -> int:
        layout, tile_count, shots = self._layout, self.num_tiles, self._shots
        has_suppression = layout.gate_twirling or layout.dynamical_decoupling
        size_factor, instruction_factor = (
            (_SUPPRESSION_SIZE_FACTOR, _SUPPRESSION_INSTRUCTION_FACTOR)
            if has_suppression
            else (1, 1)
        )
        gate_count = size_factor * sum(map(len, layout.chip_gates[:tile_count]))
        angle_count = self._mask_count * max(1, len(layout.offsets)) * tile_count
        instruction_count = (
            self._mask_count
            * self._gate_twirl_count
            * instruction_factor
            * layout.instructions_per_qubit
        )
        available_seconds = limits.job_seconds - JOB_OVERHEAD_SECONDS
        capacities = {
            "executions": limits.executions / shots,
            "payload": (limits.payload_bytes - _BYTES_PER_GATE * gate_count)
            / (_BYTES_PER_ANGLE * angle_count),
            "instructions": limits.instructions_per_qubit / instruction_count,
            "run time": available_seconds / (shots * layout.seconds_per_execution),
        }
        min_circuits = 1 + self._mitigation.count_calibrations(1)
        for limit_name, capacity in capacities.items():
            if capacity < min_circuits:
                remedy = ", with its calibration. Use fewer shots, or the mitigation 'none'"
                raise ValueError(
                    f"one circuit with shots={shots} exceeds a job's limit on {limit_name}"
                    + remedy * (capacity >= 1)
                )
        memory_capacity = limits.result_bits / (shots * tile_count * len(layout.measured))
        return self._mitigation.count_data_circuits(
            int(min(*capacities.values(), max(memory_capacity, min_circuits)))
        )

    def estimate_cost(self, chunk: slice) -> Cost:
        """Estimate the cost of the job of `chunk`."""
        circuit_count = chunk.stop - chunk.start
        executions = (
            circuit_count + self._mitigation.count_calibrations(circuit_count)
        ) * self._shots
        seconds = JOB_OVERHEAD_SECONDS + executions * self._layout.seconds_per_execution
        return Cost(executions, 1, seconds)

    def estimate_total_cost(self) -> Cost:
        """Estimate the cost of the whole request."""
        return sum(map(self.estimate_cost, self.chunks), Cost())

    def create_chunks(
        self, request: RequestKey, device: BackendV2, entropy: Any, correct_readout: bool
    ) -> list[JobChunk]:
        """Create one `JobChunk` per job of `request`, with simulator seeds from `entropy`."""
        if correct_readout:
            self._check_readout_errors()
        return [
            JobChunk(
                key=format_chunk_key(request, chunk),
                cost=self.estimate_cost(chunk),
                seed=int(compute_fingerprint(format_chunk_key(request, chunk), entropy)[:7], 16),
                build_job=partial(self._build_validated_job, chunk, device),
                process_result=partial(self.process_result, chunk, correct_readout=correct_readout),
            )
            for chunk in self.chunks
        ]

    def _build_validated_job(self, chunk: slice, device: BackendV2) -> QuantumProgram:
        """Build the job of `chunk` and check it against the ISA, which the Executor does not."""
        job = self._build_job(chunk, device)
        if not is_real_device(device):
            # A device model needs this to sample a wide circuit by light cones.
            job.passthrough_data = self._readout.list_joint_readouts(self.num_tiles)
        elif problem := is_isa_circuit(job.items[0].circuit, device.target):
            raise ValueError(f"{device.name} cannot run the circuit: {problem}")
        return job

    def _build_job(self, chunk: slice, device: BackendV2) -> QuantumProgram:
        """Build the job of `chunk` for `device`. Idle tiles repeat the last row, unread."""
        rows, bases = self.assignment.rows[chunk], self.assignment.bases[chunk]
        angles = np.hstack([self._angles[rows.ravel()], self._readout.angles[bases.ravel()]])
        columns = self._layout.compute_columns(angles).reshape(
            *rows.shape, len(self._layout.offsets)
        )
        if not np.isfinite(columns).all():
            raise ValueError(
                f"angles up to {np.abs(angles).max():g} are too large: "
                "the parameters of the native gates must be finite"
            )
        if self._mitigation.calibrated:
            clifford_angles = HALF_PI * self._calibrator.rows[self._select_calibration(chunk).rows]
            columns = np.concatenate([columns, clifford_angles])[:, None].repeat(
                self._mask_count, axis=1
            )
            twirl_masks = self._generate_twirl_masks(chunk, len(columns))
            # Like the mask of any one bit, this is random, and inverted in the second mask.
            is_conjugated = twirl_masks[..., :1]
            columns[..., self._layout.frame_sign_columns] *= 1 - 2 * is_conjugated
            columns[..., self._layout.frame_shift_columns] += np.pi * is_conjugated
            columns[..., self._layout.twirl_columns] += np.pi * twirl_masks
        columns = columns.reshape(len(columns) * self._mask_count, -1)

        circuit, samplex = build_job_circuit(self._layout, self.num_tiles, device)
        job = QuantumProgram(self._shots // (self._mask_count * self._gate_twirl_count))
        if samplex is None:
            job.append_circuit_item(circuit, columns)
        else:
            job.append_samplex_item(
                circuit,
                samplex=samplex,
                samplex_arguments={"parameter_values": columns[:, None]} if columns.size else {},
                shape=(len(columns), self._gate_twirl_count),
            )
        return job

    def process_result(self, chunk: slice, bits: np.ndarray, *, correct_readout: bool) -> None:
        """Reduce the `bits` of the job of `chunk`, with the classical bits on the last axis."""
        readout, bases, mask_count = self._readout, self.assignment.bases[chunk], self._mask_count
        shape = (mask_count, self._shots // mask_count, self.num_tiles, len(readout.qubits))
        bits = bits.reshape(-1, *shape).transpose(0, 3, 4, 1, 2)
        readout_errors = np.array(self._layout.readout_errors) * correct_readout
        twirl_masks = self._generate_twirl_masks(chunk, len(bits)).transpose(0, 2, 3, 1)

        def compute_term_means(index: int, circuit: np.ndarray, tile: np.ndarray) -> np.ndarray:
            """Compute the terms of basis `index` for each pair of `circuit` and `tile`."""
            basis = readout.bases[index]
            bit_index = (circuit[:, None], tile[:, None], readout.bits[index])
            # Undoing the twirl of a bit also swaps its two readout error probabilities.
            masks = twirl_masks[bit_index][..., None]
            errors = readout_errors[bit_index[1:]][:, :, None]
            errors = np.where(masks, errors[..., ::-1], errors).swapaxes(1, 2)
            return basis.compute_term_means(
                np.moveaxis(bits[bit_index] ^ masks, 1, 3), errors
            ).mean(1)

        cells = [np.nonzero(bases == index) for index in range(len(readout.bases))]
        data_means = [compute_term_means(index, *cell) for index, cell in enumerate(cells)]
        factors = np.ones((self.num_tiles, len(readout.supports)))
        if self._mitigation.calibrated:
            calibration = self._select_calibration(chunk)
            circuit, tile = np.indices(calibration.rows.shape).reshape(2, -1)
            calibration_means = np.hstack(
                [compute_term_means(i, len(bases) + circuit, tile) for i in range(len(cells))]
            )
            calibration_means = calibration_means.reshape(calibration.signs.shape)
            factors = fit_attenuation_factors(
                calibration, calibration_means, self._shots, self._predicted_exponents, data_means
            )
        for basis, span, cell, terms in zip(
            readout.bases, readout.spans, cells, data_means, strict=True
        ):
            self._contributions[chunk][cell] = terms / factors[cell[1], span] @ basis.coefficients

    def _check_readout_errors(self) -> None:
        """Reject readout errors that cannot be corrected, before any job is submitted."""
        if (max_error_sum := np.sum(self._layout.readout_errors[: self.num_tiles], -1).max()) >= 1:
            raise ValueError(
                "the circuit measures a qubit whose readout is no better than chance: correction "
                f"requires P(1|0) + P(0|1) < 1, got {max_error_sum:.3g}. "
                "Use fewer qubits, another device, or correct_readout=False"
            )

    def warn_if_too_deep(self) -> None:
        """Warn if the published calibration data predicts a value below the signal threshold."""
        if self._mitigation.calibrated:
            check_signal_threshold(np.exp(-self._predicted_exponents))

    @cached_property
    def _calibrator(self) -> CliffordCalibrator:
        return CliffordCalibrator(self._layout, self._readout)

    @cached_property
    def _predicted_exponents(self) -> np.ndarray:
        angles = self._angles[self._calibrator.sample_rows(self.assignment)]
        return self._calibrator.predict_exponents(angles, self.num_tiles)

    def _select_calibration(self, chunk: slice) -> CalibrationCircuits:
        return self._calibrator.select_circuits(chunk.stop - chunk.start, self.num_tiles)

    def _generate_twirl_masks(self, chunk: slice, circuit_count: int) -> np.ndarray:
        """Generate the measurement-twirling masks `(circuits, masks, tiles, bits)`.

        The second mask is the complement of the first, so each bit is measured both ways.
        """
        shape = (circuit_count, 1, self.num_tiles, len(self._readout.qubits))
        if not self._mitigation.calibrated:
            return np.zeros(shape, bool)
        # NumPy keeps a bit generator's raw stream the same in every version.
        stream = np.random.PCG64(int(compute_fingerprint(self._request_name, chunk.start), 16))
        is_complement = np.arange(self._mask_count)[:, None, None].astype(bool)
        return (stream.random_raw(shape) % 2 == 1) ^ is_complement

    def gather_values(self) -> np.ndarray:
        """Return the expectation values `(rows, observables)`, once all chunks are processed."""
        return self.assignment.gather_values(self._contributions)


def _split_circuits(
    circuit_count: int, chunk_size: int, submitted_chunks: Iterable[slice]
) -> Iterator[slice]:
    """Yield `submitted_chunks`, and fill the ranges between them with up to `chunk_size` each."""
    start = 0
    for submitted in [
        *sorted(submitted_chunks, key=lambda chunk: chunk.start),
        slice(circuit_count, circuit_count),
    ]:
        if submitted.start >= start:
            yield from (
                slice(offset, min(offset + chunk_size, submitted.start))
                for offset in range(start, submitted.start, chunk_size)
            )
            if submitted.start < circuit_count:
                yield submitted
            start = submitted.stop
