"""Qiskit's OpenQASM 3 importer, extended by functions in angles, constants and loops."""

import io
from contextlib import redirect_stderr
from typing import Any

import numpy as np
import openqasm3
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError
from qiskit.circuit import Clbit, Parameter, QuantumCircuit, Qubit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit_qasm3_import import types
from qiskit_qasm3_import.converter import ConvertVisitor
from qiskit_qasm3_import.data import Scope, Symbol
from qiskit_qasm3_import.exceptions import ConversionError, raise_from_node
from qiskit_qasm3_import.expression import ValueResolver
from qiskit_qasm3_import.state import State, physical_qubit_index

from qhybrid.circuits.io.qasm3_gate_count import GateCounter
from qhybrid.program.limits import MAX_GATES, check_bits

# Qiskit writes acos where the language has arccos, and reads neither.
INVERSE_FUNCTION_NAMES = {"acos": "arccos", "asin": "arcsin", "atan": "arctan"}
_FUNCTIONS = {
    "sin",
    "cos",
    "tan",
    "exp",
    "log",
    "sqrt",
    "sign",
    "abs",
    *INVERSE_FUNCTION_NAMES.values(),
}
# Qiskit writes these two although the language lacks them, so a file that uses one defines it.
FUNCTION_DEFINITIONS = {
    "sign": "def sign(float v) -> float { if (v > 0) return 1; if (v < 0) return -1; return 0; }",
    "abs": "def abs(float v) -> float { if (v < 0) return -v; return v; }",
}
# Cirq writes sxdg, and Cirq and Qiskit use the others undeclared in OpenQASM 2.
_UNDECLARED_GATES = {"sxdg", "u", "csx", "cu1", "cu3", "rxx", "ryy", "rzz", "iswap"}
_OPERATIONS = (
    ast.QuantumGate
    | ast.QuantumPhase
    | ast.QuantumMeasurementStatement
    | ast.QuantumReset
    | ast.QuantumBarrier
    | ast.DelayInstruction
)


def read_qasm3(text: str) -> QuantumCircuit:
    """Parse the OpenQASM 3 program `text`, unrolling its `for` loops."""
    try:
        # The parser prints each error before it raises it.
        with redirect_stderr(io.StringIO()):
            tree = openqasm3.parse(text)
        _reject_braket_pragmas(tree)
        with np.errstate(all="raise"):
            _Converter(build=False).convert(tree)
            parsed = _Converter(build=True).convert(tree).circuit
    except QASM3ParsingError as error:
        raise ValueError(f"invalid OpenQASM 3: {_describe_syntax_error(error)}") from error
    except ConversionError as error:
        raise ValueError(f"cannot read OpenQASM 3: line {error.message}") from error
    # For physical qubits such as $5, the importer attaches a layout that Qiskit cannot use.
    return QuantumCircuit(parsed.qubits, parsed.clbits, *parsed.cregs).compose(parsed)


def _describe_syntax_error(error: QASM3ParsingError) -> str:
    """Describe `error`, whose message is often just "parse failed" with the line in its cause."""
    cause = next(iter(getattr(error.__cause__, "args", ())), None)
    if token := getattr(cause, "offendingToken", None):
        return f"line {token.line}: syntax error at or before {token.text!r}"
    return str(error)


def _reject_braket_pragmas(tree: ast.Program) -> None:
    """Reject Braket's pragmas, which contain gates, noise or observables and cannot be skipped."""
    for node in tree.statements:
        if isinstance(node, ast.Pragma) and node.command.lstrip().startswith("braket"):
            raise_from_node(
                node,
                "'#pragma braket' is Amazon Braket's dialect. Convert the circuit with "
                "qiskit-braket-provider, or write it with stdgates.inc and plain measurements",
            )


def _is_constant(*value_types: types.Type) -> bool:
    return all(getattr(value_type, "const", False) for value_type in value_types)


class _Resolver(ValueResolver):
    def visit_Identifier(self, node: ast.Identifier) -> tuple[Any, types.Type]:
        check_bits(physical_qubit_index(node.name) or 0)
        return super().visit_Identifier(node)

    def visit_FunctionCall(self, node: ast.FunctionCall) -> tuple[Any, types.Type]:
        name = INVERSE_FUNCTION_NAMES.get(node.name.name, node.name.name)
        if name not in _FUNCTIONS or len(node.arguments) != 1:
            raise_from_node(node, f"the function {name} is not supported in an angle")
        value, value_type = self.visit(node.arguments[0])
        if name == "sqrt":
            result = value**0.5
        else:
            result = getattr(value, name)() if hasattr(value, name) else getattr(np, name)(value)
        return result, types.Float(const=_is_constant(value_type))

    def visit_BinaryExpression(self, node: ast.BinaryExpression) -> tuple[Any, types.Type]:
        if node.op.name != "**":
            value, value_type = super().visit_BinaryExpression(node)
            if isinstance(value, int) and value.bit_length() > 64:
                raise_from_node(node, "an integer is past the limit of 64 bits")
            return value, value_type
        (base, left), (exponent, right) = self.visit(node.lhs), self.visit(node.rhs)
        return base ** (1.0 * exponent), types.Float(const=_is_constant(left, right))


