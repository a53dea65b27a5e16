"""A Program's angle map in torch operations, so that autograd applies the chain rule for it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from qhybrid.engine.angle_evaluation import AngleEvaluator
from qhybrid.nn.torch_internals import is_in_forward_mode, is_in_transform, may_require_grad
from qhybrid.program.amplitudes import compute_encoding_columns
from qhybrid.program.angles import UNIT_VECTOR, VECTOR_KINDS, AngleMap, Encoding, Formula
from qhybrid.program.expressions import UNARY, Tree, collect_leaves, evaluate_tree, get_operations

# Scaling pixels can overshoot 1 by a few float32 roundings.
_DOMAIN_TOLERANCE = 1e-6
# Up to this norm, the powers in a second derivative stay within the range of float32.
_MAX_SAFE_NORM = 1e6


class _InverseTrig(torch.autograd.Function):
    """arcsin or arccos. The infinite derivative at +-1 is replaced by 0, as for a clamp."""

    @staticmethod
    def forward(ctx: Any, function: Callable, sign: int, values: Tensor) -> Tensor:
        ctx.sign = sign
        ctx.save_for_backward(values)
        return _apply_within_domain(function, values)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, None, Tensor]:
        (values,) = ctx.saved_tensors
        radicand = (1 - values) * (1 + values)
        return (
            None,
            None,
            grad_output * ctx.sign * torch.where(radicand > 0, radicand, torch.inf).rsqrt(),
        )


def _apply_within_domain(function: Callable, values: Tensor) -> Tensor:
    # Pixels are nearly always in range, and on the CPU a range check is cheaper than clamping.
    if values.is_cpu and values.numel() and max(map(abs, map(float, values.aminmax()))) <= 1:
        return function(values)
    return function(_clamp_rounding_errors(values))


def _clamp_rounding_errors(values: Tensor) -> Tensor:
    return torch.where(values.abs() <= 1 + _DOMAIN_TOLERANCE, values.clamp(-1, 1), values)


def _apply_inverse_trig(function: Callable, sign: int, values: Tensor) -> Tensor:
    if is_in_transform() or is_in_forward_mode():
        # The equivalent in built-in operations, which are slower but which `torch.func` supports.
        is_interior, boundary_values = (
            values.abs() < 1,
            function(_clamp_rounding_errors(values.detach())),
        )
        return torch.where(
            is_interior, function(torch.where(is_interior, values, 0)), boundary_values
        )
    if values.requires_grad:
        return _InverseTrig.apply(function, sign, values)
    return _apply_within_domain(function, values)


def _compute_power(base: Any, exponent: Any) -> Tensor:
    """Compute `base**exponent`, replacing the infinite derivative of a root at 0 by 0."""
    if not (isinstance(base, Tensor) and may_require_grad(base)):
        return base**exponent
    is_singular = (base == 0) & (exponent < 1)
    return torch.where(
        is_singular, (base**exponent).detach(), torch.where(is_singular, 1, base) ** exponent
    )


_OPERATIONS: dict[str, Any] = get_operations(torch) | {
    "pow": _compute_power,
    "arcsin": partial(_apply_inverse_trig, torch.asin, 1),
    "arccos": partial(_apply_inverse_trig, torch.acos, -1),
}


def compute_columns(angles: AngleMap, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the row columns and the shared columns, shaped like `inputs` and like `weights`.

    Args:
        angles: The Program's angle map.
        inputs: `(..., num_inputs)`. With groups of weights, the first axis has size `groups` or 1.
        weights: `(num_weights,)`, or `(groups, num_weights)`.
    """
    return (
        _concatenate_formulas(angles.row_formulas, inputs, inputs, weights),
        _concatenate_formulas(angles.shared_formulas, weights, None, weights),
    )


