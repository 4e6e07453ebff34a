"""Authorizations, their running totals, and the history that explains those."""

import sqlalchemy as sa

from counterfoil import clock, tenancy
from counterfoil.serving.db.paging import page_of
from counterfoil.serving.db.projects import visible
from counterfoil.v1 import ledger_pb2
from counterfoil.v1.ledger_pb2 import Account, Authorization, Entry
from counterfoil_ledger.rules.admission import Funds, agent_cap
from counterfoil_ledger.rules.session_state import is_open_trial
from counterfoil_ledger.store import batch_cache, budget_store, changes, decision_store, queries, tallies
from counterfoil_ledger.store.tables import accounts, authorizations, entries

_TOTAL_ACCOUNT = ""
_BOTH = sa.and_(
    accounts.c.authorization_id == sa.bindparam("authorization"),
    accounts.c.agent_id.in_([sa.literal_column("''"), sa.bindparam("agent", type_=accounts.c.agent_id.type)]),
)
_FUNDS = (
    sa.select(authorizations.c.record, accounts.c.held, accounts.c.charged)
    .join_from(accounts, authorizations, authorizations.c.id == accounts.c.authorization_id)
    .where(_BOTH)
    .order_by(accounts.c.agent_id)
)
_BOOK = (
    accounts.update()
    .where(_BOTH)
    .values(
        held=accounts.c.held + sa.bindparam("to_hold"), charged=accounts.c.charged + sa.bindparam("to_charge")
    )
)
_ACCOUNT = sa.select(accounts.c.held, accounts.c.charged).where(
    queries.matches(accounts, "authorization_id", "agent_id")
)
_OPEN_ACCOUNT = queries.upsert(accounts)
_AUTHORIZATION = queries.records(authorizations, "id")
_ENTER = entries.insert().inline()


def find_authorization(connection: sa.Connection, authorization_id: str) -> Authorization | None:
    return queries.one_record(connection, Authorization, _AUTHORIZATION, id=authorization_id)


def list_authorizations(connection: sa.Connection, subject: str) -> list[Authorization]:
    """The one of that subject in the call's own project, or with no subject all that it may see."""
    query = (
        sa.select(authorizations.c.record).where(visible(authorizations)).order_by(authorizations.c.sequence)
    )
    if subject:
        project = tenancy.own_project()
        query = query.where(
            authorizations.c.subject == tenancy.qualified(subject, project),
            authorizations.c.project == project,
        )
    return queries.all_records(connection, Authorization, query)


def page_of_balances(
    connection: sa.Connection, kind: str, page: ledger_pb2.Page
) -> ledger_pb2.GetBalancesResponse:
    of_kind = sa.type_coerce(authorizations.c.subject, sa.Text).startswith(f"{kind}:", autoescape=True)
    rows, token = page_of(connection, authorizations, [of_kind, visible(authorizations)], page)
    balances = [balance_of(connection, Authorization.FromString(record)) for _, record in rows]
    for balance in balances:
        if decision := decision_store.find(connection, balance.authorization.decision_id):
            balance.authorized_at.CopyFrom(decision.decided_at)
    return ledger_pb2.GetBalancesResponse(balances=balances, next_token=token)


def save_authorization(connection: sa.Connection, authorization: Authorization) -> None:
    record = authorization.SerializeToString()
    changes.note(connection, authorizations.name, authorization.id, record)
    changed = connection.execute(
        queries.update_by_id(authorizations), {"which": authorization.id, "record": record}
    )
    if not changed.rowcount:
        connection.execute(
            authorizations.insert().values(
                id=authorization.id,
                subject=tenancy.qualified(authorization.subject, authorization.project),
                project=authorization.project,
                record=record,
            )
        )
    empty = {"authorization_id": authorization.id, "held": 0, "charged": 0}
    connection.execute(
        _OPEN_ACCOUNT, [empty | {"agent_id": a} for a in (_TOTAL_ACCOUNT, *authorization.participants)]
    )


def _deferred_amounts(connection: sa.Connection, authorization_id: str, agent_id: str) -> Account:
    """What this batch has entered so far. It reaches the account's row when the batch ends."""
    return batch_cache.cached(connection, entries, (authorization_id, agent_id), Account)


