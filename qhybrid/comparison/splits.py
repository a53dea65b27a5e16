"""The training, validation and test sets of one split or of each cross-validation fold."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qhybrid.comparison.spec import ComparisonSpec
from qhybrid.data import Dataset, DataSpec, Schema, Split, folds, hold_out, load_split
from qhybrid.data.imputation import fit_imputation_values, impute_missing_values
from qhybrid.data.sample_names import NumberedNames
from qhybrid.experiments.trial import Shared, derive_seed
from qhybrid.training.runs.run import resolve_data_spec

_MIN_GROUP_COUNT = 5

TrialArrays = dict[str, Shared]
"""A trial's arrays: `inputs`, `targets`, optional `groups`, and the `unseen` inputs to predict."""


@dataclass(frozen=True)
class Fold:
    """One partition of the samples. Training never receives the targets of the set it predicts.

    Attributes:
        tuning: The arrays of the tuning trials, which predict `validation`.
        final: The arrays of the final training, which predicts `test`.
        validation_mask: Which of the training samples are in `validation`.
        validation: The samples that score the hyperparameters.
        test: The samples that score the models.
        constant_prediction: The most frequent training class, or the mean training target.
        target_scale: The standard deviation of the training targets. Regression trials receive
            `(targets - constant_prediction) / target_scale`.
    """

    tuning: TrialArrays
    final: TrialArrays
    validation_mask: np.ndarray
    validation: Dataset
    test: Dataset
    constant_prediction: float
    target_scale: float

    @classmethod
    def from_split(cls, train: Dataset, test: Dataset, spec: ComparisonSpec) -> Self:
        """Create a fold, holding out the validation fraction of `spec` from `train`."""
        constant_prediction: float
        if train.schema.labels:
            constant_prediction, target_scale = int(np.bincount(train.targets).argmax()), 1.0
        else:
            constant_prediction, target_scale = train.targets.mean(), train.targets.std() or 1.0
            train = replace(train, targets=(train.targets - constant_prediction) / target_scale)
        generator = np.random.default_rng(derive_seed(spec.data.seed, "validation"))
        validation_mask = hold_out(
            train.strata, spec.compare.validation_fraction, generator, train.groups
        )
        if validation_mask.sum() < 2:
            raise ValueError(
                f"validation_fraction={spec.compare.validation_fraction} of {len(train)} training "
                f"samples leaves {validation_mask.sum()} for validation, expected at least 2"
            )
        validation = train.take(validation_mask)
        tuning = _create_trial_arrays(train.take(~validation_mask), validation)
        final = _create_trial_arrays(train, test)
        return cls(
            tuning, final, validation_mask, validation, test, constant_prediction, target_scale
        )

    def identity(self) -> Any:
        """Return the content of the samples, for a fingerprint."""
        digests = [shared.digest for shared in (*self.tuning.values(), *self.final.values())]
        return digests, self.test.targets, self.test.groups

    def split_features_for_tuning(self, features: TrialArrays) -> TrialArrays:
        """Split the final training's `features` for tuning, so that the reducer runs only once."""
        if features is self.final:
            return self.tuning
        rows = features["inputs"].array
        return self.tuning | {
            "inputs": Shared(rows[~self.validation_mask]),
            "unseen": Shared(rows[self.validation_mask]),
        }

    @property
    def scaled_targets(self) -> np.ndarray:
        """The test targets, standardized like the targets that the trials receive."""
        targets = self.test.targets
        if self.test.schema.labels:
            return targets
        return (targets - self.constant_prediction) / self.target_scale

    def unscale_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Convert regression `predictions` to the target's units. Others are returned unchanged."""
        if self.test.schema.labels:
            return predictions
        return predictions.astype(float) * self.target_scale + self.constant_prediction


