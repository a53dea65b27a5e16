"""The `callback(weights, loss)` of VQC and VQR, for optimizers that do not call it themselves."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from qiskit_machine_learning.algorithms import ObjectiveFunction


class ReportingObjective(ObjectiveFunction):
    """An objective function that calls `callback(weights, loss)`, if any, at each point."""

    def __init__(self, function: ObjectiveFunction, callback: Callable | None) -> None:
        super().__init__(function._X, function._y, function._neural_network, function._loss)
        self._function, self._callback = function, callback
        self._last_weights: Any = None

    def objective(self, weights: np.ndarray) -> float:
        """Compute and report the loss at `weights`."""
        loss = self._function.objective(weights)
        self._last_weights = np.array(weights)
        if self._callback is not None:
            self._callback(np.array(weights), loss)
        return loss

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """Compute the gradient at `weights`, and report the loss, which ADAM never evaluates."""
        if self._callback is not None and not np.array_equal(weights, self._last_weights):
            # The gradient reuses this forward pass, so no additional circuit runs.
            self.objective(weights)
        # A regressor's gradient has the shape (1, num_weights), which AQGD and GradientDescent
        # reject.
        return self._function.gradient(weights).ravel()


def takes_weights_and_loss(callback: Callable) -> bool:
    """Return whether `callback` names two positional parameters and requires no others."""
    try:
        signature = inspect.signature(callback)
        return len(signature.bind(None, None).arguments) == 2
    except (TypeError, ValueError):
        return False


@contextmanager
def attach_callback(optimizer: Any, callback: Callable) -> Iterator[None]:
    """Make `optimizer` call `callback` after its existing callback until the block ends."""
    original = optimizer.callback

    def call_both(*arguments: Any) -> None:
        for function in filter(None, (original, callback)):
            function(*arguments)

    optimizer.callback = call_both
    try:
        yield
    finally:
        optimizer.callback = original
