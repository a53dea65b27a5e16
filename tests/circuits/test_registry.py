import json

import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import real_amplitudes

from qhybrid import QNN, circuits
from tests.circuits.oracle import format_angles, format_gates


@pytest.mark.parametrize("name", circuits.names())
def test_defaults_round_trip_through_json_and_entanglers_are_removable(name):
    options = json.loads(json.dumps(circuits.default_options(name)))
    qnn = circuits.build(name, **options)
    assert format_gates(qnn) == format_gates(getattr(circuits, name)())
    assert qnn.circuit.num_nonlocal_gates()
    for control in circuits.build(name, entangle=False), circuits.without_entanglement(qnn):
        assert format_gates(control).split() == [
            text
            for text, gate in zip(format_gates(qnn).split(), qnn.circuit.data, strict=True)
            if len(gate.qubits) == 1
        ]
        assert set(control.circuit.parameters) == {*control.inputs, *control.weights}


def test_without_entanglement_expands_composite_gates():
    circuit = QuantumCircuit(2)
    circuit.append(real_amplitudes(2, reps=1).to_gate(), [1, 0])
    control = circuits.without_entanglement(QNN(circuit, weights=circuit.parameters))
    assert format_gates(control) == "ry1 ry0 ry1 ry0"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("alam_fliter", {}, "Did you mean 'alam_filter'"),
        ("sel", {"qubits": 3}, "Did you mean 'num_qubits'"),
        ("sel", {"layers": 0}, "layers should be greater than or equal to 1, got 0"),
        ("sel", {"layers": 1.5}, "layers should be a valid integer"),
        ("sel", {"num_qubits": 10**9}, "num_qubits should be less than or equal to 256"),
        ("sel", {"num_inputs": 4}, "at most 3 inputs in this encoding, got 4"),
        ("sel", {"num_qubits": 200, "layers": 1000}, "limit of 200,000 gates"),
        ("sel", {"num_qubits": 40, "measurement": "probabilities"}, "too many outcomes"),
        ("bel", {"axis": "w"}, "axis should be 'x', 'y' or 'z', got 'w'"),
        ("alam_filter", {"ansatz": 20}, "19, got 20"),
        ("henderson_filter", {"threshold": "nan"}, "finite"),
    ],
)
def test_invalid_names_and_options_are_rejected(name, options, message):
    with pytest.raises(ValueError, match=message):
        circuits.build(name, **options)


def test_text_options_are_parsed():
    expected = format_gates(circuits.alam_filter(2, 1, ansatz=7, entangle=False))
    assert (
        format_gates(circuits.load("Alam-Filter: num-qubits=2, layers=1,ansatz=7,entangle=false"))
        == expected
    )
    assert circuits.sel(np.int64(2)).num_qubits == 2
    with pytest.raises(ValueError, match="name=value, got '4'"):
        circuits.load("sel:4")


def test_repeated_piece_gets_new_weights_and_same_inputs():
    x = ParameterVector("x", 1)
    layer = [circuits.encoding(1, ["ry"], x), circuits.rotations(1, *["rz"] * 11)]
    weights = [f"w[{i}]" for i in range(22)]
    qnn = circuits.assemble(x, layer * 2)
    assert format_angles(qnn) == ["x[0]", *weights[:11], "x[0]", *weights[11:]]
    assert [weight.name for weight in qnn.weights] == weights
    with pytest.raises(ValueError, match="'cx' is not a standard Qiskit gate on 1"):
        circuits.rotations(2, "cx")
