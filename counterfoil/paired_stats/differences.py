"""What the tests are given: for each case, the candidate's mean score less the baseline's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

# How many cases have each difference, from -1 to 1. A projection has fractions of cases.
Histogram = Mapping[float, float]
# The baseline's score in one repetition, then the candidate's. None could not be judged.
ScorePair = tuple[float | None, float | None]


def mean_of(histogram: Histogram) -> float:
    return sum(value * count for value, count in histogram.items()) / sum(histogram.values())


def negated(histogram: Histogram) -> Histogram:
    return {-value: count for value, count in histogram.items()}


@dataclass
class Differences:
    """Of scores from `lowest` to `highest`. A pass is 1 and a fail is 0."""

    lowest: float = 0
    highest: float = 1
    # As shares of the range, with each missing score at its worst for the candidate, and at its best.
    worst: dict[float, float] = field(default_factory=dict)
    best: dict[float, float] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Iterable[Sequence[ScorePair]], lowest: float = 0, highest: float = 1) -> "Differences":
        differences = cls(lowest, highest)
        for repetitions in cases:
            differences.add_case(repetitions)
        return differences

    @property
    def cases(self) -> int:
        return round(sum(self.worst.values()))

    @property
    def better_cases(self) -> int:
        """Those in which the candidate is better, whatever the missing scores would have been."""
        return round(sum(count for value, count in self.worst.items() if value > 0))

    @property
    def worse_cases(self) -> int:
        return round(sum(count for value, count in self.best.items() if value < 0))

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    def add_case(self, repetitions: Sequence[ScorePair]) -> None:
        """Repetitions of a case are not independent, so together they are one observation."""
        for score in (score for pair in repetitions for score in pair if score is not None):
            if not self.lowest <= score <= self.highest:
                raise ValueError(f"The score {score} is not from {self.lowest} to {self.highest}.")
        worst = self._difference(repetitions, self.highest, self.lowest)
        best = self._difference(repetitions, self.lowest, self.highest)
        self.worst[worst] = self.worst.get(worst, 0) + 1
        self.best[best] = self.best.get(best, 0) + 1

    def _difference(self, repetitions: Sequence[ScorePair], missing_old: float, missing_new: float) -> float:
        gains = [
            (missing_new if new is None else new) - (missing_old if old is None else old)
            for old, new in repetitions
        ]
        # Rounded, so that equal differences are counted together whatever they were summed from.
        return round(fmean(gains) / self.span, 12)
