import html
import math

import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qhybrid import QNN, circuits
from qhybrid.circuits import bel
from qhybrid.devices.calibration import Chip
from qhybrid.devices.scheduling import find_active_qubits
from qhybrid.transpile_report import place, transpile_report


@pytest.fixture(scope="module")
def placement():
    (result,) = place({"quanv4": circuits.alam_filter()}, seeds=1)
    return result


@pytest.mark.slow
def test_alam_filter_record_has_expected_counts(placement):
    record = placement.record()
    # One circuit forward, 56 for the weights, and two for each of 16 inputs.
    expected = {
        "backend": "fake_fez",
        "qubits": 4,
        "parameters": 40,
        "gates_by_type": {"h": 4, "rz": 8, "rx": 8, "crz": 12, "ry": 12},
        "two_qubit_gates": 12,
        "depth": 5 + 3 * 5,
        "two_qubit_depth": 12,
        "circuits_per_gradient": 57,
        "circuits_per_gradient_with_inputs": 89,
    }
    assert {field: record[field] for field in expected} == expected
    assert set(record["transpiled_gates_by_type"]) <= {"rz", "sx", "x", "cz"}
    assert record["transpiled_two_qubit_gates"] == record["transpiled_gates_by_type"]["cz"] >= 24
    assert 20 <= record["tiles_per_chip"] <= 156 // 4


def test_duration_and_fidelity_come_from_the_calibration(placement):
    circuit, target, record = placement.transpiled, placement.device.target, placement.record()
    calibrated_target = Chip.of(placement.device).target
    physical_qubits = dict(zip(find_active_qubits(circuit), placement.tiles[0].qubits, strict=True))
    fidelity = math.prod(
        1
        - calibrated_target[item.name][
            tuple(physical_qubits[circuit.find_bit(q).index] for q in item.qubits)
        ].error
        for item in circuit.data
        if item.name != "barrier"
    )
    # The remainder is the decoherence of idle qubits.
    assert 0.95 * fidelity < record["estimated_fidelity"] < fidelity
    assert record["duration_us"] == pytest.approx(circuit.estimate_duration(target, unit="u"))


def test_circuit_counts_scale_with_basis_count():
    qnn = circuits.bel(1, 1, measurement="pauli")
    (record,) = transpile_report({"bel": qnn}, ["fake_manila"], seeds=1)
    assert (record["circuits_per_forward"], record["circuits_per_gradient"]) == (3, 9)


def test_composite_gates_count_as_their_parts():
    circuit = QuantumCircuit(3)
    circuit.append(real_amplitudes(3, reps=1).to_gate(), range(3))
    circuit.measure_all()
    qnn = QNN(circuit, weights=circuit.parameters)
    (record,) = transpile_report({"boxed": qnn}, ["fake_manila"], seeds=1)
    assert (record["gates_by_type"], record["depth"]) == ({"ry": 6, "cx": 2}, 4)


def test_gates_between_barriers_are_all_counted():
    circuit = QuantumCircuit(2)
    for _ in range(5):
        circuit.cx(0, 1)
        circuit.barrier()
    (record,) = transpile_report({"folded": QNN(circuit)}, ["fake_manila"], seeds=1)
    assert record["transpiled_two_qubit_gates"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("device", ["fake_manila", "fake_cairo"])
def test_dynamic_circuit_is_reported(device, level):
    circuit, angle = QuantumCircuit(3, 2), Parameter("a")
    circuit.ry(angle, 0)
    circuit.measure(0, 0)
    circuit.reset(0)
    with circuit.if_test((0, 1)) as otherwise:
        circuit.cx(0, 1)
    with otherwise:
        circuit.h(1)
    with circuit.for_loop(range(3)):
        circuit.cx(1, 2)
    circuit.measure(2, 1)
    sources = {"plain": circuit, "qnn": QNN(circuit, angle)}
    for placement in place(sources, [device], [level], seeds=1):
        record = placement.record()
        assert not is_isa_circuit(placement.transpiled, placement.device.target)
        assert record["gates_by_type"] == {"cx": 4, "ry": 1, "h": 1}
        assert (record["parameters"], record["circuits_per_gradient"]) == (1, None)
        assert record["transpiled_two_qubit_gates"] >= 4
        assert 0.5 < record["estimated_fidelity"] < 0.99


def test_loop_above_gate_limit_is_rejected():
    circuit = QuantumCircuit(1)
    with circuit.for_loop(range(10**9)):
        circuit.x(0)
    with pytest.raises(ValueError, match="past the limit"):
        transpile_report({"loop": circuit}, ["fake_manila"])


def test_html_repr_escapes_circuit_names():
    records = transpile_report({"<b>": bel(2, 1)}, ["fake_manila"], seeds=1)
    page = html.unescape(records._repr_html_())  # the document within the frame
    assert "circuits_per_gradient" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
