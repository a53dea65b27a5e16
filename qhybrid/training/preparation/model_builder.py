"""Construction of a model from its spec, and the data-dependent defaults of its settings."""

import math
from typing import cast

import numpy as np
import torch
from torch import nn

from qhybrid.data import Dataset, Schema
from qhybrid.engine.thread_limits import limit_blas_threads
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.gradients.slot_dependencies import get_slot_dependencies
from qhybrid.models import ModelSpec, Predictor, circuits_of, infer
from qhybrid.models.build import IMAGE_KINDS, build_image_network, build_tabular_network
from qhybrid.models.default_architecture import resolve_default_circuit, resolve_wide_circuit
from qhybrid.models.fingerprinting import set_origin
from qhybrid.models.input_ranges import compute_input_ranges
from qhybrid.models.max_pool_head import Peaks
from qhybrid.models.pretrained import DEFAULT_BACKBONE, Pretrained
from qhybrid.models.sample_hashes import SampleHashes
from qhybrid.models.spec import Kind
from qhybrid.models.workload import MAX_SMALL_VALUES
from qhybrid.program import lower
from qhybrid.program.qnn import QNN
from qhybrid.training.preparation import preprocessing
from qhybrid.training.preparation.angle_scaling import (
    compute_row_norm,
    fit_angle_scaling,
    select_scaling_rows,
)
from qhybrid.training.preparation.penalty_search import select_penalty_factor
from qhybrid.training.spec import DEFAULT_STEP_COUNT, TrainingSpec

# 13x13 patches of the default backbone, which take 60% of the time of its own 16x16.
_BACKBONE_IMAGE_SIZE = 182

_DEFAULT_COMPONENT_COUNT = 8
_BASE_PENALTY = 0.15
_REFERENCE_FEATURES_PER_CLASS = 64
_HYBRID_LEARNING_RATE = 0.03
_STEPS_PER_SAMPLE = 0.4
_MAX_HYBRID_STEPS = 5000
_TARGET_BATCHES_PER_EPOCH = 40
_MIN_GROUPS_FOR_EARLY_STOPPING = 2000
_MIN_IMAGES_FOR_DENSE_HEAD = 10_000
_MAX_POOL_HEAD_PENALTY = 1.0


def build_model(
    spec: ModelSpec,
    train: Dataset,
    seed: int = 0,
    qnn: QNN | None = None,
    *,
    held_out: Dataset | None = None,
    weights: np.ndarray | None = None,
) -> Predictor:
    """Build an untrained network, behind preprocessing that is fitted on `train`.

    Args:
        spec: The kind of network and its sizes.
        train: The samples that scalers and reducers are fitted on. The model stores their hashes.
        seed: Seeds the weights.
        qnn: Replaces the circuit of `spec`.
        held_out: The test set, whose rows may equal training rows.
        weights: The weight of each training sample, `(samples,)`.
    """
    schema, generator = train.schema, np.random.default_rng(seed)
    spec = suit_model(spec, train, weights)
    if (kind := select_model_kind(spec, schema)) not in IMAGE_KINDS:
        if kind == "qnn" and qnn is not None and spec.components is None:
            spec = spec.model_copy(update={"components": qnn.num_inputs})
        with limit_blas_threads(is_small=train.inputs.size <= MAX_SMALL_VALUES):
            preprocess, width = fit_features(spec, kind, train, seed, weights)
        network = build_tabular_network(spec, kind, width, schema.num_outputs, generator, qnn)
        if spec.start == "suited" and kind == "hybrid" and schema.labels:
            _initialize_prior_bias(network, train, weights)
    else:
        assert schema.image_shape is not None
        preprocess = preprocessing.fit_intensity_scaler(train.inputs)
        network = build_image_network(
            spec, kind, schema.image_shape, schema.num_outputs, generator, qnn
        )
    _check_outputs_depend_on_inputs(network)
    postprocess = None if schema.labels else preprocessing.fit_target_scaler(train.targets, weights)
    sample_hashes = SampleHashes().add_split(train, held_out or train.take(slice(0)))
    model = Predictor(
        network,
        schema,
        preprocess,
        postprocess,
        sample_hashes,
        ranges=compute_input_ranges(train.inputs),
    )
    set_origin(model, compute_fingerprint(seed))
    return model


@torch.no_grad()
def _initialize_prior_bias(network: nn.Module, train: Dataset, weights: np.ndarray | None) -> None:
    """Set the output bias to the log class priors, so that the circuit need not learn them."""
    counts = np.bincount(train.targets, weights, train.schema.num_outputs)
    logits = np.log(np.maximum(counts, counts[counts > 0].min()))
    *_, bias = network.parameters()
    bias.copy_(torch.from_numpy(logits - logits.mean()))


