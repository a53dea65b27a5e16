"""Selection of tiles: disjoint, low-error qubit regions for copies of one transpiled circuit."""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2

from qhybrid.devices.calibration import Chip
from qhybrid.devices.couplers import (
    build_coupling_graph,
    build_usable_target,
    restore_native_entanglers,
)
from qhybrid.devices.error_estimate import (
    LogErrorEstimator,
    estimate_cone_log_errors,
    estimate_log_error,
)
from qhybrid.devices.scheduling import find_active_qubits, find_connected_components
from qhybrid.devices.transpiling import MAX_NARROW_QUBITS, transpile_candidates

# How far a tile's log error may exceed that of the best layout: per qubit, and in total. In a wide
# circuit, the total applies to a light cone.
_LOG_ERROR_TOLERANCE_PER_QUBIT = 0.06
_LOG_ERROR_TOLERANCE = 0.35
# A wide circuit has too many layouts to enumerate.
_MAX_LAYOUTS_PER_SEARCH = 5_000
_VF2_CALL_LIMIT = 300_000
_MAX_CANDIDATE_CIRCUITS = 3
# Qiskit takes minutes to embed many components in a line with no spare qubit.
_MAX_COMPONENTS_ON_LINE = 4
# A static ZZ rate is strong if it exceeds both this rate and this multiple of the chip's median.
_STRONG_ZZ_HERTZ = 30e3
_STRONG_ZZ_RATIO = 4


class Tile(NamedTuple):
    """A qubit region, where `qubits[i]` replaces active qubit i of the transpiled circuit."""

    qubits: tuple[int, ...]
    fidelity: float


@dataclass(frozen=True)
class Tiling:
    """A named circuit, transpiled for a device at an optimization level, and its tiles."""

    name: str
    device: BackendV2
    level: int
    transpiled: QuantumCircuit
    tiles: list[Tile]

    def estimate_cone_fidelities(self) -> np.ndarray:
        """Estimate the fidelity of each measured qubit's light cone on the best tile."""
        chip = Chip.of(self.device)
        return np.exp(
            -estimate_cone_log_errors(map_to_tile(self.transpiled, self.tiles[0], chip), chip)
        )


def find_tiles(transpiled: QuantumCircuit, chip: Chip, *, gap: int = 0) -> list[Tile]:
    """Greedily select as many low-error tiles for `transpiled` as fit on `chip`, the best first.

    Any two tiles are at least `gap` idle qubits apart, with no strong ZZ between them. A tile
    contains a strong ZZ pair only if every layout does.
    """
    if gap < 0:
        raise ValueError(f"gap must be at least 0, got {gap}")
    active = find_active_qubits(transpiled)
    current_tile = Tile(tuple(active), math.exp(-estimate_log_error(transpiled, chip)))
    graph = build_coupling_graph(chip.target)
    if not active or not graph.num_edges():
        return [current_tile]
    distance = rx.distance_matrix(graph, null_value=np.inf)
    median_zz = np.median([abs(chip.zz[pair]) for pair in graph.edge_list()])
    is_strong_zz = abs(chip.zz) > max(_STRONG_ZZ_HERTZ, _STRONG_ZZ_RATIO * median_zz)
    tolerance = _LOG_ERROR_TOLERANCE / len(active)
    if (
        len(active) > MAX_NARROW_QUBITS
        and (cone_errors := estimate_cone_log_errors(transpiled, chip)).any()
    ):
        tolerance *= max(1, estimate_log_error(transpiled, chip) / cone_errors.mean())
    placers = [
        _ComponentPlacer(transpiled, chip, component, is_strong_zz, tolerance)
        for component in find_connected_components(transpiled)
    ]

    is_free = np.ones(chip.num_qubits, dtype=bool)
    tiles: list[Tile] = []
    while True:
        qubit_map: dict[int, int] = {}
        total_log_error = 0.0
        for placer in placers:
            selection = placer.select_layout(is_free, is_first_tile=not tiles)
            if selection is None:
                return sorted(tiles, key=lambda tile: -tile.fidelity) or [current_tile]
            is_free[selection[0]] = False
            is_free &= ~is_strong_zz[selection[0]].any(axis=0)
            qubit_map.update(zip(placer.qubits, selection[0].tolist(), strict=True))
            total_log_error += selection[1]
        tiles.append(Tile(tuple(qubit_map[qubit] for qubit in active), math.exp(-total_log_error)))
        is_free &= distance[list(qubit_map.values())].min(axis=0) > gap


def transpile_unpacked(circuit: QuantumCircuit, chip: Chip) -> tuple[QuantumCircuit, list[Tile]]:
    """Return the best transpilation of one copy of `circuit` on `chip`, and its best tile."""
    transpiled = transpile_candidates(circuit, chip)[0]
    return transpiled, find_tiles(transpiled, chip)[:1]


def map_to_tile(transpiled: QuantumCircuit, tile: Tile, chip: Chip) -> QuantumCircuit:
    """Map `transpiled` to `tile`, with the gates that the couplers of `chip` support there."""
    qubit_map = dict(zip(find_active_qubits(transpiled), tile.qubits, strict=True))
    unused_qubits = (qubit for qubit in range(chip.num_qubits) if qubit not in tile.qubits)
    wires = [
        qubit_map[qubit] if qubit in qubit_map else next(unused_qubits)
        for qubit in range(chip.num_qubits)
    ]
    mapped = transpiled.copy_empty_like().compose(transpiled, wires[: transpiled.num_qubits])
    return restore_native_entanglers(mapped, build_usable_target(chip))


