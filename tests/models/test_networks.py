import math

import numpy as np
import pytest
import torch
from qiskit.quantum_info import SparsePauliOp, Statevector
from torch import nn

import qhybrid as qh
from qhybrid import models


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_alam_network_has_published_parameter_count():
    network = models.quanv_mlp()
    assert count_parameters(network) == 411 + 24
    assert network(torch.rand(2, 1, 14, 14)).shape == (2, 3)


def test_quanvolution_scales_intensities_by_pi():
    qnn = qh.circuits.alam_filter()
    layers, shape = models.quanvolution((1, 3, 4), qnn, kernel_size=4, seed=0)
    image = torch.rand(1, 1, 3, 4, generator=torch.Generator().manual_seed(0))
    values = [*(math.pi * image).flatten().tolist(), 0, 0, 0, 0, *layers[-1].weight[0].tolist()]
    bound = qnn.circuit.assign_parameters(dict(zip(qnn.inputs + qnn.weights, values, strict=True)))
    expected = [Statevector(bound).expectation_value(z).real for z in qnn.observables]
    assert shape == (4, 1, 1)
    np.testing.assert_allclose(layers(image).detach().flatten(), expected, atol=1e-5)


@pytest.mark.parametrize(("side", "dense_count"), [(2, 1570), (3, 1802)])
@pytest.mark.parametrize("layers", [1, 3])
def test_qccnn_and_matched_cnn_follow_equations_12_and_17(side, dense_count, layers):
    n, shape, options = side**2, (1, 28, 28), {"kernel_size": side, "layers": layers}
    for entanglement, gate_count in {"none": 0, "circular": n, "all": n * (n - 1) // 2}.items():
        hybrid = models.qccnn(shape, entanglement=entanglement, **options)
        assert count_parameters(hybrid) == (3 * n + gate_count) * layers + dense_count
    for bias in (False, True):
        baseline = models.matched_cnn(shape, bias=bias, **options)
        assert count_parameters(baseline) == (n * n + bias * n) * layers + dense_count
    images = torch.ones(1, *shape)
    assert baseline(images).shape == hybrid(images).shape == (1, 2)


def test_kashif_networks_have_published_parameter_counts():
    assert count_parameters(models.hybrid_dense(10)) == 63
    assert count_parameters(models.hybrid_dense(10, qnn=qh.circuits.bel())) == 51


def test_random_dense_networks_span_the_published_ranges():
    networks = [models.random_dense(5, seed=seed) for seed in range(40)]
    hidden = [[m.out_features for m in net if isinstance(m, nn.Linear)][:-1] for net in networks]
    assert set(map(len, hidden)) == {1, 2, 3, 4}
    assert set().union(*hidden) == {2, 3, 4}


def test_trainable_observable_is_initially_sum_of_terms():
    qnn = qh.circuits.hubregtsen(2, measurement="ising")
    network, row = models.observable_qnn(qnn, seed=0).double(), [0.3, -0.7]
    values = dict(zip(qnn.inputs + qnn.weights, row + network[0].weight.tolist(), strict=True))
    ising = SparsePauliOp(["II", "IZ", "ZI", "IX", "XI", "ZZ"])
    expected = Statevector(qnn.circuit.assign_parameters(values)).expectation_value(ising).real
    assert network(torch.tensor([row], dtype=torch.float64)).item() == pytest.approx(expected)


def test_autoencoder_has_parameter_count_of_alam_figure_4():
    assert count_parameters(models.autoencoder(code_size=10)) == 86_097 + 257 * 10


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 80, 200), (1, 1, 5), (1, 31, 18)])
def test_autoencoder_accepts_any_image_shape(shape):
    network, images = models.autoencoder(shape, 4, code="sum-to-one", seed=0), torch.rand(2, *shape)
    assert network(images).shape == images.shape
    torch.testing.assert_close(network.encoder(images).sum(1), torch.ones(2))


BUILDERS = {
    "quanv": (lambda seed: models.quanv_mlp((1, 6, 6), pool=2, seed=seed), (1, 6, 6)),
    "qccnn": (lambda seed: models.qccnn((1, 3, 3), seed=seed), (1, 3, 3)),
    "cnn": (lambda seed: models.matched_cnn((1, 5, 5), layers=2, seed=seed), (1, 5, 5)),
    "hybrid": (lambda seed: models.hybrid_dense(5, seed=seed), (5,)),
    "observable": (lambda seed: models.observable_qnn(qh.circuits.chebyshev(2), seed=seed), (2,)),
}


@pytest.mark.parametrize(("build", "shape"), BUILDERS.values(), ids=BUILDERS)
def test_seeded_restarts_match_under_vmap(build, shape):
    inputs = torch.rand(4, *shape)
    rng_state = torch.get_rng_state()
    restarts = [build(seed) for seed in (0, 1, 0)]
    assert torch.equal(torch.get_rng_state(), rng_state)
    state = torch.func.stack_module_state(restarts)
    batched = torch.vmap(lambda tensors: torch.func.functional_call(restarts[0], tensors, inputs))(
        state
    )
    sequential = torch.stack([restart(inputs) for restart in restarts])
    torch.testing.assert_close(batched, sequential)
    assert torch.equal(sequential[0], sequential[2])
    assert not torch.equal(sequential[0], sequential[1])
