"""A review decides nothing once its rubric has changed, whether it approved or rejected. No I/O."""

from collections.abc import Collection, Iterator
from copy import deepcopy

from counterfoil.v1 import run_pb2
from counterfoil.v1.review_pb2 import Review
from counterfoil_judge.answer_key import AnswerKey


def outdated_reviews(bundle: run_pb2.Bundle, key: AnswerKey) -> Iterator[str]:
    reviews: dict[str, Review] = {each.id: each for each in (*bundle.cited_reviews, *bundle.reviews)}
    planned = {case.case_id: case.task_digest for case in bundle.cases}
    for trial in (*bundle.cited_trials, *bundle.trials) if reviews else ():
        is_own = trial.case_id in planned
        # A task's digest covers what its rubrics say, and not their comments or layout.
        if is_own and planned[trial.case_id] == key.task_digest(trial.case_id):
            continue
        for item in trial.items:
            # A repair cites an output for its own approval, whatever its plan went through.
            asked = {"output": item.output_review_id, "plan": item.plan_review_id if is_own else ""}
            for subject, now in key.rubric_digests(trial.case_id, item.id):
                if asked[subject] in reviews and reviews[asked[subject]].question.rubric_digest != now:
                    yield asked[subject]


def _blocker_for(review_id: str) -> run_pb2.Blocker:
    return run_pb2.Blocker(
        code="rubric_changed",
        owner=run_pb2.OWNER_FIXTURE,
        detail="it was reviewed under another rubric than the suite now has",
        evidence_refs=[review_id],
    )


def without_reviews(sealed: run_pb2.Trial, outdated: Collection[str]) -> run_pb2.Trial:
    """What these reviews let through or stopped is left open, and so is all that they stopped in turn."""
    trial = deepcopy(sealed)
    for item in trial.items:
        rests_on = (item.output_review_id, item.plan_review_id, *item.blocker.evidence_refs)
        if review_id := next((each for each in rests_on if each in outdated), None):
            item.status = run_pb2.ITEM_STATUS_BLOCKED
            item.blocker.CopyFrom(_blocker_for(review_id))
    if review_id := next((each for each in trial.blocker.evidence_refs if each in outdated), None):
        trial.blocker.CopyFrom(_blocker_for(review_id))
    return trial
