"""A trial's model calls in their order, and which start was given each answer last."""

import json

import sqlalchemy as sa

from counterfoil.v1.ledger_pb2 import RecordedRequest, Session
from counterfoil_ledger.store import queries
from counterfoil_ledger.store.tables import recorded_calls

_c = recorded_calls.c
_ADD = recorded_calls.insert().inline()
_UPDATE = queries.update_by_id(recorded_calls)
_BY_NONCE = sa.select(_c.id).where(queries.matches(recorded_calls, "nonce"))
_EARLIER = (
    sa.select(_c.id)
    .where(queries.matches(recorded_calls, "trial"), _c.start < sa.bindparam("present"))
    .order_by(_c.sequence)
    .limit(1)
)
_IDENTICAL = _EARLIER.where(queries.matches(recorded_calls, "fingerprint"))
_IDENTICAL_ANSWER = _IDENTICAL.where(_c.is_answer == sa.true())
_NEXT_ANSWER = _EARLIER.where(queries.matches(recorded_calls, "route"), _c.is_answer == sa.true())


def _trial(session: Session) -> str:
    """A staged workflow's session goes through several cases."""
    return json.dumps([session.id, session.case_id])


def add(connection: sa.Connection, session: Session, request: RecordedRequest, call_id: str) -> None:
    row = {"id": call_id, "trial": _trial(session), "start": session.start, "is_answer": False}
    connection.execute(_ADD, row | {"fingerprint": request.fingerprint, "route": request.route})


def mark_answered(connection: sa.Connection, call_id: str) -> None:
    connection.execute(_UPDATE, {"which": call_id, "is_answer": True})


def given_to(connection: sa.Connection, nonce: str) -> str | None:
    call_id: str | None = connection.scalar(_BY_NONCE, {"nonce": nonce})
    return call_id


def take_answer(
    connection: sa.Connection, session: Session, request: RecordedRequest, nonce: str
) -> str | None:
    """The id of the earlier start's call that answers this request, which this start cannot get twice."""
    trial = {"trial": _trial(session), "present": session.start}
    identical = trial | {"fingerprint": request.fingerprint}
    call_id: str | None = connection.scalar(_IDENTICAL_ANSWER, identical)
    # A request that was made before and got no answer must not take that of a call beside it.
    if call_id is None and connection.scalar(_IDENTICAL, identical) is None:
        call_id = connection.scalar(_NEXT_ANSWER, trial | {"route": request.route})
    if call_id:
        connection.execute(_UPDATE, {"which": call_id, "start": session.start, "nonce": nonce})
    return call_id
