"""Which runs are running, across all dispatchers. A tenure lasts while its dispatcher renews it.

The clock only keeps a second command out, and decides what is shown. What makes a takeover safe is the
epoch of the lanes' leases, which the tables and the ledger check at every write.
"""

import time

import sqlalchemy as sa

from counterfoil.errors import Conflict
from counterfoil.v1.dispatcher_pb2 import (
    RUN_STATUS_INTERRUPTED,
    RUN_STATUS_PLANNED,
    RUN_STATUS_RUNNING,
    RUN_STATUS_SEALED,
    Run,
)
from counterfoil.v1.runner_pb2 import Hello
from counterfoil_dispatcher import store
from counterfoil_dispatcher.store import tenures

SECONDS = 30.0


def _of(hello: Hello) -> sa.ColumnElement[bool]:
    own = (tenures.c.binding_id == hello.binding_id) & (tenures.c.dial == hello.dial)
    return own & (tenures.c.run_id == hello.run_id)


def running(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(tenures.c.run_id).where(tenures.c.expires_at > time.time())))


def as_it_is(run: Run, now_running: set[str]) -> Run:
    """RUNNING is never stored with a run: it would outlive a crash."""
    if run.status == RUN_STATUS_INTERRUPTED and run.run_id in now_running:
        run.status = RUN_STATUS_RUNNING
    return run


def take(connection: sa.Connection, hello: Hello) -> list[store.Lease]:
    """A runner that dials again has left its last dispatcher, so it need not wait for that one's tenure."""
    run = store.get_run(connection, hello.run_id)
    if run.status == RUN_STATUS_SEALED:
        raise Conflict(f"Run {run.run_id} is sealed, and is never started again. Start a new one.")
    if run.status == RUN_STATUS_PLANNED:
        raise Conflict(f"Run {run.run_id} is a dry run. Start a real one with: counterfoil run")
    of_run = tenures.c.run_id == run.run_id
    if held := connection.execute(sa.select(tenures).where(of_run)).first():
        same_command = held.binding_id == hello.binding_id
        if held.dial >= hello.dial if same_command else held.expires_at > time.time():
            raise Conflict(f"Run {run.run_id} is already running, under another command.")
    if run.pause_reason:
        run.pause_reason = ""
        store.save_run(connection, run)
    connection.execute(tenures.delete().where(of_run))
    own = {"binding_id": hello.binding_id, "dial": hello.dial, "expires_at": time.time() + SECONDS}
    connection.execute(tenures.insert().values(run_id=run.run_id, **own))
    return store.take_leases(connection, run.run_id)


def renew(connection: sa.Connection, hello: Hello) -> None:
    if not connection.execute(
        tenures.update().where(_of(hello)).values(expires_at=time.time() + SECONDS)
    ).rowcount:
        raise Conflict(f"Run {hello.run_id} has been taken over by another command.")


def give_up(connection: sa.Connection, hello: Hello) -> None:
    connection.execute(tenures.delete().where(_of(hello)))


def end_all(connection: sa.Connection) -> None:
    connection.execute(tenures.delete())
