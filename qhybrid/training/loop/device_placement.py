"""The `gpu` setting, which moves a model to the GPU during training."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from qhybrid.models.predictor import get_model_device


def check_gpu() -> None:
    """Raise `RuntimeError` unless CUDA and Triton are available."""
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"gpu is set, but torch {torch.__version__} finds no CUDA device. It needs an NVIDIA "
            "GPU, its driver, and a CUDA build of torch"
        )
    if find_spec("triton") is None:
        raise RuntimeError(
            "gpu is set, but Triton is missing: install qhybrid with the extra [cuda]"
        )


@contextmanager
def use_gpu(enabled: bool, *objects: Any) -> Iterator[None]:
    """If `enabled`, keep the modules among `objects` on the GPU until the block ends."""
    original_devices = {}
    if enabled:
        check_gpu()
        original_devices = {
            item: get_model_device(item) for item in objects if isinstance(item, nn.Module)
        }
    moved_modules = [module for module, device in original_devices.items() if device.type == "cpu"]
    try:
        for module in moved_modules:
            module.cuda()
        yield
    finally:
        for module in moved_modules:
            module.cpu()
