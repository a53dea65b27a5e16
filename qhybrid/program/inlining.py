"""Exact expansion of any Qiskit operation into standard gates and matrices.

Operations are identified by type, since the user can choose any name. Qiskit's expansion of an
evolution, or of a controlled, inverted or powered gate, can be approximate or dispatch by name.
In those cases the operation is rebuilt from its parts. Qiskit's expansion is still used if the two
are equal, because stored results are keyed by their gates.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from qiskit import transpile
from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    CircuitInstruction,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    Delay,
    InverseModifier,
    Measure,
    PowerModifier,
    QuantumCircuit,
    Reset,
    Store,
)
from qiskit.circuit.annotated_operation import Modifier
from qiskit.circuit.library import (
    GlobalPhaseGate,
    HamiltonianGate,
    Isometry,
    PauliEvolutionGate,
    UnitaryGate,
    get_standard_gate_name_mapping,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, SparsePauliOp, random_statevector
from qiskit.synthesis import LieTrotter, SuzukiTrotter
from qiskit.transpiler.passes.synthesis.plugin import HighLevelSynthesisPluginManager

from qhybrid.program.amplitudes import AmplitudeEncoding, is_encoding
from qhybrid.program.limits import MAX_MATRIX_QUBITS, check_gates
from qhybrid.program.markers import Boundary, create_boundaries
from qhybrid.program.table import ROTATIONS

_TOLERANCE = 1e-10
_MAX_COMPARED_QUBITS = 16


def inline_circuit(
    circuit: QuantumCircuit, *, matrices: bool = True, boundaries: bool = False
) -> QuantumCircuit:
    """Expand every composite gate of `circuit` exactly, global phase included.

    Args:
        circuit: Any circuit.
        matrices: Whether to keep `UnitaryGate`s. If False, they are synthesized too.
        boundaries: Whether to enclose the parts of each composite gate in two `Boundary` markers.

    Returns:
        A circuit of standard gates, `UnitaryGate`s, measurements, resets, barriers, delays and
        control flow, each under its Qiskit name, and of `AmplitudeEncoding`s.
    """
    result = circuit.copy_empty_like()
    for count, item in enumerate(_generate_primitives(circuit, matrices, boundaries)):
        check_gates(count)
        if item.name == "global_phase":
            result.global_phase += item.params[0]
        else:
            result._append(item)
    return result


def _generate_primitives(
    circuit: QuantumCircuit, matrices: bool, boundaries: bool
) -> Iterator[CircuitInstruction]:
    for item in circuit.data:
        operation = item.operation
        if item.is_standard_gate():
            is_renamed = operation.name != item.name
            yield item.replace(operation=operation.copy(item.name)) if is_renamed else item
        elif isinstance(operation, Barrier | Boundary | Delay | Measure | Reset):
            yield item
        elif is_encoding(operation):
            encoding = AmplitudeEncoding(operation.params)
            encoding.label = operation.label
            yield item.replace(operation=encoding)
        elif isinstance(operation, UnitaryGate) and matrices:
            matrix = UnitaryGate(operation.to_matrix(), operation.label, check_input=False)
            yield item.replace(operation=matrix)
        elif isinstance(operation, ControlFlowOp):
            blocks = [inline_circuit(block, matrices=matrices) for block in operation.blocks]
            yield item.replace(operation=operation.replace_blocks(blocks))
        elif not _is_passive_directive(operation):
            parts = _build_exact_definition(operation)
            outer_bits = dict(
                zip(parts.qubits + parts.clbits, item.qubits + item.clbits, strict=True)
            )
            if parts.global_phase != 0:
                yield CircuitInstruction(GlobalPhaseGate(parts.global_phase))
            markers = create_boundaries(operation) if boundaries and item.qubits else ()
            yield from (CircuitInstruction(start, item.qubits) for start in markers[:1])
            for part in _generate_primitives(parts, matrices, boundaries):
                qubits, clbits = (
                    [outer_bits[q] for q in part.qubits],
                    [outer_bits[c] for c in part.clbits],
                )
                yield part.replace(qubits=qubits, clbits=clbits)
            yield from (CircuitInstruction(end, item.qubits) for end in markers[1:])


def _is_passive_directive(operation: Any) -> bool:
    """Return whether `operation` is a directive that keeps the state, unlike `set_statevector`."""
    if not getattr(operation, "_directive", False) or operation.definition is not None:
        return False
    is_save_instruction = any(base.__name__ == "SaveData" for base in type(operation).__mro__)
    return is_save_instruction or isinstance(operation, Store) or not operation.params


def _build_exact_definition(operation: Any) -> QuantumCircuit:
    """Return a circuit of simpler gates that equals `operation`."""
    try:
        if isinstance(operation, UnitaryGate):
            return _synthesize_exactly(operation)
        if isinstance(operation, HamiltonianGate) or _has_noncommuting_terms(operation):
            _check_matrix_available(
                operation.name, _wrap_in_circuit(operation), "terms that may not commute"
            )
            return _wrap_in_circuit(UnitaryGate(operation.to_matrix()))
        if isinstance(operation, PauliEvolutionGate) and not _is_product_formula(operation):
            exact = PauliEvolutionGate(operation.operator, operation.time).definition
            return operation.definition if _matches_qiskit_expansion(operation, exact) else exact
        base, modifiers = _split_modifiers(operation)
        if _may_expand_incorrectly(base, modifiers):
            exact = _apply_modifiers(base, modifiers)
            if _matches_qiskit_expansion(operation, exact):
                return _expand_with_qiskit(operation)
            if isinstance(operation, ControlledGate) and (
                base.is_parameterized() or exact.parameters
            ):
                # Binding such a gate leaves the old parameters in its base.
                raise ValueError(
                    f"Qiskit's circuit for {operation.name} may be inexact; "
                    "make the gate with control(annotated=True)"
                )
            return exact
        return _expand_with_qiskit(operation)
    except QiskitError as error:
        raise ValueError(
            f"unsupported gate {operation.name}: it is not unitary, or it has no definition "
            "in gates until its parameters are bound"
        ) from error


def _expand_with_qiskit(operation: Any) -> QuantumCircuit:
    if getattr(operation, "definition", None) is not None:
        return operation.definition
    if isinstance(operation, AnnotatedOperation) or _is_from_library(operation):
        # Annotated operations, Cliffords and permutations have synthesis plugins instead.
        return transpile(
            _wrap_in_circuit(operation),
            basis_gates=[*ROTATIONS, "u", "cx"],
            optimization_level=0,
            qubits_initially_zero=False,
        )
    if not hasattr(operation, "to_matrix") or operation.is_parameterized():
        raise QiskitError("it has no matrix")
    return _wrap_in_circuit(UnitaryGate(operation.to_matrix()))


def _wrap_in_circuit(operation: Any) -> QuantumCircuit:
    circuit = QuantumCircuit(operation.num_qubits, operation.num_clbits)
    circuit.append(operation, circuit.qubits, circuit.clbits)
    return circuit


def _is_from_library(operation: Any) -> bool:
    return type(operation).__module__.startswith(("qiskit.circuit.library", "qiskit.quantum_info"))


def _has_noncommuting_terms(operation: Any) -> bool:
    if not isinstance(operation, PauliEvolutionGate):
        return False
    parts = operation.operator if isinstance(operation.operator, list) else [operation.operator]
    # A projector commutes with whatever the Pauli of its axis commutes with.
    axes = str.maketrans("01+-rl", "ZZXXYY")
    terms = [
        (label.translate(axes), qubits, 1)
        for part in parts
        for label, qubits, _ in part.to_sparse_list()
    ]
    paulis = SparsePauliOp.from_sparse_list(terms, operation.num_qubits).paulis
    return len(paulis.commutes_with_all(paulis)) < len(paulis)


def _is_product_formula(gate: PauliEvolutionGate) -> bool:
    """Return whether the synthesis of `gate` is exact for commuting terms."""
    synthesis = gate.synthesis
    return type(synthesis) in (LieTrotter, SuzukiTrotter) and synthesis.atomic_evolution is None


def _split_modifiers(operation: Any) -> tuple[Any, Sequence[Modifier]]:
    """Return the base gate of `operation` and its modifiers, in order of application."""
    if isinstance(operation, AnnotatedOperation):
        return operation.base_op, operation.modifiers
    if type(operation) is ControlledGate:
        base, controls = operation.base_gate, operation.num_ctrl_qubits
        if base.num_qubits + controls == operation.num_qubits:
            return base, [ControlModifier(controls, operation.ctrl_state)]
    return operation, []


def _may_expand_incorrectly(base: Any, modifiers: Sequence[Modifier]) -> bool:
    """Return whether Qiskit may expand `base` with `modifiers` incorrectly."""
    has_power = any(isinstance(modifier, PowerModifier) for modifier in modifiers)
    return has_power or (bool(modifiers) and _may_transpile_incorrectly(base))


def _may_transpile_incorrectly(operation: Any) -> bool:
    """Return whether the transpiler may approximate a part, or misidentify it by its name."""
    if isinstance(operation, PauliEvolutionGate):
        is_exact = _is_product_formula(operation) and not _has_noncommuting_terms(operation)
        return not is_exact or operation.synthesis.insert_barriers
    if isinstance(operation, UnitaryGate | HamiltonianGate) or type(operation) is ControlledGate:
        return True
    if isinstance(operation, AnnotatedOperation):
        return _may_expand_incorrectly(operation.base_op, operation.modifiers)
    if _wrap_in_circuit(operation).data[0].is_standard_gate():
        return False
    parts = getattr(operation, "definition", None)
    if not _is_from_library(operation) and (
        parts is None or operation.name in _get_reserved_names()
    ):
        return True
    return any(_may_transpile_incorrectly(item.operation) for item in parts or ())


@cache
def _get_reserved_names() -> set[str]:
    plugins = HighLevelSynthesisPluginManager().op_names()
    return {*get_standard_gate_name_mapping(), *plugins, "unitary", "barrier", "store", "snapshot"}


def _apply_modifiers(base: Any, modifiers: Sequence[Modifier]) -> QuantumCircuit:
    """Apply `modifiers` to `base` one at a time, each to an already expanded circuit."""
    circuit = _wrap_in_circuit(base)
    for modifier in modifiers:
        circuit = inline_circuit(circuit, matrices=not isinstance(modifier, ControlModifier))
        if isinstance(modifier, ControlModifier):
            circuit = _control_circuit(circuit, modifier)
        elif isinstance(modifier, InverseModifier):
            circuit = circuit.inverse()
        elif float(modifier.power).is_integer():
            factor = circuit if modifier.power > 0 else circuit.inverse()
            circuit = QuantumCircuit(factor.qubits)
            for _ in range(abs(int(modifier.power))):
                circuit.compose(factor, inplace=True)
        else:
            _check_matrix_available(base.name, circuit, "a fractional power")
            circuit = _wrap_in_circuit(UnitaryGate(Operator(circuit).power(modifier.power)))
    return inline_circuit(circuit)


def _control_circuit(circuit: QuantumCircuit, modifier: ControlModifier) -> QuantumCircuit:
    """Control each run of gates between barriers, since Qiskit cannot control a barrier."""
    result = QuantumCircuit(modifier.num_ctrl_qubits + circuit.num_qubits)
    targets = result.qubits[modifier.num_ctrl_qubits :]
    phase = circuit.global_phase
    # The final empty run carries the global phase of a circuit without gates.
    runs = [(is_barrier, list(run)) for is_barrier, run in groupby(circuit, _is_barrier)]
    for is_barrier, items in [*runs, (False, [])]:
        run = QuantumCircuit.from_instructions(items, qubits=circuit.qubits)
        if is_barrier:
            result.compose(run, targets, inplace=True)
        elif items or phase != 0:
            run.global_phase, phase = phase, 0
            gate = AnnotatedOperation(run.to_gate(), modifier)
            result.compose(_expand_with_qiskit(gate), inplace=True)
    return result


def _is_barrier(item: CircuitInstruction) -> bool:
    return isinstance(item.operation, Barrier)


def _check_matrix_available(name: str, circuit: QuantumCircuit, reason: str) -> None:
    """Reject a gate whose only exact form is a matrix, if that matrix cannot be computed."""
    if circuit.parameters or circuit.num_qubits > MAX_MATRIX_QUBITS:
        cause = "a parameter" if circuit.parameters else f"over {MAX_MATRIX_QUBITS} qubits"
        raise ValueError(
            f"{name} with {cause} and {reason} has no exact circuit. Write out the gates that "
            "you mean, such as a product formula with circuit.decompose()"
        )


def _synthesize_exactly(gate: UnitaryGate) -> QuantumCircuit:
    """Synthesize `gate` exactly. Qiskit's default rounds a matrix close to a special gate."""
    matrix = gate.to_matrix()
    _check_matrix_available(gate.name, _wrap_in_circuit(gate), "no definition")
    for method in UnitaryGate, lambda matrix: Isometry(matrix, 0, 0):
        if _are_equivalent(circuit := method(matrix).definition, _wrap_in_circuit(gate)):
            return circuit
    raise ValueError(f"Qiskit finds no exact gates for a matrix on {gate.num_qubits} qubits")


def _matches_qiskit_expansion(operation: Any, exact: QuantumCircuit) -> bool:
    """Return whether Qiskit can expand `operation` and the result equals `exact`."""
    if operation.num_qubits > _MAX_COMPARED_QUBITS:
        return False
    try:
        return _are_equivalent(inline_circuit(_expand_with_qiskit(operation)), exact)
    except Exception:  # Qiskit raises many types here; `exact` is valid in all cases.
        return False


def _are_equivalent(first: QuantumCircuit, second: QuantumCircuit) -> bool:
    """Return whether two circuits act equally on a random state, with random parameters."""
    parameters = list({*first.parameters, *second.parameters})
    parameters.sort(key=lambda parameter: parameter.name)
    samples = np.random.default_rng(0).uniform(0.1, 0.9, len(parameters))
    values = dict(zip(parameters, samples, strict=True))
    initial_state = random_statevector(2**first.num_qubits, seed=0)
    final_states = [
        initial_state.evolve(circuit.assign_parameters(values, strict=False))
        for circuit in (first, second)
    ]
    return bool(np.linalg.norm(final_states[0].data - final_states[1].data) < _TOLERANCE)
