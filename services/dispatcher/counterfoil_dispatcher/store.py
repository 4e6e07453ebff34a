"""The dispatcher's tables. A lane's epoch is a fencing token: only its latest lease can write to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from counterfoil import tenancy
from counterfoil.errors import Conflict, InputError, NotFound
from counterfoil.serving.db.projects import project_column, visible
from counterfoil.v1.dispatcher_pb2 import (
    RUN_STATUS_NOT_STARTED,
    RUN_STATUS_PLANNED,
    Lane,
    Run,
    Seal,
    Workflow,
)
from counterfoil.v1.run_pb2 import Event
from counterfoil.v1.run_terms import REPAIR_DELTA

metadata = sa.MetaData()

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("sequence", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False, unique=True),
    sa.Column("key", sa.Text, nullable=False, unique=True),
    # The run whose remainder it takes over. Two could buy the same item, each with the same last slot.
    sa.Column("repairs", sa.Text, unique=True),
    project_column(),
    sa.Column("record", sa.LargeBinary, nullable=False),
)
lanes = sa.Table(
    "lanes",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("agent_id", sa.Text, primary_key=True),
    sa.Column("repetition", sa.Integer, primary_key=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
)
# Which command each running run moves under. See run_leases.py.
run_leases = sa.Table(
    "tenures",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("binding_id", sa.Text, nullable=False),
    sa.Column("dial", sa.Integer, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)
# See run_queue.py.
queue = sa.Table(
    "queue",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("state", sa.Integer, nullable=False),
    sa.Column("on_deployment", sa.Boolean, nullable=False),
    sa.Column("claim_id", sa.Text, nullable=False),
    sa.Column("submitted_at", sa.Double, nullable=False),
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Column("claimed_at", sa.Double, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("queue_by_state", "state", "project"),
    sa.Index("queue_by_project", "project", "claimed_at"),
)
workflows = sa.Table(
    "workflows",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("agent_id", sa.Text, primary_key=True),
    sa.Column("repetition", sa.Integer, primary_key=True),
    sa.Column("workflow_id", sa.Text, primary_key=True),
    sa.Column("record", sa.LargeBinary, nullable=False),
)
events = sa.Table(
    "events",
    metadata,
    sa.Column("sequence", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("agent_id", sa.Text, nullable=False),
    sa.Column("repetition", sa.Integer, nullable=False),
    sa.Column("case_id", sa.Text, nullable=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("events_by_run", "run_id", "sequence"),
    sa.Index("events_by_lane", "run_id", "agent_id", "repetition", "case_id"),
)

_EVENTS_PER_PAGE = 1000
_UNSTARTED = (RUN_STATUS_PLANNED, RUN_STATUS_NOT_STARTED)


@dataclass(frozen=True)
class Lease:
    lane: Lane
    epoch: int


def _key(lane: Lane) -> dict[str, object]:
    return {"run_id": lane.run_id, "agent_id": lane.agent_id, "repetition": lane.repetition}


def _where_lane(table: sa.Table, lane: Lane) -> sa.ColumnElement[bool]:
    return sa.and_(*(table.c[name] == value for name, value in _key(lane).items()))


def _matching(table: sa.Table, *names: str) -> list[sa.ColumnElement[bool]]:
    return [
        table.c[name] == sa.bindparam(f"its_{name}") for name in ("run_id", "agent_id", "repetition", *names)
    ]


def _bound(lane: Lane, **more: str) -> dict[str, object]:
    return {f"its_{name}": value for name, value in (_key(lane) | more).items()}


# Every step of every trial runs these, and building a statement takes longer than running it.
_EPOCH = sa.select(lanes.c.epoch).where(*_matching(lanes))
_SAVE_WORKFLOW = workflows.update().where(*_matching(workflows, "workflow_id"))
_ADD_WORKFLOW, _ADD_EVENTS = workflows.insert(), events.insert()
_EVENTS_OF_CASE = sa.select(events).where(*_matching(events, "case_id")).order_by(events.c.sequence)


def run_by_key(connection: sa.Connection, key: str) -> Run | None:
    """Each project has keys of its own. A call that names none gets the newest run of any."""
    own_key = sa.case((runs.c.project == "", key), else_=f"{key}@" + runs.c.project)
    project = tenancy.current().project
    query = sa.select(runs.c.record).where(
        runs.c.key == (own_key if project is None else tenancy.qualified(key, project)), visible(runs)
    )
    record = connection.scalar(query.order_by(runs.c.sequence.desc()).limit(1))
    return Run.FromString(record) if record else None


def require_unrepaired(connection: sa.Connection, run_id: str) -> None:
    if repair := connection.scalar(sa.select(runs.c.run_id).where(runs.c.repairs == run_id)):
        raise Conflict(
            f"Run {run_id} has already been repaired, by {repair}, which has what is left of it.\n"
            f"Go on from there: counterfoil repair {repair}"
        )


def add_run(connection: sa.Connection, key: str, run: Run, run_lanes: list[Lane]) -> Run:
    """The run, or the one that this key has already made. It takes the place of one that was only queued."""
    if earlier := run_by_key(connection, key):
        if earlier.status != RUN_STATUS_NOT_STARTED:
            return earlier
        connection.execute(runs.delete().where(runs.c.run_id == earlier.run_id))
    repairs = run.parent_run_id if run.kind == REPAIR_DELTA and run.status not in _UNSTARTED else None
    if repairs:
        require_unrepaired(connection, repairs)
    connection.execute(
        runs.insert().values(
            run_id=run.run_id,
            key=tenancy.qualified(key, run.project),
            project=run.project,
            repairs=repairs,
            record=run.SerializeToString(),
        )
    )
    if rows := [_key(lane) | {"epoch": 0, "record": lane.SerializeToString()} for lane in run_lanes]:
        connection.execute(lanes.insert(), rows)
    return run


def get_run(connection: sa.Connection, run_id: str) -> Run:
    """By its id, or by a prefix that no other id has."""
    query = sa.select(runs.c.record).where(visible(runs))
    found = connection.scalars(query.where(runs.c.run_id == run_id)).all() or (
        connection.scalars(query.where(runs.c.run_id.startswith(run_id, autoescape=True)).limit(2)).all()
    )
    if len(found) != 1:
        problem = "More than one run starts with" if found else "There is no run"
        raise NotFound(f"{problem} {run_id!r}. List them with: counterfoil runs")
    return Run.FromString(found[0])


def save_run(connection: sa.Connection, run: Run) -> None:
    connection.execute(
        runs.update().where(runs.c.run_id == run.run_id).values(record=run.SerializeToString())
    )


def pause_run(connection: sa.Connection, lease: Lease, reason: str) -> None:
    _check_epoch(connection, lease)
    run = get_run(connection, lease.lane.run_id)
    run.pause_reason = reason
    save_run(connection, run)


def newest_runs(connection: sa.Connection, limit: int, token: str) -> tuple[list[Run], str]:
    """A page, and the token of the next."""
    query = sa.select(runs.c.sequence, runs.c.record).where(visible(runs)).order_by(runs.c.sequence.desc())
    if token:
        if not (token.isascii() and token.isdigit() and len(token) < 10):
            raise InputError(f"{token[:40]!r} is not the token of a page of runs.")
        query = query.where(runs.c.sequence < int(token))
    rows = connection.execute(query.limit(limit + 1 if limit > 0 else None)).all()
    page = rows[:limit] if limit > 0 else rows
    next_token = str(page[-1].sequence) if len(rows) > len(page) else ""
    return [Run.FromString(row.record) for row in page], next_token


def lanes_of(connection: sa.Connection, run_id: str) -> list[Lease]:
    query = sa.select(lanes).where(lanes.c.run_id == run_id)
    found = [Lease(Lane.FromString(row.record), row.epoch) for row in connection.execute(query)]
    return sorted(found, key=lambda lease: (lease.lane.agent_id, lease.lane.repetition))


def take_leases(connection: sa.Connection, run_id: str) -> list[Lease]:
    """Takes the run's lanes over. Whoever had them before can write no more."""
    connection.execute(lanes.update().where(lanes.c.run_id == run_id).values(epoch=lanes.c.epoch + 1))
    return lanes_of(connection, run_id)


