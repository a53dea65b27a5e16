from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qhybrid import circuits
from qhybrid.program import QNN


def test_html_repr_escapes_roles_outputs_and_gates():
    feature = Parameter("<b>")
    circuit = QuantumCircuit(3)
    circuit.ry(feature, 0)
    qnn = QNN(circuit, [feature], [], ["IIZ", SparsePauliOp(["YIX", "III"], [0.5, -2])])
    assert "Ry(<b>)" in str(qnn.draw())
    view = qnn._repr_html_()
    assert "inputs:  &lt;b&gt;\nweights: none\noutputs: Z0, 0.5 X0 Y2 - 2\n" in view
    assert "Ry(&lt;b&gt;)" in view
    assert "<b>" not in view


def test_html_repr_of_large_qnn_is_truncated():
    view = circuits.sel(20, 10)._repr_html_()
    assert "(600 in all)" in view
    assert len(view) < 600
