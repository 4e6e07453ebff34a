"""Submissions, and the ways in which a claim, a receipt or a person finds one."""

from collections.abc import Sequence

import sqlalchemy as sa

from counterfoil import clock
from counterfoil.errors import InputError, NotFound
from counterfoil.identity import digest_of_json
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_ledger.rules import repeats, states
from counterfoil_ledger.rules.session_state import Hearing
from counterfoil_ledger.store import queries
from counterfoil_ledger.store.tables import first_fingerprints, sessions, submissions

_KEY = ("run_id", "agent_id", "case_id", "item_id", "attempt_id")
_FIXED = (*_KEY, "id", "repetition", "session_id", "sender_id", "scope")
_IN_DOUBT = "unknown"
_NEIGHBOURS = 200
_c = submissions.c

_INSERT = submissions.insert().inline()
_UPDATE = queries.update_by_id(submissions)
_BY_ID = queries.records(submissions, "id")
# Sorting by an expression keeps the planner on the item's index, where it might walk the whole run.
_TRIES = queries.records(submissions, "run_id", "agent_id", "case_id", "item_id", "repetition").order_by(
    (_c.sequence + sa.literal_column("0")).desc()
)
_LAST_TRY = _TRIES.limit(1)
_UNKNOWN_TWIN = queries.records(submissions, "open_fingerprint", "loose_end").limit(1)
_twin = submissions.alias("twin")
_LOOSE_ENDS = (
    sa.select(_c.record)
    .where(
        _c.sequence.in_(
            sa.select(sa.func.min(_twin.c.sequence))
            .where(_twin.c.open_fingerprint == sa.bindparam("fingerprint"))
            .group_by(_twin.c.loose_end, _twin.c.caller_session_id)
        )
    )
    .order_by(_c.sequence)
)
# Naming every kind of loose end lets the index reach the caller's own without passing other callers'.
_OWN_LOOSE_ENDS = (
    queries.records(submissions, "open_fingerprint", "caller_session_id")
    .where(queries.among(_c.loose_end, "loose_ends"))
    .order_by(_c.sequence + sa.literal_column("0"))
)
_KINDS_OF_LOOSE_END = [
    _IN_DOUBT,
    "failed",
    *(
        f"{word} {delivery}"
        for word in ("adoptable", "undelivered")
        for delivery in purchase_pb2.Delivery.values()
    ),
]
_OF_RUN = queries.records(submissions, "run_id", "provider").limit(_NEIGHBOURS)
_place = sa.select(_twin.c.sequence).where(_twin.c.id == sa.bindparam("id")).scalar_subquery()
_SENT_BEFORE = _OF_RUN.where(_c.sequence < _place).order_by(_c.sequence.desc())
_SENT_AFTER = _OF_RUN.where(_c.sequence > _place).order_by(_c.sequence)
_IN_FLIGHT = (
    sa.select(_c.session_id, sa.func.sum(_c.held))
    .where(queries.matches(submissions, "in_flight_for"))
    .group_by(_c.session_id)
)
_INEXACT_IN_FLIGHT = _IN_FLIGHT.where(_c.exact_hold == sa.false())
_HELD_IN_DOUBT = sa.select(sa.func.sum(_c.held)).where(
    queries.matches(submissions, "session_id"),
    (_c.state + sa.literal_column("0")) == states.UNKNOWN,
)
_OF_SESSION = queries.records(submissions, "session_id")
_FIRST_FINGERPRINT = sa.select(first_fingerprints.c.fingerprint).where(
    queries.matches(first_fingerprints, "request")
)
_HEAR = submissions.update().where(queries.among(_c.nonce, "nonces"))
_SENDING = sa.select(_c.record).where(_c.state == states.SENDING)
_OVERDUE = _SENDING.join_from(submissions, sessions, sessions.c.id == _c.caller_session_id).where(
    (_c.heard_at < sa.bindparam("heard_before")) | (sessions.c.drained_at <= sa.bindparam("now"))
)
_NONCES_AT_ONCE = 1000


def _loose_end(submission: purchase_pb2.Submission) -> str | None:
    """Submissions that an identical request would treat alike have the same word here."""
    if submission.state == states.UNKNOWN:
        return None if states.is_written_off(submission) else _IN_DOUBT
    if submission.permit_id:
        return None
    if submission.state in states.FRUITLESS:
        return "failed" if repeats.expects_retry(submission) else None
    if submission.delivery == purchase_pb2.DELIVERY_RESULT:
        return None
    return f"{'adoptable' if repeats.is_adoptable(submission) else 'undelivered'} {submission.delivery}"


