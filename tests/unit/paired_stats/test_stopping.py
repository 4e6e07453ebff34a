import random
from statistics import median

import pytest

from benchmarks import coverage
from counterfoil.paired_stats.stopping import BaselineScores, EarlyStopping, place_in_order

CASES = [f"c{number}" for number in range(200)]


def stop_of(scores, baseline=None, order=CASES):
    """Each agent has a function from a case's place to its score."""
    stopping = EarlyStopping(CASES, list(scores), 1, baseline)
    for case_id in order:
        for agent_id, score in scores.items():
            stopping.record(agent_id, case_id, 1, score(CASES.index(case_id)))
    return stopping.stop and (stopping.stop.cases, stopping.stop.reason)


def always(score):
    return lambda _: score


def baseline_of(score, cases=CASES):
    return BaselineScores({("a", case_id, 1): score for case_id in cases}, margin=0.05)


@pytest.mark.parametrize(
    ("scores", "baseline", "stop"),
    [
        ({"a": always(0), "b": always(1)}, None, (8, "b is better than a")),
        ({"a": always(1), "b": always(0), "c": always(0)}, None, (10, "a is better than b, c")),
        (
            {"a": always(1), "b": always(1), "c": always(0)},
            None,
            (134, "a is better than c and level with b"),
        ),
        ({"a": lambda place: place % 2, "b": lambda place: 1 - place % 2}, None, None),
        ({"a": always(None), "b": always(1)}, None, None),
        ({"a": always(0)}, baseline_of(1), (9, "a is worse than its baseline by more than the margin")),
        (
            {"a": always(1), "new": always(0)},
            baseline_of(0),
            (7, "any loss against the baseline is within the margin"),
        ),
        (
            {"a": always(1)},
            baseline_of(1, CASES[:20]),
            (20, "the baseline has no more cases to compare with"),
        ),
    ],
)
def test_a_run_stops_once_its_question_is_decided(scores, baseline, stop):
    assert stop_of(scores, baseline) == stop


def test_the_order_in_which_trials_end_changes_nothing():
    scores = {"a": lambda place: place % 3 > 0, "b": always(1)}
    # Those that b wins end first.
    ending = sorted(CASES, key=lambda case_id: CASES.index(case_id) % 3)
    assert stop_of(scores, order=ending) == stop_of(scores) == (22, "b is better than a")


def test_a_slow_case_holds_back_those_far_behind_it():
    stopping = EarlyStopping(CASES, ["a", "b"], 2)
    for case_id in CASES[:5]:
        for agent_id, repetition in (("a", 1), ("a", 2), ("b", 1), ("b", 2)):
            if (agent_id, case_id, repetition) != ("b", "c0", 2):
                stopping.record(agent_id, case_id, repetition, 1)
    assert list(filter(stopping.may_start, CASES)) == CASES[:5]
    stopping.record("b", "c0", 2, 1)
    assert list(filter(stopping.may_start, CASES)) == CASES[:10]


def test_the_seed_gives_the_order():
    one, other = (sorted(CASES, key=lambda case_id: place_in_order(seed, case_id)) for seed in (0, 1))
    assert CASES != one != other


def test_half_against_four_in_five_buys_a_median_of_at_most_50_of_200_cases():
    generator = random.Random(1)
    bought = [coverage.cases_bought(coverage.LARGE_GAIN.draw(200, generator))[1] for _ in range(200)]
    assert median(bought) <= 50
