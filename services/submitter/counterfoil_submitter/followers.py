"""Tells whether a caller has left a task that it followed, so that its next identical request is a retry.

A program whose wait times out says nothing to the provider: its polls just stop. So an identical request
waits for the earlier task's next poll. If that comes, the request is a variation. If not, it is a retry.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from counterfoil.v1.ledger_pb2 import Session
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil.v1.submitter_pb2 import CountPollsResponse, IdenticalRequests
from counterfoil_submitter import limits

# A program that looks once at what it will collect later has not followed it.
POLLS_OF_A_LOOP = 2
_GRACE_SECONDS = 1.0
_REPLACEMENT_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 90.0
_REMEMBERED = 10_000


@dataclass(eq=False)
class _Follower:
    submission_id: str
    polls: int = 0
    # Since the last identical request was let through.
    polls_in_a_row: int = 0
    open_polls: int = 0
    last_poll_ended: float | None = None
    longest_pause: float = 0.0
    # It hung up on a poll, or asked for the task to be cancelled.
    hung_up: bool = False
    cancelled: bool = False
    # When this process learnt of it, if its caller got the task from one that has gone.
    inherited_at: float | None = None
    # Set at its next poll, and replaced.
    polled: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def in_doubt(self) -> bool:
        """It may have been polled before, and too little has been seen of it since."""
        return self.inherited_at is not None and self.polls < POLLS_OF_A_LOOP

    @property
    def next_poll_due(self) -> float:
        since = time.monotonic() if self.open_polls else self.last_poll_ended or 0.0
        if self.in_doubt:
            return max(since, self.inherited_at or 0.0) + limits.FIRST_POLL_SECONDS
        # Many SDKs double their pause.
        return since + 2 * self.longest_pause + _GRACE_SECONDS

    async def has_left(self) -> bool:
        if self.cancelled:
            return True
        polled = self.polled
        with suppress(TimeoutError):
            await asyncio.wait_for(
                polled.wait(), min(self.next_poll_due - time.monotonic(), _LONGEST_WAIT_SECONDS)
            )
        return not (polled.is_set() or self.open_polls)


@dataclass
class _Request:
    """The tasks of one session's identical requests whose ends it has not seen."""

    followers: dict[str, _Follower] = field(default_factory=dict)
    # When it was shown the end of one that no request has replaced yet.
    finished_at: list[float] = field(default_factory=list)

    def candidates(self) -> list[_Follower]:
        """Those that a new request may be a retry of."""
        followers = list(self.followers.values())
        if cancelled := [each for each in followers if each.cancelled]:
            return cancelled
        # One loop may poll many tasks and replace each that ends. While it submits, it polls none.
        is_replacement = (
            bool(self.finished_at) and time.monotonic() - self.finished_at.pop() < _REPLACEMENT_SECONDS
        )
        return [
            each
            for each in followers
            if each.hung_up
            or each.in_doubt
            or (each.polls_in_a_row >= POLLS_OF_A_LOOP and not is_replacement)
        ]


def _key(requests: IdenticalRequests) -> tuple[str, int, str]:
    return requests.session_id, requests.start, requests.content_sha256


class Followers:
    def __init__(self) -> None:
        self._requests: dict[tuple[str, int, str], _Request] = {}

    def _remember(self, key: tuple[str, int, str]) -> _Request:
        request = self._requests[key] = self._requests.pop(key, _Request())
        if len(self._requests) > _REMEMBERED:
            del self._requests[next(iter(self._requests))]
        return request

    def _of(self, session: Session, submission: Submission) -> tuple[_Request, _Follower]:
        request = _Request()
        # Under a permit an identical request is never bought, so there is nothing to tell apart.
        if not submission.permit_id:
            request = self._remember((session.id, session.start, submission.request.content_sha256))
        return request, request.followers.setdefault(submission.id, _Follower(submission.id))

    @contextmanager
    def polling(self, session: Session, submission: Submission) -> Iterator[None]:
        _, follower = self._of(session, submission)
        if follower.last_poll_ended is not None and not follower.open_polls:
            follower.longest_pause = max(follower.longest_pause, time.monotonic() - follower.last_poll_ended)
        follower.polls += 1
        follower.polls_in_a_row += 1
        follower.open_polls += 1
        follower.hung_up = False
        follower.polled.set()
        follower.polled = asyncio.Event()
        try:
            yield
        except asyncio.CancelledError:
            follower.hung_up = True
            raise
        finally:
            follower.open_polls -= 1
            follower.last_poll_ended = time.monotonic()

    def saw_end(self, session: Session, submission: Submission, *, by_status: bool) -> None:
        request, _ = self._of(session, submission)
        del request.followers[submission.id]
        # Fetching the result afterwards is the same end.
        if by_status:
            request.finished_at.append(time.monotonic())

    def cancelled(self, session: Session, submission: Submission) -> None:
        self._of(session, submission)[1].cancelled = True

    def inherit(self, requests: IdenticalRequests, submission_id: str) -> None:
        follower = self._remember(_key(requests)).followers.setdefault(
            submission_id, _Follower(submission_id)
        )
        if follower.inherited_at is None:
            follower.inherited_at = time.monotonic()

    def count_polls(self, requests: IdenticalRequests) -> CountPollsResponse:
        followers = self._requests.get(_key(requests), _Request()).followers.values()
        return CountPollsResponse(
            polls={each.submission_id: each.polls for each in followers},
            being_polled=[each.submission_id for each in followers if each.open_polls],
        )

    async def left_behind(self, requests: IdenticalRequests) -> str | None:
        """The submission that one more of these requests is a retry of. It is named only once."""
        request = self._requests.get(_key(requests))
        if request is None:
            return None
        candidates = request.candidates()
        left = await asyncio.gather(*(follower.has_left() for follower in candidates))
        for follower, has_left in zip(candidates, left, strict=True):
            if has_left and request.followers.pop(follower.submission_id, None) is not None:
                return follower.submission_id
        for follower in request.followers.values():
            follower.polls_in_a_row = 0
        return None
