"""An item's plan, its reviews, its permit, and what the ledger's record means for it."""

import pytest

from counterfoil.v1 import purchase_pb2, review_pb2, run_pb2
from counterfoil.v1.names import value_of
from counterfoil.v1.submitter_pb2 import CompletePlanResponse
from counterfoil_dispatcher.rules import host_mode, items, purchases
from tests.unit.dispatcher.lanes import (
    PHOTO,
    blocker,
    cause,
    files,
    image_request,
    lane,
    paths,
    phase,
    refusal,
    status,
    submission,
    video_request,
)

PLAN, OUTPUT = review_pb2.REVIEW_SUBJECT_PLAN, review_pb2.REVIEW_SUBJECT_OUTPUT
HAS_PLAN = {"workspace": {"files": files("notes.md", "plans/image.json")}}
STORED = [{"digest": "new", "media_type": "image/png"}]
FAILED_BEFORE = {"setback": blocker("task_failed/downstream_service"), "submission_id": "old"}


@pytest.mark.parametrize(
    ("request_", "problem"),
    [
        (image_request(), None),
        (image_request(inputs=[]), None),
        (image_request(provider="ark"), "it must be image from painter"),
        (image_request(model="other"), "it must be image from painter, not image from other"),
        (image_request(kind="video"), "it must be image from painter, not video"),
        (image_request(inputs=[PHOTO, "other"]), 'only its own inputs (photo); write each as {"$input"'),
        (image_request(unresolved_inputs=["x"]), "only its own inputs"),
        (image_request(params={"count": "4"}), "count must be 1, not 4"),
    ],
)
def test_a_plan_must_fit_its_permit(request_, problem):
    step = lane()
    found = items.plan_problem(step, step.trial.items[0], purchase_pb2.PaidRequest(**request_))
    assert found is None if problem is None else problem in found


def test_a_role_with_no_model_takes_any_and_an_output_is_an_input_only_once_approved():
    step = lane(items="done")
    assert items.plan_problem(step, step.trial.items[1], purchase_pb2.PaidRequest(**video_request())) is None
    assert paths(step.inputs().values()) == ["inputs/photo.png", "inputs/still.png"]
    assert list(lane(items="output_in_review").inputs()) == ["photo"]


@pytest.mark.parametrize(
    ("state", "answer", "result"),
    [
        ({"items": "plan_in_review"}, {"status": "approved"}, "cleared"),
        ({"items": "output_in_review"}, {"status": "approved"}, "done"),
        ({"items": "plan_in_review"}, {"status": "rejected"}, "unplanned"),
        (
            {"items": "plan_in_review", "first": {"corrections": 1}},
            {"status": "rejected"},
            "blocked:plan_rejected/model",
        ),
        ({"items": "output_in_review"}, {"status": "rejected"}, "blocked:output_rejected/model"),
        ({"items": "plan_in_review", "seconds": {"review": 599.5}}, {}, "plan_in_review"),
        (
            {"items": "plan_in_review", "seconds": {"review": 600}},
            {},
            "blocked:review_unanswered/environment",
        ),
        ({"items": "plan_in_review", "seconds": {"participant": 600}}, {}, "blocked:time_budget/model"),
        (
            {"items": "plan_in_review", "seconds": {"participant": 600}},
            {"failures": 3},
            "blocked:review_unanswered/environment",
        ),
        ({"items": "output_in_review"}, {"status": "revoked"}, "blocked:review_unanswered/environment"),
    ],
)
def test_a_reviews_answer_moves_its_item(state, answer, result):
    step = lane(**state)
    answer = answer | {"status": value_of(review_pb2.ReviewStatus, answer.get("status", "waiting"))}
    items.apply_review(step, step.trial.items[0], review_pb2.Review(id="rev", **answer))
    assert status(step.trial.items[0]) == result
    assert bool(step.trial.news) == (result != "plan_in_review")


def test_the_agent_hears_only_the_criteria_that_its_plan_missed():
    step = lane(items="plan_in_review")
    criteria = [{"id": "a", "met": True}, {"id": "b", "note": "too dark"}]
    answer = {"reviewer": {"name": "ana"}, "criteria": criteria}
    items.apply_review(
        step, step.trial.items[0], review_pb2.Review(status="REVIEW_STATUS_REJECTED", answer=answer)
    )
    assert step.trial.news == [
        "Write plans/image.json again; this is its one correction: "
        "ana rejected the plan of image (b: too dark)"
    ]


