"""The angles of a transpiled circuit, as affine functions of the original circuit's angles."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression
from scipy.sparse import csr_array


class Affine(NamedTuple):
    """A column is its offset, plus `factor * angles[a]` for each term `(column, a, factor)`."""

    terms: list[tuple[int, int, float]]
    offsets: list[float]

    @classmethod
    def from_expressions(
        cls, columns: Iterable[ParameterExpression], angles: Sequence[Parameter]
    ) -> "Affine":
        """Build the map that computes the expressions `columns` from the values of `angles`."""
        angle_indices = {angle: position for position, angle in enumerate(angles)}
        terms, offsets = [], []
        for column, value in enumerate(columns):
            parameters = sorted(value.parameters, key=angle_indices.__getitem__)
            terms += [
                (column, angle_indices[angle], complex(value.gradient(angle)).real)
                for angle in parameters
            ]
            offsets.append(float(value.bind(dict.fromkeys(parameters, 0.0))))
        return cls(terms, offsets)

    def __call__(self, angles: np.ndarray) -> np.ndarray:
        """Compute the values `(rows, columns)` for `angles` of shape `(rows, angles)`."""
        column, angle, factor = np.reshape(self.terms, (-1, 3)).T
        shape = (len(self.offsets), angles.shape[1])
        matrix = csr_array((factor, (column.astype(int), angle.astype(int))), shape)
        return (matrix @ angles.T).T + self.offsets


def is_unbound(value: object) -> bool:
    """Return whether the gate parameter `value` contains an unbound Parameter."""
    return isinstance(value, ParameterExpression) and bool(value.parameters)


def extract_bound_values(values: Iterable[Any]) -> tuple[float | None, ...]:
    """Convert a gate's parameter `values` to floats, with None for each unbound one."""
    return tuple(None if is_unbound(value) else float(value) for value in values)
