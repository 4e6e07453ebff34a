"""What passes the proxy besides purchases: refusals, model calls, visits and links."""

from collections.abc import Iterable

import sqlalchemy as sa

from counterfoil.v1 import ledger_pb2
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil_ledger.standing import PREPARATION
from counterfoil_ledger.store import batch, queries
from counterfoil_ledger.store.tables import links, model_calls, refusals, visits

_REFUSAL = queries.records(refusals, "id")
_ADD_REFUSAL = refusals.insert().inline()
_CALL = queries.records(model_calls, "id")
_CALLS_OF_SESSION = queries.records(model_calls, "session_id")
_CALLS_IN_FLIGHT_FOR = queries.records(model_calls, "in_flight_for")
_CALLS_IN_FLIGHT = sa.select(model_calls.c.record).where(model_calls.c.in_flight_for.is_not(None))
_ADD_CALL = model_calls.insert().inline()
_UPDATE_CALL = queries.update_by_id(model_calls)
_ADD_VISIT = queries.upsert(visits)
_LINK = queries.records(links, "scope", "url")
_SAVE_LINK = queries.upsert(links, "record = excluded.record")


def _row(record: pb.Refusal | pb.ModelCall | pb.Visit) -> dict[str, object]:
    names = ("id", "run_id", "agent_id", "repetition", "case_id", "session_id")
    return {name: getattr(record, name) for name in names} | {"record": record.SerializeToString()}


def find_refusal(connection: sa.Connection, refusal_id: str) -> pb.Refusal | None:
    return queries.one(connection, pb.Refusal, _REFUSAL, id=refusal_id)


def add_refusal(connection: sa.Connection, refusal: pb.Refusal) -> None:
    batch.take(connection, refusals, refusal.id)
    connection.execute(_ADD_REFUSAL, _row(refusal) | {"booked_to": refusal.booked_to})


def list_refusals(
    connection: sa.Connection, request: ledger_pb2.ListRefusalsRequest
) -> ledger_pb2.ListRefusalsResponse:
    # A readiness check asks in order to be refused, which is news to nobody else.
    shown = [] if request.filter.session_id else [refusals.c.booked_to != PREPARATION]
    found, token = queries.filtered(connection, pb.Refusal, refusals, request.filter, request.page, *shown)
    return ledger_pb2.ListRefusalsResponse(refusals=found, next_token=token)


def find_call(connection: sa.Connection, call_id: str) -> pb.ModelCall | None:
    return queries.one(connection, pb.ModelCall, _CALL, id=call_id)


def _amounts(call: pb.ModelCall) -> dict[str, object]:
    tokens = max(call.held_tokens, call.usage.input_tokens + call.usage.output_tokens)
    own = tokens if call.booked_to == "participant" else None
    in_flight_for = None if call.ended else call.authorization_id
    return {
        "charged": call.charge_micros,
        "held": call.held_micros,
        "tokens": own,
        "in_flight_for": in_flight_for,
    }


def calls_in_flight(connection: sa.Connection, authorization_id: str = "") -> list[pb.ModelCall]:
    """Of one authorization, or of all."""
    if authorization_id:
        return queries.every(connection, pb.ModelCall, _CALLS_IN_FLIGHT_FOR, in_flight_for=authorization_id)
    return queries.every(connection, pb.ModelCall, _CALLS_IN_FLIGHT)


def unmetered_calls(connection: sa.Connection, session_id: str) -> list[pb.ModelCall]:
    """Those that have ended and still hold money or tokens."""
    calls = queries.every(connection, pb.ModelCall, _CALLS_OF_SESSION, session_id=session_id)
    return [call for call in calls if call.ended and (call.held_micros or call.held_tokens)]


def add_call(connection: sa.Connection, call: pb.ModelCall) -> None:
    connection.execute(_ADD_CALL, _row(call) | _amounts(call))


def save_call(connection: sa.Connection, call: pb.ModelCall) -> None:
    connection.execute(_UPDATE_CALL, {"which": call.id, "record": call.SerializeToString()} | _amounts(call))


def list_calls(
    connection: sa.Connection, request: ledger_pb2.ListModelCallsRequest
) -> ledger_pb2.ListModelCallsResponse:
    found, token = queries.filtered(connection, pb.ModelCall, model_calls, request.filter, request.page)
    return ledger_pb2.ListModelCallsResponse(model_calls=found, next_token=token)


def add_visit(connection: sa.Connection, visit: pb.Visit) -> None:
    connection.execute(_ADD_VISIT, _row(visit))


def list_visits(
    connection: sa.Connection, request: ledger_pb2.ListVisitsRequest
) -> ledger_pb2.ListVisitsResponse:
    found, token = queries.filtered(connection, pb.Visit, visits, request.filter, request.page)
    return ledger_pb2.ListVisitsResponse(visits=found, next_token=token)


def save_link(connection: sa.Connection, link: ledger_pb2.Link) -> None:
    connection.execute(_SAVE_LINK, {"scope": link.scope, "url": link.url, "record": link.SerializeToString()})


def known_links(connection: sa.Connection, scope: str, urls: Iterable[str]) -> list[ledger_pb2.Link]:
    found = (
        queries.one(connection, ledger_pb2.Link, _LINK, scope=scope, url=url) for url in dict.fromkeys(urls)
    )
    return [link for link in found if link]
