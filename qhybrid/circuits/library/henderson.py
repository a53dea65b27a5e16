"""The fixed random filter of Henderson et al. (arXiv:1904.04767)."""

from math import pi
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat
from qiskit.circuit import Gate, ParameterVector, QuantumCircuit
from qiskit.circuit.library import SwapGate, get_standard_gate_name_mapping
from qiskit.quantum_info import Operator

from qhybrid.circuits.building_blocks import assemble
from qhybrid.circuits.measurements import Measurement, observables
from qhybrid.circuits.pairs import all_pairs
from qhybrid.circuits.registry import Qubits, Seed, builder
from qhybrid.program.qnn import QNN

MAX_TABLE_QUBITS = 12

_ONE_QUBIT_GATES = ["rx", "ry", "rz", "u", "p", "t", "h"]
_TWO_QUBIT_GATES = ["cx", "swap", "sqrt_swap", "cu"]


@builder
def henderson_filter(
    num_qubits: Qubits = 9,
    seed: Seed = 0,
    *,
    threshold: FiniteFloat | None = 0.0,
    connection_probability: Annotated[float, Field(ge=0, le=1)] = 0.5,
    measurement: Measurement = "ones",
    entangle: bool = True,
) -> QNN:
    """Henderson et al.'s random filter: thresholded pixels, then fixed gates. No weights.

    Qubit i starts in |1> if input i is above `threshold`. With `threshold=None` it is rotated
    by RX(pi x) instead, which is the same for inputs of 0 and 1. Each pair of qubits gets a gate
    with `connection_probability`; up to 2n one-qubit gates are added; and all are shuffled.
    The output is the expected number of ones. `henderson_table` gives the paper's decoding.

    Args:
        num_qubits: The number of qubits, which is the number of pixels.
        seed: The seed of the random generator.
        threshold: The value above which a pixel counts as 1, or None.
        connection_probability: The probability that a pair of qubits gets a gate.
        measurement: The outputs; see `observables`.
        entangle: False omits the two-qubit gates.
    """
    n, generator = num_qubits, np.random.default_rng(seed)
    x = ParameterVector("x", n)
    circuit = QuantumCircuit(n)
    for qubit, pixel in enumerate(x):
        if threshold is not None:
            sign = (pixel - threshold).sign()
            pixel = (sign + sign.abs()) / 2
        circuit.rx(pi * pixel, qubit)

    gates = [
        (generator.choice(_TWO_QUBIT_GATES), generator.permutation(pair).tolist())
        for pair in all_pairs(n)
        if generator.random() < connection_probability
    ]
    for _ in range(generator.integers(2 * n, endpoint=True)):
        gates.append((generator.choice(_ONE_QUBIT_GATES), [int(generator.integers(n))]))
    for index in generator.permutation(len(gates)):
        name, qubits = gates[index]
        circuit.append(_sample_gate(name, generator), qubits)
    return assemble(x, [circuit], observables(measurement, n), entangle=entangle)


def henderson_table(qnn: QNN) -> np.ndarray:
    """Count the ones in the most probable outcome, for each binary patch.

    Bit i of the index says whether pixel i is above the threshold. Of equally likely outcomes,
    the lowest counts.

    Args:
        qnn: A `henderson_filter` of at most 12 qubits.

    Returns:
        Integers of shape `(2**num_qubits,)`.
    """
    if qnn.num_qubits > MAX_TABLE_QUBITS:
        raise ValueError(f"the table is limited to {MAX_TABLE_QUBITS} qubits, got {qnn.num_qubits}")
    circuit = qnn.circuit
    del circuit.data[: qnn.num_qubits]
    if circuit.parameters or qnn.num_inputs != qnn.num_qubits:
        raise ValueError(f"qnn must be made by henderson_filter, got {qnn!r}")
    probabilities = np.abs(Operator(circuit).data) ** 2
    most_probable = (probabilities > probabilities.max(axis=0) - 1e-12).argmax(axis=0)
    return np.bitwise_count(most_probable).astype(np.int64)


def _sample_gate(name: str, generator: np.random.Generator) -> Gate:
    if name == "sqrt_swap":
        return SwapGate().power(0.5)
    template = get_standard_gate_name_mapping()[name]
    return template.base_class(*generator.uniform(0, 2 * pi, len(template.params)))
