"""Answers a purchase's claim: from an earlier submission, with a refusal, or with a grant and its hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from counterfoil import clock
from counterfoil.errors import InputError
from counterfoil.identity import random_id
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil.v1.ledger_pb2 import Claim, OperationResult, Permit, Session, Shared
from counterfoil.v1.names import name_of
from counterfoil.v1.purchase_pb2 import HostSubmission, Refusal, Submission
from counterfoil.v1.reuse import is_reused
from counterfoil.v1.run_terms import HOST_CONTROLLED
from counterfoil_ledger import freezes, history, holds, permits, refusals, reuse, sessions
from counterfoil_ledger.rules import admission, repeats, states
from counterfoil_ledger.rules.session_state import (
    LivenessClock,
    SessionState,
    booked_to,
    has_earlier_start,
    is_open_trial,
)
from counterfoil_ledger.rules.validation import require, require_amounts, truncated
from counterfoil_ledger.store import account_store, answer_store, session_store, submission_store, tallies

# Requests that an agent makes at once arrive in any order, so a new one waits this long for the repeats.
_REORDER_WAIT_SECONDS = 3.0


def answer_claim(
    connection: sa.Connection, operation: ledger_pb2.Operation, liveness_clock: LivenessClock
) -> OperationResult:
    claim = operation.claim
    require(claim, "nonce", "sender_id", "session_id")
    require(claim.request, "provider", "kind", "fingerprint")
    require_amounts(claim.request, "hold_micros")
    if earlier := answer_store.for_nonce(connection, claim.nonce, refusals.id_for(claim.nonce)):
        if is_reused(earlier.granted):
            return _answer_with(earlier.granted)
        if earlier.HasField("granted") and earlier.granted.state != states.SENDING:
            return OperationResult(recorded=earlier.granted)
        return earlier
    claim.request.fingerprint = submission_store.fingerprint_of(connection, claim.request)
    new_claim = _NewClaim(
        connection,
        claim,
        session_store.get(connection, claim.session_id),
        liveness_clock,
        operation.traceparent,
    )
    if claim.retry_of and new_claim.is_superseded():
        # Only the sender was still waiting, so there is no agent's request to put on record.
        return OperationResult(refused=admission.session_ended(new_claim.session))
    if refused := sessions.check_may_spend(
        connection, new_claim.session_state, liveness_clock
    ) or _check_buyer(new_claim.session, claim):
        return new_claim.refuse(refused)
    if is_open_trial(new_claim.session):
        return new_claim.in_open_trial()
    if claim.HasField("host"):
        return new_claim.for_host(new_claim.session_state.permit)
    if new_claim.session.asks_first:
        answer_or_refusal = permits.answer_ask(
            connection, new_claim.session_state, claim.request, liveness_clock
        )
        if isinstance(answer_or_refusal, Refusal):
            return new_claim.refuse(answer_or_refusal)
        if not answer_or_refusal:
            return OperationResult(waiting=True)
    if new_claim.session.kind == ledger_pb2.SESSION_KIND_AGENT:
        return new_claim.under_permit(new_claim.session_state.permit)
    return new_claim.under_standing_permit()


@dataclass(frozen=True)
class _NewClaim:
    """One new claim, from the first rule to its answer."""

    connection: sa.Connection
    claim: Claim
    session_state: SessionState
    liveness_clock: LivenessClock
    traceparent: str

    @property
    def session(self) -> Session:
        return self.session_state.session

    def for_host(self, permit: Permit | None) -> OperationResult:
        tries = submission_store.tries(self.connection, self.session, permit) if permit else []
        if claimed := _already_claimed(tries, self.claim.host):
            return self._share(Shared(submission=claimed, why=ledger_pb2.SHARING_RETRY))
        return self.under_permit(permit)

    def under_permit(self, permit: Permit | None) -> OperationResult:
        connection, session, request = self.connection, self.session, self.claim.request
        case_id = permit.case_id if permit else session.case_id
        last = submission_store.last_try(connection, session, permit) if permit else None
        if (
            permit
            and last
            and last.state not in states.RETRYABLE
            and last.request.fingerprint == request.fingerprint
        ):
            shared = Shared(submission=last, why=repeats.under_permit(last, permit, self.claim.marked_retry))
            if last.state in states.LIVE:
                return self._share(shared)
            self._count(shared)
            return self.refuse(freezes.repeats_unknown(last, session, case_id))
        if duplicate := submission_store.unknown_duplicate(connection, request.fingerprint):
            return self.refuse(freezes.repeats_unknown(duplicate, session, case_id))
        if permit is None:
            return self.refuse(admission.no_permit())
        refused = admission.check_permit(permit, last, request) or permits.check_item(
            connection, session, permit, last
        )
        if refused:
            return self.refuse(refused)
        recorded = reuse.take_answer(connection, session, self.claim)
        if isinstance(recorded, OperationResult):
            return self._on_record(recorded)
        if not recorded and (unfunded := self._check_money()):
            return unfunded
        slot = admission.slot_after(last)
        if slot.is_new:
            tallies.slots(session, request.kind, slot.pool).add(connection, 1)
        item = Submission(
            id=random_id("sub"),
            case_id=permit.case_id,
            item_id=permit.item_id,
            attempt_id=_attempt_id(session.repetition, permit.attempt, last),
            permit_id=permit.id,
            plan_sha256=permit.plan_sha256,
            pool=slot.pool,
        )
        return _answer_with(self._grant(item, recorded))

    def is_superseded(self) -> bool:
        """Whether the start of the trial that was rate-limited has ended."""
        limited = submission_store.get(self.connection, self.claim.retry_of)
        caller = (limited.caller_session_id, limited.caller_start)
        return not self.session_state.is_live(self.liveness_clock) or caller != (
            self.session.id,
            self.session.start,
        )

    def in_open_trial(self) -> OperationResult:
        """As under a standing permit, but with nothing from any other trial."""
        connection, session, claim = self.connection, self.session, self.claim
        fingerprint = claim.request.fingerprint
        if claim.retry_of:
            failed: Submission | None = submission_store.get(connection, claim.retry_of)
            if shared := self._later_try(claim.retry_of):
                return self._share(shared)
        else:
            may_be_retry = claim.marked_retry or claim.HasField("host")
            earlier = repeats.IdenticalRequests(
                unfinished=submission_store.own_unfinished_duplicates(connection, session, fingerprint),
                latest=answer_store.latest(connection, session, fingerprint) if may_be_retry else None,
                stored=answer_store.next_stored(connection, session, fingerprint)
                if has_earlier_start(session)
                else None,
                orphan=None,
            )
            shared = repeats.in_open_trial(session, earlier, claim)
            if inherited := self._check_inherited(earlier, shared):
                return inherited
            if shared:
                answer_store.record_answer(connection, session, shared.submission)
                return self._share(shared)
            failed = earlier.failed if may_be_retry else None
        unknown_duplicate = submission_store.unknown_duplicate(connection, fingerprint)
        is_new_request = not (unknown_duplicate or failed)
        if has_earlier_start(session) and is_new_request and (held_back := self._check_reworded()):
            return held_back
        return self._buy(unknown_duplicate, failed)

    def _check_inherited(
        self, earlier: repeats.IdenticalRequests, shared: Shared | None
    ) -> OperationResult | None:
        """Names the identical tasks whose polls only a dead sender saw, for the claimant to check on."""
        is_known_retry = shared is not None and shared.why == ledger_pb2.SHARING_RETRY
        if is_known_retry or not self.claim.consulted_sender_ids:
            return None
        if not any(map(repeats.awaits_collection, earlier.unfinished)):
            return None
        ids = submission_store.inherited(self.connection, self.session, self.claim)
        return OperationResult(inherited=ledger_pb2.Inherited(submission_ids=ids)) if ids else None

    def _check_reworded(self) -> OperationResult | None:
        """A new request may be an earlier start's purchase in other words, or with another seed."""
        asked = self.claim.request
        for bought in submission_store.not_yet_replayed(self.connection, self.session):
            if (bought.request.provider, bought.request.model) != (asked.provider, asked.model):
                continue
            if bought.request.kind != asked.kind:
                continue
            if self.claim.HasField("waited_seconds") and self.claim.waited_seconds < _REORDER_WAIT_SECONDS:
                return OperationResult(short_of_funds=True)
            why = (
                f"this trial was started again, and has not repeated the request that bought {bought.id}. "
                "A different one could buy the same thing twice."
            )
            return self.refuse(admission.refusal(purchase_pb2.REFUSAL_REASON_REWORDED, why))
        return None

    def _later_try(self, submission_id: str) -> Shared | None:
        """The try that an SDK's own retry has made of it meanwhile."""
        submission = submission_store.get(self.connection, submission_id)
        while submission.retried_as:
            submission = submission_store.get(self.connection, submission.retried_as)
        if submission.id == submission_id:
            return None
        return Shared(submission=submission, why=ledger_pb2.SHARING_RETRY)

    def under_standing_permit(self) -> OperationResult:
        connection, session, request = self.connection, self.session, self.claim.request
        identical = submission_store.unfinished_duplicates(connection, request.fingerprint)
        earlier = self._identical_requests(identical)
        shared = repeats.under_standing_permit(session, earlier, self.claim.marked_retry)
        if inherited := self._check_inherited(earlier, shared):
            return inherited
        if shared:
            answer_store.record_answer(connection, session, shared.submission)
            return self._share(shared)
        unknown = next((duplicate for duplicate in identical if duplicate.state == states.UNKNOWN), None)
        return self._buy(unknown, earlier.failed if self.claim.marked_retry else None)

    def _buy(self, unknown_duplicate: Submission | None, failed: Submission | None) -> OperationResult:
        """With no permit. `failed` is the try that this one follows."""
        connection, session, request = self.connection, self.session, self.claim.request
        recorded = reuse.take_answer(connection, session, self.claim)
        if isinstance(recorded, OperationResult):
            return self._on_record(recorded)
        if not recorded and (held_back := self._check_send(unknown_duplicate)):
            return held_back
        # With no plan to name them, each request is an item, and the retry of a failure is its next try.
        item = Submission(id=random_id("sub"), case_id=session.case_id or "command")
        item.item_id = item.id.replace("sub_", f"{request.kind}-")
        if failed:
            failed.retried_as, item.item_id = item.id, failed.item_id
            submission_store.save(connection, failed)
        item.attempt_id = _attempt_id(session.repetition or 1, 1, failed)
        answer_store.record_answer(connection, session, self._grant(item, recorded))
        return _answer_with(item)

    def _check_send(self, unknown_duplicate: Submission | None) -> OperationResult | None:
        session = self.session
        if unknown_duplicate:
            return self.refuse(freezes.repeats_unknown(unknown_duplicate, session, session.case_id))
        if refused := freezes.check_channel(self.connection, session, session.case_id, self.claim.request):
            return self.refuse(refused)
        return self._check_money()

    def refuse(self, refusal: Refusal) -> OperationResult:
        refusal.request.CopyFrom(self.claim.request)
        return OperationResult(
            refused=refusals.record(self.connection, refusal, self.session_state, self.claim.nonce)
        )

    def _identical_requests(self, identical: list[Submission]) -> repeats.IdenticalRequests:
        connection, session, fingerprint = self.connection, self.session, self.claim.request.fingerprint
        may_be_retry = self.claim.marked_retry or session.guard.replay_repeats
        orphans = (
            duplicate
            for duplicate in identical
            if duplicate.scope == session.scope
            and duplicate.caller_session_id != session.id
            and repeats.is_adoptable(duplicate)
            and not session_store.get(connection, duplicate.caller_session_id).is_present(self.liveness_clock)
        )
        return repeats.IdenticalRequests(
            unfinished=[duplicate for duplicate in identical if duplicate.caller_session_id == session.id],
            latest=answer_store.latest(connection, session, fingerprint) if may_be_retry else None,
            stored=answer_store.next_stored(connection, session, fingerprint)
            if session.guard.resumable
            else None,
            orphan=next(orphans, None),
        )

    def _check_money(self) -> OperationResult | None:
        funds = account_store.funds_of(self.connection, self.session)
        if funds is None:
            return self.refuse(admission.no_authorization(self.session))
        if tallies.underpriced(self.claim.request).read(self.connection):
            return self.refuse(admission.underpriced(self.claim.request))
        result = holds.admit(self.connection, funds, self.session, self.claim)
        return None if isinstance(result, holds.Hold) else self._on_record(result)

    def _on_record(self, result: OperationResult) -> OperationResult:
        return self.refuse(result.refused) if result.HasField("refused") else result

    def _count(self, shared: Shared) -> None:
        submission = shared.submission
        if self.claim.HasField("host") and not submission.open_trial:
            # The agent asked for nothing, so there is no duplicate to count or to excuse.
            shared.why = ledger_pb2.SHARING_RETRY
        elif shared.why == ledger_pb2.SHARING_DUPLICATE:
            submission.duplicates += 1
        elif shared.why == ledger_pb2.SHARING_RETRY:
            submission.excused_duplicates += 1
        submission_store.save(self.connection, submission)
        why = name_of(ledger_pb2.Sharing, shared.why).lower()
        history.append(self.connection, submission, "repeated", f"{why} in session {self.session.id}")

    def _share(self, shared: Shared) -> OperationResult:
        submission = shared.submission
        is_new_caller = submission.caller_session_id != self.session.id or (
            submission.open_trial and submission.caller_start != self.session.start
        )
        if submission.delivery == purchase_pb2.DELIVERY_ABANDONED or is_new_caller:
            submission.delivery = purchase_pb2.DELIVERY_AWAITED
        submission.caller_start = self.session.start
        submission.caller_session_id, submission.caller_sender_id = self.session.id, self.claim.sender_id
        self._count(shared)
        answer_store.add_share(self.connection, self.claim.nonce, shared)
        return OperationResult(shared=shared)

    def _grant(self, item: Submission, recorded: reuse.RecordedAnswer | None) -> Submission:
        session, claim = self.session, self.claim
        buyer = "reviewer" if session.kind == ledger_pb2.SESSION_KIND_REVIEWER else session.agent_id
        item.MergeFrom(
            Submission(
                run_id=session.run_id,
                agent_id=session.agent_id,
                repetition=session.repetition,
                client_request_id=random_id("req"),
                session_id=session.id,
                caller_session_id=session.id,
                caller_start=session.start,
                open_trial=is_open_trial(session),
                sender_id=claim.sender_id,
                caller_sender_id=claim.sender_id,
                authorization_id=session.authorization_id,
                cohort_id=session.cohort_id,
                scope=session.scope,
                project=session.project,
                person=session.person,
                execution_mode=session.execution_mode,
                evaluation_profile=session.evaluation_profile,
                request=claim.request,
                state=states.SENDING,
                exact_hold=claim.exact_hold,
                held_micros=claim.request.hold_micros,
                delivery=purchase_pb2.DELIVERY_AWAITED,
                booked_to=booked_to(session),
                planned_by=buyer,
                submitted_by=buyer,
                executed_request_sha256=claim.request.stored_digest,
                traceparent=self.traceparent or session.traceparent,
                created_at=clock.stamp(),
            )
        )
        if item.open_trial:
            item.host_try = claim.host.try_number
        elif claim.HasField("host"):
            _mark_as_hosted(self.connection, item, claim.host)
        if recorded:
            reuse.fill_submission(self.connection, session, item, recorded)
        else:
            holds.place(self.connection, item)
        submission_store.add(self.connection, item, claim.nonce, self.liveness_clock.now)
        return item


