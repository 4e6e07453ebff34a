"""How an open case's trial ends, and whose doing that is."""

import pytest

from counterfoil.artifacts.trees import Folder
from counterfoil.formats.config import parse_config
from counterfoil.suites.registry import load_registry
from counterfoil.v1 import purchase_pb2, run_pb2
from counterfoil.v1.artifacts_pb2 import ArtifactRef, Tree
from counterfoil.v1.dispatcher_pb2 import Lane
from counterfoil.v1.ledger_pb2 import Allowance
from counterfoil.v1.names import value_of, word_of
from counterfoil.v1.purchase_pb2 import ModelCall, Refusal, Submission
from counterfoil.v1.runner_pb2 import TurnReport
from counterfoil_dispatcher.rules import actions, open_trial, purchases, trials, turns
from counterfoil_dispatcher.rules.frozen_run import FrozenRun
from counterfoil_dispatcher.rules.next_action import next_action
from counterfoil_dispatcher.rules.step import Step
from tests.unit.dispatcher.lanes import cause, lane, phase, report, statuses

NORMALLY, CRASHED = run_pb2.ENDING_COMPLETED, run_pb2.ENDING_AGENT_EXIT_ERROR


@pytest.fixture
def start(tmp_path):
    (tmp_path / "photo.png").write_bytes(b"photo")

    def started(output="{kind: image}", declared=True):
        (tmp_path / "e.yaml").write_text(
            f"prompt: Draw.\ninputs: {{photo: photo.png}}\noutputs: {{ad: {output}}}"
        )
        config = parse_config(b"agents: {mine: {command: [cat], protocol: plain}}").value
        spec = run_pb2.RunSpec(
            participants=[{"agent_id": "mine", "protocol": "plain"}], turn_timeout_seconds=3600
        )
        registry = load_registry(Folder(tmp_path), "e.yaml")
        frozen = FrozenRun(run_pb2.Manifest(spec=spec), run_pb2.Readiness(), registry, config, {"mine": ()})
        lane = Lane(run_id="run", agent_id="mine", repetition=1)
        planned = run_pb2.PlannedWorkflow(id="sample", case_ids=["sample"])
        workflow = trials.new_workflow(frozen, lane, planned, {"sample"})
        step = Step(frozen, lane, 1, {}, workflow, allowance=Allowance(micros=100, declared=declared))
        trials.start_trial(step)
        turns.open_turn(step, run_pb2.PHASE_EXECUTE_ITEM, None)
        return step

    return started


def bought(*digests, kind="image", start=1):
    outputs = [{"digest": digest, "media_type": "image/png", "size": 1} for digest in digests]
    outcome = purchase_pb2.OUTCOME_COMPLETED
    return Submission(
        id="sub", request={"kind": kind}, outputs=outputs, outcome=outcome, caller_start=start, settled=True
    )


def failed(outcome, **fields):
    return Submission(
        id="sub", outcome=value_of(purchase_pb2.Outcome, outcome), caller_start=1, settled=True, **fields
    )


def refused(reason, start=1, **fields):
    return Refusal(id="ref", reason=value_of(purchase_pb2.RefusalReason, reason), start=start, **fields)


def called(status=200, **fields):
    return ModelCall(id="call", http_status=status, ended=True, start=1, **fields)


def end(step, ending=NORMALLY, files=(), records=()):
    """The output's digest, or the code and owner of what kept it away."""
    left = [
        ArtifactRef(relative_path=path, digest=digest, size=len(digest))
        for path, digest in dict(files).items()
    ]
    open_trial.end_turn(step, TurnReport(ending=ending, workspace=Tree(files=left)))
    assert next_action(step) == actions.CollectOutputs()
    by_type = (
        [each for each in records if isinstance(each, kind)] for kind in (Submission, Refusal, ModelCall)
    )
    open_trial.end_trial(step, open_trial.settle_outputs(step, open_trial.LedgerRecords(*by_type)))
    (item,) = step.trial.items
    if item.outputs:
        return item.outputs[0].digest
    return item.blocker.code, word_of(run_pb2.Owner, item.blocker.owner)


