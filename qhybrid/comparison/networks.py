"""The hybrid model of `qhybrid train`, its ablations, and the classical baseline networks."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from qhybrid.circuits import without_entanglement
from qhybrid.data import Dataset, Schema
from qhybrid.data.schema import create_numbered_schema
from qhybrid.models import ModelSpec, Predictor, Rescale, circuits_of, dense, infer
from qhybrid.models.build import IMAGE_KINDS
from qhybrid.models.layers import create_seeded_layer
from qhybrid.models.spec import Kind
from qhybrid.nn import Quanv2d
from qhybrid.program import lower
from qhybrid.spec import Spec
from qhybrid.training import build_model

HYBRID = "hybrid"
FROZEN = "frozen circuit"
UNENTANGLED = "no entanglement"
CLASSICAL = "classical network"
CNN = "small CNN"

_NEGATIVE_SLOPE = 0.1
_CNN_CHANNELS = (8, 16, 32)
_MAX_FEATURE_MAP_SIZE = 32
_POOLED_MAP_SIZE = 4
_MAX_NORMALIZATION_IMAGES = 256


class NetworkDesign(Spec):
    """Everything that determines the networks, apart from their training samples.

    Attributes:
        model: The model spec, with its circuit resolved.
        kind: The model kind, resolved for the data.
        source: The schema of the samples as they were read.
        is_reduced: Whether a trial receives scaled and reduced features instead of raw samples.
    """

    model: ModelSpec
    kind: Kind
    source: Schema
    is_reduced: bool = False

    def create_dataset(
        self, inputs: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None
    ) -> Dataset:
        """Return a trial's `inputs`, `targets` and `groups` as a data set."""
        schema = create_numbered_schema(inputs.shape[1]) if self.is_reduced else self.source
        schema = schema.model_copy(update={"labels": self.source.labels})
        return Dataset(inputs, targets, schema, groups)

    def list_network_names(self, hybrid: Predictor) -> list[str]:
        """List `hybrid`, the ablations that differ from it, and its parameter-matched baseline."""
        if not (qnns := circuits_of(hybrid)):
            raise ValueError(
                f"a model of kind {self.kind!r} has no quantum layer to compare; "
                "choose quanv, qccnn, hybrid or qnn"
            )
        is_trained = qnns[0].num_weights > 0 and not self.model.frozen
        is_entangled = any(len(gate.qubits) > 1 for gate in lower(qnns[0]).gates)
        return [HYBRID, *[FROZEN] * is_trained, *[UNENTANGLED] * is_entangled, CLASSICAL]

    def build_network(self, model_name: str, train: Dataset, seed: int) -> Predictor:
        """Build the untrained network `model_name` for the data `train`, initialized by `seed`."""
        if model_name == CNN:
            model = build_model(ModelSpec(kind="cnn"), train, seed)
            intensities = infer(
                model.preprocess, train.inputs[:: len(train) // _MAX_NORMALIZATION_IMAGES + 1]
            )
            model.network = _build_small_cnn(intensities, train.schema.num_outputs, seed)
            return model
        changes: dict = {"kind": self.kind} | ({"frozen": True} if model_name == FROZEN else {})
        if self.is_reduced:
            changes |= {"reducer": None, "components": train.inputs.shape[1]}
        spec = self.model.model_copy(update=changes)
        model = build_model(spec, train, seed)
        if model_name == UNENTANGLED:
            model = build_model(spec, train, seed, without_entanglement(circuits_of(model)[0]))
        if self.is_reduced:
            model.preprocess = nn.Sequential()
        if model_name == CLASSICAL and self.kind in IMAGE_KINDS:
            model.network = _replace_quanvolutions(model.network, seed)
        elif model_name == CLASSICAL:
            input_count = infer(model.preprocess, train.inputs[:1]).shape[1]
            model.network = _build_matched_mlp(
                model.network, input_count, seed, spec.start == "suited"
            )
        return model


@torch.no_grad()
def _build_matched_mlp(
    hybrid: nn.Module, input_count: int, seed: int, copy_output_bias: bool
) -> nn.Module:
    """Build an MLP with one hidden layer, whose parameter count is closest to that of `hybrid`."""
    *_, bias = weights = list(hybrid.parameters())
    width = round((sum(map(torch.numel, weights)) - len(bias)) / (input_count + 1 + len(bias)))
    baseline = dense(
        input_count, len(bias), [max(width, 1)], negative_slope=_NEGATIVE_SLOPE, seed=seed
    )
    if copy_output_bias:  # The hybrid's bias encodes the class priors, which would favor it.
        baseline[-1].get_parameter("bias").copy_(bias)
    return baseline


def _replace_quanvolutions(hybrid: nn.Module, seed: int) -> nn.Module:
    """Return `hybrid` with each quanvolution replaced by a convolution of the same shape."""
    layers: list[nn.Module] = []
    for layer in hybrid.children():
        if isinstance(layer, Quanv2d):
            sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride
            convolution = create_seeded_layer(
                nn.Conv2d, *sizes, seed=np.random.default_rng([seed, 1])
            )
            layers += [convolution, nn.LeakyReLU(_NEGATIVE_SLOPE)]
        else:
            layers.append(layer)
    return nn.Sequential(*layers)


def _build_small_cnn(intensities: np.ndarray, output_count: int, seed: int) -> nn.Module:
    """Build three strided convolutions, followed by adaptive max pooling and a linear layer."""
    generator, (channels, *map_shape) = np.random.default_rng(seed), intensities.shape[1:]
    layers: list[nn.Module] = [
        Rescale(1 / float(intensities.std() or 1), float(intensities.mean()))
    ]
    for width in _CNN_CHANNELS:
        # A large image gets a large first stride, so that the cost of a step stays about constant.
        stride = max(
            math.ceil(max(map_shape) / _MAX_FEATURE_MAP_SIZE),
            1 + (max(map_shape) > 2 * _POOLED_MAP_SIZE),
        )
        padding = math.ceil(stride / 2)
        convolution = create_seeded_layer(
            nn.Conv2d, channels, width, 2 * padding + 1, stride, padding, seed=generator
        )
        layers += [convolution, nn.LeakyReLU(_NEGATIVE_SLOPE)]
        channels, map_shape = width, [math.ceil(size / stride) for size in map_shape]
    height, width = (min(size, _POOLED_MAP_SIZE) for size in map_shape)
    head = dense(channels * height * width, output_count, seed=generator)
    network: Any = nn.Sequential(*layers, nn.AdaptiveMaxPool2d((height, width)), *head)
    return network.to(memory_format=torch.channels_last)  # This layout is faster on a CPU.
