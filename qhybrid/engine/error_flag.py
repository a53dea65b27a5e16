"""The flag through which a CUDA kernel reports invalid input without a device-to-host copy."""

from functools import cache

import numpy as np
import torch


@cache
def get_error_flag(thread: int, pinned: bool) -> tuple[torch.Tensor, np.ndarray]:
    """Return the host-memory flag of `thread`: a tensor for kernels, and an array for the host.

    Args:
        thread: The identifier of the thread that launches or replays the kernels.
        pinned: Whether to use pinned memory, which a GPU can access.
    """
    flag = torch.zeros(1, dtype=torch.int32, pin_memory=pinned, device="cpu")
    return flag, flag.numpy()
