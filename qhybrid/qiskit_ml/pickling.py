"""Keeping IBM credentials out of the files that `to_dill`, `pickle` and `torch.save` write."""

import copy
import io
import warnings
from functools import cached_property
from typing import Any, ClassVar, Self

import dill

from qhybrid.engine import Engine
from qhybrid.qiskit_ml import code_objects  # noqa: F401 (registers a reducer with dill)

# By name, since importing the client takes seconds.
_CREDENTIAL_TYPE_NAMES = {"Account", "IBMBackend", "QiskitRuntimeService", "RuntimeClient"}


class CredentialStrippingMixin:
    """Pickles the engine in place of any attribute that holds IBM credentials. Copies keep it."""

    _credential_attributes: ClassVar[tuple[str, ...]]

    def __getstate__(self) -> dict[str, Any]:
        state = self._drop_cached_properties(vars(self))
        if omitted := [
            name for name in self._credential_attributes if _has_credentials(state[name])
        ]:
            state |= {name: None if name == "gradient" else Engine() for name in omitted}
            state["_left_out"] = omitted[0].lstrip("_")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self._drop_cached_properties(state))
        if name := vars(self).pop("_left_out", None):
            warnings.warn(
                f"this {type(self).__name__} was saved without its {name}, which held IBM "
                f"credentials. The exact engine replaces it until you assign another",
                stacklevel=2,
            )

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(self._drop_cached_properties(vars(self)), memo))
        return duplicate

    def _drop_cached_properties(self, state: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in state.items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


class _CredentialDetector(dill.Pickler):
    has_credentials = False

    def persistent_id(self, value: Any) -> str | None:
        """Record whether `value` holds credentials, and stop traversing once any object does."""
        type_names = {base.__name__ for base in type(value).__mro__}
        self.has_credentials |= bool(
            type_names & _CREDENTIAL_TYPE_NAMES or ("Runtime" in type_names and value.is_real)
        )
        return "left out" if self.has_credentials and not isinstance(value, str) else None


def _has_credentials(value: Any) -> bool:
    detector = _CredentialDetector(io.BytesIO())
    detector.dump(value)
    return detector.has_credentials
