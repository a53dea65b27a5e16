"""The `Backend` interface, and the validation of its arguments."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import takewhile
from numbers import Integral
from typing import Any

import numpy as np

from qhybrid.files.stored_names import get_stored_name
from qhybrid.program.capabilities import Capabilities, RequestPolicy
from qhybrid.program.table import Program

# Aer holds all of a row's shots in memory, at up to 100 bytes each.
MAX_SHOTS = 10_000_000

_NO_CAPABILITIES = Capabilities()
# What defining a method implies. The inherited methods that depend on it are no longer valid.
_IMPLIED_CAPABILITIES: dict[str, dict[str, bool]] = {
    "run": {"has_jacobian": False, "has_tensor_simulator": False, "has_exact_states": False},
    "jacobian": {"has_jacobian": True, "has_tensor_simulator": False, "has_exact_states": False},
    "tensor_simulator": {"has_tensor_simulator": True, "has_exact_states": False},
    "estimate": {"has_cost_estimate": True},
}


class Backend(ABC):
    """Computes rows of expectation values from a Program and rows of angles.

    A subclass must implement `run`, and declares what else it supports in `get_capabilities`.
    A declaration covers only the methods of the class that makes it. Without its own, a subclass
    gains the capabilities whose methods it defines, and loses those that it invalidates: if it
    overrides `run`, the inherited `jacobian` and `tensor_simulator` are no longer used.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _add_default_declaration(cls)

    def get_capabilities(self) -> Capabilities:
        """Return what this backend supports besides `run`. Layers call it on every pass."""
        return _NO_CAPABILITIES

    @abstractmethod
    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the expectation values of the observables for each row of angles.

        Args:
            program: The gates and observables.
            angles: Float64, `(rows, num_slots)`.
            bundles: An integer label for each row. Rows with the same label will be subtracted from
                each other, so a device runs them on the same qubits.

        Returns:
            Float64 expectation values, `(rows, num_observables)`.
        """

    def jacobian(self, program: Program, angles: np.ndarray) -> np.ndarray:
        """Compute the derivatives of `run` directly. See `Capabilities.has_jacobian`.

        Args:
            program: The gates and observables.
            angles: Float64, `(rows, num_slots)`.

        Returns:
            Float64 derivatives of `run`, `(rows, num_observables, num_slots)`.
        """
        raise TypeError(f"the backend {type(self).__name__} does not implement jacobian")

    def tensor_simulator(self, program: Program, dtype: Any, device: Any) -> Any:
        """Return a simulator that maps tensors to values and gradients without an angle array.

        Args:
            program: The gates and observables.
            dtype: `torch.float32` or `torch.float64`.
            device: The `torch.device` of the inputs.

        Returns:
            A `qhybrid.engine.simulator.Simulator`; or None if the tensors must move to the CPU,
            which always has a simulator.
        """
        raise TypeError(f"the backend {type(self).__name__} does not implement tensor_simulator")

    def harmonics(self, program: Program, slot: int) -> tuple[float, int] | None:
        """Return the frequencies of the values as a Fourier series in one angle, under noise.

        Args:
            program: The gates and observables.
            slot: The index of the angle.

        Returns:
            The fundamental frequency and the number of its harmonics, or None if the frequencies
            are those of the ideal gate.
        """
        return None

    def estimate(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> Any:
        """Return the `qhybrid.runtime.Cost` of a call of `run`, without submitting anything.

        Args:
            program: The gates and observables.
            angles: Float64, `(rows, num_slots)`.
            bundles: As for `run`.
        """
        raise TypeError(f"the backend {type(self).__name__} does not implement estimate")

    def prepare(self, program: Program) -> None:  # noqa: B027
        """Do the slow local work of `run` in advance, such as transpilation.

        Args:
            program: The Program that will be run.
        """

    def begin_stage(self, name: str) -> None:  # noqa: B027
        """Mark a point from which a program may resume after a restart.

        Args:
            name: The stage, such as an epoch. It must be the same when the program runs again.
        """

    def identity(self) -> Any:
        """Return the settings that determine this backend's values, for `compute_fingerprint`."""
        return get_stored_name(type(self))


def _add_default_declaration(cls: Any) -> None:
    """Give `cls` a `get_capabilities` that accounts for its methods, unless it defines one."""
    mixins = takewhile(lambda base: Backend not in base.__mro__, cls.__mro__[1:])
    namespaces = [vars(base) for base in (cls, *mixins)]
    defined_names = {name for namespace in namespaces for name in namespace}
    if "get_capabilities" in defined_names:
        return
    changes: dict[str, Any] = {}
    for namespace in reversed(namespaces):
        for method, implied in _IMPLIED_CAPABILITIES.items():
            if method in namespace:
                changes |= implied

    def get_capabilities(self: Any) -> Capabilities:
        fields = dict(changes)
        # Release 0.2.0 documented these two methods. Ignoring the second would repeat paid jobs.
        if "holds_states" in defined_names:
            fields["has_exact_states"] = self.holds_states()
        if "groups_shifts" in defined_names:
            fields["request_policy"] = RequestPolicy(self.groups_shifts)
        return replace(super(cls, self).get_capabilities(), **fields)

    if changes or defined_names & {"holds_states", "groups_shifts"}:
        cls.get_capabilities = get_capabilities


def check_sampling(shots: Any, seed: Any) -> tuple[int | None, int | None]:
    """Validate the `shots` and `seed` of a simulator, and return them as integers or None."""
    if shots is not None and not (isinstance(shots, Integral) and 1 <= int(shots) <= MAX_SHOTS):
        raise ValueError(f"shots must be None or an integer from 1 to {MAX_SHOTS:,}, got {shots!r}")
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise ValueError(f"seed must be None or a non-negative integer, got {seed!r}")
    return None if shots is None else int(shots), None if seed is None else int(seed)


def check_angle_shape(program: Program, angles: np.ndarray) -> None:
    """Raise `ValueError` unless `angles` has the shape `(rows, program.num_slots)`."""
    if angles.ndim != 2 or angles.shape[1] != program.num_slots:
        raise ValueError(f"angles must have shape (rows, {program.num_slots}), got {angles.shape}")


def validate_angles(program: Program, angles: np.ndarray) -> np.ndarray:
    """Check the shape and finiteness of `angles`, and return them as contiguous float64."""
    angles = np.ascontiguousarray(angles, float)
    check_angle_shape(program, angles)
    if not np.isfinite(angles).all():
        raise ValueError("angles must be finite, got NaN or infinity")
    return angles
