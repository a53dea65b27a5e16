"""The default estimators beside a tuned linear model, on varied tables.

The defaults were chosen on `TUNING_TABLES`. `HELD_OUT_TABLES` were listed before that,
and docs/reference/scores.md has the results. Scores are balanced accuracy, or R² for regression.
"""

import time
from functools import partial

import click
import numpy as np
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qhybrid as qh
from qhybrid.cli.output import format_option, print_records
from qhybrid.data import DataSpec, load_split

MIN_SCORED_ROWS = 500


def make_bundled_loader(name):
    return partial(getattr(datasets, f"load_{name}"), return_X_y=True)


def make_synthetic_loader(name, *arguments, **options):
    return partial(getattr(datasets, f"make_{name}"), *arguments, random_state=0, **options)


def make_classification_loader(
    rows, features, informative, class_count, clusters=1, redundant=0, **options
):
    sizes = {"n_informative": informative, "n_redundant": redundant, "n_classes": class_count}
    options |= {"n_clusters_per_class": clusters}
    return make_synthetic_loader("classification", rows, features, **sizes, **options)


def load_mnist(rows, digits=None, directory=None):
    spec = DataSpec(source="mnist", directory=directory, classes=digits, samples=rows)
    train, test, _ = load_split(spec)
    pixels = np.concatenate([train.inputs, test.inputs]).reshape(-1, 784)
    return pixels.astype(float), np.concatenate([train.targets, test.targets])


def generate_xor(rows, features, factors=2):
    inputs = np.random.default_rng(0).uniform(-1, 1, (rows, features))
    return inputs, (inputs[:, :factors].prod(1) > 0).astype(int)


def generate_spectra():
    """Generate overlapping peaks on 300 channels. The target is the height of a weak peak."""
    generator, channels = np.random.default_rng(0), np.linspace(0, 1, 300)
    peaks = np.exp(-(((channels - np.linspace(0, 1, 8)[:, None]) / 0.2) ** 2))
    heights = generator.normal(size=(400, 8)) * [3, 3, 3, 1, 3, 3, 3, 3]
    return heights @ peaks + generator.normal(0, 0.1, (400, 300)), heights[:, 3]


TUNING_TABLES = {
    "MNIST's pixels": partial(load_mnist, 3000),
    "2,000 features": make_classification_loader(600, 2000, 20, 3, redundant=200),
    "20 classes": make_classification_loader(3000, 40, 20, 20, class_sep=2),
    "digits": make_bundled_loader("digits"),
    "diabetes": make_bundled_loader("diabetes"),
    "iris": make_bundled_loader("iris"),
    "spectra": generate_spectra,
    "XOR among 8 features": partial(generate_xor, 1000, 8),
    "two moons": make_synthetic_loader("moons", 600, noise=0.2),
    "one in twenty": make_classification_loader(2000, 20, 6, 2, weights=[0.95]),
}
HELD_OUT_TABLES = {
    "wine": make_bundled_loader("wine"),
    "breast cancer": make_bundled_loader("breast_cancer"),
    "4 or 9, from 200 images": partial(load_mnist, 200, (4, 9)),
    "5,000 features": make_classification_loader(300, 5000, 30, 2, redundant=500),
    "30 classes": make_synthetic_loader("blobs", 2400, 25, centers=30, cluster_std=6),
    "wide regression": make_synthetic_loader("regression", 600, 300, n_informative=30, noise=30),
    "Friedman's first": make_synthetic_loader("friedman1", 1500, noise=1),
    "nested spheres": make_synthetic_loader("gaussian_quantiles", n_samples=1200, n_features=4),
    "four unequal classes": make_classification_loader(
        3000, 15, 6, 4, clusters=2, weights=[0.8, 0.12, 0.05]
    ),
}


def build_linear_model(is_regression):
    if is_regression:
        return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 17)))
    options = {"scoring": "balanced_accuracy", "l1_ratios": (0,), "use_legacy_attributes": False}
    logistic = LogisticRegressionCV(
        Cs=np.logspace(-4, 2, 7), cv=3, class_weight="balanced", max_iter=1000, **options
    )
    return make_pipeline(StandardScaler(), logistic)


def cross_validate(model, rows, targets):
    """Return the score on up to three folds, until `MIN_SCORED_ROWS`, and a fit's CPU seconds."""
    is_regression = targets.dtype.kind == "f"
    splitter = (KFold if is_regression else StratifiedKFold)(3, shuffle=True, random_state=0)
    true_targets, predictions = [], []
    for train, test in splitter.split(rows, targets):
        start = time.process_time()
        model.fit(rows[train], targets[train])
        seconds = time.process_time() - start
        true_targets.extend(targets[test])
        predictions.extend(model.predict(rows[test]))
        if len(true_targets) >= MIN_SCORED_ROWS:
            break
    metric = metrics.r2_score if is_regression else metrics.balanced_accuracy_score
    return metric(true_targets, predictions), seconds


def compare_models(name, rows, targets, seed):
    is_regression = targets.dtype.kind == "f"
    model = (qh.QuantumRegressor if is_regression else qh.QuantumClassifier)(random_state=seed)
    quantum, seconds = cross_validate(model, rows, targets)
    linear, _ = cross_validate(build_linear_model(is_regression), rows, targets)
    (qnn,) = qh.models.circuits_of(model.model_)
    scores = {"quantum": quantum, "linear": linear, "difference": quantum - linear}
    sizes = {"rows": len(rows), "features": rows.shape[1], "qubits": qnn.num_qubits}
    return {"table": name, **sizes, **scores, "cpu_seconds": seconds}


@click.command()
@click.option("--tables", type=click.Choice(["all", "tuned-on", "kept-aside"]), default="all")
@click.option("--data-dir", help="Where MNIST's files are. Default: $QHYBRID_DATA.")
@click.option("--seed", default=0, help="The estimators' random_state.")
@format_option
def main(tables, data_dir, seed, output_format):
    selected = {"tuned-on": TUNING_TABLES, "kept-aside": HELD_OUT_TABLES}.get(
        tables, TUNING_TABLES | HELD_OUT_TABLES
    )
    records = []
    for name, load in selected.items():
        data = load(directory=data_dir) if getattr(load, "func", None) is load_mnist else load()
        records.append(compare_models(name, *data, seed))
    print_records(records, output_format)


if __name__ == "__main__":
    main()
