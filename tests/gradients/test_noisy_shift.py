"""Parameter shift on noisy simulators, against the adjoint method and closed forms."""

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import RXGate
from qiskit.quantum_info import random_unitary
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    amplitude_damping_error,
    coherent_unitary_error,
    depolarizing_error,
)

import qhybrid as qh
from tests.gradients.oracle import build_program, generate_random_program, sample_angles
from tests.gradients.test_shift import build_brickwork_program

pytestmark = pytest.mark.slow


def create_strong_noise(basis_gates):
    model = NoiseModel(basis_gates=basis_gates)
    for seed, name in enumerate(basis_gates):
        if name in ("cx", "crx", "rzz"):
            damping = amplitude_damping_error(0.2).tensor(amplitude_damping_error(0.1))
        else:
            damping = amplitude_damping_error(0.05)
        unitary = random_unitary(2**damping.num_qubits, seed=seed).power(0.2)
        model.add_all_qubit_quantum_error(damping.compose(coherent_unitary_error(unitary)), name)
    model.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.2, 0.8]]))
    return model


def compute_shift_jacobian(backend, program, angles):
    return qh.ParameterShift().jacobian(backend, program, angles, np.arange(program.num_slots))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("basis_gates", [["rz", "sx", "cx"], ["u", "cx", "crx", "rzz"]])
def test_jacobian_matches_adjoint_under_strong_noise(basis_gates, seed):
    program = generate_random_program(seed, depth=2 + seed)
    engine, angles = qh.Engine(create_strong_noise(basis_gates)), sample_angles(program, 1, seed)
    np.testing.assert_allclose(
        compute_shift_jacobian(engine, program, angles), engine.jacobian(program, angles), atol=1e-9
    )


@pytest.mark.parametrize("observables", [None, qh.Probabilities([1])])
@pytest.mark.parametrize("noise", [create_strong_noise(["rz", "sx", "cx"]), "fake_manila"])
def test_aer_default_gradient_and_hessian_match_engine(noise, observables):
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.cry(Parameter("a"), 0, 1)
    circuit.rz(Parameter("b"), 1)
    qnn = qh.QNN(circuit, circuit.parameters, [], observables)

    def compute_derivatives(backend):
        inputs = torch.tensor([0.7, 1.9], dtype=torch.float64, requires_grad=True)
        output = qh.QuantumLayer(qnn, backend=backend)(inputs)[-1]
        (gradient,) = torch.autograd.grad(output, inputs, create_graph=True)
        return gradient, *torch.autograd.grad(gradient[0], inputs)

    actual = compute_derivatives(qh.Aer(noise_model=noise, max_parallel_threads=1))
    torch.testing.assert_close(actual, compute_derivatives(qh.Engine(noise)), atol=1e-7, rtol=0)


@pytest.mark.parametrize("gradient", [qh.ParameterShift(), qh.SPSA(step=1e-5)], ids=repr)
def test_light_cone_follows_error_added_after_first_use(gradient):
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.rz(Parameter("a"), 0)
    program, angles, slots = build_program(circuit), np.array([[0.4]]), np.arange(1)
    model = NoiseModel(basis_gates=["h", "rz"])
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    aer = qh.Aer(noise_model=model)
    assert gradient.jacobian(aer, program, angles, slots).item() == 0
    # The value becomes 0.8 sin(0.3) sin(a).
    model.add_all_qubit_quantum_error(coherent_unitary_error(RXGate(0.3).to_matrix()), "rz")
    expected = 0.8 * np.sin(0.3) * np.cos(0.4)
    assert gradient.jacobian(aer, program, angles, slots).item() == pytest.approx(expected)


class CountingEngine(qh.Engine):
    row_count = 0

    def run(self, program, angles, *, bundles=None):
        self.row_count += len(angles)
        return super().run(program, angles)


@pytest.mark.parametrize("observables", [None, "energy"])
def test_shifts_stay_grouped_under_noise(observables):
    model = NoiseModel(basis_gates=["rz", "ry", "h", "cz"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), "cz")
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.2), "ry")
    program, backend = (
        build_brickwork_program(8, "cz", 1, observables=observables),
        CountingEngine(model),
    )
    angles, slots = sample_angles(program, 1), np.arange(program.num_slots)
    expected = qh.Engine(model).jacobian(program, angles)
    np.testing.assert_allclose(
        compute_shift_jacobian(backend, program, angles), expected, atol=1e-9
    )
    assert backend.row_count < 2 * len(slots)
    pullback = qh.ParameterShift().pullback(backend, program, angles, slots)
    np.testing.assert_allclose(pullback(np.ones(expected.shape[:2])), expected.sum(1), atol=1e-9)
