"""What an answer has really covered."""

import math
from collections.abc import Iterable, Sequence
from typing import get_args

from counterfoil.errors import InputError
from counterfoil.formats.rubric import FRAMES_SEEN, Coverage
from counterfoil.kinds import TIMED_KINDS
from counterfoil.v1 import review_pb2

_COVERAGE_KINDS = (*get_args(Coverage), FRAMES_SEEN)
# A player reports its position about four times a second, so this much may go unaccounted for.
_SLACK_SECONDS = 0.25
_SLACK_SHARE = 0.1


def seconds_missed(ranges: Iterable[review_pb2.TimeRange], seconds: float) -> float:
    """Going over a stretch twice, or past the end, makes up for nothing."""
    reached = missed = 0.0
    for each in sorted(ranges, key=lambda each: each.start):
        missed += max(min(each.start, seconds) - reached, 0)
        reached = max(reached, min(each.end, seconds))
    return missed + seconds - reached


def _covers(ranges: Iterable[review_pb2.TimeRange], exhibit: review_pb2.Exhibit) -> bool:
    slack = min(_SLACK_SECONDS, _SLACK_SHARE * exhibit.seconds)
    return exhibit.HasField("seconds") and seconds_missed(ranges, exhibit.seconds) <= slack


def _shown_by(playback: Sequence[review_pb2.Playback], exhibits: Iterable[review_pb2.Exhibit]) -> set[str]:
    playable = [each for each in exhibits if each.medium in TIMED_KINDS]
    for track in playback:
        if track.file_digest not in {each.digest for each in playable}:
            raise InputError(
                f"The playback of {track.file_digest[:80]} is of no video or sound of this review."
            )
        if not all(0 <= each.start <= each.end < math.inf for each in (*track.played, *track.heard)):
            raise InputError("A played or heard range must run forward from 0 or later.")
    shown = {"video_played", "audio_heard"}
    for exhibit in playable:
        tracks = [each for each in playback if each.file_digest == exhibit.digest]
        played = _covers((each for track in tracks for each in track.played), exhibit)
        heard = _covers((each for track in tracks for each in track.heard), exhibit)
        if not played or exhibit.medium != "video":
            shown.discard("video_played")
        # There is nothing to miss in a silent file, and a player may offer no sound to turn on.
        if not (heard or (played and not exhibit.audio)):
            shown.discard("audio_heard")
    return shown


def covered_by(answer: review_pb2.Answer, exhibits: Iterable[review_pb2.Exhibit]) -> list[str]:
    """A player's ranges outweigh what is claimed, and a program covers no more than it is declared to."""
    if unknown := [each for each in answer.covered if each not in _COVERAGE_KINDS]:
        raise InputError(
            f"{unknown[0][:40]!r} is no kind of coverage. There is: {', '.join(_COVERAGE_KINDS)}."
        )
    covered = set(answer.covered)
    if answer.playback:
        covered = covered - {"video_played", "audio_heard"} | _shown_by(answer.playback, exhibits)
    if answer.reviewer.kind != review_pb2.REVIEWER_KIND_PERSON:
        able = set(answer.reviewer.perceives)
        covered &= able | ({FRAMES_SEEN} if "image_seen" in able else set())
    return sorted(covered)