def _authorization_and_accounts(
    connection: sa.Connection, authorization_id: str, agent_id: str
) -> tuple[Authorization | None, list[Account]]:
    """The whole authorization's account comes first and then the agent's, as far as they exist."""
    whose = {"authorization": authorization_id, "agent": agent_id}
    rows = batch_cache.cached(
        connection, accounts, (authorization_id, agent_id), lambda: connection.execute(_FUNDS, whose).all()
    )
    found = []
    for owner, (_, held, charged) in zip((_TOTAL_ACCOUNT, agent_id), rows, strict=False):
        deferred = _deferred_amounts(connection, authorization_id, owner)
        held, charged = held + deferred.held_micros, charged + deferred.charged_micros
        found.append(Account(agent_id=owner, held_micros=held, charged_micros=charged))
    return Authorization.FromString(rows[0].record) if rows else None, found


def funds_of(connection: sa.Connection, session: ledger_pb2.Session) -> Funds | None:
    """None unless the session's agent is a participant of its authorization."""
    authorization, found = _authorization_and_accounts(connection, session.authorization_id, session.agent_id)
    if authorization is None or len(found) != 2:
        return None
    in_trial = tallies.trial_micros(session.id).read(connection) if is_open_trial(session) else 0
    return Funds(
        authorization,
        total=found[0],
        own=found[1],
        trial_micros=in_trial,
        shared=budget_store.balances_for(connection, session),
    )


def common_funds(connection: sa.Connection, session: ledger_pb2.Session) -> Funds | None:
    """For a caller that has no share."""
    authorization, found = _authorization_and_accounts(connection, session.authorization_id, _TOTAL_ACCOUNT)
    if authorization is None:
        return None
    return Funds(authorization, found[0], own=None, shared=budget_store.balances_for(connection, session))


def balance_of(connection: sa.Connection, authorization: Authorization) -> ledger_pb2.Balance:
    def account(agent_id: str, cap: int) -> Account:
        row = connection.execute(_ACCOUNT, {"authorization_id": authorization.id, "agent_id": agent_id}).one()
        return Account(agent_id=agent_id, cap_micros=cap, held_micros=row.held, charged_micros=row.charged)

    return ledger_pb2.Balance(
        authorization=authorization,
        total=account(_TOTAL_ACCOUNT, authorization.total_micros),
        agents=[account(agent_id, agent_cap(authorization)) for agent_id in authorization.participants],
    )


def append_entry(connection: sa.Connection, entry: Entry, trial_id: str = "") -> None:
    """Appends to the history. It is the only way to change a balance, so the two always agree.

    `trial_id` is the session of the open trial whose allowance the amounts count toward.
    """
    if trial_id:
        tallies.trial_micros(trial_id).add(connection, entry.held_micros + entry.charged_micros)
    entry.at.CopyFrom(clock.stamp())
    batch_cache.defer(
        connection,
        _ENTER,
        {"subject_id": entry.subject_id, "project": entry.project, "record": entry.SerializeToString()},
    )
    if entry.held_micros or entry.charged_micros:
        whose = {"authorization": entry.authorization_id, "agent": entry.agent_id}
        amounts = {"to_hold": entry.held_micros, "to_charge": entry.charged_micros}
        batch_cache.defer_sum(connection, _BOOK, whose, amounts)
        for owner in {_TOTAL_ACCOUNT, entry.agent_id}:
            deferred = _deferred_amounts(connection, entry.authorization_id, owner)
            deferred.held_micros += entry.held_micros
            deferred.charged_micros += entry.charged_micros


def _entry(sequence: int, record: bytes) -> Entry:
    entry = Entry.FromString(record)
    entry.sequence = sequence
    return entry


def history_of(connection: sa.Connection, subject_id: str) -> list[Entry]:
    query = sa.select(entries.c.sequence, entries.c.record).where(entries.c.subject_id == subject_id)
    return [_entry(*row) for row in connection.execute(query.order_by(entries.c.sequence))]


def list_entries(connection: sa.Connection, page: ledger_pb2.Page) -> ledger_pb2.ListEntriesResponse:
    rows, token = page_of(connection, entries, [visible(entries)], page)
    return ledger_pb2.ListEntriesResponse(entries=[_entry(*row) for row in rows], next_token=token)
