import numpy as np
import pytest
from sklearn import datasets
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import qhybrid as qh
from qhybrid.estimators import AutoencoderTransformer

pytestmark = pytest.mark.slow

ROWS, SPECIES = datasets.load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"], dtype=object)[SPECIES]
DIGITS = datasets.load_digits()


@parametrize_with_checks(
    [
        qh.QuantumClassifier(max_iter=15),
        qh.QuantumRegressor(max_iter=15),
        qh.QuanvolutionTransformer(),
        AutoencoderTransformer(max_iter=1),
    ]
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_default_classifier_reaches_90_percent(name):
    rows, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert cross_val_score(qh.QuantumClassifier(random_state=0), rows, labels, cv=3).mean() >= 0.9


def test_parallel_grid_search_over_pipeline_with_string_labels():
    pipeline = make_pipeline(StandardScaler(), qh.QuantumClassifier(max_iter=30, random_state=0))
    grid = {"quantumclassifier__circuit": ["bel", qh.circuits.sel(2)]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(ROWS, NAMES)
    assert search.score(ROWS, NAMES) > 0.9
    np.testing.assert_allclose(search.predict_proba(ROWS).sum(1), 1)


def test_regressor_fits_curve_at_any_scale():
    x = np.linspace(0, 600, 100)[:, None]
    y = 1e6 + 40 * np.sin(x[:, 0] / 100)
    assert qh.QuantumRegressor(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.95


def test_backend_runs_circuits_and_is_not_saved(tmp_path):
    class CountingBackend(qh.Backend):
        rows = 0

        def run(self, program, angles, *, bundles=None):
            self.rows += len(angles)
            return qh.Engine().run(program, angles)

    backend, settings = (
        CountingBackend(),
        {"kind": "qnn", "layers": 1, "max_iter": 1, "random_state": 0},
    )
    exact = qh.QuantumClassifier(**settings).fit(ROWS, NAMES).predict_proba(ROWS)
    shifted = qh.QuantumClassifier(**settings, backend=backend).fit(ROWS, NAMES)
    training_row_count = backend.rows
    np.testing.assert_allclose(shifted.predict_proba(ROWS), exact, atol=1e-6)
    assert backend.rows - 150 == training_row_count > 150
    qh.save(shifted, tmp_path / "model.qh")
    assert qh.load(tmp_path / "model.qh").backend is None


def test_quanvolution_features_classify_digits_from_images_or_rows():
    transformer = qh.QuanvolutionTransformer(filters=2, random_state=0)
    features = transformer.fit_transform(DIGITS.images)
    assert features.shape == (1797, 8 * 4 * 4)
    np.testing.assert_array_equal(transformer.fit_transform(DIGITS.data), features)
    classifier = LogisticRegression(max_iter=500).fit(features[::2], DIGITS.target[::2])
    assert classifier.score(features[1::2], DIGITS.target[1::2]) > 0.9


def test_autoencoder_reconstructs_better_than_mean_image():
    transformer = AutoencoderTransformer(6, random_state=0)
    codes = transformer.fit(DIGITS.images[::3]).transform(DIGITS.images[1::3])
    error = np.mean((transformer.inverse_transform(codes) - DIGITS.data[1::3]) ** 2)
    assert error < 0.7 * DIGITS.data.var(0).mean()


@pytest.mark.parametrize(
    "estimator",
    [
        qh.QuantumClassifier("qnn", qh.circuits.chebyshev(2), max_iter=1),
        qh.QuantumRegressor(max_iter=1),
        qh.QuanvolutionTransformer(image_shape=(1, 4)),
        AutoencoderTransformer(3, max_iter=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fitted_estimator_round_trips(estimator, tmp_path):
    estimator.fit(ROWS, NAMES if isinstance(estimator, qh.QuantumClassifier) else SPECIES)
    qh.save(estimator, tmp_path / "model.qh")
    method = "predict" if hasattr(estimator, "predict") else "transform"
    loaded = qh.load(tmp_path / "model.qh")
    np.testing.assert_array_equal(getattr(loaded, method)(ROWS), getattr(estimator, method)(ROWS))


def test_loaded_estimator_imputes_training_median(tmp_path):
    rows = ROWS.copy()
    rows[::7, 2] = np.nan
    qh.save(qh.QuantumClassifier(max_iter=3).fit(rows, NAMES), tmp_path / "model.qh")
    model, imputed = (
        qh.load(tmp_path / "model.qh"),
        np.nan_to_num(rows, nan=np.nanmedian(rows[:, 2])),
    )
    np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(imputed))
    assert np.isnan(rows).sum() == 22


def test_class_weight_and_recall_change_only_decision_rule():
    def fit_classifier(**options):
        model = qh.QuantumClassifier(max_iter=5, random_state=0, **options)
        return model.fit(ROWS[:, :2], NAMES, groups=np.arange(150) // 2)

    unweighted, weighted = (
        fit_classifier(class_weight=None),
        fit_classifier(class_weight={"versicolor": 3}),
    )
    probabilities = unweighted.predict_proba(ROWS[:, :2])
    np.testing.assert_array_equal(weighted.predict_proba(ROWS[:, :2]), probabilities)
    expected = unweighted.classes_[(probabilities * [1, 3, 1]).argmax(1)]
    np.testing.assert_array_equal(weighted.predict(ROWS[:, :2]), expected)
    predictions = fit_classifier(recall=0.9, recall_class="versicolor").predict(ROWS[50:100, :2])
    assert np.mean(predictions == "versicolor") > 0.8


@pytest.mark.parametrize("kind", ["hybrid", "qnn"])
def test_outlier_does_not_dominate_feature_scaling(kind):
    rows = np.random.default_rng(0).normal(size=(400, 3))
    labels = rows[:, 0] > 0
    rows[0] = -9999
    model = qh.QuantumClassifier(kind, max_iter=30, random_state=0).fit(rows[:200], labels[:200])
    assert model.score(rows[200:], labels[200:]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_default_classifier_separates_two_moons(seed):
    rows, labels = make_moons(1300, noise=0.15, random_state=10 + seed)
    model = qh.QuantumClassifier(random_state=seed).fit(rows[:300], labels[:300])
    assert model.score(rows[300:], labels[300:]) > 0.95  # No linear model exceeds 0.9.
