"""Gate counts and depths."""

from collections import Counter
from typing import Any

from qiskit.circuit import Barrier, CircuitInstruction, Delay, Measure, QuantumCircuit, Reset
from qiskit.circuit.library import RYGate

from qhybrid.program import lower
from qhybrid.program.amplitudes import generate_preparation_gates, is_encoding
from qhybrid.program.inlining import inline_circuit
from qhybrid.program.qnn import QNN


def gate_counts(circuit: QuantumCircuit) -> dict[str, Any]:
    """Count the gates by type, and the depths, with composite gates expanded.

    Measurements are not counted. A standard gate on three or more qubits counts once among the
    two-qubit gates.

    Args:
        circuit: Any circuit. Control flow, and a gate with no exact expansion, count as one gate.

    Returns:
        `gates`, `gates_by_type`, `two_qubit_gates`, `depth` and `two_qubit_depth`.
    """
    gates = _expand_encodings(extract_elementary_gates(circuit))
    return {
        "gates": gates.size(),
        "gates_by_type": dict(Counter(gate.name for gate in gates.data).most_common()),
        "two_qubit_gates": sum(map(_is_entangler, gates.data)),
        "depth": gates.depth(),
        "two_qubit_depth": gates.depth(_is_entangler),
    }


def extract_elementary_gates(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return only the gates of `circuit`, with composite ones expanded where that is exact."""
    gates = circuit.copy_empty_like()
    for item in circuit.data:
        for part in [item] if item.is_standard_gate() else _expand_instruction(item):
            if part.qubits and not isinstance(part.operation, Barrier | Delay | Measure | Reset):
                gates.append(part, copy=False)
    return gates


def summarize_sizes(qnn: QNN) -> dict[str, int]:
    """Return the numbers of qubits in use, parameters and outputs of `qnn`."""
    return {
        "qubits": lower(qnn).num_qubits,
        "parameters": qnn.num_inputs + qnn.num_weights,
        "inputs": qnn.num_inputs,
        "weights": qnn.num_weights,
        "outputs": qnn.num_observables,
    }


def _expand_encodings(circuit: QuantumCircuit) -> QuantumCircuit:
    """Replace each amplitude encoding by the gates that a device runs, with zero angles."""
    gates = circuit.copy_empty_like()
    for item in circuit.data:
        if is_encoding(item.operation):
            for gate in generate_preparation_gates([item.qubits]):
                gates.append(gate.operation or RYGate(0), gate.qubits)
        else:
            gates._append(item)
    return gates


def _expand_instruction(item: CircuitInstruction) -> list[CircuitInstruction]:
    circuit = QuantumCircuit([*item.qubits, *item.clbits])
    circuit._append(item)
    try:
        return list(inline_circuit(circuit).data)
    except ValueError:
        return [item]


def _is_entangler(gate: CircuitInstruction) -> bool:
    return len(gate.qubits) > 1
