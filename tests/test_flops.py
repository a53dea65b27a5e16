import pytest
import torch
from torch import nn

from qhybrid import QuantumLayer, Quanv2d, circuits, models
from qhybrid.flops import Count, count_flops


def test_dense_network_count_matches_formula():
    count = count_flops(models.dense(10, 3, [4], seed=0), torch.ones(10))
    forward = (2 * 40 + 4) + 4 + (2 * 12 + 3)
    # The first layer needs no gradient of its inputs.
    assert count.total == Count(forward, forward + 2 * 12, 44 + 15)
    assert count.total == count.classical


@pytest.mark.parametrize(("builder", "rotations"), [(circuits.sel, 18), (circuits.bel, 6)])
def test_hybrid_network_count_matches_formula(builder, rotations):
    model = models.hybrid_dense(110, 3, builder(3, 2), seed=0)
    count = count_flops(model, torch.ones(110))
    gate, product = 14 * 8, 4 * 8
    assert count.classical == Count(663 + 21, 663 + 21 + 18, 333 + 12)
    assert count.encoding == Count(3 * gate, 2 * gate + 3 * product, 0)
    forward = rotations * gate + 3 * product
    assert count.quantum == Count(forward, forward + rotations * product, rotations)
    assert count.record()["flops"] == sum(
        count.record()[f"{part}_flops"] for part in ("classical", "encoding", "quantum")
    )
    assert model[1].backend is None
    assert all(weight.grad is None for weight in model.parameters())


def test_quanvolution_counts_each_patch_and_filter():
    single = count_flops(QuantumLayer(circuits.sel(4, 1)), torch.ones(4))
    quanvolution = count_flops(Quanv2d(circuits.sel(4, 1), 2, 2, filters=2), torch.ones(1, 6, 6))
    assert quanvolution.total == Count(18 * single.total.forward, 18 * single.total.backward, 24)
    assert single.encoding.backward == quanvolution.classical.flops == 0


def test_frozen_wide_circuit_is_counted_without_simulation():
    count = count_flops(QuantumLayer(circuits.bel(40, 1), trainable=False), torch.ones(40))
    assert count.total == Count(40 * (14 + 14 + 4) * 2**40, 0, 0)


def test_convolution_activation_and_pooling_counts_match_formula():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.LeakyReLU(), nn.AvgPool2d(2))
    with torch.no_grad():
        count = count_flops(model, torch.ones(1, 6, 6))
    outputs = 2 * 4 * 4
    convolution = outputs * (2 * 9 + 1)
    assert count.total == Count(convolution + 2 * outputs, convolution + outputs + 8, 20)
