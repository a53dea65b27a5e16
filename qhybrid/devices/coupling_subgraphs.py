"""Selection of qubit pairs that a device can entangle without swaps."""

import heapq

import numpy as np
import rustworkx as rx
from qiskit.providers import BackendV2
from qiskit.transpiler import CouplingMap

from qhybrid.devices.calibration import Chip
from qhybrid.devices.catalog import get_device, get_fake_backend_classes
from qhybrid.devices.couplers import build_coupling_graph, build_usable_target

# Far below the transpiler's limit, so that it finds any line that is found here.
_VF2_CALL_LIMIT = 20_000


def select_coupling_subgraph(
    device: str | BackendV2 | CouplingMap, num_qubits: int
) -> rx.PyGraph | None:
    """Return the usable couplers among `num_qubits` qubits of `device`, unless a line fits.

    The subgraph grows along the best couplers, and its nodes keep the order of the physical qubits.
    Qubits without a usable coupler are added last, and have no edge.

    Args:
        device: A name selects the calibration data that comes with qiskit-ibm-runtime; `ibm_fez`
            selects that of `fake_fez`. Current data would change the circuit and its request keys.
        num_qubits: At most the device's number of qubits.

    Returns:
        None if a line is easy to embed, since a line has the narrowest light cones.
    """
    couplers, errors = _read_usable_couplers(device)
    if num_qubits > len(couplers):
        raise ValueError(f"the circuit has {num_qubits} qubits, but the device has {len(couplers)}")
    line = rx.generators.path_graph(num_qubits)
    if rx.is_subgraph_isomorphic(
        couplers, line, id_order=False, induced=False, call_limit=_VF2_CALL_LIMIT
    ):
        return None
    # A tree would have fewer gates, but without cycles the transpiler is slow to find its layout.
    return couplers.subgraph(sorted(_order_by_prim(couplers, errors)[:num_qubits]))


def find_device_model_name(device: str) -> str | None:
    """Return the name of the model of `device` in qiskit-ibm-runtime, or None if it has none."""
    name = device.lower().replace("ibm_", "fake_", 1)
    return name if name in get_fake_backend_classes() else None


def _read_usable_couplers(device: str | BackendV2 | CouplingMap) -> tuple[rx.PyGraph, np.ndarray]:
    """Return their graph, and each `(from, to)` coupler error plus the readout error of `to`."""
    if isinstance(device, CouplingMap):
        return device.graph.to_undirected(multigraph=False), np.zeros((device.size(),) * 2)
    if isinstance(device, str):
        if not (name := find_device_model_name(device)):
            raise ValueError(
                f"no calibration of {device!r} comes with qiskit-ibm-runtime. Name one fixed "
                "device such as fake_fez, or pass its BackendV2 in Python"
            )
        device = name
    chip = Chip.of(get_device(device))
    target, errors = build_usable_target(chip), np.zeros((chip.num_qubits,) * 2)
    if chip.target.build_coupling_map() is None:  # a simulator, which joins any two qubits
        return rx.generators.path_graph(chip.num_qubits), errors
    for name in target:
        for pair in (qubits for qubits in target[name] if qubits and len(qubits) == 2):
            errors[pair] = errors[pair[::-1]] = chip.compute_error(name, pair)
    return build_coupling_graph(target), errors + chip.flips.mean(1)


def _order_by_prim(couplers: rx.PyGraph, errors: np.ndarray) -> list[int]:
    """Order the qubits as Prim's algorithm visits them, the largest connected component first."""
    visited: list[int] = []
    for component in sorted(sorted(map(sorted, rx.connected_components(couplers))), key=len)[::-1]:
        frontier = [(0.0, component[0])]
        while frontier:
            _, qubit = heapq.heappop(frontier)
            if qubit not in visited:
                visited.append(qubit)
                for neighbor in couplers.neighbors(qubit):
                    heapq.heappush(frontier, (errors[qubit, neighbor], neighbor))
    return visited
