"""A run as JSON: report.json, and what `run`, `demo`, `rejudge` and `report` print."""

import json
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from counterfoil.identity import digest_of_bytes, short
from counterfoil.money import format_amount
from counterfoil.reports import (
    facts,
    leader,
    outside_help,
    participants,
    reviews,
    shapes,
    token_limits,
    totals,
    usage,
    wording,
)
from counterfoil.reports.contrasts import gate_json
from counterfoil.reports.folder import JudgedTrial, RunFolder
from counterfoil.reports.notes import notes
from counterfoil.reports.standing import comparison_status, promotion_faults
from counterfoil.reports.withdrawals import comparable_steps, withdrawals
from counterfoil.v1.judge_pb2 import AssertionResult, Judgment
from counterfoil.v1.run_pb2 import Manifest, ReadinessCheck


def summarize(run: RunFolder) -> dict[str, Any]:
    return {"run_id": run.manifest.run_id, "path": str(run.path), **_whole(run)}


def json_report(run: RunFolder) -> str:
    """Without the folder's path, which a copy would make untrue."""
    return json.dumps(_whole(run), indent=2) + "\n"


def _whole(run: RunFolder) -> dict[str, Any]:
    trials = [trial_view(trial).model_dump() for trial in run.trials]
    return overview(run).model_dump() | {"trials": trials, "written_by": written_by()}


@cache
def written_by() -> str:
    """Names the code that writes reports. `inspect` expects the very same bytes only from the same code."""
    package = Path(__file__).parent
    sources = sorted([*package.glob("*.py"), *package.glob("templates/*")])
    code = digest_of_bytes(b"".join(path.read_bytes() for path in sources))
    return f"counterfoil {version('counterfoil')} {short(code)}"


def overview(run: RunFolder) -> shapes.Overview:
    manifest, spec, faults = run.manifest, run.manifest.spec, promotion_faults(run)
    tally, spent = totals.tally(run.trials), totals.spending(run.bundles)
    return shapes.Overview(
        run_id=manifest.run_id,
        judgment=run.number,
        suite_id=spec.suite_id,
        suite_version=spec.suite_version,
        owner=manifest.owner,
        created_at=manifest.created_at.ToJsonString(),
        execution_mode=spec.execution_mode,
        evaluation_profile=spec.evaluation_profile,
        isolation=spec.isolation,
        concurrency=spec.concurrency or None,
        freeze="request" if spec.freeze_request else "channel",
        host_isolation=manifest.host_isolation or None,
        enforcement=manifest.enforcement or None,
        kind=spec.kind or None,
        parent_run_id=spec.parent_run_id or None,
        change_manifest=_changes(manifest),
        cohort_id=spec.cohort_id or None,
        trigger=manifest.trigger,
        comparison_status=comparison_status(manifest),
        baseline_run_id=manifest.baseline_run_id or None,
        promotion_eligible=not faults,
        promotion_faults=faults,
        gate=gate_json(run.gate) if run.gate else None,
        counts=shapes.Counts(
            planned=tally.planned, passed=tally.passed, fail=tally.failed, invalid=tally.invalid
        ),
        isolated_passes=tally.isolated_passes,
        assertion_counts=facts.assertion_counts(run),
        score=shapes.Score(total=tally.total_score, mean=tally.mean_score),
        money=shapes.Money(
            currency=spec.currency, charged=format_amount(spent.charged), held=format_amount(spent.held)
        ),
        tokens=totals.tokens(run.bundles),
        usage=usage.by_spender(run),
        participants=participants.results(run),
        ahead=leader.agent_ahead(run),
        readiness=[_check(check) for check in run.readiness.checks],
        stand_in_reviewers=reviews.stand_ins(run),
        model_reviewers=reviews.model_reviewers(run),
        waiting_reviews=reviews.waiting(run),
        withdrawals=withdrawals(run),
        comparable_steps=comparable_steps(run),
        token_limit_lifts=token_limits.lifts(run),
        token_overruns=token_limits.overruns(run),
        notes=notes(run),
    )


def judgment_view(judgment: Judgment) -> shapes.JudgmentView:
    attribution = judgment.attribution
    return shapes.JudgmentView(
        judgment_id=judgment.id,
        trial_id=judgment.trial_id,
        agent_id=judgment.agent_id,
        case_id=judgment.case_id,
        repetition=judgment.repetition,
        verdict=wording.verdict_word(judgment),
        isolated_step=judgment.isolated_step,
        score=judgment.score,
        invalid_subtype=judgment.invalid_subtype or None,
        primary_failure_code=judgment.primary_failure_code or None,
        reason=judgment.reason or None,
        owner=wording.owner_word(attribution.primary_owner),
        contributing_owners=list(filter(None, map(wording.owner_word, attribution.contributing_owners))),
        confidence=attribution.confidence or None,
        counterfactual_check=attribution.counterfactual_check or None,
        assertions=[_assertion(assertion) for assertion in judgment.assertions],
    )


def trial_view(trial: JudgedTrial) -> shapes.TrialView:
    spent, spenders = totals.spending([trial]), ("participant", "review", "provider", "coordination")
    return shapes.TrialView(
        **dict(judgment_view(trial.judgment)),
        charged=format_amount(spent.charged),
        held=format_amount(spent.held),
        tokens=totals.tokens([trial]),
        refusals=totals.refusals([trial]),
        seconds={spender: usage.seconds_of([trial], spender) for spender in spenders},
        host_sends=outside_help.host_sends(trial),
        borrowed=outside_help.borrowed(trial),
        shadow=_shadow(trial),
    )


def _assertion(assertion: AssertionResult) -> shapes.AssertionView:
    return shapes.AssertionView(
        id=assertion.id,
        status=wording.status_word(assertion),
        layer=assertion.layer,
        bucket=assertion.bucket,
        expected=assertion.expected,
        observed=assertion.observed,
        reason=assertion.reason or None,
        owner=wording.owner_word(assertion.owner),
        item_id=assertion.item_id or None,
        evidence_refs=list(assertion.evidence_refs),
    )


def _shadow(trial: JudgedTrial) -> shapes.Shadow | None:
    packet = trial.shadow
    if packet is None:
        return shapes.Shadow(status="not_cast") if trial.judgment.HasField("semantic") else None
    counts = packet.status == "ok"
    return shapes.Shadow(
        status=packet.status,
        detail=packet.detail or None,
        provider=packet.scorer.provider or None,
        model=packet.answered_by or packet.scorer.model or None,
        model_labelled=counts and packet.scorer.provider != "heuristic",
        share_met=packet.share_met if counts else None,
        blended_score=packet.blended_score if counts else None,
    )


def _changes(manifest: Manifest) -> shapes.ChangeManifest | None:
    if not manifest.HasField("changes"):
        return None
    changes = manifest.changes
    return shapes.ChangeManifest(
        reason=changes.reason or None,
        changes=[
            shapes.Change(what=each.what, before=each.before or None, after=each.after or None)
            for each in changes.changes
        ],
        inherited_unknowns=[submission.id for submission in changes.open_unknowns],
    )


def _check(check: ReadinessCheck) -> shapes.Check:
    return shapes.Check(
        name=check.name,
        subject=check.subject or None,
        status=check.status,
        detail=check.detail or None,
        affected_cases=list(check.affected_cases),
    )
