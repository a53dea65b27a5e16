"""Emulation of Qiskit's reference samplers by sampling from the engine's probabilities."""

from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit.primitives import StatevectorSampler
from qiskit_machine_learning.primitives import QMLSampler
from torch import Tensor

from qhybrid.engine import Engine
from qhybrid.engine.simulator import Simulator
from qhybrid.files.stored_names import get_stored_name, stored_as
from qhybrid.program import Backend, Program
from qhybrid.program.caching import cache_weakly
from qhybrid.program.capabilities import Capabilities
from qhybrid.program.entropy import create_generator

_ENGINE = Engine()


def find_equivalent_backend(sampler: Any, shots: int | None = None) -> Backend | None:
    """Return the backend that reproduces `sampler`, if it is an unmodified reference sampler.

    Args:
        sampler: Any sampler.
        shots: The requested shot count. Default: the sampler's `default_shots`.
    """
    if type(sampler) not in (StatevectorSampler, QMLSampler) or "run" in vars(sampler):
        return None
    if getattr(sampler, "_exact_mode", False):
        return _ENGINE
    if shots is not None:
        return ReferenceSamplerBackend(shots, sampler.seed)
    return _get_default_shot_backend(sampler)


@cache_weakly
def _get_default_shot_backend(sampler: StatevectorSampler) -> Backend:
    return ReferenceSamplerBackend(sampler.default_shots, sampler.seed)


@stored_as("ReferenceShots")
class ReferenceSamplerBackend(Backend):
    """Samples the frequencies of all outcomes, with the exact gradients of their means.

    With an integer seed, `StatevectorSampler` uses the same random numbers for every circuit. This
    class does too, so its frequencies equal that sampler's.
    """

    def __init__(self, shots: int, seed: np.random.Generator | int | None) -> None:
        if shots < 1:
            raise ValueError(f"a sampler's shots must be positive, got {shots}")
        self.shots, self._generator = shots, create_generator(seed)
        reuses_uniforms = not (seed is None or seed is self._generator)
        self._uniforms = np.sort(self._generator.random(shots)) if reuses_uniforms else None

    def sample_frequencies(self, probabilities: np.ndarray) -> np.ndarray:
        """Sample outcome frequencies for each distribution along the last axis."""
        normalized = probabilities.astype(np.float64)
        normalized /= normalized.sum(-1, keepdims=True)
        if self._uniforms is None:
            return self._generator.multinomial(self.shots, normalized) / self.shots
        return np.diff(self._uniforms.searchsorted(normalized.cumsum(-1)), prepend=0) / self.shots

    def sample_zero_frequencies(self, probabilities: np.ndarray) -> np.ndarray:
        """Sample the frequency of outcome 0, given its `probabilities`."""
        if self._uniforms is None:
            return self._generator.binomial(self.shots, probabilities) / self.shots
        return self._uniforms.searchsorted(probabilities) / self.shots

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        """Sample frequencies. `program` must read every outcome of its qubits."""
        return self.sample_frequencies(_ENGINE.run(program, angles))

    def jacobian(self, program: Program, angles: np.ndarray) -> np.ndarray:
        """Compute the Jacobian of the exact probabilities."""
        return _ENGINE.jacobian(program, angles)

    def get_capabilities(self) -> Capabilities:
        """Declare exact derivatives and a tensor simulator, as the engine has."""
        return Capabilities(has_jacobian=True, has_tensor_simulator=True, has_exact_states=True)

    def identity(self) -> Any:
        """Return the shot count and the fixed random numbers, for fingerprints."""
        return get_stored_name(type(self)), self.shots, self._uniforms

    def tensor_simulator(self, program: Program, dtype: Any, device: Any) -> Simulator | None:
        """Wrap the engine's CPU simulator in one that samples. Return None for another `device`."""
        exact = _ENGINE.tensor_simulator(program, dtype, device) if device.type == "cpu" else None
        return exact and _SamplingSimulator(exact, self)


class _SamplingSimulator(NamedTuple):
    """Samples in the forward pass, and returns exact gradients in the backward pass."""

    exact: Simulator
    sampler: ReferenceSamplerBackend

    def forward(
        self, rows: Tensor, shared: Tensor, keep_states: bool
    ) -> tuple[Tensor, Tensor | None]:
        probabilities, states = self.exact.forward(rows, shared, keep_states)
        return torch.from_numpy(self.sampler.sample_frequencies(probabilities.numpy())).to(
            probabilities
        ), states

    def backward(self, *arguments: Any) -> tuple[Tensor | None, Tensor | None]:
        return self.exact.backward(*arguments)
