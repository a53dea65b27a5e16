"""Numba kernels for the steps of small networks. The first axis of each array is the restart."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

# torch's defaults for Adam.
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8
# A dead unit's momentum would decay into denormal numbers, which are slow on many processors.
_MIN_MOMENTUM = 1e-30


def _compile_kernel(function: Callable[..., None]) -> Any:
    # Without reference counts, taking a row of an array costs nothing.
    options: Any = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        # No cache directory is writable.
        return njit(**options)(function)


@_compile_kernel
def apply_linear(inputs: Any, weight: Any, bias: Any, negative_slope: float, outputs: Any) -> None:
    """Apply a linear layer, then multiply its negative outputs by `negative_slope`."""
    copy_count, row_count, feature_count = inputs.shape
    for copy in range(copy_count):
        for unit in range(weight.shape[1]):
            for row in range(row_count):
                total = bias[copy, unit]
                for feature in range(feature_count):
                    total += inputs[copy, row, feature] * weight[copy, unit, feature]
                outputs[copy, row, unit] = total * (1.0 if total > 0 else negative_slope)


@_compile_kernel
def backpropagate_activation(outputs: Any, negative_slope: float, grad_output: Any) -> None:
    """Backpropagate `grad_output` through the activation, in place. Both arrays are flat."""
    for index in range(len(outputs)):
        grad_output[index] *= 1.0 if outputs[index] > 0 else negative_slope


@_compile_kernel
def accumulate_weight_gradients(
    inputs: Any, grad_output: Any, grad_weight: Any, grad_bias: Any
) -> None:
    """Add to the gradients of a linear layer's weight and bias."""
    copy_count, row_count, feature_count = inputs.shape
    for copy in range(copy_count):
        for row in range(row_count):
            for unit in range(grad_weight.shape[1]):
                factor = grad_output[copy, row, unit]
                grad_bias[copy, unit] += factor
                for feature in range(feature_count):
                    grad_weight[copy, unit, feature] += factor * inputs[copy, row, feature]


@_compile_kernel
def accumulate_input_gradients(weight: Any, grad_output: Any, grad_input: Any) -> None:
    """Add to the gradient of a linear layer's inputs."""
    copy_count, row_count, feature_count = grad_input.shape
    for copy in range(copy_count):
        for unit in range(weight.shape[1]):
            for row in range(row_count):
                factor = grad_output[copy, row, unit]
                for feature in range(feature_count):
                    grad_input[copy, row, feature] += factor * weight[copy, unit, feature]


@_compile_kernel
def compute_cross_entropy(logits: Any, classes: Any, loss_sums: Any, grad_logits: Any) -> None:
    """Add each row's loss to its copy's sum, and write the gradient of the batch's mean."""
    copy_count, row_count, class_count = logits.shape
    for copy in range(copy_count):
        for row in range(row_count):
            row_logits, row_gradient, target = (
                logits[copy, row],
                grad_logits[copy, row],
                classes[copy, row],
            )
            max_logit = row_logits[0]
            for index in range(class_count):
                max_logit = max(max_logit, row_logits[index])
            for index in range(class_count):
                row_gradient[index] = np.exp(row_logits[index] - max_logit)
            total = row_gradient[0]
            for index in range(1, class_count):
                total += row_gradient[index]
            loss_sums[copy] += np.log(total) + max_logit - row_logits[target]
            row_gradient[target] -= total
            scale = 1 / (total * row_count)
            for index in range(class_count):
                row_gradient[index] *= scale


@_compile_kernel
def apply_adam(
    weights: Any,
    gradients: Any,
    first_moments: Any,
    second_moments: Any,
    step: int,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Apply one Adam step to flat arrays, in place. `gradients` is not changed."""
    to_dtype = weights.dtype.type
    step_size, bias_correction = (
        to_dtype(learning_rate / (1 - _BETA1**step)),
        to_dtype((1 - _BETA2**step) ** -0.5),
    )
    for index in range(len(weights)):
        gradient = gradients[index] + to_dtype(weight_decay) * weights[index]
        mean = first_moments[index] + to_dtype(1 - _BETA1) * (gradient - first_moments[index])
        square = (
            to_dtype(_BETA2) * second_moments[index] + to_dtype(1 - _BETA2) * gradient * gradient
        )
        weights[index] -= (
            step_size * mean / (math.sqrt(square) * bias_correction + to_dtype(_EPSILON))
        )
        first_moments[index] = to_dtype(0) if abs(mean) < to_dtype(_MIN_MOMENTUM) else mean
        second_moments[index] = square
