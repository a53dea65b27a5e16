"""A quantum-kernel support vector machine for tables."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from qiskit.circuit import ParameterVector, QuantumCircuit
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.validation import check_is_fitted, validate_data

from qhybrid.engine.thread_limits import limit_blas_threads, limit_torch_threads
from qhybrid.models.workload import MAX_SMALL_VALUES
from qhybrid.nn.kernels import FidelityKernel
from qhybrid.program import QNN, Backend

# With a larger standard deviation, the angles of distant samples would wrap around.
_MAX_ANGLE_STD = 0.75


def kernel_svm(
    *,
    regression: bool = False,
    num_qubits: int = 8,
    bandwidth: float = 1.0,
    backend: Backend | None = None,
    **options: Any,
) -> Pipeline:
    """Build a pipeline that standardizes a table, computes its quantum kernel and fits an SVM.

    Its steps are named `scale`, `kernel` and `svm`. Fitting allocates a `(rows, rows)` matrix.

    Args:
        regression: Whether the targets are numbers rather than classes.
        num_qubits: As in `KernelMatrix`.
        bandwidth: As in `KernelMatrix`.
        backend: As in `KernelMatrix`.
        **options: Arguments of scikit-learn's `SVC` or `SVR`, such as `C` or `class_weight`.
    """
    svm = (SVR if regression else SVC)(kernel="precomputed", **options)
    kernel = KernelMatrix(num_qubits, bandwidth, backend)
    return Pipeline([("scale", StandardScaler()), ("kernel", kernel), ("svm", svm)])


class KernelMatrix(TransformerMixin, BaseEstimator):
    """Transforms rows to their fidelities with the training rows, for `kernel="precomputed"`.

    Each principal component has a qubit, or several if there are enough. A qubit with the angle
    `a` gets H and RZ(a), and neighboring qubits then get RZZ(a b / 2).

    Args:
        num_qubits: The maximum number of qubits, and so of principal components.
        bandwidth: Multiplies the angles. At 1, the kernel of nearby rows decays as fast as
            scikit-learn's default RBF kernel, unless the angles would then wrap around.
        backend: Where the circuits run. Default: the built-in exact engine.

    Attributes:
        kernel_: The `FidelityKernel`.
        angles_: The angles of the training rows, `(rows, qubits)`.
    """

    def __init__(
        self, num_qubits: int = 8, bandwidth: float = 1.0, backend: Backend | None = None
    ) -> None:
        self.num_qubits, self.bandwidth, self.backend = num_qubits, bandwidth, backend

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit the principal components and their scale, without running a circuit.

        Args:
            X: The training rows, `(rows, features)`.
            y: Ignored.
        """
        if self.num_qubits < 1 or not 0 < self.bandwidth < np.inf:
            raise ValueError(
                "num_qubits and bandwidth must be positive, "
                f"got {self.num_qubits!r} and {self.bandwidth!r}"
            )
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        with limit_blas_threads(is_small=rows.size <= MAX_SMALL_VALUES):
            self.reducer_ = PCA(min(self.num_qubits, *rows.shape), random_state=0).fit(rows)
        variances = self.reducer_.explained_variance_
        # Several small rotations separate distant rows where one large rotation would wrap around.
        self.copies_ = self.num_qubits // len(variances)
        # Nearby rows have the fidelity exp(-|angle difference|**2 / 4).
        divisor = np.sqrt(max(self.copies_ * variances.sum() / 4, variances[0] / _MAX_ANGLE_STD**2))
        self.scale_ = self.bandwidth / (divisor or 1)
        feature_map = _build_feature_map(self.copies_ * len(variances))
        self.kernel_ = FidelityKernel(feature_map, backend=self.backend)
        self.angles_ = self._compute_angles(rows)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> np.ndarray:
        """Fit, and return the symmetric kernel matrix of the training rows, `(rows, rows)`.

        Args:
            X: The training rows, `(rows, features)`.
            y: Ignored.
        """
        return self.fit(X)._compute_matrix(self.angles_)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the fidelities with the training rows, `(rows, training rows)`.

        Args:
            X: `(rows, features)`.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self._compute_matrix(self._compute_angles(rows), self.angles_)

    def _compute_matrix(self, *angles: torch.Tensor) -> np.ndarray:
        amplitude_count = sum(map(len, angles)) * 2 ** angles[0].shape[1]
        with limit_torch_threads(is_small=amplitude_count <= MAX_SMALL_VALUES):
            return self.kernel_(*angles).numpy()

    def _compute_angles(self, rows: np.ndarray) -> torch.Tensor:
        angles = np.tile(self.scale_ * self.reducer_.transform(rows), self.copies_)
        return torch.from_numpy(angles.clip(-np.pi, np.pi))


def _build_feature_map(qubit_count: int) -> QNN:
    angles, circuit = ParameterVector("x", qubit_count), QuantumCircuit(qubit_count)
    for qubit, angle in enumerate(angles):
        circuit.h(qubit)
        circuit.rz(angle, qubit)
    for qubit in [*range(0, qubit_count - 1, 2), *range(1, qubit_count - 1, 2)]:
        circuit.rzz(angles[qubit] * angles[qubit + 1] / 2, qubit, qubit + 1)
    return QNN(circuit, angles)
