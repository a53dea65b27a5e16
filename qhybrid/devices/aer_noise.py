"""The conversion of a chip's noise model to an Aer circuit, and the choice of Aer's method."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import psutil
from qiskit.circuit import Instruction, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import PTM, Kraus
from qiskit_aer.noise import NoiseModel, ReadoutError

from qhybrid.devices.noise import Channel, NoisyPart


def build_aer_circuit(
    parts: Sequence[NoisyPart], bits: Sequence[int]
) -> tuple[QuantumCircuit, NoiseModel]:
    """Build one circuit of all `parts` with their channels, and a model of its readout errors.

    Its classical bit `i` is bit `bits[i]` of the original circuit. Other measurements are omitted.
    """
    circuit, model = (
        QuantumCircuit(sum(len(part.physical_qubits) for part in parts), len(bits)),
        NoiseModel(),
    )
    standard_gates = get_standard_gate_name_mapping()
    qubit_offset, measured_qubits = 0, {}
    for part in parts:
        angles = iter(part.angles)
        for step in part.sequence:
            if isinstance(step, Channel):
                operation = _create_kraus_instruction(step.matrix.tobytes(), len(step.matrix))
            else:
                values = (next(angles) if value is None else value for value in step.values)
                operation = standard_gates[step.name].base_class(*values)
            circuit.append(operation, [qubit_offset + qubit for qubit in step.qubits])
        for qubit, bit, (error_0, error_1) in zip(
            part.measured, part.bits, part.readout_errors, strict=True
        ):
            measured_qubits[bit] = qubit_offset + qubit
            error = ReadoutError([[1 - error_0, error_0], [error_1, 1 - error_1]])
            model.add_readout_error(error, [qubit_offset + qubit])
        qubit_offset += len(part.physical_qubits)
    circuit.measure([measured_qubits[bit] for bit in bits], circuit.clbits)
    return circuit, model


def select_aer_method(width: int, shots: int | None) -> str:
    """Return Aer's fastest method for `width` noisy qubits. `shots` is None for exact values."""
    # A density matrix costs as much as 2 ** width noisy trajectories.
    return "density_matrix" if shots is None or 2**width <= min(shots, 2**12) else "statevector"


def fits_in_memory(method: str, width: int) -> bool:
    """Return whether the state of `width` qubits under Aer's `method` fits in physical memory."""
    amplitudes = {"statevector": 2, "density_matrix": 4}.get(method, 1) ** width
    return 16 * amplitudes <= psutil.virtual_memory().total


@lru_cache(maxsize=1024)
def _create_kraus_instruction(matrix: bytes, size: int) -> Instruction:
    operators = Kraus(PTM(np.frombuffer(matrix).reshape(size, size))).data
    # For each shot, Aer tests the operators in order until one is sampled.
    return Kraus(sorted(operators, key=np.linalg.norm, reverse=True)).to_instruction()
