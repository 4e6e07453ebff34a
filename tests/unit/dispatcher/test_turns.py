"""How a staged case's turn begins, and what its end changes."""

import pytest

from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil_dispatcher.rules import staged_interruption, turns
from counterfoil_dispatcher.rules.next_action import next_action
from tests.unit.dispatcher.lanes import (
    EPOCH,
    blocker,
    cause,
    checkpoint,
    describe,
    files,
    lane,
    paths,
    phase,
    refusal,
    report,
    statuses,
    submission,
)

PLANS = ("plans/image.json", "plans/video.json")
NOT_PLANNED = "blocked:not_planned/model"


def take_turn(step, reported, /, *left, item=None, refusals=(), **fields):
    """`reported` is a checkpoint's phase, or its bytes."""
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM if item else run_pb2.PHASE_PREPARE, item)
    data = checkpoint(step, reported, **fields) if isinstance(reported, str) else reported
    turns.end_turn(step, report("completed", *left), data, refusals)


@pytest.mark.parametrize(("used", "allowed"), [(0, 300), (400, 200)])
def test_a_turn_opens_under_this_epoch_with_the_time_that_is_left(used, allowed):
    step = lane(seconds={"review": used}, workflow={"turn_epoch": 1, "asked_item_ids": ["image"]})
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, step.trial.items[0])
    turn = step.open_turn
    assert (turn.item_id, turn.allowed_seconds, turn.attempt) == ("image", allowed, 1)
    assert (step.workflow.turn_epoch, step.workflow.asked_item_ids, phase(step)) == (
        EPOCH,
        [],
        "execute_item",
    )
    assert [event.text for event in step.events] == ["Turn 1: permit for image."]


def test_each_turn_has_its_own_id_files_and_refusals():
    step = lane()
    for name in ("first", "second"):
        turns.open_turn(step, run_pb2.PHASE_PREPARE, None)
        turns.add_turn_files(step, files("task.json", name))
    first, second = step.trial.turns
    assert first.id != second.id
    assert paths(second.files) == ["turns/02/second", "turns/02/task.json"]
    assert turns.file_of(step, "second") == files("second")[0]
    refusals = [refusal("no_permit", turn=number) for number in (1, 2)]
    assert turns.in_last_turn(step, refusals) == refusals[1:]
    assert turns.checkpoint_in(report("completed", "a", "checkpoint.json")) == files("checkpoint.json")[0]


@pytest.mark.parametrize(
    ("state", "played", "items", "stopped"),
    [
        ({}, [("READY_FOR_REVIEW", *PLANS)], "planned planned", None),
        ({}, [("BLOCKED", PLANS[0])], "planned unplanned", None),
        ({}, [("READY_FOR_REVIEW",)], "unplanned unplanned", None),
        ({}, [("READY_FOR_REVIEW",)] * 2, f"{NOT_PLANNED} {NOT_PLANNED}", None),
        ({}, [("READY_FOR_REVIEW", PLANS[1])] * 2, f"{NOT_PLANNED} planned", None),
        ({}, [("BLOCKED",)], f"{NOT_PLANNED} {NOT_PLANNED}", None),
        ({}, [("STEP_COMPLETE",)], f"{NOT_PLANNED} {NOT_PLANNED}", None),
        ({}, [("WAIT_MEDIA",), ("WAIT_MEDIA", PLANS[0]), ("WAIT_MEDIA",)], "unplanned unplanned", None),
        ({"items": "planned cleared"}, [("READY_FOR_REVIEW", *PLANS)], "planned planned", None),
        ({"items": "done recovered"}, [("WAIT_MEDIA", *PLANS)], "done recovered", None),
        ({"case": "essay"}, [("WAIT_MEDIA",)], "", None),
        ({"case": "essay"}, [("WAIT_MEDIA",)] * 2, "", "no_progress/model"),
        ({"case": "essay"}, [("WAIT_MEDIA",), ("STEP_COMPLETE",)], "", None),
        ({"case": "essay"}, [(None,), ("STEP_COMPLETE",)], "", None),
        ({"case": "essay"}, [(None,), (b"{",)], "", "malformed_checkpoint/model"),
    ],
)
def test_plans_move_a_case_on_and_turns_without_them_stall_it(state, played, items, stopped):
    step = lane(**state)
    for turn in played:
        take_turn(step, *turn)
    assert (statuses(step), cause(step.trial.blocker)) == (items, stopped)


