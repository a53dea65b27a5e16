import numpy as np
import pytest

from qhybrid.comparison.networks import CLASSICAL, CNN, FROZEN, HYBRID, UNENTANGLED, NetworkDesign
from qhybrid.data import Schema
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import ModelSpec, circuits_of, infer


def count_trainable_parameters(network):
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


def create_design_and_dataset(kind, shape, **model):
    schema = create_numbered_schema(*shape) if len(shape) == 1 else Schema(image_shape=shape)
    schema = schema.model_copy(update={"labels": ("a", "b", "c")})
    design = NetworkDesign(model=ModelSpec(**model), kind=kind, source=schema)
    inputs = np.random.default_rng(0).random((12, *shape), np.float32)
    return design, design.create_dataset(inputs, np.arange(12) % 3)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("quanv", (1, 28, 28)), ("qccnn", (1, 9, 12)), ("hybrid", (13,)), ("qnn", (8,))],
)
def test_ablations_and_baseline_differ_from_hybrid_as_named(kind, shape):
    design, train = create_design_and_dataset(kind, shape)
    models = {
        name: design.build_network(name, train, 1)
        for name in design.list_network_names(design.build_network(HYBRID, train, 1))
    }
    hybrid, rows = models[HYBRID], train.inputs[:2]
    assert all(infer(model, rows).shape == (2, 3) for model in models.values())

    assert np.array_equal(infer(models[FROZEN], rows), infer(hybrid, rows))
    assert (
        count_trainable_parameters(models[FROZEN])
        == count_trainable_parameters(hybrid) - circuits_of(hybrid)[0].num_weights
    )
    assert circuits_of(models[UNENTANGLED])[0].circuit.num_nonlocal_gates() == 0
    assert not circuits_of(models[CLASSICAL])
    assert count_trainable_parameters(models[CLASSICAL]) == pytest.approx(
        count_trainable_parameters(hybrid), rel=0.11
    )


def test_ablation_equal_to_hybrid_is_omitted():
    design, train = create_design_and_dataset(
        "hybrid", (4,), frozen=True, circuit="sel:entangle=false"
    )
    assert design.list_network_names(design.build_network(HYBRID, train, 0)) == [HYBRID, CLASSICAL]


@pytest.mark.parametrize("shape", [(1, 1, 2), (1, 8, 8), (3, 33, 200), (1, 224, 224)])
def test_cnn_parameter_count_is_bounded_for_any_image_size(shape):
    design, train = create_design_and_dataset("quanv", shape)
    model = design.build_network(CNN, train, 0)
    assert infer(model, train.inputs).shape == (12, 3)
    assert count_trainable_parameters(model) < 20_000
