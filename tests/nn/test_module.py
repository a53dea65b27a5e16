import numpy as np
import pytest
import torch

import qhybrid as qh
from qhybrid.qiskit_ml import to_estimator_qnn

QNN = qh.circuits.bel(4, 1)


@pytest.mark.parametrize("layer", [qh.QuantumLayer, qh.Quanv2d])
def test_origin_distinguishes_initializations(layer):
    initializations = [
        {"seed": 0},
        {"seed": 1},
        *({"initial_weights": [0, 0, 0, w]} for w in (0, 1e-6)),
    ]
    origins = [layer(QNN, **options).origin for options in initializations]
    assert len({None, *origins}) == 5
    assert origins == [layer(QNN, **options).origin for options in initializations]
    assert layer(QNN).origin is None


def test_connector_has_origin_only_with_initial_weights():
    network = to_estimator_qnn(QNN)
    initializations = [None, np.zeros(4), torch.zeros(4), np.ones(4)]
    unseeded, zeros, tensor_zeros, ones = (
        qh.TorchConnector(network, weights).origin for weights in initializations
    )
    assert unseeded is None
    assert zeros == tensor_zeros != ones