@pytest.mark.parametrize(("reported", "told"), [("BLOCKED", False), ("WAIT_MEDIA", True)])
def test_an_agent_that_gave_up_is_not_told_of_it_again(reported, told):
    step = lane(trial={"stalled_turns": 1})
    take_turn(step, reported)
    assert bool(step.trial.news) == told
    assert step.trial.items[0].blocker.detail == (
        "the agent wrote no plan for it" if told else "no way (a log)"
    )


@pytest.mark.parametrize("field", ["run_id", "agent_id", "step", "session_id", "execution_mode"])
def test_a_checkpoint_of_something_else_is_sent_back(field):
    step = lane("essay")
    take_turn(step, "STEP_COMPLETE", **{field: "other"})
    (turn,) = step.trial.turns
    assert not turn.reported_phase
    assert f"{field} must be" in turn.problems[0]
    assert f"{field} must be" in step.trial.news[0]


def test_the_last_assessment_is_kept_and_a_reported_blocker_is_not():
    step = lane("essay")
    take_turn(step, "BLOCKED", self_assessment="Poor.")
    assert step.trial.reported_blocker == "no way (a log)"
    take_turn(step, "STEP_COMPLETE")
    assert (step.trial.self_assessment, step.trial.HasField("reported_blocker")) == ("Poor.", False)


@pytest.mark.parametrize("ending", ["completed", "interrupted", "agent_exit_error"])
def test_however_a_turn_with_a_permit_ends_the_ledger_is_asked_and_then_cross_checked(ending):
    step = lane(items="cleared", turns="open@image", workflow={"ask": {"id": "ask"}})
    turns.end_turn(step, report(ending), checkpoint(step, "BLOCKED"), [])
    assert (describe(next_action(step)), phase(step)) == ("AwaitMedia image", "wait_media")
    assert (step.workflow.cross_check_due, step.workflow.HasField("ask")) == (True, False)
    assert (statuses(step), step.trial.stalled_turns) == ("awaiting_media unplanned", 0)


@pytest.mark.parametrize(
    ("ending", "kept", "attempt"),
    [("completed", True, 0), ("interrupted", False, 0), ("acp_error", False, run_pb2.ENDING_ACP_ERROR)],
)
def test_only_a_completed_turn_replaces_the_snapshot_and_uses_up_the_news(ending, kept, attempt):
    step = lane("essay", turns="completed open", trial={"news": ["x"]})
    ended = report(
        ending,
        "essay.md",
        "task.json",
        "inputs/a.png",
        agent_home={"files": files(".state")},
        agent_session_id="talk",
        logs=files("stdout.txt"),
        instance={"interpreter": "cat"},
    )
    turns.end_turn(step, ended, checkpoint(step, "STEP_COMPLETE"), [])
    workflow, turn = step.workflow, step.trial.turns[-1]
    state = (paths(workflow.workspace.files), paths(workflow.agent_home.files), workflow.agent_session_id)
    assert (*state, step.trial.news) == (
        (["essay.md"], [".state"], "talk", []) if kept else ([], [], "", ["x"])
    )
    assert (step.trial.attempts[-1].ending, turn.ending) == (attempt, ended.ending)
    assert (paths(turn.files), turn.instance.interpreter) == (["turns/02/stdout.txt"], "cat")
    assert (turn.agent_session_id, turn.lost_conversation) == ("talk", False)


@pytest.mark.parametrize(
    ("left", "answer"), [((), "bytes of stdout.txt"), (("answer.md",), "bytes of answer.md")]
)
def test_what_a_plain_agent_prints_is_its_answer_unless_it_wrote_one(left, answer):
    step = lane("essay", plain=True, turns="open")
    turns.end_turn(step, report("completed", *left, logs=files("stdout.txt", "stderr.txt")), None, [])
    assert [(ref.relative_path, ref.digest) for ref in step.workflow.workspace.files] == [
        ("answer.md", answer)
    ]
    assert not step.trial.turns[-1].problems


