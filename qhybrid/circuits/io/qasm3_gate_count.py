"""The expanded gate count of an OpenQASM 3 program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from openqasm3 import ast
from openqasm3.visitor import QASMVisitor

from qhybrid.program.limits import COMPOSITE_COST, check_gates, estimate_controlled_size

MAX_ANGLE_TERMS = 10_000


class GateCounter:
    """A running gate count, which raises `ValueError` as soon as it exceeds the limit."""

    def __init__(self) -> None:
        self._total = 0.0
        self._iteration_count = 1
        self._gate_sizes: dict[str, float] = {}
        # How often a gate's argument occurs in one angle, once its definition is expanded.
        self._occurrences_by_gate: dict[str, int] = {}
        self._max_occurrences = 1

    def add_gates(self, gate_count: float) -> None:
        """Add `gate_count` once for each iteration of the enclosing loops."""
        self._total += gate_count * self._iteration_count
        check_gates(self._total)

    def add_operation(
        self, node: Any, broadcast_width: int, evaluate_integer: Callable[[Any], int]
    ) -> None:
        """Count a gate, measurement, reset, barrier or delay.

        Args:
            node: Its statement.
            broadcast_width: The width of the registers that it is broadcast over.
            evaluate_integer: Evaluates a control modifier's argument.
        """
        size = 1.0
        if isinstance(node, ast.QuantumGate):
            size = self._gate_sizes.get(node.name.name, 1)
            self._count_angle_terms(node)
        is_matrix = False
        for modifier in reversed(getattr(node, "modifiers", ())):
            if modifier.modifier is ast.GateModifierName.pow:
                is_matrix = True
                size += 4.0 ** min(len(node.qubits), 32)
            elif modifier.modifier is not ast.GateModifierName.inv:
                size = estimate_controlled_size(size, evaluate_integer(modifier.argument))
                size += is_matrix * 8.0 ** min(len(node.qubits), 32)
        self.add_gates(broadcast_width * size)

    @contextmanager
    def enter_loop(self, iteration_count: int) -> Iterator[None]:
        """Multiply the counts added within the context by `iteration_count`."""
        outer, self._iteration_count = (
            self._iteration_count,
            self._iteration_count * iteration_count,
        )
        yield
        self._iteration_count = outer

    @contextmanager
    def enter_definition(self, name: str) -> Iterator[None]:
        """Count the context as the body of the gate `name`, which is built even if unused."""
        before, self._max_occurrences = self._total, 1
        yield
        self._gate_sizes[name] = COMPOSITE_COST + self._total - before
        self._occurrences_by_gate[name] = self._max_occurrences

    def _count_angle_terms(self, node: ast.QuantumGate) -> None:
        occurrences = self._occurrences_by_gate.get(node.name.name, 1) * max(
            map(_count_identifiers, node.arguments), default=1
        )
        self._max_occurrences = max(self._max_occurrences, occurrences)
        if occurrences > MAX_ANGLE_TERMS:
            raise ValueError(f"an angle is past the limit of {MAX_ANGLE_TERMS:,} terms")


def _count_identifiers(expression: ast.Expression) -> int:
    counter = _IdentifierCounter()
    counter.visit(expression)
    return counter.count


class _IdentifierCounter(QASMVisitor):
    count = 0

    def visit_Identifier(self, node: ast.Identifier) -> None:
        self.count += node.name not in ("pi", "π")

    def visit_FunctionCall(self, node: ast.FunctionCall) -> None:
        for argument in node.arguments:
            self.visit(argument)
