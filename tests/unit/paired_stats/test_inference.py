import random
from itertools import product

import numpy as np
import pytest
from scipy import integrate, interpolate, stats

from benchmarks import coverage
from counterfoil.paired_stats import exact
from counterfoil.paired_stats.differences import Differences
from counterfoil.paired_stats.inference import Inference, more_cases_until

EXACT = Inference()


def outcomes(wins, losses, ties=0):
    return Differences.of([[(0, 1)]] * wins + [[(1, 0)]] * losses + [[(1, 1)]] * ties)


def test_on_passes_and_fails_the_exact_test_is_scipys_binomial_test():
    for wins, losses in [*product(range(9), range(1, 9)), (30, 50), (1000, 1100)]:
        expected = stats.binomtest(wins, wins + losses).pvalue
        assert EXACT.p_value(outcomes(wins, losses, 13)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("cases", [1, 2, 5, 15])
def test_on_any_scores_it_is_the_area_under_scipys_b_spline(cases):
    """That is the density of a mean with uniformly random weights."""
    values = np.round(np.random.default_rng(cases).uniform(-0.9, 1, cases), 2)
    spline = interpolate.BSpline.basis_element([-1, *sorted(values)], extrapolate=False)
    histogram = dict(zip(*np.unique(values, return_counts=True), strict=True))

    def area_up_to(end):
        return integrate.quad(spline, -1, min(end, max(values)), points=values)[0]

    for threshold in (-0.5, -0.05, 0, 0.2):
        expected = area_up_to(threshold) / area_up_to(1)
        assert exact.p_value(histogram, threshold) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("cases", [5, 72, 5000])
def test_cases_that_all_agree_give_scipys_exact_bound_and_no_certainty(cases):
    most = stats.binomtest(0, cases).proportion_ci().high
    assert EXACT.bounds(outcomes(0, 0, cases)) == pytest.approx((-most, most), abs=1e-6)


@pytest.mark.parametrize(
    "inference", [EXACT, Inference(comparisons=3), Inference(optional_stopping=True)], ids=str
)
def test_the_bounds_the_p_value_and_the_conclusion_never_disagree(inference):
    generator, seen = random.Random(0), set()
    for _ in range(60):
        chances = generator.random(), generator.random()
        differences = Differences.of(
            [
                [None if generator.random() < 0.02 else generator.random() < each for each in chances]
                for _ in range(2)
            ]
            for _ in range(generator.randint(1, 40))
        )
        (low, high), conclusion = inference.bounds(differences), inference.conclusion(differences)
        assert (low > 0, high < 0) == (conclusion == "better", conclusion == "worse")
        assert (inference.p_value(differences) <= 0.05) == (conclusion != "inconclusive")
        assert (low >= -0.05, high < -0.05) == (
            inference.is_above(differences, -0.05),
            inference.is_below(differences, -0.05),
        )
        seen.add(conclusion)
    assert len(seen) == 3


def test_ratings_are_compared_in_their_own_units():
    ratings = Differences.of([[(3, 5), (3, 3)]] * 40, lowest=1, highest=5)
    shares = Differences.of([[(0.5, 0.75)]] * 40)
    assert EXACT.bounds(ratings) == pytest.approx([4 * bound for bound in EXACT.bounds(shares)])
    assert (EXACT.is_above(ratings, 0.5), EXACT.is_above(ratings, 0.9)) == (True, False)
    assert Differences.of([[(2, None)]], lowest=1, highest=5) == Differences(1, 5, {-0.25: 1}, {0.75: 1})
    with pytest.raises(ValueError, match="not from 1 to 5"):
        ratings.add_case([(0, 3)])


def test_as_many_more_cases_as_it_says_do_settle_it():
    assert more_cases_until(EXACT.is_settled, outcomes(3, 0)) == 3
    assert more_cases_until(EXACT.is_settled, outcomes(0, 0, 20)) == 52
    assert more_cases_until(EXACT.is_settled, Differences.of([[(1, None)]] * 20)) is None


@pytest.mark.parametrize("stopping", [False, True])
@pytest.mark.parametrize("population", coverage.POPULATIONS, ids=lambda each: each.name)
def test_simulated_comparisons_are_wrong_at_most_once_in_twenty(population, stopping):
    for measure in (coverage.false_calls, coverage.losses_passed):
        assert max(measure(population, (5, 12, 30), 200, stopping=stopping)) <= 0.05
