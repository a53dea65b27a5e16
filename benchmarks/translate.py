"""A QNN's gates and observables in a form that any peer can replay with its own arrays."""

import operator
from functools import cache

import numpy as np

from qhybrid.program import QNN, lower
from qhybrid.program.angles import ONE


def iterate_gates(qnn, xp, inputs, weights):
    """Yield (name, qubits, angles). RZ RY RZ on one qubit are fused into one "rot".

    `inputs[k]` is feature k, of one row or of a batch. Angles of weights alone stay scalars.
    An amplitude encoding is handled by `compute_initial_state`.
    """
    program = lower(_remove_amplitude_encoding(qnn))
    rows, shared = (
        [
            _evaluate_tree(tree, xp, inputs, weights)
            for formula in formulas
            for tree in formula.columns
        ]
        for formulas in (program.angles.row_formulas, program.angles.shared_formulas)
    )

    def compute_angles(gate):
        if gate.slot is None:
            return [float(value) for value in gate.operation.params]
        terms = []
        for factor, row, column in program.angles.terms[gate.slot]:
            parts = [side[k] for side, k in ((shared, column), (rows, row)) if k != ONE]
            terms.append(
                _reduce_values(operator.mul, parts if factor == 1 and parts else [factor, *parts])
            )
        return [_reduce_values(operator.add, terms)]

    runs = {}
    for gate in [*program.gates, None]:
        if gate and len(gate.qubits) == 1:
            runs.setdefault(gate.qubits, []).append((gate.name, gate.qubits, compute_angles(gate)))
            continue
        for run in runs.values():
            if [name for name, _, _ in run[-3:]] == ["rz", "ry", "rz"]:
                run[-3:] = [("rot", run[0][1], [angle for _, _, (angle,) in run[-3:]])]
            yield from run
        runs = {}
        if gate:
            yield gate.name, gate.qubits, compute_angles(gate)


def compute_initial_state(qnn, inputs):
    """Return the amplitude-encoded state in Qiskit's order, or None without such an encoding."""
    return inputs / (inputs**2).sum(0) ** 0.5 if lower(qnn).angles.encodings else None


@cache
def _remove_amplitude_encoding(qnn):
    if not lower(qnn).angles.encodings:
        return qnn
    circuit = qnn.circuit
    del circuit.data[0]
    return QNN(circuit, (), qnn.weights)


def get_probability_qubits(qnn):
    """Return the qubits whose distribution is measured, most significant first, or None."""
    projectors = lower(qnn).projectors
    return projectors and list(projectors.qubits[::-1])


def list_observable_terms(qnn):
    """Return the terms (Pauli labels, qubits, coefficient) of each output."""
    return [
        [(paulis, qubits, float(c.real)) for paulis, qubits, c in observable.to_sparse_list()]
        for observable in lower(qnn).observables
    ]


def build_diagonal_matrix(qnn):
    """Build the matrix from probabilities (qubit 0 most significant) to the outputs' Z terms."""
    width = lower(qnn).num_qubits
    signs = [1.0 - 2 * (np.arange(2**width) >> bit & 1) for bit in reversed(range(width))]
    matrix = np.zeros((2**width, qnn.num_observables))
    for output, terms in enumerate(list_observable_terms(qnn)):
        for paulis, qubits, c in terms:
            if is_diagonal(paulis):
                matrix[:, output] += _reduce_values(
                    operator.mul, [c, *(signs[qubit] for qubit in qubits)]
                )
    return matrix


def is_diagonal(paulis):
    return set(paulis) <= {"Z"}


def _reduce_values(function, values):
    return (
        values[0]
        if len(values) == 1
        else function(_reduce_values(function, values[:-1]), values[-1])
    )


def _evaluate_tree(tree, xp, inputs, weights):
    function, *arguments = tree
    if function == "number":
        return arguments[0]
    if function in ("input", "weight"):
        return (inputs if function == "input" else weights)[arguments[0]]
    values = [_evaluate_tree(argument, xp, inputs, weights) for argument in arguments]
    return getattr(operator if len(values) == 2 else xp, function)(*values)
