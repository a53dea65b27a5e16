"""Rules that differentiate a Program with respect to its angles, on any backend."""

from qhybrid.gradients.adjoint import Adjoint, SimulatorBackward
from qhybrid.gradients.base import Gradient
from qhybrid.gradients.registry import select_default_gradient
from qhybrid.gradients.shift import ParameterShift
from qhybrid.gradients.spsa import SPSA

__all__ = [
    "SPSA",
    "Adjoint",
    "Gradient",
    "ParameterShift",
    "SimulatorBackward",
    "select_default_gradient",
]
