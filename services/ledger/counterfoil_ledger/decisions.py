"""What only a person may decide: budgets, UNKNOWNs, freezes, withdrawals, token limits and baselines."""

import sqlalchemy as sa

from counterfoil import clock, tenancy
from counterfoil.errors import Conflict, InputError
from counterfoil.identity import digest_of_record, random_id
from counterfoil.money import format_amount, format_money
from counterfoil.v1 import ledger_pb2, purchase_pb2
from counterfoil.v1.budgets import evaluation_name_in
from counterfoil.v1.decisions import LIFT_TOKEN_LIMIT, NEW_COHORT, PROMOTE_BASELINE, WITHDRAW
from counterfoil.v1.ledger_pb2 import (
    Authorization,
    AuthorizeRequest,
    Decision,
    Entry,
    RecordDecisionRequest,
    ResolveRequest,
    SetBudgetRequest,
    SettleFromBillRequest,
    UnfreezeRequest,
    UnfreezeResponse,
)
from counterfoil.v1.purchase_pb2 import ModelCall, Submission
from counterfoil_ledger import (
    budgets,
    cohorts,
    freezes,
    model_calls,
    resolutions,
    sessions,
)
from counterfoil_ledger.rules import admission
from counterfoil_ledger.rules.session_state import LivenessClock
from counterfoil_ledger.rules.validation import require, require_amounts, truncated
from counterfoil_ledger.store import (
    account_store,
    batch_cache,
    budget_store,
    cohort_store,
    decision_store,
    freeze_store,
    submission_store,
)

# Heartbeats wait while these are booked, and must not seem to have stopped.
_MAX_BILLED_CHARGES = 2_000
DecisionRequest = (
    AuthorizeRequest
    | SetBudgetRequest
    | ResolveRequest
    | SettleFromBillRequest
    | UnfreezeRequest
    | RecordDecisionRequest
)
_KINDS = {
    AuthorizeRequest: "authorize",
    SetBudgetRequest: "set_budget",
    ResolveRequest: "resolve",
    SettleFromBillRequest: "resolve",
    UnfreezeRequest: "unfreeze",
}


def _is_new(connection: sa.Connection, request: DecisionRequest) -> bool:
    require(request.decision, "id")
    if not request.decision.decided_by.strip():
        raise InputError("A decision needs decided_by: the name of the person who makes it.")
    earlier = decision_store.request_digest(connection, request.decision.id)
    if earlier not in (None, digest_of_record(request)):
        raise Conflict(f"Decision {request.decision.id} is on record, and says something else.")
    return earlier is None


def _save(connection: sa.Connection, request: DecisionRequest, decision: Decision) -> None:
    """`decision` is the request's, with what the ledger has added."""
    decision.decided_at.CopyFrom(clock.stamp())
    decision_store.add(connection, decision, digest_of_record(request))


def _record(
    connection: sa.Connection, request: DecisionRequest, project: str, subject_id: str, summary: str
) -> None:
    """For a decision whose request says what it does. Terms beside that would be in force nowhere."""
    if terms := request.decision.WhichOneof("terms"):
        raise InputError(f"A decision with the terms of a {terms} goes to RecordDecision.")
    decision = Decision()
    decision.CopyFrom(request.decision)
    decision.kind, decision.subject_id, decision.summary = _KINDS[type(request)], subject_id, summary
    decision.project = project
    _save(connection, request, decision)


def _describe_terms(terms: Authorization) -> str:
    caps = [f"{format_money(terms.total_micros, terms.currency)} in all"]
    participants, subject = ", ".join(terms.participants), terms.subject
    if subject.startswith("run:"):
        subject = f"run {terms.run_id}" if terms.run_id else f"a run of {evaluation_name_in(subject)}"
        caps.append(f"shared by {participants}")
    else:
        caps.append(f"{format_amount(admission.agent_cap(terms))} for each of {participants}")
    if terms.HasField("per_call_micros"):
        caps.append(f"{format_amount(terms.per_call_micros)} a call")
    if terms.reviewed_codes:
        caps.append(f"reviewed codes {', '.join(terms.reviewed_codes)}")
    return f"{subject}: {'; '.join(caps)}"


