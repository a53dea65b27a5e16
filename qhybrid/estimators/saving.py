"""Serialization of estimators for model files."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator


class SavedEstimator(BaseEstimator):
    """An estimator that `qh.save` can store: its parameters and its fitted attributes."""

    def to_saved(self) -> dict[str, Any]:
        """Serialize for a model file, omitting `gradient` and `backend`, which has credentials."""
        arguments = self.get_params(deep=False)
        arguments = {k: v for k, v in arguments.items() if k not in ("backend", "gradient")}
        if isinstance(arguments["random_state"], np.random.RandomState):
            arguments["random_state"] = None
        return {"arguments": arguments, "fitted": _select_fitted_attributes(self.__dict__)}

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        """Deserialize `saved`, a result of `to_saved`."""
        estimator = cls(**saved["arguments"])
        estimator.__dict__.update(_select_fitted_attributes(saved["fitted"]))
        return estimator


def _select_fitted_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in attributes.items() if k.endswith("_") and not k.startswith("_")}
