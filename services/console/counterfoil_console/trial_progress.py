"""Where some of a run's trials stand now, and what each waits for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.api.queries import Queries
from counterfoil.reports import formatting
from counterfoil.reports.views import status_word
from counterfoil.v1 import run_pb2
from counterfoil.v1.dispatcher_pb2 import WorkflowProgress
from counterfoil.v1.judge_pb2 import Judgment
from counterfoil.v1.ledger_pb2 import Total
from counterfoil.v1.run_pb2 import (
    ENDING_INTERRUPTED,
    PHASE_BLOCKED,
    PHASE_STEP_COMPLETE,
    PHASE_UNSPECIFIED,
    Item,
    Trial,
)
from counterfoil.v1.run_terms import OPEN
from counterfoil_console.run_index import RunIndex, TrialKey, WorkflowLimits

_OVER = (PHASE_STEP_COMPLETE, PHASE_BLOCKED)


@dataclass(frozen=True)
class Wait:
    text: str
    link: str | None = None


@dataclass(frozen=True)
class BudgetUse:
    name: str
    used: float
    # 0: there is none.
    limit: float
    words: str


@dataclass(frozen=True)
class TrialProgress:
    """One trial. Until it begins its records are empty, and until its lane ends it has no judgment."""

    key: TrialKey
    record: Trial
    workflow: WorkflowProgress
    limits: WorkflowLimits
    judgment: Judgment | None
    spent: Total
    # Of all its workflow's cases.
    workflow_tokens: int | None
    token_limit_lifted: bool
    # Of an open case, which has one turn and is a workflow by itself.
    is_open: bool
    run_is_moving: bool

    @property
    def is_unfinished(self) -> bool:
        return self.record.phase not in (PHASE_UNSPECIFIED, *_OVER)

    @property
    def is_interrupted(self) -> bool:
        return self.is_unfinished and not self.run_is_moving

    @property
    def budgets(self) -> list[BudgetUse]:
        workflow, tokens = self.workflow, self.workflow_tokens
        turns = sum(turn.ending != ENDING_INTERRUPTED for trial in workflow.trials for turn in trial.turns)
        used, limit = round(workflow.active_seconds), self.limits.seconds
        budgets = [
            BudgetUse(
                "Time",
                used,
                limit,
                f"{formatting.format_seconds(used)} of {formatting.format_seconds(limit)}",
            )
        ]
        if not self.is_open:
            budgets.insert(0, BudgetUse("Turns", turns, self.limits.turns, f"{turns} of {self.limits.turns}"))
        if tokens is not None and self.token_limit_lifted:
            budgets.append(BudgetUse("Tokens", tokens, 0, f"{tokens:,}, with the limit lifted"))
        elif tokens is not None:
            budgets.append(
                BudgetUse("Tokens", tokens, self.limits.tokens, f"{tokens:,} of {self.limits.tokens:,}")
            )
        return budgets if workflow.workflow_id else []

    @property
    def wait(self) -> Wait | None:
        if self.judgment:
            awaited = self.judgment.awaited_review_ids
            return Wait("Waits for a review", f"/reviews/{awaited[0]}") if awaited else None
        if self.is_interrupted:
            return Wait("Waits for the run to be resumed")
        return next(filter(None, map(_wait_of, self.record.items)), None) or _wait_in(self.record)


def _wait_of(item: Item) -> Wait | None:
    match item.status:
        case run_pb2.ITEM_STATUS_PLAN_IN_REVIEW:
            return Wait(f"Waits for the review of its plan for {item.id}", f"/reviews/{item.plan_review_id}")
        case run_pb2.ITEM_STATUS_OUTPUT_IN_REVIEW:
            return Wait(f"Waits for the review of {item.id}", f"/reviews/{item.output_review_id}")
        case run_pb2.ITEM_STATUS_AWAITING_MEDIA:
            return Wait(f"Waits for the provider to make {item.id}")
        case run_pb2.ITEM_STATUS_BLOCKED:
            cause = next((ref for ref in item.blocker.evidence_refs if ref.startswith("sub_")), None)
            return Wait(
                f"{item.id}: {item.blocker.code.replace('_', ' ')}", cause and f"/ledger/submissions/{cause}"
            )
    return None


def _wait_in(record: Trial) -> Wait | None:
    if record.blocker.code:
        return Wait(record.blocker.code.replace("_", " ").capitalize())
    if record.phase in _OVER:
        return Wait("Judged when its lane ends")
    return Wait("Waits for the agent") if record.phase else None


def trial_progress(queries: Queries, index: RunIndex, keys: Sequence[TrialKey]) -> dict[str, TrialProgress]:
    """By trial id. The cost is that of these trials' cases, however large the run."""
    if not keys:
        return {}
    workflow_ids = {index.workflow_of[key.case_id] for key in keys}
    records = queries.trial_records(
        index.manifest.run_id,
        index.manifest.spec.suite_id,
        agent_ids={key.agent_id for key in keys},
        repetitions={key.repetition for key in keys},
        workflow_ids=workflow_ids,
        case_ids=[case for case, workflow_id in index.workflow_of.items() if workflow_id in workflow_ids],
    )
    workflows = {(each.agent_id, each.repetition, each.workflow_id): each for each in records.workflows}
    judgments = {each.trial_id: each for each in records.judgments}
    spent = {(each.agent_id, each.repetition, each.case_id): each for each in records.totals}
    tokens = Counter[tuple[str, int, str]]()
    for total in (each for each in records.totals if each.HasField("tokens")):
        tokens[total.agent_id, total.repetition, index.workflow_of[total.case_id]] += total.tokens

    def progress_of(key: TrialKey) -> TrialProgress:
        lane_workflow = (key.agent_id, key.repetition, index.workflow_of[key.case_id])
        workflow = workflows.get(lane_workflow, WorkflowProgress())
        return TrialProgress(
            key=key,
            record=next((each for each in workflow.trials if each.case_id == key.case_id), Trial()),
            workflow=workflow,
            limits=index.limits[index.workflow_of[key.case_id]],
            judgment=judgments.get(key.trial_id),
            spent=spent.get((key.agent_id, key.repetition, key.case_id), Total()),
            workflow_tokens=tokens.get(lane_workflow),
            token_limit_lifted=any(
                key.agent_id in each.agent_ids and key.case_id in each.old_limits for each in records.lifts
            ),
            is_open=index.manifest.spec.evaluation_profile == OPEN,
            run_is_moving=status_word(records.run) == "running",
        )

    return {key.trial_id: progress_of(key) for key in keys}
