"""A read cache and write-behind for one batch of operations, which on PostgreSQL halves the ledger's work.

The batch holds the write lock, so what it has read stays true until it changes that itself. Outside
`batched`, nothing is cached or deferred. Only the store may use this: a function that writes a cached table
must `invalidate` or `put`. `test_batch_cache.py` compares random batches with the same operations run one by
one without it, so a new operation or table belongs in that test.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")
_Writes = dict[sa.Executable, list[Mapping[str, Any]]]


@dataclass
class _Batch:
    rows_by_key: dict[str, dict[Hashable, Any]] = field(default_factory=lambda: defaultdict(dict))
    deferred: _Writes = field(default_factory=dict)
    queued: _Writes = field(default_factory=dict)
    sums: dict[tuple[sa.Executable, Hashable], dict[str, Any]] = field(default_factory=dict)

    def flush(self, connection: sa.Connection, *_: object) -> None:
        queued, self.queued = self.queued, {}
        # A row may be changed in the batch that adds it, and never the other way round.
        for statement in sorted(queued, key=lambda statement: statement.is_update):
            connection.execute(statement, queued[statement])


@contextmanager
def batched(connection: sa.Connection) -> Iterator[None]:
    """All of the block must commit or none of it, so it may have no savepoint."""
    batch = connection.info[_Batch] = _Batch()
    # Whatever else is asked of the database, it has had the queued writes first.
    sa.event.listen(connection, "before_execute", batch.flush)
    try:
        yield
    finally:
        sa.event.remove(connection, "before_execute", batch.flush)
        del connection.info[_Batch]
    batch.flush(connection)
    for statement, rows in batch.deferred.items():
        connection.execute(statement, rows)


def _cache_of(connection: sa.Connection, table: sa.Table) -> dict[Hashable, Any]:
    batch: _Batch | None = connection.info.get(_Batch)
    return batch.rows_by_key[table.name] if batch else {}


def cached(connection: sa.Connection, table: sa.Table, key: Hashable, read: Callable[[], T]) -> T:
    """Whoever changes the table must `invalidate` it, or `put` its new value."""
    rows_by_key: dict[Hashable, T] = _cache_of(connection, table)
    if key not in rows_by_key:
        rows_by_key[key] = read()
    return rows_by_key[key]


def put(connection: sa.Connection, table: sa.Table, key: Hashable, value: object) -> None:
    _cache_of(connection, table)[key] = value


def pop(connection: sa.Connection, table: sa.Table, key: Hashable) -> Any:
    """What was cached, or None. It is invalidated."""
    return _cache_of(connection, table).pop(key, None)


def invalidate(connection: sa.Connection, table: sa.Table) -> None:
    _cache_of(connection, table).clear()


def queue(connection: sa.Connection, statement: sa.Executable, row: Mapping[str, Any]) -> None:
    """Until the batch's next statement, so every read sees it. A run of them is sent together."""
    if batch := connection.info.get(_Batch):
        batch.queued.setdefault(statement, []).append(row)
    else:
        connection.execute(statement, row)


def defer(connection: sa.Connection, statement: sa.Executable, row: Mapping[str, Any]) -> None:
    """Until the batch ends, in the same transaction. No read in the batch will see it."""
    if batch := connection.info.get(_Batch):
        batch.deferred.setdefault(statement, []).append(row)
    else:
        connection.execute(statement, row)


def defer_sum(
    connection: sa.Connection, statement: sa.Executable, whose: dict[str, str], amounts: dict[str, int]
) -> None:
    """As `defer`, with one row for each `whose`, in which the amounts are added up."""
    batch: _Batch | None = connection.info.get(_Batch)
    sums, key = batch.sums if batch else {}, (statement, tuple(whose.values()))
    if key in sums:
        for name, amount in amounts.items():
            sums[key][name] += amount
    else:
        sums[key] = {**whose, **amounts}
        defer(connection, statement, sums[key])
