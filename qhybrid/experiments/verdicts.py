"""Decision rules for the verdict on a claim. They were fixed before the studies were run."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from qhybrid.report import Claim, Verdict

Judgment = tuple[Verdict, str] | None
"""A verdict and its evidence, or None if the run has no results on the claim."""

JudgedStatement = tuple[str, Judgment]

_UNTESTED_EVIDENCE = "This run omits the models, data or settings that the claim requires."


def judge_by_cases(
    cases: ArrayLike, evidence: str, min_fraction_holds: float = 1, min_fraction_partly: float = 0
) -> Judgment:
    """Judge a claim by the fraction of its `cases` that are true.

    Args:
        cases: A boolean for each data set, level or model that the claim covers.
        evidence: The supporting numbers, as text.
        min_fraction_holds: The minimum fraction for the verdict "holds".
        min_fraction_partly: The minimum fraction for "partly", which also requires one true case.
    """
    if not np.size(cases):
        return None
    fraction = np.asarray(cases, dtype=bool).mean()
    if fraction >= min_fraction_holds:
        return "holds", evidence
    return "partly" if fraction and fraction >= min_fraction_partly else "fails", evidence


def judge_by_signs(signs: Iterable[int], evidence: str) -> Judgment:
    """Judge a claimed gain by the `signs` of its intervals, where 0 means not significant."""
    signs = list(signs)
    return judge_by_cases(np.greater(signs, 0), evidence) if any(signs) else ("unclear", evidence)


def to_claims(judged_statements: Iterable[JudgedStatement]) -> list[Claim]:
    """Convert pairs of statement and judgment to claims. A missing judgment becomes "untested"."""
    return [
        Claim(statement, *(judgment or ("untested", _UNTESTED_EVIDENCE)))
        for statement, judgment in judged_statements
    ]
