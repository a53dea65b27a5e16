"""Plots of the tiles on a chip."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import rustworkx as rx
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qhybrid.devices.calibration import Chip
from qhybrid.devices.couplers import build_coupling_graph, build_usable_target
from qhybrid.devices.scheduling import find_active_qubits, iterate_operations
from qhybrid.devices.tiles import Tiling
from qhybrid.devices.transpiling import MAX_NARROW_QUBITS

_IDLE_COLOR = "gainsboro"
_DEAD_COLOR = "crimson"
# Red and gray are reserved for dead couplers and idle qubits.
_TILE_COLORS = [colormaps["tab20"](i) for i in (0, 2, 4, 8, 10, 12, 16, 18, 1, 3, 5, 9, 11, 19)]


def plot_tiles(tilings: Sequence[Tiling], path: str | Path | None = None) -> Figure:
    """Plot one panel for each of `tilings`, and save to `path` in the format of its suffix."""
    column_count = min(len(tilings), 2 if len(tilings) == 4 else 3)
    row_count = ceil(len(tilings) / column_count)
    figure = Figure(figsize=(6 * column_count, 6 * row_count + 0.4), layout="constrained")
    for index, tiling in enumerate(tilings):
        _draw_tiling(figure.add_subplot(row_count, column_count, index + 1), tiling)
    legend_handles = [
        Line2D([], [], color=_TILE_COLORS[0], marker="o", linewidth=5, label="tile"),
        Line2D([], [], color="black", marker="o", fillstyle="none", lw=0, label="best tile"),
        Line2D([], [], color=_IDLE_COLOR, marker="o", label="idle"),
        Line2D([], [], color=_DEAD_COLOR, linestyle=":", linewidth=2, label="dead coupler"),
    ]
    figure.legend(
        handles=legend_handles, loc="outside lower center", ncols=len(legend_handles), frameon=False
    )
    if path is not None:
        figure.savefig(path, dpi=150)
    return figure


def _draw_tiling(axes: Axes, tiling: Tiling) -> None:
    device, tiles = tiling.device, tiling.tiles
    coordinates = _get_coordinates(device)
    usable_couplers = _get_couplers(build_usable_target(Chip.of(device)))

    def draw_couplers(pairs: set, **style: Any) -> None:
        segments = [coordinates[list(pair)] for pair in sorted(pairs)]
        axes.add_collection(LineCollection(segments, zorder=1, **style))

    draw_couplers(usable_couplers, colors=_IDLE_COLOR)
    draw_couplers(
        _get_couplers(device.target) - usable_couplers,
        colors=_DEAD_COLOR,
        linestyles=":",
        linewidths=2,
    )
    active = find_active_qubits(tiling.transpiled)
    gate_pairs = {qubits for _, qubits in iterate_operations(tiling.transpiled) if len(qubits) == 2}
    face_colors: list = [_IDLE_COLOR] * device.num_qubits
    for index, tile in enumerate(tiles):
        color = _TILE_COLORS[index % len(_TILE_COLORS)]
        qubit_map = dict(zip(active, tile.qubits, strict=True))
        draw_couplers(
            {(qubit_map[a], qubit_map[b]) for a, b in gate_pairs}, colors=[color], linewidths=7
        )
        for qubit in tile.qubits:
            face_colors[qubit] = color
    edge_colors = ["black" if q in tiles[0].qubits else "none" for q in range(device.num_qubits)]
    axes.scatter(
        coordinates[:, 0], coordinates[:, 1], s=190, c=face_colors, edgecolors=edge_colors, zorder=2
    )
    for qubit, (x, y) in enumerate(coordinates):
        axes.text(x, y, str(qubit), ha="center", va="center_baseline", fontsize=6)
    fidelity_text = f"estimated fidelity {tiles[-1].fidelity:.3f} to {tiles[0].fidelity:.3f}"
    if len(active) > MAX_NARROW_QUBITS and len(
        cone_fidelities := tiling.estimate_cone_fidelities()
    ):
        fidelity_text = (
            f"light cones' fidelity {cone_fidelities.min():.3f} to {cone_fidelities.max():.3f}"
        )
    axes.set_title(
        f"{tiling.name}\n{device.name}, level {tiling.level}: {len(tiles)} tile(s), "
        + fidelity_text,
        fontsize=10,
        parse_math=False,
    )
    axes.invert_yaxis()
    axes.set_axis_off()


def _get_couplers(target: Target) -> set[tuple[int, int]]:
    return {(min(pair), max(pair)) for pair in build_coupling_graph(target).edge_list()}


def _get_coordinates(device: BackendV2) -> np.ndarray:
    """Return the device's published qubit coordinates, or else a Kamada-Kawai layout."""
    configuration = device.configuration() if hasattr(device, "configuration") else None
    coordinates = getattr(configuration, "coords", None) or []
    if len(coordinates) == device.num_qubits:
        return np.array(coordinates, dtype=float)
    layout = rx.kamada_kawai_layout(build_coupling_graph(device.target))
    return np.array([layout[qubit] for qubit in range(device.num_qubits)])
