"""The `Backend` implementation of the built-in simulator."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from qhybrid.devices.noisy_backend import NoisyBackend
from qhybrid.files.fingerprint import compute_fingerprint
from qhybrid.files.stored_names import stored_as
from qhybrid.program import Program
from qhybrid.program.backend import check_angle_shape
from qhybrid.program.capabilities import Capabilities, RequestPolicy

if TYPE_CHECKING:
    import torch
    from qiskit.providers import BackendV2
    from qiskit_aer.noise import NoiseModel
    from torch import Tensor

    from qhybrid.engine.noisy import NoisySimulator  # noqa: F401  (names the base class)
    from qhybrid.engine.simulator import Simulator

_NOISELESS_CAPABILITIES = Capabilities(
    has_jacobian=True, has_tensor_simulator=True, has_exact_states=True
)


@stored_as("Engine")
class Engine(NoisyBackend["NoisySimulator"]):
    """The default backend: the built-in simulator, differentiated by the adjoint method.

    Args:
        noise_model: An Aer `NoiseModel`, a `BackendV2`, or a name such as `"fake_fez"`. The values
            equal those of `qh.Aer` with the same model. No error mitigation is applied.
        shots: The number of shots per row and measurement basis, up to ten million. None gives
            exact expectation values. Gradients are always those of the exact values.
        seed: Makes the sequence of results reproducible. Each call still samples new shots.
    """

    def __init__(
        self,
        noise_model: "NoiseModel | BackendV2 | str | None" = None,
        shots: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(noise_model, shots, seed)

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the values of `program`, with shape `(rows, num_observables)`.

        Args:
            program: The Program to simulate.
            angles: The slot angles, with shape `(rows, num_slots)`.
            bundles: Ignored, since it affects only the scheduling on a device.
        """
        angle_program, rows, shared = _convert_to_columns(program, angles)
        return (
            self._get_sampling_simulator(angle_program, rows.dtype)
            .forward(rows, shared, False)[0]
            .numpy()
        )

    def jacobian(self, program: Program, angles: np.ndarray) -> np.ndarray:
        """Return the exact derivatives, with shape `(rows, num_observables, num_slots)`.

        Args:
            program: The Program to differentiate.
            angles: The slot angles, with shape `(rows, num_slots)`.
        """
        angle_program, rows, _ = _convert_to_columns(program, angles)
        return compute_adjoint_jacobian(self._get_exact_simulator(angle_program, rows.dtype), rows)

    def tensor_simulator(
        self, program: Program, dtype: "torch.dtype", device: "torch.device"
    ) -> "Simulator | None":
        """Return the simulator of `program`, or None if the tensors must be moved to the CPU.

        CUDA kernels support neither noise, shots, probabilities nor amplitude encoding.

        Args:
            program: The Program to simulate.
            dtype: The floating-point type of the tensors.
            device: The device of the tensors.
        """
        is_exact = self.shots is None and self.noise_model is None
        if device.type == "cpu":
            simulator = _load_cpu_factory() if is_exact else self._get_sampling_simulator
            return simulator(program, dtype)
        if device.type == "cuda" and is_exact and not (program.projectors or program.start):
            from qhybrid.engine.cuda import get_cuda_simulator
            from qhybrid.engine.product_simulator import get_simulator

            return get_simulator(get_cuda_simulator, program, dtype, device)
        return None

    def harmonics(self, program: Program, slot: int) -> tuple[float, int] | None:
        """Return the base frequency and its number of harmonics, or None without noise.

        Noise within a decomposed gate can add frequencies to those of the ideal gate.

        Args:
            program: The Program whose values are analyzed.
            slot: The index of the angle.
        """
        if self.noise_model is None:
            return None
        self.prepare(program.bare)
        return self._prepared[program.bare].compute_harmonics(slot)

    def get_capabilities(self) -> Capabilities:
        """Declare `jacobian` and `tensor_simulator`, and exact states if there is no noise."""
        if self._model_state is None:
            return _NOISELESS_CAPABILITIES
        return Capabilities(
            has_jacobian=True,
            has_tensor_simulator=True,
            has_exact_states=self.noise_model is None,
            request_policy=RequestPolicy(get_noise_state=self._get_noise_state),
        )

    def prepare(self, program: Program) -> None:
        """Build the noisy simulator now, raising `MemoryError` if it does not fit in memory.

        Args:
            program: The Program to which the noise model is applied.
        """
        if (noise := self.noise_model) is not None and program not in self._prepared:
            from qhybrid.engine.noisy import NoisySimulator

            self._prepared[program] = NoisySimulator(program, noise)

    def begin_stage(self, name: str) -> None:
        """Reseed from the seed and `name`, so that a resumed run samples the same shots.

        Args:
            name: The name of the stage, such as an epoch.
        """
        if self.seed is not None:
            self._generator = np.random.default_rng(int(compute_fingerprint(self.seed, name), 16))

    def identity(self) -> Any:
        """Return the settings that enter a fingerprint: the noise, the shots and their seed."""
        settings: dict[str, Any] = {"shots": self.shots, "seed": self.seed} if self.shots else {}
        if self.noise_model is not None:
            from qhybrid.devices.noise_resolution import serialize_noise

            settings |= serialize_noise(self.noise_model, {})
        return (super().identity(), settings) if settings else super().identity()

    def _get_exact_simulator(self, program: Program, dtype: "torch.dtype") -> "Simulator":
        if self.noise_model is None:
            return _load_cpu_factory()(program, dtype)
        if program not in self._prepared:
            self.prepare(program)
        return self._prepared[program]

    def _get_sampling_simulator(self, program: Program, dtype: "torch.dtype") -> "Simulator":
        exact = self._get_exact_simulator(program, dtype)
        if self.shots is None:
            return exact
        from qhybrid.engine.sampling.noiseless import get_noiseless_samplers
        from qhybrid.engine.sampling.shot_simulators import (
            ExpectationShotSimulator,
            ProbabilityShotSimulator,
        )

        if program.projectors:
            return ProbabilityShotSimulator(
                exact, self.shots, self._generator, program.projectors.is_complete
            )
        noisy = self._prepared.get(program)
        samplers = get_noiseless_samplers(program) if noisy is None else noisy.samplers
        return ExpectationShotSimulator(
            exact, self.shots, self._generator, samplers, program.num_observables
        )

    def __repr__(self) -> str:
        if self.noise_model is None and self.shots is None:
            return "Engine()"
        return f"Engine(shots={self.shots}, noisy={self.noise_model is not None})"


