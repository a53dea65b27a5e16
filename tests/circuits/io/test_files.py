from pathlib import Path

import numpy as np
import pytest
from qiskit import qasm2, qasm3, qpy, transpile
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import CouplingMap

from qhybrid import QNN, Probabilities, circuits
from qhybrid.circuits.io import files
from qhybrid.program import lower
from tests.circuits.oracle import compute_outputs, compute_state, format_gates, sample_parameters

CIRCUIT_DIRECTORY = Path(__file__).parents[3] / "circuits"
QASM2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
QASM3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "circuit.qasm"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return circuits.load(str(path))

    return load


def assert_equivalent(read, built):
    assert (read.num_inputs, read.num_weights) == (built.num_inputs, built.num_weights)
    assert compute_state(read, *sample_parameters(built)).equiv(
        compute_state(built, *sample_parameters(built))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(CIRCUIT_DIRECTORY.glob("*.qasm")), ids=lambda path: path.stem
)
def test_shipped_files_equal_their_builders(path):
    source = path.read_text().splitlines()[0].removeprefix("// qhybrid circuits export ")
    read, built = circuits.load(str(path)), circuits.load(source)
    assert_equivalent(read, built)
    assert read.observables == built.observables


def test_every_library_circuit_is_shipped():
    assert set(circuits.names()) <= {path.stem for path in CIRCUIT_DIRECTORY.glob("*.qasm")}


@pytest.mark.parametrize("suffix", [".qasm", ".qpy"])
@pytest.mark.parametrize(
    "source", ["chebyshev", "alam_filter:layers=1", "henderson_filter:num_qubits=4,threshold=0.2"]
)
def test_round_trip_preserves_state(tmp_path, source, suffix):
    qnn, path = circuits.load(source), tmp_path / f"circuit{suffix}"
    circuits.write(qnn, path)
    assert_equivalent(*circuits.read(path), qnn)


def build_unconventional_qnn(observables, layout=None):
    """Its names suggest the opposite roles, one input is unused, and the last qubit is idle."""
    pixel, unused, second, first = map(Parameter, ["pixel", "unused", "x2", "x1"])
    circuit = QuantumCircuit(3)
    circuit.ry(pixel, 0)
    circuit.rx(second, 1)
    circuit.cry(first, 0, 1)
    if layout:
        line = CouplingMap.from_line(5)
        circuit = transpile(circuit, coupling_map=line, initial_layout=layout, seed_transpiler=0)
    return QNN(circuit, [unused, pixel], [second, first], observables)


@pytest.mark.parametrize("suffix", [".qasm", ".qpy"])
@pytest.mark.parametrize("layout", [None, [2, 1, 4]])
@pytest.mark.parametrize(
    "observables",
    [None, ["IYX", SparsePauliOp(["ZIX", "III"], [0.3, -2])], Probabilities([1, 2], [2, 0])],
)
def test_round_trip_preserves_roles_and_outputs(tmp_path, observables, layout, suffix):
    qnn, path = build_unconventional_qnn(observables, layout), tmp_path / f"circuit{suffix}"
    circuits.write(qnn, path)
    (read,) = circuits.read(path)
    assert type(read.observables) is type(qnn.observables)
    assert compute_outputs(read, *sample_parameters(qnn)) == pytest.approx(
        compute_outputs(qnn, *sample_parameters(qnn))
    )


def test_input_patterns_override_stored_roles(tmp_path):
    circuits.write(build_unconventional_qnn(None), tmp_path / "circuit.qpy")
    (read,) = circuits.read(tmp_path / "circuit.qpy", "x1")
    assert [p.name for p in read.inputs + read.weights] == ["x1", "pixel", "unused", "x2"]


def test_stored_observables_are_rejected_after_a_layout_change(tmp_path):
    circuits.write(build_unconventional_qnn("IIX"), path := tmp_path / "circuit.qpy")
    with path.open("rb") as file:
        circuit = transpile(
            qpy.load(file)[0], coupling_map=CouplingMap.from_line(3), initial_layout=[2, 1, 0]
        )
    with path.open("wb") as file:
        qpy.dump(circuit, file)
    with pytest.raises(ValueError, match="stored for the layout"):
        circuits.read(path)


def test_export_uses_openqasm_function_names():
    text = circuits.to_qasm(circuits.chebyshev(1))
    assert "arccos(x_0)" in text
    assert qasm3.loads(circuits.to_qasm(circuits.sel())).num_parameters == 21


def test_qiskit_export_preserves_roles_and_order(load):
    qnn = circuits.basilewitsch_filter(3, 1)
    assert_equivalent(load(qasm3.dumps(qnn.circuit)), qnn)


