"""The plain protocol: one turn a case, for an agent that knows nothing of plans, permits or checkpoints.

Each new request of such an agent waits at the proxy. The host takes it as the plan of the next item,
runs the usual checks and reviews, and then permits it or has it refused.
"""

from collections.abc import Sequence

from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.purchase_pb2 import Refusal
from counterfoil_dispatcher.rules import actions, budgets
from counterfoil_dispatcher.rules.actions import Action
from counterfoil_dispatcher.rules.items import missing_input, plan_problem
from counterfoil_dispatcher.rules.step import Step

REQUEST_REFUSED = "request_refused"
REWORDED = "reworded_after_restart"
_UNPRICED = (purchase_pb2.REFUSAL_REASON_NO_PRICE, purchase_pb2.REFUSAL_REASON_UNBOUNDED)
_WRONG_REQUESTS = (
    purchase_pb2.REFUSAL_REASON_OUTSIDE_PERMIT,
    purchase_pb2.REFUSAL_REASON_UNREADABLE_REQUEST,
    purchase_pb2.REFUSAL_REASON_TOO_LARGE,
    *_UNPRICED,
)


def _was_restarted(step: Step) -> bool:
    """Then the agent has forgotten what it bought, through no fault of its own."""
    return any(item.HasField("origin") for item in step.trial.items) or any(
        turn.ending not in (run_pb2.ENDING_UNSPECIFIED, run_pb2.ENDING_COMPLETED) for turn in step.trial.turns
    )


def between_turns(step: Step) -> Action:
    if not any(turn.ending == run_pb2.ENDING_COMPLETED for turn in step.trial.turns):
        return actions.OpenTurn(run_pb2.PHASE_EXECUTE_ITEM if step.unfinished else run_pb2.PHASE_PREPARE)
    if not step.unfinished:
        return actions.EndTrial()
    item = step.unfinished[0]
    # An agent may well give up at its first error, so what stopped an earlier item may have stopped this.
    causes = [each.blocker for each in step.trial.items if each.status == run_pb2.ITEM_STATUS_BLOCKED]
    owner = next((cause.owner for cause in causes if cause.owner != run_pb2.OWNER_MODEL), run_pb2.OWNER_MODEL)
    if _was_restarted(step) and any(each.outputs for each in step.trial.items):
        owner = run_pb2.OWNER_UNKNOWN
    unbought = run_pb2.Blocker(code="not_bought", owner=owner, detail="the agent ended without buying it")
    setback = item.setback if item.HasField("setback") else None
    return actions.BlockItem(item, missing_input(step, item) or setback or unbought)


def recheck_item(step: Step) -> None:
    """Has the ledger asked about an item that may have been bought without the dispatcher's knowledge.

    A permit outlasts a failed try, and one may have been granted just before the run was interrupted.
    """
    interrupted = step.trial.turns[-1].ending == run_pb2.ENDING_INTERRUPTED
    if not step.unfinished:
        return
    item = step.unfinished[0]
    tried_before = item.status == run_pb2.ITEM_STATUS_UNPLANNED and item.submission_id
    if tried_before or (interrupted and item.status == run_pb2.ITEM_STATUS_CLEARED):
        item.status = run_pb2.ITEM_STATUS_AWAITING_MEDIA


def immediate_answer(step: Step) -> Action | None:
    ask = step.workflow.ask
    if ask.HasField("declined"):
        return actions.DeclineAsk(ask.declined)
    # A repeat goes to the permit that bought it, where the ledger answers it and counts it.
    for item in step.trial.items:
        if (
            item.plan_content_sha256 != ask.request.content_sha256
            or item.status == run_pb2.ITEM_STATUS_RECOVERED
        ):
            continue
        if item.outputs and not missing_input(step, item):
            return actions.PermitAsk(item)
        # It is paid for, or may be, and must not pass for the next item.
        if item.outputs or item.blocker.code == "task_unfinished":
            why = f"{item.id} is blocked: {item.blocker.detail}"
            return _decline(step, purchase_pb2.REFUSAL_REASON_HELD_BACK, why)
    return None


