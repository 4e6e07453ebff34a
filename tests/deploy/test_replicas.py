"""A run goes on, and buys everything once, whatever happens to one replica of each service."""

import json
import os
import re
import signal

import pytest

from counterfoil.rpc.channels import blocking_channel
from counterfoil.v1.dispatcher_pb2 import GetProgressRequest
from counterfoil.v1.dispatcher_pb2_grpc import DispatcherServiceStub
from counterfoil.v1.names import SERVICES
from counterfoil.v1.run_pb2 import PHASE_WAIT_MEDIA
from tests.support import cli
from tests.support.projects import Result

STALL = {"provider": "fal", "action": "stall_task"}
# It is the agent, but waits in its first turn until the file `go` is in its own folder.
LONG_SILENCE_TIMEOUT = """
import pathlib, runpy, sys, time
here = pathlib.Path(sys.argv[0]).parent
(here / "began").touch()
while not (here / "go").exists():
    time.sleep(0.05)
runpy.run_path(str(here / "agent.py"), run_name="__main__")
"""


@pytest.fixture
def replicas(deployment):
    if deployment.replicas < 2:
        pytest.skip("the replicas of a deployment that is given are not the suite's to kill")
    return deployment


def begin(project, *options):
    project.authorize()
    command = project.start("run", project.suite, "--json", *options)
    # Byte by byte, since `finish` reads the rest past any buffer.
    said = b""
    while not (found := re.search(rb"Run (\S+): ", said)):
        said += os.read(command.stderr.fileno(), 1) or pytest.fail(said.decode())
    return command, found[1].decode()


def progress(deployment, run_id):
    with blocking_channel(deployment.server, "dispatcher", deployment.tester) as channel:
        return DispatcherServiceStub(channel).GetProgress(GetProgressRequest(run_id=run_id)).workflows


def await_task(deployment, project, run_id, repetition):
    """Until the agent's turn is over, and the host waits for its video. Gives the submission's id."""

    def waits():
        workflows = (each for each in progress(deployment, run_id) if each.repetition == repetition)
        trials = (trial for each in workflows for trial in each.trials if trial.case_id == "product-clip")
        return any(trial.phase == PHASE_WAIT_MEDIA for trial in trials)

    cli.eventually(waits, 400)
    return project.submissions("--run", run_id)[-1]["id"]


def drivers(deployment, run_id):
    """The dispatchers that have driven the run, in order."""
    found = sorted(
        (int(epoch), index)
        for index in range(deployment.replicas)
        for epoch in re.findall(
            rf"Run {run_id} is driven here, in epoch (\d+)", deployment.log("dispatcher", index)
        )
    )
    return [index for _, index in found]


def begin_draining(deployment, service, index):
    before = deployment.log(service, index).count(f"{service} drains")
    deployment.signal(service, index, signal.SIGTERM)
    cli.eventually(lambda: deployment.log(service, index).count(f"{service} drains") > before)


def spans_of(collector, submission_id):
    return [
        span for span in collector.spans if span.attributes.get("counterfoil.submission_id") == submission_id
    ]


def passed_buying_once(project, command, purchases):
    result = Result(cli.finish(command).json)
    assert {trial["verdict"] for trial in result.summary["trials"]} == {"pass"}
    rows, bill = project.submissions("--run", result.run_id), project.practice.bill()
    assert [(row["state"], row["charge"]) for row in rows] == [("SUCCEEDED", line["amount"]) for line in bill]
    assert len(rows) == purchases
    project("inspect", result.path)
    return result


def test_a_run_outlives_the_killing_of_one_replica_of_each_service_and_then_the_other(replicas, project):
    project.practice.fault(**STALL)
    (command, run_id), collector = begin(project, "--repeat", 2), replicas.collector
    for index in range(2):
        task = await_task(replicas, project, run_id, index + 1)
        if collector:
            cli.eventually(lambda task=task: "send" in {span.name for span in spans_of(collector, task)})
        victims = [(name, index) for name in SERVICES]
        for victim in victims:
            replicas.signal(*victim, signal.SIGKILL)
        project.practice.release()
        # The survivors alone must see the task through.
        cli.eventually(lambda task=task: "SUCCEEDED" in project("ledger", "show", task, expect=None).stdout)
        replicas.start(*victims)
        if collector:
            cli.eventually(lambda task=task: "download" in {span.name for span in spans_of(collector, task)})
            assert len({span.trace_id for span in spans_of(collector, task)}) == 1
    passed_buying_once(project, command, 4)
    assert set(drivers(replicas, run_id)) == {0, 1}


def test_sigterm_lets_a_turn_and_a_purchase_end_and_a_paused_dispatcher_is_taken_over(replicas, project):
    project.write("patient.py", LONG_SILENCE_TIMEOUT)
    project.configure(isolation="keys_only", agents={project.agent: {"command": ["$PYTHON", "patient.py"]}})
    project.practice.fault(**STALL)
    project.practice.fault(provider="openai", action="hold")
    # So the image goes through the other.
    begin_draining(replicas, "submitter", 0)
    assert replicas.exit_status("submitter", 0) == 0
    command, run_id = begin(project)

    cli.eventually((project.root / "began").exists, 300)
    (first,) = drivers(replicas, run_id)
    begin_draining(replicas, "dispatcher", first)
    (project.root / "go").touch()
    assert replicas.exit_status("dispatcher", first) == 0
    replicas.start(("dispatcher", first), ("submitter", 0))

    project.practice.wait_for("create", timeout=300)
    begin_draining(replicas, "submitter", 1)
    project.practice.release()
    assert replicas.exit_status("submitter", 1) == 0
    replicas.start(("submitter", 1))

    await_task(replicas, project, run_id, 1)
    replicas.signal("dispatcher", 1 - first, signal.SIGSTOP)
    try:
        cli.eventually(lambda: len(drivers(replicas, run_id)) == 3)
    finally:
        replicas.signal("dispatcher", 1 - first, signal.SIGCONT)
    project.practice.release()
    result = passed_buying_once(project, command, 2)
    assert drivers(replicas, run_id) == [first, 1 - first, first]
    assert result.record(project.agent, "studio-image")["turns"][0]["ending"] == "ENDING_COMPLETED"


def test_the_logs_are_json_and_have_no_key(replicas, project):
    for name in SERVICES:
        text = replicas.log(name, 0) + replicas.log(name, 1)
        assert project.practice.key not in text
        assert {json.loads(line)["service"] for line in text.splitlines()} == {f"counterfoil-{name}"}
