"""Size limits of circuits, checked on the expanded size without expanding the circuit."""

import math
from typing import Any

from qiskit.circuit import (
    AnnotatedOperation,
    ControlFlowOp,
    ControlModifier,
    ForLoopOp,
    Gate,
    PowerModifier,
    QuantumCircuit,
)
from qiskit.circuit.library import PauliEvolutionGate

MAX_GATES = 1_000_000
MAX_BITS = 10_000
MAX_NESTING = 100
MAX_MATRIX_QUBITS = 10
COMPOSITE_COST = 10
"""The overhead of a composite gate, in gates: Qiskit stores a whole circuit for each."""


def check_gates(count: float, limit: int = MAX_GATES) -> None:
    """Raise `ValueError` if the expanded gate `count` of a circuit exceeds `limit`."""
    if count > limit:
        raise ValueError(f"the expanded circuit is past the limit of {limit:,} gates")


def check_bits(qubits: int, clbits: int = 0) -> None:
    """Raise `ValueError` if `qubits` or `clbits` exceeds `MAX_BITS`."""
    for count, kind in (qubits, "qubits"), (clbits, "bits"):
        if count > MAX_BITS:
            raise ValueError(f"a circuit of {count:,} {kind} is past the limit of {MAX_BITS:,}")


def estimate_controlled_size(size: float, control_count: int) -> float:
    """Estimate the gate count of `size` gates with `control_count` controls."""
    return size * (4 * control_count) ** 2 if control_count else size


def check_circuit(circuit: QuantumCircuit) -> None:
    """Raise `ValueError` if `circuit` exceeds a limit, or would change when Qiskit copies it."""
    check_bits(circuit.num_qubits, circuit.num_clbits)
    _GateCounter().count_circuit(circuit, 0)


class _GateCounter:
    """Counts expanded gates, visiting each definition once however often it is used."""

    def __init__(self) -> None:
        # Each entry references its object, so that the id is not reused.
        self._size_cache: dict[int, tuple[Any, float]] = {}

    def count_circuit(self, circuit: QuantumCircuit, depth: int) -> float:
        if depth > MAX_NESTING:
            raise ValueError(f"gates are nested past the limit of {MAX_NESTING} levels")
        check_gates(size := float(len(circuit.data)))
        for item in circuit.data:
            if item.is_standard_gate():
                _check_not_redefined(item.operation)
            elif not item.is_directive():
                check_gates(size := size + self._count_cached(item.operation, depth + 1) - 1)
        return size

    def _count_cached(self, operation: Any, depth: int) -> float:
        # The uses of a gate from OpenQASM 2 are separate objects, which share their `_gates`.
        shared = getattr(operation, "_gates", None) or operation
        if id(shared) not in self._size_cache:
            self._size_cache[id(shared)] = (
                shared,
                self._count_operation(operation, depth, shared is not operation),
            )
        return self._size_cache[id(shared)][1]

    def _count_operation(self, operation: Any, depth: int, from_qasm2: bool) -> float:
        if isinstance(operation, AnnotatedOperation):
            size = self._count_cached(operation.base_op, depth + 1)
            for modifier in operation.modifiers:
                if isinstance(modifier, PowerModifier):
                    size *= max(abs(modifier.power), 1)
                elif isinstance(modifier, ControlModifier):
                    size = estimate_controlled_size(size, modifier.num_ctrl_qubits)
            return size
        if isinstance(operation, ControlFlowOp):
            iteration_count = len(operation.params[0]) if isinstance(operation, ForLoopOp) else 1
            return iteration_count * sum(
                self.count_circuit(block, depth) for block in operation.blocks
            )
        if isinstance(operation, PauliEvolutionGate):
            return _estimate_evolution_size(operation)
        # The public `definition` would synthesize a library gate, however wide it is.
        definition = operation.definition if from_qasm2 else getattr(operation, "_definition", None)
        if definition is None:
            return operation.num_qubits**2 if isinstance(operation, Gate) else 1
        return COMPOSITE_COST + self.count_circuit(definition, depth)


def _estimate_evolution_size(gate: PauliEvolutionGate) -> float:
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    total_weight = sum(
        max(len(qubits), 1) for part in parts for _, qubits, _ in part.to_sparse_list()
    )
    order, reps = (getattr(gate.synthesis, setting, 1) for setting in ("order", "reps"))
    return total_weight * reps * math.pow(5, min(order, 100) // 2)


def _check_not_redefined(gate: Gate) -> None:
    """Reject a subclass that redefines a standard gate, since Qiskit ignores the override."""
    for gate_class in type(gate).__mro__:
        if str(gate_class.__module__).startswith("qiskit."):
            return
        if vars(gate_class).keys() & {"_define", "definition", "__array__", "to_matrix"}:
            raise ValueError(
                f"{gate_class.__name__} redefines a standard gate, which Qiskit would run instead. "
                "Derive it from Gate"
            )
