"""A run's numbers: verdicts, money, tokens and time, in total and for each participant.

What was not measured is None, never 0.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from statistics import fmean, median
from typing import Literal

from counterfoil.clock import format_time
from counterfoil.money import to_decimal
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.v1.judge_pb2 import (
    VERDICT_FAIL,
    VERDICT_INVALID,
    VERDICT_NOT_STARTED,
    VERDICT_PASS,
    Judgment,
)
from counterfoil.v1.ledger_pb2 import Decision
from counterfoil.v1.names import word_of
from counterfoil.v1.purchase_pb2 import ModelCall, RefusalReason, Submission
from counterfoil.v1.reuse import is_reused
from counterfoil.v1.run_pb2 import Bundle
from counterfoil.v1.run_terms import PARTIAL_KINDS

Spender = Bundle | JudgedTrial


@dataclass(frozen=True)
class VerdictCounts:
    planned: int
    passed: int
    failed: int
    invalid: int
    # The run stopped early, before it came to them.
    not_started: int
    # Those of the passes that rest on a golden input, and so are no pass of the chain.
    isolated_passes: int
    total_score: float
    # Over every planned trial that was needed, the invalid ones too. None when none was planned.
    mean_score: float | None


@dataclass(frozen=True)
class SpendingTotals:
    """In micro-units. What has no confirmed charge yet counts as held."""

    charged: int
    held: int
    # What the answers that a recording gave for nothing had cost.
    reused: int

    @property
    def cost(self) -> int:
        """At most, had nothing been reused."""
        return self.charged + self.held + self.reused


@dataclass(frozen=True)
class TokenTotals:
    """Each sum is over the calls that reported it, and None where none did."""

    input: int | None
    output: int | None
    cache_read: int | None
    cache_write: int | None
    reasoning: int | None
    total: int | None
    calls: int
    calls_without_usage: int


def is_isolated_pass(judgment: Judgment) -> bool:
    return judgment.isolated_step and judgment.verdict == VERDICT_PASS


def is_participant_call(call: ModelCall) -> bool:
    """Whether the agent made it, and not its reviewer or a probe."""
    return call.booked_to == "participant"


def _own_calls(trial: JudgedTrial) -> list[ModelCall]:
    return [call for call in trial.model_calls if is_participant_call(call)]


def was_started(trial: JudgedTrial) -> bool:
    """False only for what an early stop spared."""
    return trial.judgment.verdict != VERDICT_NOT_STARTED


def counted(trials: Iterable[JudgedTrial]) -> list[JudgedTrial]:
    """Those that rates and gates use: all, or those up to an early stop."""
    return [trial for trial in trials if not trial.after_stop]


def count_verdicts(trials: Sequence[JudgedTrial]) -> VerdictCounts:
    verdicts = Counter(trial.judgment.verdict for trial in trials)
    scores = [trial.judgment.score for trial in trials if was_started(trial)]
    return VerdictCounts(
        planned=len(trials),
        passed=verdicts[VERDICT_PASS],
        failed=verdicts[VERDICT_FAIL],
        invalid=verdicts[VERDICT_INVALID],
        not_started=verdicts[VERDICT_NOT_STARTED],
        isolated_passes=sum(is_isolated_pass(trial.judgment) for trial in trials),
        total_score=round(sum(scores), 2),
        mean_score=round(fmean(scores), 2) if scores else None,
    )


def total_spending(paid: Sequence[Submission | ModelCall]) -> SpendingTotals:
    return SpendingTotals(
        sum(entry.charge_micros for entry in paid),
        sum(entry.held_micros for entry in paid),
        sum(entry.reused_from.cost_micros for entry in paid),
    )


def spending(spenders: Iterable[Spender]) -> SpendingTotals:
    paid: list[Submission | ModelCall] = []
    for spender in spenders:
        paid += [*spender.submissions, *spender.model_calls]
    return total_spending(paid)


@dataclass(frozen=True)
class ReuseTotals:
    purchases: int
    model_calls: int
    saved: int


def reuse_totals(run: RunFolder) -> ReuseTotals | None:
    """None if the run was given no recording."""
    if not run.manifest.spec.HasField("reuse"):
        return None
    return ReuseTotals(
        purchases=sum(is_reused(each) for bundle in run.bundles for each in bundle.submissions),
        model_calls=sum(is_reused(each) for bundle in run.bundles for each in bundle.model_calls),
        saved=spending(run.bundles).reused,
    )


def own_spending(trials: Sequence[JudgedTrial]) -> SpendingTotals:
    """Without what it cost to review them."""
    calls = [call for trial in trials for call in _own_calls(trial)]
    return total_spending([*calls, *(submission for trial in trials for submission in trial.submissions)])


def refusal_counts(trials: Iterable[JudgedTrial]) -> dict[str, int]:
    """Of the agents' own requests, by reason, the commonest first."""
    own = (each for trial in trials for each in trial.refusals if each.booked_to in ("", "participant"))
    return dict(Counter(word_of(RefusalReason, each.reason) or "" for each in own).most_common())


