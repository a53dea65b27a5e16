"""Detection of changes to an Aer `NoiseModel` after it was passed."""

import operator
from typing import Any

from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel


class ModelState:
    """The errors that `source`, a `NoiseModel` or an `AerSimulator`, has now.

    `NoiseModel` replaces an error and never modifies one, so comparing identities is exact, and
    cheap enough for every call. Any other `source` never changes.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self._keys, self._values = _list_contents(source)

    def has_changed(self) -> bool:
        """Return whether `source` has changed since construction."""
        keys, values = _list_contents(self.source)
        return keys != self._keys or not all(map(operator.is_, values, self._values))


def _list_contents(source: Any) -> tuple[list[Any], list[Any]]:
    """Return the parts that compare by value, and the objects that compare by identity."""
    model = source.options.noise_model if isinstance(source, AerSimulator) else source
    if not isinstance(model, NoiseModel):
        return [], []
    passes, local_errors = model._custom_noise_passes, model._local_quantum_errors
    keys: list[Any] = [set(model._basis_gates), len(passes), list(local_errors)]
    values: list[Any] = [model, model._default_readout_error, *passes]
    for errors in (
        model._default_quantum_errors,
        model._local_readout_errors,
        *local_errors.values(),
    ):
        keys.append(list(errors))
        values += errors.values()
    return keys, values
