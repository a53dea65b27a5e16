"""The Pauli-frame-conjugated circuit equals the original, and cancels relaxation bias."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, Statevector

import qhybrid as qh
from qhybrid.program import lower
from qhybrid.runtime.mitigation.measurement_twirling import add_measurement_twirling
from tests.runtime.programs import COSINE, MIXED, compute_rms_error, sample_angles


def generate_random_gates(entangler, rng):
    for _ in range(60):
        name, qubits = rng.choice(["rz", "rz", "sx", "x", entangler]), rng.permutation(3).tolist()
        angle = [None, 0.4, np.pi / 2, np.pi, -np.pi / 2][rng.integers(5)]
        yield name, qubits[: 1 + (name == entangler)], [angle] * (name == "rz")


def build_circuit(gates, columns):
    circuit, columns, standard = QuantumCircuit(3), iter(columns), get_standard_gate_name_mapping()
    for name, qubits, values in gates:
        angles = (next(columns) if value is None else value for value in values)
        circuit.append(standard[name].base_class(*angles), qubits)
    return circuit


@pytest.mark.parametrize("entangler", ["cx", "ecr"])
@pytest.mark.parametrize("seed", range(3))
def test_conjugated_circuit_is_equivalent_with_y_frame_after_each_entangler(entangler, seed):
    rng = np.random.default_rng(seed)
    gates = list(generate_random_gates(entangler, rng))
    offsets = rng.uniform(-3, 3, sum(values.count(None) for _, _, values in gates))
    native = frozenset({"rz", "sx", "x", entangler})
    twirled = add_measurement_twirling(gates, offsets, [2, 0, 1], native, allow_frame=True)
    columns = np.array(twirled.offsets)
    columns[twirled.frame_sign_columns] *= -1
    columns[twirled.frame_shift_columns] += np.pi

    original, conjugated = (
        build_circuit(twirled.gates, values) for values in (twirled.offsets, columns)
    )
    assert Operator(original).equiv(build_circuit(gates, offsets))
    assert Operator(conjugated).equiv(original)
    original_state, conjugated_state = Statevector.from_label("000"), Statevector.from_label("000")
    for original_item, conjugated_item in zip(original.data, conjugated.data, strict=True):
        qubits = [original.find_bit(qubit).index for qubit in original_item.qubits]
        original_state = original_state.evolve(original_item.operation, qubits)
        conjugated_state = conjugated_state.evolve(conjugated_item.operation, qubits)
        if len(qubits) == 2:
            assert_allclose(
                conjugated_state.probabilities(qubits)[::-1],
                original_state.probabilities(qubits),
                atol=1e-9,
            )


@pytest.mark.slow
def test_pauli_frame_cancels_relaxation_bias_on_runtime_and_emulator():
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(x, 0)
    for _ in range(21):
        circuit.cx(0, 1)
        circuit.barrier()
    program = lower(qh.QNN(circuit, inputs=x, observables="IZ"))
    equator_angles = np.array([[np.pi / 2]])

    def create_runtime(**settings):
        return qh.Runtime("fake_lima", shots=100_000, seed=0, pack=False, **settings)

    assert create_runtime(mitigation="none").run(program, equator_angles) > 0.05
    assert_allclose(create_runtime().run(program, equator_angles), 0, atol=0.015)
    assert_allclose(create_runtime().twin().run(program, equator_angles), 0, atol=0.015)


def test_pauli_frame_adds_no_executions_and_works_with_one_mask():
    angles = sample_angles(MIXED, 1).repeat(200, axis=0) + 1e-6 * np.arange(200)[:, None]
    qpu = qh.Runtime("fake_lima", shots=63, seed=0)
    assert qpu.layout(MIXED).frame_shift_columns
    assert compute_rms_error(qpu.run(MIXED, angles).mean(0), MIXED, angles[:1]) < 0.04
    assert qpu.usage.executions == 63 * (200 * 2 + 8)


def test_pauli_frame_requires_untwirled_cross_resonance_gates():
    with_cz = GenericBackendV2(3, ["cz", "rz", "sx", "x"], seed=0)
    assert not qh.Runtime(with_cz).layout(MIXED).frame_shift_columns
    assert not qh.Runtime("fake_lima").layout(COSINE).frame_shift_columns
    assert not qh.Runtime("fake_lima", gate_twirling=True).layout(MIXED).frame_shift_columns
