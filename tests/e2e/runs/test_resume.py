"""A run is killed with a participant in each phase, and then resumed."""

import signal
import sqlite3
from contextlib import closing

import pytest

from counterfoil.v1.dispatcher_pb2 import Workflow
from tests.e2e.runs.plain_projects import CASE, ordinary, with_demo_case
from tests.support import cli
from tests.support.gate import Gate
from tests.support.programs import BARE_PYTHON
from tests.support.projects import Result

# Each is named for the phase that it is caught in, in the second case of its workflow.
PARKED = {
    "preparing": "PREPARE",
    "ready": "PREPARE",
    "in-review": "",
    "permitted": "EXECUTE_ITEM",
    "sending": "",
    "awaiting-media": "",
    "finishing": "FINALIZE",
}
GATES = [name for name, phase in PARKED.items() if phase] + ["reviewer"]
CASES = ["warm-up", "product-clip"]


@pytest.fixture
def gate():
    with Gate() as server:
        yield server


def with_two_short_cases(project):
    done = {
        "id": "done",
        "layer": "agent",
        "bucket": "critical_evidence",
        "check": {"reached": {"phase": "STEP_COMPLETE"}},
    }
    project.write("cases/warm-up/case.yaml", {"prompt": {"text": "Look around."}})
    project.write("cases/warm-up/judge.yaml", {"assertions": [done]})
    clip = "cases/product-clip/case.yaml"
    project.write(clip, project.read(clip) | {"inputs": {"studio": {"file": "inputs/product.jpg"}}})
    project.only_cases(*CASES, workflows={"ad": CASES})


def workflows(home):
    with closing(sqlite3.connect(home / "dispatcher.db")) as database:
        return {
            agent: Workflow.FromString(record)
            for agent, record in database.execute("SELECT agent_id, record FROM workflows")
        }


def has_ended_turns(home, agent, count):
    return sum(bool(turn.ending) for turn in workflows(home)[agent].trials[1].turns) >= count


def kill(victim, project):
    if victim == "dispatcher":
        cli.service_process(project.home, "dispatcher").kill()
    else:
        cli.runner_of(project.root).kill()


@pytest.mark.parametrize("victim", ["dispatcher", "runner"])
def test_a_killed_run_goes_on_as_if_nothing_had_happened(lone_project, gate, victim):
    project, practice = lone_project, lone_project.practice
    with_two_short_cases(project)
    agent = {"command": [*BARE_PYTHON, "parker.py"], "allow_hosts": [gate.host]}
    project.configure(
        agents={
            name: agent | {"env": {"GATE": gate.host, "PARK_IN": phase}} for name, phase in PARKED.items()
        },
        reviewers={
            "slow": {"command": ["$PYTHON", "parking_reviewer.py", gate.host, "in-review"], "stand_in": True}
        },
    )
    practice.fault(provider="fal", body_contains="move of sending", action="hold", times=1)
    practice.fault(provider="fal", body_contains="move of awaiting-media", action="stall_task", times=1)
    project.authorize()
    run = project.start("run", project.suite)
    gate.await_arrival(*GATES)
    practice.wait_for("create", 3)
    cli.eventually(lambda: has_ended_turns(project.home, "awaiting-media", 2))
    # While the review service is paused, no plan can be handed in: that is the phase READY_FOR_REVIEW.
    review = cli.service_process(project.home, "review")
    review.send_signal(signal.SIGSTOP)
    try:
        gate.open("ready")
        cli.eventually(lambda: has_ended_turns(project.home, "ready", 1))
        before = workflows(project.home)
        kill(victim, project)
    finally:
        review.send_signal(signal.SIGCONT)
    assert "counterfoil resume" in cli.finish(run, expect=3).stderr
    gate.open(*GATES)
    practice.release()

    (interrupted,) = project("runs", "--json").json
    result = Result(project("resume", interrupted["run_id"], "--json").json)
    assert {(trial["verdict"], trial["score"]) for trial in result.summary["trials"]} == {("pass", 100)}
    assert sorted(line["kind"] for line in practice.bill()) == ["video"] * len(PARKED)
    after = workflows(project.home)
    for name in PARKED:
        assert {result.record(name, case)["session_id"] for case in CASES} == {before[name].session_id}
        assert after[name].active_seconds > before[name].active_seconds > 0
        turns = result.record(name, "product-clip")["turns"]
        cut = [turn["phase"] for turn in turns if turn["ending"] == "ENDING_INTERRUPTED"]
        expected = {
            "preparing": ["PREPARE"],
            "permitted": ["EXECUTE_ITEM"],
            "sending": ["EXECUTE_ITEM"],
            "finishing": ["FINALIZE"],
        }
        assert cut == [f"PHASE_{phase}" for phase in expected.get(name, [])]
        # The first case took one turn. An interrupted one costs the agent nothing.
        assert result.task(name, "product-clip", len(turns))["turns_left"] == 12 - 1 - (
            len(turns) - len(cut) - 1
        )
    project("inspect", result.run_id)


def test_a_plain_agent_is_started_again_and_a_changed_file_is_refused_by_name(project, gate):
    agent = ordinary("parks")["parks"] | {"allow_hosts": [gate.host], "env": {"GATE": gate.host}}
    with_demo_case(project).configure(agents={"parks": agent})
    project.authorize()
    run = project.start("run", project.suite)
    gate.await_arrival("plain")
    run.send_signal(signal.SIGINT)
    run_id = cli.finish(run, expect=3).stderr.split("counterfoil resume ")[1].split()[0]
    gate.open("plain")

    for path in (
        "inputs/product.jpg",
        f"cases/{CASE}/judge.yaml",
        f"suites/{project.suite}.yaml",
        "ordinary.py",
    ):
        original = (project.root / path).read_bytes()
        (project.root / path).write_bytes(original + b"\n")
        assert path in project("resume", run_id, expect=2).stderr
        (project.root / path).write_bytes(original)

    result = Result(project("resume", run_id, "--json").json)
    assert [line["kind"] for line in project.practice.bill()] == ["image", "video"]
    image = result.bundle("parks")["submissions"][0]
    assert (image["duplicates"], image["excused_duplicates"]) == (0, 1)
    assert [(visit["host"], visit["method"]) for visit in result.bundle("parks")["visits"]] == [
        (gate.host, "GET")
    ] * 2
    assert f"{gate.host}: 2 visits" in (result.path / "report_detail.txt").read_text()
