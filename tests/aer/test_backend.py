import pickle

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, random_unitary
from qiskit.result import sampled_expectation_value
from qiskit.transpiler.passes import RemoveBarriers
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    amplitude_damping_error,
    depolarizing_error,
    pauli_error,
)

from qhybrid.aer import Aer, backend
from qhybrid.devices.calibration import Chip
from qhybrid.devices.tiles import map_to_tile, transpile_unpacked
from qhybrid.files.fingerprint import compute_fingerprint
from tests.devices.calibration_edits import set_instruction_properties
from tests.gradients.oracle import (
    StatevectorBackend,
    build_program,
    generate_random_program,
    sample_angles,
)

HAS_GPU = backend.has_gpu()
GPU = pytest.param("GPU", marks=[pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="no GPU")])


@pytest.fixture(params=["CPU", GPU])
def device(request):
    return request.param


def compute_exact_values(program, angles):
    return StatevectorBackend().run(program, angles)


def create_inactive_noise_model():
    model = NoiseModel(basis_gates=["rx", "ry", "rz", "cx", "crx", "cp", "rzz"])
    model.add_quantum_error(amplitude_damping_error(0.1), "rx", [99])
    return model


def build_rotation_program(observables="Z"):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a"), 0)
    return build_program(circuit, observables)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "noise", [None, create_inactive_noise_model()], ids=["ideal", "density matrix"]
)
def test_exact_values_equal_statevector(device, seed, noise):
    program = generate_random_program(seed)
    angles = sample_angles(program, 4)
    angles[0] = 0  # A first row of Clifford gates must not decide how the others are simulated.
    values = Aer(device, noise_model=noise).run(program, angles)
    np.testing.assert_allclose(values, compute_exact_values(program, angles), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["crx", "cry", "crz", "cp"])
@pytest.mark.parametrize("shots", [None, 20_000])
def test_controlled_rotation_angles_are_bound(device, gate, shots):
    circuit = QuantumCircuit(2)
    circuit.ry(2.5, 0)
    circuit.ry(0.7, 1)
    getattr(circuit, gate)(Parameter("a"), 0, 1)
    program, angles = build_program(circuit, ["ZI", "XI", "YI"]), np.array([[0.0], [2.0], [-4.0]])
    values = Aer(device, shots, seed=0).run(program, angles)
    np.testing.assert_allclose(
        values, compute_exact_values(program, angles), atol=0.03 if shots else 1e-12
    )


def test_fixed_gates_match_statevector(device):
    circuit, rng = QuantumCircuit(4), np.random.default_rng(0)
    for name, gate in get_standard_gate_name_mapping().items():
        if name not in ("measure", "reset", "delay", "global_phase") and gate.num_qubits <= 4:
            fixed = gate.base_class(*rng.normal(size=len(gate.params)))
            circuit.append(fixed, rng.permutation(4)[: gate.num_qubits].tolist())
    circuit.unitary(random_unitary(4, seed=0), [2, 0])
    program, angles = build_program(circuit), np.empty((3, 0))
    np.testing.assert_allclose(
        Aer(device).run(program, angles), compute_exact_values(program, angles), atol=1e-10
    )


def test_shots_are_binomial_independent_and_seeded(device):
    program, angles = build_rotation_program(), np.full((400, 1), np.pi / 3)
    aer = Aer(device, shots=100, seed=1)
    first, second = aer.run(program, angles), aer.run(program, angles)
    np.testing.assert_allclose(first * 50, np.round(first * 50), atol=1e-9)
    assert first.mean() == pytest.approx(0.5, abs=0.02)
    assert first.std() == pytest.approx(np.sqrt(0.75 / 100), rel=0.15)
    assert abs(np.corrcoef(first.T, second.T)[0, 1]) < 0.2
    np.testing.assert_array_equal(Aer(device, shots=100, seed=1).run(program, angles), first)


