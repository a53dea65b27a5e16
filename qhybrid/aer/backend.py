"""The Aer backend."""

from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qhybrid.aer.experiments import Experiment, build_experiments
from qhybrid.devices.aer_noise import fits_in_memory, select_aer_method
from qhybrid.devices.noise_resolution import serialize_noise
from qhybrid.devices.noisy_backend import NoisyBackend
from qhybrid.program import Program
from qhybrid.program.backend import validate_angles
from qhybrid.program.capabilities import Capabilities, RequestPolicy

_MAX_ROWS_PER_CALL = 2**14
_MAX_VALUES_PER_CALL = 2**22
_METHODS = ("statevector", "density_matrix", "matrix_product_state", "tensor_network")
_GPU_HELP = (
    "Aer has no GPU to run on. It needs Linux, an NVIDIA driver for CUDA 12, and its GPU build "
    "instead of the CPU one: pip uninstall -y qiskit-aer && pip install qiskit-aer-gpu"
)


def has_gpu() -> bool:
    """Return whether Aer can run on a GPU. Its GPU build lists one even if none is present."""
    if "GPU" not in AerSimulator().available_devices():
        return False
    test_circuit = QuantumCircuit(1)
    test_circuit.measure_all()
    try:
        return (
            AerSimulator(method="statevector", device="GPU")
            .run(test_circuit, shots=1)
            .result()
            .success
        )
    except RuntimeError:
        return False


class Aer(NoisyBackend[list[Experiment]]):
    """Qiskit Aer's simulators, with the parameters of many rows bound in each call.

    Args:
        device: `"CPU"` or `"GPU"`. A missing GPU is an error.
        shots: Shots for each row and basis, up to ten million. None gives exact values;
            with noise, that is the limit of infinitely many shots, readout errors included.
        noise_model: An Aer `NoiseModel`, into whose basis gates circuits are translated. Or a
            device, as a `BackendV2` or a name such as `"fake_fez"`: circuits are transpiled
            onto its best qubits and get their noise. No error is mitigated.
        seed: Makes the sequence of results reproducible. Each call still samples new shots.
        options: Passed to `AerSimulator`, such as `method` or `max_parallel_threads`.
            `target_gpus` lists the GPUs to use; the default is the first alone.
    """

    def __init__(
        self,
        device: str = "CPU",
        shots: int | None = None,
        noise_model: NoiseModel | BackendV2 | str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        self.device = str(device).upper()
        if self.device not in ("CPU", "GPU"):
            raise ValueError(f"device must be 'CPU' or 'GPU', got {device!r}")
        super().__init__(noise_model, shots, seed)
        self._gpus = list(options.pop("target_gpus", [0]))
        if unknown := sorted(set(options) - set(AerSimulator().options)):
            raise ValueError(f"AerSimulator has no option {', '.join(unknown)}")
        # Aer would select the method by the first row, and round the other rows if it is Clifford.
        if options.get("method") == "automatic":
            del options["method"]
        if options.get("method", _METHODS[0]) not in _METHODS:
            raise ValueError(
                f"method must be one of {', '.join(_METHODS)}, got {options['method']!r}"
            )
        if "seed_simulator" in options:
            raise ValueError("pass seed, not seed_simulator, which repeats its shots in every call")
        if self.device == "GPU" and not has_gpu():
            raise RuntimeError(_GPU_HELP)
        self.options = options

    def get_capabilities(self) -> Capabilities:
        """Declare that only `run` is supported, so the default gradient is parameter shift."""
        return Capabilities(request_policy=RequestPolicy(get_noise_state=self._get_noise_state))

    def identity(self) -> Any:
        """Return the shots, noise, seed and options, for `compute_fingerprint`."""
        seed = self.seed if self.shots else None
        return "aer", self.shots, seed, serialize_noise(self.noise_model, self.options)

    def prepare(self, program: Program) -> None:
        """Build the Aer circuits, and transpile them if the noise is a device's.

        Args:
            program: The Program that will be run.
        """
        noise = self.noise_model
        if program not in self._prepared:
            self._select_method(program.num_qubits)
            self._prepared[program] = build_experiments(program, noise, self.shots)

    def run(
        self, program: Program, angles: np.ndarray, *, bundles: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the expectation values, `(rows, num_observables)`.

        Args:
            program: The gates and observables.
            angles: `(rows, num_slots)`.
            bundles: Ignored, since all rows run on the same qubits.
        """
        angles = validate_angles(program, angles)
        self.prepare(program)

        values = np.zeros((len(angles), program.num_observables))
        for experiment in self._prepared[program]:
            simulator = self._create_simulator(experiment)
            values_per_row = experiment.values_per_row + len(experiment.template.parameters)
            chunk_size = max(1, min(_MAX_ROWS_PER_CALL, _MAX_VALUES_PER_CALL // values_per_row))
            for start in range(0, len(angles), chunk_size):
                chunk = slice(start, start + chunk_size)
                values[chunk] += self._run_experiment(simulator, experiment, angles[chunk])
        return values

    def _run_experiment(
        self, simulator: AerSimulator, experiment: Experiment, angles: np.ndarray
    ) -> np.ndarray:
        template = experiment.template
        result = simulator.run(
            [template.circuit] * (1 if template.parameters else len(angles)),
            parameter_binds=[template.compute_bindings(angles)] if template.parameters else None,
            shots=self.shots or 1,
            seed_simulator=int(self._generator.integers(2**62)),
            target_gpus=self._gpus if self.device == "GPU" else None,
        ).result()
        if not result.success:
            reason = next((row.status for row in result.results if not row.success), result.status)
            raise RuntimeError(f"Aer failed: {reason}")
        return experiment.read_values([row.data for row in result.results])

    def _create_simulator(self, experiment: Experiment) -> AerSimulator:
        instructions = experiment.template.circuit.data
        width = len(
            {qubit for item in instructions if item.name != "barrier" for qubit in item.qubits}
        )
        options = {
            "method": self._select_method(width),
            "runtime_parameter_bind_enable": True,
            # Over several GPUs, batching gives wrong bits (qiskit-aer issue 2244).
            "batched_shots_gpu": self.device == "GPU" and len(self._gpus) == 1,
        } | self.options
        return AerSimulator(device=self.device, noise_model=experiment.noise_model, **options)

    def _select_method(self, width: int) -> str:
        """Select the simulation method for `width` qubits, or raise if it exceeds the memory."""
        is_noisy = self.noise_model is not None
        default = select_aer_method(width, self.shots) if is_noisy else "statevector"
        method = self.options.get("method", default)
        if is_noisy and self.shots is None and method != "density_matrix":
            raise ValueError(f"with noise, the method {method!r} needs shots")
        if not fits_in_memory(method, width):
            remedies = ["shots"] if is_noisy and self.shots is None else []
            if not remedies or not fits_in_memory("statevector", width):
                remedies.append("method='matrix_product_state'")
            raise MemoryError(
                f"{width} qubits do not fit in this machine's memory with the {method} method. "
                f"Try {' and '.join(remedies)}; or, for a shallow circuit, qh.Engine with the "
                "same noise_model and shots, which simulates each output's light cone alone"
            )
        return method

    def __repr__(self) -> str:
        return f"Aer(device={self.device!r}, shots={self.shots}, noisy={bool(self.noise_model)})"
