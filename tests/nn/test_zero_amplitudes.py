"""Rows with zero or near-zero pairs of amplitudes, whose angles have singular derivatives."""

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qhybrid as qh
from qhybrid.circuits import amplitude_encoding, bel
from qhybrid.nn import expectation
from qhybrid.program import lower

EXECUTIONS = {
    "shift": {"gradient": qh.ParameterShift()},
    "spsa": {"gradient": qh.SPSA(16, step=1e-5)},
    "simulator": {"gradient": qh.SimulatorBackward()},
    "noisy": {"backend": qh.Engine(NoiseModel())},
}
ROWS = torch.tensor(
    [[0, 0, 3, -1], [1, 2, -3, 1], [0, 0, 0, 0], [-2, 0, 0, 0], [1e-13, 0, 0, 1]],
    dtype=torch.float64,
)
WEIGHTS = torch.tensor([0.4, -1.1], dtype=torch.float64)


def build_qnn(observables=("XZ", "YY")):
    x, w = ParameterVector("x", 4), ParameterVector("w", 2)
    circuit = amplitude_encoding(2, x)
    circuit.ry(w[0] * x[2], 1)
    circuit.crx(w[1], 1, 0)
    return qh.QNN(circuit, x, w, observables)


def flatten_nested(derivatives):
    if torch.is_tensor(derivatives):
        return derivatives.flatten()
    return torch.cat([flatten_nested(part) for part in derivatives])


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_layer_and_kernel_gradients_match_exact_engine(execution):
    def compute_gradients(**execution):
        def compute_loss(rows, weights):
            kernel = qh.FidelityKernel(build_qnn(), **execution)
            matrix = torch.func.functional_call(kernel, {"weight": weights}, rows)
            outputs = expectation(lower(build_qnn()), rows, weights, **execution)
            return flatten_nested([matrix, outputs]).exp().sum()

        return flatten_nested(torch.autograd.functional.jacobian(compute_loss, (ROWS, WEIGHTS)))

    torch.testing.assert_close(
        compute_gradients(**EXECUTIONS[execution]), compute_gradients(), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("execution", ["shift", "noisy"])
def test_mapped_second_derivatives_of_probabilities(execution):
    program = lower(build_qnn(qh.Probabilities()))

    def compute_hessians(**execution):
        hessian = torch.func.hessian(
            lambda *arguments: expectation(program, *arguments, **execution), (0, 1)
        )
        return flatten_nested(torch.func.vmap(hessian, (0, None))(ROWS, WEIGHTS))

    torch.testing.assert_close(compute_hessians(**EXECUTIONS[execution]), compute_hessians())


def test_gradients_of_trainable_and_zero_encodings():
    x, w = ParameterVector("x", 2), ParameterVector("w", 4)
    circuit = QuantumCircuit(3)
    circuit.compose(amplitude_encoding(1, x), [1], inplace=True)
    circuit.compose(amplitude_encoding(2, w), [2, 0], inplace=True)
    circuit.cx(1, 0)
    circuit.ry(0.7, range(3))
    program = lower(qh.QNN(circuit, x, w, ["ZZZ"]))

    def compute_gradients(**execution):
        def compute_values(rows, weights):
            return expectation(program, rows, weights, **execution)

        return flatten_nested(
            torch.autograd.functional.jacobian(compute_values, (ROWS[None, :2, :2], ROWS[:2]))
        )

    torch.testing.assert_close(compute_gradients(gradient=qh.ParameterShift()), compute_gradients())


def test_small_pair_does_not_amplify_shot_noise():
    def compute_gradients(**execution):
        row = torch.tensor([1e-4, 0, 0.6, 0.8], requires_grad=True)
        qh.QuantumLayer(build_qnn(), WEIGHTS, **execution)(row).sum().backward()
        return row.grad

    sampled = compute_gradients(backend=qh.Engine(shots=4000, seed=0), gradient=qh.ParameterShift())
    torch.testing.assert_close(sampled, compute_gradients(), atol=0.15, rtol=0)


def test_regular_rows_keep_derivatives_of_noisy_values():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cx")
    layer = qh.QuantumLayer(bel(2, 1, embedding="amplitude"), seed=0, backend=qh.Engine(noise))
    row = ROWS[1].clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda row: layer(torch.stack([ROWS[0], row]))[1], row)


def test_sampler_qnn_jacobians_match_exact_engine():
    qnn = build_qnn()
    options = {"input_params": qnn.inputs, "weight_params": qnn.weights, "input_gradients": True}
    exact, shifted = (
        qh.SamplerQNN(circuit=qnn.circuit, gradient=gradient, **options).backward(
            ROWS.numpy(), WEIGHTS.numpy()
        )
        for gradient in (None, qh.ParameterShift())
    )
    np.testing.assert_allclose(np.dstack(shifted), np.dstack(exact), atol=1e-9)
