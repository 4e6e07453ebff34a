"""Leave to buy one item, and what stands in the way of any request for it."""

from dataclasses import replace

import sqlalchemy as sa

from counterfoil.errors import Conflict
from counterfoil.v1 import ledger_pb2
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.ledger_pb2 import Permit, Session
from counterfoil_ledger import admission, freezing, in_force, refusals, states
from counterfoil_ledger.bounds import require
from counterfoil_ledger.standing import Standing, is_open_trial
from counterfoil_ledger.store import accounts, sessions, submissions, tallies


def check_item(
    connection: sa.Connection, session: Session, permit: Permit, last: pb.Submission | None
) -> pb.Refusal | None:
    """Whether a freeze or the quota forbids a new try, whatever its request."""
    if frozen := freezing.check_channel(connection, session, permit.case_id, permit):
        return frozen
    if last and last.state == states.UNKNOWN:
        # The permit now names another channel, but the item may have been bought on the first.
        return freezing.check_channel(connection, session, permit.case_id, last.request)
    quota = next((quota for quota in session.quotas if quota.kind == permit.kind), None)
    if quota is None:
        return None
    seat = admission.seat_after(last)
    return admission.check_quota(quota, seat, tallies.slots(session, permit.kind, seat.pool).read(connection))


def _obstacle(connection: sa.Connection, standing: Standing, permit: Permit) -> pb.Refusal | None:
    session = standing.session
    if standing.ended:
        return admission.session_ended(session)
    if barred := in_force.bar(connection, session):
        return barred
    last = submissions.last_try(connection, session, permit)
    if last and last.state in states.LIVE:
        return None
    if refused := check_item(connection, session, permit, last):
        return refused
    if accounts.funds_of(connection, session) is None:
        return admission.no_authorization(session)
    if in_force.limits_tokens(connection, session):
        return admission.check_room_for_item(session.token_budget, tallies.tokens(session).read(connection))
    return None


def grant(connection: sa.Connection, permit: Permit) -> pb.Refusal | None:
    """Returns why it was withheld, in which case the session is left with no permit at all."""
    require(permit, "id", "session_id", "case_id", "item_id", "provider", "kind")
    standing = sessions.get(connection, permit.session_id)
    if standing.session.kind != ledger_pb2.SESSION_KIND_AGENT:
        raise Conflict(f"Session {permit.session_id} is no agent's, and takes no permit.")
    if is_open_trial(standing.session):
        raise Conflict(f"Session {permit.session_id} has an allowance, and takes no permit.")
    withheld = _obstacle(connection, standing, permit)
    sessions.set_permit(connection, permit.session_id, None if withheld else permit)
    return refusals.addressed(withheld, replace(standing, permit=permit)) if withheld else None
