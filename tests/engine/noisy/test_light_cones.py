"""Noisy light cones, against Aer's density matrix of the full circuit or of a subcircuit."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import noise

import qhybrid as qh
from qhybrid.engine.noisy import basis_simulator, fusion
from qhybrid.nn import expectation
from qhybrid.program import lower
from tests.engine.noisy.test_simulator import assert_matches_aer, build_depolarizing_model
from tests.support.random_circuits import COMMON_GATES, generate_random_qnn
from tests.support.random_noise import generate_random_noise

pytestmark = pytest.mark.slow


@pytest.fixture
def force_light_cones(monkeypatch):
    monkeypatch.setattr(basis_simulator, "_MAX_FULL_CIRCUIT_BITS", 0)
    monkeypatch.setattr(fusion, "_MIN_COST_TO_SEARCH", 0)


def build_operator(width, *terms):
    return SparsePauliOp.from_sparse_list(terms, width)


def build_chain_qnn(width, layers=1, observables=None, gate="cz"):
    """Build RY layers around a chain of gates. Qubit `q` has the weights `[q::width]`."""
    x, w = ParameterVector("x", width), ParameterVector("w", width * (layers + 1))
    gates = QuantumCircuit(width)
    for layer in range(layers + 1):
        for q in range(width):
            gates.ry(w[layer * width + q] + (0 if layer else x[q]), q)
        for q in range((width - 1) * (layer < layers)):
            getattr(gates, gate)(*[w[q]][: gate == "rzz"], q, q + 1)
    return qh.QNN(gates, x, w, observables)


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits_and_channels(seed, force_light_cones):
    assert_matches_aer(
        generate_random_qnn(seed, 3 + seed, 9, COMMON_GATES),
        generate_random_noise(seed, 3 + seed),
        rows=9,
    )


def test_a_device_with_crosstalk(force_light_cones):
    assert_matches_aer(build_chain_qnn(4, 1, ["IIIZ", "ZZII", "XIIY"]), "fake_manila", rows=2)


@pytest.mark.parametrize(("gate", "basis"), [("cz", ["u", "cz"]), ("rzz", ["rz", "sx", "cx"])])
def test_wide_circuit_matches_manual_subcircuit(gate, basis):
    model = noise.NoiseModel(basis)
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.05, 2), basis[-1])
    model.add_all_qubit_quantum_error(noise.amplitude_damping_error(0.1), "measure")
    wide, subcircuit = (
        qh.QuantumLayer(build_chain_qnn(n, gate=gate), seed=0).double() for n in (70, 5)
    )
    wide.backend, subcircuit.backend = qh.Engine(model), qh.Engine(model)
    subcircuit.weight.data = wide.weight.data.view(2, 70)[:, 40:45].flatten()
    rows = torch.linspace(0, 90, 140, dtype=torch.float64).view(2, 70)
    values = wide(rows)[:, 42]
    with qh.use_backend(subcircuit, qh.Aer(noise_model=model)):
        assert_allclose(values.detach(), subcircuit(rows[:, 40:45])[:, 2].detach(), atol=1e-10)
    (values.sum() + subcircuit(rows[:, 40:45])[:, 2].sum()).backward()
    expected = torch.nn.functional.pad(subcircuit.weight.grad.view(2, 5), (40, 25))
    assert_allclose(wide.weight.grad.view(2, 70), expected, atol=1e-10)

    # The ends of the chain have distinct shapes, and all other cones share one.
    cones = wide.backend._prepared[wide.program].samplers[0]._cones
    assert cones.num_shapes <= 6


def test_global_parity_and_nan_outside_all_cones():
    model, x, gates = build_depolarizing_model(0.01), ParameterVector("x", 61), QuantumCircuit(61)
    for qubit in range(61):
        gates.ry(x[qubit], qubit)
    gates.cz(range(59), range(1, 60))
    layer = qh.QuantumLayer(qh.QNN(gates, x, [], "I" + "Z" * 60), backend=qh.Engine(model))
    rows = torch.linspace(0, 0.2, 61, dtype=torch.float64)
    assert layer(rows).item() == pytest.approx(rows[:60].cos().prod().item() * 0.99**118)
    rows[60] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        layer(rows)


def test_groups_of_weights_empty_batches_and_second_derivatives(force_light_cones):
    program, engine = lower(build_chain_qnn(2)), qh.Engine(generate_random_noise(0, 2))
    weights = torch.linspace(0, 5, 8, dtype=torch.float64).view(2, 4).requires_grad_()
    for count in (3, 0):
        rows = torch.linspace(0, 1, 2 * count, dtype=torch.float64).view(1, count, 2)
        for gradient_check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck)[: count + 1]:
            arguments = rows.requires_grad_(), weights
            assert gradient_check(
                lambda *a: expectation(program, *a, engine), arguments, fast_mode=True
            )


@pytest.mark.parametrize("model", [None, build_depolarizing_model()], ids=["ideal", "noisy"])
def test_marginal_sampling_has_exact_mean_and_variance(model):
    def build_observables(width):
        three_qubit_sum = build_operator(
            width, ("Z", [1], 1), ("Z", [2], 1), ("ZZ", [0, 2], -0.5), ("", [], 2)
        )
        five_qubit_sum = build_operator(width, *(("Z", [q], 0.5) for q in range(5)))
        return [
            three_qubit_sum,
            five_qubit_sum,
            build_operator(width, ("Z", [2], 1)),
            build_operator(width, ("XY", [1, 2], 1)),
        ]

    ising = build_operator(40, *(("ZZ", [q, q + 1], 0.1) for q in range(39)))
    wide = lower(build_chain_qnn(40, 1, [*build_observables(40), ising]))
    narrow = lower(
        build_chain_qnn(
            6, 1, [*build_observables(6), *((o @ o).simplify() for o in build_observables(6))]
        )
    )
    angles = np.random.default_rng(3).uniform(0, 3, (2, 40))
    expected = qh.Aer(noise_model=model).run(narrow, angles[:, :6].reshape(1, -1))
    means, squares = expected.reshape(2, 4)
    values = qh.Engine(model, 8, seed=0).run(wide, np.tile(angles.ravel(), (6000, 1)))
    assert_allclose(values.mean(0)[:4], means, atol=0.025)
    assert_allclose(8 * values.var(0)[:4], squares - means**2, rtol=0.06)
    exact = qh.Engine(model).run(wide, angles.reshape(1, -1))
    assert values[:, 4].mean() == pytest.approx(exact[0, 4], abs=0.01)


def test_wide_state_with_few_outcomes_is_sampled_jointly():
    gates = QuantumCircuit(70)
    gates.h(0)
    gates.x(30)
    gates.cx(range(69), range(1, 70))
    values = qh.Engine(shots=9, seed=0).run(lower(qh.QNN(gates)), np.empty((20, 0)))
    assert values.std(0).min() > 0.1
    assert_allclose(values, values[:, :1] * np.repeat([1, -1], [30, 40]))


def test_sampling_chain_whose_last_cone_is_full_circuit():
    program = lower(build_chain_qnn(60, gate="cx"))
    angles = np.random.default_rng(0).uniform(-0.3, 0.3, (2, program.num_slots))
    exact, sampled = (qh.Engine(shots=n, seed=0).run(program, angles) for n in (None, 10**6))
    assert 1e-4 < np.abs(sampled - exact).max() < 5e-3