@pytest.mark.parametrize("answer", ["REVIEW_STATUS_REJECTED", "REVIEW_STATUS_REVOKED"])
@pytest.mark.parametrize(
    ("ask", "declined"),
    [
        ({"id": "ask", "request": {"content_sha256": "plan"}}, True),
        ({"id": "ask", "request": {"content_sha256": "other"}}, False),
        ({"request": {"content_sha256": "plan"}}, False),
    ],
)
def test_a_waiting_request_is_declined_when_it_is_not_approved(answer, ask, declined):
    step = lane(
        plain=True, items="plan_in_review", first={"plan_content_sha256": "plan"}, workflow={"ask": ask}
    )
    items.apply_review(step, step.trial.items[0], review_pb2.Review(status=answer))
    assert step.workflow.ask.HasField("declined") == declined


@pytest.mark.parametrize(
    ("state", "index", "subject", "about", "entered"),
    [
        ({}, 0, PLAN, ["plan"], ("plan_in_review", "wait_review", "rev", "")),
        ({"hosted": True}, 0, PLAN, ["completed"], ("plan_in_review", "wait_review", "rev", "")),
        (
            {"items": "done"},
            0,
            OUTPUT,
            ["outputs/image-1.png"],
            ("output_in_review", "wait_review", "", "rev"),
        ),
        (
            {"case": "poster", "items": "done done", "golden": True},
            1,
            OUTPUT,
            ["outputs/print-1.png"],
            ("review_after", "prepare", "", "rev"),
        ),
    ],
)
def test_a_review_is_of_the_very_files_and_is_awaited_unless_it_comes_after(
    state, index, subject, about, entered
):
    step = lane(first={"plan": files("plan")[0], "completed_plan": files("completed")[0]}, **state)
    item = step.trial.items[index]
    question = items.review_question(step, item, subject)
    items.enter_review(step, item, review_pb2.Review(id="rev", question=question))
    assert (paths(question.files), question.rubric_id) == (about, "sound" if subject == PLAN else "good")
    assert (status(item), phase(step), item.plan_review_id, item.output_review_id) == entered


def test_no_review_is_asked_for_that_the_case_does_not_declare():
    step = lane(items="done")
    assert [items.review_question(step, step.trial.items[1], each) for each in (PLAN, OUTPUT)] == [None, None]


@pytest.mark.parametrize(
    ("found", "state", "result"),
    [
        (submission("completed", outputs=STORED), {}, "done"),
        (submission("completed", outputs=[{"lost": "gone"}]), {}, "blocked:output_lost/downstream_service"),
        (submission("rejected"), {}, "blocked:request_rejected/model"),
        (submission("account_rejected"), {}, "blocked:account_rejected/environment"),
        (submission("unknown"), {}, "blocked:outcome_unknown/downstream_service"),
        (submission("not_sent"), {}, "planned"),
        (submission("rate_limited"), {}, "planned"),
        (submission("task_failed"), {}, "planned"),
        (submission("not_sent"), {"trial": {"stalled_turns": 1}}, "blocked:not_sent/environment"),
        (
            submission("task_failed"),
            {"trial": {"stalled_turns": 1}},
            "blocked:task_failed/downstream_service",
        ),
        (submission("unspecified", settled=False), {}, "blocked:task_unfinished/downstream_service"),
        (
            submission("unspecified", settled=False),
            {"seconds": {"participant": 600}},
            "blocked:time_budget/model",
        ),
        (
            submission("unspecified"),
            {"seconds": {"participant": 600}},
            "blocked:task_unfinished/downstream_service",
        ),
        (
            submission("unknown", settled=False),
            {"seconds": {"participant": 600}},
            "blocked:outcome_unknown/downstream_service",
        ),
    ],
)
def test_the_ledgers_outcome_decides_the_item_and_only_a_known_failure_is_tried_again(found, state, result):
    step = lane(
        items="awaiting_media", turns="completed@image", workflow=HAS_PLAN, first=FAILED_BEFORE, **state
    )
    item = step.trial.items[0]
    has_outputs = purchases.apply_purchase(step, item, [submission("task_failed", id="old"), found], [])
    assert (status(item), has_outputs, item.submission_id) == (result, result == "done", "sub")
    assert step.trial.stalled_turns == (result == "planned")
    assert len(step.trial.news) == 1


def test_a_purchase_is_recorded_with_its_task_its_files_and_its_cost():
    step = lane(turns="completed@image", first={"accepted_as": "sub"}, trial={"stalled_turns": 1})
    item, outputs = step.trial.items[0], [*STORED, {"digest": "other", "media_type": "x/unheard-of"}]
    fields = {"permit_id": "permit", "task_id": "task", "duplicates": 1, "request": {"currency": "USD"}}
    bought = submission("completed", outputs=outputs, charge_micros=40_000, **fields)
    purchases.apply_purchase(step, item, [bought], [])
    assert (item.permit_id, item.task_id, item.accepted_as, step.trial.stalled_turns) == (
        "permit",
        "task",
        "",
        0,
    )
    assert paths(item.outputs) == ["outputs/image-1.png", "outputs/image-2.bin"]
    assert step.trial.news == ["image has arrived (0.04 USD charged)."]
    assert "asked for again" in step.events[0].text
    assert {(event.agent_id, event.case_id) for event in step.events} == {("mine", "ad")}


