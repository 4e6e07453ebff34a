"""Who may buy in which mode, and what is recorded when the host buys for a participant."""

from collections.abc import Sequence

import sqlalchemy as sa

from counterfoil.errors import InputError
from counterfoil.v1 import ledger_pb2
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.kinds import HOST_CONTROLLED
from counterfoil_ledger import history
from counterfoil_ledger.admission import refusal
from counterfoil_ledger.bounds import clipped
from counterfoil_ledger.standing import is_open_trial
from counterfoil_ledger.store import accounts


def check_buyer(session: ledger_pb2.Session, claim: ledger_pb2.Claim) -> pb.Refusal | None:
    hosted = session.execution_mode == HOST_CONTROLLED
    if claim.HasField("host"):
        if claim.host.try_number < 1:
            raise InputError("HostSubmission needs a try_number of 1 or more.")
        if is_open_trial(session) or (hosted and session.kind == ledger_pb2.SESSION_KIND_AGENT):
            return None
        return refusal(
            pb.REFUSAL_REASON_HOST_MODE,
            f"the host sends plans only for a participant of a run in mode {HOST_CONTROLLED}.",
            "Here the agent makes its own paid calls.",
        )
    if hosted and session.kind != ledger_pb2.SESSION_KIND_REVIEWER:
        return refusal(
            pb.REFUSAL_REASON_HOST_MODE,
            f"in mode {HOST_CONTROLLED} only the host buys.",
            "Write the request as a plan and end the turn. The host sends it once it is approved.",
        )
    if session.kind == ledger_pb2.SESSION_KIND_PROBE:
        return refusal(
            pb.REFUSAL_REASON_NO_PERMIT,
            "a readiness check buys nothing.",
            "The request was seen and stopped before the network, as it should be.",
        )
    if session.kind == ledger_pb2.SESSION_KIND_SHADOW:
        return refusal(
            pb.REFUSAL_REASON_NO_PERMIT, "a semantic judge buys nothing.", "Judge the answer as it is given."
        )
    return None


def already_claimed(tries: Sequence[pb.Submission], host: pb.HostSubmission) -> pb.Submission | None:
    """A try that a later one has overtaken counts as claimed too, so a delayed call buys nothing."""
    return next((each for each in tries if each.host_try >= host.try_number), None)


def prepare(connection: sa.Connection, submission: pb.Submission, host: pb.HostSubmission) -> None:
    """Changes the record, which the caller adds in the same transaction."""
    submission.submitted_by, submission.host_try = "host", host.try_number
    submission.filled_in.extend(map(clipped, host.filled_in))
    submission.assistance.extend(map(clipped, host.assistance))
    entry = history.line(
        submission, "prepared", f'by the host, from the plan of agent "{submission.planned_by}"'
    )
    entry.state = pb.SUBMISSION_STATE_PREPARED
    accounts.enter(connection, entry)
