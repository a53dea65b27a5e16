import numpy as np
import pytest
from qiskit.circuit import (
    AnnotatedOperation,
    InverseModifier,
    Parameter,
    ParameterVector,
    QuantumCircuit,
    library,
)
from qiskit.quantum_info import SparsePauliOp, Statevector, random_clifford
from qiskit_aer.primitives import EstimatorV2 as AerEstimator

import qhybrid as qh
from tests.qiskit_ml.networks import build_arguments, build_stock_network

x = ParameterVector("x", 2)
OBSERVABLE = SparsePauliOp(["XI", "ZY", "IZ"], [1, 0.5, 0.25])


def build_nested_instruction():
    inner = QuantumCircuit(2, global_phase=x[1])
    inner.crx(x[0], 0, 1)
    return inner.to_instruction()


OPERATIONS = {
    "blueprint": lambda: library.ZZFeatureMap(2).assign_parameters(x),
    "nested controlled rotation": build_nested_instruction,
    "standard but unknown": lambda: library.XXPlusYYGate(*x),
    "annotated": lambda: AnnotatedOperation(library.CHGate(), InverseModifier()),
    "clifford": lambda: random_clifford(2, seed=1),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", OPERATIONS)
def test_aer_estimator_needs_no_pass_manager(name):
    circuit, weight = QuantumCircuit(2), Parameter("y")
    circuit.ry(weight, [0, 1])
    circuit.rx(x[0] + x[1], 0)
    circuit.compose(OPERATIONS[name](), inplace=True)
    network = qh.EstimatorQNN(
        circuit=circuit,
        estimator=AerEstimator(),
        observables=OBSERVABLE,
        input_params=x,
        weight_params=[weight],
        input_gradients=True,
    )

    def compute_exact(values):
        bound = circuit.assign_parameters(dict(zip([*x, weight], values, strict=True)))
        return Statevector(bound).expectation_value(OBSERVABLE).real

    point = np.array([0.4, 0.9, 1.3])
    derivatives = [
        (compute_exact(point + step) - compute_exact(point - step)) / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    assert network.forward(point[:2], point[2:]).item() == pytest.approx(compute_exact(point))
    np.testing.assert_allclose(
        np.dstack(network.backward(point[:2], point[2:]))[0, 0], derivatives, atol=1e-7
    )


def test_evolution_gate_is_not_trotterized():
    circuit = QuantumCircuit(1)
    circuit.append(library.PauliEvolutionGate(SparsePauliOp(["X", "Z"]), 1), [0])
    network = qh.EstimatorQNN(circuit=circuit, estimator=AerEstimator())
    assert network.forward(None, None).item() == pytest.approx(np.cos(np.sqrt(2)) ** 2)


@pytest.mark.parametrize("observables", [None, OBSERVABLE, [OBSERVABLE], (OBSERVABLE,)])
def test_observables_property_matches_stock(observables):
    network = qh.EstimatorQNN(**build_arguments(observables=observables))
    assert network.observables == build_stock_network(observables=observables).observables
