import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_machine_learning import neural_networks

import qhybrid as qh
from qhybrid.qiskit_ml import from_estimator_qnn, to_estimator_qnn
from tests.qiskit_ml.networks import INPUTS, WEIGHTS, assert_networks_match, build_stock_network


def create_pass_manager(width):
    chip = GenericBackendV2(width, seed=0)
    return generate_preset_pass_manager(1, chip, initial_layout=[width - 1, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimator": AerEstimator()},
        {"estimator": AerEstimator(), "pass_manager": create_pass_manager(4)},
    ],
)
def test_round_trip(options):
    network = to_estimator_qnn(from_estimator_qnn(build_stock_network()), **options)
    assert type(network) is neural_networks.EstimatorQNN
    assert_networks_match(network, build_stock_network(input_gradients=True))


def test_measurements_and_unused_parameters_convert():
    x, unused = Parameter("x"), Parameter("unused")
    circuit = QuantumCircuit(1)
    circuit.ry(x, 0)
    circuit.measure_all()
    network = to_estimator_qnn(qh.QNN(circuit, x, unused, "X"))
    assert network.forward(0.3, 1.0).item() == pytest.approx(np.sin(0.3))
    assert [j.item() for j in network.backward(0.3, 1.0)] == pytest.approx([np.cos(0.3), 0])


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("observables", [None, [SparsePauliOp("IZ")]])
def test_conversion_applies_layout_to_stock_observables(width, observables):
    network = build_stock_network(observables=observables, pass_manager=create_pass_manager(width))
    expected = build_stock_network(observables=observables).forward(INPUTS, WEIGHTS)
    layers = (
        qh.QuantumLayer(from_estimator_qnn(network), WEIGHTS),
        qh.TorchConnector(network, WEIGHTS),
    )
    for layer in layers:
        np.testing.assert_allclose(layer(torch.tensor(INPUTS)).detach(), expected, atol=1e-6)
