"""Where some of a run's trials stand now, and what each waits for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.reports import formatting
from counterfoil.rpc.connection import Connection
from counterfoil.v1 import judge_pb2 as judge
from counterfoil.v1 import run_pb2 as pb
from counterfoil.v1.dispatcher_pb2 import GetProgressRequest, WorkflowProgress
from counterfoil.v1.kinds import OPEN
from counterfoil.v1.ledger_pb2 import GetTotalsRequest, ListDecisionsRequest, Total
from counterfoil_console.plans import Limits, Plan, Slot

_OVER = (pb.PHASE_STEP_COMPLETE, pb.PHASE_BLOCKED)


@dataclass(frozen=True)
class Wait:
    text: str
    link: str | None = None


@dataclass(frozen=True)
class Budget:
    name: str
    used: float
    # 0: there is none.
    limit: float
    words: str


@dataclass(frozen=True)
class Standing:
    """One trial. Until it begins its records are empty, and until its lane ends it has no judgment."""

    slot: Slot
    record: pb.Trial
    workflow: WorkflowProgress
    limits: Limits
    judgment: judge.Judgment | None
    spent: Total
    # Of all its workflow's cases.
    workflow_tokens: int | None
    token_limit_lifted: bool
    # Of an open case, which has one turn and is a workflow by itself.
    is_open: bool

    @property
    def is_under_way(self) -> bool:
        return self.record.phase not in (pb.PHASE_UNSPECIFIED, *_OVER)

    @property
    def budgets(self) -> list[Budget]:
        workflow, tokens = self.workflow, self.workflow_tokens
        turns = sum(turn.ending != pb.ENDING_INTERRUPTED for trial in workflow.trials for turn in trial.turns)
        used, limit = round(workflow.active_seconds), self.limits.seconds
        budgets = [
            Budget(
                "Time",
                used,
                limit,
                f"{formatting.format_seconds(used)} of {formatting.format_seconds(limit)}",
            )
        ]
        if not self.is_open:
            budgets.insert(0, Budget("Turns", turns, self.limits.turns, f"{turns} of {self.limits.turns}"))
        if tokens is not None and self.token_limit_lifted:
            budgets.append(Budget("Tokens", tokens, 0, f"{tokens:,}, with the limit lifted"))
        elif tokens is not None:
            budgets.append(
                Budget("Tokens", tokens, self.limits.tokens, f"{tokens:,} of {self.limits.tokens:,}")
            )
        return budgets if workflow.workflow_id else []

    @property
    def wait(self) -> Wait | None:
        if self.judgment:
            awaited = self.judgment.awaited_review_ids
            return Wait("Waits for a review", f"/reviews/{awaited[0]}") if awaited else None
        return next(filter(None, map(_wait_of, self.record.items)), None) or _wait_in(self.record)


def _wait_of(item: pb.Item) -> Wait | None:
    match item.status:
        case pb.ITEM_STATUS_PLAN_IN_REVIEW:
            return Wait(f"Waits for the review of its plan for {item.id}", f"/reviews/{item.plan_review_id}")
        case pb.ITEM_STATUS_OUTPUT_IN_REVIEW:
            return Wait(f"Waits for the review of {item.id}", f"/reviews/{item.output_review_id}")
        case pb.ITEM_STATUS_AWAITING_MEDIA:
            return Wait(f"Waits for the provider to make {item.id}")
        case pb.ITEM_STATUS_BLOCKED:
            cause = next((ref for ref in item.blocker.evidence_refs if ref.startswith("sub_")), None)
            return Wait(
                f"{item.id}: {item.blocker.code.replace('_', ' ')}", cause and f"/ledger/submissions/{cause}"
            )
    return None


def _wait_in(record: pb.Trial) -> Wait | None:
    if record.blocker.code:
        return Wait(record.blocker.code.replace("_", " ").capitalize())
    if record.phase in _OVER:
        return Wait("Judged when its lane ends")
    return Wait("Waits for the agent") if record.phase else None


def standings(connection: Connection, plan: Plan, slots: Sequence[Slot]) -> dict[str, Standing]:
    """By trial id. The cost is that of these trials' cases, however large the run."""
    if not slots:
        return {}
    run_id, cases = plan.manifest.run_id, {slot.case_id for slot in slots}
    agents, repetitions = {slot.agent_id for slot in slots}, {slot.repetition for slot in slots}
    workflow_ids = {plan.workflow_of[case] for case in cases}
    siblings = [case for case, workflow_id in plan.workflow_of.items() if workflow_id in workflow_ids]
    progress = connection.dispatcher.GetProgress.future(
        GetProgressRequest(run_id=run_id, workflow_ids=workflow_ids, repetitions=repetitions)
    )
    judged = connection.judge.ListJudgments.future(judge.ListJudgmentsRequest(run_id=run_id, case_ids=cases))
    totals = connection.ledger.GetTotals(
        GetTotalsRequest(run_id=run_id, agent_ids=agents, case_ids=siblings)
    ).totals
    lifted = ListDecisionsRequest(
        kinds=["lift_token_limit"], run_id=run_id, suite_id=plan.manifest.spec.suite_id
    )
    lifts = [each.token_limit_lift for each in connection.ledger.ListDecisions(lifted).decisions]
    workflows = {
        (each.agent_id, each.repetition, each.workflow_id): each for each in progress.result().workflows
    }
    judgments = {each.trial_id: each for each in judged.result().judgments}
    spent = {(each.agent_id, each.repetition, each.case_id): each for each in totals}
    tokens = Counter[tuple[str, int, str]]()
    for total in (each for each in totals if each.HasField("tokens")):
        tokens[total.agent_id, total.repetition, plan.workflow_of[total.case_id]] += total.tokens

    def standing(slot: Slot) -> Standing:
        key = (slot.agent_id, slot.repetition, plan.workflow_of[slot.case_id])
        workflow = workflows.get(key, WorkflowProgress())
        return Standing(
            slot=slot,
            record=next((each for each in workflow.trials if each.case_id == slot.case_id), pb.Trial()),
            workflow=workflow,
            limits=plan.limits[plan.workflow_of[slot.case_id]],
            judgment=judgments.get(slot.trial_id),
            spent=spent.get((slot.agent_id, slot.repetition, slot.case_id), Total()),
            workflow_tokens=tokens.get(key),
            token_limit_lifted=any(
                slot.agent_id in each.agent_ids and slot.case_id in each.old_limits for each in lifts
            ),
            is_open=plan.manifest.spec.evaluation_profile == OPEN,
        )

    return {slot.trial_id: standing(slot) for slot in slots}
