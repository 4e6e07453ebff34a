"""How often a comparison is wrong, how often it finds a difference, and what stopping early saves.

Each experiment draws cases from a population whose true difference is known, runs both participants on
them by chance, and gives their scores to the product's own functions. It prints Markdown tables.
"""

import argparse
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, quantiles

from counterfoil.paired_stats.differences import Differences, ScorePair
from counterfoil.paired_stats.inference import Inference
from counterfoil.paired_stats.stopping import EarlyStopping

SIZES = (5, 10, 20, 30, 50, 100, 200)

Case = Sequence[ScorePair]
# Whether the mean is above (+1) or below (-1) a threshold.
Claim = tuple[int, float]


@dataclass(frozen=True)
class Population:
    name: str
    repetitions: int
    # For each kind of case: its share, the baseline's chance to pass it, and the candidate's.
    kinds: tuple[tuple[float, float, float], ...]

    @property
    def truth(self) -> float:
        return round(sum(share * (new - old) for share, old, new in self.kinds), 9)

    @property
    def unchanged(self) -> "Population":
        """Itself if it has no true difference, and otherwise its baseline run twice."""
        kinds = tuple((share, old, old) for share, old, _ in self.kinds)
        return Population(self.name, self.repetitions, kinds) if self.truth else self

    def draw(self, cases: int, generator: random.Random) -> list[Case]:
        kinds = generator.choices(self.kinds, [share for share, _, _ in self.kinds], k=cases)
        return [
            [(generator.random() < old, generator.random() < new) for _ in range(self.repetitions)]
            for _, old, new in kinds
        ]


POPULATIONS = (
    Population("Coin tosses, no change", 1, ((1, 0.5, 0.5),)),
    Population("50% to 75%", 1, ((1, 0.5, 0.75),)),
    Population("90% to 85%", 1, ((1, 0.9, 0.85),)),
    Population("Steady, 5% of cases break", 1, ((0.95, 1, 1), (0.05, 1, 0))),
    Population("Easy and hard cases, 3 repetitions", 3, ((0.5, 0.95, 0.9), (0.3, 0.6, 0.5), (0.2, 0.1, 0.1))),
    Population("Flaky, 5% of cases break, 3 repetitions", 3, ((0.95, 0.9, 0.9), (0.05, 1, 0))),
    Population("Small gains that cancel rare breaks, 3 repetitions", 3, ((0.9, 8 / 9, 1), (0.1, 1, 0))),
)
LARGE_GAIN = Population("50% to 80%", 1, ((1, 0.5, 0.8),))


@cache
def _is_shown(histogram: frozenset[tuple[float, float]], claim: Claim, *, stopping: bool) -> bool:
    differences, inference = Differences(worst=dict(histogram), best=dict(histogram)), Inference(stopping)
    side, threshold = claim
    return (inference.is_above if side > 0 else inference.is_below)(differences, threshold)


def _shown_by_size(
    cases: Sequence[Case], claims: Sequence[Claim], sizes: Sequence[int], *, stopping: bool
) -> Iterator[bool]:
    """With `stopping`, a claim that was shown after any case counts, which is the most that a rule can do."""
    differences, shown = Differences(), False
    for size, case in enumerate(cases, 1):
        differences.add_case(case)
        if (stopping and not shown) or (size in sizes and not stopping):
            histogram = frozenset(differences.worst.items())
            shown = any(_is_shown(histogram, claim, stopping=stopping) for claim in claims)
        if size in sizes:
            yield shown


def rates(
    population: Population, claims: Sequence[Claim], sizes: Sequence[int], experiments: int, *, stopping: bool
) -> list[float]:
    """For each size, the share of experiments in which any of the claims was shown."""
    generator = random.Random(1)
    outcomes = [
        list(_shown_by_size(population.draw(max(sizes), generator), claims, sizes, stopping=stopping))
        for _ in range(experiments)
    ]
    return [fmean(column) for column in zip(*outcomes, strict=True)]


def false_calls(
    population: Population, sizes: Sequence[int], experiments: int, *, stopping: bool
) -> list[float]:
    return rates(population.unchanged, [(1, 0), (-1, 0)], sizes, experiments, stopping=stopping)


def losses_passed(
    population: Population, sizes: Sequence[int], experiments: int, *, stopping: bool
) -> list[float]:
    """The margin is as lenient as it can be with the true difference still past it."""
    return rates(population, [(1, population.truth + 1e-9)], sizes, experiments, stopping=stopping)


def gains_found(
    population: Population, sizes: Sequence[int], experiments: int, *, stopping: bool
) -> list[float]:
    return rates(population, [(1, 0)], sizes, experiments, stopping=stopping)


def cases_bought(cases: Sequence[Case]) -> tuple[int, int]:
    """How many decided it, and how many were started if each was as soon as it might be."""
    case_ids = [str(number) for number in range(len(cases))]
    stopping, started = EarlyStopping(case_ids, ["old", "new"], len(cases[0])), 0
    for case_id, case in zip(case_ids, cases, strict=True):
        while started < len(cases) and stopping.may_start(case_ids[started]):
            started += 1
        for repetition, (old, new) in enumerate(case, 1):
            stopping.record("old", case_id, repetition, old)
            stopping.record("new", case_id, repetition, new)
        if stopping.stop:
            return stopping.stop.cases, started
    return started, started


def show(title: str, headings: Iterable[object], rows: Iterable[Iterable[str]]) -> None:
    cells = [str(heading) for heading in headings]
    print(f"\n{title}\n")
    for row in (cells, ["---"] * len(cells), *rows):
        print("| " + " | ".join(row) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=2000, help="for each population")
    experiments = parser.parse_args().experiments
    measures: list[tuple[str, Callable[..., list[float]], Sequence[Population]]] = [
        ("A false better or worse", false_calls, POPULATIONS),
        ("A loss past the margin passes", losses_passed, POPULATIONS),
        ("A gain is found", gains_found, [LARGE_GAIN]),
    ]
    for title, measure, populations in measures:
        for stopping in (False, True):
            found = {each.name: measure(each, SIZES, experiments, stopping=stopping) for each in populations}
            found["The most"] = [max(column) for column in zip(*found.values(), strict=True)]
            rows = ([name, *(f"{100 * share:.1f}" for share in shares)] for name, shares in found.items())
            show(
                f"{title}, {'stopping early' if stopping else 'at a fixed size'}, %", ["Cases", *SIZES], rows
            )
    generator = random.Random(1)
    runs = [cases_bought(LARGE_GAIN.draw(SIZES[-1], generator)) for _ in range(experiments)]
    show(
        f"{LARGE_GAIN.name}, until decided, of {SIZES[-1]} cases",
        ["Cases", "Lower quartile", "Median", "Upper quartile"],
        (
            [name, *(f"{each:g}" for each in quantiles(column))]
            for name, column in zip(("That decided it", "Bought"), zip(*runs, strict=True), strict=True)
        ),
    )


if __name__ == "__main__":
    main()
