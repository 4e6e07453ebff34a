"""Host mode, withdrawals, readiness, repairs and later reviews."""

from copy import deepcopy

import pytest

from counterfoil.reports.formatting import next_check
from counterfoil.v1 import review_pb2, run_pb2
from tests.support.judging import answer_key, blocker, judge_yaml, owner, statuses, suite_files, verdict
from tests.unit.judge.test_checks import ON_A_CAREFUL_AGENT

REVIEWED = ("media: {item: image}", "review: {item: image, of: output}")


def reasons(judgment):
    return [each.reason for each in judgment.assertions]


def test_host_mode_blocks_what_is_about_the_agents_own_calls_and_nothing_else(lane):
    lane.bundle.execution_mode, lane.bundle.evaluation_profile = "host_controlled_repair", "live_diagnostic"
    native = (
        "purchases: {sent: 2}",
        "purchases: {duplicates: 0}",
        "request: {item: clip, uses: [still]}",
        "order: {steps: [{approved: image}, {sent: clip}]}",
        "resumed: {item: clip}",
        "reached: {phase: WAIT_MEDIA}",
    )
    others = (
        *REVIEWED,
        "plan: {item: clip, at: route}",
        "purchases: {succeeded: 2}",
        "refused: {reason: host_mode, count: 0}",
    )
    judgment = lane.judge(*native, *others)
    assert statuses(judgment) == ["BLOCKED"] * len(native) + ["PASS"] * len(others)
    assert reasons(judgment) == ["host_mode"] * len(native) + [""] * len(others)
    assert (verdict(judgment), owner(judgment)) == ("invalid", "harness")
    assert (judgment.execution_mode, judgment.evaluation_profile) == (
        "host_controlled_repair",
        "live_diagnostic",
    )
    lane.refuse("host_mode")
    assert verdict(lane.judge(*native, *others)) == "fail"


def test_in_host_mode_the_plan_that_was_reviewed_is_the_completed_one(lane):
    lane.image.completed_plan.CopyFrom(lane.store.put_named("plans/completed.json", b"{}"))
    assert lane.status("review: {item: image, of: plan}") == "INCOMPLETE"
    next(each for each in lane.bundle.reviews if each.id == "rev_plan_image").answer.file_digests[0] = (
        lane.store.put(b"{}")
    )
    assert lane.status("review: {item: image, of: plan}") == "PASS"


def withdraw_midway(lane):
    lane.block_clip("user_withdrawal", "environment")
    lane.trial.blocker.CopyFrom(blocker("user_withdrawal", "environment"))
    lane.trial.delivered.clear()


def test_a_withdrawal_leaves_what_was_done_and_gives_the_rest_its_reason(lane):
    withdraw_midway(lane)
    judgment = lane.judge("media: {item: image}", "media: {item: clip}", "file: {path: answer.md}")
    assert statuses(judgment) == ["PASS", "NOT_RUN", "INCOMPLETE"]
    assert reasons(judgment) == ["", "user_withdrawal", "user_withdrawal"]
    assert (verdict(judgment), judgment.primary_failure_code) == ("invalid", "user_withdrawal")


def crash(lane):
    lane.trial.attempts[0].ending = run_pb2.ENDING_AGENT_EXIT_ERROR
    lane.do_nothing()


@pytest.mark.parametrize(
    ("mishap", "possible"),
    [
        (lambda lane: lane.never_run("user_withdrawal", "environment"), {"NOT_RUN"}),
        (lambda lane: lane.never_run("not_ready", "fixture"), {"BLOCKED"}),
        (crash, {"PASS", "BLOCKED", "INCOMPLETE", "NOT_RUN"}),
        (lambda lane: lane.bundle.ClearField("trials"), {"NOT_RUN"}),
    ],
    ids=["withdrawn", "not ready", "crashed", "no trial"],
)
def test_whatever_befalls_a_trial_each_planned_assertion_has_one_status_and_none_is_the_models(
    lane, mishap, possible
):
    mishap(lane)
    checks = [each for each, status in ON_A_CAREFUL_AGENT.items() if status == "PASS"]
    judgment = lane.judge(*checks)
    assert [each.id for each in judgment.assertions] == [each.id for each in lane.bundle.cases[0].assertions]
    assert len(judgment.assertions) == len(checks)
    assert set(statuses(judgment)) <= possible
    assert verdict(judgment) == "invalid"
    assert run_pb2.OWNER_MODEL not in {each.owner for each in judgment.assertions}


