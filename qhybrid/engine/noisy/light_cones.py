"""The light cones of a noisy circuit.

Going backward from the measurements, each qubit has a set of Paulis that they can still depend on.
The sparsity of the matrices determines how these spread, so a cone covers the gates and their noise
together, and a gate that preserves Z does not widen it. Cones with equal matrices share one plan.
"""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhybrid.engine.compiler.fusion import ROWS
from qhybrid.engine.noisy.fusion import (
    TransferPass,
    fuse_for_light_cones,
    get_matrix_indices,
    restrict_to_live_paulis,
    select_contraction_order,
)
from qhybrid.engine.noisy.kernel_launcher import (
    TransferSequence,
    pad_to_lanes,
    require_transfer_memory,
)
from qhybrid.engine.noisy.transfer_matrices import ParameterizedTransferMatrix, get_pauli_labels
from qhybrid.program import AngleMap
from qhybrid.program.pauli import INDEX_Z

MAX_CHEAP_COST = 2e7
"""The multiply-adds per row block allowed for a joint distribution where means would suffice."""
# Planning more passes than this would take minutes.
_MAX_PASSES = 100_000
_MAX_VALUES_PER_CHUNK = 2**22

_PauliLabels = tuple[tuple[int, ...], ...]
_get_identity_angle_map = lru_cache(maxsize=256)(AngleMap.identity)


class ConeShape:
    """The circuit of structurally equal cones. Its first `num_measured` qubits give the outcome.

    Attributes:
        size: The number of results.
        width: The number of qubits in the cone.
    """

    def __init__(
        self,
        circuit: Callable[[], list[ParameterizedTransferMatrix]],
        num_measured: int,
        num_slots: int,
        width: int,
    ) -> None:
        self._circuit, self._num_measured, self._num_slots = circuit, num_measured, num_slots
        self.size, self.width = 2**num_measured, width

    @cached_property
    def transfers(self) -> list[TransferPass]:
        """The passes from the scalar 1 to the results."""
        return select_contraction_order(
            restrict_to_live_paulis(self._circuit(), self._num_measured)
        )

    @cached_property
    def cost(self) -> float:
        """The estimated multiply-adds for one row block."""
        return sum(
            step.estimate_cost() + step.series.estimate_evaluation_cost() for step in self.transfers
        )

    @cached_property
    def sequence(self) -> TransferSequence:
        """The passes, planned for the kernels. The row columns are the cone's angles."""
        return TransferSequence(
            self.transfers, _get_identity_angle_map(self._num_slots), takes_rows=True
        )


class NoisyCone(NamedTuple):
    """A `shape`, and the circuit's `slots` that are its angles."""

    shape: ConeShape
    slots: list[int]


