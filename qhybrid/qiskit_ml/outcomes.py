"""The mapping from a circuit's measurement outcomes to the output indices of a SamplerQNN."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from qiskit.circuit import ClassicalRegister, QuantumCircuit
from qiskit_machine_learning import QiskitMachineLearningError
from torch import Tensor

from qhybrid.engine.simulator import require_memory
from qhybrid.program.inlining import inline_circuit
from qhybrid.program.qnn import get_final_layout

# Rounding in float32 gives an impossible outcome a probability below this.
_MAX_NEGLIGIBLE_PROBABILITY = 1e-9


def identity(outcome: int) -> int:
    """Return `outcome`: the default `interpret`. Pickled networks refer to it by this name."""
    return outcome


def ensure_measurements(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return `circuit` with measurements whose bits are in the order of its virtual qubits.

    Existing measurements are kept, unless `measure_all` was called after transpilation.
    """
    measured_qubits = _map_clbits_to_qubits(circuit)
    measures_all_physical_qubits = circuit.layout and measured_qubits == list(
        range(circuit.num_qubits)
    )
    if any(qubit is not None for qubit in measured_qubits) and not measures_all_physical_qubits:
        return circuit
    final_layout = get_final_layout(circuit)
    measured, register = circuit.copy(), ClassicalRegister(len(final_layout), "meas")
    if measures_all_physical_qubits:
        measured.remove_final_measurements()
    measured.add_register(register)
    measured.measure(final_layout, register)
    return measured


def get_measured_qubits(circuit: QuantumCircuit) -> tuple[list[int], list[int]]:
    """Return the measured qubits, ascending, and the value that each contributes to an outcome."""
    sources = _map_clbits_to_qubits(circuit)
    qubits = sorted({source for source in sources if source is not None})
    return qubits, [sum(1 << k for k, s in enumerate(sources) if s == qubit) for qubit in qubits]


def _map_clbits_to_qubits(circuit: QuantumCircuit) -> list[int | None]:
    """List the qubit last measured into each bit of the register `meas`, or else of the circuit."""
    if any(item.clbits and item.name != "measure" for item in circuit.data):
        circuit = inline_circuit(circuit)
    qubit_by_clbit = {
        item.clbits[0]: circuit.find_bit(item.qubits[0]).index
        for item in circuit.data
        if item.name == "measure"
    }
    bits = next((register for register in circuit.cregs if register.name == "meas"), circuit.clbits)
    return [qubit_by_clbit.get(bit) for bit in bits]


class OutcomeAggregator:
    """Sums the probabilities of the outcomes that `interpret` maps to the same output index.

    Args:
        bit_values: The value that each measured qubit contributes to the argument of `interpret`.
        interpret: Maps that integer to an output index.
        shape: The shape of the output.

    Attributes:
        table: The flat output index of each outcome, or `size` if it is out of range. That is an
            error only if the outcome occurs, since the stock class interprets no others.
    """

    def __init__(
        self, bit_values: Sequence[int], interpret: Callable[[int], Any], shape: tuple[int, ...]
    ) -> None:
        require_memory(f"{len(bit_values)} measured qubits", 32 << len(bit_values), "Measure fewer")
        self.shape, self.size = tuple(shape), math.prod(shape)
        self._outcomes = np.zeros(1, np.int64)
        for bit_value in bit_values:
            self._outcomes = np.concatenate([self._outcomes, self._outcomes + bit_value])
        self.table = self._outcomes.clip(max=self.size)
        if interpret is not identity:
            flat_indices = np.arange(self.size).reshape(self.shape)
            self.table = np.array(
                [
                    _compute_flat_index(interpret, outcome, flat_indices)
                    for outcome in self._outcomes.tolist()
                ]
            )
        self._unmapped = np.flatnonzero(self.table == self.size)
        self._is_identity = np.array_equal(self.table, np.arange(self.size))
        with torch.inference_mode(False):
            self._index = torch.tensor(self.table)

    def aggregate(self, values: Tensor) -> Tensor:
        """Sum `values` from `(..., outcomes)` to `(..., size)`."""
        if self._is_identity:
            return values
        totals = values.new_zeros(*values.shape[:-1], self.size + bool(len(self._unmapped)))
        totals = totals.index_add(-1, self._index.to(values.device), values)
        return totals[..., :-1] if len(self._unmapped) else totals

    def compute_outputs(self, probabilities: Tensor) -> Tensor:
        """Sum `(..., outcomes)` to `(..., *shape)`. Raise if an outcome without an index occurs."""
        if len(self._unmapped):
            for *_, unmapped_index in (
                (probabilities[..., self._unmapped] > _MAX_NEGLIGIBLE_PROBABILITY)
                .nonzero()[:1]
                .tolist()
            ):
                outcome = self._outcomes[self._unmapped[unmapped_index]]
                raise OutputIndexError(
                    f"interpret gives the outcome {outcome} no index "
                    f"within the output shape {self.shape}"
                )
        totals = self.aggregate(probabilities)
        return totals if len(self.shape) == 1 else totals.unflatten(-1, self.shape)


class OutputIndexError(QiskitMachineLearningError, IndexError):
    """An outcome occurred that has no output index. The stock class raises `IndexError`."""


def to_index_tuple(interpreted: Any) -> tuple[int, ...]:
    """Convert a result of `interpret` to an index into the output."""
    return tuple(map(int, interpreted)) if np.iterable(interpreted) else (int(interpreted),)


def _compute_flat_index(
    interpret: Callable[[int], Any], outcome: int, flat_indices: np.ndarray
) -> int:
    try:
        return flat_indices.item(*to_index_tuple(interpret(outcome)))
    except (LookupError, ValueError):
        return flat_indices.size