def _amended(earlier: Authorization | None, request: AuthorizeRequest) -> Authorization:
    terms = Authorization()
    terms.CopyFrom(request.authorization)
    terms.id, terms.decision_id = earlier.id if earlier else random_id("auth"), request.decision.id
    terms.project, terms.run_id = tenancy.own_project(), earlier.run_id if earlier else ""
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
    if asked.project and tenancy.current().project != asked.project:
        raise InputError("An authorization is in the project that its call names. Leave its `project` unset.")
    earlier = next(iter(account_store.list_authorizations(connection, asked.subject)), None)
    if not _is_new(connection, request) and earlier:
        return account_store.balance_of(connection, earlier)
    terms = _amended(earlier, request)
    account_store.save_authorization(connection, terms)
    summary = _describe_terms(terms)
    _record(connection, request, terms.project, terms.id, summary)
    entry = Entry(
        event="authorized",
        project=terms.project,
        authorization_id=terms.id,
        subject_id=terms.decision_id,
        decision_id=terms.decision_id,
        currency=terms.currency,
        detail=summary,
    )
    account_store.append_entry(connection, entry)
    if not terms.subject.startswith(("job:", "run:")):
        cohort_id = cohort_store.current(connection, terms.project)
        for agent_id in terms.participants:
            freezes.register_participant(connection, cohort_id, agent_id)
    return account_store.balance_of(connection, terms)


def set_budget(connection: sa.Connection, request: SetBudgetRequest) -> ledger_pb2.BudgetBalance | None:
    budget, decision_id = request.budget, request.decision.id
    project = budgets.project_of(budget)
    if _is_new(connection, request):
        summary = budgets.apply(connection, request)
        _record(connection, request, project, budget.owner, summary)
        entry = Entry(event="budget set", subject_id=decision_id, decision_id=decision_id, detail=summary)
        entry.project = project
        account_store.append_entry(connection, entry)
    stored = budget_store.find(connection, budget)
    return budgets.balance_of(connection, stored) if stored else None


def resolve(connection: sa.Connection, request: ResolveRequest) -> Submission:
    if request.resolution not in resolutions.RESOLUTIONS:
        raise InputError("Say how it ended: found, charged or not bought.")
    submission = submission_store.get_by_prefix(connection, request.submission_id)
    if _is_new(connection, request):
        summary = resolutions.resolve_submission(connection, submission, request)
        _record(connection, request, submission.project, submission.id, f"{submission.id}: {summary}")
    return submission


def resolve_call(
    connection: sa.Connection, request: ResolveRequest, liveness_clock: LivenessClock
) -> ModelCall:
    call = model_calls.get(connection, request.model_call_id)
    if _is_new(connection, request):
        summary = resolutions.resolve_call(connection, call, request, liveness_clock)
        _record(connection, request, call.project, call.id, f"{call.id}: {summary}")
    return call


def settle_from_bill(
    connection: sa.Connection, request: SettleFromBillRequest, liveness_clock: LivenessClock
) -> None:
    require(request, "provider", "charges")
    if len(request.charges) > _MAX_BILLED_CHARGES:
        raise InputError(
            f"One decision can confirm {_MAX_BILLED_CHARGES:,} charges. Settle a part of the period "
            "at a time, with --since and --until."
        )
    if not _is_new(connection, request):
        return
    with batch_cache.batched(connection):
        for billed in request.charges:
            resolutions.book_billed(connection, request, billed, liveness_clock)
    count, total = len(request.charges), sum(each.charge_micros for each in request.charges)
    summary = (
        f"confirmed {count:,} of the charges on {request.provider}'s bill, {format_amount(total)} in all"
    )
    _record(connection, request, tenancy.own_project(), request.provider, summary)


def _describe_freeze(cause: purchase_pb2.Freeze) -> str:
    if cause.cause == purchase_pb2.FREEZE_CAUSE_RESTORE:
        return f"spending after a restore ({cause.id})"
    return f"{cause.provider}/{cause.kind} after {cause.submission_id or 'a cross-check'} ({cause.id})"


