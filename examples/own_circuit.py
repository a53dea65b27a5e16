"""Turn a Qiskit circuit into a torch layer, and fit a curve with it."""

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

import qhybrid as qh

x, weights = Parameter("x"), ParameterVector("w", 4)
circuit = QuantumCircuit(1)
for first, second in (weights[:2], weights[2:]):
    circuit.rx(x, 0)
    circuit.ry(first, 0)
    circuit.rx(second, 0)

layer = qh.QuantumLayer(qh.QNN(circuit, [x], weights), seed=0)
inputs = torch.linspace(-3, 3, 50)[:, None]
optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
for _ in range(200):
    optimizer.zero_grad()
    loss = (layer(inputs) - torch.sin(2 * inputs)).square().mean()
    loss.backward()
    optimizer.step()
print(f"Mean squared error on sin(2x): {loss.item():.4f}")
