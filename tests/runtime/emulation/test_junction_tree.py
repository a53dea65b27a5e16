"""Wide circuits on device models and emulators, where bits are sampled by light cones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator

import qhybrid as qh
from qhybrid.devices.aer_noise import build_aer_circuit
from qhybrid.devices.noise import Channel, IdealGate, NoisyPart
from qhybrid.engine.noisy import basis_simulator
from qhybrid.program import lower
from qhybrid.runtime.emulation import junction_tree, tile_models, tiled_simulator
from tests.engine.noisy.test_light_cones import build_chain_qnn, build_operator
from tests.runtime.emulation.test_emulator import DOUBLED_NOISE_DEVICE
from tests.runtime.programs import sample_angles


def create_ring_part(width):
    """Create a part whose measurements are all strongly correlated."""
    rng, decay = np.random.default_rng(width), np.diag([1, 0.9, 0.9, 0.81])
    decay[3, 0] = 0.19
    sequence = []
    for qubit in range(width):
        pair = qubit, (qubit + 1) % width
        sequence += [
            IdealGate("ry", (qubit,), (None,)),
            IdealGate("cx", pair, ()),
            Channel(pair[1:], decay),
        ]
    qubits, readout_errors = list(range(width)), rng.uniform(0, 0.1, (width, 2))
    return NoisyPart(
        qubits, sequence, list(ParameterVector("a", width)), qubits, qubits, readout_errors
    )


@pytest.mark.parametrize("seed", range(3))
def test_marginals_are_exact_for_cyclic_bit_sets(seed, monkeypatch):
    monkeypatch.setattr(junction_tree, "MAX_JOINT_BITS", 6)
    part, rng = create_ring_part(7), np.random.default_rng(seed)
    sets = [[q, (q + 1) % 7] for q in range(7)] + [rng.permutation(7)[:3].tolist() for _ in "ab"]
    angles = rng.uniform(0.2, 0.9, 7) + np.eye(7)[0]
    model = junction_tree.JunctionTreeSampler(part, [("output", [bit_set]) for bit_set in sets])
    (bits,) = model.sample(angles[None], 100_000, rng)

    circuit, _ = build_aer_circuit([part], [])
    circuit.save_probabilities()
    result = AerSimulator(method="density_matrix").run(circuit.assign_parameters(angles)).result()
    probabilities = result.data()["probabilities"].reshape((2,) * 7).T
    for qubit, (error_0, error_1) in enumerate(part.readout_errors):
        confused = np.tensordot(
            [[1 - error_0, error_1], [error_0, 1 - error_1]], probabilities, (1, qubit)
        )
        probabilities = np.moveaxis(confused, 0, qubit)
    for bit_set in sets:
        actual = np.histogramdd(bits[bit_set].T, [[0, 0.5, 1]] * len(bit_set))[0] / 100_000
        assert_allclose(actual, np.einsum(probabilities, range(7), bit_set), atol=0.006)


def test_oversized_clique_is_rejected():
    pairs = [[a, b] for a in range(20) for b in range(a)]
    with pytest.raises(MemoryError, match=r"^output 3 needs the joint distribution of 20 qubits"):
        junction_tree.JunctionTreeSampler(create_ring_part(20), [("output 3", pairs)])


@pytest.mark.slow
@pytest.mark.parametrize("mitigation", ["auto", "none"])
def test_light_cone_results_match_full_simulation(mitigation, monkeypatch):
    ising = build_operator(4, *(("ZZ", [q, (q + 1) % 4], 0.3) for q in range(4)), ("X", [1], 0.5))
    qnn = build_chain_qnn(
        4, 1, [ising, build_operator(4, ("XZX", [0, 1, 3], 1)), build_operator(4, ("Z", [2], 1))]
    )
    program = lower(qnn)
    angles = sample_angles(program, 3)

    def compute_results():
        qpu = qh.Runtime(DOUBLED_NOISE_DEVICE, shots=30_000, seed=0, mitigation=mitigation)
        emulator = qpu.twin()
        return (
            qpu.run(program, angles),
            emulator.run(program, angles),
            emulator.jacobian(program, angles),
        )

    expected = compute_results()
    for module in (tiled_simulator, tile_models):
        monkeypatch.setattr(module, "MAX_BATCHED_QUBITS", 0)
    monkeypatch.setattr(junction_tree, "MAX_JOINT_BITS", 4)
    monkeypatch.setattr(basis_simulator, "_MAX_FULL_CIRCUIT_BITS", 0)
    program = lower(qh.QNN(qnn.circuit, qnn.inputs, qnn.weights, qnn.observables))
    for actual, reference in zip(compute_results(), expected, strict=True):
        assert_allclose(actual, reference, atol=0.03)
