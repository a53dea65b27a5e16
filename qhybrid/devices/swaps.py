"""Transpiler passes that reduce the routing cost of parameterized circuits."""

from collections import defaultdict
from itertools import count, cycle, groupby

from qiskit.circuit import CircuitInstruction, Gate, Operation, QuantumCircuit, Qubit
from qiskit.dagcircuit import DAGCircuit, DAGOpNode
from qiskit.transpiler import TransformationPass
from qiskit.transpiler.passes import Decompose

from qhybrid.program import ROTATIONS

_TWO_QUBIT_ROTATIONS = [name for name, terms in ROTATIONS.items() if len(next(iter(terms))) == 2]
_DIAGONAL_GATES = {"crz", "cp", "rzz", "cz"}

_Instruction = tuple[Operation, tuple[Qubit, ...], tuple]


def parallelize_diagonal_gates(circuit: QuantumCircuit) -> QuantumCircuit:
    """Sort each run of diagonal two-qubit gates of `circuit` into rounds on disjoint pairs.

    Such gates commute. The router keeps their order, and inserts swaps mostly between rounds. Every
    other run is reversed, so that a layer starts on the pairs where the previous one ended.
    """
    result = circuit.copy_empty_like()
    directions = cycle([1, -1])
    for is_diagonal, run in groupby(
        circuit.data, lambda instruction: instruction.name in _DIAGONAL_GATES
    ):
        for instruction in (
            _sort_by_edge_coloring(list(run))[:: next(directions)] if is_diagonal else run
        ):
            result.append(instruction)
    return result


def _sort_by_edge_coloring(run: list[CircuitInstruction]) -> list[CircuitInstruction]:
    rounds: dict[int, list[CircuitInstruction]] = defaultdict(list)
    used_rounds: dict[Qubit, set[int]] = defaultdict(set)
    for instruction in run:
        first, second = (used_rounds[qubit] for qubit in instruction.qubits)
        free_round = next(index for index in count() if index not in first and index not in second)
        first.add(free_round)
        second.add(free_round)
        rounds[free_round].append(instruction)
    return [instruction for index in sorted(rounds) for instruction in rounds[index]]


class AbsorbSwaps(TransformationPass):
    """Merges a swap with an adjacent two-qubit rotation, so that it adds one CX instead of three.

    Qiskit does this by resynthesizing the pair, which it cannot do while an angle is unbound.
    """

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        """Return the routed circuit `dag` with each such swap merged."""
        if "swap" not in dag.count_ops():
            return dag
        dag = Decompose(_TWO_QUBIT_ROTATIONS).run(dag)
        nodes: list[DAGOpNode] = list(dag.topological_op_nodes())
        steps = [(node.op, node.qargs, node.cargs) for node in nodes]
        result = dag.copy_empty_like()
        for step in _absorb_swaps(_absorb_swaps(steps)[::-1])[::-1]:
            result.apply_operation_back(*step)
        return result


def _absorb_swaps(steps: list[_Instruction]) -> list[_Instruction]:
    """Merge each swap with a preceding CX on its pair, if only single-qubit gates lie between."""
    groups: list[list[_Instruction]] = []
    # For each qubit: its last step that is not a single-qubit gate, and the steps after it.
    anchor: dict[Qubit, int] = {}
    trailing_gates: dict[Qubit, list[int]] = defaultdict(list)
    for step in steps:
        operation, qubits, _ = step
        anchors = {anchor.get(qubit) for qubit in qubits}
        index = anchors.pop() if operation.name == "swap" and len(anchors) == 1 else None
        if index is not None and groups[index][-1][0].name == "cx":
            cx, pair, _ = groups[index][-1]
            groups[index][-1:] = [(cx, pair[::-1], ()), (cx, pair, ())]
            # The single-qubit gates move after the swap, onto the other qubit.
            for qubit, other in (qubits, qubits[::-1]):
                groups += [
                    [(groups[i].pop()[0], (other,), ())] for i in trailing_gates.pop(qubit, [])
                ]
            anchor.pop(qubits[0])
            continue
        # No gate moves across a barrier, a measurement or control flow, even on one qubit.
        if len(qubits) == 1 and isinstance(operation, Gate):
            trailing_gates[qubits[0]].append(len(groups))
        else:
            for qubit in qubits:
                anchor[qubit], trailing_gates[qubit] = len(groups), []
        groups.append([step])
    return [step for group in groups for step in group]
