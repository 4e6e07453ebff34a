"""Ratings in words and as JSON. Their names and their raters' are untrusted text."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from counterfoil.identity import record_to_dict
from counterfoil.paired_stats.ratings import mean_ratings
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.v1.comparison_pb2 import MeanRating, TrialResult
from counterfoil.v1.judge_pb2 import Judgment, Rating
from counterfoil.v1.names import word_of
from counterfoil.v1.ratings import rating_marks, ratings_of
from counterfoil.v1.review_pb2 import REVIEWER_KIND_MODEL, ReviewerKind


def rated_trials(trials: Sequence[JudgedTrial]) -> list[TrialResult]:
    """Those that count, with no more than their ratings need."""
    judgments = (trial.judgment for trial in trials if not trial.after_stop)
    return [
        TrialResult(case_id=each.case_id, repetition=each.repetition, ratings=ratings_of(each))
        for each in judgments
    ]


def ratings_by_agent(run: RunFolder) -> dict[str, list[MeanRating]]:
    may_stop = run.manifest.spec.HasField("until_decided")
    return {
        agent_id: mean_ratings(rated_trials(trials), optional_stopping=may_stop)
        for agent_id, trials in run.by_agent.items()
    }


def format_on_scale(number: float, scale: MeanRating, sign: str = "") -> str:
    """To a hundredth of the scale, or finer."""
    digits = max(2 - math.floor(math.log10(scale.highest - scale.lowest)), 0)
    return f"{round(number, digits) + 0:{sign}.{digits}f}"


def format_mean(rating: MeanRating) -> str:
    return (
        f"{format_on_scale(rating.mean, rating)} of {rating.highest:g}"
        if rating.HasField("mean")
        else "unknown"
    )


def format_mean_interval(rating: MeanRating) -> str:
    return (
        f"{format_on_scale(rating.interval.low, rating)} to {format_on_scale(rating.interval.high, rating)}"
    )


def _label_counts(rating: MeanRating) -> dict[str, int]:
    return {
        "model-labelled": rating.model_labelled,
        "by a stand-in": rating.stand_in,
        "from frames": rating.from_frames,
        "without sound": rating.without_sound,
    }


def mean_marks(*ratings: MeanRating) -> list[str]:
    """What a reader must know before trusting these means."""
    rated, marks = sum(each.rated for each in ratings), []
    for mark in _label_counts(ratings[0]):
        if count := sum(_label_counts(each)[mark] for each in ratings):
            marks.append(mark if count == rated else f"{count:,} {mark}")
    if undelivered := sum(each.undelivered for each in ratings):
        marks.append(f"{undelivered:,} undelivered, counted as {ratings[0].lowest:g}")
    if unknown := sum(each.unknown for each in ratings):
        marks.append(f"{unknown:,} unknown")
    return marks


def describe_mean(rating: MeanRating) -> str:
    interval = [f"95% interval {format_mean_interval(rating)}"] if rating.HasField("mean") else []
    return f"{rating.name}: {format_mean(rating)} ({'; '.join([*interval, *mean_marks(rating)])})"


def format_rating(rating: Rating) -> str:
    """Of one trial."""
    if not rating.HasField("value"):
        return "nothing to rate" if rating.undelivered else "unknown"
    marks = ", ".join(rating_marks(rating))
    return f"{rating.value:.4g} of {rating.highest:g}" + (f" ({marks})" if marks else "")


def describe_ratings(judgment: Judgment) -> Iterator[str]:
    return (f"{each.name}: {format_rating(each)}" for each in ratings_of(judgment))


def rating_json(rating: Rating) -> dict[str, Any]:
    return {
        "name": rating.name,
        "lowest": rating.lowest,
        "highest": rating.highest,
        "value": rating.value if rating.HasField("value") else None,
        "undelivered": rating.undelivered,
        "rated_by": rating.rated_by or None,
        "rated_by_kind": word_of(ReviewerKind, rating.rated_by_kind),
        "model_labelled": rating.rated_by_kind == REVIEWER_KIND_MODEL,
        "stand_in": rating.stand_in,
        "from_frames": rating.from_frames,
        "without_sound": rating.without_sound,
    }


def mean_json(rating: MeanRating) -> dict[str, Any]:
    return record_to_dict(rating) | {"mean": rating.mean if rating.HasField("mean") else None}
