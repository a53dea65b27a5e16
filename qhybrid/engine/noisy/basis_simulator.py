"""A noisy circuit measured in one basis, simulated in full or by the light cone of each term."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from qhybrid.engine.angle_evaluation import AngleEvaluator
from qhybrid.engine.noisy.full_circuit import NoisyCircuit
from qhybrid.engine.noisy.kernel_launcher import count_row_blocks
from qhybrid.engine.noisy.light_cones import MAX_CHEAP_COST, LightConeExtractor, LightConeSimulator
from qhybrid.engine.noisy.transfer_matrices import ParameterizedTransferMatrix
from qhybrid.engine.sampling.marginals import (
    Marginal,
    MarginalSampler,
    compute_corrected_eigenvalues,
    unpack_outcome_bits,
)
from qhybrid.engine.sampling.sampler import JointDistribution, ShotSampler
from qhybrid.program import AngleMap
from qhybrid.program.measurement import Basis

_MAX_FULL_CIRCUIT_BITS = 20
# The fixed overhead of simulating by light cones, in multiply-adds.
_SPLIT_COST = 1e6
# The overhead that each distinct cone shape adds.
_SHAPE_COST = 1e5
# The cost of sampling, per outcome and row block.
_SAMPLING_COST = 400
_MAX_VALUES_PER_CHUNK = 2**22


class BasisSimulator(ShotSampler):
    """Computes the outputs of one `basis`, for the tensors that `NoisyCircuit` takes.

    Args:
        circuit: The result of `build_transfer_matrices`. Its first qubits give the basis's bits.
        basis: The terms and outputs that those bits determine.
        angles: Maps the columns to the circuit's slots.
        readout_errors: The readout error probabilities to correct, `(bits, 2)`.
        table: Overrides the value of each output for each outcome, `(outcomes, outputs)`.

    Raises:
        MemoryError: If neither the full circuit nor its light cones fit in memory.
    """

    def __init__(
        self,
        circuit: Sequence[ParameterizedTransferMatrix],
        basis: Basis,
        angles: AngleMap,
        readout_errors: np.ndarray | None = None,
        table: Tensor | None = None,
    ) -> None:
        self.basis, self._circuit, self._angle_map, self._readout_errors = (
            basis,
            circuit,
            angles,
            readout_errors,
        )
        self._bit_count, self._custom_table = len(basis.qubits), table
        self._get_table = cache(self._build_outcome_table)
        self._full_circuit: NoisyCircuit | None = None
        # Probabilities need all their bits at once.
        self._can_split = not (basis.counts_outcomes or table is not None)
        try:
            if self._bit_count <= _MAX_FULL_CIRCUIT_BITS or not self._can_split:
                self._full_circuit = NoisyCircuit(circuit, self._bit_count, angles)
        except MemoryError:
            if not self._can_split:
                raise
        if self._full_circuit is None:
            _ = self._cones

    @property
    def circuit(self) -> list[ParameterizedTransferMatrix]:
        """The fused transfer matrices."""
        return (self._full_circuit or self._extractor).circuit

    def compute_values(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Return the contribution of the basis to the outputs, `(rows, outputs)`."""
        if full := self._select_full_circuit(rows):
            return full.compute_values(rows, shared, self._get_table(rows.dtype))
        assert self._cones
        results = [
            self._cones.forward(self._angle_evaluator(rows[chunk], shared))
            for chunk in self._iterate_chunks(rows)
        ]
        return torch.from_numpy(torch.cat(results).numpy() @ self._coefficients).to(rows.dtype)

    def add_gradients(
        self,
        rows: Tensor,
        shared: Tensor,
        grad_output: Tensor,
        grad_rows: Tensor | None,
        grad_shared: Tensor | None,
        scales: np.ndarray | None = None,
    ) -> None:
        """Add the gradients of `(values * grad_output).sum()`, dividing the terms by `scales`."""
        if full := self._select_full_circuit(rows):
            if scales is None:
                table = self._get_table(rows.dtype)
            else:
                scaled = self._eigenvalues / scales @ self.basis.coefficients
                table = torch.from_numpy(scaled).to(rows.dtype)
            full.add_gradients(rows, shared, table, grad_output, grad_rows, grad_shared)
            return
        assert self._cones
        weights = grad_output.numpy(force=True) @ self._coefficients.T
        grad_terms = torch.from_numpy(weights if scales is None else weights / scales).to(
            rows.dtype
        )
        for chunk in self._iterate_chunks(rows):
            grad_angles = self._cones.backward(
                self._angle_evaluator(rows[chunk], shared), grad_terms[chunk]
            )
            chunk_grad_rows = None if grad_rows is None else grad_rows[chunk]
            self._angle_evaluator.add_gradients(
                rows[chunk], shared, grad_angles, chunk_grad_rows, grad_shared
            )

    @cached_property
    def joint(self) -> JointDistribution | None:
        """The joint distribution, unless it does not fit or exact marginals are much cheaper."""
        if (full := self._full_circuit) is None:
            return None
        cost = full.estimate_cost(1, 0, 0) + _SAMPLING_COST * full.num_outcomes
        is_expensive = cost > MAX_CHEAP_COST and self._cones and 4 * self._cones.cost < cost
        if is_expensive and self.marginal.is_exact:
            return None
        return JointDistribution(
            full.num_outcomes,
            full.compute_probabilities,
            self._sum_eigenvalues,
            self.basis.coefficients,
        )

    @cached_property
    def marginal(self) -> MarginalSampler:
        """The sampler of the marginals, by light cones. Its row columns are the slot angles."""
        cones = self._cones
        assert cones
        return MarginalSampler(
            self.basis,
            lambda rows, _: cones.forward(rows),
            self._build_marginal,
            self._readout_errors,
        )

    def select_term_means(self, means: np.ndarray) -> np.ndarray:
        """Select one of the sample `means` for each term, `(rows, terms)`."""
        if self.joint:
            return means
        results = np.zeros((len(means), len(self.basis.supports)))
        results[:, self.marginal.terms] = means
        return results

    def _sum_eigenvalues(self, counts: np.ndarray) -> np.ndarray:
        return counts @ self._eigenvalues

    def _iterate_marginal_inputs(self, rows: Tensor, shared: Tensor) -> Iterator[Tensor]:
        return (self._angle_evaluator(rows[chunk], shared) for chunk in self._iterate_chunks(rows))

    def _select_full_circuit(self, rows: Tensor) -> NoisyCircuit | None:
        if self._full_circuit is None:
            return None
        block_count, outputs = (
            count_row_blocks(rows.shape[0], rows),
            self.basis.coefficients.shape[1],
        )
        cost = self._full_circuit.estimate_cost(
            block_count, outputs, count_row_blocks(outputs, rows)
        )
        if cost < _SPLIT_COST or not self._cones:
            return self._full_circuit
        split_cost = (
            _SPLIT_COST + _SHAPE_COST * self._cones.num_shapes + block_count * self._cones.cost
        )
        return self._full_circuit if cost < split_cost else None

    @cached_property
    def _cones(self) -> LightConeSimulator | None:
        """The light cones of the terms, or None if the full circuit is never more expensive."""
        if not self._can_split or (
            self._full_circuit and len(self.basis.supports) >= 2**self._bit_count
        ):
            return None
        coefficients = self.basis.coefficients
        names = [f"output {output}" for output in np.abs(coefficients).argmax(1)]
        values = compute_corrected_eigenvalues(self._bit_count, self._readout_errors)
        max_cost = (
            self._full_circuit.estimate_cost(1, coefficients.shape[1], 1)
            if self._full_circuit
            else np.inf
        )
        try:
            return self._extractor.build_term_simulator(
                self.basis.supports, values, names, max_cost
            )
        except MemoryError:
            if self._full_circuit is None:
                raise
            return None

    @cached_property
    def _extractor(self) -> LightConeExtractor:
        return LightConeExtractor(self._circuit, self._bit_count)

    @cached_property
    def _angle_evaluator(self) -> AngleEvaluator:
        return AngleEvaluator(self._angle_map)

    @cached_property
    def _coefficients(self) -> csr_array:
        return csr_array(self.basis.coefficients)

    @cached_property
    def _eigenvalues(self) -> np.ndarray:
        """The value of each term for each outcome."""
        return self.basis.compute_term_means(
            unpack_outcome_bits(np.arange(2**self._bit_count), self._bit_count),
            self._readout_errors,
        )

    def _build_outcome_table(self, dtype: torch.dtype) -> Tensor:
        if self._custom_table is not None:
            return self._custom_table.to(dtype)
        return torch.from_numpy(self._eigenvalues @ self.basis.coefficients).to(dtype)

    def _build_marginal(self, bits: tuple[int, ...]) -> Marginal | None:
        if (cone := self._extractor.extract_if_cheap(bits)) is None:
            return None
        cones = LightConeSimulator([cone])
        return lambda angles, *_: cones.forward(angles).numpy()

    def _iterate_chunks(self, rows: Tensor) -> Iterator[slice]:
        chunk_size = max(16, _MAX_VALUES_PER_CHUNK // max(len(self._angle_map.terms), 1))
        return (
            slice(start, start + chunk_size) for start in range(0, max(len(rows), 1), chunk_size)
        )
