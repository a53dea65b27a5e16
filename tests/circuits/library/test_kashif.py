import numpy as np
import pennylane as qml
import pytest

from qhybrid import circuits
from tests.circuits.oracle import compute_state, format_gates, sample_parameters


def assert_same_state(qnn, template, embedding="X"):
    inputs, weights = sample_parameters(qnn)
    wires = range(qnn.num_qubits)

    @qml.qnode(qml.device("default.qubit", wires=wires))
    def compute_reference():
        qml.AngleEmbedding(inputs, wires, rotation=embedding)
        template(weights, wires)
        return qml.state()

    actual = compute_state(qnn, inputs, weights).reverse_qargs().data
    np.testing.assert_allclose(actual, compute_reference(), atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_sel_equals_pennylane(n):
    assert_same_state(
        circuits.sel(n, 5), lambda w, wires: qml.StronglyEntanglingLayers(w.reshape(5, n, 3), wires)
    )


@pytest.mark.parametrize("n", [1, 2, 4])
@pytest.mark.parametrize("axis", "xyz")
def test_bel_equals_pennylane(n, axis):
    rotation = getattr(qml, f"R{axis.upper()}")
    assert_same_state(
        circuits.bel(n, 2, axis, num_inputs=max(n - 1, 1), embedding="y"),
        lambda w, wires: qml.BasicEntanglerLayers(w.reshape(2, n), wires, rotation=rotation),
        embedding="Y",
    )


def test_bel_default_matches_paper_figure():
    assert format_gates(circuits.bel(3, 1)) == "rx0 rx1 rx2 ry0 ry1 ry2 cx01 cx12 cx20"
