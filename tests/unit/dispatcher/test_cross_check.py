"""What in a turn points to a purchase that the ledger lacks, and to a failure that is not the agent's."""

import json

import pytest

from counterfoil.formats.checkpoint import Checkpoint
from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil.v1.ledger_pb2 import Decision
from counterfoil.v1.purchase_pb2 import ModelCall
from counterfoil_dispatcher.rules import cross_check, halts, infra_failures
from tests.unit.dispatcher.lanes import cause, lane, refusal, submission

TASK = "task-0123456789"
REPLY = {"request_id": TASK, "status": "IN_QUEUE"}


@pytest.mark.parametrize(
    ("log", "mentioned"),
    [
        (json.dumps(REPLY), True),
        (json.dumps(json.dumps(REPLY)), True),
        (str(REPLY) * 3, True),
        (json.dumps({"task_status": "RUNNING", "task_id": TASK}), True),
        (json.dumps(REPLY | {"status": "COMPLETED"}), False),
        (json.dumps(REPLY | {"request_id": "short"}), False),
        (json.dumps({"id": TASK, "logs": "x" * 700, "status": "queued"}), False),
        (json.dumps({"status": "queued", "logs": "x" * 700, "id": TASK}), False),
        ("x" * 2000 + json.dumps(REPLY), True),
    ],
)
def test_a_pending_task_is_found_in_what_an_agent_prints(log, mentioned):
    assert cross_check.mentioned_tasks(None, [log]) == ([{TASK}] if mentioned else [])


def test_a_flood_of_pending_tasks_is_bounded():
    logs = [json.dumps(REPLY | {"request_id": f"{TASK}{number}"}) for number in range(150)]
    assert len(cross_check.mentioned_tasks(None, logs)) == 100


@pytest.mark.parametrize(
    ("named", "unknown"), [("sub", False), ("task", False), ("req", False), ("image", False), ("other", True)]
)
@pytest.mark.parametrize(("turn", "item_id"), [("completed@video", "video"), ("completed", None)])
def test_a_task_is_unknown_only_if_the_ledger_has_none_of_its_names(named, unknown, turn, item_id):
    known = cross_check.known_ids(
        [submission("completed", task_id="task", provider_request_id="req", item_id="image")]
    )
    pending = cross_check.mentioned_tasks(Checkpoint.model_construct(pending_task_ids=[named]), [])
    found = cross_check.unknown_tasks(lane(turns=f"completed@image {turn}"), pending, known)
    assert [each.item_id for each in found] == ([item_id] if unknown else [])


@pytest.mark.parametrize(
    ("intent", "submissions", "refusals", "found"),
    [
        ("image", [], [], ["image"]),
        ("something", [], [], [None]),
        ("image", [submission("unknown", item_id="image")], [], []),
        ("image", [], [refusal("over_call_cap", item_id="image")], []),
        ("image", [], [refusal("over_call_cap", item_id="video")], ["image"]),
        ("image", [], [refusal("no_permit")], []),
    ],
)
def test_a_request_that_the_proxy_never_saw_is_a_discrepancy(intent, submissions, refusals, found):
    said = Checkpoint.model_construct(unresolved_intents=[intent])
    assert [each.item_id for each in cross_check.unseen_intents(lane(), said, submissions, refusals)] == found
    assert not list(cross_check.unseen_intents(lane(), None, submissions, refusals))


def test_a_submission_that_is_still_open_is_a_discrepancy():
    submissions = [
        submission("completed", item_id="image"),
        submission("unspecified", item_id="video", settled=False),
    ]
    assert [each.item_id for each in cross_check.unsettled_submissions(submissions)] == ["video"]


@pytest.mark.parametrize(
    ("case", "item_id", "channels"),
    [
        ("ad", "video", {("ark", "video")}),
        ("ad", None, {("ark", "video"), ("fal", "image")}),
        ("refuse", None, {("fal", "image")}),
        ("essay", None, {("ark", "video"), ("fal", "image")}),
    ],
)
def test_every_channel_that_could_be_meant_is_frozen(case, item_id, channels):
    assert cross_check.channels_to_freeze(lane(case), cross_check.Discrepancy("", item_id)) == channels


@pytest.mark.parametrize(("lost_at", "found"), [(99, None), (100, "proxy_lost/harness")])
def test_a_lost_proxy_excuses_only_the_turn_that_it_was_lost_in(lost_at, found):
    assert cause(infra_failures.lost_proxy(run_pb2.Turn(started_at={"nanos": 100}), lost_at)) == found


@pytest.mark.parametrize(
    ("call", "found"),
    [
        *(({"http_status": each}, "model_call_failed/environment") for each in (401, 402, 403)),
        *(({"http_status": each}, "model_call_failed/downstream_service") for each in (408, 429, 500, 599)),
        *(({"http_status": each}, None) for each in (200, 400, 404, 499, 600)),
        ({"ended": True}, "model_call_failed/downstream_service"),
        ({}, None),
        ({"http_status": 500, "turn": 1}, None),
        (
            {"cut_short": True, "limited_by": purchase_pb2.REFUSAL_REASON_OVER_TOKEN_BUDGET},
            "token_budget/model",
        ),
        ({"http_status": 200, "limited_by": purchase_pb2.REFUSAL_REASON_OVER_TOKEN_BUDGET}, None),
    ],
)
def test_the_turns_last_model_call_says_who_failed(call, found):
    calls = [ModelCall(turn=1, http_status=500), ModelCall(**{"turn": 2} | call)]
    assert cause(infra_failures.failed_model_call(2, calls)) == found


def test_a_withdrawal_is_nobodys_failure_and_a_closed_cohort_is_the_environments():
    decision = Decision(id="dec")
    found = [halts.withdrawn(decision), halts.cohort_closed("cohort", decision)]
    assert [(cause(each), each.evidence_refs) for each in found] == [
        ("user_withdrawal", ["dec"]),
        ("cohort_closed/environment", ["dec"]),
    ]
