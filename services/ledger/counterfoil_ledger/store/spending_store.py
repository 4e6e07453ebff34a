"""Submissions and model calls together: one list of them, and their sums."""

from collections import deque
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from counterfoil import clock, tenancy
from counterfoil.errors import InputError
from counterfoil.serving.db.paging import page_of, page_size
from counterfoil.v1 import ledger_pb2
from counterfoil.v1.ledger_pb2 import ListSpendingResponse, Page, SpendingRecord, Subtotal, SummarizeResponse
from counterfoil.v1.purchase_pb2 import ModelCall, Submission
from counterfoil_ledger.store import queries
from counterfoil_ledger.store.tables import model_calls, submissions

_TABLES = (submissions, model_calls)
_GROUP_COLUMNS = {
    ledger_pb2.GROUPING_DAY: "created_at",
    ledger_pb2.GROUPING_PROVIDER: "provider",
    ledger_pb2.GROUPING_MODEL: "model",
    ledger_pb2.GROUPING_AGENT: "agent_id",
    ledger_pb2.GROUPING_JOB: "run_id",
    ledger_pb2.GROUPING_PROJECT: "project",
    ledger_pb2.GROUPING_PERSON: "person",
}
# Every zone's day begins at one of these, whatever its summer time.
_QUARTER_HOUR_SECONDS = 900
_MAX_SUBTOTALS = 20_000


class _Cursor:
    """The next page of one table, as the two are merged."""

    def __init__(
        self, connection: sa.Connection, table: sa.Table, wanted: ledger_pb2.Filter, page: Page
    ) -> None:
        self.token, self._more = page.token, ""
        rows: list[tuple[int, bytes]] = []
        if queries.can_filter(table, wanted):
            rows, self._more = page_of(connection, table, queries.conditions(table, wanted), page)
        kind: type[Submission | ModelCall] = Submission if table is submissions else ModelCall
        self.rows = deque((sequence, kind.FromString(record)) for sequence, record in rows)

    @property
    def needs_next_page(self) -> bool:
        return bool(self._more) and not self.rows

    def next_time(self) -> int:
        return self.rows[0][1].created_at.ToMicroseconds()

    def take(self) -> SpendingRecord:
        sequence, record = self.rows.popleft()
        self.token = str(sequence)
        return (
            SpendingRecord(submission=record)
            if isinstance(record, Submission)
            else SpendingRecord(model_call=record)
        )


def listing(connection: sa.Connection, request: ledger_pb2.ListSpendingRequest) -> ListSpendingResponse:
    """A page's token is the two tables' own, with a dash between."""
    size = page_size(request.page)
    backwards, tokens = request.page.newest_first, request.page.token.partition("-")[::2]
    cursors = [
        _Cursor(connection, table, request.filter, Page(size=size, token=token, newest_first=backwards))
        for table, token in zip(_TABLES, tokens, strict=True)
    ]
    response, first_of = ListSpendingResponse(), max if backwards else min
    while len(response.records) < size and not any(each.needs_next_page for each in cursors):
        if not (waiting := [each for each in cursors if each.rows]):
            break
        response.records.append(first_of(waiting, key=_Cursor.next_time).take())
    if any(each.rows or each.needs_next_page for each in cursors):
        response.next_token = "-".join(each.token for each in cursors)
    return response


def _sums(table: sa.Table, request: ledger_pb2.SummarizeRequest) -> sa.Executable:
    # Written out, since PostgreSQL does not take two parameters for one expression.
    quarter = table.c.created_at // sa.literal_column(str(_QUARTER_HOUR_SECONDS * 10**6), sa.BigInteger)
    keys = [
        quarter if each == ledger_pb2.GROUPING_DAY else table.c[_GROUP_COLUMNS[each]] for each in request.by
    ]
    groups = (table.c.currency, table.c.reused, *keys)
    query = sa.select(sa.func.count(), sa.func.sum(table.c.charged), sa.func.sum(table.c.held), *groups)
    return query.where(*queries.conditions(table, request.filter)).group_by(*groups)


def summary(connection: sa.Connection, request: ledger_pb2.SummarizeRequest) -> SummarizeResponse:
    if not set(request.by) <= _GROUP_COLUMNS.keys() or len(set(request.by)) < len(request.by):
        raise InputError(
            "Group by day, provider, model, agent, job, project or person, and by each only once."
        )
    zone, found = clock.zone_named(request.time_zone), dict[tuple[str, ...], Subtotal]()

    def key_of(grouping: int, value: Any) -> str:
        if grouping == ledger_pb2.GROUPING_PROJECT:
            return tenancy.name_of_project(value)
        if grouping != ledger_pb2.GROUPING_DAY:
            return value or ""
        return datetime.fromtimestamp(value * _QUARTER_HOUR_SECONDS, zone).date().isoformat()

    for table in (each for each in _TABLES if queries.can_filter(each, request.filter)):
        for count, charged, held, currency, reused, *values in connection.execute(_sums(table, request)):
            keys = list(map(key_of, request.by, values))
            subtotal = found.setdefault((*keys, currency), Subtotal(keys=keys, currency=currency))
            if len(found) > _MAX_SUBTOTALS:
                raise InputError(
                    f"That is more than {_MAX_SUBTOTALS:,} groups. Group by less, or give a period."
                )
            if reused:
                subtotal.reused += count
            elif table is submissions:
                subtotal.purchases += count
            else:
                subtotal.model_calls += count
            subtotal.charged_micros += int(charged)
            subtotal.held_micros += int(held)
    return SummarizeResponse(subtotals=[found[key] for key in sorted(found)])
