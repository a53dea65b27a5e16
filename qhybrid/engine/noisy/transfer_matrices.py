"""Noisy gates as Pauli transfer matrices that are Fourier series in the angles.

Such series are closed under multiplication, so any run of gates and channels has this form. A
matrix has the Paulis in the order I, X, Y, Z, and its first qubit varies fastest.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import PTM, Operator, Pauli

from qhybrid.devices.noise import Channel, NoisyPart
from qhybrid.program import ROTATIONS
from qhybrid.program.affine import Affine, is_unbound
from qhybrid.program.lowering import extract_unitary_operations
from qhybrid.program.qnn import QNN
from qhybrid.program.rotations import get_rotation_generator

Frequency = tuple[tuple[int, float], ...]
"""Ascending pairs of a slot and its factor. They stand for the sum of `factor * angle[slot]`."""

# Rounding leaves entries of this size where the exact value is zero.
NEGLIGIBLE = 1e-14
# The cost of one sine with its cosine, in multiply-adds.
_COMPONENT_COST = 30
# The state starts as the number 1, and this takes a qubit's identity to |0><0| = (I + Z) / 2.
_PREPARE = np.outer([1.0, 0, 0, 1], [1, 0, 0, 0])
_OUTCOMES = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
_STANDARD_GATES = get_standard_gate_name_mapping()


class ParameterizedTransferMatrix(NamedTuple):
    """The real matrix that is the sum of `matrix * exp(i frequency)` over its `components`."""

    qubits: tuple[int, ...]
    components: dict[Frequency, np.ndarray]

    def compute_sparsity(self) -> np.ndarray:
        """Return the mask of the entries that can be nonzero."""
        return np.logical_or.reduce(np.array(list(self.components.values()), bool))

    def collect_slots(self) -> set[int]:
        """Return the slots that the matrix depends on."""
        return {slot for frequency in self.components for slot, _ in frequency}

    def estimate_evaluation_cost(self) -> float:
        """Estimate the multiply-adds that evaluate the matrix from the angles."""
        return sum(
            _COMPONENT_COST + int(np.count_nonzero(matrix)) for matrix in self.components.values()
        )

    def relabel(
        self, qubits: Mapping[int, int], slots: Mapping[int, int]
    ) -> "ParameterizedTransferMatrix":
        """Return the matrix on other `qubits` and `slots`, whose map must preserve their order."""
        components = {
            tuple((slots[s], k) for s, k in f): matrix for f, matrix in self.components.items()
        }
        return ParameterizedTransferMatrix(
            tuple(qubits.get(qubit, qubit) for qubit in self.qubits), components
        )

    def compose(self, later: "ParameterizedTransferMatrix") -> "ParameterizedTransferMatrix":
        """Return this matrix followed by `later`. One's qubits must be a subset of the other's."""
        qubits = max(self.qubits, later.qubits, key=len)
        first, second = self._embed_components(qubits), later._embed_components(qubits)
        sums: dict[Frequency, np.ndarray] = {}
        for one, before in first.items():
            for other, after in second.items():
                frequency = _add_frequencies(one, other)
                sums[frequency] = sums.get(frequency, 0) + after @ before
        return ParameterizedTransferMatrix(qubits, prune_fourier_components(sums))

    def _embed_components(self, qubits: tuple[int, ...]) -> dict[Frequency, np.ndarray]:
        if qubits == self.qubits:
            return self.components
        narrow_indices, others_agree = _get_embedding(
            tuple(map(qubits.index, self.qubits)), len(qubits)
        )
        return {
            f: matrix[narrow_indices[:, None], narrow_indices] * others_agree
            for f, matrix in self.components.items()
        }


def prune_fourier_components(
    components: dict[Frequency, np.ndarray],
) -> dict[Frequency, np.ndarray]:
    """Replace rounding errors with exact zeros, and drop the components that vanish."""
    exact = {f: matrix * (np.abs(matrix) > NEGLIGIBLE) for f, matrix in components.items()}
    return {f: matrix for f, matrix in exact.items() if not f or np.count_nonzero(matrix)}


def get_pauli_labels(indices: np.ndarray, position: int) -> np.ndarray:
    """Return the Pauli, from 0 to 3, that each of the matrix `indices` has on qubit `position`."""
    return indices // 4**position % 4


def build_transfer_matrices(
    parts: Sequence[NoisyPart], bits: Sequence[int], slots: Sequence[Parameter]
) -> list[ParameterizedTransferMatrix]:
    """Return the transfer matrices of `parts`, from state preparation to measurement.

    Qubit `k` of the result gives the classical bit `bits[k]`, and the unmeasured qubits follow. A
    measurement leaves the probabilities of 0 and 1 at the indices of I and X.
    """
    result, count = [], len(bits)
    wire_by_bit, index = ({item: k for k, item in enumerate(items)} for items in (bits, slots))
    for part in parts:
        measured_wires = {
            q: wire_by_bit[b]
            for q, b in zip(part.measured, part.bits, strict=True)
            if b in wire_by_bit
        }
        unmeasured = [
            qubit for qubit in range(len(part.physical_qubits)) if qubit not in measured_wires
        ]
        wires = measured_wires | {qubit: count + k for k, qubit in enumerate(unmeasured)}
        count += len(unmeasured)
        result += [_build_constant_matrix([wire], _PREPARE) for wire in wires.values()]
        angles = iter(part.angles)
        for step in part.sequence:
            qubits = [wires[qubit] for qubit in step.qubits]
            if isinstance(step, Channel):
                result.append(_build_constant_matrix(qubits, step.matrix))
            else:
                values = [next(angles) if value is None else value for value in step.values]
                result += _build_gate_matrices(step.name, qubits, values, index)
        for qubit, (error_of_zero, error_of_one) in zip(
            part.measured, part.readout_errors, strict=True
        ):
            if qubit in measured_wires:
                confusion = np.array(
                    [
                        [1 - error_of_zero, error_of_one],
                        [error_of_zero, 1 - error_of_one],
                        [0, 0],
                        [0, 0],
                    ]
                )
                result.append(
                    _build_constant_matrix([measured_wires[qubit]], confusion @ _OUTCOMES)
                )
    return result


def _build_constant_matrix(
    qubits: Sequence[int], matrix: np.ndarray
) -> ParameterizedTransferMatrix:
    return ParameterizedTransferMatrix(tuple(qubits), prune_fourier_components({(): matrix}))


def _build_gate_matrices(
    name: str, qubits: list[int], values: list, slots: Mapping[Parameter, int]
) -> Iterator[ParameterizedTransferMatrix]:
    if not any(map(is_unbound, values)):
        yield _build_constant_matrix(qubits, _get_standard_matrix(name, tuple(map(float, values))))
    elif name in ROTATIONS:
        used = sorted(values[0].parameters, key=slots.__getitem__)
        terms, (offset,) = Affine.from_expressions(values, used)
        angle = tuple((slots[used[k]], factor) for _, k, factor in terms)
        paulis = get_rotation_generator(name).terms.items()
        yield reduce(
            ParameterizedTransferMatrix.compose,
            (
                _build_rotation_matrix(qubits, *generator_term, angle, offset)
                for generator_term in paulis
            ),
        )
    else:
        circuit = QuantumCircuit(len(qubits))
        circuit.append(_STANDARD_GATES[name].base_class(*values), circuit.qubits)
        for step in extract_unitary_operations(QNN(circuit, circuit.parameters)):
            inner = [step.angle] if step.operation is None else step.operation.params
            yield from _build_gate_matrices(
                step.name, [qubits[qubit] for qubit in step.qubits], inner, slots
            )


def _build_rotation_matrix(
    qubits: list[int], labels: str, scale: float, angle: Frequency, offset: float
) -> ParameterizedTransferMatrix:
    """Return `exp(-i a P / 2)` for the Pauli `labels`, where `a` is `scale * (angle + offset)`."""
    constant, oscillating = _get_rotation_components(labels)
    oscillating = oscillating * np.exp(1j * scale * offset)
    components: dict[Frequency, np.ndarray] = {(): constant}
    for signed, matrix in ((scale, oscillating), (-scale, oscillating.conj())):
        frequency = tuple((slot, signed * factor) for slot, factor in angle if factor)
        components[frequency] = components.get(frequency, 0) + matrix
    return ParameterizedTransferMatrix(tuple(qubits), components)


@lru_cache(maxsize=1024)
def _get_standard_matrix(name: str, values: tuple[float, ...]) -> np.ndarray:
    return PTM(_STANDARD_GATES[name].base_class(*values)).data.real


@cache
def _get_rotation_components(labels: str) -> tuple[np.ndarray, np.ndarray]:
    """Return C and F such that `exp(-i a P / 2)` has the transfer matrix C + 2 Re(F exp(i a))."""
    pauli = Pauli(labels[::-1]).to_matrix()
    identity = np.eye(len(pauli))
    unitaries = (identity, (identity - 1j * pauli) / np.sqrt(2), pauli)
    at_zero, at_half_pi, at_pi = (PTM(Operator(unitary)).data.real.round() for unitary in unitaries)
    constant = (at_zero + at_pi) / 2
    return constant, ((at_zero - constant) - 1j * (at_half_pi - constant)) / 2


@lru_cache(maxsize=2**14)
def _add_frequencies(one: Frequency, other: Frequency) -> Frequency:
    total: dict[int, float] = defaultdict(float)
    for slot, factor in one + other:
        total[slot] += factor
    return tuple(sorted(pair for pair in total.items() if pair[1]))


@cache
def _get_embedding(positions: tuple[int, ...], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each wide index's narrow index, and the index pairs that agree on the other qubits."""
    indices = np.arange(4**width)
    narrow_indices = np.sum(
        [get_pauli_labels(indices, p) * 4**k for k, p in enumerate(positions)], axis=0
    )
    others = indices - sum(get_pauli_labels(indices, p) * 4**p for p in positions)
    return narrow_indices, others[:, None] == others
