from matplotlib.colors import to_rgba
from qiskit.providers.fake_provider import GenericBackendV2

from qhybrid import circuits
from qhybrid.devices.plotting import plot_tiles
from qhybrid.transpile_report import place


def test_plot_colors_tiles_and_marks_dead_couplers():
    (tiling,) = place({"quanv4": circuits.alam_filter()}, seeds=1)
    axes = plot_tiles([tiling]).axes[0]
    faces = axes.collections[-1].get_facecolors()
    colored = {qubit for qubit, face in enumerate(faces) if tuple(face) != to_rgba("gainsboro")}
    assert colored == {qubit for tile in tiling.tiles for qubit in tile.qubits}
    dead = {frozenset(pair) for pair, gate in tiling.device.target["cz"].items() if gate.error == 1}
    assert len(axes.collections[1].get_segments()) == len(dead) > 0


def test_plot_of_a_device_without_coordinates():
    device = GenericBackendV2(5, coupling_map=[(i, i + 1) for i in range(4)], seed=0)
    tilings = list(place({"$a_$": circuits.bel(2, 1)}, [device], seeds=1))
    figure = plot_tiles(tilings)
    figure.draw_without_rendering()
    assert len({tuple(position) for position in figure.axes[0].collections[-1].get_offsets()}) == 5
