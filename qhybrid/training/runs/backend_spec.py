"""The backend options of every command, and of a job's `[device]` table."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from qhybrid.engine import Engine
from qhybrid.gradients import Gradient
from qhybrid.gradients.registry import create_gradient
from qhybrid.program.backend import Backend
from qhybrid.spec import Spec, SpecPath

_AER_DEVICES = {"aer": "CPU", "aer-gpu": "GPU"}
_ACCOUNTING_KEYS = {"budget_seconds", "mode", "instance", "run_dir"}
_EXECUTION_KEYS = {
    "pack",
    "gap",
    "correct_readout",
    "mitigation",
    "gate_twirling",
    "dynamical_decoupling",
}
_DEVICE_KEYS = _ACCOUNTING_KEYS | _EXECUTION_KEYS
_DEFAULT_DEVICE_SHOTS = 1024


class BackendSpec(Spec):
    """A backend and its gradient method. A setting that the backend would ignore is an error."""

    backend: str = "engine"
    shots: int | None = Field(default=None, ge=1)
    noise: str | None = None
    gradient: Literal["adjoint", "parameter-shift", "spsa", "simulator"] | None = None
    spsa_directions: int | None = Field(default=None, ge=1)
    budget_seconds: float | None = Field(default=None, gt=0)
    mode: Literal["job", "batch", "session"] = "batch"
    instance: str | None = None
    run_dir: SpecPath | None = None
    pack: bool = True
    gap: int = Field(default=0, ge=0)
    correct_readout: bool = True
    mitigation: Literal["auto", "calibrated", "none"] = "auto"
    gate_twirling: bool = False
    dynamical_decoupling: Literal["XX", "XpXm", "XY4"] | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.backend == "engine":
            unsupported = _ACCOUNTING_KEYS - {"instance"} if self.noise else _DEVICE_KEYS
        elif self.backend in _AER_DEVICES:
            unsupported = _DEVICE_KEYS
        elif self.is_device:
            unsupported = {"noise"}
        else:
            raise ValueError(
                f"unknown backend {self.backend!r}: expected engine, aer, aer-gpu, a device model "
                "such as fake_fez, a real device such as ibm_fez, or least_busy"
            )
        if rejected := sorted(unsupported & self.model_fields_set):
            suffix = " without noise" * (
                self.backend == "engine" and _EXECUTION_KEYS.issuperset(rejected)
            )
            raise ValueError(
                f"the backend {self.backend} does not take {', '.join(rejected)}{suffix}"
            )
        if self.gradient == "adjoint" and self.backend != "engine":
            raise ValueError(f"the gradient adjoint needs the backend engine, not {self.backend}")
        if self.spsa_directions is not None and self.gradient != "spsa":
            raise ValueError(f'spsa_directions needs gradient = "spsa", got {self.gradient!r}')
        return self

    @property
    def is_device(self) -> bool:
        """Whether the circuits go to an IBM device or its model, through `Runtime`."""
        return self.backend == "least_busy" or self.backend.startswith(("fake_", "ibm_"))

    @property
    def is_emulator(self) -> bool:
        """Whether the engine emulates the device in `noise`."""
        return self.backend == "engine" and self.noise is not None

    def identity(self) -> dict[str, Any]:
        """Return the settings that affect results. An explicit default changes nothing."""
        settings = self.model_dump(mode="json", exclude=_ACCOUNTING_KEYS, exclude_defaults=True)
        if self.is_device or self.is_emulator:
            settings["shots"] = self.shots or _DEFAULT_DEVICE_SHOTS
        gradient = "adjoint" if self.backend == "engine" else "parameter-shift"
        return settings | {"backend": self.backend, "gradient": self.gradient or gradient}

    def build_backend(self, seed: int | None, **runtime_options: Any) -> Backend | None:
        """Return the backend, or None for the exact engine. `runtime_options` override settings."""
        if self.backend in _AER_DEVICES:
            from qhybrid.aer import Aer

            return Aer(_AER_DEVICES[self.backend], self.shots, self.noise, seed)
        if not (self.is_device or self.is_emulator):
            return Engine(shots=self.shots, seed=seed) if self.shots else None
        from qhybrid.runtime import Runtime

        settings = self.model_dump(include=_DEVICE_KEYS)
        settings["shots"] = self.shots or _DEFAULT_DEVICE_SHOTS
        if self.is_emulator:
            # A real device requires a budget, although its emulator uses none of it.
            settings["budget_seconds"] = 1
            return Runtime(self.noise, seed=seed, **settings).twin()
        return Runtime(self.backend, seed=seed, **settings | runtime_options)

    def build_gradient(self, seed: int | None) -> Gradient | None:
        """Return the gradient method, or None for the backend's default."""
        return create_gradient(self.gradient, self.spsa_directions, seed) if self.gradient else None
