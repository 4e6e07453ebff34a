"""Lines of the history about a submission, and the charge that replaces its hold."""

import sqlalchemy as sa

from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil.v1.names import name_of
from counterfoil_ledger.store import account_store


def line(submission: purchase_pb2.Submission, event: str, detail: str = "") -> ledger_pb2.Entry:
    return ledger_pb2.Entry(
        event=event,
        authorization_id=submission.authorization_id,
        agent_id=submission.agent_id,
        subject_id=submission.id,
        state=submission.state,
        currency=submission.request.currency,
        detail=detail,
    )


def note(
    connection: sa.Connection, submission: purchase_pb2.Submission, event: str, detail: str = ""
) -> None:
    account_store.enter(connection, line(submission, event, detail))


def decided(
    connection: sa.Connection, submission: purchase_pb2.Submission, event: str, detail: str, decision_id: str
) -> None:
    entry = line(submission, event, detail)
    entry.decision_id = decision_id
    account_store.enter(connection, entry)


def _trial_id(submission: purchase_pb2.Submission) -> str:
    return submission.session_id if submission.open_trial else ""


def hold(connection: sa.Connection, submission: purchase_pb2.Submission) -> None:
    entry = line(submission, "claimed")
    entry.held_micros = submission.held_micros
    account_store.enter(connection, entry, _trial_id(submission))


def charge(
    connection: sa.Connection,
    submission: purchase_pb2.Submission,
    micros: int,
    basis: purchase_pb2.ChargeBasis.ValueType,
) -> None:
    entry = line(
        submission, "charged" if micros else "released", name_of(purchase_pb2.ChargeBasis, basis).lower()
    )
    entry.held_micros, entry.charged_micros = -submission.held_micros, micros - submission.charge_micros
    account_store.enter(connection, entry, _trial_id(submission))
    submission.held_micros, submission.charge_micros, submission.charge_basis = 0, micros, basis