MISSING, UNCLEAR = ("not_delivered", "model"), ("output_ambiguous", "fixture")


@pytest.mark.parametrize(
    ("output", "files", "records", "found"),
    [
        ("{file: ad.png}", {"ad.png": "a", "b.png": "b"}, [bought("c")], "a"),
        ("{file: ad.png}", {"other.png": "a"}, [bought("a")], MISSING),
        ("{file: ad.png}", {"ad.png": ""}, [], MISSING),
        ("{kind: image}", {"out/Mine.JPG": "a", "notes.txt": "b", "clip.mp4": "c"}, [bought("d")], "a"),
        ("{kind: image}", {"a.png": "a", "copy-of-a.png": "a"}, [], "a"),
        ("{kind: image}", {"a.png": "a", "b.png": "b"}, [bought("a")], UNCLEAR),
        ("{kind: image}", {}, [bought("a"), bought("b", kind="video")], "a"),
        ("{kind: image}", {}, [bought("a"), bought("b")], UNCLEAR),
        ("{kind: image}", {}, [bought("a", "b")], UNCLEAR),
        ("{kind: image}", {"inputs/new.png": "a"}, [], MISSING),
        ("{kind: video}", {"agent.ts": "a"}, [], MISSING),
    ],
)
def test_an_output_is_its_file_or_its_only_purchase_and_never_a_guess(start, output, files, records, found):
    assert end(start(output), files=files, records=records) == found


def test_a_copy_of_the_input_is_not_taken_for_the_output(start):
    step = start()
    assert end(step, files={"copy.png": step.inputs()["photo"].digest}) == MISSING


AD = {"ad.png": "a"}
CUT_BY = {"cut_short": True, "limited_by": purchase_pb2.REFUSAL_REASON_OVER_TOTAL_CAP}


@pytest.mark.parametrize(
    ("ending", "files", "records", "found"),
    [
        (NORMALLY, AD, [refused("over_allowance")], "a"),
        (NORMALLY, {}, [refused("over_allowance")], ("trial_budget", "model")),
        (CRASHED, AD, [refused("over_allowance")], ("trial_budget", "model")),
        (CRASHED, {}, [failed("unknown"), refused("over_token_budget")], ("token_budget", "model")),
        (NORMALLY, AD, [refused("over_total_cap")], ("run_budget", "harness")),
        (NORMALLY, AD, [called(**CUT_BY)], ("run_budget", "harness")),
        (NORMALLY, AD, [failed("unknown")], "a"),
        (NORMALLY, {}, [failed("unknown")], ("outcome_unknown", "downstream_service")),
        (CRASHED, {}, [failed("task_failed"), failed("rejected")], ("task_failed", "downstream_service")),
        (CRASHED, {}, [failed("rejected")], ("request_rejected", "model")),
        (NORMALLY, {}, [failed("rate_limited", retried_as="sub_2")], MISSING),
        (CRASHED, {}, [called(503)], ("model_call_failed", "downstream_service")),
        (NORMALLY, {}, [called(503), called(200)], MISSING),
        (CRASHED, {}, [refused("no_price")], ("no_price", "fixture")),
        (NORMALLY, {}, [refused("unknown_route")], ("unknown_route", "harness")),
        (CRASHED, {}, [refused("unknown_route")], ("agent_exit_error", "unknown")),
        (NORMALLY, AD, [failed("account_rejected")], ("account_rejected", "environment")),
        (CRASHED, {}, [called(401)], ("account_rejected", "environment")),
        (CRASHED, AD, [], ("agent_exit_error", "unknown")),
        (NORMALLY, AD, [refused("over_total_cap", start=0)], "a"),
        (NORMALLY, AD, [refused("over_agent_cap")], ("run_budget", "harness")),
        (NORMALLY, AD, [refused("channel_frozen")], ("channel_frozen", "unknown")),
        (NORMALLY, AD, [refused("no_authorization")], ("no_authorization", "environment")),
        (NORMALLY, AD, [refused("wrong_currency")], ("no_authorization", "environment")),
        (NORMALLY, AD, [called(402)], ("account_rejected", "environment")),
        (NORMALLY, AD, [refused("reworded")], ("reworded_after_restart", "harness")),
        (CRASHED, {}, [refused("unbounded")], ("no_price", "fixture")),
        (CRASHED, {}, [refused("unmetered")], ("unmetered", "harness")),
        (CRASHED, {}, [refused("over_call_cap")], ("over_cap", "environment")),
        (
            CRASHED,
            {},
            [refused("over_allowance", held_by_failures=True)],
            ("held_by_failures", "downstream_service"),
        ),
        (CRASHED, {}, [failed("rate_limited")], ("rate_limited", "downstream_service")),
        (CRASHED, {}, [failed("not_sent", retried_as="sub_2")], ("not_sent", "environment")),
        (CRASHED, AD, [failed("rejected")], ("request_rejected", "model")),
        (NORMALLY, AD | {"b.png": "b"}, [failed("unknown")], UNCLEAR),
        (NORMALLY, {}, [refused("too_large")], MISSING),
        (run_pb2.ENDING_AGENT_EXECUTION_TIMEOUT, {}, [], ("agent_execution_timeout", "unknown")),
    ],
)
def test_a_trial_that_ends_badly_has_its_true_cause(start, ending, files, records, found):
    assert end(start(), ending, files, records) == found


