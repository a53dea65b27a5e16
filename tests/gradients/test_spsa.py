import copy
import pickle

import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit

from qhybrid import Capabilities
from qhybrid.gradients import SPSA
from tests.gradients.oracle import (
    StatevectorBackend,
    build_program,
    compute_finite_differences,
    sample_angles,
)

SLOTS = np.arange(3)


@pytest.fixture(scope="module")
def program():
    circuit = QuantumCircuit(2)
    a = ParameterVector("a", 3)
    circuit.ry(a[0], 0)
    circuit.crx(a[1], 0, 1)
    circuit.ry(a[2], 1)
    return build_program(circuit)


@pytest.mark.slow
def test_mean_of_estimates_converges_to_derivative(program):
    angles, backend, spsa = np.array([[1.0, 2.0, 0.5]]), StatevectorBackend(), SPSA(step=0.01)
    estimates = [spsa.jacobian(backend, program, angles, SLOTS) for _ in range(400)]
    exact = compute_finite_differences(program, angles)
    assert np.abs(estimates[0] - exact).max() > 0.1
    np.testing.assert_allclose(np.mean(estimates, axis=0), exact, atol=0.1)


def test_complete_hadamard_basis_is_exact(program):
    angles, backend, spsa = sample_angles(program, 2), StatevectorBackend(), SPSA(99, step=1e-4)
    jacobian = spsa.jacobian(backend, program, angles, SLOTS)
    np.testing.assert_allclose(jacobian, compute_finite_differences(program, angles), atol=1e-6)
    ((sent, bundles),) = backend.calls
    assert len(np.unique(sent, axis=0)) == 2 * spsa.circuits_per_row(program, SLOTS) == 16
    assert (np.bincount(bundles) == 2).all()


def collect_sent_angles(spsa, program, *batches):
    backend = StatevectorBackend()
    backend.get_capabilities = lambda: Capabilities(stores_results=True)
    for angles in batches:
        spsa.jacobian(backend, program, angles, SLOTS)
    return backend.calls[-1][0]


@pytest.mark.parametrize("seed", [None, 7])
def test_resumed_or_estimated_run_sends_same_circuits(program, seed):
    first, second = sample_angles(program, 6, 1), sample_angles(program, 6, 2)
    spsa = SPSA(seed=seed)
    uninterrupted = collect_sent_angles(spsa, program, first, second)
    for other in (SPSA(seed=seed), spsa, copy.deepcopy(spsa), pickle.loads(pickle.dumps(spsa))):
        np.testing.assert_array_equal(collect_sent_angles(other, program, second), uninterrupted)
    assert not np.array_equal(collect_sent_angles(SPSA(seed=8), program, second), uninterrupted)


def test_equal_rows_share_perturbations(program):
    angles = np.tile(sample_angles(program, 2), (10, 1))
    assert len(np.unique(collect_sent_angles(SPSA(), program, angles), axis=0)) == 4


@pytest.mark.parametrize("options", [{"directions": 0}, {"directions": 1.5}, {"step": 0.0}])
def test_invalid_option_error_names_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SPSA(**options)