@pytest.mark.parametrize(
    ("ending", "allowed", "took", "stopped"),
    [
        ("agent_execution_timeout", 100, 100, "time_budget/model"),
        ("acp_bootstrap_timeout", 100, 100, "time_budget/model"),
        ("agent_execution_timeout", 100, 50, None),
        ("agent_execution_timeout", 300, 300, None),
        ("agent_exit_error", 100, 100, None),
    ],
)
def test_a_timeout_is_the_budgets_only_if_the_budget_set_it(ending, allowed, took, stopped):
    step = lane()
    turns.open_turn(step, run_pb2.PHASE_PREPARE, None)
    step.open_turn.allowed_seconds = allowed
    step.open_turn.started_at.seconds -= took
    turns.end_turn(step, report(ending), None, [])
    assert (cause(step.trial.blocker), bool(step.trial.attempts[-1].ending)) == (stopped, stopped is None)


@pytest.mark.parametrize(
    ("kind", "reported", "stopped"),
    [("model", None, "over_cap/environment"), ("model", "STEP_COMPLETE", None), ("image", None, None)],
)
def test_a_refused_model_call_stops_an_agent_that_did_not_cope(kind, reported, stopped):
    step = lane("essay")
    take_turn(step, reported, refusals=[refusal("over_total_cap", request={"kind": kind})])
    assert cause(step.trial.blocker) == stopped


def test_a_plain_agent_that_was_stopped_for_rewording_has_not_crashed():
    step = lane(plain=True, items="done blocked:reworded_after_restart/harness", turns="open")
    turns.end_turn(step, report("agent_exit_error"), None, [])
    assert (cause(step.trial.blocker), step.trial.attempts[-1].ending) == (
        "reworded_after_restart/harness",
        0,
    )


def test_an_unknown_route_is_kept_against_the_next_item_and_few_refusals_are_logged():
    step = lane(turns="open", plain=True)
    turns.end_turn(step, report(), None, [refusal("unknown_route", message="No route.")] * 9)
    assert [cause(item.setback) for item in step.trial.items] == ["unknown_route/harness", None]
    assert [event.text for event in step.events] == ["No route."] * 5


@pytest.mark.parametrize(
    ("turn", "suspect"),
    [("completed", True), ("completed:blocked", True), ("completed:wait_media", False), ("acp_error", False)],
)
def test_infrastructure_is_suspected_only_when_the_agent_did_not_get_on(turn, suspect):
    assert turns.may_have_been_stopped(lane(turns=f"completed:wait_media {turn}")) == suspect


STAGED = "interrupt: {after_receipt: ad/image}"


@pytest.mark.parametrize(
    ("state", "triggered"),
    [
        ({}, True),
        ({"settings": ""}, False),
        ({"turns": "open@video"}, False),
        ({"halted": True}, False),
        ({"trial": {"staged_interruptions": ["image"]}}, False),
    ],
)
def test_a_staged_interruption_comes_once_and_at_its_item(state, triggered):
    step = lane(**{"settings": STAGED, "turns": "completed open@image"} | state)
    assert (staged_interruption.interruption_trigger(step) is not None) == triggered


def test_after_a_staged_interruption_the_agent_is_told_what_was_accepted():
    step = lane(settings=STAGED, items="cleared", turns="completed open@image")
    staged_interruption.interrupt_turn(step, submission("completed", task_id="task"))
    turn, item = step.trial.turns[-1], step.trial.items[0]
    assert (turn.ending, turn.staged) == (run_pb2.ENDING_INTERRUPTED, True)
    assert (item.accepted_as, item.task_id, step.trial.staged_interruptions) == ("sub", "task", ["image"])
    assert "accepted image by then (sub, task task)" in step.trial.news[0]
    assert describe(next_action(step)) == "OpenTurn execute_item image"
    step.trial.blocker.CopyFrom(blocker("no_progress/model"))
    assert describe(next_action(step)) == "AwaitMedia image"


def test_a_staged_interruption_waits_for_a_task_or_a_finished_purchase():
    trigger = staged_interruption.interruption_trigger(lane(settings=STAGED, turns="open@image"))
    assert trigger.states == [purchase_pb2.SUBMISSION_STATE_ACKED, purchase_pb2.SUBMISSION_STATE_SUCCEEDED]


@pytest.mark.parametrize("state", [{"case": "essay"}, {"first": {"submission_id": "sub"}}])
def test_an_interrupted_turn_with_no_permit_and_no_conversation_changes_nothing(state):
    step = lane(turns="open", workflow={"agent_session_id": "talk"}, **state)
    before = statuses(step)
    turns.end_turn(step, report("interrupted"), None, [refusal("unknown_route")])
    turn = step.trial.turns[-1]
    assert (statuses(step), turn.lost_conversation, turn.HasField("instance")) == (before, False, False)