def _add_group_axis(inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Reshape `inputs` to `(groups or 1, rows, n)`, and `weights` to `(groups, m)`."""
    if weights.dim() == 1:
        inputs, weights = inputs[None], weights[None]
    return inputs.reshape(len(inputs), inputs.shape[1:-1].numel(), inputs.shape[-1]), weights


def compute_slot_angles(angles: AngleMap, inputs: Tensor, weights: Tensor) -> Tensor:
    """Compute the angle of each slot, `(..., num_slots)`.

    Args:
        angles: The Program's angle map.
        inputs: `(..., num_inputs)`. With groups of weights, the first axis has size `groups` or 1.
        weights: `(num_weights,)`, or `(groups, num_weights)`.
    """
    batch_shape = weights.shape[:-1] + inputs.shape[weights.dim() - 1 : -1]
    inputs, weights = _add_group_axis(inputs, weights.to(inputs))
    rows, shared = compute_columns(angles, inputs, weights)
    slot_angles = AngleEvaluator(angles, rows.device).compute_angles(rows, shared[:, None])
    return slot_angles.reshape(*batch_shape, len(angles.terms))


def compute_unit_vectors(encoding: Encoding, inputs: Tensor, weights: Tensor) -> Tensor:
    """Normalize the amplitudes, with the batch axes of the slot angles. Zero rows stay zero."""
    if weights.dim() == 2:
        weights = weights.reshape(len(weights), *[1] * (inputs.dim() - 2), weights.shape[1])
    amplitudes = _compute_amplitudes(encoding, inputs, weights.to(inputs))
    normalized = compute_encoding_columns(UNIT_VECTOR, amplitudes, torch)
    return normalized * (amplitudes != 0).any(-1, keepdim=True)


def create_invalid_angle_error(angles: AngleMap, inputs: Tensor, weights: Tensor) -> ValueError:
    """Create the error that names the input or weight that causes a NaN or infinite angle."""
    inputs, weights = _add_group_axis(inputs.detach(), weights.detach())
    weights = weights[:, None]
    names = {"input": angles.input_names, "weight": angles.weight_names}
    values = {"input": inputs, "weight": weights}

    def describe_value(role: str, column: int, group: int, row: int) -> str:
        tensor = values[role]
        value = tensor[min(group, len(tensor) - 1), row if role == "input" else 0, column]
        location = f" in row {row}" if role == "input" else ""
        return f"{role} {names[role][column]} is {value:.8g}{location}".replace("is nan", "is NaN")

    for role, tensor in values.items():
        for group, row, column in (~tensor.isfinite()).nonzero()[:1].tolist():
            return ValueError(f"{describe_value(role, column, group, row)}; it must be finite")
    scalar_formulas = [
        f for f in angles.row_formulas + angles.shared_formulas if f.tree[0] not in VECTOR_KINDS
    ]
    for formula in scalar_formulas + [
        f for encoding in angles.encodings for f in encoding.formulas
    ]:
        results = _evaluate_tree(formula.tree, inputs, weights)
        for group, row, column in (~results.isfinite()).nonzero()[:1].tolist():
            tree = formula.columns[column]
            descriptions = " and ".join(
                describe_value(r, c, group, row) for r, c in sorted(collect_leaves(tree))
            )
            return ValueError(
                f"{descriptions}, outside the domain of {_format_expression(tree, names)}"
            )
    return ValueError(f"an angle is too large for {inputs.dtype} to resolve; scale the inputs down")


def _concatenate_formulas(
    formulas: Sequence[Formula], template: Tensor, inputs: Tensor | None, weights: Tensor
) -> Tensor:
    if not formulas:
        return template[..., :0]
    if len(formulas) == 1 and formulas[0].tree[0] in ("input", "weight"):
        return template
    if inputs is not None and weights.dim() == 2:
        weights = weights.reshape(len(weights), *[1] * (inputs.dim() - 2), weights.shape[1])
    results = [_evaluate_tree(formula.tree, inputs, weights) for formula in formulas]
    if len(results) == 1:
        return results[0]
    if inputs is not None and weights.dim() > 1:
        group_count = max(len(result) for result in results)
        results = [result.expand(group_count, *result.shape[1:]) for result in results]
    return torch.cat(results, dim=-1)


def _evaluate_tree(tree: Tree, inputs: Any, weights: Tensor) -> Any:
    if tree[0] in VECTOR_KINDS:
        amplitudes = _compute_amplitudes(tree[1], inputs, weights)
        if (
            tree[0] == UNIT_VECTOR
            and amplitudes.is_cpu
            and amplitudes.numel()
            and not is_in_transform()
        ):
            # Norms are nearly always moderate, and checking them is cheaper than the overflow-safe
            # normalization.
            norms = torch.linalg.vector_norm(amplitudes, dim=-1, keepdim=True)
            min_norm, max_norm = norms.detach().aminmax()
            if min_norm.item() > 1 / _MAX_SAFE_NORM and max_norm.item() < _MAX_SAFE_NORM:
                return amplitudes / norms
        return compute_encoding_columns(tree[0], amplitudes, torch)
    leaves = {
        "input": partial(_select_columns, inputs),
        "weight": partial(_select_columns, weights),
    }
    return evaluate_tree(tree, _OPERATIONS | leaves)


def _compute_amplitudes(encoding: Encoding, inputs: Tensor | None, weights: Tensor) -> Tensor:
    parts = [_evaluate_tree(formula.tree, inputs, weights) for formula in encoding.formulas]
    if encoding.constants:
        parts.append(weights.new_tensor(encoding.constants))
    if inputs is None or len(parts) > 1:
        shapes = [part.shape[:-1] for part in parts]
        batch_shape = torch.broadcast_shapes(weights.shape[:-1], *shapes)
        parts = [torch.cat([part.expand(*batch_shape, part.shape[-1]) for part in parts], -1)]
    return _select_columns(parts[0], encoding.column_indices)


def _select_columns(source: Tensor, columns: tuple[int, ...]) -> Tensor:
    indices = _get_index_tensor(columns, source.shape[-1], source.device)
    return source if indices is None else source.index_select(-1, indices)


@cache
def _get_index_tensor(columns: tuple[int, ...], width: int, device: torch.device) -> Tensor | None:
    # A tensor made in inference mode could not be saved for a later backward pass.
    with torch.inference_mode(False):
        return None if columns == tuple(range(width)) else torch.tensor(columns, device=device)


def _format_expression(tree: Tree, names: dict[str, tuple[str, ...]]) -> str:
    symbols = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}
    forms = {name: f"({{}} {symbol} {{}})" for name, symbol in symbols.items()}
    forms |= {name: name + "({})" for name in UNARY} | {"number": "{:g}"}
    operations: dict[str, Any] = {name: form.format for name, form in forms.items()}
    return evaluate_tree(
        tree, operations | {role: role_names.__getitem__ for role, role_names in names.items()}
    )
