"""Grouping of dependent samples, as the connected components of all group keys."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from qhybrid.data.dataset import MIN_GROUP_COUNT, Dataset, GroupKey
from qhybrid.data.parsing.cell_values import normalize_name
from qhybrid.data.spec import DataSpec
from qhybrid.data.splitting.equal_rows import find_copied_rows
from qhybrid.data.splitting.near_duplicates import group_near_duplicates, label_components
from qhybrid.data.splitting.stratification import find_mixed_groups

_MAX_FRACTION_IN_FEW_GROUPS = 0.9
_MAX_FRACTION_IN_ONE_GROUP = 0.5
_MAX_FRACTION_IN_WHOLE_CLASSES = 0.2


def group_samples(
    data: Dataset, spec: DataSpec, required_names: Collection[str] = ()
) -> tuple[Dataset, tuple[str, ...]]:
    """Join the samples that any source links, directly or through other samples.

    The named group always applies. Each other key is added, by priority, if a split stays possible.

    Args:
        data: Has the named group as `groups`, and all that its reader found as `group_keys`.
        spec: Its `group`, `group_near_duplicates` and `rules_version` apply.
        required_names: Keys that always apply, since a saved model was grouped by them.

    Returns:
        `data` with the final `groups`, `grouped_by`, and only the `group_keys` in use; and
        notes for the user.
    """
    if spec.group is not None and spec.named_group is None:
        return replace(data, groups=None, group_keys=()), ("Not grouped, since group is 'none'",)
    is_version2 = spec.rules_version == 2
    names = {normalize_name(name) for name in (spec.named_group, *required_names) if name}
    named, inferred = [], []
    for key in data.group_keys:
        if key.kind == "named" and normalize_name(key.name) in names:
            named.append(key)
        elif not is_version2:
            inferred.append(replace(key, kind="identifier") if key.kind == "named" else key)

    notes: list[str] = []
    groups = data.groups
    for key in () if is_version2 else named:
        groups = _join_groups(groups, key.codes)
    if spec.join_duplicates and not (is_version2 and (spec.group or data.inputs.ndim == 2)):
        copies, notes = _find_copies(data)
        inferred = copies + inferred

    used, grouped_by = list(named), [_describe_key(key) for key in named]
    skipped: dict[str, tuple[str, str]] = {}
    for key in _sort_keys(inferred, data):
        joined, reason = _join_groups(groups, key.codes), None
        if joined is not groups and not is_version2:
            is_excluded, reason = _find_unsplittable(joined, groups, data)
            if is_excluded.any():
                key = replace(key, codes=np.where(is_excluded, -1, key.codes))
                joined = _join_groups(groups, key.codes)
        description = _describe_key(key)
        if joined is not groups:
            grouped_by.append(description)
            skipped.pop(description, None)
            if reason:
                skipped[description] = f"{is_excluded.sum()} samples are not grouped", reason
        elif reason and description not in grouped_by:
            skipped[description] = "Not grouped", reason
        groups, used = joined, [*used, key]

    notes += [
        f"{subject} by {source}, since {cause}" for source, (subject, cause) in skipped.items()
    ]
    data = replace(
        data,
        groups=groups,
        group_keys=tuple(key for key in used if key.kind != "copies" and key.codes.max() >= 0),
        grouped_by=tuple(dict.fromkeys(grouped_by)),
    )
    if data.grouped_by:
        hint = " --group none turns this off" if len(grouped_by) > len(named) else ""
        notes.append(
            f"Grouped by {' and by '.join(data.grouped_by)}: {len(data)} samples form "
            f"{data.num_groups} groups, and no group is split.{hint}"
        )
    return data, tuple(notes)


def _sort_keys(keys: list[GroupKey], data: Dataset) -> list[GroupKey]:
    """Sort `keys` by priority, which resolves conflicts. Directory levels stay outermost first."""
    if len(keys) < 2:
        return keys
    ranks = [_rank_key(key, data) for key in keys]
    directories = [index for index, key in enumerate(keys) if key.kind == "directory"]
    for index in directories:
        ranks[index] = max(ranks[other] for other in directories)
    return [keys[index] for index in sorted(range(len(keys)), key=ranks.__getitem__, reverse=True)]


def _rank_key(key: GroupKey, data: Dataset) -> tuple[float, int]:
    """Return how much of the target the key would leak, from 0 to 1, and its repeated values.

    The leak is how much better than chance a sample with the same value predicts the target.
    """
    order = np.argsort(key.codes, kind="stable")
    codes, targets = key.codes[order], data.targets[order]
    is_pair = (codes[1:] == codes[:-1]) & (codes[1:] >= 0)
    errors = np.diff(targets)[is_pair] ** 2.0
    if data.schema.labels:
        errors, baseline_error = errors > 0, 1 - np.sum((np.bincount(targets) / len(targets)) ** 2)
    else:
        baseline_error = 2 * targets.var()
    if not len(errors) or not baseline_error:
        return 0.0, 0
    repeated_count = len(np.unique(codes[1:][is_pair]))
    leak = (1 - errors.mean() / baseline_error) * (len(errors) + repeated_count) / len(targets)
    return round(max(leak, 0.0), 1), repeated_count


def _describe_key(key: GroupKey) -> str:
    return {
        "named": repr(key.name),
        "identifier": f"the identifier {key.name!r}",
        "merged": f"the merged cells of {key.name!r}",
        "directory": "sub-directory",
        "copies": key.name,
    }[key.kind]


def _find_copies(data: Dataset) -> tuple[list[GroupKey], list[str]]:
    """Return the key of the copies, if there are any, and notes."""
    if data.inputs.ndim == 2:
        name, codes, notes = "copied rows", find_copied_rows(data.inputs), list[str]()
    else:
        name, (codes, notes) = (
            "near-duplicate images",
            group_near_duplicates(data.inputs, data.strata),
        )
    return [] if codes is None else [GroupKey(name, "copies", codes, ())], notes


def _join_groups(groups: np.ndarray | None, codes: np.ndarray) -> np.ndarray | None:
    """Return the connected components, or `groups` itself if `codes` joins none of them."""
    indices = np.flatnonzero(codes >= 0)
    if not len(indices):
        return groups
    current = np.arange(len(codes)) if groups is None else groups
    representatives = np.empty(codes.max() + 1, current.dtype)
    representatives[codes[indices]] = current[indices]
    pairs = np.stack([current[indices], representatives[codes[indices]]])
    pairs = pairs[:, pairs[0] != pairs[1]]
    if not pairs.size:
        return groups
    if groups is None and len(indices) == len(codes):
        return codes  # the split depends on the numbering, which a single source keeps
    return label_components(pairs, int(current.max()) + 1)[current]


def _find_unsplittable(
    joined: np.ndarray | None, previous: np.ndarray | None, data: Dataset
) -> tuple[np.ndarray, str | None]:
    """Return the mask of the samples that must keep their `previous` groups, and the reason."""
    assert joined is not None
    strata, sizes, sample_count = data.strata, np.bincount(joined), len(joined)
    largest = np.argsort(sizes)[1 - MIN_GROUP_COUNT :]
    # A group that determines the class would leak it, so even a few such groups must be kept.
    is_by_class = data.schema.labels and not find_mixed_groups(joined, strata)[largest].any()
    if sizes[largest].sum() > _MAX_FRACTION_IN_FEW_GROUPS * sample_count and not is_by_class:
        reason = f"nearly all samples would lie in fewer than {MIN_GROUP_COUNT} groups"
        return np.ones(sample_count, bool), reason

    is_new = find_mixed_groups(joined, np.arange(sample_count) if previous is None else previous)
    contains_class = np.zeros(len(sizes), bool)
    contains_class[joined[~find_mixed_groups(strata, joined)[strata]]] = True
    contains_class &= is_new
    contains_class &= sizes[contains_class].sum() > _MAX_FRACTION_IN_WHOLE_CLASSES * sample_count
    is_excluded = contains_class | (is_new & (sizes > _MAX_FRACTION_IN_ONE_GROUP * sample_count))
    if not is_excluded.any():
        return is_excluded[joined], None
    extent = "a whole class" if contains_class.any() else "over half of the samples"
    return is_excluded[joined], f"one group would hold {extent}"
