"""The noisy engine against Aer's density matrix, and against closed forms."""

import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import XGate
from qiskit.quantum_info import random_unitary
from qiskit_aer import noise

import qhybrid as qh
from qhybrid.devices.noise import Channel, IdealGate, NoisyPart
from qhybrid.engine.noisy import full_circuit, kernel_launcher, plan
from qhybrid.engine.noisy.recomputation import RecomputationSchedule
from qhybrid.engine.noisy.transfer_matrices import build_transfer_matrices
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.nn import expectation
from qhybrid.program import AngleMap, lower
from tests.support.random_circuits import COMMON_GATES, generate_random_qnn
from tests.support.random_noise import generate_random_noise

TOLERANCE = {torch.float64: 1e-8, torch.float32: 2e-4}


def assert_matches_aer(qnn, model, rows=19, seed=0):
    """Compare the values, and a random directional derivative, with Aer's central difference."""
    generator = torch.Generator().manual_seed(seed)
    program, aer, engine = lower(qnn), qh.Aer(noise_model=model), qh.Engine(noise_model=model)
    inputs, weights, input_direction, weight_direction, grad_output = (
        scale * (2 * torch.rand(shape, generator=generator, dtype=torch.float64) - 1)
        for scale, shape in [
            *[(0.9, (rows, qnn.num_inputs)), (3, (qnn.num_weights,))],
            *[(1, (rows, qnn.num_inputs)), (1, (qnn.num_weights,))],
            (1, (rows, qnn.num_observables)),
        ]
    )
    grad_output[1:-1] = 0
    steps = torch.tensor([0, 1e-6, -1e-6], dtype=torch.float64)[:, None]
    shifted = (
        (inputs + steps[:, None] * input_direction)[:, [0, -1]],
        weights + steps * weight_direction,
    )
    expected, plus, minus = expectation(program, *shifted, aer)
    expected_derivative = ((plus - minus) / 2e-6 * grad_output[[0, -1]])[:rows].sum().item()

    for dtype, tolerance in TOLERANCE.items():
        x, w = (tensor.to(dtype).clone().requires_grad_() for tensor in (inputs, weights))
        values = expectation(program, x, w, engine)
        np.testing.assert_allclose(values.detach()[[0, -1]], expected, atol=tolerance, rtol=0)
        grad_x, grad_w = torch.autograd.grad(
            values, (x, w), grad_output.to(dtype), materialize_grads=True
        )
        derivative = (grad_x * input_direction).sum() + (grad_w * weight_direction).sum()
        assert derivative.item() == pytest.approx(expected_derivative, abs=20 * tolerance)

        # With one kind of gradient alone, the backward pass stops early.
        for leaf, expected_gradient, arguments in (
            (w, grad_w, (x.detach(), w)),
            (x, grad_x, (x, w.detach())),
        ):
            if expected_gradient.any():
                values = expectation(program, *arguments, engine)
                torch.testing.assert_close(
                    torch.autograd.grad(values, leaf, grad_output)[0], expected_gradient
                )


def build_depolarizing_model(probability=0.05):
    model, error = noise.NoiseModel(), noise.depolarizing_error(probability, 1)
    model.add_all_qubit_quantum_error(error.tensor(error), ["cx", "cz", "crx", "cry", "crz"])
    return model


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_circuits_and_channels(seed):
    width = 1 + seed % 4
    assert_matches_aer(
        generate_random_qnn(seed, width, 8, None if seed % 2 else COMMON_GATES),
        generate_random_noise(seed, width),
    )


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("name", ["alam_filter", "basilewitsch_filter"])
def test_with_and_without_heisenberg_segment(name, rows):
    assert_matches_aer(qh.circuits.build(name, num_qubits=3), generate_random_noise(1, 3), rows)


def test_recomputation_and_small_chunks(monkeypatch):
    monkeypatch.setattr(plan, "_MAX_SAVED_STATE_BYTES", 0)
    monkeypatch.setattr(plan, "_MAX_INNER_POSITIONS", 3)
    monkeypatch.setattr(full_circuit, "_MAX_CHUNK_BYTES", 0)
    assert_matches_aer(qh.circuits.basilewitsch_filter(5, 3), build_depolarizing_model(), rows=70)


def test_recomputation_memory_is_logarithmic_in_depth():
    schedule = RecomputationSchedule([100] * 4097, 0, capacity=800)
    assert schedule.size <= 100 * (4 + 8 + 9)
    assert len(schedule.operations) <= 4096 * (2 + 9 / 2)


