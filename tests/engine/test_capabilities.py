"""The layers use the methods that a backend provides, whatever its type."""

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit

import qhybrid as qh
from qhybrid.files.fingerprint import compute_fingerprint


class HalvedValuesEngine(qh.Engine):
    def run(self, program, angles, *, bundles=None):
        return super().run(program, angles) / 2


class HalvedJacobianEngine(qh.Engine):
    def jacobian(self, program, angles):
        return super().jacobian(program, angles) / 2


class CosineBackend(qh.Backend):
    """Correct only for a single RY gate that is measured in Z."""

    rows_run = 0

    def run(self, program, angles, *, bundles=None):
        self.rows_run += len(angles)
        return np.cos(angles)

    def jacobian(self, program, angles):
        return -np.sin(angles)[:, None]


def compute_relative_value_and_derivative(backend, gradient=None):
    circuit, x = QuantumCircuit(1), Parameter("x")
    circuit.ry(x, 0)
    qnn = qh.QNN(circuit, inputs=[x])
    inputs = torch.tensor([[0.3]], dtype=torch.float64, requires_grad=True)
    value = qh.QuantumLayer(qnn, backend=backend, gradient=gradient)(inputs)
    value.backward()
    return value.item() / np.cos(0.3), inputs.grad.item() / -np.sin(0.3)


def test_overridden_run_determines_derivatives():
    assert compute_relative_value_and_derivative(HalvedValuesEngine()) == pytest.approx((0.5, 0.5))


def test_overridden_jacobian_is_used():
    assert compute_relative_value_and_derivative(HalvedJacobianEngine()) == pytest.approx((1, 0.5))


@pytest.mark.parametrize("gradient", [None, qh.Adjoint()])
def test_backend_with_jacobian_runs_no_parameter_shifts(gradient):
    backend = CosineBackend()
    assert compute_relative_value_and_derivative(backend, gradient) == pytest.approx((1, 1))
    assert backend.rows_run == 1


def test_fingerprints_distinguish_classes_and_settings():
    parts = [
        qh.Engine(),
        HalvedValuesEngine(),
        qh.Adjoint(),
        qh.SPSA(),
        qh.SPSA(2),
        qh.SPSA(seed=1),
    ]
    assert len(set(map(compute_fingerprint, parts))) == len(parts)
    assert compute_fingerprint(qh.SPSA(2, 3)) == compute_fingerprint(qh.SPSA(2, 3))
