"""What only a person may do: consent to spend, end an UNKNOWN, and review a freeze."""

import sqlalchemy as sa

from counterfoil.errors import Conflict, InputError
from counterfoil.identity import random_id
from counterfoil.money import format_amount, format_money
from counterfoil.v1 import ledger_pb2
from counterfoil.v1 import purchase_pb2 as pb
from counterfoil.v1.ledger_pb2 import Authorization, AuthorizeRequest, ResolveRequest, UnfreezeRequest
from counterfoil.v1.names import name_of
from counterfoil_ledger import admission, freezing, history, model_calls, receipts, recording, states
from counterfoil_ledger.bounds import require, require_amounts
from counterfoil_ledger.standing import Hearing
from counterfoil_ledger.store import accounts, cohorts, freezes, sessions, submissions, traffic


def _terms_in_words(terms: Authorization) -> str:
    caps = [f"{format_money(terms.total_micros, terms.currency)} in all"]
    participants = ", ".join(terms.participants)
    if terms.subject.startswith("run:"):
        caps.append(f"shared by {participants}")
    else:
        caps.append(f"{format_amount(admission.agent_cap(terms))} for each of {participants}")
    if terms.HasField("per_call_micros"):
        caps.append(f"{format_amount(terms.per_call_micros)} a call")
    if terms.reviewed_codes:
        caps.append(f"reviewed codes {', '.join(terms.reviewed_codes)}")
    return f"{terms.subject}: {'; '.join(caps)}"


def _amended(earlier: Authorization | None, request: AuthorizeRequest) -> Authorization:
    terms = Authorization()
    terms.CopyFrom(request.authorization)
    terms.id, terms.decision_id = earlier.id if earlier else random_id("auth"), request.decision.id
    if earlier and earlier.currency != terms.currency:
        raise Conflict(
            f"{terms.subject} is authorized in {earlier.currency}, and its charges and holds must keep "
            f"adding up. Give the amounts in {earlier.currency}, not {terms.currency}."
        )
    named = [*(earlier.participants if earlier else ()), *terms.participants]
    terms.participants[:] = dict.fromkeys(named or (["guard"] if terms.subject.startswith("job:") else []))
    if not terms.participants or "" in terms.participants:
        raise InputError(f"The authorization of {terms.subject} must name its participants.")
    return terms


def authorize(connection: sa.Connection, request: AuthorizeRequest) -> ledger_pb2.Balance:
    asked = request.authorization
    require(asked, "subject", "currency")
    require_amounts(asked, "total_micros", "per_agent_micros", "per_call_micros")
    earlier = next(iter(accounts.list_authorizations(connection, asked.subject)), None)
    if not recording.is_new(connection, request) and earlier:
        return accounts.balance_of(connection, earlier)
    terms = _amended(earlier, request)
    accounts.save_authorization(connection, terms)
    summary = _terms_in_words(terms)
    recording.record(connection, request, terms.id, summary)
    entry = ledger_pb2.Entry(
        event="authorized",
        authorization_id=terms.id,
        subject_id=terms.decision_id,
        decision_id=terms.decision_id,
        currency=terms.currency,
        detail=summary,
    )
    accounts.enter(connection, entry)
    if not terms.subject.startswith(("job:", "run:")):
        cohort_id = cohorts.current(connection)
        for agent_id in terms.participants:
            freezing.meet(connection, cohort_id, agent_id)
    return accounts.balance_of(connection, terms)


def _state_in_words(submission: pb.Submission) -> str:
    return f"{submission.id} is {name_of(pb.SubmissionState, submission.state)}"


def _require_unclaimed(connection: sa.Connection, submission: pb.Submission, task_id: str) -> None:
    """Otherwise one purchase would be booked twice, and the real one forgotten."""
    wanted = ledger_pb2.Filter(provider=submission.request.provider, task_id=task_id)
    for other in submissions.listing(
        connection, ledger_pb2.ListSubmissionsRequest(filter=wanted)
    ).submissions:
        if other.id != submission.id and other.request.upstream == submission.request.upstream:
            raise Conflict(
                f"Task {task_id} belongs to {other.id}, so it is not {submission.id}. "
                f"Look for others with: counterfoil ledger reconcile {submission.id}"
            )


