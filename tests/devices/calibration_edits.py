"""Edits of a device's calibration data."""

from qiskit.transpiler import InstructionProperties, QubitProperties


def set_instruction_properties(device, name, qubits, **changes):
    old = device.target[name][qubits]
    values = {"duration": old.duration, "error": old.error} | changes
    device.target.update_instruction_properties(name, qubits, InstructionProperties(**values))


def set_coherence_times(device, qubit, **changes):
    qubits = list(device.target.qubit_properties)
    qubits[qubit] = QubitProperties(**{"t1": qubits[qubit].t1, "t2": qubits[qubit].t2} | changes)
    device.target.qubit_properties = qubits


def set_backend_property(device, name, value, qubit=None):
    """Change an entry of a fake device's properties, which its target does not carry."""
    properties = device.properties()
    entries = properties.general if qubit is None else properties.qubits[qubit]
    next(entry for entry in entries if entry.name == name).value = value
    device.properties = lambda: properties
