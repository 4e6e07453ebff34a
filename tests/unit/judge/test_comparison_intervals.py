import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from counterfoil_judge.comparison import intervals


@pytest.mark.parametrize("cases", [30, 200])
@pytest.mark.parametrize("population", coverage.POPULATIONS, ids=lambda each: each.name)
def test_the_interval_is_scipys_percentile_bootstrap(population, cases):
    differences = population.draw(cases, np.random.default_rng(cases))

    def scipys(seed):
        found = stats.bootstrap((differences,), np.mean, n_resamples=10_000, method="percentile", rng=seed)
        return tuple(found.confidence_interval)

    assert intervals.bootstrap(differences, 7) == pytest.approx(scipys(7), abs=1e-12)
    # With other draws it is off by no more than one step of the data.
    assert intervals.bootstrap(differences, 7) == pytest.approx(scipys(8), abs=1 / cases + 1e-9)


def test_the_order_of_the_cases_changes_nothing_and_the_seed_does():
    differences = np.random.default_rng(0).uniform(-1, 1, 40).tolist()
    assert intervals.bootstrap(differences, 1) == intervals.bootstrap(differences[::-1], 1)
    assert intervals.bootstrap(differences, 1) != intervals.bootstrap(differences, 2)


@pytest.mark.parametrize("population", coverage.POPULATIONS[:4], ids=lambda each: each.name)
def test_a_gates_bounds_hold_the_truth_at_the_least_number_of_cases(population):
    generator = np.random.default_rng(3)
    drawn = [population.draw(intervals.MIN_CASES, generator) for _ in range(400)]
    assert np.mean([coverage.holds(coverage.gate_bounds(each), population.truth) for each in drawn]) >= 0.92


def test_cases_that_all_agree_do_not_give_certainty():
    assert intervals.bootstrap([0] * 30, 0) == (0, 0)
    # The chance of losing none of 30, at this rate, is the bound's share of the tail.
    assert intervals.confidence_interval([0] * 30, 0)[0] == pytest.approx(0.0125 ** (1 / 30) - 1)