def compute_adjoint_jacobian(simulator: "Simulator", rows: "Tensor") -> np.ndarray:
    """Return the Jacobian `(rows, outputs, row columns)`, with one backward pass per output."""
    shared = rows.new_empty(0)
    values, states = simulator.forward(rows, shared, keep_states=True)
    jacobian = np.empty((*values.shape, rows.shape[1]))
    for output in range(values.shape[1]):
        values.zero_()[:, output] = 1
        gradient, _ = simulator.backward(rows, shared, states, values, True, False)
        jacobian[:, output] = np.asarray(gradient)
    return jacobian


def compute_noiseless_pullback(
    program: Program, angles: np.ndarray, grad_output: np.ndarray
) -> np.ndarray:
    """Return the noiseless vector-Jacobian product with `grad_output`, `(rows, num_slots)`."""
    angle_program, rows, shared = _convert_to_columns(program, angles)
    simulator = _load_cpu_factory()(angle_program, rows.dtype)
    values, states = simulator.forward(rows, shared, keep_states=True)
    values.numpy()[:] = grad_output
    return np.asarray(simulator.backward(rows, shared, states, values, True, False)[0])


@cache
def _load_cpu_factory() -> "Callable[[Program, torch.dtype], Simulator]":
    """Import the CPU kernels once. An import statement would add overhead to every call."""
    from qhybrid.engine.cpu import get_cpu_simulator
    from qhybrid.engine.product_simulator import get_simulator

    return partial(get_simulator, get_cpu_simulator)


def _convert_to_columns(program: Program, angles: np.ndarray) -> tuple[Program, "Tensor", "Tensor"]:
    """Return the Program whose row columns are its slot angles, and its row and shared columns."""
    import torch

    angles = np.array(angles, dtype=np.float64, order="C")
    check_angle_shape(program, angles)
    rows = torch.from_numpy(angles)
    return program.bare, rows, rows.new_empty(0)
