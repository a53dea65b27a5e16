import json
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pennylane as qml
import pytest
from qiskit.circuit.library import iSwapGate
from qiskit.quantum_info import Operator

from qhybrid import circuits
from qhybrid.circuits import Block, Draw
from tests.circuits.oracle import compute_outputs, format_angles, format_gates, sample_parameters


@pytest.mark.parametrize(("n", "layers"), [(2, 1), (4, 3), (9, 2)])
def test_filter_parameter_counts_follow_equation_17(n, layers):
    for name, entanglers in {"none": 0, "circular": n, "all": n * (n - 1) // 2}.items():
        qnn = circuits.basilewitsch_filter(n, layers, name)
        assert qnn.num_weights == (3 * n + entanglers) * layers


def test_filter_follows_equations_15_and_16():
    qnn = circuits.basilewitsch_filter(3, 2)
    inputs, weights = sample_parameters(qnn)

    @qml.qnode(qml.device("default.qubit"))
    def compute_reference():
        for layer in weights.reshape(2, 4, 3):
            for wire in range(3):
                qml.Rot(*np.arccos(inputs[wire]) * layer[wire], wire)
            for angle, pair in zip(layer[3], [(0, 1), (0, 2), (1, 2)], strict=True):
                qml.CRX(angle, pair)
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    np.testing.assert_allclose(
        compute_outputs(qnn, inputs, weights), compute_reference(), atol=1e-12
    )


def test_chebyshev_has_expected_gates():
    assert (
        format_gates(circuits.chebyshev(3))
        == "ry0 ry1 ry2 rx0 rx1 rx2 crz01 crz20 crz12 ry0 ry1 ry2"
    )
    assert [circuits.chebyshev(n, 3).num_weights for n in (2, 4)] == [4 + 9, 8 + 24]
    encoded = [a for a in format_angles(circuits.chebyshev(2, 2, num_inputs=3)) if "acos" in a]
    assert [angle[angle.index("x[") + 2] for angle in encoded] == list("0120")


def test_hubregtsen_has_expected_gates():
    qnn = circuits.hubregtsen(3, num_inputs=4)
    assert format_gates(qnn) == "h0 h1 h2 rz0 rz1 rz2 rx0 rx1 rx2 ry0 ry1 ry2 crz01 crz12 crz20"
    assert format_angles(qnn)[:6] == [f"x[{i}]" for i in (0, 1, 2, 3, 0, 1)]
    assert [circuits.hubregtsen(n, 3).num_weights for n in (2, 4)] == [6, 24]


def test_highdim_has_expected_gates():
    qnn = circuits.highdim(2, num_inputs=5)
    euler = "rz0 ry0 rz0 rz1 ry1 rz1"
    assert format_gates(qnn) == f"h0 h1 {euler} xx_plus_yy01 {euler}"
    assert [a for a in format_angles(qnn) if "x" in a] == [f"x[{i % 5}]" for i in range(12)]
    assert Operator(qnn.circuit.data[8].operation).power(2) == Operator(iSwapGate())
    assert qnn.num_weights == 0
    wide = circuits.highdim(2, num_inputs=13)
    assert tuple(wide.circuit.parameters) == wide.inputs


@pytest.mark.parametrize("name", ["chebyshev", "highdim"])
def test_too_few_layers_for_inputs_are_rejected(name):
    with pytest.raises(ValueError, match=r"got 7\. Use more qubits"):
        circuits.build(name, num_qubits=2, layers=1, num_inputs=7)


def test_initial_weights_follow_published_distribution():
    qnn = circuits.chebyshev(4, 1, num_inputs=2)
    weights = np.array([circuits.literature_weights(qnn, seed) for seed in range(200)])
    assert (weights[:, 4:8] == [0.01, 4, 0.01, 4]).all()
    max_magnitudes = np.abs(np.delete(weights, range(4, 8), axis=1)).max(axis=0) / np.pi
    np.testing.assert_allclose(max_magnitudes, [1] * 4 + [2] * 4 + [1] * 4, rtol=0.05)
    assert (circuits.literature_weights(circuits.chebyshev(4), 0)[4:8] == 0.01).all()
    assert (circuits.literature_weights(qnn, 7) == weights[7]).all()
    assert circuits.literature_weights(circuits.highdim()).shape == (0,)


def test_draw_follows_equation_6():
    blocks = Block("ry", "x+phi", "rx", "crz", "all"), Block("rz", "x", "ry", None, "linear")
    qnn = Draw(4, 2, 2, True, blocks, "ising").qnn()
    assert format_gates(qnn) == "h0 h1" + " ry0 ry1 rx0 rx1 crz01 rz0 rz1 ry0 ry1" * 2
    assert [a[a.index("x[") + 2] for a in format_angles(qnn) if "x" in a] == list("01230123")
    assert qnn.num_weights == 14


def test_draws_cover_every_choice():
    draws = [circuits.draw_pqc(8, seed) for seed in range(300)]
    blocks = [block for structure in draws for block in structure.blocks]
    assert {structure.num_qubits for structure in draws} == {2, 4, 8}
    assert {structure.layers for structure in draws} == {1, 2, 3, 4}
    assert len({(structure.hadamards, structure.observable) for structure in draws}) == 4
    assert len({(block.encoding_gate, block.encoding_function) for block in blocks}) == 15
    assert len({(block.rotation, block.entangler, block.structure) for block in blocks}) == 24
    assert 0 < Counter(structure.trainable for structure in draws)[False] < 40
    assert draws[5] == circuits.draw_pqc(8, 5)
    assert {circuits.draw_pqc(64, seed, max_qubits=5).num_qubits for seed in range(30)} == {2, 4}


@pytest.mark.slow
@pytest.mark.parametrize("num_inputs", [1, 3, 6, 8])
def test_record_counts_match_built_circuit(num_inputs):
    for seed in range(8):
        record = json.loads(json.dumps(circuits.draw_pqc(num_inputs, seed).record()))
        qnn = circuits.random_pqc(num_inputs, seed)
        n = qnn.num_qubits
        terms = {"pauli": 3 * n + 1, "ising": 1 + 2 * n + n * (n - 1) // 2}
        assert record["observable_parameters"] == terms[record["observable"]]
        assert record["entangling_gates"] == format_gates(qnn).count("cr")
        assert set(qnn.circuit.parameters) == {*qnn.inputs, *qnn.weights}


@pytest.mark.slow
def test_trainable_matches_dependence_on_inputs():
    gates = ["rx", "ry", "rz"]
    choices = product([False, True], gates, gates, [None, "crx", "crz"], [1, 2])
    for hadamards, encoder, rotation, entangler, layers in choices:
        block = Block(encoder, "x", rotation, entangler, "linear")
        base_structure = Draw(2, 2, layers, hadamards, (block,), "ising")
        for structure in (
            base_structure,
            replace(base_structure, observable="pauli", num_inputs=4, blocks=(block, block)),
        ):
            qnn = structure.qnn()
            inputs, weights = sample_parameters(qnn)
            change = compute_outputs(qnn, inputs, weights) - compute_outputs(
                qnn, inputs / 2, weights
            )
            assert structure.trainable == (np.abs(change).max() > 1e-9), structure