def _changing(submission: purchase_pb2.Submission) -> dict[str, object]:
    submission.settled = states.is_settled(submission)
    submission.updated_at.CopyFrom(clock.stamp())
    loose_end = _loose_end(submission)
    return {
        "state": submission.state,
        "settled": submission.settled,
        "final_failure": repeats.is_final_failure(submission),
        "in_flight_for": submission.authorization_id if states.is_in_flight(submission) else None,
        "exact_hold": submission.exact_hold,
        "charged": submission.charge_micros,
        "held": submission.held_micros,
        "task_id": submission.task_id or submission.provider_request_id or None,
        "caller_session_id": submission.caller_session_id,
        "open_fingerprint": submission.request.fingerprint if loose_end else None,
        "loose_end": loose_end,
        "awaited_through": submission.caller_sender_id
        if submission.delivery == purchase_pb2.DELIVERY_AWAITED
        else None,
        "record": submission.SerializeToString(),
    }


def add(connection: sa.Connection, submission: purchase_pb2.Submission, nonce: str, now: float) -> None:
    row = {name: getattr(submission, name) for name in _FIXED}
    row |= {"provider": submission.request.provider, "permit_id": submission.permit_id or None}
    connection.execute(_INSERT, _changing(submission) | row | {"nonce": nonce, "heard_at": now})


def save(connection: sa.Connection, submission: purchase_pb2.Submission) -> None:
    """Also brings the record's `settled` and `updated_at` up to date."""
    connection.execute(_UPDATE, _changing(submission) | {"which": submission.id})


def get(connection: sa.Connection, submission_id: str) -> purchase_pb2.Submission:
    record = connection.scalar(_BY_ID, {"id": submission_id})
    if record is None:
        raise NotFound(f"There is no submission {submission_id!r}. List them with: counterfoil ledger list")
    return purchase_pb2.Submission.FromString(record)


def get_by_prefix(connection: sa.Connection, prefix: str) -> purchase_pb2.Submission:
    # Ids end in hexadecimal digits, so this range holds in any collation, and it uses the index.
    query = sa.select(_c.id).where(_c.id >= prefix, _c.id < prefix + "z").order_by(_c.id).limit(2)
    ids = [found for found in connection.scalars(query) if prefix and found.startswith(prefix)]
    if len(ids) > 1:
        raise InputError(f"{prefix} could be {ids[0]} or {ids[1]}. Give more of the id.")
    return get(connection, ids[0] if ids else prefix)


def _item(session: ledger_pb2.Session, permit: ledger_pb2.Permit) -> dict[str, object]:
    """By trial and item, so that not even a new permit id buys an item twice."""
    lane = {"run_id": session.run_id, "agent_id": session.agent_id, "repetition": session.repetition}
    return lane | {"case_id": permit.case_id, "item_id": permit.item_id}


def last_try(
    connection: sa.Connection, session: ledger_pb2.Session, permit: ledger_pb2.Permit
) -> purchase_pb2.Submission | None:
    if permit.cited_submission_id:
        return get(connection, permit.cited_submission_id)
    return queries.one(connection, purchase_pb2.Submission, _LAST_TRY, **_item(session, permit))


def tries(
    connection: sa.Connection, session: ledger_pb2.Session, permit: ledger_pb2.Permit
) -> list[purchase_pb2.Submission]:
    """Oldest first."""
    return queries.every(connection, purchase_pb2.Submission, _TRIES, **_item(session, permit))[::-1]


def fingerprint_of(connection: sa.Connection, asked: purchase_pb2.PaidRequest) -> str:
    """The one that this request is known by on this ledger."""
    request = digest_of_json([asked.provider, asked.upstream, asked.route, asked.model, asked.content_sha256])
    return connection.scalar(_FIRST_FINGERPRINT, {"request": request}) or asked.fingerprint


def unknown_twin(connection: sa.Connection, fingerprint: str) -> purchase_pb2.Submission | None:
    return queries.one(
        connection, purchase_pb2.Submission, _UNKNOWN_TWIN, open_fingerprint=fingerprint, loose_end=_IN_DOUBT
    )


def loose_ends(connection: sa.Connection, fingerprint: str) -> list[purchase_pb2.Submission]:
    """Each caller's oldest unknown, failed, awaited, abandoned and half-delivered twin of a request."""
    return queries.every(connection, purchase_pb2.Submission, _LOOSE_ENDS, fingerprint=fingerprint)