def test_the_default_allowance_is_the_harnesss_doing_even_if_the_agent_copes(start):
    assert end(start(declared=False), NORMALLY, AD, [refused("over_allowance")]) == (
        "default_allowance",
        "harness",
    )


@pytest.mark.parametrize(("settled", "owner"), [(True, "model"), (False, "downstream_service")])
def test_time_that_runs_out_is_the_providers_only_if_it_kept_the_agent_waiting(start, settled, owner):
    step, purchase = start(), bought("a", kind="video")
    step.workflow.active_seconds, purchase.settled = 3600, settled
    assert end(step, run_pb2.ENDING_AGENT_EXECUTION_TIMEOUT, records=[purchase]) == ("time_budget", owner)


@pytest.mark.parametrize(
    ("count", "seconds", "stopped"), [(19, 600, False), (150, 1, False), (20, 5, True), (200, 0, True)]
)
def test_only_an_agent_that_goes_on_asking_is_stopped(start, count, seconds, stopped):
    refusals = [refused("over_allowance", created_at={"seconds": seconds * bool(n)}) for n in range(count)]
    others = [refused("host_not_allowed")] * 200
    assert open_trial.is_in_refusal_loop(start(), refusals + others) == stopped


@pytest.mark.parametrize("lost_proxy", [False, True])
def test_a_turn_that_was_cut_short_is_taken_again_as_a_later_start(start, lost_proxy):
    step = start()
    report = TurnReport(ending=CRASHED if lost_proxy else run_pb2.ENDING_INTERRUPTED)
    open_trial.end_turn(step, report, lost_proxy=lost_proxy)
    assert next_action(step) == actions.OpenTurn(run_pb2.PHASE_EXECUTE_ITEM)
    session = purchases.session_of(step, "binding")
    assert (session.start, session.allowance.micros, session.asks_first) == (2, 100, False)


def settle(step, *records):
    by_type = (
        [each for each in records if isinstance(each, kind)] for kind in (Submission, Refusal, ModelCall)
    )
    return open_trial.settle_outputs(step, open_trial.LedgerRecords(*by_type))


@pytest.mark.parametrize(
    ("reason", "start", "stopped"),
    [
        ("over_total_cap", 1, True),
        ("over_token_budget", 1, True),
        ("reworded", 1, True),
        ("over_allowance", 0, False),
    ],
)
def test_only_this_starts_hopeless_requests_are_a_loop(reason, start, stopped):
    step = lane("open.yaml", turns="open")
    assert open_trial.is_in_refusal_loop(step, [refused(reason, start)] * 200) == stopped
    assert not open_trial.is_in_refusal_loop(step, [refused(reason, start, created_at={"seconds": 9})] * 199)


