"""Reads a table's records a page at a time, within a number of rows and of bytes."""

from collections.abc import Sequence

import sqlalchemy as sa

from counterfoil.errors import InputError
from counterfoil.v1.ledger_pb2 import Page

MAX_PAGE = 500
# A page also ends here, so that unusually large records never make it too big to send.
_MAX_PAGE_BYTES = 8 << 20

# Sequence numbers with their records, and the token of the next page if there is one.
Rows = tuple[list[tuple[int, bytes]], str]


def page_size(page: Page) -> int:
    return page.size if 0 < page.size < MAX_PAGE else MAX_PAGE


def first_rows(connection: sa.Connection, query: sa.Select[int, bytes], size: int = MAX_PAGE) -> Rows:
    rows: list[tuple[int, bytes]] = []
    bytes_left = _MAX_PAGE_BYTES
    for sequence, record in connection.execute(query.limit(size + 1)).all():
        bytes_left -= len(record)
        if len(rows) == size or (rows and bytes_left < 0):
            return rows, str(rows[-1][0])
        rows.append((sequence, record))
    return rows, ""


def page_of(
    connection: sa.Connection,
    table: sa.Table,
    where: Sequence[sa.ColumnElement[bool]],
    page: Page,
    *,
    few: bool = False,
) -> Rows:
    if page.token and not (page.token.isascii() and page.token.isdigit() and len(page.token) < 19):
        raise InputError("The page token is not one that this service gave out.")
    # Where few rows match, sorting by an expression keeps the planner from walking the whole run in order.
    order = table.c.sequence + sa.literal_column("0") if few else table.c.sequence
    query = sa.select(table.c.sequence, table.c.record).where(*where)
    query = query.order_by(order.desc() if page.newest_first else order)
    if page.token:
        # It may be too large for the column's own type.
        last = sa.literal(int(page.token), sa.BigInteger)
        query = query.where(order < last if page.newest_first else order > last)
    return first_rows(connection, query, page_size(page))