@pytest.mark.slow
@pytest.mark.parametrize(("shots", "rows"), [(None, 1), (4000, 4), (1, 4000)])
def test_gate_measurement_and_readout_errors_match_closed_form(device, shots, rows):
    model = NoiseModel(basis_gates=["ry", "cx"])
    model.add_all_qubit_quantum_error(amplitude_damping_error(0.3), "ry")
    model.add_all_qubit_quantum_error(pauli_error([("X", 0.1), ("I", 0.9)]), "measure")
    model.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.2, 0.8]]))
    angles = np.array([0.5, 2.5])
    aer = Aer(device, shots, model, seed=0)
    values = (
        aer.run(build_rotation_program(), np.repeat(angles, rows)[:, None]).reshape(2, rows).mean(1)
    )
    expected = (0.7 * np.cos(angles) + 0.3) * 0.8 * 0.75 + 0.15
    np.testing.assert_allclose(values, expected, atol=0.05 if shots else 1e-12)


def test_decomposed_gate_receives_its_error_once(device):
    model = NoiseModel(basis_gates=["x"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.2, 2), ["cry", "cx"])
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.cry(Parameter("a"), 0, 1)
    values = Aer(device, noise_model=model).run(build_program(circuit), np.array([[1.0], [2.0]]))
    np.testing.assert_allclose(values, 0.8 * np.array([[-1, np.cos(1)], [-1, np.cos(2)]]))


@pytest.mark.parametrize("shots", [None, 20_000])
def test_local_errors_follow_qubits_when_idle_qubits_are_dropped(device, shots):
    model = NoiseModel(basis_gates=["ry", "cx"])
    model.add_quantum_error(depolarizing_error(0.5, 1), "ry", [90])
    model.add_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]), [7])
    circuit = QuantumCircuit(100)
    circuit.ry(Parameter("a"), [7, 90])
    observables = [SparsePauliOp.from_sparse_list([("Z", [q], 1)], 100) for q in (7, 90)]
    angles = np.array([[0.3, 0.3], [3.0, 3.0]])
    values = Aer(device, shots, model, seed=0).run(build_program(circuit, observables), angles)
    np.testing.assert_allclose(values, np.cos(angles) * [0.8, 0.5], atol=0.03 if shots else 1e-12)


@pytest.mark.slow
def test_device_noise_matches_aer_from_backend(device):
    circuit, chip = QuantumCircuit(3), GenericBackendV2(4, seed=1)
    for qubit in range(3):
        circuit.ry(Parameter(f"a{qubit}"), qubit)
        circuit.crx(Parameter(f"b{qubit}"), qubit, (qubit + 1) % 3)
    for pair in chip.target["cx"]:
        set_instruction_properties(chip, "cx", pair, error=0.03 + 0.01 * pair[0], duration=1e-8)
    program = build_program(circuit)
    angles = sample_angles(program, 2)
    values = Aer(device, noise_model=chip).run(program, angles)

    measured = program.to_circuit()
    measured.measure_all()
    native, (tile,) = transpile_unpacked(RemoveBarriers()(measured), Chip.of(chip))
    measured = map_to_tile(native, tile, Chip.of(chip))
    bound = [measured.assign_parameters(row) for row in angles]
    result = AerSimulator.from_backend(chip).run(bound, shots=100_000, seed_simulator=0).result()
    for row, counts in zip(values, result.get_counts(), strict=True):
        sampled = [sampled_expectation_value(counts, label) for label in ("IIZ", "IZI", "ZII")]
        np.testing.assert_allclose(row, sampled, atol=0.01)
    assert np.abs(values - compute_exact_values(program, angles)).max() > 0.04


@pytest.mark.slow
def test_large_device_simulates_only_active_qubits():
    values = Aer(shots=2000, noise_model="fake_fez", seed=0).run(
        build_rotation_program(["X"]), [[np.pi / 2]]
    )
    assert 0.9 < values.item() < 1


def test_rows_are_chunked_in_order(monkeypatch):
    calls, run = [], AerSimulator.run
    monkeypatch.setattr(AerSimulator, "run", lambda *a, **k: calls.append(1) or run(*a, **k))
    monkeypatch.setattr(backend, "_MAX_ROWS_PER_CALL", 100)
    angles = np.linspace(0, 3, 201)[:, None]
    np.testing.assert_allclose(
        Aer().run(build_rotation_program(), angles), np.cos(angles), atol=1e-12
    )
    assert len(calls) == 3
    assert Aer().run(build_rotation_program(), angles[:0]).shape == (0, 1)


