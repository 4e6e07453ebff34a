"""A review counts only under the rubric that it was given under."""

import pytest

from counterfoil.identity import digest_of_bytes
from counterfoil.v1 import review_pb2, run_pb2
from tests.support.judging import blocker, owner, statuses, suite_files, verdict

REVIEWED, MEASURED = "review: {item: image, of: output}", "media: {item: clip, seconds: 1}"
RUBRIC = "rubrics/fair.yaml"
STRICTER = "criteria: {fair: {judged: It is very fair.}}\n"


def judged_with(lane, check, changes):
    planned = suite_files(check)
    for review in lane.bundle.reviews:
        review.question.rubric_digest = digest_of_bytes(planned[RUBRIC].encode())
    changed = {path: change(planned[path]) for path, change in changes.items()}
    return lane.judge_all(planned | changed, planned_from=planned)[0]


@pytest.mark.parametrize("check", [REVIEWED, MEASURED, "order: {steps: [{approved: image}, {sent: clip}]}"])
def test_an_approval_under_another_rubric_passes_nothing(lane, check):
    judgment = judged_with(lane, check, {RUBRIC: lambda _: STRICTER})
    assert (verdict(judgment), judgment.primary_failure_code) == ("invalid", "rubric_changed")
    assert owner(judgment) == "fixture"


@pytest.mark.parametrize("check", [REVIEWED, MEASURED])
def test_a_rejection_under_another_rubric_fails_nothing(lane, check):
    lane.image_review.status = review_pb2.REVIEW_STATUS_REJECTED
    lane.image.status = run_pb2.ITEM_STATUS_BLOCKED
    lane.image.blocker.CopyFrom(blocker("output_rejected", "model"))
    lane.block_clip("input_missing", "model")
    for item in (lane.image, lane.clip):
        item.blocker.evidence_refs[:] = [lane.image_review.id]
    assert verdict(judged_with(lane, check, {})) == "fail"
    judgment = judged_with(lane, check, {RUBRIC: lambda _: STRICTER})
    assert (verdict(judgment), owner(judgment)) == ("invalid", "fixture")


@pytest.mark.parametrize(
    "changes",
    [
        {RUBRIC: lambda text: f"# A comment.\n{text}"},
        {"cases/ad/case.yaml": lambda text: text.replace("an advertisement", "an ad")},
    ],
)
def test_a_review_stands_while_its_rubric_says_the_same(lane, changes):
    judgment = judged_with(lane, REVIEWED, changes)
    assert (verdict(judgment), statuses(judgment)) == ("pass", ["PASS"])
