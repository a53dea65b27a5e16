"""Qiskit's OpenQASM 2 parser, preceded by a check of the program's expanded size."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from qiskit import qasm2
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.quantum_info import Operator

from qhybrid.program.limits import COMPOSITE_COST, MAX_NESTING, check_bits, check_gates

MAX_BYTES = 16 * 2**20

_STATEMENT = re.compile(r"\s*(?:if\s*\([^)]*\)\s*)?(\w*)([^;{}]*)(?:;|\{([^}]*)\}?|\}|$)")
_STRING_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|//.*""")


def _create_global_phase(angle: float) -> Gate:
    gate = Gate("gphase", 1, [angle])
    gate.definition = QuantumCircuit(1, global_phase=angle)
    return gate


# PennyLane writes gphase with no definition, and Qiskit the gates of its own qelib1.inc.
_PREDEFINED_GATES = [
    *qasm2.LEGACY_CUSTOM_INSTRUCTIONS,
    qasm2.CustomInstruction("gphase", 1, 1, _create_global_phase, builtin=True),
]


def read_qasm2(text: str, include_directory: Path) -> QuantumCircuit:
    """Parse the OpenQASM 2 program `text`, whose included files are in `include_directory`."""
    scanner = _ProgramScanner(include_directory)
    scanner.scan_text(text)
    try:
        predefined = [gate for gate in _PREDEFINED_GATES if not scanner.is_redefined(gate)]
        return _parse_program(
            _normalize_global_phases(text, scanner), predefined, include_directory
        )
    except qasm2.QASM2ParseError as error:
        problem = error.message.replace("<input>:", "line ")
        if "is not a parameter" in problem:
            problem += (
                ". OpenQASM 2 has no free symbols, though pytket writes them; "
                "use OpenQASM 3, and declare each as in 'input float x0;'"
            )
        raise ValueError(f"invalid OpenQASM 2: {problem}") from error


def _parse_program(
    text: str, predefined: list[qasm2.CustomInstruction], include_directory: Path
) -> QuantumCircuit:
    return qasm2.loads(
        text,
        include_path=[include_directory],
        custom_instructions=predefined,
        custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
    )


def _normalize_global_phases(text: str, scanner: "_ProgramScanner") -> str:
    """Keep only the first qubit of each gphase, which PennyLane applies to any number of them."""
    if "gphase" in scanner.definitions:
        return text
    text = re.sub(r"(?m)^gphase\([^;\n]*\) *;", "", text)
    return re.sub(r"(?m)^(gphase\([^;\n]*\) *\w+\[\d+\]),[^;\n]*", r"\1", text)


class _ProgramScanner:
    """Counts a program's bits and gates. Syntax errors are left for the parser to report."""

    def __init__(self, include_directory: Path) -> None:
        self.definitions: dict[str, str] = {}
        self._include_directory = include_directory
        self._register_widths: dict[str, int] = {}
        self._bit_counts = {"qreg": 0, "creg": 0}
        self._gate_sizes: dict[str, float] = {}
        self._gate_count = 0.0
        self._remaining_bytes = MAX_BYTES

    def scan_text(self, text: str, depth: int = 0) -> None:
        for keyword, rest, body in _split_statements(_STRING_OR_COMMENT.sub(r"\1", text)):
            if keyword == "include":
                self._scan_include(rest.strip().strip("\"'"), depth)
            elif keyword in self._bit_counts and (match := re.search(r"(\w+)\s*\[\s*(\d+)", rest)):
                self._register_widths[match[1]] = int(match[2])
                self._bit_counts[keyword] += int(match[2])
                check_bits(*self._bit_counts.values())
            elif keyword == "gate" and (match := re.search(r"\w+", rest)):
                self.definitions[match[0]] = f"gate {rest} {{{body}}}"
                parts = sum(
                    self._get_gate_size(name, arguments)
                    for name, arguments, _ in _split_statements(body)
                )
                self._gate_sizes[match[0]] = COMPOSITE_COST + parts
            else:
                registers = re.findall(r"\b(\w+)\b(?!\s*\[)", rest.rpartition(")")[2])
                copies = max((self._register_widths.get(name, 1) for name in registers), default=1)
                self._gate_count += copies * self._get_gate_size(keyword, rest)
                check_gates(self._gate_count)

    def is_redefined(self, predefined: qasm2.CustomInstruction) -> bool:
        """Return whether the program defines a different gate under the name of `predefined`."""
        if predefined.name not in self.definitions:
            return False
        check_gates(self._gate_sizes[predefined.name])
        angles = np.arange(1.0, predefined.num_params + 1).tolist()
        qubits = ",".join(f"probe_[{index}]" for index in range(predefined.num_qubits))
        call = f"qreg probe_[{predefined.num_qubits}]; "
        call += f"{predefined.name}({str(angles)[1:-1]}) {qubits};"
        # The program may or may not take its other gates from qelib1.inc.
        others = [
            qasm2.CustomInstruction(g.name, g.num_params, g.num_qubits, g.constructor, builtin=True)
            for g in _PREDEFINED_GATES
            if g.name not in self.definitions
        ]
        try:
            circuit = _parse_program(
                " ".join([*self.definitions.values(), call]), others, self._include_directory
            )
        except qasm2.QASM2ParseError:
            return True
        return not Operator(circuit).equiv(predefined.constructor(*angles), rtol=0, atol=1e-12)

    def _get_gate_size(self, name: str, arguments: str) -> float:
        if name == "u0" and name not in self._gate_sizes:
            # Its argument is the number of identity gates that it expands to.
            match = re.match(r"\s*\(\s*([\d.]+)\s*\)", arguments)
            return float(match[1]) if match else np.inf
        return self._gate_sizes.get(name, 1)

    def _scan_include(self, name: str, depth: int) -> None:
        path = self._include_directory / name
        if name == "qelib1.inc" or not path.exists():
            return
        # Opening a file costs about as much as reading a kilobyte.
        self._remaining_bytes -= 1024 + path.stat().st_size
        if not path.is_file() or self._remaining_bytes < 0 or depth >= MAX_NESTING:
            raise ValueError(
                f"the included files, up to {name}, are past the limit of "
                f"{MAX_BYTES // 2**20} MB or of {MAX_NESTING} levels, or are not regular files"
            )
        self.scan_text(path.read_text("utf-8"), depth + 1)


def _split_statements(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the first word of each statement, the remainder, and the body in braces, if any."""
    return (match.groups("") for match in _STATEMENT.finditer(text) if match[1])  # type: ignore[misc]
