"""The circuit that a layout submits to a device."""

from qiskit.circuit import QuantumCircuit

import qhybrid as qh
from qhybrid.program import lower
from qhybrid.runtime.layout import Layout, build_packed_circuit


def test_each_tile_keeps_its_barriers():
    circuit = QuantumCircuit(2)
    for _ in range(3):
        circuit.cx(0, 1)
        circuit.barrier()
    circuit.x(0)
    layout = Layout.from_text(qh.Runtime("fake_guadalupe").layout(lower(qh.QNN(circuit))).text)
    packed = build_packed_circuit(layout, len(layout.tiles))
    assert len(layout.tiles) > 3
    for tile in layout.tiles:
        wires = {packed.qubits[qubit] for qubit in tile}
        names = [item.name for item in packed.data if set(item.qubits) == wires]
        assert names == ["cx", "barrier"] * 3