@pytest.mark.parametrize(
    ("earlier", "ending", "how", "reached", "stopped"),
    [
        (0, "interrupted", {}, "prepare", None),
        (0, "interrupted", {"stopped": True}, "wait_media", None),
        (0, "acp_error", {"stopped": True, "lost_proxy": True}, "wait_media", None),
        (3, "completed", {"lost_proxy": True}, "prepare", None),
        (4, "completed", {"lost_proxy": True}, "wait_media", "proxy_lost/harness"),
        (4, "acp_error", {}, "wait_media", None),
    ],
)
def test_a_trial_is_started_again_after_an_interruption_but_not_for_ever(
    earlier, ending, how, reached, stopped
):
    step = lane("open.yaml", turns="interrupted " * earlier + "open", trial={"phase": "PHASE_EXECUTE_ITEM"})
    open_trial.end_turn(step, report(ending, "ad.png"), **how)
    assert (phase(step), cause(step.trial.blocker), cause(settle(step))) == (reached, stopped, stopped)
    assert bool(step.workflow.workspace.files) == (stopped is not None)


@pytest.mark.parametrize(
    ("turn", "found", "items"), [("interrupted", "user_withdrawal", "unplanned"), ("completed", None, "done")]
)
def test_a_halt_takes_nothing_from_a_trial_that_had_finished(turn, found, items):
    step = lane("open.yaml", turns=turn, halted=True)
    assert (cause(settle(step, bought("a"))), statuses(step)) == (found, items)


@pytest.mark.parametrize(
    ("record", "limited"),
    [(failed("rate_limited"), True), (called(429), True), (failed("rejected"), False), (called(500), False)],
)
def test_a_rate_limit_is_passed_on_to_the_schedule(record, limited):
    step = lane("open.yaml", turns="completed")
    settle(step, record)
    assert step.workflow.rate_limited == limited


@pytest.mark.parametrize(
    ("turn", "used", "waited", "found"),
    [
        ("agent_execution_timeout", 600, 300, "time_budget/model"),
        ("agent_execution_timeout", 600, 301, "time_budget/downstream_service"),
        ("agent_execution_timeout", 599.5, 301, None),
        ("agent_exit_error", 600, 301, None),
    ],
)
def test_a_purchase_that_took_over_half_the_time_makes_the_timeout_the_providers(turn, used, waited, found):
    step, purchase = lane("open.yaml", turns=turn, seconds={"participant": used}), bought("a")
    purchase.created_at.seconds, purchase.updated_at.seconds = 1000, 1000 + waited
    assert cause(settle(step, purchase)) == found
    assert bool(step.trial.attempts[-1].ending) == (found is None)


@pytest.mark.parametrize(
    ("agent", "left", "records", "items", "submissions"),
    [
        ("mine", ["a.png", "logo.png"], [bought("bytes of a.png")], "done done", ["sub", ""]),
        ("mine", ["logo.png"], [], "blocked:not_delivered/model done", ["", ""]),
        (
            "mine",
            ["logo.png"],
            [failed("unknown")],
            "blocked:outcome_unknown/downstream_service done",
            ["", ""],
        ),
        (
            "mine",
            ["a.png", "b.png"],
            [failed("unknown")],
            "blocked:output_ambiguous/fixture blocked:outcome_unknown/downstream_service",
            ["", ""],
        ),
        ("painter", [], [bought("a")], "done done", ["sub", "sub"]),
        ("painter", [], [refused("too_large")], " ".join(["blocked:request_refused/fixture"] * 2), ["", ""]),
    ],
)
def test_each_of_several_outputs_is_settled_by_itself(agent, left, records, items, submissions):
    step = lane("named.yaml", agent=agent, turns="open")
    open_trial.end_turn(step, report("completed", *left))
    open_trial.end_trial(step, settle(step, *records))
    assert (statuses(step), [item.submission_id for item in step.trial.items]) == (items, submissions)
    assert not step.workflow.HasField("workspace")


def test_an_agent_that_was_stopped_for_going_on_asking_has_failed_at_its_cap():
    step = lane("open.yaml", turns="open")
    open_trial.end_turn(step, report("interrupted"), stopped=True)
    assert cause(settle(step, refused("over_allowance"))) == "trial_budget/model"
    assert step.trial.turns[-1].detail == "it went on asking, and was stopped"
