"""Reading and writing QNNs as OpenQASM and QPY files."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from qiskit import qpy
from qiskit.circuit import (
    QuantumCircuit,
)

from qhybrid.circuits.io.interface import METADATA_KEY, build_qnn, encode_interface
from qhybrid.circuits.io.qasm import from_qasm, read_interface, to_qasm
from qhybrid.circuits.io.qasm2_reader import MAX_BYTES
from qhybrid.program.inlining import inline_circuit
from qhybrid.program.limits import check_bits
from qhybrid.program.qnn import QNN, get_final_layout


def read(path: str | Path, inputs: str | None = None) -> list[QNN]:
    """Read the circuits of an OpenQASM 2, OpenQASM 3 or QPY file, detected by its content.

    A file from `write` has the inputs, weights and outputs of its QNN. In any other, the outputs
    are Z on the measured qubits, in the order of their bits or, if there are none, Z on every qubit
    with a gate, qubit 0 first.

    Args:
        path: The file.
        inputs: Comma-separated patterns. Parameters whose names match one are inputs, and the rest
            are weights, each in natural order. `x[3]` and `_x_3_` match as `x` too. Default:
            the roles that the file stores, or else `x,x[0-9_]*,input*,feature*`.
    """
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB")
    if not content.strip():
        raise ValueError(f"{path} is empty")
    try:
        if content.startswith(b"QISKIT"):
            circuits = [(circuit, _pop_interface(circuit)) for circuit in _from_qpy(content)]
        else:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
            circuits = [(from_qasm(text, Path(path).parent), read_interface(text))]
        if not circuits:
            raise ValueError("the file contains no circuit")
        return [build_qnn(circuit, inputs, interface) for circuit, interface in circuits]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is neither QPY nor UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:  # Qiskit's readers raise many types, such as struct.error.
        problem = str(getattr(error, "message", error)).partition("\n")[0].rstrip(": ")
        raise ValueError(f"{path} cannot be read, and may be damaged: {problem}") from error


def write(qnn: QNN, path: str | Path) -> None:
    """Save a QNN, so that `read` gives the same inputs, weights and outputs.

    Args:
        qnn: The QNN.
        path: The file: QPY if it ends in `.qpy`, else OpenQASM 3 as `to_qasm` writes it.
    """
    if Path(path).suffix.lower() == ".qpy":
        circuit = qnn.circuit
        interface = encode_interface(qnn) | {"layout": get_final_layout(circuit)}
        circuit.metadata = circuit.metadata | {METADATA_KEY: interface}
        Path(path).write_bytes(_to_qpy(circuit))
    else:
        Path(path).write_text(to_qasm(qnn), encoding="utf-8", newline="\n")


def _to_qpy(circuit: QuantumCircuit) -> bytes:
    """Serialize `circuit`, expanding it first if Qiskit would deserialize a different one."""
    try:
        expanded = inline_circuit(circuit)
    except ValueError:
        return _dump_qpy(circuit)
    with suppress(Exception):  # Qiskit raises many types for gates that it cannot store.
        content = _dump_qpy(circuit)
        if inline_circuit(*qpy.load(io.BytesIO(content))) == expanded:
            return content
    return _dump_qpy(expanded)


def _dump_qpy(circuit: QuantumCircuit) -> bytes:
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return file.getvalue()


def _from_qpy(content: bytes) -> list[QuantumCircuit]:
    """Deserialize `content`, checking the bit counts first, since a qubit takes no bytes in QPY."""
    version, count = struct.unpack_from("!6xB3xQ", content)
    start = 18 + (version >= 5) + (version >= 10)
    offsets = struct.unpack_from(f"!{count}Q", content, start) if version >= 16 else [start]
    header_format = "!5xII" if version >= 2 else "!10xII"
    sizes = [struct.unpack_from(header_format, content, offset) for offset in offsets]
    for qubits, clbits in sizes:
        check_bits(qubits, clbits)
    return qpy.load(io.BytesIO(content))


def _pop_interface(circuit: QuantumCircuit) -> dict[str, Any]:
    interface = circuit.metadata.pop(METADATA_KEY, {})
    if "qubits" in interface and interface["layout"] != get_final_layout(circuit):
        raise ValueError(
            f"the observables were stored for the layout {interface['layout']}, but the circuit "
            f"has {get_final_layout(circuit)}. Write the transpiled QNN with qhybrid.circuits.write"
        )
    return interface
