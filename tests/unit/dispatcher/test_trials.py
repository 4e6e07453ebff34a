"""How a trial begins and ends, and what its agent is given."""

import json

import pytest

from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil_dispatcher.rules import actions, agent_inputs, trials
from counterfoil_dispatcher.rules.frozen_run import cases_of
from tests.unit.dispatcher.lanes import (
    blocker,
    cause,
    files,
    lane,
    paths,
    phase,
    registry,
    statuses,
    submission,
)

LOST = "blocked:output_lost/downstream_service"
MISSING = "input_missing/downstream_service"
UNREADY = {"status": "BLOCKED", "affected_cases": ["ad"], "owner": "environment"}
LEFT = {"workspace": {"files": files("notes.md", "notes.md.bak", "out/a.png", "outer", "plans/image.json")}}
CITED = {"origin": {"kind": "repair", "source_run_id": "parent"}}


@pytest.mark.parametrize(
    ("state", "reached", "stopped"),
    [
        ({}, "prepare", None),
        ({"case": "essay"}, "prepare", None),
        ({"case": "audit"}, "step_complete", None),
        ({"halted": True}, "blocked", "user_withdrawal"),
        ({"checks": [UNREADY]}, "blocked", "not_ready/environment"),
        ({"checks": [UNREADY | {"agent_ids": ["mine"]}]}, "blocked", "not_ready/environment"),
        ({"checks": [UNREADY | {"agent_ids": ["other"]}]}, "prepare", None),
        ({"checks": [UNREADY | {"status": "UNKNOWN"}]}, "prepare", None),
        ({"checks": [UNREADY | {"affected_cases": ["essay"]}]}, "prepare", None),
        ({"case": "poster", "earlier": {"ad": LOST}}, "prepare", None),
        ({"case": "poster", "earlier": {"ad": LOST}, "items": "unplanned done"}, "blocked", MISSING),
        (
            {"case": "poster", "earlier": {"ad": LOST}, "items": "unplanned done", "golden": True},
            "prepare",
            None,
        ),
        ({"case": "frame", "earlier": {"ad": "done done", "poster": "done"}}, "prepare", None),
        ({"case": "frame", "earlier": {"ad": f"done {LOST}", "poster": "done"}}, "blocked", MISSING),
        ({"case": "frame", "earlier": {"ad": "done done", "poster": LOST}}, "blocked", MISSING),
    ],
)
def test_a_trial_starts_unless_it_is_halted_unready_or_lacks_an_input(state, reached, stopped):
    step = lane(started=False, **state)
    trials.apply(step, actions.StartTrial())
    assert (phase(step), cause(step.trial.blocker)) == (reached, stopped)
    assert [attempt.ordinal for attempt in step.trial.attempts] == ([1] if reached == "prepare" else [])
    assert step.trial.HasField("started_at")


def test_an_earlier_cases_plans_and_deliverables_do_not_pass_for_this_ones():
    step = lane(started=False, workflow=LEFT, items=f"done {LOST}", first=CITED)
    trials.start_trial(step)
    assert paths(step.workflow.workspace.files) == ["notes.md.bak", "outer"]
    assert [line[:20] for line in step.trial.news] == ["image was bought in ", "video is blocked: ou"]


def test_a_negative_case_withholds_its_items_and_a_repair_inherits_its_own():
    assert statuses(lane("refuse")) == "withheld"
    inherited = {"items": {"ad/image": {"id": "image", "status": "ITEM_STATUS_DONE"}}, "case_ids": ["ad"]}
    assert statuses(lane(inheritance=inherited)) == "done unplanned"
    assert cases_of(Lane(inheritance=inherited), ["ad", "essay"]) == ["ad"]
    assert cases_of(Lane(), ["ad", "essay"]) == ["ad", "essay"]


REFUSED = {"setback": blocker("request_refused/model")}