def unfreeze(connection: sa.Connection, request: UnfreezeRequest) -> UnfreezeResponse:
    is_new = _is_new(connection, request)
    response, reviewed = UnfreezeResponse(), []
    for_operator = {each.id: each for each in freezes.restores_of_project(connection)}
    for freeze_id in dict.fromkeys(request.freeze_ids):
        if freeze_id in for_operator:
            response.still_open.append(for_operator[freeze_id])
            continue
        cause = freeze_store.get(connection, freeze_id)
        if (
            is_new
            and not cause.HasField("closed_at")
            and cause.cause != purchase_pb2.FREEZE_CAUSE_UNKNOWN_OUTCOME
        ):
            why = f"reviewed by {request.decision.decided_by} in {request.decision.id}"
            submission = freezes.subject_of(connection, cause)
            freezes.close(connection, submission, cause, why, request.decision.id)
            reviewed.append(cause)
        (response.closed if cause.HasField("closed_at") else response.still_open).append(cause)
    if reviewed:
        summary = "; ".join(map(_describe_freeze, reviewed))
        # One that spans projects is shown to none of the named ones.
        projects = {cause.project for cause in reviewed}
        project = projects.pop() if len(projects) == 1 else tenancy.DEFAULT_PROJECT
        _record(connection, request, project, reviewed[0].id, f"unfroze {summary}")
    return response


def _withdraw(connection: sa.Connection, decision: Decision) -> tuple[str, str]:
    terms = decision.withdrawal
    require(terms, "run_id", "agent_id")
    if earlier := sessions.withdrawal(connection, decision.project, terms.run_id, terms.agent_id):
        raise Conflict(
            f'Agent "{terms.agent_id}" was already withdrawn from {terms.run_id}, by {earlier.decided_by} '
            f"at {clock.format_time(earlier.decided_at)} ({earlier.id})."
        )
    return terms.run_id, f'withdrew agent "{terms.agent_id}" from run {terms.run_id}'


def _lift(connection: sa.Connection, decision: Decision) -> tuple[str, str]:
    terms = decision.token_limit_lift
    require(terms, "agent_ids", "old_limits")
    if bool(terms.run_id) == bool(terms.suite_id):
        raise InputError("A token limit is lifted for one run or for one suite. Name one of the two.")
    if "" in terms.agent_ids or "" in terms.old_limits or min(terms.old_limits.values()) <= 0:
        raise InputError("Name each participant and each step, and give the limit that each step had.")
    where = f"run {terms.run_id}" if terms.run_id else f"suite {terms.suite_id}"
    steps = truncated(
        ", ".join(f"{step} (was {limit:,})" for step, limit in sorted(terms.old_limits.items())), 300
    )
    summary = f"lifted the token limit in {where} for {', '.join(terms.agent_ids)} at {steps}"
    return terms.run_id or terms.suite_id, summary


def _new_cohort(connection: sa.Connection, decision: Decision) -> tuple[str, str]:
    terms = decision.new_cohort
    terms.cohort_id = cohorts.start(connection, terms, decision.id, decision.project)
    whom = ", ".join(terms.participants)
    return terms.cohort_id, f"left {terms.source_cohort_id} behind, and began {terms.cohort_id} for {whom}"


def _promote(connection: sa.Connection, decision: Decision) -> tuple[str, str]:
    terms = decision.baseline_promotion
    require(terms, "run_id", "suite_id", "suite_version")
    suite = f"{terms.suite_id}, version {terms.suite_version}"
    return terms.run_id, f"made run {terms.run_id} the baseline of {suite}"


# By the terms: the decision's kind, its word in the history, and what gives its subject and summary.
_DECISION_KINDS = {
    "withdrawal": (WITHDRAW, "withdrawn", _withdraw),
    "token_limit_lift": (LIFT_TOKEN_LIMIT, "limit lifted", _lift),
    "new_cohort": (NEW_COHORT, "new cohort", _new_cohort),
    "baseline_promotion": (PROMOTE_BASELINE, "promoted", _promote),
}


def record_decision(connection: sa.Connection, request: RecordDecisionRequest) -> Decision | None:
    """It is in force from this transaction on."""
    terms = request.decision.WhichOneof("terms")
    if terms is None:
        raise InputError(f"Decision {request.decision.id!r} has no terms, so it decides nothing.")
    if not _is_new(connection, request):
        return decision_store.find(connection, request.decision.id)
    decision = Decision()
    decision.CopyFrom(request.decision)
    decision.project = tenancy.own_project(decision.project)
    decision.kind, event, carry_out = _DECISION_KINDS[terms]
    decision.subject_id, decision.summary = carry_out(connection, decision)
    _save(connection, request, decision)
    entry = Entry(event=event, subject_id=decision.id, decision_id=decision.id, detail=decision.summary)
    entry.agent_id, entry.project = decision.withdrawal.agent_id, decision.project
    account_store.append_entry(connection, entry)
    return decision
