"""Requests that were stopped before the network, booked to the trial that made them."""

import sqlalchemy as sa

from counterfoil import clock
from counterfoil.identity import derived_id
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil_ledger.bounds import clipped, require
from counterfoil_ledger.standing import Standing, booked_to
from counterfoil_ledger.store import sessions, traffic


def id_for(nonce: str) -> str:
    return derived_id("ref", nonce)


def addressed(refusal: pb.Refusal, standing: Standing) -> pb.Refusal:
    session, permit = standing.session, standing.permit
    refusal.session_id, refusal.run_id, refusal.agent_id = session.id, session.run_id, session.agent_id
    refusal.repetition, refusal.booked_to = session.repetition, booked_to(session)
    refusal.case_id, refusal.item_id = (permit.case_id, permit.item_id) if permit else (session.case_id, "")
    refusal.start, refusal.turn = session.start, session.turn
    refusal.created_at.CopyFrom(clock.stamp())
    return refusal


def record(connection: sa.Connection, refusal: pb.Refusal, standing: Standing, nonce: str) -> pb.Refusal:
    refusal.id = id_for(nonce)
    traffic.add_refusal(connection, addressed(refusal, standing))
    return refusal


def record_reported(connection: sa.Connection, reported: pb.Refusal) -> pb.Refusal:
    """One that the submitter decided. It has no session when the caller could not be identified."""
    require(reported, "id", "reason")
    if earlier := traffic.find_refusal(connection, reported.id):
        return earlier
    refusal = pb.Refusal(
        id=reported.id,
        reason=reported.reason,
        message=clipped(reported.message),
        request=reported.request,
        created_at=clock.stamp(),
    )
    if reported.session_id:
        addressed(refusal, sessions.get(connection, reported.session_id))
    traffic.add_refusal(connection, refusal)
    return refusal