def create_folds(spec: ComparisonSpec, split: Split | None) -> tuple[list[Fold], tuple[str, ...]]:
    """Return the folds of `split`, or else of the data in `spec`, and the notes on the data."""
    train, test, notes = split or load_split(resolve_data_spec(spec))
    pairs, fold_count = [(train, test)], spec.compare.folds
    # If inferred groups leave too few for testing, cross-validate instead of failing.
    is_default = not (fold_count or spec.data.group or spec.data.test_fraction)
    if (
        is_default
        and spec.data.rules_version > 2
        and train.grouped_by
        and test.num_groups < _MIN_GROUP_COUNT
    ):
        fold_count = min(_MIN_GROUP_COUNT, train.num_groups + test.num_groups)
        notes += (
            f"One split would test only {test.num_groups} group(s), so {fold_count} folds are used",
        )
    if fold_count:
        has_missing_values = any(column.fill is not None for column in train.schema.columns)
        parts = (
            _load_without_imputation(spec.data, train.schema)
            if has_missing_values and not split
            else (train, test)
        )
        pairs = _split_into_folds(
            replace(concatenate_datasets(*parts), schema=train.schema), fold_count, spec.data.seed
        )
        notes = tuple(note for note in notes if not note.startswith("Held out"))
    training_group_count = min(part.num_groups for part, _ in pairs)
    test_group_count = sum(part.num_groups for _, part in pairs)
    if min(training_group_count, test_group_count) < _MIN_GROUP_COUNT:
        unit = "samples" if train.groups is None else "groups"
        sources = " and by ".join(train.grouped_by)
        raise ValueError(
            f"a comparison needs {_MIN_GROUP_COUNT} training and {_MIN_GROUP_COUNT} test {unit}, "
            f"got {training_group_count} and "
            f"{test_group_count}{'' if fold_count else '. With --folds, all of them are tested'}"
            + f". The samples are grouped by {sources}; see --group"
            * bool(sources)
        )
    return [Fold.from_split(*pair, spec) for pair in pairs], notes


def concatenate_datasets(*parts: Dataset) -> Dataset:
    """Concatenate `parts`, which are subsets of one data set."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, array in vars(parts[0]).items()
        if isinstance(array, np.ndarray | NumberedNames)
    }
    return replace(parts[0], group_keys=(), **arrays)


def _split_into_folds(data: Dataset, fold_count: int, seed: int) -> list[tuple[Dataset, Dataset]]:
    """Return the training and test set of each fold, imputed from the fold's training rows."""
    strata, generator = data.strata, np.random.default_rng(derive_seed(seed, "folds"))
    groups = np.arange(len(data)) if data.groups is None else data.groups
    pairs = []
    for test_mask in folds(strata, fold_count, generator, data.groups):
        # As in a single split, a class with only one group is used for training only.
        test_mask &= ~np.isin(groups, groups[~np.isin(strata, strata[~test_mask])])
        if test_mask.any():
            train, test = data.take(~test_mask), data.take(test_mask)
            impute_missing_values(
                fit_imputation_values(data.schema, train.inputs), train.inputs, test.inputs
            )
            pairs.append((train, test))
    if not pairs:
        raise ValueError(
            f"folds={fold_count} requires a class with at least 2 groups, but "
            "each class lies in a single group, so none can be tested"
        )
    return pairs


def _load_without_imputation(spec: DataSpec, schema: Schema) -> tuple[Dataset, Dataset]:
    """Load the table with missing numbers as NaN, so that each fold can impute them itself."""
    columns = tuple(
        column if column.categories else column.model_copy(update={"fill": np.nan})
        for column in schema.columns
    )
    return load_split(spec, schema.model_copy(update={"columns": columns}))[:2]


def _create_trial_arrays(train: Dataset, unseen: Dataset) -> TrialArrays:
    arrays = {"inputs": train.inputs, "targets": train.targets, "unseen": unseen.inputs}
    if train.groups is not None:
        arrays["groups"] = train.groups
    return {name: Shared(array) for name, array in arrays.items()}
