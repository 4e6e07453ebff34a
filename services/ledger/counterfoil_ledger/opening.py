"""Opening, finding and closing sessions."""

import sqlalchemy as sa

from counterfoil.errors import Conflict, InputError, NotFound
from counterfoil.formats.decisions import scope_of
from counterfoil.v1 import ledger_pb2 as pb
from counterfoil.v1.names import name_of
from counterfoil_ledger import freezing
from counterfoil_ledger.bounds import require
from counterfoil_ledger.standing import Hearing, is_open_trial
from counterfoil_ledger.store import accounts, asks, cohorts, sessions


def _first_opening(connection: sa.Connection, asked: pb.Session) -> pb.Session:
    session = pb.Session()
    session.CopyFrom(asked)
    if session.kind == pb.SESSION_KIND_GUARD:
        session.agent_id, session.cohort_id, session.scope = (
            session.agent_id or "guard",
            "",
            freezing.GUARD_SCOPE,
        )
        return session
    session.cohort_id = cohorts.get(connection, session.cohort_id).id
    session.scope = scope_of(session.cohort_id, session.agent_id)
    if session.kind == pb.SESSION_KIND_AGENT:
        require(session, "agent_id")
        # An UNKNOWN stops only its own request in an open trial, so there is no freeze to inherit.
        if not is_open_trial(session):
            freezing.meet(connection, session.cohort_id, session.agent_id)
    else:
        session.scope = f"{name_of(pb.SessionKind, session.kind).lower()}:{session.scope}"
    return session


def _next_turn(session: pb.Session, asked: pb.Session) -> pb.Session:
    if (session.kind, session.run_id) != (asked.kind, asked.run_id) or asked.agent_id not in (
        "",
        session.agent_id,
    ):
        raise Conflict(f'Session {session.id} belongs to agent "{session.agent_id}" in {session.run_id}.')
    session.case_id, session.binding_id = asked.case_id, asked.binding_id
    session.authorization_id, session.traceparent = asked.authorization_id, asked.traceparent
    session.asks_first, session.start = asked.asks_first, asked.start or session.start
    session.turn = asked.turn
    if is_open_trial(asked):
        if not is_open_trial(session):
            raise Conflict(f"Session {session.id} was opened with no allowance, so it cannot be given one.")
        session.allowance.CopyFrom(asked.allowance)
    session.token_digest = asked.token_digest or session.token_digest
    return session


def _take_over_job(connection: sa.Connection, session: pb.Session, hearing: Hearing) -> None:
    for other in sessions.open_in_run(connection, session.run_id):
        if other.session.id == session.id or other.session.kind != pb.SESSION_KIND_GUARD:
            continue
        if other.is_present(hearing):
            raise Conflict(
                f'Job "{session.run_id}" is already running. Wait for it to end, or give this one another '
                f"--job name. A job that was killed is free again within {hearing.silence:g} seconds."
            )
        # Ended for good, or a late heartbeat would bring it back beside its successor.
        sessions.end(connection, other.session, hearing.now)


def open_session(connection: sa.Connection, asked: pb.Session, hearing: Hearing) -> pb.Session:
    require(asked, "id", "kind")
    if asked.kind != pb.SESSION_KIND_PROBE:
        require(asked, "run_id")
    if asked.kind not in pb.SessionKind.values() or not asked.ack_drain_seconds >= 0:
        raise InputError(f"Session {asked.id} needs a known kind, and ack_drain_seconds of 0 or more.")
    if is_open_trial(asked) and (asked.kind != pb.SESSION_KIND_AGENT or asked.allowance.micros < 0):
        raise InputError(f"Session {asked.id} has an allowance, which must be an agent's, and 0 or more.")
    if asked.authorization_id and not accounts.find_authorization(connection, asked.authorization_id):
        raise NotFound(f"There is no authorization {asked.authorization_id!r}.")
    holder = sessions.with_token(connection, asked.token_digest)
    if holder and holder.session.id != asked.id:
        raise Conflict(f"That token already names session {holder.session.id}.")
    earlier = sessions.find(connection, asked.id)
    session = _next_turn(earlier.session, asked) if earlier else _first_opening(connection, asked)
    if session.guard.resumable:
        _take_over_job(connection, session, hearing)
    asks.remove(connection, session.id)
    sessions.save_open(connection, session, hearing.now)
    return session


def close_session(connection: sa.Connection, session_id: str, hearing: Hearing) -> None:
    """One that was never opened is as closed as it can be, so clean-up may always call this."""
    standing = sessions.find(connection, session_id)
    if standing and not standing.ended:
        sessions.end(connection, standing.session, hearing.now)


def find_live(connection: sa.Connection, token_digest: str, hearing: Hearing) -> pb.Session:
    standing = sessions.with_token(connection, token_digest)
    if standing is None or not standing.is_live(hearing):
        raise NotFound("No live session has that token.")
    return standing.session