class LightConeExtractor:
    """Extracts light cones from a circuit, each in a time that depends only on its size.

    Args:
        circuit: The result of `build_transfer_matrices`.
        num_measured: The number of leading qubits that are measured.

    Attributes:
        circuit: The fused matrices, without the measurements.
    """

    def __init__(self, circuit: Sequence[ParameterizedTransferMatrix], num_measured: int) -> None:
        last = {qubit: index for index, series in enumerate(circuit) for qubit in series.qubits}
        self._measurements = [circuit[last[qubit]].components[()] for qubit in range(num_measured)]
        measurement_indices = {last[qubit] for qubit in range(num_measured)}
        self.circuit = fuse_for_light_cones(
            [matrix for index, matrix in enumerate(circuit) if index not in measurement_indices]
        )
        self._passes_by_qubit: dict[int, list[int]] = defaultdict(list)
        self._slots = [sorted(series.collect_slots()) for series in self.circuit]
        # Passes of one kind differ only in their qubits and slots.
        kinds: dict[tuple, int] = {}
        self._kinds = []
        for index, (series, slots) in enumerate(zip(self.circuit, self._slots, strict=True)):
            components = series.relabel({}, {slot: k for k, slot in enumerate(slots)}).components
            key = tuple((frequency, matrix.tobytes()) for frequency, matrix in components.items())
            self._kinds.append(kinds.setdefault(key, index))
            for qubit in series.qubits:
                self._passes_by_qubit[qubit].append(index)
        self._get_input_labels = cache(self._compute_input_labels)
        self._shapes: dict[tuple, ConeShape] = {}
        self._pass_count = 0

    def extract_cone(
        self, bits: Sequence[int], name: str, eigenvalues: np.ndarray | None = None
    ) -> NoisyCone:
        """Return the cone that gives the outcome probabilities of `bits`, least significant first.

        Args:
            bits: Indices of measured qubits.
            name: The purpose of the cone, for error messages.
            eigenvalues: The values of a 0 and a 1 of each bit, `(bits, 2)`. If given, the only
                result is the mean of their product.
        """
        passes = self._find_cone_passes(bits)
        qubits = dict.fromkeys([*bits, *(q for k in passes for q in self.circuit[k].qubits)])
        wires = {qubit: wire for wire, qubit in enumerate(qubits)}
        slots = sorted({slot for index in passes for slot in self._slots[index]})
        columns = {slot: column for column, slot in enumerate(slots)}
        measurements = np.reshape([self._measurements[bit] for bit in bits], (-1, 4, 4))
        if eigenvalues is not None:
            measurements = np.pad(
                eigenvalues[:, None] @ measurements[:, :2], ((0, 0), (0, 3), (0, 0))
            )
        key = (
            *(self._kinds[index] for index in passes),
            *(wires[qubit] for index in passes for qubit in self.circuit[index].qubits),
            *(columns[slot] for index in passes for slot in self._slots[index]),
            *(len(passes), measurements.tobytes(), eigenvalues is None),
        )
        if key not in self._shapes:
            self._pass_count += len(passes)
            if self._pass_count > _MAX_PASSES:
                raise MemoryError(
                    f"{name} has a light cone of {len(wires)} qubits with noise, and the cones "
                    f"exceed the limit of {_MAX_PASSES:,} gates. Use fewer qubits or layers"
                )

            def build_circuit() -> list[ParameterizedTransferMatrix]:
                measurement_matrices = [
                    ParameterizedTransferMatrix((wire,), {(): matrix})
                    for wire, matrix in enumerate(measurements)
                ]
                return [
                    self.circuit[index].relabel(wires, columns) for index in passes
                ] + measurement_matrices

            self._shapes[key] = ConeShape(
                build_circuit, len(bits) * (eigenvalues is None), len(slots), len(wires)
            )
        return NoisyCone(self._shapes[key], slots)

    def extract_if_cheap(self, bits: Sequence[int]) -> NoisyCone | None:
        """Return the cone of `bits`, or None if it costs more than `MAX_CHEAP_COST`."""
        with suppress(MemoryError):
            if (cone := self.extract_cone(bits, "")).shape.cost <= MAX_CHEAP_COST:
                return cone
        return None

    def build_term_simulator(
        self,
        supports: np.ndarray,
        values: np.ndarray,
        names: Sequence[str],
        max_cost: float = np.inf,
    ) -> "LightConeSimulator":
        """Return the simulator of the means of products of bits, after checking its memory.

        Args:
            supports: The bits of each product, `(terms, bits)`.
            values: The values of a 0 and a 1 of each bit, `(bits, 2)`.
            names: The name of each product, for error messages.
            max_cost: The cost above which a `MemoryError` is raised.
        """
        term_bits = (np.flatnonzero(support).tolist() for support in supports)
        cones = [
            self.extract_cone(bits, name, values[bits])
            for bits, name in zip(term_bits, names, strict=True)
        ]
        return LightConeSimulator.build_checked(cones, names, max_cost)

    def _find_cone_passes(self, bits: Sequence[int]) -> list[int]:
        """Return the indices of the passes in the light cone of `bits`, in time order."""
        live: dict[int, tuple[int, ...]] = dict.fromkeys(bits, (0, INDEX_Z))
        passes, pending = [len(self.circuit)], [-self._passes_by_qubit[bit][-1] for bit in bits]
        heapq.heapify(pending)
        while pending:
            if (index := -heapq.heappop(pending)) == passes[-1]:
                continue
            passes.append(index)
            qubits = self.circuit[index].qubits
            before = self._get_input_labels(
                self._kinds[index], tuple(live.get(q, (0,)) for q in qubits)
            )
            for qubit, labels in zip(qubits, before, strict=True):
                live[qubit] = labels
                if len(labels) > 1 and (
                    position := bisect_left(self._passes_by_qubit[qubit], index)
                ):
                    heapq.heappush(pending, -self._passes_by_qubit[qubit][position - 1])
        return passes[:0:-1]

    def _compute_input_labels(self, index: int, after: _PauliLabels) -> _PauliLabels:
        columns = np.flatnonzero(
            self.circuit[index].compute_sparsity()[get_matrix_indices(after)].any(0)
        )
        return tuple(
            tuple(sorted({0, *get_pauli_labels(columns, position).tolist()}))
            for position in range(len(after))
        )


