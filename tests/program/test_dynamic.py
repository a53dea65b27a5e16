"""Pooling by measurement, against sums over the outcomes."""

import numpy as np
import pytest
from qiskit.circuit import ClassicalRegister, Parameter, QuantumCircuit, QuantumRegister
from qiskit.circuit.classical import expr

import qhybrid as qh
from qhybrid.program import lower
from tests.program.test_lowering import compute_outputs

x, w = Parameter("x"), Parameter("w")
PROBABILITY_OF_ONE = np.sin(1.1 / 2) ** 2


def build_pooling_circuit(condition, *, otherwise=False, measured=(0,)):
    """Qubits 0 and 1 measure 1 with `PROBABILITY_OF_ONE` and 1/2. Qubit 2 may be rotated by w."""
    bits = ClassicalRegister(2, "c")
    circuit = QuantumCircuit(QuantumRegister(3, "q"), bits)
    circuit.ry(x, 0)
    circuit.h(1)
    circuit.measure(measured, measured)
    with circuit.if_test(condition(bits)) as else_:
        circuit.ry(w, 2)
    if otherwise:
        with else_:
            circuit.x(2)
    return circuit


@pytest.mark.parametrize(
    ("circuit", "probability", "otherwise"),
    [
        (build_pooling_circuit(lambda c: (c[0], 1)), PROBABILITY_OF_ONE, 1),
        (build_pooling_circuit(lambda c: (c[0], 0)), 1 - PROBABILITY_OF_ONE, 1),
        (build_pooling_circuit(lambda c: (c, 1)), PROBABILITY_OF_ONE, 1),
        (build_pooling_circuit(lambda c: (c[0], 1), otherwise=True), PROBABILITY_OF_ONE, -1),
        (build_pooling_circuit(lambda c: (c, 2), measured=(0, 1)), (1 - PROBABILITY_OF_ONE) / 2, 1),
        (build_pooling_circuit(lambda c: expr.lift(c[0])), PROBABILITY_OF_ONE, 1),
        (build_pooling_circuit(lambda c: expr.logic_not(c[0])), 1 - PROBABILITY_OF_ONE, 1),
        (
            build_pooling_circuit(lambda c: expr.equal(c, 1), measured=(0, 1)),
            PROBABILITY_OF_ONE / 2,
            1,
        ),
    ],
)
def test_conditioned_gate_applies_with_condition_probability(circuit, probability, otherwise):
    qnn = qh.QNN(circuit, [x], [w], ["ZII", "IIZ"])
    expected = [probability * np.cos(0.9) + (1 - probability) * otherwise, np.cos(1.1)]
    assert compute_outputs(qnn, [1.1], [0.9]) == pytest.approx(expected)


def test_conditioned_gates_round_trip_through_files(tmp_path):
    qnn = qh.QNN(build_pooling_circuit(lambda c: (c[0], 1)), [x], [w], "ZII")
    qh.circuits.write(qnn, tmp_path / "pooled.qasm")
    (read,) = qh.circuits.read(tmp_path / "pooled.qasm")
    qh.save(qh.QuantumLayer(qnn), tmp_path / "model.qh")
    for copy in (
        qh.QNN(read.circuit, read.inputs, read.weights, "ZII"),
        qh.load(tmp_path / "model.qh").qnn,
    ):
        assert compute_outputs(copy, [1.1], [0.9]) == pytest.approx([0.8966], abs=1e-4)


def build_extended_circuit(extend):
    circuit = build_pooling_circuit(lambda c: (c[0], 1))
    extend(circuit)
    return circuit


def build_conditioned_circuit(append_gates):
    def append_branch(circuit):
        with circuit.if_test((0, 1)):
            append_gates(circuit)

    return build_extended_circuit(append_branch)


@pytest.mark.parametrize(
    ("circuit", "observable", "message"),
    [
        (build_pooling_circuit(lambda c: (c[0], 1)), "ZIX", "only Z or I"),
        (build_extended_circuit(lambda circuit: circuit.h(0)), "ZII", "mid-circuit measurement"),
        (build_extended_circuit(lambda circuit: circuit.reset(2)), "ZII", "mid-circuit reset"),
        (build_conditioned_circuit(lambda circuit: circuit.x(0)), "ZII", "mid-circuit measurement"),
        (build_conditioned_circuit(lambda circuit: circuit.reset(2)), "ZII", "control flow"),
        (build_pooling_circuit(lambda c: (c, 3)), "ZII", "control flow"),
        (
            build_pooling_circuit(lambda c: expr.logic_or(*c), measured=(0, 1)),
            "ZII",
            "control flow",
        ),
        (
            build_pooling_circuit(lambda c: (c, 2), otherwise=True, measured=(0, 1)),
            "ZII",
            "control flow",
        ),
    ],
)
def test_unsupported_dynamic_circuit_is_rejected(circuit, observable, message):
    with pytest.raises(ValueError, match=message):
        lower(qh.QNN(circuit, [x], [w], observable))