def test_functions_in_angles_are_evaluated(load):
    qnn = load(
        QASM3 + "input float x0; qubit q; ry(sqrt(x0) + x0**2 * arctan(1) - log(exp(x0))) q;"
    )
    assert compute_outputs(qnn, [0.25]) == pytest.approx([np.cos(0.5 + np.pi / 64 - 0.25)])


def test_constants_loops_and_bare_measurements_are_parsed(load):
    qnn = load(
        QASM3
        + """const int n = 3; const float turn = pi / n; qubit[n] q;
        for int i in [0:n - 2] { for uint j in [i + 1:n - 1] { crx(turn * j) q[i], q[j]; } }
        for int i in {2, 0} { measure q[i]; }"""
    )
    assert format_gates(qnn) == "crx01 crx02 crx12 measure2 measure0"
    assert qnn.circuit.data[1].params == [pytest.approx(2 * np.pi / 3)]


def test_input_patterns_select_inputs(tmp_path):
    circuit = QuantumCircuit(1)
    for name in "a10", "a2", "xi", "x1", "input_0":
        circuit.ry(Parameter(name), 0)
    path = tmp_path / "named.qasm"
    path.write_text(qasm3.dumps(circuit))
    assert [p.name for p in circuits.read(path)[0].inputs] == ["input_0", "x1"]
    assert [p.name for p in circuits.read(path, "a*, xi")[0].inputs] == ["a2", "a10", "xi"]


@pytest.mark.parametrize(
    "text",
    [
        QASM2 + "qreg q[2];\ncreg c[2];\nsx q[0];\ncrx(pi/2) q[0],q[1];\nmeasure q -> c;\n",
        QASM3 + "qubit[2] q;\nbit[2] c;\nsx q[0];\ncrx(π/2) q[0], q[1];\nc = measure q;\n",
    ],
    ids=["2", "3"],
)
def test_bom_line_endings_and_comments_are_accepted(load, text):
    forms = [
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        "\n// Bell, für Tests\n" + text.rstrip(),
        text.replace("\n", " // note\r"),
        text.partition("\n")[2],
    ]
    assert {format_gates(load(form)) for form in forms} == {"sx0 crx01 measure0 measure1"}


def test_outputs_are_the_measured_qubits(load):
    qnn = load(QASM2 + "qreg q[3]; creg c[2]; x q[2]; measure q[0] -> c[1]; measure q[2] -> c[0];")
    assert [o.paulis.to_labels() for o in qnn.observables] == [["ZII"], ["IIZ"]]


@pytest.mark.parametrize("dumps", [qasm2.dumps, qasm3.dumps])
def test_transpiled_file_lowers_to_active_qubits(load, dumps):
    circuit = QuantumCircuit(2)
    circuit.cx(0, 1)
    wide = transpile(
        circuit,
        coupling_map=CouplingMap.from_line(150),
        initial_layout=[108, 109],
        optimization_level=0,
    )
    assert lower(load(dumps(wide))).num_qubits == 2


def test_qpy_with_several_circuits_is_read(tmp_path):
    path = tmp_path / "two.qpy"
    with path.open("wb") as file:
        qpy.dump([circuits.sel(n).circuit for n in (2, 3)], file)
    assert [qnn.num_inputs for qnn in circuits.read(path)] == [2, 3]
    with pytest.raises(ValueError, match="holds 2 circuits"):
        circuits.load(str(path))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"two\.qpy cannot be read.{,150}$"):
        circuits.read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("// nothing yet", "holds no OpenQASM statement"),
        (QASM3 + "qubit[2] q;\nh q[2];", "line 4.*out of range"),
        (QASM3 + "qubit q;\nrx(arccos(2)) q;", "line 4.*arccos"),
        (QASM3 + "qubit q; for int i in [0:10000000] { h q; }", "past the limit"),
        (QASM3, "declares no qubits"),
        (QASM2 + "qreg q[1];\nfoo q[0];", "line 4.*'foo' is not defined"),
        (QASM3 + "qubit q;\nfoo q;", "line 4.*'foo' is not defined"),
        (QASM3 + "qubit q;\nh q\nh q;", "line 5: syntax error"),
        (QASM3 + "qubit q; rx(floor(1.5)) q;", "function floor is not supported"),
        (QASM3 + "def abs(float v) -> float { return v; }", "subroutine abs is not supported"),
        (QASM3 + "qubit[1000000000] q;", "past the limit"),
        (QASM2 + "qreg q[1000000000];", "past the limit"),
        ((QASM3 + "qubit q;").encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_invalid_file_error_names_cause(load, content, message):
    with pytest.raises(ValueError, match=rf"circuit\.qasm.*{message}"):
        load(content)


def test_oversized_file_is_rejected(load):
    with pytest.raises(ValueError, match="larger than the limit"):
        load(b" " * (files.MAX_BYTES + 1))
