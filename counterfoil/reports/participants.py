"""Each participant's results beside what they cost. They stay in the manifest's order: this is no ranking."""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

from counterfoil.money import format_amount
from counterfoil.reports import totals, usage
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.reports.withdrawals import withdrawals


@dataclass(frozen=True)
class ParticipantResult:
    agent_id: str
    planned: int
    # Passes of the whole chain. With the next three it adds up to what was planned.
    passed: int
    isolated_passes: int
    failed: int
    invalid: int
    mean_score: float | None
    # Its own purchases and model calls, without its reviewers'.
    charged: str
    held: str
    pass_rate: float
    # All that it was charged or holds, over its passes. None with no pass.
    cost_per_pass: str | None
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


def results(run: RunFolder) -> list[ParticipantResult]:
    left_at = {each.agent_id: each.at for each in withdrawals(run)}
    models = {each.agent_id: each.model for each in run.manifest.spec.participants}
    return [
        _result(agent_id, trials, left_at.get(agent_id), models.get(agent_id) or None)
        for agent_id, trials in run.by_agent.items()
    ]


def _result(
    agent_id: str, trials: list[JudgedTrial], left_at: str | None, model: str | None
) -> ParticipantResult:
    tally, spent = totals.tally(trials), totals.own_spending(trials)
    calls = [call for trial in trials for call in trial.model_calls if totals.is_participants(call)]
    passed = tally.passed - tally.isolated_passes
    times = [
        sum(seconds for spender, seconds in trial.record.seconds.items() if spender != "review")
        for trial in trials
        if trial.record.turns
    ]
    return ParticipantResult(
        agent_id=agent_id,
        planned=tally.planned,
        passed=passed,
        isolated_passes=tally.isolated_passes,
        failed=tally.failed,
        invalid=tally.invalid,
        mean_score=tally.mean_score,
        charged=format_amount(spent.charged),
        held=format_amount(spent.held),
        pass_rate=passed / tally.planned,
        cost_per_pass=format_amount(math.ceil(Fraction(spent.charged + spent.held, passed)))
        if passed
        else None,
        median_seconds=round(median(times), 1) if times else None,
        refusals=totals.refusals(trials),
        tokens=totals.tokens_of(calls).total,
        thinking_seconds=usage.seconds_of(trials, "participant"),
        review_wait_seconds=usage.seconds_of(trials, "review"),
        withdrawn_at=left_at,
        model=model,
        models_seen=sorted({call.resolved_model for call in calls if call.resolved_model}),
    )
