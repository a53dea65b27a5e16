"""Simultaneous perturbation stochastic approximation (SPSA)."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from qhybrid.files.stored_names import stored_as
from qhybrid.gradients.base import Gradient, Pullback, SparseJacobian, split_row_chunks
from qhybrid.gradients.slot_dependencies import get_backend_dependencies, get_tight_dependencies
from qhybrid.program import Program
from qhybrid.program.backend import Backend
from qhybrid.program.entropy import UnseededGenerator

_MAX_COUNTED_BATCHES = 1024


@stored_as("SPSA")
class SPSA(Gradient):
    """A stochastic estimate from two circuits per direction, for any angle count (Spall 1992).

    Each distinct row gets its own random signs, so the errors average out over a batch. The signs
    are a function of the seed and the angles: a run that resumes from a checkpoint requests the
    same circuits that it has already paid for. A batch that is repeated gets new signs.
    Without a seed, a copy samples independent signs, unless the backend stores its results.

    Args:
        directions: Directions per row. They are rows of a Hadamard matrix, so the error vanishes
            at the first power of two that covers the angles, and no more than that are run.
        seed: Selects the signs.
        step: The perturbation of every angle, in radians. A larger step has less shot noise, but
            shrinks the estimate by up to `cos(step)` for each angle.
    """

    def __init__(self, directions: int = 1, seed: int | None = None, *, step: float = 0.1) -> None:
        if not isinstance(directions, Integral) or directions < 1:
            raise ValueError(f"directions must be a positive integer, got {directions!r}")
        if not 0 < step < math.pi / 2:
            raise ValueError(f"step must lie between 0 and pi / 2, got {step!r}")
        self.directions: int = int(directions)
        self.seed: int | None = None if seed is None else int(seed)
        self.step: float = step
        # Counted per backend, so that a cost estimate does not change the signs of the real pass.
        self._repeat_counts: WeakKeyDictionary[Backend, Counter[int]] = WeakKeyDictionary()
        self._generator: UnseededGenerator = UnseededGenerator()

    def jacobian(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        slots = np.asarray(slots, np.intp)
        result = np.zeros((len(angles), program.num_observables, len(slots)))
        dependencies = get_backend_dependencies(backend, program)
        active = dependencies.find_active_positions(slots)
        for chunk, derivatives, directions in self._compute_directional_derivatives(
            backend, program, angles, slots[active]
        ):
            result[chunk, :, active] = derivatives.swapaxes(1, 2) @ directions / directions.shape[1]
        result *= dependencies.sparsity[:, slots]
        return result

    def pullback(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> Pullback | None:
        if program.projectors:
            return None
        dependencies = get_backend_dependencies(backend, program)
        active = dependencies.find_active_positions(slots)
        outputs, columns = np.nonzero(dependencies.sparsity[:, slots[active]])
        entries = np.zeros((len(angles), len(columns)))
        for chunk, derivatives, directions in self._compute_directional_derivatives(
            backend, program, angles, slots[active]
        ):
            for derivative, direction in zip(
                derivatives.swapaxes(0, 1), directions.swapaxes(0, 1), strict=True
            ):
                entries[chunk] += (
                    derivative[:, outputs] * direction[:, columns] / directions.shape[1]
                )
        shape = program.num_observables, len(slots)
        return SparseJacobian(entries, outputs, active[columns], shape).pullback

    def _compute_directional_derivatives(
        self, backend: Backend, program: Program, angles: np.ndarray, slots: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield each row chunk, its derivatives `(rows, directions, outputs)` and directions."""
        if not (len(slots) and len(angles)):
            return
        signs, hadamard, batch_hash = self._sample_directions(backend, angles, len(slots))
        direction_count = len(hadamard)
        for chunk in split_row_chunks(program, len(angles), 2 * direction_count):
            directions = signs[chunk, None] * hadamard
            perturbed = np.tile(angles[chunk, None, None], (1, direction_count, 2, 1))
            perturbed[:, :, 0, slots] += self.step * directions
            perturbed[:, :, 1, slots] -= self.step * directions
            rows = perturbed.reshape(-1, program.num_slots)
            values = backend.run(program, rows, bundles=np.arange(len(rows)) // 2)
            forward_values, backward_values = np.moveaxis(
                values.reshape(len(perturbed), direction_count, 2, -1), 2, 0
            )
            yield chunk, (forward_values - backward_values) / (2 * self.step), directions
        self._count_batch(backend, batch_hash)

    def directions_at(self, backend: Backend, points: np.ndarray, width: int) -> np.ndarray:
        signs, hadamard, batch_hash = self._sample_directions(backend, points, width)
        self._count_batch(backend, batch_hash)
        return signs[:, None] * hadamard / math.sqrt(len(hadamard))

    def _sample_directions(
        self, backend: Backend, angles: np.ndarray, width: int
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Return each row's signs, the Hadamard rows that they multiply, and the batch's hash."""
        direction_count = self._count_directions(width)
        hadamard = (-1.0) ** np.bitwise_count(
            np.arange(direction_count)[:, None] & np.arange(width)
        )
        repeat_counts = self._repeat_counts.setdefault(backend, Counter())
        digest = hashlib.sha256(repr(self.seed).encode() + angles.tobytes()).digest()
        batch_hash = int.from_bytes(digest)
        generator = np.random.default_rng([batch_hash, repeat_counts[batch_hash]])
        if (
            self.seed is None
            and self._generator.is_copy
            and not backend.get_capabilities().stores_results
        ):
            generator = self._generator
        return _sample_signs(angles, width, generator), hadamard, batch_hash

    def _count_batch(self, backend: Backend, batch_hash: int) -> None:
        repeat_counts = self._repeat_counts[backend]
        repeat_counts[batch_hash] += 1
        if len(repeat_counts) > _MAX_COUNTED_BATCHES:
            del repeat_counts[next(iter(repeat_counts))]

    def circuits_per_row(self, program: Program, slots: np.ndarray) -> int:
        active = get_tight_dependencies(program).find_active_positions(np.asarray(slots, np.intp))
        return 2 * self._count_directions(len(active)) if len(active) else 0

    def _count_directions(self, num_angles: int) -> int:
        # Up to this count all directions differ, so the cost does not depend on the signs.
        return min(self.directions, 1 << (num_angles - 1).bit_length())

    def identity(self) -> Any:
        return [super().identity(), self.__getstate__()]

    def __getstate__(self) -> dict[str, Any]:
        return {"directions": self.directions, "seed": self.seed, "step": self.step}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, _repeat_counts=WeakKeyDictionary(), _generator=UnseededGenerator(is_copy=True)
        )


def _sample_signs(angles: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Sample signs `(rows, count)`. Equal rows share theirs, so that a device runs them once."""
    distinct, inverse = np.unique(angles, axis=0, return_inverse=True)
    return generator.choice(np.array([-1, 1], np.int8), (len(distinct), count))[inverse.ravel()]
