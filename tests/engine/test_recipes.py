"""The manual's recipes for adding a gate and a circuit."""

import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid.circuits import registry
from qhybrid.program import ROTATIONS, lower
from qhybrid.program.rotations import get_rotation_generator
from tests.support.random_circuits import compute_reference_values, generate_random_qnn


def compute_checked_gradients(qnn, backend=None):
    layer = qh.QuantumLayer(qnn, seed=0, backend=backend).double()
    inputs = torch.linspace(-0.8, 0.9, 2 * qnn.num_inputs).double().view(2, -1).requires_grad_()
    values = layer(inputs)
    values.square().sum().backward()
    expected = compute_reference_values(qnn, inputs.detach(), layer.weight.detach())
    np.testing.assert_allclose(values.detach(), expected, atol=1e-10)
    return inputs.grad, layer.weight.grad


def test_adding_a_gate(monkeypatch):
    monkeypatch.setitem(ROTATIONS, "p", {"Z": 1})
    qnn = generate_random_qnn(0, 2, 12, ["p", "h", "cx"])
    assert any(gate.name == "p" and gate.slot is not None for gate in lower(qnn).gates)
    torch.testing.assert_close(
        compute_checked_gradients(qnn), compute_checked_gradients(qnn, qh.Aer())
    )


@pytest.mark.parametrize(
    ("name", "terms", "reason"),
    [
        ("p", {"XI": 1, "IX": 1}, "on each qubit"),
        ("p", {"X": 1, "Z": 1}, "on each qubit"),
        ("xx_plus_yy", {"XX": 0.5, "YY": 0.5}, "on each qubit"),
        ("r", {"X": 1}, "one angle"),
        ("mine", {"XZX": 1}, "standard gate"),
        ("p", {"Z": -1}, "another gate"),
        ("p", {"ZZ": 1}, "another gate"),
    ],
)
def test_rotation_table_rejects_invalid_generator(monkeypatch, name, terms, reason):
    monkeypatch.setitem(ROTATIONS, name, terms)
    get_rotation_generator.cache_clear()
    with pytest.raises(ValueError, match=reason):
        get_rotation_generator(name)


def test_lowering_rejects_wrong_generator(monkeypatch):
    monkeypatch.setitem(ROTATIONS, "p", {"Z": -1})
    get_rotation_generator.cache_clear()
    with pytest.raises(ValueError, match="another gate"):
        lower(generate_random_qnn(0, 2, 12, ["p"]))


def test_only_controlled_rotations_have_half_frequency():
    assert {name for name in ROTATIONS if get_rotation_generator(name).half_frequency} == {
        "crx",
        "cry",
        "crz",
    }


def test_adding_a_circuit(monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))

    @registry.builder
    def two_layers(num_qubits: registry.Qubits = 2) -> qh.QNN:
        """Two entangling layers."""
        return qh.circuits.sel(num_qubits, 2)

    assert qh.circuits.build("two-layers", num_qubits="3").num_qubits == 3
    with pytest.raises(ValueError, match="num_qubits"):
        qh.circuits.build("two_layers", num_qubits=0)
