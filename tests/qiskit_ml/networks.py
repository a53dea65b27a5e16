"""A small network with the features that Qiskit's primitives mishandle, and its stock form."""

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import neural_networks

INPUTS = np.array([[0.3, -0.7], [0.9, 0.1], [-0.2, 0.5]])
WEIGHTS = np.array([1.1, -0.4, 2.0])


def build_arguments(**changes):
    """Use reversed weights that sort first, shared parameters and a controlled rotation."""
    x, a = ParameterVector("x", 2), ParameterVector("a", 3)
    circuit = QuantumCircuit(2)
    circuit.ry(x[0].arccos() * a[0], 0)
    circuit.rx(x[0] * x[1], 1)
    circuit.crx(a[1], 0, 1)
    circuit.ry(a[2] + a[1], 0)
    observables = [SparsePauliOp("ZI"), SparsePauliOp(["IX", "YZ"], [0.5, -2])]
    defaults = {"circuit": circuit, "input_params": x, "weight_params": a[::-1]}
    return defaults | {"observables": observables} | changes


def build_stock_network(**changes):
    return neural_networks.EstimatorQNN(**build_arguments(**changes))


def assert_networks_match(network, reference, inputs=INPUTS, weights=WEIGHTS, atol=1e-9):
    """Assert equal values, Jacobians and shapes, with None at the same positions."""
    actual_results, expected_results = (
        (net.forward(inputs, weights), *net.backward(inputs, weights))
        for net in (network, reference)
    )
    for actual, expected in zip(actual_results, expected_results, strict=True):
        if expected is None:
            assert actual is None
        else:
            np.testing.assert_allclose(actual, expected, atol=atol, strict=True)
