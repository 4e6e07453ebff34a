"""What a repair takes over of an item that an earlier run paid for."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from counterfoil.formats.config import Config
from counterfoil.suites.registry import Registry
from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef
from counterfoil.v1.purchase_pb2 import Submission
from counterfoil.v1.review_pb2 import REVIEW_STATUS_APPROVED, REVIEW_STATUS_REJECTED, Review
from counterfoil.v1.run_terms import CITED
from counterfoil_dispatcher.planning.lineage import PastLane
from counterfoil_dispatcher.rules.purchases import outputs_of


@dataclass(frozen=True)
class RepairItem:
    """An item as the repair would buy it."""

    registry: Registry
    config: Config
    case_id: str
    item_id: str
    # The digests of what it is made from, by name. None for what has yet to be bought.
    inputs: Mapping[str, str | None]
    # The names of those that are to be reviewed again, and may yet be rejected.
    unapproved: Set[str]


@dataclass(frozen=True)
class Citation:
    item: run_pb2.Item
    submissions: Sequence[Submission] = ()
    reviews: Sequence[Review] = ()


def _is_same_purchase(target: RepairItem, bought: Submission, history: Sequence[PastLane]) -> bool:
    """By the run that bought it. One that only cited it may never have had its inputs."""
    past = next(each for each in history if each.run_id == bought.run_id)
    now, then = target.registry.case(target.case_id), past.frozen.registry.case(target.case_id)
    item, earlier = now.items[target.item_id], then.items[target.item_id]
    used = past.trials[target.case_id].inputs
    same_request = (item.kind, item.params, item.uses) == (earlier.kind, earlier.params, earlier.uses)
    if not same_request or now.prompt != then.prompt:
        return False
    return all(name in used and used[name].digest == target.inputs[name] for name in item.uses)


def _unresolved_blocker(target: RepairItem, last: Submission) -> run_pb2.Blocker | None:
    """An item that may yet turn out bought is not bought again.

    The ledger's freeze is not enough: the repair may name another provider, or the task may be found,
    and the freeze lifted, before the repair comes to the item.
    """
    # A preview also covers the parent's agents that the project no longer has.
    agent_id = last.agent_id if last.agent_id in target.config.agents else None
    role = target.config.role_of(target.registry.case(target.case_id).items[target.item_id], agent_id)
    if last.state == purchase_pb2.SUBMISSION_STATE_UNKNOWN and not last.resolution:
        code = "channel_frozen" if role and role.provider == last.request.provider else "outcome_unknown"
        detail = f"{last.id} is still UNKNOWN"
    elif not last.settled:
        code, detail = "task_unfinished", f"{last.id} is still under way"
    else:
        return None
    return run_pb2.Blocker(
        code=code,
        owner=run_pb2.OWNER_DOWNSTREAM_SERVICE,
        detail=f"{detail}, and was sent for this very item in run {last.run_id}.\n"
        f"Look it up with: counterfoil ledger reconcile {last.id}",
        evidence_refs=[last.id],
    )


def _origin(outputs: Iterable[ArtifactRef], bought: Submission) -> run_pb2.Origin:
    return run_pb2.Origin(
        kind=CITED,
        source_run_id=bought.run_id,
        digests=[ref.digest for ref in outputs],
        task_id=bought.task_id,
        submission_id=bought.id,
    )


def _cited(
    target: RepairItem, earlier: run_pb2.Item, bought: Submission, review: Review | None
) -> run_pb2.Item:
    """Without an approval under the present rubric, it is reviewed before anything is made from it."""
    item = target.registry.case(target.case_id).items[target.item_id]
    approved = target.unapproved.isdisjoint(item.uses) and (
        item.review.output is None
        or bool(
            review
            and review.status == REVIEW_STATUS_APPROVED
            and review.question.rubric_digest == target.registry.rubrics[item.review.output].digest
        )
    )
    outputs = outputs_of(earlier, bought)
    return run_pb2.Item(
        id=earlier.id,
        kind=earlier.kind,
        status=run_pb2.ITEM_STATUS_DONE if approved else run_pb2.ITEM_STATUS_RECOVERED,
        plan=earlier.plan,
        completed_plan=earlier.completed_plan if earlier.HasField("completed_plan") else None,
        filled_in=earlier.filled_in,
        plan_content_sha256=earlier.plan_content_sha256,
        plan_review_id=earlier.plan_review_id,
        permit_id=earlier.permit_id,
        submission_id=bought.id,
        task_id=bought.task_id,
        outputs=outputs,
        output_review_id=earlier.output_review_id if approved else "",
        assistance=earlier.assistance,
        origin=_origin(outputs, bought),
    )


def _tries_at(item: run_pb2.Item, history: Sequence[PastLane]) -> list[Submission]:
    """None for an item that never had a permit. What was bought without one is a reviewer's."""
    return [each for past in history if item.permit_id for each in past.submissions.get(item.permit_id, ())]


def _review(review_id: str, history: Sequence[PastLane]) -> Review | None:
    return next((past.reviews[review_id] for past in history if review_id in past.reviews), None)


def _reviews_of(item: run_pb2.Item, history: Sequence[PastLane]) -> list[Review]:
    return list(
        filter(None, (_review(each, history) for each in (item.plan_review_id, item.output_review_id)))
    )


def cite_unchanged(item: run_pb2.Item, history: Sequence[PastLane]) -> Citation:
    """An item of a case that the repair reads and does not run, with the records behind it."""
    tries, cited = _tries_at(item, history), run_pb2.Item()
    cited.CopyFrom(item)
    if item.outputs and tries:
        cited.origin.CopyFrom(_origin(item.outputs, tries[-1]))
    return Citation(cited, tries, _reviews_of(item, history))


def citation_of(target: RepairItem, history: Sequence[PastLane]) -> Citation | None:
    """None: it is to be bought."""
    seen: set[str] = set()
    for past in history:
        items = past.trials[target.case_id].items if target.case_id in past.trials else ()
        earlier = next((item for item in items if item.id == target.item_id), None)
        # Of one purchase, the newest record has the review that counts.
        if earlier is None or earlier.permit_id in seen or not (tries := _tries_at(earlier, history)):
            continue
        seen.add(earlier.permit_id)
        if blocker := _unresolved_blocker(target, tries[-1]):
            item = run_pb2.Item(
                id=earlier.id, kind=earlier.kind, status=run_pb2.ITEM_STATUS_BLOCKED, blocker=blocker
            )
            item.plan_content_sha256 = earlier.plan_content_sha256
            return Citation(item)
        review = _review(earlier.output_review_id, history)
        rejected = review and review.status == REVIEW_STATUS_REJECTED
        if outputs_of(earlier, tries[-1]) and not rejected and _is_same_purchase(target, tries[-1], history):
            item = _cited(target, earlier, tries[-1], review)
            return Citation(item, tries, _reviews_of(item, history))
    return None
