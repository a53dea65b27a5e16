"""The layout of a Program on a chip: native gates with unbound parameters, and their tiles.

A tile is a disjoint region of physical qubits that runs one copy of the circuit
(multi-programming). A column is one parameter of a tile's native gates.
"""

import json
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache

import numpy as np
from qiskit.circuit import (
    Barrier,
    CircuitInstruction,
    ClassicalRegister,
    Measure,
    ParameterExpression,
    ParameterVector,
    QuantumCircuit,
    QuantumRegister,
)
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from samplomatic.samplex import Samplex

from qhybrid.devices.calibration import DEAD_ERROR, Chip
from qhybrid.devices.couplers import FixedGate, build_usable_target, rewrite_entangler
from qhybrid.devices.noise import build_noisy_parts
from qhybrid.devices.scheduling import compute_duration, find_active_qubits
from qhybrid.devices.tiles import transpile_packed, transpile_unpacked
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import decode_keys, encode_keys, stored_as
from qhybrid.program import Program
from qhybrid.program.affine import Affine, extract_bound_values, is_unbound
from qhybrid.program.caching import cache_weakly
from qhybrid.program.measurement import REGISTER, Readout, build_measured_circuit
from qhybrid.program.terms import get_parent_program
from qhybrid.runtime.cost import MIN_CIRCUIT_SECONDS
from qhybrid.runtime.mitigation.clifford_propagation import (
    CliffordPropagator,
    NativeGate,
    compute_location_exponents,
)
from qhybrid.runtime.mitigation.clifford_search import find_clifford_rows
from qhybrid.runtime.mitigation.error_suppression import (
    apply_dynamical_decoupling,
    apply_gate_twirling,
)
from qhybrid.runtime.mitigation.measurement_twirling import add_measurement_twirling
from qhybrid.runtime.mitigation.options import Mitigation


@stored_as(
    "Layout",
    "gates measured terms offsets tiles rewrites flips chip_qubits seconds_per_execution "
    "twirled mirrored negated cliffords losses gate_twirling dynamical_decoupling",
)
@dataclass(frozen=True, eq=False)
class Layout:
    """A transpiled Program and its tiles, stored in the journal since calibration data can change.

    Attributes:
        gates: The name, tile qubits and parameters of each gate, barrier and delay. A parameter of
            None stands for the next column.
        measured: The tile qubit that each classical bit is measured from.
        terms: `(column, angle, factor)`. A column is the sum of its terms and its offset.
        offsets: The constant of each column.
        tiles: The physical qubits of each tile, in descending order of estimated fidelity.
        rewrites: A gate name, a physical qubit pair that lacks the gate, and the replacement gates.
        readout_errors: For each tile and bit, the probabilities P(1|0) and P(0|1).
        chip_qubits: The number of qubits of the chip.
        seconds_per_execution: The QPU time of one shot, including the repetition delay.
        twirl_columns: For each bit, the column where adding π flips it before measurement.
        frame_shift_columns: The columns that gain π in the conjugated circuit; see `pauli_frame`.
        frame_sign_columns: The columns that are negated in the conjugated circuit.
        clifford_rows: The columns of each calibration circuit, as multiples of π/2.
        attenuation_exponents: For each tile, the exponent that the published calibration data
            predicts at each noise location; see `clifford_propagation`.
        gate_twirling: Whether jobs apply Pauli twirling to two-qubit gates.
        dynamical_decoupling: The pulse sequence that jobs insert in idle periods, if any.
    """

    gates: list[NativeGate]
    measured: list[int]
    terms: list[tuple[int, int, float]]
    offsets: list[float]
    tiles: list[list[int]]
    rewrites: list[tuple[str, list[int], list[FixedGate]]]
    readout_errors: list[list[list[float]]]
    chip_qubits: int
    seconds_per_execution: float
    twirl_columns: list[int] = field(default_factory=list)
    frame_shift_columns: list[int] = field(default_factory=list)
    frame_sign_columns: list[int] = field(default_factory=list)
    clifford_rows: list[list[int]] = field(default_factory=list)
    attenuation_exponents: list[list[float]] = field(default_factory=list)
    gate_twirling: bool = False
    dynamical_decoupling: str | None = None

    @property
    def mitigation(self) -> Mitigation:
        """The mitigation options of this layout's jobs."""
        return Mitigation(bool(self.twirl_columns), self.gate_twirling, self.dynamical_decoupling)

    @cached_property
    def propagator(self) -> CliffordPropagator:
        """The Clifford back-propagator of `gates`. Requires calibrated mitigation."""
        return CliffordPropagator(self.gates, self.measured, self.attenuation_exponents)

    @cached_property
    def text(self) -> str:
        """The layout as JSON."""
        values = {
            layout_field.name: getattr(self, layout_field.name) for layout_field in fields(self)
        }
        return json.dumps(encode_keys(Layout, values))

    @staticmethod
    @lru_cache(maxsize=16)
    def from_text(text: str) -> "Layout":
        """Parse a layout from the JSON `text`."""
        return Layout(**decode_keys(Layout, json.loads(text)))

    @cached_property
    def chip_gates(self) -> list[list[tuple[str, list[int], Sequence[float | None]]]]:
        """The gates of each tile, on physical qubits."""
        rewrites = {(name, *pair): gates for name, pair, gates in self.rewrites}
        tile_gates: list[list] = []
        for tile in self.tiles:
            tile_gates.append([])
            for name, qubits, values in self.gates:
                physical_qubits = [tile[qubit] for qubit in qubits]
                tile_gates[-1] += rewrites.get(
                    (name, *physical_qubits), [(name, physical_qubits, values)]
                )
        return tile_gates

    @cached_property
    def instructions_per_qubit(self) -> int:
        """An upper bound on IBM's count: 5 per gate, and 60 to prepare and measure."""
        gate_counts = Counter(
            q for tile in self.chip_gates for _, qubits, _ in tile for q in qubits
        )
        return 5 * max(gate_counts.values(), default=0) + 60

    def compute_columns(self, angles: np.ndarray) -> np.ndarray:
        """Compute a tile's parameters `(rows, columns)` from `angles` `(rows, angles)`."""
        return Affine(self.terms, self.offsets)(angles)


