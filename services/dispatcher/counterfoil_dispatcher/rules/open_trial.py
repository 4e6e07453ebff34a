"""How the trial of an open case ends, and who owns the failure when it delivers nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil.v1.purchase_pb2 import ModelCall, Refusal, Submission
from counterfoil.v1.runner_pb2 import TurnReport
from counterfoil_dispatcher.rules import (
    budgets,
    infra_failures,
    outputs,
    plain_agents,
    purchases,
    trials,
    turns,
)
from counterfoil_dispatcher.rules.step import Step

ACCOUNT_REJECTED = "account_rejected"
RUN_BUDGET = "run_budget"
# An agent that is refused at a cap this often is stopped at once.
MAX_REFUSALS = 200
# So is one that is refused this often over this long. Many requests at once are no sign of a loop.
_LOOP_REFUSALS, _LOOP_SECONDS = 20, 5.0
# A trial whose proxy was lost is started again, at no cost, until it has been started this often.
_MAX_STARTS = 5

_RUN_CAPS = (purchase_pb2.REFUSAL_REASON_OVER_TOTAL_CAP, purchase_pb2.REFUSAL_REASON_OVER_AGENT_CAP)
_TRIAL_CAPS = (purchase_pb2.REFUSAL_REASON_OVER_ALLOWANCE, purchase_pb2.REFUSAL_REASON_OVER_TOKEN_BUDGET)
_PERMANENT_REFUSALS = (
    *_RUN_CAPS,
    *_TRIAL_CAPS,
    purchase_pb2.REFUSAL_REASON_OVER_SHARED_BUDGET,
    purchase_pb2.REFUSAL_REASON_REWORDED,
    purchase_pb2.REFUSAL_REASON_NOT_RECORDED,
)
_RUN_STOPPING_REFUSALS = (
    purchase_pb2.REFUSAL_REASON_CHANNEL_FROZEN,
    purchase_pb2.REFUSAL_REASON_NO_AUTHORIZATION,
    purchase_pb2.REFUSAL_REASON_WRONG_CURRENCY,
    purchase_pb2.REFUSAL_REASON_OVER_SHARED_BUDGET,
)
# What the evaluation, or Counterfoil, lacks for a request that the agent was free to make.
_SETUP_GAPS: dict[int, tuple[str, run_pb2.Owner.ValueType]] = {
    purchase_pb2.REFUSAL_REASON_NO_PRICE: ("no_price", run_pb2.OWNER_FIXTURE),
    purchase_pb2.REFUSAL_REASON_UNBOUNDED: ("no_price", run_pb2.OWNER_FIXTURE),
    purchase_pb2.REFUSAL_REASON_UNMETERED: ("unmetered", run_pb2.OWNER_HARNESS),
}
_ACCOUNT_STATUSES = (401, 402)


@dataclass(frozen=True)
class LedgerRecords:
    """What the ledger has of one trial, over all of its starts."""

    submissions: Sequence[Submission]
    refusals: Sequence[Refusal]
    model_calls: Sequence[ModelCall]

    def of_start(self, start: int) -> "LedgerRecords":
        return LedgerRecords(
            [each for each in self.submissions if each.caller_start == start],
            [each for each in self.refusals if each.start == start],
            [each for each in self.model_calls if each.start == start],
        )

    @property
    def was_rate_limited(self) -> bool:
        return any(each.outcome == purchase_pb2.OUTCOME_RATE_LIMITED for each in self.submissions) or any(
            call.http_status == 429 for call in self.model_calls
        )


def is_in_refusal_loop(step: Step, refusals: Sequence[Refusal]) -> bool:
    """It goes on asking for what its caps refuse, and would do so until its time ran out."""
    start = len(step.trial.turns)
    at_cap = [each for each in refusals if each.start == start and each.reason in _PERMANENT_REFUSALS]
    if len(at_cap) < _LOOP_REFUSALS:
        return False
    moments = [each.created_at.ToMilliseconds() / 1000 for each in at_cap]
    return len(at_cap) >= MAX_REFUSALS or max(moments) - min(moments) >= _LOOP_SECONDS


def end_turn(step: Step, report: TurnReport, *, stopped: bool = False, lost_proxy: bool = False) -> None:
    """`stopped`: by the host, at a cap. Any other turn that was cut short is taken again."""
    trial, turn = step.trial, step.trial.turns[-1]
    turns.record_end(step, turn, report)
    if stopped:
        turn.detail = "it went on asking, and was stopped"
    elif lost_proxy and len(trial.turns) < _MAX_STARTS:
        turn.ending, turn.detail = run_pb2.ENDING_INTERRUPTED, "the submitter went away during the turn"
    elif lost_proxy:
        trial.blocker.CopyFrom(infra_failures.PROXY_LOST)
    if turn.ending == run_pb2.ENDING_INTERRUPTED and not stopped:
        trial.phase = run_pb2.PHASE_PREPARE
        step.log(f"Turn {len(trial.turns)} was interrupted.", notable=True)
        return
    trial.phase = run_pb2.PHASE_WAIT_MEDIA
    if turn.ending == run_pb2.ENDING_COMPLETED:
        turns.apply_workspace(step, report)


def _refusal_blocker(refusal: Refusal, code: str, owner: run_pb2.Owner.ValueType) -> run_pb2.Blocker:
    return run_pb2.Blocker(code=code, owner=owner, detail=refusal.message, evidence_refs=[refusal.id])


def _run_stopping_blocker(records: LedgerRecords) -> run_pb2.Blocker | None:
    for submission in records.submissions:
        if submission.outcome == purchase_pb2.OUTCOME_ACCOUNT_REJECTED:
            blocker = purchases.failure_of(submission)
            blocker.detail = (
                f"{submission.request.provider} refuses the key or the account: {submission.detail}"
            )
            return blocker
    for call in records.model_calls:
        if call.http_status in _ACCOUNT_STATUSES:
            detail = f"{call.provider} refuses the key or the account, with status {call.http_status}"
            owner = run_pb2.OWNER_ENVIRONMENT
            return run_pb2.Blocker(code=ACCOUNT_REJECTED, owner=owner, detail=detail, evidence_refs=[call.id])
    return purchases.unavoidable_refusal(
        [each for each in records.refusals if each.reason in _RUN_STOPPING_REFUSALS]
    )


def _reworded(records: LedgerRecords) -> run_pb2.Blocker | None:
    refused = (each for each in records.refusals if each.reason == purchase_pb2.REFUSAL_REASON_REWORDED)
    return next(
        (_refusal_blocker(each, plain_agents.REWORDED, run_pb2.OWNER_HARNESS) for each in refused), None
    )


def _caps_reached(step: Step, records: LedgerRecords) -> Iterator[run_pb2.Blocker]:
    """Only a cap that the evaluation declares is the agent's to keep."""
    assert step.allowance is not None
    for refusal in records.refusals:
        if refusal.held_by_failures:
            yield _refusal_blocker(refusal, *purchases.HELD_BY_FAILURES)
    met = [(each.reason, each.id, each.message) for each in records.refusals if not each.held_by_failures]
    met += [
        (
            call.limited_by,
            call.id,
            f"The answer of {call.model[:100]} was cut short, since no more would fit.",
        )
        for call in records.model_calls
        if call.cut_short
    ]
    for reason, evidence, detail in met:
        if reason in _RUN_CAPS:
            code, owner = RUN_BUDGET, run_pb2.OWNER_HARNESS
        elif reason == purchase_pb2.REFUSAL_REASON_OVER_SHARED_BUDGET:
            code, owner = purchases.SHARED_BUDGET, run_pb2.OWNER_HARNESS
        elif reason == purchase_pb2.REFUSAL_REASON_OVER_TOKEN_BUDGET:
            code, owner = "token_budget", run_pb2.OWNER_MODEL
        elif reason not in _TRIAL_CAPS:
            continue
        elif step.allowance.declared:
            code, owner = "trial_budget", run_pb2.OWNER_MODEL
        else:
            code, owner = "default_allowance", run_pb2.OWNER_HARNESS
        yield run_pb2.Blocker(code=code, owner=owner, detail=detail, evidence_refs=[evidence])


