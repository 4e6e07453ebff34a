"""What bears on a run's numbers is said in every report, and so cannot be missed by reading only one."""

import json

import pytest

from counterfoil.identity import record_to_json
from counterfoil.v1 import judge_pb2, review_pb2, run_pb2
from counterfoil.v1.comparison_pb2 import Gate
from tests.support.run_folders import Sample, at
from tests.unit.reports.rendering import render_all, silent_on


def summary(reports):
    return json.loads(reports["report.json"])


def call(sample, agent, tokens, second, booked_to="participant", **fields):
    usage = {"input_tokens": tokens, "output_tokens": 0}
    sample.bundles[agent, 1].model_calls.add(
        case_id=sample.case, booked_to=booked_to, usage=usage, created_at=at(second), **fields
    )


@pytest.fixture
def limited(tmp_path):
    workflow = run_pb2.PlannedWorkflow(
        id="w", case_ids=["product-ad"], token_budget_id="w", limit_tokens=1000
    )
    return Sample(tmp_path, workflows=[workflow])


def test_mode_and_profile_are_in_every_report_and_the_hosts_help_is_told_apart(tmp_path):
    sample = Sample(tmp_path, execution_mode="host_controlled_repair")
    first, second = sample.bundles["careful", 1].submissions
    first.submitted_by = second.submitted_by = "host"
    first.filled_in.append("size: 640x480")
    second.assistance.append("prompt: shortened")
    reports = render_all(sample)
    counts = "2 requests: 1 with frozen fields filled in, 1 with assistance"
    assert silent_on(reports, "host_controlled_repair", "live_diagnostic", counts) == []
    assert silent_on(reports, "prompt: shortened") == ["terminal"]


def test_a_withdrawn_participant_stays_with_its_time_and_the_comparable_steps(sample):
    withdrawal = {"agent_id": "unlucky", "revoked_trial_ids": ["t"]}
    sample.bundles["unlucky", 1].decisions.add(
        id="d", decided_by="ana", decided_at=at(5), withdrawal=withdrawal
    )
    reports = render_all(sample)
    steps = "the others are comparable: product-ad. On which all are: none."
    assert silent_on(reports, "ana withdrew unlucky at 2026-01-05 10:00:05", steps) == []
    found = summary(reports)
    assert (found["counts"]["planned"], found["money"]["held"]) == (3, "0.35")
    assert "a participant was withdrawn" in found["promotion_faults"]


def test_results_are_split_at_a_lift_and_an_earlier_overrun_stays(limited):
    lift = {"agent_ids": ["careful", "reckless"], "old_limits": {"product-ad": 1000}}
    limited.bundles["careful", 1].decisions.add(
        id="d", decided_by="ana", decided_at=at(10), token_limit_lift=lift
    )
    later = limited.bundles["reckless", 1].trials[0]
    later.started_at.CopyFrom(at(11))
    later.ended_at.CopyFrom(at(20))
    call(limited, "careful", 1200, 2)
    call(limited, "reckless", 9000, 12)
    reports = render_all(limited)
    split = ("before it, 1 pass, 0 fail", "after it, 0 pass, 1 fail")
    assert silent_on(reports, *split, "by 200 tokens over a limit of 1,000") == []
    found = summary(reports)
    assert [side["tokens"] for side in found["token_limit_lifts"][0]["sides"]] == [1200, None, 9000]
    assert [each["agent_id"] for each in found["token_overruns"]] == ["careful"]
    assert found["tokens"]["total"] == 10_200


def test_a_call_that_could_not_be_bounded_is_named_as_a_risk(limited):
    call(limited, "careful", 10, 2, id="call_1", detail="Its input could not be counted beforehand.")
    reports = render_all(limited)
    assert silent_on(reports, "1 model call could not be bounded") == []
    assert "call_1: Its input could not be counted" in reports["report_detail.txt"]


