"""Shot sampling in one measurement basis, from its joint distribution or from its marginals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from qhybrid.engine.sampling.marginals import (
    MAX_PROBABILITIES_PER_CHUNK,
    MarginalSampler,
    sample_counts,
)


class JointDistribution(NamedTuple):
    """The distribution of all measured bits of a basis.

    Attributes:
        outcome_count: The number of outcomes.
        compute_probabilities: Maps row and shared columns to `(rows, outcomes)`.
        sum_eigenvalues: Maps counts `(rows, outcomes)` to sums over the shots, `(rows, terms)`.
        coefficients: Shape `(terms, outputs)`, or None if the terms are already the outputs.
    """

    outcome_count: int
    compute_probabilities: Callable[[Tensor, Tensor], Tensor]
    sum_eigenvalues: Callable[[np.ndarray], np.ndarray]
    coefficients: np.ndarray | None


class ShotSampler(ABC):
    """Samples one basis from `joint`, or from `marginal` if there is no joint distribution."""

    @property
    @abstractmethod
    def joint(self) -> JointDistribution | None:
        """The joint distribution, or None to sample the outputs from their marginals."""

    @property
    @abstractmethod
    def marginal(self) -> MarginalSampler:
        """The sampler of the marginal distributions."""

    def sample_means(
        self, rows: Tensor, shared: Tensor, shots: int, generator: np.random.Generator
    ) -> np.ndarray:
        """Return sample means `(rows, estimates)`. With `joint`, the estimates are its terms."""
        if (joint := self.joint) is None:
            chunks = self._iterate_marginal_inputs(rows, shared)
            return np.vstack(
                [self.marginal.sample_means(chunk, shared, shots, generator) for chunk in chunks]
            )
        sums = []
        for chunk in rows.split(max(1, MAX_PROBABILITIES_PER_CHUNK // joint.outcome_count)):
            probabilities = joint.compute_probabilities(chunk, shared).numpy()
            sums.append(joint.sum_eigenvalues(sample_counts(probabilities, shots, generator)))
        return np.vstack(sums) / shots

    def sample_outputs(
        self, rows: Tensor, shared: Tensor, shots: int, generator: np.random.Generator
    ) -> np.ndarray:
        """Return the contribution of the basis to the outputs, `(rows, outputs)`."""
        return self.to_outputs(self.sample_means(rows, shared, shots, generator))

    def to_outputs(self, means: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
        """Convert sample `means` to outputs, dividing each term by its entry of `scales`."""
        if scales is not None:
            means = means / (scales if self.joint else scales[self.marginal.terms])
        coefficients = (self.joint or self.marginal).coefficients
        return means if coefficients is None else means @ coefficients

    def _iterate_marginal_inputs(self, rows: Tensor, shared: Tensor) -> Iterable[Tensor]:
        """Return the row columns that `marginal` takes, in chunks."""
        return [rows]