def token_totals(spenders: Iterable[Spender]) -> TokenTotals:
    return tokens_of_calls(call for spender in spenders for call in spender.model_calls)


def tokens_of_calls(calls: Iterable[ModelCall]) -> TokenTotals:
    reports = [{field.name: count for field, count in call.usage.ListFields()} for call in calls]

    def reported(*names: str) -> int | None:
        counts = [report[name] for report in reports for name in names if name in report]
        return sum(counts) if counts else None

    return TokenTotals(
        input=reported("input_tokens"),
        output=reported("output_tokens"),
        cache_read=reported("cache_read_tokens"),
        cache_write=reported("cache_write_tokens"),
        reasoning=reported("reasoning_tokens"),
        total=reported("input_tokens", "output_tokens"),
        calls=len(reports),
        calls_without_usage=sum(not report.keys() >= {"input_tokens", "output_tokens"} for report in reports),
    )


# Each with what its time is.
SPENDERS = {
    "participant": "Agents, thinking and working",
    "review": "Review, and waiting for it",
    "provider": "Waiting for providers",
    "coordination": "Coordination",
    "preparation": "Preparation",
    "shared_regression": "Skills' shared regression",
}


@dataclass(frozen=True)
class SpenderUsage:
    # Summed over the lanes, which run side by side. For review and provider it is time waited.
    seconds: float | None
    tokens: int | None
    charged: Decimal | None
    held: Decimal | None


def seconds_of(trials: Sequence[JudgedTrial], spender: str) -> float | None:
    return _total_seconds(
        [trial.record.seconds[spender] for trial in trials if spender in trial.record.seconds]
    )


def trial_seconds(trial: JudgedTrial) -> float | None:
    """Without any wait for a review. None if it never started."""
    if not trial.record.turns:
        return None
    return sum(seconds for spender, seconds in sorted(trial.record.seconds.items()) if spender != "review")


def _total_seconds(times: list[float]) -> float | None:
    return round(sum(times), 1) if times else None


def _spender_seconds(run: RunFolder, spender: str) -> float | None:
    if spender == "preparation":
        return round(run.manifest.preparation_seconds, 1) if run.manifest.preparation_seconds else None
    if spender == "shared_regression":
        booked = [check for check in run.readiness.checks if check.booked_to == spender]
        return _total_seconds([check.seconds for check in booked if check.HasField("seconds")])
    return seconds_of(run.trials, spender)


def usage_by_spender(run: RunFolder) -> dict[str, SpenderUsage]:
    found = {}
    for spender in SPENDERS:
        calls = [call for bundle in run.bundles for call in bundle.model_calls if call.booked_to == spender]
        paid: list[Submission | ModelCall] = [*calls]
        if spender == "participant":
            paid += [submission for bundle in run.bundles for submission in bundle.submissions]
        # Only what passes the proxy is measured, and a command reviewer does not.
        spent = total_spending(paid) if paid or spender == "participant" else None
        found[spender] = SpenderUsage(
            seconds=_spender_seconds(run, spender),
            tokens=tokens_of_calls(calls).total,
            charged=to_decimal(spent.charged) if spent else None,
            held=to_decimal(spent.held) if spent else None,
        )
    return found


@dataclass(frozen=True)
class WithdrawnAgent:
    agent_id: str
    at: str
    decided_by: str
    reason: str
    decision_id: str
    revoked_trials: int


@dataclass(frozen=True)
class ComparableSteps:
    """Cases on which each participant meant has a pass or a fail in every repetition."""

    all_participants: list[str]
    remaining_participants: list[str]


def withdrawals(run: RunFolder) -> list[WithdrawnAgent]:
    return [
        WithdrawnAgent(
            agent_id=decision.withdrawal.agent_id,
            at=format_time(decision.decided_at),
            decided_by=decision.decided_by,
            reason=decision.reason,
            decision_id=decision.id,
            revoked_trials=len(decision.withdrawal.revoked_trial_ids),
        )
        for decision in run.decisions
        if decision.HasField("withdrawal")
    ]


def comparable_steps(run: RunFolder) -> ComparableSteps | None:
    """None where nobody was withdrawn."""
    withdrawn = {each.agent_id for each in withdrawals(run)}
    if not withdrawn:
        return None
    everyone = {judgment.agent_id for judgment in run.judgments}
    return ComparableSteps(_cases_decided_for(run, everyone), _cases_decided_for(run, everyone - withdrawn))