def supports_tiling(device: BackendV2) -> bool:
    """Return whether `device` can run rows in parallel. Aer would simulate them as one state."""
    return not isinstance(device, AerSimulator)


@cache_weakly
def _get_layout_cache(parent_program: Program) -> dict[str, Layout]:
    """Return the layouts of `parent_program` by the fingerprint of the chip and the options."""
    return {}


def build_layout(
    program: Program, chip: Chip, mitigation: Mitigation, *, pack: bool, gap: int
) -> Layout:
    """Transpile `program` for `chip`, select its tiles, and prepare it for `mitigation`.

    With `pack`, use as many tiles as fit with `gap` idle qubits between them; otherwise use only
    the best tile. A Runtime and its emulator share the cached result, as do a Program and the
    Programs of its single terms.
    """
    layouts = _get_layout_cache(get_parent_program(program))
    key = compute_fingerprint(chip, chip.dt, chip.rep_delay, mitigation, pack, gap)
    if key not in layouts:
        layouts[key] = _build_mitigated_layout(program, chip, mitigation, pack=pack, gap=gap)
    return layouts[key]


def _build_mitigated_layout(
    program: Program, chip: Chip, mitigation: Mitigation, *, pack: bool, gap: int
) -> Layout:
    layout = _build_unmitigated_layout(program, chip, pack=pack, gap=gap)
    if program.projectors and Readout(program).bases[0].counts_outcomes:
        # Clifford data regression rescales parities, and these outcomes have too many.
        mitigation = mitigation._replace(calibrated=False)
    if not any(mitigation):
        return layout
    if mitigation.calibrated:
        # Gate twirling leaves no relaxation bias for the Pauli frame to cancel.
        layout = _add_measurement_twirling(layout, chip, allow_frame=not mitigation.gate_twirling)
    layout = replace(
        layout,
        gate_twirling=mitigation.gate_twirling,
        dynamical_decoupling=mitigation.dynamical_decoupling,
    )
    circuit, _ = build_job_circuit(layout, len(layout.tiles), chip)
    seconds = max(layout.seconds_per_execution, chip.rep_delay + compute_duration(circuit, chip))
    layout = replace(layout, seconds_per_execution=seconds)
    if not mitigation.calibrated:
        return layout
    exponents = compute_location_exponents(
        layout.gates, layout.tiles, build_noisy_parts(circuit, chip)
    )
    propagator = CliffordPropagator(layout.gates, layout.measured, exponents[:1])
    fixed_columns = [
        column for column in layout.frame_shift_columns if column not in layout.twirl_columns
    ]
    rows = find_clifford_rows(
        propagator, Readout(program).supports, np.array(layout.offsets), fixed_columns
    )
    return replace(layout, attenuation_exponents=exponents, clifford_rows=rows)


