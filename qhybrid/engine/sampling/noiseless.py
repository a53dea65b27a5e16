"""Noiseless shot sampling: from the joint distribution if it is cheap, else by light cones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from qiskit.circuit.library import HGate, SdgGate
from qiskit.quantum_info import SparsePauliOp
from torch import Tensor

from qhybrid.engine.compiler.gf2 import Span, compute_parities
from qhybrid.engine.compiler.light_cone import LightConeIndex
from qhybrid.engine.compiler.partitioning import get_light_cones
from qhybrid.engine.cpu import get_cpu_simulator
from qhybrid.engine.product_simulator import get_simulator
from qhybrid.engine.sampling.marginals import Marginal, MarginalSampler
from qhybrid.engine.sampling.sampler import JointDistribution, ShotSampler
from qhybrid.program import Gate, Program
from qhybrid.program.caching import cache_weakly
from qhybrid.program.measurement import Basis, group_measurement_bases
from qhybrid.program.probabilities import Projectors, build_z_observables

# A state of up to this many qubits is cheap to simulate.
_MAX_CHEAP_WIDTH = 20
# A state of up to this many qubits is simulated only if an output requires it.
_MAX_WIDTH = 28
# Up to this many bits, computing all their parities costs less than a separate Program.
_MAX_PARITY_BITS = 4
_MAX_OUTCOMES_PER_CHUNK = 2**14
_BASIS_CHANGES = {"X": [HGate()], "Y": [SdgGate(), HGate()], "Z": []}


@cache_weakly
def get_noiseless_samplers(program: Program) -> Sequence[ShotSampler]:
    """Return the cached sampler of each measurement basis of `program`."""
    return [
        _NoiselessSampler(program, basis) for basis in group_measurement_bases(program.observables)
    ]


class _NoiselessSampler(ShotSampler):
    """Samples a Program after the basis change that maps `basis` to Z."""

    def __init__(self, program: Program, basis: Basis) -> None:
        basis_change = [
            Gate(gate.name, (qubit,), operation=gate)
            for qubit, label in zip(basis.qubits, basis.paulis, strict=True)
            for gate in _BASIS_CHANGES[label]
        ]
        z_observables = build_z_observables(basis.qubits, program.num_qubits)
        self._program = replace(
            program, gates=(*program.gates, *basis_change), observables=z_observables
        )
        self._basis, self._qubits, self._cone_index = (
            basis,
            np.array(basis.qubits),
            LightConeIndex(self._program),
        )
        self._products = [self._qubits[support] for support in basis.supports]
        self._span = self._compute_reachable_span(range(len(z_observables)))
        widest = max(cone.fused.num_bits for cone in get_light_cones(program))
        self._is_wide = len(self._span) > np.clip(widest + 1, _MAX_CHEAP_WIDTH, _MAX_WIDTH)
        # Plan now, since planning modifies `_products` and threads share the sampler.
        _ = self.joint

    @cached_property
    def joint(self) -> JointDistribution | None:
        """The joint distribution, unless it does not fit or exact marginals are much cheaper."""
        if self._is_wide and (self.marginal.is_exact or len(self._span) > _MAX_WIDTH):
            return None
        # A CX makes one bit the parity of others, and only the independent ones are listed.
        columns = [compute_parities(pauli.z, self._span.basis) for pauli in self._cone_index.paulis]
        span = Span()
        masks = np.array([span.add(column) for column in columns])
        program = self._build_probability_program(
            [columns.index(column) for column in span.basis] or [0]
        )
        sum_eigenvalues = partial(_sum_eigenvalues, self._basis, masks)
        return JointDistribution(
            program.num_observables, partial(_run_program, program), sum_eigenvalues, None
        )

    @cached_property
    def marginal(self) -> MarginalSampler:
        """The sampler of the marginal distributions."""
        return MarginalSampler(self._basis, self._compute_means, self._build_marginal)

    def _compute_reachable_span(self, bits: Sequence[int]) -> Span:
        """Return the span of the basis states that the light cone of `bits` can populate."""
        rotation_indices = self._cone_index.iterate_cone(
            [self._cone_index.paulis[bit] for bit in bits]
        )
        start_masks = [1 << qubit for group in self._program.start for qubit in group]
        return Span(
            [*start_masks, *(self._cone_index.rotations[index].x for index in rotation_indices)]
        )

    def _build_probability_program(self, bits: Sequence[int]) -> Program:
        qubits = tuple(self._qubits[list(bits)].tolist())
        return replace(self._program, observables=Projectors(self._program.num_qubits, qubits))

    def _build_marginal(self, bits: tuple[int, ...]) -> Marginal | None:
        if len(self._compute_reachable_span(bits)) > _MAX_CHEAP_WIDTH:
            return None
        if len(bits) > _MAX_PARITY_BITS:
            program = self._build_probability_program(bits)
            return lambda rows, shared, _: _run_program(program, rows, shared).numpy()
        subsets, factors = Projectors(len(bits), tuple(range(len(bits)))).parities()
        columns = slice(len(self._products), len(self._products) + len(subsets))
        self._products += [self._qubits[list(bits)][subset] for subset in subsets]
        return lambda _rows, _shared, means: means[:, columns] @ factors

    def _compute_means(self, rows: Tensor, shared: Tensor) -> Tensor:
        return _run_program(self._parity_program, rows, shared)

    @cached_property
    def _parity_program(self) -> Program:
        """The Program that outputs the terms, then the products that `_build_marginal` requires."""
        build_operator = partial(
            SparsePauliOp.from_sparse_list, num_qubits=self._program.num_qubits
        )
        observables = [
            build_operator([("Z" * len(qubits), qubits.tolist(), 1)]) for qubits in self._products
        ]
        return replace(self._program, observables=observables)


def _sum_eigenvalues(basis: Basis, masks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sum each output over the shots. Measured bit `k` is the parity of `outcome & masks[k]`."""
    observed, sums = np.flatnonzero(counts.any(0)), []
    for outcomes in np.split(
        observed, range(_MAX_OUTCOMES_PER_CHUNK, len(observed), _MAX_OUTCOMES_PER_CHUNK)
    ):
        bits = np.bitwise_count(outcomes[:, None] & masks) % 2 == 1
        sums.append(counts[:, outcomes] @ basis.compute_values(bits[:, None]))
    return np.sum(sums, axis=0)


def _run_program(program: Program, rows: Tensor, shared: Tensor) -> Tensor:
    return get_simulator(get_cpu_simulator, program, rows.dtype).forward(rows, shared, False)[0]