def test_usage_is_booked_apart_and_what_was_not_measured_is_null(sample):
    call(sample, "careful", 700, 1, charge_micros=10_000)
    call(sample, "careful", 50, 2, "review", charge_micros=30_000)
    sample.bundles["careful", 1].trials[0].seconds.update(participant=4, review=90)
    reports = render_all(sample)
    found = summary(reports)
    usage, careful = found["usage"], found["participants"][0]
    assert usage["participant"] == {"seconds": 4, "tokens": 700, "charged": "0.83", "held": "0.35"}
    assert usage["review"] == {"seconds": 90, "tokens": 50, "charged": "0.03", "held": "0.00"}
    assert set(usage["shared_regression"].values()) == {None}
    assert (careful["charged"], careful["thinking_seconds"], careful["review_wait_seconds"]) == (
        "0.40",
        4,
        90,
    )
    assert "thinking 4 s, waiting for review 1 min 30 s" in reports["report_detail.txt"]


def test_a_models_review_is_called_model_labelled_and_a_waiting_one_is_named(sample):
    first, second = sample.bundles["careful", 1].reviews
    first.answer.reviewer.CopyFrom(review_pb2.Reviewer(name="eyes", kind=review_pb2.REVIEWER_KIND_MODEL))
    second.id, second.status = "rev_1", review_pb2.REVIEW_STATUS_WAITING
    reports = render_all(sample)
    assert silent_on(reports, "is model-labelled", "Still waiting when this was judged: 1 review") == []
    assert summary(reports)["waiting_reviews"][0]["review_id"] == "rev_1"


def test_a_repair_says_that_it_enters_no_ranking_and_what_it_cites(tmp_path):
    sample = Sample(tmp_path, kind="repair_delta", parent_run_id="parent", cohort_id="second")
    sample.manifest.changes.changes.add(what="agents.careful", before="a", after="b")
    sample.manifest.cohort_boundary.CopyFrom(sample.write("cohort-boundary.json", b"{}"))
    origin = run_pb2.Origin(kind="repair", source_run_id="parent")
    sample.bundles["careful", 1].trials[0].items[0].origin.CopyFrom(origin)
    reports = render_all(sample)
    said = ("enters no ranking", "cites 1 approved original from parent", "agents.careful")
    assert silent_on(reports, *said, "cohort second. Its runs are never ranked with another") == []
    assert not summary(reports)["promotion_eligible"]


def test_a_pass_on_a_golden_input_is_no_pass_of_the_chain(sample):
    sample.judgments["careful", 1].isolated_step = True
    reports = render_all(sample)
    assert silent_on(reports, "passes no chain") == []
    assert summary(reports)["participants"][0]["passed"] == 0
    assert "<skipped" in reports["junit.xml"]


def test_a_blocked_readiness_check_is_not_the_models_failure(sample):
    sample.readiness.checks.add(name="analysis_truth", status="BLOCKED", affected_cases=["product-ad"])
    assert silent_on(render_all(sample), "BLOCKED for analysis_truth, which is not the model") == []


def test_the_gate_is_in_every_written_report(sample):
    clause = {"name": "pass_rate", "outcome": "fail", "detail": "1 of 3 passed"}
    gate = Gate(format=1, run_id=sample.manifest.run_id, judgment=1, outcome="fail", clauses=[clause])
    sample.write("gate.json", record_to_json(gate))
    assert silent_on(render_all(sample), "1 of 3 passed") == ["terminal"]


def test_the_statuses_add_up_to_the_denominator(sample):
    sample.judgments["careful", 1].assertions[0].status = judge_pb2.ASSERTION_STATUS_NOT_APPLICABLE
    assert summary(render_all(sample))["assertion_counts"] == {"PASS": 16, "FAIL": 2, "BLOCKED": 2, "N/A": 1}


def test_money_that_is_held_for_unknown_units_is_explained(sample):
    bought = sample.bundles["careful", 1].submissions[0]
    bought.unpriced_units = "3"
    bought.ClearField("charge_micros")
    assert silent_on(render_all(sample), "in units that the price does not count") == []
