"""Drop-in replacements for Qiskit Machine Learning's networks, models, kernels and connector."""

from qhybrid.qiskit_ml.connector import TorchConnector
from qhybrid.qiskit_ml.conversion import from_estimator_qnn, to_estimator_qnn
from qhybrid.qiskit_ml.kernels import FidelityQuantumKernel, TrainableFidelityQuantumKernel
from qhybrid.qiskit_ml.models import VQC, VQR
from qhybrid.qiskit_ml.network import EstimatorQNN
from qhybrid.qiskit_ml.sampler_network import SamplerQNN

__all__ = [
    "VQC",
    "VQR",
    "EstimatorQNN",
    "FidelityQuantumKernel",
    "SamplerQNN",
    "TorchConnector",
    "TrainableFidelityQuantumKernel",
    "from_estimator_qnn",
    "to_estimator_qnn",
]
