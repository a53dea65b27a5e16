import numpy as np
import pytest
from sklearn.datasets import make_blobs

import qhybrid as qh
from qhybrid.models.build import resolve_patch_circuit
from qhybrid.models.spec import ModelSpec


@pytest.mark.parametrize(
    "circuit",
    [
        "sel:embedding=amplitude",
        "sel:embedding=amplitude,num_qubits=1",
        qh.circuits.sel(1, embedding="amplitude"),
    ],
)
def test_amplitude_classifier_separates_negated_rows(circuit, tmp_path):
    rows, labels = make_blobs(60, centers=[[-3, -3], [3, 3]], random_state=0)
    model = qh.QuantumClassifier("qnn", circuit, max_iter=60, random_state=0).fit(rows, labels)
    assert model.score(rows, labels) > 0.95
    qh.save(model, tmp_path / "model")
    loaded = qh.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(rows), model.predict_proba(rows))


def test_amplitude_patch_uses_minimum_qubit_count():
    spec = ModelSpec(circuit="bel:embedding=amplitude", kernel_size=3)
    _, qnn = resolve_patch_circuit(spec, "quanv", (3, 9, 9))
    assert (qnn.num_inputs, qnn.num_qubits) == (27, 5)