def _answer_with(new: Submission) -> OperationResult:
    """Only a grant is sent."""
    if is_reused(new):
        return OperationResult(shared=Shared(submission=new, why=ledger_pb2.SHARING_REUSED))
    return OperationResult(granted=new)


def _attempt_id(repetition: int, attempt: int, last: Submission | None) -> str:
    """An item's tries are counted on across attempts, since its permit outlives them."""
    tries = int(last.attempt_id.rpartition(".")[2]) if last else 0
    return f"{repetition}.{attempt}.{tries + 1}"


def _check_buyer(session: Session, claim: Claim) -> Refusal | None:
    hosted = session.execution_mode == HOST_CONTROLLED
    if claim.HasField("host"):
        if claim.host.try_number < 1:
            raise InputError("HostSubmission needs a try_number of 1 or more.")
        if is_open_trial(session) or (hosted and session.kind == ledger_pb2.SESSION_KIND_AGENT):
            return None
        return admission.refusal(
            purchase_pb2.REFUSAL_REASON_HOST_MODE,
            f"the host sends plans only for a participant of a run in mode {HOST_CONTROLLED}.",
            "Here the agent makes its own paid calls.",
        )
    if hosted and session.kind != ledger_pb2.SESSION_KIND_REVIEWER:
        return admission.refusal(
            purchase_pb2.REFUSAL_REASON_HOST_MODE,
            f"in mode {HOST_CONTROLLED} only the host buys.",
            "Write the request as a plan and end the turn. The host sends it once it is approved.",
        )
    if session.kind == ledger_pb2.SESSION_KIND_PROBE:
        return admission.refusal(
            purchase_pb2.REFUSAL_REASON_NO_PERMIT,
            "a readiness check buys nothing.",
            "The request was seen and stopped before the network, as it should be.",
        )
    if session.kind == ledger_pb2.SESSION_KIND_SHADOW:
        return admission.refusal(
            purchase_pb2.REFUSAL_REASON_NO_PERMIT,
            "a semantic judge buys nothing.",
            "Judge the answer as it is given.",
        )
    return None


def _already_claimed(tries: Sequence[Submission], host: HostSubmission) -> Submission | None:
    """A try that a later one has overtaken counts as claimed too, so a delayed call buys nothing."""
    return next((each for each in tries if each.host_try >= host.try_number), None)


def _mark_as_hosted(connection: sa.Connection, submission: Submission, host: HostSubmission) -> None:
    """Changes the record, which the caller adds in the same transaction."""
    submission.submitted_by, submission.host_try = "host", host.try_number
    submission.filled_in.extend(map(truncated, host.filled_in))
    submission.assistance.extend(map(truncated, host.assistance))
    entry = history.entry_for(
        submission, "prepared", f'by the host, from the plan of agent "{submission.planned_by}"'
    )
    entry.state = purchase_pb2.SUBMISSION_STATE_PREPARED
    account_store.append_entry(connection, entry)