@pytest.mark.parametrize(
    ("turn", "refused", "state", "result", "setback"),
    [
        ("completed:wait_media", [], {}, "planned", None),
        ("completed:wait_media", [], {"trial": {"stalled_turns": 1}}, "blocked:not_bought/model", None),
        ("completed:blocked", [], {}, "blocked:not_bought/model", None),
        ("completed:blocked", ["outside_permit"], {}, "blocked:not_bought/model", None),
        (
            "completed:blocked",
            [],
            {"first": FAILED_BEFORE},
            "blocked:task_failed/downstream_service",
            "task_failed/downstream_service",
        ),
        ("completed:wait_media", ["over_call_cap", "no_permit"], {}, "blocked:over_cap/environment", None),
        ("acp_error", [], {"trial": {"stalled_turns": 1}}, "planned", None),
        ("acp_error", ["over_call_cap"], {}, "blocked:over_cap/environment", None),
        ("interrupted", ["over_call_cap"], {}, "planned", None),
        ("open", [], {"plain": True}, "unplanned", "permit_too_late/environment"),
        ("open", ["outside_permit"], {"plain": True}, "unplanned", None),
        ("open", [], {"plain": True, "first": FAILED_BEFORE}, "unplanned", "task_failed/downstream_service"),
    ],
)
def test_a_permit_that_bought_nothing(turn, refused, state, result, setback):
    step = lane(items="awaiting_media", turns=f"completed {turn}@image", workflow=HAS_PLAN, **state)
    item = step.trial.items[0]
    refusals = [
        *(refusal(each, item_id="image") for each in refused),
        refusal("quota_exhausted", item_id="video"),
    ]
    assert not purchases.apply_purchase(step, item, [], refusals)
    assert (status(item), cause(item.setback)) == (result, setback)


@pytest.mark.parametrize(
    ("refused", "first", "result"),
    [
        (refusal("no_authorization"), {}, "no_authorization/environment"),
        (refusal("wrong_currency"), {}, "no_authorization/environment"),
        (refusal("over_agent_cap"), FAILED_BEFORE, "over_cap/environment"),
        (refusal("over_total_cap", held_by_failures=True), {}, "held_by_failures/downstream_service"),
        (refusal("quota_exhausted"), {}, "quota_exhausted/fixture"),
        (refusal("quota_exhausted"), FAILED_BEFORE, "task_failed/downstream_service"),
        (refusal("channel_frozen", cause_submission_id="sub"), {}, "channel_frozen/downstream_service"),
        (refusal("channel_frozen"), {}, "channel_frozen/unknown"),
        (refusal("repeats_unknown"), {}, "repeats_unknown/downstream_service"),
        (refusal("over_token_budget"), {}, "token_budget/model"),
        (refusal("session_ended"), {}, "session_ended/harness"),
        (refusal("cannot_record"), {}, "cannot_record/harness"),
        (refusal("withdrawn"), {}, "user_withdrawal"),
        (refusal("cohort_closed"), {}, "cohort_closed/environment"),
        (refusal("no_permit"), {}, "withheld/harness"),
    ],
)
def test_a_withheld_permit_blocks_the_item_with_its_true_owner(refused, first, result):
    step = lane(items="cleared", first=first)
    purchases.apply_refusal(step, step.trial.items[0], refused)
    assert cause(step.trial.items[0].blocker) == result


@pytest.mark.parametrize(
    ("state", "excused"),
    [
        ({"turns": "completed@image"}, False),
        ({"turns": "interrupted@image"}, True),
        ({"turns": "interrupted@video"}, False),
        ({"turns": "interrupted"}, False),
        ({"trial": {"turns": [{"ending": 8, "phase": 3, "item_id": "image", "staged": True}]}}, False),
        ({"turns": "acp_error@image", "attempts": "acp_error unspecified"}, False),
        ({"turns": "acp_error open", "attempts": "acp_error unspecified", "plain": True}, True),
        ({"turns": "open", "plain": True}, False),
        ({"first": {"origin": {"submission_id": "sub"}}}, True),
    ],
)
def test_a_repeat_is_excused_only_if_the_agent_could_not_know(state, excused):
    step = lane(**state)
    assert purchases.permit_for(step, step.trial.items[0]).interrupted == excused


