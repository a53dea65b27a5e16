"""scikit-learn estimators, which train with the same loop as the command line."""

from qhybrid.estimators.kernels import KernelMatrix, kernel_svm
from qhybrid.estimators.supervised import QuantumClassifier, QuantumRegressor
from qhybrid.estimators.transformers import AutoencoderTransformer, QuanvolutionTransformer

__all__ = [
    "AutoencoderTransformer",
    "KernelMatrix",
    "QuantumClassifier",
    "QuantumRegressor",
    "QuanvolutionTransformer",
    "kernel_svm",
]
