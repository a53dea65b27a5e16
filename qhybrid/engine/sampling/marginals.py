"""Shot sampling from the marginal of each output, where the joint distribution is too large."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.sparse import csc_array, csr_array
from torch import Tensor

from qhybrid.program.measurement import Basis

MAX_JOINT_BITS = 16
"""The maximum number of bits whose outcomes are enumerated for one output of a wide circuit."""
MAX_PROBABILITIES_PER_CHUNK = 2**22

Marginal = Callable[[Tensor, Tensor, np.ndarray], np.ndarray]
"""Maps row columns, shared columns and exact means to probabilities `(rows, outcomes)`."""


def unpack_outcome_bits(outcomes: np.ndarray, bit_count: int) -> np.ndarray:
    """Convert `outcomes` to one shot each, least significant bit first: `(outcomes, 1, bits)`."""
    return outcomes[:, None, None] >> np.arange(bit_count) & 1 == 1


def sample_counts(
    probabilities: np.ndarray, shots: int, generator: np.random.Generator
) -> np.ndarray:
    """Sample multinomial counts for each row of `probabilities`, after removing rounding errors."""
    clipped = probabilities.astype(float).clip(0)
    return generator.multinomial(shots, clipped / clipped.sum(-1, keepdims=True))


def compute_corrected_eigenvalues(bit_count: int, readout_errors: np.ndarray | None) -> np.ndarray:
    """Return the values of a measured 0 and 1, `(bit_count, 2)`, corrected for `readout_errors`."""
    single_bit_basis = Basis((0,), "Z", np.ones((1, 1), bool), np.ones((1, 1)))
    bits = np.tile(unpack_outcome_bits(np.arange(2), 1), (bit_count, 1, 1, 1))
    return single_bit_basis.compute_term_means(
        bits, None if readout_errors is None else readout_errors[:, None, None]
    )[..., 0]


class MarginalSampler:
    """Samples the terms of a `basis` from mutually independent sets of shots.

    The terms of one output share their shots if the light cone of all their bits fits in memory.
    Otherwise each term is sampled independently. The means are unbiased in both cases.

    Args:
        basis: The terms and the outputs.
        means: Maps the columns to the exact mean of each term, which further values may follow.
        build_marginal: Maps bit indices to their `Marginal`, or to None if it is too large.
        readout_errors: The readout error probabilities that `means` corrects, `(bits, 2)`.

    Attributes:
        terms: The term index of each estimate.
        coefficients: The weight of each estimate in each output, `(estimates, outputs)`.
        is_exact: Whether every output has its exact distribution.
    """

    def __init__(
        self,
        basis: Basis,
        means: Callable[[Tensor, Tensor], Tensor],
        build_marginal: Callable[[tuple[int, ...]], Marginal | None],
        readout_errors: np.ndarray | None = None,
    ) -> None:
        supports = csr_array(basis.supports)
        values = np.abs(compute_corrected_eigenvalues(len(basis.qubits), readout_errors))
        is_symmetric = np.isclose(values[:, 0], values[:, 1], rtol=1e-12, atol=0)
        term_bits = np.split(supports.indices, supports.indptr[1:-1])
        get_marginal, self.is_exact = cache(build_marginal), True

        def select_joint_bits(terms: Sequence[int]) -> tuple[int, ...]:
            """Return the bits to sample jointly for `terms`, or none for independent terms."""
            nonempty_supports = [term_bits[term] for term in terms if len(term_bits[term])]
            bits = tuple(sorted({bit for support in nonempty_supports for bit in support.tolist()}))
            # A single term with the eigenvalues +c and -c is determined by its mean.
            if len(nonempty_supports) < 2 and is_symmetric[list(bits)].all():
                return ()
            if len(bits) <= MAX_JOINT_BITS and get_marginal(bits):
                return bits
            self.is_exact = False
            return ()

        outputs_by_bits: dict[tuple[int, ...], dict[int, list]] = defaultdict(
            lambda: defaultdict(list)
        )
        table = csc_array(basis.coefficients)
        for output, terms in enumerate(np.split(table.indices, table.indptr[1:-1])):
            joint_bits = select_joint_bits(terms.tolist()) if len(terms) > 1 else ()
            for term in terms:
                outputs_by_bits[joint_bits or select_joint_bits([term])][term].append(output)
        independent = outputs_by_bits.pop((), {})
        estimates = [
            item for group in (independent, *outputs_by_bits.values()) for item in group.items()
        ]
        self.terms = np.array([term for term, _ in estimates], int)
        pairs = [
            (estimate, term, k)
            for estimate, (term, outputs) in enumerate(estimates)
            for k in outputs
        ]
        estimate, term, output = np.array(pairs, int).reshape(-1, 3).T
        shape = len(estimates), table.shape[1]
        self.coefficients = csr_array((basis.coefficients[term, output], (estimate, output)), shape)
        self._means, self._independent_terms = means, self.terms[: len(independent)]
        self._magnitudes = np.exp(supports @ np.log(values.max(1)))[self._independent_terms]
        self._joint_groups = [
            (
                get_marginal(bits),
                replace(basis, supports=basis.supports[np.ix_(list(group), bits)]),
                None if readout_errors is None else readout_errors[bits, :],
            )
            for bits, group in outputs_by_bits.items()
        ]

    def sample_means(
        self, rows: Tensor, shared: Tensor, shots: int, generator: np.random.Generator
    ) -> np.ndarray:
        """Return the sample means `(rows, estimates)` of new shots."""
        means = self._means(rows, shared).double().numpy()
        positive_counts = generator.binomial(
            shots, (1 + (means[:, self._independent_terms] / self._magnitudes).clip(-1, 1)) / 2
        )
        estimates = [(2 * positive_counts / shots - 1) * self._magnitudes]
        for marginal, basis, readout_errors in self._joint_groups:
            assert marginal is not None
            width = basis.supports.shape[1]
            table = (
                basis.compute_term_means(
                    unpack_outcome_bits(np.arange(2**width), width), readout_errors
                )
                / shots
            )
            chunk_size = MAX_PROBABILITIES_PER_CHUNK >> width
            chunks = (slice(start, start + chunk_size) for start in range(0, len(rows), chunk_size))
            distributions = (marginal(rows[chunk], shared, means[chunk]) for chunk in chunks)
            estimates.append(
                np.vstack(
                    [
                        sample_counts(distribution, shots, generator) @ table
                        for distribution in distributions
                    ]
                )
            )
        return np.hstack(estimates)