def _found(connection: sa.Connection, submission: pb.Submission, request: ResolveRequest) -> str:
    require(request, "task_id")
    if submission.state != states.UNKNOWN:
        raise Conflict(f"{_state_in_words(submission)}. Only an UNKNOWN can be resolved as found.")
    _require_unclaimed(connection, submission, request.task_id)
    evidence = request.decision.evidence_digest
    submission.task_id = request.task_id
    receipts.apply(
        connection, submission, ledger_pb2.Receipt(outcome=pb.OUTCOME_ACCEPTED, evidence_digest=evidence)
    )
    return f"found as task {request.task_id}"


def _corrects(request: ResolveRequest, record: pb.Submission | pb.ModelCall, currency: str) -> str:
    """Words for the history, if the record has a charge. Whoever corrects one must have seen it."""
    if not record.HasField("charge_micros"):
        return ""
    charge = format_money(record.charge_micros, currency)
    if not request.HasField("corrects_micros") or request.corrects_micros != record.charge_micros:
        raise Conflict(f"The charge of {record.id} is already confirmed, at {charge}.")
    return f", correcting {charge}"


def _book(
    connection: sa.Connection, submission: pb.Submission, request: ResolveRequest, micros: int, words: str
) -> str:
    causes = freezes.caused_by(connection, submission.id)
    disputed = any(cause.cause == pb.FREEZE_CAUSE_CROSS_CHECK for cause in causes)
    if submission.charge_micros or not disputed:
        words += _corrects(request, submission, submission.request.currency)
    if submission.state in (states.SENDING, states.ACKED) and not submission.settled:
        raise Conflict(f"{_state_in_words(submission)}. Wait for the provider's own word on it.")
    if submission.state == states.UNKNOWN:
        # Without the amount, which a later decision can correct.
        submission.state, submission.detail = states.FAILED, "A person resolved it; there is no output."
        freezing.end_doubt(connection, submission)
    history.charge(connection, submission, micros, pb.CHARGE_BASIS_DECISION)
    freezing.check_charge(connection, submission, micros)
    for cause in causes:
        is_open_overcharge = cause.cause == pb.FREEZE_CAUSE_OVERCHARGE and not cause.HasField("closed_at")
        if is_open_overcharge and micros <= submission.request.hold_micros:
            freezing.close(connection, submission, cause, "the charge was corrected", request.decision.id)
    return words


def _amount(request: ResolveRequest, subject_id: str) -> int:
    if not request.HasField("charge_micros"):
        raise InputError(f"Give the amount that the provider's record shows for {subject_id}.")
    require_amounts(request, "charge_micros")
    return request.charge_micros


def _charged(connection: sa.Connection, submission: pb.Submission, request: ResolveRequest) -> str:
    micros = _amount(request, submission.id)
    return _book(
        connection,
        submission,
        request,
        micros,
        f"charged {format_money(micros, submission.request.currency)}",
    )


def _not_bought(connection: sa.Connection, submission: pb.Submission, request: ResolveRequest) -> str:
    if submission.state not in (states.UNKNOWN, states.FAILED):
        raise Conflict(
            f"{_state_in_words(submission)}. Only an UNKNOWN or a FAILED can be resolved as not bought."
        )
    if submission.state == states.UNKNOWN and not submission.sender_done:
        raise Conflict(
            f"The sender of {submission.id} has not reported and is not proven dead, so it may still send. "
            "Let it go on, or stop it; the next submitter to start proves that it is gone."
        )
    return _book(connection, submission, request, 0, "not bought")


