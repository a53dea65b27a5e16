"""Any `NeuralNetwork` as a torch autograd function, through its `forward` and `backward`."""

import copy
from typing import Any, NoReturn

import numpy as np
import torch
from qiskit_machine_learning.connectors.torch_connector import _TorchNNFunction
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qhybrid.nn.torch_internals import is_in_transform

_REQUIREMENT_MESSAGE = (
    "need an EstimatorQNN or a SamplerQNN on the engine or a qhybrid backend, "
    "in qhybrid's TorchConnector, with dense outputs"
)


def run_with_jacobians(
    network: NeuralNetwork, inputs: Tensor, weights: Tensor, *, sparse: bool
) -> Tensor:
    """Run `network`, with first derivatives only, computed from its full Jacobians.

    Args:
        network: Any stock or qhybrid network.
        inputs: `(..., num_inputs)`.
        weights: `(num_weights,)`.
        sparse: Whether the outputs and gradients are sparse, as the stock connector makes them.

    Returns:
        `(..., *output_shape)`, with the dtype and the device of `inputs`.
    """
    if is_in_transform():
        raise NotImplementedError(f"the transforms of torch.func {_REQUIREMENT_MESSAGE}")
    if sparse:
        if inputs.dim() > 2:
            raise ValueError(
                "a sparse TorchConnector takes one batch dimension, got inputs of shape "
                f"{tuple(inputs.shape)}; flatten the input"
            )
        return _JacobianFunction.apply(inputs, weights, network, True).to(inputs.dtype)
    rows = inputs.reshape(inputs.shape[:-1].numel(), network.num_inputs)
    outputs = _JacobianFunction.apply(rows, weights, network, False)
    return outputs.reshape(*inputs.shape[:-1], *network.output_shape)


def raise_no_second_derivatives() -> NoReturn:
    """Raise the error for a network that provides only first derivatives."""
    raise NotImplementedError(f"second derivatives {_REQUIREMENT_MESSAGE}")


class _JacobianFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, network: Any, sparse: bool) -> Tensor:
        if sparse:
            outputs = _TorchNNFunction.forward(ctx, inputs, weights, network, True)
        else:
            outputs = _to_dense_tensor(network.forward(_to_array(inputs), _to_array(weights))).to(
                inputs
            )
        ctx.save_for_backward(inputs, weights)
        # The copy keeps this pass's estimator, even if `use_backend` ends before the backward pass.
        ctx.neural_network, ctx.sparse = copy.copy(network), sparse
        ctx.neural_network.input_gradients = ctx.needs_input_grad[0]
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        inputs, weights = ctx.saved_tensors
        with torch.no_grad():
            if ctx.sparse:
                input_gradient, weight_gradient, *_ = _TorchNNFunction.backward(ctx, grad_output)
                if input_gradient is not None and not inputs.is_leaf:
                    # Few layers take a sparse gradient.
                    input_gradient = input_gradient.to_dense()
            else:
                input_gradient, weight_gradient = _compute_vjp(
                    ctx.neural_network, inputs, weights, grad_output
                )
        guarded_gradients = [
            None
            if gradient is None
            else _SecondDerivativeGuard.apply(gradient, inputs, weights, grad_output)
            for gradient in (input_gradient, weight_gradient)
        ]
        return *guarded_gradients, None, None


class _SecondDerivativeGuard(torch.autograd.Function):
    """Connects a gradient to its sources, so that its derivative is an error and not zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> NoReturn:
        raise_no_second_derivatives()


def _compute_vjp(network: Any, inputs: Tensor, weights: Tensor, grad_output: Tensor) -> tuple:
    input_gradient, weight_gradient = (
        None
        if jacobian is None
        else torch.einsum("r...,r...p->rp", grad_output.cpu().double(), _to_dense_tensor(jacobian))
        for jacobian in network.backward(_to_array(inputs), _to_array(weights))
    )
    return (
        None if input_gradient is None else input_gradient.to(inputs),
        None if weight_gradient is None else weight_gradient.sum(0).to(weights),
    )


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def _to_dense_tensor(array: Any) -> Tensor:
    return torch.as_tensor(array.todense() if hasattr(array, "todense") else array).double()
