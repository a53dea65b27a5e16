"""The papers' hybrid networks and their classical baselines, as torch modules."""

from qhybrid.models.autoencoder import autoencoder
from qhybrid.models.classical import dense, matched_cnn, random_dense
from qhybrid.models.hybrid import (
    circuits_of,
    hybrid_dense,
    observable_qnn,
    qccnn,
    qnn_classifier,
    quanv_mlp,
    quanvolution,
)
from qhybrid.models.layers import Rescale, UnitPixels
from qhybrid.models.predictor import Predictor, infer
from qhybrid.models.spec import ModelSpec

__all__ = [
    "ModelSpec",
    "Predictor",
    "Rescale",
    "UnitPixels",
    "autoencoder",
    "circuits_of",
    "dense",
    "hybrid_dense",
    "infer",
    "matched_cnn",
    "observable_qnn",
    "qccnn",
    "qnn_classifier",
    "quanv_mlp",
    "quanvolution",
    "random_dense",
]