@pytest.mark.parametrize(
    ("state", "given", "reached", "items"),
    [
        ({"items": "done done"}, None, "step_complete", "done done"),
        ({"items": f"done {LOST}"}, None, "blocked", f"done {LOST}"),
        ({"items": "done done"}, "no_progress/model", "blocked", "done done"),
        ({"items": "done cleared"}, "turn_budget/model", "blocked", "done blocked:turn_budget/model"),
        ({"items": LOST}, "turn_budget/model", "blocked", f"{LOST} blocked:{MISSING}"),
        (
            {"items": "done", "seconds": {"review": 600}},
            "time_budget/model",
            "blocked",
            "done blocked:time_budget/environment",
        ),
        ({"items": "done", "attempts": "acp_error"}, None, "blocked", "done blocked:acp_error/unknown"),
        ({"items": "done", "attempts": "pod_lost"}, None, "blocked", "done blocked:pod_lost/environment"),
        ({"items": "done done", "attempts": "pod_lost unspecified"}, None, "step_complete", "done done"),
        (
            {"items": "done", "attempts": "agent_exit_error"},
            None,
            "blocked",
            "done blocked:agent_exit_error/unknown",
        ),
        (
            {"items": "done", "attempts": "agent_exit_error", "second": REFUSED},
            None,
            "blocked",
            "done blocked:request_refused/model",
        ),
        (
            {"items": "done", "attempts": "acp_error", "second": REFUSED},
            None,
            "blocked",
            "done blocked:acp_error/unknown",
        ),
    ],
)
def test_an_ending_blocks_what_is_unfinished_with_its_cause(state, given, reached, items):
    step = lane(turns="completed", trial={"news": ["x"]}, **state)
    trials.apply(step, actions.EndTrial(blocker(given) if given else None))
    trial = step.trial
    assert (phase(step), statuses(step), trial.HasField("blocker")) == (reached, items, bool(given))
    assert [each.canonical for each in trial.attempts] == [
        each is trial.attempts[-1] for each in trial.attempts
    ]
    assert (trial.news, trial.HasField("ended_at"), all(each.ending for each in trial.attempts)) == (
        [],
        True,
        True,
    )


@pytest.mark.parametrize(("turns", "delivered"), [("completed", ["notes.md", "out/a.png"]), ("", [])])
def test_only_the_declared_files_of_a_trial_that_ran_are_delivered(turns, delivered):
    step = lane(turns=turns, workflow=LEFT)
    trials.end_trial(step, None)
    assert (sorted(step.trial.delivered), list(step.trial.inputs)) == (delivered, ["photo"])
    assert len(step.trial.attempts) == len(step.trial.turns)


def test_a_new_attempt_and_a_blocked_item_are_news():
    step = lane(attempts="acp_error", trial={"stalled_turns": 1})
    trials.apply(step, actions.StartAttempt())
    trials.apply(step, actions.BlockItem(step.trial.items[0], blocker("not_bought/model")))
    assert (step.trial.attempts[-1].ordinal, len(step.trial.news), step.trial.stalled_turns) == (2, 2, 0)


@pytest.mark.parametrize(
    ("state", "origins"),
    [
        ({"items": "done", "first": CITED}, {"still": "repair"}),
        ({"items": "done"}, {}),
        ({"case": "poster", "items": "done", "earlier": {"ad": "done"}}, {}),
        ({"case": "poster", "items": "done", "golden": True}, {"still": "golden", "draft": "golden"}),
    ],
)
def test_inputs_that_are_not_this_runs_work_are_marked(state, origins):
    step = lane(**state)
    trials.end_trial(step, None)
    assert {name: origin.kind for name, origin in step.trial.input_origins.items()} == origins


@pytest.mark.parametrize(("kind", "origins"), [("golden", ["poster"]), ("repair", [])])
def test_what_an_earlier_case_made_from_a_golden_input_is_golden(kind, origins):
    step = lane("frame", earlier={"ad": "done done", "poster": "done"})
    step.earlier["poster"].input_origins["still"].kind = kind
    trials.end_trial(step, None)
    assert list(step.trial.input_origins) == origins


def test_a_restarted_trial_keeps_its_turns_and_nothing_of_its_ending():
    step = lane(
        "open.yaml",
        turns="completed",
        seconds={"participant": 9},
        workflow={"workspace": {"files": files("answer.md")}},
    )
    trials.end_trial(step, blocker("account_rejected/environment"))
    trials.reset_for_restart(step.workflow)
    trial = step.trial
    assert (phase(step), statuses(step), step.seconds_left, len(trial.turns)) == (
        "prepare",
        "unplanned",
        600,
        1,
    )
    assert [(each.ordinal, each.canonical) for each in trial.attempts] == [(0, False), (2, False)]
    assert (trial.HasField("blocker"), len(trial.delivered), step.workflow.workspace.files) == (False, 0, [])


@pytest.mark.parametrize(
    ("case", "awaited"), [("ad", []), ("poster", ["ad"]), ("essay", ["ad", "poster", "frame"])]
)
def test_a_workflow_waits_for_its_inputs_and_a_self_assessment_for_everything(case, awaited):
    earlier = list(registry().cases)[: list(registry().cases).index(case)]
    assert trials.cases_awaited_by(registry(), lane(case).workflow, earlier) == awaited


