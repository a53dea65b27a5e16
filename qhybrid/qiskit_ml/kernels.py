"""The drop-in fidelity kernels."""

import copy
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit_machine_learning import kernels
from qiskit_machine_learning.primitives import QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from qiskit_machine_learning.utils import algorithm_globals

from qhybrid.nn.kernels import compute_fidelities, estimate_matrix_cost, is_exact_engine
from qhybrid.program import QNN, Backend
from qhybrid.program.backend import check_sampling
from qhybrid.qiskit_ml.base import lower_or_warn
from qhybrid.qiskit_ml.pickling import CredentialStrippingMixin
from qhybrid.qiskit_ml.primitives import decompose_for_aer
from qhybrid.qiskit_ml.shots import ReferenceSamplerBackend, find_equivalent_backend
from qhybrid.qiskit_ml.snapshots import Snapshot

if TYPE_CHECKING:
    from qhybrid.runtime import Cost


class FidelityQuantumKernel(CredentialStrippingMixin, kernels.FidelityQuantumKernel):
    """Qiskit Machine Learning's `FidelityQuantumKernel`, with the same arguments and matrices.

    Its `fidelity` may also be a qhybrid backend, directly or as the sampler of a
    `ComputeUncompute`. The default is the exact engine. The engine also replaces a
    `StatevectorSampler`, with its shot count and seed. Any other fidelity or sampler is used as is.

    On a backend each distinct pair of rows runs once, and equal rows count as 1 unless
    `evaluate_duplicates` is "all". A backend ignores `max_circuits_per_job`.

    Args:
        shots: In place of `fidelity`, as in `FidelityStatevectorKernel`: the shots of each entry.
            `algorithm_globals.random_seed` seeds them.
        **options: The arguments of the stock class.
    """

    _credential_attributes = ("_fidelity",)
    _fidelity: Any
    _training_parameters: Any = ()

    def __init__(self, *, shots: int | None = None, **options: Any) -> None:
        if shots is not None:
            if options.get("fidelity") is not None:
                raise ValueError(f"pass either shots={shots} or fidelity, not both")
            shots, _ = check_sampling(shots, None)
            is_seeded = algorithm_globals.random_seed is not None
            seed = algorithm_globals.random.spawn(1)[0] if is_seeded else None
            options["fidelity"] = ComputeUncompute(QMLSampler(shots=shots, seed=seed))
        super().__init__(**options)

    @property
    def fidelity(self) -> Any:
        """The state fidelity or backend. Unlike the stock one, it can be assigned."""
        return self._fidelity

    @fidelity.setter
    def fidelity(self, fidelity: Any) -> None:
        self._fidelity = fidelity

    def evaluate(self, x_vec: np.ndarray, y_vec: np.ndarray | None = None) -> np.ndarray:
        """Compute the kernel matrix, `(n, m)`.

        Args:
            x_vec: `(n, num_features)`, or one row.
            y_vec: `(m, num_features)`, or one row. Default: `x_vec`.
        """
        x_vec, y_vec = self._validate_input(x_vec, y_vec)
        backend = self._resolve_backend()
        if backend is None:
            return super().evaluate(x_vec, y_vec)
        if isinstance(backend, ReferenceSamplerBackend):
            matrix = backend.sample_zero_frequencies(self._compute_matrix(x_vec, y_vec, None))
            if y_vec is None:
                matrix = np.triu(matrix) + np.triu(matrix, 1).T
        else:
            matrix = self._compute_matrix(x_vec, y_vec, backend)
        # An exact matrix is already positive semidefinite.
        if y_vec is None and self._enforce_psd and not is_exact_engine(backend):
            return self._make_psd(matrix)
        return matrix

    def estimate_cost(self, x_vec: np.ndarray, y_vec: np.ndarray | None = None) -> "Cost":
        """Estimate the cost of `evaluate` on the kernel's `qh.Runtime`, submitting nothing.

        Args:
            x_vec: As in `evaluate`.
            y_vec: As in `evaluate`.
        """
        runtime: Any = self._resolve_backend() or self._fidelity
        return estimate_matrix_cost(
            runtime, partial(self._compute_matrix, *self._validate_input(x_vec, y_vec))
        )

    def _validate_input(
        self, x_vec: np.ndarray, y_vec: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        x_vec, y_vec = super()._validate_input(x_vec, y_vec)
        return x_vec, None if y_vec is None or np.array_equal(x_vec, y_vec) else y_vec

    def _resolve_backend(self) -> Backend | None:
        """Return the backend that runs the circuits in place of the fidelity, or None."""
        fidelity = self._fidelity
        if isinstance(fidelity, Backend):
            return fidelity
        if type(fidelity) is not ComputeUncompute:
            return None
        sampler, options = fidelity._sampler, dict(vars(fidelity._default_options))
        if isinstance(sampler, Backend):
            if fidelity._local or options:
                raise ValueError(
                    "on a qhybrid backend, ComputeUncompute takes neither local=True nor options, "
                    f"got local={fidelity._local} and options={options}; pass shots to the backend"
                )
            return sampler
        engine = find_equivalent_backend(sampler, options.pop("shots", None))
        is_equivalent = engine and not (fidelity._local or options)
        return engine if is_equivalent and self._get_current_feature_map().runs_on_engine else None

    def _compute_matrix(
        self, x_vec: np.ndarray, y_vec: np.ndarray | None, backend: Backend | None
    ) -> np.ndarray:
        left, right = (None if rows is None else _to_tensor(rows) for rows in (x_vec, y_vec))
        arguments: tuple = (
            self._get_current_feature_map().qnn,
            left,
            right,
            _to_tensor(self._get_weights()),
            backend,
        )
        matrix = compute_fidelities(*arguments, run_equal_rows=self._evaluate_duplicates == "all")
        return matrix.clamp_(0, 1).numpy()

    def _get_weights(self) -> Any:
        return ()

    def _get_current_feature_map(self) -> "_ConvertedFeatureMap":
        if not self._cached_map.is_current(self._feature_map):
            del self._cached_map
        return self._cached_map

    @cached_property
    def _cached_map(self) -> "_ConvertedFeatureMap":
        return _ConvertedFeatureMap(self._feature_map, self._training_parameters)

    def _get_kernel_entries(
        self, left_parameters: np.ndarray, right_parameters: np.ndarray
    ) -> Sequence[float]:
        view = copy.copy(self)
        if type(self._fidelity) is ComputeUncompute:
            view._feature_map = decompose_for_aer(self._feature_map)
        stock = kernels.FidelityQuantumKernel
        return stock._get_kernel_entries(view, left_parameters, right_parameters)

    def _make_psd(self, kernel_matrix: np.ndarray) -> np.ndarray:
        # The stock `eig` is slower, and its eigenvectors are not orthogonal for repeated
        # eigenvalues.
        eigenvalues, eigenvectors = np.linalg.eigh(kernel_matrix)
        factor = eigenvectors * np.sqrt(eigenvalues.clip(0))
        return factor @ factor.T


class TrainableFidelityQuantumKernel(FidelityQuantumKernel, kernels.TrainableFidelityQuantumKernel):
    """Qiskit Machine Learning's `TrainableFidelityQuantumKernel`, with the same arguments.

    It runs as `qh.FidelityQuantumKernel` does. For gradients, use `qh.FidelityKernel`.

    Args:
        shots: As in `qh.FidelityQuantumKernel`.
        **options: The arguments of the stock class.
    """

    def _get_weights(self) -> Any:
        self._check_trainable_parameters()
        return self.parameter_values


class _ConvertedFeatureMap:
    """A feature map as a `QNN`, with a snapshot that detects changes to its circuit."""

    def __init__(self, circuit: QuantumCircuit, weights: Sequence[Parameter]) -> None:
        weight_set = set(weights)
        self.qnn = QNN(
            circuit,
            [parameter for parameter in circuit.parameters if parameter not in weight_set],
            weights,
        )
        self._circuit, self._snapshot = circuit, Snapshot(circuit)

    def is_current(self, circuit: QuantumCircuit) -> bool:
        return circuit is self._circuit and not self._snapshot.is_modified()

    @cached_property
    def runs_on_engine(self) -> bool:
        return lower_or_warn(lambda: self.qnn, "sampler") is not None


def _to_tensor(values: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float64))
