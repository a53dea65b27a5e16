"""Deciding whether a model's torch operations are large enough for several threads."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import chain

from torch import nn

from qhybrid.engine.thread_limits import limit_torch_threads
from qhybrid.nn import QuantumModule
from qhybrid.program.backend import Backend

# At either limit, a pass takes about a millisecond on one thread.
MAX_SMALL_VALUES = 2**18
_MAX_SMALL_MULTIPLICATIONS = 2**24
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)


def is_simulated(model: nn.Module) -> bool:
    """Return whether every circuit of `model` runs on a backend that takes tensors."""
    backends = (layer.backend for layer in model.modules() if isinstance(layer, QuantumModule))
    return all(
        backend is None
        or (isinstance(backend, Backend) and backend.get_capabilities().has_tensor_simulator)
        for backend in backends
    )


def limit_model_threads(
    model: nn.Module, batch_shape: Sequence[int], copy_count: int = 1
) -> AbstractContextManager[None]:
    """Limit torch to one thread in the block if a batch is small. The engine keeps its threads.

    Args:
        model: Its tensor sizes determine the number of multiplications per sample.
        batch_shape: `(samples, ...)`.
        copy_count: The number of restarts that run as one batch.
    """
    position_count, multiplications = math.prod(batch_shape[2:]), 0
    for layer in model.modules():
        tensors = chain(layer.parameters(recurse=False), layer.buffers(recurse=False))
        size = sum(tensor.numel() for tensor in tensors if not nn.parameter.is_lazy(tensor))
        multiplications += size * (position_count if isinstance(layer, _CONVOLUTIONS) else 1)
    is_small = (
        copy_count * math.prod(batch_shape) <= MAX_SMALL_VALUES
        and copy_count * batch_shape[0] * multiplications <= _MAX_SMALL_MULTIPLICATIONS
    )
    # A device's journal identifies a request by its exact angles, so rounding must not change.
    return limit_torch_threads(is_small=is_small and is_simulated(model))
