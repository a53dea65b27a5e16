"""Transpilation with several seeds that avoids a chip's dead qubits and couplers."""

import math
import warnings

from qiskit import QuantumCircuit
from qiskit.circuit import Delay
from qiskit.exceptions import QiskitError
from qiskit.transpiler import PassManager, Target, generate_preset_pass_manager

from qhybrid.devices.calibration import Chip
from qhybrid.devices.couplers import (
    build_coupling_graph,
    build_restricted_target,
    build_usable_target,
    find_largest_component,
    restore_native_entanglers,
    unify_entanglers,
)
from qhybrid.devices.error_estimate import estimate_log_error
from qhybrid.devices.initial_layout import find_swap_free_layout
from qhybrid.devices.scheduling import (
    find_active_qubits,
    find_connected_components,
    iterate_operations,
)
from qhybrid.devices.swaps import AbsorbSwaps, parallelize_diagonal_gates

MAX_NARROW_QUBITS = 32
"""Above this width, a swap-free layout is tried first, and errors are estimated per light cone."""


def transpile_candidates(
    circuit: QuantumCircuit,
    chip: Chip,
    level: int = 3,
    seeds: range = range(8),
    region: frozenset[int] | None = None,
) -> list[QuantumCircuit]:
    """Transpile `circuit` at least once per seed, and sort by descending estimated fidelity.

    Dead qubits and couplers are avoided. Parameters stay unbound, and barriers are preserved.
    A wide circuit with a swap-free layout is deterministic, so it uses only the first seed.

    Args:
        circuit: Any circuit that Qiskit can transpile.
        chip: The calibration data.
        level: Qiskit's optimization level, from 0 to 3.
        seeds: The transpiler's seeds.
        region: The only qubits whose couplers may be used. Default: all.
    """
    if not seeds:
        raise ValueError(f"seeds must be at least 1, got {len(seeds)}")
    if circuit.num_qubits > chip.num_qubits:
        raise ValueError(
            f"the circuit has {circuit.num_qubits} qubits, but the device has {chip.num_qubits}"
        )
    variants = [circuit]
    if level > 1 and (parallel := parallelize_diagonal_gates(circuit)).data != circuit.data:
        variants.append(parallel)

    usable_target = build_usable_target(chip, region)
    full_target = build_restricted_target(chip, lambda name, pair: True)

    def transpile_for(
        target: Target, initial_layout: list[int] | None = None
    ) -> list[QuantumCircuit]:
        used_seeds = seeds[:1] if initial_layout else seeds
        return [
            _transpile_with_seed(variant, target, level, seed, initial_layout)
            for variant in variants
            for seed in used_seeds
        ]

    try:
        if is_wide := len(find_active_qubits(circuit)) > MAX_NARROW_QUBITS:
            _check_connected_qubits(circuit, usable_target, full_target)
        results = transpile_for(
            usable_target, _find_initial_layout(circuit, usable_target, level) if is_wide else None
        )
        # Routing does better on the regular lattice, and the result is then moved off dead parts.
        if region is None and usable_target.qargs != full_target.qargs and not is_wide:
            results += [
                variant
                for variant in transpile_for(full_target)
                if _is_native(variant, usable_target)
            ]
    except QiskitError as error:
        _check_connected_qubits(circuit, usable_target, full_target)
        raise ValueError(
            f"the circuit cannot be transpiled for the device's working qubits: {error.message}"
        ) from error
    for result in results:
        _align_delays(result, chip)
    return sorted(results, key=lambda result: (estimate_log_error(result, chip), result.size()))


def _align_delays(circuit: QuantumCircuit, chip: Chip) -> None:
    """Round each delay of `circuit` up to a duration that meets the chip's timing constraints."""
    if "delay" not in circuit.count_ops():
        return
    for index, item in enumerate(circuit.data):
        if item.name == "delay" and item.operation.unit == "dt":
            duration = item.operation.duration
            if isinstance(duration, int) and duration:
                steps = math.ceil(max(duration, chip.min_length) / chip.alignment)
                circuit.data[index] = item.replace(operation=Delay(steps * chip.alignment))


def _find_initial_layout(circuit: QuantumCircuit, target: Target, level: int) -> list[int] | None:
    """Return a swap-free layout of `circuit`, or None. Warn if swaps are needed."""
    if not build_coupling_graph(target).num_edges():
        return None
    uniform_target = unify_entanglers(target)
    initial_layout = find_swap_free_layout(
        generate_preset_pass_manager(level, target=uniform_target).init.run(circuit), uniform_target
    )
    if not initial_layout:
        warnings.warn(
            "found no layout on the device with a working coupler for each of the circuit's "
            "pairs. So it gets swaps, which add errors and widen its light cones. "
            "Use fewer qubits, pairs that follow the working couplers, or another device",
            stacklevel=2,
        )
    return initial_layout


def _transpile_with_seed(
    circuit: QuantumCircuit, target: Target, level: int, seed: int, initial_layout: list[int] | None
) -> QuantumCircuit:
    uniform_target = unify_entanglers(target)
    # Level 0 takes the first qubits, even if dead couplers have cut them off from each other.
    layout = initial_layout or (
        find_largest_component(target)[: circuit.num_qubits] if level == 0 else []
    )
    needs_routing = (
        len(layout) < circuit.num_qubits and len(find_active_qubits(circuit)) > MAX_NARROW_QUBITS
    )
    passes = generate_preset_pass_manager(
        level,
        target=uniform_target,
        seed_transpiler=seed,
        initial_layout=layout if len(layout) == circuit.num_qubits else None,
        # Otherwise each seed would repeat the failed search for a swap-free layout.
        layout_method="sabre" if needs_routing else None,
    )
    if level > 1:
        passes.post_routing = PassManager(AbsorbSwaps())
    result = passes.run(circuit)
    return result if uniform_target is target else restore_native_entanglers(result, target)


def _is_native(circuit: QuantumCircuit, target: Target) -> bool:
    return all(
        target.instruction_supported(*operation) for operation in set(iterate_operations(circuit))
    )


def _check_connected_qubits(
    circuit: QuantumCircuit, usable_target: Target, full_target: Target
) -> None:
    """Raise `ValueError` if a component of `circuit` exceeds the largest usable region."""
    required_count = max(map(len, find_connected_components(circuit)), default=0)
    available_count = len(find_largest_component(usable_target))
    if usable_target.qargs == full_target.qargs or required_count <= available_count:
        return
    description = "every coupler as dead"
    if available_count > 1:
        description = f"couplers as dead, and leaves at most {available_count} connected"
    raise ValueError(
        f"the circuit joins {required_count} qubits, but the device's calibration marks "
        f"{description}. "
        "Use fewer qubits, or another device"
    )
