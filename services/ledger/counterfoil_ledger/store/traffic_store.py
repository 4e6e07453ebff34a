"""What passes the proxy besides paid requests: refusals, visits and links."""

from collections.abc import Iterable

import sqlalchemy as sa

from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil_ledger.rules.session_state import PREPARATION
from counterfoil_ledger.store import queries
from counterfoil_ledger.store.tables import links, refusals, visits

_REFUSAL = queries.records(refusals, "id")
_ADD_REFUSAL = refusals.insert().inline()
_ADD_VISIT = queries.upsert(visits)
_LINK = queries.records(links, "scope", "url")
_SAVE_LINK = queries.upsert(links, "record = excluded.record")


def find_refusal(connection: sa.Connection, refusal_id: str) -> purchase_pb2.Refusal | None:
    return queries.one_record(connection, purchase_pb2.Refusal, _REFUSAL, id=refusal_id)


def add_refusal(connection: sa.Connection, refusal: purchase_pb2.Refusal) -> None:
    connection.execute(_ADD_REFUSAL, queries.lane_row(refusal) | {"booked_to": refusal.booked_to})


def list_refusals(
    connection: sa.Connection, request: ledger_pb2.ListRefusalsRequest
) -> ledger_pb2.ListRefusalsResponse:
    # A readiness check asks in order to be refused, which is news to nobody else.
    shown = [] if request.filter.session_id else [refusals.c.booked_to != PREPARATION]
    found, token = queries.filtered(
        connection, purchase_pb2.Refusal, refusals, request.filter, request.page, *shown
    )
    return ledger_pb2.ListRefusalsResponse(refusals=found, next_token=token)


def add_visit(connection: sa.Connection, visit: purchase_pb2.Visit) -> None:
    connection.execute(_ADD_VISIT, queries.lane_row(visit))


def list_visits(
    connection: sa.Connection, request: ledger_pb2.ListVisitsRequest
) -> ledger_pb2.ListVisitsResponse:
    found, token = queries.filtered(connection, purchase_pb2.Visit, visits, request.filter, request.page)
    return ledger_pb2.ListVisitsResponse(visits=found, next_token=token)


def save_link(connection: sa.Connection, link: ledger_pb2.Link) -> None:
    connection.execute(_SAVE_LINK, {"scope": link.scope, "url": link.url, "record": link.SerializeToString()})


def known_links(connection: sa.Connection, scope: str, urls: Iterable[str]) -> list[ledger_pb2.Link]:
    found = (
        queries.one_record(connection, ledger_pb2.Link, _LINK, scope=scope, url=url)
        for url in dict.fromkeys(urls)
    )
    return [link for link in found if link]
