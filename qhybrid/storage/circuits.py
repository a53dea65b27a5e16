"""Serialization of QNNs. Deserialization calls only the gates and functions listed here."""

import math
import operator
import re
from typing import Any

from qiskit.circuit import Barrier, Delay, Instruction, Parameter, QuantumCircuit
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping

from qhybrid.program import amplitudes
from qhybrid.program.expressions import (
    BINARY,
    UNARY,
    create_leaves,
    evaluate_tree,
    parse_expression,
)
from qhybrid.program.limits import check_bits, check_gates
from qhybrid.program.lowering import inline_qnn, lower
from qhybrid.program.markers import Block, Boundary
from qhybrid.program.outputs import decode_outputs, encode_outputs
from qhybrid.program.qnn import QNN

_OPERATIONS: dict[str, Any] = {name: operator.methodcaller(name) for name in UNARY}
_OPERATIONS |= {"number": float, "abs": abs, **BINARY}
_STANDARD_GATES = get_standard_gate_name_mapping()


def encode_qnn(qnn: QNN) -> dict[str, Any]:
    """Serialize `qnn` to JSON and arrays, with composite gates as blocks of standard gates."""
    leaves = create_leaves(qnn.inputs, qnn.weights)
    lower(qnn)  # Rejects a circuit that no backend could run after loading.
    circuit = inline_qnn(qnn)
    gates = [
        [name, [circuit.find_bit(qubit).index for qubit in item.qubits], values]
        + ([item.label] if item.label and name != "barrier" else [])
        for item in circuit.data
        for name, values in [_encode_operation(item.operation, leaves)]
    ]
    return {
        "qubits": qnn.num_qubits,
        "inputs": [parameter.name for parameter in qnn.inputs],
        "weights": [parameter.name for parameter in qnn.weights],
        "gates": gates,
        **encode_outputs(qnn.observables),
    }


def _encode_operation(operation: Instruction, leaves: Any) -> tuple[str, list[Any]]:
    if isinstance(operation, Boundary):
        # Qiskit numbers unnamed circuits differently in each process.
        name = re.sub(r"^circuit-[-\d]+", "circuit", operation.source_name)
        return ("block_start", [name]) if operation.is_start else ("block_end", [])
    if operation.name == "delay":
        has_duration = not math.isnan(operation.duration)
        return "delay", [operation.duration, operation.unit] if has_duration else []
    if operation.name == "unitary":
        return "unitary", operation.params
    return operation.name, [parse_expression(value, leaves) for value in operation.params]


def decode_qnn(stored: dict[str, Any]) -> QNN:
    """Deserialize `stored`, a result of `encode_qnn`."""
    check_bits(stored["qubits"])
    check_gates(len(stored["gates"]))
    observables = decode_outputs(stored)
    leaves = {role: list(map(Parameter, stored[f"{role}s"])) for role in ("input", "weight")}
    operations = _OPERATIONS | {role: parameters.__getitem__ for role, parameters in leaves.items()}
    circuit = QuantumCircuit(stored["qubits"])
    all_qubits = circuit.qubits
    # The blocks that have started and not ended, each with its name and its enclosing circuit.
    open_blocks: list[tuple[str, QuantumCircuit]] = []
    for name, indices, values, *label in stored["gates"]:
        qubits = [all_qubits[index] for index in indices]
        if name == "block_start":
            open_blocks.append((values[0], circuit))
            circuit = QuantumCircuit(qubits)
            continue
        if name == "block_end":
            definition, (source_name, circuit) = circuit, open_blocks.pop()
            operation = Block(source_name, definition)
        else:
            operation = _decode_operation(name, len(qubits), values, operations)
        if label:
            operation = operation.to_mutable()
            (operation.label,) = label
        circuit.append(operation, qubits, copy=False)
    if open_blocks:
        raise ValueError(f"block {open_blocks[-1][0]!r} has no end")
    return QNN(circuit, leaves["input"], leaves["weight"], observables)


def _decode_operation(
    name: str, qubit_count: int, values: list[Any], operations: dict[str, Any]
) -> Instruction:
    if name == "unitary":
        return UnitaryGate(values[0])
    if name == "barrier":
        return Barrier(qubit_count)
    if name == "delay":
        return Delay(*values) if values else Delay(math.nan, "s")
    angles = [evaluate_tree(tree, operations) for tree in values]
    if name == amplitudes.NAME:
        return amplitudes.AmplitudeEncoding(angles)
    return _STANDARD_GATES[name].base_class(*angles)
