"""Seeded stratified sampling that never divides a group."""

from collections.abc import Iterator

import numpy as np


def hold_out(
    strata: np.ndarray,
    fraction: float,
    generator: np.random.Generator,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Choose samples to hold out.

    Args:
        strata: Each sample's class `(n,)`; zeros for regression.
        fraction: The fraction of each stratum to hold out: at least one sample, and never all.
        generator: The source of randomness.
        groups: Samples `(n,)` that share a value stay together, so fractions are as exact as
            whole groups allow. A stratum that lies in a single group is not held out.

    Returns:
        A mask `(n,)` of the held-out samples.
    """
    if groups is None:
        is_held_out = np.zeros(len(strata), bool)
        for members in _shuffle_strata(strata, generator):
            is_held_out[members[: _compute_holdout_count(fraction, len(members))]] = True
        return is_held_out

    distinct, groups = np.unique(groups, return_inverse=True)
    is_held_out = np.zeros(len(distinct), bool)
    for sizes, unassigned in _iterate_rarest_first(strata, groups, generator):
        total, held_out_count = int(sizes.sum()), int(sizes[is_held_out].sum())
        target_count = _compute_holdout_count(fraction, total)
        for group, size in zip(unassigned, sizes[unassigned].tolist(), strict=True):
            if held_out_count >= target_count:
                break
            if size < 2 * (target_count - held_out_count) and held_out_count + size < total:
                is_held_out[group], held_out_count = True, held_out_count + size
        if not held_out_count and len(unassigned) and np.count_nonzero(sizes) > 1:
            is_held_out[unassigned[sizes[unassigned].argmin()]] = True
    return is_held_out[groups]


def folds(
    strata: np.ndarray, k: int, generator: np.random.Generator, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """Divide the samples for cross-validation.

    Args:
        strata: Each sample's class `(n,)`; zeros for regression.
        k: The number of folds, each of which gets an equal fraction of every stratum.
        generator: The source of randomness.
        groups: Samples `(n,)` that share a value go to one fold.

    Returns:
        `k` masks `(n,)` of held-out samples, as `hold_out` gives. Each sample is in one.
    """
    unit = "samples" if groups is None else "groups"
    groups = np.arange(len(strata)) if groups is None else np.unique(groups, return_inverse=True)[1]
    group_sizes = np.bincount(groups)
    if not 2 <= k <= len(group_sizes):
        raise ValueError(
            f"{len(group_sizes)} {unit} cannot be divided into {k} folds; expected k from 2 "
            f"to the number of {unit}"
        )
    fold_by_group, totals = np.full(len(group_sizes), -1), [0] * k
    for sizes, unassigned in _iterate_rarest_first(strata, groups, generator):
        counts = [int(sizes[fold_by_group == fold].sum()) for fold in range(k)]
        # Assign large groups first, so that small ones can balance the folds.
        for group in unassigned[np.argsort(-np.log2(sizes[unassigned]).astype(int), kind="stable")]:
            *_, fold = min(zip(counts, totals, range(k), strict=True))
            fold_by_group[group] = fold
            counts[fold] += int(sizes[group])
            totals[fold] += int(group_sizes[group])
    return [fold_by_group[groups] == fold for fold in range(k)]


def select_subset(
    strata: np.ndarray, count: int, generator: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Choose `count` samples, with the strata in their proportions.

    Args:
        strata: Each sample's class `(n,)`; zeros for regression.
        count: The number of samples to select.
        generator: The source of randomness.
        groups: Samples `(n,)` that share a value are taken together, as far as the count allows.

    Returns:
        Ascending indices `(count,)`.
    """
    if groups is not None:
        distinct, groups = np.unique(groups, return_inverse=True)
        groups = generator.permutation(len(distinct))[groups]
    quantiles = np.empty(len(strata))
    for members in _shuffle_strata(strata, generator):
        if groups is not None:
            members = members[np.argsort(groups[members], kind="stable")]
        quantiles[members] = (np.arange(len(members)) + 0.5) / len(members)
    return np.sort(np.argsort(quantiles, kind="stable")[:count])


def find_mixed_groups(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each group number whether its samples differ in `values`."""
    representatives = np.empty(groups.max() + 1, values.dtype)
    representatives[groups] = values
    is_mixed = np.zeros(len(representatives), bool)
    is_mixed[groups[values != representatives[groups]]] = True
    return is_mixed


def _compute_holdout_count(fraction: float, total: int) -> int:
    return min(max(round(fraction * total), 1), total - 1)


def _shuffle_strata(strata: np.ndarray, generator: np.random.Generator) -> list[np.ndarray]:
    return [
        generator.permutation(np.flatnonzero(strata == stratum)) for stratum in np.unique(strata)
    ]


def _iterate_rarest_first(
    strata: np.ndarray, groups: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each stratum's sample count per group, and its unassigned groups in random order.

    A group may mix strata. The stratum with the fewest groups is most constrained, so it is first.
    """
    groups_by_stratum = [groups[strata == stratum] for stratum in np.unique(strata)]
    is_assigned = np.zeros(groups.max(initial=-1) + 1, bool)
    for stratum_groups in sorted(
        groups_by_stratum, key=lambda stratum_groups: np.count_nonzero(np.bincount(stratum_groups))
    ):
        sizes = np.bincount(stratum_groups, minlength=len(is_assigned))
        yield sizes, generator.permutation(np.flatnonzero((sizes > 0) & ~is_assigned))
        is_assigned |= sizes > 0
