"""The map from inputs and weights to the angles of a Program.

Each angle is a sum of terms, `factor * row column * shared column`. Row columns are per-sample
features: the inputs, and functions of them such as `arccos(x)`. Shared columns are the weights and
functions of the weights alone. Kernels evaluate and differentiate the sums themselves, so the
usual encodings never store an array of shape `(rows, slots)`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qhybrid.program.expressions import LEAVES, Tree, collect_roles

ONE = -1
"""The column index of the constant 1."""

# The values are part of stored fingerprints.
PREPARATION_ANGLES = "tilts"
UNIT_VECTOR = "unit vector"
VECTOR_KINDS = PREPARATION_ANGLES, UNIT_VECTOR
"""What an `Encoding` computes: the angles of its RY gates, or its normalized amplitudes."""

_UNIT: Tree = ("number", 1.0)
_Products = dict[tuple[Tree, Tree], float]


class Term(NamedTuple):
    """A factor times two columns. The index `ONE` denotes a column of ones."""

    factor: float
    row_column: int
    shared_column: int


class Formula(NamedTuple):
    """Columns with the same expression structure. Each leaf of `tree` has one index per column.

    For the columns of an encoding, `tree` is `(kind, encoding)`.
    """

    tree: Tree
    columns: tuple[Tree, ...]


class Encoding(NamedTuple):
    """The unnormalized amplitudes of a group of qubits.

    Amplitude `i` is column `places[i]` of the concatenated formula results and constants.
    """

    qubits: tuple[int, ...]
    formulas: tuple[Formula, ...]
    constants: tuple[float, ...]
    column_indices: tuple[int, ...]

    @classmethod
    def from_trees(cls, qubits: tuple[int, ...], trees: Sequence[Tree]) -> "Encoding":
        """Build the encoding on `qubits` whose amplitudes are the expressions `trees`."""
        numbers = sorted({tree for tree in trees if tree[0] == "number"})
        formulas = _group_formulas(set(trees) - set(numbers))
        columns = [column for formula in formulas for column in formula.columns] + numbers
        column_index = {column: position for position, column in enumerate(columns)}
        constants = tuple(value for _, value in numbers)
        return cls(qubits, formulas, constants, tuple(column_index[tree] for tree in trees))

    @property
    def roles(self) -> frozenset[str]:
        """The parameter roles, "input" and "weight", that the amplitudes depend on."""
        return frozenset().union(*(collect_roles(formula.tree) for formula in self.formulas))


@dataclass(frozen=True)
class AngleMap:
    """The map from inputs and weights to the angles of a Program's slots.

    Attributes:
        terms: For each slot, the terms whose sum is its angle.
        row_formulas: Their concatenated results are the per-sample columns.
        shared_formulas: Their concatenated results are the columns that depend only on weights.
        roles: For each slot, which of "input" and "weight" it depends on.
        input_names: The names of the inputs in order, for error messages.
        weight_names: The names of the weights in order, for error messages.
        encodings: The amplitude encodings. They have the first slots and the last formulas.
    """

    terms: tuple[tuple[Term, ...], ...]
    row_formulas: tuple[Formula, ...]
    shared_formulas: tuple[Formula, ...]
    roles: tuple[frozenset[str], ...]
    input_names: tuple[str, ...]
    weight_names: tuple[str, ...]
    encodings: tuple[Encoding, ...] = ()

    @classmethod
    def from_trees(
        cls, trees: Sequence[Tree], input_names: Sequence[str], weight_names: Sequence[str]
    ) -> "AngleMap":
        """Build the map from one expression for each slot.

        Args:
            trees: The angles, in slot order.
            input_names: The names of the inputs, for messages.
            weight_names: The names of the weights.
        """
        sums = [_expand_products(tree) for tree in trees]
        row_formulas = _group_formulas(
            (row for s in sums for row, _ in s), "input", len(input_names)
        )
        shared_formulas = _group_formulas(
            (w for s in sums for _, w in s), "weight", len(weight_names)
        )
        row_index, shared_index = _index_columns(row_formulas), _index_columns(shared_formulas)
        terms = tuple(
            tuple(Term(factor, row_index[row], shared_index[w]) for (row, w), factor in s.items())
            for s in sums
        )
        roles = tuple(frozenset(collect_roles(tree)) for tree in trees)
        return cls(
            terms, row_formulas, shared_formulas, roles, tuple(input_names), tuple(weight_names)
        )

    @classmethod
    def identity(cls, num_slots: int) -> "AngleMap":
        """Build the map whose inputs are the angles themselves.

        Args:
            num_slots: The number of angles.
        """
        slots = range(num_slots)
        return cls.from_trees([("input", s) for s in slots], [f"angle[{s}]" for s in slots], [])

    def with_encodings(self, encodings: Sequence[Encoding], kind: str) -> "AngleMap":
        """Return a copy of this map with its encodings replaced.

        Args:
            encodings: The new encodings.
            kind: Whether their columns are RY angles or normalized amplitudes; one of
                `VECTOR_KINDS`.
        """
        sides = self.row_formulas, self.shared_formulas
        rows, shared = ([f for f in side if f.tree[0] not in VECTOR_KINDS] for side in sides)
        replaced_count = sum(
            len(f.columns) for side in sides for f in side if f.tree[0] in VECTOR_KINDS
        )
        terms: list[tuple[Term]] = []
        roles: list[frozenset[str]] = []
        for encoding in encodings:
            side = rows if "input" in encoding.roles else shared
            first_column, count = (
                sum(len(f.columns) for f in side),
                len(encoding.column_indices) - (kind == PREPARATION_ANGLES),
            )
            side.append(Formula((kind, encoding), ((kind,),) * count))
            for column in range(first_column, first_column + count):
                terms.append((Term(1.0, column, ONE) if side is rows else Term(1.0, ONE, column),))
            roles += [encoding.roles] * count
        return replace(
            self,
            terms=(*terms, *self.terms[replaced_count:]),
            roles=(*roles, *self.roles[replaced_count:]),
            row_formulas=tuple(rows),
            shared_formulas=tuple(shared),
            encodings=tuple(encodings),
        )

    @property
    def num_row_columns(self) -> int:
        """The number of per-sample columns."""
        return sum(len(formula.columns) for formula in self.row_formulas)

    @property
    def num_shared_columns(self) -> int:
        """The number of columns that depend only on the weights."""
        return sum(len(formula.columns) for formula in self.shared_formulas)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the row columns are the inputs themselves, and the shared ones the weights."""
        sides = self.row_formulas, self.shared_formulas
        return [[formula.tree[0] for formula in side] for side in sides] == [["input"], ["weight"]]

    def slots_reading(self, *, inputs: bool, weights: bool) -> np.ndarray:
        """Return the slots, ascending, whose angles depend on the selected parameter roles.

        Args:
            inputs: Whether to include the slots that depend on an input.
            weights: Whether to include the slots that depend on a weight.
        """
        selected_roles = {
            role for role, is_selected in (("input", inputs), ("weight", weights)) if is_selected
        }
        return np.flatnonzero([bool(roles & selected_roles) for roles in self.roles])


