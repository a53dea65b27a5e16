"""A shallow circuit that is as wide as a chip, and needs no swaps on it."""

import rustworkx as rx
from pydantic import InstanceOf
from qiskit.circuit import ParameterVector
from qiskit.providers import BackendV2
from qiskit.transpiler import CouplingMap

from qhybrid.circuits.building_blocks import assemble, encoding, entanglers, rotations
from qhybrid.circuits.measurements import Measurement, observables
from qhybrid.circuits.pairs import Pairs, bricks, chain
from qhybrid.circuits.registry import Inputs, Layers, Qubits, builder
from qhybrid.program.qnn import QNN

Device = str | InstanceOf[BackendV2] | InstanceOf[CouplingMap]


@builder
def brickwork(
    num_qubits: Qubits = 4,
    layers: Layers = 1,
    device: Device | None = None,
    *,
    num_inputs: Inputs | None = None,
    measurement: Measurement = "z",
    entangle: bool = True,
) -> QNN:
    """Shallow layers of RY and CZ along a device's couplers, with no swaps, at any width.

    Input i rotates qubit i about Y. A layer is RY on each qubit, then CZ on each pair, and a last
    RY ends the circuit. The weights are `(layers + 1, num_qubits)`, flattened.

    Args:
        num_qubits: The number of qubits, up to the device's.
        layers: The repetitions of the layer, each with its own weights.
        device: A name such as `"fake_fez"`, a `BackendV2` or a `CouplingMap`. The pairs form a line
            if one is found on its working couplers, and otherwise are all couplers of a connected
            subgraph of low-error qubits. Default: a line.
        num_inputs: Default: one per qubit.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n = num_qubits
    x, ry_layer = ParameterVector("x", num_inputs or n), rotations(n, "ry")
    layer = [ry_layer, entanglers(n, "cz", _schedule_pairs(n, device))]
    parts = [encoding(n, ["ry"], x[:]), *layer * layers, ry_layer]
    return assemble(x, parts, observables(measurement, n), entangle=entangle)


def _schedule_pairs(num_qubits: int, device: Device | None) -> Pairs:
    """Return the coupled pairs in few rounds of disjoint pairs, by edge coloring."""
    if device is not None:
        # IBM's client takes seconds to import.
        from qhybrid.devices.coupling_subgraphs import select_coupling_subgraph

        if (subgraph := select_coupling_subgraph(device, num_qubits)) is not None:
            is_bipartite = rx.is_bipartite(subgraph)
            color_edges = (
                rx.graph_bipartite_edge_color if is_bipartite else rx.graph_greedy_edge_color
            )
            edge_colors, edges = color_edges(subgraph), subgraph.edge_list()
            return [
                edges[index] for index in sorted(range(len(edges)), key=edge_colors.__getitem__)
            ]
    return bricks(chain(num_qubits))
