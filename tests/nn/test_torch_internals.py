"""A failure here means that torch has changed a private API: update nn/torch_internals.py."""

import pytest
import torch
from torch.autograd import forward_ad

from qhybrid.nn import torch_internals as internals


def observe_backward(inspect_gradient, grad_output, **options):
    observations, leaf = [], torch.ones(2, requires_grad=True)
    outputs = leaf.sin()
    outputs.grad_fn.register_prehook(
        lambda gradients: observations.append(inspect_gradient(gradients[0]))
    )
    torch.autograd.grad(outputs, leaf, grad_output, **options)
    return observations[0], outputs.grad_fn


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad, torch.func.jacfwd])
def test_transforms_are_detected(transform):
    observations = []
    transform(lambda x: observations.append(internals.is_in_transform()) or x.sum())(torch.ones(2))
    assert observations == [True]
    assert not internals.is_in_transform()


def test_batched_gradients_are_detected():
    assert observe_backward(internals.is_batched_gradient, torch.eye(2), is_grads_batched=True)[0]
    assert not observe_backward(internals.is_batched_gradient, torch.ones(2))[0]


def test_forward_mode_is_detected():
    with forward_ad.dual_level():
        assert internals.is_in_forward_mode()
    assert not internals.is_in_forward_mode()


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_are_detected(kind):
    layer = torch.nn.ReLU()
    with getattr(layer, f"register_{kind}_hook")(print):
        assert internals.has_hooks(layer)
    assert not internals.has_hooks(layer)


def test_current_autograd_node_is_returned():
    actual, node = observe_backward(lambda _: internals.get_current_autograd_node(), torch.ones(2))
    assert actual is node
    assert internals.get_current_autograd_node() is None


def test_tree_leaves_flattens_containers():
    assert internals.tree_leaves({"a": (1, [2]), "b": 3}) == [1, 2, 3]


def test_dispatch_mode_intercepts_operations():
    observations, values = [], torch.ones(2)

    class RecordingMode(internals.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            observations.append(func)
            return func(*args)

    with RecordingMode():
        values.sin()
    assert observations == [torch.ops.aten.sin.default]


def test_tensor_predicates_inside_nested_transforms():
    observations, constant = [], torch.ones(2)

    def record_flags(x, y):
        observations.append(
            [
                (internals.is_innermost_batched(t), internals.may_require_grad(t))
                for t in (y, constant)
            ]
        )
        return (x * y).sum()

    torch.func.vmap(record_flags)(constant, constant)
    torch.func.vmap(torch.func.grad(record_flags))(constant, constant)
    torch.func.grad(lambda y: torch.func.grad(record_flags)(constant, y).sum())(constant)
    expected = [(True, False), (False, False), (False, True)]
    assert observations == [[flags, (False, False)] for flags in expected]


def test_outer_tangents_propagate_through_custom_jvp():
    class Sine(torch.autograd.Function):
        forward = staticmethod(lambda x: x.sin())
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_forward(*inputs))

        @staticmethod
        def jvp(ctx, tangent):
            with internals.enable_outer_tangents(*ctx.saved_tensors) as x:
                return x.cos() * tangent

    one = torch.ones(())
    _, actual = torch.func.jvp(
        lambda x: torch.func.jvp(Sine.apply, (x,), (one,))[1], (one,), (one,)
    )
    assert actual == -one.sin()
