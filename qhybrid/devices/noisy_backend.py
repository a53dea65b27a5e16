"""The state that `qh.Engine` and `qh.Aer` share: the noise, its cache and the shot generator."""

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from qhybrid.program import Program
from qhybrid.program.backend import Backend, check_sampling
from qhybrid.program.entropy import create_generator

if TYPE_CHECKING:
    from qhybrid.devices.model_state import ModelState
    from qhybrid.devices.noise_resolution import Noise


class NoisyBackend[T](Backend):
    """A simulator that follows changes to its `noise_model`, and caches a `T` for each Program."""

    _model_state: "ModelState | None"
    _noise: "Noise"

    def __init__(self, noise_model: Any, shots: int | None, seed: int | None) -> None:
        self.shots, self.seed = check_sampling(shots, seed)
        self.noise_model = noise_model
        self._generator = create_generator(seed)

    @property
    def noise_model(self) -> "Noise":
        """The current model or device, or None if it is ideal."""
        if self._model_state is not None and self._model_state.has_changed():
            self.noise_model = self._model_state.source
        return self._noise

    @noise_model.setter
    def noise_model(self, noise_model: Any) -> None:
        if noise_model is None:
            self._noise = self._model_state = None
        else:
            # Aer is slow to import, and the noiseless engine does not need it.
            from qhybrid.devices.model_state import ModelState
            from qhybrid.devices.noise_resolution import resolve_noise

            self._noise, self._model_state = resolve_noise(noise_model), ModelState(noise_model)
        self._prepared: WeakKeyDictionary[Program, T] = WeakKeyDictionary()

    def _get_noise_state(self) -> "ModelState | None":
        """Return an object that is replaced whenever the noise changes, or None if it is ideal."""
        return None if self.noise_model is None else self._model_state

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 pickled an Engine without `shots` and `seed`.
        vars(self).update({"shots": None, "seed": None} | state, _prepared=WeakKeyDictionary())
        if "_model_state" not in state:
            # Release 0.2.0 pickled the resolved noise, and a plain generator even without a seed.
            self.noise_model = vars(self).pop("noise_model", None)
            if self.seed is None:
                self._generator = create_generator(None)