def _check_outputs_depend_on_inputs(network: nn.Module) -> None:
    for program in map(lower, circuits_of(network)):
        slots = program.angles.slots_reading(inputs=True, weights=False)
        if not len(get_slot_dependencies(program).find_active_positions(slots)):
            raise ValueError(
                "no output of the circuit depends on its inputs, so it could learn nothing. "
                "Put the inputs in rotations that affect the measured qubits, such as ry"
            )


def select_model_kind(spec: ModelSpec, schema: Schema) -> Kind:
    """Return the model kind that `spec` names, or else the default for the data of `schema`."""
    default_kind: Kind = "quanv" if schema.image_shape else "hybrid"
    if schema.image_shape and spec.wide_qubits:
        default_kind = "qnn"  # a patch would leave most qubits without a pixel
    if spec.reducer or spec.components:
        default_kind = "hybrid" if spec.reducer == "pretrained" else "qnn"
    kind = spec.kind or default_kind
    spec.check_kind(kind)
    if kind in IMAGE_KINDS and schema.image_shape is None:
        raise ValueError(f"a model of kind {kind!r} needs images, but the data is a table")
    return kind


def fit_features(
    spec: ModelSpec, kind: Kind, train: Dataset, seed: int, weights: np.ndarray | None = None
) -> tuple[nn.Sequential, int]:
    """Fit the layers that scale and optionally reduce inputs; return them and their output width.

    Args:
        spec: The result of `suit_model`, which names the reducer.
        kind: The kind of the network that follows.
        train: The samples that the layers are fitted on.
        seed: Seeds the reducer.
        weights: The sample weights for means and variances.
    """
    width, is_image = math.prod(train.schema.input_shape), train.schema.image_shape is not None
    if not is_image and spec.reducer in ("autoencoder", "pretrained"):
        raise ValueError(
            f"the {spec.reducer} reducer needs images, but the data is a table; use pca"
        )

    # `layers` take `inputs`. A backbone precedes both, so that it runs only once.
    backbone_layers, inputs, reducer = nn.Sequential(), train.inputs, spec.reducer
    if reducer == "pretrained":
        backbone_layers = preprocessing.fit_intensity_scaler(inputs).append(
            create_pretrained_reducer(spec)
        )
        inputs, is_image, reducer = infer(backbone_layers, inputs), False, None
        width = inputs.shape[1]
    components = spec.components or min(
        width, spec.wide_qubits or spec.qubits or _DEFAULT_COMPONENT_COUNT
    )
    is_too_wide = (kind == "qnn" or spec.components) and components != width
    reducer = reducer or ("pca" if is_too_wide else None)

    if is_image:
        layers = preprocessing.fit_intensity_scaler(inputs)
    elif kind in ("hybrid", "qnn") and spec.start != "random":
        layers = nn.Sequential(preprocessing.fit_robust_scaler(inputs, weights))
    else:
        layers = nn.Sequential(preprocessing.fit_standard_scaler(inputs, weights))
    if reducer == "autoencoder":
        training = preprocessing.create_autoencoder_spec(seed)
        autoencoder, _ = preprocessing.fit_autoencoder(
            layers, inputs, components, spec.code, training
        )
        layers.append(autoencoder.get_submodule("encoder"))
    elif is_image:
        layers.append(nn.Flatten())
    if reducer == "pca":
        layers.append(preprocessing.fit_pca(layers, inputs, components, seed))
    if kind == "qnn":
        layers.append(preprocessing.fit_min_max_scaler(infer(layers, inputs)))
    elif reducer:
        layers.append(preprocessing.fit_standard_scaler(infer(layers, inputs), weights))
    if kind == "hybrid" and spec.start == "suited":
        rows = select_scaling_rows(len(inputs), seed)
        if is_image and not reducer:
            layers.append(preprocessing.fit_standard_scaler(infer(layers, inputs[rows])))
        layers.extend(fit_angle_scaling(infer(layers, inputs[rows]), train.targets[rows]))
    return backbone_layers.extend(layers), components if reducer else width


def create_pretrained_reducer(spec: ModelSpec) -> Pretrained:
    """Return the frozen backbone that `spec` names, or the default one."""
    name = spec.backbone or DEFAULT_BACKBONE
    return Pretrained(name, _BACKBONE_IMAGE_SIZE if name == DEFAULT_BACKBONE else None)


