"""Chips with directed couplers or several entangling gates, and rings routed on lines."""

import pytest
from numpy.testing import assert_allclose
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import CXGate, ECRGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, random_unitary
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

import qhybrid as qh
from qhybrid.devices.catalog import get_device
from qhybrid.devices.scheduling import iterate_operations
from qhybrid.program import lower
from qhybrid.runtime.layout import Layout, build_packed_circuit
from qhybrid.transpile_report import place
from tests.runtime.programs import compute_exact_values, sample_angles

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "qnn", "min_tile_count"),
    [("fake_cairo", qh.circuits.sel(3, 2), 6), ("fake_sherbrooke", qh.circuits.alam_filter(), 16)],
)
def test_tiles_on_directed_couplers_have_equivalent_native_gates(name, qnn, min_tile_count):
    device, program = get_device(name), lower(qnn)
    layout = Layout.from_text(qh.Runtime(device).layout(program).text)
    assert len(layout.tiles) >= min_tile_count
    assert not is_isa_circuit(build_packed_circuit(layout, len(layout.tiles)), device.target)

    assert layout.rewrites
    (columns,) = layout.compute_columns(sample_angles(program, 1))

    def build_operator(gates, qubits):
        circuit, numbers = QuantumCircuit(len(qubits)), iter(columns)
        for gate, used, values in gates:
            angles = [next(numbers) if value is None else value for value in values]
            getattr(circuit, gate)(*angles, *map(qubits.index, used))
        return Operator(circuit)

    expected = build_operator(layout.gates, range(len(layout.tiles[0])))
    for gates, tile in zip(layout.chip_gates, layout.tiles, strict=True):
        assert build_operator(gates, tile).equiv(expected)


def test_values_are_correct_on_chip_with_mixed_entanglers():
    device = GenericBackendV2(9, ["rz", "sx", "x"], noise_info=False)
    device.target.add_instruction(CXGate(), dict.fromkeys([(0, 1), (4, 3), (4, 5), (6, 5)]))
    device.target.add_instruction(ECRGate(), dict.fromkeys([(2, 1), (2, 3), (6, 7), (8, 7)]))
    program = lower(qh.circuits.sel(3, 2))
    angles = sample_angles(program, 6)
    qpu = qh.Runtime(device, shots=10_000, seed=0)
    assert len(qpu.layout(program).tiles) >= 2
    assert_allclose(qpu.run(program, angles), compute_exact_values(program, angles), atol=0.04)


@pytest.mark.parametrize("name", ["fake_geneva", "fake_hanoi"])
def test_coupler_is_not_used_in_dead_direction(name):
    qpu = qh.Runtime(name)
    layout = qpu.layout(lower(qh.circuits.alam_filter(3, 1)))
    used = iterate_operations(build_packed_circuit(layout, len(layout.tiles)))
    assert max(qpu.device.target[gate][qubits].error for gate, qubits in used) < 0.2


def test_every_optimization_level_avoids_disconnected_qubit():
    for tiling in place({"sel": qh.circuits.sel(3, 2)}, ["fake_cairo"], range(4), seeds=1):
        assert not is_isa_circuit(tiling.transpiled, tiling.device.target)
        assert tiling.tiles[0].fidelity > 0.5


def test_fixed_unitary_runs_on_aer_simulator_device():
    circuit, x = QuantumCircuit(3), ParameterVector("x", 1)
    circuit.rx(x[0], 0)
    circuit.unitary(random_unitary(8, seed=0), [2, 0, 1])
    program = lower(qh.QNN(circuit, x))
    angles = sample_angles(program, 2)
    values = qh.Runtime(AerSimulator(), shots=10_000, seed=0).run(program, angles)
    assert_allclose(values, compute_exact_values(program, angles), atol=0.04)


def test_ten_qubit_ring_packs_within_gate_count_bound():
    layout = qh.Runtime("fake_fez").layout(lower(qh.circuits.alam_classifier()))
    assert sum(name == "cz" for name, _, _ in layout.gates) <= 102
    assert len(layout.tiles) >= 9
