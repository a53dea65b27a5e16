"""Gate twirling and dynamical decoupling, applied with the passes of IBM's client."""

from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import TranspilerError
from qiskit_ibm_runtime.executor.dynamical_decoupling import generate_dd_pass_manager
from qiskit_ibm_runtime.options_models.dynamical_decoupling import DynamicalDecouplingOptions
from samplomatic import build
from samplomatic.exceptions import BuildError
from samplomatic.samplex import Samplex
from samplomatic.transpiler import generate_boxing_pass_manager

from qhybrid.devices.calibration import Chip


def apply_gate_twirling(circuit: QuantumCircuit) -> tuple[QuantumCircuit, Samplex]:
    """Return the Pauli-twirled template of a native `circuit`, and the samplex that binds it."""
    # Measurement twirling is already part of the circuit.
    boxing = generate_boxing_pass_manager(enable_measures=False, twirling_strategy="active_accum")
    try:
        return build(boxing.run(circuit))
    except (BuildError, TranspilerError) as error:
        raise ValueError(f"gate_twirling does not support this device's gates: {error}") from error


def apply_dynamical_decoupling(
    circuit: QuantumCircuit, sequence: str, device: BackendV2 | Chip
) -> QuantumCircuit:
    """Insert the pulse `sequence` in each idle period of `circuit` that it fits on `device`."""
    # Otherwise every unused qubit of the chip is pulsed too.
    options = DynamicalDecouplingOptions(sequence_type=sequence, skip_reset_qubits=True)
    try:
        return generate_dd_pass_manager(device, options).run(circuit)
    except TranspilerError as error:
        raise ValueError(
            f"dynamical_decoupling={sequence!r} cannot schedule the device's gates: {error}"
        ) from error
