"""Staged suites: many workflows at once, a narrower freeze, and the blame when a plain agent goes wrong."""

import json
import signal

import pytest

from tests.support import cli
from tests.support.evaluations import AGENTS, painter
from tests.support.programs import need
from tests.support.projects import Project, Result

PICTURE = {"kind": "image", "role": "studio_image"}


@pytest.fixture
def project(tmp_path, practice, shared_home):
    made = Project(tmp_path, practice, shared_home)
    made.write("painter.py", (AGENTS / "painter.py").read_text())
    return made


def use(project, *arguments, **fields):
    """A name of its own, since a freeze outlasts its test."""
    project.configure(agents={project.suite: painter(*arguments) | {"protocol": "plain"} | fields})
    return project.suite


def write_case(project, name, check, samples=0, **case):
    prompt = f"Draw {{{{sample_id}}}} for {project.suite}" if samples else f"Draw {name} for {project.suite}"
    if samples:
        case["dataset"] = "rows.csv"
        project.write(f"cases/{name}/rows.csv", "sample_id\n" + "".join(f"s{n}\n" for n in range(samples)))
    project.write(
        f"cases/{name}/case.yaml", {"prompt": {"text": prompt}, "items": {"picture": PICTURE}} | case
    )
    assertion = {"id": name, "layer": "live", "bucket": "critical_evidence", "check": check}
    project.write(f"cases/{name}/judge.yaml", {"assertions": [assertion]})


def test_concurrency_runs_workflows_at_once_and_each_after_those_that_it_takes_inputs_from(project):
    agent, decodes = use(project, "one_shot"), {"media": {"item": "picture"}}
    write_case(project, "first", decodes)
    write_case(project, "second", decodes, inputs={"earlier": {"from": "first/picture"}})
    write_case(project, "rows", decodes, samples=3)
    project.only_cases("first", "second", "rows", concurrency=4)
    project.authorize()
    assert (
        "sets `concurrency`"
        in project("run", project.suite, "--profile", "full", "--dry-run", expect=2).stderr
    )
    project.practice.fault(action="hold")
    running = project.start("run", project.suite, "--json")
    project.practice.wait_for(count=4)
    assert not any("second" in line["prompt"] for line in project.practice.bill())
    project.practice.clear_faults()
    project.practice.release()
    result = Result(cli.finish(running).json)
    assert (result.summary["counts"]["pass"], result.summary["concurrency"]) == (5, 4)
    assert "earlier" in result.record(agent, "second")["inputs"]
    assert "Each participant ran up to 4 workflows at once." in result.summary["notes"]


@pytest.mark.parametrize(("fields", "passes"), [({}, 0), ({"freeze": "request"}, 2)])
def test_a_lost_receipt_stops_its_channel_unless_the_suite_freezes_only_the_request(
    tmp_path, practice, fields, passes
):
    project = Project(tmp_path, practice)
    project.write("painter.py", (AGENTS / "painter.py").read_text())
    use(project, "one_shot")
    write_case(project, "rows", {"media": {"item": "picture"}}, samples=3)
    project.only_cases("rows", **fields)
    practice.fault(action="drop", times=1)
    result = project.run(expect=3)
    assert (result.summary["counts"]["pass"], len(practice.bill())) == (passes, passes + 1)
    assert result.summary["freeze"] == fields.get("freeze", "channel")


def test_a_plain_agent_that_rewords_its_requests_buys_nothing_again_and_is_not_blamed(project):
    agent = use(project, "rewords")
    write_case(project, "two", {"purchases": {"sent": 2}}, items={"one": PICTURE, "other": PICTURE})
    project.only_cases("two")
    project.authorize()
    project.practice.fault(action="hold")
    running = project.start("run", project.suite)
    run_id = cli.run_id_of(running)
    project.practice.wait_for(count=1)
    running.send_signal(signal.SIGINT)
    cli.finish(running, expect=3)
    project.practice.clear_faults()
    project.practice.release()
    result = Result(project("resume", run_id, "--json", expect=3).json)
    assert len(project.practice.bill()) == 1
    assert result.outcome(agent, "two") == ("invalid", "reworded_after_restart", "harness")


@pytest.mark.parametrize("habit", ["one_shot", "until_refused"])
def test_a_refused_request_is_the_reason_and_a_fail_whether_the_agent_raises_or_not(project, habit):
    agent = use(project, habit)
    wide = PICTURE | {"params": {"size": "1536x1024"}}
    write_case(project, "wide", {"media": {"item": "picture"}}, items={"picture": wide})
    project.only_cases("wide")
    result = project.run(expect=1)
    assert result.outcome(agent, "wide") == ("fail", "request_refused", "model")
    assert "size must be 1536x1024, not 256x256" in result.trial(agent, "wide")["reason"]
    for report in ("report.txt", "report.md", "report.html", "junit.xml"):
        assert "was refused 1 time, in 1 trial" in (result.path / report).read_text().replace("\\", "")


def test_in_a_sandbox_a_printed_task_freezes_nothing(project):
    need("bwrap")
    agent = use(project, "speaks_of_a_build")
    write_case(project, "rows", {"media": {"item": "picture"}}, samples=2)
    project.only_cases("rows")
    result = project.run()
    assert "build-20260105-0042" in result.record(agent, "rows.s0")["turns"][0]["signs"][0]
    assert agent not in json.dumps(project("ledger", "balance", "--json").json["freezes"])


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"purchases": {"over": "lane", "sent": {"at_most": 9}}}, "an agent that did nothing would meet"),
        ({"usage": {"cost": 1}}, "an agent that did nothing would meet"),
        ({"said": {"lacks": "sorry"}}, "an agent that did nothing would meet"),
        ({"purchases": {"succeeded": 2}}, "at most 1 can succeed"),
    ],
)
def test_a_case_that_no_agent_can_pass_is_refused_before_it_buys(project, check, cause):
    use(project, "one_shot")
    write_case(project, "never", check)
    project.only_cases("never")
    refused = project("run", project.suite, expect=2).stderr
    assert cause in refused
    assert "cases/never/judge.yaml:" in refused
    assert project("validate", expect=2).stderr == refused


def test_validate_finds_a_case_that_none_of_the_projects_agents_can_pass(project):
    use(project, "one_shot")
    write_case(project, "never", {"reached": {"phase": "STEP_COMPLETE"}})
    project.only_cases("never")
    assert "is plain, and can pass no assertion" in project("validate", expect=2).stderr


def test_a_count_over_the_lane_does_not_repeat_the_lane_in_every_trial(project):
    use(project, "one_shot")
    write_case(project, "rows", {"purchases": {"over": "lane", "succeeded": 14}}, samples=14)
    project.only_cases("rows", concurrency=14)
    trials = project.run().summary["trials"]
    assert {len(trial["assertions"][0]["evidence_refs"]) for trial in trials} == {10}
