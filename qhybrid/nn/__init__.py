"""Torch layers that run quantum circuits."""

from qhybrid.nn.functional import expectation
from qhybrid.nn.kernels import FidelityKernel
from qhybrid.nn.layer import QuantumLayer
from qhybrid.nn.module import QuantumModule, use_backend
from qhybrid.nn.quanv import Quanv2d
from qhybrid.nn.states import statevectors

__all__ = [
    "FidelityKernel",
    "QuantumLayer",
    "QuantumModule",
    "Quanv2d",
    "expectation",
    "statevectors",
    "use_backend",
]
