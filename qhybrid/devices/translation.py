"""Translation of a Program's circuit to the gates and qubits of an Aer `NoiseModel`."""

import re
from collections.abc import Iterator
from itertools import takewhile

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, Reset
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Kraus
from qiskit.transpiler import TranspilerError
from qiskit.transpiler.passes import UnitarySynthesis
from qiskit_aer.noise import NoiseModel

from qhybrid.devices.conditionals import (
    create_controlled_error,
    create_measurement_errors,
    recover_gate,
)
from qhybrid.devices.noise_model import check_errors, expand_delays, find_error
from qhybrid.program import Program
from qhybrid.program.inlining import inline_circuit
from qhybrid.program.markers import BOUNDARY, CONDITIONAL, Boundary, Condition

NOISELESS = "noiseless"
"""A label without errors. Aer looks up the errors of a labeled gate by its label alone."""

_ENTANGLERS = "cx", "cz", "ecr", "iswap", "rxx", "ryy", "rzz", "rzx", "cp", "crx", "cry", "crz"
_STANDARD_NAMES = frozenset(get_standard_gate_name_mapping())
_PRIMITIVE_NAMES = _STANDARD_NAMES | {"unitary", "diagonal"}
_OPEN_CONTROL_SUFFIX = re.compile(r"_o\d+$")


def translate_circuit(
    program: Program, circuit: QuantumCircuit, model: NoiseModel
) -> QuantumCircuit:
    """Translate `circuit`, a form of `program` with all its markers, for `model`.

    The errors of instructions that the result no longer contains are Kraus channels in it.
    """
    physical_circuit = QuantumCircuit(max(program.qubits) + 1, circuit.num_clbits)
    physical_circuit.compose(circuit, program.qubits, inplace=True)
    # A labeled barrier takes the position of each instruction that the transpiler must not change.
    translatable = physical_circuit.copy_empty_like()
    exempt: list[CircuitInstruction] = []
    for item, is_exempt in _resolve_markers(physical_circuit, model):
        if is_exempt:
            translatable.barrier(item.qubits, label=str(len(exempt)))
            exempt.append(item)
        else:
            translatable._append(item)
    result = physical_circuit.copy_empty_like()
    for item in _transpile_to_basis(translatable, model).data:
        result._append(exempt[int(item.label)] if item.name == "barrier" and item.label else item)
    result = expand_delays(result, model)
    check_errors(result, model)
    return result


def _resolve_markers(
    circuit: QuantumCircuit, model: NoiseModel
) -> Iterator[tuple[CircuitInstruction, bool]]:
    """Yield the instructions without boundaries, and whether each is exempt from translation."""
    noisy_keys, basis_gates = set(model.noise_instructions), set(model.basis_gates)
    # The nesting depth within an instruction that is one gate to Aer, and so has one error.
    depth = 0

    def create_error(
        key: str, item: CircuitInstruction
    ) -> Iterator[tuple[CircuitInstruction, bool]]:
        qubits = tuple(circuit.find_bit(qubit).index for qubit in item.qubits)
        if (error := find_error(model, key, qubits)) is not None:
            channel = Kraus(error.to_quantumchannel()).to_instruction()
            yield CircuitInstruction(channel, item.qubits[: error.num_qubits]), True

    items, measured = iter(circuit.data), set[int]()
    for item in items:
        if condition := _get_condition(item):
            qubits = tuple(circuit.find_bit(qubit).index for qubit in item.qubits)
            for qubit in sorted(set(qubits[: condition.control_count]) - measured):
                measured.add(qubit)
                yield from ((e, True) for e in create_measurement_errors(circuit, qubit, model))
            block = list(takewhile(lambda part: not _get_condition(part), items))
            gates = _translate_conditional(item, condition, block, qubits, model)
            yield from ((gate, True) for gate in gates)
        elif item.name == BOUNDARY:
            boundary = item.operation
            key = boundary.label or boundary.source_name
            _check_boundary(boundary, noisy_keys)
            if boundary.is_start:
                depth += bool(depth) or _is_primitive(boundary, basis_gates, key in noisy_keys)
            elif not (depth := max(depth - 1, 0)):
                yield from create_error(key, item)
        elif depth:
            yield from ((gate, True) for gate in _remove_noise(item))
        elif item.name == "reset":
            # The errors of earlier delays and resets can have left the qubit in any state.
            yield item.replace(operation=Kraus(Reset()).to_instruction()), True
            yield from create_error("reset", item)
        else:
            yield item, item.name == "delay" or item.label in noisy_keys


def _get_condition(item: CircuitInstruction) -> Condition | None:
    return Condition.parse_name(item.operation.source_name) if item.name == BOUNDARY else None


