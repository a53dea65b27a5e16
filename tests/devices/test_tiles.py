"""The selection of a transpiled circuit and of its tiles."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import CPhaseGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, average_gate_fidelity
from qiskit.transpiler import CouplingMap
from qiskit_aer.noise import thermal_relaxation_error
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

import qhybrid as qh
from qhybrid.devices.calibration import Chip
from qhybrid.devices.catalog import get_device
from qhybrid.devices.error_estimate import estimate_log_error
from qhybrid.devices.scheduling import compute_duration, iterate_operations
from qhybrid.devices.tiles import find_tiles, transpile_packed
from qhybrid.devices.transpiling import transpile_candidates
from qhybrid.program import lower
from qhybrid.program.measurement import build_measured_circuit
from qhybrid.runtime.layout import build_packed_circuit
from qhybrid.transpile_report import transpile_report
from tests.devices.calibration_edits import set_instruction_properties
from tests.runtime.programs import COSINE

FEZ = get_device("fake_fez")


def create_bell_qnn():
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(x, 0)
    circuit.cx(0, 1)
    return qh.QNN(circuit, x, observables="XX")


def create_line_device(width):
    return GenericBackendV2(width, coupling_map=CouplingMap.from_line(width), seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 1])
@pytest.mark.parametrize(("width", "entangle"), [(1, False), (5, False), (3, True), (12, True)])
def test_tiles_are_disjoint_native_and_usable(width, entangle, gap):
    program = lower(qh.circuits.bel(width, 1, entangle=entangle))
    layout = qh.Runtime(FEZ, gap=gap).layout(program)
    assert len(layout.tiles) >= 156 // width // (3 + 2 * gap)
    distance = FEZ.coupling_map.distance_matrix
    assert all(distance[np.ix_(a, b)].min() > gap for a, b in combinations(layout.tiles, 2))
    circuit = build_packed_circuit(layout, len(layout.tiles))
    assert not is_isa_circuit(circuit, FEZ.target)
    assert max(FEZ.target[name][qubits].error for name, qubits in iterate_operations(circuit)) < 0.2


def test_circuit_over_half_chip_gets_one_tile_and_oversized_is_rejected():
    qpu = qh.Runtime("fake_guadalupe")
    assert len(qpu.layout(lower(qh.circuits.bel(9, 1))).tiles) == 1
    with pytest.raises(ValueError, match="17 qubits, but the device has 16"):
        qpu.layout(lower(qh.circuits.bel(17, 1)))


@pytest.mark.slow
def test_more_seeds_reduce_log_error_and_first_tile_is_no_worse():
    circuit, chip = build_measured_circuit(lower(qh.circuits.alam_classifier())), Chip.of(FEZ)
    one, eight = (transpile_candidates(circuit, chip, seeds=range(2, 2 + n))[0] for n in (1, 8))
    log_error = estimate_log_error(eight, chip)
    assert log_error < estimate_log_error(one, chip)
    assert find_tiles(eight, chip)[0].fidelity >= np.exp(-log_error) - 1e-12


def test_fidelity_and_duration_follow_the_calibration():
    circuit, device = QuantumCircuit(2), create_line_device(2)
    set_instruction_properties(device, "sx", (0,), error=0.01, duration=30e-9)
    set_instruction_properties(device, "sx", (1,), error=0.02, duration=40e-9)
    set_instruction_properties(device, "cx", (0, 1), error=0.03, duration=100e-9)
    circuit.sx([0, 0, 1])
    circuit.cx(0, 1)
    chip = Chip.of(device)
    assert np.exp(-estimate_log_error(circuit, chip)) == pytest.approx(0.99**2 * 0.98 * 0.97)
    assert compute_duration(circuit, chip) == pytest.approx(160e-9)
    circuit.sx(0)
    circuit.barrier()
    circuit.delay(1, 1, unit="us")
    assert compute_duration(circuit, chip) == pytest.approx(1190e-9)


@pytest.mark.slow
def test_coupler_with_high_relaxation_error_is_excluded():
    qnn, angles = create_bell_qnn(), np.pi / 2 + np.linspace(-0.01, 0.01, 26)[:, None]
    values = qh.Runtime("fake_toronto", shots=20_000, seed=0).run(lower(qnn), angles)
    (record,) = transpile_report({"bell": qnn}, ["fake_toronto"])
    assert record["tiles_per_chip"] >= 8
    assert values.min() > record["worst_tile_fidelity"] - 0.03 > 0.8


@pytest.mark.parametrize("pack", [True, False])
def test_qubit_with_missing_error_is_selected_last(pack):
    device = create_line_device(4)
    (best,) = qh.Runtime(device).layout(COSINE).tiles[0]
    set_instruction_properties(device, "measure", (best,), error=None)
    tiles = qh.Runtime(device, pack=pack).layout(COSINE).tiles
    assert [best] not in tiles[:3]


@pytest.mark.parametrize("pack", [True, False])
def test_coupler_with_missing_error_is_not_selected(pack):
    device, program = create_line_device(4), lower(create_bell_qnn())
    first, second = qh.Runtime(device).layout(program).tiles[0]
    for pair in ((first, second), (second, first)):
        set_instruction_properties(device, "cx", pair, error=None)
    assert set(qh.Runtime(device, pack=pack).layout(program).tiles[0]) != {first, second}


@pytest.mark.slow
def test_error_message_names_dead_couplers():
    with pytest.raises(ValueError, match="calibration marks every coupler as dead"):
        qh.Runtime("fake_kyoto").layout(lower(create_bell_qnn()))
    assert (
        len(qh.Runtime("fake_kyoto").layout(lower(qh.circuits.bel(3, 1, entangle=False))).tiles) > 9
    )
    device = create_line_device(4)
    for pair in ((1, 2), (2, 1)):
        set_instruction_properties(device, "cx", pair, error=1)
    with pytest.raises(ValueError, match=r"joins 3 qubits, but .* at most 2 connected"):
        qh.Runtime(device).layout(lower(qh.circuits.bel(3, 1)))


def test_log_error_includes_idle_periods():
    circuit, chip = QuantumCircuit(2), Chip.of(create_line_device(2))
    circuit.sx([0, 1])
    delayed = circuit.copy()
    delayed.delay(1, [0, 1], unit="us")
    for item in (circuit, delayed):
        item.cx(0, 1)
    chip = replace(chip, zz=np.array([[0, 2e4], [2e4, 0]]))
    qubits = create_line_device(2).target.qubit_properties
    noises = [thermal_relaxation_error(item.t1, item.t2, 1e-6) for item in qubits]
    noises.append(Operator(CPhaseGate(2 * np.pi * 2e4 * 1e-6)))
    expected = sum(1 - average_gate_fidelity(noise) for noise in noises)
    extra = estimate_log_error(delayed, chip) - estimate_log_error(circuit, chip)
    assert extra == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    "qnn", [create_bell_qnn(), qh.circuits.bel(1, 1), qh.circuits.bel(2, 1, entangle=False)]
)
def test_tiles_avoid_strong_zz_within_and_between(qnn):
    circuit, chip = build_measured_circuit(lower(qnn)), Chip.of(create_line_device(8))

    def get_used_qubits(chip):
        tiles = transpile_packed(circuit, chip, seeds=range(1))[1]
        return {qubit for tile in tiles for qubit in tile.qubits}

    before = get_used_qubits(chip)
    for first in range(7):
        zz = np.zeros((8, 8))
        zz[first, first + 1] = zz[first + 1, first] = -3e5
        after = get_used_qubits(replace(chip, zz=zz))
        assert not {first, first + 1} <= after
        assert len(after) >= len(before) - 4 > 0


def test_line_region_is_skipped_for_many_components(monkeypatch):
    def transpile_without_region(circuit, chip, level=3, seeds=range(1), region=None):
        assert region is None  # that search takes minutes
        return transpile_candidates(circuit, chip, level, seeds)

    monkeypatch.setattr("qhybrid.devices.tiles.transpile_candidates", transpile_without_region)
    circuit = QuantumCircuit(30)
    circuit.h(range(30))
    circuit.cx(range(0, 30, 2), range(1, 30, 2))
    circuit.measure_all()
    native, tiles = transpile_packed(circuit, Chip.of(FEZ), 1, range(1))
    assert native.count_ops()["cz"] == 15
    assert len(tiles) > 1
