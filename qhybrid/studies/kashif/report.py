"""The HTML report of the Kashif study."""

from collections.abc import Iterator, Sequence

from qhybrid.data import Split
from qhybrid.experiments.records import Record
from qhybrid.experiments.report_layout import create_study_report
from qhybrid.experiments.verdicts import to_claims
from qhybrid.report import Report
from qhybrid.studies.kashif import figures
from qhybrid.studies.kashif.candidates import Candidate
from qhybrid.studies.kashif.claims import judge_claims
from qhybrid.studies.kashif.results import FAMILY_NAMES, METRIC_NAMES, SearchResults
from qhybrid.studies.kashif.settings import Settings

# Family, features and (qubits, layers), with the classical, encoding and quantum FLOPs.
_TABLE_I = {
    ("bel", 10, (3, 2)): (283, 466, 228),
    ("bel", 40, (3, 2)): (823, 466, 228),
    ("bel", 80, (3, 4)): (1543, 466, 528),
    ("bel", 110, (4, 4)): (2769, 1132, 896),
    ("sel", 10, (3, 2)): (283, 466, 840),
    ("sel", 40, (3, 2)): (823, 466, 840),
    ("sel", 80, (3, 2)): (1543, 466, 840),
    ("sel", 110, (3, 2)): (2083, 466, 840),
}
_FLOP_COMPONENTS = ("classical", "encoding", "quantum")
_RATE_FORMATS = {
    "(hi - lo) / hi": ".1%",
    "paper, / hi": ".1%",
    "(hi - lo) / lo": ".0%",
    "paper, / lo": ".0%",
}


def build_report(
    settings: Settings, lowest_level: Split, difficulty: Sequence[Record], results: SearchResults
) -> Report:
    """Build the report of `results`, with the data `lowest_level` and each level's `difficulty`."""
    report, threshold = _create_report(settings, lowest_level), settings.protocol.threshold
    report.heading("The paper's claims")
    report.claims(to_claims(judge_claims(results, difficulty)))

    report.heading("Data")
    caption = "After Fig. 4. The untuned classifiers on the right take no part in the search."
    report.figure(figures.plot_data(lowest_level, difficulty, threshold), "data", caption)
    report.table(difficulty, formats=dict.fromkeys(("ceiling", "svm", "linear"), ".1%"))

    report.heading("Growth")
    report.figure(
        figures.plot_growth(results, with_published=settings.data is None),
        "growth",
        "After Fig. 10. The winners' mean, in a band from minimum to maximum. The paper counts "
        "FLOPs in another way, so compare slopes and orders, not heights.",
    )
    if growth := list(results.iterate_growth_rows()):
        caption = "Means at the lowest and highest level with a winner. The paper's: 10 and 110."
        report.table(growth, caption, _RATE_FORMATS)

    report.heading("Winners")
    report.table(
        results.build_table(),
        "Shapes are hidden widths or (qubits, layers). Means leave out repetitions in which no "
        "candidate passed. Where none ever did, the nearest miss is the best candidate's "
        "accuracy: the lower of training and validation.",
        {"nearest_miss": ".1%"},
    )
    for metric, paper_figures in (("flops", "Figs. 6 to 8"), ("parameters", "Fig. 9")):
        caption = f"After {paper_figures}. The {METRIC_NAMES[metric]} of each repetition's winner."
        report.figure(figures.plot_winners(results, metric), metric, caption)

    report.heading("FLOPs by component")
    report.text(
        "FLOPs are real operations in one sample's forward and backward pass, with each gate "
        "applied to a whole state vector. The paper's come from TensorFlow's profiler."
    )
    if breakdown := list(_iterate_flop_breakdown(results)):
        report.table(breakdown, "After Table I: the cheapest hybrid winner at each level.")
    report.table(
        list(_iterate_published_models()), "The models of the paper's Table I, by both counts."
    )
    report.settings(settings.model_dump(mode="json"))
    return report


def _create_report(settings: Settings, lowest_level: Split) -> Report:
    protocol, training = settings.protocol, settings.protocol.training
    source = settings.data.source if settings.data else "our spiral (the paper's is unpublished)"
    seed_field = {"protocol": {"training": {"seed"}}}
    return create_study_report(
        "Kashif et al.: the cost of reaching a given accuracy",
        "A rerun of Kashif, Marchisio and Shafique, arXiv:2412.04991. At each number of features, "
        "networks are trained in the order of their FLOPs. The winner is the first whose best "
        f"training and validation accuracies both average {100 * protocol.threshold:g}% over "
        f"{protocol.runs} run(s). Each search is done {protocol.repetitions} time(s).",
        [
            f"Data: {source}; {len(lowest_level.train)} training and "
            f"{len(lowest_level.test)} validation rows.",
            *lowest_level.notes,
            f"Training: {training.epochs} epochs, batches of {training.batch_size}, "
            f"{training.optimizer} at {training.learning_rate:g}, seed {training.seed}.",
            f"Classical candidates: up to {settings.max_depth} hidden layers, of widths "
            f"{list(settings.widths)}. Hybrid: {list(settings.qubits)} qubits and "
            f"{list(settings.layers)} layers.",
        ],
        follows_paper=settings.model_dump(exclude=seed_field)
        == Settings().model_dump(exclude=seed_field),
    )


def _iterate_flop_breakdown(results: SearchResults) -> Iterator[Record]:
    for family in ("bel", "sel"):
        for features in results.get_solved_levels(family):
            best = min(results.get_winners(family, features), key=lambda winner: winner["flops"])
            components = {component: best[f"{component}_flops"] for component in _FLOP_COMPONENTS}
            names = {"family": FAMILY_NAMES[family], "features": features, "model": best["model"]}
            yield names | {"total": best["flops"]} | components


def _iterate_published_models() -> Iterator[Record]:
    for (family, features, shape), published in _TABLE_I.items():
        candidate = Candidate(family=family, shape=shape)
        count = candidate.count(features, 3)
        row: Record = {
            "family": FAMILY_NAMES[family],
            "features": features,
            "model": str(candidate),
        }
        for component, published_flops in zip(_FLOP_COMPONENTS, published, strict=True):
            row |= {
                component: getattr(count, component).flops,
                f"{component}, paper": published_flops,
            }
        yield row
