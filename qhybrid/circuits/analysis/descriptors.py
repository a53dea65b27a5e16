"""Circuit descriptors: expressibility, entangling capability and gate concurrence."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Gate
from qiskit.quantum_info import Operator

from qhybrid.circuits.analysis.gate_counts import extract_elementary_gates
from qhybrid.circuits.analysis.statevectors import compute_statevectors
from qhybrid.program import lower
from qhybrid.program.qnn import QNN

MAX_QUBITS = 14

_MAX_AMPLITUDES_PER_BATCH = 2**17

# Its columns are the Bell states, phased so that local gates become real matrices.
_MAGIC_BASIS = np.array([[1, 1j, 0, 0], [0, 0, 1j, 1], [0, 0, 1j, -1], [1, -1j, 0, 0]]) / np.sqrt(2)


def expressibility(
    qnn: QNN,
    inputs: ArrayLike | None = None,
    *,
    samples: int = 5000,
    bins: int = 75,
    seed: int | None = 0,
) -> float:
    """Estimate the KL divergence of the state fidelities from those of Haar states (Sim et al.).

    Lower is more expressive. Each of the `samples` pairs of states samples its weights from
    [0, 2 pi), and its inputs from the rows of `inputs` or else from [-1, 1].

    Args:
        qnn: A QNN of at most 14 qubits in use.
        inputs: Shape `(rows, num_inputs)`, or None.
        samples: The number of pairs of states.
        bins: The number of bins of the histogram of fidelities.
        seed: The seed of the random generator.
    """
    pairs = (
        batch.reshape(-1, batch.shape[-1] // 2, 2)
        for batch in _sample_states(qnn, inputs, 2 * samples, seed)
    )
    fidelities = np.concatenate(
        [abs((pair[..., 0].conj() * pair[..., 1]).sum(0)) ** 2 for pair in pairs]
    )
    counts, edges = np.histogram(fidelities.clip(0, 1), bins, range=(0, 1))
    frequencies, low, high = (
        counts[counts > 0] / samples,
        edges[:-1][counts > 0],
        edges[1:][counts > 0],
    )
    # A bin's Haar probability, (1 - low)^power - (1 - high)^power, underflows on wide circuits.
    power = 2 ** lower(qnn).num_qubits - 1
    log_haar = power * np.log1p(-low) + np.log1p(-(((1 - high) / (1 - low)) ** power))
    return float(frequencies @ (np.log(frequencies) - log_haar))


def meyer_wallach(
    qnn: QNN, inputs: ArrayLike | None = None, *, samples: int = 5000, seed: int | None = 0
) -> float:
    """Estimate the mean Meyer-Wallach entanglement, Q = 2 (1 - mean single-qubit purity).

    It is 0 for product states, and at most 1. States are sampled as for `expressibility`.

    Args:
        qnn: A QNN of at most 14 qubits in use.
        inputs: Shape `(rows, num_inputs)`, or None.
        samples: The number of states.
        seed: The seed of the random generator.
    """
    determinants = []
    for batch in _sample_states(qnn, inputs, samples, seed):
        for qubit in range(batch.ndim - 1):
            zero, one = np.moveaxis(batch, qubit, 0).reshape(2, -1, batch.shape[-1])
            populations = (abs(zero) ** 2).sum(0) * (abs(one) ** 2).sum(0)
            determinants.append(populations - abs((zero.conj() * one).sum(0)) ** 2)
    # A qubit's purity is 1 - 2 det. Rounding removes the error of single precision.
    return round(float(np.clip(4 * np.concatenate(determinants).mean(), 0, 1)), 5)


def gate_concurrence(gate: Gate | ArrayLike) -> float:
    """Compute the maximum concurrence that a gate creates from a product state.

    The formula is that of Kraus and Cirac (2001). It gives `|sin(angle / 2)|` for a controlled
    rotation.

    Args:
        gate: A gate with no free parameter, or its matrix of shape `(4, 4)`.
    """
    operator = Operator(gate)
    if operator.dim != (4, 4):
        raise ValueError(
            f"gate must be a unitary on two qubits, got a matrix of shape {operator.dim}"
        )
    if not operator.is_unitary():
        raise ValueError("gate must be a unitary on two qubits, got a non-unitary matrix")
    magic = _MAGIC_BASIS.conj().T @ operator.data @ _MAGIC_BASIS
    phases = np.sort(np.angle(np.linalg.eigvals(magic.T @ magic)))
    # The radius of the smallest circle around those eigenvalues.
    arc = 2 * np.pi - np.diff(phases, append=phases[0] + 2 * np.pi).max()
    return float(np.sin(np.clip(arc, 0, np.pi) / 2))


def mean_concurrence(qnn: QNN, weights: ArrayLike) -> float:
    """Compute the mean concurrence of the two-qubit gates, or 0 (Basilewitsch et al., Eq. 18).

    Args:
        qnn: Its two-qubit gates may depend on weights, but not on inputs.
        weights: Shape `(num_weights,)`.
    """
    values = np.asarray(weights, dtype=float)
    if values.shape != (qnn.num_weights,) or not np.isfinite(values).all():
        raise ValueError(
            f"weights must be {qnn.num_weights} finite numbers, got shape {values.shape}"
        )
    bound = qnn.circuit.assign_parameters(dict(zip(qnn.weights, values, strict=True)), strict=False)
    gates = [
        item.operation for item in extract_elementary_gates(bound).data if len(item.qubits) > 1
    ]
    if any(gate.is_parameterized() for gate in gates):
        raise ValueError("a two-qubit gate depends on an input, so it has no single concurrence")
    return float(np.mean([gate_concurrence(gate) for gate in gates] or [0]))


def concurrence_change(qnn: QNN, initial: ArrayLike, trained: ArrayLike) -> float:
    """Compute the change of the mean concurrence in training (Basilewitsch et al., Eq. 19).

    Args:
        qnn: Its two-qubit gates may depend on weights, but not on inputs.
        initial: The weights before training, of shape `(num_weights,)`.
        trained: The weights after it.
    """
    return mean_concurrence(qnn, trained) - mean_concurrence(qnn, initial)


def _sample_states(
    qnn: QNN, inputs: ArrayLike | None, count: int, seed: int | None
) -> Iterator[np.ndarray]:
    """Yield batches of random states. All batches but the last have an even size."""
    program, generator = lower(qnn), np.random.default_rng(seed)
    if program.num_qubits > MAX_QUBITS:
        raise ValueError(
            f"descriptors are limited to {MAX_QUBITS} qubits, got {program.num_qubits}"
        )
    if count < 1:
        raise ValueError(f"samples must be at least 1, got a request for {count} states")
    data = None if inputs is None else np.atleast_2d(np.asarray(inputs, dtype=float))
    if data is not None and data.shape[1:] != (qnn.num_inputs,):
        raise ValueError(f"inputs must have {qnn.num_inputs} columns, got shape {data.shape}")
    batch_size = min(_MAX_AMPLITUDES_PER_BATCH >> program.num_qubits, 4096)
    for start in range(0, count, batch_size):
        size = min(batch_size, count - start)
        if data is None:
            rows = generator.uniform(-1, 1, (size, qnn.num_inputs))
        else:
            rows = generator.choice(data, size)
        yield compute_statevectors(
            program, rows, generator.uniform(0, 2 * np.pi, (size, qnn.num_weights))
        )
