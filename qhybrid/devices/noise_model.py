"""The errors of an Aer `NoiseModel`, looked up as Aer does.

An error follows the gate with its label, or else its name, and precedes a measurement. One for the
gate's qubits replaces the one for all qubits. Aer has no public lookup, hence the private names.
"""

import numpy as np
from qiskit.circuit import Delay, ParameterExpression, QuantumCircuit
from qiskit.quantum_info import PTM, Kraus
from qiskit_aer.noise import LocalNoisePass, NoiseModel
from qiskit_aer.noise.errors.base_quantum_error import BaseQuantumError, QuantumChannelInstruction

from qhybrid.devices.noise import Channel, IdealGate, NoisyPart
from qhybrid.devices.scheduling import find_active_qubits, is_active_instruction
from qhybrid.program.affine import extract_bound_values, is_unbound
from qhybrid.program.markers import check_delay_durations


def find_error(model: NoiseModel, key: str, qubits: tuple[int, ...]) -> BaseQuantumError | None:
    """Return the error of the instruction with the label or name `key` on `qubits`, if any."""
    local_errors = model._local_quantum_errors.get(key, {})
    error = local_errors.get(qubits, model._default_quantum_errors.get(key))
    if error is not None and error.num_qubits > len(qubits):
        raise ValueError(
            f"noise_model has an error on {error.num_qubits} qubits for {key!r}, "
            f"but that instruction acts on qubits {qubits}"
        )
    if error is None and local_errors and _is_missing_from_device(model, qubits):
        raise ValueError(
            f"noise_model comes from a device that has no {key} on qubits {qubits}, so that "
            "instruction would be noiseless. Pass the device itself as noise_model, which routes "
            "the circuit, or transpile the circuit for the device"
        )
    return error


def get_confusion_matrix(model: NoiseModel | None, qubit: int) -> np.ndarray:
    """Return the probability that `qubit` holds the row's value and is read as the column's."""
    error = model and model._local_readout_errors.get((qubit,), model._default_readout_error)
    return np.eye(2) if error is None else error.probabilities


def check_errors(circuit: QuantumCircuit, model: NoiseModel) -> None:
    """Raise `ValueError` if an error of `model` cannot be applied to `circuit`, in its basis."""
    instructions = {
        (item.label or item.name, tuple(circuit.find_bit(qubit).index for qubit in item.qubits))
        for item in filter(is_active_instruction, circuit.data)
    }
    for key, qubits in sorted(instructions):
        find_error(model, key, qubits)
    check_readout_errors({qubits[0] for key, qubits in instructions if key == "measure"}, model)


def check_readout_errors(measured: set[int], model: NoiseModel) -> None:
    """Raise `ValueError` if `model` has a correlated readout error on a qubit in `measured`."""
    for qubits in (*model._local_readout_errors, *model._local_quantum_errors.get("measure", ())):
        if len(qubits) > 1 and measured.intersection(qubits):
            raise ValueError(
                f"noise_model has a correlated readout error on qubits {qubits}, but each qubit "
                "is measured separately. Add a one-qubit error for each of them"
            )


def expand_delays(circuit: QuantumCircuit, model: NoiseModel) -> QuantumCircuit:
    """Replace each delay in `circuit` by the Kraus channels of its error and the noise passes."""
    for noise_pass in model._custom_noise_passes:
        # Aer skips the passes for a circuit without a delay, and they would see unbound angles.
        if not (isinstance(noise_pass, LocalNoisePass) and noise_pass._ops == (Delay,)):
            raise ValueError(
                f"noise_model has a custom noise pass, {type(noise_pass).__name__}, that is not a "
                "LocalNoisePass with op_types=Delay. Add errors on gates with add_quantum_error"
            )
    if "delay" not in circuit.count_ops():
        return circuit
    if pass_manager := model._pass_manager():
        check_delay_durations(circuit)
        circuit = pass_manager.run(circuit)
    result = circuit.copy_empty_like()
    for item in circuit.data:
        if item.name == "delay":
            qubits = (circuit.find_bit(item.qubits[0]).index,)
            if (error := find_error(model, item.label or item.name, qubits)) is not None:
                result.append(Kraus(error.to_quantumchannel()), item.qubits)
        elif isinstance(item.operation, QuantumChannelInstruction):
            result.append(Kraus(item.operation._quantum_error.to_quantumchannel()), item.qubits)
        else:
            result._append(item)
    return result


def insert_errors(circuit: QuantumCircuit, model: NoiseModel) -> NoisyPart:
    """Return `circuit`, which has no delays left, with the errors of `model` as channels."""
    indices = {qubit: index for index, qubit in enumerate(find_active_qubits(circuit))}
    sequence: list[IdealGate | Channel] = []
    angles: list[ParameterExpression] = []
    qubit_by_bit, matrices = {}, {}
    for item in filter(is_active_instruction, circuit.data):
        qubits = tuple(circuit.find_bit(qubit).index for qubit in item.qubits)
        local_qubits = tuple(indices[qubit] for qubit in qubits)
        if item.name == "measure":
            qubit_by_bit[circuit.find_bit(item.clbits[0]).index] = qubits[0]
        elif item.is_standard_gate():
            angles += filter(is_unbound, item.params)
            sequence.append(IdealGate(item.name, local_qubits, extract_bound_values(item.params)))
        else:
            sequence.append(Channel(local_qubits, PTM(item.operation).data.real))
        if (error := find_error(model, item.label or item.name, qubits)) is not None:
            if error.id not in matrices:
                matrices[error.id] = PTM(error.to_quantumchannel()).data.real
            sequence.append(Channel(local_qubits[: error.num_qubits], matrices[error.id]))
    bits = sorted(qubit_by_bit)
    readout_errors = np.array(
        [get_confusion_matrix(model, qubit_by_bit[bit])[[0, 1], [1, 0]] for bit in bits]
    )
    measured = [indices[qubit_by_bit[bit]] for bit in bits]
    return NoisyPart(list(indices), sequence, angles, measured, bits, readout_errors)


def _is_missing_from_device(model: NoiseModel, qubits: tuple[int, ...]) -> bool:
    """Return whether `qubits` without an error imply a missing coupler or qubit."""
    # Only `NoiseModel.from_backend` and `from_backend_properties` add these basis gates.
    is_device_model = {"measure", "delay"} <= model._basis_gates or (
        "reset" in model._basis_gates and bool(model._custom_noise_passes)
    )
    return is_device_model and (len(qubits) > 1 or qubits[0] > max(model._noise_qubits))