def _build_unmitigated_layout(program: Program, chip: Chip, *, pack: bool, gap: int) -> Layout:
    circuit = build_measured_circuit(program)
    native, tiles = (
        transpile_packed(circuit, chip, gap=gap) if pack else transpile_unpacked(circuit, chip)
    )

    tile_indices = {
        native.qubits[qubit]: index for index, qubit in enumerate(find_active_qubits(native))
    }
    gates, measured = [], [0] * native.num_clbits
    columns: list[ParameterExpression] = []
    for instruction in native.data:
        # A barrier may also span inactive qubits.
        qubits = [tile_indices[qubit] for qubit in instruction.qubits if qubit in tile_indices]
        if instruction.name == "measure":
            measured[native.find_bit(instruction.clbits[0]).index] = qubits[0]
        elif qubits and instruction.name == "delay":
            delay = instruction.operation
            gates.append((delay.name, qubits, [delay.duration, delay.unit]))
        elif qubits:
            columns += filter(is_unbound, instruction.params)
            gates.append((instruction.name, qubits, list(extract_bound_values(instruction.params))))
    terms, offsets = Affine.from_expressions(columns, circuit.parameters)

    physical_qubits = np.array([tile.qubits for tile in tiles])
    if dead_qubits := [
        q
        for q in physical_qubits[0, measured].tolist()
        if chip.compute_error("measure", (q,)) >= DEAD_ERROR
    ]:
        warnings.warn(
            f"the circuit's width requires measuring the dead qubits {dead_qubits}, whose "
            f"readout error is at least {DEAD_ERROR}. Use fewer qubits, or another device",
            stacklevel=2,
        )
    pairs = {(name, tuple(qubits)) for name, qubits, _ in gates if len(qubits) == 2}
    # A coupler may be dead in one direction only.
    usable_target = build_usable_target(chip)
    rewrites = [
        (name, pair, replacement)
        for name, qubits in sorted(pairs)
        for pair in physical_qubits[:, qubits].tolist()
        if (replacement := rewrite_entangler(usable_target, name, tuple(pair)))
    ]
    circuit_seconds = max(compute_duration(native, chip), MIN_CIRCUIT_SECONDS)
    return Layout(
        gates=gates,
        measured=measured,
        terms=terms,
        offsets=offsets,
        tiles=physical_qubits.tolist(),
        rewrites=rewrites,
        readout_errors=chip.flips[physical_qubits[:, measured]].tolist(),
        chip_qubits=chip.num_qubits,
        seconds_per_execution=chip.rep_delay + circuit_seconds,
    )


def _add_measurement_twirling(layout: Layout, chip: Chip, *, allow_frame: bool) -> Layout:
    native_gates = frozenset(build_usable_target(chip).operation_names)
    changes = add_measurement_twirling(
        layout.gates, layout.offsets, layout.measured, native_gates, allow_frame=allow_frame
    )._asdict()
    column_map = changes.pop("column_map")
    terms = [(column_map[column], angle, factor) for column, angle, factor in layout.terms]
    return replace(layout, terms=terms, **changes)


@lru_cache(maxsize=32)
def build_job_circuit(
    layout: Layout, num_tiles: int, device: BackendV2 | Chip
) -> tuple[QuantumCircuit, Samplex | None]:
    """Build the submitted circuit for `num_tiles` of `layout`, and its gate-twirling samplex."""
    circuit, samplex = build_packed_circuit(layout, num_tiles), None
    if layout.gate_twirling:
        circuit, samplex = apply_gate_twirling(circuit)
    if layout.dynamical_decoupling:
        circuit = apply_dynamical_decoupling(circuit, layout.dynamical_decoupling, device)
    return circuit, samplex


@lru_cache(maxsize=32)
def build_packed_circuit(layout: Layout, num_tiles: int) -> QuantumCircuit:
    """Build a circuit of the first `num_tiles` tiles. Parameters and bits are ordered by tile."""
    chip_register = QuantumRegister(layout.chip_qubits, "q")
    register = ClassicalRegister(num_tiles * len(layout.measured), REGISTER)
    circuit = QuantumCircuit(chip_register, register, name="qhybrid")
    columns, bits = iter(ParameterVector("angle", num_tiles * len(layout.offsets))), iter(register)
    standard_gates = get_standard_gate_name_mapping()
    for gates in layout.chip_gates[:num_tiles]:
        for name, qubits, values in gates:
            angles = (next(columns) if value is None else value for value in values)
            gate = (
                Barrier(len(qubits))
                if name == "barrier"
                else standard_gates[name].base_class(*angles)
            )
            circuit._append(CircuitInstruction(gate, [chip_register[qubit] for qubit in qubits]))
    for tile in layout.tiles[:num_tiles]:
        for qubit in layout.measured:
            circuit._append(
                CircuitInstruction(Measure(), [chip_register[tile[qubit]]], [next(bits)])
            )
    return circuit
