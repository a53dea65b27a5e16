"""Random generators that, without a seed, share no state with their copies."""

import os
from typing import Any
from weakref import WeakSet

import numpy as np


class UnseededGenerator(np.random.Generator):
    """A generator that takes new entropy in each pickle, deep copy and forked process.

    Attributes:
        is_copy: Whether it came from another generator in one of those ways.
    """

    def __init__(self, is_copy: bool = False) -> None:
        super().__init__(np.random.PCG64())
        self.is_copy = is_copy
        _unseeded_generators.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnseededGenerator, (True,)


_unseeded_generators: WeakSet[UnseededGenerator] = WeakSet()


def create_generator(seed: np.random.Generator | int | None) -> np.random.Generator:
    """Return NumPy's generator for `seed`, or an `UnseededGenerator` for None."""
    return UnseededGenerator() if seed is None else np.random.default_rng(seed)


def _reseed_after_fork() -> None:
    for generator in _unseeded_generators:
        generator.bit_generator.state = np.random.PCG64().state
        generator.is_copy = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_after_fork)
