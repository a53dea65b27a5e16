"""Gate counts after fusion. `test_random_circuits` checks that fusion preserves the values."""

import numpy as np
import pytest
import torch
from qiskit.circuit import library

import qhybrid as qh
from qhybrid.engine.compiler import fusion
from qhybrid.engine.compiler.partitioning import get_light_cones
from qhybrid.program import lower


def count_fused_gates(qnn):
    return sum(not gate.readout for gate in get_light_cones(lower(qnn))[0].fused.gates)


@pytest.mark.parametrize("qubit_count", [4, 9])
def test_fused_gate_count_is_linear_in_qubit_count(qubit_count, monkeypatch):
    monkeypatch.setattr(fusion, "_MIN_BITS_TO_REORDER", 99)
    assert count_fused_gates(qh.circuits.sel(qubit_count, 2)) <= 2 * qubit_count
    assert count_fused_gates(qh.circuits.alam_classifier(qubit_count, 3)) <= qubit_count + 3 * (
        qubit_count + 1
    )
    assert count_fused_gates(
        qh.circuits.basilewitsch_filter(qubit_count, 3, entanglement="all")
    ) <= 3 * (2 * qubit_count - 1)
    feature_map = library.zz_feature_map(qubit_count, reps=1)
    assert (
        count_fused_gates(qh.QNN(feature_map, feature_map.parameters, [], "X" * qubit_count))
        <= qubit_count + 1
    )


def test_reordering_leaves_few_gates_on_full_state():
    circuit = library.n_local(14, "ry", "cry", entanglement="linear", reps=1)
    (cone,) = get_light_cones(lower(qh.QNN(circuit, [], circuit.parameters)))
    gates = [gate for gate in cone.fused.gates if not gate.readout]
    first_full_index = next(k for k, gate in enumerate(gates) if gate.x >> 13)
    assert len(gates) - first_full_index <= 4


def test_gates_outside_light_cone_are_pruned():
    circuit = library.real_amplitudes(80, reps=1, entanglement="pairwise")
    layer = qh.QuantumLayer(qh.QNN(circuit, [], circuit.parameters, "I" * 79 + "Z"), seed=0)
    first, second, last = layer.weight.detach()[[0, 1, 80]]
    expected = first.cos() * last.cos() - first.sin() * second.sin() * last.sin()
    torch.testing.assert_close(layer()[0], expected)
    layer().backward()
    assert np.flatnonzero(layer.weight.grad).tolist() == [0, 1, 80]
