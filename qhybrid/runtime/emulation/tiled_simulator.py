"""A local device simulator that simulates each tile separately, with its qubits' noise."""

from collections import OrderedDict
from concurrent.futures import Future
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.result import Result
from qiskit.result.models import ExperimentResult, ExperimentResultData
from qiskit_aer import AerSimulator

from qhybrid.devices.aer_noise import build_aer_circuit, fits_in_memory, select_aer_method
from qhybrid.devices.calibration import Chip, get_actual_chip
from qhybrid.devices.noise import NoisyPart, build_noisy_parts
from qhybrid.program.measurement import JointReadouts
from qhybrid.runtime.emulation.batched_tiles import (
    MAX_BATCHED_QUBITS,
    BatchedTileSimulator,
    group_by_structure,
)
from qhybrid.runtime.emulation.junction_tree import JunctionTreeSampler

_MAX_CACHED_CIRCUITS = 32
# The cost of one Aer shot per gate and amplitude, in multiply-adds of the light-cone simulator.
_AER_COST_PER_AMPLITUDE = 4


# Parts that differ only in noise strength, the parameter indices of each, and their simulator.
_PartGroup = tuple[list[NoisyPart], np.ndarray, BatchedTileSimulator | JunctionTreeSampler | None]


class TiledSimulator(AerSimulator):
    """Replaces Aer under the local Executor, since a whole chip would not fit in memory.

    Circuits must have native gates with plain parameters, and measurements only at the end.

    Args:
        device: The device whose noise is simulated.

    Attributes:
        joint_readouts: The bit sets that the next job's values depend on. Sampling a part by light
            cones requires them.
    """

    def __init__(self, device: BackendV2) -> None:
        super().__init__()
        self._chip = get_actual_chip(device)
        self.joint_readouts: JointReadouts | None = None
        self._group_cache: OrderedDict[tuple, tuple[QuantumCircuit, list[_PartGroup]]] = (
            OrderedDict()
        )

    def __deepcopy__(self, memo: dict) -> "TiledSimulator":
        """Return `self`, to keep the caches when the Executor copies its simulator for each job."""
        return self

    def run(self, circuits: Any, parameter_binds: Any = None, **options: Any) -> Future:
        """Implement the subset of `AerSimulator.run` that Aer's sampler uses."""
        rng, shots = np.random.default_rng(options["seed_simulator"]), options["shots"]
        results = []
        for circuit, binds in zip(circuits, parameter_binds, strict=True):
            values = np.transpose(list(binds.values())) if binds else np.empty((1, 0))
            for bits in self.sample(circuit, values, shots, rng):
                packed = np.packbits(bits, axis=1, bitorder="little")[:, ::-1]
                words = packed.tobytes().hex(" ", packed.shape[1]).replace(" ", " 0x")
                data = ExperimentResultData(memory=f"0x{words}".split())
                results.append(ExperimentResult(shots, True, data, status="DONE"))
        job: Future = Future()
        job.set_result(Result(results=results, success=True, metadata={}))
        return job

    def sample(
        self, circuit: QuantumCircuit, values: np.ndarray, shots: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample bits `(rows, shots, clbits)` for parameter `values` `(rows, parameters)`."""
        bits = np.zeros((len(values), circuit.num_clbits, shots), bool)
        for parts, parameter_indices, simulator in self._get_groups(circuit):
            if not isinstance(simulator, BatchedTileSimulator):
                (part,), columns = parts, values[:, parameter_indices[0]]
                bits[:, part.bits] = (
                    simulator.sample(columns, shots, rng)
                    if simulator and simulator.cost < _estimate_aer_cost(part, shots)
                    else _sample_with_aer(part, columns, shots, rng)
                )
                continue
            row, tile = np.indices((len(values), len(parts))).reshape(2, -1)
            columns = values[row[:, None], parameter_indices[tile]]
            clbit_indices, end = np.array([part.bits for part in parts]), 0
            for probabilities in simulator.iterate_probabilities(tile, columns):
                chunk = slice(end, end := end + len(probabilities))
                outcomes = _sample_outcomes(probabilities, shots, rng)
                bits[row[chunk, None], clbit_indices[tile[chunk]]] = _to_bits(
                    outcomes, clbit_indices.shape[1]
                )
        return bits.swapaxes(1, 2)

    def _get_groups(self, circuit: QuantumCircuit) -> list[_PartGroup]:
        # Holding the circuit keeps its id from being reused.
        if (key := (id(circuit), repr(self.joint_readouts))) not in self._group_cache:
            self._group_cache[key] = circuit, _group_parts(circuit, self._chip, self.joint_readouts)
            if len(self._group_cache) > _MAX_CACHED_CIRCUITS:
                self._group_cache.popitem(last=False)
        return self._group_cache[key][1]


def _group_parts(
    circuit: QuantumCircuit, chip: Chip, joint_readouts: JointReadouts | None
) -> list[_PartGroup]:
    column_indices = {parameter: index for index, parameter in enumerate(circuit.parameters)}
    parts = build_noisy_parts(circuit, chip)
    narrow_parts = [part for part in parts if len(part.physical_qubits) <= MAX_BATCHED_QUBITS]
    simulators: list[tuple[list[NoisyPart], BatchedTileSimulator | JunctionTreeSampler | None]] = [
        ([part], _create_cone_sampler(part, joint_readouts))
        for part in parts
        if len(part.physical_qubits) > MAX_BATCHED_QUBITS
    ]
    simulators += [
        (batch, BatchedTileSimulator(batch)) for batch in group_by_structure(narrow_parts)
    ]
    return [
        (
            group,
            np.array([[column_indices[angle] for angle in part.angles] for part in group], int),
            simulator,
        )
        for group, simulator in simulators
    ]


def _create_cone_sampler(
    part: NoisyPart, joint_readouts: JointReadouts | None
) -> JunctionTreeSampler | None:
    """Return None if only Aer can simulate `part`. Without `joint_readouts`, all bits are joint."""
    try:
        return JunctionTreeSampler(
            part, [("the job", [part.bits])] if joint_readouts is None else joint_readouts
        )
    except MemoryError:
        if not fits_in_memory("statevector", len(part.physical_qubits)):
            raise
        return None


def _estimate_aer_cost(part: NoisyPart, shots: int) -> float:
    if not fits_in_memory("statevector", len(part.physical_qubits)):
        return np.inf
    return _AER_COST_PER_AMPLITUDE * shots * len(part.sequence) * 2 ** len(part.physical_qubits)


def _sample_with_aer(
    part: NoisyPart, columns: np.ndarray, shots: int, rng: np.random.Generator
) -> np.ndarray:
    method = select_aer_method(len(part.physical_qubits), shots)
    circuit, readout_model = build_aer_circuit([part], part.bits)
    bound_circuits = [
        circuit.assign_parameters(dict(zip(part.angles, row, strict=True))) for row in columns
    ]
    seed = int(rng.integers(2**31))
    simulator = AerSimulator(method=method, noise_model=readout_model)
    result = simulator.run(bound_circuits, shots=shots, memory=True, seed_simulator=seed).result()
    if not result.success:
        raise RuntimeError(f"Aer failed: {result.status}")
    outcomes = [[int(word, 16) for word in experiment.data.memory] for experiment in result.results]
    return _to_bits(np.array(outcomes), len(part.bits))


def _sample_outcomes(probabilities: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """Sample outcomes `(rows, shots)` from `probabilities` `(rows, outcomes)`."""
    counts = rng.multinomial(shots, probabilities / probabilities.sum(axis=1, keepdims=True))
    outcomes = np.resize(np.arange(counts.shape[1], dtype=np.uint16), counts.size)
    return rng.permuted(outcomes.repeat(counts.ravel()).reshape(-1, shots), axis=1)


def _to_bits(outcomes: np.ndarray, width: int) -> np.ndarray:
    """Unpack `outcomes` `(rows, shots)` to `(rows, width, shots)`, least significant bit first."""
    return (outcomes[:, None] >> np.arange(width, dtype=outcomes.dtype)[:, None]) & 1