def suit_model(spec: ModelSpec, train: Dataset, weights: np.ndarray | None = None) -> ModelSpec:
    """Resolve the defaults of `spec`: its kind, a hybrid's start and circuit, and a quanv's head.

    Args:
        spec: The user's settings.
        train: The training samples.
        weights: The weight of each training sample.
    """
    kind, schema = select_model_kind(spec, train.schema), train.schema
    spec = resolve_wide_circuit(spec.model_copy(update={"kind": kind}))
    if kind == "quanv" and spec.head is None:
        is_small = schema.labels and len(train) < _MIN_IMAGES_FOR_DENSE_HEAD
        has_default_head_settings = spec.pool is None and spec.hidden is None
        return spec.model_copy(
            update={"head": "peaks" if is_small and has_default_head_settings else "dense"}
        )
    if kind != "hybrid" or spec.start == "random":
        return spec
    width = spec.components or math.prod(schema.input_shape)
    spec = resolve_default_circuit(
        spec, _count_weighted_samples(train, weights), width, schema.num_outputs
    )
    return spec.model_copy(update={"start": "suited"})


def suit_training(
    spec: TrainingSpec,
    model: Predictor,
    train: Dataset,
    steps: int = DEFAULT_STEP_COUNT,
    weights: np.ndarray | None = None,
) -> TrainingSpec:
    """Resolve every setting of `spec` that is None from the data, as `qhybrid train` does.

    Args:
        spec: The user's settings.
        model: The model to train.
        train: The training samples.
        steps: The target number of steps for a small data set.
        weights: The weight of each training sample.
    """
    first_layer, penalty = next(model.network.children(), None), 0.0
    is_hybrid = isinstance(first_layer, nn.Linear) and bool(circuits_of(model))
    # With no penalty, longer and faster training would only overfit.
    if is_hybrid and spec.penalty != 0:
        penalty = _compute_default_penalty(
            cast(nn.Linear, first_layer).in_features,
            train.schema,
            _count_weighted_samples(train, weights),
        )
        steps = max(steps, min(int(_STEPS_PER_SAMPLE * len(train)), _MAX_HYBRID_STEPS))
        hybrid_defaults: dict[str, float] = {"learning_rate": _HYBRID_LEARNING_RATE}
        if spec.epochs is None:
            # A small batch seldom holds a rare class, and a large one takes hardly longer.
            hybrid_defaults["batch_size"] = int(
                np.clip(len(train) // _TARGET_BATCHES_PER_EPOCH, 50, 200)
            )
        spec = spec.model_copy(update=hybrid_defaults | spec.model_dump(exclude_unset=True))
    group_count = train.num_groups
    if any(isinstance(layer, Peaks) for layer in model.network.children()):
        penalty = _round_penalty(_MAX_POOL_HEAD_PENALTY / math.sqrt(group_count))
    defaults = {
        "penalty": penalty,
        "early_stopping": spec.epochs is None and group_count >= _MIN_GROUPS_FOR_EARLY_STOPPING,
        "balanced": train.schema.labels is not None,
    }
    unset = {key: value for key, value in defaults.items() if getattr(spec, key) is None}
    spec = spec.model_copy(update=unset).resolved(len(train), steps)
    if is_hybrid and "penalty" in unset and spec.penalty_search:
        factor = select_penalty_factor(model, train, spec, weights)
        spec = spec.model_copy(update={"penalty": _round_penalty(penalty * factor)})
    return spec


def _compute_default_penalty(width: int, schema: Schema, sample_count: float) -> float:
    """Return a penalty that scales as the gradient noise: row norm over root of `sample_count`."""
    # Measured, not derived: with many features for each class, more gives better probabilities.
    factor = float(
        np.clip(
            math.sqrt(width / max(schema.num_outputs - 1, 1) / _REFERENCE_FEATURES_PER_CLASS), 1, 4
        )
    )
    if schema.labels is None:
        factor = max(factor, 2)  # the squared error is steeper than cross-entropy
    return _round_penalty(
        _BASE_PENALTY * factor * compute_row_norm(width) / math.sqrt(sample_count)
    )


def _round_penalty(penalty: float) -> float:
    """Round to 3 digits, so that fingerprints do not depend on the processor's rounding."""
    return float(f"{penalty:.3g}")


def _count_weighted_samples(train: Dataset, weights: np.ndarray | None) -> float:
    """Return the sum of `weights`, but at least the number of samples, in case they sum to 1."""
    return len(train) if weights is None else max(len(train), weights.sum())
