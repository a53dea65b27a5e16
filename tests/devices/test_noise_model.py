"""The engine and `qh.Aer` under a `NoiseModel`, against Aer called directly on the same circuit."""

import copy
import math

import numpy as np
import pytest
import torch
from qiskit.circuit import (
    ClassicalRegister,
    Delay,
    Parameter,
    ParameterVector,
    QuantumCircuit,
    library,
)
from qiskit.quantum_info import DensityMatrix, Pauli, random_unitary
from qiskit_aer import AerSimulator, noise
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qhybrid as qh
from qhybrid.program import lower
from tests.support.random_noise import generate_random_error

BACKENDS = [qh.Engine, qh.Aer]
GATE_NAMES = ["id", "h", "sx", "ry", "rz", "p", "u", "r", "cx", "cp", "rzz", "swap", "ccx"]
X = Parameter("x")


def evaluate(qnn, backend, inputs=(0.5,)):
    layer = qh.QuantumLayer(qnn, backend=backend)
    return layer(torch.tensor(inputs, dtype=torch.float64)).numpy(force=True)


def simulate_with_aer(circuit, model):
    """Return Z on each qubit, with the errors that would precede its measurement."""
    circuit = circuit.copy()
    circuit.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model)
    state = DensityMatrix(simulator.run(circuit).result().data()["density_matrix"])
    if error := model._default_quantum_errors.get("measure"):
        for qubit in range(circuit.num_qubits):
            state = state.evolve(error.to_quantumchannel(), [qubit])
    return [state.expectation_value(Pauli("Z"), [q]).real for q in range(circuit.num_qubits)]


def create_model(key, error=None, basis_gates=("ry", "rz", "cx")):
    model = noise.NoiseModel(list(basis_gates))
    model.add_all_qubit_quantum_error(error or noise.depolarizing_error(0.3, 1), key)
    return model


def create_rotation(qubit_count=1):
    circuit = QuantumCircuit(qubit_count)
    circuit.ry(X, 0)
    return circuit


def sample_operation(rng, inputs):
    kind = rng.choice(["gate", "delay", "unitary", "diagonal", "barrier"], p=[0.6, *[0.1] * 4])
    if kind == "gate":
        template = library.get_standard_gate_name_mapping()[rng.choice(GATE_NAMES)]
        choices = [*inputs, rng.uniform(0, 3)]
        operation = template.base_class(*(choices[rng.integers(3)] for _ in template.params))
    elif kind == "unitary":
        operation = library.UnitaryGate(random_unitary(2 ** rng.integers(1, 3), seed=rng))
    elif kind == "delay":
        operation = Delay(int(rng.integers(1, 40)), "us")
    else:
        operation = library.DiagonalGate([1, 1j]) if kind == "diagonal" else library.Barrier(2)
    operation = operation.to_mutable()
    if rng.random() < (0.1 if kind == "diagonal" else 0.4):
        operation.label = f"label_{operation.num_qubits}_{rng.integers(2)}"
    return operation


def sample_case(seed):
    """Return a circuit in gates that Aer runs, its parameters, and errors on its instructions."""
    rng, inputs, circuit = np.random.default_rng(seed), ParameterVector("x", 2), QuantumCircuit(3)
    for qubit in rng.integers(3, size=4).tolist():
        circuit.reset(qubit) if rng.random() < 0.6 else circuit.delay(20, qubit, "us")
    circuit.h(range(3))
    for _ in range(9):
        operation = sample_operation(rng, inputs)
        circuit.append(operation, rng.permutation(3)[: operation.num_qubits].tolist())
    if seed % 8 == 7:
        circuit.reset(0)
    model = noise.NoiseModel([*GATE_NAMES, "unitary", "diagonal"])
    if rng.random() < 0.5:
        model.add_all_qubit_quantum_error(generate_random_error(rng, 1), "measure")
    for item in circuit.data:
        key, width = item.label or item.name, len(item.qubits)
        qubits = [circuit.find_bit(qubit).index for qubit in item.qubits]
        if (choice := rng.random()) < 0.3:
            model.add_quantum_error(generate_random_error(rng, width), key, qubits, warnings=False)
        elif choice < 0.7 and key not in model.noise_instructions:
            model.add_all_qubit_quantum_error(
                generate_random_error(rng, 1 if key == "unitary" else width), key
            )
    if rng.random() < 0.5:
        relaxation = noise.RelaxationNoisePass([9e-5, 2e-4, 1e-4], [1e-4] * 3, op_types=Delay)
        model._custom_noise_passes.append(relaxation)
    return circuit, inputs, model


