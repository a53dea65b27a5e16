"""Usable couplers, and gate rewrites for couplers that differ in direction or in native gate."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache

import rustworkx as rx
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate
from qiskit.circuit.controlflow import CONTROL_FLOW_OP_NAMES
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import CouplingMap, Target

from qhybrid.devices.calibration import DEAD_ERROR, Chip

FixedGate = tuple[str, list[int], list[float]]

# These are equivalent up to single-qubit gates, in either direction.
_ENTANGLERS = ("cx", "cz", "ecr")
_ONE_QUBIT_GATES = ["rz", "sx", "x"]
_CONTROL_FLOW = {*CONTROL_FLOW_OP_NAMES, "break_loop", "continue_loop"}


def build_coupling_graph(target: Target) -> rx.PyGraph:
    """Build the undirected graph of the qubits and couplers of `target`."""
    graph: rx.PyGraph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(target.num_qubits))
    graph.add_edges_from_no_data(sorted(q for q in target.qargs or () if q and len(q) == 2))
    return graph


def find_largest_component(target: Target) -> list[int]:
    """Return the largest connected set of qubits of `target`, in ascending order."""
    return max(map(sorted, rx.connected_components(build_coupling_graph(target))), key=len)


@lru_cache(maxsize=16)
def build_usable_target(chip: Chip, region: frozenset[int] | None = None) -> Target:
    """Build the target of `chip` without dead couplers, and without those that leave `region`."""
    usable_qubits = set(range(chip.num_qubits) if region is None else region)
    for name, operation in chip.operations.items():
        if name == "measure" or (isinstance(operation, Gate) and operation.num_qubits == 1):
            usable_qubits -= {
                qubit for qubit in usable_qubits if chip.compute_error(name, (qubit,)) >= DEAD_ERROR
            }
    return build_restricted_target(
        chip,
        lambda name, pair: (
            usable_qubits.issuperset(pair) and chip.compute_error(name, pair) < DEAD_ERROR
        ),
    )


def build_restricted_target(
    chip: Chip, is_allowed: Callable[[str, tuple[int, ...]], bool]
) -> Target:
    """Build the target of `chip` with the couplers for which `is_allowed(gate_name, pair)` holds.

    It has no two-qubit rotation: IBM's `rzz` accepts only angles from 0 to π/2, which a trained
    weight soon leaves. It also omits simulator-specific instructions, which a layout cannot store.
    """
    result = Target(num_qubits=chip.num_qubits, dt=chip.dt)
    supported_names = {*get_standard_gate_name_mapping(), "measure_2"}
    for name, operation in chip.operations.items():
        if isinstance(operation, type):
            if name in _CONTROL_FLOW:
                result.add_instruction(operation, name=name)
        elif name in supported_names and operation.num_qubits <= (1 if operation.params else 2):
            # A dead qubit keeps its own gates, so that the transpiler still sees their errors.
            by_qubits = {
                qubits: properties
                for qubits, properties in chip.target[name].items()
                if qubits is None or len(qubits) == 1 or is_allowed(name, qubits)
            }
            if by_qubits:
                result.add_instruction(operation, by_qubits)
    return result


def rewrite_entangler(target: Target, name: str, pair: tuple[int, ...]) -> list[FixedGate] | None:
    """Return native gates on physical qubits that equal the gate `name`, which `pair` lacks.

    Return None if `target` has that gate on `pair`, or has no coupler to replace it.
    """
    if name not in _ENTANGLERS or target.instruction_supported(name, pair):
        return None
    for native_name in _list_entanglers(target):
        for order in ((0, 1), (1, 0)):
            if target.instruction_supported(native_name, tuple(pair[index] for index in order)):
                return [
                    (gate, [pair[index] for index in qubits], values)
                    for gate, qubits, values in _synthesize_entangler(name, native_name, order)
                ]
    return None


def unify_entanglers(target: Target) -> Target:
    """Replace mixed entangling gates in `target` by CX, since Qiskit fails on such a mix."""
    names = _list_entanglers(target)
    if len({frozenset(target[name]) for name in names}) < 2:
        return target
    result = Target(num_qubits=target.num_qubits, dt=target.dt)
    for name in sorted(set(target.operation_names).difference(names)):
        operation = target.operation_from_name(name)
        by_qubits = None if isinstance(operation, type) else dict(target[name])
        result.add_instruction(operation, by_qubits, name=name)
    couplers = {pair: properties for name in names for pair, properties in target[name].items()}
    result.add_instruction(get_standard_gate_name_mapping()["cx"], couplers)
    return result


def restore_native_entanglers(
    circuit: QuantumCircuit, target: Target, qubit_map: Mapping[int, int] | None = None
) -> QuantumCircuit:
    """Rewrite each two-qubit gate of the transpiled `circuit` as `target` supports it there.

    `qubit_map` maps the circuit's qubits to physical qubits. Default: the identity.
    """
    result = circuit.copy_empty_like()
    for instruction in circuit.data:
        indices = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        physical_qubits = (
            tuple(qubit_map[index] for index in indices) if qubit_map else tuple(indices)
        )
        if instruction.is_control_flow():
            operation, block_map = instruction.operation, dict(enumerate(physical_qubits))
            blocks = [
                restore_native_entanglers(block, target, block_map) for block in operation.blocks
            ]
            result.append(instruction.replace(operation=operation.replace_blocks(blocks)))
        elif gates := rewrite_entangler(target, instruction.name, physical_qubits):
            for name, qubits, values in gates:
                getattr(result, name)(
                    *values, *(indices[physical_qubits.index(qubit)] for qubit in qubits)
                )
        else:
            result.append(instruction)
    return result


def _list_entanglers(target: Target) -> list[str]:
    if not all(name in target for name in _ONE_QUBIT_GATES):
        return []
    return [name for name in _ENTANGLERS if name in target]


@cache
def _synthesize_entangler(name: str, native_name: str, order: tuple[int, int]) -> list[FixedGate]:
    circuit = QuantumCircuit(2)
    getattr(circuit, name)(0, 1)
    circuit = transpile(
        circuit,
        basis_gates=[*_ONE_QUBIT_GATES, native_name],
        coupling_map=CouplingMap([order]),
        initial_layout=[0, 1],
        optimization_level=1,
    )
    return [
        (item.name, [circuit.find_bit(q).index for q in item.qubits], [*map(float, item.params)])
        for item in circuit.data
    ]
