"""Whoever is killed between a send and its receipt, the purchase is kept."""

import os
import signal

import psutil

from counterfoil.artifacts.store import ArtifactStore
from counterfoil.media.videos import decode_video
from counterfoil.v1.names import SERVICES
from tests.support import cli
from tests.support.gate import Gate
from tests.support.projects import Result


def start_until_video_is_sent(project):
    project.only_cases("studio-image", "product-clip")
    project.authorize()
    project.practice.fault(provider="fal", action="hold")
    run = project.start("run", project.suite, "--json")
    project.practice.wait_for("create", 2)
    return run


def agent_of(project):
    """The innermost process that names the script. Those around it are the sandbox's."""
    children = cli.runner_of(project.root).children(recursive=True)
    return next(
        child
        for child in children
        if child.cmdline()[-1].endswith(("agent.py", "brisk.py")) and not child.children()
    )


def assert_video_was_kept(project, video):
    (billed,) = [line for line in project.practice.bill() if line["kind"] == "video"]
    assert (video["state"], video["task_id"], video["charge"]) == ("SUCCEEDED", billed["task_id"], "0.35")
    with ArtifactStore(project.home / "artifacts").open(video["artifacts"][0]) as file:
        assert decode_video(file).seconds == 5


def test_the_agent_is_killed(project):
    run = start_until_video_is_sent(project)
    agent = agent_of(project)
    agent.kill()
    agent.wait()
    project.practice.release()
    result = Result(cli.finish(run, expect=3).json)

    assert_video_was_kept(project, project.submissions("--run", result.run_id)[1])
    assert (result.path / "trials/mine/1/product-clip/outputs/video-1.mp4").exists()
    assert result.outcome("mine", "product-clip") == ("invalid", "agent_exit_error", "unknown")
    assert result.trial("mine", "product-clip")["invalid_subtype"] == "infra"


def test_an_agent_that_gives_up_when_the_submitter_is_killed_is_not_blamed(lone_project):
    project = lone_project
    project.only_cases("studio-image")
    with Gate() as gate:
        visit = f"import urllib.request as u\ntry: u.urlopen('http://{gate.host}/in')\nexcept OSError: pass"
        agent = {"command": ["$PYTHON", "-c", visit], "protocol": "plain", "allow_hosts": [gate.host]}
        project.configure(agents={"mine": agent})
        project.authorize()
        run = project.start("run", project.suite, "--json")
        gate.await_arrival("in")
        cli.service_process(project.home, "submitter").kill()
        result = Result(cli.finish(run, expect=3).json)
    assert result.outcome("mine", "studio-image") == ("invalid", "proxy_lost", "harness")


def test_the_command_line_is_killed(lone_project):
    project = lone_project
    run = start_until_video_is_sent(project)
    agent, dispatcher = agent_of(project), cli.service_process(project.home, "dispatcher")
    run.kill()
    cli.finish(run, expect=-signal.SIGKILL)
    psutil.wait_procs([agent], timeout=30)
    # With no command left, the dispatcher leaves. The submitter must not, and must keep the ledger.
    cli.eventually(lambda: dispatcher not in cli.processes_of(project.home))
    project.practice.release()
    cli.eventually(lambda: not cli.processes_of(project.root))

    assert_video_was_kept(project, project.submissions()[1])
    (listed,) = project("runs", "--json").json
    assert listed["status"] == "interrupted"
    assert project("resume", listed["run_id"], "--json").json["counts"]["pass"] == 2
    assert len(project.practice.bill()) == 2


def test_a_provider_command_outlives_a_killed_command_line_until_its_task_is_fetched(tmp_path):
    cli.counterfoil("init", cwd=tmp_path)
    config = tmp_path / "counterfoil.yaml"
    config.write_text(config.read_text().replace("--bill,", "--task-seconds=3, --bill,"))
    cli.counterfoil("authorize", "starter", "--total", 1, cwd=tmp_path)
    run = cli.start("run", "starter", cwd=tmp_path, start_new_session=True)
    bill = tmp_path / "practice-bill.jsonl"
    cli.eventually(lambda: bill.exists() and "video" in bill.read_text())
    os.killpg(run.pid, signal.SIGKILL)
    cli.finish(run, expect=-signal.SIGKILL)
    cli.eventually(lambda: not cli.processes_of(tmp_path))

    video = cli.counterfoil("ledger", "list", "--json", cwd=tmp_path).json[1]
    assert (video["state"], len(video["artifacts"])) == ("SUCCEEDED", 1)


def test_ctrl_c_says_what_is_open_and_how_to_go_on(project):
    run = start_until_video_is_sent(project)
    run.send_signal(signal.SIGINT)
    stopped = cli.finish(run, expect=3)
    assert "is SENDING" in stopped.stderr
    assert "counterfoil resume" in stopped.stderr
    assert stopped.stdout == ""


def test_after_everything_is_killed_the_first_look_at_the_ledger_tells_the_truth(lone_project):
    project = lone_project
    run = start_until_video_is_sent(project)
    doomed = [psutil.Process(run.pid), *(cli.service_process(project.home, name) for name in SERVICES)]
    for process in doomed:
        process.kill()
    cli.finish(run, expect=-signal.SIGKILL)
    cli.eventually(lambda: not cli.processes_of(project.home))
    assert [(row["state"], row["held"]) for row in project.submissions()] == [
        ("SUCCEEDED", "0.00"),
        ("UNKNOWN", "0.35"),
    ]
