"""The paper's claims, each judged from the results by a fixed rule."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from qhybrid.experiments.records import Record
from qhybrid.experiments.verdicts import JudgedStatement, Judgment, judge_by_cases
from qhybrid.studies.kashif.results import FAMILY_NAMES, METRIC_NAMES, SearchResults

_MAX_EASY_LEVEL = 40


def judge_claims(results: SearchResults, difficulty: Sequence[Record]) -> Iterator[JudgedStatement]:
    """Yield each claim with its judgment, from `results` and each level's `difficulty`."""

    def apply_rule(
        min_level_count: int, families: str, rule: Callable[..., Judgment], *arguments: str
    ) -> Judgment:
        """Apply `rule` to the levels that all `families` solved, if there are enough."""
        required = families.split()
        if len(results.levels) < min_level_count or not set(required) <= set(results.families):
            return "untested", f"This needs {min_level_count} level(s) of: {', '.join(required)}."
        solved = results.get_solved_levels(*required)
        if len(solved) < min_level_count:
            return "unclear", f"Only {len(solved)} level(s) have winners of: {', '.join(required)}."
        judgment = rule(results, solved, *arguments)
        unsolved = ", ".join(str(level) for level in results.levels if level not in solved)
        if not (judgment and unsolved):
            return judgment
        verdict, evidence = judgment
        evidence += f" Omitted because a family has no winner: {unsolved} features."
        return "partly" if verdict == "holds" else verdict, evidence

    yield "More features make the task harder.", _judge_difficulty(difficulty)
    yield "Every family reaches the threshold at every level.", _judge_threshold_reached(results)
    claim = "Classical networks need more neurons as the features grow."
    yield claim, apply_rule(2, "classical", _judge_neuron_growth)
    claim = "One SEL circuit, of 3 qubits and 2 layers, is enough at every level."
    yield claim, apply_rule(1, "sel", _judge_sel_size)
    claim = "BEL circuits stay the same up to 40 features, and must grow beyond."
    yield claim, apply_rule(2, "bel", _judge_bel_growth)
    claim = "SEL hybrids' FLOPs grow at a lower rate than classical ones (53.1% against 88.5%)."
    yield claim, apply_rule(2, "classical sel", _judge_growth_rate, "sel", "flops")
    claim = "BEL hybrids' FLOPs grow at a lower rate than classical ones (80.1% against 88.5%)."
    yield claim, apply_rule(2, "classical bel", _judge_growth_rate, "bel", "flops")
    claim = "SEL hybrids' parameters grow at a lower rate (81.4% against 88.5%)."
    yield claim, apply_rule(2, "classical sel", _judge_growth_rate, "sel", "parameters")
    claim = "At the highest level, SEL hybrids need fewer FLOPs (by 7.5%)."
    yield claim, apply_rule(1, "classical sel", _judge_final_cost, "flops")
    claim = "At the highest level, SEL hybrids need fewer parameters (by 42.3%)."
    yield claim, apply_rule(1, "classical sel", _judge_final_cost, "parameters")
    claim = "Both hybrids need fewer parameters than classical networks at every level."
    yield claim, apply_rule(1, "classical bel sel", _judge_parameter_counts)
    claim = "Classical layers and encoding take most of a hybrid's FLOPs."
    yield claim, apply_rule(1, "bel sel", _judge_classical_fraction)


def _judge_difficulty(difficulty: Sequence[Record]) -> Judgment:
    if len(difficulty) < 2:
        return "untested", "This needs 2 levels."
    first, last = difficulty[0], difficulty[-1]
    evidence = f"An untuned SVM scores {first['svm']:.1%} at {first['features']} features and "
    evidence += f"{last['svm']:.1%} at {last['features']}."
    if "ceiling" in first:
        evidence += " The generator was chosen to make it so; the networks may find otherwise."
    return judge_by_cases([last["svm"] < first["svm"]], evidence)


def _judge_threshold_reached(results: SearchResults) -> Judgment:
    cases, sentences = [], []
    for family in results.families:
        passed = sum(len(results.get_winners(family, level)) for level in results.levels)
        total = results.repetitions * len(results.levels)
        cases += [passed > 0, passed == total]
        sentences.append(f"{FAMILY_NAMES[family]}: {passed} of {total} searches found a winner.")
    return judge_by_cases(cases, " ".join(sentences))


