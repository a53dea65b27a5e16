"""Qiskit's parameter expressions as plain trees."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qiskit.circuit import Parameter, ParameterExpression
from qiskit.circuit.parameterexpression import op_code_to_method

# ("input", index), ("weight", index), ("number", value), or (function, *arguments).
Tree = tuple[Any, ...]

LEAVES = ("input", "weight", "number")
BINARY = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow")}
UNARY = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sign", "abs")


def evaluate_tree(tree: Tree, operations: Mapping[str, Callable[..., Any]]) -> Any:
    """Evaluate `tree` recursively from its leaves.

    Args:
        tree: The expression.
        operations: The function for each name in `LEAVES`, `BINARY` and `UNARY`. That of a leaf
            receives its index or number, and any other the values of its arguments.
    """
    name, *arguments = tree
    if name not in LEAVES:
        arguments = [evaluate_tree(argument, operations) for argument in arguments]
    return operations[name](*arguments)


def get_operations(library: Any) -> dict[str, Callable[..., Any]]:
    """Return the operations of `library`, NumPy or torch, except "input" and "weight"."""
    return {"number": float, **BINARY, **{name: getattr(library, name) for name in UNARY}}


def create_leaves(
    inputs: Sequence[Parameter], weights: Sequence[Parameter]
) -> dict[Parameter, Tree]:
    """Map each of a QNN's `inputs` and `weights` to its leaf."""
    roles = {"input": inputs, "weight": weights}
    return {p: (role, index) for role in roles for index, p in enumerate(roles[role])}


def parse_expression(
    value: ParameterExpression | complex, leaves: Mapping[Parameter, Tree]
) -> Tree:
    """Convert the gate parameter `value` to a tree over `leaves`."""
    if isinstance(value, Parameter):
        if value not in leaves:
            raise ValueError(f"a gate's definition contains {value}, which the gate does not list")
        return leaves[value]
    if not isinstance(value, ParameterExpression) or not value.parameters:
        number = complex(value)
        if number.imag:
            raise ValueError(f"an angle must be real, got {number}")
        return ("number", number.real)
    if value.is_symbol():
        return parse_expression(next(iter(value.parameters)), leaves)

    # The public method, sympify(), passes parameter names to eval.
    stack: list[Tree] = []
    for instruction in value._qpy_replay:
        stack += [
            parse_expression(item, leaves)
            for item in (instruction.lhs, instruction.rhs)
            if item is not None
        ]
        function = op_code_to_method(instruction.op).strip("_")
        if function in UNARY:
            stack[-1] = (function, stack[-1])
        elif function in BINARY:
            stack[-2:] = [(function, stack[-2], stack[-1])]
        elif function.removeprefix("r") in BINARY:
            stack[-2:] = [(function.removeprefix("r"), stack[-1], stack[-2])]
        elif function != "conjugate":
            raise ValueError(f"the angle {value} uses {function}, which is not supported")
    return stack.pop()


def collect_leaves(tree: Tree) -> set[Tree]:
    """Return the input and weight leaves of `tree`."""
    if tree[0] in LEAVES:
        return set() if tree[0] == "number" else {tree}
    return set().union(*map(collect_leaves, tree[1:]))


def collect_roles(tree: Tree) -> set[str]:
    """Return which of the roles "input" and "weight" occur in `tree`."""
    return {role for role, _ in collect_leaves(tree)}
