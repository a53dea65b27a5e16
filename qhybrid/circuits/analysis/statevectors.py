"""Batched statevector simulation in NumPy, for descriptors. Unlike the engine it needs no torch."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from qiskit.quantum_info import Operator, SparsePauliOp

from qhybrid.program import ROTATIONS, AngleMap, Gate, Program
from qhybrid.program.amplitudes import compute_encoding_columns
from qhybrid.program.angles import VECTOR_KINDS, Formula
from qhybrid.program.expressions import evaluate_tree, get_operations


def compute_statevectors(program: Program, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute each row's state up to a phase, with one axis per qubit and a last for the rows.

    Args:
        program: The circuit. Axis i of the result is its qubit i.
        inputs: Shape `(rows, num_inputs)`.
        weights: Shape `(rows, num_weights)`.
    """
    angles = _evaluate_angles(program.angles, inputs, weights)
    state = np.zeros((2,) * program.num_qubits + (len(inputs),), dtype=np.complex64)
    state[(0,) * program.num_qubits] = 1
    for gate in program.gates:
        matrix = _build_matrix(gate, angles).astype(state.dtype)
        view = np.moveaxis(state, gate.qubits[::-1], range(len(gate.qubits)))
        parts = [view[bits] for bits in np.ndindex(view.shape[: len(gate.qubits)])]
        results = [
            sum(entry * part for entry, part in zip(row, parts, strict=True) if entry.any())
            for row in matrix
        ]
        for part, result in zip(parts, results, strict=True):
            part[...] = result
    return state


def _build_matrix(gate: Gate, angles: list[np.ndarray]) -> np.ndarray:
    """Build the matrix of `gate` in Qiskit's order, with a last axis for rows if it has a slot."""
    if gate.slot is None:
        return Operator(gate.operation).data
    eigenvalues, projectors = _decompose_generator(gate.name)
    return (projectors @ np.exp(-0.5j * np.outer(eigenvalues, angles[gate.slot]))).round(12)


@cache
def _decompose_generator(name: str) -> tuple[np.ndarray, np.ndarray]:
    terms = [(label[::-1], factor) for label, factor in ROTATIONS[name].items()]
    eigenvalues, eigenvectors = np.linalg.eigh(SparsePauliOp.from_list(terms).to_matrix())
    return eigenvalues, eigenvectors[:, None] * eigenvectors.conj()


def _evaluate_angles(
    angle_map: AngleMap, inputs: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    leaves = {"input": inputs.T.__getitem__, "weight": weights.T.__getitem__}
    operations = get_operations(np) | leaves

    def evaluate_columns(formulas: Sequence[Formula]) -> Iterator[np.ndarray]:
        for formula in formulas:
            kind, encoding, *_ = formula.tree
            if kind in VECTOR_KINDS:
                parts = np.broadcast_arrays(
                    *evaluate_columns(encoding.formulas), *encoding.constants
                )
                yield from compute_encoding_columns(
                    kind, np.stack(parts, -1)[..., encoding.column_indices], np
                ).T
            else:
                yield from (evaluate_tree(tree, operations) for tree in formula.columns)

    with np.errstate(all="ignore"):
        # The column of ones is last, since the index ONE is -1.
        rows, shared = (
            [*evaluate_columns(formulas), np.ones(1)]
            for formulas in (angle_map.row_formulas, angle_map.shared_formulas)
        )
        values = [
            np.atleast_1d(
                sum(
                    factor * rows[row_column] * shared[shared_column]
                    for factor, row_column, shared_column in terms
                )
            )
            for terms in angle_map.terms
        ]
    if not all(np.isfinite(angle).all() for angle in values):
        raise ValueError("an input or weight is NaN, or outside the domain of the circuit's angles")
    return values
