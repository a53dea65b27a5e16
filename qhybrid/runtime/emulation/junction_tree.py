"""Junction-tree sampling of a part that is too wide for its full outcome distribution.

The required bit sets are joined into a tree of cliques. Each clique's distribution is computed from
its light cone, and its new bits are sampled conditioned on those of earlier cliques. So every
clique has its exact marginal distribution, even if the sets form cycles.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import torch
from qiskit.circuit import ParameterVector

from qhybrid.devices.noise import NoisyPart
from qhybrid.engine.noisy.light_cones import LightConeExtractor, LightConeSimulator
from qhybrid.engine.noisy.transfer_matrices import build_transfer_matrices
from qhybrid.engine.sampling.marginals import MAX_JOINT_BITS
from qhybrid.program.measurement import JointReadouts

_MAX_VALUES_PER_CHUNK = 2**22


def create_cone_extractor(part: NoisyPart) -> LightConeExtractor:
    """Create the light-cone extractor of `part`, with one slot per angle."""
    slots = list(ParameterVector("angle", len(part.angles)))
    return LightConeExtractor(
        build_transfer_matrices([part._replace(angles=slots)], part.bits, slots), len(part.bits)
    )


class JunctionTreeSampler:
    """Samples the bits of `part`, with the exact marginal of each term in `joint_readouts`.

    If the light cones are small enough, all bits share one clique; or else those of each output.

    Attributes:
        cost: The approximate number of multiply-adds per row block.

    Raises:
        MemoryError: If the joint distribution of a term's bits is too large.
    """

    def __init__(self, part: NoisyPart, joint_readouts: JointReadouts) -> None:
        extractor, bit_count = create_cone_extractor(part), len(part.bits)
        local_indices = {bit: index for index, bit in enumerate(part.bits)}
        # Other parts are independent, so their bits are omitted.
        outputs = [
            (name, [{local_indices[bit] for bit in term if bit in local_indices} for term in terms])
            for name, terms in joint_readouts
        ]
        terms = [(name, term) for name, term_sets in outputs for term in term_sets if term]
        unions = [
            (name, set().union(*term_sets)) for name, term_sets in outputs if len(term_sets) > 1
        ]
        output_sets = [(name, bits) for name, bits in unions if 0 < len(bits) <= MAX_JOINT_BITS]
        all_bits = [("", set(range(bit_count)))]
        for bit_sets in [all_bits, terms + output_sets] if output_sets else [all_bits]:
            with suppress(MemoryError):
                self._tree = _build_junction_tree(bit_sets, bit_count)
                cones = [extractor.extract_if_cheap(bits) for _, bits, _ in self._tree]
                if all(cones):
                    self._cones = LightConeSimulator([cone for cone in cones if cone])
                    break
        else:
            self._tree = _build_junction_tree(terms, bit_count)
            names = [name for name, _, _ in self._tree]
            self._cones = LightConeSimulator.build_checked(
                [extractor.extract_cone(clique_bits, name) for name, clique_bits, _ in self._tree],
                names,
            )
        self.cost, self._bit_count = self._cones.cost, bit_count

    def sample(self, angles: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Sample bits `(rows, bits, shots)` for the part's `angles` `(rows, angles)`."""
        samples = np.empty((len(angles), self._bit_count, shots), bool)
        chunk_size = max(
            1, _MAX_VALUES_PER_CHUNK // max(self._cones.starts[-1], angles.shape[1], shots // 4)
        )
        for start in range(0, len(angles), chunk_size):
            # The kernels reject large angles, which also lose precision in float32.
            wrapped_angles = np.remainder(angles[start : start + chunk_size], 4 * np.pi).astype(
                np.float32
            )
            probabilities = (
                self._cones.forward(torch.from_numpy(wrapped_angles)).numpy().clip(1e-30)
            )
            tables = np.split(probabilities, self._cones.starts[1:-1], axis=1)
            for (_, bits, separator_size), table in zip(self._tree, tables, strict=True):
                _sample_clique(
                    samples[start : start + chunk_size], bits, separator_size, table, rng
                )
        return samples


def _sample_clique(
    samples: np.ndarray,
    bits: Sequence[int],
    separator_size: int,
    table: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Sample a clique's `bits` after the first `separator_size`, each given those before it."""
    row_count, _, shots = samples.shape
    prefixes = np.zeros((row_count, 1), np.int32)
    for index, bit in enumerate(bits):
        if index >= separator_size:
            zero, one = table.reshape(row_count, -1, 2, 2**index).sum(1).swapaxes(0, 1)
            probability = np.take_along_axis(one / (zero + one), prefixes, axis=1)
            samples[:, bit] = rng.random((row_count, shots), np.float32) < probability
        if index + 1 < len(bits):
            prefixes = prefixes + samples[:, bit] * np.int32(2**index)


def _build_junction_tree(
    bit_sets: Iterable[tuple[str, set[int]]], bit_count: int
) -> list[tuple[str, list[int], int]]:
    """Build cliques that cover `bit_sets`, by minimum-degree elimination.

    Each clique is a name, its bits, and the size of its separator: the leading bits, which all lie
    in one earlier clique.
    """
    neighborhoods: dict[int, set[int]] = {bit: {bit} for bit in range(bit_count)}
    names = dict.fromkeys(neighborhoods, "a measurement")
    for name, bits in sorted(bit_sets, key=lambda item: len(item[1])):
        for bit in bits:
            neighborhoods[bit] |= bits
            names[bit] = name
    eliminated = []
    while neighborhoods:
        bit = min(neighborhoods, key=lambda item: len(neighborhoods[item]))
        neighbors = neighborhoods.pop(bit) - {bit}
        if len(neighbors) >= MAX_JOINT_BITS:
            raise MemoryError(
                f"{names[bit]} needs the joint distribution of {len(neighbors) + 1} qubits, "
                "above the "
                f"device model's limit of {MAX_JOINT_BITS}. Use fewer terms or shorter ones, "
                "or Runtime.twin(), which samples each term separately"
            )
        for neighbor in neighbors:
            neighborhoods[neighbor] = (neighborhoods[neighbor] | neighbors) - {bit}
        eliminated.append((bit, neighbors))
    cliques: list[tuple[str, list[int], int]] = []
    members_by_clique: dict[frozenset[int], list[int]] = {}
    for bit, neighbors in reversed(eliminated):
        # A bit that depends on a whole clique joins it.
        if (members := members_by_clique.pop(frozenset(neighbors), None)) is None:
            cliques.append((names[bit], members := sorted(neighbors), len(neighbors)))
        members.append(bit)
        members_by_clique[frozenset(members)] = members
    return cliques
