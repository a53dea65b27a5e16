"""The transpiled form of circuits on a device, and their cost there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median
from typing import Any

from qiskit import QuantumCircuit
from qiskit.providers import BackendV2

from qhybrid.circuits.analysis.gate_counts import gate_counts, summarize_sizes
from qhybrid.devices.calibration import Chip
from qhybrid.devices.catalog import get_device
from qhybrid.devices.scheduling import (
    compute_duration,
    find_active_qubits,
    is_active_instruction,
    iterate_instructions,
)
from qhybrid.devices.tiles import Tiling, transpile_packed
from qhybrid.files.csv_export import to_csv_rows
from qhybrid.gradients import ParameterShift
from qhybrid.program import lower
from qhybrid.program.limits import check_circuit
from qhybrid.program.measurement import build_measured_circuit, group_measurement_bases
from qhybrid.program.qnn import QNN
from qhybrid.report import Report

_ROLES = ("inputs", "weights", "outputs")
_GRADIENT_FIELDS = {"circuits_per_gradient": False, "circuits_per_gradient_with_inputs": True}


@dataclass(frozen=True)
class Placement(Tiling):
    """One circuit, transpiled for one device at one optimization level, and tiled over the chip.

    Attributes:
        name: The circuit's name.
        device: The device or its model.
        level: Qiskit's optimization level.
        transpiled: The native gates, on the qubits of the best tile.
        tiles: The disjoint qubit regions in which copies run in parallel, the best first.
        qnn: The QNN, or the plain circuit where that cannot run as one.
    """

    qnn: QNN | QuantumCircuit

    def record(self) -> dict[str, Any]:
        """Return the report's fields as JSON values. Those that only a QNN has may be None."""
        qnn = self.qnn
        if isinstance(qnn, QNN):
            before, runs = (
                summarize_sizes(qnn) | _count_flattened_gates(qnn.circuit),
                _count_circuits_per_row(qnn),
            )
        else:
            before = {"qubits": len(find_active_qubits(qnn)), "parameters": qnn.num_parameters}
            before |= dict.fromkeys(_ROLES) | _count_flattened_gates(qnn)
            runs = {"circuits_per_forward": 1} | dict.fromkeys(_GRADIENT_FIELDS)
        after = {"qubits": len(find_active_qubits(self.transpiled))} | _count_flattened_gates(
            self.transpiled
        )
        cones = self.estimate_cone_fidelities().tolist()
        return {
            "circuit": self.name,
            "backend": self.device.name,
            "optimization_level": self.level,
            **before,
            **{f"transpiled_{field}": value for field, value in after.items()},
            "duration_us": 1e6 * compute_duration(self.transpiled, Chip.of(self.device)),
            "estimated_fidelity": self.tiles[0].fidelity,
            "median_cone_fidelity": median(cones) if cones else None,
            "worst_cone_fidelity": min(cones, default=None),
            "tiles_per_chip": len(self.tiles),
            "worst_tile_fidelity": min(tile.fidelity for tile in self.tiles),
            **runs,
        }


def place(
    qnns: Mapping[str, QNN | QuantumCircuit],
    devices: Sequence[str | BackendV2] = ("fake_fez",),
    levels: Sequence[int] = (3,),
    *,
    seeds: int = 8,
    seed: int = 0,
    gap: int = 0,
) -> Iterator[Placement]:
    """Transpile each combination of circuit, device and optimization level. Nothing is submitted.

    Args:
        qnns: Circuits by name. A QNN gets the measurements of its observables. A plain circuit is
            transpiled unchanged, and so is a QNN's that is not unitary. In control flow every
            branch counts as taken, a `for` loop runs all its iterations, and a `while` loop one.
        devices: Names of devices or of their models, or `BackendV2` objects.
        levels: Qiskit's optimization levels, from 0 to 3.
        seeds: The number of transpiler seeds to try. The best result is kept.
        seed: The first of those seeds.
        gap: Idle qubits between two tiles.
    """
    if unknown := set(levels) - {0, 1, 2, 3}:
        raise ValueError(
            f"each optimization level in levels must be 0, 1, 2 or 3, got {unknown.pop()!r}"
        )
    circuits = {name: _select_reported_circuit(qnn) for name, qnn in qnns.items()}
    chips = [(device, Chip.of(device)) for device in map(get_device, devices)]
    for (name, qnn), (device, chip), level in product(circuits.items(), chips, levels):
        try:
            circuit = build_measured_circuit(lower(qnn)) if isinstance(qnn, QNN) else qnn
            best, tiles = transpile_packed(circuit, chip, level, range(seed, seed + seeds), gap)
        except ValueError as error:
            raise ValueError(f"{name} on {device.name}: {error}") from error
        yield Placement(name, device, level, best, tiles, qnn)


def transpile_report(
    qnns: Mapping[str, QNN | QuantumCircuit],
    devices: Sequence[str | BackendV2] = ("fake_fez",),
    levels: Sequence[int] = (3,),
    **options: int,
) -> list[dict[str, Any]]:
    """Return the record of each placement. Nothing is submitted.

    Args:
        qnns: Circuits by name, as for `place`.
        devices: Names of devices or of their models, or `BackendV2` objects.
        levels: Qiskit's optimization levels, from 0 to 3.
        **options: `seeds`, `seed` and `gap`, as for `place`.
    """
    return _RecordList(placement.record() for placement in place(qnns, devices, levels, **options))


class _RecordList(list[dict[str, Any]]):
    """A plain list that a notebook shows as a table, with a column for each record."""

    def _repr_html_(self) -> str:
        report = Report("Transpile report")
        columns = ["field", *map(str, range(1, len(self) + 1))]
        rows = zip(*to_csv_rows(self), strict=True)
        report.table([dict(zip(columns, row, strict=True)) for row in rows])
        return report._repr_html_()


def _select_reported_circuit(source: QNN | QuantumCircuit) -> QNN | QuantumCircuit:
    if isinstance(source, QuantumCircuit):
        check_circuit(source)
        return source
    try:
        lower(source)
    except ValueError:
        return source.circuit
    return source


def _count_flattened_gates(circuit: QuantumCircuit) -> dict[str, Any]:
    flattened = QuantumCircuit(circuit.qubits, circuit.clbits)
    for instruction in filter(is_active_instruction, iterate_instructions(circuit)):
        flattened.append(instruction, copy=False)
    return gate_counts(flattened)


def _count_circuits_per_row(qnn: QNN) -> dict[str, Any]:
    program = lower(qnn)
    basis_count = len(group_measurement_bases(program.observables))
    counts = {"circuits_per_forward": basis_count}
    for field, inputs in _GRADIENT_FIELDS.items():
        slots = program.angles.slots_reading(inputs=inputs, weights=True)
        counts[field] = basis_count * (1 + ParameterShift().circuits_per_row(program, slots))
    return counts