def test_a_permit_binds_the_content_only_of_a_reviewed_plan():
    step = lane(items="done", first={"plan_content_sha256": "a"}, second={"plan_content_sha256": "b"})
    image, video = (purchases.permit_for(step, item) for item in step.trial.items)
    assert (image.approved_content_sha256, image.approved_inputs, image.model) == ("a", [PHOTO], "painter")
    assert (video.approved_content_sha256, video.approved_inputs) == ("", ["bytes of image"])
    assert (dict(video.params), image.id == video.id) == ({"count": "1", "seconds": "5"}, False)


@pytest.mark.parametrize(
    ("state", "for_host", "asks_first", "start", "turn"),
    [
        ({}, False, False, 1, 2),
        ({}, True, False, 1, 1),
        ({"plain": True}, False, True, 2, 2),
        ({"plain": True, "case": "essay"}, False, False, 2, 2),
        ({"plain": True, "case": "refuse"}, False, False, 2, 2),
        ({"case": "open.yaml"}, False, False, 2, 2),
    ],
)
def test_a_session_says_which_start_and_turn_it_is(state, for_host, asks_first, start, turn):
    session = purchases.session_of(lane(turns="interrupted", **state), "binding", for_host=for_host)
    assert (session.asks_first, session.start, session.turn) == (asks_first, start, turn)


def test_each_workflow_has_its_own_token_budget_and_a_repair_only_its_allotted_quota():
    sessions = [purchases.session_of(lane(case), "binding") for case in ("ad", "essay", "refuse")]
    assert len({each.token_budget.id for each in sessions}) == 3
    assert [each.token_budget.limit for each in sessions] == [1000, 1000, 400_000]
    assert {each.kind: each.normal for each in sessions[0].quotas} == {"image": 5, "video": 1}
    repair = purchases.session_of(lane(inheritance={"quotas": [{"kind": "image", "normal": 1}]}), "binding")
    assert {each.kind: each.normal for each in repair.quotas} == {"image": 1}


@pytest.mark.parametrize(("corrections", "overrule"), [(0, False), (1, True)])
def test_the_host_overrules_a_plan_only_after_its_one_correction(corrections, overrule):
    step = lane(hosted=True, first={"corrections": corrections})
    request = host_mode.complete_plan_request(step, step.trial.items[0], "binding")
    assert (request.overrule, request.model, dict(request.inputs)) == (overrule, "painter", {"photo": PHOTO})


def test_the_host_sends_the_completed_plan_numbers_its_tries_and_discloses_its_help():
    step = lane(hosted=True, items="cleared")
    item = step.trial.items[0]
    completed = CompletePlanResponse(plan_digest="completed", filled_in=["model"], assistance=["count"])
    host_mode.apply_completion(item, completed, 1)
    for number in (1, 2):
        request = host_mode.submit_plan_request(step, item, "binding")
        assert (request.plan_digest, request.host.try_number) == ("completed", number)
        assert (request.host.filled_in, request.host.assistance) == (["model"], ["count"])
        host_mode.apply_sent(step, item)
    assert (item.status, phase(step)) == (run_pb2.ITEM_STATUS_AWAITING_MEDIA, "wait_media")
    assert step.trial.news[0] == "Assistance with image: the host changed count."


def test_a_plan_is_adopted_from_the_workspace_unless_the_agent_is_plain():
    for is_plain, digest in ((False, "bytes of plans/image.json"), (True, "")):
        step = lane(plain=is_plain, workflow=HAS_PLAN)
        items.adopt_plan(step, step.trial.items[0])
        assert step.trial.items[0].plan.digest == digest


def test_a_submission_that_was_already_applied_is_not_applied_again():
    step = lane(items="awaiting_media", turns="interrupted@image", workflow=HAS_PLAN, first=FAILED_BEFORE)
    purchases.apply_purchase(step, step.trial.items[0], [submission("task_failed", id="old")], [])
    assert (status(step.trial.items[0]), step.trial.stalled_turns) == ("planned", 0)


@pytest.mark.parametrize(
    ("fields", "why"),
    [({"detail": "a", "waiting_for": "b"}, "a"), ({"waiting_for": "b"}, "b"), ({}, "outcome unknown")],
)
def test_a_failure_names_the_submission_its_state_its_hold_and_why(fields, why):
    held = {"state": "SUBMISSION_STATE_UNKNOWN", "held_micros": 40_000, "request": {"currency": "USD"}}
    found = purchases.failure_of(submission("unknown", **held, **fields))
    assert found.detail == f"sub is UNKNOWN (0.04 USD held): {why}"


def test_negative_cases_share_one_token_budget():
    steps = [lane(case, negatives="[refuse, essay]") for case in ("refuse", "essay")]
    assert len({purchases.session_of(step, "binding").token_budget.id for step in steps}) == 1