def _cases_decided_for(run: RunFolder, agents: set[str]) -> list[str]:
    spec = run.manifest.spec
    decided = {
        (judgment.agent_id, judgment.case_id, judgment.repetition)
        for judgment in run.judgments
        if judgment.verdict in (VERDICT_PASS, VERDICT_FAIL)
    }
    lanes = [(agent, repetition) for agent in agents for repetition in range(1, spec.repetitions + 1)]
    return [
        case.case_id
        for case in spec.cases
        if lanes and all((agent, case.case_id, repetition) in decided for agent, repetition in lanes)
    ]


@dataclass(frozen=True)
class LiftPeriod:
    """A trial that was under way at the time is `across`. Each call counts on the side where it began."""

    when: Literal["before", "across", "after"]
    passed: int
    failed: int
    invalid: int
    tokens: int | None


@dataclass(frozen=True)
class LiftSummary:
    decision_id: str
    at: str
    decided_by: str
    reason: str
    agent_ids: list[str]
    old_limits: dict[str, int]
    sides: list[LiftPeriod]


@dataclass(frozen=True)
class TokenOverrun:
    agent_id: str
    repetition: int
    budget: str
    limit: int
    # While the limit was in force.
    used: int
    over: int


def _lift_decisions(run: RunFolder) -> list[Decision]:
    return [decision for decision in run.decisions if decision.HasField("token_limit_lift")]


def lift_covers(decision: Decision, agent_id: str, case_id: str) -> bool:
    return agent_id in decision.token_limit_lift.agent_ids and case_id in decision.token_limit_lift.old_limits


def _began_before(call: ModelCall, decision: Decision) -> bool:
    return call.created_at.ToNanoseconds() < decision.decided_at.ToNanoseconds()


def _period_of(trial: JudgedTrial, decision: Decision) -> str:
    record, moment = trial.record, decision.decided_at.ToNanoseconds()
    if record.HasField("ended_at") and record.ended_at.ToNanoseconds() <= moment:
        return "before"
    return (
        "across" if record.HasField("started_at") and record.started_at.ToNanoseconds() < moment else "after"
    )


def _periods(run: RunFolder, decision: Decision) -> list[LiftPeriod]:
    trials = [
        each for each in run.trials if lift_covers(decision, each.judgment.agent_id, each.judgment.case_id)
    ]
    calls = [call for trial in trials for call in _own_calls(trial)]

    def side(when: Literal["before", "across", "after"], its_calls: list[ModelCall]) -> LiftPeriod:
        tally = count_verdicts([trial for trial in trials if _period_of(trial, decision) == when])
        return LiftPeriod(when, tally.passed, tally.failed, tally.invalid, tokens_of_calls(its_calls).total)

    return [
        side("before", [call for call in calls if _began_before(call, decision)]),
        side("across", []),
        side("after", [call for call in calls if not _began_before(call, decision)]),
    ]


def token_limit_lifts(run: RunFolder) -> list[LiftSummary]:
    return [
        LiftSummary(
            decision_id=decision.id,
            at=format_time(decision.decided_at),
            decided_by=decision.decided_by,
            reason=decision.reason,
            agent_ids=list(decision.token_limit_lift.agent_ids),
            old_limits=dict(sorted(decision.token_limit_lift.old_limits.items())),
            sides=_periods(run, decision),
        )
        for decision in _lift_decisions(run)
    ]


def token_overruns(run: RunFolder) -> list[TokenOverrun]:
    """An overrun from before a lift stays one."""
    workflows = {case: each for each in run.manifest.spec.workflows for case in each.case_ids}
    decisions, used = _lift_decisions(run), Counter[tuple[str, int, str, int]]()
    for trial in run.trials:
        judgment = trial.judgment
        workflow = workflows.get(judgment.case_id)
        if workflow is None or not workflow.limit_tokens or not trial.model_calls:
            continue
        lifted = [each for each in decisions if lift_covers(each, judgment.agent_id, judgment.case_id)]
        limited = [call for call in _own_calls(trial) if all(_began_before(call, each) for each in lifted)]
        budget = (judgment.agent_id, judgment.repetition, workflow.token_budget_id, workflow.limit_tokens)
        used[budget] += tokens_of_calls(limited).total or 0
    return [
        TokenOverrun(agent_id, repetition, budget_id, limit, count, count - limit)
        for (agent_id, repetition, budget_id, limit), count in used.items()
        if count > limit
    ]


def inexact_calls(run: RunFolder) -> list[ModelCall]:
    """Those that overran their hold, or whose cost is unknown."""
    calls = (call for bundle in run.bundles for call in bundle.model_calls if call.detail)
    return [call for call in calls if not call.HasField("charge_micros") or "overran its hold" in call.detail]


