"""The lanes' pure rules, in the states that a run reaches only by a narrow chance."""

import mimetypes

import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.formats.config import parse_config
from counterfoil.project.templates import copy_project
from counterfoil.suites.registry import load_registry
from counterfoil.v1 import purchase_pb2, review_pb2, run_pb2
from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil.v1.purchase_pb2 import ModelCall, Refusal, Submission
from counterfoil.v1.runner_pb2 import TurnReport
from counterfoil_dispatcher.rules import actions, infra_failures, items, purchases, trials, turns
from counterfoil_dispatcher.rules.frozen_run import FrozenRun
from counterfoil_dispatcher.rules.next_action import next_action
from counterfoil_dispatcher.rules.step import Step

BOUGHT = Submission(
    id="sub_2",
    outcome=purchase_pb2.OUTCOME_COMPLETED,
    outputs=[{"digest": "sha256:" + "0" * 64, "media_type": "image/png"}],
)
WHOLE = TurnReport(ending=run_pb2.ENDING_COMPLETED)
INTERRUPTED = TurnReport(ending=run_pb2.ENDING_INTERRUPTED)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Gives a lane at the start of the case with one image, and that image."""
    root = tmp_path_factory.mktemp("rules")
    copy_project("starter", root)
    registry = load_registry(Folder(root), "starter")
    config = parse_config((root / "counterfoil.yaml").read_bytes()).value

    def started(protocol="checkpoint"):
        spec = run_pb2.RunSpec(
            participants=[{"agent_id": "mine", "protocol": protocol}], turn_timeout_seconds=900
        )
        frozen = FrozenRun(run_pb2.Manifest(spec=spec), run_pb2.Readiness(), registry, config, {"mine": ()})
        lane = Lane(run_id="run", agent_id="mine", repetition=1)
        planned = run_pb2.PlannedWorkflow(id="ad", case_ids=["studio-image"])
        step = Step(frozen, lane, 1, {}, trials.new_workflow(frozen, lane, planned, {"studio-image"}))
        trials.start_trial(step)
        return step, step.trial.items[0]

    return started


@pytest.mark.parametrize(
    ("ledger_has", "status"), [([BOUGHT], run_pb2.ITEM_STATUS_DONE), ([], run_pb2.ITEM_STATUS_UNPLANNED)]
)
def test_a_permit_that_was_granted_and_not_saved_loses_no_purchase(start, ledger_has, status):
    step, item = start("plain")
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
    item.status = run_pb2.ITEM_STATUS_CLEARED
    turns.end_turn(step, INTERRUPTED, None, [])
    assert next_action(step) == actions.AwaitMedia(item)
    purchases.apply_purchase(step, item, ledger_has, [])
    assert (item.status, item.HasField("setback")) == (status, False)


@pytest.mark.parametrize("tried_again", [True, False])
def test_a_plain_agents_late_second_try_under_the_same_permit_is_seen(start, tried_again):
    step, item = start("plain")
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
    failed = Submission(id="sub_1", outcome=purchase_pb2.OUTCOME_RATE_LIMITED)
    purchases.apply_purchase(step, item, [failed], [])
    turns.end_turn(step, WHOLE, None, [])
    assert next_action(step) == actions.AwaitMedia(item)
    assert purchases.apply_purchase(step, item, [failed, BOUGHT][: 1 + tried_again], []) == tried_again
    assert item.setback.code == "rate_limited"
    assert next_action(step) == actions.CrossCheck()


def test_a_refusal_that_the_interruption_caused_blocks_nothing(start):
    step, item = start()
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, item)
    turns.end_turn(step, INTERRUPTED, None, [])
    cut_off = Refusal(item_id="image", reason=purchase_pb2.REFUSAL_REASON_SESSION_ENDED)
    purchases.apply_purchase(step, item, [], [cut_off])
    assert step.unfinished == [item]


@pytest.mark.parametrize(
    ("spender", "blockers"),
    [
        ("participant", [("time_budget", run_pb2.OWNER_MODEL)] * 2),
        (
            "review",
            [
                ("review_unanswered", run_pb2.OWNER_ENVIRONMENT),
                ("task_unfinished", run_pb2.OWNER_DOWNSTREAM_SERVICE),
            ],
        ),
    ],
)
def test_an_agent_that_leaves_no_time_to_wait_is_blamed_for_it(start, spender, blockers):
    (reviewed, image), (awaited, video) = start(), start()
    for step in (reviewed, awaited):
        turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
        step.workflow.active_seconds = step.trial.seconds[spender] = 3600
    image.status = run_pb2.ITEM_STATUS_OUTPUT_IN_REVIEW
    items.apply_review(reviewed, image, review_pb2.Review(status=review_pb2.REVIEW_STATUS_WAITING))
    purchases.apply_purchase(awaited, video, [Submission(id="sub_1")], [])
    assert [(each.blocker.code, each.blocker.owner) for each in (image, video)] == blockers


@pytest.mark.parametrize(
    ("statuses", "owner"),
    [
        ([200, 503], run_pb2.OWNER_DOWNSTREAM_SERVICE),
        ([429], run_pb2.OWNER_DOWNSTREAM_SERVICE),
        ([None], run_pb2.OWNER_DOWNSTREAM_SERVICE),
        ([401], run_pb2.OWNER_ENVIRONMENT),
        ([400], None),
        ([503, 200], None),
        ([], None),
    ],
)
def test_only_a_last_model_call_that_others_made_fail_is_an_excuse(statuses, owner):
    calls = [ModelCall(http_status=status, ended=True, turn=1) for status in statuses]
    excuse = infra_failures.failed_model_call(1, calls)
    assert (excuse.owner if excuse else None) == owner


def test_an_answer_that_the_budget_cut_short_is_the_budgets_doing():
    cap = purchase_pb2.REFUSAL_REASON_OVER_TOTAL_CAP
    call = ModelCall(http_status=200, cut_short=True, limited_by=cap, turn=1)
    assert infra_failures.failed_model_call(1, [call]).code == "over_cap"


@pytest.mark.parametrize(
    ("failures", "owner"), [(True, run_pb2.OWNER_DOWNSTREAM_SERVICE), (False, run_pb2.OWNER_MODEL)]
)
def test_tokens_that_failed_calls_hold_are_the_providers_doing(start, failures, owner):
    step, _ = start("plain")
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
    refusal = Refusal(reason=purchase_pb2.REFUSAL_REASON_OVER_TOKEN_BUDGET, held_by_failures=failures)
    turns.end_turn(step, WHOLE, None, [refusal])
    assert step.trial.blocker.owner == owner


def test_an_item_left_unbought_after_an_unknown_route_is_the_harnesss_gap(start):
    step, _ = start("plain")
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
    turns.end_turn(step, WHOLE, None, [Refusal(reason=purchase_pb2.REFUSAL_REASON_UNKNOWN_ROUTE)])
    step.workflow.cross_check_due = False
    blocker = next_action(step).blocker
    assert (blocker.code, blocker.owner) == ("unknown_route", run_pb2.OWNER_HARNESS)


def test_an_earlier_turns_failed_model_call_is_no_excuse():
    assert infra_failures.failed_model_call(2, [ModelCall(http_status=503, ended=True, turn=1)]) is None


def test_a_turns_refusals_are_known_whatever_the_ledgers_clock_says(start):
    step, _ = start("plain")
    for _ in range(2):
        turn = purchases.session_of(step, "binding").turn
        turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
    behind = Refusal(id="own", turn=turn, created_at={"seconds": 1})
    ahead = Refusal(id="earlier", turn=turn - 1, created_at={"seconds": 2**33})
    assert turns.in_last_turn(step, [ahead, behind]) == [behind]


@pytest.mark.parametrize(("minutes", "action"), [(53, actions.OpenTurn), (54, actions.BlockItem)])
def test_no_item_is_permitted_from_90_percent_of_the_default_hour(start, minutes, action):
    step, item = start()
    item.status, step.workflow.active_seconds = run_pb2.ITEM_STATUS_CLEARED, minutes * 60
    assert type(next_action(step)) is action


@pytest.mark.parametrize(("news", "action"), [([], actions.EndTrial), (["It came."], actions.OpenTurn)])
def test_a_blocked_agent_is_prompted_again_only_with_news(start, news, action):
    step, item = start()
    item.status = run_pb2.ITEM_STATUS_BLOCKED
    step.trial.turns.add(ending=run_pb2.ENDING_COMPLETED, reported_phase=run_pb2.PHASE_BLOCKED)
    step.trial.news.extend(news)
    assert type(next_action(step)) is action


def test_a_conversation_that_had_to_be_begun_afresh_is_recorded_as_new(start):
    step, _ = start("plain")
    for name in ("first", "first", "second"):
        turns.open_turn(step, run_pb2.PHASE_PREPARE, None)
        turns.end_turn(step, TurnReport(ending=run_pb2.ENDING_COMPLETED, agent_session_id=name), None, [])
    assert [turn.lost_conversation for turn in step.trial.turns] == [False, False, True]


def test_a_plain_agent_that_is_started_again_after_its_last_purchase_gets_the_stored_answer(start):
    step, item = start("plain")
    turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
    turns.end_turn(step, INTERRUPTED, None, [])
    purchases.apply_purchase(step, item, [BOUGHT], [])
    assert purchases.session_of(step, "binding").asks_first
    turns.open_turn(step, run_pb2.PHASE_PREPARE, None)
    item.plan_content_sha256 = step.workflow.ask.request.content_sha256 = "the same"
    assert next_action(step) == actions.PermitAsk(item)
    assert purchases.permit_for(step, item).interrupted


def test_a_webp_output_is_named_so_on_a_system_with_no_list_of_types(monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_extension", mimetypes.MimeTypes().guess_extension)
    bought = Submission(outputs=[{"digest": "sha256:" + "0" * 64, "media_type": "image/webp"}])
    assert purchases.outputs_of(run_pb2.Item(id="photo"), bought)[0].relative_path == "outputs/photo-1.webp"
