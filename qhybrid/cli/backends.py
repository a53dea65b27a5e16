"""Command options that select the backend and the gradient method."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from qhybrid.training.runs.backend_spec import BackendSpec

Command = Callable[..., Any]

# The type and help text of each `BackendSpec` field that has an option.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "backend": (
        str.lower,
        "engine, aer, aer-gpu, a device model such as fake_fez, ibm_fez, or least_busy.",
    ),
    "gradient": (
        click.Choice(["adjoint", "parameter-shift", "spsa", "simulator"], False),
        "Default: adjoint on the engine, parameter-shift elsewhere.",
    ),
    "spsa_directions": (int, "Directions per row for --gradient spsa. Default: 1."),
    "shots": (int, "Shots per circuit. Default: 1024 on a device or its twin, else exact."),
    "noise": (
        str.lower,
        "A device such as fake_fez. The engine emulates it; Aer gets its unmitigated noise.",
    ),
    "mitigation": (
        click.Choice(["auto", "calibrated", "none"], False),
        "Whether a device's jobs carry a calibration that corrects its values. By default they do.",
    ),
    "gate_twirling": (bool, "Twirl a device's two-qubit gates."),
    "dynamical_decoupling": (
        click.Choice(["XX", "XpXm", "XY4"], False),
        "The dynamical decoupling sequence for idle qubits.",
    ),
    "budget_seconds": (float, "The maximum QPU seconds to spend. A real device requires it."),
    "mode": (
        click.Choice(["job", "batch", "session"], False),
        "IBM's execution mode. Default: batch.",
    ),
    "run_dir": (
        click.Path(file_okay=False, path_type=Path),
        "The directory of a device's job journal. A new one gives fresh shots.",
    ),
    "instance": (str, "The IBM Quantum instance to bill. Default: the saved account's."),
}


def add_backend_options(command: Command) -> Command:
    """Add the options to a click command, which receives those given as the dict `backend`."""

    @wraps(command)
    def call_with_backend(*arguments: Any, **values: Any) -> Any:
        explicit_options = {
            key: value for key in _OPTIONS if (value := values.pop(key)) is not None
        }
        return command(*arguments, backend=explicit_options, **values)

    for key, (value_type, help_text) in reversed(_OPTIONS.items()):
        type_arguments: dict[str, Any] = (
            {"is_flag": True} if value_type is bool else {"type": value_type}
        )
        metavar = "NAME" if value_type is str.lower else None
        name = f"--{key.replace('_', '-')}"
        option = click.option(name, default=None, metavar=metavar, help=help_text, **type_arguments)
        call_with_backend = option(call_with_backend)
    return call_with_backend


def create_backend_spec(options: dict[str, Any]) -> "BackendSpec":
    """Validate `options` as a `BackendSpec`. A real device without a budget is rejected."""
    from qhybrid.spec import make_spec
    from qhybrid.training.runs.backend_spec import BackendSpec

    spec = make_spec(options, BackendSpec)
    if spec.is_device and not spec.backend.startswith("fake_") and spec.budget_seconds is None:
        raise ValueError(f"--backend {spec.backend} spends quota, and needs --budget-seconds")
    return spec