class _Converter(ConvertVisitor):
    """With `build=False` it only counts: it applies no gate, and runs one iteration per loop."""

    def __init__(self, *, build: bool) -> None:
        super().__init__()
        self._build = build
        self._gate_counter = GateCounter()

    def visit(self, node: ast.QASMNode, context: Any = None) -> State:
        try:
            self._count_node(node, context)
            if not self._build and isinstance(node, _OPERATIONS):
                return context
            return super().visit(node, context)
        except ConversionError:
            raise
        except (IndexError, ArithmeticError, QiskitError, TypeError, ValueError) as error:
            raise ConversionError(str(error), node) from error

    def _count_node(self, node: Any, context: State) -> None:
        circuit = context.circuit
        if isinstance(node, ast.QubitDeclaration):
            check_bits(circuit.num_qubits + self._resolve_size(node.size, context))
        elif isinstance(node, ast.ClassicalDeclaration) and isinstance(node.type, ast.BitType):
            check_bits(0, circuit.num_clbits + self._resolve_size(node.type.size, context))
        elif isinstance(node, ast.AliasStatement):
            self._gate_counter.add_gates(self._resolve_width(node.value, context))
        elif isinstance(node, _OPERATIONS):
            measurement: Any = getattr(node, "measure", None)
            operands = measurement.qubit if measurement else getattr(node, "qubits", [])
            operands = operands if isinstance(operands, list) else [operands]
            default_width = 1 if isinstance(node, ast.QuantumPhase) else circuit.num_qubits
            broadcast_width = max(
                (self._resolve_width(operand, context) for operand in operands),
                default=default_width,
            )
            self._gate_counter.add_operation(
                node, broadcast_width, lambda n: self._resolve_size(n, context)
            )

    def _resolve_size(self, size: ast.Expression | None, context: State) -> int:
        return 1 if size is None else self._resolve_constant_int(size, context)

    def _resolve_width(self, bits: ast.QASMNode, context: State) -> int:
        _, value_type = self._resolve_generic(bits, context, strict=True)
        return getattr(value_type, "size", None) or 1

    def _resolve_generic(self, node: Any, context: State, strict: bool) -> tuple:
        return _Resolver(context, strict).resolve(node)

    def visit_QuantumGate(self, node: ast.QuantumGate, context: State) -> State:
        name = node.name.name
        if name in _UNDECLARED_GATES and name not in context.symbol_table:
            gate = get_standard_gate_name_mapping()[name]
            value_type = types.Gate(len(gate.params), gate.num_qubits)
            context.symbol_table.insert(
                Symbol(name, gate.base_class, value_type, Scope.GLOBAL, node)
            )
        return super().visit_QuantumGate(node, context)

    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition, context: State) -> State:
        with self._gate_counter.enter_definition(node.name.name):
            super().visit_QuantumGateDefinition(node, context)
        # The importer would bind the arguments alphabetically, not in their declared order.
        builder = context.symbol_table.get(node.name.name).data
        by_name: dict[str, Parameter] = {parameter.name: parameter for parameter in builder._order}
        builder._order = tuple(by_name.get(a.name, Parameter(a.name)) for a in node.arguments)
        return context

    def visit_IODeclaration(self, node: ast.IODeclaration, context: State) -> State:
        name = node.identifier.name
        if name in context.symbol_table:
            raise_from_node(node, f"{name} already names a gate or a variable; rename it {name}_0")
        return super().visit_IODeclaration(node, context)

    def visit_SubroutineDefinition(self, node: ast.SubroutineDefinition, context: State) -> Any:
        definition = FUNCTION_DEFINITIONS.get(node.name.name)
        if definition is None or openqasm3.dumps(openqasm3.parse(definition)) != openqasm3.dumps(
            node
        ):
            raise_from_node(node, f"the subroutine {node.name.name} is not supported")
        return context

    def visit_ConstantDeclaration(self, node: ast.ConstantDeclaration, context: State) -> State:
        value: float
        value_type: type[types.Int | types.Float]
        if isinstance(node.type, ast.IntType | ast.UintType):
            value, value_type = self._resolve_constant_int(node.init_expression, context), types.Int
        else:
            value, value_type = (
                float(self._resolve_angle(node.init_expression, context)),
                types.Float,
            )
        name = node.identifier.name
        context.symbol_table.insert(
            Symbol(name, value, value_type(const=True), context.scope, node)
        )
        return context

    def visit_ForInLoop(self, node: ast.ForInLoop, context: State) -> State:
        values, _ = self._resolve_generic(node.set_declaration, context, strict=True)
        if isinstance(values, slice):
            values = range(values.start, values.stop, values.step or 1)
        self._gate_counter.add_gates(len(values[: MAX_GATES + 1]))
        # The middle iteration is representative, even if an inner range depends on the counter.
        middle = len(values) // 2
        with self._gate_counter.enter_loop(1 if self._build else len(values)):
            for value in values if self._build else values[middle : middle + 1]:
                inner = State.new_with_local_scope(context)
                name, value_type = node.identifier.name, types.Int(const=True)
                inner.symbol_table.insert(Symbol(name, value, value_type, inner.scope, node))
                for statement in node.block:
                    self.visit(statement, inner)
                inner.symbol_table.pop()
        return context

    def visit_QuantumMeasurementStatement(self, node: Any, context: State) -> State:
        if node.target is not None:
            return super().visit_QuantumMeasurementStatement(node, context)
        qubits = self._resolve_qarg(node.measure.qubit, context)
        bits = [Clbit() for _ in ([qubits] if isinstance(qubits, Qubit) else qubits)]
        check_bits(0, context.circuit.num_clbits + len(bits))
        context.circuit.add_bits(bits)
        context.circuit.measure(qubits, bits)
        return context
