"""The unitary equivalent of a circuit with measurements, resets and conditions."""

from collections.abc import Sequence
from typing import Any

from qiskit.circuit import CircuitInstruction, Clbit, IfElseOp, QuantumCircuit, Qubit
from qiskit.circuit.classical import expr
from qiskit.quantum_info import SparsePauliOp

from qhybrid.program.inlining import inline_circuit
from qhybrid.program.markers import BOUNDARY, CONDITIONAL, Boundary, Condition, copy_delay

_MUST_BE_UNITARY = "a QNN's circuit must be unitary"


def convert_to_unitary(
    circuit: QuantumCircuit, observables: Sequence[SparsePauliOp]
) -> QuantumCircuit:
    """Return a circuit of gates and markers that has the expectation values of `circuit`.

    Final measurements are dropped, with the delays after them. A gate conditioned on a measured
    qubit becomes a controlled gate (the deferred measurement principle). Any other non-unitary
    operation raises `ValueError`.

    Args:
        circuit: Any circuit.
        observables: The measured observables. A qubit used in a condition may only have Z or I.
    """
    gates = circuit.copy_empty_like(vars_mode="drop")
    used_qubits: set[Qubit] = set()
    measured: set[Qubit] = set()
    remeasured: set[Qubit] = set()
    qubit_by_clbit: dict[Clbit, Qubit] = {}

    def get_lowest_index(qubits: Any) -> int:
        return min(circuit.find_bit(qubit).index for qubit in qubits)

    for item in inline_circuit(circuit, boundaries=True).data:
        if item.name in ("barrier", BOUNDARY):
            gates._append(item)
        elif item.name == "measure":
            remeasured.update(measured.intersection(item.qubits))
            measured.update(item.qubits)
            qubit_by_clbit[item.clbits[0]] = item.qubits[0]
        elif item.name == "delay":
            if not measured.intersection(item.qubits):
                gates.append(copy_delay(item.operation), item.qubits)
        elif reused := measured.intersection(_get_affected_qubits(item)):
            raise ValueError(
                f"mid-circuit measurement: {item.name} acts on qubit {get_lowest_index(reused)} "
                f"after it is measured, but {_MUST_BE_UNITARY}"
            )
        elif item.name == "reset":
            if used_qubits.intersection(item.qubits):
                raise ValueError(
                    f"mid-circuit reset of qubit {get_lowest_index(item.qubits)}: "
                    f"{_MUST_BE_UNITARY}"
                )
            gates._append(item)
        elif item.is_control_flow():
            controls = _append_controlled(gates, item, qubit_by_clbit)
            if remeasured.intersection(controls):
                # Under readout errors its bits can differ, so a noise model rejects this marker.
                for is_start in True, False:
                    marker = Boundary(CONDITIONAL, len(controls), None, is_start=is_start)
                    gates.append(marker, controls)
            _check_measured_in_z([get_lowest_index([qubit]) for qubit in controls], observables)
            used_qubits.update(_get_affected_qubits(item))
        else:
            used_qubits.update(item.qubits)
            gates._append(item)
    return inline_circuit(gates) if circuit.has_control_flow_op() else gates


def _get_affected_qubits(item: CircuitInstruction) -> Sequence[Qubit]:
    """Return the qubits that `item` acts on. Control flow may also span idle qubits."""
    if not item.is_control_flow():
        return item.qubits
    return [
        item.qubits[block.find_bit(qubit).index]
        for block in item.operation.blocks
        for part in block.data
        for qubit in part.qubits
    ]


def _append_controlled(
    gates: QuantumCircuit, item: CircuitInstruction, qubit_by_clbit: dict[Clbit, Qubit]
) -> list[Qubit]:
    """Append the branches of an `if`, controlled by the measured qubits, and return those."""
    required_values = (
        _parse_condition(item.operation.condition) if isinstance(item.operation, IfElseOp) else {}
    )
    controls = [qubit_by_clbit[bit] for bit in required_values if bit in qubit_by_clbit]
    # A bit that no measurement has written is 0.
    is_satisfiable = not any(
        value for bit, value in required_values.items() if bit not in qubit_by_clbit
    )
    blocks = item.operation.blocks if required_values else ()
    has_only_gates = all(
        p.is_standard_gate() or p.name == "unitary" for b in blocks for p in b.data
    )
    has_multibit_else = len(blocks) > 1 and len(controls) > 1
    if (
        not (controls and is_satisfiable and has_only_gates)
        or has_multibit_else
        or len({*controls}) < len(controls)
    ):
        raise ValueError(
            f"{item.name} is control flow, but {_MUST_BE_UNITARY}. The exception is an `if` around "
            "gates alone, which compares measured bits to a value; with an `else`, one bit"
        )
    values = [value for bit, value in required_values.items() if bit in qubit_by_clbit]
    state = sum(value << bit_index for bit_index, value in enumerate(values))
    for block, control_state in zip(blocks, (state, state ^ 1), strict=False):
        for part in block.data:
            gate = part.operation.control(len(controls), ctrl_state=control_state, annotated=True)
            targets = [item.qubits[block.find_bit(qubit).index] for qubit in part.qubits]
            name = Condition(part.name, len(controls), control_state).format_name()
            start, end = (
                Boundary(name, gate.num_qubits, part.label, is_start=is_start)
                for is_start in (True, False)
            )
            for operation in start, gate, end:
                gates.append(operation, [*controls, *targets])
    return controls


def _parse_condition(condition: Any) -> dict[Clbit, int]:
    """Return the value that `condition` requires of each bit, or `{}` if it is unsupported."""
    match condition:
        case (Clbit() as bit, value):
            return {bit: int(bool(value))}
        case (register, value) if value < 2 ** len(register):
            return {bit: value >> bit_index & 1 for bit_index, bit in enumerate(register)}
        case expr.Var(var=Clbit() as bit):
            return {bit: 1}
        case expr.Unary(op=expr.Unary.Op.LOGIC_NOT, operand=expr.Var(var=Clbit() as bit)):
            return {bit: 0}
        case expr.Binary(
            op=expr.Binary.Op.EQUAL, left=expr.Var() as bits, right=expr.Value() as constant
        ):
            return {} if bits.standalone else _parse_condition((bits.var, constant.value))
    return {}


def _check_measured_in_z(qubits: list[int], observables: Sequence[SparsePauliOp]) -> None:
    for qubit in qubits:
        if any(observable.paulis.x[:, qubit].any() for observable in observables):
            raise ValueError(
                f"qubit {qubit} is measured for a condition, so an observable may contain only "
                "Z or I on it"
            )