@pytest.mark.slow
def test_random_circuits_match_aer_or_are_rejected(tmp_path):
    case_count, compared_count, values = 12, 0, [0.4, 1.3]
    for seed in range(case_count):
        circuit, inputs, model = sample_case(seed)
        qnn = qh.QNN(circuit, inputs)
        try:
            engine_values = evaluate(qnn, qh.Engine(model), values)
        except ValueError:
            with pytest.raises(ValueError, match=r"mid-circuit reset|noise_model"):
                evaluate(qnn, qh.Aer(noise_model=model), values)
            continue
        qh.save(qh.QuantumLayer(qnn), tmp_path / f"{seed}.qh")
        loaded = qh.load(tmp_path / f"{seed}.qh")
        assert loaded.program.identity() == lower(qnn).identity()
        aer_values = evaluate(loaded.qnn, qh.Aer(noise_model=model), values)
        bound = circuit.assign_parameters(dict(zip(inputs, values, strict=True)), strict=False)
        expected = simulate_with_aer(bound, model)
        np.testing.assert_allclose([engine_values, aer_values], [expected] * 2, atol=1e-7)
        compared_count += 1
    assert compared_count >= 0.75 * case_count


@pytest.mark.parametrize("backend_class", BACKENDS)
class TestErrors:
    @pytest.mark.parametrize("key", ["label", "inner"])
    def test_composite_gate_has_its_error_and_those_of_its_parts(
        self, backend_class, key, tmp_path
    ):
        inner, outer, circuit = create_rotation(), QuantumCircuit(1), QuantumCircuit(1)
        inner.name = "inner"
        outer.append(inner.to_gate(), [0])
        circuit.append(outer.to_gate(label="label"), [0])
        model = create_model([key, "ry"])
        qh.save(qh.QuantumLayer(qh.QNN(circuit, X)), tmp_path / "layer.qh")
        for qnn in qh.QNN(circuit, X), qh.load(tmp_path / "layer.qh").qnn:
            actual = evaluate(qnn, backend_class(noise_model=model))
            assert actual == pytest.approx([0.7**2 * math.cos(0.5)])

    @pytest.mark.parametrize("gate", [library.CHGate(), library.CRXGate(0.0), library.CRZGate(X)])
    def test_labeled_gate_outside_the_basis_has_only_its_error(self, backend_class, gate):
        circuit, gate = create_rotation(2), gate.to_mutable()
        gate.label = "label"
        circuit.append(gate, [0, 1])
        model = create_model(["label", "cx"], noise.depolarizing_error(0.3, 2))
        actual = evaluate(qh.QNN(circuit, X, [], "IZ"), backend_class(noise_model=model))
        assert actual == pytest.approx([0.7 * math.cos(0.5)])

    def test_reset_error_precedes_an_amplitude_encoding(self, backend_class):
        inputs, circuit = ParameterVector("x", 2), QuantumCircuit(1)
        circuit.reset(0)
        circuit.compose(qh.circuits.amplitude_encoding(1, inputs), inplace=True)
        backend = backend_class(noise_model=create_model("reset", noise.reset_error(0, 1)))
        actual = evaluate(qh.QNN(circuit, inputs), backend, [0.6, 0.8])
        assert actual == pytest.approx([0.64 - 0.36])

    @pytest.mark.slow
    def test_delay_relaxes_under_a_device_noise_model(self, backend_class):
        device, circuit = FakeManilaV2(), QuantumCircuit(1, 1)
        circuit.x(0)
        circuit.delay(100, 0, "us")
        model = noise.NoiseModel.from_backend(device, readout_error=False)
        expected = simulate_with_aer(circuit, model)
        circuit.measure(0, 0)
        circuit.delay(100, 0, "us")
        assert evaluate(qh.QNN(circuit), backend_class(noise_model=model), []) == pytest.approx(
            expected
        )

    @pytest.mark.slow
    def test_simulator_has_its_own_noise_model(self, backend_class):
        device = FakeManilaV2()
        simulator = AerSimulator.from_backend(device)
        backend, qnn = backend_class(noise_model=simulator), qh.QNN(create_rotation(), X)
        assert backend.noise_model is simulator
        for model, factor in (create_model("ry"), 0.7), (None, 1):
            simulator.set_options(noise_model=model)
            assert evaluate(qnn, backend) == pytest.approx([factor * math.cos(0.5)])

    def test_changes_to_the_model_are_followed(self, backend_class):
        model, qnn = noise.NoiseModel(), qh.QNN(create_rotation(), X)
        backend = backend_class(noise_model=model)
        for factor in 0.7, 0.7**2:
            model.add_quantum_error(noise.depolarizing_error(0.3, 1), "ry", [0], warnings=False)
            assert evaluate(qnn, backend) == pytest.approx([factor * math.cos(0.5)])
        copied = copy.deepcopy(backend)
        model.reset()
        assert evaluate(qnn, backend) == pytest.approx([math.cos(0.5)])
        assert evaluate(qnn, copied) == pytest.approx([0.7**2 * math.cos(0.5)])
        backend.noise_model = create_model("ry")
        assert evaluate(qnn, backend) == pytest.approx([0.7 * math.cos(0.5)])

    def test_kernel_has_the_errors_of_phase_gates(self, backend_class):
        circuit = QuantumCircuit(1)
        circuit.h(0)
        circuit.p(X, 0)
        backend = backend_class(noise_model=create_model("p", basis_gates=["h"]))
        kernel = qh.FidelityKernel(qh.QNN(circuit, X), backend=backend)
        actual = kernel(torch.tensor([[0.9]]), torch.tensor([[0.4]])).item()
        assert actual == pytest.approx((1 + 0.7**2 * math.cos(0.5)) / 2, abs=1e-6)


