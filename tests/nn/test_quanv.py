import numpy as np
import pytest
import torch
from torch.nn import functional

import qhybrid as qh
from qhybrid.nn import quanv
from tests.support.random_circuits import compute_reference_values


def generate_images(*shape):
    return 0.9 * torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def build_filter(num_inputs, num_qubits=2):
    return qh.circuits.alam_filter(num_qubits, 1, num_inputs=num_inputs, encoding=6)


@pytest.mark.parametrize(
    ("channels", "sizes"),
    [
        (1, {"kernel_size": (2, 2), "stride": 2}),
        (2, {"kernel_size": (2, 3), "stride": (2, 3), "padding": (1, 2)}),
        (3, {"kernel_size": (2, 1), "stride": 3, "dilation": (3, 1), "padding": 1}),
    ],
)
def test_patches_follow_unfold_and_sizes_follow_conv2d(channels, sizes):
    qnn = build_filter(channels * int(np.prod(sizes["kernel_size"])))
    layer = qh.Quanv2d(qnn, filters=2, seed=0, **sizes).double()
    batch = generate_images(2, channels, 5, 7)
    maps = layer(batch).detach()
    assert maps.shape == torch.nn.Conv2d(channels, 4, **sizes).double()(batch).shape
    patches = functional.unfold(batch, **sizes)[1].T
    expected = np.hstack(
        [compute_reference_values(qnn, patches, weights) for weights in layer.weight.detach()]
    )
    np.testing.assert_allclose(maps[1].flatten(1).T, expected, atol=1e-10)


def test_same_padding_matches_conv2d():
    same = qh.Quanv2d(build_filter(6), (2, 3), padding="same", seed=0)
    unpadded = qh.Quanv2d(build_filter(6), (2, 3), padding="valid", seed=0)
    batch = generate_images(1, 1, 4, 5)
    assert torch.equal(same(batch), unpadded(functional.pad(batch, (1, 1, 0, 1))))


def test_outputs_of_several_circuits_are_concatenated():
    qnns = [build_filter(4, 3), qh.circuits.basilewitsch_filter(4, 1)]
    combined = qh.Quanv2d(qnns, filters=2, seed=0)
    weights = combined.weight.detach().split([qnn.num_weights for qnn in qnns], dim=1)
    batch = generate_images(2, 1, 3, 4)
    separate_outputs = [
        qh.Quanv2d(q, filters=2, initial_weights=w)(batch)
        for q, w in zip(qnns, weights, strict=True)
    ]
    assert torch.equal(combined(batch), torch.cat(separate_outputs, dim=1))
    assert combined.out_channels == 14


@pytest.mark.parametrize("batch_shape", [(), (0,), (2, 3)])
def test_quanv_accepts_any_batch_shape(batch_shape):
    layer = qh.Quanv2d(build_filter(4), seed=0)
    batch = generate_images(*batch_shape, 1, 3, 4)
    assert layer(batch).shape == (*batch_shape, 2, 2, 3)
    assert torch.equal(layer(batch).reshape(-1, 2, 2, 3), layer(batch.reshape(-1, 1, 3, 4)))


def test_stacked_layers_match_finite_differences(monkeypatch):
    monkeypatch.setattr(quanv, "_MAX_PATCH_VALUES_PER_CHUNK", 100)
    model = torch.nn.Sequential(
        qh.Quanv2d(build_filter(4), stride=2, filters=2, seed=0),
        qh.Quanv2d(build_filter(16), stride=2, seed=1),
    ).double()
    batch = generate_images(2, 1, 9, 11).requires_grad_()
    assert model(batch).shape == (2, 2, 2, 2)
    assert torch.autograd.gradcheck(
        lambda x, w: torch.func.functional_call(model, {"0.weight": w}, x), (batch, model[0].weight)
    )


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"kernel_size": 3}, (1, 5, 5), "gives 9 inputs for each channel, but the circuit takes 4"),
        ({}, (1, 3, 5, 5), r"must have shape \(..., 1, height, width\)"),
        ({"dilation": 5}, (1, 5, 9), "covers 6x6 pixels"),
        ({"stride": 0}, (1, 5, 5), "stride must be"),
        ({"padding": "same", "stride": 2}, (1, 5, 5), "'same' with stride 1"),
        ({"filters": 0}, (1, 5, 5), "filters must be"),
    ],
)
def test_invalid_sizes_raise(options, shape, message):
    with pytest.raises(ValueError, match=message):
        qh.Quanv2d(build_filter(4), **options)(generate_images(*shape))
