"""A swap-free initial layout for a wide circuit, which Qiskit alone finds slowly or not at all."""

import math

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.transpiler import Target
from qiskit.transpiler.passes import VF2Layout

from qhybrid.devices.couplers import build_coupling_graph, find_largest_component
from qhybrid.devices.scheduling import iterate_operations

# VF2 calls until the first layout, and then until a better one.
_VF2_CALL_LIMITS = 3_000_000, 300_000
_ANNEALING_STEP_COUNT = 400_000
# These are in units of a typical qubit's error. The temperatures are the first and the last.
_TEMPERATURE_RANGE = (10, 3)
_LENGTH_REWARD_STEP = 3e-4
_MAX_LENGTH_REWARD = 15


def find_swap_free_layout(circuit: QuantumCircuit, target: Target) -> list[int] | None:
    """Map the qubits of `circuit` to `target` so that each gate has a coupler, or return None.

    No gate may have more than two qubits.
    """
    interaction_graph: rx.PyGraph = rx.PyGraph(multigraph=False)
    interaction_graph.add_nodes_from(range(circuit.num_qubits))
    gate_pairs = [
        (qubits[0], qubits[1]) for _, qubits in iterate_operations(circuit) if len(qubits) > 1
    ]
    interaction_graph.add_edges_from_no_data(gate_pairs)
    order = _order_along_paths(interaction_graph)
    if len(order) == interaction_graph.num_edges() + 1 and (
        line_layout := _anneal_line_layout(order, len(gate_pairs), target)
    ):
        return line_layout
    search = VF2Layout(target=target, seed=-1, call_limit=_VF2_CALL_LIMITS, max_trials=0)
    search(circuit)
    if layout := search.property_set["layout"]:
        return [layout[qubit] for qubit in circuit.qubits]
    return (
        _anneal_line_layout(order, len(gate_pairs), target)
        if len(order) > interaction_graph.num_edges() + 1
        else None
    )


def _order_along_paths(graph: rx.PyGraph) -> list[int]:
    """List the nodes path by path, each from end to end. Return [] unless `graph` is all paths."""
    if rx.cycle_basis(graph) or any(graph.degree(node) > 2 for node in graph.node_indices()):
        return []
    order: dict[int, None] = {}
    for end in graph.node_indices():
        if graph.degree(end) < 2 and end not in order:
            order |= dict.fromkeys([end, *(node for _, node in rx.dfs_edges(graph, end))])
    return list(order)


def _anneal_line_layout(order: list[int], gate_count: int, target: Target) -> list[int] | None:
    """Find a low-error line by simulated annealing with grow, shrink and backbite moves."""
    graph = build_coupling_graph(target)
    qubit_errors = [_get_error(target, (qubit,)) for qubit in graph.node_indices()]
    coupler_errors = [
        {
            b: gate_count / len(order) * _get_error(target, (a, b))
            for b in sorted(graph.neighbors(a))
        }
        for a in graph.node_indices()
    ]
    typical_error = np.median(
        [
            qubit_errors[a] + error
            for a, errors in enumerate(coupler_errors)
            for error in errors.values()
        ]
    )
    path = [find_largest_component(target)[0]]
    best_path, min_error, total_error, length_reward = None, math.inf, qubit_errors[path[0]], 0.0
    rng, neighbors = np.random.default_rng(0), list(map(list, coupler_errors))
    thresholds = (
        rng.exponential(size=_ANNEALING_STEP_COUNT)
        * np.geomspace(*_TEMPERATURE_RANGE, _ANNEALING_STEP_COUNT)
        * typical_error
    )
    moves = rng.integers(120, size=_ANNEALING_STEP_COUNT)
    for threshold, move in zip(thresholds.tolist(), moves.tolist(), strict=True):
        if move < 12:
            path.reverse()
        end = path[-1]
        neighbor = neighbors[end][move % len(neighbors[end])]
        # The reward per qubit adapts until the path has the target length, and wraps at its
        # maximum.
        length_reward += _LENGTH_REWARD_STEP * typical_error * (1 if len(path) < len(order) else -4)
        length_reward %= _MAX_LENGTH_REWARD * typical_error
        if neighbor not in path:
            delta = coupler_errors[end][neighbor] + qubit_errors[neighbor]
            if delta - length_reward < threshold and len(path) < len(order):
                path.append(neighbor)
                total_error += delta
        elif neighbor == path[-2]:
            if (
                length_reward - (delta := coupler_errors[end][neighbor] + qubit_errors[end])
                < threshold
            ):
                path.pop()
                total_error -= delta
        else:
            pivot = path.index(neighbor) + 1
            if (
                delta := coupler_errors[end][neighbor] - coupler_errors[neighbor][path[pivot]]
            ) < threshold:
                path[pivot:] = path[: pivot - 1 : -1]
                total_error += delta
        if len(path) == len(order) and total_error < min_error:
            best_path, min_error = list(path), total_error
    return best_path and [
        physical_qubit for _, physical_qubit in sorted(zip(order, best_path, strict=True))
    ]


def _get_error(target: Target, qubits: tuple[int, ...]) -> float:
    """Return a coupler's lowest gate error, or the sum of a qubit's gate and readout errors."""
    candidates = (
        target[name].get(direction) for name in target for direction in {qubits, qubits[::-1]}
    )
    errors = sorted(properties.error or 0 for properties in candidates if properties)
    return 1e-6 + sum(errors[:1] if len(qubits) == 2 else errors)
