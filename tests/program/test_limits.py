import pytest
from qiskit import qasm2
from qiskit.circuit import Gate, QuantumCircuit, library
from qiskit.quantum_info import SparsePauliOp

from qhybrid.program import QNN, lower
from qhybrid.storage.circuits import decode_qnn, encode_qnn


def build_nested_circuit(levels, copies):
    gate = library.XGate()
    for _ in range(levels + 1):
        circuit = QuantumCircuit(1)
        for _ in range(copies):
            circuit.append(gate, [0], copy=False)
        gate = Gate("level", 1, [])
        gate.definition = circuit
    return circuit


def test_nested_definitions_count_as_their_parts():
    assert len(lower(QNN(build_nested_circuit(5, 2))).gates) == 2**6
    with pytest.raises(ValueError, match="limit of 1,000,000 gates"):
        QNN(build_nested_circuit(30, 2))
    with pytest.raises(ValueError, match="limit of 100 levels"):
        QNN(build_nested_circuit(150, 1))


def test_lazy_qasm2_definitions_are_counted():
    gates = "".join(f"gate g{n + 1} a {{ g{n} a; g{n} a; }}" for n in range(30))
    circuit = qasm2.loads("gate g0 a { U(1, 0, 0) a; }" + gates + "qreg q[1]; g30 q[0];")
    with pytest.raises(ValueError, match="limit of 1,000,000 gates"):
        QNN(circuit)


def test_wide_noncommuting_evolution_is_rejected():
    circuit = QuantumCircuit(30)
    circuit.append(library.PauliEvolutionGate(SparsePauliOp(["X" * 30, "I" * 29 + "Z"])), range(30))
    with pytest.raises(ValueError, match="over 10 qubits"):
        lower(QNN(circuit))


@pytest.mark.parametrize("change", [{"qubits": 10**9}, {"gates": [["x", [0], []]] * 1_000_001}])
def test_model_file_circuit_has_same_limits(change):
    with pytest.raises(ValueError, match="past the limit"):
        decode_qnn(encode_qnn(QNN(QuantumCircuit(1))) | change)