def transpile_packed(
    circuit: QuantumCircuit, chip: Chip, level: int = 3, seeds: range = range(8), gap: int = 0
) -> tuple[QuantumCircuit, list[Tile]]:
    """Return the transpiled circuit whose tiles give the most signal per shot, and those tiles.

    The circuit with the fewest gates often tiles badly, so a line of qubits is tried as well. The
    arguments are those of `transpile_candidates` and `find_tiles`.
    """
    candidates = transpile_candidates(circuit, chip, level, seeds)[:_MAX_CANDIDATE_CIRCUITS]
    entangled_component_count = sum(len(part) > 1 for part in find_connected_components(circuit))
    if (
        2 < circuit.num_qubits <= min(MAX_NARROW_QUBITS, chip.num_qubits // 2)
        and 0 < entangled_component_count <= _MAX_COMPONENTS_ON_LINE
    ):
        chain = QuantumCircuit(circuit.num_qubits)
        chain.h(0)
        chain.cx(range(chain.num_qubits - 1), range(1, chain.num_qubits))
        chain.measure_all()
        # A chip may fit a circuit's separate components, but not one line of that width.
        with suppress(ValueError):
            line = frozenset(
                find_active_qubits(transpile_candidates(chain, chip, seeds=range(1))[0])
            )
            candidates += transpile_candidates(circuit, chip, level, seeds, line)[:1]
    packings = [(candidate, find_tiles(candidate, chip, gap=gap)) for candidate in candidates]
    max_fidelity = max(tiles[0].fidelity for _, tiles in packings)
    return max(
        (
            packing
            for packing in packings
            if packing[1][0].fidelity >= max_fidelity * math.exp(-_LOG_ERROR_TOLERANCE)
        ),
        key=lambda packing: sum(tile.fidelity**2 for tile in packing[1]),
    )


class _ComponentPlacer:
    """Selects layouts for one connected component of a circuit."""

    def __init__(
        self,
        circuit: QuantumCircuit,
        chip: Chip,
        qubits: list[int],
        is_strong_zz: np.ndarray,
        tolerance: float,
    ) -> None:
        self.qubits, self._graph = qubits, build_coupling_graph(build_usable_target(chip))
        self._estimator = LogErrorEstimator(circuit, chip, qubits)
        self._interaction_graph: rx.PyGraph = rx.PyGraph(multigraph=False)
        self._interaction_graph.add_nodes_from(qubits)
        self._interaction_graph.add_edges_from_no_data(self._estimator.pairs)
        self._layouts, self._log_errors = np.empty((0, len(qubits)), int), np.empty(0)
        self._max_log_error = np.inf
        self._tolerance = len(qubits) * min(_LOG_ERROR_TOLERANCE_PER_QUBIT, tolerance)
        self._strong_pairs = np.argwhere(np.triu(is_strong_zz))

    def select_layout(
        self, is_free: np.ndarray, *, is_first_tile: bool
    ) -> tuple[np.ndarray, float] | None:
        """Select the best layout for the first tile, and later one that blocks few others."""
        if is_first_tile or not self._get_available_mask(is_free).any():
            self._search_layouts(is_free)
        is_available = self._get_available_mask(is_free)
        layouts, log_errors = self._layouts[is_available], self._log_errors[is_available]
        if not len(layouts):
            return None
        overlap_counts = np.bincount(layouts.ravel())[layouts].sum(axis=1)
        index = np.argmin(log_errors if is_first_tile else 2 * log_errors + np.log(overlap_counts))
        return layouts[index], float(self._estimator.compute_log_errors(layouts[[index]])[0])

    def _get_available_mask(self, is_free: np.ndarray) -> np.ndarray:
        return is_free[self._layouts].all(axis=1) & (self._log_errors < self._max_log_error)

    def _search_layouts(self, is_free: np.ndarray) -> None:
        region = self._graph.subgraph(np.flatnonzero(is_free).tolist())
        matches = rx.vf2_mapping(
            region, self._interaction_graph, subgraph=True, induced=False, id_order=False,
            call_limit=_VF2_CALL_LIMIT,
        )  # fmt: skip
        layouts = [
            [region[node] for node, _ in sorted(match.items(), key=lambda pair: pair[1])]
            for match in islice(matches, _MAX_LAYOUTS_PER_SEARCH)
        ]
        self._layouts = np.unique([self.qubits, *layouts], axis=0)
        self._log_errors = self._estimator.compute_log_errors(self._layouts)
        for pair in self._strong_pairs:
            # This penalty exceeds the tolerance, so such a layout is used only if all have it.
            self._log_errors += (
                2
                * max(_LOG_ERROR_TOLERANCE, self._tolerance)
                * (np.isin(self._layouts, pair).sum(axis=1) == 2)
            )
        self._max_log_error = min(self._max_log_error, self._log_errors.min() + self._tolerance)
