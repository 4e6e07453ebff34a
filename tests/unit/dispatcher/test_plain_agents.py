"""An agent that knows nothing of plans: what becomes of each request that waits at the proxy."""

import pytest

from counterfoil_dispatcher.rules import plain_agents, turns
from counterfoil_dispatcher.rules.next_action import next_action
from tests.unit.dispatcher.lanes import (
    blocker,
    cause,
    describe,
    image_request,
    lane,
    phase,
    refusal,
    report,
    status,
    video_request,
)

IMAGE, VIDEO, REWORDED = image_request(), video_request(), image_request(content_sha256="reworded")
ASKED = {"plan_content_sha256": "image request"}
CITED = {"origin": {"submission_id": "sub"}}
FAILED = {"setback": blocker("task_failed/downstream_service")}


@pytest.mark.parametrize(
    ("request_", "state", "action"),
    [
        (IMAGE, {}, "TakeAskAsPlan image"),
        (IMAGE, {"items": "plan_in_review", "first": ASKED}, "AwaitReview image"),
        (IMAGE, {"items": "cleared", "first": ASKED}, "PermitAsk image"),
        (IMAGE, {"items": "unplanned", "first": ASKED}, "TakeAskAsPlan image"),
        (REWORDED, {"items": "cleared", "first": ASKED}, "TakeAskAsPlan image"),
        (VIDEO, {"items": "awaiting_media"}, "AwaitMedia image"),
        (VIDEO, {"items": "done"}, "TakeAskAsPlan video"),
        (VIDEO, {}, "DeclineAsk outside_permit"),
        (VIDEO, {"turns": "interrupted open"}, "DeclineAsk held_back"),
        (VIDEO, {"items": "blocked:output_rejected/model"}, "BlockItem video input_missing/model"),
        (IMAGE, {"items": "done", "first": ASKED}, "PermitAsk image"),
        (IMAGE, {"items": "output_in_review", "first": ASKED}, "PermitAsk image"),
        (IMAGE, {"items": "recovered", "first": ASKED}, "ReviewRecovered image"),
        (
            IMAGE,
            {"items": "blocked:task_unfinished/downstream_service", "first": ASKED},
            "DeclineAsk held_back",
        ),
        (
            VIDEO,
            {
                "items": "blocked:output_rejected/model done",
                "second": {"plan_content_sha256": "video request"},
            },
            "DeclineAsk held_back",
        ),
        (REWORDED, {"items": "done", "first": ASKED}, "BlockItem video reworded_after_restart/harness"),
        (REWORDED, {"items": "done", "workflow": {"asked_item_ids": ["image"]}}, "DeclineAsk outside_permit"),
        (REWORDED, {"items": "done done"}, "DeclineAsk no_permit"),
        (REWORDED, {"items": "done done", "first": CITED}, "DeclineAsk held_back"),
        (REWORDED, {"items": "done blocked:not_sent/environment"}, "DeclineAsk held_back"),
        (IMAGE, {"seconds": {"participant": 540}}, "BlockItem image time_budget/model"),
        (IMAGE, {"seconds": {"review": 540}}, "BlockItem image time_budget/environment"),
        (IMAGE, {"turns": "completed " * 8 + "open"}, "TakeAskAsPlan image"),
        (IMAGE, {"workflow": {"ask": {"declined": refusal("over_call_cap")}}}, "DeclineAsk over_call_cap"),
    ],
)
def test_a_waiting_request_is_planned_permitted_or_declined(request_, state, action):
    step = lane(**{"plain": True, "turns": "open"} | state)
    step.workflow.ask.MergeFrom(type(step.workflow.ask)(id="ask", request=request_))
    assert describe(next_action(step)) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({"turns": ""}, "OpenTurn execute_item"),
        ({"turns": "interrupted"}, "OpenTurn execute_item"),
        ({"turns": "", "case": "essay"}, "OpenTurn prepare"),
        ({"items": "done done"}, "EndTrial"),
        ({}, "BlockItem image not_bought/model"),
        ({"first": FAILED}, "BlockItem image task_failed/downstream_service"),
        ({"items": "done"}, "BlockItem video not_bought/model"),
        ({"items": "done", "turns": "interrupted completed"}, "BlockItem video not_bought/unknown"),
        ({"turns": "interrupted completed"}, "BlockItem image not_bought/model"),
        ({"items": "blocked:not_bought/model", "second": FAILED}, "BlockItem video input_missing/model"),
        ({"case": "frame", "items": "blocked:not_sent/environment"}, "BlockItem mat not_bought/environment"),
        ({"case": "frame", "items": "blocked:request_rejected/model"}, "BlockItem mat not_bought/model"),
    ],
)
def test_what_it_left_unbought_is_its_fault_only_if_nothing_else_explains_it(state, action):
    assert describe(next_action(lane(**{"plain": True, "turns": "completed"} | state))) == action


