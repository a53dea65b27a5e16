"""Detection of in-place changes to the circuits and observables that a drop-in was given."""

from numbers import Number
from typing import Any

from qiskit.circuit import (
    CircuitInstruction,
    Gate,
    Instruction,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp


class Snapshot:
    """A reference to a circuit, an observable or a list of observables, and its initial content."""

    def __init__(self, source: Any, was_modified: bool = False) -> None:
        self._source = source
        self._content = None if was_modified else _get_content(source)

    def is_modified(self) -> bool:
        """Return whether the source differs from its initial content."""
        try:
            return self._content != _get_content(self._source)
        except QiskitError:
            # Comparing two distinct gates builds their definitions, which can fail.
            return True

    def __reduce__(self) -> tuple:
        # The content is compared by identity where possible, so a copy must read it again.
        return Snapshot, (self._source, self.is_modified())


def _get_content(source: Any) -> Any:
    match source:
        case QuantumCircuit():
            return source.num_qubits, [
                item if item.is_standard_gate() else _get_instruction_content(item)
                for item in source.data[:]
            ]
        case SparsePauliOp():
            return source.coeffs.tobytes(), source.paulis.x.tobytes(), source.paulis.z.tobytes()
        case Operator():
            return source.data.tobytes()
        case Pauli() | SparseObservable():
            return source.copy()
        case list() | tuple():
            return list(map(_get_content, source))
    return source


def _get_instruction_content(item: CircuitInstruction) -> tuple:
    """Return a tuple, whose comparison by identity first skips the slow `Instruction.__eq__`."""
    operation = item.operation
    angles = [value for value in item.params if isinstance(value, ParameterExpression | Number)]
    definition = operation.definition if type(operation) in (Gate, Instruction) else None
    return item.qubits, item.clbits, operation, angles, _get_content(definition)
