"""The errors of a `NoiseModel` on gates that are conditioned on measured qubits.

No gate acts on a measured qubit again, and it is read only in Z, so the qubit can replace its
classical bit. The measurement's errors act on it first. It then controls each conditioned gate,
and that gate's error too.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from qiskit.circuit import CircuitInstruction, Gate, Parameter, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Kraus
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.errors.base_quantum_error import BaseQuantumError

from qhybrid.devices.noise_model import check_readout_errors, find_error, get_confusion_matrix
from qhybrid.program.markers import Condition


def create_measurement_errors(
    circuit: QuantumCircuit, qubit: int, model: NoiseModel
) -> Iterator[CircuitInstruction]:
    """Yield the channels that convert `qubit` of `circuit` into its measured bit."""
    check_readout_errors({qubit}, model)
    channels = []
    if (error := find_error(model, "measure", (qubit,))) is not None:
        channels.append(Kraus(error.to_quantumchannel()))
    confusion, identity = get_confusion_matrix(model, qubit), np.eye(2)
    if not np.array_equal(confusion, identity):
        amplitudes = np.ndenumerate(np.sqrt(confusion))
        channels.append(
            Kraus(
                [amplitude * np.outer(identity[j], identity[i]) for (i, j), amplitude in amplitudes]
            )
        )
    qubits = (circuit.qubits[qubit],)
    if channels and any(item.qubits == qubits for item in circuit.get_instructions("measure")):
        raise ValueError(
            f"noise_model has a measurement error on qubit {qubit}, which decides a condition. "
            "An output that reads it would get that error twice: use observables with I on it"
        )
    yield from (CircuitInstruction(channel.to_instruction(), qubits) for channel in channels)


def create_controlled_error(
    error: BaseQuantumError, condition: Condition, item: CircuitInstruction
) -> CircuitInstruction:
    """Return `error` on the targets of `item`, applied only if its controls meet `condition`."""
    projector = np.diag(np.arange(2**condition.control_count) == condition.state).astype(float)
    matrices = [np.kron(matrix, projector) for matrix in Kraus(error.to_quantumchannel()).data]
    matrices.append(np.kron(np.eye(2**error.num_qubits), np.eye(len(projector)) - projector))
    qubits = item.qubits[: condition.control_count + error.num_qubits]
    return CircuitInstruction(Kraus(matrices).to_instruction(), qubits)


def recover_gate(condition: Condition, block: Sequence[CircuitInstruction]) -> tuple[Gate, bool]:
    """Return the standard gate that `block` controls, and whether its angles are known.

    Unknown angles are new parameters.
    """
    template = get_standard_gate_name_mapping()[condition.gate_name]
    matches = [item for item in block if item.name == f"c{condition.gate_name}"]
    if len(template.params) == len(matches) == condition.control_count == 1:
        return template.base_class(*matches[0].params), True
    angles = [Parameter(f"angle{index}") for index in range(len(template.params))]
    return template.base_class(*angles), not angles