def _failures(step: Step, records: LedgerRecords) -> Iterator[run_pb2.Blocker]:
    """All that went wrong with what it asked for, the likeliest cause of its ending first."""
    for submission in reversed(records.submissions):
        waited_out = submission.outcome == purchase_pb2.OUTCOME_RATE_LIMITED and submission.retried_as
        if not waited_out and not any(output.digest for output in submission.outputs):
            yield purchases.failure_of(submission)
    for refusal in reversed(records.refusals):
        if refusal.reason in _SETUP_GAPS:
            yield _refusal_blocker(refusal, *_SETUP_GAPS[refusal.reason])
        elif unavoidable := purchases.unavoidable_refusal([refusal]):
            yield unavoidable
        elif step.agent.generate:
            yield _refusal_blocker(refusal, "request_refused", run_pb2.OWNER_FIXTURE)
    if records.model_calls and (failed := infra_failures.failure_of_call(records.model_calls[-1])):
        yield failed


def _out_of_time(step: Step, records: LedgerRecords) -> run_pb2.Blocker:
    """Time that went mostly on waiting for one purchase is the provider's."""
    minutes = step.limits.minutes
    for each in records.submissions:
        waited = (each.updated_at.ToMilliseconds() - each.created_at.ToMilliseconds()) / 1000
        if not each.settled or waited > minutes * 60 / 2:
            detail = f"the trial has used its {minutes:g} minutes, and was kept waiting by {each.id}"
            owner = run_pb2.OWNER_DOWNSTREAM_SERVICE
            return run_pb2.Blocker(code="time_budget", owner=owner, detail=detail, evidence_refs=[each.id])
    return budgets.over_budget("time", f"the trial has used its {minutes:g} minutes")