def _written_off(connection: sa.Connection, submission: pb.Submission, request: ResolveRequest) -> str:
    if submission.state != states.UNKNOWN:
        raise Conflict(f"{_state_in_words(submission)}. Only an UNKNOWN can be written off.")
    if states.is_written_off(submission):
        raise Conflict(f"{submission.id} is already written off, by decision {submission.resolution_id}.")
    if submission.scope != freezing.GUARD_SCOPE and not submission.open_trial:
        raise Conflict(
            f"{submission.id} is of a staged case, where only evidence or a new cohort gets past an UNKNOWN. "
            f"Look it up with: counterfoil ledger reconcile {submission.id}"
        )
    freezing.end_doubt(connection, submission, "it was written off")
    return f"written off, with {format_money(submission.held_micros, submission.request.currency)} still held"


_RESOLUTIONS = {
    ledger_pb2.RESOLUTION_WRITTEN_OFF: _written_off,
    ledger_pb2.RESOLUTION_FOUND: _found,
    ledger_pb2.RESOLUTION_CHARGED: _charged,
    ledger_pb2.RESOLUTION_NOT_BOUGHT: _not_bought,
}


def resolve(connection: sa.Connection, request: ResolveRequest) -> pb.Submission:
    if request.resolution not in _RESOLUTIONS:
        raise InputError("Say how it ended: found, charged or not bought.")
    submission = submissions.get_by_prefix(connection, request.submission_id)
    if not recording.is_new(connection, request):
        return submission
    was_unknown = submission.state == states.UNKNOWN
    words = _RESOLUTIONS[request.resolution](connection, submission, request)
    if was_unknown:
        submission.resolution_id = request.decision.id
        submission.resolution = name_of(ledger_pb2.Resolution, request.resolution).lower()
    submissions.save(connection, submission)
    recording.record(connection, request, submission.id, f"{submission.id}: {words}")
    decision = request.decision
    detail = f"{words}, by {decision.decided_by} in {decision.id}"
    history.decided(connection, submission, "resolved", detail, decision.id)
    return submission


def resolve_call(connection: sa.Connection, request: ResolveRequest, hearing: Hearing) -> pb.ModelCall:
    """The tokens of a call that was charged stay held, unless the record says how many they were."""
    call = model_calls.get(connection, request.model_call_id)
    if not recording.is_new(connection, request):
        return call
    if request.resolution not in (ledger_pb2.RESOLUTION_CHARGED, ledger_pb2.RESOLUTION_NOT_BOUGHT):
        raise InputError(f"{call.id} is a model call, so it has no task. It was charged, or not bought.")
    correction = _corrects(request, call, call.currency)
    if not call.ended and sessions.get(connection, call.session_id).is_live(hearing):
        raise Conflict(f"{call.id} may still be answered. Wait until it ends, or until its command does.")
    ran = request.resolution == ledger_pb2.RESOLUTION_CHARGED
    micros = _amount(request, call.id) if ran else 0
    require_amounts(request.usage, *(field.name for field, _ in request.usage.ListFields()))
    model_calls.settle_tokens(connection, call, request.usage if ran else None)
    recording.record(
        connection, request, call.id, f"{call.id}: charged {format_money(micros, call.currency)}{correction}"
    )
    model_calls.charge(connection, call, micros, request.decision.id)
    traffic.save_call(connection, call)
    return call


def unfreeze(connection: sa.Connection, request: UnfreezeRequest) -> ledger_pb2.UnfreezeResponse:
    is_new, response, reviewed = recording.is_new(connection, request), ledger_pb2.UnfreezeResponse(), []
    for freeze_id in dict.fromkeys(request.freeze_ids):
        cause = freezes.get(connection, freeze_id)
        if is_new and not cause.HasField("closed_at") and cause.cause != pb.FREEZE_CAUSE_UNKNOWN_OUTCOME:
            why = f"reviewed by {request.decision.decided_by} in {request.decision.id}"
            submission = freezing.subject_of(connection, cause)
            freezing.close(connection, submission, cause, why, request.decision.id)
            reviewed.append(cause)
        (response.closed if cause.HasField("closed_at") else response.still_open).append(cause)
    if reviewed:
        summary = "; ".join(
            f"{c.provider}/{c.kind} after {c.submission_id or 'a cross-check'} ({c.id})" for c in reviewed
        )
        recording.record(connection, request, reviewed[0].id, f"unfroze {summary}")
    return response
