"""The interface of gradient rules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import eye_array

from qhybrid.files.stored_names import get_stored_name
from qhybrid.program import Program
from qhybrid.program.backend import Backend

MAX_BYTES_PER_CALL = 2**28
"""The maximum size of the shifted angles and their values in one call of a backend."""

Pullback = Callable[[np.ndarray], np.ndarray]
"""A vector-Jacobian product: maps `grad_output`, `(rows, observables)`, to `(rows, slots)`."""


class SparseJacobian(NamedTuple):
    """The Jacobian entries within the light cones. Their number is linear in the width.

    Attributes:
        entries: `(rows, entries)`.
        outputs: The observable of each entry.
        positions: The index of each entry's slot among the differentiated slots.
        shape: The numbers of observables and of differentiated slots.
    """

    entries: np.ndarray
    outputs: np.ndarray
    positions: np.ndarray
    shape: tuple[int, int]

    def to_dense(self) -> np.ndarray:
        """Return the dense Jacobian, `(rows, observables, slots)`."""
        result = np.zeros((len(self.entries), *self.shape))
        result[:, self.outputs, self.positions] = self.entries
        return result

    def pullback(self, grad_output: np.ndarray) -> np.ndarray:
        """Compute the vector-Jacobian product. See `Pullback`."""
        by_slot = eye_array(self.shape[1], format="csr")[self.positions]
        return (self.entries * grad_output[:, self.outputs]) @ by_slot


class Gradient(ABC):
    """A rule for derivatives with respect to the angles. The layers apply the chain rule."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # An inherited pullback would compute the parent's derivatives.
        if "jacobian" in vars(cls) and "pullback" not in vars(cls):
            cls.pullback = Gradient.pullback  # type: ignore[method-assign]

    @abstractmethod
    def jacobian(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        """Differentiate the values of a backend.

        Args:
            backend: Runs whatever circuits the rule needs.
            program: The gates and observables.
            angles: Float64, `(rows, num_slots)`.
            slots: The indices of the angles to differentiate by.

        Returns:
            Float64 derivatives, `(rows, num_observables, len(slots))`.
        """

    def pullback(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> Pullback | None:
        """Return the vector-Jacobian product, from the circuits of `jacobian` in less memory.

        Args:
            backend: Runs whatever circuits the rule needs.
            program: The gates and observables.
            angles: Float64, `(rows, num_slots)`.
            slots: The indices of the angles to differentiate by.

        Returns:
            A function from `grad_output`, `(rows, num_observables)`, to the gradient with respect
            to the slots, `(rows, len(slots))`. The default is None, and `jacobian` is then called.
        """
        return None

    @abstractmethod
    def circuits_per_row(self, program: Program, slots: np.ndarray) -> int:
        """Count the rows of angles that `jacobian` sends to the backend for each input row.

        A training step takes one more, for the forward pass. A device runs each of them once for
        every measurement basis.

        Args:
            program: The gates and observables.
            slots: The indices of the angles to differentiate by.
        """

    def directions_at(self, backend: Backend, points: np.ndarray, width: int) -> np.ndarray:
        """Return the finite-difference directions for encoded amplitudes; by default, the axes.

        Args:
            backend: The backend that computes the values.
            points: The points of differentiation, one per row.
            width: The number of amplitudes.

        Returns:
            `(rows, count, width)`. A row's outer products sum to the identity in expectation.
        """
        return np.broadcast_to(np.eye(width), (len(points), width, width))

    def source(self, backend: Backend) -> Backend:
        """Return the backend whose values this rule differentiates.

        Args:
            backend: The backend of the layer.
        """
        return backend

    def suits(self, backend: Backend) -> bool:
        """Return whether this rule supports a backend.

        Args:
            backend: The backend of the layer.
        """
        return True

    def identity(self) -> Any:
        """Return the settings that determine this rule's derivatives, for `compute_fingerprint`."""
        return get_stored_name(type(self))

    def __repr__(self) -> str:
        options = (f"{key}={value!r}" for key, value in vars(self).items() if key[0] != "_")
        return f"{type(self).__name__}({', '.join(options)})"


def split_row_chunks(program: Program, row_count: int, circuits_per_row: int) -> Iterator[slice]:
    """Split the rows into the fewest backend calls that stay within `MAX_BYTES_PER_CALL`."""
    if circuits_per_row:
        row_bytes = 8 * circuits_per_row * (program.num_slots + program.num_observables)
        chunk_size = max(1, MAX_BYTES_PER_CALL // row_bytes)
        yield from (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))
