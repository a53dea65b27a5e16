"""The private torch APIs that qhybrid uses. None of them has a public equivalent."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch._C import _functorch
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn.modules.module import _has_any_global_hook

# The public FlopCounterMode counts matrix products only, and cannot exclude a layer.
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode

# A model may return its tensors in any container that is registered with torch.
from torch.utils._pytree import tree_leaves

__all__ = [
    "TorchDispatchMode",
    "copy_tensors",
    "enable_outer_tangents",
    "get_current_autograd_node",
    "get_direct_apply",
    "has_hooks",
    "has_outer_hooks",
    "is_batched",
    "is_batched_gradient",
    "is_in_forward_mode",
    "is_in_transform",
    "is_innermost_batched",
    "may_require_grad",
    "require_eager_tensors",
    "run_eagerly",
    "to_plain_tensor",
    "tree_leaves",
]

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

# Whether a torch.func transform is active. Its tensors have no storage for kernels to read.
is_in_transform = torch._C._are_functorch_transforms_active

# Whether a gradient comes from `vectorize=True` or `is_grads_batched=True`, and so has no storage.
is_batched_gradient = _functorch.is_legacy_batchedtensor

# Copies a list of tensors into another in one launch.
copy_tensors = torch._foreach_copy_


def get_direct_apply(function: Any) -> Any:
    """Return `function.apply` without its Python check for transforms, for use outside them."""
    return super(torch.autograd.Function, function).apply


def to_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor` with contiguous storage that kernels can read, even after a transform."""
    tensor = _functorch.unwrap_if_dead(tensor)
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.resolve_neg().contiguous()


def require_eager_tensors(*tensors: Any) -> None:
    """Raise if torch is recording a graph, or if any of `tensors` has no data.

    Kernels write through pointers, so a recorded graph would return uninitialized memory. And
    `torch.export` patches `min` and `max`, which breaks Numba permanently if it is imported there.
    """
    if torch.compiler.is_dynamo_compiling():
        return  # Dynamo breaks the graph at code that it cannot record.
    is_traced = torch._C._is_tracing() or (
        is_in_torch_dispatch_mode() and (get_proxy_mode() or active_fake_mode())
    )
    if is_traced:
        raise NotImplementedError(
            "a quantum layer cannot run under torch.export, make_fx, torch.func.linearize or "
            "FakeTensorMode. Use torch.compile, or save the model with qh.save"
        )
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and (
            tensor.is_meta or (type(tensor) not in _PLAIN_TYPES and is_fake(tensor))
        ):
            raise NotImplementedError(
                "a quantum layer needs inputs and weights with data, got a "
                f"{'meta' if tensor.is_meta else 'fake'} tensor of shape {tuple(tensor.shape)}"
            )


def run_eagerly[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run outside `torch.compile`, and to reject any other tracing."""

    @wraps(function)
    def call_eagerly(*arguments: P.args, **options: P.kwargs) -> R:
        # Applying `disable` as a decorator would import Dynamo, which takes seconds.
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(call_eagerly)(*arguments, **options)
        require_eager_tensors(*arguments, *options.values())
        return function(*arguments, **options)

    return call_eagerly


def is_in_forward_mode() -> bool:
    """Return whether tensors may carry tangents, which kernels would silently drop."""
    return forward_ad._current_level >= 0


def is_innermost_batched(tensor: torch.Tensor) -> bool:
    """Return whether the innermost transform is a `vmap` over `tensor`, which has a fast path."""
    is_innermost = _functorch.maybe_get_level(tensor) == _functorch.maybe_current_level()
    return is_innermost and _functorch.is_batchedtensor(tensor)


def is_batched(tensor: torch.Tensor) -> bool:
    """Return whether any `vmap`, at any depth, maps over `tensor`."""
    while _functorch.is_gradtrackingtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return _functorch.is_batchedtensor(tensor)


def may_require_grad(tensor: torch.Tensor) -> bool:
    """Return whether `tensor` may be differentiated. An inner transform hides `requires_grad`."""
    while not tensor.requires_grad and _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.requires_grad or is_in_forward_mode()


@contextmanager
def enable_outer_tangents(saved: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield `saved` with the tangents of the outer transforms only, inside a function's `jvp`.

    Torch disables forward mode there, so `jacfwd` of `jacfwd` would silently return zeros.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield forward_ad.unpack_dual(saved).primal


def has_hooks(module: torch.nn.Module) -> bool:
    """Return whether `module` has hooks, which a fast path or a model file would lose."""
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def has_outer_hooks(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether there are global module hooks, or gradient hooks on `tensors`."""
    if _has_any_global_hook():
        return True
    return any(tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in tensors)


def get_current_autograd_node() -> Any:
    """Return the `ctx` of the autograd function whose backward pass is running, or None.

    It is the only way to learn which gradients Qiskit's `TorchConnector` needs from a network.
    """
    return torch._C._current_autograd_node()
