"""Token limits that were passed, and results on either side of one that was lifted."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from counterfoil.clock import spell_time
from counterfoil.reports import totals
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.v1.ledger_pb2 import Decision
from counterfoil.v1.purchase_pb2 import ModelCall


@dataclass(frozen=True)
class Side:
    """A trial that was under way at the time is `across`. Each call counts on the side where it began."""

    when: Literal["before", "across", "after"]
    passed: int
    failed: int
    invalid: int
    tokens: int | None


@dataclass(frozen=True)
class Lift:
    decision_id: str
    at: str
    decided_by: str
    reason: str
    agent_ids: list[str]
    old_limits: dict[str, int]
    sides: list[Side]


@dataclass(frozen=True)
class Overrun:
    agent_id: str
    repetition: int
    budget: str
    limit: int
    # While the limit was in force.
    used: int
    over: int


def _lifts(run: RunFolder) -> list[Decision]:
    return [decision for decision in run.decisions if decision.HasField("token_limit_lift")]


def _covers(decision: Decision, agent_id: str, case_id: str) -> bool:
    return agent_id in decision.token_limit_lift.agent_ids and case_id in decision.token_limit_lift.old_limits


def _began_before(call: ModelCall, decision: Decision) -> bool:
    return call.created_at.ToNanoseconds() < decision.decided_at.ToNanoseconds()


def _own_calls(trial: JudgedTrial) -> list[ModelCall]:
    return [call for call in trial.model_calls if totals.is_participants(call)]


def _when(trial: JudgedTrial, decision: Decision) -> str:
    record, moment = trial.record, decision.decided_at.ToNanoseconds()
    if record.HasField("ended_at") and record.ended_at.ToNanoseconds() <= moment:
        return "before"
    return (
        "across" if record.HasField("started_at") and record.started_at.ToNanoseconds() < moment else "after"
    )


def _sides(run: RunFolder, decision: Decision) -> list[Side]:
    trials = [each for each in run.trials if _covers(decision, each.judgment.agent_id, each.judgment.case_id)]
    calls = [call for trial in trials for call in _own_calls(trial)]

    def side(when: Literal["before", "across", "after"], its_calls: list[ModelCall]) -> Side:
        tally = totals.tally([trial for trial in trials if _when(trial, decision) == when])
        return Side(when, tally.passed, tally.failed, tally.invalid, totals.tokens_of(its_calls).total)

    return [
        side("before", [call for call in calls if _began_before(call, decision)]),
        side("across", []),
        side("after", [call for call in calls if not _began_before(call, decision)]),
    ]


def lifts(run: RunFolder) -> list[Lift]:
    return [
        Lift(
            decision_id=decision.id,
            at=spell_time(decision.decided_at),
            decided_by=decision.decided_by,
            reason=decision.reason,
            agent_ids=list(decision.token_limit_lift.agent_ids),
            old_limits=dict(sorted(decision.token_limit_lift.old_limits.items())),
            sides=_sides(run, decision),
        )
        for decision in _lifts(run)
    ]


def overruns(run: RunFolder) -> list[Overrun]:
    """An overrun from before a lift stays one."""
    workflows = {case: each for each in run.manifest.spec.workflows for case in each.case_ids}
    decisions, used = _lifts(run), Counter[tuple[str, int, str, int]]()
    for trial in run.trials:
        judgment = trial.judgment
        workflow = workflows.get(judgment.case_id)
        if workflow is None or not workflow.limit_tokens or not trial.model_calls:
            continue
        lifted = [each for each in decisions if _covers(each, judgment.agent_id, judgment.case_id)]
        limited = [call for call in _own_calls(trial) if all(_began_before(call, each) for each in lifted)]
        budget = (judgment.agent_id, judgment.repetition, workflow.token_budget_id, workflow.limit_tokens)
        used[budget] += totals.tokens_of(limited).total or 0
    return [
        Overrun(agent_id, repetition, budget_id, limit, count, count - limit)
        for (agent_id, repetition, budget_id, limit), count in used.items()
        if count > limit
    ]


def inexact_calls(run: RunFolder) -> list[ModelCall]:
    """Those whose hold was passed, or whose cost never came to be known."""
    calls = (call for bundle in run.bundles for call in bundle.model_calls if call.detail)
    return [call for call in calls if not call.HasField("charge_micros") or "overran its hold" in call.detail]
