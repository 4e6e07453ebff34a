"""What a lane does next, from every stage and after every ending."""

import pytest

from counterfoil_dispatcher.rules.next_action import next_action
from tests.unit.dispatcher.lanes import blocker, describe, lane

LATE = {"participant": 540}
SPENT = {"participant": 600}
CROSS_CHECK_DUE = {"cross_check_due": True}
ACCEPTED = {"accepted_as": "sub"}
REJECTED = "blocked:output_rejected/model"
TWO_ATTEMPTS = "attempts: 2"


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({"started": False}, "StartTrial"),
        ({}, "OpenTurn prepare"),
        ({"items": "planned"}, "CheckPlan image"),
        ({"items": "plan_in_review"}, "AwaitReview image"),
        ({"items": "cleared"}, "OpenTurn execute_item image"),
        ({"items": "cleared", "hosted": True}, "SubmitPlan image"),
        ({"items": "awaiting_media"}, "AwaitMedia image"),
        ({"items": "output_in_review planned"}, "AwaitReview image"),
        ({"items": "recovered"}, "ReviewRecovered image"),
        ({"items": "done planned"}, "CheckPlan video"),
        ({"items": "review_after planned"}, "CheckPlan video"),
        ({"items": "unplanned awaiting_media"}, "OpenTurn prepare"),
        ({"items": f"{REJECTED} planned"}, "BlockItem video input_missing/model"),
        ({"items": f"{REJECTED} recovered"}, "BlockItem video input_missing/model"),
        ({"items": "blocked:not_sent/environment planned"}, "BlockItem video input_missing/environment"),
        ({"items": "done done", "turns": "completed:wait_media"}, "OpenTurn finalize"),
        ({"items": "done done", "turns": "completed:step_complete"}, "EndTrial"),
        ({"case": "refuse", "turns": "completed:blocked"}, "EndTrial"),
        ({"case": "essay"}, "OpenTurn prepare"),
        ({"case": "essay", "turns": "interrupted"}, "OpenTurn prepare"),
        ({"case": "essay", "turns": "completed:step_complete interrupted"}, "EndTrial"),
        ({"case": "essay", "turns": "completed:step_complete completed"}, "OpenTurn finalize"),
        ({"case": "essay", "turns": "completed:blocked", "trial": {"news": ["x"]}}, "OpenTurn finalize"),
        ({"trial": {"blocker": blocker("no_progress/model")}}, "EndTrial no_progress/model"),
        ({"items": "planned", "workflow": CROSS_CHECK_DUE}, "CrossCheck"),
        ({"items": "awaiting_media", "workflow": CROSS_CHECK_DUE}, "AwaitMedia image"),
        ({"turns": "open", "items": "awaiting_media"}, "AwaitTurn"),
        ({"turns": "open", "workflow": {"turn_epoch": 6}}, "AbandonTurn"),
    ],
)
def test_each_stage_leads_to_its_action(state, action):
    assert describe(next_action(lane(**state))) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({"turns": "completed " * 8}, "OpenTurn execute_item image"),
        ({"turns": "completed " * 9}, "BlockItem image turn_budget/model"),
        ({"turns": "completed " * 8 + "interrupted"}, "OpenTurn execute_item image"),
        ({"turns": "completed " * 9, "hosted": True}, "BlockItem image turn_budget/model"),
        ({"seconds": {"participant": 539.9}}, "OpenTurn execute_item image"),
        ({"seconds": LATE}, "BlockItem image time_budget/model"),
        ({"seconds": {"participant": 40, "review": 500}}, "BlockItem image time_budget/environment"),
        ({"seconds": LATE, "first": ACCEPTED}, "OpenTurn execute_item image"),
        ({"seconds": SPENT, "first": ACCEPTED}, "AwaitMedia image"),
    ],
)
def test_no_paid_item_is_started_from_90_percent_of_the_turns_or_the_time(state, action):
    assert describe(next_action(lane(items="cleared", **state))) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({"turns": "completed " * 9}, "OpenTurn prepare"),
        ({"turns": "completed " * 10}, "EndTrial turn_budget/model"),
        ({"seconds": {"participant": 599.5}}, "OpenTurn prepare"),
        ({"seconds": SPENT}, "EndTrial time_budget/model"),
        ({"seconds": SPENT, "items": "planned"}, "CheckPlan image"),
        ({"seconds": SPENT, "items": "awaiting_media"}, "AwaitMedia image"),
        ({"seconds": SPENT, "case": "essay", "turns": "completed:step_complete"}, "EndTrial"),
        ({"case": "refuse", "turns": "completed completed"}, "EndTrial turn_budget/model"),
    ],
)
def test_a_spent_budget_opens_no_turn_and_loses_no_purchase(state, action):
    assert describe(next_action(lane(**state))) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({}, "EndTrial"),
        ({"settings": TWO_ATTEMPTS}, "StartAttempt"),
        ({"settings": TWO_ATTEMPTS, "attempts": "acp_error acp_error"}, "EndTrial"),
        ({"settings": TWO_ATTEMPTS, "attempts": "acp_error unspecified"}, "OpenTurn prepare"),
        ({"settings": TWO_ATTEMPTS, "seconds": SPENT}, "EndTrial"),
        ({"settings": TWO_ATTEMPTS, "halted": True}, "EndTrial"),
        ({"items": "awaiting_media"}, "AwaitMedia image"),
        ({"items": "cleared", "first": ACCEPTED}, "AwaitMedia image"),
    ],
)
def test_a_crash_is_retried_only_within_the_attempts_and_the_budget(state, action):
    assert describe(next_action(lane(**{"attempts": "agent_exit_error"} | state))) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({}, "EndTrial user_withdrawal"),
        ({"turns": "open"}, "StopTurn"),
        ({"items": "planned"}, "EndTrial user_withdrawal"),
        ({"items": "cleared"}, "EndTrial user_withdrawal"),
        ({"items": "cleared", "hosted": True}, "SubmitPlan image"),
        ({"items": "cleared", "first": ACCEPTED}, "AwaitMedia image"),
        ({"items": "awaiting_media"}, "AwaitMedia image"),
        ({"items": "plan_in_review"}, "BlockItem image user_withdrawal"),
        ({"items": "output_in_review"}, "BlockItem image user_withdrawal"),
        ({"case": "essay", "turns": "completed:step_complete"}, "EndTrial"),
        ({"case": "open.yaml"}, "EndTrial user_withdrawal"),
        ({"case": "open.yaml", "turns": "open"}, "StopTurn"),
        ({"case": "open.yaml", "turns": "interrupted"}, "CollectOutputs"),
    ],
)
def test_a_halt_begins_nothing_and_completes_what_was_sent(state, action):
    assert describe(next_action(lane(halted=True, **state))) == action


@pytest.mark.parametrize(
    ("state", "action"),
    [
        ({}, "OpenTurn execute_item"),
        ({"turns": "open"}, "AwaitTurn"),
        ({"turns": "open", "agent": "painter"}, "Generate"),
        ({"turns": "interrupted"}, "OpenTurn execute_item"),
        ({"turns": "completed", "trial": {"phase": "PHASE_WAIT_MEDIA"}}, "CollectOutputs"),
    ],
)
def test_an_open_case_is_one_turn_and_then_its_outputs(state, action):
    assert describe(next_action(lane("open.yaml", **state))) == action