def _judge_neuron_growth(results: SearchResults, levels: list[int]) -> Judgment:
    winners = (results.get_winners("classical", levels[end]) for end in (0, -1))
    low, high = (
        fmean(sum(winner["shape"]) for winner in level_winners) for level_winners in winners
    )
    counts = f"{low:.1f} hidden neurons at {levels[0]} features and {high:.1f} at {levels[-1]}"
    return judge_by_cases([high > low], f"The winners average {counts}.")


def _judge_sel_size(results: SearchResults, levels: list[int]) -> Judgment:
    shapes = [winner["shape"] for level in levels for winner in results.get_winners("sel", level)]
    cases = [qubits <= 3 and layers <= 2 for qubits, layers in shapes]
    small = f"{sum(cases)} of {len(cases)} winners are that circuit or a smaller one."
    last = f"At {levels[-1]} features they are {results.format_winners('sel', levels[-1])}."
    return judge_by_cases(cases, f"{small} {last}")


def _judge_bel_growth(results: SearchResults, levels: list[int]) -> Judgment:
    easy_levels = [level for level in levels if level <= _MAX_EASY_LEVEL]
    if len(easy_levels) < 2 or easy_levels == levels:
        return "untested", f"This needs two solved levels up to {_MAX_EASY_LEVEL} and one beyond."
    costs = [results.compute_mean_cost("bel", level, "quantum_flops") for level in easy_levels]
    # Repetitions select different winners, so allow the mean to vary by 25%.
    is_constant = max(costs) <= 1.25 * min(costs)
    has_grown = results.compute_mean_cost("bel", levels[-1], "quantum_flops") > max(costs)
    shown_levels = easy_levels[0], easy_levels[-1], levels[-1]
    shapes = (
        f"At {level} features: {results.format_winners('bel', level)}." for level in shown_levels
    )
    return judge_by_cases([is_constant, has_grown], " ".join(shapes))


def _judge_growth_rate(
    results: SearchResults, levels: list[int], family: str, metric: str
) -> Judgment:
    hybrid, classical = (
        results.compute_growth(name, metric, levels) for name in (family, "classical")
    )
    return judge_by_cases(
        [hybrid.rate_over_high < classical.rate_over_high],
        f"From {levels[0]} to {levels[-1]} features: {hybrid.rate_over_high:.1%} against "
        f"{classical.rate_over_high:.1%} of the end value, or {hybrid.rate_over_low:.0%} against "
        f"{classical.rate_over_low:.0%} of the start. In {METRIC_NAMES[metric]}: "
        f"{hybrid.high - hybrid.low:+,.0f} against {classical.high - classical.low:+,.0f}.",
    )


def _judge_final_cost(results: SearchResults, levels: list[int], metric: str) -> Judgment:
    if levels[-1] != results.levels[-1]:
        return "unclear", "The two families do not both have a winner there."
    hybrid, classical = (
        results.compute_mean_cost(name, levels[-1], metric) for name in ("sel", "classical")
    )
    costs = f"{hybrid:,.0f} against {classical:,.0f} ({hybrid / classical - 1:+.1%})"
    return judge_by_cases([hybrid < classical], f"At {levels[-1]} features: {costs}.")


def _judge_parameter_counts(results: SearchResults, levels: list[int]) -> Judgment:
    cases = [
        results.compute_mean_cost(family, level, "parameters")
        < results.compute_mean_cost("classical", level, "parameters")
        for family in ("bel", "sel")
        for level in levels
    ]
    bel_count, sel_count = sum(cases[: len(levels)]), sum(cases[len(levels) :])
    return judge_by_cases(
        cases, f"BEL does at {bel_count} of {len(levels)} levels, and SEL at {sel_count}."
    )


def _judge_classical_fraction(results: SearchResults, levels: list[int]) -> Judgment:
    fractions = [
        1
        - results.compute_mean_cost(family, level, "quantum_flops")
        / results.compute_mean_cost(family, level, "flops")
        for family in ("bel", "sel")
        for level in levels
    ]
    evidence = (
        f"They take {min(fractions):.0%} to {max(fractions):.0%}, by our count of a gate's FLOPs."
    )
    return judge_by_cases([fraction > 0.5 for fraction in fractions], evidence)
