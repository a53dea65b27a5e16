import numpy as np
import pytest

from qhybrid import circuits
from tests.circuits.oracle import compute_outputs, compute_state, format_gates


def test_pixels_are_thresholded():
    qnn = circuits.henderson_filter(4, seed=1, threshold=0.5, measurement="z")
    bits = circuits.henderson_filter(4, seed=1, threshold=None, measurement="z")
    expected = compute_outputs(bits, [0, 0, 1, 1])
    np.testing.assert_allclose(compute_outputs(qnn, [0.1, 0.5, 0.51, 9]), expected, atol=1e-12)
    assert not np.allclose(compute_outputs(bits, [0, 1, 1, 1]), expected)


def test_table_counts_ones_of_most_probable_outcome():
    qnn = circuits.henderson_filter(4, seed=2)
    table = circuits.henderson_table(qnn)
    for patch in range(16):
        probabilities = compute_state(qnn, (patch >> np.arange(4)) & 1).probabilities()
        assert table[patch] == int(probabilities.round(10).argmax()).bit_count()
    with pytest.raises(ValueError, match="made by henderson_filter"):
        circuits.henderson_table(circuits.sel())


def test_seed_and_connection_probability_determine_gates():
    first, again, other = (format_gates(circuits.henderson_filter(seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    for probability, pairs in (0, 0), (1, 36):
        qnn = circuits.henderson_filter(connection_probability=probability)
        assert qnn.circuit.num_nonlocal_gates() == pairs
