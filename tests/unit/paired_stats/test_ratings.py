"""Mean ratings, their intervals, and the margin on a difference."""

import random

import pytest

from counterfoil.errors import InputError
from counterfoil.paired_stats.inference import Inference
from counterfoil.paired_stats.ratings import mean_ratings, rating_contrasts
from counterfoil.reports.gate import GatePolicy, _against_rating_margin
from counterfoil.v1.comparison_pb2 import TrialResult
from counterfoil.v1.judge_pb2 import Rating

NOTHING = "nothing"


def trials(values):
    def rating(value):
        given = {"undelivered": True} if value == NOTHING else {"value": value}
        return Rating(name="appeal", lowest=1, highest=5, **given)

    return [TrialResult(case_id=str(number), ratings=[rating(each)]) for number, each in enumerate(values)]


def mean(values):
    return mean_ratings(trials(values), optional_stopping=False)[0]


def contrast(old, new):
    return rating_contrasts(list(zip(trials(old), trials(new), strict=True)), Inference())[0]


def test_an_unknown_rating_is_no_zero_and_widens_the_interval():
    known, partly = mean([4] * 20), mean([4] * 15 + [None] * 5)
    assert (partly.mean, partly.possible.low, partly.possible.high) == (4, 3.25, 4.25)
    assert partly.interval.low < known.interval.low < 4 < known.interval.high < partly.interval.high
    assert not mean([None]).HasField("mean")


def test_an_agent_gains_nothing_by_delivering_only_its_best():
    honest = [5, 2] * 20
    assert contrast(honest, [5, NOTHING] * 20).conclusion == "worse"
    assert contrast(honest, [5, None] * 20).conclusion == "inconclusive"


def test_the_interval_covers_the_true_mean():
    chance, population = random.Random(1), [1, 4, 4, 5, 5]
    intervals = [mean(chance.choices(population, k=12)).interval for _ in range(100)]
    assert sum(each.low <= 3.8 <= each.high for each in intervals) >= 95
    assert all(each.high - each.low < 3 for each in intervals)


@pytest.mark.parametrize(
    ("new", "cases", "outcome"), [(4, 40, "pass"), (4, 5, "inconclusive"), (2, 40, "fail")]
)
def test_a_margin_is_in_points_of_the_scale(new, cases, outcome):
    assert _against_rating_margin(contrast([4] * cases, [new] * cases), "appeal", 0.5)[0] == outcome


@pytest.mark.parametrize(
    ("limit", "words"),
    [("charm=3", "no rating 'charm'"), ("6", "from 1 to 5"), ("nan", "no limit"), ("3,4", "no limit")],
)
def test_a_limit_that_could_not_be_held_is_refused(limit, words):
    with pytest.raises(InputError, match=words):
        GatePolicy(min_rating=limit).check_ratings({"appeal": (1, 5)})
