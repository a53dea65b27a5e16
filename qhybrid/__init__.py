"""Hybrid quantum-classical neural networks on Qiskit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qhybrid.version import __version__ as __version__

if TYPE_CHECKING:
    from pathlib import Path

    from qhybrid import circuits as circuits
    from qhybrid.aer import Aer as Aer
    from qhybrid.engine import Engine as Engine
    from qhybrid.estimators import QuantumClassifier as QuantumClassifier
    from qhybrid.estimators import QuantumRegressor as QuantumRegressor
    from qhybrid.estimators import QuanvolutionTransformer as QuanvolutionTransformer
    from qhybrid.gradients import SPSA as SPSA
    from qhybrid.gradients import Adjoint as Adjoint
    from qhybrid.gradients import ParameterShift as ParameterShift
    from qhybrid.gradients import SimulatorBackward as SimulatorBackward
    from qhybrid.nn import FidelityKernel as FidelityKernel
    from qhybrid.nn import QuantumLayer as QuantumLayer
    from qhybrid.nn import Quanv2d as Quanv2d
    from qhybrid.nn import use_backend as use_backend
    from qhybrid.nn.cost import estimate_cost as estimate_cost
    from qhybrid.program.backend import Backend as Backend
    from qhybrid.program.capabilities import Capabilities as Capabilities
    from qhybrid.program.probabilities import Probabilities as Probabilities
    from qhybrid.program.qnn import QNN as QNN
    from qhybrid.qiskit_ml import VQC as VQC
    from qhybrid.qiskit_ml import VQR as VQR
    from qhybrid.qiskit_ml import EstimatorQNN as EstimatorQNN
    from qhybrid.qiskit_ml import FidelityQuantumKernel as FidelityQuantumKernel
    from qhybrid.qiskit_ml import SamplerQNN as SamplerQNN
    from qhybrid.qiskit_ml import TorchConnector as TorchConnector
    from qhybrid.qiskit_ml import TrainableFidelityQuantumKernel as TrainableFidelityQuantumKernel
    from qhybrid.runtime import Runtime as Runtime
    from qhybrid.storage import save as save

# Names load on first use, so that the command line starts without torch or Qiskit.
_NAMES_BY_MODULE = {
    "aer": ["Aer"],
    "engine": ["Engine"],
    "estimators": ["QuantumClassifier", "QuantumRegressor", "QuanvolutionTransformer"],
    "gradients": ["Adjoint", "ParameterShift", "SimulatorBackward", "SPSA"],
    "nn": ["FidelityKernel", "QuantumLayer", "Quanv2d", "use_backend"],
    "nn.cost": ["estimate_cost"],
    "program.backend": ["Backend"],
    "program.capabilities": ["Capabilities"],
    "program.probabilities": ["Probabilities"],
    "program.qnn": ["QNN"],
    "qiskit_ml": [
        "VQC",
        "VQR",
        "EstimatorQNN",
        "FidelityQuantumKernel",
        "SamplerQNN",
        "TorchConnector",
        "TrainableFidelityQuantumKernel",
    ],
    "runtime": ["Runtime"],
    "storage": ["save"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBPACKAGES = ["circuits", "data", "estimators", "models", "nn"]

__all__ = ["load", *sorted(_MODULES)]


def load(path: "str | Path") -> Any:
    """Read what `save` wrote. It comes back on the CPU, and runs on the built-in engine.

    Args:
        path: A model file of this or an earlier release.
    """
    from qhybrid.storage import read_model

    return read_model(path, _saved_class)


def _saved_class(name: str) -> Any:
    """A class that `storage` does not know, loaded only when a file holds one."""
    if name in _MODULES:
        return __getattr__(name)
    return getattr(__getattr__("estimators"), name, None)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"qhybrid.{name}")
    if name in _MODULES:
        return getattr(import_module(f"qhybrid.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'qhybrid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
