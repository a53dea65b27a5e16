"""OpenQASM from other tools, and small files whose expanded size exceeds the limits."""

import io
import struct

import numpy as np
import pytest
from qiskit import qpy
from qiskit.circuit import AnnotatedOperation, Gate, PowerModifier, QuantumCircuit, library
from qiskit.quantum_info import Pauli
from qiskit.synthesis import LieTrotter

from qhybrid import circuits
from qhybrid.program import lower
from tests.circuits.oracle import compute_outputs

QASM2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
QASM3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "circuit"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return circuits.load(str(path))

    return load


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (QASM2 + "qreg q[1];\nry(0.4) q[0];\ngphase(-1.5) q[0];", np.cos(0.4)),
        (QASM2 + "qreg q[2];\nry(0.4) q[0];\ngphase(1) q[0],q[1];\ngphase(2) ;", np.cos(0.4)),
        (QASM3 + "qubit q; rx(0.4) q; sxdg q;", np.sin(0.4)),
        (QASM3 + "gate sxdg a { x a; } qubit q; sxdg q;", -1),
        (QASM3 + "gate g(b, a) q { ry(b) q; rz(a) q; } qubit q; g(0.4, 2) q;", np.cos(0.4)),
        (QASM3 + "gate g(unused, a) q { ry(a) q; } qubit q; g(2, 0.4) q;", np.cos(0.4)),
        (QASM3 + "qubit q; h q; ctrl @ gphase(0.4) q; h q;", np.cos(0.4)),
        (QASM2 + "gate p(t) a { ry(t) a; } qreg q[1]; p(0.4) q[0];", np.cos(0.4)),
        (QASM2 + "gate delay(t) a { x a; } qreg q[1]; delay(1) q[0];", -1),
        ("OPENQASM 2.0; gate z a { U(pi,0,pi) a; } qreg q[1]; z q[0];", -1),
    ],
)
def test_gates_follow_file_definitions(load, text, expected):
    assert compute_outputs(load(text))[0] == pytest.approx(expected)


def test_equivalent_definition_maps_to_standard_gate(load):
    qnn = load(QASM2 + "gate swap a,b { cx a,b; cx b,a; cx a,b; } qreg q[2]; swap q[0],q[1];")
    assert [gate.name for gate in lower(qnn).gates] == ["swap"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OPENQASM 3.0;\nqubit q;\ni q;\n#pragma braket result sample z(q)", "line 4.*Braket's"),
        (QASM2 + "qreg q[1];\nrz((a)*pi) q[0];", "line 4.*pytket.*input float"),
        ('OPENQASM 3.0;\ninclude "stdgates.inc";\ninput float x;', "line 3.*gate.*x_0"),
    ],
)
def test_unsupported_dialect_error_names_cause_and_remedy(load, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        load(text)
    assert "\n" not in str(caught.value)


def build_definition_chain(first, template, levels=30):
    return first + "".join(template.format(new=level + 1, old=level) for level in range(levels))


def dump_qpy(operation):
    circuit, file = QuantumCircuit(operation.num_qubits), io.BytesIO()
    circuit.append(operation, circuit.qubits)
    qpy.dump(circuit, file)
    return file.getvalue()


DOUBLING_DEFINITIONS = build_definition_chain(
    "gate g0 a { x a; }", "gate g{new} a {{ g{old} a; g{old} a; }}"
)
FORTY_QUBITS = ", ".join(f"q[{index}]" for index in range(40))
TOO_LARGE = {
    "nested gates": QASM3 + DOUBLING_DEFINITIONS + "qubit q; g30 q;",
    "nested gates, 2": QASM2 + DOUBLING_DEFINITIONS + "qreg q[1]; g30 q[0];",
    "deep gates, 2": QASM2
    + build_definition_chain("gate g0 a { x a; }", "gate g{new} a {{ g{old} a; }}", 300)
    + "qreg q[1]; g300 q[0];",
    "nested angles": QASM3
    + build_definition_chain(
        "gate g0(t) a { rx(t) a; }", "gate g{new}(t) a {{ g{old}(sin(t) * cos(t)) a; }}"
    ),
    "constant width": QASM3 + "const int n = 1000000000; qubit[n] q;",
    "constant bits": QASM3 + "const int n = 1000000000; qubit q; bit[n] c;",
    "many registers": QASM3 + "qubit[9000] a; qubit[9000] b;",
    "many registers, 2": QASM2 + "qreg a[1]; creg b[9000]; creg // comment\n c[9000];",
    "physical qubit": QASM3 + "h $1000000000;",
    "squares": QASM3
    + build_definition_chain("const int n0 = 3;", "const int n{new} = n{old} * n{old};"),
    "broadcast in a loop": QASM3 + "qubit[10000] q; for int i in [1:100000] { h q; }",
    "broadcast": QASM3 + "qubit[10000] q;" + "h q;" * 101,
    "broadcast, 2": QASM2 + "qreg q[10000]; creg c[1];" + "if (c==0) h q;" * 101,
    "barriers": QASM3 + "qubit[10000] q; for int i in [1:1000] { barrier; }",
    "nested loops": QASM3 + "qubit q; for int i in [0:9999] { for int j in [0:i] { h q; } }",
    "uneven loops": QASM3
    + "qubit q; for int i in [-1:1] { for int j in [0:i * i * 1000000000] { h q; } }",
    "empty loops": QASM3 + "qubit q; for int i in [0:9999] { for int j in [0:9999] {} }",
    "controls": QASM3 + "qubit[2] q; ctrl(1000000000) @ x q[0], q[1];",
    "controlled matrix": QASM3 + f"qubit[40] q; ctrl(39) @ pow(0.5) @ h {FORTY_QUBITS};",
    "idling, 2": QASM2 + "qreg q[1]; u0(1000000000) q[0];",
    "itself included": QASM2 + 'include "again.inc";',
    "included register": QASM2 + 'include "wide.inc";',
    "power, QPY": dump_qpy(AnnotatedOperation(library.HGate(), PowerModifier(10**9))),
    "QFT, QPY": dump_qpy(library.QFTGate(1500)),
    "repetitions, QPY": dump_qpy(
        library.PauliEvolutionGate(Pauli("X"), synthesis=LieTrotter(reps=10**9))
    ),
    "width, QPY": dump_qpy(Gate("g", 777, [])).replace(
        struct.pack("!II", 777, 0), struct.pack("!II", 10**9, 0), 1
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_expanded_size_is_limited(tmp_path, load, name):
    (tmp_path / "again.inc").write_text('include "again.inc"; include "again.inc";')
    (tmp_path / "wide.inc").write_text("qreg q[1000000000];")
    with pytest.raises(ValueError, match="past the limit"):
        load(TOO_LARGE[name])


def test_overflowing_power_is_rejected(load):
    with pytest.raises(ValueError, match=r"line 3.*out of range"):
        load(QASM3 + "qubit q; rx(2**2**30) q;")


@pytest.mark.parametrize("name", ["sel", "chebyshev", "highdim"])
def test_builders_check_gate_limit_before_building(name):
    with pytest.raises(ValueError, match="past the limit of 200,000 gates"):
        circuits.build(name, num_qubits=256, layers=1000)
