"""The papers' hybrid networks. Each is a plain `Sequential` that returns logits."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from torch import nn

from qhybrid import circuits
from qhybrid.models.classical import dense
from qhybrid.models.fingerprinting import set_origin_from_generator
from qhybrid.models.layers import ImageShape, Rescale, Seed, create_seeded_layer, pad_to_fit
from qhybrid.nn import QuantumLayer, Quanv2d
from qhybrid.program import lower
from qhybrid.program.angles import ONE
from qhybrid.program.qnn import QNN


def circuits_of(model: nn.Module) -> list[QNN]:
    """Return the QNNs of a model's quantum layers, in order.

    Args:
        model: Any torch module.
    """
    qnns: list[QNN] = []
    for layer in model.modules():
        if isinstance(layer, QuantumLayer | Quanv2d):
            qnns += layer.qnns if isinstance(layer, Quanv2d) else [layer.qnn]
    return qnns


def uses_inputs_as_angles(qnn: QNN) -> bool:
    """Return whether `qnn` uses its inputs as angles, with no factor or function like `arccos`."""
    angles = lower(qnn).angles
    terms = (term for slot in angles.terms for term in slot if term.row_column != ONE)
    return all(formula.tree[0] == "input" for formula in angles.row_formulas) and all(
        abs(term.factor) == 1 and term.shared_column == ONE for term in terms
    )


def quanvolution(
    image_shape: ImageShape,
    qnn: QNN,
    *,
    kernel_size: int = 2,
    stride: int | None = None,
    filters: int = 1,
    trainable: bool = True,
    seed: Seed = None,
) -> tuple[nn.Sequential, ImageShape]:
    """Build the layers from pixel intensities in [0, 1] to feature maps, and their output shape.

    A circuit that uses its inputs directly as angles receives pi times the intensity. The right and
    bottom edges are padded so that every pixel belongs to a patch.

    Args:
        image_shape: `(channels, height, width)`.
        qnn: The circuit.
        kernel_size: The height and width of a patch.
        stride: The step between patches. Default: `kernel_size`, so that patches do not overlap.
        filters: The number of copies of the circuit, each with independent weights.
        trainable: Whether the circuit's weights are trained.
        seed: Seeds the initial weights.
    """
    stride = stride or kernel_size
    if qnn.num_inputs != (pixel_count := image_shape[0] * kernel_size**2):
        raise ValueError(
            f"a {kernel_size}x{kernel_size} patch of {image_shape[0]} channel(s) has {pixel_count} "
            f"pixels, but the circuit takes {qnn.num_inputs} inputs"
        )
    padding, grid = pad_to_fit(image_shape, kernel_size, stride)
    scaling = [Rescale(math.pi)] if uses_inputs_as_angles(qnn) else []
    layer = _create_seeded_quantum_layer(
        Quanv2d, qnn, kernel_size, stride, filters=filters, seed=seed, trainable=trainable
    )
    return nn.Sequential(*scaling, *padding, layer), (filters * qnn.num_observables, *grid)


def quanv_mlp(
    image_shape: ImageShape = (1, 14, 14),
    num_outputs: int = 3,
    qnn: QNN | None = None,
    *,
    kernel_size: int = 4,
    stride: int | None = None,
    filters: int = 1,
    pool: int = 1,
    hidden: Sequence[int] = (6,),
    trainable: bool = True,
    seed: Seed = None,
) -> nn.Sequential:
    """Build a network of `quanvolution`, average pooling and dense layers.

    The defaults are Alam et al.'s Fig. 3, with LeakyReLU(0.1) after the hidden layer.

    Args:
        image_shape: `(channels, height, width)`.
        num_outputs: The number of logits.
        qnn: The circuit.
        kernel_size: The height and width of a patch.
        stride: The step between patches. Default: `kernel_size`, so that patches do not overlap.
        filters: The number of copies of the circuit, each with independent weights.
        pool: The kernel size of the average pooling.
        hidden: The widths of the hidden dense layers.
        trainable: Whether the circuit's weights are trained.
        seed: Seeds the initial weights.
    """
    generator = np.random.default_rng(seed)
    network, (channels, rows, columns) = quanvolution(
        image_shape,
        qnn or circuits.alam_filter(),
        kernel_size=kernel_size,
        stride=stride,
        filters=filters,
        trainable=trainable,
        seed=generator,
    )
    if pool > 1:
        network.append(nn.AvgPool2d((min(pool, rows), min(pool, columns)), ceil_mode=True))
    width = channels * math.ceil(rows / pool) * math.ceil(columns / pool)
    return network.extend(dense(width, num_outputs, hidden, negative_slope=0.1, seed=generator))


def qccnn(
    image_shape: ImageShape,
    num_outputs: int = 2,
    *,
    kernel_size: int = 2,
    layers: int = 1,
    entanglement: Literal["all", "circular", "none"] = "all",
    seed: Seed = None,
) -> nn.Sequential:
    """Build Basilewitsch et al.'s network: one qubit for each pixel of a patch, then a dense layer.

    Args:
        image_shape: `(channels, height, width)`.
        num_outputs: The number of logits.
        kernel_size: The height and width of a patch.
        layers: The number of layers in the circuit.
        entanglement: Which pairs of qubits interact.
        seed: Seeds the initial weights.
    """
    qnn = circuits.basilewitsch_filter(image_shape[0] * kernel_size**2, layers, entanglement)
    return quanv_mlp(image_shape, num_outputs, qnn, kernel_size=kernel_size, hidden=(), seed=seed)


def qnn_classifier(
    qnn: QNN,
    num_outputs: int = 3,
    *,
    reducer: nn.Module | None = None,
    trainable: bool = True,
    seed: Seed = None,
) -> nn.Sequential:
    """Build Alam et al.'s reducer + QNN: an optional `reducer`, the circuit, and one dense layer.

    With one output and a circuit that measures each term of an observable, the dense layer's
    weights are that observable's trainable coefficients, and its bias is that of the identity.

    Args:
        qnn: The circuit.
        num_outputs: The number of logits.
        reducer: The module that precedes the circuit.
        trainable: Whether the circuit's weights are trained.
        seed: Seeds the initial weights.
    """
    generator = np.random.default_rng(seed)
    return nn.Sequential(
        *([] if reducer is None else [reducer]),
        _create_seeded_quantum_layer(QuantumLayer, qnn, seed=generator, trainable=trainable),
        create_seeded_layer(nn.Linear, qnn.num_observables, num_outputs, seed=generator),
    )


def observable_qnn(qnn: QNN, *, seed: Seed = None) -> nn.Sequential:
    """Build Basilewitsch et al.'s QNN: a trainable observable whose coefficients start at 1.

    Args:
        qnn: The circuit.
        seed: Seeds the initial weights.
    """
    network = qnn_classifier(qnn, 1, seed=seed)
    for coefficients in network[-1].parameters():
        nn.init.ones_(coefficients)
    return network


def hybrid_dense(
    num_inputs: int,
    num_outputs: int = 3,
    qnn: QNN | None = None,
    *,
    trainable: bool = True,
    seed: Seed = None,
) -> nn.Sequential:
    """Build Kashif et al.'s network: Linear, a circuit (by default 3 qubits of SEL), Linear.

    Unless the circuit uses its inputs directly as angles, a tanh limits them to [-1, 1].

    Args:
        num_inputs: The number of features.
        num_outputs: The number of logits.
        qnn: The circuit.
        trainable: Whether the circuit's weights are trained.
        seed: Seeds the initial weights.
    """
    qnn, generator = qnn or circuits.sel(), np.random.default_rng(seed)
    network = nn.Sequential(
        create_seeded_layer(nn.Linear, num_inputs, qnn.num_inputs, seed=generator)
    )
    if not uses_inputs_as_angles(qnn):
        network.append(nn.Tanh())
    return network.extend(qnn_classifier(qnn, num_outputs, trainable=trainable, seed=generator))


def _create_seeded_quantum_layer(
    layer_type: type[nn.Module], *args: Any, seed: Seed, **kwargs: Any
) -> nn.Module:
    generator = np.random.default_rng(seed)
    layer = layer_type(*args, seed=int(generator.integers(2**63)), **kwargs)
    return set_origin_from_generator(layer, generator)
