"""The description of a chip, read from a device's calibration data."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from qiskit.providers import BackendV2
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

# IBM marks a dead gate with an error of 1. A gate is already unusable at this error.
DEAD_ERROR = 0.4
_DEFAULT_REP_DELAY = 250e-6
# A missing value is worse than the worst known one by this factor, so that they never tie.
_MISSING_VALUE_FACTOR = 2
# The prefixes of the Aer options that affect where and how fast it runs, but not its results.
_RESOURCE_OPTION_PREFIXES = ("max_", "executor", "device", "target_gpus", "blocking_", "batched_")


class Rating(NamedTuple):
    """The properties of an instruction on given qubits: its average infidelity and duration."""

    error: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Chip:
    """Calibration data with missing values filled in. Arrays are indexed by physical qubit.

    A missing value is twice as bad as the worst value of its kind among the working components. A
    kind that is missing entirely, as on an ideal device, causes no noise.

    Attributes:
        operations: The Qiskit operation, or operation class, of each instruction name.
        ratings: The instruction properties by name and qubits. A key of None means any qubits.
        t1: The T1 times `(qubits,)` in seconds.
        t2: The T2 times `(qubits,)` in seconds, at most twice `t1`.
        flips: The readout error probabilities P(1|0) and P(0|1), `(qubits, 2)`.
        zz: The static ZZ rates `(qubits, qubits)` in hertz; symmetric, and 0 if not published.
        dt: The device's time unit in seconds, if it has one.
        rep_delay: The repetition delay between two executions, in seconds.
        alignment: Every instruction must start at a multiple of this many `dt`.
        min_length: The minimum duration of an instruction, in `dt`.
    """

    operations: dict[str, Any]
    ratings: dict[str, dict[tuple[int, ...] | None, Rating]]
    t1: np.ndarray
    t2: np.ndarray
    flips: np.ndarray
    zz: np.ndarray
    dt: float | None
    rep_delay: float
    alignment: int = 1
    min_length: int = 1

    @classmethod
    def of(cls, device: BackendV2) -> "Chip":
        """Create the chip that the current calibration data of `device` describes."""
        target = device.target
        properties = device.properties() if hasattr(device, "properties") else None
        ratings = {name: _read_properties(target[name]) for name in sorted(target.operation_names)}
        t1, t2 = (_read_coherence_times(target, kind) for kind in ("t1", "t2"))
        return cls(
            operations={name: target.operation_from_name(name) for name in ratings},
            ratings=ratings,
            t1=t1,
            t2=np.minimum(t2, 2 * t1),
            flips=_read_readout_errors(ratings.get("measure", {}), properties, target.num_qubits),
            zz=_read_static_zz(target, properties),
            dt=target.dt,
            rep_delay=getattr(device, "default_rep_delay", None) or _DEFAULT_REP_DELAY,
            alignment=math.lcm(
                target.granularity or 1, target.pulse_alignment or 1, target.acquire_alignment or 1
            ),
            min_length=target.min_length or 1,
        )

    @property
    def num_qubits(self) -> int:
        """The number of qubits, including dead ones."""
        return len(self.t1)

    @property
    def has_errors(self) -> bool:
        """Whether any instruction has an error above 0."""
        return any(
            properties.error
            for by_qubits in self.ratings.values()
            for properties in by_qubits.values()
        )

    def get_properties(self, name: str, qubits: tuple[int, ...]) -> Rating:
        """Return the published error and the duration of the instruction `name` on `qubits`."""
        by_qubits = self.ratings.get(name, {})
        return by_qubits.get(qubits) or by_qubits.get(None) or Rating()

    def compute_decay_factors(self, qubit: int, seconds: float) -> tuple[float, float]:
        """Return the factors by which population and coherence of `qubit` decay in `seconds`."""
        return math.exp(-seconds / self.t1[qubit]), math.exp(-seconds / self.t2[qubit])

    def compute_relaxation_error(self, qubits: tuple[int, ...], seconds: float) -> float:
        """Return the average infidelity that relaxation alone causes on `qubits` in `seconds`."""
        factors = (self.compute_decay_factors(qubit, seconds) for qubit in qubits)
        fidelity = math.prod(
            (1 + population + 2 * coherence) / 4 for population, coherence in factors
        )
        return (1 - fidelity) / (1 + 2.0 ** -len(qubits))

    def compute_error(self, name: str, qubits: tuple[int, ...]) -> float:
        """Return the larger of the published error and the relaxation error of `name` on `qubits`.

        For a measurement, the mean readout error is used instead, since it includes relaxation.
        """
        error, seconds = self.get_properties(name, qubits)
        if name == "measure":
            return max(error, float(self.flips[qubits].mean()))
        return max(error, self.compute_relaxation_error(qubits, seconds)) if seconds else error

    @cached_property
    def target(self) -> Target:
        """The chip as a transpiler `Target`, with the errors of `compute_error`."""
        target = Target(num_qubits=self.num_qubits, dt=self.dt)
        for name, operation in self.operations.items():
            if isinstance(operation, type):
                target.add_instruction(operation, name=name)
                continue
            by_qubits = {
                qubits: InstructionProperties(seconds, self.compute_error(name, qubits))
                if qubits
                else None
                for qubits, (_, seconds) in self.ratings[name].items()
            }
            target.add_instruction(operation, by_qubits, name=name)
        return target

    def scaled(self, factor: float) -> "Chip":
        """Return a copy with its errors, decay rates and ZZ rates multiplied by `factor`."""
        if not 0 < factor < math.inf:
            raise ValueError(f"factor must be a positive number, got {factor!r}")
        ratings = {
            name: {
                qubits: Rating(min(factor * error, 1.0), seconds)
                for qubits, (error, seconds) in by_qubits.items()
            }
            for name, by_qubits in self.ratings.items()
        }
        t1 = self.t1 / factor
        t2 = self.t2 / factor
        readout_errors = np.minimum(factor * self.flips, 1)
        return replace(
            self, ratings=ratings, t1=t1, t2=t2, flips=readout_errors, zz=factor * self.zz
        )

    def identity(self) -> Any:
        """Return the data that determines this chip's noise, for `compute_fingerprint`."""
        return self.ratings, self.t1, self.t2, self.flips, self.zz


