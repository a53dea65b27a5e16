"""The work in these journals, written so that release 0.1.0 runs it too."""

import numpy as np
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

import qhybrid as qh
from qhybrid.program import lower

# Eighths are the same on every CPU.
ROWS = np.arange(6.0)[:, None] * 0.625


def gradients(run_dir):
    """Shifts and SPSA where cones are apart, and where only following each CX shows that."""
    circuit, w = QuantumCircuit(4), ParameterVector("w", 8)
    for qubit in range(4):
        circuit.ry(w[qubit], qubit)
    circuit.cx([2, 1, 0, 2], [3, 2, 1, 3])
    for qubit in range(4):
        circuit.ry(w[4 + qubit], qubit)
    observables = ["IIIZ", SparsePauliOp(["IIZI", "ZIII"], [0.5, -2])]
    program = lower(qh.QNN(circuit, weights=list(w), observables=observables))
    qpu = qh.Runtime("fake_manila", shots=8, seed=5, run_dir=run_dir)
    angles, slots = np.arange(1.0, 9)[None] * 0.625, np.arange(8)
    rules = (qh.ParameterShift(), qh.SPSA(2, seed=0, step=0.5))
    return qpu, [rule.jacobian(qpu, program, angles, slots) for rule in rules]


def on_a_model(run_dir):
    """Fixed gates, two bases, bundles, a repeated request and a stage."""
    circuit, x = QuantumCircuit(3), ParameterVector("x", 2)
    circuit.h(0)
    circuit.crx(x[0], 0, 2)
    circuit.barrier()
    circuit.rz(0.25, 2)
    circuit.unitary([[0, 1j], [1j, 0]], 0)
    circuit.ry(2 * x[1], 2)
    observables = ["ZIZ", SparsePauliOp(["XII", "IIZ"], [0.5, -2])]
    program = lower(qh.QNN(circuit, inputs=list(x), observables=observables))
    angles = np.hstack([ROWS, ROWS[::-1]])
    qpu = qh.Runtime("fake_manila", shots=32, seed=5, run_dir=run_dir)
    values = [qpu.run(program, angles), qpu.run(program, angles)]
    qpu.begin_stage("second")
    return qpu, [*values, qpu.run(program, angles, bundles=np.arange(6) // 2)]
