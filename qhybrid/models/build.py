"""Building a network from a `ModelSpec` and the shape of the data."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from qhybrid import circuits
from qhybrid.models.classical import dense, matched_cnn, random_dense
from qhybrid.models.default_architecture import initialize_nearly_linear
from qhybrid.models.hybrid import (
    hybrid_dense,
    qnn_classifier,
    quanv_mlp,
    quanvolution,
    uses_inputs_as_angles,
)
from qhybrid.models.layers import ImageShape, Rescale, Seed, pad_to_fit
from qhybrid.models.max_pool_head import build_max_pool_head
from qhybrid.models.spec import Kind, ModelSpec
from qhybrid.program import QNN, lower

IMAGE_KINDS = ("quanv", "qccnn", "cnn")

_DEFAULT_HIDDEN_WIDTHS = (64,)
_MAX_OVERLAPPING_PATCHES = 200  # Per image.
_MAX_POSITIONS = 100  # Per feature map, after pooling.


def build_image_network(
    spec: ModelSpec, kind: Kind, shape: ImageShape, num_outputs: int, seed: Seed, qnn: QNN | None
) -> nn.Module:
    """Build a network for pixel intensities in [0, 1]. `qnn`, if given, replaces `spec.circuit`."""
    if kind == "cnn":
        options = {"kernel_size": spec.kernel_size or 2, "layers": spec.layers or 1}
        return matched_cnn(shape, num_outputs, **options, bias=spec.bias, seed=seed)
    kernel_size, qnn = resolve_patch_circuit(spec, kind, shape, qnn)
    stride = spec.stride or kernel_size
    if kind == "quanv" and spec.stride is None and spec.kernel_size is None:
        # Small images have too few patches, unless these overlap.
        half_stride = math.ceil(kernel_size / 2)
        if math.prod(pad_to_fit(shape, kernel_size, half_stride)[1]) <= _MAX_OVERLAPPING_PATCHES:
            stride = half_stride
    patch_options: dict[str, Any] = {
        "kernel_size": kernel_size,
        "stride": stride,
        "filters": spec.filters,
        "trainable": not spec.frozen,
        "seed": np.random.default_rng(seed),
    }
    if spec.head == "peaks":
        network, map_shape = quanvolution(shape, qnn, **patch_options)
        return network.extend(build_max_pool_head(map_shape, num_outputs, patch_options["seed"]))
    _, grid = pad_to_fit(shape, kernel_size, stride)
    pool = math.ceil(math.sqrt(math.prod(grid) / _MAX_POSITIONS)) if kind == "quanv" else 1
    default_hidden = _DEFAULT_HIDDEN_WIDTHS if kind == "quanv" else ()
    hidden = default_hidden if spec.hidden is None else spec.hidden
    return quanv_mlp(
        shape, num_outputs, qnn, pool=spec.pool or pool, hidden=hidden, **patch_options
    )


def resolve_patch_circuit(
    spec: ModelSpec, kind: Kind, shape: ImageShape, qnn: QNN | None = None
) -> tuple[int, QNN]:
    """Return the kernel size and the circuit that encodes one patch."""
    name = spec.circuit or ("alam_filter" if kind == "quanv" else "basilewitsch_filter")
    if qnn is None and Path(name).is_absolute():
        qnn = _create_circuit(spec, name, 0, 0)
    if qnn is not None:
        return spec.kernel_size or max(1, math.isqrt(qnn.num_inputs // shape[0])), qnn
    is_dense = name.replace("-", "_").startswith("alam_filter")
    is_large = is_dense and shape[0] == 1 and max(shape[1:]) >= 14
    kernel_size = spec.kernel_size or (4 if is_large else 2)
    pixel_count = shape[0] * kernel_size**2
    qubit_count = max(min(pixel_count, 4), math.ceil(pixel_count / 4)) if is_dense else pixel_count
    return kernel_size, _create_circuit(spec, name, pixel_count, qubit_count)


def build_tabular_network(
    spec: ModelSpec, kind: Kind, num_inputs: int, num_outputs: int, seed: Seed, qnn: QNN | None
) -> nn.Module:
    """Build a network for scaled features. For the kind "qnn", they must lie in [-1, 1]."""
    if kind == "random-dense":
        return random_dense(num_inputs, num_outputs, seed=seed)
    if kind in ("linear", "mlp"):
        hidden = _DEFAULT_HIDDEN_WIDTHS if spec.hidden is None else spec.hidden
        return dense(num_inputs, num_outputs, hidden if kind == "mlp" else (), seed=seed)
    if kind == "hybrid":
        qubit_count = spec.qubits or min(max(4, num_outputs.bit_length() + 2), 8)
        qnn = qnn or _create_circuit(spec, spec.circuit or "sel", None, qubit_count)
        generator, trainable = np.random.default_rng(seed), not spec.frozen
        network = hybrid_dense(num_inputs, num_outputs, qnn, trainable=trainable, seed=generator)
        if spec.start == "suited":
            initialize_nearly_linear(network, generator)
        return network
    name = spec.circuit or "alam_classifier"
    padding_count = 0 if qnn else _count_padding_amplitudes(spec.options_for(name), num_inputs)
    qnn = qnn or _create_circuit(spec, name, num_inputs + padding_count, num_inputs)
    if qnn.num_inputs != num_inputs + padding_count:
        raise ValueError(
            f"the circuit takes {qnn.num_inputs} inputs, but the data has {num_inputs} features; "
            f"reduce them with components = {qnn.num_inputs}"
        )
    scaling: nn.Module | None = Rescale(math.pi / 2) if uses_inputs_as_angles(qnn) else None
    if any("input" in encoding.roles for encoding in lower(qnn).angles.encodings):
        # Samples x and -x would encode the same state, so one amplitude is made positive.
        is_last_input = np.arange(qnn.num_inputs) == qnn.num_inputs - 1
        scaling = nn.Sequential(
            nn.ZeroPad2d((0, padding_count, 0, 0)), Rescale(1.0, -2.0 * is_last_input)
        )
    return qnn_classifier(qnn, num_outputs, reducer=scaling, trainable=not spec.frozen, seed=seed)


def _create_circuit(spec: ModelSpec, source: str, num_inputs: int | None, num_qubits: int) -> QNN:
    """Load a circuit file, or build a library circuit with the given sizes as defaults."""
    options = spec.options_for(source)
    if Path(source).is_absolute():
        if options:
            raise ValueError(f"{', '.join(options)} applies to a library circuit, not to a file")
        qnn = circuits.load(source, spec.inputs)
        if not qnn.num_inputs:
            names = ", ".join(weight.name for weight in qnn.weights[:8]) or "none"
            raise ValueError(
                f"{Path(source).name} takes no inputs, so it could learn nothing. Parameters named "
                f"x, x0, x[0], input* or feature* are inputs, and it has: {names}. Rename "
                "some, or list them with --inputs"
            )
        return qnn
    if spec.inputs is not None:
        raise ValueError(
            "inputs applies to a circuit file, not to a library circuit; "
            f"got inputs={spec.inputs!r} with circuit={source!r}"
        )
    name = source.partition(":")[0]
    default_options = circuits.default_options(name)
    if "encoding" in options and num_inputs is not None:
        encoding_width = circuits.build(name, num_qubits=1, encoding=options["encoding"]).num_inputs
        num_qubits = math.ceil(num_inputs / encoding_width)
    if options.get("embedding") == "amplitude" and num_inputs is not None:
        num_qubits = max((num_inputs - 1).bit_length(), 1)
    if "num_qubits" in default_options:
        num_qubits = _parse_qubit_count(options.setdefault("num_qubits", num_qubits))
    if "num_inputs" in default_options and (
        num_inputs is not None or "num_qubits" not in default_options
    ):
        options.setdefault("num_inputs", num_inputs or num_qubits)
    if "encoding" in default_options and num_inputs is not None:
        # Spread the inputs over all qubits.
        inputs_per_qubit = math.ceil(num_inputs / num_qubits)
        options.setdefault("encoding", inputs_per_qubit if inputs_per_qubit <= 4 else 6)
    return circuits.build(name, **options)


def _count_padding_amplitudes(options: dict[str, Any], num_inputs: int) -> int:
    """Return 1 if a constant amplitude fits, which preserves the norm of a sample; otherwise 0."""
    has_capacity = (
        _parse_qubit_count(options.get("num_qubits", num_inputs)) >= num_inputs.bit_length()
    )
    return int(
        options.get("embedding") == "amplitude" and has_capacity and "num_inputs" not in options
    )


def _parse_qubit_count(value: Any) -> int:
    """Convert `value` to a qubit count, or to 1 if it is invalid, which the builder reports."""
    return max(int(value), 1) if str(value).isdecimal() else 1
