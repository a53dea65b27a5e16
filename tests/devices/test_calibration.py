"""The calibration data of a chip, and its fingerprint."""

import numpy as np
import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import average_gate_fidelity
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    amplitude_damping_error,
    depolarizing_error,
    thermal_relaxation_error,
)
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qhybrid as qh
from qhybrid.devices.calibration import Chip, drifted, serialize_device_model
from qhybrid.files.fingerprint import compute_fingerprint
from tests.devices.calibration_edits import (
    set_backend_property,
    set_coherence_times,
    set_instruction_properties,
)
from tests.runtime.programs import COSINE


def fingerprint_device(device):
    return compute_fingerprint(serialize_device_model(device))


@pytest.mark.parametrize(
    "change",
    [
        lambda device: set_instruction_properties(device, "x", (0,), error=0.25),
        lambda device: set_instruction_properties(device, "cx", (1, 0), duration=1e-6),
        lambda device: set_coherence_times(device, 2, t1=1e-3),
        lambda device: set_coherence_times(device, 2, t2=1e-6),
        lambda device: set_backend_property(device, "prob_meas0_prep1", 0.2, qubit=3),
        lambda device: set_backend_property(device, "zz_12", 1e-3),
    ],
)
def test_each_calibration_field_changes_fingerprint(change):
    device = FakeManilaV2()
    before = fingerprint_device(device)
    assert before == fingerprint_device(FakeManilaV2())
    change(device)
    assert fingerprint_device(device) != before


def test_simulator_fingerprint_depends_on_noise_not_threads():
    def create_simulator(damping=0.1, readout_error=0.1, **options):
        noise = NoiseModel()
        noise.add_all_qubit_quantum_error(amplitude_damping_error(damping), "x")
        noise.add_quantum_error(depolarizing_error(0.1, 2), "cx", [0, 1])
        noise.add_readout_error(ReadoutError([[1 - readout_error, readout_error], [0, 1]]), [0])
        return AerSimulator(noise_model=noise, **options)

    assert fingerprint_device(create_simulator()) == fingerprint_device(
        create_simulator(max_parallel_threads=1)
    )
    others = [
        create_simulator(),
        create_simulator(0.2),
        create_simulator(readout_error=0.2),
        create_simulator(precision="single"),
    ]
    others += [AerSimulator(), AerSimulator.from_backend(GenericBackendV2(2, seed=0))]
    assert len(set(map(fingerprint_device, others))) == len(others)


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_missing_value_is_worse_than_known_values(missing):
    device = GenericBackendV2(3, seed=0)
    for name, qubits in [("sx", (1,)), ("measure", (1,)), ("cx", (0, 1))]:
        set_instruction_properties(device, name, qubits, error=missing, duration=missing)
    set_coherence_times(device, 1, t1=missing, t2=missing)
    chip = Chip.of(device)
    for name, qubits in [("sx", (1,)), ("measure", (1,)), ("cx", (0, 1))]:
        others = [item for key, item in chip.ratings[name].items() if key != qubits]
        assert all(chip.get_properties(name, qubits).error > other.error for other in others)
        assert all(chip.get_properties(name, qubits).seconds > other.seconds for other in others)
    assert chip.flips[1].min() > chip.flips[[0, 2]].max()
    assert 0 < chip.t1[1] < chip.t1[[0, 2]].min()
    assert 0 < chip.t2[1] < chip.t2[[0, 2]].min()


def test_gate_error_is_at_least_relaxation_error():
    device = GenericBackendV2(2, seed=0)
    set_instruction_properties(device, "cx", (0, 1), error=1e-4, duration=2e-5)
    first, second = (
        thermal_relaxation_error(item.t1, item.t2, 2e-5) for item in device.target.qubit_properties
    )
    expected = 1 - average_gate_fidelity(first.expand(second))
    assert Chip.of(device).target["cx"][0, 1].error == pytest.approx(expected)


@pytest.mark.slow
def test_drifted_device_noise_differs_from_published_data():
    device, angles = FakeManilaV2(), np.array([[0], [np.pi]])
    drifted_device = drifted(device, Chip.of(device).scaled(2))
    assert compute_fingerprint(Chip.of(drifted_device)) == compute_fingerprint(Chip.of(device))
    assert fingerprint_device(drifted_device) != fingerprint_device(device)

    before, after = (
        qh.Aer(noise_model=item).run(COSINE, angles) for item in (device, drifted_device)
    )
    ideal = np.cos(angles)
    assert after - ideal == pytest.approx(2 * (before - ideal), rel=0.02)
    # The published readout rates undo half of the error.
    qpu = qh.Runtime(drifted_device, shots=200_000, pack=False, seed=0, mitigation="none")
    corrected = qpu.run(COSINE, angles)
    assert corrected == pytest.approx(before, abs=0.004)
