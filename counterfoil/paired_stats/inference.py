"""Conclusions from a test. The bounds are the thresholds that it cannot reject, so the two always agree.

So the bounds exclude zero exactly when one agent is called better. The case is the unit, and one that
differs in only some of its repetitions counts for less.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from counterfoil.paired_stats import exact, sequential
from counterfoil.paired_stats.differences import Differences, Histogram, mean_of, negated

CONFIDENCE = 0.95
# Two agents are level once their difference is known to be within this share of the scores' range.
LEVEL_WITHIN = 0.05
BETTER, WORSE, INCONCLUSIVE = "better", "worse", "inconclusive"

_BISECTIONS = 24
_MAX_PROJECTED_CASES = 100_000


@dataclass(frozen=True)
class Inference:
    """Thresholds, margins and bounds are in the units of the scores."""

    # The number of cases may have depended on their results.
    optional_stopping: bool = False
    # How many pairs of agents are compared. They share the chance of an error (Bonferroni).
    comparisons: int = 1

    @property
    def name(self) -> str:
        return sequential.NAME if self.optional_stopping else exact.NAME

    def _one_sided(self, histogram: Histogram, threshold: float) -> float:
        if not histogram or mean_of(histogram) <= threshold:
            return 1
        if threshold <= -1:
            return 0
        test = sequential.p_value if self.optional_stopping else exact.p_value
        return test(histogram, threshold)

    def _rejects(self, histogram: Histogram, threshold: float) -> bool:
        return self._one_sided(histogram, threshold) <= (1 - CONFIDENCE) / 2 / self.comparisons

    def is_above(self, differences: Differences, threshold: float) -> bool:
        return self._rejects(differences.worst, threshold / differences.span)

    def is_below(self, differences: Differences, threshold: float) -> bool:
        return self._rejects(negated(differences.best), -threshold / differences.span)

    def is_level(self, differences: Differences) -> bool:
        within = LEVEL_WITHIN * differences.span
        return self.is_above(differences, -within) and self.is_below(differences, within)

    def decides(self, differences: Differences, threshold: float) -> bool:
        return self.is_above(differences, threshold) or self.is_below(differences, threshold)

    def conclusion(self, differences: Differences) -> str:
        if self.is_above(differences, 0):
            return BETTER
        return WORSE if self.is_below(differences, 0) else INCONCLUSIVE

    def is_settled(self, differences: Differences) -> bool:
        """One is better, or they are level."""
        return self.decides(differences, 0) or self.is_level(differences)

    def p_value(self, differences: Differences) -> float:
        """Two-sided, for no difference, and corrected for the number of comparisons."""
        smaller = min(self._one_sided(differences.worst, 0), self._one_sided(negated(differences.best), 0))
        # Its last digits differ from one machine to another.
        return max(round(min(2 * smaller * self.comparisons, 1), 10), 1e-10)

    def bounds(self, differences: Differences) -> tuple[float, float]:
        low, high = self._lower_bound(differences.worst), -self._lower_bound(negated(differences.best))
        return low * differences.span, high * differences.span

    def _lower_bound(self, histogram: Histogram) -> float:
        rejected, accepted = -1.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (rejected + accepted) / 2
            if self._rejects(histogram, middle):
                rejected = middle
            else:
                accepted = middle
        return rejected


def more_cases_until(is_settled: Callable[[Differences], bool], differences: Differences) -> int | None:
    """If they went just as these did. None if no run could have that many."""

    def is_settled_at(cases: int) -> bool:
        factor = cases / differences.cases
        worst, best = (_scaled(each, factor) for each in (differences.worst, differences.best))
        return is_settled(replace(differences, worst=worst, best=best))

    too_few, enough = differences.cases, 2 * differences.cases
    while not is_settled_at(enough):
        if enough > _MAX_PROJECTED_CASES:
            return None
        too_few, enough = enough, 2 * enough
    # To within a hundredth, which is more than a projection is worth.
    while enough - too_few > math.ceil(enough / 100):
        middle = (too_few + enough) // 2
        if is_settled_at(middle):
            enough = middle
        else:
            too_few = middle
    return enough - differences.cases


def _scaled(histogram: Histogram, factor: float) -> dict[float, float]:
    return {value: count * factor for value, count in histogram.items()}
