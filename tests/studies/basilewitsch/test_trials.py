import numpy as np
import pytest
import torch

from qhybrid import QuantumLayer
from qhybrid.models import dense, qccnn
from qhybrid.studies.basilewitsch import Settings
from qhybrid.studies.basilewitsch.convolutions import (
    build_patch_network,
    extract_patches,
    train_on_images,
)
from qhybrid.studies.basilewitsch.data import get_alternating_labels, load_images, sample_hypercube
from qhybrid.studies.basilewitsch.fitting import create_restart_generators, initialize_glorot
from qhybrid.studies.basilewitsch.network_trials import (
    sample_hidden_widths,
    train_classical,
    train_literature_circuit,
)
from qhybrid.training import TrainingSpec, batches


def test_padded_batch_training_equals_separate_training():
    sample = sample_hypercube(4, 100)
    seeds = [seed for seed in range(20) if len(sample_hidden_widths(seed)) == 2][:3]
    assert len({tuple(sample_hidden_widths(seed)) for seed in seeds}) > 1
    records = train_classical(*sample, seeds=seeds, starts=1, epochs=15)["records"]

    train, validation = map(torch.tensor, sample)
    for seed, record in zip(seeds, records, strict=True):
        first, second = sample_hidden_widths(seed)
        reference = initialize_glorot(
            dense(4, 1, [first, second]), create_restart_generators(seed, 1)[0]
        )

        def compute_loss(inputs, labels, model=reference):
            return (model(inputs).sigmoid()[:, 0] - torch.tensor(labels)).square().mean()

        optimizer = torch.optim.Adam(reference.parameters(), lr=0.005)
        for rows in batches(80, TrainingSpec(epochs=15, batch_size=32)):
            optimizer.zero_grad()
            compute_loss(train[rows], rows % 2).backward()
            optimizer.step()
        expected = compute_loss(validation, get_alternating_labels(validation)).item()
        assert record["loss"] == pytest.approx(expected, abs=1e-5)
        assert record["parameters"] == 5 * first + (first + 1) * second + second + 1


def test_literature_circuit_learns_2d_hypercube():
    circuit = {"name": "hubregtsen", "num_qubits": 2, "layers": 1}
    record = train_literature_circuit(
        *sample_hypercube(2, 200), **circuit, seed=0, starts=3, epochs=100
    )
    assert record["accuracy"] > 0.85
    assert record["parameters"] == 2 + 7


@pytest.mark.parametrize(("kernel", "nonzero_fraction"), [(2, 0.05), (2, 1.0), (3, 0.03)])
def test_patch_network_equals_public_qccnn(kernel, nonzero_fraction):
    generator = np.random.default_rng(0)
    intensities = generator.random((5, 1, 7, 8), dtype=np.float32)
    images = intensities * (generator.random(intensities.shape) < nonzero_fraction)
    reference = qccnn((1, 7, 8), kernel_size=kernel, layers=2, seed=0)
    quanv, head = reference[-3], reference[-1]
    patches = extract_patches(images, kernel)
    layer = QuantumLayer(quanv.qnns[0], quanv.weight[0])
    network = build_patch_network(layer, patches.shape[1])
    by_patch = head.weight.unflatten(1, (kernel**2, -1)).mT.flatten(1)
    network[-1].load_state_dict({"weight": by_patch, "bias": head.bias})

    outputs, expected = network(torch.tensor(patches)), reference(torch.tensor(images))
    torch.testing.assert_close(outputs, expected)
    (outputs.square().sum() + expected.square().sum()).backward()
    torch.testing.assert_close(layer.weight.grad, quanv.weight.grad[0], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ({"family": "dense"}, 1570),
        ({"family": "cnn", "kernel": 2, "layers": 3, "bias": True}, (16 + 4) * 3 + 1570),
        ({"family": "cnn", "kernel": 3, "layers": 2, "bias": False}, 81 * 2 + 1802),
        ({"family": "qccnn", "kernel": 2, "layers": 2, "entanglement": "all"}, 18 * 2 + 1570),
        ({"family": "qccnn", "kernel": 3, "layers": 1, "entanglement": "circular"}, 36 + 1802),
    ],
)
def test_parameter_counts_match_equations_12_and_17(model, parameters):
    blank = np.zeros((2, 1, 28, 28), np.float32)
    assert train_on_images(blank, blank, **model, seed=0, starts=2, epochs=1)["parameters"] == (
        parameters
    )


def test_qccnn_learns_digits_and_changes_concurrence():
    sample = load_images("digits", Settings()).split.take_first(100)
    model = {"family": "qccnn", "kernel": 2, "layers": 1, "entanglement": "circular"}
    record = train_on_images(*sample, **model, seed=0, starts=2, epochs=15)
    assert record["accuracy"] > 0.9
    assert record["entangling_gates"] == 4
    assert record["concurrence_change"] != 0
    assert 0 < record["concurrence"] - record["concurrence_change"] < np.sin(0.15)
