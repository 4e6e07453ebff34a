"""Trials' ratings as scores: one agent's mean, and two agents' difference."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import fmean

from counterfoil.paired_stats.differences import Differences, Histogram, ScorePair
from counterfoil.paired_stats.inference import INCONCLUSIVE, Inference
from counterfoil.paired_stats.trials import Pair, by_case
from counterfoil.v1.comparison_pb2 import Interval, MeanRating, RatingContrast, TrialResult
from counterfoil.v1.judge_pb2 import Rating
from counterfoil.v1.review_pb2 import REVIEWER_KIND_MODEL

# The test's time grows with the number of distinct differences, and a plug-in can give every case its own.
_MAX_DISTINCT = 60
_STEPS = 100
# Later digits differ from one machine to another.
_DIGITS = 5


def rating_score(rating: Rating) -> float | None:
    """Were an undelivered output left out, an agent would gain by delivering only its best."""
    if rating.undelivered:
        return rating.lowest
    return rating.value if rating.HasField("value") else None


def _coarse(histogram: Histogram, rounded: Callable[[float], int]) -> dict[float, float]:
    if len(histogram) <= _MAX_DISTINCT:
        return dict(histogram)
    steps: dict[float, float] = defaultdict(float)
    for value, count in histogram.items():
        steps[rounded(round(value * _STEPS, 9)) / _STEPS] += count
    return dict(steps)


def _differences(cases: Iterable[Sequence[ScorePair]], scale: Rating | MeanRating) -> Differences:
    """Any rounding is outwards, so it can only widen the bounds."""
    exact = Differences.of(cases, scale.lowest, scale.highest)
    return replace(exact, worst=_coarse(exact.worst, math.floor), best=_coarse(exact.best, math.ceil))


_Counts = tuple[tuple[float, float], ...]


@lru_cache(256)
def _cached_bounds(inference: Inference, worst: _Counts, best: _Counts) -> tuple[float, float]:
    """As shares of the range. Each report of a run asks for the same ones."""
    return inference.bounds(Differences(worst=dict(worst), best=dict(best)))


def _bounds(inference: Inference, differences: Differences) -> tuple[float, float]:
    worst, best = (tuple(sorted(each.items())) for each in (differences.worst, differences.best))
    low, high = _cached_bounds(inference, worst, best)
    return round(low, _DIGITS) * differences.span, round(high, _DIGITS) * differences.span


def _interval_of_mean(cases: Iterable[Sequence[Rating]], scale: Rating, inference: Inference) -> Interval:
    """A score less its mirror image fills the range of a difference, so the same test bounds it."""

    def mirrored(rating: Rating) -> ScorePair:
        score = rating_score(rating)
        if score is None:
            return None, None
        return max(scale.highest - (score - scale.lowest), scale.lowest), score

    bounds = _bounds(inference, _differences(([mirrored(each) for each in case] for case in cases), scale))
    low, high = (round((bound + scale.lowest + scale.highest) / 2, 9) for bound in bounds)
    return Interval(low=low, high=high)


def _mean_rating(cases: Sequence[Sequence[Rating]], inference: Inference) -> MeanRating:
    ratings, scale = [each for case in cases for each in case], cases[0][0]
    known = [score for score in map(rating_score, ratings) if score is not None]
    unknown, undelivered = len(ratings) - len(known), sum(each.undelivered for each in ratings)
    low, high = (fmean(known + [end] * unknown) for end in (scale.lowest, scale.highest))
    return MeanRating(
        name=scale.name,
        lowest=scale.lowest,
        highest=scale.highest,
        rated=len(known) - undelivered,
        undelivered=undelivered,
        unknown=unknown,
        mean=round(fmean(known), 9) if known else None,
        interval=_interval_of_mean(cases, scale, inference),
        possible=Interval(low=round(low, 9), high=round(high, 9)),
        model_labelled=sum(each.rated_by_kind == REVIEWER_KIND_MODEL for each in ratings),
        stand_in=sum(each.stand_in for each in ratings),
        from_frames=sum(each.from_frames for each in ratings),
        without_sound=sum(each.without_sound for each in ratings),
    )


def mean_ratings(trials: Iterable[TrialResult], *, optional_stopping: bool) -> list[MeanRating]:
    """Of one agent's trials, one for each name. The case is the unit of the interval."""
    by_name: dict[str, dict[str, list[Rating]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        for rating in trial.ratings:
            by_name[rating.name][trial.case_id].append(rating)
    return [_mean_rating(list(cases.values()), Inference(optional_stopping)) for cases in by_name.values()]


def _score_pairs(case: Sequence[Pair], name: str) -> list[ScorePair]:
    scores = ([{each.name: rating_score(each) for each in trial.ratings} for trial in pair] for pair in case)
    return [(old.get(name), new.get(name)) for old, new in scores if name in old or name in new]


def _contrast(
    pairs: Sequence[Pair], baseline: MeanRating, candidate: MeanRating, inference: Inference
) -> RatingContrast:
    cases = [scores for case in by_case(pairs).values() if (scores := _score_pairs(case, candidate.name))]
    gains = [new - old for case in cases for old, new in case if old is not None and new is not None]
    differences = _differences(cases, candidate)
    contrast = RatingContrast(
        baseline=baseline,
        candidate=candidate,
        cases=len(cases),
        difference=round(fmean(gains), 9) if gains else None,
        conclusion=INCONCLUSIVE,
        better_cases=differences.better_cases,
        worse_cases=differences.worse_cases,
    )
    if all(old.lifted == new.lifted for old, new in pairs):
        contrast.bounds.low, contrast.bounds.high = _bounds(inference, differences)
        contrast.conclusion = inference.conclusion(differences)
        contrast.p_value = inference.p_value(differences)
        contrast.level = inference.is_level(differences)
    return contrast


def rating_contrasts(pairs: Sequence[Pair], inference: Inference) -> list[RatingContrast]:
    """One for each rating that both sides have."""
    old, new = (
        mean_ratings(side, optional_stopping=inference.optional_stopping) for side in zip(*pairs, strict=True)
    )
    baselines = {each.name: each for each in old}
    return [_contrast(pairs, baselines[each.name], each, inference) for each in new if each.name in baselines]
