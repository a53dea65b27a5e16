"""Selection of a gradient rule: by its name in options and job files, or by the backend."""

from collections.abc import Callable

from qhybrid.gradients.adjoint import Adjoint, SimulatorBackward
from qhybrid.gradients.base import Gradient
from qhybrid.gradients.shift import ParameterShift
from qhybrid.gradients.spsa import SPSA
from qhybrid.program.backend import Backend

_PARAMETERLESS_RULES: dict[str, Callable[[], Gradient]] = {
    "adjoint": Adjoint,
    "parameter-shift": ParameterShift,
    "simulator": SimulatorBackward,
}


def select_default_gradient(backend: Backend) -> Gradient:
    """Return `Adjoint` if `backend` declares a Jacobian, and otherwise `ParameterShift`."""
    return Adjoint() if backend.get_capabilities().has_jacobian else ParameterShift()


def create_gradient(name: str, spsa_directions: int | None, seed: int | None) -> Gradient:
    """Create the gradient rule `name`.

    Args:
        name: `"adjoint"`, `"parameter-shift"`, `"simulator"` or `"spsa"`.
        spsa_directions: For SPSA; None is one direction.
        seed: For SPSA.
    """
    if name == "spsa":
        return SPSA(spsa_directions or 1, seed)
    return _PARAMETERLESS_RULES[name]()
