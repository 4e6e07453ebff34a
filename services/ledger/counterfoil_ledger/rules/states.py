"""What each outcome does to a submission: its state, its money, its quota slot and its channel."""

from dataclasses import dataclass
from enum import Enum, auto

from counterfoil.v1 import purchase_pb2
from counterfoil.v1.purchase_pb2 import Delivery, Outcome, Submission, SubmissionState

SENDING = purchase_pb2.SUBMISSION_STATE_SENDING
ACKED = purchase_pb2.SUBMISSION_STATE_ACKED
SUCCEEDED = purchase_pb2.SUBMISSION_STATE_SUCCEEDED
FAILED = purchase_pb2.SUBMISSION_STATE_FAILED
UNKNOWN = purchase_pb2.SUBMISSION_STATE_UNKNOWN
NOT_SENT = purchase_pb2.SUBMISSION_STATE_NOT_SENT

# Bought or being bought: an identical request can be answered from it.
LIVE = (SENDING, ACKED, SUCCEEDED)
# Over with nothing to show: the item may be tried again.
RETRYABLE = (FAILED, NOT_SENT)


class Money(Enum):
    HELD = auto()
    # The charge in the provider's reply replaces the hold. If there is none, the hold stays.
    AS_REPORTED = auto()
    FREE = auto()
    RELEASED = auto()


class Slot(Enum):
    KEPT = auto()
    RETURNED = auto()


class Freezes(Enum):
    NO = auto()
    UNTIL_EVIDENCE = auto()
    # Unless the code was reviewed in advance, or the session has the narrow rule.
    UNTIL_REQUEST_REVIEWED = auto()
    UNTIL_ACCOUNT_REVIEWED = auto()


@dataclass(frozen=True)
class Move:
    state: SubmissionState.ValueType
    money: Money
    slot: Slot = Slot.KEPT
    freezes: Freezes = Freezes.NO


_TASK_ENDS = {
    purchase_pb2.OUTCOME_COMPLETED: Move(SUCCEEDED, Money.AS_REPORTED),
    purchase_pb2.OUTCOME_TASK_FAILED: Move(FAILED, Money.AS_REPORTED),
}
_ANSWERS = _TASK_ENDS | {
    purchase_pb2.OUTCOME_ACCEPTED: Move(ACKED, Money.HELD),
    purchase_pb2.OUTCOME_NOT_SENT: Move(NOT_SENT, Money.RELEASED, Slot.RETURNED),
    purchase_pb2.OUTCOME_RATE_LIMITED: Move(FAILED, Money.FREE),
    purchase_pb2.OUTCOME_REJECTED: Move(FAILED, Money.AS_REPORTED, freezes=Freezes.UNTIL_REQUEST_REVIEWED),
    purchase_pb2.OUTCOME_ACCOUNT_REJECTED: Move(
        FAILED, Money.AS_REPORTED, freezes=Freezes.UNTIL_ACCOUNT_REVIEWED
    ),
}

# A pair that is not here moves nothing. So no state comes back, and a failed poll fails no task.
MOVES = {
    SENDING: _ANSWERS
    | {purchase_pb2.OUTCOME_UNKNOWN: Move(UNKNOWN, Money.HELD, freezes=Freezes.UNTIL_EVIDENCE)},
    UNKNOWN: _ANSWERS,
    ACKED: _TASK_ENDS,
}


def move_for(state: SubmissionState.ValueType, outcome: Outcome.ValueType) -> Move | None:
    return MOVES.get(state, {}).get(outcome)


def is_written_off(submission: Submission) -> bool:
    return submission.state == UNKNOWN and submission.resolution == "written_off"


def is_in_flight(submission: Submission) -> bool:
    return submission.state in (SENDING, ACKED) and not submission.given_up


def is_settled(submission: Submission) -> bool:
    if submission.given_up:
        return True
    in_progress = submission.state in (SENDING, ACKED)
    return not in_progress and all(output.digest or output.lost for output in submission.outputs)


_DELIVERY_ORDER = (
    purchase_pb2.DELIVERY_AWAITED,
    purchase_pb2.DELIVERY_ABANDONED,
    purchase_pb2.DELIVERY_RECEIPT,
    purchase_pb2.DELIVERY_RESULT,
)


def further_delivery(known: Delivery.ValueType, reported: Delivery.ValueType) -> Delivery.ValueType:
    """Reports can come in any order, and what a caller has seen cannot be unseen."""
    return max(known, reported, key=_DELIVERY_ORDER.index)
