"""Outcome probabilities as a readout."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

MAX_QUBITS = 34
"""The widest complete distribution. One row of it takes 64 GiB."""
MAX_PAULI_TERMS = 2**20


class Probabilities:
    """Replaces a QNN's observables: one output for each outcome of the measured qubits.

    Args:
        qubits: The measured qubits. Bit `i` of an outcome is `qubits[i]`, as in Qiskit.
            Default: all, qubit 0 first. On a transpiled circuit the default follows the layout,
            and given qubits are physical ones.
        outcomes: The outcomes to keep, as integers, in the order of the outputs. Default: all
            `2**len(qubits)`, ascending.
    """

    def __init__(
        self, qubits: int | Iterable[int] | None = None, outcomes: int | Iterable[int] | None = None
    ) -> None:
        self.qubits: tuple[int, ...] | None = _validate_indices("qubits", qubits)
        self.outcomes: tuple[int, ...] | None = _validate_indices("outcomes", outcomes)

    def __repr__(self) -> str:
        return f"Probabilities(qubits={self.qubits}, outcomes={self.outcomes})"


@dataclass(frozen=True)
class Projectors(Sequence[SparsePauliOp]):
    """The observables whose expectation values are probabilities.

    A backend that supports this type reads `qubits` and `outcomes`. To any other it is a sequence
    of sums of Pauli terms, which are expanded on first access.

    Attributes:
        num_qubits: The width of the circuit.
        qubits: The measured qubits, least significant bit first.
        outcomes: One for each output, or None for all.
    """

    num_qubits: int
    qubits: tuple[int, ...]
    outcomes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        count = len(self.qubits)
        if max(self.qubits) >= self.num_qubits:
            raise ValueError(
                f"Probabilities reads qubit {max(self.qubits)}, but the circuit has "
                f"{self.num_qubits} qubits"
            )
        if self.outcomes is None and count > MAX_QUBITS:
            raise ValueError(
                f"{count} qubits have too many outcomes to list, past the limit of {MAX_QUBITS} "
                "qubits; give Probabilities fewer qubits, or the outcomes to keep"
            )
        if self.outcomes and max(self.outcomes) >> count:
            raise ValueError(f"{count} qubits have no outcome {max(self.outcomes)}")

    @property
    def is_complete(self) -> bool:
        """Whether every outcome has an output, so that the outputs add up to 1."""
        return len(self) == 2 ** len(self.qubits)

    def bits(self) -> np.ndarray:
        """Return the outcome of each output as booleans, `(outputs, len(qubits))`."""
        outcomes = np.array(self.outcomes, object) if self.outcomes else np.arange(len(self))
        return np.stack(
            [outcomes >> bit_index & 1 == 1 for bit_index in range(len(self.qubits))], 1
        )

    def parities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the qubit subsets `(subsets, len(qubits))` and their factors `(subsets, outputs)`.

        Each probability is the sum over the subsets of their parity times its factor.
        """
        subsets = replace(self, outcomes=None).bits()
        return subsets, (-1.0) ** (subsets.astype(float) @ self.bits().T) / len(subsets)

    def restricted(self, kept: Sequence[int]) -> "Projectors":
        """Return the same projectors for a circuit that has only a subset of the qubits.

        Args:
            kept: The remaining qubits, in their new order.
        """
        return replace(self, num_qubits=len(kept), qubits=tuple(map(kept.index, self.qubits)))

    def identity(self) -> Any:
        """Return the qubits and outcomes, for `compute_fingerprint`."""
        return "probabilities", self.qubits, self.outcomes and list(map(hex, self.outcomes))

    def __len__(self) -> int:
        return 2 ** len(self.qubits) if self.outcomes is None else len(self.outcomes)

    def __getitem__(self, index: Any) -> Any:
        return self._pauli_sums[index]

    @cached_property
    def _pauli_sums(self) -> tuple[SparsePauliOp, ...]:
        size = 2 ** len(self.qubits)
        if size * len(self) > MAX_PAULI_TERMS:
            raise ValueError(
                f"this backend reads probabilities as sums of Pauli terms, and {len(self):,} "
                f"outcomes of {len(self.qubits)} qubits pass the limit of {MAX_PAULI_TERMS:,} "
                "terms. Read fewer qubits or outcomes, or use qh.Engine"
            )
        subsets, factors = self.parities()
        z = np.zeros((size, self.num_qubits), bool)
        z[:, self.qubits] = subsets
        paulis = PauliList.from_symplectic(z, np.zeros_like(z))
        return tuple(SparsePauliOp(paulis, row, ignore_pauli_phase=True) for row in factors.T)


def build_z_observables(qubits: Iterable[int], width: int) -> tuple[SparsePauliOp, ...]:
    """Build one Z observable for each of `qubits`, in a circuit of `width` qubits."""
    return tuple(SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], width) for qubit in qubits)


def build_local_observables(observables: Sequence[SparsePauliOp]) -> Sequence[SparsePauliOp]:
    """Return observables with the same Pauli support, without expanding any projector."""
    if isinstance(observables, Projectors):
        return build_z_observables(observables.qubits, observables.num_qubits)
    return observables


def _validate_indices(name: str, argument: Any) -> tuple[int, ...] | None:
    if argument is None:
        return None
    if isinstance(argument, set | frozenset):
        raise TypeError(f"{name} must have an order; pass a list, not a set")
    values = tuple(argument) if isinstance(argument, Iterable) else (argument,)
    for value in values:
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
            raise ValueError(f"{name} must be whole numbers from 0, got {value!r}")
    if not values or len(set(values)) < len(values):
        raise ValueError(
            f"{name} must list at least one index, and none twice, got {values}; pass None for all"
        )
    return tuple(map(int, values))