def own_loose_ends(
    connection: sa.Connection, session: ledger_pb2.Session, fingerprint: str
) -> list[purchase_pb2.Submission]:
    """The twins of a request that the session's present start has left unfinished, oldest first."""
    wanted = {"open_fingerprint": fingerprint, "caller_session_id": session.id}
    found = queries.every(
        connection, purchase_pb2.Submission, _OWN_LOOSE_ENDS, loose_ends=_KINDS_OF_LOOSE_END, **wanted
    )
    return [twin for twin in found if twin.caller_start == session.start]


def inherited(connection: sa.Connection, session: ledger_pb2.Session, claim: ledger_pb2.Claim) -> list[str]:
    """The twins whose task ids this caller got from a sender that the claim has not consulted."""
    return [
        twin.id
        for twin in own_loose_ends(connection, session, claim.request.fingerprint)
        if repeats.awaits_collection(twin) and twin.caller_sender_id not in claim.consulted_sender_ids
    ]


def neighbours(
    connection: sa.Connection, submission: purchase_pb2.Submission
) -> tuple[list[purchase_pb2.Submission], list[purchase_pb2.Submission]]:
    """What its run sent to the same provider just before it and just after it, the nearest first."""
    wanted = {"id": submission.id, "run_id": submission.run_id, "provider": submission.request.provider}
    before = queries.every(connection, purchase_pb2.Submission, _SENT_BEFORE, **wanted)
    return before, queries.every(connection, purchase_pb2.Submission, _SENT_AFTER, **wanted)


def held_in_flight(connection: sa.Connection, authorization_id: str, *, exact_too: bool) -> dict[str, int]:
    """By session."""
    rows = connection.execute(
        _IN_FLIGHT if exact_too else _INEXACT_IN_FLIGHT, {"in_flight_for": authorization_id}
    )
    return {session_id: int(held) for session_id, held in rows}


def held_in_doubt(connection: sa.Connection, session_id: str) -> int:
    return int(connection.scalar(_HELD_IN_DOUBT, {"session_id": session_id}) or 0)


def not_given_back(connection: sa.Connection, session: ledger_pb2.Session) -> list[purchase_pb2.Submission]:
    """What earlier starts of a trial bought, and its present one has not asked for."""
    bought = queries.every(connection, purchase_pb2.Submission, _OF_SESSION, session_id=session.id)
    return [each for each in bought if each.state in states.LIVE and each.caller_start != session.start]


def hear(connection: sa.Connection, nonces: Sequence[str], now: float) -> None:
    for start in range(0, len(nonces), _NONCES_AT_ONCE):
        connection.execute(_HEAR, {"nonces": list(nonces[start : start + _NONCES_AT_ONCE]), "heard_at": now})


def overdue(connection: sa.Connection, hearing: Hearing) -> list[purchase_pb2.Submission]:
    """Still SENDING, though the holder is silent or the session has ended and drained."""
    heard_before = 0.0 if hearing.just_begun else hearing.now - hearing.silence
    return queries.every(
        connection, purchase_pb2.Submission, _OVERDUE, heard_before=heard_before, now=hearing.now
    )


def unanswered_of(connection: sa.Connection, sender_id: str) -> list[purchase_pb2.Submission]:
    query = queries.records(submissions, "sender_id").where(_c.state.in_([states.SENDING, states.UNKNOWN]))
    return queries.every(connection, purchase_pb2.Submission, query, sender_id=sender_id)


def awaited_through(connection: sa.Connection, sender_id: str) -> list[purchase_pb2.Submission]:
    query = queries.records(submissions, "awaited_through")
    return queries.every(connection, purchase_pb2.Submission, query, awaited_through=sender_id)


def any_under_way(connection: sa.Connection, wanted: ledger_pb2.Filter, until_settled: bool) -> bool:
    behind = _c.settled == sa.false() if until_settled else _c.state == states.SENDING
    query = sa.select(_c.sequence).where(behind, *queries.conditions(submissions, wanted)).limit(1)
    return connection.scalar(query) is not None


def have_arrived(connection: sa.Connection, request: ledger_pb2.AwaitSubmissionsRequest) -> bool:
    if request.at_least > 0:
        query = sa.select(_c.sequence).where(*queries.conditions(submissions, request.filter))
        if connection.scalar(query.offset(request.at_least - 1).limit(1)) is None:
            return False
    return not any_under_way(connection, request.filter, request.until_settled)


def listing(
    connection: sa.Connection, request: ledger_pb2.ListSubmissionsRequest
) -> ledger_pb2.ListSubmissionsResponse:
    found, token = queries.filtered(
        connection, purchase_pb2.Submission, submissions, request.filter, request.page
    )
    return ledger_pb2.ListSubmissionsResponse(submissions=found, next_token=token)
