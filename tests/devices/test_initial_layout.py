"""Circuits as wide as a chip."""

import numpy as np
import pytest
import rustworkx as rx
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap

import qhybrid as qh
from qhybrid.devices.calibration import Chip
from qhybrid.devices.catalog import get_device
from qhybrid.devices.couplers import build_coupling_graph, build_usable_target
from qhybrid.devices.error_estimate import estimate_cone_log_errors
from qhybrid.program import lower
from qhybrid.transpile_report import transpile_report
from tests.devices.calibration_edits import set_instruction_properties

FEZ = get_device("fake_fez")


def create_paired_qnn(pairs, width):
    """Create one entangling layer on `pairs`, with the qubits randomly permuted."""
    circuit, x = QuantumCircuit(width), ParameterVector("x", width)
    permutation = np.random.default_rng(0).permutation(width)
    for qubit in range(width):
        circuit.ry(x[qubit], qubit)
    circuit.cz(*permutation[np.transpose(pairs)].tolist())
    circuit.ry(0.5, range(width))
    return qh.QNN(circuit, x)


def create_line_qnn(width):
    return create_paired_qnn([(qubit, qubit + 1) for qubit in range(width - 1)], width)


def create_patch_qnn(width):
    graph = build_coupling_graph(build_usable_target(Chip.of(FEZ)))
    nodes = [qubit for layer in rx.bfs_layers(graph, [60]) for qubit in sorted(layer)][:width]
    return create_paired_qnn(graph.subgraph(nodes).edge_list(), width)


def create_line_device(width):
    return GenericBackendV2(
        width, ["cz", "rz", "sx", "x"], coupling_map=CouplingMap.from_line(width), seed=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("create_qnn", [create_line_qnn, create_patch_qnn])
def test_embeddable_circuit_gets_no_swaps(create_qnn):
    (record,) = transpile_report({"wide": create_qnn(110)}, [FEZ])
    assert record["transpiled_two_qubit_gates"] == record["two_qubit_gates"]
    assert record["estimated_fidelity"] < 0.3 < 0.8 < record["worst_cone_fidelity"]


def test_unembeddable_circuit_raises_or_warns():
    with pytest.raises(ValueError, match=r"joins 156 qubits.*at most 154"):
        transpile_report({"wide": create_line_qnn(156)}, [FEZ])
    star = create_paired_qnn([(0, qubit) for qubit in range(1, 4)], 33)
    with pytest.warns(UserWarning, match="gets swaps"):
        transpile_report({"star": star}, [create_line_device(34)], seeds=1)


def test_uncorrectable_readout_is_rejected_before_submission():
    device = create_line_device(3)
    set_instruction_properties(device, "measure", (1,), error=0.5)
    qpu, program = qh.Runtime(device), lower(qh.circuits.bel(3, 1, entangle=False))
    with pytest.warns(UserWarning, match=r"dead qubits \[1\]"):
        qpu.prepare(program)
    with pytest.raises(ValueError, match="no better than chance"):
        qpu.run(program, np.zeros((1, program.num_slots)))
    assert qpu.usage.jobs == 0


@pytest.mark.slow
def test_job_rejected_by_device_model_has_no_usage():
    qnn, qpu = qh.circuits.brickwork(33), qh.Runtime(create_line_device(33), mitigation="none")
    program = lower(qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, "Z" * 33))
    with pytest.raises(MemoryError, match="output 0 needs the joint distribution of 33"):
        qpu.run(program, np.zeros((1, program.num_slots)))
    assert qpu.usage == qh.runtime.Cost()


def test_cone_log_error_includes_only_light_cone_gates():
    circuit, chip = QuantumCircuit(4), Chip.of(create_line_device(4))
    circuit.sx(range(4))
    circuit.cz([0, 1, 2], [1, 2, 3])
    circuit.sx(3)
    circuit.measure_all()
    first = [("sx", 0), ("cz", 0, 1), ("measure", 0)]
    last = [("sx", 2), ("sx", 3), ("cz", 1, 2), ("cz", 2, 3), ("sx", 3), ("measure", 3)]
    expected = [
        np.prod([1 - chip.compute_error(g[0], g[1:]) for g in cone]) for cone in (first, last)
    ]
    np.testing.assert_allclose(np.exp(-estimate_cone_log_errors(circuit, chip))[[0, 3]], expected)
