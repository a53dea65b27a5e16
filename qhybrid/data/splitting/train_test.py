"""The seeded, stratified split into training and test samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qhybrid.data.dataset import Dataset, GroupKey
from qhybrid.data.errors import ErrorCollector, format_items
from qhybrid.data.imputation import fit_imputation_values, impute_missing_values
from qhybrid.data.labels import find_label_indices, reindex_classes
from qhybrid.data.loading import is_benchmark, read_dataset
from qhybrid.data.parsing.cell_values import normalize_name
from qhybrid.data.schema import Schema
from qhybrid.data.spec import BUILT_IN, DataSpec
from qhybrid.data.splitting.grouping import group_samples
from qhybrid.data.splitting.stratification import find_mixed_groups, hold_out, select_subset

DEFAULT_TEST_FRACTION = 0.2


class Split(NamedTuple):
    """The training and test sets of a dataset.

    Attributes:
        train: The samples to train on.
        test: The held-out samples.
        notes: Messages for the user about data that was excluded or changed.
    """

    train: Dataset
    test: Dataset
    notes: tuple[str, ...] = ()


def load_split(
    spec: DataSpec,
    schema: Schema | None = None,
    *,
    trained: Callable[[Dataset, np.ndarray], np.ndarray] | None = None,
    training_group_kinds: Mapping[str, str] | None = None,
) -> Split:
    """Read and split the data, keeping groups whole and imputing from the training rows.

    Args:
        spec: The source, and how to read and split it. A predefined test set is kept, unless
            the spec has a `test_fraction`.
        schema: The schema of a saved model, which the data is converted to match.
        trained: Given the whole set and the rows that the spec would hold out, marks `(n,)` the
            samples that a saved model was trained on. Neither they nor their groups are held out.
        training_group_kinds: The name and kind of each `GroupKey` of a saved model.
    """
    ignores_trained_keys = spec.rules_version == 2 or spec.group != spec.named_group
    group_kinds = (
        {} if ignores_trained_keys or is_benchmark(spec) else dict(training_group_kinds or {})
    )
    columns = [name for name, kind in group_kinds.items() if kind != "directory"]
    data, predefined_test_mask, notes = read_dataset(spec, schema, columns)
    sample_indices, labels = np.arange(len(data)), data.schema.labels
    if spec.classes and labels:
        class_indices = sorted(set(find_label_indices(spec.classes, labels, spec.source)))
        sample_indices, labels = (
            sample_indices[np.isin(data.targets, class_indices)],
            tuple(labels[i] for i in class_indices),
        )
    if labels is not None and len(labels) < 2:
        raise ValueError(f"{spec.source} has only the class {labels[0]!r}; training requires 2")

    all_keys = () if ignores_trained_keys else data.group_keys
    if not is_benchmark(spec):  # Scores on a benchmark must be comparable with published ones.
        required_group_columns = [name for name, kind in group_kinds.items() if kind == "named"]
        data, group_notes = group_samples(data, spec, required_group_columns)
        notes += group_notes
        _check_group_columns(spec, columns, all_keys)
    if schema is not None:  # Impute first, since the model stores hashes of imputed samples.
        notes += impute_missing_values(schema, data.inputs)

    assignment = _SplitAssignment(
        spec, data.strata, data.groups, sample_indices, predefined_test_mask
    )
    if trained is not None:
        # Use `all_keys`: a key that `group_samples` discarded still identifies training groups.
        is_trained = trained(
            replace(data, group_keys=all_keys), assignment.sample_indices[assignment.is_test]
        )
        assignment.exclude_trained_from_test(np.asarray(is_trained, bool))
    notes += (*assignment.notes, *_validate_split(spec, data, assignment, labels))
    test = data.take(assignment.sample_indices[assignment.is_test])
    train = _take_in_place(data, assignment.sample_indices[~assignment.is_test])
    if schema is None:
        schema = data.schema.model_copy(update={"labels": labels})
        if spec.tidy and spec.source not in BUILT_IN:
            schema = fit_imputation_values(schema, train.inputs)
            notes += impute_missing_values(schema, train.inputs, test.inputs)
    return Split(reindex_classes(train, schema), reindex_classes(test, schema), notes)


class _SplitAssignment:
    """The random selection of the samples to use, and their assignment to training or test.

    Args:
        spec: Its `samples`, `test_fraction` and `seed` apply.
        strata: The class `(n,)` of each sample of the whole dataset; zeros for regression.
        groups: The group `(n,)` of each sample, or None.
        sample_indices: Ascending indices of the candidate samples.
        predefined_test_mask: Boolean mask `(n,)` of the source's test set, if it is to be kept.

    Attributes:
        sample_indices: Ascending indices of the selected samples.
        is_test: For each selected sample, whether it is held out.
        has_trained_samples: Whether a saved model was trained on any selected sample.
        notes: Messages about deviations from the requested split.
    """

    def __init__(
        self,
        spec: DataSpec,
        strata: np.ndarray,
        groups: np.ndarray | None,
        sample_indices: np.ndarray,
        predefined_test_mask: np.ndarray | None,
    ) -> None:
        self._source, self._strata, self._groups = spec.source, strata, groups
        self._rules_version = spec.rules_version
        self._generator = np.random.default_rng(spec.seed)
        self.notes: list[str] = []
        if predefined_test_mask is not None and groups is not None:
            predefined_test_mask = self._remove_shared_groups(predefined_test_mask)
        if spec.samples is not None:
            if spec.samples > len(sample_indices):
                raise ValueError(
                    f"samples is {spec.samples}, but {spec.source} has only {len(sample_indices)}"
                )
            subset_strata = (
                strata if predefined_test_mask is None else 2 * strata + predefined_test_mask
            )
            selected = sample_indices[
                select_subset(
                    subset_strata[sample_indices],
                    spec.samples,
                    self._generator,
                    self._get_groups(sample_indices),
                )
            ]
            if spec.rules_version > 2 and self._has_single_group_class(selected):
                selected = sample_indices[
                    select_subset(subset_strata[sample_indices], spec.samples, self._generator)
                ]
            sample_indices = selected
        self.sample_indices, fraction = sample_indices, spec.test_fraction or DEFAULT_TEST_FRACTION
        self.is_test = (
            self._sample_test_mask(sample_indices, fraction)
            if predefined_test_mask is None
            else predefined_test_mask[sample_indices]
        )
        self._is_predefined, self.has_trained_samples = predefined_test_mask is not None, False

    def exclude_trained_from_test(self, trained_mask: np.ndarray) -> None:
        """Remove the samples in `trained_mask (n,)`, and their groups, from the test set."""
        is_untrained = ~self._expand_to_groups(trained_mask)[self.sample_indices]
        self.has_trained_samples = not is_untrained.all()
        if is_untrained[self.is_test].all():
            return
        if not is_untrained.any():
            raise ValueError(
                f"the model was trained on all {len(self.sample_indices)} samples of "
                f"{self._source}, or on their groups, so none can be held out. Add samples that it "
                "has not seen, or pass --group none if samples of one group are independent"
            )
        fraction = self.is_test.sum() / is_untrained.sum()
        if self._is_predefined and (self.is_test & is_untrained).any():
            self.is_test &= is_untrained
        else:
            self.is_test = is_untrained.copy()
            test_mask = (
                self._sample_test_mask(self.sample_indices[is_untrained], fraction)
                if fraction < 1
                else is_untrained[is_untrained]
            )
            # Sampling leaves one group of each class for training, so holding out all untrained
            # samples may be closer to the target fraction.
            if test_mask.any() and (
                self._rules_version == 2 or fraction - test_mask.mean() < 1 - fraction
            ):
                self.is_test[is_untrained] = test_mask
        self.notes.append(f"Held out {self.is_test.sum()} sample(s) that the model has not seen")

    def _has_single_group_class(self, sample_indices: np.ndarray) -> bool:
        if self._groups is None:
            return False
        return not find_mixed_groups(self._strata[sample_indices], self._groups[sample_indices])[
            self._strata[sample_indices]
        ].all()

    def _sample_test_mask(self, sample_indices: np.ndarray, fraction: float) -> np.ndarray:
        return hold_out(
            self._strata[sample_indices],
            fraction,
            self._generator,
            self._get_groups(sample_indices),
        )

    def _get_groups(self, sample_indices: np.ndarray) -> np.ndarray | None:
        return None if self._groups is None else self._groups[sample_indices]

    def _expand_to_groups(self, mask: np.ndarray) -> np.ndarray:
        return mask if self._groups is None else np.isin(self._groups, self._groups[mask])

    def _remove_shared_groups(self, predefined_test_mask: np.ndarray) -> np.ndarray | None:
        """Remove training groups from the predefined test set. Return None if most are shared."""
        disjoint_mask = ~self._expand_to_groups(~predefined_test_mask)
        if shared_count := predefined_test_mask.sum() - disjoint_mask.sum():
            is_mostly_shared = shared_count > disjoint_mask.sum()
            consequence = "the predefined split is replaced by a random one"
            if not is_mostly_shared:
                consequence = "they are moved to the training set"
            self.notes.append(
                f"{shared_count} of the source's {predefined_test_mask.sum()} test samples share a "
                f"group with its training samples, so {consequence}"
            )
            return None if is_mostly_shared else disjoint_mask
        return predefined_test_mask


def _check_group_columns(spec: DataSpec, columns: Sequence[str], keys: Sequence[GroupKey]) -> None:
    """Raise `ValueError` if the data lacks the `columns` that a saved model was grouped by."""
    present = {normalize_name(key.name) for key in keys}
    missing = [repr(name) for name in columns if normalize_name(name) not in present]
    if missing and spec.named_group is None:
        raise ValueError(
            f"The model was grouped by {format_items(missing)}, which {spec.source} lacks, so its "
            "training groups could be scored as held out. Name the column that holds those values "
            "with --group, or pass --group none if no sample belongs to a training group"
        )


def _take_in_place(data: Dataset, sample_indices: np.ndarray) -> Dataset:
    """Select ascending `sample_indices` by compacting the inputs in place, to avoid a copy."""
    if 2 * len(sample_indices) < len(data):
        return data.take(sample_indices)
    chunk_size = max(1, 2**20 // data.inputs[0].size)
    for start in range(0, len(sample_indices), chunk_size):
        chunk = sample_indices[start : start + chunk_size]
        data.inputs[start : start + len(chunk)] = data.inputs[chunk]
    metadata = replace(data, inputs=np.empty((len(data), 0))).take(sample_indices)
    return replace(metadata, inputs=data.inputs[: len(sample_indices)])


def _validate_split(
    spec: DataSpec, data: Dataset, assignment: _SplitAssignment, labels: tuple | None
) -> list[str]:
    """Raise `ValueError` if a class cannot be trained, and return notes on untested classes."""
    sample_indices, is_test, errors, untested = (
        assignment.sample_indices,
        assignment.is_test,
        ErrorCollector(),
        [],
    )
    if labels is not None:
        indices = find_label_indices(labels, data.schema.labels or (), spec.source)
        class_counts, train_counts = (
            np.bincount(data.targets[part], minlength=max(indices) + 1)
            for part in (sample_indices, sample_indices[~is_test])
        )
        for label, index in zip(labels, indices, strict=True):
            if class_counts[index] < 2 or not (
                train_counts[index] or assignment.has_trained_samples
            ):
                errors.add(
                    f"{spec.source}: the class {label!r} has {class_counts[index]} sample(s), "
                    f"{train_counts[index]} for training, which is too few. Correct the label, add "
                    "samples, choose classes with --classes, or pass --task regression"
                )
            elif class_counts[index] == train_counts[index]:
                untested.append(repr(label))
    errors.raise_if_any()
    unit_count, test_count = (
        len(part) if data.groups is None else np.count_nonzero(np.bincount(data.groups[part]))
        for part in (sample_indices, sample_indices[is_test])
    )
    if not is_test.any() or is_test.all():
        unit = "samples" if data.groups is None else "group(s)"
        raise ValueError(f"{spec.source}: {unit_count} {unit} are too few to train and test on")
    notes = [f"No sample of the class {format_items(untested)} could be held out"] * bool(untested)
    if data.groups is not None:
        notes.append(f"Held out {test_count} of the {unit_count} groups")
    return notes
