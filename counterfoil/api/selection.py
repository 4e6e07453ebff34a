"""Which of the ledger's records a caller means."""

from datetime import date, datetime, time, timedelta, tzinfo

from typing_extensions import TypedDict

from counterfoil import clock
from counterfoil.api.run_reference import RunRef, run_id_of
from counterfoil.clock import Period
from counterfoil.errors import InputError
from counterfoil.v1.ledger_pb2 import Filter
from counterfoil.v1.names import name_of, value_of
from counterfoil.v1.purchase_pb2 import SubmissionState

# A day or a moment, or either as ISO 8601 text.
When = str | date | datetime | None


class Selection(TypedDict, total=False):
    """Every one that is given must match."""

    # A run's result or id, or a guard job's name.
    run: RunRef
    agent: str
    provider: str
    model: str
    # A piece of an id, a task's id, a model, an agent, a run, a case or a prompt.
    search: str
    # Only purchases in this state, such as UNKNOWN.
    state: str
    # Only those that still hold money.
    holding: bool
    # Both days are included. A moment is included as `since`, and left out as `until`.
    since: When
    until: When
    # Of those days and moments, such as America/New_York. By default, UTC.
    timezone: str


def _parsed(option: str, given: str | date) -> date:
    try:
        if isinstance(given, str):
            given = date.fromisoformat(given) if len(given) <= 10 else datetime.fromisoformat(given)
        if given.year in clock.YEARS:
            return given
    except ValueError:
        pass
    shown = given if str(given).isprintable() else repr(given)
    raise InputError(f"{option}: {shown!s} is no date. Write it as 2026-01-31, or as 2026-01-31T14:30.")


def _moment(option: str, given: When, zone: tzinfo, *, is_end: bool) -> datetime | None:
    if not given:
        return None
    when = _parsed(option, given)
    if isinstance(when, datetime):
        return when.replace(tzinfo=when.tzinfo or zone)
    return datetime.combine(when + timedelta(days=is_end), time(), zone)


def period_of(selection: Selection) -> Period:
    zone, since, until = (
        clock.zone_named(selection.get("timezone", "")),
        selection.get("since"),
        selection.get("until"),
    )
    start, end = _moment("--since", since, zone, is_end=False), _moment("--until", until, zone, is_end=True)
    if start and end and end <= start:
        raise InputError(f"--until {until} is not after --since {since}.")
    return Period(start, end)


def filter_for(period: Period) -> Filter:
    since, until = (clock.stamp(each) if each else None for each in (period.start, period.end))
    return Filter(since=since, until=until)


def filter_of(selection: Selection) -> Filter:
    if unknown := selection.keys() - Selection.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} is none of {', '.join(Selection.__annotations__)}.")
    wanted = filter_for(period_of(selection))
    run = selection.get("run", "")
    # Text may be a guard job's name, so it is not read as a path.
    wanted.run_id = run if isinstance(run, str) else run_id_of(run)
    wanted.agent_id = selection.get("agent", "")
    wanted.provider, wanted.model = selection.get("provider", ""), selection.get("model", "")
    wanted.search, wanted.holding = selection.get("search", "").strip(), selection.get("holding", False)
    if state := selection.get("state"):
        states = [name_of(SubmissionState, each) for each in SubmissionState.values() if each]
        if state.upper() not in states:
            raise InputError(f"{state!r} is no state of a purchase. They are {', '.join(states)}.")
        wanted.states.append(value_of(SubmissionState, state))
    return wanted
