"""The data at each complexity level (feature count), and its reference accuracies."""

import math
from collections.abc import Sequence

import numpy as np
from torch import nn

from qhybrid.data import Dataset, Split
from qhybrid.data.schema import create_numbered_schema
from qhybrid.experiments.version1_splits import load_split_for_run
from qhybrid.models import infer
from qhybrid.studies import Result, Runner, Shared, Trial, named
from qhybrid.studies.kashif.search import create_trial_arrays
from qhybrid.studies.kashif.settings import Settings
from qhybrid.studies.kashif.spiral import spiral
from qhybrid.training.preparation.preprocessing import (
    fit_intensity_scaler,
    fit_pca,
    fit_standard_scaler,
)

_SPIRAL_FEATURES = range(10, 111, 10)
# The training time of an SVM is quadratic in the row count.
_MAX_REFERENCE_ROWS = 5000


def load_levels(settings: Settings, runner: Runner) -> dict[int, Split]:
    """Return the data for each feature count, in ascending order."""
    seed, feature_counts = settings.protocol.training.seed, sorted(set(settings.features))
    if settings.data is None:
        return {features: spiral(features, seed) for features in feature_counts or _SPIRAL_FEATURES}
    data = load_split_for_run(settings.data, runner.folder)
    if data.train.schema.labels is None:
        raise ValueError(
            f"the study needs classes, but the target of {settings.data.source} is continuous; "
            "if its numbers are classes, pass --task classification"
        )
    max_feature_count = math.prod(data.train.inputs.shape[1:])
    feature_counts = feature_counts or [max_feature_count]
    if feature_counts[-1] > max_feature_count:
        raise ValueError(
            f"{settings.data.source} has {max_feature_count} features, not {feature_counts[-1]}"
        )
    arrays = {"train": Shared(data.train.inputs), "test": Shared(data.test.inputs)}
    trials = {
        count: Trial(_reduce_features, {"features": count, "seed": seed, **arrays}, 0.1)
        for count in feature_counts
    }
    return {
        count: Split(
            _replace_inputs(data.train, rows["train"]),
            _replace_inputs(data.test, rows["test"]),
            data.notes,
        )
        for count, rows in runner.run_keyed(trials, "Scaling").items()
    }


def compute_reference_accuracies(levels: Sequence[Split], runner: Runner) -> list[Result]:
    """Return the validation accuracies of an untuned RBF SVM and of LDA on each of `levels`."""
    trials = []
    for data in levels:
        indices = np.random.default_rng(0).permutation(len(data.train))[:_MAX_REFERENCE_ROWS]
        trials.append(
            Trial(
                _score_reference_classifiers,
                create_trial_arrays(data.train.take(indices), data.test),
                0.1,
            )
        )
    return runner.run(trials, "Reference classifiers")


def _replace_inputs(data: Dataset, inputs: np.ndarray) -> Dataset:
    schema = create_numbered_schema(inputs.shape[1]).model_copy(
        update={"labels": data.schema.labels}
    )
    return Dataset(inputs, data.targets, schema)


@named("qhybrid.studies.kashif.levels._reduce", "train test features seed")
def _reduce_features(train: np.ndarray, test: np.ndarray, features: int, seed: int) -> Result:
    scaler = nn.Sequential(
        (fit_standard_scaler if train.ndim == 2 else fit_intensity_scaler)(train), nn.Flatten()
    )
    if features < train[0].size:
        scaler.append(fit_pca(scaler, train, features, seed))
    return {"train": infer(scaler, train), "test": infer(scaler, test)}


@named("qhybrid.studies.kashif.levels._score", "inputs targets test_inputs test_targets")
def _score_reference_classifiers(
    inputs: np.ndarray, targets: np.ndarray, test_inputs: np.ndarray, test_targets: np.ndarray
) -> Result:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.svm import SVC

    return {
        name: float(classifier.fit(inputs, targets).score(test_inputs, test_targets))
        for name, classifier in (("svm", SVC()), ("linear", LinearDiscriminantAnalysis()))
    }
