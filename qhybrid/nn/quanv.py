"""The quantum counterpart of `Conv2d`."""

from collections.abc import Sequence
from numbers import Integral

import torch
from numpy.typing import ArrayLike

from qhybrid.files.stored_names import stored_as
from qhybrid.gradients import Gradient
from qhybrid.nn.functional import expectation
from qhybrid.nn.module import QuantumModule, create_weight
from qhybrid.program import lower
from qhybrid.program.backend import Backend
from qhybrid.program.qnn import QNN

Size = int | Sequence[int]

# Overlapping patches are many times the size of their images, so they are processed in chunks.
_MAX_PATCH_VALUES_PER_CHUNK = 2**25


@stored_as("Quanv2d", "qnn kernel_size stride padding dilation filters")
class Quanv2d(QuantumModule):
    """Slides circuits over images: `(..., channels, H, W)` to `(..., out_channels, H', W')`.

    A circuit reads all channels of a patch, in the order of `torch.nn.functional.unfold`, so it
    needs `channels * kernel height * kernel width` inputs. Output channels are ordered by filter,
    then by observable.

    Args:
        qnn: One circuit, or several different ones.
        kernel_size: The height and width of a patch, or one number for both.
        stride: The distance between patches.
        padding: Zeros on each side, or `"valid"` or `"same"`, as in `Conv2d`.
        dilation: The distance between the pixels of a patch.
        filters: The number of copies of each circuit. `weight` has the shape
            `(filters, num_weights)`, with the weights of several circuits concatenated.
        initial_weights: The initial `weight`. Default: uniform in [0, 2 pi).
        seed: Seeds the default weights.
        backend: Where the circuits run. Default: the built-in exact engine.
        gradient: The gradient method, as in `QuantumLayer`.
        trainable: Whether `weight` requires a gradient.
    """

    weight: torch.nn.Parameter

    def __init__(
        self,
        qnn: QNN | Sequence[QNN],
        kernel_size: Size = 2,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        filters: int = 1,
        initial_weights: ArrayLike | None = None,
        seed: int | None = None,
        backend: Backend | None = None,
        gradient: Gradient | None = None,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(backend, gradient)
        self.qnns = tuple(qnn) if isinstance(qnn, Sequence) else (qnn,)
        self.programs = tuple(map(lower, self.qnns))
        self.kernel_size = _to_pair("kernel_size", kernel_size, minimum=1)
        self.stride = _to_pair("stride", stride, minimum=1)
        self.dilation = _to_pair("dilation", dilation, minimum=1)
        self.padding = (
            padding if isinstance(padding, str) else _to_pair("padding", padding, minimum=0)
        )
        if not isinstance(filters, Integral) or filters < 1:
            raise ValueError(f"filters must be a positive integer, got {filters!r}")
        self.filters: int = int(filters)
        self._spans: list[int] = [
            d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)
        ]
        self._margins: tuple[int, ...] = self._compute_margins()
        self.in_channels: int = self._infer_in_channels()
        self.out_channels: int = self.filters * sum(qnn.num_observables for qnn in self.qnns)
        shape = (self.filters, sum(qnn.num_weights for qnn in self.qnns))
        self.weight, self.origin = create_weight(shape, initial_weights, seed, trainable)

    def _compute_margins(self) -> tuple[int, int, int, int]:
        """Return the padding on the left, right, top and bottom."""
        if not isinstance(self.padding, str):
            return self.padding[1], self.padding[1], self.padding[0], self.padding[0]
        if self.padding == "valid":
            return 0, 0, 0, 0
        if self.padding != "same" or self.stride != (1, 1):
            raise ValueError(
                f"padding must be a size, 'valid', or 'same' with stride 1; "
                f"got {self.padding!r} with stride {self.stride}"
            )
        height, width = self._spans
        return (width - 1) // 2, width // 2, (height - 1) // 2, height // 2

    def _infer_in_channels(self) -> int:
        input_counts = sorted({qnn.num_inputs for qnn in self.qnns})
        if len(input_counts) != 1:
            raise ValueError(f"qnn must be circuits with one number of inputs, got {input_counts}")
        height, width = self.kernel_size
        channels, remainder = divmod(input_counts[0], height * width)
        if remainder or not channels:
            raise ValueError(
                f"a {height}x{width} kernel gives {height * width} inputs for each channel, "
                f"but the circuit takes {input_counts[0]}"
            )
        return channels

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Apply the circuits to each patch of each image.

        Args:
            images: `(..., in_channels, H, W)`.

        Returns:
            `(..., out_channels, H', W')`, with the dtype and the device of `images`.
        """
        if not isinstance(images, torch.Tensor):
            raise TypeError(f"images must be a tensor, got {type(images).__name__}")
        if images.dim() < 3 or images.shape[-3] != self.in_channels:
            raise ValueError(
                f"images must have shape (..., {self.in_channels}, height, width), since the "
                f"circuit takes {self.qnns[0].num_inputs} inputs from a "
                f"{self.kernel_size[0]}x{self.kernel_size[1]} kernel; got {tuple(images.shape)}"
            )
        patches = self._extract_patches(
            images.reshape(images.shape[:-3].numel(), *images.shape[-3:])
        )
        # A device gets all patches in one request, so that it can deduplicate and pack them.
        chunk_size = _MAX_PATCH_VALUES_PER_CHUNK // patches.shape[1:].numel()
        is_simulated = self.backend is None or self.backend.get_capabilities().has_tensor_simulator
        if is_simulated and len(patches) > chunk_size:
            maps = torch.cat(
                [self._apply_filters(chunk) for chunk in patches.split(max(chunk_size, 1))]
            )
        else:
            maps = self._apply_filters(patches)
        return maps.reshape(*images.shape[:-3], *maps.shape[1:])

    def _extract_patches(self, images: torch.Tensor) -> torch.Tensor:
        """Return a view `(images, channels, H', W', kernel height, kernel width)`."""
        if any(self._margins):
            images = torch.nn.functional.pad(images, self._margins)
        height, width = self._spans
        if images.shape[2] < height or images.shape[3] < width:
            raise ValueError(
                f"the kernel covers {height}x{width} pixels, but the padded images have only "
                f"{images.shape[2]}x{images.shape[3]}"
            )
        windows = images.unfold(2, height, self.stride[0]).unfold(3, width, self.stride[1])
        if self.dilation != (1, 1):
            windows = windows[..., :: self.dilation[0], :: self.dilation[1]]
        return windows

    def _apply_filters(self, patches: torch.Tensor) -> torch.Tensor:
        # Torch copies fast only along a long axis, so copy with the patch's pixels first, then view
        # them last.
        rows = patches.permute(1, 4, 5, 0, 2, 3).flatten(0, 2)[None].permute(0, 2, 3, 4, 1)
        weights: Sequence[torch.Tensor] = [self.weight]
        if len(self.qnns) > 1:
            weights = self.weight.split([qnn.num_weights for qnn in self.qnns], dim=1)
        maps = [
            expectation(program, rows, weight, self.backend, self.gradient)
            .permute(1, 0, 4, 2, 3)
            .flatten(1, 2)
            for program, weight in zip(self.programs, weights, strict=True)
        ]
        return torch.cat(maps, dim=1) if len(maps) > 1 else maps[0].contiguous()

    def extra_repr(self) -> str:
        """Format the circuits and the geometry for `repr`."""
        return (
            f"{', '.join(map(repr, self.qnns))}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"filters={self.filters}"
        )


def _to_pair(name: str, size: Size, *, minimum: int) -> tuple[int, int]:
    pair = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(pair) != 2 or not all(isinstance(n, Integral) and n >= minimum for n in pair):
        raise ValueError(f"{name} must be one or two integers of at least {minimum}, got {size!r}")
    return int(pair[0]), int(pair[1])
