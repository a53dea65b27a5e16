"""Every library circuit gives Qiskit's values on every backend, and has a transpile report."""

import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid.transpile_report import transpile_report
from tests.circuits.oracle import compute_outputs, sample_parameters

pytestmark = pytest.mark.slow

SMALL_SOURCES = {
    name: f"{name}:num_qubits=3,layers=2"
    for name in qh.circuits.names()
    if "layers" in qh.circuits.default_options(name)
} | {
    "henderson_filter": "henderson_filter:num_qubits=3,connection_probability=1",
    "random_pqc": "random_pqc:num_inputs=4,seed=0",
    "probabilities": "alam_filter:num_qubits=2,layers=1,measurement=probabilities",
}
SIM_SOURCES = [f"alam_classifier:num_qubits=4,layers=1,ansatz={number}" for number in range(1, 20)]


def assert_matches_statevector(backend, source, tolerance):
    qnn = qh.circuits.load(source)
    inputs, weights = sample_parameters(qnn)
    layer = qh.QuantumLayer(qnn, weights, backend=backend)
    with torch.no_grad():
        values = layer(torch.tensor(inputs))
    np.testing.assert_allclose(values, compute_outputs(qnn, inputs, weights), atol=tolerance)


@pytest.mark.parametrize("source", [*SMALL_SOURCES.values(), *SIM_SOURCES])
def test_engine_and_aer_match_statevector(source):
    assert_matches_statevector(None, source, 1e-10)
    assert_matches_statevector(qh.Aer(), source, 1e-8)


@pytest.mark.parametrize("source", SMALL_SOURCES.values())
def test_device_model_approximates_statevector(source):
    with qh.Runtime("fake_fez", shots=4096, seed=0) as device:
        assert_matches_statevector(device, source, 0.15)


@pytest.mark.parametrize("source", SMALL_SOURCES.values())
def test_transpile_report_has_plausible_fields(source):
    (record,) = transpile_report({source: qh.circuits.load(source)}, seeds=1)
    assert record["transpiled_two_qubit_gates"] > 0
    assert record["tiles_per_chip"] > 1
    assert 0.5 < record["estimated_fidelity"] < 1