def drifted(device: BackendV2, actual: Chip) -> BackendV2:
    """Return a copy of `device` with the same calibration data, but with the noise of `actual`.

    Layout selection and readout correction use the published data. To double the device's errors,
    pass `Chip.of(device).scaled(2)`.
    """
    if actual.num_qubits != device.num_qubits:
        raise ValueError(
            f"actual must have the {device.num_qubits} qubits of {device.name}, "
            f"got {actual.num_qubits}"
        )
    result = copy.copy(device)
    result.actual_chip = actual
    return result


def get_actual_chip(device: BackendV2) -> Chip:
    """Return the chip whose noise is simulated for `device`: the published one, unless drifted."""
    return getattr(device, "actual_chip", None) or Chip.of(device)


def serialize_device_model(device: BackendV2) -> Any:
    """Return the data that determines a simulated `device`'s results, for `compute_fingerprint`.

    This reads all calibration data, so cache the result if it is needed often.
    """
    if not isinstance(device, AerSimulator):
        return Chip.of(device), getattr(device, "actual_chip", None)
    defaults = AerSimulator().options
    options = {name: value for name, value in device.options.items() if value != defaults.get(name)}
    # The width of a plain simulator depends on the machine's memory, and affects no result.
    return Chip.of(device).ratings, serialize_simulator_options(options)


def serialize_simulator_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `options` of an `AerSimulator` that affect results, including `noise_model`."""
    relevant = {
        name: value
        for name, value in options.items()
        if not name.startswith(_RESOURCE_OPTION_PREFIXES)
    }
    if isinstance(model := relevant.get("noise_model"), NoiseModel):
        # Aer gives each error a random id.
        errors = [error | {"id": None} for error in model.to_dict(serializable=True)["errors"]]
        relevant["noise_model"] = model.basis_gates, errors
    return relevant


def _read_properties(by_qubits: Mapping[Any, InstructionProperties | None]) -> dict[Any, Rating]:
    errors, seconds = (
        np.array([getattr(properties, attribute, None) for properties in by_qubits.values()], float)
        for attribute in ("error", "duration")
    )
    max_error = errors[errors < DEAD_ERROR].max(initial=0)
    errors[np.isnan(errors)] = min(_MISSING_VALUE_FACTOR * max_error, (max_error + DEAD_ERROR) / 2)
    seconds[np.isnan(seconds)] = _MISSING_VALUE_FACTOR * np.nanmax(seconds, initial=0)
    return dict(zip(by_qubits, map(Rating, errors.tolist(), seconds.tolist()), strict=True))


def _read_coherence_times(target: Target, attribute: str) -> np.ndarray:
    qubits = target.qubit_properties or [None] * target.num_qubits
    seconds = np.array([getattr(qubit, attribute, None) for qubit in qubits], float)
    is_known = seconds > 0
    return np.where(
        is_known, seconds, seconds[is_known].min(initial=np.inf) / _MISSING_VALUE_FACTOR
    )


def _read_readout_errors(
    measure: Mapping[Any, Rating], properties: Any, num_qubits: int
) -> np.ndarray:
    readout_errors = np.array(
        [[measure.get((qubit,), Rating()).error] * 2 for qubit in range(num_qubits)]
    )
    # The target holds only the mean of the two.
    for qubit, entries in enumerate(properties.qubits if properties else []):
        values = {entry.name: entry.value for entry in entries}
        error_pair = np.array(
            [values.get("prob_meas1_prep0"), values.get("prob_meas0_prep1")], float
        )
        if not np.isnan(error_pair).any():
            readout_errors[qubit] = error_pair
    return readout_errors


def _read_static_zz(target: Target, properties: Any) -> np.ndarray:
    zz = np.zeros((target.num_qubits, target.num_qubits))
    gigahertz = {entry.name: entry.value for entry in properties.general} if properties else {}
    for a, b in (qubits for qubits in target.qargs or () if qubits and len(qubits) == 2):
        # A name concatenates both indices with no separator, so it can be built but not parsed.
        zz[a, b] = zz[b, a] = 1e9 * (
            gigahertz.get(f"zz_{a}{b}") or gigahertz.get(f"zz_{b}{a}") or 0
        )
    return np.nan_to_num(zz)
