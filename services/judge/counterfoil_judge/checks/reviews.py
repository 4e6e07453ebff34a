"""The check on a review's answer."""

from counterfoil.formats.checks.base import quoted
from counterfoil.formats.checks.on_items import ReviewCheck
from counterfoil.v1 import review_pb2
from counterfoil.v1.names import word_of
from counterfoil.v1.run_pb2 import OWNER_HARNESS, OWNER_MODEL
from counterfoil_judge import hindrances
from counterfoil_judge.afterwards import ANSWERED, is_about
from counterfoil_judge.checks.scene import Scene
from counterfoil_judge.findings import BLOCKED, INCOMPLETE, Finding, passes_if


def _unmet(criterion: review_pb2.CriterionResult) -> str:
    return f"not met: {criterion.id}{' ' + quoted(criterion.note) if criterion.note else ''}"


def review(check: ReviewCheck, scene: Scene) -> Finding:
    record, item = scene.locate(check.item)
    of_plan = check.of == "plan"
    found = scene.review(item.plan_review_id if of_plan else item.output_review_id)
    if found.status == review_pb2.REVIEW_STATUS_WAITING and not hindrances.of_item(record, item.id):
        return hindrances.pending(found.id, f"the {check.of} of {check.item}")
    if found.status not in ANSWERED:
        return hindrances.unrecorded(record, item.id, f"answered review of the {check.of}")

    # In host mode a plan is reviewed as it will be sent, with the frozen fields filled in.
    plan = item.completed_plan if item.HasField("completed_plan") else item.plan
    files = [plan] if of_plan else list(item.outputs)
    evidence = [found.id, *(ref.relative_path for ref in files)]
    if not is_about(found, (ref.digest for ref in files)):
        # The host must never let this happen, so it is not the agent's failure.
        observed = f"the review is of other bytes than the trial's {check.of}"
        return Finding(INCOMPLETE, observed, evidence, OWNER_HARNESS, code="review_mismatch")

    result, reviewer = word_of(review_pb2.ReviewStatus, found.status), found.answer.reviewer
    told = f"{result} by {reviewer.name}{' (a stand-in)' if reviewer.stand_in else ''}"
    observed = "; ".join([told, *(_unmet(each) for each in found.answer.criteria if not each.met)])
    if check.criterion is None:
        return Finding(passes_if(result == check.result), observed, evidence)
    decided = next((each for each in found.answer.criteria if each.id == check.criterion), None)
    if decided is None:
        # One unmet criterion ends a review, so nobody came to this one.
        owner = OWNER_MODEL if result == "rejected" else OWNER_HARNESS
        return Finding(
            BLOCKED, f"{check.criterion} was not decided: {observed}", evidence, owner, code="not_reviewed"
        )
    observed = f"{f'met: {decided.id}' if decided.met else _unmet(decided)} ({told})"
    return Finding(passes_if(decided.met == (check.result == "approved")), observed, evidence)
