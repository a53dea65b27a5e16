"""The gradient rules inside torch models."""

import numpy as np
import pytest
import torch
from qiskit.circuit.library import efficient_su2

import qhybrid as qh
from qhybrid.program import lower
from tests.gradients.oracle import (
    StatevectorBackend,
    compute_finite_differences,
    generate_random_program,
    sample_angles,
)


def compute_gradients(backend, gradient):
    qnn = qh.circuits.basilewitsch_filter(2, 2)
    layer = qh.QuantumLayer(qnn, seed=0, backend=backend, gradient=gradient).double()
    inputs = torch.linspace(-0.9, 0.9, 10, dtype=torch.float64).view(5, 2).requires_grad_()
    return torch.autograd.grad((layer(inputs) ** 2).sum(), [inputs, layer.weight])


@pytest.mark.parametrize(
    ("backend", "gradient"),
    [
        (None, qh.ParameterShift()),
        (None, qh.SPSA(64, step=1e-5)),
        (qh.Aer(), None),
        (qh.Aer(), qh.SimulatorBackward()),
    ],
    ids=repr,
)
def test_gradient_rules_match_adjoint(backend, gradient):
    torch.testing.assert_close(compute_gradients(backend, gradient), compute_gradients(None, None))


def test_simulator_backward_runs_nothing_on_the_backend():
    program, backend, slots = generate_random_program(0), StatevectorBackend(), np.array([7, 2, 4])
    angles = sample_angles(program, 2)
    jacobian = qh.SimulatorBackward().jacobian(backend, program, angles, slots)
    np.testing.assert_allclose(
        jacobian, compute_finite_differences(program, angles)[..., slots], atol=1e-8
    )
    assert not backend.calls


def test_alam_filter_needs_56_shifted_circuits_per_row():
    program = lower(qh.circuits.alam_filter(4, 3))
    slots = program.angles.slots_reading(inputs=False, weights=True)
    # No light cone contains the whole last layer, which saves 16.
    assert qh.ParameterShift().circuits_per_row(program, slots) == 12 * 4 + 12 * 2 - 16


class CountingBackend(qh.Backend):
    calls = 0

    def run(self, program, angles, *, bundles=None):
        self.calls += 1
        return qh.Engine().run(program, angles)


@pytest.mark.parametrize(
    "rule", [qh.ParameterShift(), qh.SimulatorBackward(), qh.SPSA(256, step=1e-5)]
)
def test_wide_layer_uses_pullback_and_runs_circuits_once(rule, monkeypatch):
    circuit = efficient_su2(40, entanglement="pairwise", reps=1)
    qnn = qh.QNN(circuit, circuit.parameters[:40], circuit.parameters[40:])
    layer, backend = qh.QuantumLayer(qnn, seed=0).double(), CountingBackend()
    rows = torch.linspace(0, 3, 80, dtype=torch.float64).view(2, 40).requires_grad_()
    exact = torch.autograd.grad(layer(rows).square().sum(), (rows, layer.weight))
    monkeypatch.setattr(type(rule), "jacobian", None)
    with qh.use_backend(layer, backend, rule):
        loss = layer(rows).square().sum()
    for create_graph in (False, False, True):
        actual = torch.autograd.grad(
            loss, (rows, layer.weight), None, True, create_graph=create_graph
        )
        torch.testing.assert_close(actual, exact, atol=1e-7, rtol=0)
    assert backend.calls == 2 - isinstance(rule, qh.SimulatorBackward)
