"""A network with its preprocessing, postprocessing and decision rule, and batched inference."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from itertools import chain
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from qhybrid.data.schema import Schema
from qhybrid.files.stored_names import stored_as
from qhybrid.models.sample_hashes import SampleHashes
from qhybrid.models.workload import limit_model_threads

_MAX_VALUES_PER_BATCH = 2**22

batch_progress_callback: ContextVar[Callable[[int, int], None] | None] = ContextVar(
    "on_batch", default=None
)
"""Called by `infer` with the completed and the total number of batches, for a progress bar."""


@stored_as("Predictor", "network schema preprocess postprocess memory offsets ranges")
class Predictor(nn.Module):
    """Maps raw images or rows to logits or, for regression, to values `(n, 1)`.

    Args:
        network: The trainable module.
        schema: The shape or columns of the inputs, and the labels.
        preprocess: Fitted scalers and reducers. They stay frozen.
        postprocess: Converts the output of a regression to the target's units.
        memory: The hashes of the training samples, if available.
        offsets: The decision rule: the offset added to each class's logit before the argmax.
        ranges: The minimum and maximum training value of each feature, `(2, features)`.
    """

    def __init__(
        self,
        network: nn.Module,
        schema: Schema,
        preprocess: nn.Module | None = None,
        postprocess: nn.Module | None = None,
        memory: SampleHashes | None = None,
        offsets: np.ndarray | None = None,
        ranges: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.preprocess = nn.Sequential() if preprocess is None else preprocess
        self.preprocess.requires_grad_(False).eval()
        self.network = network
        self.postprocess = postprocess
        self.schema = schema
        self.memory, self.offsets, self.ranges = memory, offsets, ranges

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the network. The preprocessing stays in evaluation mode.

        Args:
            mode: True for training, False for evaluation.
        """
        super().train(mode)
        self.preprocess.eval()
        return self

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        """Preprocess raw samples into the inputs of `network`.

        Args:
            inputs: Raw samples, `(n, *schema.input_shape)`.
        """
        if inputs.shape[1:] != self.schema.input_shape:
            expected_shape = ", ".join(map(str, self.schema.input_shape))
            raise ValueError(
                f"inputs must have shape (n, {expected_shape}), got {tuple(inputs.shape)}"
            )
        return self.preprocess(inputs).to(next(self.network.parameters()).dtype)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Compute logits `(n, classes)`, or regression values `(n, 1)`.

        Args:
            inputs: Raw samples, `(n, *schema.input_shape)`.
        """
        outputs = self.network(self.features(inputs))
        return outputs if self.postprocess is None else self.postprocess(outputs)

    def predict(self, inputs: ArrayLike) -> np.ndarray:
        """Predict the original labels, or regression values, `(n,)`.

        Args:
            inputs: Raw samples, `(n, *schema.input_shape)`.
        """
        return self.decode(infer(self, inputs))

    def decode(self, outputs: ArrayLike) -> np.ndarray:
        """Convert outputs to the original labels, or to regression values, `(n,)`.

        Args:
            outputs: The result of `forward`.
        """
        outputs, labels = np.asarray(outputs), self.schema.labels
        if len(invalid_indices := np.flatnonzero(~np.isfinite(outputs).all(1))):
            raise ValueError(f"the sample at index {invalid_indices[0]} gives NaN or infinity")
        if labels is None:
            return outputs[:, 0]
        is_mixed = len(set(map(type, labels))) > 1
        return np.array(labels, dtype=object if is_mixed else None)[self.choose(outputs)]

    def choose(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the decision rule, and return the class index of each sample.

        Args:
            outputs: Logits, `(n, classes)`.
        """
        return (outputs if self.offsets is None else outputs + self.offsets).argmax(1)


def as_tensor(values: ArrayLike) -> torch.Tensor:
    """Convert `values` to a tensor, sharing memory if the array is writable and C-contiguous."""
    if isinstance(values, torch.Tensor):
        return values
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def get_model_device(model: nn.Module) -> torch.device:
    """Return the device of the first parameter or buffer of `model`, or else the CPU."""
    first_tensor = next(chain(model.parameters(), model.buffers()), None)
    return torch.device("cpu") if first_tensor is None else first_tensor.device


def move_to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move `values` from the CPU to `device`. A tensor on an accelerator is never moved."""
    return values.to(device) if values.is_cpu and device.type != "cpu" else values


def split_inference_batches(
    inputs: ArrayLike, batch_size: int | None = None
) -> tuple[torch.Tensor, ...]:
    """Split `inputs` into batches, by default large ones, so that a device gets few requests."""
    samples = as_tensor(inputs)
    return samples.split(
        batch_size or max(1, _MAX_VALUES_PER_BATCH // math.prod(samples.shape[1:]))
    )


def infer(model: nn.Module, inputs: ArrayLike, batch_size: int | None = None) -> np.ndarray:
    """Compute a model's outputs in evaluation mode, without gradients.

    Args:
        model: Any torch module. Its training mode is restored afterwards.
        inputs: Samples along the first axis. They are moved to the model's device.
        batch_size: The number of samples in each call. Default: about 4 million input values.
    """
    was_training, batches, outputs = model.training, split_inference_batches(inputs, batch_size), []
    device = get_model_device(model)
    try:
        model.eval()
        with torch.no_grad(), limit_model_threads(model, batches[0].shape):
            for batch in batches:
                outputs.append(model(move_to_device(batch, device)))
                if report_progress := batch_progress_callback.get():
                    report_progress(len(outputs), len(batches))
        return torch.cat(outputs).numpy(force=True)
    finally:
        model.train(was_training)
