"""After a restore: takes back what the change log proves, and freezes what it concerns until a review."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import sqlalchemy as sa
from google.protobuf.timestamp_pb2 import Timestamp

from counterfoil import clock
from counterfoil.identity import random_id
from counterfoil.money import format_money
from counterfoil.v1 import purchase_pb2
from counterfoil.v1.change_log_pb2 import ChangeSet
from counterfoil.v1.decisions import LIFT_TOKEN_LIMIT, PROMOTE_BASELINE, WITHDRAW
from counterfoil.v1.json_form import Record
from counterfoil.v1.ledger_pb2 import Authorization, Decision, Link, Permit, RecordedRequest, Session
from counterfoil.v1.purchase_pb2 import Freeze, ModelCall, Submission
from counterfoil.v1.spending import PaidRecord, request_of
from counterfoil_ledger import freezes, history, holds, model_calls
from counterfoil_ledger.rules import admission, states
from counterfoil_ledger.rules.validation import truncated
from counterfoil_ledger.store import (
    account_store,
    answer_store,
    changes,
    decision_store,
    freeze_store,
    model_call_store,
    session_store,
    submission_store,
    tables,
    tallies,
    traffic_store,
)

# These are in force through their own record, or through others that the log has.
_KEPT_DECISIONS = ("authorize", "resolve", "unfreeze", WITHDRAW, LIFT_TOKEN_LIMIT, PROMOTE_BASELINE)
# The dispatcher counts a trial's starts from its backup again, so what is taken back is of none of them.
_FORGOTTEN_START = 0


class LaterChanges:
    """The last form of each record that was written after `position`, up to `reached`."""

    def __init__(self, position: int, reached: int) -> None:
        self.position, self.reached = position, reached
        self.began: Timestamp | None = None
        self._seen: set[int] = set()
        # By table and id: the first and the last position, and the record at the last.
        self._records: dict[str, dict[str, tuple[int, int, bytes]]] = defaultdict(dict)

    def add(self, change_set: ChangeSet) -> None:
        """In any order, since replicas write their files side by side."""
        position = change_set.position
        if position <= self.position:
            return
        self._seen.add(position)
        if self.began is None or change_set.at.ToMicroseconds() < self.began.ToMicroseconds():
            self.began = change_set.at
        for change in change_set.changes:
            first, last, record = self._records[change.table].get(change.id, (position, 0, b""))
            if position > last:
                last, record = position, change.record
            self._records[change.table][change.id] = (min(first, position), last, record)

    @property
    def missing(self) -> int:
        return self.reached - self.position - len(self._seen)

    def find(self, table: str, record_id: str) -> bytes | None:
        found = self._records[table].get(record_id)
        return found[2] if found else None

    def all_of(self, table: sa.Table, kind: type[Record]) -> Iterator[Record]:
        """In the order in which they were first written."""
        ordered = sorted(self._records[table.name].values(), key=lambda each: each[0])
        return (kind.FromString(record) for _, _, record in ordered)


@dataclass
class _Findings:
    authorization_ids: set[str] = field(default_factory=set)
    purchases: int = 0
    model_calls: int = 0
    # By currency: charged or held.
    micros: Counter[str] = field(default_factory=Counter)
    # What is known to have happened, and could not be taken back.
    lost: list[str] = field(default_factory=list)


def _spent(record: PaidRecord) -> int:
    return record.charge_micros + record.held_micros


def _session_for(
    connection: sa.Connection, later: LaterChanges, record: PaidRecord, found: _Findings
) -> Session | None:
    """Ended, and marked as restored. None if it or its authorization is missing, so the record is lost."""
    known = session_store.find(connection, record.session_id)
    logged = later.find(tables.sessions.name, record.session_id)
    session = known.session if known else Session.FromString(logged) if logged else None
    is_funded = not _spent(record) or account_store.find_authorization(connection, record.authorization_id)
    if session is None or not is_funded:
        found.lost.append(f"{record.id} ({format_money(_spent(record), request_of(record).currency)})")
        return None
    session.restored, now = True, clock.now().timestamp()
    session_store.save_open(connection, session, now)
    session_store.end(connection, session, now - session.ack_drain_seconds)
    session.start, session.case_id = _FORGOTTEN_START, record.case_id
    return session


def _book(connection: sa.Connection, record: PaidRecord, earlier: PaidRecord, found: _Findings) -> None:
    holds.take_back(connection, record, earlier)
    found.authorization_ids.add(record.authorization_id)
    found.micros[request_of(record).currency] += _spent(record) - _spent(earlier)


def _add_submission(connection: sa.Connection, session: Session, submission: Submission, nonce: str) -> None:
    if submission.permit_id:
        item = Permit(case_id=submission.case_id, item_id=submission.item_id)
        if admission.slot_after(submission_store.last_try(connection, session, item)).is_new:
            tallies.slots(submission, submission.request.kind, submission.pool).add(connection, 1)
    else:
        answer_store.record_answer(connection, session, submission)
    # Its item's turn is taken again, and that repeat is not the agent's doing.
    if submission.permit_id or submission.delivery == purchase_pb2.DELIVERY_AWAITED:
        submission.delivery = purchase_pb2.DELIVERY_ABANDONED
    submission_store.add(connection, submission, nonce, 0.0)


def _take_back_submission(
    connection: sa.Connection, later: LaterChanges, submission: Submission, found: _Findings
) -> None:
    if (session := _session_for(connection, later, submission, found)) is None:
        return
    earlier = submission_store.find(connection, submission.id) or Submission()
    submission.caller_start = earlier.caller_start if earlier.id else _FORGOTTEN_START
    if earlier.id:
        submission_store.save(connection, submission)
    else:
        nonce = later.find(changes.NONCES, submission.id)
        _add_submission(connection, session, submission, nonce.decode() if nonce else submission.id)
        found.purchases += 1
    _book(connection, submission, earlier, found)
    if submission.state == earlier.state:
        return
    if submission.state == states.NOT_SENT and submission.pool:
        tallies.slots(submission, submission.request.kind, submission.pool).add(connection, -1)
    if submission.state == states.UNKNOWN and not states.is_written_off(submission):
        # The sweep that opens such a freeze is not logged.
        freezes.apply(connection, submission, states.Freezes.UNTIL_EVIDENCE)


def _take_back_call(
    connection: sa.Connection, later: LaterChanges, call: ModelCall, found: _Findings
) -> None:
    if (session := _session_for(connection, later, call, found)) is None:
        return
    earlier = model_call_store.find_call(connection, call.id) or ModelCall()
    call.start = earlier.start if earlier.id else _FORGOTTEN_START
    if earlier.id:
        model_call_store.save_call(connection, call)
    else:
        model_call_store.add_call(connection, call)
        found.model_calls += 1
        if request := later.find(tables.recorded_calls.name, call.id):
            model_call_store.add_recording(connection, session, RecordedRequest.FromString(request), call.id)
    if call.is_answer and not call.cut_short:
        model_call_store.mark_answered(connection, call.id)
    model_calls.recount_from(connection, call, earlier)
    _book(connection, call, earlier, found)


def _take_back_all(connection: sa.Connection, later: LaterChanges) -> _Findings:
    found = _Findings()
    for authorization in later.all_of(tables.authorizations, Authorization):
        account_store.save_authorization(connection, authorization)
    for decision in later.all_of(tables.decisions, Decision):
        if decision.kind in _KEPT_DECISIONS:
            decision_store.add(connection, decision, "")
        else:
            found.lost.append(f"the decision of {decision.decided_by} that {decision.summary}")
    for freeze in later.all_of(tables.freezes, Freeze):
        freeze_store.add(connection, freeze)
        if freeze.HasField("closed_at"):
            freeze_store.save_closed(connection, freeze)
    for link in later.all_of(tables.links, Link):
        traffic_store.save_link(connection, link)
    for submission in later.all_of(tables.submissions, Submission):
        _take_back_submission(connection, later, submission, found)
    for call in later.all_of(tables.model_calls, ModelCall):
        _take_back_call(connection, later, call, found)
    return found


def _describe(later: LaterChanges, found: _Findings) -> str:
    when = f" of before {clock.format_time(later.began)}" if later.began else ""
    sentences = [f"{freezes.RESTORED}{when}"]
    if found.authorization_ids:
        amounts = " and ".join(format_money(micros, currency) for currency, micros in found.micros.items())
        sentences.append(
            f"Recovered from its change log: purchases {found.purchases:,}, "
            f"model calls {found.model_calls:,}, in all {amounts}"
        )
    if found.lost:
        sentences.append(truncated(f"Not recovered ({len(found.lost):,}): {'; '.join(found.lost)}", 2000))
    if later.missing:
        sentences.append(
            f"The log lacks {later.missing:,} of its later transactions, so purchases may be missing, and a "
            "resumed run would buy them again. Find them with `counterfoil ledger audit`"
        )
    return ". ".join(sentences)


def take_back(connection: sa.Connection, later: LaterChanges) -> Freeze | None:
    """None if there is nothing to review, or if another replica has done it."""
    if tallies.POSITION.read(connection) != later.position:
        return None
    tallies.POSITION.add(connection, later.reached - later.position)
    found = _take_back_all(connection, later)
    # Nobody can tell whom the missing parts concern.
    stops_all = bool(later.missing or found.lost)
    if not (stops_all or found.authorization_ids):
        return None
    freeze = Freeze(
        id=random_id("frz"),
        scope=freezes.RESTORE_SCOPE,
        cause=purchase_pb2.FREEZE_CAUSE_RESTORE,
        authorization_ids=[] if stops_all else sorted(found.authorization_ids),
        detail=_describe(later, found),
        opened_at=clock.stamp(),
    )
    freeze_store.add(connection, freeze)
    history.append(connection, freezes.subject_of(connection, freeze), "frozen", freeze.detail)
    return freeze