def _translate_conditional(
    start: CircuitInstruction,
    condition: Condition,
    block: list[CircuitInstruction],
    qubits: tuple[int, ...],
    model: NoiseModel,
) -> Iterator[CircuitInstruction]:
    """Yield `block`, the controlled gate after the boundary `start`, with its errors."""
    name, control_count, state = condition
    key, targets = start.label or name, qubits[control_count:]
    noiseless = [gate for item in block for gate in _remove_noise(item)]
    if name in model.basis_gates or key in model.noise_instructions:
        yield from noiseless
        if (error := find_error(model, key, targets)) is not None:
            yield create_controlled_error(error, condition, start)
        return
    if name in _STANDARD_NAMES:
        gate, has_angles = recover_gate(condition, block)
        body = QuantumCircuit(len(targets))
        body.append(gate, body.qubits)
        parts = [
            (part.operation, [control_count + body.find_bit(qubit).index for qubit in part.qubits])
            for part in _transpile_to_basis(body, model).data
        ]
        errors = [
            find_error(model, operation.name, tuple(qubits[i] for i in indices))
            for operation, indices in parts
        ]
        if all(error is None for error in errors):
            yield from noiseless
            return
        if has_angles:
            for (part, indices), error in zip(parts, errors, strict=True):
                item = CircuitInstruction(
                    part.control(control_count, ctrl_state=state, annotated=True),
                    [start.qubits[index] for index in (*range(control_count), *indices)],
                )
                yield from _remove_noise(item)
                if error is not None:
                    yield create_controlled_error(error, condition, item)
            return
    raise ValueError(
        f"the gate {name} is conditioned on a measurement, and noise_model has only the basis "
        f"gates {model.basis_gates}. Write the branch in those gates, or pass a device"
    )


def _is_primitive(boundary: Boundary, basis_gates: set[str], has_error: bool) -> bool:
    """Return whether the instruction is one gate to Aer. If not, its parts also have errors."""
    name = boundary.source_name
    if boundary.label:
        # Aer passes the label on to the X gates around an open control.
        name = _OPEN_CONTROL_SUFFIX.sub("", name)
    return name in basis_gates or (has_error and name in _PRIMITIVE_NAMES)


def _check_boundary(boundary: Boundary, noisy_keys: set[str]) -> None:
    name, key = boundary.source_name, boundary.label or boundary.source_name
    has_error = key in noisy_keys
    if name == CONDITIONAL:
        raise ValueError(
            "noise_model cannot be a NoiseModel for a gate that is conditioned on a qubit that "
            "was measured twice, since its bits could differ. Measure it once"
        )
    if has_error and boundary.num_qubits < boundary.source_width:
        raise ValueError(
            f"noise_model has an error for {key!r}, which spans {boundary.source_width} qubits, "
            f"but the circuit uses only {boundary.num_qubits} of them. Add an id gate on the others"
        )
    if _has_irregular_errors(boundary, noisy_keys):
        raise ValueError(
            f"noise_model has an error for the gate {name} with label={boundary.label!r}, whose "
            "errors Aer does not match by its label or name. Write it as a UnitaryGate"
        )


def _has_irregular_errors(boundary: Boundary, noisy_keys: set[str]) -> bool:
    name, label = boundary.source_name, boundary.label
    if name == "pauli":
        # Aer matches the Pauli string.
        pattern = re.compile(f"[IXYZ]{{{boundary.source_width}}}")
        return (label or name) in noisy_keys or any(map(pattern.fullmatch, noisy_keys))
    if name == "diagonal":
        # Aer matches the name, even if there is a label.
        return bool(label) and not noisy_keys.isdisjoint([label, name])
    # Aer matches the X gates around an open control, and the gate without that control.
    base_name = _OPEN_CONTROL_SUFFIX.sub("", name)
    return (label or name) in noisy_keys and base_name != name and base_name in _STANDARD_NAMES


def _remove_noise(item: CircuitInstruction) -> Iterator[CircuitInstruction]:
    """Yield the standard gates of `item`, with a label that has no errors."""
    single_gate_circuit = QuantumCircuit.from_instructions([item])
    for gate in inline_circuit(single_gate_circuit, matrices=False).data:
        if gate.is_standard_gate():
            operation = gate.operation.to_mutable()
            operation.label = NOISELESS
            yield gate.replace(operation=operation)


def _transpile_to_basis(circuit: QuantumCircuit, model: NoiseModel) -> QuantumCircuit:
    basis_gates = [name for name in model.basis_gates if name in _STANDARD_NAMES]
    try:
        if "unitary" in circuit.count_ops():
            # Among several entanglers Qiskit picks at random, and each has its own noise.
            other_entanglers = [name for name in _ENTANGLERS if name in basis_gates][1:]
            synthesis = UnitarySynthesis(
                [name for name in basis_gates if name not in other_entanglers]
            )
            circuit = synthesis(circuit)
        # Qiskit takes an empty basis to allow every gate.
        return transpile(circuit, basis_gates=[*basis_gates, "measure"], optimization_level=0)
    except (TranspilerError, ValueError) as error:
        raise ValueError(
            f"the circuit cannot be written in the noise model's gates, {model.basis_gates}"
        ) from error
