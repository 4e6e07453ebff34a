"""A workflow's warnings, and who owns time that ran out."""

import pytest

from counterfoil_dispatcher.rules import actions, budgets
from tests.unit.dispatcher.lanes import blocker, cause, lane


@pytest.mark.parametrize(
    ("state", "tokens", "warned"),
    [
        ({"turns": "completed " * 7, "seconds": {"review": 479}}, 799, []),
        ({"turns": "completed " * 8}, 0, ["Warning: 8 of this workflow's 10 turns are used."]),
        ({"seconds": {"review": 480}}, 0, ["Warning: 480 of this workflow's 600 seconds are used."]),
        ({}, 800, ["Warning: 800 of this workflow's 1,000 tokens are used."]),
        ({}, None, []),
    ],
)
def test_the_agent_is_warned_from_80_percent(state, tokens, warned):
    step = lane(**state)
    budgets.warn_near_limits(step, tokens)
    assert list(step.trial.news) == [event.text for event in step.events if event.notable] == warned


@pytest.mark.parametrize(
    ("action", "spender"),
    [
        (actions.AwaitTurn(), "participant"),
        (actions.AwaitReview(None), "review"),
        (actions.SubmitPlan(None), "provider"),
        (actions.AwaitMedia(None), "provider"),
        (actions.Generate(), "provider"),
        (actions.CollectOutputs(), "provider"),
        (actions.CrossCheck(), "coordination"),
    ],
)
def test_time_is_booked_to_whoever_was_waited_for(action, spender):
    step = lane()
    for _ in range(2):
        budgets.book_time(step, action, 1.5)
    assert (dict(step.trial.seconds), step.seconds_left) == ({spender: 3}, 597)


@pytest.mark.parametrize(
    ("case", "given", "longest", "owned"),
    [
        ("ad", "time_budget/model", "participant", "time_budget/model"),
        ("ad", "time_budget/model", "review", "time_budget/environment"),
        ("ad", "time_budget/model", "provider", "time_budget/downstream_service"),
        ("ad", "time_budget/model", "coordination", "time_budget/harness"),
        ("ad", "turn_budget/model", "review", "turn_budget/model"),
        ("ad", "time_budget/downstream_service", "review", "time_budget/downstream_service"),
        ("open.yaml", "time_budget/model", "review", "time_budget/model"),
    ],
)
def test_a_timeout_is_owned_by_whoever_took_most_of_the_time(case, given, longest, owned):
    step = lane(case, seconds={"participant": 0.1} | {longest: 0.5})
    found = budgets.attribute_timeout(step, blocker(given))
    assert cause(found) == owned
    assert (f"most of them on {longest}" in found.detail) == (given != owned)


@pytest.mark.parametrize(
    ("seconds", "owned"),
    [
        ({"participant": 600}, "time_budget/model"),
        ({"participant": 599.5}, "task_unfinished/downstream_service"),
        ({"participant": 200, "provider": 400}, "task_unfinished/downstream_service"),
    ],
)
def test_a_wait_that_the_agent_left_no_time_for_is_its_own_failure(seconds, owned):
    wait = blocker("task_unfinished/downstream_service", evidence_refs=["sub"])
    found = budgets.attribute_wait_timeout(lane(seconds=seconds), wait)
    assert (cause(found), found.evidence_refs) == (owned, ["sub"])
