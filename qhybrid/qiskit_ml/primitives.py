"""Adapters that get correct results from Qiskit's V2 primitives."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from qiskit.circuit import CircuitInstruction, Gate, Instruction, Parameter, QuantumCircuit
from qiskit.circuit.library import UnitaryGate
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp
from qiskit_machine_learning.primitives import QMLEstimator

from qhybrid.program import QNN
from qhybrid.program.lowering import extract_unitary_operations
from qhybrid.program.qnn import get_final_layout

# Aer ignores the angles that are bound to these. No IBM device has them natively.
_UNBINDABLE_GATES = {"crx", "cry", "crz", "cp"}


def is_exact_estimator(estimator: Any, precision: float | None = None) -> bool:
    """Return whether `estimator` is an exact statevector simulation, which the engine equals."""
    if type(estimator) is QMLEstimator and not estimator.default_precision:
        return True
    if type(estimator) in (QMLEstimator, StatevectorEstimator):
        return not (estimator.default_precision if precision is None else precision)
    return False


class FixedPrecision(BaseEstimatorV2):
    """Wraps an estimator with another default precision, since the stock gradients pass none.

    Networks pickled by release 0.2.0 refer to this class by name.
    """

    def __init__(self, estimator: BaseEstimatorV2, precision: float) -> None:
        self.estimator, self.precision = estimator, precision

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> Any:
        """Run `pubs` at `precision`, or by default at the fixed one."""
        return self.estimator.run(
            pubs, precision=self.precision if precision is None else precision
        )


def decompose_for_aer(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return an equivalent circuit with the same parameters, in gates that Aer can run and bind.

    A circuit that was transpiled for a device keeps that device's gates.
    """
    return include_parameters(_decompose_recursively(circuit), circuit.parameters)


def _decompose_recursively(circuit: QuantumCircuit) -> QuantumCircuit:
    decomposed = circuit.copy_empty_like()
    for instruction in circuit.data:
        is_native = circuit.layout is not None and instruction.name not in _UNBINDABLE_GATES
        if is_native or (definition := _decompose_once(instruction)) is None:
            decomposed.append(instruction)
        else:
            decomposed.compose(
                _decompose_recursively(definition),
                instruction.qubits,
                instruction.clbits,
                inplace=True,
            )
    return decomposed


def _decompose_once(instruction: CircuitInstruction) -> QuantumCircuit | None:
    """Decompose `instruction` exactly by one level, or return None if it must stay as it is."""
    operation = instruction.operation
    if instruction.is_standard_gate():
        return None if operation.name in _get_aer_gates() else operation.definition
    if type(operation) is Instruction:
        return operation.definition
    may_be_irreversible = isinstance(operation, Instruction) and not isinstance(operation, Gate)
    if may_be_irreversible or isinstance(operation, UnitaryGate):
        return None
    wrapper, definition = QuantumCircuit(operation.num_qubits), QuantumCircuit(operation.num_qubits)
    wrapper.append(operation, wrapper.qubits)
    try:
        gates = extract_unitary_operations(QNN(wrapper, wrapper.parameters))
    except ValueError:
        # It has no exact decomposition until it is bound, so the estimator must support or reject
        # it.
        return None
    for gate in gates:
        if gate.angle is None:
            definition.append(gate.operation, gate.qubits)
        else:
            getattr(definition, gate.name)(gate.angle, *gate.qubits)
    return definition


@cache
def _get_aer_gates() -> set[str]:
    from qiskit_aer import AerSimulator

    return set(AerSimulator().configuration().basis_gates) - _UNBINDABLE_GATES


def include_parameters(circuit: QuantumCircuit, parameters: Iterable[Parameter]) -> QuantumCircuit:
    """Return an equivalent circuit in which all `parameters` occur, as Qiskit's classes require."""
    # On |0>, RZ changes nothing.
    prefix = QuantumCircuit(1)
    for parameter in parameters:
        if not circuit.has_parameter(parameter):
            prefix.rz(parameter, 0)
    return circuit.compose(prefix, [0], front=True) if prefix.data else circuit


def to_pauli_observables(circuit: QuantumCircuit, observables: Any) -> list[SparsePauliOp]:
    """Convert `observables` from any form that the stock class takes. None is the parity."""
    if observables is None:
        return [create_parity_observable(get_final_layout(circuit), circuit.num_qubits)]
    if isinstance(observables, str | Pauli | SparsePauliOp | SparseObservable | Operator):
        observables = [observables]
    return [_to_sparse_pauli_op(observable) for observable in observables]


def create_parity_observable(qubits: Iterable[int], qubit_count: int) -> SparsePauliOp:
    """Create the product of Z on `qubits`, in a circuit of `qubit_count` qubits."""
    qubits = list(qubits)
    return SparsePauliOp.from_sparse_list([("Z" * len(qubits), qubits, 1)], qubit_count)


def _to_sparse_pauli_op(observable: Any) -> SparsePauliOp:
    if isinstance(observable, Operator):
        return SparsePauliOp.from_operator(observable, atol=0, rtol=0)
    if isinstance(observable, SparseObservable):
        return SparsePauliOp.from_sparse_observable(observable)
    return SparsePauliOp(observable)
