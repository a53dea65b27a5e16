"""The winners of each search, and the growth of their costs with the feature count."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from qhybrid.experiments.records import Record, compute_mean, filter_records

FAMILY_NAMES = {"classical": "Classical", "bel": "Hybrid (BEL)", "sel": "Hybrid (SEL)"}
METRIC_NAMES = {"flops": "FLOPs", "parameters": "parameters"}


class CostGrowth(NamedTuple):
    """The mean cost at the lowest and at the highest level."""

    low: float
    high: float

    @property
    def rate_over_high(self) -> float:
        """The increase relative to the final cost, as in the paper. It cannot exceed 100%."""
        return (self.high - self.low) / self.high

    @property
    def rate_over_low(self) -> float:
        """The increase relative to the initial cost."""
        return (self.high - self.low) / self.low


# From 10 features to 110. The classical values follow from the stated increases and rates.
PUBLISHED = {
    ("classical", "flops"): CostGrowth(427, 3712),
    ("bel", "flops"): CostGrowth(977, 4918.6),
    ("sel", "flops"): CostGrowth(1589, 3389),
    ("classical", "parameters"): CostGrowth(67.7, 588.5),
    ("bel", "parameters"): CostGrowth(51, 492),
    ("sel", "parameters"): CostGrowth(63, 339),
}


@dataclass(frozen=True)
class SearchResults:
    """`attempts` has a record for each family, level, candidate and repetition that was run."""

    attempts: list[Record]
    families: tuple[str, ...]
    levels: tuple[int, ...]
    repetitions: int

    def get_winners(self, family: str, features: int) -> list[Record]:
        """Return the winner of each repetition, for `family` at the level `features`."""
        return filter_records(self.attempts, family=family, features=features, passed=True)

    def compute_mean_cost(self, family: str, features: int, metric: str) -> float:
        """Return the mean `metric` of the winners of `family` at the level `features`."""
        return compute_mean(self.get_winners(family, features), metric)

    def get_solved_levels(self, *families: str) -> list[int]:
        """Return the levels at which each of `families` has a winner."""
        return [
            level
            for level in self.levels
            if all(self.get_winners(family, level) for family in families)
        ]

    def compute_growth(self, family: str, metric: str, levels: list[int]) -> CostGrowth:
        """Return the mean `metric` of `family` at the first and the last of `levels`."""
        return CostGrowth(*(self.compute_mean_cost(family, levels[end], metric) for end in (0, -1)))

    def format_winners(self, family: str, features: int) -> str:
        """Return the winners' shapes with their counts, such as `3x(3,2) (3,4)`."""
        counts = Counter(attempt["model"] for attempt in self.get_winners(family, features))
        return (
            " ".join(f"{count}x{name}" if count > 1 else name for name, count in counts.items())
            or "none"
        )

    def build_table(self) -> list[Record]:
        """Return a row for each family and level."""
        return [self._build_row(family, level) for family in self.families for level in self.levels]

    def iterate_growth_rows(self) -> Iterator[Record]:
        """Yield a row for each family and metric, with the measured and the published rates."""
        for (family, metric), published in PUBLISHED.items():
            if len(levels := self.get_solved_levels(family)) > 1:
                measured = self.compute_growth(family, metric, levels)
                yield {
                    "family": FAMILY_NAMES[family],
                    "measure": METRIC_NAMES[metric],
                    "features": f"{levels[0]} to {levels[-1]}",
                    "lo": measured.low,
                    "hi": measured.high,
                    "hi - lo": measured.high - measured.low,
                    "(hi - lo) / hi": measured.rate_over_high,
                    "paper, / hi": published.rate_over_high,
                    "(hi - lo) / lo": measured.rate_over_low,
                    "paper, / lo": published.rate_over_low,
                }

    def _build_row(self, family: str, features: int) -> Record:
        attempts = filter_records(self.attempts, family=family, features=features)
        winners = filter_records(attempts, passed=True)
        best_accuracy = max(
            min(attempt["training_accuracy"], attempt["validation_accuracy"])
            for attempt in attempts
        )
        return {
            "family": family,
            "features": features,
            "passed": len(winners),
            "winners": self.format_winners(family, features),
            **{
                f"mean_{metric}": self.compute_mean_cost(family, features, metric)
                if winners
                else None
                for metric in METRIC_NAMES
            },
            "least_flops": min((attempt["flops"] for attempt in winners), default=None),
            "candidates_tried": len({attempt["model"] for attempt in attempts}),
            "nearest_miss": None if winners else best_accuracy,
        }
