"""Tells a retry from a repeat: which identical request is answered from the ledger, and which is bought.

Every rule by which a stored purchase answers a new request is here. `claims` gathers the candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil.v1.ledger_pb2 import Session, Shared
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil_ledger.rules import states

_RETRIED_OUTCOMES = (
    purchase_pb2.OUTCOME_NOT_SENT,
    purchase_pb2.OUTCOME_RATE_LIMITED,
    purchase_pb2.OUTCOME_REJECTED,
)


def under_permit(first: Submission, permit: ledger_pb2.Permit, marked: bool) -> ledger_pb2.Sharing.ValueType:
    """Under a permit an identical request is never bought. The question is whose doing it was."""
    excused = marked or permit.interrupted or first.delivery == purchase_pb2.DELIVERY_ABANDONED
    return ledger_pb2.SHARING_RETRY if excused else ledger_pb2.SHARING_DUPLICATE


def expects_retry(submission: Submission) -> bool:
    """It failed in a way that SDKs try again, and no such try has come yet."""
    return submission.outcome in _RETRIED_OUTCOMES and not submission.retried_as


def is_final_failure(submission: Submission) -> bool:
    """The provider took an open trial's request and turned it down, so sending it again could cost again."""
    return submission.open_trial and submission.outcome in (
        purchase_pb2.OUTCOME_REJECTED,
        purchase_pb2.OUTCOME_TASK_FAILED,
    )


def is_adoptable(submission: Submission) -> bool:
    """Paid for, received by nobody, and still to be had."""
    gone = submission.given_up or any(output.lost for output in submission.outputs)
    return submission.state in states.LIVE and not submission.result_delivered and not gone


def awaits_collection(submission: Submission) -> bool:
    """Its caller has the task's id, and may or may not come for the result."""
    return is_adoptable(submission) and submission.delivery == purchase_pb2.DELIVERY_RECEIPT


@dataclass(frozen=True)
class IdenticalRequests:
    """Under a standing permit, the earlier submissions with this request's fingerprint."""

    # The session's own that are unknown, undelivered or expecting a retry, oldest first.
    unfinished: Sequence[Submission]
    # The answer that the session was given last.
    latest: Submission | None
    # The first stored answer, of a resumable job or a trial, that this command or start has not been given.
    stored: Submission | None
    # An adoptable purchase whose command has ended.
    orphan: Submission | None

    def live(self, delivery: purchase_pb2.Delivery.ValueType) -> Submission | None:
        return next((s for s in self.unfinished if s.state in states.LIVE and s.delivery == delivery), None)

    @property
    def failed(self) -> Submission | None:
        return next(filter(expects_retry, self.unfinished), None)

    @property
    def in_doubt(self) -> bool:
        return any(submission.state == states.UNKNOWN for submission in self.unfinished)


def under_standing_permit(session: Session, earlier: IdenticalRequests, marked: bool) -> Shared | None:
    """A repeat is bought, a retry is not. None means that the ledger has no answer to give."""
    retried = earlier.live(purchase_pb2.DELIVERY_ABANDONED)
    if retried is None and session.guard.replay_repeats:
        retried = earlier.latest
    # The retry of a try that failed, or is in doubt, must not be handed its neighbour's result.
    if retried is None and marked and earlier.failed is None and not earlier.in_doubt:
        retried = earlier.live(purchase_pb2.DELIVERY_AWAITED) or earlier.latest
    if retried:
        return Shared(submission=retried, why=ledger_pb2.SHARING_RETRY)
    if earlier.stored:
        return Shared(submission=earlier.stored, why=ledger_pb2.SHARING_JOB_REPLAY)
    if earlier.orphan:
        return Shared(submission=earlier.orphan, why=ledger_pb2.SHARING_ADOPTED)
    return None


def in_open_trial(session: Session, earlier: IdenticalRequests, claim: ledger_pb2.Claim) -> Shared | None:
    """The host numbers its tries, so a call of its own that is repeated is known for a retry."""
    if claim.HasField("host") and earlier.latest and earlier.latest.host_try >= claim.host.try_number:
        return Shared(submission=earlier.latest, why=ledger_pb2.SHARING_RETRY)
    return under_standing_permit(session, earlier, claim.marked_retry)
