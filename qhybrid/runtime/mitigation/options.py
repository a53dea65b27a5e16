"""The mitigation options of a run, and the circuits that they add to a job."""

from typing import NamedTuple

from qhybrid.files.stored_names import stored_as

_CIRCUITS_PER_CALIBRATION = 16
_MAX_CALIBRATION_CIRCUITS = 8
# As in IBM's Sampler.
_MIN_SHOTS_PER_TWIRL = 64
_MAX_TWIRLS = 32


@stored_as("Mitigation", "calibrated gate_twirling dynamical_decoupling")
class Mitigation(NamedTuple):
    """The error mitigation and suppression of a job. By default there is none.

    Attributes:
        calibrated: Whether to apply measurement twirling and Clifford data regression.
        gate_twirling: Whether to apply Pauli twirling to two-qubit gates.
        dynamical_decoupling: The pulse sequence for idle qubits, if any.
    """

    calibrated: bool = False
    gate_twirling: bool = False
    dynamical_decoupling: str | None = None

    def count_calibrations(self, data_circuit_count: int) -> int:
        """Return the number of calibration circuits in a job with `data_circuit_count` circuits."""
        count = min(-(-data_circuit_count // _CIRCUITS_PER_CALIBRATION), _MAX_CALIBRATION_CIRCUITS)
        return self.calibrated * count

    def count_data_circuits(self, capacity: int) -> int:
        """Return the most data circuits that fit in `capacity` with their calibration circuits."""
        data_circuit_count = capacity - self.count_calibrations(capacity)
        return data_circuit_count + (
            data_circuit_count + 1 + self.count_calibrations(data_circuit_count + 1) <= capacity
        )

    def count_twirls(self, shots: int) -> tuple[int, int]:
        """Return the number of twirling masks, and of gate twirls per mask, that share `shots`."""
        max_twirls = min(shots // _MIN_SHOTS_PER_TWIRL, _MAX_TWIRLS)
        mask_count = 2 if self.calibrated and max_twirls >= 2 and shots % 2 == 0 else 1
        counts = range(1, max_twirls // mask_count + 1) if self.gate_twirling else ()
        return mask_count, max((n for n in counts if shots % (mask_count * n) == 0), default=1)
