"""The interface of a QNN in a circuit file: its inputs, weights and outputs.

OpenQASM and QPY hold only the circuit. The interface is inferred from parameter names and
measurements, and is stored as JSON where that inference would give a different one.
"""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    Delay,
    Measure,
    Parameter,
    QuantumCircuit,
    Qubit,
    Reset,
)

from qhybrid.program.inlining import inline_circuit
from qhybrid.program.limits import check_bits, check_circuit
from qhybrid.program.outputs import decode_outputs, encode_outputs
from qhybrid.program.probabilities import build_z_observables
from qhybrid.program.qnn import QNN, get_final_layout

DEFAULT_INPUT_PATTERNS = "x,x[0-9_]*,input*,feature*"
METADATA_KEY = "qhybrid"


def encode_interface(qnn: QNN) -> dict[str, Any]:
    """Serialize the parts of the interface of `qnn` that `build_qnn` cannot infer."""
    circuit = qnn.circuit
    interface: dict[str, Any] = {}
    inferred = build_qnn(circuit, None, {})
    if (inferred.inputs, inferred.weights) != (qnn.inputs, qnn.weights):
        inputs, weights = ([p.name for p in role] for role in (qnn.inputs, qnn.weights))
        if len({*inputs, *weights}) < len(inputs + weights):
            raise ValueError(f"a file needs distinct parameter names, got {inputs + weights}")
        interface |= {"inputs": inputs, "weights": weights}
    outputs = encode_outputs(qnn.observables)
    # OpenQASM does not store a layout, on which the inferred order of the outputs depends.
    if circuit.layout or outputs != encode_outputs(inferred.observables):
        interface |= {"qubits": qnn.num_qubits, **outputs}
    return interface


def build_qnn(circuit: QuantumCircuit, patterns: str | None, interface: dict[str, Any]) -> QNN:
    """Build the QNN of a file.

    Args:
        circuit: The file's circuit.
        patterns: The names of the inputs, as for `read`. They override `interface`.
        interface: The result of `encode_interface`.
    """
    if not circuit.num_qubits:
        raise ValueError("the file declares no qubits")
    check_circuit(circuit)
    parameters = _list_parameters(circuit)
    stored_names = [*interface.get("inputs", ()), *interface.get("weights", ())]
    by_name = {name: Parameter(name) for name in stored_names} | {p.name: p for p in parameters}
    if stored_names and patterns is None:
        inputs, weights = ([by_name[n] for n in interface[role]] for role in ("inputs", "weights"))
    else:
        parameters = sorted(by_name.values(), key=_get_natural_sort_key)
        patterns = DEFAULT_INPUT_PATTERNS if patterns is None else patterns
        inputs = [p for p in parameters if _matches_patterns(p.name, patterns)]
        weights = [p for p in parameters if not _matches_patterns(p.name, patterns)]
    if "qubits" not in interface:
        outputs = build_z_observables(_infer_output_qubits(circuit), circuit.num_qubits)
        return QNN(circuit, inputs, weights, outputs or None)
    check_bits(interface["qubits"])
    # OpenQASM does not declare physical qubits, so idle ones at the end are missing.
    circuit.add_bits([Qubit() for _ in range(circuit.num_qubits, interface["qubits"])])
    return QNN(circuit, inputs, weights, decode_outputs(interface))


def _list_parameters(circuit: QuantumCircuit) -> list[Parameter]:
    # A circuit from QPY does not list the parameters of its annotated operations.
    annotated = (item for item in circuit.data if isinstance(item.operation, AnnotatedOperation))
    angles = (angle for item in annotated for angle in item.operation.params)
    unlisted = (parameter for angle in angles for parameter in getattr(angle, "parameters", ()))
    return [*circuit.parameters, *unlisted]


def _infer_output_qubits(circuit: QuantumCircuit) -> list[int]:
    # A circuit with no exact gates can still be drawn, and transpiled for a report.
    with suppress(ValueError):
        circuit = inline_circuit(circuit)
    readouts = (item for item in circuit.data if isinstance(item.operation, Measure))
    measured = {item.clbits[0]: item.qubits[0] for item in readouts}
    if measured:
        return [circuit.find_bit(measured[bit]).index for bit in circuit.clbits if bit in measured]
    gates = (
        item for item in circuit.data if not isinstance(item.operation, Barrier | Delay | Reset)
    )
    used = {circuit.find_bit(qubit).index for gate in gates for qubit in gate.qubits}
    return [qubit for qubit in get_final_layout(circuit) if qubit in used]


def _matches_patterns(name: str, patterns: str) -> bool:
    forms = name, re.sub(r"^_|(\[\d+\]|_\d+_?)$", "", name)
    return any(fnmatchcase(form, item.strip()) for form in forms for item in patterns.split(","))


def _get_natural_sort_key(parameter: Parameter) -> list[str | int]:
    parts = re.split(r"(\d+)", parameter.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