def test_wide_circuit_requires_matrix_product_state():
    circuit = QuantumCircuit(70)
    circuit.ry(Parameter("a"), 0)
    circuit.cx(range(69), range(1, 70))
    program, angles = build_program(circuit), np.array([[0.0], [np.pi]])
    for noise in (None, create_inactive_noise_model()):
        with pytest.raises(MemoryError, match="70 qubits"):
            Aer(noise_model=noise).run(program, angles)
    for shots in (None, 4):
        values = Aer(shots=shots, method="matrix_product_state").run(program, angles)
        np.testing.assert_allclose(values, np.tile([[1], [-1]], 70), atol=1e-9)


def test_automatic_method_ignores_clifford_first_row():
    circuit = QuantumCircuit(1)
    circuit.h(0)
    circuit.rz(Parameter("a"), 0)
    angles = np.array([[0.0], [1.0]])
    values = Aer(method="automatic").run(build_program(circuit, "X"), angles)
    np.testing.assert_allclose(values, np.cos(angles))


def test_backend_pickles_after_run():
    aer, program = Aer(shots=10, seed=0), build_rotation_program()
    angles = np.ones((20, 1))
    aer.run(program, angles)
    copied = pickle.loads(pickle.dumps(aer))
    np.testing.assert_array_equal(copied.run(program, angles), aer.run(program, angles))


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_missing_gpu_error_includes_install_command():
    with pytest.raises(RuntimeError, match="pip install qiskit-aer-gpu"):
        Aer("GPU")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "TPU"}, "device"),
        ({"shots": 0}, "shots"),
        ({"shots": 10**12}, "shots .* 10,000,000"),
        ({"seed": -1}, "seed"),
        ({"methd": "x"}, "methd"),
        ({"method": "stabilizer"}, "method"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        Aer(**options)


def test_nan_angle_is_rejected():
    with pytest.raises(ValueError, match="NaN"):
        Aer().run(build_rotation_program(), np.array([[np.nan]]))


@pytest.mark.parametrize(
    ("options", "gpus", "batched"), [({}, [0], True), ({"target_gpus": [0, 1]}, [0, 1], False)]
)
def test_target_gpus_defaults_to_first_gpu(monkeypatch, options, gpus, batched):
    received_options = {}

    class CpuSimulator(AerSimulator):
        def __init__(self, device="CPU", **settings):
            received_options.update(settings)
            super().__init__(**settings)

        def run(self, *circuits, **settings):
            received_options.update(settings)
            return super().run(*circuits, **settings)

    monkeypatch.setattr(backend, "has_gpu", lambda: True)
    monkeypatch.setattr(backend, "AerSimulator", CpuSimulator)
    Aer("GPU", shots=10, **options).run(build_rotation_program(), np.zeros((2, 1)))
    assert (received_options["target_gpus"], received_options["batched_shots_gpu"]) == (
        gpus,
        batched,
    )


def test_aer_simulator_as_device_supplies_noise_model():
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]))
    aer = Aer(noise_model=AerSimulator(noise_model=model))
    assert aer.run(build_rotation_program(), np.zeros((1, 1))).item() == pytest.approx(0.8)


def test_noise_model_applies_to_each_gate_between_barriers():
    model = NoiseModel(basis_gates=["x"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "x")
    circuit = QuantumCircuit(1)
    for _ in range(4):
        circuit.x(0)
        circuit.barrier()
    values = Aer(noise_model=model).run(build_program(circuit), np.empty((1, 0)))
    assert values.item() == pytest.approx(0.9**4)


def test_fingerprint_depends_only_on_result_settings():
    def create_noisy_backend(**options):
        return Aer(
            **{"shots": 10, "noise_model": create_inactive_noise_model(), "seed": 0} | options
        )

    used = create_noisy_backend(max_parallel_threads=1)
    used.run(build_rotation_program(), np.zeros((1, 1)))
    assert compute_fingerprint(used) == compute_fingerprint(create_noisy_backend())
    noises = [None, "fake_manila", "fake_lima"]
    changes = [{}, {"shots": 11}, {"seed": 1}, {"precision": "single"}]
    changes += [{"noise_model": noise} for noise in noises]
    assert len({compute_fingerprint(create_noisy_backend(**change)) for change in changes}) == len(
        changes
    )
