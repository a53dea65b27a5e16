import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from qhybrid.estimators.kernels import KernelMatrix, kernel_svm
from tests.gradients.oracle import StatevectorBackend


def test_kernel_svm_separates_circles_at_any_scale():
    rows, labels = make_circles(120, noise=0.05, factor=0.5, random_state=0)
    rows = rows * [1000, 0.001] + 50
    search = GridSearchCV(kernel_svm(), {"kernel__bandwidth": [1e-4, 1.0]}, cv=2)
    assert search.fit(rows[:80], labels[:80]).score(rows[80:], labels[80:]) > 0.95
    assert search.best_params_ == {"kernel__bandwidth": 1.0}


def test_kernel_svm_fits_curve():
    rows = np.linspace(-2, 2, 60)[:, None]
    model = kernel_svm(regression=True, C=10).fit(rows[::2], rows[::2, 0] ** 2)
    assert model.score(rows[1::2], rows[1::2, 0] ** 2) > 0.95


def test_kernel_of_nearby_rows_matches_default_rbf():
    rows = np.random.default_rng(0).normal(size=(300, 12))
    matrix = KernelMatrix(num_qubits=12).fit(rows)
    nearby_rows = rows.mean(0) + np.random.default_rng(1).normal(size=(4, 12)) / 20
    angles = matrix._compute_angles(nearby_rows)
    np.testing.assert_allclose(
        1 - matrix.kernel_(angles).numpy(), 1 - rbf_kernel(nearby_rows, gamma=1 / 12), rtol=0.1
    )


def test_backend_matrix_matches_engine_after_pca():
    rows, backend = np.random.default_rng(0).normal(size=(4, 30)), StatevectorBackend()
    exact, paired = (KernelMatrix(2, backend=option) for option in (None, backend))
    np.testing.assert_allclose(paired.fit_transform(rows), exact.fit_transform(rows), atol=1e-12)
    assert [len(angles) for angles, _ in backend.calls] == [6]
    assert exact.kernel_.qnn.num_qubits == 2


def test_nonpositive_bandwidth_raises():
    with pytest.raises(ValueError, match="bandwidth must be positive"):
        KernelMatrix(bandwidth=0).fit(np.eye(3))
