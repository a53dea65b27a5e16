"""Values on device models, against Statevector and Aer."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import transpile
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error

import qhybrid as qh
from qhybrid.devices.calibration import Chip, drifted
from qhybrid.devices.catalog import get_device
from qhybrid.program import lower
from qhybrid.runtime.emulation import tiled_simulator
from qhybrid.runtime.emulation.tiled_simulator import TiledSimulator
from qhybrid.runtime.layout import build_packed_circuit
from tests.runtime.programs import COSINE, ROWS, compute_exact_values, sample_angles
from tests.support.random_circuits import generate_random_qnn

pytestmark = pytest.mark.slow

IDEAL = GenericBackendV2(12, coupling_map=CouplingMap.from_line(12), noise_info=False, seed=0)


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits_match_statevector_on_ideal_chip(seed):
    program = lower(generate_random_qnn(seed, 2 + seed % 3, 10))
    angles = sample_angles(program, 5, seed)[[0, 1, 2, 3, 4, 1, 1, 1]]
    values = qh.Runtime(IDEAL, shots=10_000, seed=seed).run(program, angles)
    assert_allclose(values, compute_exact_values(program, angles), atol=0.09)


@pytest.mark.parametrize("width_limit", [10, 0], ids=["density matrices", "Aer"])
@pytest.mark.parametrize("name", ["fake_guadalupe", "fake_peekskill"])
def test_tile_noise_matches_aer(name, width_limit, monkeypatch):
    monkeypatch.setattr(tiled_simulator, "MAX_BATCHED_QUBITS", width_limit)
    device, program = get_device(name), lower(qh.circuits.alam_filter(3, 4))
    layout = qh.Runtime(device, mitigation="none").layout(program)
    layout = type(layout)(**{**vars(layout), "tiles": [layout.tiles[0], layout.tiles[-1]]})
    circuit = build_packed_circuit(layout, 2)
    values = np.tile(layout.compute_columns(sample_angles(program, 1)), 2)
    chip = Chip.of(device)
    without_zz = drifted(device, replace(chip, zz=0 * chip.zz))
    bits = TiledSimulator(without_zz).sample(circuit, values, 200_000, np.random.default_rng(0))

    # Aer lets qubits relax during delays.
    padding = [ALAPScheduleAnalysis(target=device.target), PadDelay(target=device.target)]
    padded = PassManager(padding).run(circuit.assign_parameters(values[0]))
    bound = circuit.copy_empty_like()
    for instruction in padded.data:
        used = padded.find_bit(instruction.qubits[0]).index in np.ravel(layout.tiles)
        if used and instruction.name != "measure":
            bound.append(instruction)
    qubits = [tile[index] for tile in layout.tiles for index in layout.measured]
    for qubit in qubits:
        bound.save_probabilities([qubit], label=f"q{qubit}")
    noise = NoiseModel.from_backend(device, readout_error=False)
    saved = AerSimulator(method="density_matrix", noise_model=noise)
    saved.set_max_qubits(device.num_qubits)
    data = saved.run(bound).result().data()
    ones, readout_errors = np.array([data[f"q{q}"][1] for q in qubits]), chip.flips[qubits]
    expected = ones * (1 - readout_errors[:, 1]) + (1 - ones) * readout_errors[:, 0]
    assert_allclose(bits[0].mean(0), expected, atol=0.004)
    assert (
        np.abs(
            np.tile((1 - compute_exact_values(program, sample_angles(program, 1))[0]) / 2, 2)
            - expected
        ).max()
        > 0.02
    )


def test_readout_correction_removes_the_bias_on_every_tile():
    angles = np.pi + np.arange(100)[:, None] * 1e-9

    def compute_errors(**settings):
        return qh.Runtime("fake_fez", shots=8000, seed=0, **settings).run(COSINE, angles) + 1

    assert compute_errors(correct_readout=False).mean() > 0.015
    assert np.abs(compute_errors()).max() < 0.025
    assert abs(compute_errors().mean()) < 0.003


def run_bound_circuit(circuit, observables=None, device=IDEAL, row_count=1, shots=20_000):
    program = lower(qh.QNN(circuit, observables=observables))
    return qh.Runtime(device, shots=shots, seed=0).run(program, np.empty((row_count, 0)))


@pytest.mark.parametrize("device", [IDEAL, AerSimulator(), "fake_fractional", "fake_almaden"])
def test_controlled_rotation_is_bound_on_every_device_type(device):
    circuit, angle = QuantumCircuit(2), Parameter("a")
    circuit.x(0)
    circuit.cry(angle, 0, 1)
    qpu = qh.Runtime(device, shots=20_000, seed=0)
    values = qpu.run(lower(qh.QNN(circuit, angle)), np.array([[np.pi / 4]]))
    assert_allclose(values, [[-1, 0.70711]], atol=0.06)


def test_aer_simulator_keeps_its_noise_model():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([("X", 1)]), "measure")
    values = qh.Runtime(AerSimulator(noise_model=noise), seed=0, mitigation="none").run(
        COSINE, ROWS
    )
    assert_allclose(values, -np.cos(ROWS), atol=0.12)


@pytest.mark.parametrize("level", range(4))
def test_observables_follow_layout_of_transpiled_circuit(level):
    ring = QuantumCircuit(4)
    ring.h(0)
    ring.x(1)
    ring.cx([1, 2, 3], [2, 3, 0])
    ring.cz(0, 1)
    transpiled = transpile(
        ring, IDEAL, initial_layout=[5, 6, 7, 8], optimization_level=level, seed_transpiler=0
    )
    assert_allclose(
        run_bound_circuit(transpiled, ["IIIX", "IIZI", "ZZII"], shots=50), [[-1, -1, 1]]
    )


def test_sixteen_probabilities_from_high_physical_qubits_sum_to_one():
    fez = get_device("fake_fez")
    qnn = qh.circuits.alam_filter(layers=1, measurement="probabilities")
    bound = qnn.circuit.assign_parameters(np.linspace(0, 3, qnn.circuit.num_parameters))
    transpiled = transpile(bound, fez, initial_layout=[108, 109, 110, 118], seed_transpiler=0)
    (values,) = run_bound_circuit(transpiled, qnn.observables, fez, shots=4000)
    assert values.sum() == pytest.approx(1)
    ideal = compute_exact_values(
        lower(qh.QNN(bound, observables=qnn.observables)), np.empty((1, 0))
    )
    assert_allclose(values, ideal[0], atol=0.06)


def test_programs_without_angles_gates_or_rows():
    assert_allclose(
        run_bound_circuit(QuantumCircuit(2), [SparsePauliOp("II", 3), "ZI"], row_count=9),
        [[3, 1]] * 9,
    )
    assert qh.Runtime(IDEAL).run(COSINE, np.empty((0, 1))).shape == (0, 1)


def test_tile_wider_than_density_matrix_limit_is_simulated():
    circuit = QuantumCircuit(11)
    circuit.h(0)
    circuit.cx(range(10), range(1, 11))
    circuit.x(10)
    values = run_bound_circuit(circuit, ["ZIIIIIIIIIZ", "IZIIIIIIIIZ", "X" * 11], shots=50)
    assert_allclose(values, [[-1, 1, 1]])


def test_full_chip_simulation_has_bounded_memory():
    program, qpu = lower(qh.circuits.alam_filter()), qh.Runtime("fake_fez", shots=256, seed=0)
    angles = sample_angles(program, 1000)
    qpu.prepare(program)
    tracemalloc.start()
    values = qpu.run(program, angles)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert qpu.usage.executions <= 256 * 1000 / 25
    assert np.sqrt(np.mean((values[::20] - compute_exact_values(program, angles[::20])) ** 2)) < 0.1


def test_tile_exceeding_memory_is_rejected_with_short_message():
    circuit = QuantumCircuit(40)
    circuit.cz(range(39), range(1, 40))
    circuit.measure_all()
    with pytest.raises(MemoryError, match=r"^the job needs the joint .* of \d\d qubits.{,150}$"):
        TiledSimulator(get_device("fake_fez")).sample(circuit, np.empty((1, 0)), 10, None)


@pytest.mark.parametrize("observable", ["Z", "X"])
def test_aer_and_runtime_give_a_device_the_same_noise(observable):
    circuit = COSINE.to_circuit()
    program = lower(qh.QNN(circuit, circuit.parameters, observables=observable))
    angles = np.array([[0], [np.pi]]) + (np.pi / 2 if observable == "X" else 0)
    exact_limit = qh.Aer(noise_model="fake_manila").run(program, angles)
    qpu = qh.Runtime("fake_manila", shots=400_000, pack=False, correct_readout=False, seed=0)
    assert_allclose(qpu.run(program, angles), exact_limit, atol=0.002)
    assert_allclose(exact_limit, [[0.983], [-0.959]], atol=0.003)


@pytest.mark.parametrize(
    "backend",
    [
        lambda: qh.Aer(noise_model="fake_fez"),
        lambda: qh.Runtime("fake_fez", shots=20_000, seed=0, mitigation="none"),
    ],
    ids=["Aer", "Runtime"],
)
def test_gates_do_not_cancel_across_barriers(backend):
    circuit = QuantumCircuit(2)
    circuit.x(0)
    for _ in range(101):
        circuit.cx(0, 1)
        circuit.barrier()
    values = backend().run(lower(qh.QNN(circuit, observables="ZI")), np.empty((1, 0)))
    assert values.item() == pytest.approx(-0.69, abs=0.08)
