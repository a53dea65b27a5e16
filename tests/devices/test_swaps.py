"""The transpiler passes that reduce routing cost."""

import numpy as np
import pytest
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import Operator
from qiskit.transpiler import PassManager

from qhybrid.devices.swaps import AbsorbSwaps, parallelize_diagonal_gates


@pytest.mark.parametrize("seed", range(20))
def test_absorbing_swaps_keeps_the_operator(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(3)
    names = rng.choice(["swap", "swap", "crz", "crx", "rzz", "cp", "ry", "rx", "cx"], 30)
    for name, angle in zip(names, ParameterVector("a", 30), strict=True):
        qubits = rng.permutation(3).tolist()[: 1 if name in ("rx", "ry") else 2]
        getattr(circuit, name)(*([] if name in ("swap", "cx") else [angle]), *qubits)
    absorbed = PassManager(AbsorbSwaps()).run(circuit)
    values = rng.normal(size=circuit.num_parameters)
    assert absorbed.count_ops().get("swap", 0) < circuit.count_ops()["swap"]
    assert Operator(absorbed.assign_parameters(values)).equiv(circuit.assign_parameters(values))


@pytest.mark.parametrize("seed", range(5))
def test_parallelizing_diagonal_gates_keeps_operator(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(5)
    for name in rng.choice(["crz", "cp", "rzz", "crz", "cp", "rzz", "crx"], 40):
        getattr(circuit, name)(rng.normal(), *rng.permutation(5)[:2].tolist())
    reordered = parallelize_diagonal_gates(circuit)
    assert reordered.data != circuit.data
    assert Operator(reordered) == Operator(circuit)


@pytest.mark.parametrize("covered", [[0], [1], [0, 1]])
def test_no_swap_is_absorbed_across_a_barrier(covered):
    circuit = QuantumCircuit(2)
    circuit.cx(0, 1)
    circuit.barrier(covered)
    circuit.swap(0, 1)
    assert PassManager(AbsorbSwaps()).run(circuit) == circuit


def test_diagonal_gates_are_not_reordered_across_barrier():
    circuit = QuantumCircuit(4)
    circuit.cz([0, 1], [1, 2])
    circuit.barrier()
    circuit.cz(2, 3)
    assert parallelize_diagonal_gates(circuit) == circuit
