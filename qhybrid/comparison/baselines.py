"""The baselines that are scikit-learn estimators."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from qhybrid.comparison.networks import NetworkDesign
from qhybrid.comparison.trials import build_prediction_result
from qhybrid.data import hold_out
from qhybrid.experiments.trial import Result, named
from qhybrid.models import Predictor
from qhybrid.training import TrainingSpec
from qhybrid.training.loop.decision_threshold import DecisionThreshold
from qhybrid.training.loop.validation import select_validation_mask

SKLEARN_BASELINE = "scikit-learn"
LINEAR = "linear on the same features"
QUANTUM_KERNEL = "quantum-kernel SVM"

_MAX_RBF_SVM_SAMPLES = 20_000  # The training time of a kernel SVM is quadratic in the samples.
_IMAGE_COMPONENTS = 64
_INVERSE_PENALTIES = {"linear model": 1.0, "linear, C 0.1": 0.1, "linear, C 0.01": 0.01}
_BANDWIDTHS = {"bandwidth 1": 1.0, "bandwidth 0.5": 0.5, "bandwidth 2": 2.0}
_MAX_QUANTUM_KERNEL_SAMPLES = 4000  # The whole Gram matrix is held in memory.
_MIN_PROBABILITY = 1e-12


class EstimatorBaseline(NamedTuple):
    """The three estimator `families` to tune over, and whether they use the reduced features."""

    families: list[str]
    uses_features: bool = False


def select_estimators(
    sample_count: int, *, has_reducer: bool, is_table: bool
) -> dict[str, EstimatorBaseline]:
    """Return the baselines by name that apply to a training set of `sample_count` samples."""
    default_family = "RBF SVM" if sample_count <= _MAX_RBF_SVM_SAMPLES else "gradient boosting"
    estimators = {
        SKLEARN_BASELINE: EstimatorBaseline([default_family, "extra trees", "linear model"])
    }
    if has_reducer:
        estimators[LINEAR] = EstimatorBaseline(list(_INVERSE_PENALTIES), uses_features=True)
    if is_table:
        estimators[QUANTUM_KERNEL] = EstimatorBaseline(list(_BANDWIDTHS))
    return estimators


@named("compare.baseline", "family training design seed inputs targets unseen groups")
def train_baseline(
    family: str,
    training: TrainingSpec,
    design: NetworkDesign,
    seed: int,
    inputs: np.ndarray,
    targets: np.ndarray,
    unseen: np.ndarray,
    groups: np.ndarray | None = None,
) -> Result:
    """Fit one estimator with the same decision rule as the networks, and predict `unseen`.

    Args:
        family: An estimator family from `select_estimators`.
        training: The settings of the decision rule.
        design: Provides the class labels.
        seed: The estimator's random seed.
        inputs: The training rows or images.
        targets: Their class indices or regression values.
        unseen: The inputs to predict.
        groups: The group of each training sample.
    """
    class_count = len(design.source.labels or ())
    pipeline = _create_pipeline(family, seed, inputs.shape, is_regression=not class_count)
    rows, unseen = _flatten_images(inputs), _flatten_images(unseen)
    if training.balanced and class_count and not hasattr(pipeline, "predict_proba"):
        pipeline[-1].set_params(class_weight="balanced")
        training = training.model_copy(update={"balanced": False})
    predictor = Predictor(nn.Identity(), design.source)
    is_validation = select_validation_mask(targets, training, groups)
    decision_rule = DecisionThreshold([predictor], targets, is_validation, training)
    start = time.thread_time()
    fit_indices = np.flatnonzero(~is_validation)
    if family in _BANDWIDTHS and len(fit_indices) > _MAX_QUANTUM_KERNEL_SAMPLES:
        strata, generator = targets[fit_indices] * bool(class_count), np.random.default_rng(seed)
        fit_indices = fit_indices[
            hold_out(strata, _MAX_QUANTUM_KERNEL_SAMPLES / len(fit_indices), generator)
        ]
    pipeline.fit(rows[fit_indices], targets[fit_indices])
    seconds = time.thread_time() - start
    if training.recall:
        decision_rule.meet_recall(_predict_logits(pipeline, rows[is_validation], class_count)[None])
    outputs = (
        _predict_logits(pipeline, unseen, class_count)
        if class_count
        else pipeline.predict(unseen)[:, None]
    )
    return build_prediction_result(outputs[None], [predictor]) | {"seconds": seconds}


def _create_estimator(family: str, seed: int, *, is_regression: bool, is_image: bool) -> Any:
    from sklearn import ensemble, linear_model, svm

    if inverse_penalty := _INVERSE_PENALTIES.get(family):
        if is_regression:
            return linear_model.Ridge(1 / inverse_penalty)
        return linear_model.LogisticRegression(alpha=1 / inverse_penalty, max_iter=2000)
    families: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "RBF SVM": (svm.SVR, svm.SVC, {"C": 3.0}),
        "gradient boosting": (
            ensemble.HistGradientBoostingRegressor,
            ensemble.HistGradientBoostingClassifier,
            {"random_state": seed, "early_stopping": False},
        ),
        "extra trees": (
            ensemble.ExtraTreesRegressor,
            ensemble.ExtraTreesClassifier,
            {"random_state": seed} | ({"max_features": "sqrt"} if is_image else {}),
        ),
    }
    regressor, classifier, options = families[family]
    return (regressor if is_regression else classifier)(**options)


def _create_pipeline(family: str, seed: int, shape: tuple[int, ...], *, is_regression: bool) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if family in _BANDWIDTHS:
        from qhybrid.estimators.kernels import kernel_svm

        return kernel_svm(regression=is_regression, bandwidth=_BANDWIDTHS[family], C=3.0)
    steps, is_image = [StandardScaler()], len(shape) > 2
    if is_image:
        # Standardizing pixels would distort the distances between images. Trees need no
        # preprocessing.
        reducer = PCA(min(_IMAGE_COMPONENTS, shape[0], math.prod(shape[1:])), random_state=seed)
        steps = {"extra trees": [], "linear model": [reducer, *steps]}.get(family, [reducer])
    estimator = _create_estimator(family, seed, is_regression=is_regression, is_image=is_image)
    return make_pipeline(*steps, estimator)


def _flatten_images(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1).astype(np.float32) if inputs.ndim > 2 else inputs


def _predict_logits(pipeline: Any, rows: np.ndarray, class_count: int) -> np.ndarray:
    """Return log probabilities, or the decision function if `pipeline` has no `predict_proba`."""
    logits = np.full((len(rows), class_count), -1e6)
    if hasattr(pipeline, "predict_proba"):
        class_scores = np.log(np.maximum(pipeline.predict_proba(rows), _MIN_PROBABILITY))
    elif (class_scores := pipeline.decision_function(rows)).ndim == 1:
        class_scores = np.column_stack([np.zeros(len(rows)), class_scores])
    logits[:, pipeline.classes_] = class_scores
    return logits