@dataclass(frozen=True)
class ParticipantResult:
    agent_id: str
    planned: int
    # All that were planned, or those up to an early stop.
    counted: int
    # Passes of the whole chain. With the next three it adds up to what is counted.
    passed: int
    isolated_passes: int
    failed: int
    invalid: int
    mean_score: float | None
    # Its own purchases and model calls, without its reviewers'.
    charged: Decimal
    held: Decimal
    # Those two, and what its reused answers had cost.
    cost: Decimal
    pass_rate: float
    # Its cost over its passes. None with no pass.
    cost_per_pass: Decimal | None
    # Of one trial that was started, without any wait for a review.
    median_seconds: float | None
    # How many of its requests were refused, by reason.
    refusals: dict[str, int]
    tokens: int | None
    thinking_seconds: float | None
    review_wait_seconds: float | None
    withdrawn_at: str | None
    # The model as it was named, which may be an alias, and what really answered.
    model: str | None
    models_seen: list[str]


def participant_results(run: RunFolder) -> list[ParticipantResult]:
    withdrawn_at = {each.agent_id: each.at for each in withdrawals(run)}
    models = {each.agent_id: each.model for each in run.manifest.spec.participants}
    return [
        _participant_result(agent_id, trials, withdrawn_at.get(agent_id), models.get(agent_id) or None)
        for agent_id, trials in run.by_agent.items()
    ]


def _participant_result(
    agent_id: str, trials: list[JudgedTrial], withdrawn_at: str | None, model: str | None
) -> ParticipantResult:
    tally, spent = count_verdicts(counted(trials)), own_spending(trials)
    on_counted = own_spending(counted(trials))
    calls = [call for trial in trials for call in _own_calls(trial)]
    passed = tally.passed - tally.isolated_passes
    times = [seconds for trial in trials if (seconds := trial_seconds(trial)) is not None]
    return ParticipantResult(
        agent_id=agent_id,
        planned=len(trials),
        counted=tally.planned,
        passed=passed,
        isolated_passes=tally.isolated_passes,
        failed=tally.failed,
        invalid=tally.invalid,
        mean_score=tally.mean_score,
        charged=to_decimal(spent.charged),
        held=to_decimal(spent.held),
        cost=to_decimal(spent.cost),
        pass_rate=passed / tally.planned,
        cost_per_pass=to_decimal(math.ceil(Fraction(on_counted.cost, passed))) if passed else None,
        median_seconds=round(median(times), 1) if times else None,
        refusals=refusal_counts(trials),
        tokens=tokens_of_calls(calls).total,
        thinking_seconds=seconds_of(trials, "participant"),
        review_wait_seconds=seconds_of(trials, "review"),
        withdrawn_at=withdrawn_at,
        model=model,
        models_seen=sorted({call.resolved_model for call in calls if call.resolved_model}),
    )


@dataclass(frozen=True)
class PassCounts:
    """Over the samples and repetitions that could be judged for every agent."""

    samples: int
    # Both by agent. The one with the most passes comes first.
    passes: dict[str, int]
    costs: dict[str, int]

    @property
    def tied_for_first(self) -> list[str]:
        most = max(self.passes.values())
        return [agent_id for agent_id, passes in self.passes.items() if passes == most]


def pass_counts(run: RunFolder) -> PassCounts | None:
    """None where there is nothing to rank. An agent with no judged trial at all is left out."""
    if not run.is_open or run.manifest.spec.kind in PARTIAL_KINDS:
        return None
    judged: dict[tuple[str, int], list[JudgedTrial]] = defaultdict(list)
    for trial in counted(run.trials):
        if trial.judgment.verdict != VERDICT_INVALID:
            judged[trial.judgment.case_id, trial.judgment.repetition].append(trial)
    agent_ids = dict.fromkeys(trial.judgment.agent_id for trials in judged.values() for trial in trials)
    shared = [trials for trials in judged.values() if len(trials) == len(agent_ids)]
    if len(agent_ids) < 2 or not shared:
        return None
    passes, costs = Counter(dict.fromkeys(agent_ids, 0)), Counter[str]()
    for trial in (trial for trials in shared for trial in trials):
        spent = own_spending([trial])
        passes[trial.judgment.agent_id] += trial.judgment.verdict == VERDICT_PASS
        costs[trial.judgment.agent_id] += spent.cost
    return PassCounts(len(shared), dict(passes.most_common()), costs)


def agent_ahead(run: RunFolder) -> str | None:
    count = pass_counts(run)
    return count.tied_for_first[0] if count and len(count.tied_for_first) == 1 else None