def for_ask(step: Step) -> Action:
    if not step.unfinished:
        blocked = [item for item in step.trial.items if item.status == run_pb2.ITEM_STATUS_BLOCKED]
        why = (
            f"{blocked[-1].id} is blocked: {blocked[-1].blocker.detail}"
            if blocked
            else "nothing more is to be bought"
        )
        return _decline(step, purchase_pb2.REFUSAL_REASON_NO_PERMIT, why)
    item, request = step.unfinished[0], step.workflow.ask.request
    if blocker := missing_input(step, item) or budgets.nearly_exhausted(step):
        return actions.BlockItem(item, budgets.attribute_timeout(step, blocker))
    if earlier := _may_be_reworded(step):
        detail = (
            f"the agent was started again and did not repeat its request for {earlier.id}, "
            "so its new request may be for what is already bought"
        )
        return actions.BlockItem(
            item, run_pb2.Blocker(code=REWORDED, owner=run_pb2.OWNER_HARNESS, detail=detail)
        )
    if problem := plan_problem(step, item, request):
        return _decline(
            step, purchase_pb2.REFUSAL_REASON_OUTSIDE_PERMIT, f"the next item is {item.id}, and {problem}"
        )
    if item.status == run_pb2.ITEM_STATUS_CLEARED and item.plan_content_sha256 == request.content_sha256:
        return actions.PermitAsk(item)
    return actions.TakeAskAsPlan(item)


def _may_be_reworded(step: Step) -> run_pb2.Item | None:
    """An item that is already bought, that this request would fit, and that this turn has not asked for."""
    for item in step.trial.items:
        forgotten = item.outputs and item.id not in step.workflow.asked_item_ids
        if forgotten and plan_problem(step, item, step.workflow.ask.request) is None:
            return item
    return None


def _decline(step: Step, reason: purchase_pb2.RefusalReason.ValueType, why: str) -> Action:
    """It counts against the agent only if the agent could have known better."""
    if _was_restarted(step) or any(item.status == run_pb2.ITEM_STATUS_BLOCKED for item in step.trial.items):
        reason = purchase_pb2.REFUSAL_REASON_HELD_BACK
    return actions.DeclineAsk(
        Refusal(reason=reason, message=f"Refused: {why.removeprefix('Refused: ').rstrip('.')}.")
    )


def record_refusal(step: Step, refusal: Refusal) -> None:
    """If the next item is never bought, this is why. A setback that the model does not own is kept."""
    if not step.unfinished or refusal.reason not in _WRONG_REQUESTS:
        return
    item = step.unfinished[0]
    if item.HasField("setback") and item.setback.owner != run_pb2.OWNER_MODEL:
        return
    code, owner = REQUEST_REFUSED, run_pb2.OWNER_MODEL
    if refusal.reason in _UNPRICED and refusal.request.model == step.role(item).model:
        code, owner = "no_price", run_pb2.OWNER_FIXTURE
    evidence = [refusal.id] if refusal.id else []
    item.setback.CopyFrom(
        run_pb2.Blocker(code=code, owner=owner, detail=refusal.message, evidence_refs=evidence)
    )


def record_proxy_refusals(step: Step, refusals: Sequence[Refusal]) -> None:
    """Those of the turn's requests for the next item's kind that never reached the host."""
    for refusal in refusals:
        asked_host = refusal.reason == purchase_pb2.REFUSAL_REASON_OUTSIDE_PERMIT
        if not asked_host and any(refusal.request.kind == item.kind for item in step.unfinished[:1]):
            record_refusal(step, refusal)


def stopped_for_rewording(step: Step) -> run_pb2.Blocker | None:
    return next((item.blocker for item in step.trial.items if item.blocker.code == REWORDED), None)


def adopt_ask_as_plan(step: Step, item: run_pb2.Item, size: int) -> None:
    request = step.workflow.ask.request
    item.plan.CopyFrom(
        ArtifactRef(relative_path=f"plans/{item.id}.json", digest=request.stored_digest, size=size)
    )
    item.plan_content_sha256, item.status = request.content_sha256, run_pb2.ITEM_STATUS_CLEARED


def after_permit(step: Step, item: run_pb2.Item, withheld: Refusal | None) -> None:
    if withheld:
        step.workflow.ask.declined.CopyFrom(withheld)
        return
    step.workflow.ClearField("ask")
    if item.id not in step.workflow.asked_item_ids:
        step.workflow.asked_item_ids.append(item.id)
    if item.status == run_pb2.ITEM_STATUS_CLEARED:
        item.status = run_pb2.ITEM_STATUS_AWAITING_MEDIA
        step.trial.phase = run_pb2.PHASE_EXECUTE_ITEM
        step.log(f"Permit for {item.id}.")