def test_labels_matrices_barriers_and_unused_qubits():
    x, w, gates = Parameter("x"), Parameter("w"), QuantumCircuit(6)
    gates.ry(x, 2)
    gates.barrier()
    gates.append(XGate(label="slow"), [5])
    gates.x(2)
    gates.unitary(random_unitary(4, seed=0), [5, 2])
    gates.cx(5, 2)
    gates.rx(w, 5)
    model, damping = noise.NoiseModel(["u", "cx", "x"]), noise.amplitude_damping_error(0.3)
    model.add_all_qubit_quantum_error(damping, ["slow", "barrier"])
    model.add_quantum_error(damping.tensor(noise.phase_damping_error(0.2)), "cx", [5, 2])
    model.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [5])
    assert_matches_aer(qh.QNN(gates, x, w, ["ZIIXII", "YIIIII", "IIIIII", "IIIIZI"]), model)


@pytest.mark.slow
@pytest.mark.parametrize("observables", [None, ["XIZ", "IYI", "ZZI"]])
def test_device_noise_matches_aer(observables):
    qnn = qh.circuits.alam_filter(3, 1)
    assert_matches_aer(qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, observables), "fake_manila")


def build_cx_chain(width):
    x, w = ParameterVector("x", 1), ParameterVector("w", 1)
    gates = QuantumCircuit(width)
    gates.ry(x[0] + w[0], 0)
    for qubit in range(width - 1):
        gates.cx(qubit, qubit + 1)
    return gates, x, w


def test_ten_entangled_qubits_without_errors_equal_the_state_vector():
    qnn, rows = qh.circuits.sel(10, 2), torch.linspace(0, 3, 30).view(3, 10)
    model = noise.NoiseModel(["rx", "ry", "rz", "cx"])
    model.add_all_qubit_readout_error([[0.75, 0.25], [0.25, 0.75]])
    noisy, exact = (qh.QuantumLayer(qnn, seed=0, backend=b) for b in (qh.Engine(model), None))
    values = noisy(rows), exact(rows) / 2
    torch.testing.assert_close(*values)
    sum(values).sum().backward()
    torch.testing.assert_close(noisy.weight.grad, exact.weight.grad)


def test_qubits_that_leave_light_cone_take_no_memory():
    layer = qh.QuantumLayer(qh.QNN(*build_cx_chain(40), "Z" + "I" * 39), [0.2])
    with qh.use_backend(layer, qh.Engine(build_depolarizing_model(0.01))):
        assert layer(torch.tensor([0.3])).item() == pytest.approx(np.cos(0.5) * 0.99**39, abs=1e-5)


@pytest.mark.slow
def test_memory_error_is_one_line_with_remedy():
    with pytest.raises(MemoryError, match=r"^simulating output \d+, .* has 30 qubits .*qh\.Aer.*$"):
        qh.Engine(build_depolarizing_model()).prepare(lower(qh.circuits.sel(30, 9)))


def test_groups_of_weights_and_empty_batches():
    program, engine = (
        lower(qh.circuits.basilewitsch_filter(2, 2)),
        qh.Engine(generate_random_noise(0, 2)),
    )
    generator, count = torch.Generator().manual_seed(0), len(program.angles.weight_names)
    weights = torch.rand(2, count, dtype=torch.float64, generator=generator, requires_grad=True)
    for shape in ((1, 2, 3, 2), (2, 9, 2), (1, 0, 2)):
        inputs = 0.9 * torch.rand(shape, dtype=torch.float64, generator=generator)
        assert torch.autograd.gradcheck(
            lambda x, w: expectation(program, x, w, engine),
            (inputs.requires_grad_(), weights),
            fast_mode=True,
        )


def test_torch_func_matches_autograd():
    qnn, engine = qh.circuits.sel(3, 2), qh.Engine(generate_random_noise(2, 3))
    layer, rows = qh.QuantumLayer(qnn, seed=0, backend=engine), torch.linspace(0, 1, 6).view(2, 3)
    jacobian, jvp_results = (
        torch.func.jacrev(layer)(rows),
        torch.func.jvp(layer, (rows,), (rows,)),
    )
    torch.testing.assert_close(jacobian, torch.autograd.functional.jacobian(layer, rows))
    torch.testing.assert_close(jvp_results[0], layer(rows))


