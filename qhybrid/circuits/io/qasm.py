"""Conversion between OpenQASM text and circuits."""

import json
import re
from pathlib import Path
from typing import Any

from openqasm3.parser import parse_version
from qiskit import qasm3
from qiskit.circuit import Parameter, QuantumCircuit

from qhybrid.circuits.io.interface import METADATA_KEY, encode_interface
from qhybrid.circuits.io.qasm2_reader import read_qasm2
from qhybrid.circuits.io.qasm3_reader import (
    FUNCTION_DEFINITIONS,
    INVERSE_FUNCTION_NAMES,
    read_qasm3,
)
from qhybrid.program import amplitudes
from qhybrid.program.inlining import inline_circuit
from qhybrid.program.qnn import QNN

_INCLUDE = 'include "stdgates.inc";\n'
# A comment, since Qiskit's importer rejects pragmas.
_INTERFACE_PREFIX = f"// {METADATA_KEY} interface: "


def to_qasm(qnn: QNN) -> str:
    """Export a QNN as OpenQASM 3, with inputs `x_0, x_1, ...` and weights `w_0, ...`.

    Composite gates and matrices are expanded into standard gates. An inexact expansion is an error.

    Args:
        qnn: The QNN. Its observables go into a comment, which only qhybrid reads. The global
            phase is omitted.
    """
    circuit = inline_circuit(qnn.circuit, matrices=False)
    if amplitudes.NAME in circuit.count_ops():
        raise ValueError("OpenQASM cannot hold an amplitude encoding; write a .qpy file instead")
    circuit.global_phase = 0
    renamed = {p: Parameter(f"x_{index}") for index, p in enumerate(qnn.inputs)}
    renamed |= {p: Parameter(f"w_{index}") for index, p in enumerate(qnn.weights)}
    circuit = circuit.assign_parameters(renamed, strict=False)
    inputs, weights = ([renamed[p] for p in role] for role in (qnn.inputs, qnn.weights))
    text = qasm3.dumps(circuit)
    text = re.sub(r"\b(acos|asin|atan)\(", lambda call: f"{INVERSE_FUNCTION_NAMES[call[1]]}(", text)
    # Declare every parameter, used or not, and in the QNN's order rather than alphabetically.
    text = re.sub(r"^input .*\n", "", text, flags=re.MULTILINE)
    header = [
        line for name, line in FUNCTION_DEFINITIONS.items() if re.search(rf"\b{name}\(", text)
    ]
    header += [f"input float[64] {parameter.name};" for parameter in renamed.values()]
    if interface := encode_interface(QNN(circuit, inputs, weights, qnn.observables)):
        header.append(_INTERFACE_PREFIX + json.dumps(interface))
    return text.replace(_INCLUDE, _INCLUDE + "".join(f"{line}\n" for line in header), 1)


def read_interface(text: str) -> dict[str, Any]:
    """Parse the interface comment of `to_qasm`. The result is empty if `text` has none."""
    comment = re.search(f"{_INTERFACE_PREFIX}(.*)", text)
    return json.loads(comment[1]) if comment else {}


def from_qasm(text: str, include_directory: Path) -> QuantumCircuit:
    """Parse OpenQASM 2 or 3. OpenQASM 2 searches `include_directory` for included files."""
    if ";" not in text:
        raise ValueError("the file is not QPY, and holds no OpenQASM statement")
    version = parse_version(text) or ((2,) if "qelib1.inc" in text else (3,))
    return read_qasm2(text, include_directory) if version[0] == 2 else read_qasm3(text)
