"""What a caller is told when it gets no answer from the provider."""

from counterfoil import clock
from counterfoil.money import format_money
from counterfoil.v1 import purchase_pb2
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import RefusalReason, Submission
from counterfoil_submitter.limits import format_size


class ProxyError(Exception):
    """Reaches the caller as a 403, which no SDK retries."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = f"counterfoil_{code}"
        self.message = printable(message, 2000)


class Refused(ProxyError):
    """Stopped by the submitter before the network. It goes on the ledger."""

    def __init__(self, reason: RefusalReason.ValueType, why: str) -> None:
        super().__init__(code_of(reason), f"Refused: {why}")
        self.reason = reason
        # As much of it as could be read.
        self.request = purchase_pb2.PaidRequest()


def code_of(reason: RefusalReason.ValueType) -> str:
    return name_of(RefusalReason, reason).lower()


def printable(text: str, length: int = 500) -> str:
    """Outside text, made fit for a record and a terminal."""
    text = text[:length]
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def unreadable(why: str) -> Refused:
    return Refused(purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST, f"the request cannot be read: {why}.")


def too_large(what: str, limit: int) -> Refused:
    return Refused(
        purchase_pb2.REFUSAL_REASON_TOO_LARGE, f"{what} may have at most {format_size(limit)}. Send less."
    )


def cannot_record(why: str) -> Refused:
    return Refused(
        purchase_pb2.REFUSAL_REASON_CANNOT_RECORD,
        f"{why} Nothing is sent that cannot be recorded, so this was not.",
    )


def unknown_outcome(submission: Submission) -> ProxyError:
    request = submission.request
    channel = f"{request.provider}/{request.kind}"
    return ProxyError(
        "outcome_unknown",
        f"Outcome unknown: {channel} may have been bought, so it is not sent again.\n"
        f"Submission {submission.id} was sent at {clock.format_time(submission.created_at)} and no receipt "
        f"came back: {submission.detail or 'its sender fell silent'} "
        f"({format_money(submission.held_micros, request.currency)} held).\n"
        f"Look it up with: counterfoil ledger reconcile {submission.id}",
    )


def not_sent(submission: Submission) -> ProxyError:
    return ProxyError(
        "not_sent",
        f"Not sent: {submission.detail}. Nothing was bought ({submission.id}), so it is safe to try again.",
    )


def no_reply_to_show(submission: Submission, why: str) -> ProxyError:
    state = name_of(purchase_pb2.SubmissionState, submission.state)
    return ProxyError(
        "no_reply",
        f"Submission {submission.id} is {state}: {why.rstrip('.')}.\n"
        f"Before you buy it again, see: counterfoil ledger show {submission.id}",
    )
