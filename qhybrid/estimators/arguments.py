"""Conversion of estimator parameters to seeds and model specs."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from qhybrid.models import ModelSpec
from qhybrid.program.qnn import QNN
from qhybrid.spec import make_spec

RandomState = int | np.random.RandomState | None


def generate_seed(random_state: RandomState) -> int:
    """Generate an integer seed from `random_state`, interpreted as scikit-learn does."""
    return int(check_random_state(random_state).randint(2**31))


def create_model_spec(circuit: str | QNN | None, **settings: Any) -> tuple[ModelSpec, QNN | None]:
    """Return a `ModelSpec`, and `circuit` if it is a QNN, which replaces the spec's circuit."""
    if not isinstance(circuit, QNN):
        return make_spec({"circuit": circuit, **settings}, ModelSpec), None
    if settings["qubits"] is not None or settings["layers"] is not None:
        raise ValueError(
            "num_qubits and layers apply to a library circuit, not to a QNN; got "
            f"num_qubits={settings['qubits']}, layers={settings['layers']}"
        )
    return make_spec(settings, ModelSpec), circuit
