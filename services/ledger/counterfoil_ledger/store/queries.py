"""Statement builders and filters that several tables share."""

from typing import Any

import sqlalchemy as sa

from counterfoil.errors import InputError
from counterfoil.serving.db.paging import page_of
from counterfoil.serving.db.projects import visible
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil.v1.json_form import Record
from counterfoil.v1.spending import PaidRecord, request_of

# For the fields of a filter that have no column of their own name.
_FILTER_COLUMNS = {
    "states": "state",
    "task_ids": "task_id",
    "holding": "held",
    "since": "created_at",
    "until": "created_at",
    "search": "model",
}
_SEARCHED = ("id", "task_id", "model", "agent_id", "run_id", "case_id", "prompt")


def matches(table: sa.Table, *columns: str) -> sa.ColumnElement[bool]:
    """Each column equals the parameter of its name."""
    return sa.and_(*(table.c[column] == sa.bindparam(column) for column in columns))


def among(column: sa.Column[str], name: str) -> sa.ColumnElement[bool]:
    return column.in_(sa.bindparam(name, expanding=True))


def records(table: sa.Table, *columns: str) -> sa.Select[Any]:
    return sa.select(table.c.record).where(matches(table, *columns))


def update_by_id(table: sa.Table) -> sa.Update:
    """Sets the columns that it is given, in the row whose id is `which`."""
    return table.update().where(table.c.id == sa.bindparam("which"))


def upsert(table: sa.Table, change: str = "") -> sa.TextClause:
    """SQLite and PostgreSQL write this alike, though SQLAlchemy has no one construct for both."""
    columns = [column for column in table.c if column.name != "sequence"]
    unique = (c for c in table.constraints if isinstance(c, sa.UniqueConstraint))
    key = next(unique, table.primary_key).columns.keys()
    return sa.text(
        f"INSERT INTO {table.name} ({', '.join(column.name for column in columns)}) "
        f"VALUES ({', '.join(':' + column.name for column in columns)}) "
        f"ON CONFLICT ({', '.join(key)}) DO {f'UPDATE SET {change}' if change else 'NOTHING'}"
    ).bindparams(*(sa.bindparam(column.name, type_=column.type) for column in columns))


def one_record(
    connection: sa.Connection, kind: type[Record], query: sa.Executable, /, **values: object
) -> Record | None:
    record = connection.scalar(query, values)
    return None if record is None else kind.FromString(record)


def all_records(
    connection: sa.Connection, kind: type[Record], query: sa.Executable, /, **values: object
) -> list[Record]:
    return [kind.FromString(record) for record in connection.scalars(query, values)]


def searchable(text: str) -> str:
    return " ".join(text.replace("\0", " ").casefold().split())


def _has_text(table: sa.Table, text: str) -> sa.ColumnElement[bool]:
    columns = [sa.type_coerce(table.c[name], sa.Text) for name in _SEARCHED if name in table.c]
    return sa.or_(*(sa.func.lower(column).contains(searchable(text), autoescape=True) for column in columns))


def _column_for(table: sa.Table, field_name: str) -> sa.Column[Any] | None:
    return table.c.get(_FILTER_COLUMNS.get(field_name, field_name))


def can_filter(table: sa.Table, wanted: ledger_pb2.Filter) -> bool:
    return all(_column_for(table, field.name) is not None for field, _ in wanted.ListFields())


def conditions(table: sa.Table, wanted: ledger_pb2.Filter) -> list[sa.ColumnElement[bool]]:
    found = [visible(table)]
    for field, value in wanted.ListFields():
        if (column := _column_for(table, field.name)) is None:
            raise InputError(f"The filter's {field.name} does not apply to {table.name.replace('_', ' ')}.")
        match field.name:
            case "holding":
                # Written out, so that the planner sees that the partial index applies.
                found.append(column > sa.literal_column("0"))
            case "states" | "task_ids":
                found.append(column.in_(list(value)))
            case "since":
                found.append(column >= value.ToMicroseconds())
            case "until":
                found.append(column < value.ToMicroseconds())
            case "search":
                found.append(_has_text(table, value))
            case _:
                found.append(column == value)
    return found


def filtered(
    connection: sa.Connection,
    kind: type[Record],
    table: sa.Table,
    wanted: ledger_pb2.Filter,
    page: ledger_pb2.Page,
    *more: sa.ColumnElement[bool],
) -> tuple[list[Record], str]:
    few = bool(wanted.run_id and wanted.agent_id and wanted.case_id)
    rows, token = page_of(connection, table, [*conditions(table, wanted), *more], page, few=few)
    return [kind.FromString(record) for _, record in rows], token


def lane_row(record: purchase_pb2.Refusal | purchase_pb2.ModelCall | purchase_pb2.Visit) -> dict[str, object]:
    names = ("id", "run_id", "agent_id", "repetition", "case_id", "session_id", "project")
    return {name: getattr(record, name) for name in names} | {"record": record.SerializeToString()}


def spending_row(record: PaidRecord) -> dict[str, object]:
    about = request_of(record)
    return {
        "created_at": record.created_at.ToMicroseconds(),
        "provider": about.provider,
        "model": about.model,
        "currency": about.currency,
        "reused": record.HasField("reused_from"),
        "person": record.person or None,
    }