def test_second_derivatives_include_noise_frequencies():
    w, gates = ParameterVector("w", 3), QuantumCircuit(2)
    gates.h([0, 1])
    gates.cp(w[0], 0, 1)
    gates.cry(w[1], 1, 0)
    gates.rz(w[2], 0)
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.coherent_unitary_error(random_unitary(4, 0)), "cx")
    model.add_all_qubit_quantum_error(noise.coherent_unitary_error(random_unitary(2, 0)), "measure")
    program, engine = lower(qh.QNN(gates, [], w)), qh.Engine(model)
    weights = torch.tensor([0.4, 1.1, 2.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        lambda w: expectation(program, w.new_empty(0), w, engine),
        weights,
        torch.ones(2).double().requires_grad_(),
    )


def test_invalid_input_raises_and_autocast_has_no_effect():
    layer = qh.QuantumLayer(qh.circuits.sel(2, 1), backend=qh.Engine(build_depolarizing_model()))
    with pytest.raises(ValueError, match="is NaN in row 1"):
        layer(torch.tensor([[0, 0], [0, torch.nan]]))
    with pytest.raises(ValueError, match="too large"):
        layer(torch.tensor([[0, 1e9]]))
    rows = torch.linspace(0, 1, 200).view(-1, 2)
    results = []
    for enabled in (False, True):
        with torch.autocast("cpu", enabled=enabled):
            values = layer(rows)
            results.append([values, *torch.autograd.grad(values.sum(), layer.weight)])
    torch.testing.assert_close(*results)


def test_noise_and_shots_have_no_cuda_simulator():
    program, cuda = lower(qh.circuits.sel(2, 1)), torch.device("cuda")
    for engine in (qh.Engine(build_depolarizing_model()), qh.Engine(shots=5)):
        assert engine.tensor_simulator(program, torch.float32, cuda) is None


@pytest.mark.gpu
def test_cuda_tensors_get_the_same_result():
    layer = qh.QuantumLayer(
        qh.circuits.sel(3, 2), seed=0, backend=qh.Engine(generate_random_noise(0, 3))
    )
    results = []
    for device in ("cpu", "cuda"):
        values = layer.to(device)(torch.linspace(0, 1, 6, device=device).view(2, 3))
        results.append([values, *torch.autograd.grad(values.sum(), layer.weight)])
    assert all(tensor.is_cuda for tensor in results[1])
    torch.testing.assert_close(*results, check_device=False)


def test_copies_and_fingerprints_include_noise():
    layer = qh.QuantumLayer(
        qh.circuits.sel(2, 1), seed=0, backend=qh.Engine(build_depolarizing_model())
    )
    values = layer(torch.ones(2))
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(other(torch.ones(2)), values)
    assert compute_fingerprint(layer.backend) == compute_fingerprint(
        qh.Engine(build_depolarizing_model())
    )
    others = [
        layer.backend,
        qh.Engine(build_depolarizing_model(0.1)),
        qh.Engine(),
        qh.Engine(shots=9),
    ]
    assert len(set(map(compute_fingerprint, others))) == len(others)


@pytest.mark.parametrize("options", [{"noise_model": 0.1}, {"shots": 0}, {"seed": -1}])
def test_error_names_invalid_setting(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        qh.Engine(**options)


def test_outcome_probabilities_of_a_part():
    decay = np.diag([1, 0.8**0.5, 0.8**0.5, 0.8])
    decay[3, 0] = 0.2
    sequence = [IdealGate("ry", (0,), (None,)), IdealGate("cx", (0, 1), ()), Channel((1,), decay)]
    readout_errors = np.array([[0, 0], [0, 0.1]])
    part = NoisyPart([4, 7], sequence, [Parameter("a")], [1, 0], [0, 1], readout_errors)
    noisy = full_circuit.NoisyCircuit(
        build_transfer_matrices([part], part.bits, part.angles), 2, AngleMap.identity(1)
    )
    angles = np.linspace(0, 3, 40)[:, None]
    probability_of_one = np.sin(angles / 2) ** 2
    expected = (1 - probability_of_one) * [1, 0, 0, 0] + probability_of_one * np.kron(
        [0.1, 0.9], [0.2, 0.8]
    )
    actual = noisy.compute_probabilities(torch.tensor(angles), torch.empty(0, dtype=torch.float64))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_quanv_and_estimator_qnn_run_with_noise():
    model = noise.NoiseModel()
    model.add_all_qubit_readout_error([[0.75, 0.25], [0.25, 0.75]])
    engine, generator = qh.Engine(model), torch.Generator().manual_seed(0)
    layer = qh.Quanv2d(qh.circuits.basilewitsch_filter(4, 1), 2, filters=2, seed=0)
    images = torch.rand(3, 1, 4, 4, generator=generator)
    exact = layer(images)
    with qh.use_backend(layer, engine):
        torch.testing.assert_close(layer(images), exact / 2)

    qnn, rows = qh.circuits.sel(2, 1), torch.rand(20, 2, generator=generator).numpy()
    options = {"circuit": qnn.circuit, "input_params": qnn.inputs, "weight_params": qnn.weights}
    gradients = [
        qh.EstimatorQNN(**options, estimator=estimator).backward(rows, np.ones(qnn.num_weights))[1]
        for estimator in (engine, qh.Engine())
    ]
    np.testing.assert_allclose(gradients[0], gradients[1] / 4, atol=1e-10)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    engine, results = qh.Engine(build_depolarizing_model()), []
    layer = qh.QuantumLayer(qh.circuits.basilewitsch_filter(4, 3), seed=0, backend=engine)
    for threads in (1, 3):
        monkeypatch.setattr(
            kernel_launcher, "get_available_thread_count", lambda threads=threads: threads
        )
        values = layer(torch.linspace(-1, 1, 800).view(-1, 4))
        results.append([values, *torch.autograd.grad(values.square().sum(), layer.weight)])
    torch.testing.assert_close(*results, atol=0, rtol=0)
