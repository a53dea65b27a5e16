"""Training steps replayed as a CUDA graph, which avoids the overhead of kernel launches.

The host does not wait for a replayed step. It reads the losses and the error flag several steps
later. After an error, it restores the state from before those steps and repeats them eagerly,
which raises the usual exception at the usual step.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qhybrid.engine.error_flag import get_error_flag
from qhybrid.nn.torch_internals import TorchDispatchMode, copy_tensors, tree_leaves
from qhybrid.training.loop.checkpoint import Progress
from qhybrid.training.loop.epochs import Samples
from qhybrid.training.steps.capture_check import CaptureChecker
from qhybrid.training.steps.eager import EagerStepper
from qhybrid.training.steps.optimizers import FunctionalOptimizer

logger = logging.getLogger(__name__)

_MAX_PENDING_STEPS = 32
_SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def create_stepper(
    compute_loss: Callable[[Samples], Tensor],
    optimizer: FunctionalOptimizer,
    progress: Progress,
    callables: Sequence[Any],
    buffers: Sequence[Tensor],
) -> EagerStepper:
    """Return a CUDA graph stepper if it is sure to equal an eager one, and otherwise an eager one.

    Args:
        compute_loss: As for `EagerStepper`.
        optimizer: Updates the weights.
        progress: Accumulates the losses.
        callables: The model and the custom loss, which are all user code in `compute_loss`.
        buffers: The tensors that a step may change, besides the weights and the optimizer state.
    """
    # Captures in different threads interfere with each other.
    is_main_thread = threading.current_thread() is threading.main_thread()
    device, *other_devices = {weight.device for weight in optimizer.weights}
    is_on_one_gpu = device.type == "cuda" and not other_devices
    if (
        is_on_one_gpu
        and optimizer.is_fused
        and is_main_thread
        and not torch.is_autocast_enabled("cuda")
    ):
        return CudaGraphStepper(
            compute_loss, optimizer, progress, CaptureChecker(callables), buffers
        )
    return EagerStepper(compute_loss, optimizer, progress)


@dataclass
class _CapturedStep:
    """A CUDA graph and its static tensors: the input batch, the loss and the gradients."""

    batch: Samples
    loss: Any = None
    gradients: Sequence[Tensor | None] = ()
    graph: Any = None


class CudaGraphStepper(EagerStepper):
    """Runs the first step eagerly. Each batch shape then gets one warm-up step and is captured.

    All of these are real training steps, so nothing runs twice. The arguments are those of
    `create_stepper`.
    """

    def __init__(
        self,
        compute_loss: Callable[[Samples], Tensor],
        optimizer: FunctionalOptimizer,
        progress: Progress,
        capture_checker: CaptureChecker,
        buffers: Sequence[Tensor],
    ) -> None:
        super().__init__(compute_loss, optimizer, progress)
        self._capture_checker, self._buffers = capture_checker, buffers
        self._stream = _get_side_stream(self._device)
        # The fused optimizers read a rate on the GPU as float32, whatever the weights are.
        self._learning_rate = torch.zeros((), dtype=torch.float32, device=self._device)
        _, self._error_flag = get_error_flag(threading.get_ident(), True)
        self._captured_steps: dict[torch.Size, _CapturedStep] = {}
        self._pending_steps: list[tuple[Samples, float, Tensor]] = []
        self._state: list[Tensor] = []
        self._saved_state: list[Tensor] = []
        self._is_eager = False

    def run_step(self, batch: Samples, learning_rate: float) -> None:
        """Enqueue one step on `batch` at `learning_rate`. It may be pending until `synchronize`."""
        learning_rate, shape = float(np.float32(learning_rate)), batch.inputs.shape
        captured_step = self._captured_steps.get(shape)
        if (
            not (captured_step and captured_step.graph)
            or len(self._pending_steps) == _MAX_PENDING_STEPS
        ):
            self.synchronize()
        # The caller's code runs only between synchronized steps.
        if (
            self._state
            and not (self._is_eager or self._pending_steps)
            and self._capture_checker.has_changed()
        ):
            self._fall_back_to_eager("the model or the loss was changed during training")
        if captured_step and not (self._is_eager or captured_step.graph):
            self._capture_graph(captured_step)
        if self._is_eager or not self._state:
            super().run_step(batch, learning_rate)
            if not self._is_eager:
                self._prepare_capture()
            return
        if not self._pending_steps:
            copy_tensors(self._saved_state, self._state)
            self._error_flag[0] = 0
        self._learning_rate.fill_(learning_rate)
        loss = (
            self._replay_graph(captured_step, batch) if captured_step else self._run_warm_up(batch)
        )
        if loss is not None:
            self._pending_steps.append((batch, learning_rate, loss))
        else:
            copy_tensors(self._state, self._saved_state)
            super().run_step(batch, learning_rate)

    def synchronize(self) -> None:
        """Wait for the GPU, then accumulate the pending steps' losses or raise their error."""
        if not (steps := self._pending_steps):
            return
        self._pending_steps = []
        losses = torch.stack([loss for *_, loss in steps]).tolist()
        if np.isfinite(losses).all() and not self._error_flag[0]:
            for (batch, *_), loss in zip(steps, losses, strict=True):
                self._accumulate_loss(loss, batch)
            return
        copy_tensors(self._state, self._saved_state)
        for batch, learning_rate, _ in steps:
            super().run_step(batch, learning_rate)

    def close(self) -> None:
        """Free the graphs now, since the garbage collector might do so during another capture."""
        # A traceback may keep a `_CapturedStep` alive.
        for captured_step in self._captured_steps.values():
            captured_step.graph = None
        self._captured_steps.clear()

    def _prepare_capture(self) -> None:
        """Allocate the saved state, once the first step has put the circuits' tables on the GPU."""
        if blocker := self._capture_checker.find_capture_blocker(self._optimizer.weights[0]):
            self._fall_back_to_eager(blocker)
            return
        mutable_tensors = (
            *self._optimizer.weights,
            *self._buffers,
            *tree_leaves(self._optimizer.state),
        )
        self._state = [tensor.detach() for tensor in mutable_tensors]
        self._saved_state = [torch.empty_like(tensor) for tensor in self._state]

    def _replay_graph(self, captured_step: _CapturedStep, batch: Samples) -> Tensor:
        for static_tensor, tensor in zip(
            captured_step.batch.get_tensors(), batch.get_tensors(), strict=True
        ):
            static_tensor.copy_(tensor.detach(), non_blocking=True)
        captured_step.graph.replay()
        # Each graph has its own gradient tensors, and a callback may read them.
        for weight, gradient in zip(self._optimizer.weights, captured_step.gradients, strict=True):
            if weight.grad is not gradient:
                weight.grad = gradient
        return captured_step.loss.clone()

    def _run_warm_up(self, batch: Samples) -> Tensor | None:
        """Run the step as it would be captured, since a failed capture can leave CUDA unusable.

        Return None if the existing graphs leave too little memory for it.
        """
        static_batch = Samples(
            *(tensor.detach().to(self._device, copy=True) for tensor in batch.get_tensors())
        )
        self._captured_steps[batch.inputs.shape] = _CapturedStep(static_batch)
        try:
            with self._use_side_stream(), _HostOperationDetector(self._device) as detector:
                loss = self._run_static_step(static_batch)
        except torch.OutOfMemoryError as error:
            self._fall_back_to_eager(str(error))
            return None
        if detector.operation:
            self._fall_back_to_eager(f"{detector.operation} needs the CPU")
        return loss

    def _capture_graph(self, captured_step: _CapturedStep) -> None:
        graph = torch.cuda.CUDAGraph()
        capture_context = partial(torch.cuda.graph, capture_error_mode="thread_local")
        try:
            # Torch selects other operations under a dispatch mode, so use that of the warm-up.
            with (
                self._use_side_stream(),
                capture_context(graph, stream=self._stream),
                _HostOperationDetector(self._device),
            ):
                captured_step.loss = self._run_static_step(captured_step.batch)
        except RuntimeError as error:  # such as too little memory; a capture changes no value
            self._fall_back_to_eager(str(error))
        else:
            captured_step.graph = graph
            captured_step.gradients = [weight.grad for weight in self._optimizer.weights]

    def _run_static_step(self, batch: Samples) -> Tensor:
        loss = self._compute_loss(batch)
        self._optimizer.step(loss, self._learning_rate)
        return loss.detach()

    @contextmanager
    def _use_side_stream(self) -> Iterator[None]:
        """Run the block on a side stream, since the default stream cannot be captured."""
        for weight in self._optimizer.weights:
            _reset_gradient_stream(weight)
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)

    def _fall_back_to_eager(self, reason: str) -> None:
        logger.info("steps are not replayed as a CUDA graph: %s", reason)
        self._is_eager = True
        self.close()


class _HostOperationDetector(TorchDispatchMode):
    """Records an operation that synchronizes or uses the CPU, which a replay would skip."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device, self.operation = device, None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Return False: no compiled code runs here, and importing Dynamo takes over a second."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor)]
        is_from_python = func is torch.ops.aten.lift_fresh.default
        is_on_other_device = any(tensor.device != self._device for tensor in tensors)
        if is_from_python or is_on_other_device or _SYNCHRONIZING_TAGS.intersection(func.tags):
            self.operation = func
        return result


@cache
def _get_side_stream(device: torch.device) -> Any:
    """Return one stream for all runs, since torch keeps a workspace for each stream it has used."""
    return torch.cuda.Stream(device)


def _reset_gradient_stream(weight: Tensor) -> None:
    """Detach the gradient of `weight` from the stream of an old output that the caller holds.

    Torch resets the gradient accumulator, and so its stream, when the weight's dtype changes.
    """
    values = weight.data
    weight.data = values.new_empty(0, dtype=torch.complex64)
    weight.data = values
