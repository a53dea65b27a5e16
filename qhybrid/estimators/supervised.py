"""The classifier and the regressor."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qhybrid.data import Dataset, DataSpec, Schema
from qhybrid.data.imputation import fit_imputation_values, impute_missing_values
from qhybrid.data.schema import create_numbered_schema
from qhybrid.data.splitting.grouping import group_samples
from qhybrid.estimators.arguments import RandomState, create_model_spec, generate_seed
from qhybrid.estimators.saving import SavedEstimator
from qhybrid.gradients import Gradient
from qhybrid.models import infer
from qhybrid.nn import use_backend
from qhybrid.program.backend import Backend
from qhybrid.program.qnn import QNN
from qhybrid.spec import make_spec
from qhybrid.training import TrainingSpec, build_model, fit, suit_training
from qhybrid.training.loop.epochs import validate_sample_weights

_MIN_STEPS = 500


class _QuantumModel(SavedEstimator):
    def __init__(
        self,
        kind: str = "hybrid",
        circuit: str | QNN | None = None,
        *,
        num_qubits: int | None = None,
        layers: int | None = None,
        max_iter: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.03,
        penalty: float | None = None,
        early_stopping: bool | None = None,
        backend: Backend | None = None,
        gradient: Gradient | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.kind = kind
        self.circuit = circuit
        self.num_qubits = num_qubits
        self.layers = layers
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.penalty = penalty
        self.early_stopping = early_stopping
        self.backend = backend
        self.gradient = gradient
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit_dataset(
        self, data: Dataset, sample_weight: ArrayLike | None, **decision_settings: Any
    ) -> Self:
        if self.kind not in ("hybrid", "qnn"):
            raise ValueError(f"kind must be 'hybrid' or 'qnn', got {self.kind!r}")
        spec, qnn = create_model_spec(
            self.circuit, kind=self.kind, qubits=self.num_qubits, layers=self.layers
        )
        settings = {
            "epochs": self.max_iter,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "penalty": self.penalty,
            "early_stopping": self.early_stopping,
            "seed": generate_seed(self.random_state),
        }
        explicit_settings = {
            key: value for key, value in (settings | decision_settings).items() if value is not None
        }
        training, weights = make_spec(explicit_settings, TrainingSpec), None
        if sample_weight is not None:
            weights = validate_sample_weights(sample_weight, len(data))
            data, weights = data.take(weights > 0), weights[weights > 0]
        # Keep duplicates of training rows out of the validation set.
        data, _ = group_samples(data, DataSpec())
        schema = fit_imputation_values(data.schema, data.inputs)
        data = replace(data, inputs=_impute_rows(data.inputs, schema), schema=schema)
        model = build_model(spec, data, training.seed, qnn, weights=weights).double()
        training = suit_training(training, model, data, _MIN_STEPS, weights)
        with use_backend(model, self.backend, self.gradient):
            history = fit(
                model,
                data.inputs,
                data.targets,
                training,
                groups=data.groups,
                sample_weight=weights,
            )
        self.model_, self.n_iter_, self.penalty_ = model, len(history), training.penalty
        self.loss_curve_ = [record["loss"] for record in history]
        return self

    def _compute_outputs(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "model_")
        schema = self.model_.schema
        ensure_all_finite = True if schema.columns[0].fill is None else "allow-nan"
        rows = validate_data(
            self, X, reset=False, dtype=np.float64, ensure_all_finite=ensure_all_finite
        )
        with use_backend(self.model_, self.backend, self.gradient):
            return infer(self.model_, _impute_rows(rows, schema))


class QuantumClassifier(ClassifierMixin, _QuantumModel):
    """A classifier for two or more classes.

    It passes each row of features through a circuit. Features are scaled internally.

    Args:
        kind: "hybrid" is Linear, circuit, Linear. "qnn" passes the features directly to the
            circuit, after PCA if their count exceeds `num_qubits`, a QNN's input count, or 8.
        circuit: A library name, with options as in `"bel:axis=x"`, or a QNN. Default: a form of
            "alam_classifier", or "brickwork" on more than 30 qubits.
        num_qubits: The width of a library circuit. Default: chosen from the data.
        layers: The depth of a library circuit.
        max_iter: The maximum number of epochs. Default: 5 to 200, giving 500 to 5,000 steps.
        batch_size: The maximum rows per step. Default: 50, and up to 200 for a large table.
        learning_rate: Adam's initial learning rate.
        penalty: The regularization strength for the dense layers' weights. Default: chosen from
            the size of the data and, for a small table, by cross-validation on the exact engine.
        early_stopping: Validate on a tenth of the rows, and keep the weights of the best epoch.
            Default: enabled for at least 2,000 rows or groups, unless `max_iter` is given.
        class_weight: The class weights of `predict`: "balanced" for weights inverse to the class
            frequencies, a dict by label, or None for the most probable class. `predict_proba`
            does not depend on it.
        recall: The target recall of `recall_class` in `predict`, such as 0.95. A fifth of the
            rows is the validation set that determines the threshold.
        recall_class: The label that `recall` applies to. Default: the rarest.
        backend: Where the circuit runs, in `fit` and afterwards. Default: the exact engine.
        gradient: The gradient method. Default: adjoint where possible, else parameter shift.
        random_state: Seeds the weights, the batches and the validation split.

    Attributes:
        model_: The trained torch module, from raw rows to logits.
        loss_curve_: The mean loss of each epoch.
        n_iter_: The number of epochs.
        penalty_: The penalty that was used.
    """

    def __init__(
        self,
        kind: str = "hybrid",
        circuit: str | QNN | None = None,
        *,
        num_qubits: int | None = None,
        layers: int | None = None,
        max_iter: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.03,
        penalty: float | None = None,
        early_stopping: bool | None = None,
        class_weight: Literal["balanced"] | dict[Any, float] | None = "balanced",
        recall: float | None = None,
        recall_class: Any = None,
        backend: Backend | None = None,
        gradient: Gradient | None = None,
        random_state: RandomState = None,
    ) -> None:
        super().__init__(
            kind,
            circuit,
            num_qubits=num_qubits,
            layers=layers,
            max_iter=max_iter,
            batch_size=batch_size,
            learning_rate=learning_rate,
            penalty=penalty,
            early_stopping=early_stopping,
            backend=backend,
            gradient=gradient,
            random_state=random_state,
        )
        self.class_weight = class_weight
        self.recall = recall
        self.recall_class = recall_class

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the model.

        Args:
            X: Rows `(n, features)`. NaN is imputed with the median of its column.
            y: Labels `(n,)`.
            sample_weight: The weight of each row in the loss, `(n,)`.
            groups: Group labels `(n,)`. A validation split never divides a group.
        """
        rows, labels = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        classes, targets = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}; training requires 2")
        decision_settings = {"balanced": self.class_weight == "balanced", "recall": self.recall}
        if self.recall_class is not None:
            if self.recall_class not in classes.tolist():
                raise ValueError(f"recall_class {self.recall_class!r} is not among the labels of y")
            decision_settings["recall_class"] = classes.tolist().index(self.recall_class)
        offsets = self._compute_class_weight_offsets(classes, labels)
        self._fit_dataset(
            _create_dataset(rows, targets, tuple(range(len(classes))), groups),
            sample_weight,
            **decision_settings,
        )
        if offsets is not None:
            self.model_.offsets = offsets
        self.classes_ = classes
        return self

    def _compute_class_weight_offsets(
        self, classes: np.ndarray, labels: np.ndarray
    ) -> np.ndarray | None:
        if self.class_weight in (None, "balanced"):
            return None
        if self.recall is not None:
            raise ValueError(
                f"recall={self.recall} and class_weight={self.class_weight!r} both set the "
                "decision rule; pass only one"
            )
        weights = compute_class_weight(self.class_weight, classes=classes, y=labels)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                "class_weight must be finite, not negative, and not all zero; "
                f"got {self.class_weight!r}"
            )
        return np.log(np.maximum(weights, np.finfo(float).tiny))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict class probabilities, with one column for each of `classes_`.

        Args:
            X: Rows `(n, features)`.
        """
        return softmax(self._compute_outputs(X), axis=1)

    def predict(self, X: ArrayLike) -> Any:
        """Predict labels by the decision rule, which need not select the most probable class.

        Args:
            X: Rows `(n, features)`.
        """
        outputs = self._compute_outputs(X)
        return self.classes_[self.model_.choose(outputs)]


class QuantumRegressor(RegressorMixin, _QuantumModel):
    """A regressor for one target. Features and targets are scaled internally.

    Its attributes are those of `QuantumClassifier`.

    Args:
        kind: "hybrid" or "qnn", as in `QuantumClassifier`.
        circuit: A library name with options, or a QNN, as in `QuantumClassifier`.
        num_qubits: The width of a library circuit. Default: chosen from the data.
        layers: The depth of a library circuit.
        max_iter: The maximum number of epochs. Default: 5 to 200, giving 500 to 5,000 steps.
        batch_size: The maximum rows per step. Default: 50, and up to 200 for a large table.
        learning_rate: Adam's initial learning rate.
        penalty: The regularization strength, as in `QuantumClassifier`.
        early_stopping: Whether to keep the best epoch, as in `QuantumClassifier`.
        backend: Where the circuit runs, in `fit` and afterwards. Default: the exact engine.
        gradient: The gradient method. Default: adjoint where possible, else parameter shift.
        random_state: Seeds the weights, the batches and the validation split.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the model.

        Args:
            X: Rows `(n, features)`. NaN is imputed with the median of its column.
            y: Targets `(n,)`.
            sample_weight: The weight of each row in the loss, `(n,)`.
            groups: Group labels `(n,)`. A validation split never divides a group.
        """
        rows, targets = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_all_finite="allow-nan"
        )
        return self._fit_dataset(
            _create_dataset(rows, targets.astype(np.float64), None, groups), sample_weight
        )

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict values in the units of `y`.

        Args:
            X: Rows `(n, features)`.
        """
        return self._compute_outputs(X)[:, 0]


def _create_dataset(
    rows: np.ndarray, targets: np.ndarray, labels: tuple | None, groups: Any
) -> Dataset:
    check_consistent_length(rows, groups)
    schema = create_numbered_schema(rows.shape[1]).model_copy(update={"labels": labels})
    group_indices = None if groups is None else np.unique(groups, return_inverse=True)[1]
    return Dataset(rows, targets, schema, group_indices)


def _impute_rows(rows: np.ndarray, schema: Schema) -> np.ndarray:
    if np.isnan(rows).any():
        impute_missing_values(schema, rows := rows.copy())
    return rows
