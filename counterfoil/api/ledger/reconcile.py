"""Looks for an UNKNOWN at its provider. Only its own marker ends it; anything less is for a person."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto

from counterfoil.api.ledger import resolve
from counterfoil.api.ledger.lookups import Lookups, OutOfReach
from counterfoil.errors import Conflict
from counterfoil.rpc import ledger
from counterfoil.rpc.errors import plain_errors
from counterfoil.v1.ledger_pb2 import RESOLUTION_FOUND, ResolveRequest
from counterfoil.v1.lookup_pb2 import SearchTasksResponse
from counterfoil.v1.purchase_pb2 import SUBMISSION_STATE_SENDING, SUBMISSION_STATE_UNKNOWN, Submission

# Long enough for the ledger to notice that a sender has fallen silent.
_SENDING_SECONDS = 15.0


class Result(StrEnum):
    FOUND = auto()
    CANDIDATES = auto()
    NOTHING_LISTED = auto()
    NO_LIST = auto()
    LISTING_FAILED = auto()
    OUT_OF_REACH = auto()
    STILL_SENDING = auto()
    ALREADY_KNOWN = auto()


@dataclass
class Finding:
    # As it was when it was looked for.
    before: Submission
    result: Result
    # Why its provider cannot be asked from here.
    problem: str = ""
    search: SearchTasksResponse = field(default_factory=SearchTasksResponse)
    # Whether its route answers with a task, which could then be watched.
    has_task: bool = True
    # As it is now.
    submission: Submission = field(init=False)

    def __post_init__(self) -> None:
        self.submission = self.before

    @property
    def is_watched(self) -> bool:
        return not (self.in_doubt or self.submission.settled or self.problem)

    @property
    def in_doubt(self) -> bool:
        return self.submission.state in (SUBMISSION_STATE_UNKNOWN, SUBMISSION_STATE_SENDING)


def _known(lookups: Lookups, submission: Submission) -> Finding:
    """One that waits for its key is watched again once that is registered."""
    try:
        if not submission.settled:
            lookups.bind(submission)
    except OutOfReach as error:
        return Finding(submission, Result.ALREADY_KNOWN, str(error))
    return Finding(submission, Result.ALREADY_KNOWN)


def _prove(lookups: Lookups, submission: Submission, search: SearchTasksResponse, by: str | None) -> Finding:
    reason = f"the provider lists exactly one task with its marker, {submission.client_request_id}"
    request = ResolveRequest(
        decision=ledger.new_decision(by, reason, search.proof_digest),
        submission_id=submission.id,
        resolution=RESOLUTION_FOUND,
        task_id=search.candidates[0].task_id,
    )
    try:
        with plain_errors():
            resolved = lookups.connection.ledger.Resolve(request).submission
    except Conflict:
        submission = resolve.story(lookups.connection, submission.id).submission
        if submission.state == SUBMISSION_STATE_UNKNOWN:
            raise
        # A late receipt, or another command, came first.
        return _known(lookups, submission)
    finding = Finding(submission, Result.FOUND, search=search)
    finding.submission = resolved
    return finding


def reconcile(lookups: Lookups, submissions: Iterable[Submission], by: str | None) -> Iterator[Finding]:
    deadline = time.monotonic() + _SENDING_SECONDS
    for each in submissions:
        now = resolve.awaited(lookups.connection, each, deadline - time.monotonic(), settled=False)
        yield _look_for(lookups, now, by)


def _look_for(lookups: Lookups, submission: Submission, by: str | None) -> Finding:
    if submission.state == SUBMISSION_STATE_SENDING:
        return Finding(submission, Result.STILL_SENDING)
    if submission.state != SUBMISSION_STATE_UNKNOWN:
        return _known(lookups, submission)
    route = lookups.route(submission)
    has_task = route.task is not None
    if route.lookup is None:
        return Finding(submission, Result.NO_LIST, has_task=has_task)
    try:
        search = lookups.search(submission)
    except OutOfReach as error:
        return Finding(submission, Result.OUT_OF_REACH, str(error), has_task=has_task)
    if search.proof_digest and has_task:
        return _prove(lookups, submission, search, by)
    empty = Result.LISTING_FAILED if search.failure else Result.NOTHING_LISTED
    return Finding(submission, Result.CANDIDATES if search.candidates else empty, "", search, has_task)
