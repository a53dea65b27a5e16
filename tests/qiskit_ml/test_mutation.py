import copy
import pickle

import numpy as np
import pytest
import torch
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import RXGate, z_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_machine_learning import neural_networks
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.utils import algorithm_globals

import qhybrid as qh

X = ParameterVector("x", 2)
ROWS = np.array([[0.6, 0.3], [0.1, 1.4]])


def build_circuit():
    block = QuantumCircuit(2)
    block.cx(0, 1)
    circuit = QuantumCircuit(2)
    circuit.ry(0.4, 0)
    circuit.append(block.to_gate(), [0, 1])
    circuit.unitary(np.eye(2), 0)
    circuit.ry(X[0], 0)
    circuit.rx(X[1], 1)
    return circuit


def replace_gate(circuit):
    circuit.data[0] = circuit.data[0].replace(operation=RXGate(1.3))


def extend_definition(circuit):
    circuit.data[1].operation.definition.h(1)


def append_gate(circuit):
    circuit.rzz(X[0] * X[1], 0, 1)


@pytest.mark.parametrize("modify", [replace_gate, extend_definition, append_gate])
def test_kernel_follows_its_feature_map(modify):
    circuit = build_circuit()
    kernel = qh.FidelityQuantumKernel(feature_map=circuit)
    original = kernel.evaluate(ROWS)[0, 1]
    modify(circuit)
    left, right = (Statevector(circuit.assign_parameters(row)) for row in ROWS)
    expected = abs(left.inner(right)) ** 2
    assert kernel.evaluate(ROWS)[0, 1] == pytest.approx(expected)
    assert expected != pytest.approx(original)


@pytest.mark.parametrize("modify", [replace_gate, extend_definition, append_gate])
@pytest.mark.parametrize("network_class", [qh.EstimatorQNN, qh.SamplerQNN])
def test_network_and_its_copies_reject_a_modified_circuit(network_class, modify):
    circuit = build_circuit()
    network = network_class(circuit=circuit, input_params=X)
    expected, earlier_copy = network.forward(ROWS, None), pickle.loads(pickle.dumps(network))
    modify(circuit)
    np.testing.assert_allclose(earlier_copy.forward(ROWS, None), expected)
    for stale in (network, copy.deepcopy(network)):
        with pytest.raises(ValueError, match="circuit was modified"):
            stale.forward(ROWS, None)


def test_gate_without_a_definition_is_not_reported_as_modified():
    circuit = raw_feature_vector(2)
    network = copy.deepcopy(qh.SamplerQNN(circuit=circuit, input_params=circuit.parameters))
    np.testing.assert_allclose(network.forward([0.6, 0.8], None), [[0.36, 0.64]])


@pytest.mark.parametrize("network_class", [qh.EstimatorQNN, neural_networks.EstimatorQNN])
def test_connector_rejects_a_modified_observable(network_class):
    observable = SparsePauliOp("ZZ")
    layer = qh.TorchConnector(
        network_class(circuit=build_circuit(), observables=observable, input_params=X)
    )
    observable.coeffs[0] = 2
    with pytest.raises(ValueError, match="observables was modified"):
        layer(torch.tensor(ROWS))


def test_model_rejects_a_modified_ansatz():
    model = qh.VQR(feature_map=z_feature_map(2))
    model.ansatz.x(0)
    with pytest.raises(ValueError, match="ansatz was modified"):
        model.fit(ROWS, np.zeros(2))


def test_connector_follows_a_stock_network_and_keeps_its_backend():
    network = neural_networks.SamplerQNN(circuit=build_circuit(), input_params=X)
    layer = qh.TorchConnector(network)
    layer.backend = backend = qh.Engine()
    probabilities = layer(torch.tensor(ROWS))
    network.set_interpret(lambda outcome: outcome >> 1, 2)
    torch.testing.assert_close(layer(torch.tensor(ROWS)), probabilities.view(2, 2, 2).sum(2))
    assert layer.backend is backend
    network.sampler = backend = qh.Engine()
    assert layer.backend is backend


def test_default_gradient_follows_an_assigned_estimator():
    class NegatingEstimator(StatevectorEstimator):
        def run(self, pubs, *, precision=None):
            return super().run([(circuit, -operator, row) for circuit, operator, row in pubs])

    network = qh.EstimatorQNN(circuit=build_circuit(), weight_params=X)
    expected = -network.backward(None, ROWS[0])[1]
    network.estimator = NegatingEstimator()
    np.testing.assert_allclose(network.backward(None, ROWS[0])[1], expected)


def test_kernel_shots_are_seeded_frequencies(monkeypatch):
    def evaluate_kernel(**options):
        monkeypatch.setattr(algorithm_globals, "_random_seed", 0)
        monkeypatch.setattr(algorithm_globals, "_random", None)
        kernel = qh.FidelityQuantumKernel(feature_map=z_feature_map(2), **options)
        return kernel.evaluate(ROWS, ROWS + 0.2)

    counts = 1000 * evaluate_kernel(shots=1000)
    np.testing.assert_allclose(counts, counts.round())
    np.testing.assert_allclose(counts / 1000, evaluate_kernel(), atol=0.06)
    np.testing.assert_array_equal(counts, 1000 * evaluate_kernel(shots=1000))
    with pytest.raises(ValueError, match="shots=10 or fidelity"):
        evaluate_kernel(shots=10, fidelity=qh.Engine())
