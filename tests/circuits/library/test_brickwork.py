import numpy as np
import pytest
from qiskit import transpile
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, InstructionProperties
from qiskit_aer import AerSimulator

import qhybrid as qh
from qhybrid.circuits import brickwork
from qhybrid.devices.calibration import Chip
from qhybrid.devices.catalog import get_device
from qhybrid.devices.couplers import build_usable_target
from tests.circuits.oracle import compute_outputs, format_gates, sample_parameters


def list_cz_pairs(qnn):
    circuit = qnn.circuit
    gates = circuit.get_instructions("cz")
    return [tuple(sorted(circuit.find_bit(qubit).index for qubit in g.qubits)) for g in gates]


def test_single_layer_matches_closed_form():
    qnn = brickwork(5)
    assert list_cz_pairs(qnn) == [(0, 1), (2, 3), (1, 2), (3, 4)]
    inputs, weights = sample_parameters(qnn)
    first, last = np.reshape(weights, (2, 5))
    z, x = np.cos(inputs + first), np.sin(inputs + first)
    padded = np.pad(z, 1, constant_values=1)
    expected = np.cos(last) * z - np.sin(last) * x * padded[:-2] * padded[2:]
    np.testing.assert_allclose(compute_outputs(qnn, inputs, weights), expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("width", [40, 125, 156])
def test_device_layout_needs_no_swaps_or_faulty_couplers(width):
    qnn = brickwork(width, 2, "fake_fez")
    usable_target = build_usable_target(Chip.of(get_device("fake_fez")))
    transpiled = transpile(
        qnn.circuit, target=usable_target, optimization_level=2, seed_transpiler=0
    )
    assert transpiled.count_ops()["cz"] == len(list_cz_pairs(qnn)) >= 2 * (width - 1)
    assert qnn.circuit.depth(lambda gate: gate.name == "cz") <= 6


def test_subgraph_excludes_faulty_couplers_and_round_trips(tmp_path):
    star = [(0, leaf) for leaf in range(1, 6)]
    device = GenericBackendV2(6, ["cz", "rz", "sx", "x"], coupling_map=star, seed=0)
    device.target.update_instruction_properties("cz", (0, 2), InstructionProperties(1e-7, 1.0))
    device.target.update_instruction_properties("cz", (0, 3), InstructionProperties(1e-7, 0.2))
    full_width = brickwork(6, device=device)
    assert sorted(list_cz_pairs(full_width)) == [(0, 1), (0, 3), (0, 4), (0, 5)]
    assert sorted(list_cz_pairs(brickwork(4, device=device))) == [(0, 1), (0, 2), (0, 3)]
    assert sorted(list_cz_pairs(brickwork(6, device=CouplingMap(star)))) == star
    qh.save(full_width, tmp_path / "qnn.qh")
    assert format_gates(qh.load(tmp_path / "qnn.qh")) == format_gates(full_width)


def test_device_argument_accepts_names_and_uncoupled_simulators():
    assert list_cz_pairs(brickwork(9, device=AerSimulator())) == list_cz_pairs(brickwork(9))
    assert list_cz_pairs(brickwork(130, device="ibm_fez")) == list_cz_pairs(
        brickwork(130, device="fake_fez")
    )
    for device, message in [("fake_manila", "device has 5"), ("least_busy", "one fixed"), (3, "3")]:
        with pytest.raises(ValueError, match=message):
            brickwork(6, device=device)
