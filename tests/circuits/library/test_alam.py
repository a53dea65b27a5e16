from math import gcd

import numpy as np
import pytest

from qhybrid import circuits
from tests.circuits.oracle import (
    compute_outputs,
    compute_state,
    format_angles,
    format_gates,
    sample_parameters,
)


def test_filter_matches_paper_figure():
    qnn = circuits.alam_filter(3, 1, encoding=2)
    assert format_gates(qnn) == "h0 h1 h2 rz0 rx0 rz1 rx1 rz2 rx2 crz01 crz12 crz20 ry0 ry1 ry2"
    assert format_angles(qnn) == [f"x[{i}]" for i in range(6)] + [f"w[{i}]" for i in range(6)]


@pytest.mark.parametrize(
    ("builder", "shape"),
    [(circuits.alam_filter, (4, 16, 24, 4)), (circuits.alam_classifier, (10, 10, 60, 10))],
)
def test_defaults_match_paper_models(builder, shape):
    qnn = builder()
    assert (qnn.num_qubits, qnn.num_inputs, qnn.num_weights, qnn.num_observables) == shape


@pytest.mark.parametrize(
    ("encoding", "gates"),
    [
        (1, "h0 rz0"),
        (2, "h0 rz0 rx0"),
        (3, "h0 rz0 rx0 rz0"),
        (4, "h0 rz0 rx0 rz0 rx0"),
        (5, "ry0"),
        (6, "h0" + " rz0 rx0" * 4),
    ],
)
def test_encodings_have_expected_gates(encoding, gates):
    assert format_gates(circuits.alam_filter(1, 1, encoding=encoding)) == f"{gates} ry0"


def test_missing_inputs_omit_rotations_but_keep_hadamards():
    qnn = circuits.alam_filter(2, 1, num_inputs=3, entangle=False)
    assert format_gates(qnn) == "h0 h1 rz0 rx0 rz0 ry0 ry1"


def test_reuploading_cycles_through_inputs():
    qnn = circuits.alam_classifier(2, 3, num_inputs=3, reupload=True)
    assert [a for a in format_angles(qnn) if "x" in a] == ["x[0]", "x[1]", "x[2]", "x[0]", "x[1]"]


@pytest.mark.parametrize("options", [{"layers": 3}, {"layers": 2, "reupload": True}])
def test_excess_inputs_are_rejected(options):
    with pytest.raises(ValueError, match=r"holds 2 inputs .* got 5.*at least 3 layers"):
        circuits.alam_classifier(2, num_inputs=5, **options)


def count_sim_parameters(n, layers):
    """Return the parameter counts from Table I of Sim et al."""
    per_layer = {
        (1, 2, 15): 2 * n,
        (3, 4, 16, 17): 3 * n - 1,
        (5, 6): n * n + 3 * n,
        (7, 8): 5 * n - 1,
        (9, 10): n,
        (11, 12): 4 * n - 4,
        (13, 14): 3 * n + n // gcd(n, 3),
        (18, 19): 3 * n,
    }
    counts = {number: count * layers for group, count in per_layer.items() for number in group}
    return counts | {10: n + n * layers}


@pytest.mark.parametrize("n", [2, 4, 5, 6])
def test_sim_parameter_counts_match_table_one(n):
    counts = {k: circuits.sim_ansatz(k, n, 2).num_weights for k in range(1, 20)}
    assert counts == count_sim_parameters(n, 2)
    assert circuits.alam_filter(n, 2, ansatz=10).num_weights == 3 * n


def test_sim_rings_have_ranges_one_and_three():
    gates = [gate for gate in format_gates(circuits.sim_ansatz(15)).split() if "cx" in gate]
    assert " ".join(gates) == "cx03 cx10 cx21 cx32 cx01 cx30 cx23 cx12"


@pytest.mark.parametrize("n", [1, 2, 3])
def test_narrow_sim_circuits_use_every_weight(n):
    for number in range(1, 20):
        qnn = circuits.sim_ansatz(number, n)
        assert tuple(qnn.circuit.parameters) == qnn.weights


def test_measurements_match_statevector():
    def compute_measurement(name):
        qnn = circuits.alam_filter(3, 1, measurement=name)
        return compute_outputs(qnn, *sample_parameters(qnn))

    plain = circuits.alam_filter(3, 1)
    vector = compute_state(plain, *sample_parameters(plain))
    p, ones = vector.probabilities(), np.bitwise_count(np.arange(8))
    amplitudes = vector.data.reshape(2, 2, 2).T
    coherences = [np.vdot(amplitudes.take(0, q), amplitudes.take(1, q)) for q in range(3)]
    z = [p @ (-1) ** (np.arange(8) >> q) for q in range(3)]
    x, y = 2 * np.real(coherences), 2 * np.imag(coherences)
    zz = [
        p @ (-1) ** ((np.arange(8) >> a) + (np.arange(8) >> b)) for a, b in [(0, 1), (0, 2), (1, 2)]
    ]
    expected = {
        "x": x,
        "y": y,
        "z": z,
        "first": z[:1],
        "probabilities": p,
        "parity": [p @ (-1.0) ** ones],
        "ones": [p @ ones],
        "pauli": [*x, *y, *z],
        "ising": [*z, *x, *zz],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(compute_measurement(name), values, atol=1e-12, err_msg=name)
