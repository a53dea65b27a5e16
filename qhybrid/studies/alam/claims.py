"""The paper's claims, each judged from the results by a fixed rule."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from qhybrid.experiments.confidence_intervals import compute_difference_interval
from qhybrid.experiments.records import Record, get_column
from qhybrid.experiments.verdicts import JudgedStatement, Judgment, judge_by_cases, judge_by_signs
from qhybrid.report import Verdict
from qhybrid.studies.alam.published import METRICS, SET_NAMES
from qhybrid.studies.alam.rows import MEAN_SET, ResultRow, ResultTable, compute_published_mean
from qhybrid.studies.alam.spec import AlamSpec

ACCURACY_TOLERANCE = 0.02

DECISION_RULES = (
    "One model beats another on a measure when the 95% t-interval of their differences, paired by "
    "seed and averaged over the sets, excludes zero. Two accuracies match when they differ by at "
    f"most {ACCURACY_TOLERANCE}. Seeds vary the initial weights and the order of batches; "
    "the images and the autoencoders stay the same, so the intervals omit their variance."
)

_COMPARISONS = (
    (1, "trainable", "frozen", "A trainable filter beats a frozen one"),
    (2, "autoencoder-10", "autoencoder-5", "Ten latent dimensions beat five"),
    (3, "autoencoder-10", "pca-10", "An autoencoder's features beat PCA's"),
)
_HARD_SETS = ("mnist_179", "mnist_358")
_MAX_STABLE_DROP = 0.05


def judge_claims(
    spec: AlamSpec, tables: Mapping[int, ResultTable], executions: Sequence[Record]
) -> Iterator[JudgedStatement]:
    """Yield each claim with its judgment, from the `tables` and `executions` of a run of `spec`."""
    all_tables = {number: tables.get(number, ResultTable()) for number in (1, 2, 3)}
    for number, better, worse, statement in _COMPARISONS:
        claim = f"{statement} in loss and accuracy, in training and validation."
        yield claim, _judge_advantage(number, all_tables[number], better, worse)
    has_all_sets = all_tables[1].has_models("trainable", "frozen") and set(
        all_tables[1].sets
    ) == set(SET_NAMES)
    claim = "Training the filter makes no difference on MNIST 179 and 358, and a clear one"
    yield (
        f"{claim} on the other four sets.",
        _judge_gain_by_set(all_tables[1]) if has_all_sets else None,
    )
    claim = "MNIST 179 and 358 are the hardest sets for both filters."
    yield claim, _judge_hardest_sets(all_tables[1]) if has_all_sets else None
    yield (
        "A random classical filter matches a frozen quantum one.",
        _judge_classical_filter(all_tables[1]),
    )
    yield (
        "The QNN learns every set from an autoencoder's features.",
        _judge_all_sets_learned(all_tables[2]),
    )
    yield "Each trainable weight adds two circuit executions.", _judge_execution_counts(executions)
    for number, *models, _ in _COMPARISONS:
        claim = f"Table {'I' * number}'s mean validation accuracies come out as published."
        yield (
            claim,
            _judge_reproduction(all_tables[number], models) if spec.follows_paper(number) else None,
        )


def _get_advantage_sign(better: ResultRow, worse: ResultRow, metric: str) -> int:
    """Return 1 if `better` is significantly better over the seeds, -1 if worse, and otherwise 0."""
    first, second = (row.get_final_values(metric)[:, None] for row in (better, worse))
    sign = compute_difference_interval(first, second).sign if len(first) > 1 else 0
    return -sign if "loss" in metric else sign


def _judge_advantage(number: int, table: ResultTable, better: str, worse: str) -> Judgment:
    if not table.has_models(better, worse):
        return None
    rows, signs, evidence = (table.get_row(better), table.get_row(worse)), [], []
    for metric in METRICS:
        signs.append(_get_advantage_sign(*rows, metric))
        measured = [row.get_final_values(metric).mean() for row in rows]
        published = [compute_published_mean(number, model, metric) for model in (better, worse)]
        change = f"{measured[0] / measured[1] - 1:+.1%}, " if measured[1] else ""
        evidence.append(
            f"{metric.replace('_', ' ').capitalize()} {measured[0]:.3f} against {measured[1]:.3f} "
            f"({change}{'' if signs[-1] else 'not significant, '}"
            f"paper {published[0] / published[1] - 1:+.1%})."
        )
    return judge_by_signs(signs, " ".join(evidence))


def _judge_gain_by_set(table: ResultTable) -> Judgment:
    gains = {name: _compute_accuracy_gain(table, "trainable", "frozen", name) for name in SET_NAMES}
    cases = [
        abs(gains[name]) <= ACCURACY_TOLERANCE
        if name in _HARD_SETS
        else gains[name] > ACCURACY_TOLERANCE
        for name in SET_NAMES
    ]
    evidence = ", ".join(f"{name} {gain:+.3f}" for name, gain in gains.items())
    return judge_by_cases(cases, f"Gain in validation accuracy: {evidence}.")


def _judge_hardest_sets(table: ResultTable) -> Judgment:
    hardest_sets = {}
    for model in ("trainable", "frozen"):
        losses = [
            table.get_row(model, name).get_final_values("training_loss").mean()
            for name in SET_NAMES
        ]
        hardest_sets[model] = [SET_NAMES[index] for index in np.argsort(losses)[:-3:-1]]
    cases = [name in _HARD_SETS for names in hardest_sets.values() for name in names]
    evidence = "; ".join(
        f"{' and '.join(names)} ({model})" for model, names in hardest_sets.items()
    )
    return judge_by_cases(cases, f"The highest training losses: {evidence}.")


def _judge_classical_filter(table: ResultTable) -> Judgment:
    if not table.has_models("classical", "frozen"):
        return None
    rows = table.get_row("classical"), table.get_row("frozen")
    verdict: Verdict = "holds"
    if abs(_compute_accuracy_gain(table, "classical", "frozen")) > ACCURACY_TOLERANCE:
        verdict = "fails" if _get_advantage_sign(*rows, "validation_accuracy") else "unclear"
    classical, frozen = (row.get_final_values().mean() for row in rows)
    evidence = f"Validation accuracy {classical:.3f} classical, {frozen:.3f} frozen quantum"
    if table.has_models("trainable"):
        evidence += (
            f", {table.get_row('trainable').get_final_values().mean():.3f} trainable quantum"
        )
    return verdict, f"{evidence}."


def _judge_all_sets_learned(table: ResultTable) -> Judgment:
    if not (rows := [row for row in table.rows if row.set != MEAN_SET]):
        return None
    cases = [row.get_final_values().mean() > (1 + row.chance_accuracy) / 2 for row in rows]
    worst = min(rows, key=lambda row: row.get_final_values().mean())
    lowest = (
        f"validation accuracy is {worst.get_final_values().mean():.3f} ({worst.set}, {worst.model})"
    )
    threshold = f"halfway from chance to 1, {(1 + worst.chance_accuracy) / 2:.3f}"
    return judge_by_cases(cases, f"The lowest {lowest}; the threshold is {threshold}.")


def _judge_execution_counts(executions: Sequence[Record]) -> Judgment:
    if not (trained := [record for record in executions if record["trained_weights"]]):
        return None
    exact, paper = (get_column(trained, f"per_image_{rule}_rule") for rule in ("exact", "paper"))
    return judge_by_cases(
        exact == paper,
        f"For the {trained[0]['model']} model, an exact step takes {exact[0]:,} circuits an image; "
        f"the paper's rule gives {paper[0]:,}. Two shifts are exact for RY, but not for CRZ.",
    )


def _judge_reproduction(table: ResultTable, models: Sequence[str]) -> Judgment:
    if not (rows := [table.get_row(model) for model in models if table.has_models(model)]):
        return None
    pairs = {
        row.model: (row.get_final_values().mean(), row.published["validation_accuracy"])
        for row in rows
        if row.published
    }
    evidence = "; ".join(
        f"{name} {measured:.3f}, paper {published:.3f}"
        for name, (measured, published) in pairs.items()
    )
    # At a learning rate of 0.5, the last step can undo much of the training.
    curves = [
        table.get_row(row.model, name).history["training_accuracy"]
        for row in rows
        for name in table.sets
    ]
    drops = np.concatenate([curve.max(0) - curve[-1] for curve in curves])
    return judge_by_cases(
        [abs(measured - published) <= ACCURACY_TOLERANCE for measured, published in pairs.values()],
        f"On {len(table.sets)} set(s): {evidence}. "
        f"{(drops > _MAX_STABLE_DROP).sum()} of {len(drops)} "
        f"runs end more than {_MAX_STABLE_DROP} below their own best training accuracy.",
    )


def _compute_accuracy_gain(
    table: ResultTable, model: str, baseline: str, set_name: str = MEAN_SET
) -> float:
    first, second = (table.get_row(name, set_name).get_final_values() for name in (model, baseline))
    return float((first - second).mean())
