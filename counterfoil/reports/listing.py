"""A run as `runs` and the admin API list it."""

from counterfoil.money import format_amount
from counterfoil.reports import shapes
from counterfoil.reports.standing import comparison_status
from counterfoil.v1.dispatcher_pb2 import RUN_STATUS_RUNNING, RUN_STATUS_SEALED, Run, RunStatus
from counterfoil.v1.names import name_of
from counterfoil.v1.run_pb2 import Manifest


def status_word(run: Run) -> str:
    if run.pause_reason and run.status != RUN_STATUS_RUNNING:
        return "paused"
    return name_of(RunStatus, run.status).lower()


def listed_run(run: Run) -> shapes.ListedRun:
    sealed, tally, spent = run.status == RUN_STATUS_SEALED, run.tally, run.spending
    passed, failed, invalid = (tally.passed, tally.failed, tally.invalid) if sealed else (None, None, None)
    money = shapes.Money(
        currency=run.currency,
        charged=format_amount(spent.charged_micros),
        held=format_amount(spent.held_micros),
    )
    return shapes.ListedRun(
        run_id=run.run_id,
        status=status_word(run),
        pause_reason=run.pause_reason or None,
        suite_id=run.suite_id,
        suite_version=run.suite_version,
        agent_ids=list(run.agent_ids),
        owner=run.owner,
        trigger=run.trigger,
        comparison_status=comparison_status(
            Manifest(trigger=run.trigger, baseline_run_id=run.baseline_run_id)
        ),
        baseline_run_id=run.baseline_run_id or None,
        kind=run.kind,
        parent_run_id=run.parent_run_id or None,
        cohort_id=run.cohort_id,
        execution_mode=run.execution_mode,
        evaluation_profile=run.evaluation_profile,
        counts=shapes.Counts(planned=tally.planned, passed=passed, fail=failed, invalid=invalid),
        money=money if run.HasField("spending") else None,
        tokens=spent.tokens if spent.HasField("tokens") else None,
        cached_tokens=spent.cached_tokens if spent.HasField("cached_tokens") else None,
        created_at=run.created_at.ToJsonString(),
        sealed_at=run.sealed_at.ToJsonString() if sealed else None,
    )