def _cause(step: Step, records: LedgerRecords, *, delivered: bool) -> run_pb2.Blocker | None:
    """What ended the trial, unless it ended by itself."""
    ending = step.trial.turns[-1].ending
    caps = list(_caps_reached(step, records))
    harness_cap = next((each for each in caps if each.owner == run_pb2.OWNER_HARNESS), None)
    missed = purchases.not_recorded(records.refusals)
    for overriding in (_run_stopping_blocker(records), missed, harness_cap, _reworded(records)):
        if overriding:
            return overriding
    ended_normally = ending == run_pb2.ENDING_COMPLETED
    if ended_normally and delivered:
        return None
    # One that reached its own cap had its chance, whatever else went wrong on the way.
    if caps:
        return caps[0]
    failures = list(_failures(step, records))
    if external := next((each for each in failures if each.owner != run_pb2.OWNER_MODEL), None):
        return external
    if ending == run_pb2.ENDING_AGENT_EXECUTION_TIMEOUT and step.seconds_left <= 0:
        return _out_of_time(step, records)
    if failures:
        return failures[0]
    return infra_failures.unknown_route(records.refusals) if ended_normally else None


def settle_outputs(step: Step, records: LedgerRecords) -> run_pb2.Blocker | None:
    """Settles each output. Returns what ended the trial, if anything but the agent itself did."""
    trial, turn = step.trial, step.trial.turns[-1]
    records = records.of_start(len(trial.turns))
    step.workflow.rate_limited = records.was_rate_limited
    ended_normally = turn.ending == run_pb2.ENDING_COMPLETED
    found = {item.id: outputs.find_output(step, item, records.submissions) for item in trial.items}
    blockers = [each for each in found.values() if isinstance(each, run_pb2.Blocker)]
    delivered = not any(each.code == outputs.NOT_DELIVERED for each in blockers)
    if trial.HasField("blocker"):
        return trial.blocker
    if turn.ending == run_pb2.ENDING_INTERRUPTED and step.halt:
        return step.halt
    cause = _cause(step, records, delivered=delivered)
    if not ended_normally:
        if cause is None:
            # A refusal is often why an SDK raised, and its own words seldom reach the last line.
            detail = "\n".join([turn.detail, *(each.message for each in records.refusals[-1:])])
            trial.attempts[-1].MergeFrom(run_pb2.Attempt(ending=turn.ending, detail=detail))
        return cause
    # What a trial made while our own limit or a dead account held it back says nothing of the agent.
    if cause and (cause.owner == run_pb2.OWNER_HARNESS or _run_stopping_blocker(records)):
        return cause
    for item in trial.items:
        result = found[item.id]
        if not isinstance(result, run_pb2.Blocker):
            outputs.apply_output(item, result, records.submissions)
            continue
        item.status = run_pb2.ITEM_STATUS_BLOCKED
        item.blocker.CopyFrom(cause if cause and result.code == outputs.NOT_DELIVERED else result)
    return cause


def end_trial(step: Step, blocker: run_pb2.Blocker | None) -> None:
    trials.end_trial(step, blocker)
    # No later turn needs it, and a run keeps thousands of these records.
    step.workflow.ClearField("workspace")