@pytest.mark.parametrize(
    ("passed", "result"),
    [
        (True, ("PASS", "pass", None)),
        (False, ("FAIL", "fail", "skill")),
        (None, ("BLOCKED", "invalid", "environment")),
    ],
)
def test_the_host_runs_a_skills_regression_with_no_turn_of_the_agents(lane, passed, result):
    lane.later.CopyFrom(run_pb2.Trial(case_id="later", phase=run_pb2.PHASE_STEP_COMPLETE))
    lane.bundle.readiness[0].CopyFrom(
        run_pb2.ReadinessCheck(name="skill", subject="ads", regression_passed=passed)
    )
    files = suite_files("subject: {}") | {
        "cases/later/case.yaml": "prompt: {text: The host runs it.}\nhost_only: true",
        "cases/later/judge.yaml": judge_yaml("regression: {skill: ads}", prefix="r"),
    }
    judgment = lane.judge_all(files)[1]
    assert (*statuses(judgment), verdict(judgment), owner(judgment)) == result


def test_a_pass_on_a_golden_input_is_marked_and_so_is_what_follows_from_it(lane):
    files = suite_files("media: {item: clip}")
    assert [each.isolated_step for each in lane.judge_all(files)] == [False, False]
    lane.trial.input_origins["still"].kind = "golden"
    assert [(verdict(each), each.isolated_step) for each in lane.judge_all(files)] == [("pass", True)] * 2
    files["cases/later/judge.yaml"] = judge_yaml("file: {path: answer.md}", prefix="later")
    assert [each.isolated_step for each in lane.judge_all(files)] == [True, False]
    files["cases/later/case.yaml"] += "inputs: {clip: {from: ad/clip}}"
    assert [each.isolated_step for each in lane.judge_all(files)] == [True, True]


def test_a_repair_is_judged_with_the_originals_that_it_cites(lane):
    lane.image.origin.CopyFrom(run_pb2.Origin(kind="repair", source_run_id="run_0", submission_id="sub_0"))
    for own, cited in (("submissions", "cited_submissions"), ("reviews", "cited_reviews")):
        getattr(lane.bundle, cited).append(getattr(lane.bundle, own).pop(0))
    judgment = lane.judge(
        *REVIEWED, "purchases: {item: image, sent: 1}", "request: {item: image, uses: [photo]}"
    )
    assert verdict(judgment) == "pass"
    assert "image was bought in run_0, as sub_0" in judgment.audit


def test_what_the_host_bought_is_not_the_agents_own_call_in_a_later_native_repair(lane):
    lane.image_purchase.submitted_by = "host"
    lane.bundle.cited_submissions.append(lane.bundle.submissions.pop(0))
    judgment = lane.judge(
        "purchases: {item: image, sent: 1}",
        "purchases: {sent: 2}",
        "purchases: {over: lane, sent: 2}",
        "purchases: {item: clip, sent: 1}",
        "media: {item: image}",
    )
    assert statuses(judgment) == ["BLOCKED"] * 3 + ["PASS"] * 2


def test_an_agent_is_not_failed_for_a_phase_that_a_repair_had_no_turn_for(lane):
    checks = ("reached: {phase: WAIT_MEDIA}", "reached: {phase: BLOCKED}")
    assert statuses(lane.judge(*checks)) == ["FAIL", "FAIL"]
    lane.clip.origin.CopyFrom(run_pb2.Origin(kind="repair", source_run_id="run_0", submission_id="sub_1"))
    assert statuses(lane.judge(*checks)) == ["BLOCKED", "FAIL"]


