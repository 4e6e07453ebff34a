"""All that differs between SQLite and PostgreSQL."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from counterfoil.errors import InputError

# A replica that is paused in a transaction would otherwise keep the write lock from all the others.
_IDLE_TRANSACTION_TIMEOUT = "-c idle_in_transaction_session_timeout=20s"
_CONNECTION_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}


def _tune_sqlite(connection: Any, _: Any) -> None:
    # The driver must leave BEGIN to us, or a writer could read before it holds the lock.
    connection.isolation_level = None
    for pragma in ("busy_timeout=20000", "journal_mode=WAL", "synchronous=FULL", "fullfsync=ON"):
        connection.execute(f"PRAGMA {pragma}")


class Engines:
    """Connections to one service's SQLite file, or to its schema in PostgreSQL."""

    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self._schema = f"counterfoil_{name}"
        self._sqlite = url.startswith("sqlite:///")
        if self._sqlite:
            # Not parsed as a URL: a folder's name may have "?" or "%" in it.
            location = sa.URL.create("sqlite", database=url.removeprefix("sqlite:///"))
            self._engine = sa.create_engine(location, hide_parameters=True)
            sa.event.listen(self._engine, "connect", _tune_sqlite)
        elif url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            self._engine = sa.create_engine(
                sa.make_url(url).set(drivername="postgresql+psycopg"),
                connect_args={
                    "options": f"-c search_path={self._schema} {_IDLE_TRANSACTION_TIMEOUT}",
                    **_CONNECTION_TIMEOUTS,
                },
                pool_pre_ping=True,
                hide_parameters=True,
            )
        else:
            raise InputError("The database must be sqlite:///FILE or postgresql://USER@HOST/NAME.")

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that holds the service's one write lock, across all of its processes."""
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(
                    f"SELECT pg_advisory_xact_lock({zlib.crc32(self._schema.encode())})"
                )
            yield connection

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            connection.exec_driver_sql("BEGIN" if self._sqlite else snapshot)
            yield connection

    def ensure_schema(self, connection: sa.Connection) -> None:
        if not self._sqlite:
            connection.execute(sa.schema.CreateSchema(self._schema, if_not_exists=True))

    def dispose(self) -> None:
        self._engine.dispose()
