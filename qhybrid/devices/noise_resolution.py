"""Resolution of the option `noise_model`, shared by `qh.Aer` and `qh.Engine`."""

from typing import Any

from qiskit.circuit import Parameter
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qhybrid.devices.calibration import (
    Chip,
    get_actual_chip,
    serialize_device_model,
    serialize_simulator_options,
)
from qhybrid.devices.noise import NoisyPart, build_noisy_parts
from qhybrid.devices.tiles import map_to_tile, transpile_unpacked
from qhybrid.program import Program
from qhybrid.program.measurement import Readout, build_measured_circuit

type Noise = NoiseModel | BackendV2 | None


def resolve_noise(noise: Any) -> Noise:
    """Return the model or device that `noise` is or names, or None if it is ideal."""
    if isinstance(noise, str):
        # IBM's client takes seconds to import.
        from qhybrid.devices.catalog import get_device

        noise = get_device(noise)
    if not isinstance(noise, NoiseModel | BackendV2 | None):
        raise TypeError(f"noise_model must be a NoiseModel or a device, got {type(noise).__name__}")
    if isinstance(noise, AerSimulator) and not _has_device_noise(noise):
        noise = noise.options.noise_model
    return None if isinstance(noise, NoiseModel) and noise.is_ideal() else noise


def _has_device_noise(simulator: AerSimulator) -> bool:
    """Return whether the option `noise_model` of `simulator` is the one that its target implies."""
    model = simulator.options.noise_model
    if model is None or not Chip.of(simulator).has_errors:
        return False
    default = NoiseModel.from_backend(simulator)
    has_same_passes = len(model._custom_noise_passes) == len(default._custom_noise_passes)
    return has_same_passes and serialize_noise(model, {}) == serialize_noise(default, {})


def serialize_noise(noise: Noise, options: dict[str, Any]) -> Any:
    """Return the parts of `noise` and Aer's `options` that affect results, for a fingerprint."""
    model = serialize_device_model(noise) if isinstance(noise, BackendV2) else noise
    return serialize_simulator_options(options | {"noise_model": model})


def apply_device_noise(
    program: Program, device: BackendV2
) -> tuple[list[NoisyPart], list[Parameter], list[tuple[list[int], dict[Parameter, float]]]]:
    """Add the noise of `device` to `program`, in the layout of a `Runtime` with `pack=False`.

    Returns:
        The parts; the parameter of each slot; and for each measurement basis, its classical bits
        and the values of the basis-change parameters.
    """
    circuit, readout, chip = build_measured_circuit(program), Readout(program), Chip.of(device)
    transpiled, (tile,) = transpile_unpacked(circuit, chip)
    slots = circuit.parameters[: program.num_slots]
    basis_parameters = circuit.parameters[program.num_slots :]
    settings = [
        (
            list(map(readout.qubits.index, basis.qubits)),
            dict(zip(basis_parameters, angles, strict=True)),
        )
        for basis, angles in zip(readout.bases, readout.angles, strict=True)
    ]
    return (
        build_noisy_parts(map_to_tile(transpiled, tile, chip), get_actual_chip(device)),
        list(slots),
        settings,
    )