def _expand_products(tree: Tree) -> _Products:
    """Expand `tree` into a sum of products of a row column and a shared column."""
    function, *arguments = tree
    if function == "number":
        return {(_UNIT, _UNIT): arguments[0]}
    if function in ("add", "sub"):
        total = defaultdict(float, _expand_products(arguments[0]))
        for key, factor in _expand_products(arguments[1]).items():
            total[key] += factor if function == "add" else -factor
        return total
    if function == "truediv" and arguments[1][0] == "number":
        return {
            key: factor / arguments[1][1] for key, factor in _expand_products(arguments[0]).items()
        }
    if function == "mul" and (product := _multiply_sums(*map(_expand_products, arguments))):
        return product
    return {(tree, _UNIT) if "input" in collect_roles(tree) else (_UNIT, tree): 1.0}


def _multiply_sums(left: _Products, right: _Products) -> _Products | None:
    """Multiply two sums, or return None if that would multiply two columns of the same kind."""
    total: _Products = defaultdict(float)
    for (row_a, shared_a), factor_a in left.items():
        for (row_b, shared_b), factor_b in right.items():
            if _UNIT not in (row_a, row_b) or _UNIT not in (shared_a, shared_b):
                return None
            row = row_b if row_a == _UNIT else row_a
            total[row, shared_b if shared_a == _UNIT else shared_a] += factor_a * factor_b
    return total


def _group_formulas(columns: Iterable[Tree], role: str = "", count: int = 0) -> tuple[Formula, ...]:
    """Group `columns` by structure, so that each structure is evaluated once for all of them."""
    by_structure: dict[Tree, list[Tree]] = defaultdict(list)
    for column in sorted(set(columns) - {_UNIT}, key=lambda tree: (_get_structure_key(tree), tree)):
        by_structure[_get_structure(column)].append(column)
    # Including every plain input or weight, used or not, avoids copying the caller's array.
    if (role,) in by_structure:
        by_structure[role,] = [(role, index) for index in range(count)]
    return tuple(Formula(_stack_trees(trees), tuple(trees)) for trees in by_structure.values())


def _get_structure(tree: Tree) -> Tree:
    if tree[0] in LEAVES:
        return tree if tree[0] == "number" else tree[:1]
    return (tree[0], *map(_get_structure, tree[1:]))


def _get_structure_key(tree: Tree) -> str:
    return repr(_get_structure(tree))


def _stack_trees(trees: Sequence[Tree]) -> Tree:
    """Merge `trees` of one structure into a tree whose leaves hold all their indices."""
    function, *arguments = zip(*trees, strict=True)
    if function[0] in LEAVES:
        return trees[0] if function[0] == "number" else (function[0], arguments[0])
    return (function[0], *map(_stack_trees, arguments))


def _index_columns(formulas: Sequence[Formula]) -> dict[Tree, int]:
    columns = (column for formula in formulas for column in formula.columns)
    return {_UNIT: ONE} | {column: index for index, column in enumerate(columns)}
