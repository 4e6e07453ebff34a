"""Which of a project's reviewers will answer a review, and what is left for a person."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from counterfoil.formats.rubric import Rubric, medium_of
from counterfoil.v1 import review_pb2


def eligible(
    reviewers: Iterable[review_pb2.Reviewer], rubric_id: str, author_identity: str
) -> list[review_pb2.Reviewer]:
    """Those that answer for the rubric and are not the author, in order."""
    return [
        each
        for each in reviewers
        if any(fnmatchcase(rubric_id, pattern) for pattern in each.rubrics)
        and author_identity not in (each.identity, *each.twins)
    ]


def can_approve(reviewer: review_pb2.Reviewer, needs: Collection[str]) -> bool:
    return reviewer.stand_in or set(needs) <= set(reviewer.perceives)


def can_reject(reviewer: review_pb2.Reviewer, needs: Collection[str]) -> bool:
    """Whoever sees images can be shown a video's still frames."""
    by_stills = {"video_played"} if "image_seen" in reviewer.perceives else set()
    return can_approve(reviewer, set(needs) - by_stills)


@dataclass(frozen=True)
class ReviewRoute:
    """Who will answer one review, if none of them fails or rejects."""

    # In the order in which they are asked.
    reviewers: list[review_pb2.Reviewer]
    # The criteria that none of them can find met, each with what must be perceived for it.
    left: Mapping[str, Collection[str]]

    @property
    def needs_person(self) -> bool:
        return bool(self.left)

    @property
    def stand_in(self) -> bool:
        return any(each.stand_in for each in self.reviewers)


def route_through(
    reviewers: Iterable[review_pb2.Reviewer], needs: Mapping[str, Collection[str]]
) -> ReviewRoute:
    asked = []
    for reviewer in reviewers:
        if any(can_reject(reviewer, each) for each in needs.values()):
            asked.append(reviewer)
            needs = {name: each for name, each in needs.items() if not can_approve(reviewer, each)}
    return ReviewRoute(asked, needs)


def route(
    reviewers: Iterable[review_pb2.Reviewer],
    rubric_id: str,
    rubric: Rubric,
    kind: str,
    author_identity: str = "",
) -> ReviewRoute:
    """Before there are any bytes, so a video is taken to have sound. `kind` is the item's, or "plan"."""
    return route_through(eligible(reviewers, rubric_id, author_identity), rubric.needs(medium_of(kind)))
