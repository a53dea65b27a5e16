import numpy as np
import pytest
import torch
from qiskit.circuit import Parameter, QuantumCircuit

import qhybrid as qh
from qhybrid.program import Projectors
from qhybrid.program.measurement import build_probability_basis

pytestmark = pytest.mark.slow

ANGLE = 1.0
ZERO_PROBABILITY = np.cos(ANGLE / 2) ** 2
ONE_PROBABILITY = np.sin(ANGLE / 2) ** 2


def create_layer(backend, width, **readout):
    """Create a layer where qubit 0 is 1, and the last qubit is 1 with `ONE_PROBABILITY`."""
    circuit, weight = QuantumCircuit(width), Parameter("w")
    circuit.x(0)
    circuit.ry(weight, width - 1)
    qnn = qh.QNN(circuit, [], [weight], qh.Probabilities(**readout))
    return qh.QuantumLayer(qnn, [ANGLE], backend=backend)


@pytest.mark.parametrize(("width", "outcomes"), [(3, None), (3, (5,)), (11, None), (11, (6, 0))])
def test_readout_correction_inverts_confusion_matrix(width, outcomes):
    generator = np.random.default_rng(0)
    bits = generator.random((2, 50, width)) < 0.1
    readout_errors = generator.uniform(0, 0.1, (width, 2))
    basis = build_probability_basis(Projectors(width, tuple(range(width)), outcomes))
    inverse = np.ones((1, 1))
    for error_0, error_1 in readout_errors:
        inverse = np.kron(np.linalg.inv([[1 - error_0, error_0], [error_1, 1 - error_1]]), inverse)
    expected = inverse[bits @ 2 ** np.arange(width)].mean(1)
    np.testing.assert_allclose(
        basis.compute_values(bits, readout_errors), expected[:, outcomes or slice(None)], atol=1e-12
    )


@pytest.mark.parametrize("use_emulator", [False, True])
@pytest.mark.parametrize("width", [3, 11])
def test_runtime_and_emulator_return_distributions(tmp_path, width, use_emulator):
    runtime = qh.Runtime("fake_guadalupe", shots=8192, seed=0, run_dir=tmp_path, pack=False)
    layer = create_layer(
        runtime.twin() if use_emulator else runtime, width, qubits=range(width)[::-1]
    )
    values = layer()
    first = 2 ** (width - 1)
    assert values[[first, first + 1]].tolist() == pytest.approx(
        [ZERO_PROBABILITY, ONE_PROBABILITY], abs=0.04
    )
    assert values.min() == 0
    assert values.sum().item() == pytest.approx(1, abs=1e-5)
    values[first + 1].backward()
    assert layer.weight.grad.item() == pytest.approx(np.sin(ANGLE) / 2, abs=0.04)


@pytest.mark.parametrize("mitigation", ["auto", "none"])
def test_selected_outcomes_of_wide_circuit_are_estimated_and_journaled(tmp_path, mitigation):
    def measure():
        options = {"shots": 8192, "seed": 0, "run_dir": tmp_path, "mitigation": mitigation}
        runtime = qh.Runtime("fake_manhattan", **options)
        layer = create_layer(runtime, 24, outcomes=[1, 2**23 + 1])
        return layer().tolist(), runtime.usage.jobs

    layer = create_layer(None, 24, outcomes=[0])
    runtime = qh.Runtime("fake_manhattan", shots=100, mitigation=mitigation)
    assert qh.estimate_cost(layer, None, runtime, training=False).executions == 100
    values, jobs = measure()
    assert values == pytest.approx([ZERO_PROBABILITY, ONE_PROBABILITY], abs=0.05)
    assert measure() == (values, jobs) == (values, 1)


def test_aer_measures_wide_outcomes():
    exact = create_layer(qh.Aer(), 13)()
    torch.testing.assert_close(exact, create_layer(None, 13)())
    sampled = create_layer(qh.Aer(shots=4096, seed=0), 13)()
    torch.testing.assert_close(sampled, exact, atol=0.03, rtol=0)
    wide = qh.Aer(shots=1024, seed=0, method="matrix_product_state")
    values = create_layer(wide, 70, outcomes=[2**69 + 1, 0])()
    assert values.tolist() == pytest.approx([ONE_PROBABILITY, 0], abs=0.04)