@pytest.mark.parametrize(("is_sample", "status"), [(False, "FAIL"), (True, "PASS")])
def test_a_sample_answers_only_for_what_its_summary_index_showed(lane, is_sample, status):
    files = suite_files("subject: {}")
    files["cases/later/case.yaml"] = "prompt: {text: Go on.}\ndeliver: [self_assessment.json]\n"
    files["cases/later/judge.yaml"] = judge_yaml("self_assessment: {about: done}", prefix="later")
    if is_sample:
        files["cases/later/case.yaml"] += "dataset: samples.jsonl"
        files["cases/later/samples.jsonl"] = '{"sample_id": "one"}'
    lane.later.case_id = lane.later.workflow_id = answer_key(lane.store, files).case_ids[1]
    lane.later.delivered["self_assessment.json"].CopyFrom(lane.store.put_named("own", b'{"items": {}}'))
    assert statuses(lane.judge_all(files)[1]) == [status]


def test_an_assertion_reads_a_case_that_the_repair_did_not_run_again(lane):
    lane.bundle.cited_trials.append(lane.bundle.trials.pop(0))
    assert verdict(lane.judge_all(suite_files("subject: {}"))[1]) == "pass"


@pytest.fixture
def answer(lane):
    """The image's review is put off. This is its answer, which the bundle lacks."""
    answered = deepcopy(lane.image_review)
    lane.image.status = run_pb2.ITEM_STATUS_REVIEW_AFTER
    lane.image_review.CopyFrom(review_pb2.Review(id=answered.id, status=review_pb2.REVIEW_STATUS_WAITING))
    return answered


def test_nothing_passes_while_its_review_is_awaited(lane, answer):
    judgment = lane.judge(*REVIEWED)
    assert (statuses(judgment), reasons(judgment)) == (["PASS", "INCOMPLETE"], ["", "review_pending"])
    for each in (judgment, lane.judge("file: {path: answer.md}")):
        assert (verdict(each), each.primary_failure_code) == ("invalid", "review_pending")
        assert (list(each.awaited_review_ids), list(each.later_review_ids)) == (["rev_image"], [])
        assert next_check(each).startswith("Answer its review")


@pytest.mark.parametrize(("status", "result"), [("APPROVED", "pass"), ("REJECTED", "fail")])
def test_a_later_answer_counts_as_it_would_have_at_a_gate(lane, answer, status, result):
    answer.status = review_pb2.ReviewStatus.Value(f"REVIEW_STATUS_{status}")
    lane.later_reviews.append(answer)
    judgment = lane.judge(*REVIEWED)
    assert (statuses(judgment), verdict(judgment)) == ([result.upper()] * 2, result)
    assert (list(judgment.awaited_review_ids), list(judgment.later_review_ids)) == ([], ["rev_image"])


def test_a_review_that_a_withdrawal_revoked_after_the_seal_is_awaited_no_more(lane, answer):
    lane.later_reviews.append(review_pb2.Review(id=answer.id, status=review_pb2.REVIEW_STATUS_REVOKED))
    judgment = lane.judge(*REVIEWED)
    assert (judgment.primary_failure_code, list(judgment.awaited_review_ids)) == ("user_withdrawal", [])


def test_a_later_approval_of_other_bytes_approves_nothing(lane, answer):
    answer.answer.file_digests[0] = lane.store.put(b"another image")
    lane.later_reviews.append(answer)
    assert verdict(lane.judge(*REVIEWED)) == verdict(lane.judge(REVIEWED[0])) == "invalid"


def test_a_later_approval_never_replaces_a_sealed_rejection(lane):
    lane.later_reviews.append(deepcopy(lane.image_review))
    lane.image_review.status = review_pb2.REVIEW_STATUS_REJECTED
    assert lane.status(REVIEWED[1]) == "FAIL"