def _check_epoch(connection: sa.Connection, lease: Lease) -> None:
    if connection.scalar(_EPOCH, _bound(lease.lane)) != lease.epoch:
        raise Conflict(f"Run {lease.lane.run_id} has been taken over by another command.")


def _add_events(connection: sa.Connection, lane: Lane, new_events: Iterable[Event]) -> None:
    if rows := [
        _key(lane) | {"case_id": each.case_id, "record": each.SerializeToString()} for each in new_events
    ]:
        connection.execute(_ADD_EVENTS, rows)


def save_lane(connection: sa.Connection, lease: Lease, new_events: Iterable[Event] = ()) -> None:
    _check_epoch(connection, lease)
    connection.execute(
        lanes.update().where(_where_lane(lanes, lease.lane)).values(record=lease.lane.SerializeToString())
    )
    _add_events(connection, lease.lane, new_events)


def workflows_of(connection: sa.Connection, lane: Lane) -> dict[str, Workflow]:
    rows = connection.execute(sa.select(workflows).where(_where_lane(workflows, lane)))
    return {row.workflow_id: Workflow.FromString(row.record) for row in rows}


def seals_of(connection: sa.Connection, lane: Lane) -> Iterator[Seal]:
    """Of its open cases. Each is a copy, so that thousands of them do not keep their workflows in memory."""
    query = (
        sa.select(workflows.c.record).where(_where_lane(workflows, lane)).order_by(workflows.c.workflow_id)
    )
    for record in connection.scalars(query):
        yield Seal.FromString(Workflow.FromString(record).seal.SerializeToString())