def create_rejected_cases():
    circuits = [create_rotation(3) for _ in range(8)]
    correlated, custom_pass = noise.NoiseModel(), noise.NoiseModel()
    correlated.add_readout_error(np.full((4, 4), 0.25), [0, 1])
    custom_pass._custom_noise_passes.append(noise.LocalNoisePass(lambda *_: library.XGate()))
    device_model = noise.NoiseModel.from_backend(FakeManilaV2())
    circuits[0].cx(0, 2)
    circuits[1].delay(X, 0)
    circuits[2].add_register(ClassicalRegister(1))
    circuits[2].measure([0, 0], [0, 0])
    with circuits[2].if_test((0, 1)):
        circuits[2].x(1)
    circuits[3].append(library.XGate(label="label"), [0])
    circuits[4].append(library.CXGate(label="label", ctrl_state=0), [0, 1])
    circuits[7].pauli("X", [0])
    wide_error = create_model("label", noise.depolarizing_error(0.1, 2))
    return [
        (circuits[0], device_model, r"no cx on qubits \(0, 2\).*Pass the device"),
        (circuits[1], device_model, "duration, which must be a number"),
        (circuits[2], create_model("x"), "measured twice"),
        (circuits[3], wide_error, "error on 2 qubits for 'label'"),
        (circuits[4], wide_error, "cx_o0 with label"),
        (circuits[5], correlated, r"correlated readout error on qubits \(0, 1\)"),
        (circuits[6], custom_pass, "custom noise pass"),
        (circuits[7], create_model("X"), "gate pauli"),
    ]


def test_inapplicable_errors_are_rejected():
    for circuit, model, message in create_rejected_cases():
        for backend_class in BACKENDS:
            with pytest.raises(ValueError, match=message):
                evaluate(qh.QNN(circuit, X), backend_class(noise_model=model))