@pytest.mark.parametrize(
    ("state", "ending", "result"),
    [
        ({}, "completed", "unplanned"),
        ({}, "interrupted", "unplanned"),
        ({"first": {"submission_id": "sub"}}, "completed", "awaiting_media"),
        ({"items": "cleared"}, "interrupted", "awaiting_media"),
        ({"items": "cleared", "first": {"submission_id": "sub"}}, "completed", "cleared"),
    ],
)
def test_the_ledger_is_asked_again_wherever_a_permit_may_be_live(state, ending, result):
    step = lane(plain=True, turns="completed open", **state)
    turns.end_turn(step, report(ending), None, [])
    assert status(step.trial.items[0]) == result


@pytest.mark.parametrize(
    ("refused", "first", "setback"),
    [
        (refusal("too_large", request=IMAGE), {}, "request_refused/model"),
        (refusal("unreadable_request", request=IMAGE), {}, "request_refused/model"),
        (refusal("no_price", request=IMAGE), {}, "no_price/fixture"),
        (
            refusal("unbounded", request=IMAGE),
            {"setback": blocker("request_refused/model")},
            "no_price/fixture",
        ),
        (refusal("no_price", request=image_request(model="other")), {}, "request_refused/model"),
        (refusal("too_large", request=IMAGE), FAILED, "task_failed/downstream_service"),
        (refusal("too_large", request=VIDEO), {}, None),
        (refusal("outside_permit", request=IMAGE), {}, None),
        (refusal("host_not_allowed", request=IMAGE), {}, None),
    ],
)
def test_a_refusal_by_the_proxy_is_kept_as_the_reason_for_the_next_item(refused, first, setback):
    step = lane(plain=True, turns="open", first=first)
    turns.end_turn(step, report(), None, [refused])
    assert cause(step.trial.items[0].setback) == setback


def test_a_request_becomes_the_plan_and_its_permit_ends_the_wait():
    step = lane(plain=True, workflow={"ask": {"id": "ask", "request": image_request(stored_digest="body")}})
    item = step.trial.items[0]
    plain_agents.adopt_ask_as_plan(step, item, 1)
    assert (status(item), item.plan.digest, item.plan_content_sha256) == ("cleared", "body", "image request")
    plain_agents.after_permit(step, item, refusal("over_call_cap"))
    assert (status(item), step.workflow.ask.declined) == ("cleared", refusal("over_call_cap"))
    plain_agents.after_permit(step, item, None)
    assert (status(item), phase(step), step.workflow.HasField("ask")) == (
        "awaiting_media",
        "execute_item",
        False,
    )


def test_the_permit_for_a_repeat_reopens_nothing():
    step = lane(plain=True, items="done")
    for _ in range(2):
        plain_agents.after_permit(step, step.trial.items[0], None)
    assert (status(step.trial.items[0]), step.workflow.asked_item_ids) == ("done", ["image"])


def test_a_repeat_of_a_rejected_output_goes_to_its_own_permit_and_not_the_next_items():
    rejected = ASKED | {"blocker": blocker("output_rejected/model"), "status": "ITEM_STATUS_BLOCKED"}
    step = lane(plain=True, turns="open", items="done", first=rejected, workflow={"ask": {"request": IMAGE}})
    assert describe(next_action(step)) == "PermitAsk image"


@pytest.mark.parametrize(("items", "setback"), [("done", "request_refused/model"), ("done done", None)])
def test_a_request_that_the_host_declined_is_the_reason_for_the_next_item(items, setback):
    step = lane(plain=True, items=items)
    plain_agents.record_refusal(step, refusal("outside_permit"))
    assert cause(step.trial.items[1].setback) == setback


def test_a_repeat_of_what_was_made_from_a_rejected_input_does_not_pass_for_the_next_item():
    earlier = {"ad": "done blocked:output_rejected/model", "poster": "done"}
    waiting = {"ask": {"request": image_request(inputs=[])}, "asked_item_ids": ["frame"]}
    step = lane(
        "frame", plain=True, turns="open", items="done", first=ASKED, earlier=earlier, workflow=waiting
    )
    assert describe(next_action(step)) == "DeclineAsk held_back"
