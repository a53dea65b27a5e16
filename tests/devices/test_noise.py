"""The noise of idle qubits, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import PTM, DensityMatrix, Pauli
from qiskit.transpiler import CouplingMap

import qhybrid as qh
from qhybrid.devices.calibration import Chip, drifted
from qhybrid.devices.catalog import get_device
from qhybrid.devices.noise import Channel, build_noisy_parts
from qhybrid.program import lower
from tests.runtime.programs import sample_angles

IDEAL = Chip.of(GenericBackendV2(3, coupling_map=CouplingMap.from_line(3), noise_info=False))
IDLE_SECONDS = 2e-6
PHASE = 2 * np.pi * 1e5 * IDLE_SECONDS
WITH_ZZ = replace(IDEAL, zz=np.array([[0, 1e5, 0], [1e5, 0, 0], [0, 0, 0]]))


def compute_bloch_vector(circuit, chip):
    """Compute X, Y and Z of qubit 0 of `circuit`, with Qiskit's density matrices."""
    (part,) = build_noisy_parts(circuit, chip)
    state = DensityMatrix.from_int(0, 2 ** len(part.physical_qubits))
    for step in part.sequence:
        if isinstance(step, Channel):
            state = state.evolve(PTM(step.matrix), step.qubits)
        else:
            gate = get_standard_gate_name_mapping()[step.name].base_class(*step.values)
            state = state.evolve(gate, step.qubits)
    return [state.expectation_value(Pauli(label), part.measured).real for label in "XYZ"]


def create_ramsey_circuit(neighbor_gate, *, is_connected):
    """Create a circuit where qubit 0 idles in the state +, and qubit 1 after `neighbor_gate`."""
    circuit = QuantumCircuit(3, 1)
    if is_connected:
        circuit.cx(0, 1)
    circuit.h(0)
    if neighbor_gate:
        getattr(circuit, neighbor_gate)(1)
    circuit.barrier()
    circuit.delay(IDLE_SECONDS, 2, unit="s")
    circuit.barrier()
    circuit.measure(0, 0)
    return circuit


def test_idle_qubit_relaxes():
    chip = replace(IDEAL, t1=np.full(3, 5e-6), t2=np.full(3, 4e-6))
    expected = [np.exp(-IDLE_SECONDS / 4e-6), 0, 1 - np.exp(-IDLE_SECONDS / 5e-6)]
    assert compute_bloch_vector(
        create_ramsey_circuit(None, is_connected=False), chip
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("neighbor_gate", "is_connected", "population"),
    [("x", True, 1), ("id", True, 0), ("h", True, 0.5), ("x", False, 0.5), (None, False, 0)],
)
def test_zz_phase_is_weighted_by_neighbor_population(neighbor_gate, is_connected, population):
    expected = [1 - population + population * np.cos(PHASE), -population * np.sin(PHASE), 0]
    assert compute_bloch_vector(
        create_ramsey_circuit(neighbor_gate, is_connected=is_connected), WITH_ZZ
    ) == pytest.approx(expected)


def test_zz_is_read_from_the_calibration_in_hertz():
    device = get_device("fake_manila")
    (entry,) = (entry for entry in device.properties().general if entry.name == "zz_12")
    zz = Chip.of(device).zz
    assert zz[1, 2] == zz[2, 1] == pytest.approx(1e9 * entry.value)
    assert np.count_nonzero(zz) == 8
    assert not Chip.of(get_device("fake_fez")).zz.any()


@pytest.mark.slow
def test_aer_and_runtime_have_same_idle_noise():
    device, program = get_device("fake_manila"), lower(qh.circuits.alam_filter(4, 2))
    angles, chip = sample_angles(program, 3), Chip.of(device)
    limit = qh.Aer(noise_model=device).run(program, angles)
    qpu = qh.Runtime(device, shots=200_000, pack=False, correct_readout=False, seed=0)
    assert qpu.run(program, angles) == pytest.approx(limit, abs=0.008)
    without_zz = qh.Aer(noise_model=drifted(device, replace(chip, zz=0 * chip.zz)))
    assert np.abs(without_zz.run(program, angles) - limit).max() > 0.03