def workflows_in(
    connection: sa.Connection, run_id: str, **matching: Sequence[str | int]
) -> list[tuple[str, int, Workflow]]:
    """Each with its participant and repetition. An empty list matches any."""
    wanted = (workflows.c[name].in_(list(values)) for name, values in matching.items() if values)
    rows = connection.execute(sa.select(workflows).where(workflows.c.run_id == run_id, *wanted))
    return [(row.agent_id, row.repetition, Workflow.FromString(row.record)) for row in rows]


def save_workflow(
    connection: sa.Connection, lease: Lease, workflow: Workflow, new_events: Iterable[Event]
) -> None:
    _check_epoch(connection, lease)
    record = {"record": workflow.SerializeToString()}
    if not connection.execute(_SAVE_WORKFLOW, record | _bound(lease.lane, workflow_id=workflow.id)).rowcount:
        connection.execute(_ADD_WORKFLOW, record | _key(lease.lane) | {"workflow_id": workflow.id})
    _add_events(connection, lease.lane, new_events)


def _events(rows: Iterable[sa.Row[Any]]) -> list[Event]:
    found = []
    for row in rows:
        found.append(Event.FromString(row.record))
        found[-1].sequence = row.sequence
    return found


def events_after(connection: sa.Connection, run_id: str, sequence: int) -> list[Event]:
    later = sa.select(events).where(events.c.run_id == run_id, events.c.sequence > sequence)
    return _events(connection.execute(later.order_by(events.c.sequence).limit(_EVENTS_PER_PAGE)))


def events_of(connection: sa.Connection, lane: Lane, case_id: str = "") -> list[Event]:
    if case_id:
        return _events(connection.execute(_EVENTS_OF_CASE, _bound(lane, case_id=case_id)))
    return _events(
        connection.execute(sa.select(events).where(_where_lane(events, lane)).order_by(events.c.sequence))
    )
