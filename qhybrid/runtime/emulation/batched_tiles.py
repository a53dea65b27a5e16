"""Batched simulation of tiles that share a circuit and differ in noise, with one engine plan.

Planning each tile separately would take longer than most jobs run. So a tile's noise is encoded in
its input row: a channel is the mean over the tiles, plus a few SVD components times the cosines of
extra angles.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import PTM

from qhybrid.devices.noise import Channel, IdealGate, NoisyPart
from qhybrid.engine.noisy.fusion import split_schrodinger_heisenberg
from qhybrid.engine.noisy.kernel_launcher import TransferSequence
from qhybrid.engine.noisy.transfer_matrices import (
    ParameterizedTransferMatrix,
    build_transfer_matrices,
    prune_fourier_components,
)
from qhybrid.program import AngleMap

MAX_BATCHED_QUBITS = 10
"""The maximum width at which a full density matrix is simulated."""
# From this width on, a separate plan per tile is faster despite the planning time.
_MIN_QUBITS_FOR_SEPARATE_PLAN = 7
_MAX_VALUES_PER_CHUNK = 2**21
# Smaller differences between tiles are lost in float32.
_RESOLUTION = 1e-7
_IDENTITY = np.eye(4)


class BatchedTileSimulator:
    """Computes the outcome probabilities of `parts` that differ only in noise strength."""

    def __init__(self, parts: Sequence[NoisyPart]) -> None:
        self.parts, first = parts, parts[0]
        unmeasured = [
            qubit for qubit in range(len(first.physical_qubits)) if qubit not in first.measured
        ]
        wires = {qubit: wire for wire, qubit in enumerate(first.measured + unmeasured)}
        slots = list(ParameterVector("angle", len(first.angles)))
        empty_part = NoisyPart(first.physical_qubits, [], [], [], [], np.empty((0, 2)))
        transfer_matrices, angles = build_transfer_matrices([empty_part], [], slots), iter(slots)
        self._component_angles: list[np.ndarray] = []
        for steps in zip(*map(_fuse_channels, parts), strict=True):
            step = steps[0]
            qubits = tuple(wires[qubit] for qubit in step.qubits)
            if isinstance(step, Channel):
                transfer_matrices.append(
                    self._parameterize_channel(
                        qubits, np.array([channel.matrix for channel in steps]), len(slots)
                    )
                )
                continue
            gate_angles = [next(angles) for _ in range(step.values.count(None))]
            gate_part = empty_part._replace(
                sequence=[step._replace(qubits=qubits)], angles=gate_angles
            )
            transfer_matrices += build_transfer_matrices([gate_part], [], slots)[len(wires) :]
        slot_count = len(slots) + len(self._component_angles)
        schrodinger, heisenberg = split_schrodinger_heisenberg(
            transfer_matrices, len(first.measured), range(slot_count)
        )
        self._sequence = TransferSequence(
            schrodinger + heisenberg, AngleMap.identity(slot_count), takes_rows=True
        )
        self._noise_angles = np.reshape(self._component_angles, (-1, len(parts))).T

    def _parameterize_channel(
        self, qubits: tuple[int, ...], matrices: np.ndarray, first_slot: int
    ) -> ParameterizedTransferMatrix:
        """Build a transfer matrix that equals `matrices[i]` at the extra angles of part i."""
        mean = matrices.mean(0)
        is_varying = np.ptp(matrices, axis=0) > _RESOLUTION
        components: dict = {(): mean}
        left_vectors, singular_values, right_vectors = np.linalg.svd(
            (matrices - mean)[:, is_varying], full_matrices=False
        )
        for index in np.flatnonzero(singular_values > _RESOLUTION):
            half = np.zeros_like(mean)
            half[is_varying] = singular_values[index] * right_vectors[index] / 2
            slot = first_slot + len(self._component_angles)
            components |= {((slot, 1.0),): half, ((slot, -1.0),): half}
            self._component_angles.append(np.arccos(left_vectors[:, index].clip(-1, 1)))
        return ParameterizedTransferMatrix(qubits, prune_fourier_components(components))

    def iterate_probabilities(
        self, part_indices: np.ndarray, angles: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield chunks of probabilities `(rows, outcomes)`; the first measured qubit is bit 0.

        Each row has an index into `parts` in `part_indices`, and a row of `angles`.
        """
        width = angles.shape[1] + len(self._component_angles)
        chunk_size = max(32, _MAX_VALUES_PER_CHUNK // max(self._sequence.size, width))
        for start in range(0, len(part_indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            # The kernels reject large angles, which also lose precision in float32.
            wrapped_angles = np.remainder(angles[chunk], 4 * np.pi)
            rows = np.hstack(
                [wrapped_angles, self._noise_angles[part_indices[chunk]]], dtype=np.float32
            )
            final_states = self._sequence.forward(
                torch.from_numpy(rows), torch.empty(0, dtype=torch.float32, device="cpu")
            )
            yield final_states.numpy().T[: len(rows)].clip(0).astype(float)


def group_by_structure(parts: Sequence[NoisyPart]) -> list[list[NoisyPart]]:
    """Group `parts` so that each group can be one `BatchedTileSimulator`."""
    groups = defaultdict(list)
    for index, part in enumerate(parts):
        structure = (
            step if isinstance(step, IdealGate) else step.qubits for step in _fuse_channels(part)
        )
        separate_index = (
            index if len(part.physical_qubits) >= _MIN_QUBITS_FOR_SEPARATE_PLAN else None
        )
        groups[*structure, tuple(part.measured), len(part.physical_qubits), separate_index].append(
            part
        )
    return list(groups.values())


def _fuse_channels(part: NoisyPart) -> list[IdealGate | Channel]:
    """Return the parameterized gates of `part`, with all else up to the readout fused."""
    fused: list[IdealGate | Channel] = []
    # Fixed single-qubit operations accumulate here until the next other step on that qubit.
    pending: dict[int, np.ndarray] = {}
    for step in part.sequence:
        if isinstance(step, IdealGate) and None not in step.values:
            step = Channel(step.qubits, _compute_gate_ptm(step.name, step.values))
        if isinstance(step, Channel) and len(step.qubits) == 1:
            pending[step.qubits[0]] = step.matrix @ pending.get(step.qubits[0], _IDENTITY)
            continue
        fused += [
            Channel((qubit,), pending.pop(qubit)) for qubit in step.qubits if qubit in pending
        ]
        last = fused[-1] if fused else None
        if isinstance(step, Channel) and isinstance(last, Channel) and last.qubits == step.qubits:
            fused[-1] = Channel(step.qubits, step.matrix @ last.matrix)
        else:
            fused.append(step)
    for qubit, (error_0, error_1) in zip(part.measured, part.readout_errors, strict=True):
        # The engine reads the probabilities of 0 and 1 from the I and X components.
        readout_matrix = np.zeros((4, 4))
        readout_matrix[:2, ::3] = np.array([[1 - error_0, error_1], [error_0, 1 - error_1]]) @ [
            [0.5, 0.5],
            [0.5, -0.5],
        ]
        fused.append(Channel((qubit,), readout_matrix @ pending.get(qubit, _IDENTITY)))
    return fused


@lru_cache(maxsize=4096)
def _compute_gate_ptm(name: str, values: tuple[float, ...]) -> np.ndarray:
    return PTM(get_standard_gate_name_mapping()[name].base_class(*values)).data.real
