"""The entry point of the Kashif study."""

from qhybrid.experiments.records import Record
from qhybrid.studies import Findings, Runner
from qhybrid.studies.kashif.candidates import Candidate, classical_candidates, hybrid_candidates
from qhybrid.studies.kashif.levels import compute_reference_accuracies, load_levels
from qhybrid.studies.kashif.report import build_report
from qhybrid.studies.kashif.results import SearchResults
from qhybrid.studies.kashif.search import ThresholdSearch, run_searches
from qhybrid.studies.kashif.settings import Settings
from qhybrid.studies.kashif.spiral import compute_bayes_accuracy, compute_noise_std


def run(settings: Settings, runner: Runner) -> Findings:
    """Run a threshold search for each family and level, and judge the paper's claims.

    Args:
        settings: The levels, the candidates and the protocol.
        runner: Executes the trials, and reuses those that it has stored.
    """
    levels = load_levels(settings, runner)
    scores = compute_reference_accuracies(list(levels.values()), runner)
    difficulty: list[Record] = [
        {"features": level}
        | (
            {}
            if settings.data
            else {"noise": compute_noise_std(level), "ceiling": compute_bayes_accuracy(level)}
        )
        | score
        for level, score in zip(levels, scores, strict=True)
    ]
    families = tuple(dict.fromkeys(settings.families))
    searches = [
        ThresholdSearch(data, _list_candidates(family, settings), settings.protocol)
        for family in families
        for data in levels.values()
    ]
    run_searches(searches, runner)
    attempts = [record for search in searches for record in _build_attempt_records(search)]
    results = SearchResults(attempts, families, tuple(levels), settings.protocol.repetitions)
    lowest_level = levels[min(levels)]
    details = {"growth": list(results.iterate_growth_rows()), "difficulty": difficulty}
    details |= {"attempts": attempts, "notes": [{"note": note} for note in lowest_level.notes]}
    report = build_report(settings, lowest_level, difficulty, results)
    return Findings(settings.model_dump(mode="json"), results.build_table(), report, details)


def _list_candidates(family: str, settings: Settings) -> list[Candidate]:
    if family == "classical":
        return classical_candidates(settings.widths, settings.max_depth)
    return hybrid_candidates(family, settings.qubits, settings.layers)


def _build_attempt_records(search: ThresholdSearch) -> list[Record]:
    records = []
    for attempt in search.attempts:
        outcome, candidate = attempt._asdict(), attempt.candidate
        del outcome["candidate"]
        names = {
            "family": candidate.family,
            "features": search.feature_count,
            "model": str(candidate),
        }
        costs = search.flop_counts[candidate].record()
        records.append(names | {"shape": list(candidate.shape)} | outcome | costs)
    return records