class LightConeSimulator:
    """Computes the concatenated results of `cones`. Cones of one shape run as rows of one call.

    Tensors are on the CPU, and `angles` are `(rows, slots)`.

    Attributes:
        starts: The offset of each cone's results, followed by their total count.
        cost: The estimated multiply-adds for one row block.
        num_shapes: The number of distinct shapes, and so of kernel calls.
    """

    def __init__(self, cones: Sequence[NoisyCone]) -> None:
        self.starts = np.cumsum([0, *(cone.shape.size for cone in cones)])
        self.cost = sum(cone.shape.cost for cone in cones)
        members = defaultdict(list)
        for index, cone in enumerate(cones):
            members[cone.shape].append(index)
        self.num_shapes = len(members)
        self._batches = [
            (
                shape,
                torch.from_numpy(
                    np.array([cones[index].slots for index in cone_indices], np.int64)
                ),
                torch.from_numpy(self.starts[cone_indices, None] + np.arange(shape.size)),
            )
            for shape, cone_indices in members.items()
        ]

    @classmethod
    def build_checked(
        cls, cones: Sequence[NoisyCone], names: Sequence[str], max_cost: float = np.inf
    ) -> "LightConeSimulator":
        """Build the simulator, or raise `MemoryError` naming a cone that is too large or costly."""
        total, checked_shapes = 0.0, set()
        # With the widest first, an error is raised before the other cones are planned.
        for index in np.argsort([-cone.shape.width for cone in cones], kind="stable"):
            shape = cones[index].shape
            description = f"{names[index]}, whose light cone has {shape.width} qubits with noise,"
            if shape not in checked_shapes:
                require_transfer_memory(description, shape.transfers)
                checked_shapes.add(shape)
            if (total := total + shape.cost) > max_cost:
                raise MemoryError(
                    f"simulating {description} exceeds max_cost={max_cost:.3g} multiply-adds"
                )
        return cls(cones)

    def forward(self, angles: Tensor) -> Tensor:
        """Return the results, `(rows, results)`."""
        results = angles.new_empty(len(angles), self.starts[-1])
        for sequence, rows, columns, _, result_indices in self._iterate_calls(angles):
            final_states = sequence.forward(columns, angles.new_empty(0)).T[: len(columns)]
            results[rows, result_indices] = final_states.reshape(-1, *result_indices.shape)
        return results

    def backward(self, angles: Tensor, grad_output: Tensor) -> Tensor:
        """Return the gradient of `(forward(angles) * grad_output).sum()`."""
        total = torch.zeros_like(angles)
        for sequence, rows, columns, slots, result_indices in self._iterate_calls(angles):
            final_states = pad_to_lanes(grad_output[rows, result_indices].flatten(0, 1).T)
            grad_columns, _ = sequence.backward(
                columns, angles.new_empty(0), None, final_states, ROWS
            )
            if grad_columns is not None:
                total[rows].index_add_(1, slots.flatten(), grad_columns.view(-1, slots.numel()))
        return total

    def _iterate_calls(
        self, angles: Tensor
    ) -> Iterator[tuple[TransferSequence, slice, Tensor, Tensor, Tensor]]:
        for shape, slots, result_indices in self._batches:
            chunk_size = max(
                16, _MAX_VALUES_PER_CHUNK // max(slots.numel(), result_indices.numel())
            )
            for start in range(0, len(angles), chunk_size):
                rows = slice(start, start + chunk_size)
                gathered = angles[rows].index_select(1, slots.flatten())
                columns = gathered.view(len(gathered) * len(slots), slots.shape[1])
                yield shape.sequence, rows, columns, slots, result_indices