@pytest.mark.parametrize(
    ("state", "said", "unsaid"),
    [
        (
            {"turns": "open"},
            ["You have no permit. Buy nothing", "- image (unplanned): image by fal painter, from photo"],
            ["The host sends"],
        ),
        (
            {"turns": "completed open@image"},
            ["permit for item image. You have a permit", "video by ark (any model)"],
            ["## news"],
        ),
        (
            {"turns": "open@image", "first": {"accepted_as": "sub"}},
            ["was interrupted", "image (accepted)"],
            ["Send its planned"],
        ),
        (
            {"turns": "open", "hosted": True},
            ["The host sends each approved plan", "skills/ads/SKILL.md"],
            ["run.py"],
        ),
        (
            {"turns": "open", "hosted": True, "case": "essay"},
            ["may take up to 30 seconds"],
            ["The host sends"],
        ),
        (
            {"turns": "open", "trial": {"news": ["y" * 4000]}},
            ["See `news` in task.json", "- photo: inputs/photo.png"],
            ["yyy"],
        ),
        ({"turns": "open", "plain": True}, ["Make an ad."], ["Task card", "A tool call"]),
    ],
)
def test_the_prompt_says_what_this_turn_is_for(state, said, unsaid):
    prompt = agent_inputs.prompt_for(lane(**state), "sha256:" + "0" * 64)
    assert [each for each in said + unsaid if each in prompt] == said


def test_the_task_file_has_the_turns_permit_items_and_turns_left():
    step = lane(items="done cleared", turns="completed open@video", first={"submission_id": "sub", **CITED})
    task = json.loads(agent_inputs.task_file(step))
    assert (task["permit"], task["phase"], task["turns_left"], task["format"]) == (
        "video",
        "EXECUTE_ITEM",
        9,
        1,
    )
    image, video = task["items"].values()
    assert (image["submission_id"], image["cited_from"], image["model"]) == ("sub", "parent", "painter")
    assert (video["submission_id"], video["task_id"], video["blocker"], video["model"]) == (None,) * 4
    assert (image["outputs"], video["params"]) == (["received/ad/image-1.png"], {"count": 1, "seconds": 5})
    assert task["skills"] == ["skills/ads"]
    assert "received/ad/image-1.png" in paths(agent_inputs.given_files(step))


@pytest.mark.parametrize(("case", "schema"), [("ad", "plan"), ("essay", "self_assessment")])
def test_an_agent_gets_the_schemas_of_what_it_is_to_write(case, schema):
    given = agent_inputs.reference_files(lane(case), [])
    assert sorted(given) == ["schemas/checkpoint.json", f"schemas/{schema}.json", "summary.json"]


def test_the_summary_counts_what_was_sent_in_this_and_earlier_cases():
    step = lane("essay", earlier={"ad": "done"})
    own = {"case_id": "ad", "item_id": "image"}
    tries = [
        submission("completed", charge_micros=40_000, **own),
        submission("not_sent", state="SUBMISSION_STATE_NOT_SENT", **own),
    ]
    summary = json.loads(agent_inputs.reference_files(step, tries)["summary.json"])
    image = summary["ad"]["items"]["image"]
    assert (list(summary), image["sent"], image["charged"]) == (["ad", "essay"], 1, "0.04")


@pytest.mark.parametrize(("case", "filled"), [("rows.yaml", {1: "cup"}), ("ad", {}), ("quiz.one", {})])
def test_only_an_open_cases_sample_fills_in_the_agents_command(case, filled):
    assert agent_inputs.filled_for_agent(lane(case)) == (filled, {})


def test_a_sample_neither_waits_for_other_cases_nor_is_told_of_them():
    step = lane("quiz.one", earlier={"ad": "done"})
    assert agent_inputs.indexed_trials(step) == [step.trial]
    assert trials.cases_awaited_by(registry(), step.workflow, ["ad"]) == []
    assert step.trial.trial_id != step.earlier["ad"].trial_id


def test_the_agent_sees_what_was_accepted_and_what_blocked_an_item():
    step = lane(items=f"cleared {LOST}", turns="open", first={"accepted_as": "sub", "task_id": "task"})
    task = json.loads(agent_inputs.task_file(step))
    image, video = task["items"].values()
    assert (image["submission_id"], image["task_id"], image["cited_from"]) == ("sub", "task", None)
    assert (video["blocker"], task["permit"]) == ("output_lost/downstream_service", None)
    assert task["checkpoint"]["pending_task_ids"] == []


def test_a_case_with_no_self_assessment_waits_only_for_its_inputs():
    assert trials.cases_awaited_by(registry(), lane("poster").workflow, ["essay", "ad"]) == ["ad"]


def test_the_task_file_gives_a_subject_as_the_case_writes_it():
    task = json.loads(agent_inputs.task_file(lane("essay", turns="open")))
    assert task["subject"] == {"id": "node", "from": "2026-01-01T00:00:00Z", "to": "2026-01-02T00:00:00Z"}
