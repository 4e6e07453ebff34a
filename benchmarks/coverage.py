"""How often a comparison's interval holds the true difference. Prints Markdown tables.

Each experiment draws cases from a population whose true difference is known, runs both participants
on them by chance, and gives the per-case differences to the judge's own functions.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from counterfoil_judge.comparison import intervals

SIZES = (5, 10, 20, 30, 50, 100)
# How many cases differ from the most common difference.
VARIED = (range(1), range(1, 3), range(3, 5), range(5, 10), range(10, 15), range(15, 101))

Differences = tuple[float, ...]


@dataclass(frozen=True)
class Population:
    name: str
    repetitions: int
    # For each kind of case: its share, the baseline's chance to pass it, and the candidate's.
    kinds: tuple[tuple[float, float, float], ...]

    @property
    def truth(self) -> float:
        return sum(share * (new - old) for share, old, new in self.kinds)

    def draw(self, cases: int, generator: np.random.Generator) -> Differences:
        shares, old, new = np.array(self.kinds).T
        kinds = generator.choice(len(shares), cases, p=shares)
        passes = [generator.binomial(self.repetitions, chance[kinds]) for chance in (old, new)]
        return tuple(sorted(((passes[1] - passes[0]) / self.repetitions).tolist()))


POPULATIONS = (
    Population("Coin tosses, no change", 1, ((1, 0.5, 0.5),)),
    Population("50% to 75%", 1, ((1, 0.5, 0.75),)),
    Population("90% to 85%", 1, ((1, 0.9, 0.85),)),
    Population("Steady, 5% of cases break", 1, ((0.95, 1, 1), (0.05, 1, 0))),
    Population("Easy and hard cases, 3 repetitions", 3, ((0.5, 0.95, 0.9), (0.3, 0.6, 0.5), (0.2, 0.1, 0.1))),
    Population("Flaky, 5% of cases break, 3 repetitions", 3, ((0.95, 0.9, 0.9), (0.05, 1, 0))),
)


@cache
def bootstrap(differences: Differences) -> intervals._Bounds:
    return intervals.bootstrap(differences, seed=0)


def gate_bounds(differences: Differences) -> intervals._Bounds:
    degenerate = intervals.is_degenerate(differences)
    return intervals.distribution_free(differences) if degenerate else bootstrap(differences)


def holds(found: intervals._Bounds, truth: float) -> bool:
    return found[0] - 1e-9 <= truth <= found[1] + 1e-9


def show(title: str, headings: Iterable[object], rows: Iterable[Iterable[str]]) -> None:
    cells = [str(heading) for heading in headings]
    print(f"\n{title}\n")
    for row in (cells, ["---"] * len(cells), *rows):
        print("| " + " | ".join(row) + " |")


def percent(outcomes: Iterable[bool]) -> str:
    return f"{100 * fmean(outcomes):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=2000, help="for each population and size")
    experiments, generator = parser.parse_args().experiments, np.random.default_rng(1)
    drawn = {
        (population, size): [population.draw(size, generator) for _ in range(experiments)]
        for population in POPULATIONS
        for size in SIZES
    }

    def by_size(title: str, event: Callable[[Differences, float], bool], sizes: Iterable[int]) -> None:
        rows = [
            [each.name, *(percent(event(found, each.truth) for found in drawn[each, size]) for size in sizes)]
            for each in POPULATIONS
        ]
        show(title, ["Cases", *sizes], rows)

    gated = [size for size in SIZES if size >= intervals.MIN_CASES]
    by_size("The bootstrap holds the truth, %", lambda found, truth: holds(bootstrap(found), truth), SIZES)
    by_size("The gate's bounds hold it, %", lambda found, truth: holds(gate_bounds(found), truth), gated)
    by_size(
        "The gate passes a loss just beyond its margin, %",
        lambda found, truth: gate_bounds(found)[0] > truth + 1e-9,
        gated,
    )
    outcomes = [
        (intervals.varied_cases(found), holds(bootstrap(found), population.truth))
        for (population, size), all_found in drawn.items()
        if size in gated
        for found in all_found
    ]
    show(
        f"The bootstrap holds the truth, %, over all experiments of at least {gated[0]} cases",
        ["Cases that differ from the rest", *(f"{span[0]}-{span[-1]}" for span in VARIED)],
        [["", *(percent(held for varied, held in outcomes if varied in span) for span in VARIED)]],
    )


if __name__ == "__main__":
    main()
